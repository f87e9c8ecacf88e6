//! Tells a kernel's architecture from its first bytes.

use crate::model::Arch;
use anyhow::{Result, bail};
use flate2::read::GzDecoder;
use std::io::Read;

/// Holds every header that is read here, compressed or not.
pub const HEAD_BYTES: u64 = 64 << 10;

/// The architecture that the header shows, else the one `stated`, else amd64.
pub fn arch(head: &[u8], stated: Option<Arch>) -> Result<Arch> {
    anyhow::ensure!(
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
    match pe_machine(head) {
        None => Ok(None),
        Some(0x8664) => Ok(Some(Arch::Amd64)),
        Some(0xaa64) => Ok(Some(Arch::Arm64)),
        Some(other) => {
            bail!("it is built for PE machine {other:#06x}: give an amd64 or arm64 kernel")
        }
    }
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
    fn without_a_header_the_flag_decides() {
        for head in [b"MZ".to_vec(), head(&[(0, b"MZ"), (0x3c, &[0xff; 4])])] {
            assert_eq!(arch(&head, None).unwrap(), Arch::Amd64);
            assert_eq!(arch(&head, Some(Arch::Arm64)).unwrap(), Arch::Arm64);
        }
    }
}
