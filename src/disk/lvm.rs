//! Finds the logical volumes of LVM2 on one disk, and where their bytes lie.
//!
//! It only reads metadata, so nothing is activated and no other disk is seen.
//! The structures are those of lvm2's `lib/format_text/layout.h`.

#[cfg(test)]
mod tests;
mod text;

use super::field;
use std::{
    collections::BTreeMap,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};
use text::Section;

/// LVM counts in these on every disk.
const SECTOR: u64 = 512;
/// The label is in one of a partition's first sectors.
const LABEL_SECTORS: u64 = 4;
const AREA_MAGIC: &[u8] = b" LVM2 x[5A%r0N*>";
/// Set on a metadata area that is not kept up to date.
const IGNORED: u32 = 1;
const CHECKSUM_SEED: u32 = 0xf597_a6cf;
/// LVM's usual metadata area holds no more. A volume takes about 400 bytes.
const TEXT_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read its LVM metadata")]
    Read(#[from] io::Error),
    #[error("its LVM metadata is damaged: check {0}")]
    Damaged(&'static str),
    #[error("its LVM metadata is over {TEXT_BYTES} bytes")]
    TooLong,
}

/// Why a volume is no plain list of the disk's bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unmapped {
    #[error("is thin, striped, mirrored or cached, and rackd reads only linear volumes")]
    NotLinear,
    #[error("lies partly on another disk")]
    Elsewhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogicalVolume {
    pub group: String,
    pub name: String,
    /// The disk's bytes that make it up, in order. Each lies within a partition.
    pub pieces: Result<Vec<Range<u64>>, Unmapped>,
}

impl LogicalVolume {
    /// Its two names in fstab and on a kernel's command line.
    pub fn paths(&self) -> [String; 2] {
        let (group, name) = (&self.group, &self.name);
        let escaped = |name: &str| name.replace('-', "--");
        [
            format!("/dev/{group}/{name}"),
            format!("/dev/mapper/{}-{}", escaped(group), escaped(name)),
        ]
    }
}

/// The visible volumes of each group on these partitions, by name. A partition
/// that is no physical volume is passed over.
pub fn volumes(
    disk: &mut (impl Read + Seek),
    partitions: impl IntoIterator<Item = Range<u64>>,
) -> Result<Vec<LogicalVolume>, Error> {
    let (mut places, mut groups) = (BTreeMap::new(), BTreeMap::new());
    for bytes in partitions {
        let mut partition = Physical { disk, bytes };
        let Some((id, areas)) = partition.label()? else {
            continue;
        };
        if let Some(text) = partition.metadata(&areas)? {
            for (name, group) in text::parse(&text)?.sections {
                // A physical volume that was away may hold an older copy.
                let version = group.number("seqno")?;
                let key = (name, group.text("id")?.to_owned());
                if groups.get(&key).is_none_or(|(known, _)| *known < version) {
                    groups.insert(key, (version, group));
                }
            }
        }
        places.insert(id, partition.bytes);
    }
    let mut found = Vec::new();
    for ((group_name, _), (_, group)) in &groups {
        let listed = group.sections.get("logical_volumes");
        for (name, volume) in listed.into_iter().flat_map(|it| &it.sections) {
            if volume.list("status")?.iter().any(|it| it == "VISIBLE") {
                found.push(LogicalVolume {
                    group: group_name.clone(),
                    name: name.clone(),
                    pieces: pieces(group, volume, &places)?,
                });
            }
        }
    }
    Ok(found)
}

/// `places` gives the partition of each physical volume, by its id.
fn pieces(
    group: &Section,
    volume: &Section,
    places: &BTreeMap<String, Range<u64>>,
) -> Result<Result<Vec<Range<u64>>, Unmapped>, Error> {
    let extent = group.number("extent_size")?;
    let (mut pieces, mut extents) = (Vec::new(), 0);
    for number in 1..=volume.number("segment_count")? {
        let segment = volume.section(&format!("segment{number}"))?;
        // A linear segment is stored as one with a single stripe.
        if segment.text("type")? != "striped" || segment.number("stripe_count")? != 1 {
            return Ok(Err(Unmapped::NotLinear));
        }
        let [physical, first] = segment.list("stripes")? else {
            return Err(Error::Damaged("stripes"));
        };
        let physical = group.section("physical_volumes")?.section(physical)?;
        let Some(place) = places.get(&physical.text("id")?.replace('-', "")) else {
            return Ok(Err(Unmapped::Elsewhere));
        };
        let (base, count) = (
            physical.number("pe_start")?,
            segment.number("extent_count")?,
        );
        let byte = |index: u64| {
            let sector = index.checked_mul(extent)?.checked_add(base)?;
            let byte = sector.checked_mul(SECTOR)?.checked_add(place.start)?;
            (byte <= place.end).then_some(byte)
        };
        let piece = || {
            let first: u64 = first.parse().ok()?;
            Some(byte(first)?..byte(first.checked_add(count)?)?)
        };
        match piece() {
            Some(piece) if !piece.is_empty() && segment.number("start_extent")? == extents => {
                pieces.push(piece);
            }
            _ => return Err(Error::Damaged("the extents of its volumes")),
        }
        extents = extents.saturating_add(count);
    }
    Ok(Ok(pieces))
}

/// A partition that may be a physical volume.
struct Physical<'a, R> {
    disk: &'a mut R,
    bytes: Range<u64>,
}

impl<R: Read + Seek> Physical<'_, R> {
    fn read(&mut self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let start = self.bytes.start.saturating_add(offset);
        if start.saturating_add(length) > self.bytes.end {
            return Err(Error::Damaged("the place of its metadata area"));
        }
        let mut bytes = vec![0; length as usize];
        self.disk.seek(SeekFrom::Start(start))?;
        self.disk.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Its id, and the offsets of its metadata areas.
    fn label(&mut self) -> Result<Option<(String, Vec<u64>)>, Error> {
        let length = self.bytes.end.saturating_sub(self.bytes.start);
        let start = self.read(0, length.min(LABEL_SECTORS * SECTOR))?;
        let mut sectors = start.chunks_exact(SECTOR as usize);
        let is_label = |it: &&[u8]| it.starts_with(b"LABELONE") && it[24..32] == *b"LVM2 001";
        let Some(label) = sectors.find(is_label) else {
            return Ok(None);
        };
        let header = label.get(small(label, 20) as usize..).unwrap_or_default();
        if header.len() < 40 || checksum(&label[20..]) != small(label, 16) {
            return Err(Error::Damaged("its label"));
        }
        // Two lists, each ended by a zero: the data areas, then the metadata areas.
        let offsets = header[40..].chunks_exact(16).map(|it| large(it, 0));
        let areas = offsets.skip_while(|it| *it != 0).skip(1);
        let id = String::from_utf8_lossy(&header[..32]).into_owned();
        Ok(Some((id, areas.take_while(|it| *it != 0).collect())))
    }

    /// None if it is in no group, or leaves the metadata to the others.
    fn metadata(&mut self, areas: &[u64]) -> Result<Option<Vec<u8>>, Error> {
        for &area in areas {
            let header = self.read(area, SECTOR)?;
            if header[4..20] != *AREA_MAGIC || checksum(&header[4..]) != small(&header, 0) {
                return Err(Error::Damaged("the header of its metadata area"));
            }
            let (size, offset, length) =
                (large(&header, 32), large(&header, 40), large(&header, 48));
            if length == 0 || small(&header, 60) & IGNORED != 0 {
                continue;
            }
            if length > TEXT_BYTES {
                return Err(Error::TooLong);
            }
            // The area is a ring, which goes on behind its header.
            let first = length.min(size.saturating_sub(offset));
            let mut text = self.read(area.saturating_add(offset), first)?;
            text.extend(self.read(area + SECTOR, length - first)?);
            if checksum(&text) != small(&header, 56) {
                return Err(Error::Damaged("its checksum"));
            }
            return Ok(Some(text));
        }
        Ok(None)
    }
}

fn small(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(field(bytes, at))
}

fn large(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

/// CRC-32 from LVM's own seed, without the usual inversions.
fn checksum(bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(!CHECKSUM_SEED);
    hasher.update(bytes);
    !hasher.finalize()
}
