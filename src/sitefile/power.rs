//! The keys of `power`, `vm` and `[host.NAME]`. Which of them fit together is
//! left to the model's checks.

use super::reader::Keys;
use rackd_model::{Driver, Host, Invalid, Mac, Name, NodeSpec, PowerKeys, SecretRef, VmKeys};
use std::collections::BTreeMap;

pub(super) fn power(outer: &mut Keys) -> Option<PowerKeys> {
    let value = outer.get("power")?;
    let fix = "write it like power = { driver = \"redfish\", address = \"https://10.12.8.11\" }";
    let mut keys = outer.inner(&["power"], value, fix)?;
    let power = PowerKeys {
        driver: keys.word("driver"),
        address: keys.text("address", text),
        user: keys.text("user", text),
        password: secret(&mut keys, "password"),
        token: secret(&mut keys, "token"),
        fingerprint: keys.word("fingerprint"),
        name: keys.text("name", text),
    };
    keys.finish();
    Some(power)
}

pub(super) fn vm(outer: &mut Keys) -> Option<VmKeys> {
    let value = outer.get("vm")?;
    let fix = "write it like vm = { host = \"kvm0\", cpus = 2, memory = \"4GiB\" }";
    let Some(mut keys) = outer.inner(&["vm"], value, fix) else {
        return Some(VmKeys::default());
    };
    let vm = VmKeys {
        host: keys.word("host"),
        cpus: keys.number("cpus", "write a number without quotes, like 4"),
        memory: keys.word("memory"),
        disks: Some(keys.list("disks", str::parse)).filter(|_| keys.peek("disks").is_some()),
    };
    keys.finish();
    Some(vm)
}

/// Gives a MAC to each NIC of a VM that the file gives none.
pub(super) fn derive_macs(spec: &mut NodeSpec, name: &str, has_boot_mac: bool) {
    if !has_boot_mac {
        spec.mac = Mac::derived(name);
    }
    for (subnet, plane) in &mut spec.nic {
        if plane.nics().is_empty() && plane.bond.is_none() {
            plane.mac = Some(Mac::derived(&format!("{name}/{subnet}")));
        }
    }
}

pub(super) fn host(mut keys: Keys, _: &str) -> Option<Host> {
    keys.require("driver", "\"libvirt\" or \"proxmox\"");
    keys.require("rack", "\"NAME\", the rack that reaches it");
    keys.require("address", "\"qemu+ssh://ops@10.12.0.2/system\"");
    keys.require("networks", "{ SUBNET = \"BRIDGE\" }");
    let driver = keys.word("driver");
    if driver.is_none() {
        keys.give_up();
    }
    let host = Host {
        driver: driver.unwrap_or(Driver::Libvirt),
        rack: keys.word("rack").unwrap_or(Name::fixed("unread")),
        address: keys.text("address", text).unwrap_or_default(),
        networks: networks(&mut keys).unwrap_or_default(),
        storage: keys.text("storage", text),
        node: keys.text("node", text),
        token: secret(&mut keys, "token"),
        fingerprint: keys.word("fingerprint"),
    };
    keys.finish();
    Some(host)
}

fn networks(keys: &mut Keys) -> Option<BTreeMap<Name, String>> {
    let value = keys.get("networks")?;
    let Some(table) = value.get_ref().as_table() else {
        let fix = "write it like networks = { SUBNET = \"BRIDGE\" }";
        return keys.wrong_type(&["networks"], value, "a table", fix);
    };
    let mut networks = BTreeMap::new();
    for (key, value) in table {
        let (network, offset) = (keys.parse("networks", value, text), key.span().start);
        match key.get_ref().parse::<Name>() {
            Err(invalid) => keys.fault(&["networks"], offset, &invalid.message, &invalid.fix),
            Ok(subnet) if networks.contains_key(&subnet) => {
                let message = format!("subnet {subnet} has two networks");
                keys.fault(&["networks"], offset, &message, "remove one");
            }
            Ok(subnet) => networks.extend(network.map(|network| (subnet, network))),
        }
    }
    Some(networks)
}

pub(super) fn secret(outer: &mut Keys, key: &'static str) -> Option<SecretRef> {
    let value = outer.get(key)?;
    if !value.get_ref().is_table() {
        let message = format!("a {key} may not be written in the site file");
        let fix = format!(
            "write {key} = {{ secret = \"NAME\" }}, and give the value to `rackctl secret set NAME`"
        );
        outer.fault(&[key], value.span().start, &message, &fix);
        return None;
    }
    let mut keys = outer.inner(&[key], value, "")?;
    keys.require("secret", "\"NAME\"");
    // What is not a name may be the value, put here by mistake.
    let secret = keys.text("secret", |text| {
        text.parse().map_err(|_| Invalid {
            message: "this is not the name of a secret".to_owned(),
            fix: "write the NAME of `rackctl secret set NAME`".to_owned(),
        })
    });
    keys.finish();
    Some(SecretRef { secret: secret? })
}

fn text(text: &str) -> Result<String, Invalid> {
    Ok(text.to_owned())
}
