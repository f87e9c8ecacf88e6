//! Tells an image's format by its content, and packs it.

use super::{Index, index::CHUNK_BYTES, pack::Packer, qcow2};
use anyhow::{Context, Result, bail, ensure};
use liblzma::stream::{CONCATENATED, Stream};
use std::{
    fs::File,
    io::{self, Cursor, Read, Write},
    path::Path,
};

/// Reaches the mark of an ISO, the furthest of those below.
const HEAD_BYTES: u64 = 64 << 10;
/// `xz -9` needs 65 MiB to unpack. A header can ask for gigabytes.
const XZ_MEMORY: u64 = 256 << 20;

const TO_QCOW2: &str = "convert it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "unpack it, and add the disk image inside";
const VHD: &[u8] = b"conectix";
const VHD_FOOTER_BYTES: usize = 512;

/// What is often mistaken for an image that rackd takes: where its mark lies,
/// the mark, its name, and what to do.
const OTHERS: [(usize, &[u8], &str, &str); 10] = [
    (0, b"KDMV", "a VMDK image", TO_QCOW2),
    (0, b"# Disk DescriptorFile", "a VMDK image", TO_QCOW2),
    (0, VHD, "a VHD image", TO_QCOW2),
    (0, b"vhdxfile", "a VHDX image", TO_QCOW2),
    (0, b"QED\0", "a QED image", TO_QCOW2),
    (64, b"\x7f\x10\xda\xbe", "a VDI image", TO_QCOW2),
    (0, b"BZh", "in bzip2", UNPACK),
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (257, b"ustar", "a tar archive", UNPACK),
    (
        32769,
        b"CD001",
        "an ISO",
        "add its kernel and initrd with --kernel and --initrd, or use a cloud image",
    ),
];

pub struct Input<'a> {
    pub stream: Box<dyn Read + 'a>,
    /// The same bytes, where they lie in a file.
    pub file: Option<File>,
    /// The folder for a copy of a qcow2 image that does not.
    pub scratch: &'a Path,
}

/// Writes the packed data to `data`, and returns its index.
pub fn convert(input: Input<'_>, data: &mut dyn Write) -> Result<Index> {
    let (head, stream) = peek(input.stream)?;
    let (file, stream): (_, Box<dyn Read>) = match head[..] {
        [0x1f, 0x8b, ..] => (None, Box::new(flate2::read::MultiGzDecoder::new(stream))),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let xz = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?;
            let decoder = liblzma::read::XzDecoder::new_stream(stream, xz);
            (None, Box::new(decoder))
        }
        // pzstd starts with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (None, Box::new(zstd::Decoder::new(stream)?))
        }
        _ => (input.file, stream),
    };
    let (head, mut stream) = peek(stream)?;
    ensure!(!head.is_empty(), "it is empty");

    let mut packer = Packer::new(data)?;
    let size_bytes = if head.starts_with(qcow2::MAGIC) {
        let file = file.map_or_else(|| spool(&mut stream, input.scratch), Ok)?;
        qcow2::read(&file, &mut packer)?
    } else {
        for (at, mark, what, fix) in OTHERS {
            if head.get(at..).is_some_and(|rest| rest.starts_with(mark)) {
                bail!("it is {what}, not a qcow2 or raw disk image: {fix}");
            }
        }
        read_raw(&mut stream, &mut packer)?
    };
    packer.finish(size_bytes)
}

/// The first bytes, and the whole stream again.
fn peek<'a>(mut stream: Box<dyn Read + 'a>) -> Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let head = next(&mut stream, HEAD_BYTES)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

fn next(stream: &mut dyn Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    let read = stream.take(length).read_to_end(&mut bytes);
    read.context("it cannot be read to its end: it may be damaged or cut short")?;
    Ok(bytes)
}

/// qcow2 cannot be read in one pass.
fn spool(stream: &mut dyn Read, scratch: &Path) -> Result<File> {
    let place = || format!("cannot make a copy in {}", scratch.display());
    let mut file = tempfile::tempfile_in(scratch).with_context(place)?;
    io::copy(stream, &mut file).with_context(place)?;
    Ok(file)
}

fn read_raw(stream: &mut dyn Read, packer: &mut Packer<'_>) -> Result<u64> {
    let (mut size_bytes, mut is_vhd) = (0, false);
    loop {
        let bytes = next(stream, CHUNK_BYTES)?;
        if bytes.is_empty() {
            // A VHD of fixed size is a raw disk with one more sector.
            ensure!(
                !is_vhd,
                "it is a VHD image, not a qcow2 or raw disk image: \
                 convert it with `qemu-img convert -f vpc -O qcow2`"
            );
            return Ok(size_bytes);
        }
        is_vhd = bytes[bytes.len().saturating_sub(VHD_FOOTER_BYTES)..].starts_with(VHD);
        packer.put(size_bytes, &bytes)?;
        size_bytes += bytes.len() as u64;
    }
}
