use super::*;
use crate::{Disk, DiskId, Id, Label, Mac, Node, Origin, check};
use proptest::prelude::*;

const GIB: u64 = 1 << 30;

fn layout(text: &str) -> Layout {
    toml::from_str(&text.replace("volume.", "volumes.")).unwrap()
}

/// Each is like `a MZ7 100`: its serial number, its model and its GiB. A model `HDD` spins.
fn disks(all: &str) -> Vec<Disk> {
    let disk = |(at, text): (usize, &str)| {
        let words: Vec<_> = text.split(' ').collect();
        Disk {
            path: format!("/dev/{}", words[0]),
            serial: Some(format!("SN{}{at}", words[0])),
            by_path: Some(format!("pci-0000:00:17.0-ata-{at}.0")),
            model: Some(words[1].to_owned()),
            rotational: words[1] == "HDD",
            size_bytes: words[2].parse::<u64>().unwrap() * GIB,
            blank: true,
            ..Disk::default()
        }
    };
    all.split(", ").enumerate().map(disk).collect()
}

fn assigned(layout: &Layout, disks: &[Disk]) -> String {
    let name = Name::fixed("l");
    let shares = layout.assign(disks, GIB, &DiskGuard::default().with(&name, layout));
    let line = |share: &Share| {
        let disks: String = share.disks.iter().map(|it| &it.path[5..]).collect();
        format!(
            "{}{}{disks}",
            share.volume,
            if share.existing.is_some() { "~" } else { "=" }
        )
    };
    shares.map_or_else(
        |it| it.to_string(),
        |it| Vec::from_iter(it.iter().map(line)).join(" "),
    )
}

fn mark(disks: &mut [Disk], layout: &Layout, volume: &'static str) {
    let mark = VolumeMark::new(Name::fixed(volume), &layout.volumes[volume], disks.len());
    for disk in disks {
        (disk.blank, disk.volumes) = (false, vec![mark.clone()]);
    }
}

#[test]
fn hints_choose_by_model_path_size_kind_and_count() {
    let found =
        disks("a HDD 4000, b MZ7L 480, c MZ7K 480, d P5 2000, e P5 2000, f P5 2000, g P5 1000");
    let mirror = "root = { disks = { model = 'MZ7*', count = 2 }, raid = 1 }\n";
    for (text, expected) in [
        (
            format!(
                "{mirror}volume.a = {{ disks = {{ count = 'all' }}, raid = 10 }}\nkeep = [{{ rotational = true }}]"
            ),
            "root=bc a=defg",
        ),
        (
            format!(
                "{mirror}volume.a = {{ disks = {{ count = 'all' }}, lvm = true }}\nvolume.z.disks.min_size = '3TB'"
            ),
            "root=bc a=defg z=a",
        ),
        (
            "root.disks.path = '/dev/disk/by-path/*-ata-6.?'".into(),
            "root=g",
        ),
        (
            "root = { disks = { model = 'P5', count = 2, pick = 'smallest' }, raid = 1 }".into(),
            "root=dg",
        ),
        (
            "root = { disks = { model = 'P5', count = 2 }, raid = 1 }".into(),
            "nothing chooses among them",
        ),
        (
            "root.disks.path = 'pci-0000:00:17.0-ata-6'".into(),
            "root=g",
        ),
        (
            "root.disks.rotational = true\nkeep = [{ path = '*-ata-0' }]".into(),
            "and finds 0 free",
        ),
        (
            "root.disks.model = 'MZ7*'".into(),
            "nothing chooses among them",
        ),
        (
            "root = { disks = { model = 'MZ7*', count = 3 }, raid = 1 }".into(),
            "and finds 2 free",
        ),
        (
            "root.disks.rotational = true\nkeep = [{ model = 'H?D' }]".into(),
            "and finds 0 free",
        ),
        (
            "root = { disks.model = 'MZ7L', size = '1TB' }".into(),
            "and has room for 479.95 GiB",
        ),
        (
            format!(
                "{mirror}volume.a = {{ disks = {{ count = 'all', min_size = '3TB' }}, raid = 5 }}"
            ),
            "volume a needs 3 disks",
        ),
    ] {
        let said = assigned(&layout(&text), &found);
        assert!(said.contains(expected), "{text}: {said}");
    }
}

#[test]
fn a_preserved_volume_is_found_again_only_as_it_was_made() {
    let text = "root.disks.count = 1\nvolume.d = { disks.count = 2, raid = 1, preserve = true }";
    let (made, mut found) = (layout(text), disks("a X 100, b X 100, c X 100, d X 100"));
    assert_eq!(assigned(&made, &found), "root=a d=bc");
    mark(&mut found[..2], &made, "d");
    found[0].bootable = true;
    assert_eq!(assigned(&made, &found), "root=c d~ab");
    assert_eq!(assigned(&made, &found[1..]), "root=c d~b");
    let striped = layout(&text.replace("raid = 1", "raid = 0"));
    assert!(assigned(&striped, &found).contains("with another raid"));
    mark(&mut found[3..], &made, "d");
    assert!(assigned(&made, &found).contains("several of that name"));
}

#[test]
fn a_mark_and_its_uuids_never_change() {
    let spec =
        layout("volume.v = { raid = 10, encrypt = 'tpm', mount = '/a' }").volumes["v"].clone();
    let text = VolumeMark::new(Name::fixed("twelve-chars"), &spec, 2).to_string();
    assert!(text.len() <= 36, "{text}");
    let old: VolumeMark = "rackd_v_94280123456789ab".parse().unwrap();
    assert!(old.was_made_as(&spec), "{text}");
    assert_eq!(old.uuid("fs"), "b6a78a7f-bfea-4585-8fb3-2bf611d06078");
}

#[test]
fn the_last_layout_guards_its_disks_until_it_is_edited_or_replaced() {
    let (name, mut site) = (Name::fixed("l"), Site::default());
    let spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]));
    let mut node = Node::declared(
        Id::random(),
        Label::for_mac(spec.mac),
        spec,
        Origin::File,
        &site,
    );
    let mut found = disks("a HDD 100, b X 100");
    node.laid_out = Some(Box::new(LaidOut {
        name: name.clone(),
        layout: layout("keep = [{ path = '*-ata-0.0' }]"),
        disks: vec![DiskId::of(&found[1], &found)],
    }));
    let kept = |site: &Site, found: &[Disk]| DiskGuard::new(site, &node, None).kept(found).len();
    assert_eq!(kept(&site, &found), 1);
    found[1].by_path = None;
    assert_eq!(
        kept(&site, &found),
        2,
        "a disk whose path is not known may be the one"
    );
    site.layouts.insert(name, Layout::default());
    assert_eq!(kept(&site, &found), 0);
}

#[test]
fn a_vm_is_kept_for_a_volume_that_was_made_after_its_inventory() {
    let (name, mut site) = (Name::fixed("l"), Site::default());
    let preserving = layout("volume.d = { disks.count = 1, preserve = true }");
    site.layouts.insert(name.clone(), preserving.clone());
    let mut spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]));
    spec.layout = Some(name.clone());
    let label = Label::for_mac(spec.mac);
    let mut node = Node::declared(Id::random(), label, spec, Origin::File, &site);
    let found = serde_json::json!({
        "arch": "amd64", "firmware": "uefi", "secure_boot": false, "memory_bytes": 1,
        "cpu": { "model": "", "sockets": 1, "cores": 1, "threads": 1 },
        "disks": disks("a X 100, b X 100"), "nics": [], "system": {},
    });
    node.inventory = serde_json::from_value(found).unwrap();
    assert_eq!(node.check_vm_keeps_nothing(&site), Ok(()));
    node.granted_layouts.insert(name.clone(), preserving);
    assert!(node.check_vm_keeps_nothing(&site).is_err());
    assert!(node.check_vm_keeps_nothing(&Site::default()).is_err());
    site.layouts.insert(name, Layout::default());
    assert_eq!(node.check_vm_keeps_nothing(&site), Ok(()));
}

#[test]
fn a_layout_that_no_machine_could_meet_is_a_mistake() {
    let sized = "root.size = '9GiB'\n";
    for (text, path, words) in [
        (
            "root = { disks.count = 3, raid = 5 }",
            "root.raid",
            "only from a mirror",
        ),
        ("root.raid = 1", "root.raid", "needs 2 disks"),
        ("root.disks.count = 2", "root.disks", "is a mirror"),
        (
            "volume.v.disks.count = 2",
            "volume.v",
            "nothing that joins them",
        ),
        (
            "volume.v = { disks = {}, mount = '/var' }",
            "volume.v.mount",
            "belongs to the system",
        ),
        (
            "root = { disks.count = 2, lvm = true }",
            "root.disks",
            "is a mirror",
        ),
        ("root.disks.path = '/dev/sda'", "root.disks", "by-path"),
        ("root.disks.count = 0", "root.disks", "at least 1"),
        ("root.size = '1MB'", "root.size", "from 320MiB"),
        ("keep = [{}]", "keep.0", "every disk"),
        ("keep = [{ blank = false }]", "keep.0", "written tomorrow"),
        (
            "volume.v = { disks = {}, raid = 4 }",
            "volume.v.raid",
            "no such RAID level",
        ),
        (
            "volume.rooted.disks = {}",
            "volume.rooted",
            "cannot be called",
        ),
        (
            "volume.v = { disks = {}, mount = '/a b' }",
            "volume.v.mount",
            "not a folder",
        ),
        (
            "volume.v = { disks = {}, mount = '/a/../etc' }",
            "volume.v.mount",
            "not a folder",
        ),
        (
            "volume.v = { disks = {}, mount = '/' }",
            "volume.v.mount",
            "not a folder",
        ),
        (
            "volume.v = { disks = {}, mount = '/usr/x' }",
            "volume.v.mount",
            "belongs to the system",
        ),
        (
            &format!("{sized}root.lvm = true\nvolume.snapshots = {{}}"),
            "volume.snapshots",
            "LVM reserves",
        ),
        ("volume.v = {}", "volume.v", "the root fills its own"),
        (
            &format!("{sized}volume.v.preserve = true"),
            "volume.v.preserve",
            "rewrites the root's disks",
        ),
        (
            &format!("{sized}root.lvm = true\nvolume.v.encrypt = 'tpm'"),
            "volume.v",
            "root's volume group",
        ),
    ] {
        let mut site = Site::default();
        site.layouts.insert(Name::fixed("l"), layout(text));
        let [problem] = &check::site(&site)[..] else {
            panic!("{text}: {:?}", check::site(&site))
        };
        assert_eq!(problem.path[2..].join("."), path, "{text}");
        assert!(
            problem.message.contains(words),
            "{text}: {}",
            problem.message
        );
    }
}

#[test]
fn ignition_keeps_some_names_for_itself() {
    for (name, is_refused) in [
        ("boot", true),
        ("md-root", true),
        ("esp-2", true),
        ("esp-x", false),
    ] {
        let layout = layout(&format!("volume.{name}.disks = {{}}"));
        assert_eq!(layout.beyond_ignition().is_some(), is_refused, "{name}");
    }
}

#[test]
fn a_roots_secret_must_be_one_that_can_be_typed() {
    let layout = layout("root.encrypt.secret = 's'");
    let check =
        |text: &str| layout.check_root_secret(&[(Name::fixed("s"), Secret::new(text))].into());
    assert!(check("it's $secret").is_ok());
    for text in ["", "line\n", "a\tb", &"x".repeat(256)] {
        assert!(check(text).is_err(), "{text:?}");
    }
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn no_disk_is_given_twice_or_given_if_kept_and_their_order_does_not_matter(
        kinds in prop::collection::vec(("HDD|MZ7|P5", 1..3u64), 1..12),
        counts in prop::collection::vec("1|2|3|'all'", 3),
    ) {
        let listed = kinds.iter().zip('a'..).map(|((model, size), name)| format!("{name} {model} {size}00"));
        let mut found = disks(&Vec::from_iter(listed).join(", "));
        let volume = |name, count| format!("volume.{name} = {{ disks = {{ count = {count}, pick = 'largest' }}, lvm = true }}\n");
        let text = format!(
            "root = {{ disks = {{ count = {}, pick = 'smallest' }}, lvm = true }}\n{}{}keep = [{{ rotational = true }}]",
            counts[0], volume("x", &counts[1]), volume("y", &counts[2]),
        );
        let (layout, name) = (layout(&text), Name::fixed("l"));
        let Ok(shares) = layout.assign(&found, GIB, &DiskGuard::default().with(&name, &layout)) else {
            return Ok(());
        };
        let given: Vec<_> = shares.iter().flat_map(|it| &it.disks).collect();
        prop_assert!(given.iter().all(|it| !it.rotational));
        prop_assert!(itertools::Itertools::all_unique(&mut given.iter().map(|it| &it.path)));
        let first = assigned(&layout, &found);
        found.reverse();
        prop_assert_eq!(assigned(&layout, &found), first);
    }
}
