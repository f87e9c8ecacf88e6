//! What composing means on any hypervisor: the sizes that must be honoured,
//! and the marks by which rackd knows its own VMs and disks.

use super::{Error, Result};
use itertools::Itertools;
use rackd_model::{Blueprint, Id, Mac, Size, VmFirmware};

/// What a VM is made of.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub cpus: u64,
    pub memory: Size,
    /// Those that rackd made.
    pub disks: Vec<Size>,
    pub nics: Vec<(Mac, String)>,
    pub firmware: VmFirmware,
    pub tpm: bool,
    /// False if it is turned off for this VM.
    pub nested: bool,
}

/// What is no disk, has no serial number, and yet holds state that goes with its VM.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    UefiVariables,
    Tpm,
}

impl Shape {
    /// An existing VM is never resized, since that could cost its data.
    pub(crate) fn check(&self, blueprint: &Blueprint) -> Result<()> {
        let wanted = Self {
            cpus: blueprint.vm.cpus.into(),
            memory: blueprint.vm.memory,
            disks: blueprint.vm.disks.clone(),
            nics: blueprint.nics.clone(),
            firmware: blueprint.vm.firmware.unwrap_or(self.firmware),
            tpm: blueprint.vm.tpm.unwrap_or(self.tpm),
            nested: blueprint.vm.nested.unwrap_or(self.nested),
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

    fn parts(&self) -> [(&'static str, String); 7] {
        let nic = |(mac, network): &(Mac, String)| format!("{mac} on {network}");
        [
            ("cpus", self.cpus.to_string()),
            ("memory", self.memory.to_string()),
            ("disks", format!("[{}]", self.disks.iter().join(", "))),
            (
                "NICs",
                format!("[{}]", self.nics.iter().map(nic).join(", ")),
            ),
            ("firmware", self.firmware.to_string()),
            ("tpm", self.tpm.to_string()),
            ("nested", self.nested.to_string()),
        ]
    }
}

impl Part {
    fn words(self) -> &'static str {
        match self {
            Self::UefiVariables => "UEFI variables",
            Self::Tpm => "a TPM",
        }
    }

    /// Refuses to destroy one that somebody added. `called` is the host's name for it.
    pub(crate) fn check_own(self, description: &str, called: &str) -> Result<()> {
        match description.contains(&format!(", with {}", self.words())) {
            true => Ok(()),
            false => Err(self.added(called)),
        }
    }

    pub(crate) fn added(self, called: &str) -> Error {
        Error::refused(format!(
            "its VM has {} that rackd did not make, {called}, which would be destroyed with it; \
             remove that from the VM first",
            self.words()
        ))
    }
}

/// A new VM's description: the mark, and the parts that rackd gives it.
pub(crate) fn description(node: Id, firmware: VmFirmware, tpm: bool) -> String {
    let uefi = (firmware != VmFirmware::Bios).then_some(Part::UefiVariables);
    let parts = uefi.into_iter().chain(tpm.then_some(Part::Tpm));
    parts.fold(mark(node), |text, it| text + ", with " + it.words())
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

/// For a `setting`, as the site file writes it, that the host cannot honour.
pub(crate) fn cannot(setting: &str, reason: impl std::fmt::Display) -> Error {
    Error::unconfigured(format!("its host cannot honour {setting}: {reason}"))
}

pub(crate) fn left_over(disk: &str, fix: &str) -> Error {
    Error::refused(format!(
        "{disk} is left from an earlier VM of this node; {fix}"
    ))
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
