//! A machine whose NIC is known gets a small initrd, and any other gets all drivers.

use crate::harness::{Firmware, Pxe, Site, images, mac};
use rackd_model::{Arch, Image, State};
use rackd_recipes::Recipe;

fn with_first_stages() -> Site {
    let site = Site::single().ready();
    let mut image = images::fake_system(&site, "enlist", Arch::Amd64);
    for (name, content) in [
        (
            Image::FIRST_STAGES,
            "80861521 first-igb\n1af41000 first-virtio-net\n",
        ),
        ("first-igb", "igb"),
        ("first-virtio-net", "virtio"),
    ] {
        let blob = images::upload(&site, content.as_bytes());
        image.files.insert(name.parse().unwrap(), blob);
    }
    images::put(&site, &image);
    site.rack.wait_until_serving().unwrap();
    site
}

#[test]
fn ipxe_gets_the_stage_of_its_nic_until_one_leads_to_no_report() {
    let (site, all) = (with_first_stages(), images::fake("enlist", "initrd0"));
    let client = site.client(mac(1));
    let initrd = |nic: &str| {
        let url = client.fetch_script(Pxe::Uefi).initrd_urls[0].replace("${nic}", nic);
        client.get(&url).ok().body
    };
    // Another vendor's, one that is not on PCI, and that of an iPXE which does not tell.
    for (nic, expected) in [
        ("0180861521", &b"igb"[..]),
        ("0110ec8139", &all),
        ("0280861521", &all),
        ("", &all),
    ] {
        assert_eq!(initrd(nic), expected, "{nic}");
        client.enlist();
    }
    assert_eq!(initrd("011af41000"), b"virtio");
    for _ in 0..2 {
        assert_eq!(initrd("011af41000"), all);
        client.enlist();
    }
}

#[test]
fn a_vm_fetches_the_drivers_of_its_other_devices_and_no_more() {
    let site = Site::single().ready();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut machine = site.machine(Firmware::Uefi, mac(1));
    let disk = site.scratch.dir().join("disk");
    std::fs::File::create(&disk)
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let devices = format!(
        "-device e1000e,romfile= -device megasas-gen2 -device scsi-hd,drive=d,serial=behind-raid \
         -drive if=none,id=d,format=raw,file={}",
        disk.display()
    );
    machine.extra.extend(devices.split(' ').map(String::from));
    let _vm = machine.start().unwrap();
    let inventory = site.wait_for_boot(mac(1), State::New).inventory.unwrap();
    assert_eq!((inventory.nics.len(), inventory.disks.len()), (2, 1));

    let built = images::build(Recipe::Enlist);
    let size = |path| std::fs::metadata(path).unwrap().len();
    let always = size(built.kernel.as_ref().unwrap()) + size(&built.initrds[1]);
    let links = site.rack.host.ip("-json -statistics link show admin");
    let links: serde_json::Value = serde_json::from_str(&links.unwrap()).unwrap();
    let sent = links[0]["stats64"]["tx"]["bytes"].as_u64().unwrap();
    assert!(sent - always < size(&built.initrds[0]) / 3, "{sent}");
}
