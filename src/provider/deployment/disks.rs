//! What a plan says of the disks at stake, which then holds for the apply.

use super::{conditions, release, request};
use crate::{call::Call, node::look_up, object::Object};
use anyhow::{Result, ensure};
use rackd_client::Client;
use rackd_model::{BinaryBytes, Disk, State};
use rackd_protocol::api::{Code, Deploy, NodeFilter, NodeView, Redeploy, Release};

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
        return Ok(None);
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
        Err(error) if matches!(error.code, Code::Conflict | Code::Invalid) => {
            if config.has("node") {
                call.warn("It cannot be deployed as things stand", error.message);
            }
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Warns of what a new deployment would write over. Where that is certain, `destroys` has it.
pub(super) fn foresee(call: &mut Call, config: &Object, planned: &mut Object) -> Result<()> {
    let client = call.client()?;
    let mut nodes = Vec::from_iter(look_up(&client, config, "node")?);
    if config.has("where") {
        let (state, conditions) = (Some(State::Ready), conditions(config)?);
        nodes = client.nodes(&NodeFilter {
            state,
            conditions,
            ..NodeFilter::default()
        })?;
        nodes.retain(|it| it.allocation.is_none() && it.cluster.is_none() && !it.protected);
    }
    let (mut shown, mut is_certain) = (Vec::new(), !config.has("where") && !nodes.is_empty());
    for node in nodes.iter().take(CANDIDATES) {
        let found = written(call, config, node)?;
        is_certain &= found.is_some() && node.inventory.is_some();
        shown.extend(found.unwrap_or_else(|| disks(node).map(|it| line(node, it)).collect()));
    }
    if is_certain {
        planned.set("destroys", &shown);
        if !shown.is_empty() {
            call.warn("This destroys all data on these disks", shown.join("\n"));
        }
        return Ok(());
    }
    if nodes.len() > CANDIDATES {
        shown.push(format!(
            "and those of {} more nodes",
            nodes.len() - CANDIDATES
        ));
    }
    let limit = match config.known("overwrite").is_some_and(|it| it != true) {
        true => "It writes only a disk that is blank, or that rackd installed that node on.",
        false => "With overwrite, it destroys whatever those hold.",
    };
    // A machine that is still to be made has nothing to lose.
    if !shown.is_empty() || config.has("overwrite") {
        let among = if shown.is_empty() {
            ""
        } else {
            " They are among:\n"
        };
        let details = format!(
            "Its node's disks are chosen in the apply. {limit}{among}{}",
            shown.join("\n")
        );
        call.warn("This may destroy data", details);
    }
    Ok(())
}
