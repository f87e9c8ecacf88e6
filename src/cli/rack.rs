//! `rackctl rack` and `rackctl lease`.

use super::{
    output::{Context, count, warn},
    table::{cell, relative, table},
};
use crate::{
    api::{Lease, RackInfo, Transfer},
    model::{Name, Time},
};
use anyhow::Result;
use indicatif::HumanBytes;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the racks that have joined
    #[command(after_help = "Example:\n  rackctl rack list")]
    List,
    /// Remove a rack and revoke its certificate; it needs a new token to join again
    #[command(after_help = "Example:\n  rackctl rack remove dc0")]
    Remove {
        /// From `rackctl rack list`
        name: Name,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::List => context.show(&client.racks()?[..], describe),
            Self::Remove { name } => context.show(&client.remove_rack(&name)?, |_| {
                format!("Removed rack {name}.")
            }),
        }
    }
}

pub fn describe(racks: &[RackInfo]) -> String {
    let now = Time::now();
    let rows = racks.iter().map(|rack| {
        [
            rack.name.to_string(),
            if rack.connected { "up" } else { "away" }.to_owned(),
            cell(rack.last_seen.map(|at| relative(at, now))),
            cell(rack.version.as_ref()),
            rack.backlog.to_string(),
            cell(rack.connected.then(|| transfer(rack.transfer))),
        ]
    });
    table(
        ["RACK", "LINK", "LAST SEEN", "VERSION", "BACKLOG", "IMAGES"],
        rows,
    )
}

pub fn transfer(transfer: Transfer) -> String {
    match transfer.files {
        0 => "complete".to_owned(),
        files => format!(
            "fetching {}, {} of {}",
            count(files as usize, "file"),
            HumanBytes(transfer.received_bytes),
            HumanBytes(transfer.total_bytes)
        ),
    }
}

#[derive(clap::Subcommand)]
pub enum LeaseCommand {
    /// List the addresses that racks have leased
    #[command(after_help = "Example:\n  rackctl lease list --rack dc0")]
    List {
        /// Only this rack's
        #[arg(long)]
        rack: Option<Name>,
    },
}

impl LeaseCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let (Self::List { rack }, client) = (self, context.client()?);
        let mut found = client.leases(rack.as_ref())?;
        found.sort_by_key(|lease| lease.ip);
        if rack.is_none()
            && let Some(region) = client.status()?.region
        {
            for rack in region.racks.iter().filter(|rack| !rack.connected) {
                warn(format_args!(
                    "rack {} is away, so its leases are missing",
                    rack.name
                ));
            }
        }
        context.show(&found[..], leases)
    }
}

fn leases(leases: &[Lease]) -> String {
    let now = Time::now();
    let rows = leases.iter().map(|lease| {
        [
            lease.ip.to_string(),
            lease.mac.clone(),
            cell(lease.node.as_ref()),
            cell(lease.subnet.as_ref()),
            lease.rack.to_string(),
            relative(lease.expires, now),
        ]
    });
    table(["IP", "MAC", "NODE", "SUBNET", "RACK", "EXPIRES"], rows)
}
