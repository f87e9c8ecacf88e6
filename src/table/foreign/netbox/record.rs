//! One machine of a live NetBox, as a node. Its name, role, tags and boot NIC are the
//! importer's. The site tells which address it boots with, and which are planes.

use super::{
    Export,
    api::{Item, word},
    ipv4,
    links::Link,
};
use crate::foreign::{
    Place,
    collector::{Collector, Machine},
};
use rackd_model::{
    DhcpMode, Driver, IpmiAddress, Label, Mac, Name, NodeSpec, Plane, PlaneIp, Site, Subnet,
    WebAddress,
};
use std::net::Ipv4Addr;

/// Addresses with these roles pass between machines.
const SHARED_ROLES: [&str; 6] = ["anycast", "carp", "glbp", "hsrp", "vip", "vrrp"];

/// A device or a VM, with its interfaces and their addresses.
#[derive(Debug)]
pub struct Record {
    pub is_vm: bool,
    pub machine: Item,
    pub interfaces: Vec<Item>,
    pub addresses: Vec<Item>,
}

#[derive(Debug)]
pub struct Mapped {
    pub name: Option<Label>,
    pub spec: NodeSpec,
    /// The id of the interface that its `ip` belongs on.
    pub boot_interface: u64,
    /// What NetBox says that the node will not have.
    pub dropped: Vec<String>,
}

/// An address in one of the site's subnets.
struct Placed<'a> {
    ip: Ipv4Addr,
    name: &'a Name,
    subnet: &'a Subnet,
    interface: &'a Item,
    link: Link,
    vlan: Option<u16>,
}

impl Placed<'_> {
    fn boots(&self) -> bool {
        self.subnet.dhcp != DhcpMode::Off && self.vlan.is_none_or(|id| id == 0)
    }

    /// As a plane, it would leave no room for the boot network on its link.
    fn is_untagged(&self) -> bool {
        self.vlan.or(self.subnet.vlan).is_none_or(|id| id == 0)
    }
}

impl Record {
    /// Its NICs, with or without a MAC.
    pub fn ports(&self) -> impl Iterator<Item = &Item> {
        let all = self.interfaces.iter();
        all.filter(|it| it.is_usable() && it.is_port(&self.interfaces))
    }

    /// What its node would be called.
    pub fn name(&self) -> Option<Label> {
        let name = self.machine.name.as_deref();
        Machine::new(Place::default(), name, Mac([0; 6])).row.name
    }

    /// `old` is its node as it is now, which keeps all that NetBox has no place for.
    /// `None` if it has no NIC to boot from.
    pub fn node(&self, site: &Site, old: Option<&NodeSpec>) -> Option<Mapped> {
        let mut dropped = Vec::new();
        let mut placed = self.place(site, &mut dropped);
        let primary = self.machine.primary_ip4.as_ref();
        let primary = primary.and_then(|it| ipv4(&it.address));
        placed.sort_by_key(|it| Some(it.ip) != primary);
        let own = placed.iter().position(Placed::boots);
        let own = own.map(|at| placed.remove(at));

        let mut ports: Vec<_> = (self.ports().filter_map(|it| Some((it, it.mac()?)))).collect();
        ports.retain(|(_, mac)| match &own {
            Some(own) => own.link.macs.contains(mac),
            None => !(placed.iter()).any(|it| it.is_untagged() && it.link.macs.contains(mac)),
        });
        // Which member of a bond boots makes no difference, and a choice that was made stands.
        let known = (ports.iter()).position(|(_, mac)| old.is_some_and(|it| it.mac == *mac));
        if let Some(at) = known.or(own.as_ref().map(|_| 0)) {
            ports = vec![*ports.get(at)?];
        }
        let (row, remarks) = self.import(site, &ports)?.into_parts();
        dropped.extend(remarks);

        let mut spec = old.cloned().unwrap_or(NodeSpec::new(row.spec.mac));
        (spec.mac, spec.tags) = (row.spec.mac, row.spec.tags);
        spec.role = row.spec.role.or(spec.role.take());
        spec.ip = own.as_ref().map(|it| it.ip);
        let (port, _) = *ports.iter().find(|(_, mac)| *mac == spec.mac)?;
        let lag = self.interfaces.iter().find(|it| it.is(&port.lag));
        let lag = lag.filter(|it| Link::of(it, &self.interfaces).is_some());
        let boot = own.as_ref().map(|it| it.interface).or(lag).unwrap_or(port);

        let before = std::mem::take(&mut spec.nic);
        let role = site.role_of(&spec);
        let plane = |name: &Name, link: &Link| {
            link.plane(before.get(name), role.and_then(|it| it.nic.get(name)))
        };
        let link = Link::of(boot, &self.interfaces);
        if let Some(link) = link.filter(|it| it.macs.len() > 1 || it.bridge.is_some()) {
            let name = Name::fixed(Plane::BOOT);
            spec.nic.insert(name.clone(), plane(&name, &link));
        }
        for it in &placed {
            if spec.nic.contains_key(it.name) || own.as_ref().is_some_and(|own| own.name == it.name)
            {
                dropped.push("a second address in one subnet".to_owned());
                continue;
            }
            let whole = Plane {
                vlan: it.vlan,
                ip: Some(PlaneIp::Fixed(it.ip)),
                ..plane(it.name, &it.link)
            };
            spec.nic.insert(it.name.clone(), whole);
        }
        self.bmc(site, &mut spec, &mut dropped);
        dropped.sort();
        dropped.dedup();
        Some(Mapped {
            name: row.name,
            spec,
            boot_interface: boot.id,
            dropped,
        })
    }

    /// What the importer makes of it, with these NICs and no address.
    fn import(&self, site: &Site, ports: &[(&Item, Mac)]) -> Option<Machine> {
        let place = Place::default();
        let nic = |(port, mac): &(&Item, Mac)| super::Nic {
            mac: mac.to_string(),
            ..port.as_nic(place)
        };
        let nics: Vec<_> = ports.iter().map(nic).collect();
        let device = super::Device {
            primary_ip: String::new(),
            has_bmc: false,
            ..self.machine.as_device(place)
        };
        let (nics, mut collector) = (Vec::from_iter(&nics), Collector::new(site));
        Export::default().machine(place, &device.name, &nics, Some(&&device), &mut collector)
    }

    /// The addresses that are the machine's own, each with its interface.
    fn assigned(&self) -> impl Iterator<Item = (&Item, &Item)> {
        let own = self.addresses.iter().filter(|it| {
            it.status() != "deprecated" && !SHARED_ROLES.contains(&word(it.role.as_deref()))
        });
        own.filter_map(|address| {
            let id = address.assigned_object_id?;
            Some((address, self.interfaces.iter().find(|it| it.id == id)?))
        })
    }

    fn place<'a>(&'a self, site: &'a Site, dropped: &mut Vec<String>) -> Vec<Placed<'a>> {
        let mut placed = Vec::new();
        for (address, interface) in self.assigned() {
            if !interface.is_usable() || address.is(&self.machine.oob_ip) {
                continue;
            }
            let Some(ip) = ipv4(&address.address) else {
                dropped.push("IPv6 addresses".to_owned());
                continue;
            };
            let Some((name, subnet)) = site.subnet_of(ip) else {
                dropped.push("addresses that are in no subnet of the site".to_owned());
                continue;
            };
            let Some(link) = Link::of(interface, &self.interfaces) else {
                dropped.push(format!(
                    "the address in subnet {name}, whose interface leads to no NIC or LAG \
                     with known MACs"
                ));
                continue;
            };
            let vlan = link.vlan(interface, subnet);
            if link.is_tagged && vlan.is_none() {
                dropped.push(format!(
                    "the address in subnet {name}, whose VLAN has no id"
                ));
                continue;
            }
            if link.bridge.is_some() && link.plane(None, None).bridge.is_none() {
                dropped.push("a bridge whose name Linux would not take".to_owned());
            }
            placed.push(Placed {
                ip,
                name,
                subnet,
                interface,
                link,
                vlan,
            });
        }
        placed
    }

    /// NetBox has only the address. The driver and the login are the node's or its role's.
    fn bmc(&self, site: &Site, spec: &mut NodeSpec, dropped: &mut Vec<String>) {
        let managed = self.assigned().filter(|(_, it)| it.mgmt_only);
        let oob = self.machine.oob_ip.as_deref().into_iter();
        let mut all = oob.chain(managed.map(|(address, _)| address));
        let Some(ip) = all
            .find_map(|it| ipv4(&it.address))
            .map(|it| it.to_string())
        else {
            return;
        };
        let keys = site.power_keys(spec).unwrap_or_default();
        let old = keys.address.as_deref().unwrap_or_default();
        let (host, address) = match keys.driver {
            Some(Driver::Ipmi) => (old.parse().map(|it: IpmiAddress| it.host), ip.clone()),
            Some(Driver::Redfish) => (
                old.parse().map(|it: WebAddress| it.host),
                format!("https://{ip}"),
            ),
            _ => {
                let why = "the BMC's address; give the role a `power` with a driver and a login";
                return dropped.push(why.to_owned());
            }
        };
        // With the same host, a port or a path that somebody added stays.
        if host.ok() != Some(ip) {
            spec.power.get_or_insert_default().address = Some(address);
        }
    }
}
