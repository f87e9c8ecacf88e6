//! Images laid out like vendors', each booted by its own loader. The one on XFS
//! is in the parent module, and Ubuntu's in `machine`.

use super::*;
use crate::harness::Site;

/// A site with the image `kind`, and its node deploying.
fn deploying(kind: &str) -> Site {
    let site = site_with(kind, "", "cloud_init = \"user-data\"", "");
    site.ctl().ok("node deploy n --yes");
    site
}

fn start(site: &Site, firmware: Firmware, nvme_sector_bytes: Option<u32>) -> Vm {
    let mut machine = site.machine(firmware, mac(1));
    (machine.disks, machine.nvme_sector_bytes) = (vec![disk("ONLY")], nvme_sector_bytes);
    site.start_vm(machine)
}

#[test]
fn a_root_too_new_for_the_agent_costs_nothing_and_one_on_lvm_boots() {
    let site = site_with("xfs-too-new", "", "cloud_init = \"user-data\"", "");
    let vm = start(&site, Firmware::Bios, None);
    let old = images::noise("old", MIB as usize);
    let file = File::options().write(true).open(vm.disk_path(0)).unwrap();
    file.write_all_at(&old, 0).unwrap();
    site.wait_for_boot("n", State::Ready);
    let untouched = || file.metadata().unwrap().modified().unwrap();
    let before = untouched();
    site.ctl().ok("node deploy n --overwrite --yes");
    let cause = site.wait_for_boot("n", State::Failed).cause.unwrap();
    let words = ["unknown incompatible features", "Nothing was written"];
    assert_in_order(&cause, &words);
    assert_eq!(untouched(), before);

    add_image(&site, "lvm");
    site.ctl().ok("node deploy n --overwrite --yes");
    assert_deployed(&site);
    let said = ssh(
        &site,
        "debian",
        "cat /etc/greeting; findmnt -nro SOURCE,FSTYPE /",
    );
    assert_eq!(said.trim(), "hello/dev/mapper/rocky-lvroot xfs");
}

#[test]
fn btrfs_with_var_in_a_subvolume_boots() {
    let site = deploying("btrfs");
    let _vm = start(&site, Firmware::Bios, None);
    assert_deployed(&site);
    assert_configured_and_grown(&site);
    let said = ssh(
        &site,
        "debian",
        "findmnt -nro FSROOT,FSTYPE -T /var/lib/cloud/seed",
    );
    assert_eq!(said.trim(), "/var btrfs");
}

#[test]
fn an_image_for_large_sectors_boots_from_nvme() {
    let site = deploying("4k");
    let _vm = start(&site, Firmware::Uefi, Some(4096));
    assert_deployed(&site);
    assert_configured_and_grown(&site);
    let said = ssh(
        &site,
        "debian",
        "lsblk -nro NAME,LOG-SEC $(findmnt -no SOURCE /)",
    );
    assert_eq!(said.trim(), "nvme0n1p1 4096");
}
