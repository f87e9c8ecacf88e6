//! Routes for power and VMs. Only racks reach BMCs and hypervisors, so each
//! node's rack is given the order.

use super::{Acting, Reply, Shared};
use crate::{Region, commands, pairs, store::Tx};
use axum::Json;
use futures_util::future::join_all;
use rackd_http::Input;
use rackd_model::{Name, Node};
use rackd_protocol::{
    api::{Error, PowerFault, PowerReport, Selection, SetPower},
    link::{
        power::Order,
        rack::{Answer, Question},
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
            Ok((
                tx.site()?,
                order.select(&names, |name| Ok(tx.find_node(name)?))?,
            ))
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
        .map(|(rack, nodes)| ask(region, *rack, nodes, order, actor));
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

async fn ask(
    region: &Region,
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
