//! `rackd_deployment`: allocates a node, deploys it and waits; in the end releases it.

mod allocation;
mod changes;
mod disks;

use super::{
    Resource,
    call::{Call, found},
    node::{check_replaced, check_unprotected, compose, look_up, only},
    object::{Attribute, Mode, Object, Type, attributes},
};
use allocation::{give_back, own_node, take};
use anyhow::{Context, Result, bail, ensure};
use rackd_cli::{
    life::{WAIT, shown},
    watch::{Wait, jobs_of},
};
use rackd_client::{Client, NodeRef};
use rackd_model::{Erase, Id, Name, Secret, State, Where};
use rackd_protocol::api::{Code, Deploy, NodeView, Release, Versions};
use serde_json::json;

pub(crate) struct Deployment;

pub(crate) fn conditions(object: &Object) -> Result<Option<Where>> {
    Ok(Where::all(
        &object.get::<Vec<Where>>("where")?.unwrap_or_default(),
    ))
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
        // A digest would let one guess at a secret.
        let digest = it
            .user_data_sha256
            .filter(|_| state.private["write_only"] != true);
        values.push(("user_data_sha256", json!(digest)));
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

fn deploy(
    call: &mut Call,
    config: &Object,
    state: &Object,
    node: &NodeView,
) -> Result<Vec<NodeView>> {
    let (client, request) = (call.client()?, request(config, node)?);
    // Its VM may have been decomposed by hand.
    if node.vm.is_some() && node.state == State::Declared {
        compose(&client, node)?;
    }
    let rehearsed = client
        .deploy(&Deploy {
            dry_run: true,
            ..request.clone()
        })?
        .result;
    disks::check_as_planned(state, "destroys", &rehearsed)?;
    let ordered = client.deploy(&Deploy {
        // Without an allocation, nothing else keeps others off it.
        if_version: Versions::from_iter(
            only(node)
                .if_version
                .into_iter()
                .filter(|_| node.allocation.is_none()),
        ),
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
            state.private["imported"] = true.into();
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
        changes::check(config)?;
        let client = call.client()?;
        let Some(prior) = prior else {
            check_replaced(&client, planned, &["node"])?;
            disks::foresee(call, config, planned)?;
            return Ok(Vec::new());
        };
        let replacing = changes::replacing(&client, prior, config, planned)?;
        if !replacing.is_empty() {
            changes::check_profile(call, config)?;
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
        if let Some(disks) = prior
            .get::<Vec<String>>("erases")?
            .filter(|it| !it.is_empty())
        {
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
        state.private["imported"] = false.into();
        state.private["write_only"] = config.has("user_data_wo").into();
        if prior.is_some() {
            let node =
                own_node(&client, state)?.context("its node has been released: plan again")?;
            return note(&client, state, &node, false);
        }
        let node = take(call, config)?;
        let ordered = match deploy(call, config, state, &node) {
            Ok(ordered) => ordered,
            Err(error) => {
                // A node that an earlier run had deployed under this key stays as it is.
                if node.allocation.is_some()
                    && !node.state.is_in_service()
                    && !give_back(call, &node)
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
        if let Err(error) = &waited {
            let summary = format!("{} is tainted: the next apply deploys it anew", node.name);
            call.warn(summary, error.to_string());
        }
        waited.map(drop)
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        let client = call.client()?;
        let Some(mut node) = own_node(&client, prior)? else {
            return Ok(());
        };
        if call.session.taken.lock().contains(&node.id) {
            call.warn(
                format!("{} is not released", node.name),
                "This run has taken it up under the same key.",
            );
            return Ok(());
        }
        let running = node.deployment.as_ref().map(|it| it.id);
        ensure!(
            running.is_none()
                || node.state == State::Rescue
                || running == prior.get::<Id>("deployment_id")?,
            "{} has been deployed again since it was planned; nothing was done, so plan again",
            node.name
        );
        let was_deployed = node.state == State::Deployed;
        if node.state == State::Deploying {
            node = client.abort(&only(&node))?.result.pop().unwrap_or(node);
        }
        let mut request = Release {
            if_version: only(&node).if_version,
            ..release(prior, &node)?
        };
        let rehearse = |it: &Release| {
            client.release(&Release {
                dry_run: true,
                ..it.clone()
            })
        };
        let rehearsed = match rehearse(&request) {
            // No disk is known as that of an install which never finished, and a tainted
            // resource cannot be changed.
            Err(error) if !was_deployed && node.job.is_none() && error.code == Code::Conflict => {
                (request.erase, request.all_disks) = (None, false);
                let without = rehearse(&request)?;
                call.warn(format!("{} is not erased", node.name), error.message);
                without
            }
            other => other?,
        };
        let rehearsed = rehearsed.result;
        disks::check_as_planned(prior, "erases", &rehearsed)?;
        let ordered = client.release(&Release {
            if_destroys: shown(&rehearsed),
            ..request
        })?;
        let ordered = call.settled(ordered);
        match ordered.iter().any(|it| it.state == State::Releasing) {
            true => (wait(call, prior, &ordered, State::Ready).map(drop)).inspect_err(|error| {
                call.warn(
                    format!("{} is not erased yet", node.name),
                    error.to_string(),
                );
            }),
            false => Ok(()),
        }
    }

    /// No plan has shown an erase.
    fn undo(&self, call: &mut Call, state: &Object) -> Result<()> {
        let mut state = state.clone();
        ["erase", "erases"].iter().for_each(|it| state.set(it, ()));
        call.session.taken.lock().remove(&state.need("id")?);
        self.delete(call, &state)
    }
}
