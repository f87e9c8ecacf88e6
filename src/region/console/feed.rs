//! Every node in brief, and from then on only those that change.
//!
//! It follows the nodes' revisions, as racks do, since not every change to a
//! node is an event.

use super::offers::Offers;
use crate::{Region, access::Credential, store::Tx};
use axum::{Extension, Json, extract};
use rackd_http::Params;
use rackd_model::{Id, Inventory, Label, Mac, Name, Node, Origin, Site, State, Time};
use rackd_protocol::{
    api::{Allocation, Error, NodeView},
    link::rack::Position,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};
use tokio::time::timeout;

/// Under a megabyte, which a browser takes in without a pause.
const PAGE: usize = 2000;
/// An event ends the wait at once. A change that is no event shows after this.
const HOLD: Duration = Duration::from_secs(5);

/// How far a reader has come. It sends back the one that it was given.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Cursor {
    epoch: Option<Id>,
    revision: u64,
    /// The last node, if more of that revision may follow.
    after: Option<Id>,
    /// The last event, by which a reader knows that other things have changed.
    event: u64,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Changes {
    cursor: Cursor,
    /// The reader must forget what it has, as after a restore.
    anew: bool,
    removed: Vec<Id>,
    nodes: Vec<Row>,
    offers: Vec<Offers>,
    /// The region's clock, since the browser's may differ.
    now: Time,
}

/// Nothing here may depend on the site, whose changes give a node no new revision.
#[derive(Serialize, JsonSchema)]
struct Row {
    id: Id,
    version: String,
    name: Label,
    state: State,
    cause: Option<String>,
    macs: Vec<Mac>,
    ip: Option<Ipv4Addr>,
    fixed_ip: bool,
    old_ips: BTreeSet<Ipv4Addr>,
    role: Option<Name>,
    rack: Option<Name>,
    zone: Option<Name>,
    cluster: Option<Label>,
    tags: BTreeSet<String>,
    owner: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocation: Option<Allocation>,
    protected: bool,
    enlisted: Option<Time>,
    /// That of its deployment.
    profile: Option<Name>,
    /// Its conflicts, and its deployment's warnings.
    warnings: usize,
    hardware: Option<Hardware>,
    /// Its place in the `offers` of the same answer.
    offers: usize,
}

#[derive(Serialize, JsonSchema)]
struct Hardware {
    vendor: Option<String>,
    product: Option<String>,
    serial: Option<String>,
    threads: u32,
    memory_bytes: u64,
    disks: usize,
}

pub(super) async fn changes(
    region: extract::State<Arc<Region>>,
    Extension(credential): Extension<Credential>,
    Params(cursor): Params<Cursor>,
) -> Result<Json<Changes>, Error> {
    let mut news = region.events.subscribe();
    let mut changes = region.read(move |tx| since(tx, cursor)).await?;
    if changes.cursor == cursor {
        // Either way, it is time to look again.
        drop(timeout(HOLD, news.changed()).await);
        let again = move |tx: &Tx<'_>| credential.check(tx).and_then(|()| since(tx, cursor));
        changes = region.read(again).await?;
    }
    Ok(Json(changes))
}

fn since(tx: &Tx<'_>, cursor: Cursor) -> Result<Changes, Error> {
    let revision = cursor.revision;
    let known = cursor.epoch.map(|epoch| Position { epoch, revision });
    let anew = !known.map_or(Ok(false), |known| tx.has_passed(known))?;
    let (removed, changed) = match anew {
        true => (Vec::new(), tx.nodes_changed(0, None, PAGE)?),
        false => (
            tx.nodes_removed(revision)?,
            tx.nodes_changed(revision, cursor.after, PAGE)?,
        ),
    };
    let (now, last) = (tx.position(), changed.get(PAGE - 1));
    let (site, mut offers, mut places) = (Site::default(), Vec::new(), HashMap::new());
    let nodes = changed.iter().map(|(_, node)| {
        let place = places.entry(Offers::of(node)).or_insert_with_key(|new| {
            offers.push(new.clone());
            offers.len() - 1
        });
        row(node, &site, *place)
    });
    Ok(Changes {
        cursor: Cursor {
            epoch: Some(now.epoch),
            revision: last.map_or(now.revision, |(revision, _)| *revision),
            after: last.map(|(_, node)| node.id),
            event: tx.last_event(),
        },
        anew,
        removed,
        nodes: nodes.collect(),
        offers,
        now: tx.now,
    })
}

fn row(node: &Node, site: &Site, offers: usize) -> Row {
    let view = NodeView::new(node, site);
    let deployment = view.deployment.as_ref();
    Row {
        profile: deployment.map(|it| it.profile.clone()),
        warnings: view.conflicts.len() + deployment.map_or(0, |it| it.warnings.len()),
        hardware: view.inventory.as_deref().map(hardware),
        id: view.id,
        version: view.version,
        name: view.name,
        state: view.state,
        cause: view.cause,
        macs: view.macs,
        ip: view.ip,
        fixed_ip: view.fixed_ip,
        old_ips: view.old_ips,
        role: view.role,
        rack: view.rack,
        zone: view.zone,
        cluster: view.cluster,
        tags: view.tags,
        owner: view.owner,
        allocation: view.allocation,
        protected: view.protected,
        enlisted: view.enlisted,
        offers,
    }
}

fn hardware(inventory: &Inventory) -> Hardware {
    Hardware {
        vendor: inventory.system.vendor.clone(),
        product: inventory.system.product.clone(),
        serial: inventory.system.serial.clone(),
        threads: inventory.cpu.threads,
        memory_bytes: inventory.memory_bytes,
        disks: inventory.disks.len(),
    }
}
