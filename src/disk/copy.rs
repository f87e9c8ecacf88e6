//! Copies one partition of an image onto a device of its own, such as an array.

use super::{
    Device, Draft,
    device::overlap,
    draft::fetch,
    write::{CHUNKS_AHEAD, FLUSH_BYTES},
};
use anyhow::{Result, ensure};
use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
    panic::resume_unwind,
    sync::mpsc,
    thread,
};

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
        let frames = self.packed.index.chunks.iter().zip(&self.packed.positions);
        let mut frames = frames
            .skip_while(|(it, _)| it.end() <= from.start)
            .take_while(|(it, _)| it.offset < from.end)
            .peekable();
        if let Some((_, position)) = frames.peek() {
            data.seek(SeekFrom::Start(**position))?;
        }
        let (sender, fetched) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::scope(|scope| {
            let writer = scope.spawn(|| fill(device, &from, fetched));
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
        for (offset, bytes) in &self.changes {
            put(device, &from, *offset, bytes)?;
        }
        device.flush()
    }
}

/// Writes chunks where they belong, and zeros between and after them.
fn fill(
    device: &Device<'_>,
    from: &Range<u64>,
    chunks: mpsc::Receiver<Result<(u64, Vec<u8>)>>,
) -> Result<()> {
    let (mut reached, mut unflushed) = (0, 0);
    for chunk in chunks {
        let (offset, bytes) = chunk?;
        device.zero(reached..offset.saturating_sub(from.start))?;
        let written = put(device, from, offset, &bytes)?;
        device.meter.advance(written.end - written.start);
        (reached, unflushed) = (written.end, unflushed + written.end - written.start);
        device.start_flush(written);
        if unflushed >= FLUSH_BYTES {
            device.flush()?;
            unflushed = 0;
        }
    }
    device.zero(reached..from.end - from.start)
}

/// Writes the part of the image's `bytes` that lies in `from`, and tells where it went.
fn put(device: &Device<'_>, from: &Range<u64>, offset: u64, bytes: &[u8]) -> Result<Range<u64>> {
    let part = overlap(from, &(offset..offset + bytes.len() as u64));
    if part.is_empty() {
        return Ok(0..0);
    }
    let within = (part.start - offset) as usize..(part.end - offset) as usize;
    device.write(part.start - from.start, &bytes[within])?;
    Ok(part.start - from.start..part.end - from.start)
}
