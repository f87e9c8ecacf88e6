//! What Prometheus is told. Counting takes no lock and allocates nothing, so
//! the packet path may do it; all else is looked up when somebody asks.

mod counts;
mod recent;
mod scrape;

pub use counts::Labelled;
pub use counts::{CounterVec, Timings, position};
pub use recent::Recent;
pub use scrape::Scrape;
