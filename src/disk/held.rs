//! Finds the chunks of an image that a disk holds already, as after an earlier install.
//!
//! The index has the digests of frames, so the disk's bytes are packed again to compare them.
//! Another version of zstd may pack them differently, and then they are only fetched.

use super::{
    Device,
    draft::{Packed, fetch_frame},
    index::Chunk,
    is_zero,
    pack::{BLOCK_BYTES, LEVEL},
};
use anyhow::Result;
use parking_lot::Mutex;
use rackd_model::Digest;
use std::{
    collections::HashSet,
    io::{Read, Seek, SeekFrom},
    thread,
    time::Instant,
};

/// Chunks from which the rest is judged.
const SAMPLE: usize = 16;
/// So many keep up with an NVMe disk.
const THREADS: usize = 8;

/// Their offsets. It is empty where a sample says that fetching all is quicker.
pub(super) fn find(
    frames: &[(Chunk, u64)],
    packed: &mut Packed<impl Read + Seek>,
    device: &Device<'_>,
) -> Result<HashSet<u64>> {
    let step = frames.len().div_ceil(SAMPLE).max(1);
    let sample = Vec::from_iter(frames.iter().step_by(step).copied());
    let began = Instant::now();
    let held = compare(&sample, device);
    let comparing = began.elapsed();

    // Comparing pays once fetching what it has found would have taken longer.
    let began = Instant::now();
    for (chunk, position) in sample.iter().filter(|it| held.contains(&it.0.offset)) {
        packed.data.seek(SeekFrom::Start(*position))?;
        fetch_frame(&mut packed.data, *position, chunk)?;
        if began.elapsed() > comparing {
            let bytes = frames.iter().map(|it| u64::from(it.0.length)).sum();
            (device.meter).begin(format!("comparing {} with the image", device.path), bytes)?;
            return Ok(compare(frames, device));
        }
    }
    Ok(HashSet::new())
}

/// What cannot be read is not held.
fn compare(frames: &[(Chunk, u64)], device: &Device<'_>) -> HashSet<u64> {
    let (queue, held) = (Mutex::new(frames.iter()), Mutex::new(HashSet::new()));
    let next = || queue.lock().next().filter(|_| device.meter.check().is_ok());
    let work = || {
        while let Some((chunk, _)) = next() {
            let mut bytes = vec![0; chunk.length as usize];
            // No chunk begins with a block of zeros, so a blank disk is hardly read.
            let (first, rest) = bytes.split_at_mut(BLOCK_BYTES.min(chunk.length as usize));
            let read = device.read(chunk.offset, first).is_ok()
                && !is_zero(first)
                && device.read(chunk.offset + first.len() as u64, rest).is_ok();
            let frame = read.then(|| zstd::bulk::compress(&bytes, LEVEL).ok());
            if frame
                .flatten()
                .is_some_and(|it| Digest::of(&it) == chunk.sha256)
            {
                held.lock().insert(chunk.offset);
            }
            device.meter.advance(chunk.length.into());
        }
    };
    let threads = thread::available_parallelism().map_or(1, |it| it.get().min(THREADS));
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    held.into_inner()
}
