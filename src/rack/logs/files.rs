//! The logs on disk: a folder for each node, with a file for each source and each step,
//! and one JSON line for each line. Nothing is flushed, and a torn line is passed over.

use rackd_model::Id;
use rackd_protocol::api::LogLine;
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

/// A file that outgrows twice this is cut to its last so many bytes.
const KEPT_BYTES: usize = 128 << 10;
/// What the smallest file takes of a disk.
const BLOCK_BYTES: u64 = 4096;

/// Returns how much more of the disk that may take.
pub(super) fn append(file: &Path, lines: &[LogLine]) -> io::Result<u64> {
    // It ends a line that a crash has torn.
    let mut bytes = vec![b'\n'];
    for line in lines {
        serde_json::to_writer(&mut bytes, line)?;
        bytes.push(b'\n');
    }
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut open = File::options().append(true).create(true).open(file)?;
    open.write_all(&bytes)?;
    if open.metadata()?.len() > 2 * KEPT_BYTES as u64 {
        let all = fs::read(file)?;
        fs::write(file, &all[all.len().saturating_sub(KEPT_BYTES)..])?;
    }
    Ok(BLOCK_BYTES.max(bytes.len() as u64))
}

pub(super) fn read(file: &Path) -> Vec<LogLine> {
    let bytes = fs::read(file).unwrap_or_default();
    let lines = bytes.split(|byte| *byte == b'\n');
    lines.flat_map(serde_json::from_slice).collect()
}

pub(super) fn within(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    (fs::read_dir(folder).into_iter().flatten().flatten()).map(|entry| entry.path())
}

/// Removes the logs of whole nodes until at most `room` bytes are left: those with the
/// least `worth` first, and of those the oldest. A node with no worth at all is gone.
pub(super) fn make_room(folder: &Path, room: u64, worth: impl Fn(Id) -> Option<bool>) {
    let weigh = |node: PathBuf| {
        let files = Vec::from_iter(within(&node).flat_map(|file| file.metadata()));
        let bytes: u64 = files.iter().map(|it| it.len() + BLOCK_BYTES).sum();
        let written: Option<SystemTime> = files.iter().flat_map(fs::Metadata::modified).max();
        let id = node.file_name().and_then(|it| it.to_str()?.parse().ok());
        (id.and_then(&worth), written, bytes, node)
    };
    let mut nodes = Vec::from_iter(within(folder).map(weigh));
    nodes.sort_unstable();
    let mut used: u64 = nodes.iter().map(|it| it.2).sum();
    for (worth, _, bytes, node) in nodes {
        if (worth.is_none() || used > room) && fs::remove_dir_all(node).is_ok() {
            used -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::Time;
    use rackd_protocol::api::LogSource;

    fn line(id: u64) -> LogLine {
        LogLine {
            id,
            at: Time(0),
            source: LogSource::Agent,
            step: None,
            text: "x".repeat(900),
        }
    }

    #[test]
    fn a_file_keeps_its_end_within_the_bound_and_survives_a_torn_line() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("node/agent");
        append(&file, &[line(0)]).unwrap();
        fs::write(&file, &fs::read(&file).unwrap()[..100]).unwrap();
        append(&file, &[line(1)]).unwrap();
        assert_eq!(read(&file), [line(1)]);
        for id in 2..1000 {
            append(&file, &[line(id)]).unwrap();
            assert!(file.metadata().unwrap().len() <= 2 * KEPT_BYTES as u64);
        }
        let kept = read(&file);
        assert!(
            kept.len() > 100
                && kept
                    .into_iter()
                    .rev()
                    .zip((0..1000).rev())
                    .all(|(it, id)| it.id == id)
        );
    }

    #[test]
    fn deleted_nodes_go_first_and_then_those_that_nobody_has_accepted() {
        let folder = tempfile::tempdir().unwrap();
        let [accepted, waiting, deleted] = [1, 2, 3].map(|it| Id([it; 16]));
        let file = |node: Id| folder.path().join(format!("{node}/agent"));
        for node in [accepted, waiting, deleted] {
            append(&file(node), &[line(0)]).unwrap();
        }
        let left = |room| {
            make_room(folder.path(), room, |it| {
                (it != deleted).then_some(it == accepted)
            });
            [accepted, waiting, deleted].map(|node| file(node).exists())
        };
        assert_eq!(left(u64::MAX), [true, true, false]);
        assert_eq!(left(2 * BLOCK_BYTES), [true, false, false]);
    }
}
