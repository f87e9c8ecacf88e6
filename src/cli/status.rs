//! `rackctl status`.

use super::{
    output::Context,
    rack,
    table::{cell, fields, joined, relative, table_of},
};
use anyhow::Result;
use rackd_model::Time;
use rackd_protocol::api::{RackStatus, RegionStatus, Status, WebhookStatus};

pub(crate) fn run(context: &Context) -> Result<()> {
    context.show(&context.client()?.status()?, describe)
}

fn describe(status: &Status) -> String {
    let mut parts = vec![format!(
        "rackd {}: {}\n",
        status.version,
        status.roles.join(" and ")
    )];
    parts.extend(status.region.iter().flat_map(region));
    parts.extend(status.region.iter().flat_map(|it| webhooks(&it.webhooks)));
    parts.extend(status.rack.iter().flat_map(rack));
    parts.join("\n")
}

fn region(region: &RegionStatus) -> [String; 2] {
    let states = region.nodes.iter().filter(|(_, number)| **number > 0);
    let counts = states.map(|(state, number)| format!("{number} {state}"));
    let nodes = Some(joined(counts, ", ")).filter(|nodes| !nodes.is_empty());
    let summary = fields([
        ("revision", region.revision.to_string()),
        ("nodes", nodes.unwrap_or("none".into())),
    ]);
    let racks = match region.racks.as_slice() {
        [] => "No rack has joined: see `rackctl enlist rack`.\n".to_owned(),
        racks => rack::describe(racks),
    };
    [summary, racks]
}

fn webhooks(hooks: &[WebhookStatus]) -> Option<String> {
    let when = |time: Option<Time>| cell(time.map(|time| relative(time, Time::now())));
    let table = table_of! { for hook in hooks;
        "WEBHOOK" => hook.name,
        "STATE" => hook.state,
        "BACKLOG" => hook.backlog,
        "LOST" => hook.lost,
        "DELIVERED" => when(hook.last_delivered),
        "RETRY" => when(hook.next_attempt),
        "ERROR" => cell(hook.error.as_ref()),
    };
    (!hooks.is_empty()).then_some(table)
}

fn rack(rack: &RackStatus) -> [String; 2] {
    let detail = cell(rack.link_error.as_ref().or(rack.link_url.as_ref()));
    let backlog = [rack.backlog.to_string(), cell(rack.disk_error.as_ref())];
    let summary = fields([
        ("this rack", rack.name.to_string()),
        ("link", joined([rack.link.to_string(), detail], ": ")),
        ("backlog", joined(backlog, "; ")),
        ("nodes", rack.nodes.to_string()),
        ("images", rack::transfer(rack.transfer)),
    ]);

    let interfaces = match rack.interfaces.is_empty() {
        true => "No interface matches `admin`: see `rackctl doctor`.\n".to_owned(),
        false => table_of! { for interface in &rack.interfaces;
            "INTERFACE" => interface.name,
            "LINK" => if interface.up { "up" } else { "down" },
            "MTU" => interface.mtu,
            "ADDRESSES" => joined(&interface.addresses, ", "),
            "SERVING" => if interface.serving { "yes" } else { "no" },
            "ERRORS" => interface.errors.join("; "),
        },
    };
    [summary, interfaces]
}
