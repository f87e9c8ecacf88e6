//! Takes back, from a rack that is ahead of a restored region, what has become
//! of its machines since the backup.
//!
//! Any rack can claim to be ahead. So it is believed only about nodes that it
//! serves, and never so far that it gains a grant, a secret or a secret image.

use super::{
    commands::problems,
    grants,
    store::{Error, Tx},
};
use rackd_command::claims::{Claims, earned, vouches};
use rackd_model::{
    Barred, Deployment, Id, Label, Name, Node, NodeSpec, Nodes, Origin, State, printable,
};
use rackd_protocol::{
    api,
    link::rack::{Catalog, Resync},
};
use std::collections::BTreeSet;

const CAUSE_CHARS: usize = 2000;

pub(crate) fn receive(tx: &mut Tx<'_>, rack: &Name, resync: Resync) -> Result<(), api::Error> {
    // A rack that is behind has nothing to tell that its facts do not.
    if tx.has_passed(resync.have)? || tx.predates_backup(resync.have)? {
        return Ok(());
    }
    super::revoked::again(tx, &resync.revoked)?;
    let (catalog, barred) = (tx.catalog()?, Barred::default());
    for id in resync.displaced {
        let its = |node: &Node| node.rack.is_none() || catalog.site.serves(rack, node);
        if let Some(node) = tx.node(id)?.filter(its) {
            tx.remove_node(id)?;
            tx.intent_changed();
            let (name, mac) = (&node.name, node.spec.mac);
            let message = format!(
                "{name} ({mac}) is removed: after the backup, its name or address went to a \
                 machine in service on rack {rack}"
            );
            tx.node_event("node.deleted", &node, message)?;
        }
    }
    let source = Source {
        rack,
        catalog: &catalog,
        barred: &barred,
    };
    for theirs in resync.nodes {
        take_back(tx, &source, theirs)?;
    }
    Ok(tx.check_node_limits()?)
}

/// The rack that is ahead, and what its word is checked against.
struct Source<'a> {
    rack: &'a Name,
    catalog: &'a Catalog,
    /// Nothing: a machine keeps the address that it has.
    barred: &'a Barred,
}

fn take_back(tx: &mut Tx<'_>, source: &Source<'_>, theirs: Node) -> Result<(), Error> {
    let rack = source.rack;
    let mut known = Vec::from_iter(tx.node(theirs.id)?);
    for mac in theirs.macs() {
        known.extend(tx.node_by_mac(mac)?);
    }
    let ours = known.first();
    let called = format!("{} ({})", theirs.name, theirs.spec.mac);
    if ours.is_none() && theirs.state == State::Declared {
        let message = format!("{called} was declared after the backup; declare it again");
        return tx.event("node.lost", Some(rack), message);
    }
    // Its own rack may be gone for good, so the peer is heard too.
    let site = &source.catalog.site;
    if theirs.rack.is_none() || !site.serves(rack, &theirs) {
        return Ok(());
    }
    let foreign = |node: &&Node| {
        Some(node.id) != ours.map(|ours| ours.id)
            || (node.rack.is_some() && !site.serves(rack, node))
    };
    if let Some(other) = known.iter().find(foreign) {
        let message = format!(
            "rack {rack} knew {called} as {}, which contradicts {} in the restored region; nothing was changed",
            theirs.state, other.name
        );
        return tx.node_event("node.conflict", other, message);
    }
    let home = ours.and_then(|ours| ours.rack.as_ref());
    let own = theirs.rack.as_ref() == Some(rack) && home.is_none_or(|home| home == rack);
    let mut node = match ours {
        Some(ours) if ours.is_accepted() || !theirs.is_accepted() => ours.clone(),
        _ => source.admit(tx, ours.map_or(theirs.id, |ours| ours.id), &theirs)?,
    };
    if theirs.enlisted > node.enlisted {
        (node.enlisted, node.inventory) = (theirs.enlisted, theirs.inventory.clone());
        (node.seen_macs, node.seen_ip) = (theirs.seen_macs.clone(), theirs.seen_ip);
        super::hardware::take_back(&mut node, &theirs);
        node.heard_macs = theirs.heard_macs.clone();
        node.rack = home.or(Some(rack)).cloned();
        if node.state == State::Declared {
            node.state = State::Ready;
        }
    }
    let believed = own || outdates(&theirs, &node);
    if believed {
        node.take_steps_of(&theirs);
    }
    if node.is_accepted() && !(node.state == State::Rescue && theirs.state == State::Rescue) {
        if theirs.is_protected()
            && (theirs.spec.protected.is_some() || node.spec.protected.is_some())
        {
            node.spec.protected = Some(true);
            node.honour_protection();
        }
        if believed {
            source.follow(&mut node, theirs.clone());
            source.rename(tx, &mut node, &theirs)?;
            // An older rack keeps none, so its having none frees nothing.
            if theirs.allocation.is_some() && node.membership.is_none() {
                node.allocation.clone_from(&theirs.allocation);
            }
        }
    }
    if (believed || home.is_none()) && site.peer_of(&node) == theirs.rack.as_ref() {
        node.rack = theirs.rack.clone();
    }
    if believed && node.in_service() && node.spec.ip.is_none() && theirs.held_ip.is_some() {
        let mut holding = node.clone();
        holding.held_ip = theirs.held_ip;
        if source.has_room(tx, &holding)? {
            node = holding;
        }
    }
    if node.rack.is_some() && ours.is_some_and(|ours| ours.rack.is_none()) {
        node.doubt_rack(site, rack);
    }
    if ours == Some(&node) {
        return Ok(());
    }
    let (name, state) = (&node.name, node.state);
    let mut message = format!("{name} is {state}, as rack {rack} knew it after the backup");
    if (&node.name, &node.spec) != (&theirs.name, &theirs.spec) {
        message += &format!(
            "; some of the settings that it had as {} could not be restored",
            theirs.name
        );
    }
    tx.put_nodes(std::slice::from_ref(&node))?;
    tx.intent_changed();
    tx.node_event("node.recalled", &node, message)
}

/// Whether one rack of a pair knows of later work on a node that is the other's.
/// It may instead have been away since before the backup, and have missed some.
fn outdates(theirs: &Node, ours: &Node) -> bool {
    if ours.state == State::Deployed && ours.deployment.is_none() {
        return false;
    }
    let progress = |node: &Node| (node.ordered(), node.state == State::Deployed);
    let unbegun = (ours.grant.as_ref()).is_some_and(|grant| grant.attempts.is_empty());
    progress(theirs) > progress(ours) || (unbegun && theirs.deployments().any(|it| it.on_disk))
}

impl Source<'_> {
    /// Whether its addresses are free, and its own is on this rack.
    fn has_room(&self, tx: &Tx<'_>, node: &Node) -> Result<bool, Error> {
        for ip in node.reserved_ip().into_iter().chain(node.addresses()) {
            if tx.node_by_ip(ip)?.is_some_and(|other| other.id != node.id) {
                return Ok(false);
            }
        }
        Ok(node.reserved_ip().is_none_or(|ip| {
            let subnet = self.catalog.site.subnet_of(ip);
            subnet.is_some_and(|(_, subnet)| subnet.racks.contains(self.rack))
        }))
    }

    /// A node at rest, with as many of its settings as can be let in.
    fn admit(&self, tx: &Tx<'_>, id: Id, theirs: &Node) -> Result<Node, Error> {
        let site = &self.catalog.site;
        let nameless: Label = format!("node-{id}").parse().map_err(Error::internal)?;
        let name = match tx.node_by_name(theirs.name.as_str())? {
            Some(other) if other.id != id => &nameless,
            _ => &theirs.name,
        };
        let with = |name: &Label, spec: NodeSpec| {
            let mut node = Node::declared(id, name.clone(), spec, Origin::Commands, site);
            (node.rack, node.accepted_at_rack) = (Some(self.rack.clone()), theirs.is_accepted());
            if !node.spec.nic.is_empty() || node.spec.role.is_some() {
                node.allocated = theirs.allocated.clone();
                node.matched = theirs.matched.clone();
            }
            if !theirs.is_accepted() {
                node.state = theirs.state;
            }
            node
        };
        let plain = NodeSpec {
            role: None,
            profile: None,
            power: None,
            vm: None,
            ..theirs.spec.clone()
        };
        // A cluster takes nodes by name and by tag too, and its profile can hold secrets.
        let untagged = NodeSpec {
            tags: BTreeSet::new(),
            ..plain.clone()
        };
        let gains = |node: &Node| {
            let lack = Claims::default().lack(self.catalog, self.rack, node);
            lack.is_some() || !earned(self.catalog, self.rack, node).is_empty()
        };
        for node in [
            with(name, theirs.spec.clone()),
            with(name, plain),
            with(name, untagged.clone()),
            with(&nameless, untagged),
        ] {
            if node.is_accepted()
                && !gains(&node)
                && self.has_room(tx, &node)?
                && problems(tx, (site, self.barred), &node, &Nodes::default())?.is_empty()
            {
                return Ok(node);
            }
        }
        let mut bare = with(name, NodeSpec::new(theirs.spec.mac));
        if gains(&bare) {
            bare.state = State::New;
            let installed = theirs.is_protected() || theirs.deployments().any(|it| it.on_disk);
            bare.spec.protected = installed.then_some(true);
        }
        Ok(bare)
    }

    /// A machine in service keeps the name and the address that it has been given since.
    fn rename(&self, tx: &Tx<'_>, node: &mut Node, theirs: &Node) -> Result<(), Error> {
        let mut named = node.clone();
        (named.name, named.spec.ip) = (theirs.name.clone(), theirs.spec.ip);
        named.held_ip.take_if(|_| theirs.spec.ip.is_some());
        if named == *node || !theirs.in_service() || !self.has_room(tx, &named)? {
            return Ok(());
        }
        // A cluster takes nodes by name, and its profile can hold secrets.
        let selector = named.name != node.name && self.catalog.site.cluster_names(&named.name);
        let against = (&self.catalog.site, self.barred);
        if !selector && problems(tx, against, &named, &Nodes::default())?.is_empty() {
            *node = named;
        }
        Ok(())
    }

    /// Brings what the machine is doing up to date. In doubt, its disk is kept.
    fn follow(&self, node: &mut Node, mut theirs: Node) {
        theirs.end_rescue();
        if node.suspended.is_some() {
            node.end_rescue();
            node.wake = None;
        }
        let cause = theirs.cause.map(|cause| printable(&cause, CAUSE_CHARS));
        let adopt = |node: &mut Node| {
            (node.state, node.cause, node.adopted) = (State::Deployed, None, true);
            (node.deployment, node.grant, node.wake) = (None, None, None);
            node.steps.inspection = None;
        };
        let fail = |node: &mut Node, cause: &str| {
            if !(node.state == State::Deployed && node.is_protected()) {
                node.deployment = None;
                node.fail(cause);
            }
        };
        match (theirs.state, theirs.deployment) {
            _ if theirs.grant.is_some() => fail(node, &grants::void_cause(grants::RESTORED)),
            (
                state @ (State::Deploying | State::Deployed | State::Failed),
                Some(mut deployment),
            ) => {
                // The region alone says which snapshots earn a rack their files.
                deployment.unvouched = (node.deployments())
                    .any(|ours| ours.unvouched && ours.images == deployment.images);
                let mut running = node.clone();
                (running.state, running.cause) = (state, cause);
                (running.grant, running.wake, running.steps.inspection) = (None, None, None);
                running.adopted |= theirs.adopted;
                running.deployment = Some(deployment.clone());
                let made = |ours: &Deployment| {
                    (&ours.profile, &ours.images) == (&deployment.profile, &deployment.images)
                };
                let earns = |node: &Node| earned(self.catalog, self.rack, node);
                if (node.deployments().any(made) || vouches(self.catalog, &deployment))
                    && earns(&running).is_subset(&earns(node))
                {
                    *node = running;
                } else if deployment.on_disk {
                    adopt(node);
                } else {
                    let profile = &deployment.profile_name;
                    let cause = format!(
                        "It was given the profile {profile} after the backup that the region was restored from. Deploy it again."
                    );
                    fail(node, &cause);
                }
            }
            (State::Deployed, None) => adopt(node),
            (State::Failed, None) => fail(node, &cause.unwrap_or_default()),
            // Only this rack can have seen it boot, so it has been released since.
            _ if node.deployments().any(|it| it.on_disk || it.boot.is_some()) => {
                // A protected node refuses, and stays as it is.
                if node.check_unprotected().is_ok() {
                    drop(node.abort());
                    drop(node.release(None));
                }
            }
            _ => return,
        }
        (node.system_disk, node.unconfirmed) = (theirs.system_disk, theirs.unconfirmed);
        node.laid_out = theirs.laid_out.or(node.laid_out.take());
        node.granted_layouts.extend(theirs.granted_layouts);
        node.rack = Some(self.rack.clone());
    }
}

#[cfg(test)]
mod tests;
