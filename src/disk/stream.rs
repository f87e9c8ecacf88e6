//! Puts a part of an image on a device. One thread fetches and checks the frames, while
//! others unpack and write them.
//!
//! The writes bypass the page cache, which would cost more than all else, and from which an
//! array would get each page as a request of its own.

use super::{
    Device,
    device::overlap,
    draft::{fetch_frame, unpack},
    index::{CHUNK_BYTES, Chunk},
};
use anyhow::Result;
use parking_lot::Mutex;
use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};
use zstd::bulk::Decompressor;

/// Fetched and waiting, so that the network and the disk work at the same time.
const FRAMES_AHEAD: usize = 16;
/// With several writes under way, a disk without a write cache misses no turn.
const WRITERS: usize = 4;
/// Each flushes after so much, so that the disk's cache is not all left for the end.
const FLUSH_BYTES: usize = 32 << 20;
const PAGE_BYTES: usize = 4096;

/// Where an image's bytes go.
pub(super) struct Target<'a> {
    pub device: &'a Device<'a>,
    /// The bytes of the image that are written. Both ends lie on sectors.
    pub part: Range<u64>,
    /// The byte of the image that is the device's first.
    pub origin: u64,
}

/// A chunk, the hole before it, and its frame unless the device holds it already.
struct Task {
    hole: Range<u64>,
    chunk: Chunk,
    frame: Option<Vec<u8>>,
}

impl Target<'_> {
    /// Writes the chunks that are `wanted`, and zeros wherever there is no chunk. Each comes
    /// with the position of its frame in `data`, which gets a seek only where one does not
    /// follow the last.
    pub(super) fn fill(
        &self,
        frames: impl Iterator<Item = (Chunk, u64)>,
        wanted: impl Fn(&Chunk) -> bool,
        data: &mut (impl Read + Seek),
    ) -> Result<()> {
        let (direct, failed) = (&self.device.uncached()?, &AtomicBool::new(false));
        let (mut reached, mut next) = (self.part.start, None);
        let mut task = |(chunk, position): (Chunk, u64)| {
            let hole = reached..chunk.offset;
            reached = reached.max(self.padded(&chunk).end);
            let frame = wanted(&chunk).then(|| {
                if next.replace(position + u64::from(chunk.frame_length)) != Some(position) {
                    data.seek(SeekFrom::Start(position))?;
                }
                fetch_frame(data, position, &chunk)
            });
            frame.transpose().map(|frame| Task { hole, chunk, frame })
        };
        thread::scope(|scope| {
            let (sender, tasks) = mpsc::sync_channel(FRAMES_AHEAD);
            let shared = std::iter::repeat_n(Arc::new(Mutex::new(tasks)), WRITERS);
            let writers = Vec::from_iter(shared.map(|tasks| {
                let next = move || tasks.lock().recv().ok();
                let tasks =
                    std::iter::from_fn(next).take_while(|_| !failed.load(Ordering::Relaxed));
                let note = |_: &_| failed.store(true, Ordering::Relaxed);
                scope.spawn(move || self.write(direct, tasks).inspect_err(note))
            }));
            for frame in frames {
                if sender.send(task(frame)?).is_err() {
                    break;
                }
            }
            drop(sender);
            let mut ended = writers.into_iter().map(|it| it.join());
            ended.try_for_each(|it| it.unwrap_or_else(|panic| resume_unwind(panic)))
        })?;
        self.device.zero(self.on_device(&(reached..u64::MAX)))
    }

    fn write(&self, direct: &Device<'_>, tasks: impl Iterator<Item = Task>) -> Result<()> {
        let mut room = vec![0; CHUNK_BYTES as usize + 2 * PAGE_BYTES];
        let aligned = room.as_ptr().align_offset(PAGE_BYTES);
        let (room, mut unpacker) = (&mut room[aligned..], Decompressor::new()?);
        let mut unflushed = 0;
        for Task { hole, chunk, frame } in tasks {
            self.device.zero(self.on_device(&hole))?;
            let (padded, length) = (self.padded(&chunk), chunk.length as usize);
            let part = overlap(&self.part, &padded);
            if let Some(frame) = frame.filter(|_| !part.is_empty()) {
                unpack(&mut unpacker, &frame, &mut room[..length])?;
                let within = |at: u64| (at - chunk.offset) as usize;
                room[length..within(padded.end)].fill(0);
                // What is written must begin at the aligned place.
                if part.start > chunk.offset {
                    room.copy_within(within(part.start)..within(part.end), 0);
                }
                let bytes = &room[..(part.end - part.start) as usize];
                direct.write(part.start - self.origin, bytes)?;
                unflushed += bytes.len();
                if unflushed >= FLUSH_BYTES {
                    direct.flush()?;
                    unflushed = 0;
                }
            }
            (self.device.meter).advance(part.end.saturating_sub(part.start));
        }
        Ok(())
    }

    /// An image may end in the middle of a sector.
    fn padded(&self, chunk: &Chunk) -> Range<u64> {
        let past = chunk.end().saturating_sub(self.origin);
        let padding = past.next_multiple_of(self.device.sector_bytes) - past;
        chunk.offset..chunk.end() + padding
    }

    /// Where as much of these bytes as is written lies on the device.
    fn on_device(&self, bytes: &Range<u64>) -> Range<u64> {
        let part = overlap(&self.part, bytes);
        part.start - self.origin..part.end.max(part.start) - self.origin
    }

    /// Writes a draft's changes over what [`Self::fill`] has written.
    pub(super) fn put(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let part = overlap(&self.part, &(offset..offset + bytes.len() as u64));
        if part.is_empty() {
            return Ok(());
        }
        let within = (part.start - offset) as usize..(part.end - offset) as usize;
        self.device.write(part.start - self.origin, &bytes[within])
    }
}
