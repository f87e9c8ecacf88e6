//! The internal protocols: rack to region, and agent to rack. Each carries its
//! version in its paths, since racks and images upgrade at different times.

pub mod agent;
