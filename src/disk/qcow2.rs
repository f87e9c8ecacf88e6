//! Reads a qcow2 file from start to end, after QEMU's `docs/interop/qcow2`.
//!
//! It is given one open file and can open no other, whatever the header names.
//! The imago crate would do, but that it cannot read zstd clusters.

use super::{field, pack::Packer};
use anyhow::{Context, Result, bail, ensure};
use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

pub(crate) const MAGIC: &[u8] = b"QFI\xfb";
/// Up to the compression type, the last field that matters here.
const HEADER_BYTES: usize = 105;
/// Clusters are from 512 bytes to 2 MiB.
const CLUSTER_BITS: std::ops::RangeInclusive<u32> = 9..=21;
/// QEMU's own limit on the first-level table is 32 MiB.
const L1_ENTRIES: u64 = 4 << 20;

/// The features that a reader must know. A dirty file has only wrong reference
/// counts, which are not read here.
const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;

/// The parts of a table's entry.
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1;

const FLATTEN: &str = "make a plain copy with `qemu-img convert -O qcow2`";
const DAMAGED: &str = "it is damaged or cut short: download it again";

struct Qcow2<'a> {
    file: &'a File,
    file_bytes: u64,
    cluster_bits: u32,
    size_bytes: u64,
    l1_offset: u64,
    zstd: bool,
}

/// Gives `packer` every allocated cluster, and returns the disk's size.
pub(crate) fn read(file: &File, packer: &mut Packer<'_>) -> Result<u64> {
    let image = Qcow2::open(file)?;
    let cluster_bytes = 1 << image.cluster_bits;
    let (mut table, mut cluster) = (vec![0; cluster_bytes], vec![0; cluster_bytes]);
    for number in 0..image.tables() {
        let mut entry = [0; 8];
        image.fill(&mut entry, image.l1_offset + number * 8)?;
        match u64::from_be_bytes(entry) & OFFSET {
            0 => continue,
            offset => image.fill(&mut table, offset)?,
        }
        let offsets = (number * image.table_span()..image.size_bytes).step_by(cluster_bytes);
        for (entry, offset) in table.chunks_exact(8).zip(offsets) {
            let length = (image.size_bytes - offset).min(cluster_bytes as u64);
            let cluster = &mut cluster[..length as usize];
            if image.cluster(u64::from_be_bytes(field(entry, 0)), cluster)? {
                packer.put(offset, cluster)?;
            }
        }
    }
    Ok(image.size_bytes)
}

impl<'a> Qcow2<'a> {
    fn open(file: &'a File) -> Result<Self> {
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, 0).context(DAMAGED)?;
        let word = |at| u32::from_be_bytes(field(&header, at));
        let long = |at| u64::from_be_bytes(field(&header, at));
        let features = match word(4) {
            2 => 0,
            3 => long(72),
            version => bail!("it is qcow version {version}, not 2 or 3: {FLATTEN}"),
        };
        ensure!(
            long(8) == 0,
            "it names a backing file, which rackd never opens: if you trust it, {FLATTEN}"
        );
        ensure!(
            features & DATA_FILE == 0,
            "it names an external data file, which rackd never opens: if you trust it, {FLATTEN}"
        );
        ensure!(word(32) == 0, "it is encrypted: {FLATTEN}");
        ensure!(
            features & CORRUPT == 0,
            "QEMU has marked it as corrupt: see `qemu-img check`"
        );
        let compression = (features & COMPRESSION_TYPE != 0).then_some(header[104]);
        ensure!(
            features & !(DIRTY | COMPRESSION_TYPE) == 0 && compression.is_none_or(|kind| kind == 1),
            "it uses subclusters, or a newer feature of qcow2: {FLATTEN}"
        );
        let image = Self {
            file,
            file_bytes: file.metadata()?.len(),
            cluster_bits: word(20),
            size_bytes: long(24),
            l1_offset: long(40),
            zstd: compression.is_some(),
        };
        ensure!(
            CLUSTER_BITS.contains(&image.cluster_bits)
                && image.tables() <= L1_ENTRIES.min(word(36).into())
                && image.l1_offset < image.file_bytes,
            DAMAGED
        );
        Ok(image)
    }

    /// How much of the disk one second-level table maps.
    fn table_span(&self) -> u64 {
        1 << (2 * self.cluster_bits - 3)
    }

    fn tables(&self) -> u64 {
        self.size_bytes.div_ceil(self.table_span())
    }

    /// QEMU reads zeros past the file's end, which would hide a broken download.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(DAMAGED),
            other => Ok(other?),
        }
    }

    /// Reads the cluster that a second-level entry points at. False if it is a hole.
    fn cluster(&self, entry: u64, cluster: &mut [u8]) -> Result<bool> {
        if entry & COMPRESSED == 0 {
            let held = entry & READS_AS_ZERO == 0 && entry & OFFSET != 0;
            if held {
                self.fill(cluster, entry & OFFSET)?;
            }
            return Ok(held);
        }
        // The entry counts whole sectors, the last of which may pass the file's end.
        let count_bits = self.cluster_bits - 8;
        let offset_bits = 62 - count_bits;
        let offset = entry & ((1 << offset_bits) - 1);
        let sectors = 1 + ((entry >> offset_bits) & ((1 << count_bits) - 1));
        let length = (sectors * 512 - offset % 512).min(self.file_bytes.saturating_sub(offset));
        let mut packed = vec![0; length as usize];
        self.fill(&mut packed, offset)?;
        let unpacked = if self.zstd {
            zstd::Decoder::with_buffer(&packed[..])?.read_exact(cluster)
        } else {
            flate2::bufread::DeflateDecoder::new(&packed[..]).read_exact(cluster)
        };
        unpacked.context(DAMAGED)?;
        Ok(true)
    }
}
