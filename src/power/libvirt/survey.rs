//! Finds out, before anything is made, whether a libvirt host can hold a VM.

use super::{Error, Libvirt, Result, xml};
use crate::{
    room::{Room, Taken, total},
    shape::cannot,
};
use rackd_model::{Blueprint, Size, Vm, VmFirmware};
use roxmltree::Node;

/// How the VM is to be made there.
pub(super) struct Survey {
    pub kvm: bool,
    /// Whether the pool holds files, not block devices.
    pub files: bool,
    pub tpm: bool,
    /// The processor's feature with which a guest can run VMs, if it can.
    pub nesting: Option<&'static str>,
}

impl Libvirt<'_> {
    pub(super) async fn survey(&self, blueprint: &Blueprint, pool: &str) -> Result<Survey> {
        let host = self.virsh(&["capabilities"]).await?;
        let storage = self.virsh(&["pool-dumpxml", "--pool", pool]).await?;
        let words = ["domstats", "--nowait", "--vcpu", "--balloon", "--block"];
        let others = self.virsh(&words).await?;
        let (host, storage) = (xml::parse(&host)?, xml::parse(&storage)?);
        let (host, storage) = (host.root_element(), storage.root_element());
        let files = match storage.attribute("type").unwrap_or_default() {
            "dir" | "fs" | "netfs" => true,
            "logical" | "zfs" => false,
            other => {
                return Err(Error::unconfigured(format!(
                    "pool {pool} is of type {other}; set the host's storage to a pool of \
                     type dir, fs, netfs, logical or zfs"
                )));
            }
        };
        let folder = xml::text(storage, "target/path").unwrap_or_default();
        let mut room = Room {
            cpus: xml::all(host, "host/topology/cells/cell/cpus/cpu").len() as u64,
            memory: Size(0),
            storage: xml::size(storage, "capacity")?,
            free_storage: xml::size(storage, "available")?,
            others: taken(&others, folder),
        };
        for cell in xml::all(host, "host/topology/cells/cell") {
            room.memory.0 = room.memory.0.saturating_add(xml::size(cell, "memory")?.0);
        }
        room.check(blueprint)?;
        let kvm = xml::all(host, "guest/arch").into_iter().any(|arch| {
            let mut kinds = xml::all(arch, "domain").into_iter();
            arch.attribute("name") == Some("x86_64")
                && kinds.any(|it| it.attribute("type") == Some("kvm"))
        });
        let kind = if kvm { "kvm" } else { "qemu" };
        let mut words = vec!["domcapabilities", "--virttype", kind];
        words.extend(["--arch", "x86_64", "--machine", "q35"]);
        let offered = self.virsh(&words).await?;
        let (tpm, nesting) = honour(&blueprint.vm, xml::parse(&offered)?.root_element())?;
        Ok(Survey {
            kvm,
            files,
            tpm,
            nesting,
        })
    }
}

/// Adds up what `virsh domstats` printed. Only disks in the pool's `folder` count.
fn taken(stats: &str, folder: &str) -> Taken {
    let (mut taken, mut in_pool) = (Taken::default(), false);
    for (key, value) in stats.lines().filter_map(|it| it.trim().split_once('=')) {
        let number: u64 = value.parse().unwrap_or(0);
        match key.split('.').collect::<Vec<_>>()[..] {
            ["vcpu", "current"] => taken.cpus = total([taken.cpus, number]),
            ["balloon", "maximum"] => {
                taken.memory = total([taken.memory, number.saturating_mul(1024)]);
            }
            ["block", _, "name"] => in_pool = false,
            ["block", _, "path"] => {
                let parent = value.rsplit_once('/').map(|(parent, _)| parent);
                in_pool = parent == Some(folder.trim_end_matches('/'));
            }
            ["block", _, "capacity"] if in_pool => taken.storage = total([taken.storage, number]),
            _ => {}
        }
    }
    taken
}

/// Holds a VM's settings against the host's domain capabilities. Returns whether
/// it gets a TPM, and the host's feature for nesting.
fn honour(vm: &Vm, offered: Node) -> Result<(bool, Option<&'static str>)> {
    let offers = |path: &str, name: &str, value: &str| {
        let values = xml::named(offered, path, name).map(|it| xml::all(it, "value"));
        values.iter().flatten().any(|it| it.text() == Some(value))
    };
    let emulates = offers("devices/tpm/enum", "backendModel", "emulator");
    if vm.tpm == Some(true) && !emulates {
        return Err(cannot("tpm = true", "install swtpm and swtpm-tools there"));
    }
    let uefi = offers("os/enum", "firmware", "efi");
    let secure = uefi && offers("os/loader/enum", "secure", "yes");
    if let Some(firmware) = vm.firmware.filter(|it| match it {
        VmFirmware::Bios => false,
        VmFirmware::Uefi => !uefi,
        VmFirmware::SecureBoot => !secure,
    }) {
        let reason = "libvirt finds no such firmware; install ovmf there";
        return Err(cannot(&format!("firmware = \"{firmware}\""), reason));
    }
    // The host's model lists how it differs from a named one. AMD's have svm, and
    // Intel's lack vmx.
    let nesting = xml::named(offered, "cpu/mode", "host-model").and_then(|model| {
        let is_amd = matches!(xml::text(model, "vendor"), Some("AMD" | "Hygon"));
        let policy = |name| xml::named(model, "feature", name)?.attribute("policy");
        match is_amd {
            true => (policy("svm") != Some("disable")).then_some("svm"),
            false => (policy("vmx") == Some("require")).then_some("vmx"),
        }
    });
    if vm.nested == Some(true) && nesting.is_none() {
        let reason = "load kvm_intel or kvm_amd with nested=1 there";
        return Err(cannot("nested = true", reason));
    }
    Ok((vm.tpm.unwrap_or(emulates), nesting))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    #[test]
    fn only_disks_in_the_pool_count() {
        let stats = "Domain: 'a'\n  balloon.current=1\n  balloon.maximum=2\n  vcpu.current=3\n  \
            block.0.name=vda\n  block.0.path=/pool/a\n  block.0.capacity=100\n  \
            block.1.name=vdb\n  block.1.capacity=7\n\n\
            Domain: 'b'\n  balloon.maximum=4\n  vcpu.current=1\n  \
            block.0.name=vda\n  block.0.path=/pool/other/b\n  block.0.capacity=9\n";
        let expected = Taken {
            cpus: 4,
            memory: 6 << 10,
            storage: 100,
        };
        assert_eq!(taken(stats, "/pool/"), expected);
    }

    #[test]
    fn a_setting_that_the_host_does_not_offer_is_refused() {
        let ask = |key: &str, value: Value, offered: &str| {
            let mut vm = json!({ "host": "h", "cpus": 1, "memory": "1GiB", "disks": [] });
            vm[key] = value;
            let offered = format!("<all>{offered}</all>");
            let offered = xml::parse(&offered).unwrap();
            honour(&from_value(vm).unwrap(), offered.root_element()).ok()
        };
        let cpu = |vendor: &str, policy: &str, name: &str| {
            format!(
                "<cpu><mode name='host-model'><vendor>{vendor}</vendor>\
                 <feature policy='{policy}' name='{name}'/></mode></cpu>"
            )
        };
        let nested = |cpu: String| ask("nested", json!(true), &cpu).and_then(|it| it.1);
        assert_eq!(nested(cpu("Intel", "require", "vmx")), Some("vmx"));
        assert_eq!(nested(cpu("AMD", "require", "npt")), Some("svm"));
        for lacking in [cpu("Intel", "require", "ss"), cpu("AMD", "disable", "svm")] {
            assert_eq!(ask("nested", json!(true), &lacking), None);
            assert!(ask("nested", json!(false), &lacking).is_some());
        }
        let uefi = "<os><enum name='firmware'><value>efi</value></enum>\
                    <loader><enum name='secure'><value>no</value></enum></loader></os>";
        assert!(ask("firmware", json!("uefi"), uefi).is_some());
        assert_eq!(ask("firmware", json!("uefi"), ""), None);
        assert_eq!(ask("firmware", json!("secure-boot"), uefi), None);
        assert_eq!(ask("tpm", json!(true), ""), None);
        assert_eq!(ask("tpm", Value::Null, ""), Some((false, None)));
    }
}
