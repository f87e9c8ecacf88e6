//! Whether a host has room for one more VM.

use super::{Error, Result};
use rackd_model::{BinaryBytes, Blueprint, Size};

/// Virtual CPUs for each of a host's threads, unless its `capacity` says otherwise.
/// Guests share threads well, and memory and storage badly.
const CPUS_A_THREAD: u64 = 4;

/// What a host has.
pub(crate) struct Room {
    pub cpus: u64,
    pub memory: Size,
    pub storage: Size,
    pub free_storage: Size,
    pub others: Taken,
}

/// What its VMs were given, whether they are on or off, and whoever made them.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Taken {
    pub cpus: u64,
    pub memory: u64,
    /// The full sizes of their disks in the pool that rackd uses.
    pub storage: u64,
}

/// A host may say any number.
pub(crate) fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

impl Room {
    pub(crate) fn check(&self, Blueprint { vm, host, .. }: &Blueprint) -> Result<()> {
        let (cpus, disks) = (u64::from(vm.cpus), total(vm.disks.iter().map(|it| it.0)));
        let (capacity, others) = (host.capacity.unwrap_or_default(), &self.others);
        let most_cpus = (capacity.cpus).map_or(self.cpus.saturating_mul(CPUS_A_THREAD), u64::from);
        let most_memory = capacity.memory.unwrap_or(self.memory).0;
        let most_storage = capacity.storage.unwrap_or(self.storage).0;
        let full = |key: &str, [most, taken, needs]: [String; 3]| {
            format!(
                "a capacity of {most}, its other VMs have {taken}, and the VM needs {needs}; \
                 choose another host, or raise capacity.{key} in [host.{}]",
                vm.host
            )
        };
        let bytes = |key: &str, most, taken, needs| {
            let most = format!("{} of {key}", BinaryBytes(most));
            let (taken, needs) = (BinaryBytes(taken), Size(needs));
            full(key, [most, taken.to_string(), needs.to_string()])
        };
        let lack = if cpus > self.cpus {
            format!("{} CPUs, and the VM needs {cpus}", self.cpus)
        } else if vm.memory > self.memory {
            let (has, needs) = (BinaryBytes(self.memory.0), vm.memory);
            format!("{has} of memory, and the VM needs {needs}")
        } else if Size(disks) > self.free_storage {
            let (has, needs) = (BinaryBytes(self.free_storage.0), Size(disks));
            format!("{has} of free storage, and the VM needs {needs}")
        } else if total([others.cpus, cpus]) > most_cpus {
            let most = format!("{most_cpus} CPUs");
            full("cpus", [most, others.cpus.to_string(), cpus.to_string()])
        } else if total([others.memory, vm.memory.0]) > most_memory {
            bytes("memory", most_memory, others.memory, vm.memory.0)
        } else if disks > 0 && total([others.storage, disks]) > most_storage {
            bytes("storage", most_storage, others.storage, disks)
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("host {} has {lack}", vm.host)))
    }
}
