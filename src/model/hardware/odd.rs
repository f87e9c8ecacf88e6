//! The odd one out. A node's fellows are the accepted nodes of its role, and for
//! cables those of its role and zone. The cost is linear in their devices.

use super::changes::gibibytes;
use crate::{Inventory, Name, Nic, Node};
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

/// What many nodes share is a second kind of machine, and no fault. So the usual
/// value must be this many times as common, unless the odd one is alone.
const RARITY: usize = 4;
/// With fewer in one switch, a node in another one is just spread out.
const IN_ONE_SWITCH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OddityKind {
    Parts,
    Link,
    Firmware,
    Cable,
}

/// One way in which some nodes differ from their fellows.
#[derive(Debug)]
pub struct Oddity<'a> {
    pub kind: OddityKind,
    /// By name.
    pub nodes: Vec<&'a Node>,
    /// Such as "memory is 192 GiB, against 256 GiB on 19 others of role db".
    pub message: String,
}

/// Sorts from the worst to the best.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Value {
    /// Runs of letters, each with the number that follows it.
    rank: Vec<(String, u64)>,
    shown: String,
}

impl Value {
    fn count(number: u64, unit: &str) -> Self {
        let (rank, shown) = (vec![(String::new(), number)], format!("{number}{unit}"));
        Self { rank, shown }
    }

    /// So that 2.10 comes after 2.9.
    fn version(text: &str, shown: String) -> Self {
        let (mut rank, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (word, tail) = rest.split_at(rest.find(char::is_numeric).unwrap_or(rest.len()));
            let end = tail.find(|c: char| !c.is_numeric()).unwrap_or(tail.len());
            rank.push((word.to_owned(), tail[..end].parse().unwrap_or(0)));
            rest = &tail[end..];
        }
        Self { rank, shown }
    }
}

/// What is compared, and among whom.
#[derive(PartialEq, Eq, Hash)]
struct Subject<'a> {
    role: &'a Name,
    kind: OddityKind,
    what: String,
    /// Only nodes that agree in these are compared.
    among: [Option<&'a str>; 2],
}

/// The built-in NICs, each under a name that the same port has on a like machine.
fn ports(found: &Inventory) -> Vec<(String, &Nic)> {
    let mut seen: HashMap<&str, usize> = HashMap::new();
    let mut ports = Vec::new();
    for nic in found.nics.iter().filter(|it| !it.usb) {
        let place = nic.pci.as_deref().unwrap_or(&nic.name);
        let count = seen.entry(place).or_default();
        *count += 1;
        ports.push(match *count {
            1 => (format!("NIC {place}"), nic),
            port => (format!("NIC {place} port {port}"), nic),
        });
    }
    ports
}

fn readings<'a>(node: &'a Node, role: &'a Name, found: &'a Inventory) -> Vec<(Subject<'a>, Value)> {
    use OddityKind::{Cable, Firmware, Link, Parts};
    let mut all = Vec::new();
    let mut note = |kind: OddityKind, what: &str, among: [Option<&'a str>; 2], value: Value| {
        let what = what.to_owned();
        let subject = Subject {
            role,
            kind,
            what,
            among,
        };
        all.push((subject, value));
    };
    let version = |text: &str| Value::version(text, text.to_owned());
    let (product, ports) = (found.system.product.as_deref(), ports(found));
    let (any, same_model) = ([None, None], [product, None]);
    let disks = Vec::from_iter(found.disks.iter().filter(|it| !it.removable));
    let gpus: usize = found.gpus().map(|it| it.addresses.len()).sum();
    let count = |number: usize| Value::count(number as u64, "");
    let memory = Value::count(gibibytes(found.memory_bytes), " GiB");
    note(Parts, "memory", any, memory);
    let threads = count(found.cpu.threads as usize);
    note(Parts, "the count of threads", any, threads);
    note(Parts, "the count of disks", any, count(disks.len()));
    note(Parts, "the count of NICs", any, count(ports.len()));
    if !found.pci.is_empty() {
        note(Parts, "the count of GPUs", any, count(gpus));
    }
    if let Some(bios) = &found.bios {
        // Some vendors' version names only the family of boards.
        let dated = bios.date.iter().chain([&bios.version]).join(" ");
        let value = Value::version(&dated, bios.to_string());
        note(Firmware, "the BIOS", same_model, value);
    }
    if let Some(firmware) = found.bmc.as_ref().and_then(|it| it.firmware.as_ref()) {
        let value = version(firmware);
        note(Firmware, "the BMC's firmware", same_model, value);
    }
    let drives = (disks.iter()).filter_map(|it| it.model.as_ref().zip(it.firmware.as_ref()));
    for (model, firmware) in drives.unique() {
        let what = format!("the firmware of a disk {model}");
        note(Firmware, &what, any, version(firmware));
    }
    for (port, nic) in ports {
        let card = [product, nic.driver.as_deref()];
        if let Some(firmware) = &nic.firmware {
            let what = format!("the firmware of {port}");
            note(Firmware, &what, card, version(firmware));
        }
        let link = Value {
            shown: if nic.link { "up" } else { "down" }.to_owned(),
            ..count(nic.link.into())
        };
        if !nic.negotiating {
            note(Link, &format!("the link of {port}"), same_model, link);
        }
        if let Some(speed) = nic.speed_mbps.filter(|_| nic.link) {
            let speed = Value::count(speed.into(), " Mbit/s");
            note(Link, &format!("the speed of {port}"), same_model, speed);
        }
        if let Some(far) = nic.lldp.as_deref().filter(|_| nic.link)
            && let Some(vlan) = far.vlan
        {
            // Each switch may have VLANs of its own.
            let what = format!("the VLAN of {port} at switch {}", far.switch);
            let among = [product, node.spec.zone.as_ref().map(Name::as_str)];
            note(Cable, &what, among, count(vlan.into()));
        }
    }
    all
}

fn is_rare(odd: usize, usual: usize) -> bool {
    usual >= 2 && (odd == 1 || odd * RARITY <= usual)
}

fn oddity<'a>(
    (kind, role): (OddityKind, &Name),
    nodes: &[&'a Node],
    what: &str,
    (odd, usual, others): (&str, &str, usize),
) -> Oddity<'a> {
    let sorted = nodes.iter().copied().sorted_by(|a, b| a.name.cmp(&b.name));
    Oddity {
        kind,
        nodes: sorted.collect(),
        message: format!("{what} is {odd}, against {usual} on {others} others of role {role}"),
    }
}

/// The switch of each port on which one was heard.
type Wiring<'a> = BTreeMap<String, &'a str>;

/// A role may fill several cabinets, each with switches of its own. So a node is held to
/// the commonest wiring that has a switch in common with its own.
fn miscabled<'a>(role: &Name, wirings: &BTreeMap<Wiring<'a>, Vec<&'a Node>>) -> Vec<Oddity<'a>> {
    let mut usual_at: HashMap<&str, (usize, &Wiring<'a>)> = HashMap::new();
    for (wiring, nodes) in wirings {
        for switch in wiring.values() {
            let usual = usual_at.entry(*switch).or_insert((0, wiring));
            *usual = (*usual).max((nodes.len(), wiring));
        }
    }
    let commonest = usual_at.values().copied().max();
    let mut found = Vec::new();
    for (wiring, nodes) in wirings {
        let near = wiring.values().map(|switch| usual_at[*switch]).max();
        // With one cable each, another cabinet cannot be told from a wrong switch.
        let stray = commonest.filter(|(count, usual)| {
            *count >= IN_ONE_SWITCH && usual.len() == 1 && wiring.len() == 1 && nodes.len() == 1
        });
        let usual = near.filter(|(count, _)| *count > nodes.len()).or(stray);
        let Some((count, usual)) = usual.filter(|(count, _)| is_rare(nodes.len(), *count)) else {
            continue;
        };
        for (port, switch) in wiring {
            if let Some(expected) = usual.get(port).filter(|it| *it != switch) {
                let (what, values) = (format!("the switch of {port}"), (*switch, *expected, count));
                found.push(oddity((OddityKind::Cable, role), nodes, &what, values));
            }
        }
    }
    found
}

/// In a fixed order.
pub fn oddities<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<Oddity<'a>> {
    let mut subjects: HashMap<Subject<'a>, BTreeMap<Value, Vec<&Node>>> = HashMap::new();
    let mut cabling: HashMap<_, BTreeMap<Wiring<'a>, Vec<&Node>>> = HashMap::new();
    for node in nodes.into_iter().filter(|it| it.is_accepted()) {
        let (Some(role), Some(found)) = (&node.spec.role, node.inventory.as_deref()) else {
            continue;
        };
        for (subject, value) in readings(node, role, found) {
            let values = subjects.entry(subject).or_default();
            values.entry(value).or_default().push(node);
        }
        let linked = ports(found).into_iter().filter(|(_, nic)| nic.link);
        let heard = linked.filter_map(|(port, nic)| Some((port, &*nic.lldp.as_ref()?.switch)));
        let fellows = (role, &node.spec.zone, &found.system.product);
        let wirings = cabling.entry(fellows).or_default();
        wirings.entry(heard.collect()).or_default().push(node);
    }
    let mut all = Vec::new();
    for (subject, values) in &subjects {
        // Of two that are as common, the worse counts as usual.
        let Some((usual, most)) = values.iter().rev().max_by_key(|(_, nodes)| nodes.len()) else {
            continue;
        };
        for (value, nodes) in values {
            // One VLAN is no better than another.
            let is_worse = match subject.kind {
                OddityKind::Cable => value != usual,
                _ => value.rank < usual.rank,
            };
            if is_worse && is_rare(nodes.len(), most.len()) {
                let told = (&*value.shown, &*usual.shown, most.len());
                let about = (subject.kind, subject.role);
                all.push(oddity(about, nodes, &subject.what, told));
            }
        }
    }
    for ((role, ..), wirings) in &cabling {
        all.extend(miscabled(role, wirings));
    }
    all.sort_by_cached_key(|it| (it.kind, it.nodes[0].name.clone(), it.message.clone()));
    all
}
