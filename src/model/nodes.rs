//! A set of nodes, found by id, MAC, name or reserved address without a scan.

use super::{Id, Inventory, Label, Mac, Node};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::Hash,
    net::Ipv4Addr,
    sync::Arc,
};

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    by_id: HashMap<Id, Arc<Node>>,
    by_mac: HashMap<Mac, Id>,
    by_name: HashMap<Label, Id>,
    by_ip: HashMap<Ipv4Addr, Id>,
    by_seen_ip: HashMap<Ipv4Addr, Id>,
    by_written_bmc: BTreeSet<(String, Id)>,
    by_bmc: BTreeSet<(Ipv4Addr, Id)>,
    busy: HashSet<Id>,
    unseen: HashSet<Id>,
    unaccepted: Crowd,
}

/// How much a number of machines take to remember.
#[derive(Clone, Copy, Debug, Default)]
pub struct Crowd {
    pub nodes: usize,
    /// Their NICs and disks, and as many as their other parts amount to.
    pub devices: usize,
}

impl Crowd {
    fn unaccepted(node: &Node) -> Self {
        let devices = (node.inventory.as_ref()).map_or(0, |it| it.weight());
        if node.is_accepted() {
            Self::default()
        } else {
            Self { nodes: 1, devices }
        }
    }
}

/// Whom an enlistment comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum Identified<'a> {
    Nobody,
    Node(&'a Arc<Node>),
    /// It would join two nodes or contradicts one, and must change nothing.
    Conflict {
        node: &'a Arc<Node>,
        reason: String,
    },
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Those that are waiting or rejected.
    pub fn unaccepted(&self) -> Crowd {
        self.unaccepted
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.by_id.values()
    }

    /// Those of which it is not known whether they have a TPM.
    pub fn with_unknown_tpm(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.unseen.iter().filter_map(|id| self.get(*id))
    }

    /// Those that have a job, a grant or a running step, or are to be woken.
    pub fn busy(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.busy.iter().filter_map(|id| self.get(*id))
    }

    pub fn get(&self, id: Id) -> Option<&Arc<Node>> {
        self.by_id.get(&id)
    }

    pub fn by_mac(&self, mac: Mac) -> Option<&Arc<Node>> {
        self.get(*self.by_mac.get(&mac)?)
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Node>> {
        self.get(*self.by_name.get(name)?)
    }

    /// The node that `ip` is reserved for.
    pub fn by_ip(&self, ip: Ipv4Addr) -> Option<&Arc<Node>> {
        self.get(*self.by_ip.get(&ip)?)
    }

    /// A node that last spoke from `ip`.
    pub fn seen_at(&self, ip: Ipv4Addr) -> Option<&Arc<Node>> {
        self.get(*self.by_seen_ip.get(&ip)?)
    }

    /// The nodes whose BMC is said to have `ip`.
    pub(crate) fn by_bmc(&self, ip: Ipv4Addr) -> impl Iterator<Item = &Arc<Node>> {
        let all = self.by_bmc.range((ip, Id([0; 16]))..=(ip, Id([0xff; 16])));
        all.filter_map(|(_, id)| self.get(*id))
    }

    /// Another node for which the same BMC is written.
    pub fn bmc_twin(&self, site: &super::Site, node: &Node) -> Option<&Arc<Node>> {
        // One hypervisor or webhook serves many nodes.
        let is_bmc = |it: &Node| {
            site.power_keys(&it.spec)
                .is_some_and(|keys| keys.is_for_bmc())
        };
        let address = node.written_bmc().filter(|_| is_bmc(node))?;
        let same = (address.clone(), Id([0; 16]))..=(address, Id([0xff; 16]));
        let mut all = self
            .by_written_bmc
            .range(same)
            .filter_map(|(_, id)| self.get(*id));
        all.find(|other| other.id != node.id && is_bmc(other))
    }

    /// By what an operator typed: a name, any of its MACs, or its id.
    pub fn find(&self, text: &str) -> Option<&Arc<Node>> {
        self.by_name(&text.to_ascii_lowercase())
            .or_else(|| self.by_mac(text.parse().ok()?))
            .or_else(|| self.get(text.parse().ok()?))
    }

    /// Adds or replaces a node. Where it shares a key with another, it wins.
    pub fn insert(&mut self, node: impl Into<Arc<Node>>) {
        let node = node.into();
        self.remove(node.id);
        self.by_mac.extend(node.macs().map(|mac| (mac, node.id)));
        self.by_name.insert(node.name.clone(), node.id);
        self.by_ip.extend(node.addresses().map(|ip| (ip, node.id)));
        self.by_seen_ip.extend(node.seen_ip.map(|ip| (ip, node.id)));
        self.by_written_bmc
            .extend(node.written_bmc().map(|it| (it, node.id)));
        self.by_bmc.extend(node.bmc_ips().map(|ip| (ip, node.id)));
        if node.tpm().is_none() && !node.lacks_tpm() {
            self.unseen.insert(node.id);
        }
        if node.job().is_some()
            || node.grant.is_some()
            || node.wake.is_some()
            || node.steps.running.is_some()
        {
            self.busy.insert(node.id);
        }
        let added = Crowd::unaccepted(&node);
        self.unaccepted.nodes += added.nodes;
        self.unaccepted.devices += added.devices;
        self.by_id.insert(node.id, node);
    }

    pub fn remove(&mut self, id: Id) -> Option<Arc<Node>> {
        fn unlink<K: Eq + Hash>(index: &mut HashMap<K, Id>, key: &K, id: Id) {
            if index.get(key) == Some(&id) {
                index.remove(key);
            }
        }
        let node = self.by_id.remove(&id)?;
        self.busy.remove(&id);
        self.unseen.remove(&id);
        let gone = Crowd::unaccepted(&node);
        self.unaccepted.nodes -= gone.nodes;
        self.unaccepted.devices -= gone.devices;
        for mac in node.macs() {
            unlink(&mut self.by_mac, &mac, id);
        }
        unlink(&mut self.by_name, &node.name, id);
        for ip in node.addresses() {
            unlink(&mut self.by_ip, &ip, id);
        }
        if let Some(ip) = &node.seen_ip {
            unlink(&mut self.by_seen_ip, ip, id);
        }
        if let Some(address) = node.written_bmc() {
            self.by_written_bmc.remove(&(address, id));
        }
        for ip in node.bmc_ips() {
            self.by_bmc.remove(&(ip, id));
        }
        Some(node)
    }

    /// Decides whom a report from the NIC `boot` belongs to.
    pub fn identify(&self, boot: Mac, report: &Inventory) -> Identified<'_> {
        // A USB boot NIC identifies nothing by itself, but an operator may
        // have declared it.
        let macs = std::iter::once(boot).chain(report.identity(boot));
        let mut owners = macs.filter_map(|mac| self.by_mac(mac));
        let Some(node) = owners.next() else {
            return Identified::Nobody;
        };
        let (name, known) = (&node.name, node.inventory.as_deref());
        let reason = if let Some(other) = owners.find(|other| other.id != node.id) {
            format!("one machine has the MACs of both {name} and {}", other.name)
        } else if node.is_unverified()
            && node.declares(boot)
            && !node.in_service()
            && node
                .spec
                .tpm
                .is_none_or(|key| report.tpm_key() == Some(key))
        {
            // The operator's word beats that of a machine which only listed the MAC.
            return Identified::Node(node);
        } else if let Some(how) = node.contradiction(report) {
            format!("a machine with a MAC of {name} is other hardware: {how}")
        } else if self.by_mac(boot).is_none() && known.is_some_and(|known| !known.has_identity()) {
            // Anybody can list a neighbour's MAC beside their own.
            format!(
                "{boot} is not a NIC of {name}, which has no serial number to prove that this is the same machine"
            )
        } else {
            return Identified::Node(node);
        };
        Identified::Conflict { node, reason }
    }
}

impl<N: Into<Arc<Node>>> FromIterator<N> for Nodes {
    fn from_iter<I: IntoIterator<Item = N>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}
