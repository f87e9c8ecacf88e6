//! Packs a disk's content, given in order, into chunks and their index.

use super::{
    END_BYTES, Table,
    index::{CHUNK_BYTES, Chunk, Index, SECTOR_BYTES},
    is_zero,
};
use anyhow::{Context, Result, ensure};
use rackd_model::Digest;
use std::io::Write;
use zstd::bulk::Compressor;

/// The least run of zeros that is left out. Each hole costs a node one command
/// to its disk, and a shorter one is quicker to write through.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
/// zstd's default. Higher levels save a few percent, at several times the work.
pub(super) const LEVEL: i32 = 3;

const _: () = assert!(CHUNK_BYTES == END_BYTES, "the first window holds the table");

pub(crate) struct Packer<'a> {
    data: &'a mut dyn Write,
    compressor: Compressor<'static>,
    chunks: Vec<Chunk>,
    /// Read from the first window, so that a wrong file is refused early.
    table: Option<Table>,
    /// The part of the disk that is being filled, and where it starts.
    window: Vec<u8>,
    start: u64,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(data: &'a mut dyn Write) -> Result<Self> {
        Ok(Self {
            data,
            compressor: Compressor::new(LEVEL)?,
            chunks: Vec::new(),
            table: None,
            window: vec![0; CHUNK_BYTES as usize],
            start: 0,
        })
    }

    /// Offsets must rise. What they pass over is zero.
    pub(crate) fn put(&mut self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if offset >= self.start + CHUNK_BYTES {
                self.flush(CHUNK_BYTES)?;
                self.start = offset - offset % CHUNK_BYTES;
            }
            let room = &mut self.window[(offset - self.start) as usize..];
            let (now, later) = bytes.split_at(bytes.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            (offset, bytes) = (offset + now.len() as u64, later);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, size_bytes: u64) -> Result<Index> {
        let size_bytes = size_bytes.next_multiple_of(SECTOR_BYTES);
        self.flush(CHUNK_BYTES.min(size_bytes - self.start))?;
        let needed = self.table.as_ref().map_or(0, Table::needed_bytes);
        ensure!(
            needed <= size_bytes,
            "it is cut short: its partitions need {needed} bytes, and it has {size_bytes}; \
             download it again"
        );
        self.data.flush().context("cannot keep the packed image")?;
        Ok(Index {
            size_bytes,
            chunks: self.chunks,
        })
    }

    /// Makes a chunk of each run of blocks that hold data.
    fn flush(&mut self, length: u64) -> Result<()> {
        if self.table.is_none() {
            self.table = Some(Table::parse(&self.window)?);
        }
        let window = &self.window[..length as usize];
        let empty: Vec<bool> = window.chunks(BLOCK_BYTES).map(is_zero).collect();
        let mut at = 0;
        for run in empty.chunk_by(|one, next| one == next) {
            let bytes = &window[at..window.len().min(at + run.len() * BLOCK_BYTES)];
            if !run[0] {
                ensure!(
                    self.chunks.len() < Index::MAX_CHUNKS,
                    "it holds too much data: the limit is {} chunks of up to 1 MiB",
                    Index::MAX_CHUNKS
                );
                let frame = self.compressor.compress(bytes)?;
                let written = self.data.write_all(&frame);
                written.context("cannot keep the packed image")?;
                self.chunks.push(Chunk {
                    offset: self.start + at as u64,
                    length: bytes.len() as u32,
                    frame_length: frame.len() as u32,
                    sha256: Digest::of(&frame),
                });
            }
            at += bytes.len();
        }
        self.window = vec![0; CHUNK_BYTES as usize];
        Ok(())
    }
}
