//! Which files the rack needs, which it has, and how far the rest have come.

use parking_lot::Mutex;
use rackd_model::{Blob, Digest, DiskImage, Image, Node, Payload, View, public_blobs};
use rackd_protocol::api::Transfer;
use rackd_storage::{Blobs, Mappings};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};
use tokio::sync::watch;

/// A file up to this size is checked on the spot, and fetched beside larger ones.
pub(crate) const SMALL: u64 = 16 << 20;

pub(crate) struct Cache {
    pub blobs: Blobs,
    pub mappings: Mappings,
    index: Mutex<Index>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Index {
    held: HashSet<Digest>,
    missing: BTreeMap<Blob, Arrival>,
    /// The size of the files that have arrived since nothing was missing.
    arrived_bytes: u64,
    /// The disk images that are needed, or were and are still here.
    disks: HashMap<Blob, DiskImage>,
}

impl Index {
    fn transfer(&self, blobs: impl IntoIterator<Item = Blob>) -> Option<Transfer> {
        let mut transfer = Transfer::default();
        for blob in blobs {
            transfer.total_bytes += blob.size;
            if self.held.contains(&blob.sha256) {
                transfer.received_bytes += blob.size;
                continue;
            }
            transfer.files += 1;
            if let Some(arrival) = self.missing.get(&blob) {
                transfer.received_bytes += arrival.received;
                transfer.failed_files += u64::from(arrival.failure.is_some());
            }
        }
        (transfer.files > 0).then_some(transfer)
    }

    /// Call it after taking from `missing`.
    fn end_round(&mut self) {
        if self.missing.is_empty() {
            self.arrived_bytes = 0;
        }
    }
}

/// A file on its way, or one that is here and not yet checked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arrival {
    pub received: u64,
    pub progressed: Option<Instant>,
    /// When the last attempt failed, and why.
    pub failure: Option<(Instant, String)>,
    /// That attempt brought other bytes than it should.
    pub garbled: bool,
}

impl Cache {
    pub(crate) fn new(blobs: Blobs) -> Self {
        Self {
            blobs,
            mappings: Mappings::default(),
            index: Mutex::default(),
            changes: watch::Sender::new(()),
        }
    }

    /// Tells of every change in what is missing.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Works out from scratch what the rack needs, and returns it.
    pub(crate) fn review(&self, view: &View) -> HashSet<Blob> {
        let nodes = view.nodes.iter().map(Arc::as_ref);
        let needed: HashSet<Blob> = public_blobs(&view.site, &view.images)
            .chain(blobs_of(view, nodes))
            .collect();
        let mut index = self.index.lock();
        index.held.clear();
        index.disks.retain(|data, _| self.blobs.has(*data));
        index
            .disks
            .extend(view.images.values().filter_map(|it| match it.payload {
                Payload::Disk(disk) => Some((disk.data, disk)),
                _ => None,
            }));
        index.missing.retain(|blob, _| needed.contains(blob));
        index.end_round();
        // These are kept while they are here, and never fetched.
        let replaced = view.replaced.values().flat_map(Image::blobs);
        let sound = replaced.filter(|blob| self.is_sound(*blob));
        index.held.extend(sound.map(|blob| blob.sha256));
        self.need(&mut index, needed.iter().copied());
        needed
    }

    /// Adds what some nodes need.
    pub(crate) fn provide_for(&self, view: &View, nodes: &[Node]) {
        self.need(&mut self.index.lock(), blobs_of(view, nodes.iter()));
    }

    fn need(&self, index: &mut Index, blobs: impl Iterator<Item = Blob>) {
        for blob in blobs {
            if index.held.contains(&blob.sha256) || index.missing.contains_key(&blob) {
                continue;
            }
            if self.is_sound(blob) {
                index.held.insert(blob.sha256);
            } else {
                index.missing.insert(blob, Arrival::default());
            }
        }
        self.changes.send_replace(());
    }

    /// Whether a file is here, and is known to be what its name says.
    pub(crate) fn is_sound(&self, blob: Blob) -> bool {
        self.blobs.has(blob)
            && match blob.size {
                ..=SMALL => self.blobs.check(blob.sha256).unwrap_or(false),
                _ => self.blobs.verdict(blob.sha256) == Some(true),
            }
    }

    /// Reads what every machine boots from, so that a rack starts with it in hand.
    pub(crate) fn check_basics(&self, view: &View) {
        let images = view.images.values().chain(view.replaced.values());
        for blob in images.filter(|it| it.is_basic()).flat_map(Image::blobs) {
            // `review` finds the verdict, or the lack of one.
            drop(self.blobs.check(blob.sha256));
        }
    }

    /// If `data` is a disk image's: that image, and the others.
    pub(crate) fn disks(&self, data: Blob) -> Option<(DiskImage, Vec<DiskImage>)> {
        let disks = &self.index.lock().disks;
        let others = disks.values().filter(|it| it.data != data);
        Some((*disks.get(&data)?, others.copied().collect()))
    }

    pub(crate) fn wants(&self, sha256: Digest) -> bool {
        let index = self.index.lock();
        index.held.contains(&sha256) || index.missing.keys().any(|blob| blob.sha256 == sha256)
    }

    pub(crate) fn is_whole(&self, image: &Image) -> bool {
        self.lacking(image.blobs()).is_none()
    }

    /// The loaders or an enlist image; while it is on its way, the one that it replaced.
    pub(crate) fn basic<'a>(&self, view: &'a View, name: &str) -> Option<&'a Image> {
        let current = view.images.get(name)?;
        let stands_in = |old: &&Image| !self.is_whole(current) && self.is_whole(old);
        Some(view.replaced.get(name).filter(stands_in).unwrap_or(current))
    }

    pub(crate) fn missing(&self) -> Vec<(Blob, Arrival)> {
        self.index.lock().missing.clone().into_iter().collect()
    }

    pub(crate) fn transfer(&self) -> Transfer {
        let index = self.index.lock();
        let transfer = index.transfer(index.missing.keys().copied());
        transfer.map_or_else(Transfer::default, |rest| Transfer {
            total_bytes: rest.total_bytes + index.arrived_bytes,
            received_bytes: rest.received_bytes + index.arrived_bytes,
            ..rest
        })
    }

    /// How far a set of files has come, unless all of it is here.
    pub(crate) fn lacking(&self, blobs: impl IntoIterator<Item = Blob>) -> Option<Transfer> {
        self.index.lock().transfer(blobs)
    }

    pub(crate) fn arriving(&self, blob: Blob, change: impl FnOnce(&mut Arrival)) {
        self.index.lock().missing.get_mut(&blob).map(change);
        self.changes.send_replace(());
    }

    pub(crate) fn arrived(&self, blob: Blob) {
        let mut index = self.index.lock();
        if index.missing.remove(&blob).is_some() {
            index.arrived_bytes += blob.size;
        }
        index.end_round();
        index.held.insert(blob.sha256);
        self.changes.send_replace(());
    }

    /// A file that was here is gone or damaged, so it is fetched again.
    pub(crate) fn lost(&self, blob: Blob) {
        let mut index = self.index.lock();
        index.held.remove(&blob.sha256);
        index.missing.entry(blob).or_default();
        self.changes.send_replace(());
    }
}

fn blobs_of<'a>(
    view: &'a View,
    nodes: impl Iterator<Item = &'a Node>,
) -> impl Iterator<Item = Blob> {
    nodes
        .filter(|node| node.rack.is_some() && view.site.serves(&view.rack, node))
        .flat_map(|node| node.blobs(&view.site, &view.images))
}
