//! The reservations in Kea's DHCPv4 configuration, or in its answer to
//! `config-get` or `reservation-get-all`.

use super::{
    collector::{Collector, Machine, quote},
    json::{Json, Object, Raw, list, object},
};
use rackd_model::Problem;

/// The keys on the ways down to a list of reservations.
const WAYS: [&str; 4] = ["arguments", "Dhcp4", "shared-networks", "subnet4"];
/// A command's answer, its arguments, `Dhcp4`, a shared network, a subnet.
const DEPTH: usize = 5;

/// Whether the file is Kea's.
pub(super) fn read<'a>(
    json: &Json<'a>,
    root: Raw<'a>,
    collector: &mut Collector,
) -> Result<bool, Problem> {
    descend(json, root, DEPTH, collector)
}

fn descend<'a>(
    json: &Json<'a>,
    part: Raw<'a>,
    depth: usize,
    collector: &mut Collector,
) -> Result<bool, Problem> {
    let mut found = false;
    let parts = list(part).unwrap_or(vec![part]);
    for table in parts.into_iter().filter_map(object) {
        found |= table.contains_key("Dhcp4");
        for (key, value) in table {
            match key.as_str() {
                "reservations" | "hosts" if depth < DEPTH || key == "reservations" => {
                    found = true;
                    for each in json.read::<Vec<Raw<'a>>>(value, "a list of reservations")? {
                        reservation(json, each, collector)?;
                    }
                }
                "hosts-database" | "hosts-databases" => {
                    let why = "import what Kea's reservation-get-all prints for each subnet";
                    collector.skip(json.place(value), &key, why);
                }
                key if WAYS.contains(&key) && depth > 1 => {
                    found |= descend(json, value, depth - 1, collector)?;
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

fn reservation<'a>(
    json: &Json<'a>,
    part: Raw<'a>,
    collector: &mut Collector,
) -> Result<(), Problem> {
    let place = json.place(part);
    let mut keys: Object<'a> = json.read(part, "a reservation")?;
    // Kea prints every key, with these values for those that are not set.
    let unset = ["\"\"", "\"0.0.0.0\"", "[]", "{}", "null"];
    keys.retain(|key, value| {
        let value: String = value.get().split_whitespace().collect();
        key != "subnet-id" && !unset.contains(&value.as_str())
    });
    let mut text = |key: &str| {
        let value = keys.remove(key).map(|it| json.read::<String>(it, key));
        value.transpose()
    };
    let (mac, ip, name) = (text("hw-address")?, text("ip-address")?, text("hostname")?);
    let Some(mac) = mac else {
        let title = name.or(ip).unwrap_or("a reservation".to_owned());
        collector.skip(place, &title, "it has no hw-address");
        return Ok(());
    };
    let Some(mac) = collector.mac(place, &mac) else {
        return Ok(());
    };
    let mut machine = Machine::new(place, name.as_deref(), mac);
    machine.row.spec.ip = ip.and_then(|ip| collector.ip(place, &ip));
    if let Some(classes) = keys.remove("client-classes") {
        let classes: Vec<String> = json.read(classes, "a list of classes")?;
        classes.iter().for_each(|class| machine.tag(class));
    }
    keys.keys().for_each(|key| machine.drop(quote(key)));
    collector.add(machine);
    Ok(())
}
