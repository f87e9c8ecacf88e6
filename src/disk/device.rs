//! A block device that is open for writing. Each write first asks the job's
//! meter whether it may.

use super::{END_BYTES, Meter, is_zero};
use anyhow::{Context, Result};
use nix::fcntl::{FallocateFlags, fallocate};
use rackd_model::Digest;
use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
};

/// From `linux/fs.h`.
const BLKFLSBUF: libc::Ioctl = 0x1261;
const BLKDISCARD: libc::Ioctl = 0x1277;
const BLKZEROOUT: libc::Ioctl = 0x127f;

/// Nothing can stop a command once it is given. A slow disk does these in
/// about a second.
const ZERO_STEP: u64 = 64 << 20;
const DISCARD_STEP: u64 = 1 << 30;

/// Whether both ends of a disk hold only zeros, and the fingerprint of the first.
pub fn glance(disk: &File, size_bytes: u64) -> (bool, Option<Digest>) {
    let length = END_BYTES.min(size_bytes);
    let read = |offset| {
        let mut bytes = vec![0; length as usize];
        disk.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let head = read(0);
    let blank = head.as_deref().is_some_and(is_zero)
        && read(size_bytes - length).as_deref().is_some_and(is_zero);
    (blank, head.as_deref().map(super::fingerprint::of))
}

pub struct Device<'a> {
    pub path: String,
    pub file: File,
    pub size_bytes: u64,
    pub sector_bytes: u64,
    pub meter: &'a Meter,
}

impl<'a> Device<'a> {
    /// Fails if anything has the disk mounted, or open in the same way.
    pub fn open(path: &str, meter: &'a Meter) -> Result<Self> {
        let open = || -> io::Result<Self> {
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_EXCL);
            let mut file = options.open(path)?;
            let mut sector: libc::c_int = 0;
            // SAFETY: the request writes one int.
            if unsafe { libc::ioctl(file.as_raw_fd(), libc::BLKSSZGET, &raw mut sector) } != 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(Self {
                path: path.to_owned(),
                size_bytes: file.seek(SeekFrom::End(0))?,
                sector_bytes: sector.unsigned_abs().into(),
                file,
                meter,
            })
        };
        open().with_context(|| format!("cannot open {path} for writing"))
    }

    /// The same without the page cache. It takes only whole sectors, from aligned memory.
    pub(super) fn uncached(&self) -> Result<Self> {
        let (mut options, path) = (File::options(), self.path.clone());
        let file = options.write(true).custom_flags(libc::O_DIRECT).open(&path);
        let file = file.with_context(|| format!("cannot open {path} for writing"))?;
        Ok(Self {
            path,
            file,
            ..*self
        })
    }

    pub(super) fn head(&self) -> Range<u64> {
        0..END_BYTES.min(self.size_bytes)
    }

    pub(super) fn tail(&self) -> Range<u64> {
        self.size_bytes.saturating_sub(END_BYTES)..self.size_bytes
    }

    /// The part of `range` that lies in neither end.
    pub(super) fn inner(&self, range: &Range<u64>) -> Range<u64> {
        overlap(range, &(self.head().end..self.tail().start))
    }

    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let read = self.file.read_exact_at(bytes, offset);
        read.with_context(|| format!("cannot read {} at byte {offset}", self.path))
    }

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.meter.check()?;
        let written = self.file.write_all_at(bytes, offset);
        written.with_context(|| format!("cannot write {} at byte {offset}", self.path))
    }

    pub(super) fn flush(&self) -> Result<()> {
        let flushed = self.file.sync_data();
        flushed.with_context(|| format!("cannot write {}", self.path))
    }

    /// For when the disk has changed in a way that the kernel did not see.
    pub(super) fn drop_cache(&self) -> Result<()> {
        let dropped = self.command(BLKFLSBUF, 0, 0);
        dropped.with_context(|| format!("cannot drop the cache of {}", self.path))
    }

    /// Leaves the disk blank. The first MiB goes last, as the disk is known by it.
    pub(super) fn clear_ends(&self) -> Result<()> {
        for end in [self.tail(), self.head()] {
            self.write(end.start, &vec![0; (end.end - end.start) as usize])?;
            self.flush()?;
        }
        Ok(())
    }

    /// Makes `range` read as zero, in the cheapest way that the disk guarantees.
    pub(super) fn zero(&self, range: Range<u64>) -> Result<()> {
        // This frees the blocks too, and fails on a disk that cannot do it itself.
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        for (offset, length) in steps(range, ZERO_STEP) {
            self.meter.check()?;
            if fallocate(&self.file, punch, offset as i64, length as i64).is_err() {
                let zeroed = self.command(BLKZEROOUT, offset, length);
                zeroed.with_context(|| format!("cannot zero {} at byte {offset}", self.path))?;
            }
            self.meter.advance(length);
        }
        Ok(())
    }

    /// Only advice, which many disks do not take.
    pub(super) fn discard(&self, range: Range<u64>) -> Result<()> {
        for (offset, length) in steps(range, DISCARD_STEP) {
            self.meter.check()?;
            if self.command(BLKDISCARD, offset, length).is_err() {
                break;
            }
            self.meter.advance(length);
        }
        Ok(())
    }

    fn command(&self, request: libc::Ioctl, offset: u64, length: u64) -> io::Result<()> {
        let range = [offset, length];
        // SAFETY: each request reads at most two 64-bit numbers.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request, range.as_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Empty if they have none.
pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The offset and length of each piece.
fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = (u64, u64)> {
    let end = range.end;
    let offsets = range.step_by(step as usize);
    offsets.map(move |offset| (offset, step.min(end - offset)))
}
