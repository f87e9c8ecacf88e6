//! Tells the racks of pool addresses that were leased by another rack, or by
//! one that has forgotten it.

use super::store::{Error, Tx, tables};
use rackd_model::{Handover, Name, Site};
use std::{collections::BTreeSet, time::Duration};

const RECORD: &str = "handovers";

/// Those whose leases may still be running.
pub(crate) fn open(tx: &Tx<'_>) -> Result<Vec<Handover>, Error> {
    let mut all = tx.get(tables::HANDOVERS, RECORD)?.unwrap_or_default();
    all.retain(|handover| tx.now < handover.until);
    Ok(all)
}

pub(crate) fn site_changed(tx: &mut Tx<'_>, old: &Site, new: &Site) -> Result<(), Error> {
    let joined = BTreeSet::from_iter(tx.keys(tables::RACKS)?);
    let mut more = Handover::between(old, new, tx.now);
    more.retain(|it| it.from.iter().all(|rack| joined.contains(rack.as_str())));
    add(tx, more)
}

pub(crate) fn leases_lost(tx: &mut Tx<'_>, rack: &Name) -> Result<(), Error> {
    let more = Handover::of_rack(&tx.site()?, rack, tx.now, Duration::MAX);
    add(tx, more)
}

fn add(tx: &mut Tx<'_>, more: Vec<Handover>) -> Result<(), Error> {
    if more.is_empty() {
        return Ok(());
    }
    tx.catalog_changed();
    tx.put(tables::HANDOVERS, RECORD, &[open(tx)?, more].concat())
}
