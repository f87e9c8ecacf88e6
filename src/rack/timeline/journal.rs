//! Keeps the timelines across restarts, in a file that nothing waits for.
//!
//! The file is a line with its format, and then one JSON [`Record`] to a line.
//! It starts as a snapshot, which ends with the horizon. Changes are appended,
//! and a new snapshot replaces it once it has doubled. A file that cannot be
//! kept current is removed, so that the next start knows of the loss.

use super::{ENTRIES, Entry, Horizon, Line, Lines, Timelines};
use crate::upkeep::RESERVE;
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use rackd_model::{Mac, Time};
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

const FILE: &str = "timelines";
/// Raise it when a step that was stored would be read as something else.
const FORMAT: &[u8] = b"rackd timelines 1\n";
/// A crash loses this much.
const INTERVAL: Duration = Duration::from_secs(2);
/// The pause after a failure, since the next try is a whole snapshot.
const RETRY: Duration = Duration::from_secs(30);
/// A snapshot has the machines that were heard last, as many as fit in this.
const SNAPSHOT_BYTES: usize = 32 << 20;
/// A smaller file is not worth replacing.
const SMALL_BYTES: usize = 1 << 20;
/// A machine that has been silent this long is forgotten at the next start.
const AGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// These replace the MAC's entries that began at `from` or later.
    Line {
        mac: Mac,
        accepted: bool,
        from: Time,
        entries: Vec<Entry>,
    },
    Horizon(Horizon),
}

pub(crate) struct Journal {
    pub timelines: Arc<Timelines>,
    folder: PathBuf,
    state: Mutex<State>,
}

enum State {
    Stale,
    /// `room` more bytes may be appended.
    Current {
        file: File,
        room: usize,
    },
    Failed(Instant),
}

impl Journal {
    /// Takes what the file still has. A rack that `has_run` should have one.
    pub(crate) fn open(folder: &Path, has_run: bool, now: Time) -> Self {
        let (path, mut lines) = (folder.join(FILE), Lines::default());
        let bytes = rackd_storage::read_bytes(&path, 2 * SNAPSHOT_BYTES);
        if !replay(&bytes.unwrap_or_default(), &mut lines) {
            let lost = has_run || path.exists();
            lines.horizon = Horizon { since: now, lost };
            if lost {
                let path = path.display();
                tracing::warn!("{path} is missing or damaged, so `why` knows less of the past");
            }
        }
        let known = lines.by_mac.iter();
        let mut known = Vec::from_iter(known.map(|(mac, it)| (it.heard(), *mac, it.accepted)));
        known.sort_unstable();
        for (heard, mac, accepted) in known {
            if now.since(heard) > AGE {
                lines.by_mac.remove(&mac);
                lines.horizon.lose(heard);
            } else if !accepted {
                lines.admit_unknown(mac);
            }
        }
        Self {
            timelines: Arc::new(Timelines {
                started: now,
                lines: Mutex::new(lines),
                logged: Mutex::default(),
            }),
            folder: folder.to_owned(),
            state: Mutex::new(State::Stale),
        }
    }

    pub(crate) async fn keep_saving(self: Arc<Self>) {
        loop {
            self.clone().flush().await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(crate) async fn flush(self: Arc<Self>) {
        // A panic has been logged, and is no reason to stop serving.
        let _ = tokio::task::spawn_blocking(move || self.save()).await;
    }

    fn save(&self) {
        let state = &mut *self.state.lock();
        let changes = self.changes();
        let saved = match state {
            State::Failed(when) if when.elapsed() < RETRY => Ok(()),
            State::Current { .. } if changes.is_empty() => Ok(()),
            State::Current { file, room } if changes.len() <= *room => {
                *room -= changes.len();
                self.write(file, &changes)
            }
            _ => self.replace().map(|current| *state = current),
        };
        if let Err(error) = saved {
            if !matches!(state, State::Failed(_)) {
                tracing::warn!("cannot save the timelines, so a restart would lose them: {error}");
            }
            *state = State::Failed(Instant::now());
            for path in [self.folder.join(FILE), self.draft()] {
                // It may not be there.
                let _ = fs::remove_file(path);
            }
        }
    }

    /// DHCP waits for the timelines' lock, so that is held for one MAC at a time.
    fn changes(&self) -> Vec<u8> {
        let macs = std::mem::take(&mut self.timelines.lines.lock().unsaved);
        let mut bytes = Vec::new();
        for mac in macs {
            bytes.extend(self.encode(mac, |line| line.unsaved.take()));
        }
        bytes
    }

    fn encode(&self, mac: Mac, from: impl Fn(&mut Line) -> Option<Time>) -> Vec<u8> {
        let record = (self.timelines.lines.lock().by_mac.get_mut(&mac)).and_then(|line| {
            let from = from(line)?;
            let entries = line.entries.iter().filter(|entry| entry.first >= from);
            Some(Record::Line {
                mac,
                accepted: line.accepted,
                from,
                entries: entries.cloned().collect(),
            })
        });
        record.as_ref().map(to_line).unwrap_or_default()
    }

    fn snapshot(&self, limit: usize) -> Vec<u8> {
        let mut macs = self.timelines.heard(|_| true);
        macs.sort_unstable_by_key(|(_, heard)| Reverse(*heard));
        let (mut bytes, mut horizon) = (FORMAT.to_vec(), self.timelines.horizon());
        for (mac, heard) in macs {
            let line = self.encode(mac, |_| Some(Time(0)));
            if bytes.len() + line.len() > limit {
                horizon.lose(heard);
                break;
            }
            bytes.extend(line);
        }
        bytes.extend(to_line(&Record::Horizon(horizon)));
        bytes
    }

    fn replace(&self) -> io::Result<State> {
        let bytes = self.snapshot(SNAPSHOT_BYTES);
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(self.draft())?;
        self.write(&mut file, &bytes)?;
        fs::rename(self.draft(), self.folder.join(FILE))?;
        File::open(&self.folder)?.sync_all()?;
        let limit = (2 * bytes.len()).clamp(SMALL_BYTES, 2 * SNAPSHOT_BYTES);
        let room = limit - bytes.len();
        Ok(State::Current { file, room })
    }

    fn draft(&self) -> PathBuf {
        self.folder.join(FILE).with_extension("new")
    }

    /// The last of the disk is left to leases and facts.
    fn write(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        let disk = statvfs(&self.folder)?;
        if disk.blocks_available() * disk.fragment_size() < RESERVE + bytes.len() as u64 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.write_all(bytes)?;
        file.sync_data()
    }
}

fn to_line(record: &Record) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("a record has no map, so it is JSON");
    line.push(b'\n');
    line
}

/// Takes every record that can be read, and tells whether the file is whole.
fn replay(bytes: &[u8], lines: &mut Lines) -> bool {
    let records = bytes.strip_prefix(FORMAT).unwrap_or_default();
    let (mut has_snapshot, mut damaged) = (false, false);
    for text in records.split_inclusive(|byte| *byte == b'\n') {
        match serde_json::from_slice(text) {
            Ok(Record::Line {
                mac,
                accepted,
                from,
                entries,
            }) => {
                let line = lines.by_mac.entry(mac).or_default();
                line.accepted = accepted;
                let kept = &mut line.entries;
                kept.retain(|entry| entry.first < from);
                kept.extend(entries);
                kept.drain(..kept.len().saturating_sub(ENTRIES));
            }
            Ok(Record::Horizon(horizon)) => (lines.horizon, has_snapshot) = (horizon, true),
            // A crash may cut the last record short.
            Err(_) => damaged |= text.ends_with(b"\n"),
        }
    }
    has_snapshot && !damaged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::{Item, Step};
    use proptest::prelude::*;

    const START: Time = Time(1000);
    const LATER: Time = Time(9000);

    fn mac(number: u8) -> Mac {
        Mac([2, 0, 0, 0, 0, number])
    }

    fn all(journal: &Journal) -> Vec<Entry> {
        journal.timelines.of((0..3).map(mac))
    }

    /// Of three machines, heard in turn after the first snapshot.
    fn saved(folder: &Path) -> Journal {
        let journal = Journal::open(folder, false, START);
        journal.save();
        for number in 0..3 {
            let at = Time(2000 + u64::from(number));
            journal.timelines.add(mac(number), None, at, Step::Enlisted);
        }
        journal.save();
        journal
    }

    fn horizon(since: Time, lost: bool) -> Horizon {
        Horizon { since, lost }
    }

    #[test]
    fn a_file_of_format_1_is_read() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), include_str!("format-1.txt")).unwrap();
        let journal = Journal::open(folder.path(), true, LATER);
        assert_eq!(journal.timelines.horizon(), horizon(START, false));
        let steps = Vec::from_iter(all(&journal).iter().map(|it| it.step.to_string()));
        assert_eq!(steps[0], "OS on admin: offered 198.19.0.100");
        assert_eq!(steps[1], "the kernel by HTTP: broke off at 1 of 2 bytes");
    }

    #[test]
    fn a_snapshot_that_is_full_or_old_says_what_it_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let journal = saved(folder.path());
        let two = FORMAT.len() + 2 * journal.encode(mac(0), |_| Some(Time(0))).len();
        fs::write(folder.path().join(FILE), journal.snapshot(two)).unwrap();
        let again = Journal::open(folder.path(), true, LATER);
        assert_eq!(all(&again), all(&journal)[1..]);
        assert_eq!(again.timelines.horizon(), horizon(Time(2000), true));

        let old = Journal::open(folder.path(), true, Time(2002) + AGE);
        assert_eq!(all(&old), all(&journal)[2..]);
        assert_eq!(old.timelines.horizon(), horizon(Time(2001), true));
    }

    #[test]
    fn the_file_stays_small_however_often_a_step_repeats() {
        let folder = tempfile::tempdir().unwrap();
        let journal = saved(folder.path());
        for _ in 0..30 {
            let step = Step::Working("x".repeat(100_000));
            journal.timelines.add(mac(0), None, LATER, step);
            journal.save();
        }
        assert!(fs::read(folder.path().join(FILE)).unwrap().len() <= SMALL_BYTES);
        assert_eq!(
            all(&Journal::open(folder.path(), true, LATER)),
            all(&journal)
        );
    }

    #[test]
    fn a_full_disk_leaves_no_stale_file_to_be_believed() {
        let folder = tempfile::tempdir().unwrap();
        let journal = saved(folder.path());
        let file = File::options().write(true).open("/dev/full").unwrap();
        *journal.state.lock() = State::Current { file, room: 9999 };
        let step = Step::Asked(Item::Kernel);
        journal.timelines.add(mac(0), None, Time(3000), step);
        journal.save();
        let reopened = || Journal::open(folder.path(), true, LATER);
        assert_eq!(reopened().timelines.horizon(), horizon(LATER, true));

        *journal.state.lock() = State::Failed(Instant::now() - RETRY);
        journal.save();
        assert_eq!((all(&reopened()), all(&journal).len()), (all(&journal), 4));
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(32))]

        #[test]
        fn what_was_saved_comes_back(
            steps in prop::collection::vec((0..3_u8, 0..6_u64, 0..3_u8, 0..20_u8), 0..60),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let journal = saved(folder.path());
            for (number, at, doing, luck) in steps {
                let step = Step::Working(doing.to_string());
                journal.timelines.add(mac(number), None, Time(2000 + at), step);
                if luck == 0 {
                    journal.save();
                }
            }
            journal.save();
            let again = Journal::open(folder.path(), true, LATER);
            prop_assert_eq!(all(&again), all(&journal));
            prop_assert_eq!(again.timelines.horizon(), horizon(START, false));
        }

        #[test]
        fn damage_is_noticed_and_a_torn_last_record_is_none(place: prop::sample::Index) {
            let folder = tempfile::tempdir().unwrap();
            let (_journal, path) = (saved(folder.path()), folder.path().join(FILE));
            let mut bytes = fs::read(&path).unwrap();
            let mut lines = Lines::default();
            prop_assert!(replay(&bytes[..bytes.len() - 2 - place.index(50)], &mut lines));
            prop_assert_eq!(lines.by_mac.len(), 2);

            let place = place.index(bytes.len() - 1);
            bytes[place] = 0;
            fs::write(&path, bytes).unwrap();
            let again = Journal::open(folder.path(), true, LATER);
            prop_assert_eq!(again.timelines.horizon(), horizon(LATER, true));
        }
    }
}
