//! The site's domain and reverse zones, and what a name holds in them. No
//! lookup scans anything.

use super::{NEGATIVE_TTL, subnet_domains::SubnetDomains};
use hickory_proto::rr::{
    Name, RData,
    rdata::{CNAME, NS, PTR, SOA, SRV, TXT},
};
use ipnet::Ipv4Net;
use rackd_model as model;
use rackd_model::{Label, RackEndpoint, Reservations, Site, services::Record};
use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv4Addr},
};

/// The names that come and go: nodes and leases, each one label under the domain.
pub trait Machines {
    fn address(&self, name: &str) -> Option<Ipv4Addr>;
    fn name(&self, ip: Ipv4Addr) -> Option<Label>;

    /// The addresses of a node's planes.
    fn planes(&self, _name: &str) -> Vec<Ipv4Addr> {
        Vec::new()
    }

    /// Whether a name that begins with `label` may be a machine's, though it was not found.
    fn may_exist(&self, _label: &str) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Zones {
    pub(super) domain: Option<Name>,
    /// By name under the domain. An entry with nothing only has names below it.
    pub(super) fixed: HashMap<String, Entry>,
    pub(super) pointers: HashMap<Ipv4Addr, Name>,
    /// By their first address.
    pub(super) subnets: BTreeMap<Ipv4Addr, Ipv4Net>,
    pub(super) subnet_domains: SubnetDomains,
    pub(super) reservations: Reservations,
    pub(super) server: Name,
    pub(super) forwarders: Vec<Ipv4Addr>,
    serial: u32,
}

#[derive(Default)]
pub(super) struct Entry {
    pub records: Vec<RData>,
    /// It has this node's address.
    pub node: Option<Label>,
}

pub(super) struct Found {
    pub zone: Name,
    /// `None` if there is no such name.
    pub records: Option<Vec<RData>>,
    /// It is an address beside a subnet that fills only a part of its zone.
    pub borrowed: bool,
}

pub(super) fn whole(text: &str) -> Option<Name> {
    let labels = text.split('.').filter(|it| !it.is_empty());
    Name::from_labels(labels.map(str::as_bytes)).ok()
}

/// Reverse zones are cut at whole bytes.
pub(super) fn reverse_zone(network: Ipv4Net) -> Name {
    Name::from(network.network()).trim_to(2 + usize::from(network.prefix_len() / 8))
}

/// A rack's name may hold what a host's may not.
fn host_name(rack: &model::Name) -> String {
    rack.as_str().replace(['.', '_'], "-")
}

impl Zones {
    /// As the rack `own` serves them. Of two that want one name, a record wins
    /// over a cluster, that over a node or a reservation, and that over a rack.
    pub fn of_rack(
        site: &Site,
        own: &model::Name,
        endpoints: &BTreeMap<model::Name, RackEndpoint>,
        serial: u32,
    ) -> Self {
        let mut zones = Self::new(site, Name::root(), serial);
        zones.server = zones.under(&host_name(own)).unwrap_or_default();
        for (rack, endpoint) in endpoints {
            let at_home = |ip: &&Ipv4Addr| zones.is_inside(**ip);
            let mut addresses: Vec<_> =
                endpoint.addresses.iter().filter(at_home).copied().collect();
            if addresses.is_empty() {
                addresses.clone_from(&endpoint.addresses);
            }
            let name = host_name(rack);
            let records = addresses.iter().map(|ip| RData::A((*ip).into())).collect();
            if zones.add(&name, records, name.parse().ok()) {
                addresses.iter().for_each(|ip| zones.point(*ip, &name));
            }
        }
        // A rack that forwarded to itself would only wait.
        let addresses = endpoints.get(own).map_or(&[][..], |it| &it.addresses);
        zones.forwarders.retain(|ip| !addresses.contains(ip));
        zones
    }

    /// With `server` as their name server.
    pub(super) fn new(site: &Site, server: Name, serial: u32) -> Self {
        let dns = site.services.dns.as_ref();
        let mut zones = Self {
            domain: site.domain.as_deref().and_then(whole),
            subnets: site
                .subnets
                .values()
                .map(|it| (it.cidr.network(), it.cidr))
                .collect(),
            forwarders: dns.map(|dns| dns.forwarders.clone()).unwrap_or_default(),
            subnet_domains: SubnetDomains::of(site),
            reservations: site.reservations.clone(),
            server,
            serial,
            ..Self::default()
        };
        zones.fixed.insert(String::new(), Entry::default());
        for name in Vec::from_iter(zones.subnet_domains.inner.keys().cloned()) {
            zones.add(&name, Vec::new(), None);
        }
        for (owner, records) in dns.iter().flat_map(|dns| &dns.records) {
            let records = records.iter().filter_map(|it| zones.data(it)).collect();
            zones.add(owner.relative(), records, None);
        }
        for (name, cluster) in &site.clusters {
            let (api, ingress) = (cluster.api_vip, cluster.ingress_vip);
            for (label, ip) in [("api", api), ("api-int", api), ("*.apps", ingress)] {
                let Some(ip) = ip else { continue };
                let (name, records) = (format!("{label}.{name}"), vec![RData::A(ip.into())]);
                if zones.add(&name, records, None) {
                    zones.point(ip, &name);
                }
            }
            for member in site.members.get(name).into_iter().flatten() {
                let node = Some(member.name.clone());
                zones.add(&format!("{}.{name}", member.name), Vec::new(), node);
            }
        }
        for (owner, records) in dns.iter().flat_map(|dns| &dns.records) {
            for record in records {
                if let Record::Address(IpAddr::V4(ip)) = record {
                    zones.point(*ip, owner.relative());
                }
            }
        }
        zones
    }

    /// Returns whether the name was free.
    fn add(&mut self, name: &str, records: Vec<RData>, node: Option<Label>) -> bool {
        let taken = |it: &Entry| !it.records.is_empty() || it.node.is_some();
        if self.under(name).is_none() || self.fixed.get(name).is_some_and(taken) {
            return false;
        }
        for (dot, _) in name.match_indices('.') {
            self.fixed.entry(name[dot + 1..].to_owned()).or_default();
        }
        self.fixed.insert(name.to_owned(), Entry { records, node });
        true
    }

    fn point(&mut self, ip: Ipv4Addr, name: &str) {
        if let Some(name) = self.under(name).filter(|name| !name.is_wildcard()) {
            self.pointers.entry(ip).or_insert(name);
        }
    }

    fn data(&self, record: &Record) -> Option<RData> {
        let target = |name: &str| match name.ends_with('.') {
            true => whole(name),
            false => self.under(name),
        };
        Some(match record {
            Record::Address(ip) => (*ip).into(),
            Record::Alias(name) => RData::CNAME(CNAME(target(name)?)),
            Record::Text(text) => RData::TXT(TXT::try_new(text.as_bytes().chunks(255)).ok()?),
            Record::Service {
                priority,
                weight,
                port,
                target: name,
            } => RData::SRV(SRV::new(*priority, *weight, *port, target(name)?)),
        })
    }

    pub(super) fn under(&self, name: &str) -> Option<Name> {
        whole(name)?.append_name(self.domain.as_ref()?).ok()
    }

    pub(super) fn overlapping(&self, network: Ipv4Net) -> Option<Ipv4Net> {
        let (_, subnet) = self.subnets.range(..=network.broadcast()).next_back()?;
        (subnet.broadcast() >= network.network()).then_some(*subnet)
    }

    /// Whether `ip` lies in one of the site's subnets.
    pub(crate) fn is_inside(&self, ip: Ipv4Addr) -> bool {
        self.overlapping(ip.into()).is_some()
    }

    pub(super) fn soa(&self) -> RData {
        let keeper = self.under("hostmaster").unwrap_or_default();
        let (server, serial) = (self.server.clone(), self.serial);
        let (refresh, retry, expire) = (3600, 600, 14 * 86_400);
        let soa = SOA::new(server, keeper, serial, refresh, retry, expire, NEGATIVE_TTL);
        RData::SOA(soa)
    }

    pub(super) fn apex(&self) -> Vec<RData> {
        vec![self.soa(), RData::NS(NS(self.server.clone()))]
    }

    /// `None` for a name in no zone of the site.
    pub(super) fn find(&self, name: &Name, machines: &dyn Machines) -> Option<Found> {
        let domain = self.domain.as_ref()?;
        // A dot inside a label must not pass for two labels.
        let text = |label| {
            String::from_utf8_lossy(label)
                .to_ascii_lowercase()
                .replace('.', "?")
        };
        let labels: Vec<String> = name.iter().map(text).collect();
        if domain.zone_of(name) {
            let records = self.forward(&labels[..labels.len() - domain.iter().len()], machines);
            return Some(Found {
                zone: domain.clone(),
                records,
                borrowed: false,
            });
        }
        match &labels[..] {
            [rest @ .., second, top] if second == "in-addr" && top == "arpa" => {
                self.reverse(rest, machines)
            }
            _ => self.in_outer_domain(&labels, machines),
        }
    }

    /// A wildcard answers only below the closest name that exists (RFC 4592).
    fn forward(&self, labels: &[String], machines: &dyn Machines) -> Option<Vec<RData>> {
        let mut enclosing =
            (0..=labels.len()).map(|skipped| (skipped, labels[skipped..].join(".")));
        match enclosing
            .find_map(|(skipped, name)| Some((skipped, self.exactly(&name, machines)?, name)))?
        {
            (0, records, _) => Some(records),
            (_, _, name) => self.exactly(format!("*.{name}").trim_end_matches('.'), machines),
        }
    }

    pub(super) fn address(&self, name: &str, machines: &dyn Machines) -> Option<Ipv4Addr> {
        let reserved = self.reservations.get(name).map(|it| it.ip);
        reserved.or_else(|| machines.address(name))
    }

    pub(super) fn exactly(&self, name: &str, machines: &dyn Machines) -> Option<Vec<RData>> {
        let machine = |name: &str| {
            let ip =
                (self.address(name, machines)).or_else(|| self.in_inner_domain(name, machines));
            Some(vec![RData::A(ip?.into())])
        };
        let mut records = match self.fixed.get(name) {
            None => machine(name)?,
            Some(Entry {
                records,
                node: Some(node),
            }) => machine(node.as_str()).unwrap_or_else(|| records.clone()),
            Some(Entry { records, .. }) if records.is_empty() => machine(name).unwrap_or_default(),
            Some(entry) => entry.records.clone(),
        };
        if name.is_empty() {
            records.splice(..0, self.apex());
        }
        Some(records)
    }

    fn reverse(&self, labels: &[String], machines: &dyn Machines) -> Option<Found> {
        let byte = |label: &String| {
            label
                .parse()
                .ok()
                .filter(|it: &u8| it.to_string() == *label)
        };
        let (mut octets, mut known) = ([0; 4], 0);
        for byte in labels.iter().rev().take(4).map_while(byte) {
            (octets[known], known) = (byte, known + 1);
        }
        let ip = Ipv4Addr::from(octets);
        let (depth, network) = (1..=known.min(3)).find_map(|depth| {
            let network = Ipv4Net::new(ip, 8 * depth as u8).ok()?.trunc();
            let subnet = self.overlapping(network)?;
            (depth == 3 || subnet.contains(&network)).then_some((depth, network))
        })?;
        let records = match known {
            _ if known < labels.len() => None,
            4 => self.pointer(ip, machines).map(|it| vec![it]),
            _ if known == depth => Some(self.apex()),
            // Addresses may lie below it.
            _ => Some(Vec::new()),
        };
        let borrowed = known == 4 && !self.is_inside(ip);
        Some(Found {
            zone: reverse_zone(network),
            records,
            borrowed,
        })
    }

    pub(super) fn pointer(&self, ip: Ipv4Addr, machines: &dyn Machines) -> Option<RData> {
        let reserved = self.reservations.by_ip(ip).map(|(name, _)| name.clone());
        let machine = reserved.or_else(|| machines.name(ip)).filter(|name| {
            // A record that hides a machine's name hides it both ways.
            let entry = self.fixed.get(name.as_str());
            entry.is_none_or(|it| it.records.is_empty() || it.node.is_some())
        });
        let machine = machine.and_then(|name| match self.subnet_domain(ip) {
            Some(domain) => whole(&format!("{name}.{domain}")),
            None => self.under(name.as_str()),
        });
        Some(RData::PTR(PTR(
            machine.or_else(|| self.pointers.get(&ip).cloned())?
        )))
    }
}
