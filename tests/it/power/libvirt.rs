//! A real libvirtd. No guest is left on for long enough to boot.

use super::{done, event, fails, node};
use crate::harness::{Libvirt, SUBNET, Site, assert_contains, libvirt::URI};
use rackd_protocol::api::{Power, PowerFault};
use std::fs;

const THEIRS: &str = include_str!("../../data/libvirt-domain.xml");

fn declare(site: &Site, rest: &str) {
    let role = "[role.guest]\n\
        vm = { host = 'kvm0', cpus = 1, memory = '128MiB', disks = ['64MiB', '32MiB'] }\n";
    let profile = "[profile.live]\nimage = 'live'\nboot = 'always'\n";
    site.apply(&format!("{SUBNET}{}{profile}{role}{rest}", Libvirt::HOST));
}

#[test]
fn vms_are_composed_once_and_only_rackds_own_are_removed() {
    let site = Site::single().ready();
    let libvirt = Libvirt::start(&site);
    let volumes = || fs::read_dir(&libvirt.pool).unwrap().count();
    libvirt.virsh(&format!("define {}", site.write("theirs.xml", THEIRS)));

    for (sizes, lack) in [
        ("cpus = 60000", "CPUs"),
        ("memory = '900TiB'", "of memory"),
        ("disks = ['9000TiB']", "of free storage"),
    ] {
        declare(
            &site,
            &format!("[node.a]\nrole = 'guest'\nvm = {{ {sizes} }}"),
        );
        fails(&site, "compose a", PowerFault::Refused, lack);
    }
    declare(
        &site,
        "[node.a]\nrole = 'guest'\n[node.theirs]\nrole = 'guest'",
    );
    fails(&site, "power on a", PowerFault::Refused, "node compose");
    for line in ["compose theirs", "decompose theirs"] {
        fails(&site, line, PowerFault::Refused, "did not make");
    }
    assert_eq!(volumes(), 0);

    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(done(&site, "compose a"), (Power::Off, false));
    assert_eq!(event(&site, "a composed").kind, "node.composed");
    let (made, view) = (libvirt.virsh("dumpxml a"), site.node("a"));
    assert_eq!(view.rack.unwrap().as_str(), "dc0");
    assert_contains(&made, &format!("<mac address='{}'/>", view.macs[0]));
    assert_contains(&made, &format!("<serial>rackd-{:.10}-1</serial>", view.id));
    assert_contains(&made, "<rng model='virtio'>");
    assert_eq!(done(&site, "power on a --network"), (Power::On, true));
    assert_eq!(libvirt.virsh("domstate a"), "running");

    declare(
        &site,
        "[node.a]\nrole = 'guest'\nvm = { memory = '256MiB' }",
    );
    fails(
        &site,
        "compose a",
        PowerFault::Refused,
        "128MiB, not 256MiB",
    );
    site.ctl().ok("node deploy a --profile live --yes");
    assert_contains(&site.ctl().fails("node decompose a --yes"), "deploying");
    let direct = site.api("POST", "/v1/actions/decompose", br#"{"nodes":["a"]}"#);
    assert_eq!(direct.status, 409);
    site.ctl().ok("node abort a");
    let unasked = site.ctl().run("node decompose a").expect(2).stderr;
    assert_contains(&unasked, "a on kvm0 (64MiB + 32MiB)");
    site.write("empty.toml", SUBNET);
    assert_contains(&site.ctl().ok("plan empty.toml --prune"), "node decompose");

    let lent = libvirt.pool.join(format!("rackd-{}-1", view.id));
    libvirt.virsh(&format!(
        "attach-disk theirs {} vdy --config",
        lent.display()
    ));
    fails(
        &site,
        "decompose a",
        PowerFault::Refused,
        "attached to theirs",
    );
    libvirt.virsh("detach-disk theirs vdy --config");

    libvirt.virsh("vol-create-as default added 1M");
    let added = libvirt.pool.join("added");
    libvirt.virsh(&format!("attach-disk a {} vdz --config", added.display()));
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    assert_eq!(done(&site, "decompose a"), (Power::Off, false));
    assert_eq!(libvirt.virsh("list --all --name"), "theirs");
    assert!(added.exists() && volumes() == 1);

    // Somebody else's VM can still be powered.
    let named = format!("driver = 'libvirt', address = '{URI}', name = 'theirs'");
    let dead = "driver = 'libvirt', address = 'qemu+tcp://127.0.0.1:9/system'";
    declare(&site, &(node("b", 1, &named) + &node("c", 2, dead)));
    assert_eq!(done(&site, "power cycle b --network"), (Power::On, true));
    let changed = libvirt.virsh("dumpxml theirs");
    let (disk, nic) = changed.split_once("<interface").unwrap();
    assert_contains(nic, "<boot order='1'/>");
    assert_contains(disk, "<boot order='2'/>");
    assert_eq!(done(&site, "power off b"), (Power::Off, true));
    assert_eq!(libvirt.virsh("domstate theirs"), "shut off");
    fails(&site, "power on c", PowerFault::Unreachable, "refused");
}

#[test]
fn a_vm_has_its_settings_starts_with_its_host_and_is_removed_whole_or_not_at_all() {
    let site = Site::single().ready();
    let libvirt = Libvirt::start(&site);
    let with = |vm: &str| format!("[node.a]\nrole = 'guest'\nvm = {{ {vm} }}");
    let starting = || libvirt.virsh("list --all --autostart --name");

    // Another's VM counts, though it is off.
    libvirt.virsh(&format!("define {}", site.write("theirs.xml", THEIRS)));
    libvirt.virsh("vol-create-as default theirs 40M");
    let theirs = libvirt.pool.join("theirs");
    let attach = format!("attach-disk theirs {} vda --config", theirs.display());
    libvirt.virsh(&attach);
    for (capacity, lack) in [
        ("cpus = 1", "other VMs have 1,"),
        ("memory = '191MiB'", "other VMs have 64.00 MiB"),
        ("storage = '135MiB'", "other VMs have 40.00 MiB"),
    ] {
        let (host, vm) = (Libvirt::HOST, "host = 'kvm0', cpus = 1, memory = '128MiB'");
        site.apply(&format!(
            "{SUBNET}{host}capacity = {{ {capacity} }}\n\
             [node.a]\nvm = {{ {vm}, disks = ['96MiB'] }}"
        ));
        fails(&site, "compose a", PowerFault::Refused, lack);
    }

    declare(&site, &with("firmware = 'secure-boot', nested = false"));
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(starting(), "a");
    assert_eq!(done(&site, "power off a"), (Power::Off, false));
    assert_eq!(starting(), "");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    assert_eq!(starting(), "a");
    let running = libvirt.virsh("dumpxml a");
    for part in ["secure='yes'", ".ms.fd", "'disable' name='svm'", "<tpm"] {
        assert_contains(&running, part);
    }
    assert_eq!(done(&site, "compose a"), (Power::On, false));
    declare(&site, &with("firmware = 'uefi', nested = true"));
    let differs = "firmware secure-boot, not uefi, and nested false, not true";
    fails(&site, "compose a", PowerFault::Refused, differs);
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    declare(&site, &with("firmware = 'uefi'"));
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    let running = libvirt.virsh("dumpxml a");
    assert!(running.contains("pflash") && !running.contains(".ms.fd"));
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));

    declare(&site, &with("tpm = false"));
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    let made = libvirt.virsh("dumpxml a");
    let tpm = "<tpm><backend type='emulator'/></tpm></devices>";
    let changed = site.write("a.xml", made.replace("</devices>", tpm));
    libvirt.virsh(&format!("define {changed}"));
    fails(&site, "decompose a", PowerFault::Refused, "a TPM that");
    libvirt.virsh(&format!("define {}", site.write("a.xml", &made)));
    libvirt.virsh("snapshot-create-as a inner");
    libvirt.virsh("snapshot-create-as a outer --disk-only");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    fails(&site, "decompose a", PowerFault::Refused, "snapshot outer");
    libvirt.virsh("snapshot-delete a outer --metadata");
    fails(&site, "decompose a", PowerFault::Refused, "blockcommit");
    assert_eq!(libvirt.virsh("domstate a"), "running");
    for disk in ["vda", "vdb"] {
        libvirt.virsh(&format!("blockcommit a {disk} --active --pivot"));
    }
    assert_eq!(libvirt.virsh("snapshot-list a --name"), "inner");
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    assert_eq!(libvirt.virsh("list --all --name"), "theirs");
    assert!(!libvirt.virsh("vol-list default").contains(" rackd-"));
}
