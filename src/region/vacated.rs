//! On a subnet that two racks share, an address passes from one node to another only
//! once both racks have heard that the first has left it, and have heard each other.

use super::store::{Error, Tx, tables};
use rackd_model::{Barred, Name, Node, Site, Vacated};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

const RECORD: &str = "vacated";

pub(crate) type Record = BTreeMap<Ipv4Addr, Vacated>;

fn record(tx: &Tx<'_>) -> Result<Record, Error> {
    Ok(tx.get(tables::VACATED, RECORD)?.unwrap_or_default())
}

pub(crate) fn barred(tx: &Tx<'_>) -> Result<Barred, Error> {
    let mut racks = BTreeMap::new();
    for (name, endpoint) in tx.entries(tables::ENDPOINTS)? {
        let name: Name = name.parse().map_err(Error::internal)?;
        racks.extend(endpoint.addresses.into_iter().map(|ip| (ip, name.clone())));
    }
    let vacated = record(tx)?;
    Ok(Barred {
        racks,
        vacated,
        unseen: Vec::new(),
    })
}

/// `left` are stored nodes whose reserved addresses this transaction takes away.
pub(crate) fn note<'a>(
    tx: &Tx<'_>,
    site: &Site,
    left: impl Iterator<Item = &'a Node>,
) -> Result<(), Error> {
    let joined = BTreeSet::from_iter(tx.keys(tables::RACKS)?);
    let entry = |node: &Node| {
        let ip = node.reserved_ip()?;
        let racks = site.subnet_of(ip)?.1.split()?.racks.into_iter();
        let vacated = Vacated {
            node: node.id,
            name: node.name.clone(),
            revision: tx.own_revision(),
            unaware: racks.filter(|it| joined.contains(it.as_str())).collect(),
        };
        (vacated.unaware.len() == 2).then_some((ip, vacated))
    };
    let more: Record = left.filter_map(entry).collect();
    if more.is_empty() {
        return Ok(());
    }
    let mut all = record(tx)?;
    all.extend(more);
    tx.put(tables::VACATED, RECORD, &all)
}

/// The record once `rack` serves `revision` and hears its peer, if that changes it.
pub(crate) fn heard(tx: &Tx<'_>, rack: &Name, revision: u64) -> Result<Option<Record>, Error> {
    let (mut all, mut changed) = (record(tx)?, false);
    for vacated in all.values_mut().filter(|it| it.revision <= revision) {
        changed |= vacated.unaware.remove(rack);
    }
    all.retain(|_, vacated| !vacated.unaware.is_empty());
    Ok(changed.then_some(all))
}

pub(crate) fn acknowledge(tx: &Tx<'_>, rack: &Name, revision: u64) -> Result<(), Error> {
    let all = heard(tx, rack, revision)?;
    all.map_or(Ok(()), |all| tx.put(tables::VACATED, RECORD, &all))
}
