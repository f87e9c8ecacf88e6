//! Follows an interface down through VLANs, bridges and LAGs to its NICs.

use super::api::{Item, word};
use rackd_model::{Bond, Mac, Plane, Subnet};
use std::collections::BTreeSet;

/// A VLAN on a bridge on a LAG. It also ends a loop.
const DEPTH: u8 = 3;

/// What an interface's frames leave the machine by.
#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    /// Several make a bond.
    pub macs: BTreeSet<Mac>,
    /// The interface's own name, if it is a bridge.
    pub bridge: Option<String>,
    /// It is a VLAN of the link, or a bridge on one.
    pub is_tagged: bool,
    vid: Option<u16>,
}

impl Item {
    /// An interface that a cable or a hypervisor's network could be plugged into.
    pub(super) fn is_port(&self, all: &[Self]) -> bool {
        match word(self.kind.as_deref()) {
            "virtual" | "bridge" | "lag" => false,
            // A VM's interfaces have no type.
            "" => self.parent.is_none() && !all.iter().any(|it| self.is(&it.bridge)),
            _ => true,
        }
    }

    pub(super) fn is(&self, other: &Option<Box<Self>>) -> bool {
        other.as_ref().is_some_and(|other| other.id == self.id)
    }

    /// The id of a VLAN interface. NetBox has no field for it, so people use several.
    fn vlan_id(&self) -> Option<u16> {
        let tagged = match &self.tagged_vlans[..] {
            [only] => only.vid,
            _ => None,
        };
        let named = || self.name.as_ref()?.rsplit_once('.')?.1.parse().ok();
        let untagged = self.untagged_vlan.as_ref().and_then(|it| it.vid);
        untagged.or(tagged).or_else(named)
    }
}

impl Link {
    /// `None` if it does not come down to one NIC or one LAG, with every MAC known.
    pub(super) fn of(interface: &Item, all: &[Item]) -> Option<Self> {
        Self::within(interface, all, DEPTH)
    }

    fn within(interface: &Item, all: &[Item], depth: u8) -> Option<Self> {
        if !interface.is_usable() {
            return None;
        }
        let on = |macs| Self {
            macs,
            ..Self::default()
        };
        if interface.is_port(all) {
            return Some(on([interface.mac()?].into()));
        }
        let depth = depth.checked_sub(1)?;
        let usable = || all.iter().filter(|it| it.is_usable());
        if word(interface.kind.as_deref()) == "lag" {
            let members = usable().filter(|it| interface.is(&it.lag));
            let macs: BTreeSet<Mac> = members.map(Item::mac).collect::<Option<_>>()?;
            return (macs.len() > 1).then(|| on(macs));
        }
        let members = usable().filter(|it| interface.is(&it.bridge));
        let mut bridged = members.filter_map(|it| Self::within(it, all, depth));
        if let Some(only) = bridged.next() {
            return bridged.next().is_none().then(|| Self {
                bridge: interface.name.clone(),
                ..only
            });
        }
        let parent = all.iter().find(|it| it.is(&interface.parent))?;
        let below = Self::within(parent, all, depth).filter(|it| !it.is_tagged)?;
        Some(Self {
            is_tagged: true,
            vid: interface.vlan_id(),
            ..on(below.macs)
        })
    }

    /// The `vlan` of an address in `subnet` on `interface`: 0 for untagged, and `None`
    /// where NetBox does not say.
    pub(super) fn vlan(&self, interface: &Item, subnet: &Subnet) -> Option<u16> {
        if self.is_tagged {
            return self.vid.or(subnet.vlan);
        }
        let id = subnet.vlan?;
        let native = interface.untagged_vlan.as_ref().and_then(|it| it.vid);
        if native == Some(id) || word(interface.mode.as_deref()) == "access" {
            return Some(0);
        }
        let mut tagged = interface.tagged_vlans.iter();
        tagged.any(|it| it.vid == Some(id)).then_some(id)
    }

    /// NetBox has no bond modes, so a LAG is LACP unless the role's plane or the node's
    /// `old` one has a mode.
    pub(super) fn plane(&self, old: Option<&Plane>, of_role: Option<&Plane>) -> Plane {
        let mut plane = Plane {
            bridge: self.bridge.as_ref().and_then(|name| name.parse().ok()),
            ..Plane::default()
        };
        if self.macs.len() == 1 {
            plane.mac = self.macs.first().copied();
            return plane;
        }
        plane.macs = self.macs.iter().copied().collect();
        if of_role.is_none_or(|it| it.bond.is_none()) {
            let lacp = "802.3ad".parse().ok().map(Bond::Mode);
            plane.bond = old.and_then(|it| it.bond).or(lacp);
        }
        plane
    }
}
