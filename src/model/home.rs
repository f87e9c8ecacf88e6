//! Whether an operator has put a node on its rack.
//!
//! Any rack can say that a declared machine has turned up there. That is enough
//! to serve it, and never enough to be sent its secrets.

use super::{Name, Node, Site};
use std::sync::Arc;

impl Node {
    /// Call it before `rack`'s word changes a node that no operator has placed.
    pub fn doubt_rack(&mut self, site: &Site, rack: &Name) {
        // A rack that is on every subnet would have its secrets wherever it was.
        self.rack_unconfirmed |= !site.subnets.all_boot_from(rack);
    }

    /// An operator has put it on `named`, or on that rack's pair.
    pub(super) fn confirm_rack(&mut self, site: &Site, named: &Name) {
        let claimed = self.rack.as_ref().filter(|_| self.rack_unconfirmed);
        let was_wrong = |rack: &Name| rack != named && site.peers_of(named).all(|it| it != rack);
        if let Some(inventory) = &mut self.inventory
            && claimed.is_some_and(was_wrong)
        {
            // That rack must not choose which TPM gets the secrets on another.
            Arc::make_mut(inventory).tpm = None;
        }
        self.rack_unconfirmed = false;
    }

    /// What keeps its secrets from its rack, with the fix.
    pub fn rack_doubt(&self) -> Option<String> {
        let rack = self.rack.as_ref().filter(|_| self.rack_unconfirmed)?;
        let fix = match self.origin {
            super::Origin::File => format!("give it rack = \"{rack}\" or an ip in the site file"),
            _ => format!("run `rackctl node set {} --rack {rack}`", self.name),
        };
        Some(format!(
            "only rack {rack} itself says that the machine is there, so it is sent no secret \
             for it; if that is right, {fix}"
        ))
    }
}
