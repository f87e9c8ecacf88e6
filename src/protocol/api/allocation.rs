//! Setting nodes aside for one owner.

use rackd_model::{Name, Node, Where, limits, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whom a node is set aside for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub owner: Name,
    /// The `key` of the request that took it.
    pub key: Option<Name>,
}

impl Allocation {
    pub fn of(node: &Node) -> Option<Self> {
        Some(Self {
            owner: node.allocated_to()?.clone(),
            key: node.allocation_key().cloned(),
        })
    }
}

/// Nodes to take for one owner, all or none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Allocate {
    /// Who takes them. A request to deploy them must name it.
    pub owner: Name,
    /// How many. By default all of `nodes`, or else one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::ALLOCATION_NODES))]
    pub count: Option<usize>,
    /// Makes the request safe to repeat: until they are released, the same request gets
    /// the same nodes. Any other with this key is a conflict, whoever its owner is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Name>,
    /// Choose only among these, by name or MAC. They may also be `declared`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Choose only among those that meet all of these.
    #[serde(default, rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Where>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
    /// Change nothing, and answer with the nodes that it would take.
    #[serde(default)]
    pub dry_run: bool,
}

impl Allocate {
    /// For any one ready node.
    pub fn new(owner: Name) -> Self {
        Self {
            owner,
            count: None,
            key: None,
            nodes: Vec::new(),
            conditions: Vec::new(),
            spread: None,
            dry_run: false,
        }
    }
}

word_enum!(
    /// What the nodes are spread over, as evenly as the free ones allow.
    Spread, "a thing to spread over" {
    Zone = "zone",
    Rack = "rack",
});
