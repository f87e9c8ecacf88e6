//! Routes for power and VMs. Only racks reach BMCs and hypervisors, so each
//! node's rack is given the order.

use super::{Acting, Reply, Shared};
use crate::{Region, commands, pairs, store::Tx};
use axum::Json;
use futures_util::future::join_all;
use rackd_http::Input;
use rackd_model::{Name, Node, Site};
use rackd_protocol::{
    api::{Error, PowerFault, PowerReport, Selection, SetPower},
    link::{
        power::Order,
        rack::{Answer, Heartbeat, Question},
    },
};
use std::{collections::BTreeMap, sync::Arc};

type Reports = Reply<Vec<PowerReport>>;

pub(super) async fn status(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Reports {
    give(region, actor, Order::Status, request).await
}

pub(super) async fn switch(
    region: Shared,
    actor: Acting,
    Input(request): Input<SetPower>,
) -> Reports {
    let order = Order::try_from(&request)?;
    let SetPower {
        nodes, if_version, ..
    } = request;
    give(region, actor, order, Selection { nodes, if_version }).await
}

pub(super) async fn compose(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Reports {
    give(region, actor, Order::Compose, request).await
}

pub(super) async fn decompose(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Reports {
    give(region, actor, Order::Decompose, request).await
}

async fn give(region: Shared, actor: Acting, order: Order, request: Selection) -> Reports {
    let Selection { nodes, if_version } = request;
    let tag = actor.0.1.filter(|_| verb(order).is_some());
    let check = move |tx: &Tx<'_>| -> Result<Vec<String>, Error> {
        commands::check_versions(tx, &if_version)?;
        if tag.is_none() {
            return Ok(nodes);
        }
        // By MAC, since a name may pass to another node before the order is given.
        let own = nodes.iter().map(|name| -> Result<String, Error> {
            let node = tx.find_node(name)?;
            crate::confine::check(tag.as_ref(), &node)?;
            Ok(node.spec.mac.to_string())
        });
        own.collect()
    };
    let nodes = region.read(check).await?;
    self::order(&region, &actor.0.0, order, nodes)
        .await
        .map(Json)
}

/// One report for each node, in their order.
pub(crate) async fn order(
    region: &Arc<Region>,
    actor: &str,
    order: Order,
    names: Vec<String>,
) -> Result<Vec<PowerReport>, Error> {
    let (site, nodes) = region
        .read(move |tx| {
            let site = tx.site()?;
            let nodes = order.select(&names, |name| Ok(tx.find_node(name)?))?;
            if order == Order::Decompose {
                (nodes.iter()).try_for_each(|node| node.check_vm_keeps_nothing(&site))?;
            }
            Ok((site, nodes))
        })
        .await?;
    // Entered first, so that a rack which acts and then dies has not acted unseen.
    if let Some(verb) = verb(order) {
        let nodes = nodes.clone();
        let enter = move |tx: &mut Tx<'_>| {
            Ok(nodes.iter().try_for_each(|node| {
                let message = format!("{} was ordered to {verb}", node.name);
                tx.audit("node.ordered", Some(node), node.rack.as_ref(), message)
            })?)
        };
        region.write(actor.to_owned(), enter).await?;
    }
    let mut racks: BTreeMap<_, Vec<&Node>> = BTreeMap::new();
    let away = region.away().await?;
    for node in &nodes {
        racks
            .entry(pairs::choose(&site, node, &away))
            .or_default()
            .push(node);
    }
    let asked = racks
        .iter()
        .map(|(rack, nodes)| ask(region, &site, *rack, nodes, order, actor));
    let mut reports = join_all(asked).await.concat();
    reports.sort_by_key(|report| nodes.iter().position(|node| node.name == report.name));
    Ok(reports)
}

/// `None` for an order that changes nothing.
fn verb(order: Order) -> Option<String> {
    match order {
        Order::Status => None,
        Order::Switch { action, .. } => Some(format!("power {action}")),
        Order::Compose => Some("be composed".to_owned()),
        Order::Decompose => Some("be decomposed".to_owned()),
    }
}

/// A rack cannot read a site with a key that it does not know, and keeps the one before.
fn too_old(site: &Site, rack: &Name, heard: Option<&Heartbeat>, nodes: &[&Node]) -> Option<String> {
    heard.filter(|it| !it.vm_settings)?;
    let setting = (nodes.iter()).find_map(|node| site.newer_vm_setting(&node.spec))?;
    Some(format!("rack {rack} is too old for {setting}; upgrade it"))
}

async fn ask(
    region: &Region,
    site: &Site,
    rack: Option<&Name>,
    nodes: &[&Node],
    order: Order,
    actor: &str,
) -> Vec<PowerReport> {
    let all = |code, error: &str| {
        let failed = |node: &&Node| PowerReport::failed(node.name.clone(), code, error.to_owned());
        nodes.iter().map(failed).collect()
    };
    let Some(rack) = rack else {
        let error = "its rack is not known; give it an ip or a rack";
        return all(PowerFault::Unconfigured, error);
    };
    let heard = region.presence.line(rack).borrow().heartbeat().cloned();
    if let Some(error) = too_old(site, rack, heard.as_ref(), nodes) {
        return all(PowerFault::Refused, &error);
    }
    let question = Question::Power {
        nodes: nodes.iter().map(|it| (it.id, it.name.clone())).collect(),
        order,
        actor: actor.to_owned(),
    };
    match region.presence.ask(rack, question).await {
        Ok(Answer::Power(reports)) => reports,
        Ok(_) => all(PowerFault::RackAway, "its rack answered another question"),
        Err(error) => all(PowerFault::RackAway, &error.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::{Id, Label, Mac, NodeSpec, Origin};
    use serde_json::{Value, from_value, json};

    #[test]
    fn a_rack_of_the_last_release_gets_no_order_that_it_could_not_honour() {
        let transfer = json!({ "files": 0, "total_bytes": 0, "received_bytes": 0 });
        let old = json!({ "version": "0.1.0", "backlog": 0, "transfer": transfer });
        let old: Heartbeat = from_value(old).unwrap();
        let new = Heartbeat {
            vm_settings: true,
            ..old.clone()
        };
        let (rack, mut site) = (Name::fixed("dc0"), Site::default());
        for (driver, address, certificate) in [
            ("libvirt", "qemu:///system", Value::Null),
            ("incus", "https://h:8443", json!({ "secret": "s" })),
        ] {
            let host = json!({
                "driver": driver, "rack": rack, "address": address, "networks": {},
                "certificate": certificate,
            });
            (site.hosts).insert(Name::fixed(driver), from_value(host).unwrap());
        }
        for (vm, setting) in [
            (json!({ "host": "libvirt" }), None),
            (json!({ "host": "incus" }), Some("incus")),
            (json!({ "host": "libvirt", "tpm": true }), Some("vm.tpm")),
            (
                json!({ "host": "libvirt", "nested": false }),
                Some("vm.nested"),
            ),
            (
                json!({ "host": "libvirt", "firmware": "uefi" }),
                Some("vm.firmware"),
            ),
        ] {
            let mut spec = NodeSpec::new(Mac([2; 6]));
            spec.vm = from_value(vm).unwrap();
            let name = Label::for_mac(spec.mac);
            let node = Node::declared(Id::random(), name, spec, Origin::File, &site);
            let refusal = setting.map(|it| format!("rack dc0 is too old for {it}; upgrade it"));
            assert_eq!(too_old(&site, &rack, Some(&old), &[&node]), refusal);
            assert_eq!(too_old(&site, &rack, Some(&new), &[&node]), None);
        }
    }
}
