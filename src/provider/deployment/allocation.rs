//! Which node a deployment has. The allocation's key tells whether that is still this
//! resource's. A cluster's member cannot be allocated, so there the deployment's id does.

use super::{conditions, request};
use crate::{
    call::Call,
    node::{look_up, only},
    object::Object,
};
use anyhow::{Context, Result, bail, ensure};
use rackd_client::Client;
use rackd_model::{Id, Name, State, Where};
use rackd_protocol::api::{Allocate, Code, Deploy, NodeFilter, NodeView, Release};

const OWNER: &str = "opentofu";
/// The nodes that one deployment may pass over.
const PASSED: usize = 10;

/// The node, unless it has been released, deleted or given to another since.
pub(super) fn own_node(client: &Client, state: &Object) -> Result<Option<NodeView>> {
    let (key, deployment) = (state.get::<Name>("key")?, state.get::<Id>("deployment_id")?);
    let is_own = |node: &NodeView| match (&key, &node.deployment) {
        (Some(_), _) => node.allocation.as_ref().is_some_and(|it| it.key == key),
        _ if node.allocation.is_some() => false,
        (None, Some(it)) if node.state != State::Rescue => Some(it.id) == deployment,
        // It is its own until the erase ends, or until a failure or a rescue is dealt with.
        (None, _) => matches!(
            node.state,
            State::Inspecting | State::Releasing | State::Failed | State::Rescue
        ),
    };
    Ok(look_up(client, state, "id")?.filter(is_own))
}

/// The node that is now this resource's. Of those that meet its conditions, it passes over
/// any that cannot be deployed, such as one whose disk holds data.
pub(super) fn take(call: &Call, config: &Object) -> Result<NodeView> {
    let (client, mut passed, mut reasons) = (call.client()?, Vec::new(), String::new());
    loop {
        let node = match take_one(call, config, &passed) {
            Err(error) if !passed.is_empty() => bail!("{error:#}{reasons}"),
            taken => taken?,
        };
        if !config.has("where") || node.state != State::Ready || passed.len() == PASSED {
            return Ok(node);
        }
        let rehearsed = request(config, &node).map(|request| {
            let dry_run = true;
            client.deploy(&Deploy { dry_run, ..request })
        });
        match rehearsed {
            Ok(Err(error)) if error.code == Code::Conflict && give_back(call, &node) => {
                passed.push(format!("name!={}", node.name).parse()?);
                reasons += &format!("\nPassed over: {}", error.message);
            }
            _ => return Ok(node),
        }
    }
}

/// Ends the allocation of a node that was not deployed, and says whether it has ended.
pub(super) fn give_back(call: &Call, node: &NodeView) -> bool {
    let free = Release {
        nodes: only(node).nodes,
        if_key: node.allocation.as_ref().and_then(|it| it.key.clone()),
        ..Release::default()
    };
    call.session.taken.lock().remove(&node.id);
    (call.client()).is_ok_and(|client| client.release(&free).is_ok())
}

/// With the same `key`, a later run gets it again, but only while that deployment is
/// unfinished: a finished one may be another resource's.
fn take_one(call: &Call, config: &Object, passed: &[Where]) -> Result<NodeView> {
    let node = allocate(&call.client()?, config, passed)?;
    let is_first = call.session.taken.lock().insert(node.id);
    ensure!(
        is_first
            && !matches!(
                node.state,
                State::Deployed | State::Rescue | State::Releasing
            ),
        "{} is {} under this key already: give each deployment a key of its own, or import this one. With create_before_destroy, leave key out",
        node.name,
        node.state
    );
    Ok(node)
}

fn allocate(client: &Client, config: &Object, passed: &[Where]) -> Result<NodeView> {
    let named = look_up(client, config, "node")?;
    if let (None, Some(text)) = (&named, config.get::<String>("node")?) {
        bail!("there is no node {text}");
    }
    if let Some(member) = named.as_ref().filter(|it| it.cluster.is_some()) {
        ensure!(
            !member.state.is_in_service(),
            "{} is {}: release it first, or import this deployment",
            member.name,
            member.state
        );
        ensure!(
            !config.has("owner") && !config.has("key"),
            "{} is in a cluster, and so cannot be allocated: remove owner and key",
            member.name
        );
        return Ok(member.clone());
    }
    let key = match config.get("key")? {
        Some(key) => key,
        None => Id::random().to_string().parse()?,
    };
    let request = Allocate {
        key: Some(key),
        nodes: named.iter().flat_map(|it| only(it).nodes).collect(),
        conditions: (conditions(config)?.iter().chain(passed).cloned()).collect(),
        ..Allocate::new(config.get("owner")?.unwrap_or(Name::fixed(OWNER)))
    };
    let mut taken = client.allocate(&request).map(|it| it.result);
    if taken.is_err() {
        // Only the answer may have been lost.
        let (key, filter) = (request.key, NodeFilter::default());
        let own = client.nodes(&NodeFilter { key, ..filter }).ok();
        taken = own
            .filter(|it| !it.is_empty() && !config.has("key"))
            .map_or(taken, Ok);
    }
    taken?.pop().context("the region allocated no node")
}
