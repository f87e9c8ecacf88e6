//! What each rack is told, and which files and secrets it may have.

use super::store::{Tx, tables};
use crate::{
    api::Error,
    link::rack::{Poll, Update},
    model::{Digest, Id, Image, Name, Node, Profile},
};

pub fn applied_key(rack: &Name, incarnation: Id) -> String {
    format!("{rack}/{incarnation}")
}

/// What a rack lacks, if anything. It is also brought up to date, with nothing
/// in the update, when somebody has `wanted` it to have a later revision.
pub fn update(tx: &Tx<'_>, rack: &Name, poll: Poll, wanted: u64) -> Result<Option<Update>, Error> {
    let position = tx.position();
    let have = match poll.have {
        Some(have) if tx.has_passed(have)? => Some(have),
        _ => None,
    };
    let (whole, since) = (have.is_none(), have.map_or(0, |have| have.revision));
    let applied = tx
        .get(tables::APPLIED, &applied_key(rack, poll.incarnation))?
        .unwrap_or(0);
    let nodes = tx.share_since(rack, since)?;
    let removed = if whole {
        Vec::new()
    } else {
        tx.departures_since(rack, since)?
    };
    let catalog = (whole || tx.catalog_revision() > since)
        .then(|| tx.catalog())
        .transpose()?;
    if catalog.is_none()
        && nodes.is_empty()
        && removed.is_empty()
        && applied <= poll.applied
        && wanted <= since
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
    if !tx.keys(tables::SECRETS)?.is_empty() {
        let everyone = (update.catalog.is_some() && !whole)
            .then(|| tx.share_since(rack, 0))
            .transpose()?;
        let site = tx.site()?;
        let needing = own(everyone.as_ref().unwrap_or(&update.nodes), rack);
        update.secrets = tx.secrets(needing.flat_map(|node| node.secrets(&site)))?;
    }
    Ok(Some(update))
}

/// Nodes that belong to no rack yet are in every share, and earn it no secrets.
fn own<'a>(nodes: &'a [Node], rack: &'a Name) -> impl Iterator<Item = &'a Node> {
    nodes
        .iter()
        .filter(move |node| node.rack.as_ref() == Some(rack))
}

pub fn may_fetch(tx: &Tx<'_>, rack: &Name, sha256: Digest) -> Result<bool, Error> {
    let catalog = tx.catalog()?;
    if catalog.public_blobs().any(|blob| blob.sha256 == sha256) {
        return Ok(true);
    }
    let nodes = tx.share_since(rack, 0)?;
    let mut needed = own(&nodes, rack).flat_map(|node| node.blobs(&catalog.site, &catalog.images));
    Ok(needed.any(|blob| blob.sha256 == sha256))
}

/// The profiles that name an image.
pub fn profiles_using(tx: &Tx<'_>, image: &Image) -> Result<Vec<Name>, Error> {
    let uses = |profile: &Profile| {
        profile
            .image
            .named()
            .iter()
            .any(|(_, name)| **name == image.name)
    };
    Ok(tx
        .site()?
        .profiles
        .into_iter()
        .filter(|(_, profile)| uses(profile))
        .map(|(name, _)| name)
        .collect())
}
