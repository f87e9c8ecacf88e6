//! Takes a cluster down. Every step can be taken again, so a second run
//! finishes what a failure left.

use super::Rollout;
use crate::{Brings, Region, commands, routes::order, store::Tx};
use rackd_model::{Driver, Id, Label, Mac, Name, Node, Problem, Site, State, plan::some};
use rackd_protocol::{
    api::{Destroys, Error, PowerReport, Switch, TakeDown, TakenDown},
    link::{
        power::Order,
        rack::{Answer, Question},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) async fn down(
    region: &Arc<Region>,
    actor: String,
    name: Label,
    request: TakeDown,
) -> Result<TakenDown, Error> {
    let rollout = super::read(region, &name).await?;
    let destroys = losses(&rollout)?;
    let racks = rollout.nodes.iter().chain(&rollout.stopping);
    let racks = racks.filter(|node| destroys.contains_key(&node.name));
    let racks: BTreeSet<_> = racks.filter_map(|it| rollout.site.rack_of(it)).collect();
    for rack in racks {
        if !forget_leases(region, rack, Vec::new()).await {
            let message = format!("{}, so nothing was changed", super::silent(rack));
            return Err(Error::unavailable(message));
        }
    }
    if request.dry_run {
        let warnings = Vec::new();
        return Ok(TakenDown { destroys, warnings });
    }
    let named = name.clone();
    let work = move |tx: &mut Tx<'_>| release(tx, &named, request.if_destroys);
    let destroys = region.change(actor.clone(), Brings::Nothing, work).await?;
    let rollout = super::read(region, &name).await?;
    let Stopped { failures, warnings } = stop(region, &actor, &rollout, true).await?;
    if !failures.is_empty() {
        let message = format!("the nodes of cluster {name} are released, and some are not stopped");
        return Err(Error {
            problems: failures,
            ..Error::conflict(message)
        });
    }
    let destroys = destroys.result;
    Ok(TakenDown { destroys, warnings })
}

fn is_vm(site: &Site, node: &Node) -> bool {
    site.vm_keys(&node.spec).is_some()
}

fn has_switch(site: &Site, node: &Node) -> bool {
    (site.control_of(node)).is_ok_and(|it| it.driver() != Driver::Manual)
}

/// What each node loses. One protected node, or one kept disk of a VM, stops it all.
fn losses(rollout: &Rollout) -> Result<Destroys, Error> {
    let (site, mut all) = (&rollout.site, Destroys::new());
    for node in rollout.nodes.iter().chain(&rollout.stopping) {
        node.check_unprotected()?;
        if is_vm(site, node) {
            node.check_vm_keeps_nothing(site)?;
        }
        if node.state == State::Releasing {
            let name = &node.name;
            let message =
                format!("{name} is being erased; wait, or run `rackctl node abort {name}`");
            return Err(Error::conflict(message));
        }
        let deployments = node.deployments();
        let mut losses: Vec<_> = deployments
            .map(|it| format!("its deployment of {}", it.profile_name))
            .collect();
        if let Some(vm) = site.vm_keys(&node.spec).and_then(|it| it.complete().ok()) {
            let disks: Vec<_> = vm.disks.iter().map(ToString::to_string).collect();
            losses.push(match disks.is_empty() {
                true => format!("any VM of it on {}", vm.host),
                false => format!(
                    "any VM of it on {}, with all data on {}",
                    vm.host,
                    disks.join(" + ")
                ),
            });
        } else if node.in_service()
            || node.state == State::Failed
            || rollout.progress.stopping.contains(&node.id)
        {
            losses.push(match has_switch(site, node) {
                true => "its power and its lease, but nothing on its disks".to_owned(),
                false => "its place in service, but nothing on its disks".to_owned(),
            });
        }
        if !losses.is_empty() {
            all.insert(node.name.clone(), losses);
        }
    }
    Ok(all)
}

fn release(tx: &mut Tx<'_>, name: &Label, agreed: Option<Destroys>) -> Result<Destroys, Error> {
    let mut rollout = Rollout::read(tx, name)?;
    let destroys = losses(&rollout)?;
    if agreed.is_some_and(|agreed| agreed != destroys) {
        return Err(Error::conflict(
            "what this would destroy has changed since it was shown; run the command again",
        ));
    }
    let names: Vec<_> = destroys.keys().map(Label::to_string).collect();
    let released = commands::each(tx, &names, "released", false, |_, _, node| {
        node.end_rescue();
        if matches!(node.state, State::Deploying | State::Inspecting) {
            node.abort()?;
        }
        Ok(node.release(None)?)
    })?;
    let message = format!("cluster {name} is taken down");
    tx.event("cluster.down", None, message)?;
    rollout.progress.ready.clear();
    rollout.progress.released.clear();
    rollout.progress.unstopped.clear();
    rollout.progress.stopping = released.iter().map(|node| node.id).collect();
    rollout.save(tx)?;
    Ok(destroys)
}

#[derive(Default)]
pub(super) struct Stopped {
    pub failures: Vec<Problem>,
    pub warnings: Vec<String>,
}

/// Powers off the nodes that were released, or destroys those that are VMs,
/// and ends their leases.
pub(super) async fn stop(
    region: &Arc<Region>,
    actor: &str,
    rollout: &Rollout,
    destroy: bool,
) -> Result<Stopped, Error> {
    let (site, mut stopped) = (&rollout.site, Stopped::default());
    if rollout.stopping.is_empty() {
        return Ok(stopped);
    }
    let nodes = rollout.stopping.iter();
    let (switched, running): (Vec<_>, Vec<_>) = nodes.partition(|node| has_switch(site, node));
    let (vms, others): (Vec<&Node>, Vec<&Node>) =
        (switched.into_iter()).partition(|node| destroy && is_vm(site, node));
    let off = Order::Switch {
        action: Switch::Off,
        network: false,
    };
    let fix = "fix that; to take the whole cluster down, run `rackctl cluster down` again";
    let mut unstopped = BTreeMap::new();
    let mut fail = |node: &Node, message: String| {
        unstopped.insert(node.id, message.clone());
        (stopped.failures).push(Problem::new(&["node", node.name.as_str()], message, fix));
    };
    let mut quiet = Vec::new();
    for (nodes, wanted) in [(&vms, Order::Decompose), (&others, off)] {
        for batch in nodes.chunks(PowerReport::NODES) {
            let names = batch.iter().map(|node| node.name.to_string()).collect();
            let reports = order(region, actor, wanted, names).await?;
            for (node, report) in batch.iter().zip(reports) {
                match report.error {
                    Some(error) => fail(node, error),
                    None => quiet.push(*node),
                }
            }
        }
    }
    // A machine that may be running keeps a pool address until its lease ends,
    // or another machine could be given the same one.
    let (fixed, pooled): (Vec<&Node>, Vec<&Node>) =
        running.iter().partition(|node| node.spec.ip.is_some());
    let mut done: BTreeSet<Id> = pooled.iter().map(|node| node.id).collect();
    let mut racks: BTreeMap<&Name, Vec<&Node>> = BTreeMap::new();
    for node in quiet.into_iter().chain(fixed) {
        done.insert(node.id);
        let own = site.rack_of(node);
        let subnets = own.into_iter().flat_map(|own| site.subnets.of_rack(own));
        let peers = subnets.map(|(_, subnet)| &subnet.racks);
        for rack in peers.flatten().chain(own).collect::<BTreeSet<_>>() {
            racks.entry(rack).or_default().push(node);
        }
    }
    for (rack, nodes) in racks {
        let macs = nodes.iter().flat_map(|node| node.macs()).collect();
        if !forget_leases(region, rack, macs).await {
            for node in nodes {
                done.remove(&node.id);
                fail(node, format!("its lease may stay: {}", super::silent(rack)));
            }
        }
    }
    for (nodes, what) in [
        (running, "no power driver can stop"),
        (pooled, "a lease from the pool runs to its end for"),
    ] {
        let names: Vec<_> = nodes.iter().map(|node| &node.name).collect();
        if !names.is_empty() {
            (stopped.warnings).push(format!("{what} {}", some("node", &names)));
        }
    }
    let (name, gone) = (
        rollout.name.clone(),
        BTreeSet::from_iter(vms.iter().map(|it| it.id)),
    );
    let work = move |tx: &mut Tx<'_>| {
        let mut rollout = Rollout::read(tx, &name)?;
        // The rack says the same in a fact, which may come after this answer.
        let gone = |node: &&Node| gone.contains(&node.id) && done.contains(&node.id);
        let mut gone: Vec<_> = rollout.stopping.iter().filter(gone).cloned().collect();
        gone.iter_mut().for_each(Node::forget_hardware);
        tx.put_nodes(&gone)?;
        let (count, all) = (done.len(), rollout.stopping.len());
        let message = format!("cluster {name} has cleared {count} of its {all} released nodes");
        tx.event("cluster.cleared", None, message)?;
        rollout.progress.stopping.retain(|id| !done.contains(id));
        rollout.progress.unstopped = unstopped;
        rollout.save(tx)
    };
    region
        .change(actor.to_owned(), Brings::Nothing, work)
        .await?;
    Ok(stopped)
}

async fn forget_leases(region: &Region, rack: &Name, macs: Vec<Mac>) -> bool {
    let answer = region.presence.ask(rack, Question::ForgetLeases { macs });
    matches!(answer.await, Ok(Answer::Forgotten))
}
