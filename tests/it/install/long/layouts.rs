//! Layouts, with the images that `tests/disks/stock` builds: Debian's own initramfs, GRUB and shim.

use super::*;
use crate::{
    harness::Site,
    services::mirror::{Mirror, URL},
};
use rackd_lab::{Disk, Machine};
use rackd_protocol::api::RecoveryKeys;
use std::{fs, io::Write, os::unix::net::UnixStream};

const MIRROR: &str = "disks = { count = 2, max_size = '4GiB' }, raid = 1";

fn site_for(kind: &str, subnet: &str, kexec: bool, layout: &str) -> Site {
    let profile = format!("cloud_init = 'user-data'\nlayout = 'l'\nkexec = {kexec}");
    site_with(kind, subnet, &profile, &format!("[layout.l]\n{layout}"))
}

/// With disks of these sizes in MiB.
fn machine(site: &Site, firmware: Firmware, sizes: &[u64]) -> Machine {
    let sized = |(at, size): (usize, &u64)| Disk {
        size_bytes: size * MIB,
        ..disk(&format!("DISK{at}"))
    };
    let mut machine = site.machine(firmware, mac(1));
    machine.disks = sizes.iter().enumerate().map(sized).collect();
    machine
}

fn as_root(site: &Site, script: &str) -> String {
    ssh(site, "debian", &format!("sudo sh -c '{script}'"))
}

/// The types of device under a mount point, from the top down, and then its size in MiB.
fn stack_of(site: &Site, point: &str) -> (String, u64) {
    let script = format!(
        "lsblk -nrso TYPE $(findmnt -no SOURCE {point}) | head -n 4 | sed /disk/q | xargs; df -m --output=size {point} | tail -n 1"
    );
    let said = as_root(site, &script);
    let (types, size) = said.trim().split_once('\n').expect(&said);
    (types.to_owned(), size.trim().parse().expect(&said))
}

/// Starts it with each of its two disks alone, and expects what it wrote with both.
fn assert_starts_from_either(site: &Site, vm: &mut Vm) {
    as_root(site, "echo mine >/marker; sync");
    vm.power_off().unwrap();
    vm.machine.disks.pop();
    for second in [false, true] {
        if second {
            fs::rename(vm.disk_path(1), vm.disk_path(0)).unwrap();
        }
        vm.power_on().unwrap();
        let said = as_root(
            site,
            "cat /marker; findmnt -no SOURCE /boot/efi; grep -o \"\\[[U_]*\\]\" /proc/mdstat | sort -u",
        );
        assert_in_order(
            &said,
            &["mine\n/dev/md", if second { "\n[_U]" } else { "\n[U_]" }],
        );
        vm.power_off().unwrap();
    }
}

#[test]
fn a_mirror_starts_from_either_disk_under_secure_boot() {
    let layout = format!(
        "root = {{ {MIRROR}, size = '1GiB' }}\nvolume.logs = {{ raid = 1, mount = '/srv/logs' }}"
    );
    let site = site_for("stock/server", "secure_boot = true", false, &layout);
    site.ctl().ok("node deploy n --yes");
    let mut vm = site.start_vm(machine(&site, Firmware::SecureBoot, &[2048, 2100]));
    assert_deployed(&site);
    let said = as_root(&site, "dmesg | grep -i \"secure boot\"; cat /proc/mdstat");
    assert!(
        said.contains("enabled") && said.matches("[UU]").count() == 4 && !said.contains("resync"),
        "{said}"
    );
    let (root, logs) = (stack_of(&site, "/"), stack_of(&site, "/srv/logs"));
    assert!(
        root.0 == "raid1 part disk" && (900..1024).contains(&root.1),
        "{root:?}"
    );
    assert!(logs.0 == "raid1 part disk" && logs.1 > 700, "{logs:?}");
    assert_starts_from_either(&site, &mut vm);
}

/// It is installed and first started under UEFI, and then started under BIOS.
#[test]
fn an_image_without_raid_or_lvm_is_refused_untouched_and_then_mended_from_the_proxy() {
    let layout = format!(
        "root = {{ {MIRROR}, size = '1GiB', lvm = true }}\nvolume.app-data = {{ size = '400MiB', mount = '/srv' }}"
    );
    let site = site_for("stock/debian", "", false, &layout);
    site.ctl().ok("node deploy n --yes");
    let mut vm = site.start_vm(machine(&site, Firmware::Uefi, &[3072, 3072]));
    let cause = site.wait_for_boot("n", State::Failed).cause.unwrap();
    assert_in_order(
        &cause,
        &["lacks mdadm lvm2", "[packages]", "Nothing was written"],
    );
    assert!((0..2).all(|at| vm.disk_path(at).metadata().unwrap().blocks() == 0));

    let mirror = Mirror::start(&site);
    fs::remove_dir(mirror.root.join("debian")).unwrap();
    std::os::unix::fs::symlink(images::disk("stock/packages"), mirror.root.join("debian")).unwrap();
    site.write("packages.toml", format!("[packages]\nmirrors = ['{URL}']"));
    site.ctl().ok("apply packages.toml --yes");
    site.ctl().ok("node deploy n --overwrite --yes");
    assert_deployed(&site);
    assert!(mirror.take().contains(&"200 /debian/mdadm.deb".to_owned()));
    for (point, types, sizes) in [
        ("/", "lvm raid1 part disk", 900..1024),
        ("/srv", "lvm raid1 part disk", 300..400),
        ("/boot", "raid1 part disk", 900..1024),
    ] {
        let found = stack_of(&site, point);
        assert!(
            found.0 == types && sizes.contains(&found.1),
            "{point}: {found:?}"
        );
    }
    vm.machine.firmware = Firmware::Bios;
    assert_starts_from_either(&site, &mut vm);
}

#[test]
fn an_encrypted_root_unlocks_by_its_own_tpm_only_and_opens_with_the_recovery_key() {
    let layout = "root = { disks.min_size = '2GiB', encrypt = 'tpm' }
        volume.sealed = { disks.max_size = '600MiB', encrypt = 'tpm', mount = '/srv/sealed' }
        volume.shared = { disks = {}, encrypt = { secret = 'key' }, lvm = true, mount = '/srv/shared' }";
    let site = site_for("stock/server", "", true, layout);
    site.api("PUT", "/v1/secrets/key", br#"{ "value": "it's $secret" }"#)
        .ok();
    site.ctl().ok("node deploy n --yes");
    let mut machine = machine(&site, Firmware::Bios, &[2048, 512, 1024]);
    machine.tpm = true;
    let mut vm = site.start_vm(machine);
    assert_deployed(&site);
    assert_configured_and_grown(&site);
    for (point, types) in [
        ("/", "crypt part disk"),
        ("/srv/sealed", "crypt part disk"),
        ("/srv/shared", "lvm crypt part disk"),
    ] {
        assert_eq!(stack_of(&site, point).0, types, "{point}");
    }
    as_root(&site, "echo mine >/marker; sync");

    vm.power_off().unwrap();
    fs::remove_dir_all(vm.tpm().0).unwrap();
    let shown = vm.console().len();
    vm.power_on().unwrap();
    let wait_for = |words: &str| {
        wait_within(VM_TIMEOUT, words, || {
            vm.console()[shown..].contains(words).then_some(())
        });
    };
    wait_for("Please unlock disk root_crypt");
    // Clevis says nothing when it fails, so it gets far longer than it needs to succeed.
    std::thread::sleep(std::time::Duration::from_secs(45));
    assert!(!vm.console()[shown..].contains("set up successfully"));
    let RecoveryKeys { keys } = site.ctl().json("node recovery-keys n");
    let mut console =
        UnixStream::connect(Vm::console_socket(site.scratch.dir(), &vm.machine.name)).unwrap();
    let mut reader = console.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
    for (volume, prompt) in [("root", "unlock disk"), ("sealed", "enter passphrase")] {
        wait_for(prompt);
        let key = keys
            .iter()
            .find(|it| it.volume.as_str() == volume && it.on_disk)
            .unwrap();
        write!(console, "{}\r", key.key.expose()).unwrap();
        wait_for("root_crypt: set up successfully");
    }
    assert_eq!(as_root(&site, "cat /marker").trim(), "mine");
    assert_eq!(stack_of(&site, "/srv/sealed").0, "crypt part disk");
}

#[test]
fn kept_and_preserved_data_outlast_a_power_cut_a_reinstall_and_an_erase() {
    let layout = "root = { disks = { min_size = '2GiB', count = 2 }, raid = 1 }
        volume.vms = { disks = { min_size = '500MiB', count = 3 }, raid = 5, filesystem = 'xfs', mount = '/srv/vms', preserve = true }
        volume.fast = { disks = { min_size = '200MiB', max_size = '200MiB', count = 'all' }, raid = 10, lvm = true, mount = '/srv/fast' }
        keep = [{ max_size = '64MiB' }]";
    let site = site_for("stock/server", "", true, layout);
    let mut vm = site.start_vm(machine(
        &site,
        Firmware::Bios,
        &[2048, 2048, 512, 512, 512, 200, 200, 200, 200, 64],
    ));
    vm.power_off().unwrap();
    let kept = images::noise("kept", MIB as usize).repeat(64);
    fs::write(vm.disk_path(9), &kept).unwrap();
    vm.power_on().unwrap();
    site.wait_for_boot("n", State::Ready);
    site.ctl().ok("node deploy n --yes");
    // The arrays of the root and of `fast` are there by now, with their signatures.
    vm.wait_for_console("raid level 5", VM_TIMEOUT).unwrap();
    vm.power_off().unwrap();
    assert!(is_blank(&vm.disk_path(0)) && !vm.console().contains("the job is done"));
    vm.power_on().unwrap();
    assert_deployed(&site);
    assert_eq!(stack_of(&site, "/srv/vms").0, "raid5 part disk");
    assert_eq!(stack_of(&site, "/srv/fast").0, "lvm raid10 part disk");
    let paths = as_root(&site, "ls /dev/disk/by-path");
    for disk in &site.node("n").inventory.unwrap().disks {
        assert!(
            paths.lines().any(|it| Some(it) == disk.by_path.as_deref()),
            "{disk:?}: {paths}"
        );
    }
    as_root(
        &site,
        "echo precious >/srv/vms/file; touch /srv/fast/file /file; sync",
    );

    vm.power_off().unwrap();
    site.ctl()
        .ok("node release n --erase quick --all-disks --yes");
    vm.power_on().unwrap();
    let disks = site
        .wait_for_boot("n", State::Ready)
        .inventory
        .unwrap()
        .disks
        .clone();
    let left = Vec::from_iter(
        disks
            .iter()
            .filter(|it| !it.blank)
            .flat_map(|it| it.serial.as_deref()),
    );
    assert_eq!(left, ["DISK2", "DISK3", "DISK4", "DISK9"]);
    site.ctl().ok("node deploy n --yes");
    assert_deployed(&site);
    let said = as_root(
        &site,
        "cat /srv/vms/file; ls /srv/fast; test -e /file || echo anew",
    );
    assert_eq!(said.trim(), "precious\nlost+found\nanew");
    vm.power_off().unwrap();
    assert!(fs::read(vm.disk_path(9)).unwrap() == kept);
}
