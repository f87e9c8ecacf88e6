//! The index of a packed image: where each chunk of its data belongs.
//!
//! The data is the chunks' zstd frames, one after another in this order. Every
//! byte of the image that no chunk covers must read as zero. Numbers are
//! little-endian:
//!
//! ```text
//! "rackdisk"  version: u32  image's size: u64
//! offset: u64  length: u32  frame's length: u32  frame's SHA-256   (for each chunk)
//! ```

use super::field;
use anyhow::{Result, ensure};
use rackd_model::Digest;

const MAGIC: &[u8] = b"rackdisk";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 20;
const RECORD_BYTES: usize = 48;

/// No chunk crosses a multiple of this, so none is longer. It is what a node
/// holds in memory, and what it fetches again after a fault.
pub(crate) const CHUNK_BYTES: u64 = 1 << 20;
/// Far more than zstd adds to data that it cannot compress.
const FRAME_BYTES: u64 = 2 * CHUNK_BYTES;
/// Disks are addressed in these at the least.
pub(crate) const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub offset: u64,
    pub length: u32,
    pub frame_length: u32,
    pub sha256: Digest,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub size_bytes: u64,
    /// In the order of their offsets.
    pub chunks: Vec<Chunk>,
}

impl Index {
    /// A node keeps it in RAM. This is enough for over 2 TiB of data.
    pub const MAX_BYTES: u64 = 128 << 20;
    pub(super) const MAX_CHUNKS: usize = (Self::MAX_BYTES as usize - HEADER_BYTES) / RECORD_BYTES;

    /// Each chunk, with the position of its frame in the data.
    pub fn frames(&self) -> impl Iterator<Item = (Chunk, u64)> {
        self.chunks.iter().scan(0, |next: &mut u64, chunk| {
            let position = std::mem::replace(next, *next + u64::from(chunk.frame_length));
            Some((*chunk, position))
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(self.size_bytes.to_le_bytes());
        for chunk in &self.chunks {
            bytes.extend(chunk.offset.to_le_bytes());
            bytes.extend(chunk.length.to_le_bytes());
            bytes.extend(chunk.frame_length.to_le_bytes());
            bytes.extend(chunk.sha256.0);
        }
        bytes
    }

    /// No chunk of the result overlaps another, or lies outside the image.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = "the image's index is damaged: add the image again";
        ensure!(
            bytes.len() >= HEADER_BYTES && bytes.starts_with(MAGIC),
            damaged
        );
        let version = u32::from_le_bytes(field(bytes, 8));
        ensure!(
            version == VERSION,
            "the image is packed in format {version}, and this agent reads {VERSION}: \
             rebuild the enlist image"
        );
        let size_bytes = u64::from_le_bytes(field(bytes, 12));
        let records = bytes[HEADER_BYTES..].chunks_exact(RECORD_BYTES);
        ensure!(
            records.remainder().is_empty() && size_bytes.is_multiple_of(SECTOR_BYTES),
            damaged
        );
        let mut chunks = Vec::with_capacity(records.len());
        for record in records {
            let chunk = Chunk {
                offset: u64::from_le_bytes(field(record, 0)),
                length: u32::from_le_bytes(field(record, 8)),
                frame_length: u32::from_le_bytes(field(record, 12)),
                sha256: Digest(field(record, 16)),
            };
            let (offset, length) = (chunk.offset, u64::from(chunk.length));
            let free = chunks.last().map_or(0, Chunk::end)..size_bytes;
            ensure!(
                free.contains(&offset)
                    && length <= size_bytes - offset
                    && (1..=CHUNK_BYTES - offset % CHUNK_BYTES).contains(&length)
                    && (offset | length).is_multiple_of(SECTOR_BYTES)
                    && u64::from(chunk.frame_length) <= FRAME_BYTES,
                damaged
            );
            chunks.push(chunk);
        }
        Ok(Self { size_bytes, chunks })
    }
}
