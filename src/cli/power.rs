//! `rackctl node power`, `node compose` and `node decompose`.

use super::{
    failure::Printed,
    life::named,
    output::{Context, count, note, some_of},
    progress::Board,
    select::{Among, Chosen, refs, selection},
    table::{cell, joined, table_of},
};
use anyhow::{Result, bail};
use rackd_client as client;
use rackd_client::Client;
use rackd_protocol::api::{Error, NodeView, PowerReport, SetPower, Switch};
use std::collections::HashMap;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask each node's BMC or hypervisor; exit 1 if one cannot tell
    #[command(after_help = "Example:\n  rackctl node power status --all --json")]
    Status(Chosen),
    /// Power on the nodes that are off
    #[command(after_help = "Example:\n  rackctl node power on --role worker --network")]
    On(Start),
    /// Cut the power, without a shutdown; it asks first for nodes in service
    #[command(after_help = "Example:\n  rackctl node power off web-1")]
    Off(Chosen),
    /// Cut the power if it is on, and then power on
    #[command(after_help = "Example:\n  rackctl node power cycle web-1 --network")]
    Cycle(Start),
}

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    chosen: Chosen,
    /// Boot from the network
    #[arg(long)]
    network: bool,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let (chosen, action, network) = match self {
            Self::Status(chosen) => (chosen, None, false),
            Self::On(start) => (start.chosen, Some(Switch::On), start.network),
            Self::Off(chosen) => (chosen, Some(Switch::Off), false),
            Self::Cycle(start) => (start.chosen, Some(Switch::Cycle), start.network),
        };
        let cuts = matches!(action, Some(Switch::Off | Switch::Cycle));
        let among = if cuts {
            Among::Unprotected
        } else {
            Among::Accepted
        };
        let nodes = chosen.views(client, among)?;
        let at_stake = |node: &&NodeView| cuts && (node.protected || node.state.is_in_service());
        let running: Vec<_> = nodes.iter().filter(at_stake).cloned().collect();
        if !running.is_empty() {
            let names = named(&running);
            context.confirm(&format!(
                "cut the power of {names}, in service or protected"
            ))?;
        }
        let reports = in_batches(&nodes, "Asking for power", |batch| {
            let batch = match cuts {
                true => chosen.as_found(batch, !context.yes),
                false => chosen.as_seen(batch, false),
            };
            match action {
                None => client.power_status(&batch),
                Some(action) => client.set_power(&SetPower {
                    nodes: batch.nodes,
                    if_version: batch.if_version,
                    action,
                    network,
                }),
            }
        })?;
        show(context, &reports, "POWER", |it| it.power.as_str())
    }
}

pub fn compose(chosen: &Chosen, context: &Context) -> Result<()> {
    let client = &context.client()?;
    let nodes = vms(chosen, client, Among::Accepted)?;
    let reports = compose_all(client, &nodes)?;
    show(context, &reports, "VM", |it| outcome(it, "made", "exists"))
}

pub(crate) fn compose_all(client: &Client, nodes: &[NodeView]) -> Result<Vec<PowerReport>> {
    in_batches(nodes, "Composing", |batch| {
        client.compose(&selection(&refs(batch)))
    })
}

pub fn decompose(chosen: &Chosen, context: &Context) -> Result<()> {
    let client = &context.client()?;
    let nodes = vms(chosen, client, Among::Unprotected)?;
    if let Some(node) = nodes.iter().find(|node| node.state.is_in_service()) {
        bail!(Error::conflict(format!(
            "{} is {}; abort or release it before its VM is destroyed",
            node.name, node.state
        )));
    }
    let named = nodes.iter().filter_map(|node| {
        let vm = node.vm.as_ref()?;
        let disks = match vm.disks.is_empty() {
            true => "no disk".to_owned(),
            false => joined(&vm.disks, " + "),
        };
        Some(format!("{} on {} ({disks})", node.name, vm.host))
    });
    context.confirm(&format!(
        "destroy {} with all data: {}",
        count(nodes.len(), "VM"),
        some_of(named)
    ))?;
    let reports = in_batches(&nodes, "Decomposing", |batch| {
        client.decompose(&chosen.as_found(batch, !context.yes))
    })?;
    show(context, &reports, "VM", |it| outcome(it, "removed", "none"))
}

/// The chosen nodes that are VMs. Only selectors may pass over the others.
fn vms(chosen: &Chosen, client: &Client, among: Among) -> Result<Vec<NodeView>> {
    let nodes = chosen.views(client, among)?.into_iter();
    let (vms, others): (Vec<_>, Vec<_>) = nodes.partition(|node| node.vm.is_some());
    if !others.is_empty() {
        let others = some_of(others.iter().map(|node| &node.name));
        if vms.is_empty() || chosen.is_named()? {
            bail!(Error::conflict(format!(
                "not a VM: {others}; set vm on the node or its role in the site file"
            )));
        }
        note(format_args!("Skipping nodes that are not VMs: {others}."));
    }
    Ok(vms)
}

fn outcome(report: &PowerReport, changed: &'static str, same: &'static str) -> &'static str {
    match (&report.error, report.changed) {
        (Some(_), _) => "failed",
        (None, true) => changed,
        (None, false) => same,
    }
}

/// A request that fails after others were carried out must not hide their results.
fn in_batches(
    nodes: &[NodeView],
    doing: &str,
    ask: impl Fn(&[NodeView]) -> client::Result<Vec<PowerReport>>,
) -> Result<Vec<PowerReport>> {
    let _busy = Board::quiet(doing);
    let mut reports = Vec::new();
    // A request costs an exchange with each rack that it names.
    let mut by_rack = nodes.to_vec();
    by_rack.sort_by(|a, b| a.rack.cmp(&b.rack));
    for batch in by_rack.chunks(PowerReport::NODES) {
        match ask(batch) {
            Ok(more) => reports.extend(more),
            Err(error) if reports.is_empty() => bail!(error),
            Err(error) => {
                let rest = by_rack.iter().skip(reports.len()).map(|node| {
                    let code = rackd_protocol::api::PowerFault::Refused;
                    PowerReport::failed(node.name.clone(), code, error.message.clone())
                });
                reports.extend(rest);
                break;
            }
        }
    }
    let places: HashMap<_, usize> = nodes.iter().map(|it| &it.name).zip(0..).collect();
    reports.sort_by_key(|it| places.get(&it.name).copied());
    Ok(reports)
}

fn show(
    context: &Context,
    reports: &[PowerReport],
    heading: &str,
    word: impl Fn(&PowerReport) -> &'static str,
) -> Result<()> {
    context.show(reports, |reports| {
        table_of! { for report in reports;
            "NAME" => report.name,
            heading => word(report),
            "ERROR" => cell(report.error.as_ref()),
        }
    })?;
    let failed: Vec<_> = reports.iter().filter(|it| it.error.is_some()).collect();
    if !failed.is_empty() {
        let names = some_of(failed.iter().map(|it| &it.name));
        let number = count(failed.len(), "node");
        bail!(Printed(format!("{number} failed: {names}")));
    }
    Ok(())
}
