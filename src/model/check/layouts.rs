//! The rules for `[layout.*]`, and for `disk` and `layout` wherever they stand.

use super::Table;
use crate::{
    DataVolume, DiskCount, DiskHints, Layout, Name, Problem, Site, Size, is_made_of, limits,
};
use itertools::Itertools;

/// The label of an XFS holds no more, and a partition's name has room for no more.
const NAME_CHARS: usize = 12;
/// The mount unit's name must fit systemd's 255 characters, with each hyphen taking four.
const MOUNT_CHARS: usize = 60;
/// XFS needs 300 MiB.
const LEAST: Size = Size(320 << 20);
/// No sum of sizes overflows.
const MOST: Size = Size(1 << 56);
/// The system needs these before any volume is mounted.
const SYSTEM_FOLDERS: [&str; 12] = [
    "bin", "boot", "dev", "efi", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "usr",
];
/// No logical volume's name starts so. LVM's other reserved words have an underscore.
const LVM_PREFIXES: [&str; 2] = ["snapshot", "pvmove"];
const SEE_DISKS: &str = "`rackctl node show` lists a node's disks";

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    for (name, layout) in &site.layouts {
        let mut table = Table {
            kind: "layout",
            name: name.as_str(),
            problems,
        };
        if layout.volumes.len() > Layout::VOLUMES || layout.keep.len() > limits::DISKS {
            let (volumes, kept) = (Layout::VOLUMES, limits::DISKS);
            let message =
                format!("a layout has at most {volumes} volumes, and {kept} hints in keep");
            table.fault(&[], message, "remove some");
            continue;
        }
        keep(&layout.keep, &mut table);
        for (at, (name, volume)) in layout.all().iter().enumerate() {
            let (path, faults) = match at {
                0 => (
                    vec!["root"],
                    [root(volume), stack(volume, layout, true)].concat(),
                ),
                _ => (
                    vec!["volume", name.as_str()],
                    [data(name, volume, layout), stack(volume, layout, false)].concat(),
                ),
            };
            for (key, message, fix) in faults {
                let keys: Vec<_> = path.iter().copied().chain(key).collect();
                table.fault(&keys, message, fix);
            }
        }
    }
}

/// Checks `disk` and `layout` of a profile, a role or a node.
pub(super) fn keys(
    site: &Site,
    disk: Option<&DiskHints>,
    layout: Option<&Name>,
    table: &mut Table,
) {
    if let Some(fault) = disk.and_then(DiskHints::fault) {
        table.fault(&["disk"], fault, SEE_DISKS);
    }
    if disk.is_some_and(|it| it.count.is_some()) {
        let fix = "remove count, or write a [layout.NAME]";
        table.fault(&["disk", "count"], "`disk` is one disk", fix);
    }
    match layout {
        Some(name) if !site.layouts.contains_key(name) => {
            let fix = format!("add [layout.{name}] to the site file");
            table.fault(&["layout"], format!("there is no layout {name}"), fix);
        }
        Some(_) if disk.is_some() => {
            let fix = "remove disk, and put its hints in the layout's root.disks";
            table.fault(&["layout"], "it has both disk and layout", fix);
        }
        _ => {}
    }
}

fn keep(all: &[DiskHints], table: &mut Table) {
    for (index, hints) in all.iter().enumerate() {
        let (message, fix) = if let Some(fault) = hints.fault() {
            (fault, SEE_DISKS)
        } else if hints.count.is_some() || hints.pick.is_some() || hints.blank.is_some() {
            (
                "with count, pick or blank, a disk could be kept today and written tomorrow",
                "describe the disks themselves, by model, path, serial, wwn, size or kind",
            )
        } else if *hints == DiskHints::default() {
            (
                "this would keep every disk",
                "add a hint, like rotational = true",
            )
        } else {
            continue;
        };
        table.fault(&["keep", &index.to_string()], message, fix);
    }
}

/// The key, the message and the fix.
type Faults = Vec<(Option<&'static str>, String, String)>;

fn fault(key: &'static str, message: impl Into<String>, fix: &str) -> Faults {
    vec![(Some(key), message.into(), fix.to_owned())]
}

fn root(root: &DataVolume) -> Faults {
    let several = (root.disks.iter()).any(|it| {
        it.count
            .is_some_and(|it| !matches!(it, DiskCount::Exactly(0 | 1)))
    });
    match root.raid {
        Some(2..) | Some(0) => {
            let message = "firmware can start only from a mirror";
            fault(
                "raid",
                message,
                "write raid = 1, and put other levels in a volume",
            )
        }
        None if several => fault(
            "disks",
            "a root on several disks is a mirror",
            "add raid = 1",
        ),
        _ => Vec::new(),
    }
}

/// What holds for the root and for a volume alike.
fn stack(volume: &DataVolume, layout: &Layout, is_root: bool) -> Faults {
    let hints = volume.disks.as_ref().or(layout.root.disks.as_ref());
    let count = match hints.and_then(|it| it.count) {
        None => Some(1),
        Some(DiskCount::Exactly(count)) => Some(usize::from(count)),
        Some(DiskCount::Every(_)) => None,
    };
    let in_group = volume.disks.is_none() && layout.root.lvm;
    let mut faults = Vec::new();
    if let Some(message) = volume.disks.as_ref().and_then(DiskHints::fault) {
        faults = fault("disks", message, SEE_DISKS);
    }
    if volume
        .size
        .is_some_and(|size| !(LEAST..=MOST).contains(&size))
    {
        let message = format!("a size is from {LEAST} to {MOST}");
        faults.extend(fault("size", message, "write one like 100GiB"));
    }
    faults.extend(match (volume.fewest_disks(), count) {
        (None, _) => fault(
            "raid",
            "there is no such RAID level",
            "use 0, 1, 5, 6 or 10",
        ),
        _ if in_group => Vec::new(),
        (Some(fewest), Some(count @ 1..)) if count < fewest => fault(
            "raid",
            format!("this level needs {fewest} disks, and the hints choose {count}"),
            &format!("give disks count = {fewest}, or count = \"all\""),
        ),
        _ if is_root => Vec::new(),
        (_, None | Some(2..)) if !volume.spans() && volume.disks.is_none() => vec![(
            None,
            "with no disks of its own, it lies on the root's several disks".to_owned(),
            "add raid = 1".to_owned(),
        )],
        (_, None | Some(2..)) if !volume.spans() => vec![(
            None,
            "it has several disks, and nothing that joins them".to_owned(),
            "add a raid level, or lvm = true without encrypt".to_owned(),
        )],
        _ => Vec::new(),
    });
    faults
}

fn data(name: &Name, volume: &DataVolume, layout: &Layout) -> Faults {
    let mut faults = Vec::new();
    let name = name.as_str();
    if name.len() > NAME_CHARS || !is_made_of(name, "-") || name.starts_with(Layout::ROOT) {
        let fix =
            format!("use up to {NAME_CHARS} letters, digits and hyphens, not starting with root");
        faults.push((None, format!("a volume cannot be called {name}"), fix));
    }
    if let Some(mount) = &volume.mount {
        let others = layout.volumes.values().flat_map(|it| &it.mount);
        let steps = mount.split('/').skip(1).collect_vec();
        let plain =
            |step: &&str| !step.is_empty() && !step.starts_with('.') && is_made_of(step, "._-");
        if !mount.starts_with('/') || mount.len() > MOUNT_CHARS || !steps.iter().all(plain) {
            let fix = format!(
                "write up to {MOUNT_CHARS} letters, digits and ._-, with no slash at the end, like /var/lib/incus"
            );
            faults.extend(fault("mount", "this is not a folder to mount on", &fix));
        } else if SYSTEM_FOLDERS.contains(&steps[0]) || ["/var", "/var/lib"].contains(&&**mount) {
            let message = format!("{mount} belongs to the system");
            faults.extend(fault(
                "mount",
                message,
                "use a folder under /srv, /mnt or /var/lib",
            ));
        } else if others.filter(|it| *it == mount).count() > 1 {
            faults.extend(fault(
                "mount",
                format!("two volumes are mounted on {mount}"),
                "change one",
            ));
        }
    }
    if volume.disks.is_some() {
        return faults;
    }
    if let Some(prefix) = LVM_PREFIXES
        .iter()
        .find(|it| layout.root.lvm && name.starts_with(**it))
    {
        let message = format!("LVM reserves the names that start with {prefix}");
        faults.push((None, message, "rename the volume".to_owned()));
    }
    let filling = layout
        .volumes
        .values()
        .filter(|it| it.disks.is_none() && it.size.is_none());
    let own = "give it disks of its own";
    faults.extend(if layout.root.size.is_none() {
        let message = "it has no disks, and the root fills its own".to_owned();
        vec![(None, message, format!("{own}, or give the root a size"))]
    } else if volume.preserve {
        fault("preserve", "each install rewrites the root's disks", own)
    } else if volume.size.is_none() && filling.count() > 1 {
        let message = "several volumes would fill the root's disks".to_owned();
        vec![(None, message, "give all but one a size".to_owned())]
    } else if layout.root.lvm && (volume.raid.is_some() || volume.lvm || volume.encrypt.is_some()) {
        let message = "it lies in the root's volume group, and so has the root's raid and encrypt";
        vec![(
            None,
            message.to_owned(),
            format!("remove raid, lvm and encrypt, or {own}"),
        )]
    } else {
        Vec::new()
    });
    faults
}
