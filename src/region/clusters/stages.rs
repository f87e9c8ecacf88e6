//! Checks a stage from the racks, and records that it has passed.

use super::{Rollout, down::stop, rollout::run_of};
use crate::{Brings, Region, commands, store::Tx};
use rackd_model::{ClusterStage, Evidence, Id, Label, Name, Node, Readiness, Whom};
use rackd_protocol::{
    api::{Advance, Checked, ClusterView, Error, StageState},
    link::{
        probe::Probe,
        rack::{Answer, Question},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

/// The cluster, with the checks of every stage whose nodes are deployed.
pub(crate) async fn checked(region: &Region, rollout: &Rollout) -> ClusterView {
    let mut view = rollout.view();
    for (shown, stage) in view.stages.iter_mut().zip(rollout.cluster.steps()) {
        if matches!(shown.state, StageState::Checking | StageState::Ready) {
            shown.checks = check(region, rollout, &stage).await;
        }
    }
    view
}

/// Checks the first stage that is not done, if its nodes are deployed. If all
/// is well it is done, and the roles that it names are released.
pub(crate) async fn advance(
    region: &Arc<Region>,
    actor: String,
    name: Label,
    request: Advance,
) -> Result<ClusterView, Error> {
    let rollout = super::read(region, &name).await?;
    let mut view = rollout.view();
    let due = view.stages.iter().position(|it| !it.state.is_done());
    let asked = request.stage.map(|stage| usize::from(stage.get()) - 1);
    if let Some(asked) = asked.filter(|asked| Some(*asked) != due) {
        return match view.stages.get(asked) {
            Some(stage) if stage.state.is_done() => Ok(view),
            _ => Err(Error::conflict(format!(
                "stage {} of cluster {name} is not the next to pass; look again",
                asked + 1
            ))),
        };
    }
    let Some(at) = due.filter(|at| view.stages[*at].state == StageState::Checking) else {
        return Ok(view);
    };
    let stage = rollout.cluster.steps().swap_remove(at);
    let checks = check(region, &rollout, &stage).await;
    if checks.iter().all(|it| it.error.is_none()) {
        let runs = rollout.holders(&stage.roles).into_iter().map(run_of);
        let (runs, named) = (runs.collect(), name.clone());
        let releases = !stage.release.is_empty();
        let work = move |tx: &mut Tx<'_>| pass(tx, &named, at, &stage, runs);
        region.change(actor.clone(), Brings::Nothing, work).await?;
        let rollout = super::read(region, &name).await?;
        view = rollout.view();
        if releases {
            let stopped = stop(region, &actor, &rollout, false).await?;
            view = super::read(region, &name).await?.view();
            view.warnings.extend(stopped.warnings);
        }
    }
    if let Some(stage) = view.stages.get_mut(at) {
        stage.checks = checks;
    }
    Ok(view)
}

/// Nothing is recorded if the stage or its nodes changed while it was checked.
fn pass(
    tx: &mut Tx<'_>,
    name: &Label,
    at: usize,
    stage: &ClusterStage,
    runs: BTreeSet<Id>,
) -> Result<(), Error> {
    let mut rollout = Rollout::read(tx, name)?;
    let now = rollout.holders(&stage.roles).into_iter().map(run_of);
    let now: BTreeSet<Id> = now.collect();
    if rollout.cluster.steps().get(at) != Some(stage)
        || rollout.view().stages[at].state != StageState::Checking
        || runs != now
    {
        return Ok(());
    }
    let spent = rollout.holders(&stage.release);
    let ids: Vec<_> = spent.iter().map(|node| node.id).collect();
    let names: Vec<_> = spent.iter().map(|node| node.name.to_string()).collect();
    let message = format!("stage {} of cluster {name} is ready", at + 1);
    tx.event("cluster.ready", None, message)?;
    commands::each(tx, &names, "released", false, |_, _, node| {
        Ok(node.release(None)?)
    })?;
    rollout.progress.ready.extend(runs);
    rollout.progress.released.extend(stage.release.clone());
    rollout.progress.stopping.extend(ids);
    rollout.save(tx)
}

/// The rack to ask about a virtual address: one of its subnet if there is
/// any, and one that the cluster's nodes are on if there is a choice.
fn nearest(rollout: &Rollout, vip: Ipv4Addr) -> Option<&Name> {
    let serving = &rollout.site.subnet_of(vip)?.1.racks;
    let mut used = rollout.nodes.iter().filter_map(|node| node.rack.as_ref());
    let both = used.find(|rack| serving.is_empty() || serving.contains(rack));
    both.or(serving.first())
}

async fn check(region: &Region, rollout: &Rollout, stage: &ClusterStage) -> Vec<Checked> {
    let cluster = &rollout.cluster;
    let mut checks = Vec::new();
    let mut asking: BTreeMap<&Name, Vec<(usize, Probe)>> = BTreeMap::new();
    for check in &stage.ready {
        let holders = rollout.holders(&stage.roles).into_iter();
        let targets: Vec<(Option<&Node>, _)> = match check.whom() {
            Whom::Api => vec![(None, cluster.api_vip)],
            Whom::Ingress => vec![(None, cluster.ingress_vip)],
            Whom::Node => (holders.map(|it| (Some(it), it.reserved_ip().or(it.seen_ip)))).collect(),
        };
        for (node, ip) in targets {
            let rack = (node.and_then(|node| node.rack.as_ref())).or_else(|| nearest(rollout, ip?));
            let error = match (check, ip.zip(rack)) {
                (Readiness::Report, _) => {
                    let deployment = node.and_then(|node| node.deployment.as_ref());
                    let silent = deployment.is_some_and(|it| it.evidence != Some(Evidence::Report));
                    silent.then_some("its OS has not reported")
                }
                (_, None) => Some("its address is not known"),
                (_, Some((ip, rack))) => {
                    let (check, probes) = (check.clone(), asking.entry(rack).or_default());
                    probes.push((checks.len(), Probe { ip, check }));
                    Some("its rack did not check it")
                }
            };
            checks.push(Checked {
                check: check.clone(),
                node: node.map(|node| node.name.clone()),
                ip,
                error: error.map(str::to_owned),
            });
        }
    }
    for (rack, probes) in &asking {
        for batch in probes.chunks(Probe::BATCH) {
            let probes = batch.iter().map(|(_, probe)| probe.clone()).collect();
            let errors = match region.presence.ask(rack, Question::Probe { probes }).await {
                Ok(Answer::Probed(errors)) => errors,
                _ => vec![Some(super::silent(rack)); batch.len()],
            };
            for ((at, _), error) in batch.iter().zip(errors) {
                checks[*at].error = error;
            }
        }
    }
    checks
}
