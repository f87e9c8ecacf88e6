//! Puts an image on a disk, with the changes that were made to it.
//!
//! The disk's ends are cleared first and written last. So a disk that is half
//! written is blank, and no firmware tries to start it.

use super::{Device, Draft, END_BYTES, draft::fetch};
use anyhow::{Result, ensure};
use rackd_model::Id;
use std::{
    io::{Read, Seek, SeekFrom},
    panic::resume_unwind,
    sync::mpsc,
    thread,
};

/// Bounds what is still to reach the disk when a job is stopped, and keeps the
/// reported progress true.
const FLUSH_BYTES: u64 = 32 << 20;
/// Unpacked and waiting, so that the network and the disk work at the same time.
pub(super) const CHUNKS_AHEAD: usize = 16;

/// A draft that suits its disk. Nothing is written yet.
pub struct Fitted<'a, R> {
    draft: Draft<R>,
    device: &'a Device<'a>,
    /// The disk's first and last MiB, with a GPT that spans it.
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl<R: Read + Seek> Draft<R> {
    /// Makes every check that needs the disk, and only reads.
    pub fn fit<'a>(mut self, device: &'a Device<'a>) -> Result<Fitted<'a, R>> {
        let (path, size_bytes) = (&device.path, self.size_bytes());
        ensure!(
            device.sector_bytes == self.table.sector_bytes,
            "{path} has sectors of {} bytes, and the image is made for sectors of {}: \
             choose another disk or image",
            device.sector_bytes,
            self.table.sector_bytes
        );
        let needed = size_bytes.max(self.table.needed_bytes()).max(2 * END_BYTES);
        ensure!(
            device.size_bytes >= needed,
            "{path} has {} bytes, and the image needs {needed}",
            device.size_bytes
        );
        // Left in the middle of the disk, it would mislead tools that repair tables.
        if let Some(old) = self.table.old_backup().filter(|old| old.end <= size_bytes) {
            self.change(old.start, &vec![0; (old.end - old.start) as usize])?;
        }
        let (mut head, mut tail) = (self.get(device.head())?, self.get(device.tail())?);
        (self.table).stretch(&mut head, &mut tail, device.size_bytes)?;
        Ok(Fitted {
            draft: self,
            device,
            head,
            tail,
        })
    }
}

impl<R: Read + Seek> Fitted<'_, R> {
    pub fn stamp(&mut self, attempt: Id) {
        super::stamp::put(&mut self.head, &self.draft.table.partitions, attempt);
    }

    /// `data` is the image's data again, and is read from start to end.
    pub fn write(self, mut data: impl Read + Seek) -> Result<()> {
        let (device, size_bytes) = (self.device, self.draft.size_bytes());
        (device.meter).begin(format!("writing {}", device.path), size_bytes)?;
        let packed = &self.draft.packed;
        let frames = packed.index.chunks.iter().zip(&packed.positions);
        let mut frames = frames
            .skip_while(|(it, _)| it.offset < END_BYTES)
            .peekable();
        if let Some((_, position)) = frames.peek() {
            data.seek(SeekFrom::Start(**position))?;
        }
        device.clear_ends()?;

        let (sender, fetched) = mpsc::sync_channel(CHUNKS_AHEAD);
        let reached = thread::scope(|scope| {
            let writer = scope.spawn(|| fill(device, fetched));
            for (chunk, position) in frames {
                let bytes = fetch(&mut data, *position, chunk);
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
        for (offset, bytes) in &self.draft.changes {
            put(device, *offset, bytes)?;
        }
        device.flush()?;

        // The first sector holds the MBR, without which nothing reads the rest.
        let (first, rest) = self.head.split_at(device.sector_bytes as usize);
        device.write(device.tail().start, &self.tail)?;
        device.write(device.sector_bytes, rest)?;
        device.flush()?;
        device.write(0, first)?;
        device.flush()
    }
}

/// Writes chunks at their offsets and zeros between them. Returns where the last ended.
fn fill(device: &Device<'_>, chunks: mpsc::Receiver<Result<(u64, Vec<u8>)>>) -> Result<u64> {
    let (mut reached, mut unflushed) = (END_BYTES, 0);
    for chunk in chunks {
        let (offset, bytes) = chunk?;
        let length = bytes.len() as u64;
        device.zero(device.inner(&(reached..offset)))?;
        put(device, offset, &bytes)?;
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

/// Writes the part of `bytes` that lies in neither end of the disk.
fn put(device: &Device<'_>, offset: u64, bytes: &[u8]) -> Result<()> {
    let part = device.inner(&(offset..offset + bytes.len() as u64));
    if part.is_empty() {
        return Ok(());
    }
    let within = (part.start - offset) as usize..(part.end - offset) as usize;
    device.write(part.start, &bytes[within])
}
