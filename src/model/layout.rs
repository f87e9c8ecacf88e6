//! A `[layout.NAME]` table: what becomes of each of a node's disks.

mod assign;
mod granted;
mod guard;
mod mark;
#[cfg(test)]
mod tests;

pub use assign::{LayoutError, Share};
pub use guard::{DiskGuard, Kept, LaidOut};
pub use mark::{RecoveryKey, VolumeMark};

use super::{
    DiskHints, Name, NodeSpec, Problem, Profile, Secret, SecretRef, Site, Size, word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What becomes of each of a node's disks. A disk that it does not choose is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Where the image goes.
    pub root: RootVolume,
    /// Data volumes, by name: up to 12 letters, digits and hyphens.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = {
        "key": "volume",
        "fix": r#"write each like volume.data = { disks = { count = "all" }, raid = 10, mount = "/srv" }"#,
    }))]
    pub volumes: BTreeMap<Name, DataVolume>,
    /// A disk that meets any of these is never written or erased.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<DiskHints>,
}

/// Where a layout puts the image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RootVolume {
    /// Its disks. Without hints, it is the only disk that fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disks: Option<DiskHints>,
    /// 1 mirrors the whole system, so that the machine starts from any of the disks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-file" = { "fix": "write raid = 1, without quotes" }))]
    pub raid: Option<u8>,
    /// What the root file system holds. Without it, all of the disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// Makes it a logical volume, in a group `vg_root` that fills the disk.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("x-file" = { "default": false }))]
    pub lvm: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypt: Option<Encrypt>,
}

/// A volume beside the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DataVolume {
    /// Whole disks of its own. Without them, it takes room that the root's `size` leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disks: Option<DiskHints>,
    /// The RAID level: 0, 1, 5, 6 or 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-file" = { "fix": "write 0, 1, 5, 6 or 10, without quotes" }))]
    pub raid: Option<u8>,
    /// What it holds. Without it, all that there is room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// Makes it a logical volume, in a group `vg_NAME` that fills its disks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("x-file" = { "default": false }))]
    pub lvm: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypt: Option<Encrypt>,
    /// It is `ext4` for a volume with a `mount`. A volume with neither gets none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Filesystem>,
    /// A folder that the image lacks, or that is empty there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    /// It is made once. Later installs mount it as it is, and no erase touches it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("x-file" = { "default": false }))]
    pub preserve: bool,
}

word_enum!(Filesystem, "a file system" {
    Ext4 = "ext4",
    Xfs = "xfs",
});

word_enum!(Unlock, "a way to unlock" {
    /// The machine's TPM 2.0 unlocks it at boot, and the region keeps a recovery key.
    Tpm = "tpm",
});

/// Encrypts it with LUKS 2: `"tpm"`, or `{ secret = "NAME" }` for the secret that is its passphrase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Encrypt {
    By(Unlock),
    With(SecretRef),
}

impl Encrypt {
    pub const TPM: Self = Self::By(Unlock::Tpm);

    /// The text is not quoted, since it may be a passphrase.
    pub(crate) fn respell(text: &str) -> Result<String, Problem> {
        let fix = r#"write "tpm", or { secret = "NAME" } and give the passphrase to `rackctl secret set NAME`"#;
        let read = text.parse::<Unlock>().map(|it| it.to_string());
        read.map_err(|_| Problem::new(&[], "this is not a way to encrypt", fix))
    }

    pub fn secret(&self) -> Option<&Name> {
        match self {
            Self::By(_) => None,
            Self::With(named) => Some(&named.secret),
        }
    }
}

/// Well within what cryptsetup and systemd read at a prompt.
const PASSPHRASE_BYTES: usize = 255;

#[derive(Debug, thiserror::Error)]
#[error(
    "nobody could type the secret {0} to unlock the root; \
     set it to one line of 1 to {PASSPHRASE_BYTES} bytes, without control characters"
)]
pub struct Untypable(Name);

impl Layout {
    /// What the root is called, among the volumes.
    pub const ROOT: &str = "root";
    /// Beside the root. A GPT has room for each, and for the image's partitions.
    pub const VOLUMES: usize = 16;
    /// The fate of a disk that the root has left.
    pub(crate) const CLEARED: &str = "cleared, since it holds the old root";

    /// Every volume, the root first.
    pub fn all(&self) -> Vec<(Name, DataVolume)> {
        let root = self.root.clone();
        let root = DataVolume {
            disks: Some(root.disks.unwrap_or_default()),
            raid: root.raid,
            size: root.size,
            lvm: root.lvm,
            encrypt: root.encrypt,
            ..DataVolume::default()
        };
        let root = std::iter::once((Name::fixed(Self::ROOT), root));
        root.chain(self.volumes.clone()).collect()
    }

    fn encryption(&self) -> impl Iterator<Item = &Encrypt> {
        let volumes = self.volumes.values().flat_map(|it| &it.encrypt);
        self.root.encrypt.iter().chain(volumes)
    }

    pub fn is_encrypted(&self) -> bool {
        self.encryption().next().is_some()
    }

    pub(crate) fn needs_tpm(&self) -> bool {
        self.encryption().any(|it| *it == Encrypt::TPM)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Name> {
        self.encryption().filter_map(Encrypt::secret)
    }

    /// Somebody must type the root's secret at each boot.
    pub fn check_root_secret(&self, secrets: &BTreeMap<Name, Secret>) -> Result<(), Untypable> {
        let name = self.root.encrypt.as_ref().and_then(Encrypt::secret);
        let is_typable = |text: &str| {
            (1..=PASSPHRASE_BYTES).contains(&text.len()) && !text.contains(char::is_control)
        };
        match name.and_then(|it| secrets.get_key_value(it)) {
            Some((name, secret)) if !is_typable(secret.expose()) => Err(Untypable(name.clone())),
            _ => Ok(()),
        }
    }

    /// Why Ignition could not make it, and the fix.
    pub(crate) fn beyond_ignition(&self) -> Option<(&'static str, &'static str)> {
        let is_the_systems = |name: &Name| {
            let number = name.as_str().strip_prefix("esp-");
            ["boot", "md-boot", "md-root"].contains(&name.as_str())
                || number.is_some_and(|it| it.parse::<u16>().is_ok())
        };
        Some(if self.root.lvm || self.volumes.values().any(|it| it.lvm) {
            (
                "has lvm, which Ignition cannot make",
                "use raid in place of lvm",
            )
        } else if self.root.encrypt.iter().any(|it| it.secret().is_some()) {
            (
                "encrypts the root with a secret, and an Ignition system unlocks its root only by Clevis",
                "use encrypt = \"tpm\"",
            )
        } else if self.volumes.keys().any(is_the_systems) {
            (
                "has a volume called boot, md-boot, md-root or esp-N, as an Ignition system calls its own",
                "rename the volume",
            )
        } else {
            return None;
        })
    }
}

impl DataVolume {
    pub fn filesystem(&self) -> Option<Filesystem> {
        (self.filesystem).or(self.mount.as_ref().map(|_| Filesystem::Ext4))
    }

    /// The fewest disks that make its RAID level, if there is such a level.
    pub(crate) fn fewest_disks(&self) -> Option<usize> {
        match self.raid {
            None => Some(1),
            Some(0 | 1) => Some(2),
            Some(5) => Some(3),
            Some(6 | 10) => Some(4),
            Some(_) => None,
        }
    }

    /// Whether it can lie on more than one disk.
    pub(crate) fn spans(&self) -> bool {
        self.raid.is_some() || (self.lvm && self.encrypt.is_none())
    }

    /// How many of `count` equal disks hold data, in halves of a disk.
    pub fn data_halves(&self, count: u64) -> u64 {
        match self.raid {
            Some(1) => 2,
            Some(5) => 2 * count.saturating_sub(1),
            Some(6) => 2 * count.saturating_sub(2),
            Some(10) => count,
            _ => 2 * count,
        }
    }

    /// Such as "volume vms (RAID 10, xfs on /srv)".
    pub fn describe(&self, name: &Name) -> String {
        let filesystem = self.filesystem().map(|kind| match &self.mount {
            Some(mount) => format!("{kind} on {mount}"),
            None => kind.to_string(),
        });
        let traits = [
            self.raid.map(|level| format!("RAID {level}")),
            self.encrypt.as_ref().map(|_| "encrypted".to_owned()),
            self.lvm.then(|| "LVM".to_owned()),
            self.size.map(|size| size.to_string()),
            filesystem,
        ];
        let traits: Vec<_> = traits.into_iter().flatten().collect();
        match traits.is_empty() {
            true => called(name),
            false => format!("{} ({})", called(name), traits.join(", ")),
        }
    }
}

/// "the root", or "volume NAME".
fn called(volume: &Name) -> String {
    match volume.as_str() {
        Layout::ROOT => "the root".to_owned(),
        name => format!("volume {name}"),
    }
}

/// Where a disk image goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage<'a> {
    Disk(DiskHints),
    Layout(&'a Name),
}

impl Site {
    /// `disk` and `layout` as the node, its role and the profile have them, in that order.
    fn storage_keys<'a>(
        &'a self,
        spec: &'a NodeSpec,
        profile: Option<&'a Profile>,
    ) -> impl Iterator<Item = (Option<&'a DiskHints>, Option<&'a Name>)> {
        let role = (self.role_of(spec)).map(|it| (it.disk.as_ref(), it.layout.as_ref()));
        let profile = profile.map(|it| (it.disk.as_ref(), it.layout.as_ref()));
        let own = (spec.disk.as_deref(), spec.layout.as_ref());
        std::iter::once(own).chain(role).chain(profile)
    }

    /// The first of the node, its role and the profile to have `disk` or `layout` decides.
    pub fn storage<'a>(&'a self, spec: &'a NodeSpec, profile: Option<&'a Profile>) -> Storage<'a> {
        let mut keys = self.storage_keys(spec, profile);
        let first = keys.find_map(|(disk, layout)| {
            (layout.map(Storage::Layout)).or_else(|| disk.cloned().map(Storage::Disk))
        });
        first.unwrap_or_else(|| Storage::Disk(DiskHints::default()))
    }

    /// The layout that a disk image would get, if the site has it.
    pub fn layout_for<'a>(
        &'a self,
        spec: &'a NodeSpec,
        profile: Option<&'a Profile>,
    ) -> Option<(&'a Name, &'a Layout)> {
        if self.layouts.is_empty() {
            return None;
        }
        match self.storage(spec, profile) {
            Storage::Layout(name) => self.layouts.get_key_value(name),
            Storage::Disk(_) => None,
        }
    }

    /// What the node is deployed with when no profile is named.
    pub fn default_profile(&self, node: &super::Node) -> Option<&Profile> {
        self.profiles.get(self.profile_for(node)?)
    }
}
