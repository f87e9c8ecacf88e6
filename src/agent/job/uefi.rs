//! Gives the firmware a boot entry for the installed system, behind the one that
//! boots from the network. The structures are the UEFI specification's load
//! options (section 3.1.3) and device paths (section 10.3).

use super::volume::{self, Access, Volume};
use anyhow::{Context, Result, bail, ensure};
use rackd_disk::{Partition, Role, Scheme};
use rackd_model::Arch;
use std::{
    fs, io,
    path::{Path, PathBuf},
};

const EFIVARS: &str = "/sys/firmware/efi/efivars";
const GLOBAL: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and visible both at boot and at run time.
const LASTING: [u8; 4] = [7, 0, 0, 0];
const ACTIVE: [u8; 4] = [1, 0, 0, 0];
/// Ends the name of our entry, so that the next installation takes it over.
const MARK: &str = " (rackd)";

/// A device path's nodes, by type and subtype.
const HARD_DRIVE: [u8; 2] = [4, 1];
const FILE: [u8; 2] = [4, 4];
const END: [u8; 2] = [0x7f, 0xff];
/// MAC, IPv4, IPv6 and URI.
const NETWORK: [[u8; 2]; 4] = [[3, 11], [3, 12], [3, 13], [3, 24]];

pub struct Loader {
    pub(super) partition: Partition,
    path: String,
}

impl Loader {
    /// A vendor's own folder is preferred: the default loader of many images
    /// adds an entry itself, and puts it before the network.
    pub fn find(volumes: &[Volume<'_>], arch: Arch) -> Result<Self> {
        let suffix = match arch {
            Arch::Amd64 => "x64",
            Arch::Arm64 => "aa64",
        };
        for volume in volumes.iter().filter(|it| it.partition.role == Role::Esp) {
            let tree = volume.mount(Access::Read, "")?;
            let mut vendors = tree.names("/EFI");
            vendors.retain(|name| !name.eq_ignore_ascii_case("boot"));
            let own = ["shim", "grub", "systemd-boot"].iter().flat_map(|program| {
                let path = move |vendor| format!("/EFI/{vendor}/{program}{suffix}.efi");
                vendors.iter().map(path)
            });
            let default = format!("/EFI/BOOT/BOOT{}.EFI", suffix.to_uppercase());
            if let Some(path) = own.chain([default]).find(|path| tree.has(path)) {
                return Ok(Self {
                    partition: volume.partition.clone(),
                    path: path.replace('/', "\\"),
                });
            }
        }
        bail!("the image's EFI system partition has no loader for {arch}")
    }

    /// Gives each of the `copies` of its partition an entry. The variables are writable
    /// only for as long as this takes.
    pub(crate) fn register(
        &self,
        label: &str,
        copies: &[&Partition],
        sector_bytes: u64,
    ) -> Result<()> {
        let paths = copies.iter().map(|it| self.device_path(it, sector_bytes));
        let paths: Vec<_> = paths.collect();
        let folder = Path::new(EFIVARS);
        let remount = |flags| volume::mount(folder, folder, "", libc::MS_REMOUNT | flags, "");
        remount(0).context("the firmware's variables cannot be written")?;
        let added = Variables(folder).add(label, &paths);
        remount(libc::MS_RDONLY).ok();
        added
    }

    /// The short form, which firmware completes by searching its disks.
    fn device_path(&self, partition: &Partition, sector_bytes: u64) -> Vec<u8> {
        let bytes = &partition.bytes;
        let mut drive = partition.number.to_le_bytes().to_vec();
        drive.extend((bytes.start / sector_bytes).to_le_bytes());
        drive.extend(((bytes.end - bytes.start) / sector_bytes).to_le_bytes());
        drive.extend(match &partition.scheme {
            Scheme::Gpt { guid, .. } => [&guid[..], &[2, 2]].concat(),
            Scheme::Mbr { signature } => [&signature[..], &[0; 12], &[1, 1]].concat(),
        });
        let file = node(FILE, &utf16(&self.path));
        [node(HARD_DRIVE, &drive), file, node(END, &[])].concat()
    }
}

fn node(kind: [u8; 2], data: &[u8]) -> Vec<u8> {
    [&kind, &(data.len() as u16 + 4).to_le_bytes(), data].concat()
}

fn utf16(text: &str) -> Vec<u8> {
    let units = text.encode_utf16().chain([0]);
    units.flat_map(u16::to_le_bytes).collect()
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u16> {
    let pairs = bytes.chunks_exact(2);
    pairs.map(|pair| u16::from_le_bytes([pair[0], pair[1]]))
}

pub struct LoadOption {
    name: String,
    path: Vec<u8>,
}

impl LoadOption {
    pub fn encode(&self) -> Vec<u8> {
        let length = (self.path.len() as u16).to_le_bytes();
        [&ACTIVE[..], &length, &utf16(&self.name), &self.path].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let length = words(bytes.get(4..)?).next()?;
        let name: Vec<u16> = words(&bytes[6..]).take_while(|it| *it != 0).collect();
        let path = bytes.get(8 + 2 * name.len()..)?.get(..length.into())?;
        Some(Self {
            name: String::from_utf16_lossy(&name),
            path: path.to_vec(),
        })
    }

    pub fn has(&self, kinds: &[[u8; 2]]) -> bool {
        let mut rest = &self.path[..];
        while let [kind, subtype, low, high, ..] = *rest {
            if kinds.contains(&[kind, subtype]) {
                return true;
            }
            let length = u16::from_le_bytes([low, high]).max(4);
            rest = rest.get(length.into()..).unwrap_or_default();
        }
        false
    }
}

struct Variables<'a>(&'a Path);

impl Variables<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}-{GLOBAL}"))
    }

    /// Empty if there is none. Four bytes of attributes come before a value.
    fn get(&self, name: &str) -> Result<Vec<u8>> {
        match fs::read(self.path(name)) {
            Ok(bytes) => Ok(bytes.get(4..).unwrap_or_default().to_vec()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
        }
    }

    fn set(&self, name: &str, value: &[u8]) -> Result<()> {
        // The firmware's memory wears, so what is right stays.
        if self.get(name)? != value {
            let written = fs::write(self.path(name), [&LASTING, value].concat());
            written.with_context(|| format!("the firmware refuses {name}"))?;
        }
        Ok(())
    }

    fn add(&self, label: &str, paths: &[Vec<u8>]) -> Result<()> {
        let name = |number: u16| format!("Boot{number:04X}");
        let option = |number| LoadOption::decode(&self.get(&name(number)).ok()?);
        let mut order: Vec<u16> = words(&self.get("BootOrder")?).collect();
        let current = words(&self.get("BootCurrent")?).next();

        let is_ours = |it: LoadOption| paths.contains(&it.path) || it.name.ends_with(MARK);
        let old = order.iter().copied();
        let old: Vec<u16> = old.filter(|it| option(*it).is_some_and(is_ours)).collect();
        let free = |it: &u16| !order.contains(it) && !self.path(&name(*it)).exists();
        let ours = old.iter().copied().chain((0..=u16::MAX).filter(free));
        let ours: Vec<u16> = ours.take(paths.len()).collect();
        ensure!(
            ours.len() == paths.len(),
            "the firmware has no free boot entry"
        );
        for (number, path) in ours.iter().zip(paths) {
            let entry = LoadOption {
                name: format!("{label}{MARK}"),
                path: path.clone(),
            };
            self.set(&name(*number), &entry.encode())?;
        }

        // The agent came by the network, however a vendor spells that entry.
        let is_network = |number: &u16| {
            option(*number).is_some_and(|it| {
                it.has(&NETWORK) || (Some(*number) == current && !it.has(&[HARD_DRIVE, FILE]))
            })
        };
        order.retain(|it| !old.contains(it));
        let booted = current.filter(|it| is_network(it) && order.contains(it));
        // Each further network entry before ours could cost every boot a minute.
        // Without knowing which one works, all that lead must stay there.
        let leading = order.iter().copied().take_while(is_network);
        let mut front: Vec<u16> = booted.map_or_else(|| leading.collect(), |it| vec![it]);
        if front.is_empty() {
            front.extend(current.into_iter().chain(order.clone()).find(is_network));
        }
        order.retain(|it| !front.contains(it));
        let order = front.into_iter().chain(ours).chain(order);
        let order: Vec<u8> = order.flat_map(u16::to_le_bytes).collect();
        self.set("BootOrder", &order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries 0 and 1 are disks, 2 and 3 network, and 4 a vendor's own kind.
    fn order_after(order: &[u16], current: u16, installs: &[&str]) -> Vec<u16> {
        let folder = tempfile::tempdir().unwrap();
        let variables = Variables(folder.path());
        for (number, kind) in [HARD_DRIVE, HARD_DRIVE, [3, 11], [3, 24], [1, 4]]
            .iter()
            .enumerate()
        {
            let path = [node([2, 1], &[0; 8]), node(*kind, &[1]), node(END, &[])].concat();
            let name = "old".to_owned();
            let entry = LoadOption { name, path }.encode();
            variables.set(&format!("Boot000{number}"), &entry).unwrap();
        }
        let order: Vec<u8> = order.iter().flat_map(|it| it.to_le_bytes()).collect();
        variables.set("BootOrder", &order).unwrap();
        variables
            .set("BootCurrent", &current.to_le_bytes())
            .unwrap();
        for label in installs {
            variables.add(label, &[node(FILE, &utf16(label))]).unwrap();
        }
        let ours = LoadOption::decode(&variables.get("Boot0005").unwrap()).unwrap();
        assert_eq!(ours.name, format!("{} (rackd)", installs.last().unwrap()));
        words(&variables.get("BootOrder").unwrap()).collect()
    }

    #[test]
    fn the_entry_comes_after_the_network_and_before_other_disks() {
        assert_eq!(order_after(&[2, 3, 0, 1], 3, &["a"]), [3, 5, 2, 0, 1]);
        assert_eq!(order_after(&[2, 3, 0, 1], 2, &["a"]), [2, 5, 3, 0, 1]);
        assert_eq!(order_after(&[0, 2, 3, 1], 3, &["a"]), [3, 5, 0, 2, 1]);
        assert_eq!(order_after(&[0, 4, 2], 4, &["a"]), [4, 5, 0, 2]);
        // A one-time boot may leave no entry behind.
        assert_eq!(order_after(&[0, 2], 9, &["a"]), [2, 5, 0]);
        assert_eq!(order_after(&[2, 3, 0], 9, &["a"]), [2, 3, 5, 0]);
    }

    #[test]
    fn a_second_installation_takes_over_the_entry() {
        assert_eq!(order_after(&[2, 0], 2, &["long name", "b"]), [2, 5, 0]);
    }
}
