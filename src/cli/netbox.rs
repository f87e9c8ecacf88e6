//! `rackctl netbox`: nodes and addresses from NetBox, and what is written back to it.

use super::{
    output::{Context, note, print, settled},
    progress::Board,
    site::coloured,
    table::{plain, table_of},
};
use anyhow::Result;
use console::Style;
use rackd_model::{Label, Name};
use rackd_protocol::api::{
    NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey, NetBoxField, NetBoxPlan, NetBoxSync,
    NetBoxWriteBack,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Declare nodes from the devices and VMs that the site's filter selects, all or none
    #[command(after_help = "Examples:
  rackctl netbox sync --dry-run
  rackctl netbox sync --prune --allocate admin")]
    Sync {
        /// Also remove the nodes whose machines are no longer selected
        #[arg(long)]
        prune: bool,
        /// Also take nodes that were declared or accepted by other commands
        #[arg(long)]
        take_over: bool,
        /// Give machines with no address to boot with one from this subnet's prefix
        #[arg(long, value_name = "SUBNET")]
        allocate: Vec<Name>,
        #[command(flatten)]
        review: Review,
    },
    /// Record nodes' serial numbers, MACs or status in NetBox
    #[command(after_help = "Example:\n  rackctl netbox write-back serial macs status")]
    WriteBack {
        /// serial, macs or status
        #[arg(required = true, value_name = "WHAT")]
        fields: Vec<NetBoxField>,
        #[command(flatten)]
        review: Review,
    },
    /// Record a free address in NetBox and print it; the same name gets the same again
    #[command(after_help = "Example:
  rackctl node set web-1 --ip $(rackctl netbox allocate web-1 --subnet admin)")]
    Allocate(Key),
    /// Delete an allocated address from NetBox, unless it is in use
    #[command(after_help = "Example:\n  rackctl netbox release web-1 --subnet admin")]
    Release(Key),
    /// List the addresses that `netbox allocate` has recorded
    #[command(after_help = "Example:\n  rackctl netbox addresses")]
    Addresses,
}

#[derive(clap::Args)]
pub(crate) struct Review {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead only if the plan is still the one that a dry run showed
    #[arg(long, value_name = "ID")]
    if_plan: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Key {
    /// What the address is for, usually a node
    name: Label,
    /// The subnet whose prefix it is from
    #[arg(long)]
    subnet: Name,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Sync {
                prune,
                take_over,
                allocate,
                review,
            } => review.run(context, "apply this plan", |dry_run, if_plan| {
                let request = NetBoxSync {
                    dry_run,
                    if_plan,
                    prune,
                    take_over,
                    allocate: allocate.clone(),
                };
                let busy = Board::quiet("Asking NetBox");
                let changed = client.netbox_sync(&request)?;
                drop(busy);
                Ok(settled(changed))
            }),
            Self::WriteBack { fields, review } => {
                review.run(context, "write this to NetBox", |dry_run, if_plan| {
                    let _busy = Board::quiet("Asking NetBox");
                    Ok(client.netbox_write_back(&NetBoxWriteBack {
                        fields: fields.clone(),
                        dry_run,
                        if_plan,
                    })?)
                })
            }
            Self::Allocate(Key { name, subnet }) => {
                let address = client.netbox_allocate(&NetBoxAddressKey { subnet, name })?;
                context.show(&address, |it| it.ip.to_string())
            }
            Self::Release(Key { name, subnet }) => {
                let gone = client.netbox_release(&NetBoxAddressKey { subnet, name })?;
                if gone.is_empty() {
                    note("NetBox has no such address.");
                }
                let line = |it: &NetBoxAddress| format!("Released {}.\n", it.ip);
                context.show(&gone[..], |gone| gone.iter().map(line).collect())
            }
            Self::Addresses => {
                let all = client.netbox_addresses(&NetBoxAddressFilter::default())?;
                context.show(&all[..], addresses)
            }
        }
    }
}

impl Review {
    /// `ask` takes `dry_run` and `if_plan`.
    fn run(
        self,
        context: &Context,
        action: &str,
        ask: impl Fn(bool, Option<String>) -> Result<NetBoxPlan>,
    ) -> Result<()> {
        let only_plans = self.dry_run || !context.yes;
        let first = ask(only_plans, self.if_plan)?;
        let text = |it: &NetBoxPlan| described(it, Style::new());
        if first.plan.changes.is_empty() {
            return context.show(&first, text);
        }
        if self.dry_run {
            context.show(&first, text)?;
            note(format_args!(
                "To apply just this, give --if-plan {}.",
                first.id
            ));
            return Ok(());
        }
        if !only_plans {
            return context.show(&first, |it| text(it) + "Applied.");
        }
        match context.json {
            true => note(described(&first, Style::new().for_stderr()).trim_end()),
            false => print(&text(&first)).map(drop)?,
        }
        context.confirm(action)?;
        context.show(&ask(false, Some(first.id))?, |_| "Applied.".to_owned())
    }
}

fn described(shown: &NetBoxPlan, style: Style) -> String {
    let left_out = shown.left_out.iter();
    let lines: String = left_out
        .map(|it| "left out: ".to_owned() + &plain(it) + "\n")
        .collect();
    lines + &coloured(&shown.plan, style)
}

fn addresses(all: &[NetBoxAddress]) -> String {
    table_of! { for address in all;
        "SUBNET" => address.subnet,
        "NAME" => address.name,
        "IP" => address.ip,
    }
}
