//! Asks a drive how it is: NVMe's health log, ATA's SMART, or SCSI's log pages.
//! Temperatures and counts of hours are left out, since they drift.

use crate::{
    field,
    secure::{ata, nvme},
};
use rackd_model::{DiskHealth, DiskState};
use std::{
    fs::File,
    time::{Duration, Instant},
};

/// Long enough for a disk to spin up.
const COMMAND_LIMIT: Duration = Duration::from_secs(20);
/// NVMe's SMART / Health Information page, and its length in words less one.
const HEALTH_LOG: u32 = 0x02 | 127 << 16;
/// Features of ATA's SMART command.
const READ_DATA: u8 = 0xd0;
const RETURN_STATUS: u8 = 0xda;
/// SCSI's log pages.
const SUPPORTED_PAGES: u8 = 0x00;
const READ_ERRORS: u8 = 0x03;
const SOLID_STATE: u8 = 0x11;
const EXCEPTIONS: u8 = 0x2f;

const PREDICTED: &str = "it predicts its own failure";

#[derive(Clone, Copy, Debug)]
pub enum CommandSet {
    Nvme,
    Ata,
    Scsi,
}

/// `None` if it does not tell. It only reads.
pub fn health(file: &File, set: CommandSet) -> Option<DiskHealth> {
    let began = Instant::now();
    let is_slow = || began.elapsed() >= COMMAND_LIMIT;
    let send = |command: &[u8], data: &mut [u8]| {
        (!is_slow()).then(|| ata::scsi(file, command, (data, true), COMMAND_LIMIT).ok())?
    };
    let told = match set {
        CommandSet::Nvme => {
            let (mut log, command) = ([0; 512], (nvme::GET_LOG, u32::MAX, HEALTH_LOG));
            let sent = nvme::admin(file, command, &mut log, COMMAND_LIMIT);
            sent.ok().map(|_| of_nvme(&log))
        }
        CommandSet::Ata => of_ata(send),
        CommandSet::Scsi => of_scsi(send),
    };
    told.or_else(|| {
        is_slow().then(|| DiskHealth {
            state: DiskState::Warning,
            reason: Some("it does not answer".to_owned()),
            used_percent: None,
        })
    })
}

fn judge(failing: &[&str], counts: &[(&str, u64)], used_percent: Option<u8>) -> DiskHealth {
    let counted = counts.iter().filter(|(_, count)| *count > 0);
    let mut reasons = Vec::from_iter(failing.iter().map(ToString::to_string));
    reasons.extend(counted.map(|(what, count)| format!("{what}: {count}")));
    if used_percent.is_some_and(|it| it >= 100) {
        reasons.push("its rated life is used up".to_owned());
    }
    DiskHealth {
        state: match (failing, &reasons[..]) {
            (_, []) => DiskState::Good,
            ([], _) => DiskState::Warning,
            _ => DiskState::Failing,
        },
        reason: Some(reasons.join(", ")).filter(|it| !it.is_empty()),
        used_percent,
    }
}

fn of_nvme(log: &[u8; 512]) -> DiskHealth {
    let warnings = [
        (0x01_u8, "it is short of spare blocks"),
        (0x04, "it is no longer reliable"),
        (0x08, "it has become read-only"),
        (0x10, "its cache has no backup power"),
    ];
    let raised = warnings.iter().filter(|(bit, _)| log[0] & bit != 0);
    let errors = [("media errors", u64::from_le_bytes(field(log, 160)))];
    judge(
        &Vec::from_iter(raised.map(|it| it.1)),
        &errors,
        Some(log[5]),
    )
}

/// `send` gives a SCSI command that reads, and returns the sense data.
fn of_ata(send: impl Fn(&[u8], &mut [u8]) -> Option<Vec<u8>>) -> Option<DiskHealth> {
    let smart = |feature: u8, data: &mut [u8]| {
        // Either with the registers sent back, or with one sector.
        let (protocol, transfer, count): (u8, u8, u8) = match feature {
            RETURN_STATUS => (3 << 1, 0x20, 0),
            _ => (4 << 1, 0x0e, 1),
        };
        let command = [
            0x85, protocol, transfer, 0, feature, 0, count, 0, 0, 0, 0x4f, 0, 0xc2, 0, 0xb0, 0,
        ];
        send(&command[..], data).filter(|sense| ata::outcome(sense).is_ok())
    };
    let sense = smart(RETURN_STATUS, &mut [])?;
    // Where the sense data's format has the middle and the high byte of the LBA.
    let (middle, high): (usize, usize) = match *sense.first()? {
        0x72 => (17, 19),
        _ => (10, 11),
    };
    let failing: &[&str] = match (*sense.get(middle)?, *sense.get(high)?) {
        (0x4f, 0xc2) => &[],
        (0xf4, 0x2c) => &[PREDICTED],
        _ => return None,
    };
    let mut data = [0; 512];
    let has_data = smart(READ_DATA, &mut data).is_some();
    let raw = |id: u8| {
        let mut attributes = data[2..362].chunks_exact(12);
        // Some vendors keep other things in the upper bytes.
        let found = attributes.find(|it| has_data && it[0] == id);
        found.map_or(0, |it| u64::from(u16::from_le_bytes(field(it, 5))))
    };
    let counts = [
        ("reallocated sectors", raw(5)),
        ("pending sectors", raw(197)),
    ];
    Some(judge(failing, &counts, None))
}

fn of_scsi(send: impl Fn(&[u8], &mut [u8]) -> Option<Vec<u8>>) -> Option<DiskHealth> {
    let read = |page: u8| {
        let mut data = [0_u8; 252];
        // LOG SENSE, of the cumulative values.
        let command = [0x4d, 0, 0x40 | page, 0, 0, 0, 0, 0, data.len() as u8, 0];
        send(&command[..], &mut data[..]).filter(|sense| sense.is_empty())?;
        let length = usize::from(u16::from_be_bytes(field(&data, 2)));
        (data[0] & 0x3f == page).then(|| data[4..][..length.min(data.len() - 4)].to_vec())
    };
    let pages = read(SUPPORTED_PAGES)?;
    let value = |page: u8, code: u16| {
        let body = pages.contains(&page).then(|| read(page))??;
        let mut rest = &body[..];
        while let [high, low, _, length, tail @ ..] = rest {
            let (value, next) = tail.split_at_checked(usize::from(*length))?;
            if u16::from_be_bytes([*high, *low]) == code {
                return Some(value.to_vec());
            }
            rest = next;
        }
        None
    };
    let failing: &[&str] = match *value(EXCEPTIONS, 0)?.first()? {
        0x5d => &[PREDICTED],
        _ => &[],
    };
    let lost = value(READ_ERRORS, 6).unwrap_or_default();
    let lost = (lost.iter()).fold(0, |sum: u64, byte| sum << 8 | u64::from(*byte));
    let used = value(SOLID_STATE, 1).and_then(|it| it.get(3).copied());
    Some(judge(failing, &[("uncorrected read errors", lost)], used))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn told(health: Option<DiskHealth>) -> String {
        let health = health.unwrap();
        format!("{} {}", health.state, health.reason.unwrap_or_default())
    }

    #[test]
    fn an_nvme_drive_that_is_only_hot_is_good() {
        let mut log = [0; 512];
        (log[0], log[5]) = (0x02, 3);
        assert_eq!(told(Some(of_nvme(&log))), "good ");
        assert_eq!(of_nvme(&log).used_percent, Some(3));
        log[160] = 7;
        assert_eq!(told(Some(of_nvme(&log))), "warning media errors: 7");
        (log[0], log[160]) = (0x08, 0);
        assert_eq!(told(Some(of_nvme(&log))), "failing it has become read-only");
    }

    #[test]
    fn an_ata_drive_is_judged_by_its_status_and_its_bad_sectors() {
        let drive = |(middle, high): (u8, u8), pending: u8| {
            of_ata(move |command, data| {
                if command[4] == READ_DATA {
                    (data[14], data[19]) = (197, pending);
                    return Some(Vec::new());
                }
                let mut sense = vec![0; 22];
                (sense[0], sense[1], sense[8], sense[21]) = (0x72, 1, 0x09, 0x50);
                (sense[17], sense[19]) = (middle, high);
                Some(sense)
            })
        };
        assert_eq!(told(drive((0x4f, 0xc2), 0)), "good ");
        assert_eq!(told(drive((0x4f, 0xc2), 8)), "warning pending sectors: 8");
        assert_eq!(told(drive((0xf4, 0x2c), 0)), format!("failing {PREDICTED}"));
        assert_eq!(drive((0, 0), 0), None);
    }

    #[test]
    fn a_scsi_drive_is_asked_only_for_the_pages_that_it_lists() {
        let drive = |pages: &'static [u8], code: u8| {
            of_scsi(move |command, data| {
                let page = command[2] & 0x3f;
                assert!(pages.contains(&page));
                let body = match page {
                    SUPPORTED_PAGES => pages.to_vec(),
                    EXCEPTIONS => vec![0, 0, 3, 3, code, 0, 40],
                    _ => vec![0, 5, 2, 1, 9, 0, 6, 2, 2, 1, 1],
                };
                (data[0], data[3]) = (page, body.len() as u8);
                data[4..][..body.len()].copy_from_slice(&body);
                Some(Vec::new())
            })
        };
        assert_eq!(drive(&[0], 0), None);
        assert_eq!(told(drive(&[0, 0x2f], 0)), "good ");
        assert_eq!(
            told(drive(&[0, 0x2f], 0x5d)),
            format!("failing {PREDICTED}")
        );
        let lossy = told(drive(&[0, 3, 0x2f], 0));
        assert_eq!(lossy, "warning uncorrected read errors: 257");
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn any_log_page_leaves_a_reason_exactly_where_there_is_a_fault(
            noise in prop::collection::vec(prop::sample::select(&[0u8, 1, 3, 6, 0x5d, 255][..]), 251),
        ) {
            let found = of_scsi(|command, data| {
                data[0] = command[2] & 0x3f;
                data[1..].copy_from_slice(&noise);
                if data[0] == SUPPORTED_PAGES {
                    data[2..7].copy_from_slice(&[0, 3, READ_ERRORS, SOLID_STATE, EXCEPTIONS]);
                }
                Some(Vec::new())
            });
            prop_assert!(found.is_none_or(|it| it.reason.is_none() == (it.state == DiskState::Good)));
        }
    }
}
