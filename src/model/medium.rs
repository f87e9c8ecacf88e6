//! Nodes that boot from a CD in their BMC, where the network has no PXE.

use super::{NodeSpec, Site, word_enum};

word_enum!(
    /// How a BMC starts its machine from the network.
    NetworkBoot, "a way to boot" {
    Pxe = "pxe",
    /// From a CD image that the rack serves, in the BMC's virtual drive.
    Media = "media",
});

impl Site {
    /// `power.boot` of the node, or else of its role.
    pub fn network_boot(&self, spec: &NodeSpec) -> Option<NetworkBoot> {
        self.power_keys(spec)?.boot
    }

    pub fn boots_from_media(&self, spec: &NodeSpec) -> bool {
        self.network_boot(spec) == Some(NetworkBoot::Media)
    }
}
