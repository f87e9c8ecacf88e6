//! Names the program that holds a port, from /proc.

use rackd_model::printable;
use std::{fmt, fs, path::PathBuf};

/// `TCP_LISTEN`, as /proc writes it.
const LISTENING: &str = "0A";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Process {
        pid: u32,
        name: String,
    },
    /// Only root may look at another user's open files.
    OfUser {
        uid: u32,
    },
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { pid, name } => write!(f, "{name} (pid {pid})"),
            Self::OfUser { uid } => {
                write!(f, "a program of user {uid} (`sudo ss -tulpn` names it)")
            }
        }
    }
}

/// A program other than this one that listens on `port`, on any address of
/// this network namespace. It reads much of /proc, so it is not quick.
pub fn port_holder(transport: Transport, port: u16) -> Option<Program> {
    let ours = open_files(std::process::id());
    let mut sockets = listeners(transport, port);
    sockets.retain(|(socket, _)| !ours.contains(socket));
    let (_, uid) = *sockets.first()?;
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let named = pids.find_map(|pid| {
        let files = open_files(pid);
        sockets.iter().find(|(socket, _)| files.contains(socket))?;
        let name = printable(&fs::read_to_string(format!("/proc/{pid}/comm")).ok()?, 32);
        Some(Program::Process { pid, name })
    });
    named.or(Some(Program::OfUser { uid }))
}

/// Each socket as a link in /proc/PID/fd spells it, with its owner.
fn listeners(transport: Transport, port: u16) -> Vec<(PathBuf, u32)> {
    let tables = match transport {
        Transport::Udp => ["udp", "udp6"],
        Transport::Tcp => ["tcp", "tcp6"],
    };
    let suffix = format!(":{port:04X}");
    let socket = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let &[_, local, _, state, _, _, _, uid, _, inode, ..] = &fields[..] else {
            return None;
        };
        let listens =
            local.ends_with(&suffix) && (transport == Transport::Udp || state == LISTENING);
        listens.then_some((format!("socket:[{inode}]").into(), uid.parse().ok()?))
    };
    let read = |table| fs::read_to_string(format!("/proc/thread-self/net/{table}"));
    let rows = tables.map(|table| read(table).unwrap_or_default()).concat();
    rows.lines().filter_map(socket).collect()
}

fn open_files(pid: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .collect()
}
