//! NVMe's Sanitize and Format NVM, as admin commands of the base specification.

use super::{COMMAND_LIMIT, Drive, ERASE_LIMIT, wait};
use crate::{Meter, field, is_zero};
use anyhow::{Context, Result, bail, ensure};
use rackd_model::EraseMethod::{self, *};
use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

/// From `linux/nvme_ioctl.h`.
const NVME_IOCTL_ID: libc::Ioctl = 0x4e40;
const NVME_IOCTL_ADMIN_CMD: libc::Ioctl = 0xc048_4e41_u32 as libc::Ioctl;

pub(crate) const GET_LOG: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const FORMAT: u8 = 0x80;
const SANITIZE: u8 = 0x84;

/// What Identify can return.
const NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const ACTIVE_NAMESPACES: u32 = 0x02;
const ALLOCATED_NAMESPACES: u32 = 0x10;
/// The Sanitize Status page, and its length in words less one.
const SANITIZE_LOG: u32 = 0x81 | 127 << 16;

/// The best first: each method, its bit in SANICAP, and its command's word 10.
const SANITIZES: [(EraseMethod, u8, u32); 3] = [
    (NvmeSanitizeBlock, 0b010, 2),
    (NvmeSanitizeCrypto, 0b001, 4),
    // In one pass, since none would mean sixteen.
    (NvmeSanitizeOverwrite, 0b100, 3 | 1 << 4),
];

/// `struct nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct Passthru {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    unused: [u64; 2],
    address: u64,
    metadata_bytes: u32,
    data_bytes: u32,
    words: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<Passthru>() == 72);

pub(super) struct Nvme<F> {
    pub namespace: u32,
    /// Gives a command with this opcode, namespace and word 10, which may fill the buffer.
    pub send: F,
}

/// `None` unless it is a namespace of an NVMe drive.
pub(super) fn open(file: &File) -> Option<impl Drive> {
    // SAFETY: the request takes no argument.
    let namespace = u32::try_from(unsafe { libc::ioctl(file.as_raw_fd(), NVME_IOCTL_ID) }).ok()?;
    let send = move |opcode: u8, namespace: u32, word: u32, data: &mut [u8]| {
        let limit = if opcode == FORMAT {
            ERASE_LIMIT
        } else {
            COMMAND_LIMIT
        };
        admin(file, (opcode, namespace, word), data, limit)
    };
    Some(Nvme { namespace, send })
}

/// Gives a command with this opcode, namespace and word 10, which may fill `data`.
pub(crate) fn admin(
    file: &File,
    (opcode, namespace, word): (u8, u32, u32),
    data: &mut [u8],
    limit: Duration,
) -> Result<()> {
    let mut command = Passthru {
        opcode,
        namespace,
        address: if data.is_empty() {
            0
        } else {
            data.as_mut_ptr() as u64
        },
        data_bytes: data.len() as u32,
        words: [word, 0, 0, 0, 0, 0],
        timeout_ms: limit.as_millis() as u32,
        ..Passthru::default()
    };
    // SAFETY: the request uses that struct, and writes at most `data_bytes` to `data`.
    match unsafe { libc::ioctl(file.as_raw_fd(), NVME_IOCTL_ADMIN_CMD, &raw mut command) } {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error().into()),
        status => bail!(
            "the drive answers with the NVMe status {:#05x}",
            status & 0x7ff
        ),
    }
}

impl<F: Fn(u8, u32, u32, &mut [u8]) -> Result<()>> Nvme<F> {
    fn identify(&self, what: u32, namespace: u32) -> Result<Vec<u8>> {
        let mut data = vec![0; 4096];
        (self.send)(IDENTIFY, namespace, what, &mut data).context("it does not identify itself")?;
        Ok(data)
    }

    /// Namespaces that are attached to no controller, or to another, hold data too.
    fn is_alone(&self, controller: &[u8]) -> Result<bool> {
        let manages_namespaces = controller[256] & 0b1000 != 0;
        if !manages_namespaces {
            // NVMe 1.0 has no list. With several controllers, each lists only its own.
            let (most, shared) = (
                u32::from_le_bytes(field(controller, 516)),
                controller[76] & 0b10 != 0,
            );
            if most == 1 || shared {
                return Ok(most == 1);
            }
        }
        let which = if manages_namespaces {
            ALLOCATED_NAMESPACES
        } else {
            ACTIVE_NAMESPACES
        };
        let list = self.identify(which, 0)?;
        Ok(u32::from_le_bytes(field(&list, 0)) == self.namespace && is_zero(&list[4..]))
    }

    fn has_sanitized(&self) -> Result<bool> {
        let mut log = [0; 512];
        (self.send)(GET_LOG, u32::MAX, SANITIZE_LOG, &mut log)?;
        match log[2] & 0b111 {
            1 | 4 => Ok(true),
            2 => Ok(false),
            status => bail!("the drive's log has the sanitize status {status}"),
        }
    }

    /// It keeps the namespace's sector size, metadata and protection.
    fn format(&self, erase_setting: u32) -> Result<()> {
        let namespace = self.identify(NAMESPACE, self.namespace)?;
        let (flbas, dps) = (u32::from(namespace[26]), u32::from(namespace[29]));
        let kept = flbas & 0x1f | (dps & 0xf) << 5 | (flbas >> 5 & 0b11) << 12;
        (self.send)(FORMAT, self.namespace, kept | erase_setting << 9, &mut [])
    }
}

impl<F: Fn(u8, u32, u32, &mut [u8]) -> Result<()> + Sync> Drive for Nvme<F> {
    fn method(&self) -> Result<EraseMethod> {
        let controller = self.identify(CONTROLLER, 0)?;
        let (can_format, sanicap, fna) = (
            controller[256] & 0b10 != 0,
            controller[328],
            controller[524],
        );
        let sanitize = SANITIZES.iter().find(|(_, bit, _)| sanicap & bit != 0);
        ensure!(
            can_format || sanitize.is_some(),
            "it has neither Sanitize nor Format NVM"
        );
        // Sanitize always takes the whole drive, and on some drives so does Format NVM.
        let (alone, formats_all) = (self.is_alone(&controller)?, fna & 0b11 != 0);
        match sanitize {
            Some((method, ..)) if alone => Ok(*method),
            _ if can_format && (alone || !formats_all) => Ok(match fna & 0b100 {
                0 => NvmeFormatUserData,
                _ => NvmeFormatCrypto,
            }),
            _ => bail!("that would erase the drive's other namespaces too"),
        }
    }

    fn erase(&self, method: EraseMethod, meter: &Meter) -> Result<()> {
        let Some((.., action)) = SANITIZES.iter().find(|it| it.0 == method) else {
            return self.format(if method == NvmeFormatCrypto { 2 } else { 1 });
        };
        (self.send)(SANITIZE, 0, *action, &mut [])?;
        wait(meter, || self.has_sanitized())
    }
}
