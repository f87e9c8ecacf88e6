//! Carries out orders for power and VMs, and records what they changed.

use crate::{
    Operator,
    commands::{check_versions, find},
    ledger::Ledger,
    media::Media,
};
use axum::{Extension, Json, extract::State};
use futures_util::future::join_all;
use rackd_http::Input;
use rackd_model::{FactKind, Id, Label, NoControl, Node, PowerChange};
use rackd_power as power;
use rackd_power::{Booting, Controller, Done, Errand};
use rackd_protocol::{
    api::{Error, Power, PowerFault, PowerReport, Selection, SetPower, Switch},
    link::power::Order,
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

type Shared = State<Arc<PowerControl>>;
type Reports = Result<Json<Vec<PowerReport>>, Error>;

pub(crate) struct PowerControl {
    pub ledger: Arc<Ledger>,
    pub controller: Arc<Controller>,
    pub media: Arc<Media>,
}

impl PowerControl {
    /// Forces the node off if it is on, and powers it on to boot from the network.
    /// Nothing is done if, by its turn, the node's job has ended or moved on.
    pub(crate) async fn network_boot(&self, node: &Node) -> Result<Booting, power::Error> {
        let unset = {
            let site = &self.ledger.view().site;
            // Only a start by hand can bring the address or the user.
            let awaited = matches!(
                site.control_of(node),
                Err(NoControl::Unreported | NoControl::NoUser)
            );
            awaited || (site.power_keys(&node.spec).is_none() && site.vm_keys(&node.spec).is_none())
        };
        if unset {
            return Ok(Booting::NoDriver);
        }
        // After a rescue. With no medium in its drive, it starts from its disk.
        let to_disk =
            node.disk_reason().is_some() && self.ledger.view().site.boots_from_media(&node.spec);
        if to_disk {
            self.run_errand(node.id).await;
        }
        let order = Order::Switch {
            action: Switch::Cycle,
            network: !to_disk,
        };
        let as_of = Some(node.clone());
        match self.carry_out(node.id, order, None, as_of).await {
            Ok(_) => Ok(Booting::Started),
            Err(error) if error.code == PowerFault::Manual => Ok(Booting::Manual),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn state(&self, node: Id) -> Result<Power, power::Error> {
        let job = || (self.media).job(&self.ledger.view(), node, Order::Status, Some(Errand::Look));
        Ok(self.controller.run(node, job).await?.power)
    }

    pub(super) async fn obey(
        &self,
        nodes: Vec<(Id, Label)>,
        order: Order,
        actor: Option<String>,
    ) -> Vec<PowerReport> {
        let actor = &actor;
        let each = |(id, name)| async move {
            match self.carry_out(id, order, actor.clone(), None).await {
                Ok(Done { power, changed }) => PowerReport {
                    name,
                    power,
                    changed,
                    error: None,
                    code: None,
                },
                Err(error) => PowerReport::failed(name, error.code, error.message),
            }
        };
        join_all(nodes.into_iter().map(each)).await
    }

    /// The work has a task of its own, so that a caller who goes away leaves
    /// no machine half cycled and no VM half made.
    async fn carry_out(
        &self,
        node: Id,
        order: Order,
        actor: Option<String>,
        as_of: Option<Node>,
    ) -> Result<Done, power::Error> {
        let (ledger, controller) = (self.ledger.clone(), self.controller.clone());
        let work = work(
            ledger,
            controller,
            self.media.clone(),
            node,
            order,
            actor,
            as_of,
        );
        tokio::spawn(work).await.map_err(power::Error::refused)?
    }
}

async fn work(
    ledger: Arc<Ledger>,
    controller: Arc<Controller>,
    media: Arc<Media>,
    node: Id,
    order: Order,
    actor: Option<String>,
    as_of: Option<Node>,
) -> Result<Done, power::Error> {
    let stands = |then| (ledger.view().nodes.get(node)).is_some_and(|now| now.stands_as(then));
    let skipped = AtomicBool::new(false);
    let job = || {
        skipped.store(!as_of.as_ref().is_none_or(stands), Ordering::Relaxed);
        match skipped.load(Ordering::Relaxed) {
            true => Err(power::Error::refused("it is no longer needed")),
            false => media.job(&ledger.view(), node, order, None),
        }
    };
    let result = controller.run(node, job).await;
    if skipped.into_inner() {
        return Ok(Done::unchanged(Power::Unknown));
    }
    // The VM may have been removed on its host, and the next will have other disks and a new TPM.
    let is_stale = order == Order::Decompose
        && result.is_ok()
        && (ledger.view().nodes.get(node)).is_some_and(|it| it.inventory.is_some());
    let gone = is_stale.then(|| (PowerChange::Decomposed, "has no VM any more".to_owned()));
    if let Some((change, detail)) = told(order, &result).or(gone) {
        let what = FactKind::Power {
            change,
            detail,
            actor,
        };
        ledger.note(node, what);
    }
    result
}

/// What an event says, after the node's name.
fn told(order: Order, result: &Result<Done, power::Error>) -> Option<(PowerChange, String)> {
    let (change, verb, past) = match order {
        Order::Status => return None,
        Order::Compose => (PowerChange::Composed, "compose", "composed"),
        Order::Decompose => (PowerChange::Decomposed, "decompose", "decomposed"),
        Order::Switch { action, .. } => match action {
            Switch::On => (PowerChange::Switched, "power on", "powered on"),
            Switch::Off => (PowerChange::Switched, "power off", "powered off"),
            Switch::Cycle => (PowerChange::Switched, "power cycle", "power cycled"),
        },
    };
    match result {
        Ok(Done { changed: false, .. }) => None,
        Ok(Done {
            power: Power::On, ..
        }) if matches!(order, Order::Switch { network: true, .. }) => {
            Some((change, format!("{past} to boot from the network")))
        }
        Ok(_) => Some((change, past.to_owned())),
        Err(error) if error.code == PowerFault::Manual => None,
        Err(error) => Some((PowerChange::Failed, format!("failed to {verb}: {error}"))),
    }
}

pub(crate) async fn status(control: Shared, Input(request): Input<Selection>) -> Reports {
    check_versions(&control.ledger.view(), &request.if_version)?;
    give(control, Order::Status, &request.nodes, None).await
}

pub(crate) async fn switch(
    control: Shared,
    Extension(Operator(user)): Extension<Operator>,
    Input(request): Input<SetPower>,
) -> Reports {
    check_versions(&control.ledger.view(), &request.if_version)?;
    let actor = format!("user {user} at rack {}", control.ledger.rack);
    let order = Order::try_from(&request)?;
    give(control, order, &request.nodes, Some(actor)).await
}

async fn give(control: Shared, order: Order, names: &[String], actor: Option<String>) -> Reports {
    let nodes = order.select(names, |name| {
        Ok(Node::clone(&*find(&control.ledger.view(), name)?))
    })?;
    let nodes = nodes.into_iter().map(|node| (node.id, node.name)).collect();
    Ok(Json(control.obey(nodes, order, actor).await))
}
