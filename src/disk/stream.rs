//! Fetches an image's chunks on one thread, while another writes them.

use super::{draft::fetch, index::Chunk};
use anyhow::Result;
use std::{
    io::{Read, Seek, SeekFrom},
    panic::resume_unwind,
    sync::mpsc,
    thread,
};

/// Unpacked and waiting, so that the network and the disk work at the same time.
const CHUNKS_AHEAD: usize = 16;

/// Each chunk in order, with its content unless that is not `wanted`.
pub(super) type Fetched = mpsc::Receiver<Result<(Chunk, Option<Vec<u8>>)>>;

/// `frames` are chunks, each with the position of its frame in `data`. It seeks only where
/// one does not follow the last.
pub(super) fn stream<T: Send>(
    frames: impl Iterator<Item = (Chunk, u64)>,
    wanted: impl Fn(&Chunk) -> bool,
    data: &mut (impl Read + Seek),
    fill: impl FnOnce(Fetched) -> Result<T> + Send,
) -> Result<T> {
    let ((sender, fetched), mut next) = (mpsc::sync_channel(CHUNKS_AHEAD), None);
    let mut get = |chunk: &Chunk, position| {
        if next.replace(position + u64::from(chunk.frame_length)) != Some(position) {
            data.seek(SeekFrom::Start(position))?;
        }
        fetch(data, position, chunk)
    };
    thread::scope(|scope| {
        let writer = scope.spawn(|| fill(fetched));
        for (chunk, position) in frames {
            let bytes = wanted(&chunk).then(|| get(&chunk, position)).transpose();
            let failed = bytes.is_err();
            if sender.send(bytes.map(|it| (chunk, it))).is_err() || failed {
                break;
            }
        }
        drop(sender);
        writer.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}
