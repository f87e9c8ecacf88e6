//! A packed image that can be read and changed before any disk is touched.
//! Chunks are fetched as they are needed, and changes stay in memory.

use super::{END_BYTES, Index, Table, device::overlap, index::Chunk};
use anyhow::{Context, Result, bail, ensure};
use rackd_model::Digest;
use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};
use zstd::bulk::Decompressor;

/// A chunk that is wrong this often is wrong at its source.
const FETCHES: u32 = 3;
/// A file system goes back and forth among a few places while it is mounted.
const CACHED_CHUNKS: usize = 32;
/// A change is kept with the rest of its block.
const BLOCK_BYTES: u64 = 64 << 10;
/// Room for the largest seed, and for a journal that is replayed.
const CHANGED_BYTES: u64 = 256 << 20;

pub struct Draft<R> {
    pub table: Table,
    pub(super) packed: Packed<R>,
    /// Whole blocks, by their offsets.
    pub(super) changes: BTreeMap<u64, Vec<u8>>,
    /// The most that may be changed.
    pub change_limit: u64,
    /// Where [`Read`] goes on.
    position: u64,
}

/// The image as it was packed.
pub(super) struct Packed<R> {
    pub index: Index,
    /// Where each chunk's frame starts in the data.
    positions: Vec<u64>,
    pub data: R,
    /// By their places in the index, the last used first.
    cache: VecDeque<(usize, Vec<u8>)>,
}

impl<R: Read + Seek> Draft<R> {
    /// `data` gets a seek and one exact read for each frame.
    pub fn open(index: Index, data: R) -> Result<Self> {
        let mut packed = Packed {
            positions: index.frames().map(|it| it.1).collect(),
            index,
            data,
            cache: VecDeque::new(),
        };
        let head = packed.get(0..END_BYTES)?;
        Ok(Self {
            table: Table::parse(&head).context("the image cannot be used")?,
            packed,
            changes: BTreeMap::new(),
            change_limit: CHANGED_BYTES,
            position: 0,
        })
    }

    pub fn size_bytes(&self) -> u64 {
        self.packed.index.size_bytes
    }

    /// What lies beyond the image reads as zero.
    pub fn get(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = self.packed.get(range.clone())?;
        for (start, block) in self.changes.range(block_start(range.start)..range.end) {
            copy((*start, block), (range.start, &mut bytes));
        }
        Ok(bytes)
    }

    pub fn change(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (end, size_bytes) = (offset + bytes.len() as u64, self.size_bytes());
        ensure!(end <= size_bytes, "the image has no byte {end}");
        for start in (block_start(offset)..end).step_by(BLOCK_BYTES as usize) {
            let mut block = match self.changes.remove(&start) {
                Some(block) => block,
                None => (self.packed).get(start..size_bytes.min(start + BLOCK_BYTES))?,
            };
            copy((offset, bytes), (start, &mut block));
            self.changes.insert(start, block);
            let limit = self.change_limit;
            ensure!(
                self.changes.len() as u64 * BLOCK_BYTES <= limit,
                "configuring the image changes over {limit} bytes of it: \
                 use a smaller seed, and an image that was shut down cleanly"
            );
        }
        Ok(())
    }
}

impl<R: Read + Seek> Read for Draft<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.size_bytes());
        let end = self.size_bytes().min(start + buffer.len() as u64);
        let bytes = self.get(start..end).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position = end;
        Ok(bytes.len())
    }
}

impl<R> Seek for Draft<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.position = position;
        Ok(position)
    }
}

impl<R: Read + Seek> Packed<R> {
    fn get(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let chunks = &self.index.chunks;
        let first = chunks.partition_point(|it| it.end() <= range.start);
        let within = chunks.iter().enumerate().skip(first);
        for (number, chunk) in within.take_while(|(_, it)| it.offset < range.end) {
            let cached = self.cache.iter().position(|(it, _)| *it == number);
            let content = match cached.and_then(|at| self.cache.remove(at)) {
                Some((_, content)) => content,
                None => {
                    self.data.seek(SeekFrom::Start(self.positions[number]))?;
                    let frame = fetch_frame(&mut self.data, self.positions[number], chunk)?;
                    let mut bytes = vec![0; chunk.length as usize];
                    unpack(&mut Decompressor::new()?, &frame, &mut bytes)?;
                    bytes
                }
            };
            copy((chunk.offset, &content), (range.start, &mut bytes));
            self.cache.push_front((number, content));
            self.cache.truncate(CACHED_CHUNKS);
        }
        Ok(bytes)
    }
}

/// The content of the chunk whose frame comes next in `data`, at `position`.
pub(super) fn fetch_frame(
    data: &mut (impl Read + Seek),
    position: u64,
    chunk: &Chunk,
) -> Result<Vec<u8>> {
    let mut frame = vec![0; chunk.frame_length as usize];
    for _ in 0..FETCHES {
        let read = data.read_exact(&mut frame);
        read.context("cannot fetch the image")?;
        if Digest::of(&frame) == chunk.sha256 {
            return Ok(frame);
        }
        data.seek(SeekFrom::Start(position))?;
    }
    bail!(
        "the image's data for byte {} failed its SHA-256 check {FETCHES} times: \
         the rack's copy or this machine's memory is damaged",
        chunk.offset
    )
}

/// The frame must fill `bytes` exactly.
pub(super) fn unpack(with: &mut Decompressor<'_>, frame: &[u8], bytes: &mut [u8]) -> Result<()> {
    ensure!(
        with.decompress_to_buffer(frame, bytes).ok() == Some(bytes.len()),
        "the image's index does not fit its data: add the image again"
    );
    Ok(())
}

fn block_start(offset: u64) -> u64 {
    offset - offset % BLOCK_BYTES
}

/// Copies the bytes that two buffers have in common. Each comes with its offset.
fn copy((from_start, from): (u64, &[u8]), (to_start, to): (u64, &mut [u8])) {
    let span = |start: u64, bytes: &[u8]| start..start + bytes.len() as u64;
    let common = overlap(&span(from_start, from), &span(to_start, to));
    let within = |start| (common.start - start) as usize..(common.end - start) as usize;
    if !common.is_empty() {
        to[within(to_start)].copy_from_slice(&from[within(from_start)]);
    }
}

#[cfg(test)]
mod tests {
    use super::{super::pack::Packer, *};
    use proptest::prelude::*;
    use std::io::Cursor;

    /// It ends within a block.
    const SIZE: usize = (3 << 20) + 512;

    /// One partition, data across the end of the first MiB, and holes.
    fn sample() -> (Vec<u8>, Draft<Cursor<Vec<u8>>>) {
        let (mut raw, mut data) = (vec![0; SIZE], Vec::new());
        (raw[450], raw[454], raw[458], raw[510], raw[511]) = (0x83, 1, 1, 0x55, 0xaa);
        let text = "0123456789a".repeat(30_000);
        raw[900_000..][..text.len()].copy_from_slice(text.as_bytes());
        raw[SIZE - 1] = 1;
        let mut packer = Packer::new(&mut data).unwrap();
        packer.put(0, &raw).unwrap();
        let index = packer.finish(SIZE as u64).unwrap();
        (raw, Draft::open(index, Cursor::new(data)).unwrap())
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(32))]

        #[test]
        fn it_reads_like_a_file_with_the_same_changes(
            moves in prop::collection::vec((0..SIZE, 0..300_000usize, any::<Option<u8>>()), 1..20),
        ) {
            let (mut raw, mut draft) = sample();
            for (start, length, byte) in moves {
                let part = &mut raw[start..SIZE.min(start + length)];
                if let Some(byte) = byte {
                    part.copy_from_slice(&vec![byte; part.len()]);
                    draft.change(start as u64, part).unwrap();
                }
                prop_assert!(draft.get(start as u64..(start + part.len()) as u64).unwrap() == part);
            }
            let mut whole = Vec::new();
            draft.read_to_end(&mut whole).unwrap();
            prop_assert!(whole == raw && draft.change(SIZE as u64, &[1]).is_err());
        }
    }
}
