//! `rackctl node set`.
//!
//! Beside a NODE, `--role`, `--tag` and `--rack` are new values. Without one
//! they select, and `--set-role`, `--add-tag` and `--set-rack` give the values.

use super::{
    failure::Usage,
    output::settled,
    select::{Among, Chosen, Selectors, selection},
};
use crate::{
    api::{NodeView, SetNodes},
    client::{Client, NodeRef},
    model::{DiskHints, Label, Name},
};
use anyhow::{Result, bail, ensure};
use std::{mem::take, net::Ipv4Addr};

#[derive(clap::Args)]
#[command(after_help = "\
Beside a NODE, --role, --tag and --rack are new values. Without a NODE they select.
--set-role, --add-tag and --set-rack are new values either way.

Examples:
  rackctl node set web-1 --role worker --tag stage=prod
  rackctl node set 52:54:00:12:00:01 --name web-1 --ip 10.12.0.11
  rackctl node set --role worker --profile live
  rackctl node set --tag spare --set-role worker --remove-tag spare")]
pub struct Args {
    /// A node's name, or any of its MACs
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeRef>,
    /// The new role; without a NODE, select by role
    #[arg(long)]
    role: Option<Name>,
    /// A tag to add; without a NODE, select by tag
    #[arg(long)]
    tag: Vec<String>,
    /// The new rack; without a NODE, select by rack
    #[arg(long)]
    rack: Option<Name>,
    /// Select every accepted node
    #[arg(long)]
    all: bool,
    /// The new name, for one node
    #[arg(long)]
    name: Option<Label>,
    /// The new fixed address, for one node
    #[arg(long)]
    ip: Option<Ipv4Addr>,
    /// The new zone
    #[arg(long)]
    zone: Option<Name>,
    /// What `node deploy` uses when given no profile
    #[arg(long)]
    profile: Option<Name>,
    /// Whether it starts from the signed shim, whatever its subnet says
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    secure_boot: Option<bool>,
    /// Whether deploy, release and delete are refused
    #[arg(long, value_name = "true|false", hide_possible_values = true, num_args = 0..=1, default_missing_value = "true")]
    protected: Option<bool>,
    /// The serial number of the disk to install on
    #[arg(long, value_name = "SERIAL")]
    disk_serial: Option<String>,
    /// The new role
    #[arg(long, value_name = "ROLE")]
    set_role: Option<Name>,
    /// The new rack
    #[arg(long, value_name = "RACK")]
    set_rack: Option<Name>,
    /// A tag to add
    #[arg(long, value_name = "TAG")]
    add_tag: Vec<String>,
    /// A tag to remove
    #[arg(long, value_name = "TAG")]
    remove_tag: Vec<String>,
    /// A value to clear
    #[arg(long, value_name = "KEY", value_parser = ["ip", "rack", "role", "zone", "profile", "secure_boot", "protected", "disk"])]
    unset: Vec<String>,
    /// Drop the inventory, so that a replaced board can enlist as this node
    #[arg(long)]
    forget_hardware: bool,
}

impl Args {
    pub fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let (chosen, mut request) = self.split()?;
        request.nodes = selection(&chosen.refs(client, Among::Accepted)?).nodes;
        let changed = client.set(&request)?;
        match request.protected {
            Some(true) => super::life::acknowledged_by_owners(changed, "protection"),
            _ => Ok(settled(changed)),
        }
    }

    /// Tells the flags that select from those that change.
    fn split(self) -> Result<(Chosen, SetNodes)> {
        let mut selectors = Selectors {
            role: self.role,
            tags: self.tag,
            rack: self.rack,
            all: self.all,
        };
        let mut request = SetNodes {
            nodes: Vec::new(),
            name: self.name,
            ip: self.ip,
            rack: self.set_rack,
            role: self.set_role,
            zone: self.zone,
            profile: self.profile,
            secure_boot: self.secure_boot,
            protected: self.protected,
            disk: self.disk_serial.map(|serial| DiskHints {
                serial: Some(serial),
                ..DiskHints::default()
            }),
            add_tags: self.add_tag.into_iter().collect(),
            remove_tags: self.remove_tag.into_iter().collect(),
            unset: self.unset.into_iter().collect(),
            forget_hardware: self.forget_hardware,
        };
        if !self.nodes.is_empty() {
            merge("role", &mut request.role, selectors.role.take())?;
            merge("rack", &mut request.rack, selectors.rack.take())?;
            request.add_tags.extend(take(&mut selectors.tags));
        } else if selectors.all && selectors.narrow() {
            bail!(Usage::new(
                "beside --all, --role, --tag and --rack could select or change: to select, \
                 leave out --all; to change, use --set-role, --add-tag or --set-rack"
            ));
        }
        let unchanged = serde_json::to_value(SetNodes::default())?;
        if serde_json::to_value(&request)? == unchanged {
            bail!(Usage::new(if selectors.narrow() {
                "nothing to change: without a NODE, --role, --tag and --rack select; \
                 name a node, or add a value such as --set-role, --add-tag or --set-rack"
            } else {
                "nothing to change: add a value such as --name, --role or --tag"
            }));
        }
        let nodes = self.nodes;
        Ok((Chosen { nodes, selectors }, request))
    }
}

fn merge(key: &str, value: &mut Option<Name>, other: Option<Name>) -> Result<()> {
    ensure!(
        value.is_none() || other.is_none(),
        Usage::new(format!(
            "beside a NODE, --{key} and --set-{key} are both the new {key}: keep one"
        ))
    );
    *value = value.take().or(other);
    Ok(())
}
