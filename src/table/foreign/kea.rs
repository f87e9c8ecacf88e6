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

/// A reservation has one of these.
const IDENTIFIERS: [&str; 5] = ["hw-address", "client-id", "duid", "circuit-id", "flex-id"];

/// Which reservations Kea looks at. Each level inherits it from the one above.
#[derive(Clone, Copy)]
struct Scope {
    depth: usize,
    /// The key that led here.
    key: &'static str,
    global: bool,
    in_subnet: bool,
}

#[derive(Default)]
struct Found<'a> {
    is_kea: bool,
    used: Vec<Raw<'a>>,
    global: Vec<Raw<'a>>,
    /// Whether any subnet looks at `global`, if there are subnets.
    uses_global: Option<bool>,
}

/// Whether the file is Kea's.
pub(super) fn read<'a>(
    json: &Json<'a>,
    root: Raw<'a>,
    out: &mut Collector,
) -> Result<bool, Problem> {
    let mut found = Found::default();
    let top = Scope {
        depth: DEPTH,
        key: "",
        global: false,
        in_subnet: true,
    };
    found.descend(json, root, top, out)?;
    // A subnet's own reservation goes before a global one.
    let (mut machines, unused) = (Vec::new(), found.uses_global == Some(false));
    for part in found.used {
        machines.extend(reservation(json, part, None, out)?);
    }
    for part in found.global {
        let off = unused.then_some("Kea does not use it, since reservations-global is off");
        machines.extend(reservation(json, part, off, out)?);
    }
    out.add_best(machines);
    if found.is_kea {
        out.lacks("this configuration of Kea has no reservation with a hw-address");
    }
    Ok(found.is_kea)
}

impl<'a> Found<'a> {
    fn descend(
        &mut self,
        json: &Json<'a>,
        part: Raw<'a>,
        outer: Scope,
        out: &mut Collector,
    ) -> Result<(), Problem> {
        for part in list(part).unwrap_or(vec![part]) {
            let Some(table) = object(part) else { continue };
            // A bare list, as an included file has it.
            if outer.depth == DEPTH && IDENTIFIERS.iter().any(|it| table.contains_key(*it)) {
                self.is_kea = true;
                self.used.push(part);
                continue;
            }
            let scope = outer.within(&table);
            self.is_kea |= table.contains_key("Dhcp4");
            if scope.key == "subnet4" {
                *self.uses_global.get_or_insert_default() |= scope.global;
            }
            for (key, value) in table {
                let way = WAYS.iter().find(|way| **way == key && scope.depth > 1);
                match (key.as_str(), way) {
                    ("reservations" | "hosts", _)
                        if scope.depth < DEPTH || key == "reservations" =>
                    {
                        self.is_kea = true;
                        let all: Vec<Raw<'a>> = json.read(value, "a list of reservations")?;
                        match scope.key {
                            "Dhcp4" => self.global.extend(all),
                            "subnet4" if !scope.in_subnet => {
                                let off =
                                    "Kea does not use it, since reservations-in-subnet is off";
                                for each in all {
                                    reservation(json, each, Some(off), out)?;
                                }
                            }
                            _ => self.used.extend(all),
                        }
                    }
                    ("hosts-database" | "hosts-databases", _) => {
                        let why = "import what Kea's reservation-get-all prints for each subnet";
                        out.skip(json.place(value), &key, why);
                    }
                    (_, Some(&key)) => {
                        let depth = scope.depth - 1;
                        self.descend(
                            json,
                            value,
                            Scope {
                                depth,
                                key,
                                ..scope
                            },
                            out,
                        )?;
                    }
                    _ if WAYS[1..].contains(&scope.key) => out.setting(&key),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Scope {
    fn within(mut self, table: &Object<'_>) -> Self {
        let value = |key: &str| table.get(key).map(|it| it.get());
        // Before Kea 1.9.1, one key said both.
        if let Some(mode) = value("reservation-mode") {
            self.global = mode == "\"global\"";
            self.in_subnet = ["\"all\"", "\"out-of-pool\""].contains(&mode);
        }
        self.global = value("reservations-global").map_or(self.global, |it| it == "true");
        self.in_subnet = value("reservations-in-subnet").map_or(self.in_subnet, |it| it == "true");
        self
    }
}

/// `off` is why Kea does not look at it.
fn reservation<'a>(
    json: &Json<'a>,
    part: Raw<'a>,
    off: Option<&str>,
    collector: &mut Collector,
) -> Result<Option<Machine>, Problem> {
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
    let classes = keys.remove("client-classes");
    let classes = classes.map(|it| json.read::<Vec<String>>(it, "a list of classes"));
    let classes = classes.transpose()?.unwrap_or_default();
    let dropped = "Kea does not answer it; use unknown = \"ignore\" or `enlist reject`";
    let off = off.or(classes.iter().any(|it| it == "DROP").then_some(dropped));
    let (Some(mac), None) = (&mac, off) else {
        let title = name.or(ip).or(mac).unwrap_or("a reservation".to_owned());
        collector.skip(place, &title, off.unwrap_or("it has no hw-address"));
        return Ok(None);
    };
    let Some(mac) = collector.mac(place, mac) else {
        return Ok(None);
    };
    let mut machine = Machine::new(place, name.as_deref(), mac);
    machine.row.spec.ip = ip.and_then(|ip| collector.ip(place, &ip));
    classes.iter().for_each(|class| machine.tag(class));
    keys.keys().for_each(|key| machine.drop(quote(key)));
    Ok(Some(machine))
}
