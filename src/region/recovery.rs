//! Keeps the recovery keys that racks make, sealed like secrets. They are filed by MAC,
//! so they outlast the node, as a preserved volume does.

use super::store::{self, SealedSecret, Tx, tables};
use rackd_model::{Fact, Id, Layout, Mac, Name, Node, RecoveryKey, VolumeMark, printable};
use rackd_protocol::api::{Error, RecoveryKeyView, RecoveryKeys};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::HashSet};

/// For one machine from one rack, so that no rack can use up another's room. Only an
/// operator's deployment adds any, so no machine reaches this in its life.
const KEYS: usize = 4096;
/// From a rack that does not serve the machine. It may have until just now, so there
/// is room for the attempts of one grant.
const STRAY_KEYS: usize = 3 * (Layout::VOLUMES + 1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    mark: VolumeMark,
    /// The one that made it.
    rack: Name,
    sealed: SealedSecret,
}

fn place(mac: Mac) -> String {
    format!("recovery/{mac}")
}

fn stored(tx: &Tx<'_>, mac: Mac) -> Result<Vec<Stored>, store::Error> {
    Ok(tx.get(tables::RECOVERY, &place(mac))?.unwrap_or_default())
}

/// Whatever has become of the node meanwhile, its disks may need these. None is ever
/// dropped for a newer one, since the newer attempt may have written nothing.
pub(crate) fn keep(
    tx: &mut Tx<'_>,
    rack: &Name,
    fact: &Fact,
    keys: &[RecoveryKey],
) -> Result<(), store::Error> {
    let node = match (tx.node(fact.node)?, fact.mac) {
        (None, Some(mac)) => tx.node_by_mac(mac)?,
        (node, _) => node,
    };
    let Some(mac) = node.as_ref().map(|it| it.spec.mac).or(fact.mac) else {
        return Ok(());
    };
    let site = tx.site()?;
    let serves = node.as_ref().is_some_and(|it| site.serves(rack, it));
    let (mut all, most) = (stored(tx, mac)?, if serves { KEYS } else { STRAY_KEYS });
    let has_room = all.iter().filter(|it| it.rack == *rack).count() + keys.len() <= most;
    if has_room {
        for RecoveryKey { mark, key } in keys {
            let (mark, sealed) = (mark.clone(), tx.seal(mark.volume.clone(), key)?);
            let rack = rack.clone();
            all.push(Stored { mark, rack, sealed });
        }
        tx.put(tables::RECOVERY, &place(mac), &all)?;
    }
    let message = match (has_room, serves) {
        (true, true) => return Ok(()),
        (true, false) => format!(
            "rack {rack} made recovery keys for {mac}, which it does not serve; they are kept"
        ),
        (false, _) => format!(
            "the new recovery keys of {mac} are lost, since at most {most} are kept from rack {rack}; \
             only its TPM opens its new volumes"
        ),
    };
    tracing::warn!("{message}");
    match &node {
        Some(node) => tx.node_event("node.warning", node, message),
        None => tx.event("node.warning", Some(rack), message),
    }
}

/// Call it before these nodes are stored and removed. A node whose MAC is corrected,
/// as after a change of board, still has its disks. The old MAC goes on finding the keys too.
pub(crate) fn follow(tx: &Tx<'_>, put: &[Node], remove: &[Id]) -> Result<(), store::Error> {
    for node in put {
        // If the new board has enlisted, its record takes the name, and the old one goes.
        let replaced = match remove {
            [] => None,
            _ => tx.node_by_name(node.name.as_str())?,
        };
        let replaced = replaced.filter(|it| remove.contains(&it.id));
        let earlier = tx.node(node.id)?.into_iter().chain(replaced);
        for old in earlier.filter(|it| it.spec.mac != node.spec.mac) {
            let (mut all, mut more) = (stored(tx, node.spec.mac)?, stored(tx, old.spec.mac)?);
            more.retain(|new| {
                all.iter()
                    .all(|it| (&it.mark, &it.rack) != (&new.mark, &new.rack))
            });
            if !more.is_empty() {
                all.extend(more);
                tx.put(tables::RECOVERY, &place(node.spec.mac), &all)?;
            }
        }
    }
    Ok(())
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
        for Stored { mark, sealed, .. } in stored(tx, mac)? {
            keys.push(RecoveryKeyView {
                luks_uuid: mark.uuid("luks"),
                created: sealed.updated,
                on_disk: disks.iter().any(|disk| disk.volumes.contains(&mark)),
                key: tx.unseal(&sealed)?,
                volume: mark.volume,
            });
        }
    }
    // Two of its MACs may have the same.
    let mut seen = HashSet::new();
    keys.retain(|it| seen.insert((it.luks_uuid.clone(), it.key.expose().to_owned())));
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
