//! Shows volumes of a draft to the kernel as files, so that it can mount them.
//! One thread uses the files, while another answers from the draft.

use super::mount::with_mount;
use anyhow::{Context, Result};
use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyWrite, Request, Session, SessionACL,
    WriteFlags,
};
use rackd_disk::Draft;
use std::{
    ffi::OsStr,
    fs::File,
    io::{Read, Seek},
    ops::Range,
    os::fd::AsRawFd,
    panic::resume_unwind,
    path::Path,
    sync::mpsc,
    thread,
    time::{Duration, UNIX_EPOCH},
};

/// How long the kernel may keep a file's name and size, which never change.
const VALID: Duration = Duration::from_secs(86_400);
/// The inode of the first file. The folder has number 1.
const FIRST_INODE: u64 = 2;

/// The image's bytes that make up one file, in order.
pub(crate) type Pieces = Vec<Range<u64>>;

pub(super) fn size_bytes(pieces: &[Range<u64>]) -> u64 {
    pieces.iter().map(|it| it.end - it.start).sum()
}

/// Runs `work` on a thread of its own, with an open file for each of `files`.
/// It returns only when the kernel has let go of them all, so every file system
/// in them is unmounted, and all its changes are in the draft.
pub(crate) fn lend<T: Send>(
    draft: &mut Draft<impl Read + Seek>,
    files: Vec<Pieces>,
    work: impl FnOnce(Vec<File>) -> Result<T> + Send,
) -> Result<T> {
    let (sender, transfers) = mpsc::channel();
    let folder = Folder { files, sender };
    thread::scope(|scope| {
        let worker = scope.spawn(|| work(open(folder).context("cannot use FUSE")?));
        // After a fault the rest are dropped, which answers each with an error.
        let mut served = Ok(());
        for transfer in transfers {
            served = served.and_then(|()| transfer.answer(draft));
        }
        let outcome = worker.join().unwrap_or_else(|panic| resume_unwind(panic));
        served.and(outcome)
    })
}

fn open(folder: Folder) -> Result<Vec<File>> {
    super::mount::isolate()?;
    let open = |path: &Path| File::options().read(true).write(true).open(path);
    let (device, count) = (open(Path::new("/dev/fuse"))?, folder.files.len());
    let fd = device.as_raw_fd();
    let options = format!("fd={fd},rootmode=40000,user_id=0,group_id=0");
    with_mount(Path::new("rackd"), "fuse", 0, &options, |point| {
        let session = Session::from_fd(folder, device.into(), SessionACL::All, Config::default())?;
        thread::Builder::new().spawn(|| session.run())?;
        let names = (0..count).map(|number| point.join(number.to_string()));
        names.map(|name| Ok(open(&name)?)).collect()
    })
}

enum Transfer {
    Read(Pieces, ReplyData),
    Write(Pieces, Vec<u8>, ReplyWrite),
}

impl Transfer {
    fn answer(self, draft: &mut Draft<impl Read + Seek>) -> Result<()> {
        match self {
            Self::Read(pieces, reply) => {
                let parts = pieces.into_iter().map(|piece| draft.get(piece));
                reply.data(&parts.collect::<Result<Vec<_>>>()?.concat());
            }
            Self::Write(pieces, bytes, reply) => {
                let mut done = 0;
                for piece in pieces {
                    let length = (piece.end - piece.start) as usize;
                    draft.change(piece.start, &bytes[done..][..length])?;
                    done += length;
                }
                reply.written(done as u32);
            }
        }
        Ok(())
    }
}

/// Its files are called `0`, `1` and so on.
struct Folder {
    files: Vec<Pieces>,
    sender: mpsc::Sender<Transfer>,
}

impl Folder {
    fn file(&self, inode: INodeNo) -> Option<&Pieces> {
        self.files.get(inode.0.checked_sub(FIRST_INODE)? as usize)
    }

    /// Where these bytes of a file lie in the image, as far as the file goes.
    fn locate(&self, inode: INodeNo, mut offset: u64, mut length: u64) -> Pieces {
        let mut found = Vec::new();
        for piece in self.file(inode).into_iter().flatten() {
            let skipped = offset.min(piece.end - piece.start);
            let start = piece.start + skipped;
            let taken = length.min(piece.end - start);
            found.extend((taken > 0).then_some(start..start + taken));
            (offset, length) = (offset - skipped, length - taken);
        }
        found
    }

    fn attributes(&self, inode: INodeNo) -> FileAttr {
        let file = self.file(inode);
        FileAttr {
            ino: inode,
            size: file.map_or(0, |it| size_bytes(it)),
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: file.map_or(FileType::Directory, |_| FileType::RegularFile),
            perm: 0o700,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }
}

impl Filesystem for Folder {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match name.to_string_lossy().parse::<u64>() {
            Ok(number) if number < self.files.len() as u64 => {
                let attributes = self.attributes(INodeNo(FIRST_INODE + number));
                reply.entry(&VALID, &attributes, Generation(0));
            }
            _ => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&VALID, &self.attributes(inode));
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let pieces = self.locate(inode, offset, length.into());
        self.sender.send(Transfer::Read(pieces, reply)).ok();
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let pieces = self.locate(inode, offset, bytes.len() as u64);
        let transfer = Transfer::Write(pieces, bytes.to_vec(), reply);
        self.sender.send(transfer).ok();
    }
}
