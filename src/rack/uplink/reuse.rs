//! Finds the frames of a new disk image in those that the rack has already.

use bytes::Bytes;
use rackd_disk::Index;
use rackd_model::{Digest, DiskImage};
use rackd_storage::Blobs;
use std::collections::HashMap;

/// Less is not worth the round trip that asking for what follows it takes.
const LEAST_BYTES: usize = 64 << 10;

/// A frame, and where it lies in the new image's data.
#[derive(Clone)]
pub(super) struct Held {
    pub position: u64,
    pub bytes: Bytes,
}

/// In order. An image that cannot be read gives none, and a damaged frame is passed over.
pub(super) fn held(blobs: &Blobs, new: DiskImage, others: &[DiskImage]) -> Vec<Held> {
    let index = |image: &DiskImage| Index::decode(&blobs.map(image.index.sha256).ok()?).ok();
    let Some(wanted) = index(&new) else {
        return Vec::new();
    };
    let mut found: HashMap<Digest, Option<Bytes>> =
        wanted.chunks.iter().map(|it| (it.sha256, None)).collect();
    for (index, data) in others
        .iter()
        .filter_map(|it| Some((index(it)?, blobs.map(it.data.sha256).ok()?)))
    {
        for (chunk, position) in index.frames() {
            let range = position as usize..position as usize + chunk.frame_length as usize;
            if let Some(open @ None) = found.get_mut(&chunk.sha256)
                && data
                    .get(range.clone())
                    .is_some_and(|it| Digest::of(it) == chunk.sha256)
            {
                *open = Some(data.slice(range));
            }
        }
    }
    let frames = wanted.frames().filter_map(|(chunk, position)| {
        let bytes = found.get(&chunk.sha256)?.clone()?;
        Some(Held { position, bytes })
    });
    let frames = Vec::from_iter(frames);
    let runs = frames.chunk_by(|one, next| one.end() == next.position);
    let long = runs.filter(|run| run.iter().map(|it| it.bytes.len()).sum::<usize>() >= LEAST_BYTES);
    long.flatten().cloned().collect()
}

impl Held {
    pub(super) fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }
}
