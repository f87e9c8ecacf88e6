//! Nodes and addresses from NetBox. It is asked only when an operator calls, and never
//! inside a transaction, so nothing else waits for it.
//!
//! `api` speaks to it, and `select` reads the machines that the filter selects. `sync`
//! makes nodes of them, `write_back` tells it of the nodes, and `addresses` allocates.

mod addresses;
mod api;
mod select;
mod sync;
mod write_back;

pub(crate) use addresses::{allocate, list, release};
pub(crate) use sync::sync;
pub(crate) use write_back::write_back;

use rackd_model::{plan::Plan, printable, version_of};
use rackd_protocol::api::{Error, NetBoxPlan};
use rackd_table::netbox::Record;

/// Begins the tag that ties a node to its machine, like `netbox=device-12`.
const TAG: &str = "netbox=";

/// What the tags of one kind of machine begin with.
fn tag_start(is_vm: bool) -> String {
    format!("{TAG}{}-", if is_vm { "vm" } else { "device" })
}

fn tag(record: &Record) -> String {
    format!("{}{}", tag_start(record.is_vm), record.machine.id)
}

/// What a message calls a machine.
fn title(record: &Record) -> String {
    match &record.machine.name {
        Some(name) => printable(name, 80),
        None => format!("device {}", record.machine.id),
    }
}

/// Gives a plan its id, and refuses it unless it is the one that was `seen`.
fn reviewed(plan: Plan, left_out: Vec<String>, seen: Option<&str>) -> Result<NetBoxPlan, Error> {
    let id = version_of(&(plan.revision, &plan.changes));
    if seen.is_some_and(|seen| seen != id) {
        return Err(Error::conflict(
            "NetBox or the site has changed since that plan, so it was not applied; plan again",
        ));
    }
    Ok(NetBoxPlan { id, plan, left_out })
}
