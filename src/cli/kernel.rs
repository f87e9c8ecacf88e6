//! Tells by a file's first bytes whether it is the kernel, initrd or loader that
//! it was given as. A failed download often leaves an error page in its place.

use anyhow::{Result, bail, ensure};
use flate2::read::GzDecoder;
use object::{
    pe::{ImageDosHeader, ImageNtHeaders64},
    read::pe::ImageNtHeaders,
};
use rackd_disk::contents;
use rackd_model::Arch;
use std::io::Read;

/// Holds every header that is read here, compressed or not.
pub(crate) const HEAD_BYTES: u64 = 64 << 10;
/// A Multiboot header, of version 1 or 2, lies within the first 32 KiB.
const MULTIBOOT: [[u8; 4]; 2] = [0x1bad_b002_u32.to_le_bytes(), 0xe852_50d6_u32.to_le_bytes()];
const AGAIN: &str = "download the file itself again";

pub(crate) fn refuse_page(head: &[u8]) -> Result<()> {
    let (text, ..) = encoding_rs::UTF_8.decode(&head[..head.len().min(1024)]);
    let text = text.trim_start().to_ascii_lowercase();
    // The last is how S3 and its kin refuse.
    let marks = ["<!doctype html", "<html", "<head>", "<body", "<error>"];
    let is_page = text.starts_with('<') && marks.iter().any(|mark| text.contains(mark));
    ensure!(!is_page, "it is a web page: {AGAIN}");
    Ok(())
}

/// For a file that may have any format but text. `what` is such as "an initrd".
pub(crate) fn refuse_text(head: &[u8], what: &str) -> Result<()> {
    refuse_page(head)?;
    let is_text = (head.iter()).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    ensure!(!is_text, "it is text, not {what}: {AGAIN}");
    Ok(())
}

/// `name` is the loader's in the image. iPXE for BIOS has no header.
pub(crate) fn check_loader(head: &[u8], name: &str) -> Result<()> {
    refuse_text(head, "a loader")?;
    ensure!(
        !name.ends_with("pxe") || pe_machine(head).is_none(),
        "it is an EFI program: give iPXE for BIOS as {name}"
    );
    if name.ends_with(".efi") {
        let (arch, machine) = match name.contains("aa64") || name.contains("arm64") {
            true => (Arch::Arm64, 0xaa64),
            false => (Arch::Amd64, 0x8664),
        };
        ensure!(
            pe_machine(head) == Some(machine),
            "it is no EFI program for {arch}: give one as {name}"
        );
    }
    Ok(())
}

/// The architecture that the header shows, else the one `stated`, else amd64.
pub(crate) fn arch(head: &[u8], stated: Option<Arch>) -> Result<Arch> {
    refuse_text(head, "a kernel")?;
    ensure!(
        !head.starts_with(b"QFI\xfb"),
        "it is a qcow2 disk image: add it with --disk"
    );
    // Distributions ship arm64 kernels gzipped. The stream is cut short here,
    // so an error after the first bytes is expected.
    let mut inflated = Vec::new();
    GzDecoder::new(head)
        .take(HEAD_BYTES)
        .read_to_end(&mut inflated)
        .ok();
    let shown = shown(if inflated.is_empty() { head } else { &inflated })?;
    match (shown, stated) {
        (Some(shown), Some(stated)) if shown != stated => {
            bail!("it is an {shown} kernel, not {stated}: leave out --arch, or give another kernel")
        }
        _ => Ok(shown.or(stated).unwrap_or(Arch::Amd64)),
    }
}

fn shown(head: &[u8]) -> Result<Option<Arch>> {
    if bytes_at(head, 0x202) == Some(*b"HdrS") {
        return Ok(Some(Arch::Amd64));
    }
    if bytes_at(head, 0x38) == Some(*b"ARM\x64") {
        return Ok(Some(Arch::Arm64));
    }
    if let Some(machine) = bytes_at(head, 18).filter(|_| head.starts_with(b"\x7fELF")) {
        return Ok(contents::arch(u16::from_le_bytes(machine))?);
    }
    let words = head.as_chunks().0;
    match pe_machine(head) {
        None if words.iter().take(8 << 10).any(|it| MULTIBOOT.contains(it)) => Ok(None),
        None => bail!("it is no kernel: give a Linux kernel, or an EFI, ELF or Multiboot program"),
        Some(0x8664) => Ok(Some(Arch::Amd64)),
        Some(0xaa64) => Ok(Some(Arch::Arm64)),
        Some(other) => {
            bail!("it is built for PE machine {other:#06x}: give an amd64 or arm64 kernel")
        }
    }
}

/// How long a Linux kernel or a 64-bit EFI program is at least, by its own header.
pub(crate) fn least_bytes(head: &[u8]) -> Option<u64> {
    // Boot protocol 2.04 widened the count of 16-byte paragraphs, which is rounded up.
    if bytes_at(head, 0x202) == Some(*b"HdrS")
        && u16::from_le_bytes(bytes_at(head, 0x206)?) >= 0x204
    {
        let paragraphs = u32::from_le_bytes(bytes_at(head, 0x1f4)?);
        return Some(u64::from(head[0x1f1]) * 512 + u64::from(paragraphs) * 16);
    }
    let mut offset = ImageDosHeader::parse(head).ok()?.nt_headers_offset().into();
    let (headers, _) = ImageNtHeaders64::parse(head, &mut offset).ok()?;
    let sections = headers.sections(head, offset).ok()?;
    Some(sections.max_section_file_offset())
}

fn pe_machine(head: &[u8]) -> Option<u16> {
    let header = head.get(u32::from_le_bytes(bytes_at(head, 0x3c)?) as usize..)?;
    let machine = u16::from_le_bytes(bytes_at(header, 4)?);
    (head.starts_with(b"MZ") && header.starts_with(b"PE\0\0")).then_some(machine)
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, read::GzEncoder};

    fn head(parts: &[(usize, &[u8])]) -> Vec<u8> {
        let mut head = vec![0; 1024];
        for (offset, bytes) in parts {
            head[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        head
    }

    fn pe(machine: u16) -> Vec<u8> {
        head(&[
            (0, b"MZ"),
            (0x3c, &[0x80]),
            (0x80, b"PE"),
            (0x84, &machine.to_le_bytes()),
        ])
    }

    #[test]
    fn the_header_decides_and_a_contradiction_is_refused() {
        let arm = head(&[(0x38, b"ARM\x64")]);
        let mut gzipped = Vec::new();
        GzEncoder::new(&arm[..], Compression::fast())
            .read_to_end(&mut gzipped)
            .unwrap();
        gzipped.truncate(gzipped.len() - 8);
        for (head, is, is_not) in [
            (head(&[(0x202, b"HdrS")]), Arch::Amd64, Arch::Arm64),
            (pe(0x8664), Arch::Amd64, Arch::Arm64),
            (arm, Arch::Arm64, Arch::Amd64),
            (gzipped, Arch::Arm64, Arch::Amd64),
            (pe(0xaa64), Arch::Arm64, Arch::Amd64),
        ] {
            assert_eq!(arch(&head, None).unwrap(), is);
            assert_eq!(arch(&head, Some(is)).unwrap(), is);
            assert!(arch(&head, Some(is_not)).is_err());
        }
        assert!(arch(&pe(0x5064), None).is_err());
    }

    #[test]
    fn the_flag_decides_where_the_header_does_not() {
        let elf = head(&[(0, b"\x7fELF"), (18, &[3])]);
        for head in [elf, head(&[(64, &MULTIBOOT[0])])] {
            assert_eq!(arch(&head, None).unwrap(), Arch::Amd64);
            assert_eq!(arch(&head, Some(Arch::Arm64)).unwrap(), Arch::Arm64);
        }
    }

    #[test]
    fn what_a_failed_download_leaves_is_no_kernel_initrd_or_loader() {
        for (text, is_page) in [
            ("\u{feff}\r\n<!DOCTYPE HTML PUBLIC>", true),
            ("<!-- proxy -->\n<html lang=\"de\">Zugriff gesperrt", true),
            (
                "<?xml version=\"1.0\"?>\n<Error><Code>NoSuchKey</Code>",
                true,
            ),
            ("<?xml version=\"1.0\"?>\n<profile/>", false),
            ("404: Not Found", false),
        ] {
            let text = text.as_bytes();
            assert_eq!(refuse_page(text).is_err(), is_page);
            arch(text, Some(Arch::Amd64)).unwrap_err();
            refuse_text(text, "an initrd").unwrap_err();
            check_loader(text, "undionly.kpxe").unwrap_err();
        }
        let cpio = head(&[(0, b"070701")]);
        refuse_text(&cpio, "an initrd").unwrap();
        arch(&cpio, None).unwrap_err();
        arch(&head(&[(0, b"MZ"), (0x3c, &[0xff; 4])]), None).unwrap_err();
        check_loader(&pe(0xaa64), "snponly-arm64.efi").unwrap();
        check_loader(&pe(0xaa64), "snponly.efi").unwrap_err();
        check_loader(&pe(0x8664), "undionly.kpxe").unwrap_err();
    }
}
