//! `rackctl node set`.

use super::{
    failure::Usage,
    output::settled,
    select::{Among, Chosen, Selectors},
};
use anyhow::{Result, bail, ensure};
use rackd_client::{Client, NodeRef};
use rackd_model::{Digest, DiskHints, Identity, Label, Name, PowerKeys, Var, Where};
use rackd_protocol::api::{NodeView, SetNodes};
use serde_json::{Value, json};
use std::net::Ipv4Addr;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node set web-1 --role worker --tag stage=prod
  rackctl node set 52:54:00:12:00:01 --name web-1 --ip 10.12.0.11
  rackctl node set web-1 --power driver=ipmi --power user=admin --power password.secret=bmc
  rackctl node set --where role=worker --profile live
  rackctl node set --where tag=spare --role worker --remove-tag spare")]
pub(crate) struct Args {
    /// A node's name, or any of its MACs
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeRef>,
    /// Select by hardware and fields, like role=worker or 'memory>=256GiB'; repeat to ask for several
    #[arg(long = "where", value_name = "EXPR", conflicts_with = "nodes")]
    conditions: Vec<Where>,
    /// Select every accepted node
    #[arg(long, conflicts_with = "nodes")]
    all: bool,
    /// Go on only if the one NODE still has this version, from `node show --json`
    #[arg(long, value_name = "VERSION", requires = "nodes", value_parser = super::select::version)]
    if_version: Option<String>,
    /// The new role
    #[arg(long, visible_alias = "set-role")]
    role: Option<Name>,
    /// A tag to add
    #[arg(long, visible_alias = "add-tag")]
    tag: Vec<String>,
    /// The new rack
    #[arg(long, visible_alias = "set-rack")]
    rack: Option<Name>,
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
    /// What its machine must show, whatever its role and subnet say
    #[arg(long, value_name = "auto|tpm|mac")]
    identity: Option<Identity>,
    /// The SHA-256 of its TPM's ECC endorsement key
    #[arg(long, value_name = "HEX", requires = "nodes")]
    tpm: Option<Digest>,
    /// Whether deploy, release and delete are refused
    #[arg(long, value_name = "true|false", hide_possible_values = true, num_args = 0..=1, default_missing_value = "true")]
    protected: Option<bool>,
    /// The serial number of the disk to install on
    #[arg(long, value_name = "SERIAL")]
    disk_serial: Option<String>,
    /// Kernel arguments, which follow its profile's and its role's
    #[arg(long, value_name = "ARGUMENTS")]
    cmdline: Option<String>,
    /// One line for people to read
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A value for templates, as node.vars.NAME; a whole number, true and false are not text
    #[arg(long, value_name = "NAME=VALUE", value_parser = var)]
    var: Vec<(String, Var)>,
    /// A value for templates to remove
    #[arg(long, value_name = "NAME")]
    remove_var: Vec<String>,
    /// How its disks are laid out, by the name of a [layout] in the site
    #[arg(long, conflicts_with = "disk_serial")]
    layout: Option<Name>,
    /// A key of its power, like address=10.12.8.11 or password.secret=NAME; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    power: Vec<String>,
    /// Vouch for the BMC address that the machine last reported
    #[arg(long)]
    accept_bmc: bool,
    /// Have the agent make the BMC's user again, with a new password, when it next runs
    #[arg(long)]
    remake_bmc_user: bool,
    /// A tag to remove
    #[arg(long, value_name = "TAG")]
    remove_tag: Vec<String>,
    /// A value to clear
    #[arg(long, value_name = "KEY", value_parser = SetNodes::UNSETTABLE)]
    unset: Vec<String>,
    /// Drop the inventory, so that a replaced board can enlist as this node
    #[arg(long)]
    forget_hardware: bool,
}

impl Args {
    pub(crate) fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let (chosen, mut request) = self.split()?;
        let among = match request.forget_hardware {
            true => Among::Unprotected,
            false if request.accept_bmc => Among::ReportingBmc,
            false => Among::Accepted,
        };
        let selection = chosen.selection(client, among)?;
        (request.nodes, request.if_version) = (selection.nodes, selection.if_version);
        let changed = client.set(&request)?;
        match request.protected {
            Some(true) => super::life::acknowledged_by_owners(changed, "protection"),
            _ => Ok(settled(changed)),
        }
    }

    fn split(self) -> Result<(Chosen, SetNodes)> {
        let selectors = Selectors {
            conditions: self.conditions,
            all: self.all,
            ..Selectors::default()
        };
        let request = SetNodes {
            name: self.name,
            ip: self.ip,
            rack: self.rack,
            role: self.role,
            zone: self.zone,
            profile: self.profile,
            secure_boot: self.secure_boot,
            identity: self.identity,
            tpm: self.tpm,
            protected: self.protected,
            disk: self.disk_serial.map(|serial| DiskHints {
                serial: Some(serial),
                ..DiskHints::default()
            }),
            cmdline: self.cmdline,
            description: self.description,
            vars: self.var.into_iter().collect(),
            remove_vars: self.remove_var.into_iter().collect(),
            layout: self.layout,
            power: power(&self.power)?,
            accept_bmc: self.accept_bmc,
            remake_bmc_user: self.remake_bmc_user,
            add_tags: self.tag.into_iter().collect(),
            remove_tags: self.remove_tag.into_iter().collect(),
            unset: self.unset.into_iter().collect(),
            forget_hardware: self.forget_hardware,
            ..SetNodes::default()
        };
        let named = !self.nodes.is_empty();
        ensure!(
            named || selectors.all || selectors.narrow(),
            Usage::new("name a node, or select some with --where role=ROLE, or with --all")
        );
        ensure!(
            named || (request.protected != Some(false) && !request.unset.contains("protected")),
            Usage::new("a selector cannot lift protection: name each node")
        );
        ensure!(
            serde_json::to_value(&request)? != serde_json::to_value(SetNodes::default())?,
            Usage::new("nothing to change: add a value such as --name, --role or --tag")
        );
        let chosen = Chosen {
            nodes: self.nodes,
            selectors,
            if_version: self.if_version,
        };
        Ok((chosen, request))
    }
}

/// No message quotes a value, since one may be a password that was typed by mistake.
fn power(pairs: &[String]) -> Result<Option<PowerKeys>, Usage> {
    const SECRETS: [&str; 3] = ["password", "token", "certificate"];
    let mut keys = None::<PowerKeys>;
    let mut table = serde_json::Map::new();
    for pair in pairs {
        let like = || Usage::new("write --power like address=10.12.8.11");
        let (key, text) = pair.split_once('=').ok_or_else(like)?;
        if SECRETS.contains(&key) {
            return Err(Usage::new(format!(
                "--power takes no {key}: store it with `rackctl secret set NAME`, and write \
                 {key}.secret=NAME"
            )));
        }
        let (key, readings) = match key.strip_suffix(".secret") {
            Some(key) => (key, vec![json!({ "secret": text })]),
            None => (
                key,
                Vec::from_iter([json!(text)].into_iter().chain(text.parse::<Value>())),
            ),
        };
        let shown = rackd_model::printable(key, 40);
        if table.contains_key(key) {
            return Err(Usage::new(format!("--power has {shown} twice")));
        }
        keys = readings.into_iter().find_map(|value| {
            table.insert(key.to_owned(), value);
            serde_json::from_value(Value::Object(table.clone())).ok()
        });
        if keys.is_none() {
            let is_key = serde_json::from_value::<PowerKeys>(json!({ key: null })).is_ok();
            return Err(Usage::new(match is_key {
                false => format!("power has no key {shown}; `man rackd-site.toml` lists them"),
                true => format!(
                    "power.{shown} cannot have that value; give --power once for each key, with a \
                     value from `man rackd-site.toml`"
                ),
            }));
        }
    }
    Ok(keys)
}

pub(super) fn var(text: &str) -> Result<(String, Var)> {
    let Some((name, value)) = text.split_once('=') else {
        bail!("write it like hugepages=64");
    };
    Ok((name.to_owned(), Var::typed(value)))
}
