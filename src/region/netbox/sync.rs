//! Makes the nodes match NetBox's machines: reads, plans, records any new address in
//! NetBox, and only then stores the plan.

mod wanted;

use super::{
    addresses::{Prefix, turn},
    api::Api,
    reviewed,
    select::{self, Kind, Selection},
};
use crate::{Brings, Region, apply, commands, store::Tx};
use rackd_model::{
    ApiParts, Declaration, Node, Origin, Problem, Site,
    plan::{self, Current, Options, Outcome},
};
use rackd_protocol::api::{Changed, Error, NetBoxPlan, NetBoxSync};
use rackd_storage::Blobs;
use serde_json::json;
use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc};
use wanted::{NewAddress, Wanted};

/// All that a plan is made of, beside the region's own state.
struct Inputs {
    request: NetBoxSync,
    selection: Selection,
    /// The prefixes to allocate from, each with its lowest free addresses.
    offers: Vec<(Prefix, Vec<Ipv4Addr>)>,
    blobs: Blobs,
}

struct Draft {
    shown: NetBoxPlan,
    outcome: Option<Outcome>,
    addresses: Vec<NewAddress>,
}

pub(crate) async fn sync(
    region: Arc<Region>,
    actor: String,
    request: NetBoxSync,
) -> Result<Changed<NetBoxPlan>, Error> {
    let (api, site) = Api::of(&region).await?;
    let _turn = match request.dry_run || request.allocate.is_empty() {
        true => None,
        false => Some(turn().await?),
    };
    let selection = select::read(&api).await?;
    let (mut offers, mut named) = (Vec::new(), BTreeSet::new());
    for name in &request.allocate {
        if !named.insert(name.clone()) {
            continue;
        }
        let prefix = Prefix::of(&api, &site, name).await?;
        if prefix.subnet.dhcp == rackd_model::DhcpMode::Off {
            let message = format!("no machine boots from subnet {name}, which has dhcp = \"off\"");
            return Err(Error::invalid(message));
        }
        let free = (prefix.free((&region, &api), selection.records.len())).await?;
        offers.push((prefix, free));
    }
    region.hold_shims().await?;
    let inputs = Arc::new(Inputs {
        request,
        selection,
        offers,
        blobs: region.blobs.clone(),
    });
    let (given, settings) = (inputs.clone(), api.settings.clone());
    let Draft {
        shown, addresses, ..
    } = region
        .read(move |tx| {
            if tx.site()?.netbox != Some(settings) {
                return Err(Error::conflict("[netbox] has just changed; sync again"));
            }
            draft(tx, &given, given.request.if_plan.as_deref())
        })
        .await?;
    if inputs.request.dry_run || shown.plan.changes.is_empty() {
        return Ok(Changed::here(shown));
    }
    for new in &addresses {
        if let Err(mut error) = record(&api, &inputs, new).await {
            error.message += "; no node was changed, and the next sync uses the addresses that \
                              were recorded";
            return Err(error);
        }
    }
    let commit = move |tx: &mut Tx<'_>| {
        let draft = draft(tx, &inputs, Some(&shown.id))?;
        store(tx, &inputs.blobs, draft)
    };
    region.change(actor, Brings::Nothing, commit).await
}

/// It goes on the machine's interface, where any later sync finds it.
async fn record(api: &Api, inputs: &Inputs, new: &NewAddress) -> Result<(), Error> {
    let (prefix, _) = &inputs.offers[new.offer];
    let record = &inputs.selection.records[new.record];
    let kind = Kind::of(record.is_vm);
    let body = json!({
        "assigned_object_type": kind.interface_type,
        "assigned_object_id": new.interface,
    });
    let Some(id) = prefix.record(api, new.ip, body).await? else {
        let message = format!("{} has just been taken in NetBox", new.ip);
        return Err(Error::conflict(message));
    };
    if record.machine.primary_ip4.is_none() {
        let primary = json!({ "primary_ip4": id });
        if let Err(fault) = api.change(kind.machines, record.machine.id, primary).await {
            // A later sync would take the address, and never make it the primary one.
            api.delete(select::ADDRESSES, id).await.ok();
            return Err(fault.into());
        }
    }
    Ok(())
}

fn draft(tx: &Tx<'_>, inputs: &Inputs, seen: Option<&str>) -> Result<Draft, Error> {
    let (site, stored) = (tx.site()?, tx.all_nodes()?);
    let mut wanted = Wanted::of(inputs, &site, &stored)?;
    let outcome = match wanted.nodes.is_empty() && wanted.remove.is_empty() {
        true => None,
        false => Some(apply::outcome(tx, &inputs.blobs, None, |it| {
            check(it, &mut wanted)
        })?),
    };
    let mut plan = outcome
        .as_ref()
        .map(|it| it.plan.clone())
        .unwrap_or_default();
    plan.revision = tx.intent_revision();
    plan.warnings.extend(wanted.warnings);
    Ok(Draft {
        shown: reviewed(plan, wanted.left_out, seen)?,
        outcome,
        addresses: wanted.addresses,
    })
}

/// Plans it by the site file's rules, as a file that has the live site and these nodes.
/// For that, only the nodes to remove count as the file's, so that it prunes no other.
fn check(current: Current<'_>, wanted: &mut Wanted) -> Result<Outcome, Vec<Problem>> {
    let as_seen = |node: &Arc<Node>| {
        let mut node = (wanted.edited.get(&node.id)).unwrap_or(&**node).clone();
        node.origin = match wanted.remove.contains(&node.id) {
            true => Origin::File,
            false => Origin::Commands,
        };
        node
    };
    let stored = current.nodes;
    let (nodes, api_parts) = (&stored.iter().map(as_seen).collect(), &ApiParts::new());
    let declaration = Declaration {
        site: Site {
            members: Default::default(),
            ..current.site.clone()
        },
        nodes: std::mem::take(&mut wanted.nodes),
    };
    let (prune, take_over) = (true, false);
    let as_file = Current {
        nodes,
        api_parts,
        ..current
    };
    let mut outcome = plan::make(as_file, &declaration, Options { prune, take_over })?;
    outcome.put.retain_mut(|node| {
        let before = stored.get(node.id).map(|it| &**it);
        let is_declared = node.origin == Origin::File;
        node.origin = before
            .filter(|_| !is_declared)
            .map_or(Origin::Api, |it| it.origin);
        before != Some(&*node)
    });
    outcome.api_parts = current.api_parts.clone();
    outcome.plan.changes = plan::changes::nodes(stored, &outcome.put, &outcome.remove);
    Ok(outcome)
}

fn store(tx: &mut Tx<'_>, blobs: &Blobs, draft: Draft) -> Result<NetBoxPlan, Error> {
    let Draft {
        mut shown,
        outcome: Some(outcome),
        ..
    } = draft
    else {
        return Ok(draft.shown);
    };
    let mut events = Vec::new();
    for id in &outcome.remove {
        events.extend(tx.node(*id)?.map(|node| {
            let message = format!("{} deleted, since NetBox no longer lists it", node.name);
            ("node.deleted", node, message)
        }));
    }
    for node in &outcome.put {
        let before = tx.node(node.id)?;
        let message = commands::told(
            "declared from NetBox",
            before.as_ref().unwrap_or(node),
            node,
        );
        events.push(("node.declared", node.clone(), message));
    }
    let stored = apply::store(tx, blobs, outcome, |tx, _| {
        let mut events = events.into_iter();
        Ok(events.try_for_each(|(kind, node, message)| tx.node_event(kind, &node, message))?)
    })?;
    shown.plan.revision = stored.revision;
    Ok(shown)
}
