//! NetBox keeps MACs with interfaces, and all else with devices, virtual
//! machines and addresses. This joins their exports by the machine's name.
//! `record` and `links` add what only a live NetBox tells: planes and BMCs.

mod api;
mod csv;
mod links;
mod record;
#[cfg(test)]
mod tests;

pub use api::Item;
pub use record::{Mapped, Record};

use super::{
    Place,
    collector::{Collector, Machine},
};
use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

#[derive(Default)]
pub(super) struct Export {
    nics: Vec<Nic>,
    devices: Vec<Device>,
    /// By machine and interface.
    addresses: HashMap<(String, String), Vec<String>>,
    first_file: Option<Place>,
}

struct Nic {
    place: Place,
    owner: String,
    name: String,
    mac: String,
    /// Enabled, and not a BMC's.
    boots: bool,
}

struct Device {
    place: Place,
    name: String,
    role: String,
    site: String,
    rack: String,
    primary_ip: String,
    has_bmc: bool,
    tags: Vec<String>,
}

impl Export {
    fn assign(&mut self, owner: &str, nic: &str, address: &str) {
        let key = (owner.to_owned(), nic.to_owned());
        let addresses = self.addresses.entry(key).or_default();
        addresses.push(address.to_owned());
    }

    fn addresses_of(&self, nic: &Nic) -> &[String] {
        let key = (nic.owner.clone(), nic.name.clone());
        self.addresses.get(&key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn finish(self, collector: &mut Collector) {
        let Some(first_file) = self.first_file else {
            return;
        };
        if self.nics.iter().all(|nic| nic.mac.is_empty()) {
            return collector.mistake(
                first_file,
                "NetBox keeps MACs with the interfaces, and these files have none",
                "export the interfaces with All Data, and give that file in the same command",
            );
        }
        let note = "NetBox's statuses are not imported; `node adopt` protects what is in service";
        collector.notes.push(note.to_owned());
        let mut owners: Vec<(&str, Place)> = Vec::new();
        let mut parts: HashMap<&str, (Vec<&Nic>, Vec<&Device>)> = HashMap::new();
        for nic in &self.nics {
            let (nics, _) = parts.entry(&nic.owner).or_default();
            owners.extend(nics.is_empty().then_some((&*nic.owner, nic.place)));
            nics.push(nic);
        }
        for device in &self.devices {
            let (nics, devices) = parts.entry(&device.name).or_default();
            let new = nics.is_empty() && devices.is_empty();
            owners.extend(new.then_some((&*device.name, device.place)));
            devices.push(device);
        }
        for (name, place) in owners {
            let (nics, devices) = &parts[name];
            let distinct: HashSet<_> = nics.iter().map(|nic| &nic.name).collect();
            if devices.len() > 1 || distinct.len() < nics.len() {
                let why = "several machines have this name; export one site at a time";
                collector.skip(place, name, why);
            } else if devices.is_empty() && !self.devices.is_empty() {
                collector.skip(place, name, "it is not among the devices given");
            } else if let Some(machine) =
                self.machine(place, name, nics, devices.first(), collector)
            {
                collector.add(machine);
            }
        }
    }

    fn machine(
        &self,
        place: Place,
        name: &str,
        nics: &[&Nic],
        device: Option<&&Device>,
        collector: &mut Collector,
    ) -> Option<Machine> {
        let primary = device.and_then(|device| ipv4(&device.primary_ip));
        let ips = |nic: &Nic| -> Vec<_> {
            let all = self.addresses_of(nic).iter();
            all.filter_map(|text| ipv4(text)).collect()
        };
        let rank = |nic: &Nic| match &ips(nic)[..] {
            ips if primary.is_some_and(|ip| ips.contains(&ip)) => 0,
            [] => 2,
            _ => 1,
        };
        let usable = || nics.iter().filter(|nic| nic.boots && !nic.mac.is_empty());
        let Some(boot) = usable().min_by_key(|nic| rank(nic)) else {
            collector.skip(place, name, "no enabled interface of it has a MAC");
            return None;
        };
        let mut machine = Machine::new(
            boot.place,
            Some(name),
            collector.mac(boot.place, &boot.mac)?,
        );
        if usable().filter(|nic| rank(nic) == rank(boot)).count() > 1 {
            machine.drop("which NIC boots; the first is taken, and enlisting finds the others");
        }
        let others = nics.iter().filter(|nic| nic.boots).flat_map(|nic| ips(nic));
        let own = primary.into_iter().chain(ips(boot)).collect::<Vec<_>>();
        own.iter().for_each(|ip| machine.address(*ip));
        for ip in others.filter(|ip| !own.contains(ip)) {
            machine.other_address(ip);
        }
        if self
            .addresses_of(boot)
            .iter()
            .any(|text| text.contains(':'))
        {
            machine.drop("IPv6 addresses");
        }
        if let Some(device) = device {
            machine.row.spec.role = machine.group("role", &device.role);
            device.tags.iter().for_each(|tag| machine.tag(tag));
            for (key, value) in [("site", &device.site), ("rack", &device.rack)] {
                if !value.is_empty() {
                    machine.tag(&format!("{key}={value}"));
                }
            }
            if device.has_bmc {
                machine.drop("the BMC's address; power needs a login, in the site file");
            }
        }
        Some(machine)
    }
}

fn ipv4(with_prefix: &str) -> Option<Ipv4Addr> {
    with_prefix.split('/').next()?.trim().parse().ok()
}
