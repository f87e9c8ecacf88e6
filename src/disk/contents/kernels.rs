//! The network and storage drivers of a system's kernels.

use super::tree::Tree;
use rackd_model::{Contents, printable};
use std::{collections::BTreeSet, io};

/// The folders in a kernel's `drivers` that hold those of NICs, of disk
/// controllers, and of the buses that the agent reports.
const WANTED: [&str; 15] = [
    "ata",
    "block",
    "hv",
    "message",
    "mmc",
    "net",
    "nvdimm",
    "nvme",
    "pci",
    "scsi",
    "staging/qlge",
    "ufs",
    "usb/storage",
    "virtio",
    "xen",
];
const UNWANTED: [&str; 3] = ["net/can", "net/dsa", "net/wireless"];
/// A distribution's kernel has about two hundred of those that are wanted.
const FOLDERS: usize = 4096;

#[derive(Default)]
pub(crate) struct Kernels {
    pub versions: BTreeSet<String>,
    /// Of all the kernels together, since any may be the one that starts.
    pub drivers: BTreeSet<String>,
    has_nic: bool,
}

impl Kernels {
    pub(super) fn read(system: &Tree) -> io::Result<Self> {
        let (mut found, mut is_whole) = (Self::default(), true);
        let mut folders = system.list("/lib/modules")?;
        if folders.is_empty() {
            folders = system.list("/usr/lib/modules")?;
        }
        for (version, folder) in folders {
            // A kernel that was removed leaves its folder, with a few lists.
            let Some(folder) = folder else { continue };
            if !folder.has("/kernel")? {
                continue;
            }
            (found.versions).insert(printable(&version, Contents::NAME_CHARS));
            let built_in = folder.text("/modules.builtin")?;
            is_whole &= built_in.is_some();
            let built_in = built_in.iter().flat_map(|list| list.lines());
            built_in.for_each(|path| found.add(path));
            found.walk(folder)?;
        }
        if found.versions.len() > Contents::LISTED || found.drivers.len() > Contents::DRIVERS {
            return Err(io::Error::other("there are too many"));
        }
        // With part of the list, a driver that is there could be taken for missing.
        // A system that shows no NIC's driver at all keeps them in its initramfs.
        if !(is_whole && found.has_nic) {
            found.drivers.clear();
        }
        Ok(found)
    }

    fn add(&mut self, path: &str) {
        if let Some(name) = module(path).filter(|_| is_wanted(path)) {
            self.has_nic |= name == "virtio_net" || within(path, "kernel/drivers/net/ethernet");
            self.drivers.insert(name);
        }
    }

    /// `modules.order` and `modules.dep` would be quicker, but the first lists
    /// modules of packages that are not installed, and the second may be stale.
    fn walk(&mut self, top: Tree) -> io::Result<()> {
        let mut ahead = vec![(String::new(), top)];
        for _ in 0..FOLDERS {
            let Some((path, folder)) = ahead.pop() else {
                return Ok(());
            };
            for (name, inner) in folder.entries()? {
                let path = format!("{path}{name}");
                match inner {
                    Some(inner) if leads_to_wanted(&path) => ahead.push((path + "/", inner)),
                    Some(_) => {}
                    None => self.add(&path),
                }
            }
            if ahead.len() > FOLDERS || self.drivers.len() > Contents::DRIVERS {
                break;
            }
        }
        Err(io::Error::other("there are too many"))
    }
}

fn within(path: &str, folder: &str) -> bool {
    (path.strip_prefix(folder)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A vendor's own drivers lie beside `kernel`, as in `updates` or `extra`.
fn is_wanted(path: &str) -> bool {
    match path.strip_prefix("kernel/drivers/") {
        Some(path) => {
            WANTED.iter().any(|it| within(path, it)) && !UNWANTED.iter().any(|it| within(path, it))
        }
        None => !within(path, "kernel") && !within(path, "build") && !within(path, "source"),
    }
}

fn leads_to_wanted(folder: &str) -> bool {
    let is_below = |wanted| within(&format!("kernel/drivers/{wanted}"), folder);
    is_wanted(folder) || WANTED.into_iter().any(is_below)
}

/// The name by which the kernel knows the module in a file, whatever its compression.
fn module(path: &str) -> Option<String> {
    let (name, ending) = path.rsplit('/').next()?.rsplit_once(".ko")?;
    let is_module = ending.is_empty() || ending.starts_with('.');
    is_module.then(|| printable(&name.replace('-', "_"), Contents::NAME_CHARS))
}
