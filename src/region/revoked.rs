//! Keeps a region that goes back in time from forgetting what it has revoked.
//!
//! Each rack holds the list, and hands it back. An entry is a digest of what only the
//! region knew, so a rack cannot add to it.

use super::store::{Error, Tx, tables};
use rackd_model::Digest;
use rackd_protocol::api;
use std::collections::HashSet;

const RECORD: &str = "revoked";
/// The latest. Each rack is sent them all with every change to the site.
const KEPT: usize = 1000;

pub(crate) fn list(tx: &Tx<'_>) -> Result<Vec<Digest>, Error> {
    Ok(tx.get(tables::REVOKED, RECORD)?.unwrap_or_default())
}

fn entry(credential: impl ToString) -> Digest {
    Digest::of(format!("revoked {}", credential.to_string()).as_bytes())
}

/// `credential` is the digest of a token, or of the certificate that a rack joined with.
pub(crate) fn note(tx: &mut Tx<'_>, credential: impl ToString) -> Result<(), Error> {
    let mut all = list(tx)?;
    all.push(entry(credential));
    all.drain(..all.len().saturating_sub(KEPT));
    tx.catalog_changed();
    tx.put(tables::REVOKED, RECORD, &all)
}

/// Revokes again what a rack remembers as revoked.
pub(crate) fn again(tx: &mut Tx<'_>, remembered: &[Digest]) -> Result<(), api::Error> {
    if remembered.is_empty() {
        return Ok(());
    }
    let remembered: HashSet<_> = remembered.iter().collect();
    for (key, token) in tx.entries(tables::TOKENS)? {
        if remembered.contains(&entry(key)) {
            super::access::revoke_token(tx, token.id)?;
        }
    }
    for rack in tx.all(tables::RACKS)? {
        if (rack.certificate).is_some_and(|it| remembered.contains(&entry(it))) {
            super::racks::remove(tx, &rack)?;
        }
    }
    Ok(())
}
