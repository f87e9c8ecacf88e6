//! What is decided before any write. `tests/it/install/long/layouts.rs` has the rest.

use super::{
    geometry::{Geometry, MIB, Shape},
    ignition::{FORGET_KEYS, checks::names_on, with_layout},
};
use proptest::prelude::*;
use rackd_disk::Table;
use rackd_model::{DataVolume, Disk, Name, Secret, VolumeMark};
use rackd_protocol::link::agent::VolumeJob;
use serde_json::{Value, json};
use std::{fs, process::Command, sync::LazyLock};

/// Fedora CoreOS's partitions, with a smaller root.
static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = "truncate -s 1G $0; printf 'label: gpt\n\
        size=1MiB, type=21686148-6449-6E6F-744E-656564454649\n size=127MiB, type=uefi\n\
        size=384MiB, name=boot\n size=400MiB, name=root\n' | sfdisk -q $0; truncate -s 1M $0";
    let made = Command::new("sh")
        .args(["-ec", script])
        .arg(file.path())
        .status();
    assert!(made.unwrap().success(), "it needs fdisk");
    Table::parse(&fs::read(file).unwrap()).unwrap()
});

/// With no disks, it lies on the root's.
fn volume(name: &'static str, disks: usize, mut spec: Value) -> VolumeJob {
    if disks > 0 {
        spec["disks"] = json!({});
    }
    let spec: DataVolume = serde_json::from_value(spec).unwrap();
    let disk = |at| Disk {
        path: format!("/dev/{name}{at}"),
        by_path: Some(format!("{name}-{at}")),
        wwn: Some("0x0".to_owned()),
        size_bytes: 10 << 30,
        ..Disk::default()
    };
    VolumeJob {
        mark: VolumeMark::new(Name::fixed(name), &spec, disks),
        key: spec.encrypt.as_ref().map(|_| Secret::new("a \"b\" 100%")),
        spec,
        disks: (0..disks).map(disk).collect(),
        exists: false,
    }
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn partitions_never_overlap_and_the_loaders_keep_their_places(
        (mirror, lvm, encrypt, has_boot) in any::<(bool, bool, bool, bool)>(),
        root_mib in 300..4000u64,
        level in prop::sample::select(vec![0, 1, 5, 6, 10]),
        sizes in prop::collection::vec(1000 * MIB..8000 * MIB, 6),
    ) {
        let (count, raid) = if mirror { (2, json!(1)) } else { (1, Value::Null) };
        let root = json!({ "raid": raid, "lvm": lvm, "encrypt": encrypt.then_some("tpm"), "size": format!("{root_mib}MiB") });
        let volumes = [volume("root", count, root), volume("rest", 0, json!({})), volume("data", 4, json!({ "raid": level }))];
        let shape = Shape { root: &TABLE.partitions[3], has_boot, root_is_ext4: true };
        let geometry = match Geometry::new(&TABLE, shape, &volumes, &sizes) {
            Ok(geometry) => geometry,
            Err(error) => {
                prop_assert!(root_mib < 400 || sizes[..count].iter().any(|it| *it < (root_mib + 2000) * MIB), "{error}");
                return Ok(());
            }
        };
        prop_assert_eq!(geometry.disks.len(), count + 4);
        for (partitions, size) in geometry.disks.iter().zip(&sizes) {
            let mut reached = MIB;
            for (at, partition) in partitions.iter().enumerate() {
                prop_assert!(partition.bytes.start >= reached && partition.bytes.start % MIB == 0 && !partition.bytes.is_empty());
                prop_assert!(partitions[..at].iter().all(|it| it.number != partition.number));
                reached = partition.bytes.end;
            }
            prop_assert!(reached <= size - MIB);
        }
        prop_assert_eq!(&geometry.disks[0][0].bytes, &TABLE.partitions[0].bytes);
        let splits = !has_boot && (lvm || encrypt);
        let fourth = geometry.disks[0].iter().find(|it| it.number == 4).unwrap();
        prop_assert_eq!((geometry.boot().is_some(), fourth.name == "boot"), (splits, splits));
        let root = &geometry.stacks[0].members[0].1;
        prop_assert!(root.end - root.start >= root_mib * MIB);
    }
}

fn ignition(version: &str, volumes: &[VolumeJob]) -> anyhow::Result<Value> {
    let config = with_layout(
        json!({ "ignition": { "version": version } }),
        &TABLE,
        volumes,
        &Vec::from_iter(volumes.iter().flat_map(|it| it.disks.clone())),
    )?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, config.to_string())?;
    let said = Command::new("ignition-validate")
        .arg(file.path())
        .output()
        .expect("the package ignition");
    assert!(
        said.status.success() && said.stdout.is_empty(),
        "{said:?}\n{config:#}"
    );
    Ok(config)
}

#[test]
fn ignition_is_told_a_layout_in_its_own_terms() {
    let secret = json!({ "encrypt": { "secret": "s" }, "mount": "/var/old" });
    let old = |name| VolumeJob {
        exists: true,
        disks: Vec::new(),
        ..volume(name, 1, secret.clone())
    };
    let volumes = [
        volume(
            "root",
            2,
            json!({ "raid": 1, "size": "8GiB", "encrypt": "tpm" }),
        ),
        volume("logs", 0, json!({ "raid": 1, "mount": "/var/log-2" })),
        volume(
            "vms",
            4,
            json!({ "raid": 10, "filesystem": "xfs", "mount": "/var/vms" }),
        ),
        old("old"),
    ];
    let config = ignition("3.2.0", &volumes).unwrap();
    let all = |list: &Value, key: &str| {
        let items = list.as_array().unwrap().iter();
        Vec::from_iter(items.map(|it| it[key].as_str().unwrap())).join(" ")
    };
    let storage = &config["storage"];
    let disks = all(&storage["disks"], "device").replace("/dev/disk/by-path/", "");
    assert_eq!(disks, "vms-0 vms-1 vms-2 vms-3 root-0 root-1");
    let labels = all(&storage["disks"][5]["partitions"], "label");
    assert_eq!(
        labels,
        format!("bios-2 esp-2 boot-2 root-2 {}", volumes[1].mark)
    );
    assert_eq!(all(&storage["raid"], "name"), "md-boot md-root logs vms");
    assert_eq!(
        all(&storage["filesystems"], "label"),
        "esp-1 esp-2 boot root logs vms"
    );
    assert_eq!(all(&storage["luks"], "device"), "/dev/md/md-root");
    assert_eq!(storage["luks"][0]["clevis"]["tpm2"], true);
    assert_eq!(
        all(&storage["files"], "path"),
        "/etc/luks/old /etc/crypttab /etc/rackd-forget-keys"
    );
    let units = all(&config["systemd"]["units"], "name");
    assert_eq!(
        units,
        r"var-log\x2d2.mount var-vms.mount var-old.mount rackd-forget-keys.service"
    );

    let sized = ignition("3.3.0", &[volume("root", 1, json!({ "size": "8GiB" }))]).unwrap();
    assert_eq!(
        sized["storage"]["disks"][0]["partitions"][0]["sizeMiB"],
        8192
    );
    assert_eq!(sized["storage"]["filesystems"][0]["wipeFilesystem"], true);
    assert!(!config.to_string().contains("by-partlabel"));
    let guid = storage["disks"][5]["partitions"][3]["guid"]
        .as_str()
        .unwrap();
    assert_eq!(
        storage["raid"][1]["devices"][1],
        format!("/dev/disk/by-partuuid/{guid}")
    );
    let refusal = ignition("3.1.0", &volumes).unwrap_err();
    assert!(refusal.to_string().contains("3.2.0 or later"));
}

#[test]
fn an_ignition_system_overwrites_the_keys_that_its_config_held() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("forget"), FORGET_KEYS).unwrap();
    // As Fedora CoreOS leaves it: the config deleted, and /boot read-only.
    let script = "truncate -s 32M disk; mkfs.ext4 -q disk; mkdir boot; mount disk boot
        mkdir boot/ignition; echo the-key >boot/ignition/config.ign; echo kernel >boot/linux
        sync -f boot; rm -r boot/ignition; mount -o remount,ro boot
        grep -c the-key disk
        sh forget boot
        ls boot; umount boot
        grep -c the-key disk || true";
    let said = Command::new("unshare")
        .args(["--mount", "sh", "-ec", script])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(said.stdout, b"1\nlinux\nlost+found\n0\n", "{said:?}");
}

#[test]
fn what_ignition_would_fail_at_or_write_elsewhere_is_refused() {
    let root = |size| volume("root", 1, json!({ "size": size }));
    let refusal = |volumes: &[VolumeJob]| ignition("3.2.0", volumes).unwrap_err().to_string();
    assert!(refusal(&[root("9800MiB")]).contains("other partitions"));
    assert!(refusal(&[root("9500MiB"), volume("v", 0, json!({}))]).contains("other partitions"));
    let mounted = volume("v", 1, json!({ "mount": "/srv/x" }));
    assert!(refusal(&[root("8GiB"), mounted]).contains("under /var"));

    let mut flatcar = TABLE.clone();
    flatcar.partitions.truncate(2);
    let sealed = volume("v", 1, json!({ "encrypt": "tpm" }));
    let config = json!({ "ignition": { "version": "3.2.0" } });
    let refused = with_layout(
        config,
        &flatcar,
        &[volume("root", 1, json!({})), sealed],
        &[],
    );
    assert!(refused.unwrap_err().to_string().contains("recovery key"));

    let (sized, mirror) = (root("8GiB"), volume("root", 2, json!({ "raid": 1 })));
    for (name, root, is_refused) in [
        ("root", &sized, true),
        ("root", &mirror, false),
        ("esp-2", &mirror, true),
        ("bios-1", &mirror, true),
        ("root-2", &sized, true),
        ("root-old", &sized, false),
    ] {
        let checked = names_on(&Disk::default(), &[name.to_owned()], &TABLE, root);
        assert_eq!(checked.is_err(), is_refused, "{name}");
    }
}
