//! The region's part where two racks share a subnet: it introduces them, gives
//! each the nodes of the other, and sends new work to one that is there.

use super::store::{Error, Tx, tables};
use rackd_model::{
    DhcpMode, Digest, Fact, FactKind, Id, Name, Node, RackDecision, Reservation, Site, Split,
    Subnet,
};
use rackd_protocol::{
    api,
    link::peer::{HTTP_ADDRESSES, PeerInfo, Peering},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const KEY: &str = "pairs.v1";

/// A site that has never had a pair has no such record.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pairing {
    /// By rack: the revision at which the nodes that it shares were last redrawn.
    redrawn: BTreeMap<Name, u64>,
    /// The subnets that were shared from the start and have not changed, with
    /// the key of each rack that has been told so.
    fresh: Vec<(Split, BTreeMap<Name, Digest>)>,
    /// With the first key that each rack showed.
    cards: BTreeMap<Name, (PeerInfo, Digest)>,
}

fn splits(site: &Site) -> Vec<Split> {
    site.subnets.values().filter_map(Subnet::split).collect()
}

/// Call it in the revision that stores `new` in place of `old`.
pub(crate) fn site_changed(tx: &Tx<'_>, old: &Site, new: &Site) -> Result<(), Error> {
    let (before, after) = (splits(old), splits(new));
    let pairs = before.iter().chain(&after).filter(|it| it.is_pair());
    let paired: BTreeSet<&Name> = pairs.flat_map(|it| &it.racks).collect();
    if paired.is_empty() {
        return Ok(());
    }
    let stays = |it: &Reservation| {
        new.reservations
            .by_ip(it.ip)
            .is_some_and(|now| now.1.mac == it.mac)
    };
    let left = old
        .reservations
        .iter()
        .filter(|(_, it)| it.mac.is_some() && !stays(it));
    let left: Vec<_> = left.map(|(name, it)| it.as_node(name, old)).collect();
    super::vacated::note(tx, new, left.iter())?;
    let mut pairing = tx.get(tables::PAIRING, KEY)?.unwrap_or_default();
    if before != after {
        let revision = tx.catalog_revision();
        pairing
            .redrawn
            .extend(paired.into_iter().map(|rack| (rack.clone(), revision)));
    }
    let stays = |site: &Site, split: &Split| {
        let subnet = site.subnet_of(split.cidr.addr());
        subnet.and_then(|(_, it)| it.split()).as_ref() == Some(split)
    };
    pairing.fresh.retain(|(split, _)| stays(new, split));
    let leasing = old.subnets.values().filter(|it| it.dhcp == DhcpMode::Serve);
    let leasing: BTreeMap<_, _> = leasing.map(|it| (it.cidr.network(), it.cidr)).collect();
    for split in after.iter().filter(|it| it.is_pair()) {
        // Subnets never overlap, so only the last that begins before its end can reach it.
        let nearest = leasing.range(..=split.cidr.broadcast()).next_back();
        if !stays(old, split) && !nearest.is_some_and(|(_, cidr)| split.overlaps(*cidr)) {
            pairing.fresh.push((split.clone(), BTreeMap::new()));
        }
    }
    tx.put(tables::PAIRING, KEY, &pairing)
}

/// After a restore, a pool that was unused at the backup may have leases.
pub(crate) fn forget_freshness(tx: &Tx<'_>) -> Result<(), Error> {
    let Some(mut pairing) = tx.get(tables::PAIRING, KEY)? else {
        return Ok(());
    };
    pairing.fresh.clear();
    tx.put(tables::PAIRING, KEY, &pairing)
}

/// The site, if any node can have a peer. It spares other sites the reading.
pub(crate) fn site(tx: &Tx<'_>) -> Result<Option<Site>, Error> {
    let paired = tx.has(tables::PAIRING, KEY)?;
    paired.then(|| tx.site()).transpose()
}

/// Makes a change to these nodes wait for their peers, old and new.
pub(crate) fn concern_peers(tx: &mut Tx<'_>, gone: &[Id], nodes: &[Node]) -> Result<(), Error> {
    let Some(site) = site(tx)? else {
        return Ok(());
    };
    let ids = nodes.iter().map(|node| node.id).chain(gone.iter().copied());
    let stored = ids.map(|id| tx.node(id)).collect::<Result<Vec<_>, _>>()?;
    for node in stored.iter().flatten().chain(nodes) {
        if let Some(peer) = site.peer_of(node) {
            tx.concerns(Some(peer));
        }
    }
    let after = nodes
        .iter()
        .map(Node::reserved_ip)
        .chain(gone.iter().map(|_| None));
    let left = stored.iter().zip(after).filter_map(|(was, ip)| {
        was.as_ref()
            .filter(|was| was.reserved_ip().is_some() && was.reserved_ip() != ip)
    });
    let left: Vec<&Node> = left.collect();
    match left.is_empty() {
        true => Ok(()),
        false => super::vacated::note(tx, &site, left.into_iter()),
    }
}

/// Whether a rack that has the revision `since` needs its whole replica again.
pub(crate) fn redrawn_since(tx: &Tx<'_>, rack: &Name, since: u64) -> Result<bool, Error> {
    if tx.catalog_revision() <= since {
        return Ok(false);
    }
    let pairing = tx.get(tables::PAIRING, KEY)?.unwrap_or_default();
    Ok(pairing.redrawn.get(rack).is_some_and(|at| *at > since))
}

/// The nodes in a rack's replica that changed after a revision, and the ids of
/// its peers' nodes that it must not have.
pub(crate) fn replica_since(
    tx: &Tx<'_>,
    rack: &Name,
    since: u64,
) -> Result<(Vec<Node>, Vec<Id>), Error> {
    let (mut nodes, mut gone) = (tx.replica_since(rack, since)?, Vec::new());
    let site = site(tx)?.unwrap_or_default();
    for peer in site.peers_of(rack) {
        gone.extend(tx.departures_since(peer, since)?);
        let theirs = tx.replica_since(peer, since)?.into_iter();
        for node in theirs.filter(|node| node.rack.is_some()) {
            match site.serves(rack, &node) {
                true => nodes.push(node),
                false => gone.push(node.id),
            }
        }
    }
    Ok((nodes, gone))
}

/// Whether `rack` is the peer of a node, and may say this of it. What becomes
/// of a grant or a wake is for the node's own rack to say.
pub(crate) fn peer_may_say(
    tx: &Tx<'_>,
    rack: &Name,
    node: &Node,
    fact: &Fact,
) -> Result<bool, Error> {
    let fits = match &fact.what {
        FactKind::Woken { .. } => false,
        FactKind::Decided {
            decision: RackDecision::Abort { job },
            ..
        } => node.job() != Some(*job),
        FactKind::Decided { .. } => true,
        // It fits no grant of the other rack, and so is shown as a conflict.
        FactKind::Attempted { grant, .. } => node.grant.as_ref().is_none_or(|it| it.id != *grant),
        FactKind::Conflict { .. } | FactKind::Addressed { .. } | FactKind::Power { .. } => true,
        _ => node.grant.is_none(),
    };
    Ok(fits && site(tx)?.is_some_and(|site| site.peer_of(node) == Some(rack)))
}

/// Whether an enlistment at `rack` comes from the node's peer. It may be the
/// first thing that tells the node's subnet.
pub(crate) fn enlists_at_peer(
    tx: &Tx<'_>,
    rack: &Name,
    node: &Node,
    fact: &Fact,
) -> Result<bool, Error> {
    let (Some(site), FactKind::Enlisted { ip, .. }) = (site(tx)?, &fact.what) else {
        return Ok(false);
    };
    let subnet = site.subnet_of(node.known_ip().unwrap_or(*ip));
    let own = node.rack.as_ref();
    Ok(own.is_some() && subnet.and_then(|(_, it)| it.peer_of(rack)) == own)
}

/// The rack to give work on a node to: the one that it names or has, unless
/// only the other is there.
pub(crate) fn choose<'a>(
    site: &'a Site,
    node: &'a Node,
    away: &BTreeSet<Name>,
) -> Option<&'a Name> {
    let own = site.rack_of(node)?;
    let Some(peer) = site.peer_of(node) else {
        return Some(own);
    };
    Some(match (away.contains(own), away.contains(peer)) {
        (true, false) => peer,
        (false, false) if node.spec.rack.as_ref() == Some(peer) => peer,
        _ => own,
    })
}

/// Gives a job that has just been ordered, with its new grant, to a rack.
pub(crate) fn assign(site: &Site, node: &mut Node, away: &BTreeSet<Name>) {
    let chosen = choose(site, node, away).filter(|_| site.peer_of(node).is_some());
    if let Some(rack) = chosen.cloned() {
        node.grant.iter_mut().for_each(|it| it.rack = rack.clone());
        node.rack = Some(rack);
    }
}

/// Takes a rack's card, and gives it those of its peers.
pub(crate) fn meet(tx: &Tx<'_>, rack: &Name, card: PeerInfo) -> Result<Peering, api::Error> {
    if card.http_addresses.len() > HTTP_ADDRESSES {
        return Err(api::Error::invalid(format!(
            "a rack may announce at most {HTTP_ADDRESSES} addresses"
        )));
    }
    let Some(before) = tx.get(tables::PAIRING, KEY)? else {
        return Ok(Peering::default());
    };
    let (mut pairing, key) = (before.clone(), card.key);
    let first = pairing.cards.get(rack).map_or(key, |(_, first)| *first);
    pairing.cards.insert(rack.clone(), (card, first));
    let mut peering = Peering {
        rebuilt: first != key,
        ..Peering::default()
    };
    for (split, told) in &mut pairing.fresh {
        if split.racks.contains(rack) && *told.entry(rack.clone()).or_insert(key) == key {
            peering.fresh.push(split.clone());
        }
    }
    for peer in tx.site()?.peers_of(rack) {
        let joined = tx.get(tables::RACKS, peer.as_str())?.is_some();
        if let Some((card, _)) = pairing.cards.get(peer).filter(|_| joined) {
            peering.cards.insert(peer.clone(), card.clone());
        }
    }
    if pairing != before {
        tx.put(tables::PAIRING, KEY, &pairing)?;
    }
    Ok(peering)
}

impl super::Region {
    /// The racks of pairs that are not connected, or have not joined.
    pub(super) async fn away(self: &std::sync::Arc<Self>) -> Result<BTreeSet<Name>, api::Error> {
        let site = self.read(|tx| Ok(site(tx)?)).await?;
        Ok(self.away_in(site.as_ref()))
    }

    /// The same, given what [`site`] says.
    pub(super) fn away_in(&self, site: Option<&Site>) -> BTreeSet<Name> {
        let subnets = site.into_iter().flat_map(|it| it.subnets.values());
        let racks = subnets.flat_map(|it| &it.racks);
        let away = racks.filter(|rack| !self.presence.line(rack).borrow().connected());
        away.cloned().collect()
    }
}
