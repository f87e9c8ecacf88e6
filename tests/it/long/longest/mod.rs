//! Tests that would take most of a run's time, and so are in no share.

mod estate;
