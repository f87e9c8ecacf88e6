//! Numbers facts, and bounds how many may wait for the disk and for the region.

use super::{
    Refused,
    disk::{Load, Numbered},
};
use rackd_model::{Fact, FactKind, limits};

/// What unknown machines' facts may take on disk: the stated count at a usual size.
const UNKNOWN_BYTES: u64 = 2 << 30;
/// Facts in memory alone, which pile up only while the disk fails.
const UNWRITTEN: usize = 50_000;

pub(crate) struct Outbox {
    pub last: u64,
    pub load: Load,
    pub unwritten: Vec<Numbered>,
}

impl Outbox {
    pub(super) fn push(&mut self, fact: Fact, unknown: bool) -> Result<(), Refused> {
        let (limit, room) = match unknown {
            true => (limits::OUTBOX_UNKNOWN_FACTS as u64, UNWRITTEN / 2),
            false => (limits::OUTBOX_FACTS as u64, UNWRITTEN),
        };
        // Only an inventory can be large.
        let bytes = match fact.what {
            _ if unknown => UNKNOWN_BYTES,
            FactKind::Enlisted { .. } => 2 * UNKNOWN_BYTES,
            _ => u64::MAX,
        };
        if self.load.facts >= limit || self.load.bytes >= bytes {
            return Err(Refused::Full(limit));
        }
        if self.unwritten.len() >= room {
            return Err(Refused::Disk("it is not keeping up".to_owned()));
        }
        let body =
            serde_json::to_string(&fact).map_err(|error| Refused::Disk(error.to_string()))?;
        self.last += 1;
        #[cfg(feature = "simulation")]
        rackd_model::simulation::witness(self.last);
        self.load = Load {
            facts: self.load.facts + 1,
            bytes: self.load.bytes + body.len() as u64,
        };
        self.unwritten.push(Numbered {
            sequence: self.last,
            fact,
            body,
        });
        Ok(())
    }
}
