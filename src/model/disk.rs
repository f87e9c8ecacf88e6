//! Choosing a disk, and describing it.

use super::{Disk, DiskGuard, Size, word_enum};
use derive_more::Display;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use wildmatch::WildMatch;

word_enum!(
    /// How to choose among several disks that fit.
    Pick, "a rule to choose by" {
    Smallest = "smallest",
    Largest = "largest",
});

word_enum!(Every, "a count of disks" {
    /// Every disk that fits, and that nothing else has taken.
    All = "all",
});

/// In a layout: how many disks, as a number or `"all"`. Without it, exactly one must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum DiskCount {
    Exactly(u16),
    Every(Every),
}

impl DiskCount {
    pub(crate) const ALL: Self = Self::Every(Every::All);

    pub(crate) fn respell(text: &str) -> Result<String, super::Problem> {
        let fix = r#"write a number without quotes, or "all""#;
        let read = text.parse::<Every>().map(|it| it.to_string());
        read.map_err(|_| super::Problem::invalid(text, "a count of disks", fix))
    }
}

/// Which disks are meant. A disk must meet every hint given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-file" = {
    "order": ["blank", "max_size", "min_size", "model", "path", "pick", "rotational", "serial", "wwn", "count"],
    "fix": r#"write it like { min_size = "100GiB", rotational = false }"#,
}))]
#[derive(Display)]
// As the site file spells it.
#[display("{}", super::keys::in_one_line(self))]
pub struct DiskHints {
    /// Its serial number.
    pub serial: Option<String>,
    /// Its World Wide Name.
    pub wwn: Option<String>,
    /// The least that it holds.
    pub min_size: Option<Size>,
    /// The most that it holds.
    pub max_size: Option<Size>,
    /// True for a spinning disk, false for a solid-state one.
    pub rotational: Option<bool>,
    pub pick: Option<Pick>,
    /// Its model, where `*` stands for any text and `?` for one character.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Its name in `/dev/disk/by-path`, with `*` and `?` likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// True for one that is blank, or holds only what rackd installed on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blank: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<DiskCount>,
}

/// Each has all of the machine's disks, for the operator to choose from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskChoiceError {
    #[error("no disk fits the hints and holds the image's {}; {}", crate::BinaryBytes(*.0), advice(.1))]
    NoneFits(u64, Vec<Disk>),
    #[error("{} disks fit, and nothing chooses among them; {}", .0, advice(.1))]
    SeveralFit(usize, Vec<Disk>),
    #[error("{0} is {1}, and no command writes to such a disk")]
    Kept(Box<Disk>, super::Kept),
    #[error(
        "{0} holds the root of an earlier install, which could be started in place of the new one; \
         take it out, or erase it first with `rackctl node release --erase`"
    )]
    OldRoot(Box<Disk>),
}

fn advice(disks: &[Disk]) -> String {
    let disks = list(disks);
    format!("set `disk` on the node or the profile. It has {disks}")
}

impl DiskHints {
    /// The one disk that fits, holds `needed` bytes, and is not kept.
    pub fn choose<'a>(
        &self,
        disks: &'a [Disk],
        needed: u64,
        guard: &DiskGuard,
    ) -> Result<&'a Disk, DiskChoiceError> {
        let mut fitting: Vec<&Disk> = disks
            .iter()
            .filter(|disk| self.admits(disk, disks, guard) && disk.size_bytes >= needed)
            .collect();
        let kept = fitting.iter().find_map(|it| Some((*it, guard.keeps(it)?)));
        fitting.retain(|disk| guard.keeps(disk).is_none());
        if let Some((disk, why)) = kept.filter(|_| fitting.is_empty()) {
            return Err(DiskChoiceError::Kept(disk.clone().into(), why));
        }
        let best = match self.pick {
            Some(Pick::Smallest) => fitting.iter().map(|disk| disk.size_bytes).min(),
            Some(Pick::Largest) => fitting.iter().map(|disk| disk.size_bytes).max(),
            None => None,
        };
        fitting.retain(|disk| best.is_none_or(|size| disk.size_bytes == size));
        match fitting[..] {
            [disk] => Ok(disk),
            [] => Err(DiskChoiceError::NoneFits(needed, disks.to_vec())),
            _ => Err(DiskChoiceError::SeveralFit(fitting.len(), disks.to_vec())),
        }
    }

    /// Why no disk could ever meet them.
    pub fn fault(&self) -> Option<&'static str> {
        if matches!((self.min_size, self.max_size), (Some(least), Some(most)) if least > most) {
            return Some("min_size is more than max_size");
        }
        let odd = |text: &String| text.is_empty() || *text != super::printable(text, 128);
        if self.model.iter().chain(&self.path).any(odd) {
            return Some("no disk reports such a model or path");
        }
        if self.path_pattern().is_some_and(|it| it.contains('/')) {
            return Some(
                "path is a name in /dev/disk/by-path, since /dev/sda may be another disk in the next boot",
            );
        }
        if self.count == Some(DiskCount::Exactly(0)) {
            return Some("a count is at least 1");
        }
        let names_nothing = self.serial.iter().chain(&self.wwn).any(odd);
        names_nothing.then_some("no disk reports such a serial number or WWN")
    }

    /// Whether they name this very disk, and do not just describe it.
    pub fn names(&self, disk: &Disk) -> bool {
        self.describes(disk)
            && (self.wwn.is_some() || (self.serial.is_some() && disk.own_serial().is_some()))
    }

    /// A removable disk is chosen only by name.
    pub(crate) fn admits(&self, disk: &Disk, all: &[Disk], guard: &DiskGuard) -> bool {
        let named = self.serial.is_some() || self.wwn.is_some();
        let is_spare = || disk.blank || guard.is_own(disk, all);
        self.describes(disk)
            && self.blank.is_none_or(|wanted| wanted == is_spare())
            && (named || !disk.removable)
    }

    /// For `keep`. An old agent reports no path, and such a disk may have any.
    pub(crate) fn may_describe(&self, disk: &Disk) -> bool {
        let path = self.path.clone().filter(|_| disk.by_path.is_some());
        Self {
            path,
            ..self.clone()
        }
        .describes(disk)
    }

    fn path_pattern(&self) -> Option<&str> {
        let path = self.path.as_deref()?;
        Some(path.strip_prefix("/dev/disk/by-path/").unwrap_or(path))
    }

    /// By what the disk is, whatever it holds.
    fn describes(&self, disk: &Disk) -> bool {
        let like = |pattern: Option<&str>, text: Option<&str>| {
            pattern.is_none_or(|it| text.is_some_and(|text| WildMatch::new(it).matches(text)))
        };
        let path = disk.by_path.as_deref();
        let same_wwn = |wwn| disk.wwn.as_deref().map(bare_wwn) == Some(bare_wwn(wwn));
        (self.serial.is_none() || self.serial == disk.serial)
            && self.wwn.as_deref().is_none_or(same_wwn)
            && self.min_size.is_none_or(|size| disk.size_bytes >= size.0)
            && self.max_size.is_none_or(|size| disk.size_bytes <= size.0)
            && self.rotational.is_none_or(|it| disk.rotational == it)
            && like(self.model.as_deref(), disk.model.as_deref())
            && (like(self.path_pattern(), path)
                || like(self.path_pattern(), path.and_then(short_path)))
    }
}

/// udev also names an ATA disk by its port alone: `…-ata-1` beside `…-ata-1.0`.
fn short_path(path: &str) -> Option<&str> {
    let port = path.rfind("-ata-")?;
    Some(&path[..port + path[port..].find('.')?])
}

/// Tools print one WWN as `0x5000…`, `naa.5000…` or `eui.…`, in either case.
fn bare_wwn(text: &str) -> String {
    let text = text.to_ascii_lowercase().replace([':', '-'], "");
    let mut rest = text.as_str();
    for prefix in ["wwn", "0x", "naa.", "eui."] {
        rest = rest.strip_prefix(prefix).unwrap_or(rest);
    }
    rest.to_owned()
}

pub(crate) fn list<'a>(disks: impl IntoIterator<Item = &'a Disk>) -> String {
    match disks.into_iter().join("; ") {
        none if none.is_empty() => "no disks".to_owned(),
        listed => listed,
    }
}

impl Disk {
    /// Which drive it is, whatever it holds.
    pub fn identity(&self) -> String {
        format!("{} ({})", self.path, self.particulars())
    }

    fn particulars(&self) -> String {
        let mut all = vec![crate::BinaryBytes(self.size_bytes).to_string()];
        let (model, serial, wwn) = (&self.model, &self.serial, &self.wwn);
        for (label, text) in [("", model), ("serial ", serial), ("WWN ", wwn)] {
            all.extend(text.iter().map(|text| format!("{label}{text}")));
        }
        all.join(", ")
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.path, self.particulars())?;
        if let Some(mark) = self.data_volume().filter(|_| !self.installer_ran) {
            return write!(f, ", holds volume {})", mark.volume);
        }
        f.write_str(match (self.blank, self.bootable) {
            _ if self.installer_ran => ", holds whatever an installer has left there)",
            (true, _) => ", blank)",
            (false, true) => ", holds an OS)",
            (false, false) => ", holds data)",
        })
    }
}

word_enum!(Erase, "a way to erase" {
    /// Clears the partition table and each file system's signature, and discards the rest.
    Quick = "quick",
    /// Makes every byte read as zero.
    Full = "full",
    /// Has the drive erase itself, by NVMe's or ATA's own command. It fails on any other.
    Secure = "secure",
});
