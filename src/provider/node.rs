//! `rackd_node`: a node's table, and its VM if it is one.

use super::{
    Resource,
    call::{Call, found},
    object::{Attribute, Mode, Object, Type, attributes},
    table::Table,
};
use anyhow::{Result, bail, ensure};
use rackd_client::{Client, NodeRef};
use rackd_model::{Mac, Name, plan::Kind};
use rackd_protocol::api::{NodeView, PowerReport, Selection, SetNodes};
use std::collections::BTreeMap;

pub(crate) struct Node;

const TABLE: Table = Table(Kind::Node);

/// By an id, a name or a MAC.
pub(crate) fn look_up(
    client: &Client,
    object: &Object,
    attribute: &str,
) -> Result<Option<NodeView>> {
    match object.get::<String>(attribute)? {
        Some(text) => found(client.node(&text.parse::<NodeRef>()?)),
        None => Ok(None),
    }
}

pub(crate) fn check_unprotected(node: &NodeView) -> Result<()> {
    ensure!(
        !node.protected,
        "{} is protected, so it is neither replaced nor destroyed: first apply protected = false on its node",
        node.name
    );
    Ok(())
}

/// For the plan of something new. OpenTofu does not say what that replaces, if it was tainted or
/// the operator asked for it. It does pass on the private notes of the plan before, if it made one.
pub(crate) fn check_replaced(client: &Client, planned: &Object, names: &[&str]) -> Result<()> {
    let mut known = planned.clone();
    known.set("id", &planned.private["id"]);
    for name in names.iter().chain(&["id"]) {
        (look_up(client, &known, name)?.iter()).try_for_each(check_unprotected)?;
    }
    Ok(())
}

/// This node, as it was just seen.
pub(crate) fn only(node: &NodeView) -> Selection {
    let id = node.id.to_string();
    Selection {
        if_version: [(id.clone(), node.version.clone())].into(),
        nodes: vec![id],
    }
}

fn vm_disks(node: &NodeView) -> Option<Vec<String>> {
    let vm = node.vm.as_ref()?;
    let line = |size| format!("{}: the VM's disk of {size}, on {}", node.name, vm.host);
    Some(vm.disks.iter().map(line).collect())
}

fn note(state: &mut Object, node: &NodeView) {
    let planes = node
        .nic
        .iter()
        .filter_map(|(name, it)| Some((name, it.ip?)));
    state.set("addresses", BTreeMap::from_iter(planes));
    state.set("erases", vm_disks(node));
}

fn check_reports(reports: Vec<PowerReport>) -> Result<()> {
    match reports
        .into_iter()
        .find_map(|it| Some((it.name, it.error?)))
    {
        Some((name, error)) => bail!("the VM of {name}: {error}"),
        None => Ok(()),
    }
}

/// It leaves a VM alone that is there, and fails if that has another shape.
pub(crate) fn compose(client: &Client, node: &NodeView) -> Result<()> {
    let (nodes, if_version) = (only(node).nodes, Default::default());
    check_reports(client.compose(&Selection { nodes, if_version })?)
}

impl Resource for Node {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        let mut all = TABLE.attributes();
        // A VM's MAC is derived, and only `protected = false` lifts a protection.
        for attribute in all.iter_mut().filter(|it| ["mac", "protected"].contains(&it.name)) {
            attribute.mode = Mode::Either;
        }
        all.extend(attributes(&[
            ("addresses", Type::Any, Mode::Computed, "Those of its planes, by subnet."),
            ("erases", Type::List, Mode::Computed, "The disks that go when it is destroyed: a VM's."),
        ]));
        all
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let Some(node) = look_up(&call.client()?, state, "id")? else {
            return Ok(false);
        };
        state.set("id", node.id);
        note(state, &node);
        TABLE.read(call, state)
    }

    fn plan(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        TABLE.plan(call, prior, config, planned)?;
        let Some(prior) = prior else {
            ensure!(
                ["mac", "vm", "role"].iter().any(|it| config.has(it)),
                "it has no mac: add the address of its boot NIC, or a vm"
            );
            check_replaced(&call.client()?, planned, &["name", "mac"])?;
            return Ok(Vec::new());
        };
        let changed = |all: &[&'static str]| {
            Vec::from_iter(all.iter().copied().filter(|it| planned.differs(it, prior)))
        };
        let (moves, shaping) = (
            !changed(&["nic", "role"]).is_empty(),
            changed(&["vm", "role", "mac"]),
        );
        if moves {
            planned.forget("addresses");
        }
        if prior.has("erases") && planned.differs("name", prior) {
            planned.forget("erases");
            let nics = |it: &Object| {
                let mut nodes = TABLE.fragment(call, it, Some(prior))?.declaration.nodes;
                anyhow::Ok(nodes.pop_first().map(|it| it.1.plane_macs()))
            };
            ensure!(
                nics(planned)? == nics(prior)?,
                "the MACs of its planes follow from its name: write them out before you rename it"
            );
        }
        let node = match shaping.is_empty() {
            true => None,
            false => look_up(&call.client()?, prior, "id")?,
        };
        let Some(node) = node else {
            return Ok(Vec::new());
        };
        let (site, wanted) = (call.site()?, TABLE.fragment(call, planned, Some(prior))?);
        let spec = wanted.declaration.nodes.values().next();
        let vm = spec.and_then(|it| site.vm_keys(it)).map(|it| it.complete());
        let keeps_mac = planned.get::<Mac>("mac")? == prior.get("mac")?;
        // Nothing is destroyed on a guess, and a VM that is not known yet is one.
        let role = planned.get::<Name>("role")?;
        let is_known = planned.known("role").is_some()
            && role.is_none_or(|it| site.roles.contains_key(&it) || node.vm.is_none());
        ensure!(
            node.vm.is_none() || (is_known && planned.known("vm").is_some()),
            "it is not known yet whether the VM of {} would change: first apply its host or role alone",
            node.name
        );
        let vm = vm.transpose()?;
        if vm == node.vm && (vm.is_none() || keeps_mac) {
            return Ok(Vec::new());
        }
        ensure!(
            vm.is_some(),
            "{} would be a VM no more: first apply its role's vm alone, or remove the node to destroy it",
            node.name
        );
        ensure!(
            planned.get("protected")? != Some(true),
            "{} is to be protected, so it is not replaced",
            node.name
        );
        self.plan_destroy(call, prior)?;
        Ok(shaping)
    }

    fn plan_destroy(&self, call: &mut Call, prior: &Object) -> Result<()> {
        TABLE.plan_destroy(call, prior)?;
        let node = look_up(&call.client()?, prior, "id")?;
        node.iter().try_for_each(check_unprotected)?;
        if let Some(disks) = node.as_ref().and_then(vm_disks).filter(|it| !it.is_empty()) {
            call.warn("This destroys a VM, with all its data", disks.join("\n"));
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
        TABLE.write(call, prior, config, state)?;
        let client = call.client()?;
        let Some(node) = look_up(&client, state, "id")? else {
            bail!("the node was deleted as soon as it was written");
        };
        let mut seen = state.clone();
        note(&mut seen, &node);
        for name in ["addresses", "erases"] {
            state.fill(name, seen.known(name));
        }
        if node.vm.is_none() || prior.is_some_and(|it| !state.differs("nic", it)) {
            return Ok(());
        }
        match compose(&client, &node) {
            Err(error) if prior.is_some() => {
                call.warn(
                    "Its VM is not changed; -replace makes it anew",
                    error.to_string(),
                );
                Ok(())
            }
            composed => composed,
        }
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        let client = call.client()?;
        let Some(node) =
            look_up(&client, prior, "id")?.filter(|it| it.vm.is_some() || prior.has("erases"))
        else {
            return TABLE.delete(call, prior);
        };
        // A VM goes only as the plan showed it.
        let mut now = prior.clone();
        self.read(call, &mut now)?;
        ensure!(
            !now.differs("version", prior) && !now.differs("erases", prior),
            "{} has changed since it was planned; nothing was done, so plan again",
            node.name
        );
        TABLE.check_owner(prior, false)?;
        if let Some(allocation) = &node.allocation {
            bail!(
                "{} is allocated to {}: release it first",
                node.name,
                allocation.owner
            );
        }
        check_reports(client.decompose(&only(&node))?)?;
        // The system that had them has gone with its VM.
        client.set(&SetNodes {
            nodes: only(&node).nodes,
            unset: ["old_ips".to_owned()].into(),
            ..SetNodes::default()
        })?;
        TABLE.delete(call, prior)
    }
}
