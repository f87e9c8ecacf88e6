//! What a Proxmox host must keep, count and refuse.

use super::{Cluster, Config, cluster, host};
use crate::{
    harness::{
        SUBNET, Site, assert_contains,
        stand_in::{Authority, StandIn},
    },
    power::{done, fails, reports},
};
use rackd_protocol::api::{
    Power,
    PowerFault::{Denied, Refused, Unconfigured, Untrusted},
};
use serde_json::json;
use std::sync::{Arc, Mutex, MutexGuard};

struct Story {
    site: Site,
    server: StandIn,
    state: Arc<Mutex<Cluster>>,
}

impl Story {
    fn new() -> Self {
        let site = Site::single();
        let (server, state) = cluster(&site);
        Self {
            site,
            server,
            state,
        }
    }

    /// `keys` are the host's, and any tables after it. `vm` is inside node a's.
    fn declare(&self, keys: &str, vm: &str) {
        self.site.apply(&format!(
            "{SUBNET}{}{keys}\n\
             [role.vm]\nvm = {{ host = 'pve', cpus = 4, memory = '6GiB', disks = ['40GiB'] }}\n\
             [node.a]\nrole = 'vm'\nvm = {{ {vm} }}",
            host(&self.server)
        ));
    }

    fn state(&self) -> MutexGuard<'_, Cluster> {
        self.state.lock().unwrap()
    }

    fn vm(&self) -> (Config, bool) {
        self.state().vms.values().next().unwrap().clone()
    }

    /// Sets an option of the one VM, or with no value removes it.
    fn set(&self, key: &str, value: &str) {
        let mut state = self.state();
        let (config, _) = state.vms.values_mut().next().unwrap();
        config.insert(key.to_owned(), value.to_owned());
        config.retain(|_, value| !value.is_empty());
    }
}

#[test]
fn a_vm_starts_with_its_host_unless_it_was_powered_off() {
    let story = Story::new();
    story.declare("", "");
    for (line, onboot) in [("compose", "1"), ("power off", "0"), ("power on", "1")] {
        done(&story.site, &format!("{line} a"));
        assert_eq!(story.vm().0["onboot"], onboot, "{line}");
    }
    // As an older rackd made it.
    story.set("onboot", "");
    assert_eq!(done(&story.site, "compose a"), (Power::On, false));
    assert_eq!(story.vm().0["onboot"], "1");
}

#[test]
fn a_renewed_certificate_is_trusted_by_the_clusters_ca_and_no_other() {
    let story = Story::new();
    let (site, server) = (&story.site, &story.server);
    let (own, other) = (Authority::new(), Authority::new());
    story.state().ca = own.pem.clone();
    server.certify_by(&own, "pve1");
    story.declare("", "");
    done(site, "compose a");
    for _ in 0..2 {
        server.certify_by(&own, "pve1");
        assert_eq!(done(site, "power status a"), (Power::Off, false));
    }
    server.certify_by(&other, "127.0.0.1");
    server.take();
    fails(site, "power status a", Untrusted, "has changed");
    assert!(server.take().is_empty());

    // A CA in the site file is the only one, and may sign for others too, so the name counts.
    site.write("ca.pem", &other.pem);
    story.declare("ca = 'ca.pem'", "");
    assert_eq!(done(site, "power status a"), (Power::Off, false));
    for (authority, name) in [(&other, "pve1"), (&own, "127.0.0.1")] {
        server.certify_by(authority, name);
        fails(site, "power status a", Untrusted, "does not vouch");
    }
    site.write("ca.pem", &own.pem);
    assert_contains(&site.ctl().ok("plan site.toml"), "ca.pem");
    story.declare("ca = 'ca.pem'", "");
    assert_eq!(done(site, "power status a"), (Power::Off, false));
}

#[test]
fn a_removal_that_cannot_finish_does_not_begin_and_none_passes_for_done() {
    let story = Story::new();
    let site = &story.site;
    story.declare("", "tpm = false");
    done(site, "compose a");
    done(site, "power on a");

    story.state().lacking = "VM.Audit";
    for line in ["decompose a", "compose a", "power off a"] {
        fails(site, line, Denied, "grant VM.Audit");
    }
    story.state().lacking = "VM.Allocate";
    fails(site, "decompose a", Denied, "grant it VM.Allocate");
    story.state().lacking = "";
    let volume = "local-lvm:vm-1-disk-1,size=1G";
    for (key, value, told) in [
        ("efidisk0", volume, "efidisk0"),
        ("tpmstate0", volume, "tpmstate0"),
        ("unused0", volume, "unused0"),
        ("protection", "1", "is protected"),
        ("lock", "backup", "locked for backup"),
    ] {
        story.set(key, value);
        fails(site, "decompose a", Refused, told);
        story.set(key, "");
    }
    story.state().doomed = [("scsi3".to_owned(), volume.to_owned())].into();
    fails(site, "decompose a", Refused, "scsi3");
    story.state().doomed.clear();
    assert!(story.vm().1, "it was powered off");

    story.state().storage_is_busy = true;
    story.state().ending = "WARNINGS: 1";
    fails(site, "decompose a", Refused, "Could not remove disk");
    for line in ["decompose a", "compose a"] {
        fails(site, line, Refused, "-disk-0 is left");
    }
    story.state().left.clear();
    assert_eq!(done(site, "decompose a"), (Power::Off, false));
}

#[test]
fn firmware_and_nesting_are_honoured_or_refused() {
    let story = Story::new();
    let site = &story.site;
    story.declare("", "firmware = 'secure-boot', nested = false");
    fails(site, "compose a", Unconfigured, "9.1 or later");
    story.state().flags = Some(json!([{ "name": "nested-virt", "supported-on": ["pve2"] }]));
    assert_eq!(done(site, "compose a"), (Power::Off, true));
    assert_eq!(done(site, "compose a"), (Power::Off, false));
    let (made, _) = story.vm();
    assert_eq!(made["bios"], "ovmf");
    assert_eq!(made["cpu"], "host,flags=-nested-virt");
    assert_contains(&made["efidisk0"], "efitype=4m,pre-enrolled-keys=1");

    story.declare("", "firmware = 'uefi', nested = true, tpm = false");
    let differs = "firmware secure-boot, not uefi, and tpm true, not false, and nested false";
    fails(site, "compose a", Refused, differs);
    // Its variables and its TPM are rackd's own.
    assert_eq!(done(site, "decompose a"), (Power::Off, true));
    fails(site, "compose a", Unconfigured, "nested=1");
    assert!(story.state().vms.is_empty());
    story.state().flags = None;
    assert_eq!(done(site, "compose a"), (Power::Off, true));
    assert_contains(&story.vm().0["efidisk0"], "pre-enrolled-keys=0");
}

#[test]
fn vms_that_are_composed_at_once_count_each_other() {
    let story = Story::new();
    let site = &story.site;
    let template = [("name", "t"), ("memory", "16000"), ("template", "1")];
    let template = template.map(|(key, value)| (key.to_owned(), value.to_owned()));
    story.state().vms.insert(100, (template.into(), false));
    let more = "\n[node.b]\nrole = 'vm'\n[node.c]\nrole = 'vm'\n[node.d]\nrole = 'vm'";
    let lacks = |capacity: &str| {
        story.declare(&format!("capacity = {{ {capacity} }}{more}"), "");
        let all = reports(site, "compose --all").into_iter();
        all.filter_map(|it| it.error).collect::<Vec<_>>()
    };
    let memory = lacks("");
    assert_eq!(memory.len(), 2, "{memory:?}");
    assert_contains(&memory[0], "its other VMs have 12.00 GiB");
    assert_contains(&memory[0], "raise capacity.memory in [host.pve]");
    let cpus = lacks("memory = '24GiB', cpus = 11");
    assert_contains(&cpus[1], "a capacity of 11 CPUs, its other VMs have 8");
    // Their disks are thin, so the free space alone would do.
    let storage = lacks("memory = '24GiB'");
    assert_eq!(storage.len(), 1, "{storage:?}");
    assert_contains(&storage[0], "capacity.storage");
    assert!(lacks("memory = '24GiB', storage = '200GiB'").is_empty());
}
