//! A partition or a logical volume of the image, which no reader can leave.

use std::{
    cell::RefCell,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    rc::Rc,
};

/// What all readers of one image may take together. It ends any loop in a
/// damaged file system, and is many times what a sound one needs.
const READ_BYTES: u64 = 2 << 30;
/// The least that a read counts for.
const READ_COST: u64 = 2 << 10;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

struct Disk {
    source: Box<dyn Source>,
    allowance: u64,
}

#[derive(Clone)]
pub(crate) struct Window {
    disk: Rc<RefCell<Disk>>,
    pieces: Vec<Range<u64>>,
    position: u64,
}

impl Window {
    pub(super) fn whole(source: impl Read + Seek + 'static, size_bytes: u64) -> Self {
        let all = 0..size_bytes;
        let disk = Disk {
            source: Box::new(source),
            allowance: READ_BYTES,
        };
        Self {
            disk: Rc::new(RefCell::new(disk)),
            pieces: vec![all],
            position: 0,
        }
    }

    /// These bytes of the whole disk, one piece after another.
    pub(super) fn part(&self, pieces: Vec<Range<u64>>) -> Self {
        Self {
            disk: self.disk.clone(),
            pieces,
            position: 0,
        }
    }

    pub(super) fn size(&self) -> u64 {
        let lengths = self.pieces.iter().map(|it| it.end - it.start);
        lengths.fold(0, u64::saturating_add)
    }

    pub(super) fn fill(&mut self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.position = at;
        self.read_exact(buffer)
    }

    /// Its first bytes, with zeros for those beyond its end.
    pub(super) fn head(&self, length: u64) -> io::Result<Vec<u8>> {
        let mut head = vec![0; length as usize];
        (self.clone()).fill(0, &mut head[..length.min(self.size()) as usize])?;
        Ok(head)
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut disk, mut skip) = (self.disk.borrow_mut(), self.position);
        for piece in &self.pieces {
            let length = piece.end - piece.start;
            if skip >= length {
                skip -= length;
                continue;
            }
            disk.source.seek(SeekFrom::Start(piece.start + skip))?;
            let read = (&mut disk.source).take(length - skip).read(buffer)?;
            let left = disk.allowance.checked_sub(READ_COST.max(read as u64));
            disk.allowance = left.ok_or_else(|| io::Error::other("it takes too much reading"))?;
            self.position += read as u64;
            return Ok(read);
        }
        Ok(0)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.size().checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// The FAT reader wants a device that it could write to.
impl Write for Window {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
