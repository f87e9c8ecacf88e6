//! What `image add` found inside a disk image. Whatever is absent is not known,
//! and refuses nothing.

use super::{ConfigKind, Firmware, Generations, printable, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

word_enum!(
    /// Whether an image can be configured by cloud-init, or by Ignition.
    Support, "a state of support" {
    Ready = "ready",
    /// The image does not have the program.
    Absent = "absent",
    /// The image has turned the program off.
    Disabled = "disabled",
    /// The agent could write the configuration nowhere that the program reads.
    NoPlace = "no_place",
});

word_enum!(
    /// What an initramfs can assemble a root from.
    Assembly, "a kind of root" {
    Mirror = "mirror",
    Lvm = "lvm",
});

/// What was found inside a disk image. A field that is null or empty is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Contents {
    /// As its `os-release` names it.
    pub os: Option<String>,
    /// The firmware modes that can start it.
    pub boot_modes: Option<BTreeSet<Firmware>>,
    /// The sector size that its partition table is made for.
    pub sector_bytes: Option<u32>,
    pub cloud_init: Option<Support>,
    pub ignition: Option<Support>,
    /// The versions of its kernels.
    pub kernels: BTreeSet<String>,
    /// The network and storage drivers of those kernels, as modules or built in.
    pub drivers: BTreeSet<String>,
    /// What the initramfs of each of those kernels is known to assemble.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub assembles: BTreeSet<Assembly>,
    /// The loaders on its EFI system partition.
    pub loaders: Vec<EfiLoader>,
    /// The parts that could not be read, and why.
    pub unread: Vec<String>,
}

/// A boot loader on an image's EFI system partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EfiLoader {
    /// Such as `EFI/debian/grubx64.efi`.
    pub path: String,
    /// The generation of each component in its SBAT section.
    pub sbat: Generations,
}

impl Contents {
    /// Every rack keeps every image's record in memory, so each list has a limit.
    /// A distribution's kernel has about a fifth of this many.
    pub const DRIVERS: usize = 4096;
    /// Of kernels, of loaders, of a loader's components, and of unread parts.
    pub const LISTED: usize = 32;
    pub const NAME_CHARS: usize = 64;
    pub const TEXT_CHARS: usize = 256;

    pub fn support(&self, kind: ConfigKind) -> Option<Support> {
        match kind {
            ConfigKind::CloudInit => self.cloud_init,
            ConfigKind::Ignition => self.ignition,
            ConfigKind::Other => None,
        }
    }

    /// Whether its lists are within their limits, and its text short and printable.
    pub fn is_sound(&self) -> bool {
        let loaders = || self.loaders.iter();
        let lengths = [self.kernels.len(), self.loaders.len(), self.unread.len()];
        let mut lengths = lengths.into_iter().chain(loaders().map(|it| it.sbat.len()));
        let components = loaders().flat_map(|it| it.sbat.keys());
        let mut names = self.kernels.iter().chain(&self.drivers).chain(components);
        let paths = loaders().map(|it| &it.path);
        let mut texts = self.os.iter().chain(&self.unread).chain(paths);
        self.drivers.len() <= Self::DRIVERS
            && lengths.all(|length| length <= Self::LISTED)
            && names.all(|name| *name == printable(name, Self::NAME_CHARS))
            && texts.all(|text| *text == printable(text, Self::TEXT_CHARS))
    }

    /// Why a profile with this kind of configuration cannot use the image, and the fix.
    pub(super) fn misfit(&self, kind: ConfigKind) -> Option<(&'static str, &'static str)> {
        let ready = |kind| self.support(kind) == Some(Support::Ready);
        Some(match (kind, self.support(kind)?) {
            (ConfigKind::Other, _) | (_, Support::Ready) => return None,
            (ConfigKind::CloudInit, _) if ready(ConfigKind::Ignition) => (
                "is configured by Ignition, not cloud-init",
                "use ignition in place of cloud_init, or a cloud image",
            ),
            (ConfigKind::Ignition, _) if ready(ConfigKind::CloudInit) => (
                "is configured by cloud-init, not Ignition",
                "use cloud_init in place of ignition, or Fedora CoreOS or Flatcar",
            ),
            (ConfigKind::CloudInit, Support::Absent) => (
                "has no cloud-init",
                "use a cloud image, or remove cloud_init",
            ),
            (ConfigKind::CloudInit, Support::Disabled) => (
                "has cloud-init turned off",
                "remove /etc/cloud/cloud-init.disabled from the image, or remove cloud_init",
            ),
            (ConfigKind::CloudInit, Support::NoPlace) => (
                "has no place for a cloud-init seed",
                "use an image that keeps /etc and /var on ext4, XFS or Btrfs without encryption, \
                 or remove cloud_init",
            ),
            (ConfigKind::Ignition, Support::Absent | Support::Disabled) => (
                "has no Ignition",
                "use Fedora CoreOS or Flatcar, or remove ignition",
            ),
            (ConfigKind::Ignition, Support::NoPlace) => (
                "has no place for an Ignition config",
                "use an image with a file system labelled boot or OEM, or remove ignition",
            ),
        })
    }
}
