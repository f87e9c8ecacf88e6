//! `rackctl status`.

use super::{
    output::Context,
    rack,
    table::{cell, fields, joined, relative, table},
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
    let nodes = joined(
        states.map(|(state, number)| format!("{number} {state}")),
        ", ",
    );
    let summary = fields([
        ("revision", region.revision.to_string()),
        (
            "nodes",
            if nodes.is_empty() {
                "none".into()
            } else {
                nodes
            },
        ),
    ]);
    let racks = match region.racks.as_slice() {
        [] => "No rack has joined: see `rackctl enlist rack`.\n".to_owned(),
        racks => rack::describe(racks),
    };
    [summary, racks]
}

fn webhooks(hooks: &[WebhookStatus]) -> Option<String> {
    let when = |time: Option<Time>| cell(time.map(|time| relative(time, Time::now())));
    let rows = hooks.iter().map(|hook| {
        [
            hook.name.to_string(),
            hook.state.to_string(),
            hook.backlog.to_string(),
            hook.lost.to_string(),
            when(hook.last_delivered),
            when(hook.next_attempt),
            cell(hook.error.as_ref()),
        ]
    });
    let header = [
        "WEBHOOK",
        "STATE",
        "BACKLOG",
        "LOST",
        "DELIVERED",
        "RETRY",
        "ERROR",
    ];
    (!hooks.is_empty()).then(|| table(header, rows))
}

fn rack(rack: &RackStatus) -> [String; 2] {
    let summary = fields([
        ("this rack", rack.name.to_string()),
        (
            "link",
            joined(
                [
                    rack.link.to_string(),
                    cell(rack.link_error.as_ref().or(rack.link_url.as_ref())),
                ],
                ": ",
            ),
        ),
        (
            "backlog",
            joined(
                [rack.backlog.to_string(), cell(rack.disk_error.as_ref())],
                "; ",
            ),
        ),
        ("nodes", rack.nodes.to_string()),
        ("images", rack::transfer(rack.transfer)),
    ]);
    let rows = rack.interfaces.iter().map(|interface| {
        [
            interface.name.clone(),
            if interface.up { "up" } else { "down" }.to_owned(),
            interface.mtu.to_string(),
            joined(&interface.addresses, ", "),
            if interface.serving { "yes" } else { "no" }.to_owned(),
            interface.errors.join("; "),
        ]
    });
    let interfaces = match rack.interfaces.is_empty() {
        true => "No interface matches `admin`: see `rackctl doctor`.\n".to_owned(),
        false => table(
            ["INTERFACE", "LINK", "MTU", "ADDRESSES", "SERVING", "ERRORS"],
            rows,
        ),
    };
    [summary, interfaces]
}
