//! Puts a packed image on a disk.
//!
//! The disk's ends are cleared first, and what belongs there waits in memory
//! until [`Unsealed::seal`]. So a disk that is half written is blank, and no
//! firmware tries to start it.

use super::{
    Device, END_BYTES, Index, Partition, Role, Table,
    device::overlap,
    index::{CHUNK_BYTES, Chunk},
};
use crate::model::Digest;
use anyhow::{Context, Result, bail, ensure};
use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
    panic::resume_unwind,
    sync::mpsc,
    thread,
};

/// A chunk that is wrong this often is wrong at its source.
const FETCHES: u32 = 3;
/// Bounds what is still to reach the disk when a job is stopped, and keeps the
/// reported progress true.
const FLUSH_BYTES: u64 = 32 << 20;
/// Unpacked and waiting, so that the network and the disk work at the same time.
const CHUNKS_AHEAD: usize = 16;

/// An image whose partition table has been read. Nothing is written yet.
pub struct Unpacker<R> {
    index: Index,
    /// It has been read up to `position`, which gave the first MiB.
    data: R,
    position: u64,
    head: Vec<u8>,
    pub table: Table,
}

/// A disk that holds all of an image but the ends.
pub struct Unsealed<'a> {
    device: &'a Device<'a>,
    table: Table,
    /// The first and last MiB, each with its offset.
    ends: [(u64, Vec<u8>); 2],
}

impl<R: Read + Seek> Unpacker<R> {
    pub fn open(index: Index, mut data: R) -> Result<Self> {
        let (mut head, mut position) = (vec![0; END_BYTES as usize], 0);
        for chunk in index.chunks.iter().take_while(|it| it.offset < END_BYTES) {
            let bytes = fetch(&mut data, &mut position, chunk)?;
            head[chunk.offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        let table = Table::parse(&head).context("the image cannot be used")?;
        Ok(Self {
            index,
            data,
            position,
            head,
            table,
        })
    }

    /// Refuses a disk that the image does not suit before it writes to it.
    pub fn write<'a>(mut self, device: &'a Device<'a>) -> Result<Unsealed<'a>> {
        let (path, size_bytes) = (&device.path, self.index.size_bytes);
        ensure!(
            device.sector_bytes == self.table.sector_bytes,
            "{path} has sectors of {} bytes, and the image is made for sectors of {}: \
             choose another disk or image. Nothing was written",
            device.sector_bytes,
            self.table.sector_bytes
        );
        let needed = size_bytes.max(self.table.needed_bytes()).max(2 * END_BYTES);
        ensure!(
            device.size_bytes >= needed,
            "{path} has {} bytes, and the image needs {needed}. Nothing was written",
            device.size_bytes
        );
        device.meter.begin(format!("writing {path}"), size_bytes)?;
        device.clear_ends()?;

        let mut disk = Unsealed {
            device,
            table: self.table,
            ends: [
                (0, self.head),
                (device.tail().start, vec![0; END_BYTES as usize]),
            ],
        };
        let (sender, fetched) = mpsc::sync_channel(CHUNKS_AHEAD);
        let reached = thread::scope(|scope| {
            let writer = scope.spawn(|| disk.fill(fetched));
            for chunk in self.index.chunks.iter().filter(|it| it.offset >= END_BYTES) {
                let bytes = fetch(&mut self.data, &mut self.position, chunk);
                let failed = bytes.is_err();
                if sender.send(bytes.map(|it| (chunk.offset, it))).is_err() || failed {
                    break;
                }
            }
            drop(sender);
            writer.join().unwrap_or_else(|panic| resume_unwind(panic))
        })?;
        let end = size_bytes.next_multiple_of(device.sector_bytes);
        device.zero(device.inner(&(reached..end)))?;
        // Left in the middle of the disk, it would mislead tools that repair tables.
        if let Some(old) = disk.table.old_backup().filter(|old| old.end <= size_bytes) {
            disk.put(old.start, &vec![0; (old.end - old.start) as usize])?;
        }
        device.flush()?;
        Ok(disk)
    }
}

/// The content of the chunk whose frame lies at `position`, which moves past it.
fn fetch(data: &mut (impl Read + Seek), position: &mut u64, chunk: &Chunk) -> Result<Vec<u8>> {
    let mut frame = vec![0; chunk.frame_length as usize];
    for _ in 0..FETCHES {
        let read = data.read_exact(&mut frame);
        read.context("cannot fetch the image")?;
        if Digest::of(&frame) == chunk.sha256 {
            *position += u64::from(chunk.frame_length);
            let bytes = zstd::bulk::decompress(&frame, CHUNK_BYTES as usize).ok();
            let whole = bytes.filter(|bytes| bytes.len() == chunk.length as usize);
            return whole.context("the image's index does not fit its data: add the image again");
        }
        data.seek(SeekFrom::Start(*position))?;
    }
    bail!(
        "the image's data for byte {} failed its SHA-256 check {FETCHES} times: \
         the rack's copy or this machine's memory is damaged",
        chunk.offset
    )
}

impl Unsealed<'_> {
    /// Writes chunks at their offsets and zeros between them. Returns where the last ended.
    fn fill(&mut self, chunks: mpsc::Receiver<Result<(u64, Vec<u8>)>>) -> Result<u64> {
        let (device, mut reached, mut unflushed) = (self.device, END_BYTES, 0);
        for chunk in chunks {
            let (offset, bytes) = chunk?;
            let length = bytes.len() as u64;
            device.zero(device.inner(&(reached..offset)))?;
            self.put(offset, &bytes)?;
            device.meter.advance(length);
            reached = offset + length;
            device.start_flush(offset..reached);
            unflushed += length;
            if unflushed >= FLUSH_BYTES {
                device.flush()?;
                unflushed = 0;
            }
        }
        Ok(reached)
    }

    fn put(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let range = offset..offset + bytes.len() as u64;
        let piece = |part: &Range<u64>| &bytes[from(offset, part)];
        for (part, held) in self.held(&range) {
            held.copy_from_slice(piece(&part));
        }
        match self.device.inner(&range) {
            part if part.is_empty() => Ok(()),
            part => self.device.write(part.start, piece(&part)),
        }
    }

    /// The parts of `range` that wait in memory.
    fn held(&mut self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &mut [u8])> {
        self.ends.iter_mut().filter_map(move |(start, bytes)| {
            let part = overlap(range, &(*start..*start + END_BYTES));
            (!part.is_empty()).then(|| (part.clone(), &mut bytes[from(*start, &part)]))
        })
    }

    /// Lets `change` work on the partitions that may hold file systems. One that
    /// reaches into an end of the disk is whole for that time.
    pub fn edit<T>(&mut self, change: impl FnOnce(&[Partition]) -> Result<T>) -> Result<T> {
        let device = self.device;
        let mut lent = self.table.partitions.clone();
        lent.retain(|it| it.role != Role::BiosBoot);
        for partition in &lent {
            for (part, held) in self.held(&partition.bytes) {
                device.write(part.start, held)?;
            }
        }
        let mut partitions = self.table.all_partitions(&device.file);
        partitions.retain(|it| matches!(it.role, Role::Esp | Role::Other));
        let outcome = change(&partitions);
        for partition in &lent {
            for (part, held) in self.held(&partition.bytes) {
                device.read(part.start, held)?;
            }
        }
        let cleared = device.clear_ends();
        outcome.and_then(|value| cleared.map(|()| value))
    }

    /// Writes the partition tables, which makes the disk bootable.
    pub fn seal(self) -> Result<()> {
        let [(_, mut head), (tail_start, mut tail)] = self.ends;
        let device = self.device;
        self.table
            .stretch(&mut head, &mut tail, device.size_bytes)?;
        // The first sector holds the MBR, without which nothing reads the rest.
        let (first, rest) = head.split_at(device.sector_bytes as usize);
        device.write(tail_start, &tail)?;
        device.write(device.sector_bytes, rest)?;
        device.flush()?;
        device.write(0, first)?;
        device.flush()
    }
}

/// `part` as indices into a buffer that begins at `start`.
fn from(start: u64, part: &Range<u64>) -> Range<usize> {
    (part.start - start) as usize..(part.end - start) as usize
}
