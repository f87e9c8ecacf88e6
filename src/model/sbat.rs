//! SBAT, by which shim revokes loaders. A loader lists its components, each
//! with a generation. A level lists the least generation that may still start.

use super::{Arch, Blob, Contents, Digest, Image, Loader, Name, printable};
use bytes::Bytes;
use object::{Object, ObjectSection, read::pe::PeFile64};
use std::{collections::BTreeMap, io};

pub(crate) type Generations = BTreeMap<String, u32>;

/// Reads lines that start `component,generation`, up to the first NUL.
pub fn parse(csv: &[u8]) -> Generations {
    let text = String::from_utf8_lossy(csv.split(|byte| *byte == 0).next().unwrap_or_default());
    let entries = text.lines().filter_map(|line| {
        let mut fields = line.trim_start_matches('\u{feff}').split(',');
        let component = printable(fields.next()?, Contents::NAME_CHARS);
        Some((component, fields.next()?.trim().parse().ok()?))
    });
    entries.take(Contents::LISTED).collect()
}

fn section<'a>(program: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let program = PeFile64::parse(program).ok()?;
    program.section_by_name(name)?.data().ok()
}

/// Empty for a program that has no SBAT section.
pub fn of_loader(program: &[u8]) -> Generations {
    section(program, ".sbat").map(parse).unwrap_or_default()
}

/// The level that a shim sets by itself. Its section holds a version, the
/// offsets of that level and of an opt-in one, and then the two.
pub(crate) fn level_of_shim(shim: &[u8]) -> Option<Generations> {
    let levels = section(shim, ".sbatlevel")?.strip_prefix(&[0; 4])?;
    let automatic = u32::from_le_bytes(*levels.first_chunk()?);
    levels.get(automatic as usize..).map(parse)
}

/// The level that the site's shim for each architecture leaves in a machine.
#[derive(Clone, Debug, Default)]
pub struct ShimLevels(pub BTreeMap<Arch, Generations>);

impl ShimLevels {
    pub fn shims(images: &BTreeMap<Name, Image>) -> impl Iterator<Item = (Arch, Blob)> {
        let shims = [
            (Arch::Amd64, Loader::ShimAmd64),
            (Arch::Arm64, Loader::ShimArm64),
        ];
        shims.into_iter().filter_map(|(arch, shim)| {
            Some((arch, *images.get(Image::LOADERS)?.files.get(shim.as_str())?))
        })
    }

    /// A shim that cannot be read has no known level.
    pub fn read(
        images: &BTreeMap<Name, Image>,
        read: impl Fn(Digest) -> io::Result<Bytes>,
    ) -> Self {
        let level =
            |(arch, shim): (_, Blob)| Some((arch, level_of_shim(&read(shim.sha256).ok()?)?));
        Self(Self::shims(images).filter_map(level).collect())
    }
}
