//! Erasing, and taking back the grants that may have been spent unseen.

use super::{
    commands::each,
    store::{self, Tx, tables},
};
use rackd_command::{
    self as command,
    grants::{check_agreed, for_erase},
};
use rackd_model::{Name, Node, NotYours, Refusal};
use rackd_protocol::{
    api::{Error, NodeView, Release},
    link::rack::Poll,
};

pub(crate) fn release(tx: &mut Tx<'_>, request: &Release) -> Result<Vec<NodeView>, Error> {
    if request.all_disks && request.erase.is_none() {
        return Err(Error::invalid(
            "all_disks says which disks to erase, so it needs erase",
        ));
    }
    let release = |tx: &Tx<'_>, site: &rackd_model::Site, node: &mut Node| {
        check_still_theirs(node, request).map_err(Refusal::from)?;
        node.check_unprotected()?;
        let grant = request
            .erase
            .map(|how| for_erase(site, node, tx.now, how, request.all_disks));
        let grant = grant
            .transpose()
            .map_err(|reason| command::Error::Erase(node.name.clone(), reason))?;
        node.release(grant)?;
        Ok(check_agreed(node, request.if_destroys.as_ref())?)
    };
    each(tx, &request.nodes, "released", request.dry_run, release)
}

/// A release that comes late must not end what somebody else has by now.
fn check_still_theirs(node: &Node, request: &Release) -> Result<(), NotYours> {
    if let Some(key) = &request.if_key
        && node.allocation_key() != Some(key)
    {
        return Err(NotYours::OtherKey(node.name.clone(), key.clone()));
    }
    if let Some(id) = request.if_deployment
        && node.deployments().all(|it| it.id != id)
    {
        return Err(NotYours::OtherDeployment(node.name.clone(), id));
    }
    (request.owner.iter()).try_for_each(|owner| node.check_owner(Some(owner)))
}

/// Takes back a rack's grants when it, or the region, has lost part of its past
/// and so may not know that one was spent.
pub(crate) fn void_if_forgotten(tx: &mut Tx<'_>, rack: &Name, poll: Poll) -> Result<(), Error> {
    let known = tx.get(tables::INCARNATIONS, rack.as_str())?;
    tx.put(tables::INCARNATIONS, rack.as_str(), &poll.incarnation)?;
    let went_back = went_back(tx, rack, poll)?;
    let rebuilt = known.is_some_and(|known| known != poll.incarnation);
    if rebuilt || went_back {
        super::handovers::leases_lost(tx, rack)?;
    }
    let forgetful = match poll.have {
        Some(have) if !tx.has_passed(have)? => RESTORED,
        _ if rebuilt => "its rack was rebuilt",
        _ if went_back => "its rack was put back from a snapshot",
        _ => return Ok(()),
    };
    let nodes = tx.replica_since(rack, 0)?;
    void(tx, nodes, forgetful)?;
    Ok(())
}

pub(crate) const RESTORED: &str = "the region was restored";

pub(crate) fn void_cause(forgetful: &str) -> String {
    format!(
        "Its grant is void, since {forgetful} and it may have been used already. If its OS is installed, run `rackctl node adopt`."
    )
}

/// Returns how many grants there were.
pub(crate) fn void(
    tx: &mut Tx<'_>,
    nodes: Vec<Node>,
    forgetful: &str,
) -> Result<usize, store::Error> {
    let mut voided = 0;
    for mut node in nodes {
        // A stopped order holds a grant too. A fact would open it again, though
        // those that spent it are lost.
        let stopped = node.contested.take_if(|_| forgetful == RESTORED);
        if node.wake.take().is_none() && node.grant.is_none() && stopped.is_none() {
            continue;
        }
        let cause = node.grant.is_some().then(|| void_cause(forgetful));
        cause.iter().for_each(|cause| node.fail(cause));
        tx.put_nodes(std::slice::from_ref(&node))?;
        if let Some(cause) = cause {
            voided += 1;
            let message = format!("{} failed: {cause}", node.name);
            tx.node_event("node.failed", &node, message)?;
        }
    }
    Ok(voided)
}

/// Notes how far a rack had come when it last took a grant, and tells whether it
/// has started again from before that.
fn went_back(tx: &Tx<'_>, rack: &Name, poll: Poll) -> Result<bool, Error> {
    let key = format!("{rack}/granted");
    let mark = tx.get(tables::APPLIED, &key)?.unwrap_or(0);
    let have = match poll.have {
        Some(have) if tx.has_passed(have)? => Some(have.revision),
        _ => None,
    };
    let went_back = poll.first && have.is_some_and(|have| have < mark);
    let next = match have {
        Some(have) if !went_back && poll.granted => mark.max(have),
        Some(_) if !went_back => mark,
        _ => 0,
    };
    if next != mark {
        tx.put(tables::APPLIED, &key, &next)?;
    }
    Ok(went_back)
}
