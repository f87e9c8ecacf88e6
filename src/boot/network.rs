//! The network that a deployed node sets up: its devices, worked out once, and
//! then written for netplan, systemd-networkd or NetworkManager.
//!
//! A NIC is always found by its permanent MAC, which a bond or a VLAN above it
//! does not inherit.

mod boothook;
mod keyfiles;
mod netplan;
mod networkd;

use ipnet::Ipv4Net;
use rackd_model::{Bond, DhcpMode, ETHERNET_MTU, Mac, Node, Route, Site, Subnet};
use std::{collections::BTreeSet, fmt::Display, net::Ipv4Addr};

/// The boot network's routes win. This is also what netplan gives DHCP's.
const BOOT_METRIC: u32 = 100;
/// The first plane's. It is above the metric of every DHCP client's routes.
const PLANE_METRIC: u32 = 2000;
/// Unless it is told to look, a bond never notices a dead link.
const LINK_CHECK_MS: u32 = 100;

pub struct Network {
    devices: Vec<Device>,
    /// The planes' NICs that the node's inventory, if it has one, does not list.
    absent: BTreeSet<Mac>,
}

/// A file for the node's root.
pub struct File {
    pub path: String,
    pub mode: u32,
    pub text: String,
}

struct Device {
    /// At most 15 characters, like any interface name: `bootnic.4094` is the longest.
    id: String,
    kind: Kind,
    mtu: Option<u16>,
    addressing: Addressing,
}

enum Kind {
    Nic { mac: Mac, bond: Option<String> },
    Bond { mac: Mac, mode: Bond },
    Vlan { tag: u16, parent: String },
}

enum Addressing {
    None,
    Dhcp,
    Static(Static),
}

struct Static {
    /// With the subnet's prefix length.
    address: String,
    routes: Vec<Route>,
    metric: u32,
    dns: Vec<Ipv4Addr>,
    search: Option<String>,
}

impl Addressing {
    fn fixed(site: &Site, subnet: &Subnet, ip: Ipv4Addr, metric: u32) -> Self {
        let to = Ipv4Net::default();
        let default = subnet.gateway.map(|via| Route { to, via });
        Self::Static(Static {
            address: format!("{ip}/{}", subnet.cidr.prefix_len()),
            routes: default.iter().chain(&subnet.routes).copied().collect(),
            metric,
            dns: subnet.dns.clone(),
            search: site.domain.clone().filter(|_| !subnet.dns.is_empty()),
        })
    }
}

impl Network {
    /// For a node that started from the NIC `booted`.
    pub fn of(site: &Site, node: &Node, booted: Mac) -> Self {
        // A NIC that belongs to a plane keeps its job, even if firmware used it.
        let boot = match node.spec.plane_macs().contains(&booted) {
            true => node.spec.mac,
            false => booted,
        };
        let planes: Vec<_> = node.planes(site).collect();
        let mut absent = node.spec.plane_macs();
        let nics = node.inventory.as_ref().map(|found| &found.nics);
        absent.retain(|mac| nics.is_some_and(|nics| nics.iter().all(|nic| nic.mac != *mac)));
        let mut network = Self {
            devices: Vec::new(),
            absent,
        };
        let shared = planes.iter().find(|(_, plane)| plane.macs.contains(&boot));
        let link = match shared {
            Some((_, plane)) => network.link(&plane.macs, plane.bond, boot),
            None => network.link(&[boot].into(), None, boot),
        };
        let own = node
            .spec
            .ip
            .and_then(|ip| Some((ip, site.subnet_of(ip)?.1)));
        network.devices[link].mtu = own.and_then(|(_, subnet)| subnet.mtu);
        network.devices[link].addressing = match own {
            Some((ip, subnet)) if subnet.dhcp == DhcpMode::Proxy => {
                Addressing::fixed(site, subnet, ip, BOOT_METRIC)
            }
            _ => Addressing::Dhcp,
        };
        for ((name, plane), metric) in planes.iter().zip(PLANE_METRIC..) {
            let subnet = &site.subnets[name];
            let addressing = Addressing::fixed(site, subnet, plane.ip, metric);
            let link = network.link(&plane.macs, plane.bond, boot);
            let link = &mut network.devices[link];
            let Some(tag) = plane.vlan else {
                (link.addressing, link.mtu) = (addressing, link.mtu.max(subnet.mtu));
                continue;
            };
            // A VLAN with no MTU of its own would take its parent's.
            let mtu = subnet.mtu.unwrap_or(ETHERNET_MTU);
            if mtu > ETHERNET_MTU {
                link.mtu = link.mtu.max(Some(mtu));
            }
            let parent = link.id.clone();
            network.devices.push(Device {
                id: format!("{parent}.{tag}"),
                kind: Kind::Vlan { tag, parent },
                mtu: Some(mtu),
                addressing,
            });
        }
        network
    }

    /// Gives name servers to a boot network that hears of none by DHCP.
    pub(crate) fn resolving(mut self, site: &Site, servers: &[Ipv4Addr]) -> Self {
        for device in &mut self.devices {
            if let Addressing::Static(fixed) = &mut device.addressing
                && fixed.metric == BOOT_METRIC
                && !servers.is_empty()
            {
                (fixed.dns, fixed.search) = (servers.to_vec(), site.domain.clone());
            }
        }
        self
    }

    /// The index of the NIC or the bond that is made of `macs`, added if new.
    fn link(&mut self, macs: &BTreeSet<Mac>, mode: Option<Bond>, boot: Mac) -> usize {
        // A bond shows the boot NIC's MAC if it can, since the rack knows that one.
        let mac = *macs.get(&boot).or(macs.first()).unwrap_or(&boot);
        let known = self.devices.iter().position(|device| match device.kind {
            Kind::Nic {
                mac: own,
                bond: None,
            }
            | Kind::Bond { mac: own, .. } => own == mac,
            _ => false,
        });
        if let Some(index) = known {
            return index;
        }
        let bond = mode.map(|_| self.next_id("bond"));
        for mac in macs.iter().copied() {
            let id = match mac == boot {
                true => "bootnic".to_owned(),
                false => self.next_id("nic"),
            };
            let bond = bond.clone();
            self.add(id, Kind::Nic { mac, bond });
        }
        if let Some((id, mode)) = bond.zip(mode) {
            self.add(id, Kind::Bond { mac, mode });
        }
        self.devices.len() - 1
    }

    fn next_id(&self, stem: &str) -> String {
        let alike = |device: &&Device| {
            device.id.starts_with(stem) && !matches!(device.kind, Kind::Vlan { .. })
        };
        format!("{stem}{}", self.devices.iter().filter(alike).count())
    }

    fn add(&mut self, id: String, kind: Kind) {
        self.devices.push(Device {
            id,
            kind,
            mtu: None,
            addressing: Addressing::None,
        });
    }

    /// The ids of the devices whose bond is `id`, or whose parent is.
    fn attached<'a>(&'a self, id: &'a str, vlans: bool) -> impl Iterator<Item = &'a str> {
        let attached = self
            .devices
            .iter()
            .filter(move |device| match &device.kind {
                Kind::Nic { bond, .. } => !vlans && bond.as_deref() == Some(id),
                Kind::Vlan { parent, .. } => vlans && parent == id,
                Kind::Bond { .. } => false,
            });
        attached.map(|device| device.id.as_str())
    }

    /// Whether it is a bond, a VLAN, or a NIC under one.
    fn is_stacked(&self, device: &Device) -> bool {
        !matches!(device.kind, Kind::Nic { bond: None, .. })
            || self.attached(&device.id, true).next().is_some()
    }

    /// Files for both systemd-networkd and NetworkManager, since an Ignition
    /// system may run either. There are none for DHCP on one NIC, which every
    /// system does unasked.
    pub fn files(&self) -> Vec<File> {
        match &self.devices[..] {
            [only] if matches!(only.addressing, Addressing::Dhcp) => Vec::new(),
            all => all.iter().flat_map(|it| self.files_of(it)).collect(),
        }
    }

    fn files_of(&self, device: &Device) -> impl Iterator<Item = File> {
        self.networkd(device).chain([keyfiles::file(device)])
    }
}

/// The text of a unit file or a keyfile.
#[derive(Default)]
struct Ini(String);

impl Ini {
    fn section(&mut self, name: &str) -> &mut Self {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0 += &format!("{gap}[{name}]\n");
        self
    }

    fn set(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.0 += &format!("{key}={value}\n");
        self
    }

    /// A line for each value.
    fn each(&mut self, key: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        values
            .into_iter()
            .fold(self, |ini, value| ini.set(key, value))
    }
}
