//! ATA's Sanitize and Security feature sets, through SCSI's ATA PASS-THROUGH (16).

use super::{COMMAND_LIMIT, Drive, ERASE_LIMIT, wait};
use crate::{Meter, field};
use anyhow::{Context, Result, anyhow, bail, ensure};
use rackd_model::EraseMethod::{self, *};
use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

/// From `scsi/sg.h`.
const SG_IO: libc::Ioctl = 0x2285;

const SANITIZE: u8 = 0xb4;
const IDENTIFY: u8 = 0xec;
const SET_PASSWORD: u8 = 0xf1;
const ERASE_PREPARE: u8 = 0xf3;
const ERASE_UNIT: u8 = 0xf4;
const DISABLE_PASSWORD: u8 = 0xf6;

/// A drive erases itself only under a password, which the erase removes. It is no
/// secret: whoever finds a drive that lost power in between must be able to unlock it.
const PASSWORD: &str = "rackd";

/// The best first: each method, its bit in word 59, its feature and its key.
const SANITIZES: [(EraseMethod, u16, u8, u64); 3] = [
    (AtaSanitizeBlock, 1 << 15, 0x12, 0x426b_4572),
    (AtaSanitizeCrypto, 1 << 13, 0x11, 0x4372_7970),
    (AtaSanitizeOverwrite, 1 << 14, 0x14, 0x4f57 << 32),
];
const HAS_SANITIZE: u16 = 1 << 12;
/// In the count that Sanitize returns.
const SANITIZED: u16 = 1 << 15;
const SANITIZING: u16 = 1 << 14;
const SANITIZE_FROZEN: u16 = 1 << 13;
/// In word 128.
const HAS_SECURITY: u16 = 1;
const HAS_PASSWORD: u16 = 1 << 1;
const SECURITY_FROZEN: u16 = 1 << 3;
const HAS_ENHANCED: u16 = 1 << 5;

/// `struct sg_io_hdr`.
#[repr(C)]
#[derive(Default)]
struct SgIo {
    interface: i32,
    direction: i32,
    command_bytes: u8,
    sense_room: u8,
    vectors: u16,
    data_bytes: u32,
    data: usize,
    command: usize,
    sense: usize,
    timeout_ms: u32,
    flags: [u32; 2],
    user: usize,
    status: [u8; 3],
    sense_bytes: u8,
    host_status: u16,
    driver_status: u16,
    rest: [u32; 3],
}

const _: () = assert!(size_of::<SgIo>() == 88);

/// It gives a SCSI command with its data, and returns any sense data.
pub(super) struct Ata<F>(pub F);

pub(super) fn open(file: &File) -> impl Drive {
    Ata(move |command: [u8; 16], data: &mut [u8]| {
        let limit = if command[14] == ERASE_UNIT {
            ERASE_LIMIT
        } else {
            COMMAND_LIMIT
        };
        let reads = command[14] == IDENTIFY;
        scsi(file, &command, (data, reads), limit)
    })
}

/// Gives a SCSI command, which `reads` into `data` or sends it. Returns any sense data.
pub(crate) fn scsi(
    file: &File,
    command: &[u8],
    (data, reads): (&mut [u8], bool),
    limit: Duration,
) -> Result<Vec<u8>> {
    let mut sense = [0; 64];
    let mut request = SgIo {
        interface: b'S'.into(),
        direction: match reads {
            _ if data.is_empty() => -1,
            true => -3,
            false => -2,
        },
        command_bytes: command.len() as u8,
        sense_room: sense.len() as u8,
        data_bytes: data.len() as u32,
        data: data.as_mut_ptr() as usize,
        command: command.as_ptr() as usize,
        sense: sense.as_mut_ptr() as usize,
        timeout_ms: limit.as_millis() as u32,
        ..SgIo::default()
    };
    // SAFETY: the three buffers have the lengths given, and outlive the call.
    if unsafe { libc::ioctl(file.as_raw_fd(), SG_IO, &raw mut request) } != 0 {
        return Err(io::Error::last_os_error().into());
    }
    let sense: Vec<u8> = sense.into_iter().take(request.sense_bytes.into()).collect();
    let answered = request.host_status == 0 && (request.status[0] == 0 || !sense.is_empty());
    ensure!(
        answered,
        "the command timed out, or did not reach the drive"
    );
    Ok(sense)
}

/// The count register, if the sense data has it. An error unless the command succeeded.
pub(crate) fn outcome(sense: &[u8]) -> Result<Option<u16>> {
    /// A device fault, or an error.
    const FAILED: u8 = 0x21;
    let (key, status, count) = match *sense {
        [] => return Ok(None),
        [
            0x72,
            key,
            _,
            _,
            _,
            _,
            _,
            _,
            0x09,
            _,
            _,
            _,
            high,
            low,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            status,
            ..,
        ] => (key, status, Some(u16::from_be_bytes([high, low]))),
        // The fixed format has no room for the count's upper half.
        [0x70 | 0xf0, _, key, _, status, ..] => (key, status, None),
        _ => (u8::MAX, 0, None),
    };
    // The sense key is "no sense", or "recovered error", by which the registers are sent.
    ensure!(
        key & 0xf <= 1 && status & FAILED == 0,
        "the command is refused"
    );
    Ok(count)
}

impl<F: Fn([u8; 16], &mut [u8]) -> Result<Vec<u8>>> Ata<F> {
    /// `data` is one sector, or none.
    fn give(&self, code: u8, feature: u8, lba: u64, data: &mut [u8]) -> Result<Option<u16>> {
        let (protocol, transfer) = match code {
            // With 48 bits, and the registers sent back.
            SANITIZE => (3 << 1 | 1, 0x20),
            ERASE_PREPARE => (3 << 1, 0),
            IDENTIFY => (4 << 1, 0x0e),
            _ => (5 << 1, 0x06),
        };
        // One sector, or one pass of overwriting.
        let count = u8::from(!data.is_empty() || feature == 0x14);
        let [a, b, c, d, e, f, ..] = lba.to_le_bytes();
        let command = [
            0x85, protocol, transfer, 0, feature, 0, count, d, a, e, b, f, c, 0x40, code, 0,
        ];
        outcome(&(self.0)(command, data)?)
    }

    fn sanitize_status(&self) -> Result<u16> {
        let count = self.give(SANITIZE, 0, 0, &mut [])?;
        count.context("its controller does not pass the drive's status on")
    }

    fn with_password(&self, code: u8, flags: u8) -> Result<()> {
        let mut sector = [0; 512];
        sector[0] = flags;
        sector[2..][..PASSWORD.len()].copy_from_slice(PASSWORD.as_bytes());
        self.give(code, 0, 0, &mut sector).map(drop)
    }

    fn erase_unit(&self, enhanced: bool) -> Result<()> {
        self.with_password(SET_PASSWORD, 0)
            .context("cannot set a password")?;
        let prepared = self.give(ERASE_PREPARE, 0, 0, &mut []);
        let erased = prepared.and_then(|_| self.with_password(ERASE_UNIT, u8::from(enhanced) << 1));
        erased.map_err(|error| match self.with_password(DISABLE_PASSWORD, 0) {
            Ok(()) => error,
            Err(_) => anyhow!("{error:#}, and the drive may keep the user password {PASSWORD:?}"),
        })
    }
}

impl<F: Fn([u8; 16], &mut [u8]) -> Result<Vec<u8>> + Sync> Drive for Ata<F> {
    fn method(&self) -> Result<EraseMethod> {
        let mut identity = [0; 512];
        (self.give(IDENTIFY, 0, 0, &mut identity))
            .map_err(|_| anyhow!("it takes neither NVMe nor ATA commands"))?;
        let word = |index: usize| u16::from_le_bytes(field(&identity, 2 * index));
        let has = |bit| word(128) & bit != 0;
        let offered = |bit: u16| word(59) & (HAS_SANITIZE | bit) == HAS_SANITIZE | bit;
        let sanitize = SANITIZES.iter().find(|it| offered(it.1));
        let mut frozen = has(SECURITY_FROZEN);
        let status = sanitize.map(|it| (it, self.sanitize_status()));
        if let Some((_, Err(error))) = status.as_ref().filter(|_| !has(HAS_SECURITY)) {
            bail!("it offers ATA Sanitize, and does not tell its status: {error:#}");
        }
        if let Some(((method, ..), Ok(status))) = status {
            ensure!(
                status & SANITIZING == 0,
                "it is still busy with an earlier erase"
            );
            if status & SANITIZE_FROZEN == 0 {
                return Ok(*method);
            }
            frozen |= !has(HAS_SECURITY);
        }
        if frozen {
            bail!("the firmware has frozen it; turn that off in the firmware's settings");
        }
        ensure!(
            has(HAS_SECURITY),
            "it offers neither ATA Sanitize nor ATA Security"
        );
        ensure!(
            !has(HAS_PASSWORD),
            "it has a password; if an erase was cut off, that is {PASSWORD:?}"
        );
        Ok(if has(HAS_ENHANCED) {
            AtaSecurityEnhanced
        } else {
            AtaSecurity
        })
    }

    fn erase(&self, method: EraseMethod, meter: &Meter) -> Result<()> {
        let Some((_, _, feature, key)) = SANITIZES.iter().find(|it| it.0 == method) else {
            return self.erase_unit(method == AtaSecurityEnhanced);
        };
        self.give(SANITIZE, *feature, *key, &mut [])?;
        wait(meter, || {
            let status = self.sanitize_status()?;
            ensure!(
                status & (SANITIZING | SANITIZED) != 0,
                "the drive stopped before the end"
            );
            Ok(status & SANITIZING == 0)
        })
    }
}
