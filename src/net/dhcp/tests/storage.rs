//! The lease file, and the group commit in front of it.

use super::*;
use crate::dhcp::{
    store::Store,
    writer::{KEPT_FOR_NODES, MAX_WAITING, Queue},
};

fn lease(host: u16) -> Lease {
    Lease {
        ip: ip(host),
        client: Client::Mac(mac(host.into())),
        expires: Time(1_800_000_000_000),
        seconds: 60,
        declined: false,
        unknown: true,
    }
}

#[test]
fn what_was_committed_is_read_back() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("leases.db");
    let quarantine = Lease {
        client: Client::Id([1, 2, 3].into()),
        declined: true,
        unknown: false,
        ..lease(3)
    };
    let (mut store, _) = Store::open(&path).unwrap();
    store
        .commit(&[lease(1), lease(2), lease(3)].map(Write::Put))
        .unwrap();
    store
        .commit(&[Write::Forget(ip(2)), Write::Put(quarantine.clone())])
        .unwrap();
    // The first is still open, as after `kill -9`.
    assert_eq!(Store::open(&path).unwrap().1, [lease(1), quarantine]);
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("leases.db");
    let (store, _) = Store::open(&path).unwrap();
    store.0.pragma_update(None, "user_version", 2).unwrap();
    drop(store);
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(
        Store::open(&path),
        Err(StoreError::Newer { found: 2, .. })
    ));
    assert_eq!(std::fs::read(&path).unwrap(), before);

    std::fs::write(&path, [b'x'; 4096]).unwrap();
    assert!(matches!(
        Store::open(&path),
        Err(StoreError::Unusable { .. })
    ));
    assert_eq!(std::fs::read(&path).unwrap(), [b'x'; 4096]);
}

#[test]
fn a_full_disk_fails_its_batch_and_is_caught_up_with_later() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("leases.db");
    let (mut store, _) = Store::open(&path).unwrap();
    let (queue, mut told) = (Queue::new(), Vec::new());
    let many = (0..1000).map(|host| Write::Put(lease(host))).collect();
    store.0.pragma_update(None, "max_page_count", 2).unwrap();
    assert_eq!(queue.write_then(many, "first", false), None);
    queue.commit_next(&mut store, |who, result| told.push((who, result.is_ok())));
    assert_eq!(Store::open(&path).unwrap().1, []);

    store.0.pragma_update(None, "max_page_count", 1000).unwrap();
    assert_eq!(
        queue.write_then(vec![Write::Forget(ip(0))], "second", false),
        None
    );
    queue.commit_next(&mut store, |who, result| {
        assert_eq!(Store::open(&path).unwrap().1.len(), 999);
        told.push((who, result.is_ok()));
    });
    assert_eq!(told, [("first", false), ("second", true)]);
}

#[test]
fn a_slow_disk_turns_away_unknown_machines_first() {
    let queue = Queue::new();
    let admitted = |unknown| {
        let tries = (0..MAX_WAITING).map(|n| queue.write_then(Vec::new(), n, unknown));
        tries.filter(Option::is_none).count()
    };
    assert_eq!(admitted(true), MAX_WAITING - KEPT_FOR_NODES);
    assert_eq!(admitted(false), KEPT_FOR_NODES);
}
