//! Versions, by which a change names what its author saw. They follow from the
//! content, so a rack and its region agree on them.

use super::{Digest, Node};
use serde::Serialize;

/// Of a digest: too many for two versions of one thing to share.
const DIGITS: usize = 16;

pub fn version_of(thing: &impl Serialize) -> String {
    let json = serde_json::to_vec(thing).unwrap_or_default();
    format!("{:.DIGITS$}", Digest::of(&json))
}

impl Node {
    /// Its state, a dot, and all else that an operator decides by.
    pub fn version(&self) -> String {
        let work = (self.job(), self.deployment.as_ref().map(|it| it.id));
        let rest = (self.id, &self.name, &self.spec, self.adopted, work);
        // An operator overrules the failures that were shown, and no later one.
        let failed = Vec::from_iter(self.steps.failed());
        if !failed.is_empty() {
            return format!(
                "{}.{}",
                self.state,
                version_of(&(rest, &self.allocation, failed))
            );
        }
        // Without an allocation, it is what an older rackd makes it.
        let rest = match &self.allocation {
            Some(allocation) => version_of(&(rest, allocation)),
            None => version_of(&rest),
        };
        // To accept the node, or its BMC, is to trust this address.
        let trusted = self.bmc_address.filter(|it| it.confirmed).map(|it| it.ip);
        let rest = match self.reported_bmc().filter(|ip| trusted != Some(*ip)) {
            Some(ip) => version_of(&(rest, ip)),
            None => rest,
        };
        format!("{}.{rest}", self.state)
    }
}
