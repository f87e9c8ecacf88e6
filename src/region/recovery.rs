//! Keeps the recovery keys that racks make, sealed like secrets. They are filed by MAC,
//! so they outlast the node, as a preserved volume does.

use super::store::{self, SealedSecret, Tx, tables};
use rackd_model::{Layout, Mac, RecoveryKey, VolumeMark, printable};
use rackd_protocol::api::{Error, RecoveryKeyView, RecoveryKeys};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// For one machine. Only an operator's deployment adds any, so none reaches this in its life.
const KEYS: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    mark: VolumeMark,
    sealed: SealedSecret,
}

fn place(mac: Mac) -> String {
    format!("recovery/{mac}")
}

/// Whatever has become of the node meanwhile, its disks may need these. None is ever
/// dropped for a newer one, since the newer attempt may have written nothing.
pub(crate) fn keep(tx: &Tx<'_>, mac: Mac, keys: &[RecoveryKey]) -> Result<(), store::Error> {
    let mut all = tx.get(tables::RECOVERY, &place(mac))?.unwrap_or_default();
    if all.len() >= KEYS {
        tracing::error!("{mac} has {KEYS} recovery keys, so its new ones are not kept");
        return Ok(());
    }
    for RecoveryKey { mark, key } in keys.iter().take(Layout::VOLUMES + 1) {
        let (mark, sealed) = (mark.clone(), tx.seal(mark.volume.clone(), key)?);
        all.push(Stored { mark, sealed });
    }
    tx.put(tables::RECOVERY, &place(mac), &all)
}

/// `named` is a node, or the boot MAC of one that was deleted.
pub(crate) fn reveal(tx: &mut Tx<'_>, named: &str) -> Result<RecoveryKeys, Error> {
    let node = tx.node_called(named)?;
    let (name, macs) = match (&node, named.parse::<Mac>()) {
        (Some(node), _) => (node.name.to_string(), node.macs().collect()),
        (None, Ok(mac)) => (mac.to_string(), vec![mac]),
        (None, Err(_)) => {
            let named = printable(named, 80);
            let message = format!("there is no node {named}; for a deleted one, give its MAC");
            return Err(Error::not_found(message));
        }
    };
    let disks = node.as_ref().map_or(&[][..], |node| node.disks());
    let mut keys = Vec::new();
    for mac in macs {
        for Stored { mark, sealed } in tx.get(tables::RECOVERY, &place(mac))?.unwrap_or_default() {
            keys.push(RecoveryKeyView {
                luks_uuid: mark.uuid("luks"),
                created: sealed.updated,
                on_disk: disks.iter().any(|disk| disk.volumes.contains(&mark)),
                key: tx.unseal(&sealed)?,
                volume: mark.volume,
            });
        }
    }
    keys.sort_by_key(|it| Reverse((it.on_disk, it.created)));
    let (kind, message) = (
        "node.recovery_keys_read",
        format!("the recovery keys of {name} were read"),
    );
    match &node {
        Some(node) => tx.node_event(kind, node, message)?,
        None => tx.event(kind, None, message)?,
    }
    Ok(RecoveryKeys { keys })
}
