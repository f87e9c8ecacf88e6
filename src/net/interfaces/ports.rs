//! Names the program that holds a port, from /proc.

use derive_more::Display;
use rackd_model::printable;
use std::{fs, io::ErrorKind, path::PathBuf};

/// `TCP_LISTEN`, as /proc writes it.
const LISTENING: &str = "0A";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Program {
    #[display("{name} (pid {pid})")]
    Process { pid: u32, name: String },
    /// Only root may look at another user's open files.
    #[display("a program of user {uid} (`sudo ss -tulpn` names it)")]
    OfUser { uid: u32 },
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
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
    let target = |entry: std::io::Result<fs::DirEntry>| fs::read_link(entry.ok()?.path()).ok();
    entries.flatten().filter_map(target).collect()
}

/// Why a socket could not be opened, with the fix. `place` is what its UDP port was wanted on.
pub(crate) fn bind_failure(error: &std::io::Error, port: Option<u16>, place: &str) -> String {
    match (error.kind(), port) {
        (ErrorKind::AddrInUse, Some(port)) => {
            let holder = port_holder(Transport::Udp, port);
            let holder = holder.map_or("another program".into(), |it| it.to_string());
            format!("{holder} holds UDP port {port}; stop it, or keep it off this {place}")
        }
        (ErrorKind::PermissionDenied, _) => {
            format!("{error}; rackd needs CAP_NET_BIND_SERVICE and CAP_NET_RAW")
        }
        _ => error.to_string(),
    }
}
