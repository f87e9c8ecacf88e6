//! Declares nodes from the rows of a table.

use super::{
    commands::{self, problems, respect_file, told},
    images::put_secret,
    planes::Planes,
    store::Tx,
};
use rackd_model::{
    Barred, Id, Label, Node, NodeSpec, Nodes, Origin, Plane, Problem, Site, State, limits,
};
use rackd_protocol::api::{Declare, Declared, DeclaredNode, Error, NodeView};
use std::collections::BTreeSet;

pub(crate) fn declare(tx: &mut Tx<'_>, request: Declare) -> Result<Declared, Error> {
    let (site, barred) = (tx.site()?, super::vacated::barred(tx)?);
    let mut report = Declared {
        nodes: Vec::new(),
        created: 0,
        updated: 0,
    };
    let (mut batch, mut rows, mut changed, mut found) =
        (Nodes::default(), Vec::new(), Vec::new(), Vec::new());
    let mut complain = |row: usize, key: &str, message: String, fix: &str| {
        let problem = Problem::new(&["nodes", &row.to_string(), key], message, fix);
        found.push((row, problem));
    };
    let (mut secrets, mut messages) = (Vec::new(), Vec::new());
    let specs = request.nodes.iter().map(|it| &it.spec);
    let declared_ips: BTreeSet<_> = specs
        .flat_map(|spec| spec.nic.values().filter_map(Plane::fixed_ip).chain(spec.ip))
        .collect();
    let mut planes = Planes::default();
    let further = request.nodes.iter().flat_map(|it| &it.old_ips);
    (planes.promised).extend(declared_ips.iter().chain(further));
    // With the ids in order, each index on them is written from one end to the other, here and
    // at the racks. At random, a large import would miss every cache for every row.
    let mut ids: Vec<_> = request.nodes.iter().map(|_| Id::random()).collect();
    ids.sort_unstable();
    for (row, mut declared) in request.nodes.into_iter().enumerate() {
        let mac = declared.spec.mac;
        let before = tx.node_by_mac(mac)?;
        let mut own = declared.spec.nic.iter();
        if own.any(|(name, it)| it.ip.is_none() && !site.is_boot_link(name, it)) {
            let message = "only the site file declares planes that have no ip".to_owned();
            complain(
                row,
                "nic",
                message,
                "give each an ip, or list the node there",
            );
        }
        let (adopt, secret) = (declared.adopt, declared.power_secret.take());
        let further = std::mem::take(&mut declared.old_ips);
        let mut node = merged(before.as_ref(), (ids[row], declared), &site);
        for shortage in planes.settle(tx, &site, &mut node)? {
            complain(row, "role", shortage.message, &shortage.fix);
        }
        if let Some(Err(reason)) = before.as_ref().map(|it| it.check_redeclared(&node)) {
            let fix = "correct the MAC, or if that is meant, use `rackctl node set`";
            complain(row, "mac", reason.to_string(), fix);
        }
        if adopt
            && node.state != State::Deployed
            && let Err(error) = commands::adopt(tx, &site, &mut node)
        {
            complain(row, "adopt", error.message, "or leave this machine out");
        }
        for (message, fix) in plane_clashes(tx, (&site, &barred), before.as_ref(), &node, &batch)? {
            complain(row, "nic", message, &fix);
        }
        // Bridges and virtual addresses are often the same on several machines, and one
        // node's claim is enough to keep the address from others.
        for ip in further.into_iter().take(limits::PLANES) {
            if !declared_ips.contains(&ip) && batch.by_ip(ip).is_none() {
                match tx.node_by_ip(ip)? {
                    None => drop(node.old_ips.insert(ip)),
                    Some(other) if other.id == node.id || other.old_ips.contains(&ip) => {}
                    Some(other) => {
                        let message = format!("it also has {ip}, which belongs to {}", other.name);
                        complain(row, "ip", message, "give that node another address");
                    }
                }
            }
        }
        if let Some(value) = secret {
            match site.named_power_secret(&node.spec).as_ref() {
                Some(name) => match tx.secrets([name])?.get(name) {
                    None => secrets.push((name.clone(), value)),
                    Some(stored) if *stored == value => {}
                    Some(_) => {
                        let message = format!("the secret {name} already has another value");
                        let fix = format!(
                            "leave the password out, or first run `rackctl secret set {name}`"
                        );
                        complain(row, "power_secret", message, &fix);
                    }
                },
                None => {
                    let message = "its power names no secret".to_owned();
                    complain(row, "power_secret", message, "leave this out");
                }
            }
        }
        if let Some(Err(advice)) = before.as_ref().map(|before| respect_file(before, &node)) {
            let message = format!("this would change the node with the MAC {mac}");
            complain(row, "mac", message, &advice.to_string());
        }
        let holder = node.reserved_ip().and_then(|ip| batch.by_ip(ip));
        let twins = [
            ("mac", "machine", batch.by_mac(mac)),
            ("name", "name", batch.by_name(node.name.as_str())),
            ("ip", "address", holder),
            ("power", "BMC", batch.bmc_twin(&site, &node)),
        ];
        if let Some((key, what, Some(twin))) = twins.into_iter().find(|it| it.2.is_some()) {
            let message = format!("{} has the same {what}", twin.name);
            complain(row, key, message, "correct or remove one of the two");
        }
        report.nodes.push(NodeView::new(&node, &site));
        if before.as_ref() != Some(&node) {
            match before {
                Some(_) => report.updated += 1,
                None => report.created += 1,
            }
            let declared = format!("declared with the MAC {}", node.spec.mac);
            messages.push(told(&declared, before.as_ref().unwrap_or(&node), &node));
            rows.push(row);
            changed.push(node.clone());
        }
        batch.insert(node);
    }
    for (row, node) in rows.into_iter().zip(&changed) {
        for problem in problems(tx, (&site, &barred), node, &batch)? {
            let key = problem.path.get(2).map_or("name", String::as_str);
            complain(row, key, problem.message, &problem.fix);
        }
    }
    if !found.is_empty() {
        found.sort_by_key(|(row, _)| *row);
        let problems: Vec<_> = found.into_iter().map(|(_, problem)| problem).collect();
        return Err(problems.into());
    }
    commands::check_tpms(tx, changed.iter().filter_map(|it| Some((it, it.spec.tpm?))))?;
    if request.dry_run {
        return Ok(report);
    }
    for (name, value) in secrets {
        put_secret(tx, name, &value)?;
    }
    if changed.is_empty() {
        return Ok(report);
    }
    tx.put_nodes(&changed)?;
    if report.created > 0 {
        tx.check_node_limits()?;
    }
    tx.intent_changed();
    for (node, message) in changed.iter().zip(messages) {
        tx.node_event("node.declared", node, message)?;
    }
    super::membership::follow(tx, &site, &changed, &mut report.nodes)?;
    Ok(report)
}

/// Why `node` cannot have the planes that a row adds or changes, and what to do.
fn plane_clashes(
    tx: &Tx<'_>,
    (site, barred): (&Site, &Barred),
    before: Option<&Node>,
    node: &Node,
    batch: &Nodes,
) -> Result<Vec<(String, String)>, Error> {
    let mut found = Vec::new();
    for (name, plane) in &node.spec.nic {
        let old = before.and_then(|it| it.spec.nic.get(name));
        if old == Some(plane) {
            continue;
        }
        if let Some(state) = old.and(before).and_then(Node::in_use) {
            let message = format!("{} is {state}, and this would change nic.{name}", node.name);
            found.push((
                message,
                "if that is meant, list it in the site file".to_owned(),
            ));
        }
        let ip = plane.fixed_ip();
        let holder = ip.map(|ip| tx.node_by_ip(ip)).transpose()?.flatten();
        let mut owners =
            Vec::from_iter(ip.map(|ip| (ip.to_string(), holder.clone(), batch.by_ip(ip))));
        for mac in plane.nics() {
            owners.push((mac.to_string(), tx.node_by_mac(mac)?, batch.by_mac(mac)));
        }
        let taken = owners.iter().find_map(|(what, stored, listed)| {
            let mut both = stored.iter().chain(listed.map(|it| &**it));
            let other = &both.find(|other| other.id != node.id)?.name;
            let message = format!("nic.{name} has {what}, which belongs to {other}");
            Some((message, "correct one of the two".to_owned()))
        });
        found.extend(taken.or_else(|| barred.refusal(site, (node, ip?), holder.as_ref())));
    }
    Ok(found)
}

/// What a row leaves out stays as it is. `id` is for a new node.
fn merged(before: Option<&Node>, (id, declared): (Id, DeclaredNode), site: &Site) -> Node {
    let DeclaredNode { name, spec, .. } = declared;
    let Some(before) = before else {
        let name = name.unwrap_or_else(|| Label::for_mac(spec.mac));
        return Node::declared(id, name, spec, Origin::Commands, site);
    };
    let old = before.spec.clone();
    let spec = NodeSpec {
        mac: spec.mac,
        ip: spec.ip.or(old.ip),
        nic: old.nic.into_iter().chain(spec.nic).collect(),
        rack: spec.rack.or(old.rack),
        role: spec.role.or(old.role),
        zone: spec.zone.or(old.zone),
        tags: &spec.tags | &old.tags,
        profile: spec.profile.or(old.profile),
        secure_boot: spec.secure_boot.or(old.secure_boot),
        identity: spec.identity.or(old.identity),
        tpm: spec.tpm.or(old.tpm),
        disk: spec.disk.or(old.disk),
        layout: spec.layout.or(old.layout),
        protected: spec.protected.or(old.protected),
        power: match (spec.power, old.power) {
            (Some(new), Some(old)) => Some(Box::new(new.over(&old))),
            (new, old) => new.or(old),
        },
        vm: spec.vm.or(old.vm),
        cmdline: spec.cmdline.or(old.cmdline),
        vars: old.vars.into_iter().chain(spec.vars).collect(),
        description: spec.description.or(old.description),
    };
    let mut node = before.clone();
    let name = name.unwrap_or(before.name.clone());
    node.redeclare(name, spec, before.origin, site);
    node.keep_addresses_of(before);
    node
}
