use super::*;
use crate::{Blob, DiskImage, Id, ImageChoice, NodeSpec, Origin, sbat};
use serde_json::json;
use std::sync::Arc;

const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

/// A server, and an image that fits it.
struct Case {
    found: Inventory,
    contents: Contents,
    gets_shim: bool,
    plane: Option<Mac>,
}

fn loader(path: &str, csv: &str) -> EfiLoader {
    let (path, sbat) = (path.to_owned(), sbat::parse(csv.as_bytes()));
    EfiLoader { path, sbat }
}

fn image(name: &str, contents: Contents) -> (Name, Image) {
    let blob = Blob::of(name.as_bytes());
    let image = Image {
        name: name.parse().unwrap(),
        arch: Some(Arch::Amd64),
        secret: false,
        payload: Payload::Disk(DiskImage {
            index: blob,
            data: blob,
            size_bytes: 1,
        }),
        files: BTreeMap::new(),
        contents: Some(Arc::new(contents)),
    };
    (image.name.clone(), image)
}

/// The refusal, or nothing, after a change to the case.
fn verdict(change: impl FnOnce(&mut Case)) -> String {
    let found = json!({
        "arch": "amd64", "firmware": "uefi", "secure_boot": true, "memory_bytes": 1,
        "cpu": {"model": "", "sockets": 1, "cores": 1, "threads": 1}, "system": {},
        "nics": [
            {"mac": "02:00:00:00:00:09", "name": "ib", "modules": ["rare"], "link": true, "usb": false},
            {"mac": MAC, "name": "eth0", "modules": ["ice"], "link": true, "usb": false},
        ],
        "disks": [{"path": "/dev/sda", "size_bytes": 9, "rotational": false, "removable": false,
            "bootable": false, "sector_bytes": 512, "modules": ["mpt3sas"]}],
    });
    let contents = Contents {
        boot_modes: Some([Firmware::Uefi].into()),
        sector_bytes: Some(512),
        drivers: ["ice", "mpt3sas"].map(String::from).into(),
        loaders: vec![
            loader("EFI/os/shimx64.efi", "sbat,1\nshim,4"),
            loader("EFI/os/grubx64.efi", "sbat,1\ngrub,5\ngrub.os,1"),
        ],
        ..Contents::default()
    };
    let good = image("good", contents.clone());
    let mut case = Case {
        found: serde_json::from_value(found).unwrap(),
        contents,
        gets_shim: true,
        plane: None,
    };
    change(&mut case);

    let (name, tried) = image("os", case.contents);
    let (site, mut spec) = (Site::default(), NodeSpec::new(MAC));
    spec.secure_boot = Some(case.gets_shim);
    if let Some(mac) = case.plane {
        spec.nic = serde_json::from_value(json!({ "storage": { "mac": mac } })).unwrap();
    }
    let label = "n".parse().unwrap();
    let mut node = Node::declared(Id::random(), label, spec, Origin::File, &site);
    node.inventory = Some(Arc::new(case.found));
    let fitting = Fitting {
        site: &site,
        images: &[good, (name.clone(), tried.clone())].into(),
        shims: &ShimLevels([(Arch::Amd64, sbat::parse(b"shim,4\ngrub,5"))].into()),
    };
    let profile = Profile::new(ImageChoice::One(name));
    let checked = fitting.check_known(&node, &profile, &tried.snapshot());
    checked.err().map(|it| it.to_string()).unwrap_or_default()
}

#[track_caller]
fn refused(words: &str, change: impl FnOnce(&mut Case)) {
    let verdict = verdict(change);
    assert!(verdict.contains(words), "{verdict:?}");
}

#[track_caller]
fn passes(change: impl FnOnce(&mut Case)) {
    assert_eq!(verdict(change), "");
}

#[test]
fn what_is_not_known_refuses_nothing() {
    passes(|_| {});
    passes(|it| it.contents = Contents::default());
    passes(|it| {
        it.contents.sector_bytes = Some(4096);
        it.contents.drivers = ["virtio_net".to_owned()].into();
        (it.found.disks[0].sector_bytes, it.found.disks[0].modules) = (None, Vec::new());
        it.found.nics[1].modules.clear();
    });
}

#[test]
fn the_architecture_boot_mode_and_sector_size_must_agree() {
    refused("the machine is arm64", |it| it.found.arch = Arch::Arm64);
    refused("set the machine to UEFI", |it| {
        it.found.firmware = Firmware::Bios
    });
    refused("/dev/sda has 4096-byte", |it| {
        it.found.disks[0].sector_bytes = Some(4096)
    });
}

#[test]
fn a_missing_driver_is_named_with_an_image_that_has_it() {
    let cloud = |it: &mut Case| {
        it.contents.kernels = ["6.12.1-cloud-amd64".to_owned()].into();
        it.contents.drivers = ["virtio_net".to_owned()].into();
    };
    assert_eq!(
        verdict(cloud),
        "image os lacks the driver ice for the boot NIC, and mpt3sas for the controller of \
         /dev/sda; its kernel is made for VMs: use Debian's `generic` image in place of \
         `genericcloud`; the site's image good would fit"
    );
    passes(|it| it.contents.drivers = ["ice", "mpt2sas"].map(String::from).into());
    refused("rare for the NIC 02:00:00:00:00:09", |it| {
        it.plane = Some(it.found.nics[0].mac)
    });

    let old_agent = |it: &mut Case, driver: &str| {
        (it.found.nics[1].modules, it.found.nics[1].driver) = (Vec::new(), Some(driver.into()));
    };
    refused("tg3 for the boot NIC", |it| old_agent(it, "tg3"));
    passes(|it| old_agent(it, "vif"));
}

#[test]
fn a_revoked_loader_is_refused_only_where_shim_would_refuse_it() {
    let old = |it: &mut Case| it.contents.loaders[1] = loader("EFI/os/grubx64.efi", "grub,4");
    refused("EFI/os/grubx64.efi has the SBAT generation grub,4", old);
    refused("demanding shim,4", |it| {
        it.contents.loaders = vec![loader("EFI/BOOT/BOOTX64.EFI", "shim,3")];
    });
    refused("demanding grub.os,2", |it| {
        (it.gets_shim, it.found.sbat_level) = (false, sbat::parse(b"grub.os,2"));
    });
    let excuses: [fn(&mut Case); 3] = [
        |it| it.found.secure_boot = false,
        |it| it.gets_shim = false,
        |it| drop(it.contents.loaders.remove(0)),
    ];
    for excuse in excuses {
        passes(|it| {
            old(it);
            excuse(it);
        });
    }
    // The boot entry does not lead to a stale default loader.
    passes(|it| (it.contents.loaders).push(loader("EFI/BOOT/BOOTX64.EFI", "shim,1")));
}
