//! `rackd_deployment`: allocates a node, deploys it and waits; in the end releases it.
//!
//! The allocation's key tells whether the node is still this resource's. A cluster's member
//! cannot be allocated, so there the deployment's id does.

mod disks;

use super::{
    Resource,
    call::{Call, found},
    node::{check_replaced, check_unprotected, look_up, only},
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Context, Result, bail, ensure};
use rackd_cli::{
    life::{WAIT, shown},
    watch::{Wait, jobs_of},
};
use rackd_client::{Client, NodeRef};
use rackd_model::{Digest, Erase, Id, Name, Secret, Span, State, Where};
use rackd_protocol::api::{Allocate, Deploy, NodeFilter, NodeView, Release};
use serde_json::json;

pub(crate) struct Deployment;

const OWNER: &str = "opentofu";

pub(crate) fn conditions(object: &Object) -> Result<Option<Where>> {
    Ok(Where::all(
        &object.get::<Vec<Where>>("where")?.unwrap_or_default(),
    ))
}

/// The node, unless it has been released, deleted or given to another since.
fn own_node(client: &Client, state: &Object) -> Result<Option<NodeView>> {
    let (key, deployment) = (state.get::<Name>("key")?, state.get::<Id>("deployment_id")?);
    let is_own = |node: &NodeView| match (&key, &node.deployment) {
        (Some(_), _) => node.allocation.as_ref().is_some_and(|it| it.key == key),
        (None, Some(it)) if node.state != State::Rescue => Some(it.id) == deployment,
        // It is its own until the erase ends, or until a failure or a rescue is dealt with.
        (None, _) => matches!(node.state, State::Releasing | State::Failed | State::Rescue),
    };
    Ok(look_up(client, state, "id")?.filter(is_own))
}

/// What is known only once it has a node. `refresh` also replaces what the plan knew.
fn note(client: &Client, state: &mut Object, node: &NodeView, refresh: bool) -> Result<()> {
    let allocation = node.allocation.as_ref();
    let mut values = vec![
        ("id", json!(node.id)),
        ("name", json!(node.name)),
        ("ip", json!(node.ip)),
        ("state", json!(node.state)),
        ("erases", json!(disks::erased(client, state, node)?)),
    ];
    // A rescue has a deployment of its own.
    if let Some(it) = node
        .deployment
        .as_ref()
        .filter(|_| node.state != State::Rescue)
    {
        values.push(("deployment_id", json!(it.id)));
        values.push(("host_keys", json!(it.host_keys)));
        values.push(("user_data_sha256", json!(it.user_data_sha256)));
        if state.get::<Name>("profile")?.as_ref() != Some(&it.profile) {
            values.push(("profile", json!(it.profile)));
        }
        if refresh && vars(state) != Some(json!(it.vars)) {
            values.push(("vars", json!(it.vars)));
        }
    }
    for (name, value) in values {
        match refresh {
            true => state.set(name, value),
            false => state.fill(name, value),
        }
    }
    state.fill("node", node.id);
    state.fill("owner", allocation.map(|it| &it.owner));
    state.fill("key", allocation.map(|it| &it.key));
    Ok(())
}

/// No vars are the same as an empty table of them.
fn vars(object: &Object) -> Option<serde_json::Value> {
    (object.known("vars")).map(|it| if it.is_null() { json!({}) } else { it })
}

fn request(config: &Object, node: &NodeView) -> Result<Deploy> {
    let write_only = config.get::<Secret>("user_data_wo")?;
    Ok(Deploy {
        nodes: only(node).nodes,
        owner: node.allocation.as_ref().map(|it| it.owner.clone()),
        profile: config.get("profile")?,
        user_data: config.get("user_data")?.or(write_only),
        vars: config.get("vars")?.unwrap_or_default(),
        overwrite: config.get("overwrite")?.unwrap_or_default(),
        ..Deploy::default()
    })
}

fn release(state: &Object, node: &NodeView) -> Result<Release> {
    // Nothing was written to a machine that has never reported.
    let erase = state
        .get::<Erase>("erase")?
        .filter(|_| node.inventory.is_some());
    Ok(Release {
        nodes: only(node).nodes,
        if_key: node.allocation.as_ref().and_then(|it| it.key.clone()),
        erase,
        all_disks: erase.is_some() && state.get("all_disks")? == Some(true),
        ..Release::default()
    })
}

fn wait(call: &Call, state: &Object, ordered: &[NodeView], until: State) -> Result<Vec<NodeView>> {
    let wait = Wait {
        nodes: ordered.iter().map(NodeRef::from).collect(),
        state: until,
        timeout: state.get("timeout")?.unwrap_or(WAIT),
        jobs: jobs_of(ordered),
    };
    wait.run(&call.client()?, &mut || call.check_running())
}

fn check(config: &Object) -> Result<()> {
    ensure!(
        config.has("node") != config.has("where"),
        "give it either a node, or conditions in where; where = [] takes any ready node"
    );
    ensure!(
        !(config.has("user_data") && config.has("user_data_wo")),
        "it has both user_data and user_data_wo: keep one"
    );
    ensure!(
        config.has("erase") || config.get("all_disks")? != Some(true),
        "all_disks says which disks to erase, so it needs erase"
    );
    conditions(config)?;
    config.get::<Erase>("erase")?;
    config.get::<Span>("timeout")?;
    config.get::<std::collections::BTreeMap<String, rackd_model::Var>>("vars")?;
    ["profile", "owner", "key"]
        .iter()
        .try_for_each(|it| config.get::<Name>(it).map(drop))?;
    Ok(())
}

/// The attributes whose change needs another deployment.
fn replacing(
    client: &Client,
    prior: &Object,
    config: &Object,
    planned: &mut Object,
) -> Result<Vec<&'static str>> {
    let mut found = Vec::new();
    let mut if_so = |name, differs| found.extend(Option::filter(Some(name), |_| differs));
    let named = look_up(client, config, "node")?.map(|it| it.id);
    if_so(
        "node",
        planned.differs("node", prior) && named != prior.get("id")?,
    );
    // After an import, nothing is known of these two.
    for name in ["where", "user_data_wo_version"] {
        if_so(
            name,
            prior.has(name) && config.has(name) && planned.differs(name, prior),
        );
    }
    if_so(
        "profile",
        planned.get::<Name>("profile")? != prior.get("profile")?,
    );
    if_so("vars", vars(planned) != vars(prior));
    if !config.has("user_data_wo") {
        match config.known("user_data") {
            Some(text) => planned.set(
                "user_data_sha256",
                text.as_str().map(|it| Digest::of(it.as_bytes())),
            ),
            None => planned.forget("user_data_sha256"),
        }
    } else if !prior.has("user_data_sha256") {
        planned.forget("user_data_sha256");
    }
    if_so(
        "user_data_sha256",
        planned.differs("user_data_sha256", prior),
    );
    let has_ended = !matches!(
        prior.need("state")?,
        State::Deployed | State::Deploying | State::Rescue
    );
    if has_ended {
        planned.set("state", State::Deployed);
    }
    if_so("state", has_ended);
    Ok(found)
}

/// The node that is now this resource's. With the same `key`, a later run gets it again.
fn take(client: &Client, config: &Object) -> Result<NodeView> {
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
        conditions: conditions(config)?.into_iter().collect(),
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

fn deploy(
    call: &mut Call,
    config: &Object,
    state: &Object,
    node: &NodeView,
) -> Result<Vec<NodeView>> {
    let (client, request) = (call.client()?, request(config, node)?);
    let rehearsed = client
        .deploy(&Deploy {
            dry_run: true,
            ..request.clone()
        })?
        .result;
    disks::check_as_planned(state, "destroys", &rehearsed)?;
    let ordered = client.deploy(&Deploy {
        if_version: only(node).if_version,
        if_destroys: shown(&rehearsed),
        ..request
    })?;
    Ok(call.settled(ordered))
}

impl Resource for Deployment {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("node", Type::Text, Mode::Either, "A node's id, name or MAC."),
            ("where", Type::List, Mode::Optional, "In place of node: conditions, by which a ready one is allocated."),
            ("profile", Type::Text, Mode::Either, "By default the node's own, or its role's."),
            ("user_data", Type::Text, Mode::Sensitive, "Replaces the profile's file, and is served as it is."),
            ("user_data_wo", Type::Text, Mode::WriteOnly, "The same, for user-data that holds a secret."),
            ("user_data_wo_version", Type::Number, Mode::Optional, "Change it to deploy again with user_data_wo."),
            ("vars", Type::Any, Mode::Optional, "Values for the profile's templates."),
            ("overwrite", Type::Flag, Mode::Optional, "Lets it write over a disk that holds data."),
            ("erase", Type::Text, Mode::Optional, "How a destroy erases its disks: quick, full or secure."),
            ("all_disks", Type::Flag, Mode::Optional, "Erase every fixed disk that no layout keeps."),
            ("timeout", Type::Text, Mode::Optional, "How long to wait for the deployment or the erase; by default 1h."),
            ("owner", Type::Text, Mode::Either, "Whom the node is allocated to; by default opentofu."),
            ("key", Type::Text, Mode::Either, "The allocation's key. With one of yours, a run that was killed is resumed."),
            ("id", Type::Text, Mode::Computed, "The node's id."),
            ("name", Type::Text, Mode::Computed, "The node's name."),
            ("ip", Type::Text, Mode::Computed, "The node's address."),
            ("state", Type::Text, Mode::Computed, "The node's state."),
            ("deployment_id", Type::Text, Mode::Computed, "It changes with `rackctl node redeploy`."),
            ("host_keys", Type::Any, Mode::Computed, "The SSH host keys that its OS reported."),
            ("user_data_sha256", Type::Text, Mode::Computed, "Of the user-data that it was given."),
            ("destroys", Type::List, Mode::Computed, "The disks that creating it writes over."),
            ("erases", Type::List, Mode::Computed, "The disks that destroying it erases."),
        ])
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let client = call.client()?;
        let is_import = !state.has("state");
        let node = match is_import {
            true => look_up(&client, state, "id")?.filter(|it| it.deployment.is_some()),
            false => own_node(&client, state)?,
        };
        let Some(node) = node else {
            return Ok(false);
        };
        if is_import {
            ["node", "owner", "key"]
                .iter()
                .for_each(|it| state.forget(it));
        }
        note(&client, state, &node, true).map(|()| true)
    }

    fn plan(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        check(config)?;
        let client = call.client()?;
        let Some(prior) = prior else {
            check_replaced(&client, planned, &["node"])?;
            disks::foresee(call, config, planned)?;
            return Ok(Vec::new());
        };
        let replacing = replacing(&client, prior, config, planned)?;
        if !replacing.is_empty() {
            self.plan_destroy(call, prior)?;
            // OpenTofu plans the new one next, and drops that plan's warnings.
            disks::foresee(call, config, &mut planned.clone())?;
            return Ok(replacing);
        }
        for name in ["owner", "key"] {
            ensure!(
                planned.get::<Name>(name)? == prior.get(name)?,
                "the {name} of an allocation cannot change: put it back, or leave it out"
            );
        }
        if planned.differs("erase", prior) || planned.differs("all_disks", prior) {
            planned.forget("erases");
        }
        Ok(replacing)
    }

    fn plan_destroy(&self, call: &mut Call, prior: &Object) -> Result<()> {
        own_node(&call.client()?, prior)?
            .iter()
            .try_for_each(check_unprotected)?;
        if let Some(disks) = prior.get::<Vec<String>>("erases")? {
            call.warn("This erases all data on these disks", disks.join("\n"));
        }
        Ok(())
    }

    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        state: &mut Object,
    ) -> Result<()> {
        let client = call.client()?;
        if prior.is_some() {
            let node =
                own_node(&client, state)?.context("its node has been released: plan again")?;
            return note(&client, state, &node, false);
        }
        let node = take(&client, config)?;
        let ordered = match deploy(call, config, state, &node) {
            Ok(ordered) => ordered,
            Err(error) => {
                // A node that an earlier run had deployed under this key stays as it is.
                let (nodes, if_key) = (
                    only(&node).nodes,
                    node.allocation.as_ref().and_then(|it| it.key.clone()),
                );
                let free = Release {
                    nodes,
                    if_key,
                    ..Release::default()
                };
                if free.if_key.is_some()
                    && !node.state.is_in_service()
                    && client.release(&free).is_err()
                {
                    note(&client, state, &node, false)?;
                }
                bail!(error);
            }
        };
        state.fill("destroys", disks::lines(&ordered));
        let waited = wait(call, state, &ordered, State::Deployed);
        // Even a region that is away must not keep it out of the state.
        let now = found(client.node(&NodeRef::from(&node))).ok().flatten();
        let deployment = ordered.first().and_then(|it| it.deployment.as_ref());
        state.fill("deployment_id", deployment.map(|it| it.id));
        note(
            &client,
            state,
            now.as_ref().or(ordered.first()).unwrap_or(&node),
            false,
        )?;
        waited.map(drop)
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        let client = call.client()?;
        let Some(mut node) = own_node(&client, prior)? else {
            return Ok(());
        };
        if node.state == State::Deploying {
            node = client.abort(&only(&node))?.result.pop().unwrap_or(node);
        }
        let request = Release {
            if_version: only(&node).if_version,
            ..release(prior, &node)?
        };
        let rehearsed = client
            .release(&Release {
                dry_run: true,
                ..request.clone()
            })?
            .result;
        disks::check_as_planned(prior, "erases", &rehearsed)?;
        let ordered = client.release(&Release {
            if_destroys: shown(&rehearsed),
            ..request
        })?;
        let ordered = call.settled(ordered);
        match ordered.iter().any(|it| it.state == State::Releasing) {
            true => wait(call, prior, &ordered, State::Ready).map(drop),
            false => Ok(()),
        }
    }

    /// No plan has shown an erase.
    fn undo(&self, call: &mut Call, state: &Object) -> Result<()> {
        let mut state = state.clone();
        ["erase", "erases"].iter().for_each(|it| state.set(it, ()));
        self.delete(call, &state)
    }
}
