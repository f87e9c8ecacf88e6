//! Finds out, before anything is made, whether a member of a Proxmox cluster can hold a VM.

use super::{Proxmox, Result, compose::place, member};
use crate::{
    room::{Room, Taken, total},
    shape::cannot,
};
use rackd_model::{Blueprint, Size};
use serde::Deserialize;

#[derive(Deserialize)]
struct Member {
    cpuinfo: Cpus,
    memory: Memory,
}

#[derive(Deserialize)]
struct Cpus {
    cpus: u64,
    #[serde(default)]
    flags: String,
}

#[derive(Deserialize)]
struct Memory {
    total: u64,
}

#[derive(Deserialize)]
struct Storage {
    total: u64,
    avail: u64,
}

/// Which numbers come as text differs by release.
#[derive(Deserialize)]
#[serde(untagged)]
enum Number {
    Plain(f64),
    Text(String),
}

#[derive(Deserialize)]
struct Other {
    cpus: Option<Number>,
    maxmem: Option<Number>,
    template: Option<Number>,
}

#[derive(Deserialize)]
pub(super) struct Volume {
    pub volid: String,
    size: Option<Number>,
}

#[derive(Deserialize)]
struct Flag {
    name: String,
    #[serde(rename = "supported-on")]
    supported_on: Option<Vec<String>>,
}

fn whole(number: Option<&Number>) -> u64 {
    match number {
        Some(Number::Plain(number)) => number.ceil() as u64,
        Some(Number::Text(text)) => text.parse().unwrap_or(0),
        None => 0,
    }
}

impl Proxmox<'_> {
    /// Returns whether the member has KVM.
    pub(super) async fn survey(&self, blueprint: &Blueprint) -> Result<bool> {
        let (node, storage) = place(blueprint);
        let path = member(node);
        let host: Member = self.get(&format!("{path}/status")).await?;
        let space = format!("{path}/storage/{storage}/status");
        let space: Storage = self.get(&space).await?;
        // The cluster's list has these too, but not yet for a VM that was just made.
        let mut others: Vec<Other> = self.get(&format!("{path}/qemu")).await?;
        others.retain(|it| whole(it.template.as_ref()) == 0);
        let disks = self.volumes(node, storage, "").await?;
        let room = Room {
            cpus: host.cpuinfo.cpus,
            memory: Size(host.memory.total),
            storage: Size(space.total),
            free_storage: Size(space.avail),
            others: Taken {
                cpus: total(others.iter().map(|it| whole(it.cpus.as_ref()))),
                memory: total(others.iter().map(|it| whole(it.maxmem.as_ref()))),
                storage: total(disks.iter().map(|it| whole(it.size.as_ref()))),
            },
        };
        room.check(blueprint)?;
        let flags = &host.cpuinfo.flags;
        let kvm = flags.is_empty() || flags.split(' ').any(|it| matches!(it, "vmx" | "svm"));
        if let Some(nested) = blueprint.vm.nested {
            self.check_nesting(node, kvm, nested).await?;
        }
        Ok(kvm)
    }

    /// VMs' disks in a storage. `filter` is more of the query.
    pub(super) async fn volumes(
        &self,
        on: &str,
        storage: &str,
        filter: &str,
    ) -> Result<Vec<Volume>> {
        let path = format!("{}/storage/{storage}/content", member(on));
        self.get(&format!("{path}?content=images{filter}")).await
    }

    /// Before 9.1 a VM has whatever its host allows. Only later releases tell what that is.
    async fn check_nesting(&self, node: &str, kvm: bool, nested: bool) -> Result<()> {
        let path = format!("{}/capabilities/qemu/cpu-flags", member(node));
        let flags: Vec<Flag> = match self.get(&path).await {
            Err(error) if error.message.contains(" with 501") => Vec::new(),
            listed => listed?,
        };
        let flag = flags.iter().find(|it| it.name == "nested-virt");
        let members = flag.and_then(|it| it.supported_on.as_ref());
        let reason = if !kvm {
            "it has no KVM"
        } else if nested && members.is_some_and(|all| !all.iter().any(|it| it == node)) {
            "load kvm_intel or kvm_amd with nested=1 there"
        } else if !nested && flag.is_none() {
            "that needs Proxmox VE 9.1 or later; leave the key out"
        } else {
            return Ok(());
        };
        Err(cannot(&format!("nested = {nested}"), reason))
    }
}
