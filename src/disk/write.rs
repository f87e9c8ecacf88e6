//! Puts an image on a disk, with the changes that were made to it.
//!
//! The disk's ends are cleared first and written last. So a disk that is half
//! written is blank, and no firmware tries to start it.

use super::{Device, Draft, END_BYTES, held, index::Chunk, stream::Target};
use anyhow::{Result, ensure};
use rackd_model::Id;
use std::io::{Read, Seek};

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

    /// `data` is the image's data again, and is read from start to end. Where the disk holds
    /// much of it, the draft's own source gives the rest, a frame at a time.
    pub fn write(mut self, mut data: impl Read + Seek) -> Result<()> {
        let (device, size_bytes) = (self.device, self.draft.size_bytes());
        let packed = &mut self.draft.packed;
        let frames = packed.index.frames();
        let frames = Vec::from_iter(frames.skip_while(|(it, _)| it.offset < END_BYTES));
        let held = held::find(&frames, packed, device)?;
        (device.meter).begin(format!("writing {}", device.path), size_bytes)?;
        device.clear_ends()?;

        let (frames, wanted) = (frames.into_iter(), |it: &Chunk| !held.contains(&it.offset));
        let target = Target {
            device,
            part: device.inner(&(0..size_bytes.next_multiple_of(device.sector_bytes))),
            origin: 0,
        };
        match held.is_empty() {
            true => target.fill(frames, wanted, &mut data)?,
            false => target.fill(frames, wanted, &mut packed.data)?,
        }
        for (offset, bytes) in &self.draft.changes {
            target.put(*offset, bytes)?;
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
