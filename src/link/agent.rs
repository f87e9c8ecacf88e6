//! What the agent and its rack say to each other: JSON over plain HTTP.
//!
//! A refusal is a 4xx or 5xx status with one sentence of plain text, for the
//! console. The agent retries after a 5xx and after a broken connection.

use crate::model::{Inventory, Label, Mac, Name, State};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The kernel argument that holds the rack's URL, without a trailing slash.
pub const URL_ARGUMENT: &str = "rackd.url";
/// The kernel argument that holds the boot NIC's MAC.
pub const MAC_ARGUMENT: &str = "rackd.mac";

/// POST an [`Enlistment`]; the answer is [`Orders`], sent once it is durable.
pub const ENLIST_PATH: &str = "/rackd/agent/v1/enlist";
/// POST a [`Poll`]; the answer is [`Orders`].
pub const ORDERS_PATH: &str = "/rackd/agent/v1/orders";

/// How long the rack holds a poll that it has nothing new for.
pub const POLL_HOLD: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enlistment {
    /// The NIC that the machine booted from.
    pub mac: Mac,
    pub inventory: Inventory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub mac: Mac,
    /// What the agent was last told. The rack answers as soon as that is outdated.
    pub last: Orders,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub rack: Name,
    /// Absent, like `state`, once the node has been deleted.
    pub name: Option<Label>,
    pub state: Option<State>,
    /// One sentence for the console.
    pub message: String,
    pub order: Order,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Order {
    Wait,
    /// Send the inventory again.
    Enlist,
    Reboot,
    /// An order from a newer rack. The agent says so, and waits.
    #[serde(other)]
    Unknown,
}
