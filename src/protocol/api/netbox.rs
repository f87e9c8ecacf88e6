//! Nodes and addresses from NetBox, and what is written back to it.

use rackd_model::{Label, Name, plan::Plan, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{net::Ipv4Addr, time::Duration};

/// Makes the nodes match the machines that NetBox's filter selects.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetBoxSync {
    /// Change nothing, here or in NetBox.
    pub dry_run: bool,
    /// Refuse unless the plan still has this `id`.
    pub if_plan: Option<String>,
    /// Remove the nodes whose machines are no longer selected.
    pub prune: bool,
    /// Also take nodes that were declared or accepted in another way, but not by a site file.
    pub take_over: bool,
    /// Subnets from which a machine with no address to boot with is given one.
    pub allocate: Vec<Name>,
}

word_enum!(
    /// Something that rackd knows of a node, and can record in NetBox.
    NetBoxField, "something to write back" {
    Serial = "serial",
    Macs = "macs" | "mac",
    Status = "status",
});

/// Records in NetBox what rackd knows of the machines that the filter selects.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetBoxWriteBack {
    pub fields: Vec<NetBoxField>,
    /// Change nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Refuse unless the plan still has this `id`.
    pub if_plan: Option<String>,
}

/// What a sync changes here, or a write-back in NetBox.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetBoxPlan {
    /// For `if_plan`. It is another as soon as the changes are.
    pub id: String,
    pub plan: Plan,
    /// Each selected machine that is passed over, and why.
    pub left_out: Vec<String>,
}

impl NetBoxPlan {
    /// The region starts no request to NetBox later than this after it was called.
    pub const WITHIN: Duration = Duration::from_secs(1800);
}

/// Names one address from NetBox.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetBoxAddressKey {
    /// A subnet of the site, whose `cidr` is a prefix in NetBox.
    pub subnet: Name,
    /// What the address is for, usually a node's name. That node need not exist.
    pub name: Label,
}

/// An address that NetBox has on record for rackd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NetBoxAddress {
    pub subnet: Name,
    pub name: Label,
    pub ip: Ipv4Addr,
    /// NetBox's id of the record.
    pub netbox_id: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetBoxAddressFilter {
    /// Only those in this subnet.
    pub subnet: Option<Name>,
    /// Only those for this name.
    pub name: Option<Label>,
}
