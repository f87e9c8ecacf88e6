//! What each rack is told, and which files and secrets it may have.

use super::{
    editions::Editions,
    pairs,
    store::{Tx, tables},
};
use rackd_command::claims;
use rackd_model::{Digest, Id, Image, Name, Node};
use rackd_protocol::{
    api::Error,
    link::rack::{Catalog, News, Poll, Update},
};
use std::collections::BTreeSet;

pub(crate) fn applied_key(rack: &Name, incarnation: Id) -> String {
    format!("{rack}/{incarnation}")
}

/// What a rack lacks, if anything. It is also brought up to date, with nothing
/// in the update, when somebody has `wanted` it to have a later revision.
pub(crate) fn update(
    tx: &Tx<'_>,
    rack: &Name,
    poll: Poll,
    wanted: u64,
) -> Result<Option<Update>, Error> {
    let position = tx.position();
    let have = match poll.have {
        Some(have) if tx.has_passed(have)? && !pairs::redrawn_since(tx, rack, have.revision)? => {
            Some(have)
        }
        _ => None,
    };
    let (whole, since) = (have.is_none(), have.map_or(0, |have| have.revision));
    let applied = tx
        .get(tables::APPLIED, &applied_key(rack, poll.incarnation))?
        .unwrap_or(0);
    let (nodes, removed) = pairs::replica_since(tx, rack, since)?;
    let removed = match whole {
        true => Vec::new(),
        false => [tx.departures_since(rack, since)?, removed].concat(),
    };
    let catalog = (whole || tx.catalog_revision() > since)
        .then(|| tx.catalog())
        .transpose()?;
    if catalog.is_none()
        && !poll.first
        && nodes.is_empty()
        && removed.is_empty()
        && applied <= poll.applied
        && wanted.min(position.revision) <= since
        && have.is_some_and(|have| have.epoch == position.epoch)
    {
        return Ok(None);
    }
    let mut update = Update {
        position,
        whole,
        applied,
        catalog,
        removed,
        nodes,
        secrets: Default::default(),
    };
    if !tx.is_empty(tables::SECRETS)? {
        let everyone = (update.catalog.is_some() && !whole)
            .then(|| pairs::replica_since(tx, rack, 0).map(|(nodes, _)| nodes))
            .transpose()?;
        let site = tx.site()?;
        let nodes = everyone.as_ref().unwrap_or(&update.nodes);
        let for_power = nodes.iter().flat_map(|it| site.power_secrets(it, rack));
        let for_power: BTreeSet<Name> = for_power.collect();
        let named = own(nodes).flat_map(|node| node.secrets(&site));
        update.secrets = tx.secrets(named.chain(&for_power))?;
    }
    Ok(Some(update))
}

/// Puts what has changed in place of the catalog, if the rack has an edition that is known.
pub(crate) fn shorten(
    tx: &Tx<'_>,
    catalogs: &Editions<Catalog>,
    poll: Poll,
    news: &mut News,
) -> Result<(), Error> {
    // After a restart, the rack most likely has this one.
    if poll.edition.is_some() && catalogs.is_empty() {
        catalogs.note(&tx.catalog()?)?;
    }
    if let Some(Update { catalog, .. }) = &mut news.update
        && let Some(whole) = catalog.as_ref()
    {
        let edition = catalogs.note(whole)?;
        news.edition = Some(edition);
        news.delta = catalogs.delta(poll.edition, edition, Catalog::changes_to);
        catalog.take_if(|_| news.delta.is_some());
    }
    Ok(())
}

/// Nodes that belong to no rack yet are in every replica, and earn it no secrets.
fn own(nodes: &[Node]) -> impl Iterator<Item = &Node> {
    nodes.iter().filter(|node| node.rack.is_some())
}

pub(crate) fn may_fetch(tx: &Tx<'_>, rack: &Name, sha256: Digest) -> Result<bool, Error> {
    let catalog = tx.catalog()?;
    if catalog.public_blobs().any(|blob| blob.sha256 == sha256) {
        return Ok(true);
    }
    let (nodes, _) = pairs::replica_since(tx, rack, 0)?;
    let mut needed = own(&nodes).flat_map(|node| claims::files(&catalog, node));
    Ok(needed.any(|blob| blob.sha256 == sha256))
}

/// The profiles that name an image.
pub(crate) fn profiles_using(tx: &Tx<'_>, image: &Image) -> Result<Vec<Name>, Error> {
    let mut profiles = tx.site()?.profiles;
    profiles.retain(|_, it| {
        it.image
            .named()
            .iter()
            .any(|(_, name)| **name == image.name)
    });
    Ok(profiles.into_keys().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{images::put_secret, store::Store};
    use rackd_model::{Secret, Time};

    #[test]
    fn a_rack_gets_the_power_secrets_of_its_own_nodes_only() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let sent = |tx: &mut Tx<'_>| {
            for (number, name) in (1..).zip(["dc0", "dc1", "adrift"]) {
                let power = serde_json::json!({
                    "driver": "webhook", "address": "http://pdu", "token": { "secret": name }
                });
                tx.put_nodes(&[crate::test_node(name, number, |spec| {
                    spec.rack = Some(Name::fixed(name)).filter(|_| name != "adrift");
                    spec.power = serde_json::from_value(power).unwrap();
                })])?;
                put_secret(tx, Name::fixed(name), &Secret::new("x"))?;
            }
            let poll = Poll::first(Id::random());
            update(tx, &Name::fixed("dc0"), poll, 0)
        };
        let (update, _) = store.transact("test", Time::now(), sent).unwrap();
        let names: Vec<_> = update.unwrap().secrets.into_keys().collect();
        assert_eq!(names, [Name::fixed("dc0")]);
    }
}
