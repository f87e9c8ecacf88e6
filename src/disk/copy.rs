//! Copies one partition of an image onto a device of its own, such as an array.

use super::{Device, Draft, stream::Target};
use anyhow::{Result, ensure};
use std::{
    io::{Read, Seek},
    ops::Range,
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
        let frames = (self.packed.index.frames())
            .skip_while(|(it, _)| it.end() <= from.start)
            .take_while(|(it, _)| it.offset < from.end);
        let target = Target {
            device,
            part: from.clone(),
            origin: from.start,
        };
        target.fill(frames, |_| true, &mut data)?;
        for (offset, bytes) in &self.changes {
            target.put(*offset, bytes)?;
        }
        device.flush()
    }
}
