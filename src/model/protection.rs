//! What a file or a table may not do to a machine that is protected or in service.
//! Such a declaration finds its node by a MAC, which is easily mistyped.

use super::{Disruption, Label, Node, Refusal};

impl Node {
    /// "protected", or its state, if it must not be disturbed.
    pub fn in_use(&self) -> Option<&'static str> {
        match self.is_protected() {
            true => Some("protected"),
            false => self.in_service().then(|| self.state.as_str()),
        }
    }

    /// Whether `name` would replace one that an operator gave it.
    pub fn is_renamed_by(&self, name: &Label) -> bool {
        self.name != *name && self.macs().all(|mac| self.name != Label::for_mac(mac))
    }

    /// Refuses a declaration that would make `after` of this node.
    pub fn check_redeclared(&self, after: &Self) -> Result<(), Refusal> {
        let known = self.known_ip();
        let moved = after.spec.ip != self.spec.ip && known.is_some() && after.spec.ip != known;
        let change = match self.in_use() {
            None => return Ok(()),
            Some(_) if self.is_renamed_by(&after.name) => Disruption::Rename(after.name.clone()),
            Some(_) if moved => Disruption::Readdress,
            Some(_) if self.is_protected() && !after.is_protected() => Disruption::Unprotect,
            Some(_) => return Ok(()),
        };
        Err(Refusal::Redeclared {
            mac: after.spec.mac,
            name: self.name.clone(),
            in_use: self.in_use().unwrap_or_default(),
            change,
        })
    }
}
