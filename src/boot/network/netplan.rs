//! The network as cloud-init's network-config, version 2, which is netplan's.

use super::{Addressing, Device, Kind, LINK_CHECK_MS, Network};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::GzEncoder};
use serde_json::{Value, json};
use std::io::Read;

impl Network {
    /// For the seed.
    pub fn netplan(&self) -> String {
        self.version_2(true)
    }

    /// JSON, which is also YAML, and compact for the kernel's command line.
    fn version_2(&self, may_rename: bool) -> String {
        let mut config = json!({ "version": 2 });
        // cloud-init's schema wants text here.
        let interval = LINK_CHECK_MS.to_string();
        for device in &self.devices {
            let (group, mut entry) = match &device.kind {
                Kind::Nic { mac, .. } => ("ethernets", json!({ "match": { "macaddress": mac } })),
                Kind::Vlan { tag, parent } => ("vlans", json!({ "id": tag, "link": parent })),
                Kind::Bond { mac, mode } => (
                    "bonds",
                    json!({
                        "interfaces": Vec::from_iter(self.attached(&device.id, false)),
                        "macaddress": mac,
                        "parameters": { "mode": mode, "mii-monitor-interval": interval },
                    }),
                ),
            };
            // Every renderer but netplan takes a parent's or a member's id for its
            // name. But cloud-init sets up nothing if a NIC to be named is missing.
            if let Kind::Nic { mac, .. } = &device.kind
                && may_rename
                && self.is_stacked(device)
                && !self.absent.contains(mac)
            {
                entry["set-name"] = json!(device.id);
            }
            address(device, &mut entry);
            config[group][&device.id] = entry;
        }
        config.to_string()
    }

    /// The value of `network-config=`: base64, of gzip where that is shorter.
    /// It renames nothing, since cloud-init cannot rename a NIC that an initramfs has set up.
    pub(crate) fn kernel_argument(&self) -> String {
        let (plain, mut packed) = (self.version_2(false), Vec::new());
        match GzEncoder::new(plain.as_bytes(), Compression::best()).read_to_end(&mut packed) {
            Ok(length) if length < plain.len() => STANDARD.encode(packed),
            _ => STANDARD.encode(plain),
        }
    }
}

fn address(device: &Device, entry: &mut Value) {
    if let Some(mtu) = device.mtu {
        entry["mtu"] = json!(mtu);
    }
    let fixed = match &device.addressing {
        // Or the boot would wait for it to get an address.
        Addressing::None => return entry["optional"] = json!(true),
        Addressing::Dhcp => return entry["dhcp4"] = json!(true),
        Addressing::Static(fixed) => fixed,
    };
    entry["addresses"] = json!([fixed.address]);
    if !fixed.routes.is_empty() {
        let routes = fixed.routes.iter();
        entry["routes"] = routes
            .map(|route| json!({ "to": route.to, "via": route.via, "metric": fixed.metric }))
            .collect();
    }
    if !fixed.dns.is_empty() {
        let search = Vec::from_iter(&fixed.search);
        entry["nameservers"] = json!({ "addresses": fixed.dns, "search": search });
    }
}
