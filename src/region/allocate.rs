//! Takes nodes for one owner. The choice and the taking are one transaction, and
//! the store has one writer at a time, so callers that race get different nodes.

use super::{commands, confine, store::Tx};
use itertools::Itertools;
use rackd_model::{AllocationRecord, Digest, Name, Node, State, Where, limits, plan::some};
use rackd_protocol::api::{Allocate, Error, NodeView, Spread};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Reasons that a refusal lists.
const REASONS: usize = 6;

/// Nodes of the racks that are `away` are taken last, since such a rack may be deploying them.
pub(crate) fn allocate(
    tx: &mut Tx<'_>,
    request: &Allocate,
    away: &BTreeSet<Name>,
) -> Result<Vec<NodeView>, Error> {
    let conditions = Where::all(&request.conditions);
    (conditions.iter().try_for_each(Where::check_length)).map_err(Error::invalid)?;
    let named = commands::select(tx, &request.nodes)?;
    let count = request.count.unwrap_or(named.len().max(1));
    let limit = limits::ALLOCATION_NODES;
    if !(1..=limit).contains(&count) {
        let message = format!("an allocation has 1 to {limit} nodes, not {count}");
        return Err(Error::invalid(message));
    }
    let among = BTreeSet::from_iter(named.iter().map(|node| node.id));
    let asked = (&request.owner, count, among, &conditions, request.spread);
    let record = AllocationRecord {
        owner: request.owner.clone(),
        key: request.key.clone(),
        request: Digest::of(&serde_json::to_vec(&asked).map_err(Error::internal)?),
    };
    let mut chosen = match &request.key {
        Some(key) => taken_before(tx, key, &record, count)?,
        None => Vec::new(),
    };
    if chosen.is_empty() {
        let fits = |node: &Node| conditions.iter().all(|it| it.admits(node));
        let free = match named.is_empty() {
            true => free_of_all(tx, fits, (count, request.spread), away)?,
            false => free_of_named(named, fits, count)?,
        };
        chosen = best(free, count, request.spread, away);
    }
    let names = chosen.iter().map(|node| node.name.to_string()).sorted();
    let names: Vec<_> = names.collect();
    commands::each(tx, &names, "allocated", request.dry_run, |_, _, node| {
        node.allocation = Some(Box::new(record.clone()));
        Ok(())
    })
}

/// The nodes that the key has, if it has any.
fn taken_before(
    tx: &Tx<'_>,
    key: &Name,
    record: &AllocationRecord,
    count: usize,
) -> Result<Vec<Node>, Error> {
    let nodes = tx.nodes_under_key(key)?;
    let Some(first) = nodes.first().and_then(|node| node.allocation.as_deref()) else {
        return Ok(nodes);
    };
    let kept = nodes.iter().filter(|node| node.state != State::Releasing);
    let reason = match kept.count() {
        _ if first != record => format!("was used for another request, by {}", first.owner),
        kept if kept != count => format!("has only {kept} of its {count} nodes left"),
        _ => return Ok(nodes),
    };
    let names = Vec::from_iter(nodes.iter().map(|node| &node.name));
    Err(Error::conflict(format!(
        "the key {key} {reason}; use another key, or this one once the release of {} has finished",
        some("node", &names)
    )))
}

fn free_of_named(
    named: Vec<Node>,
    fits: impl Fn(&Node) -> bool,
    count: usize,
) -> Result<Vec<Node>, Error> {
    let (mut free, mut reasons) = (Vec::new(), Vec::new());
    for node in named {
        match node.unavailable(true) {
            Some(reason) => reasons.push(format!("{} is {reason}", node.name)),
            None if fits(&node) => free.push(node),
            None => reasons.push(format!("{} does not meet the conditions", node.name)),
        }
    }
    match free.len() < count {
        true => Err(too_few(count, free.len(), reasons)),
        false => Ok(free),
    }
}

/// It has all that [`best`] would take.
fn free_of_all(
    tx: &Tx<'_>,
    fits: impl Fn(&Node) -> bool,
    (count, spread): (usize, Option<Spread>),
    away: &BTreeSet<Name>,
) -> Result<Vec<Node>, Error> {
    let fits = |node: &Node| confine::admits(tx, node) && fits(node);
    let site = tx.site()?;
    let (mut free, mut at_hand) = (Vec::new(), 0);
    tx.free_nodes(|node| {
        if node.unavailable_in(&site).is_none() && fits(&node) {
            at_hand += usize::from(node.rack.iter().all(|rack| !away.contains(rack)));
            free.push(node);
        }
        at_hand < count || spread.is_some()
    })?;
    if free.len() >= count {
        return Ok(free);
    }
    let (all, mut others) = (tx.all_nodes()?, BTreeMap::new());
    let matching = all.iter().filter(|node| fits(node));
    for reason in matching.filter_map(|node| node.unavailable_in(&site)) {
        *others.entry(reason).or_insert(0_usize) += 1;
    }
    let reasons = others.iter().map(|(reason, number)| match *number {
        1 => format!("1 more is {reason}"),
        _ => format!("{number} more are {reason}"),
    });
    Err(too_few(count, free.len(), reasons.collect()))
}

fn too_few(count: usize, free: usize, reasons: Vec<String>) -> Error {
    let reasons = match reasons.is_empty() {
        true => "no other node matches".to_owned(),
        false => reasons.iter().take(REASONS).join(", "),
    };
    Error::conflict(format!(
        "too few nodes match and are free: {free} of the {count} wanted ({reasons}); \
         nothing was allocated"
    ))
}

/// The smallest machines go first, which leaves the large ones to those who ask for them.
/// With `spread`, each zone or rack gives one in turn, and nodes that have none come last.
fn best(
    mut free: Vec<Node>,
    count: usize,
    spread: Option<Spread>,
    away: &BTreeSet<Name>,
) -> Vec<Node> {
    free.sort_by_cached_key(|node| {
        let size = (node.inventory.as_ref()).map(|it| (it.memory_bytes, it.cpu.threads));
        let is_away = node.rack.as_ref().is_some_and(|rack| away.contains(rack));
        (is_away, size, node.name.clone())
    });
    let mut turns = HashMap::new();
    let ranked = free.into_iter().map(|node| {
        let place = spread.and_then(|over| match over {
            Spread::Zone => node.spec.zone.clone(),
            Spread::Rack => node.rack.clone(),
        });
        let unplaced = place.is_none();
        let turn = turns.entry(place).or_insert(0_usize);
        *turn += 1;
        ((unplaced, *turn), node)
    });
    let ranked = ranked.sorted_by_key(|(rank, _)| *rank);
    ranked.take(count).map(|(_, node)| node).collect()
}

/// What the event of a command adds about the node's owner, and its deployment's own settings.
pub(crate) fn told(before: &Node, node: &Node) -> String {
    let mut told = match (before.allocated_to(), node.allocated_to()) {
        (None, Some(owner)) => match node.allocation_key() {
            Some(key) => format!(" to {owner}, under the key {key}"),
            None => format!(" to {owner}"),
        },
        (Some(owner), None) => format!(", and is no longer allocated to {owner}"),
        (_, Some(owner)) if node.job() != before.job() => format!(", for {owner}"),
        _ => String::new(),
    };
    if let Some(new) = node.deployment.as_ref()
        && node.job() == Some(new.id)
        && before.job() != node.job()
        && let Some(sha256) = new.user_data_sha256()
    {
        told += &format!(", with user-data of the SHA-256 {sha256}");
    }
    told
}
