//! Operators' commands on nodes. Each takes all its nodes or none.

use super::{
    pairs,
    planes::Planes,
    still_boots,
    store::{self, Tx},
};
use itertools::Itertools;
use rackd_command as command;
use rackd_command::deploy::DeployInputs;
use rackd_model::{
    Barred, DhcpMode, Digest, Node, Nodes, Origin, Problem, Refusal, Site, State, check, plan,
};
use rackd_protocol::api::{Accept, Deploy, Error, NodeView, SetNodes, Versions};
use rackd_storage::Blobs;
use std::collections::{HashMap, HashSet};

/// Runs `step` on each named node, checks the results against the rest of the
/// site, and stores those that changed, with a `node.<verb>` event for each.
pub(crate) fn each(
    tx: &mut Tx<'_>,
    names: &[String],
    verb: &str,
    dry_run: bool,
    mut step: impl FnMut(&Tx<'_>, &Site, &mut Node) -> Result<(), Error>,
) -> Result<Vec<NodeView>, Error> {
    let site = tx.site()?;
    let (mut views, mut changed, mut messages) = (Vec::new(), Vec::new(), Vec::new());
    let mut planes = Planes::default();
    for before in select(tx, names)? {
        let mut node = before.clone();
        tx.check_turn()?;
        step(tx, &site, &mut node)?;
        if node.spec.role != before.spec.role {
            let shortages = planes.settle(tx, &site, &mut node)?;
            if !shortages.is_empty() {
                return Err(shortages.into());
            }
        }
        if node.wake.is_some() && node.wake != before.wake {
            pairs::assign(&site, &mut node, &tx.away);
            super::old_racks::check_boot(tx, &site, &node)?;
        }
        // Changing a setting, such as to protect it, answers no conflict. Nor does allocating.
        if !matches!(verb, "changed" | "allocated") {
            node.settle();
        }
        views.push(NodeView::new(&node, &site));
        if dry_run {
            continue;
        }
        tx.concerns(node.rack.as_ref());
        if node == before {
            continue;
        }
        tx.check_unstopped(&node)?;
        if (&node.name, &node.spec) != (&before.name, &before.spec) {
            // Only one node at a time is given an address.
            let barred = match node.spec.ip == before.spec.ip {
                true => Barred::default(),
                false => super::vacated::barred(tx)?,
            };
            let problems = problems(tx, (&site, &barred), &node, &Nodes::default())?;
            if !problems.is_empty() {
                return Err(problems.into());
            }
            tx.intent_changed();
        }
        messages.push(told(verb, &before, &node));
        changed.push(node);
    }
    tx.put_nodes(&changed)?;
    for (node, message) in changed.iter().zip(messages) {
        tx.node_event(&format!("node.{verb}"), node, message)?;
    }
    super::membership::follow(tx, &site, &changed, &mut views)?;
    Ok(views)
}

/// What the event of a command says.
pub(crate) fn told(verb: &str, before: &Node, node: &Node) -> String {
    let mut message = match &node.deployment {
        _ if node.name != before.name => {
            format!("{} {verb}, and named {}", before.name, node.name)
        }
        Some(deployment) if node.state == State::Deploying && before.state != node.state => {
            let profile = &deployment.profile_name;
            format!("{} is {verb} with the profile {profile}", node.name)
        }
        _ if node.state == State::Releasing && before.state != node.state => {
            format!("{} is releasing", node.name)
        }
        _ => format!("{} {verb}", node.name),
    };
    message += &super::allocate::told(before, node);
    message += &super::steps::told(before, node);
    message += &super::hardware::told(before, node);
    if node.spec != before.spec {
        for field in plan::settings_changed(before, node) {
            let value = field.after.as_deref().unwrap_or("not set");
            let was = field.before.as_deref().unwrap_or("not set");
            message += &format!("; {} is now {value}, and was {was}", field.key);
        }
    }
    if let Some(old) = before
        .inventory
        .as_ref()
        .filter(|_| node.inventory.is_none())
    {
        message += "; its hardware is forgotten";
        message.extend(old.tpm_key().map(|key| format!(", with the TPM {key}")));
    }
    if node.is_protected() && !before.is_protected() && node.job() != before.job() {
        message += &format!("; it was {}, and that has been stopped", before.state);
    }
    match node.grant != before.grant && node.grant.is_some() {
        true => format!("{message}, and may erase {}", node.destroys().join("; ")),
        false => message,
    }
}

pub(crate) fn check_versions(tx: &Tx<'_>, seen: &Versions) -> Result<(), Error> {
    command::versions::check_nodes(seen, |name| Ok(tx.node_called(name)?))
}

/// The named nodes, each once, if the caller may change them all.
pub(crate) fn select(tx: &Tx<'_>, names: &[String]) -> Result<Vec<Node>, store::Error> {
    let found = names.iter().map(|name| {
        let node = tx.find_node(name)?;
        super::confine::check(tx.confined_to.as_ref(), &node).map(|()| node)
    });
    found.process_results(|nodes| nodes.unique_by(|node| node.id).collect())
}

/// What is wrong with a node's name and spec, given the stored nodes. Those in
/// `changing` are about to be replaced, so their stored names do not count.
pub(crate) fn problems(
    tx: &Tx<'_>,
    (site, barred): (&Site, &Barred),
    node: &Node,
    changing: &Nodes,
) -> Result<Vec<Problem>, store::Error> {
    let mut problems = check::node(site, &node.name, &node.spec);
    let name = node.name.as_str();
    if let Some(asked) = &node.spec.rack
        && node.rack.is_some()
        && !site.serves(asked, node)
        && node.spec.ip.is_none()
    {
        let (message, fix) = ("it keeps an address on another rack", "release it first");
        problems.push(Problem::new(&["node", name, "rack"], message, fix));
    }
    let stays = |other: &Node| changing.get(other.id).is_none();
    let namesake = tx.node_by_name(name)?.filter(stays);
    let holder = node.reserved_ip().map(|ip| tx.node_by_ip(ip)).transpose()?;
    let last = holder.flatten();
    let keeps = |other: &&Node| match (changing.get(other.id), node.reserved_ip()) {
        (Some(changed), Some(ip)) => changed.old_ips.contains(&ip),
        _ => true,
    };
    let holder = last.as_ref().filter(keeps);
    problems.extend(command::clashes(node, namesake.as_ref(), holder));
    if let Some(ip) = node.spec.ip.filter(|_| problems.is_empty())
        && let Some((message, fix)) = barred.refusal(site, (node, ip), last.as_ref())
    {
        problems.push(Problem::new(&["node", name, "ip"], message, fix));
    }
    Ok(problems)
}

/// Refuses a key that is declared for two nodes, or that another has proved.
pub(crate) fn check_tpms<'a>(
    tx: &Tx<'_>,
    declared: impl Iterator<Item = (&'a Node, Digest)>,
) -> Result<(), Error> {
    let declared: Vec<_> = declared.collect();
    let changing: HashSet<_> = declared.iter().map(|(node, _)| node.id).collect();
    let mut owners = HashMap::new();
    for (node, key) in declared {
        let stored = tx.nodes_with_tpm(key)?;
        let stored = stored.iter().find(|it| !changing.contains(&it.id));
        if let Some(other) = owners.insert(key, &node.name).or(stored.map(|it| &it.name)) {
            let name = &node.name;
            return Err(Error::conflict(format!(
                "{name} cannot have the TPM of {other}; give each node the key of its own"
            )));
        }
    }
    Ok(())
}

/// A command may not contradict the site file.
pub(crate) fn respect_file(before: &Node, after: &Node) -> Result<(), Refusal> {
    if before.origin == Origin::File && (&before.name, &before.spec) != (&after.name, &after.spec) {
        return Err(Refusal::ChangeInFile(before.name.clone()));
    }
    Ok(())
}

pub(crate) fn accept(tx: &mut Tx<'_>, accept: Accept) -> Result<Vec<NodeView>, Error> {
    let set = SetNodes {
        nodes: accept.nodes,
        name: accept.name,
        role: accept.role,
        ip: accept.ip,
        ..SetNodes::default()
    };
    for before in select(tx, &set.nodes)? {
        let mut node = before.clone();
        node.name = set.name.clone().unwrap_or(node.name);
        node.spec.ip = set.ip.or(node.spec.ip);
        before.check_redeclared(&node).map_err(|reason| {
            Error::conflict(format!(
                "{reason}; if that is meant, use `rackctl node set`"
            ))
        })?;
    }
    edit(tx, &set, "accepted", Node::accept)
}

pub(crate) fn deploy(
    tx: &mut Tx<'_>,
    blobs: &Blobs,
    request: &Deploy,
) -> Result<Vec<NodeView>, Error> {
    let catalog = tx.catalog()?;
    let inputs = DeployInputs::new(&catalog, tx.now, |sha256| blobs.map(sha256));
    let start = |tx: &Tx<'_>, _: &Site, node: &mut Node| {
        inputs.deploy(node, request, |node, profile| {
            super::old_racks::check(tx, &catalog.site, node)?;
            Ok(tx.secrets(profile.secrets().chain(node.layout_secrets()))?)
        })
    };
    each(tx, &request.nodes, "deploying", request.dry_run, start)
}

/// Adopts a node. One that enlisted so lately that its lease must still run keeps that
/// address from now on; of any other, its rack tells.
pub(crate) fn adopt(tx: &Tx<'_>, site: &Site, node: &mut Node) -> Result<(), Error> {
    node.adopt()?;
    if let (None, Some(ip), Some(enlisted)) = (node.reserved_ip(), node.seen_ip, node.enlisted)
        && let Some((_, subnet)) = site.subnet_of(ip)
        && subnet.dhcp == DhcpMode::Serve
        && tx.now.since(enlisted) < subnet.lease.0 / 2
        && site.reservations.by_ip(ip).is_none()
        && tx.node_by_ip(ip)?.is_none()
    {
        node.held_ip = Some(ip);
    }
    Ok(())
}

pub(crate) fn set(tx: &mut Tx<'_>, set: &SetNodes) -> Result<Vec<NodeView>, Error> {
    super::confine::check_settings(tx, set)?;
    edit(tx, set, "changed", |_| {})
}

fn edit(
    tx: &mut Tx<'_>,
    set: &SetNodes,
    verb: &str,
    also: fn(&mut Node),
) -> Result<Vec<NodeView>, Error> {
    let stays = |key: &&String| !SetNodes::UNSETTABLE.contains(&key.as_str());
    if let Some(key) = set.unset.iter().find(stays) {
        let keys = SetNodes::UNSETTABLE.join(", ");
        return Err(Error::invalid(format!(
            "{key:?} cannot be unset; these can: {keys}"
        )));
    }
    if set.name.is_some() || set.ip.is_some() {
        command::check_single(select(tx, &set.nodes)?.len())?;
    }
    let given = serde_json::to_value(set).map_err(Error::internal)?;
    if let Some(key) = set.unset.iter().find(|key| !given[key].is_null()) {
        return Err(Error::invalid(format!(
            "{key} is both set and unset; give one of the two"
        )));
    }
    if let Some(key) = set.tpm {
        let chosen = select(tx, &set.nodes)?;
        check_tpms(tx, chosen.iter().map(|node| (node, key)))?;
    }
    each(tx, &set.nodes, verb, false, |_, site, node| {
        let before = node.clone();
        let spec = &mut node.spec;
        for key in &set.unset {
            match key.as_str() {
                "ip" => spec.ip = None,
                "rack" => spec.rack = None,
                "role" => spec.role = None,
                "zone" => spec.zone = None,
                "profile" => spec.profile = None,
                "secure_boot" => spec.secure_boot = None,
                "identity" => spec.identity = None,
                "tpm" => spec.tpm = None,
                "protected" => spec.protected = None,
                "disk" => spec.disk = None,
                "cmdline" => spec.cmdline = None,
                "description" => spec.description = None,
                "layout" => spec.layout = None,
                "power" => spec.power = None,
                "hardware_changes" => node.hardware_before = None,
                "old_ips" => node.old_ips.clear(),
                other => return Err(Error::internal(format!("nothing unsets {other}"))),
            }
        }
        spec.ip = set.ip.or(spec.ip);
        spec.rack = set.rack.clone().or(spec.rack.take());
        spec.role = set.role.clone().or(spec.role.take());
        spec.zone = set.zone.clone().or(spec.zone.take());
        spec.profile = set.profile.clone().or(spec.profile.take());
        spec.secure_boot = set.secure_boot.or(spec.secure_boot);
        spec.identity = set.identity.or(spec.identity);
        spec.tpm = set.tpm.or(spec.tpm);
        spec.protected = set.protected.or(spec.protected);
        spec.disk = set.disk.clone().map(Box::new).or(spec.disk.take());
        spec.cmdline = set.cmdline.clone().or(spec.cmdline.take());
        spec.description = set.description.clone().or(spec.description.take());
        spec.vars.retain(|name, _| !set.remove_vars.contains(name));
        spec.vars.extend(set.vars.clone());
        spec.layout = set.layout.clone().or(spec.layout.take());
        spec.tags.retain(|tag| !set.remove_tags.contains(tag));
        spec.tags.extend(set.add_tags.iter().cloned());
        node.name = set.name.clone().unwrap_or(before.name.clone());
        super::hardware::set_power(site, node, set)?;
        respect_file(&before, node)?;
        if set.forget_hardware {
            if node.grant.is_some() {
                return Err(Refusal::HasGrant(node.name.clone()).into());
            }
            node.forget_hardware();
        }
        also(node);
        node.keep_addresses_of(&before);
        node.honour_protection();
        node.place(site);
        Ok(still_boots::check((site, site), [(&before, &*node)])?)
    })
}

pub(crate) fn delete(tx: &mut Tx<'_>, names: &[String]) -> Result<Vec<NodeView>, Error> {
    let site = tx.site()?;
    let mut views = Vec::new();
    let nodes = select(tx, names)?;
    nodes.iter().try_for_each(Node::check_deletable)?;
    tx.remove_nodes(&Vec::from_iter(nodes.iter().map(|node| node.id)))?;
    for node in &nodes {
        let name = &node.name;
        tx.intent_changed();
        tx.node_event("node.deleted", node, format!("{name} deleted"))?;
        views.push(NodeView::new(node, &site));
    }
    super::membership::follow(tx, &site, &nodes, &mut [])?;
    Ok(views)
}
