//! Addresses and names for devices that are no nodes: switches, PDUs and BMCs.

use super::{DhcpOptions, Digest, Id, Label, Mac, Node, NodeSpec, Origin, Site, View};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    ops::{Deref, DerefMut},
    sync::{Arc, OnceLock},
};

/// An address and a name in DNS for a device that rackd never boots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// The MAC that DHCP gives the address to. A device that is set up by hand needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// Its address, in one of the subnets. No other machine is given it.
    #[schemars(extend("x-file" = { "required": r#""10.12.0.240""# }))]
    pub ip: Ipv4Addr,
    /// Further DHCP options, by number. They go before those of its subnet.
    #[serde(default, skip_serializing_if = "DhcpOptions::is_empty")]
    pub options: DhcpOptions,
}

impl Reservation {
    /// For the rules by which an address passes from one machine to another.
    pub fn as_node(&self, name: &Label, site: &Site) -> Node {
        let spec = NodeSpec {
            ip: Some(self.ip),
            ..NodeSpec::new(self.mac.unwrap_or(Mac([0; 6])))
        };
        let digest = Digest::of(&spec.mac.0).0;
        let id = Id(std::array::from_fn(|at| digest[at]));
        Node::declared(id, name.clone(), spec, Origin::File, site)
    }
}

/// By name. One is also found by its MAC or its address without a scan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Reservations {
    by_name: super::Shared<BTreeMap<Label, Reservation>>,
    /// Made when it is first needed, and dropped at any change.
    #[serde(skip)]
    index: OnceLock<Arc<Index>>,
}

#[derive(Clone, Debug, Default)]
struct Index {
    macs: HashMap<Mac, Label>,
    ips: HashMap<Ipv4Addr, Label>,
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn by_mac(&self, mac: Mac) -> Option<(&Label, &Reservation)> {
        self.by_name.get_key_value(self.index().macs.get(&mac)?)
    }

    pub fn by_ip(&self, ip: Ipv4Addr) -> Option<(&Label, &Reservation)> {
        self.by_name.get_key_value(self.index().ips.get(&ip)?)
    }

    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.by_name.values().map(|it| it.ip)
    }

    /// Of two with one key, as in a site that is not yet checked, it has the first.
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (name, each) in self.by_name.iter().rev() {
                index.macs.extend(each.mac.map(|mac| (mac, name.clone())));
                index.ips.insert(each.ip, name.clone());
            }
            index.into()
        })
    }
}

impl Deref for Reservations {
    type Target = BTreeMap<Label, Reservation>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl DerefMut for Reservations {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.index.take();
        &mut self.by_name
    }
}

impl PartialEq for Reservations {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Eq for Reservations {}

impl View {
    /// The name of the reservation or the node that `ip` is kept for.
    pub fn owner_of(&self, ip: Ipv4Addr) -> Option<&Label> {
        let reserved = self.site.reservations.by_ip(ip).map(|(name, _)| name);
        reserved.or_else(|| Some(&self.nodes.by_ip(ip)?.name))
    }

    /// The MAC of that reservation, or that node's boot NIC.
    pub fn mac_at(&self, ip: Ipv4Addr) -> Option<Mac> {
        let reserved = self.site.reservations.by_ip(ip).and_then(|(_, it)| it.mac);
        reserved.or_else(|| Some(self.nodes.by_ip(ip)?.spec.mac))
    }

    /// The addresses that DHCP keeps for one machine each.
    pub fn reserved_ips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let of_nodes = self.nodes.iter().filter_map(|node| node.reserved_ip());
        of_nodes.chain(self.site.reservations.addresses())
    }
}
