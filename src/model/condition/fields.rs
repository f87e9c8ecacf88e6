//! What a condition can ask about. `docs/how-to/allocate.md` lists them.

use crate::{
    Arch, Disk, DiskState, Firmware, Inventory, Name, Nic, Node, PciDevices, Problem, State,
    printable, schema::respell,
};
use itertools::Itertools;

/// How a field's value is written.
pub(super) enum Kind {
    Count,
    Size,
    Speed,
    Flag,
    /// One of a few words, of which this gives the usual spelling.
    Word(fn(&str) -> Result<String, Problem>),
    Name,
    Text,
    Tag,
}

pub(super) enum Found<'a> {
    Number(u64),
    Text(&'a str),
}

/// Where a field's value is.
pub(super) enum Read {
    Node(fn(&Node) -> Option<Found<'_>>),
    Machine(fn(&Inventory) -> Option<Found<'_>>),
    Disk(fn(&Disk) -> Option<Found<'_>>),
    Nic(fn(&Nic) -> Option<Found<'_>>),
    Gpu(fn(&PciDevices) -> Option<Found<'_>>),
    Gpus,
    Disks,
    Nics,
    Tags,
}

#[rustfmt::skip]
pub(super) const FIELDS: &[(&str, Kind, Read)] = &[
    ("name", Kind::Name, Read::Node(|it| word(it.name.as_str()))),
    ("state", Kind::Word(respell::<State>), Read::Node(|it| word(it.state.as_str()))),
    ("role", Kind::Name, Read::Node(|it| name(it.spec.role.as_ref()))),
    ("zone", Kind::Name, Read::Node(|it| name(it.spec.zone.as_ref()))),
    ("rack", Kind::Name, Read::Node(|it| name(it.rack.as_ref()))),
    ("cluster", Kind::Name, Read::Node(|it| word(it.membership.as_ref()?.cluster.as_str()))),
    ("owner", Kind::Name, Read::Node(|it| name(it.allocated_to()))),
    ("tag", Kind::Tag, Read::Tags),
    ("arch", Kind::Word(respell::<Arch>), Read::Machine(|it| word(it.arch.as_str()))),
    ("firmware", Kind::Word(respell::<Firmware>), Read::Machine(|it| word(it.firmware.as_str()))),
    ("secure_boot", Kind::Flag, Read::Machine(|it| number(it.secure_boot))),
    ("tpm", Kind::Flag, Read::Machine(|it| number(it.tpm?.key.is_some()))),
    ("vendor", Kind::Text, Read::Machine(|it| word(it.system.vendor.as_deref()?))),
    ("product", Kind::Text, Read::Machine(|it| word(it.system.product.as_deref()?))),
    ("serial", Kind::Text, Read::Machine(|it| word(it.system.serial.as_deref()?))),
    ("memory", Kind::Size, Read::Machine(|it| number(it.memory_bytes))),
    ("cpus", Kind::Count, Read::Machine(|it| number(it.cpu.threads))),
    ("cores", Kind::Count, Read::Machine(|it| number(it.cpu.cores))),
    ("sockets", Kind::Count, Read::Machine(|it| number(it.cpu.sockets))),
    ("cpu.model", Kind::Text, Read::Machine(|it| word(&it.cpu.model))),
    ("disks", Kind::Count, Read::Disks),
    ("disk.size", Kind::Size, Read::Disk(|it| number(it.size_bytes))),
    ("disk.model", Kind::Text, Read::Disk(|it| word(it.model.as_deref()?))),
    ("disk.serial", Kind::Text, Read::Disk(|it| word(it.serial.as_deref()?))),
    ("disk.rotational", Kind::Flag, Read::Disk(|it| number(it.rotational))),
    ("disk.health", Kind::Word(respell::<DiskState>), Read::Disk(|it| word(it.health.as_ref()?.state.as_str()))),
    ("nics", Kind::Count, Read::Nics),
    ("nic.speed", Kind::Speed, Read::Nic(|it| number(it.speed_mbps?))),
    ("nic.driver", Kind::Text, Read::Nic(|it| word(it.driver.as_deref()?))),
    ("nic.link", Kind::Flag, Read::Nic(|it| number(it.link))),
    ("nic.switch", Kind::Text, Read::Nic(|it| word(&it.lldp.as_ref()?.switch))),
    ("nic.port", Kind::Text, Read::Nic(|it| word(&it.lldp.as_ref()?.port))),
    ("nic.vlan", Kind::Count, Read::Nic(|it| number(it.lldp.as_ref()?.vlan?))),
    ("gpus", Kind::Count, Read::Gpus),
    ("gpu.vendor", Kind::Text, Read::Gpu(|it| word(it.vendor.as_deref()?))),
    ("gpu.id", Kind::Text, Read::Gpu(|it| word(&it.id))),
    ("bios", Kind::Text, Read::Machine(|it| word(&it.bios.as_ref()?.version))),
];

fn word(text: &str) -> Option<Found<'_>> {
    Some(Found::Text(text))
}

fn name(name: Option<&Name>) -> Option<Found<'_>> {
    word(name?.as_str())
}

fn number<'a>(number: impl Into<u64>) -> Option<Found<'a>> {
    Some(Found::Number(number.into()))
}

/// The place of the field that is called this.
pub(super) fn find(typed: &str) -> Result<usize, Problem> {
    let names = || FIELDS.iter().map(|it| it.0);
    (names().position(|it| it.eq_ignore_ascii_case(typed))).ok_or_else(|| {
        let shown = printable(typed, 80).to_lowercase();
        let distances = names().map(|it| (strsim::damerau_levenshtein(&shown, it), it));
        let fix = match distances.min_by_key(|it| it.0) {
            Some((slips, meant)) if slips <= shown.len() / 3 => format!("did you mean {meant}?"),
            _ => format!("use one of: {}", names().join(", ")),
        };
        Problem::invalid(typed, "a field of a node", fix)
    })
}
