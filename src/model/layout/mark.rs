//! How a volume is known again: by the name of its partitions, which an operator
//! copies along with the table when a disk of an array is replaced.

use super::DataVolume;
use crate::{Digest, Disk, Id, Layout, Name, Problem, Secret, serde_as_text, text_schema};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// One making of one volume. Its text fits the 36 characters of a GPT's name,
/// and has no colon, which Ignition refuses there.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display(
    "rackd_{volume}_{}{disks:02x}{}",
    hex::encode(recipe),
    hex::encode(random)
)]
pub struct VolumeMark {
    pub volume: Name,
    /// Follows from the settings that a later install must share to mount it.
    recipe: [u8; 2],
    /// How many it was made on.
    pub(super) disks: u8,
    random: [u8; 5],
}

impl VolumeMark {
    pub fn new(volume: Name, spec: &DataVolume, disks: usize) -> Self {
        let [a, b, c, d, e, ..] = Id::random().0;
        Self {
            volume,
            recipe: recipe(spec),
            disks: disks.try_into().unwrap_or(u8::MAX),
            random: [a, b, c, d, e],
        }
    }

    pub(super) fn was_made_as(&self, spec: &DataVolume) -> bool {
        self.recipe == recipe(spec)
    }

    /// The UUID of one of its layers, such as `luks`. An install that preserves the
    /// volume therefore knows them all without assembling it.
    pub fn uuid(&self, layer: &str) -> String {
        let digits = Digest::of(format!("{self} {layer}").as_bytes()).to_string();
        let part = |start: usize, length: usize| &digits[start..start + length];
        let (a, b, c, d, e) = (
            part(0, 8),
            part(8, 4),
            part(12, 3),
            part(15, 3),
            part(18, 12),
        );
        format!("{a}-{b}-4{c}-8{d}-{e}")
    }
}

/// Disks keep this for years, so the text must never change.
fn recipe(spec: &DataVolume) -> [u8; 2] {
    let raid = spec.raid.map_or(String::new(), |level| level.to_string());
    let key = (spec.encrypt.as_ref()).map_or("", |it| it.secret().map_or("tpm", |_| "secret"));
    let filesystem = spec.filesystem().map_or("", |it| it.as_str());
    let text = format!("{raid},{},{key},{filesystem}", spec.lvm);
    let [a, b, ..] = Digest::of(text.as_bytes()).0;
    [a, b]
}

impl FromStr for VolumeMark {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let read = || {
            let (volume, digits) = text.strip_prefix("rackd_")?.split_once('_')?;
            let mut bytes = [0; 8];
            hex::decode_to_slice(digits, &mut bytes).ok()?;
            let [a, b, disks, random @ ..] = bytes;
            Some(Self {
                volume: volume.parse().ok()?,
                recipe: [a, b],
                disks,
                random,
            })
        };
        let fix = "write rackd_VOLUME_ and 16 hex digits";
        read().ok_or_else(|| Problem::invalid(text, "the name of a volume's partition", fix))
    }
}

serde_as_text!(VolumeMark);
text_schema!(
    VolumeMark,
    "The name of a partition that a layout made: `rackd_VOLUME_` and 16 hex digits."
);

impl Disk {
    /// The volume that has the whole disk to itself. Boot code says nothing here, since
    /// `grub-install` puts it on any disk that it is given.
    pub fn data_volume(&self) -> Option<&VolumeMark> {
        self.volumes.first().filter(|_| !self.has_root())
    }

    fn has_root(&self) -> bool {
        (self.volumes.iter()).any(|mark| mark.volume.as_str() == Layout::ROOT)
    }

    /// Whether it holds a layout's root, and is neither one of `chosen` nor a second path to one.
    pub(crate) fn is_root_beside(&self, chosen: &[&Disk]) -> bool {
        let is_twin = |it: &Disk| {
            self.own_serial().is_some()
                && (&it.serial, it.fingerprint) == (&self.serial, self.fingerprint)
        };
        self.has_root() && !chosen.iter().any(|it| it.path == self.path || is_twin(it))
    }
}

/// Opens a volume whose TPM is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryKey {
    pub mark: VolumeMark,
    pub key: Secret,
}

impl RecoveryKey {
    /// 128 random bits, in groups that a person can type at a console.
    pub fn new(mark: VolumeMark) -> Self {
        let groups: Vec<_> = Id::random().0.chunks(2).map(hex::encode).collect();
        let key = Secret::new(groups.join("-"));
        Self { mark, key }
    }
}
