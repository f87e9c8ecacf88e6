//! A node's `nic.SUBNET` keys.

use super::{keys::address, reader::Keys};
use rackd_model::{Name, Plane};
use std::collections::BTreeMap;

pub(super) const VLAN_FIX: &str = "write a VLAN id without quotes, like 30";

pub(super) fn planes(node: &mut Keys) -> BTreeMap<Name, Plane> {
    let fix =
        "write each like nic.storage = { mac = \"52:54:00:12:04:01\" }, named after its subnet";
    let mut planes = BTreeMap::new();
    let Some(value) = node.get("nic") else {
        return planes;
    };
    let Some(table) = value.get_ref().as_table() else {
        return node
            .wrong_type(&["nic"], value, "a table", fix)
            .unwrap_or(planes);
    };
    for (name, value) in table {
        let (path, offset) = (["nic", &**name.get_ref()], name.span().start);
        let Some(mut keys) = node.inner(&path, value, fix) else {
            continue;
        };
        let plane = Plane {
            mac: keys.word("mac"),
            macs: keys.list("macs", str::parse),
            bond: keys.word("bond"),
            vlan: keys.number("vlan", VLAN_FIX),
            ip: keys.text("ip", address),
        };
        keys.finish();
        match path[1].parse::<Name>() {
            Err(invalid) => node.fault(&path, offset, &invalid.message, &invalid.fix),
            Ok(name) if planes.contains_key(&name) => {
                let message = "another plane has this name, in other letter case";
                node.fault(&path, offset, message, "remove one");
            }
            Ok(name) => drop(planes.insert(name, plane)),
        }
    }
    planes
}
