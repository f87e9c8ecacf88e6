//! The lab's building blocks keep to themselves and clean up.

use crate::harness::{Client, Scratch, mac, wait_for};
use rackd_lab::{Sandbox, tool};
use std::{fs, path::Path, process::Command};

#[test]
fn a_cut_cable_passes_nothing_until_it_is_mended() {
    let scratch = Scratch::new();
    let switch = scratch.switch("net").unwrap();
    let [near, far] = [1, 2].map(|n| Client::new(&scratch, &switch, mac(n)));
    near.set_address("198.18.0.1/24");
    far.set_address("198.18.0.2/24");
    let (sender, receiver) = (near.udp(), far.udp());
    let to = ("198.18.0.2", receiver.local_addr().unwrap().port());
    receiver.set_nonblocking(true).unwrap();
    let next = || {
        let mut byte = [0];
        wait_for("a datagram", || receiver.recv(&mut byte).ok());
        byte
    };

    sender.send_to(b"a", to).unwrap();
    assert_eq!(&next(), b"a");
    far.cable.cut().unwrap();
    sender.send_to(b"b", to).unwrap();
    far.cable.mend().unwrap();
    sender.send_to(b"c", to).unwrap();
    assert_eq!(&next(), b"c");
}

#[test]
fn removal_ends_what_runs_inside_and_nothing_else() {
    let dir = Scratch::fresh_path();
    let sandbox = Sandbox::create(&dir).unwrap();
    let host = sandbox.host("one").unwrap();
    let namespace = Path::new("/run/netns").join(host.namespace());
    let sleep = || host.command("sleep").unwrap();
    let recorded = host.spawn("sleeper", sleep().arg("600")).unwrap();
    let mut command = Command::new(tool("sleep").unwrap());
    let mut outsider = command.arg("600").spawn().unwrap();
    let mut unrecorded = host.enter(|| command.spawn()).unwrap().unwrap();
    let busy = Sandbox::remove_at(&dir).unwrap_err().to_string();
    assert!(busy.contains("another command is working"), "{busy}");

    drop((host, sandbox));
    // A child that another test is starting may hold the lock for a moment.
    assert!(wait_for("the lock", || Sandbox::remove_at(&dir).ok()));

    assert!(recorded.status().unwrap().is_some());
    assert!(!unrecorded.wait().unwrap().success());
    assert!(!namespace.exists() && !dir.exists());
    assert_eq!(outsider.try_wait().unwrap(), None);
    outsider.kill().unwrap();
    outsider.wait().unwrap();
}

#[test]
fn a_folder_with_other_files_is_neither_used_nor_removed() {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    fs::write(dir.path().join("notes"), "mine").unwrap();
    let refusal = Sandbox::create(dir.path()).unwrap_err().to_string();
    assert!(refusal.contains("holds other files"), "{refusal}");
    assert!(!Sandbox::remove_at(dir.path()).unwrap());
    assert_eq!(fs::read(dir.path().join("notes")).unwrap(), b"mine");
}
