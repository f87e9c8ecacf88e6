//! Everything that a rack knows when it answers a packet.

use super::{Blob, Handover, Image, Loader, Name, Nodes, Pool, Secret, Site, Subnet};
use ipnet::Ipv4Net;
use std::{
    collections::{BTreeMap, HashSet},
    net::Ipv4Addr,
};

/// The files that every rack keeps, ahead of need.
pub fn public_blobs(site: &Site, images: &BTreeMap<Name, Image>) -> impl Iterator<Item = Blob> {
    let public = images.values().filter(|image| !image.secret);
    let files = site.files().flat_map(|(_, file)| file.blobs());
    public.flat_map(Image::blobs).chain(files)
}

#[derive(Clone, Debug)]
pub struct View {
    pub rack: Name,
    /// The whole site, other racks' subnets included.
    pub site: Site,
    pub images: BTreeMap<Name, Image>,
    /// The loaders and enlist images that were last replaced. They serve until
    /// their successors have arrived, and for boots that began with them.
    pub replaced: BTreeMap<Name, Image>,
    /// Only those that this rack's nodes need.
    pub secrets: BTreeMap<Name, Secret>,
    /// The BMC passwords that this rack has made, until the region sends them back.
    pub new_secrets: BTreeMap<Name, Secret>,
    /// This rack's nodes, and those that belong to no rack yet.
    pub nodes: Nodes,
    /// Where nodes reach each rack of the site.
    pub endpoints: BTreeMap<Name, super::RackEndpoint>,
    /// Those that the rack has yet to see through.
    pub handovers: Vec<Handover>,
    /// Those of them for which it has looked who is using the fixed addresses.
    pub fixed_scanned: HashSet<Handover>,
    /// Fixed addresses at which a MAC that the rack does not know has answered, each with the
    /// time at which any lease of it has run out.
    pub doubted: BTreeMap<Ipv4Addr, super::Time>,
    /// Subnets that were scanned, each with the time until which a lease that the rack has no
    /// record of may run. A scan records none outside the pool, nor a node's on its own address.
    pub unsure: BTreeMap<Ipv4Net, super::Time>,
    /// The fixed addresses of those for which it has looked, and whose each was then.
    pub asked: BTreeMap<Ipv4Addr, super::Label>,
}

impl View {
    pub fn new(rack: Name) -> Self {
        Self {
            rack,
            site: Site::default(),
            images: BTreeMap::new(),
            replaced: BTreeMap::new(),
            secrets: BTreeMap::new(),
            new_secrets: BTreeMap::new(),
            nodes: Nodes::default(),
            endpoints: BTreeMap::new(),
            handovers: Vec::new(),
            fixed_scanned: HashSet::new(),
            doubted: BTreeMap::new(),
            unsure: BTreeMap::new(),
            asked: BTreeMap::new(),
        }
    }

    /// The subnets of this rack.
    pub fn subnets(&self) -> impl Iterator<Item = (&Name, &Subnet)> {
        self.site.subnets.of_rack(&self.rack)
    }

    /// The subnet of this rack that holds `ip`.
    pub fn subnet_of(&self, ip: Ipv4Addr) -> Option<(&Name, &Subnet)> {
        let found = self.site.subnet_of(ip);
        found.filter(|(_, subnet)| subnet.racks.contains(&self.rack))
    }

    /// The part of `pool` whose leases the rack knows.
    pub fn known_part(&self, pool: Pool, relayed: bool) -> Option<Pool> {
        self.handovers
            .iter()
            .filter(|it| !(relayed && it.link_only))
            .try_fold(pool, |rest, it| it.leaves(rest))
    }

    /// Whether the rack has yet to look who is using this fixed address, or found a stranger.
    pub fn doubts(&self, subnet: &Subnet, ip: Ipv4Addr) -> bool {
        let mut unscanned = self
            .handovers
            .iter()
            .filter(|it| subnet.cidr.contains(&it.pool.first()));
        unscanned.any(|it| !self.fixed_scanned.contains(it))
            || self.is_newly_fixed(subnet, ip)
            || self.doubted.contains_key(&ip)
    }

    /// Whether `ip` has had a new owner since the rack looked for it, where that matters.
    pub fn is_newly_fixed(&self, subnet: &Subnet, ip: Ipv4Addr) -> bool {
        self.unsure.contains_key(&subnet.cidr) && self.asked.get(&ip) != self.owner_of(ip)
    }

    /// The name of the reservation or the node that has `mac`.
    pub fn user_of(&self, mac: super::Mac) -> Option<&super::Label> {
        let reserved = self.site.reservations.by_mac(mac).map(|(name, _)| name);
        reserved.or_else(|| Some(&self.nodes.by_mac(mac)?.name))
    }

    pub fn loader(&self, loader: Loader) -> Option<Blob> {
        let loaders = self.images.get(Image::LOADERS)?;
        loaders.files.get(loader.as_str()).copied()
    }
}
