//! Copies one partition of an image onto a device of its own, such as an array.

use super::{
    Device, Draft,
    device::overlap,
    index::CHUNK_BYTES,
    stream::{Fetched, stream},
};
use anyhow::{Result, ensure};
use std::{
    io::{Read, Seek},
    ops::Range,
};

const PAGE_BYTES: usize = 4096;

impl<R> Draft<R> {
    /// Puts these bytes, with their changes, at the start of `device`. `data` is the
    /// image's data again, and is read in order from one place.
    pub fn copy(
        &self,
        from: Range<u64>,
        mut data: impl Read + Seek,
        device: &Device<'_>,
    ) -> Result<()> {
        let (path, needed) = (&device.path, from.end - from.start);
        ensure!(
            needed <= device.size_bytes,
            "{path} holds less than {needed} bytes"
        );
        let frames = (self.packed.index.frames())
            .skip_while(|(it, _)| it.end() <= from.start)
            .take_while(|(it, _)| it.offset < from.end);
        stream(frames, |_| true, &mut data, |it| fill(device, &from, it))?;
        for (offset, bytes) in &self.changes {
            let (at, bytes) = within(&from, *offset, bytes);
            device.write(at, bytes)?;
        }
        device.flush()
    }
}

/// Writes chunks where they belong, and zeros between and after them.
///
/// They bypass the page cache, from which an array would get each page as a request of its
/// own, to repeat for every disk. Chunks and partitions both end on sectors, as that needs.
fn fill(device: &Device<'_>, from: &Range<u64>, chunks: Fetched) -> Result<()> {
    let direct = device.uncached()?;
    let mut room = vec![0; CHUNK_BYTES as usize + PAGE_BYTES];
    let (start, mut reached) = (room.as_ptr().align_offset(PAGE_BYTES), 0);
    for chunk in chunks {
        let (chunk, bytes) = chunk?;
        let (at, bytes) = within(from, chunk.offset, bytes.as_deref().unwrap_or_default());
        device.zero(reached..at)?;
        let aligned = &mut room[start..][..bytes.len()];
        aligned.copy_from_slice(bytes);
        direct.write(at, aligned)?;
        device.meter.advance(bytes.len() as u64);
        reached = at + bytes.len() as u64;
    }
    device.zero(reached..from.end - from.start)
}

/// The part of the image's `bytes` that lies in `from`, and where it goes on the device.
fn within<'a>(from: &Range<u64>, offset: u64, bytes: &'a [u8]) -> (u64, &'a [u8]) {
    let part = overlap(from, &(offset..offset + bytes.len() as u64));
    if part.is_empty() {
        return (0, &[]);
    }
    let inside = (part.start - offset) as usize..(part.end - offset) as usize;
    (part.start - from.start, &bytes[inside])
}
