//! The network as NetworkManager's keyfiles, which Fedora CoreOS reads.

use super::{Addressing, BOOT_METRIC, Device, File, Ini, Kind, LINK_CHECK_MS};
use rackd_model::Digest;

pub(super) fn file(device: &Device) -> File {
    File {
        path: format!(
            "/etc/NetworkManager/system-connections/rackd-{}.nmconnection",
            device.id
        ),
        // NetworkManager ignores a file that others can read.
        mode: 0o600,
        text: keyfile(device).0,
    }
}

/// A VLAN names its parent by this, since a NIC's own name is not known.
fn uuid(id: &str) -> String {
    let hex = hex::encode(Digest::of(format!("rackd-{id}").as_bytes()).0);
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| &hex[part])
        .join("-")
}

fn keyfile(device: &Device) -> Ini {
    let (mut ini, id) = (Ini::default(), &device.id);
    ini.section("connection").set("id", format!("rackd-{id}"));
    ini.set("uuid", uuid(id));
    match &device.kind {
        Kind::Nic { mac, bond } => {
            ini.set("type", "ethernet");
            if let Some(bond) = bond {
                ini.set("master", bond).set("slave-type", "bond");
            }
            // This key is compared with the permanent address.
            ini.section("ethernet").set("mac-address", mac);
            if bond.is_some() {
                return ini;
            }
        }
        Kind::Bond { mac, mode } => {
            ini.set("type", "bond").set("interface-name", id);
            ini.section("bond")
                .set("mode", mode)
                .set("miimon", LINK_CHECK_MS);
            ini.section("ethernet").set("cloned-mac-address", mac);
        }
        Kind::Vlan { tag, parent } => {
            ini.set("type", "vlan").set("interface-name", id);
            ini.section("vlan")
                .set("id", tag)
                .set("parent", uuid(parent));
            ini.section("ethernet");
        }
    }
    ini.each("mtu", device.mtu).section("ipv4");
    match &device.addressing {
        Addressing::None => ini.set("method", "disabled"),
        Addressing::Dhcp => ini.set("method", "auto").set("route-metric", BOOT_METRIC),
        Addressing::Static(fixed) => {
            ini.set("method", "manual").set("address1", &fixed.address);
            for (route, number) in fixed.routes.iter().zip(1..) {
                match route.to.prefix_len() {
                    0 => ini.set("gateway", route.via),
                    _ => ini.set(
                        &format!("route{number}"),
                        format!("{},{}", route.to, route.via),
                    ),
                };
            }
            let dns: Vec<_> = fixed.dns.iter().map(ToString::to_string).collect();
            ini.each("dns", (!dns.is_empty()).then(|| dns.join(";")));
            ini.each("dns-search", &fixed.search);
            ini.set("route-metric", fixed.metric)
        }
    };
    // With IPv4 off, a link-local address that is late would fail the whole
    // connection, and its VLANs would lose their MTU.
    let ipv6 = match device.addressing {
        Addressing::None => "disabled",
        _ => "link-local",
    };
    ini.section("ipv6").set("method", ipv6);
    ini
}
