//! What composing means on any hypervisor: the sizes that must be honoured,
//! and the marks by which rackd knows its own VMs and disks.

use super::{Error, Result};
use itertools::Itertools;
use rackd_model::{Blueprint, Id, Mac, Size, Vm};

/// What a VM is made of.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub cpus: u64,
    pub memory: Size,
    /// Those that rackd made.
    pub disks: Vec<Size>,
    pub nics: Vec<(Mac, String)>,
}

/// What a host has.
pub(crate) struct Room {
    pub cpus: u64,
    pub memory: Size,
    pub free_storage: Size,
}

impl Shape {
    /// An existing VM is never resized, since that could cost its data.
    pub(crate) fn check(&self, blueprint: &Blueprint) -> Result<()> {
        let wanted = Self {
            cpus: blueprint.vm.cpus.into(),
            memory: blueprint.vm.memory,
            disks: blueprint.vm.disks.clone(),
            nics: blueprint.nics.clone(),
        };
        let pairs = self.parts().into_iter().zip(wanted.parts());
        let differences: Vec<_> = pairs
            .filter(|(has, wanted)| has != wanted)
            .map(|((part, has), (_, wanted))| format!("{part} {has}, not {wanted}"))
            .collect();
        if differences.is_empty() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "its VM exists with {}; decompose it first, or make the site file agree",
            differences.join(", and ")
        )))
    }

    fn parts(&self) -> [(&'static str, String); 4] {
        let nic = |(mac, network): &(Mac, String)| format!("{mac} on {network}");
        [
            ("cpus", self.cpus.to_string()),
            ("memory", self.memory.to_string()),
            ("disks", format!("[{}]", self.disks.iter().join(", "))),
            (
                "NICs",
                format!("[{}]", self.nics.iter().map(nic).join(", ")),
            ),
        ]
    }
}

impl Room {
    pub(crate) fn check(&self, vm: &Vm) -> Result<()> {
        let disks = vm.disks.iter().fold(0, |sum, it| it.0.saturating_add(sum));
        let about = |size: Size| rackd_model::BinaryBytes(size.0);
        let lack = if u64::from(vm.cpus) > self.cpus {
            format!("{} CPUs, and the VM needs {}", self.cpus, vm.cpus)
        } else if vm.memory > self.memory {
            let (has, needs) = (about(self.memory), vm.memory);
            format!("{has} of memory, and the VM needs {needs}")
        } else if Size(disks) > self.free_storage {
            let (has, needs) = (about(self.free_storage), Size(disks));
            format!("{has} of free storage, and the VM needs {needs}")
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("host {} has {lack}", vm.host)))
    }
}

/// In the description of every VM that rackd makes.
pub(crate) fn mark(node: Id) -> String {
    format!("Composed by rackd for node {node}")
}

/// How the serial numbers of a node's disks start. virtio has room for 20 bytes.
pub(crate) fn serial_prefix(node: Id) -> String {
    format!("rackd-{node:.10}-")
}

/// The node's id, which is the VM's UUID.
pub(crate) fn uuid(node: Id) -> String {
    let hex = node.to_string();
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| &hex[part])
        .join("-")
}

pub(crate) fn not_composed() -> Error {
    Error::refused("its VM does not exist; run `rackctl node compose`")
}

pub(crate) fn not_ours(vm: impl std::fmt::Display) -> Error {
    Error::refused(format!(
        "the host has a VM {vm} that rackd did not make for this node, and leaves alone; \
         remove or rename it there, or use power instead of vm"
    ))
}
