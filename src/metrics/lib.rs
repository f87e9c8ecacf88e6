//! What Prometheus is told. Counting takes no lock and allocates nothing, so
//! the packet path may do it; all else is looked up when somebody asks.

mod recent;
mod sheet;
mod tally;

pub use recent::Recent;
pub use sheet::Sheet;
pub use tally::{Labelled, Tally, Timings, position};
