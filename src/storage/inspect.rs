//! Looks at a SQLite file and its journal without opening them as a database,
//! which would write to both. The layouts are those of sqlite.org/fileformat.html.

use anyhow::{Context, ensure};
use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Read},
    path::Path,
};

const MAGIC: &[u8] = b"SQLite format 3\0";
const USER_VERSION: usize = 60;
const JOURNAL_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;

/// The format of a file whose region is in PostgreSQL now. No release opens it,
/// since it is later than any that they know.
pub const RETIRED: usize = 1_000_000;

/// Refuses a file in a format after `known`, and one whose journal SQLite would
/// silently cut short of commits that were acknowledged.
///
/// Call it before this process opens the database: closing a file drops its locks.
pub fn inspect_database(path: &Path, known: usize) -> anyhow::Result<()> {
    let look = || {
        let mut header = [0; 100];
        let is_database = match open(path)? {
            Some(mut file) => fill(&mut file, &mut header)? && header.starts_with(MAGIC),
            None => false,
        };
        // SQLite makes a file that is absent, and refuses one that is something else.
        if !is_database {
            return Ok(());
        }
        let page = match u16::from_be_bytes([header[16], header[17]]) {
            1 => 1 << 16,
            size => usize::from(size).max(512),
        };
        let mut journal_path = path.as_os_str().to_owned();
        journal_path.push("-wal");
        let journal = match open(journal_path.as_ref())? {
            Some(file) => Journal::read(file, page)?,
            None => Journal::default(),
        };
        let format = journal.format.unwrap_or(word(&header, USER_VERSION));
        ensure!(
            format as usize <= known || format as usize == RETIRED,
            "it has format {format}, and this rackd knows up to {known}; run the newer rackd that wrote it"
        );
        ensure!(
            !journal.hides_commits,
            "its journal is damaged before its end, so changes that were acknowledged would be lost; \
             restore the folder from a backup, or accept the loss by removing {}",
            journal_path.display()
        );
        Ok(())
    };
    look().with_context(|| format!("cannot open {}", path.display()))
}

#[derive(Default)]
struct Journal {
    /// As of the last commit that changed the first page.
    format: Option<u32>,
    hides_commits: bool,
}

impl Journal {
    /// A crash tears only the last transaction, since the next one waits for its
    /// sync. So a sound frame behind a commit that is behind a break is no tear.
    fn read(mut file: impl Read, page: usize) -> io::Result<Self> {
        let (mut journal, mut header) = (Self::default(), [0; JOURNAL_HEADER]);
        if !fill(&mut file, &mut header)? {
            return Ok(journal);
        }
        let mut sum = (word(&header, 24), word(&header, 28));
        let mut broken = checksum((0, 0), &header[..24]) != sum;
        let mut salt = (!broken).then(|| header[16..24].to_vec());
        let (mut frame, mut format, mut cut_off) = (vec![0; FRAME_HEADER + page], None, false);
        while fill(&mut file, &mut frame)? {
            let current = *salt.get_or_insert_with(|| frame[8..16].to_vec()) == frame[8..16];
            let (before, commits) = (sum, current && word(&frame, 4) != 0);
            sum = (word(&frame, 16), word(&frame, 20));
            let content = &frame[FRAME_HEADER..];
            let sound = current && checksum(checksum(before, &frame[..8]), content) == sum;
            broken |= !sound;
            journal.hides_commits |= cut_off && sound;
            cut_off |= broken && commits;
            if !broken && word(&frame, 0) == 1 {
                format = Some(word(content, USER_VERSION));
            }
            if !broken && commits {
                journal.format = format;
            }
        }
        Ok(journal)
    }
}

/// In this machine's byte order, as it wrote the journal.
fn checksum(mut sum: (u32, u32), bytes: &[u8]) -> (u32, u32) {
    for [one, other] in bytes.as_chunks::<4>().0.as_chunks::<2>().0 {
        sum.0 = (sum.0.wrapping_add(u32::from_ne_bytes(*one))).wrapping_add(sum.1);
        sum.1 = (sum.1.wrapping_add(u32::from_ne_bytes(*other))).wrapping_add(sum.0);
    }
    sum
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn open(path: &Path) -> io::Result<Option<BufReader<File>>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => Ok(Some(BufReader::new(file?))),
    }
}

/// False if the file ends first.
fn fill(file: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::open_database;
    use std::fs;

    const STEPS: &[&str] = &["CREATE TABLE t (a)"];

    /// SQLite itself says how many commits each damaged copy still holds.
    #[test]
    fn damage_is_refused_where_it_costs_more_than_the_last_commit() {
        const COMMITS: u32 = 5;
        let folder = tempfile::tempdir().unwrap();
        let live = folder.path().join("live.db");
        drop(open_database(&live, STEPS, "").unwrap());
        let connection = open_database(&live, STEPS, "").unwrap();
        for _ in 0..COMMITS {
            let insert = "INSERT INTO t VALUES (zeroblob(5000))";
            connection.execute(insert, []).unwrap();
        }
        let journal = fs::read(folder.path().join("live.db-wal")).unwrap();
        let mut refusals = 0;
        for at in (0..journal.len()).step_by(1021) {
            let copy = folder.path().join(format!("{at}.db"));
            fs::copy(&live, &copy).unwrap();
            let mut damaged = journal.clone();
            damaged[at] ^= 0x40;
            fs::write(copy.with_extension("db-wal"), damaged).unwrap();
            let refused = inspect_database(&copy, 1).is_err();
            let reopened = open_database(&copy, STEPS, "").unwrap();
            let left: u32 = reopened
                .query_row("SELECT COUNT(*) FROM t", [], |row| row.get(0))
                .unwrap();
            assert_eq!(refused, left < COMMITS - 1, "byte {at} leaves {left}");
            refusals += u32::from(refused);
        }
        assert!(refusals > 0);
    }
}
