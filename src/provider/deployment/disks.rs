//! What a plan says of the disks at stake, which then holds for the apply.

use super::{conditions, release, request};
use crate::{call::Call, node::look_up, object::Object};
use anyhow::{Result, ensure};
use rackd_client::Client;
use rackd_model::{BinaryBytes, Disk, State};
use rackd_protocol::api::{Code, Deploy, NodeFilter, NodeView, Redeploy, Release};
use serde_json::json;

/// The nodes whose disks are listed, of those that an allocation might take.
const CANDIDATES: usize = 10;

/// It leaves out what the disk holds and, with a serial number, its path: a boot or an
/// erase may change those between the plan and the apply.
fn line(node: &NodeView, disk: &Disk) -> String {
    let model = disk.model.as_deref().unwrap_or("disk");
    let which = (disk.serial.as_ref()).map_or(disk.path.clone(), |it| format!("serial {it}"));
    format!(
        "{}: {} {model}, {which}",
        node.name,
        BinaryBytes(disk.size_bytes)
    )
}

fn disks(node: &NodeView) -> impl Iterator<Item = &Disk> {
    node.inventory.iter().flat_map(|it| &it.disks)
}

/// What the grants of these nodes cover.
pub(super) fn lines(nodes: &[NodeView]) -> Vec<String> {
    let mut all = Vec::new();
    for node in nodes {
        for granted in node.grant.iter().flat_map(|it| &it.destroys) {
            let disk = disks(node).find(|disk| granted.starts_with(&disk.to_string()));
            all.push(disk.map_or(format!("{}: {granted}", node.name), |disk| line(node, disk)));
        }
    }
    all.sort();
    all
}

pub(super) fn check_as_planned(
    state: &Object,
    attribute: &str,
    rehearsed: &[NodeView],
) -> Result<()> {
    let Some(planned) = state.get::<Vec<String>>(attribute)? else {
        return Ok(());
    };
    let unshown = Vec::from_iter(
        lines(rehearsed)
            .into_iter()
            .filter(|it| !planned.contains(it)),
    );
    ensure!(
        unshown.is_empty(),
        "this would destroy what the plan did not show, so nothing was done; plan again. It is {}",
        unshown.join("; ")
    );
    Ok(())
}

/// What destroying the resource would erase, if it has `erase`.
pub(super) fn erased(
    client: &Client,
    state: &Object,
    node: &NodeView,
) -> Result<Option<Vec<String>>> {
    let request = Release {
        dry_run: true,
        ..release(state, node)?
    };
    if request.erase.is_none() {
        return Ok(state.has("erase").then(Vec::new));
    }
    let rehearsed = client.release(&request).ok();
    // While it is busy the region cannot say, and it could be any.
    let any = || {
        disks(node)
            .filter(|it| !it.removable)
            .map(|it| line(node, it))
            .collect()
    };
    Ok(Some(rehearsed.map_or_else(any, |it| lines(&it.result))))
}

/// `None` if its profile does not exist yet, or it could not be deployed as it is now.
fn written(call: &mut Call, config: &Object, node: &NodeView) -> Result<Option<Vec<String>>> {
    if node.state == State::Deploying
        || ["profile", "overwrite"]
            .iter()
            .any(|it| config.known(it).is_none())
    {
        return Ok(None);
    }
    let request = Deploy {
        redeploy: (node.state == State::Deployed).then_some(Redeploy::All),
        profile: config.get("profile")?.or(node.profile.clone()),
        dry_run: true,
        ..request(config, node)?
    };
    match call.client()?.deploy(&request) {
        Ok(rehearsed) => Ok(Some(lines(&rehearsed.result))),
        // A token that may only read can still plan.
        Err(error) if error.code == Code::Forbidden => Ok(None),
        // What the site lacks may come in the same run.
        Err(error) if error.code == Code::Conflict => {
            if config.has("node") {
                call.warn("It cannot be deployed as things stand", error.message);
            }
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Those that it would write on `node`, or else all that it has.
fn at_stake(call: &mut Call, config: &Object, node: &NodeView) -> Result<(Vec<String>, bool)> {
    Ok(match written(call, config, node)? {
        Some(lines) => (lines, node.inventory.is_some()),
        None => (disks(node).map(|it| line(node, it)).collect(), false),
    })
}

/// Those of the free nodes that meet its conditions, in the order in which they are allocated.
fn of_candidates(call: &mut Call, config: &Object) -> Result<Vec<String>> {
    let asked = json!([config.known("where"), config.known("profile")]).to_string();
    let session = call.session.clone();
    let mut known = session.candidates.lock();
    if let Some(lines) = known.get(&asked) {
        return Ok(lines.clone());
    }
    let (state, conditions) = (Some(State::Ready), conditions(config)?);
    let mut nodes = call.client()?.nodes(&NodeFilter {
        state,
        conditions,
        ..NodeFilter::default()
    })?;
    nodes.retain(|it| it.allocation.is_none() && it.cluster.is_none() && !it.protected);
    nodes.sort_by_key(|node| (node.inventory.as_ref()).map(|it| (it.memory_bytes, it.cpu.threads)));
    let mut lines = Vec::new();
    for node in nodes.iter().take(CANDIDATES) {
        lines.extend(at_stake(call, config, node)?.0);
    }
    if nodes.len() > CANDIDATES && !lines.is_empty() {
        lines.push(format!(
            "and those of {} more nodes",
            nodes.len() - CANDIDATES
        ));
    }
    Ok(known.entry(asked).or_insert(lines).clone())
}

/// Warns of what a new deployment would write over. Where that is certain, `destroys` has it.
pub(super) fn foresee(call: &mut Call, config: &Object, planned: &mut Object) -> Result<()> {
    let client = call.client()?;
    // The node of the deployment that it replaces is free by then.
    let name = if config.has("node") { "node" } else { "id" };
    let (mut shown, mut is_certain) = match look_up(&client, planned, name)? {
        Some(node) => at_stake(call, config, &node)?,
        None => (Vec::new(), false),
    };
    if config.has("where") {
        shown.extend(of_candidates(call, config)?);
        is_certain = false;
    }
    let overwrites = config.known("overwrite").is_none_or(|it| it == true);
    if is_certain {
        planned.set("destroys", &shown);
        if !shown.is_empty() {
            call.warn("This destroys all data on these disks", shown.join("\n"));
        }
    // A machine that is still to be made has nothing to lose.
    } else if !shown.is_empty() || overwrites || config.has("where") {
        let limit = match overwrites {
            true => "With overwrite, it destroys whatever those hold.",
            false => "It writes only a disk that is blank, or that rackd installed that node on.",
        };
        let freed = match config.has("where") {
            true => " Beside these, it may take a node that the same apply releases.",
            false => "",
        };
        let details = format!(
            "Its disks are chosen in the apply. {limit}{freed}\n{}",
            shown.join("\n")
        );
        call.warn("This may destroy data", details);
    }
    Ok(())
}
