//! How the agent comes to make the BMC's user, after the order to do so.

use rackd_model::{Id, Mac, Privilege, Secret};
use serde::{Deserialize, Serialize};

/// POST the boot NIC's [`Mac`]; the answer is a [`BmcLogin`], sent once it is durable.
/// Each request gets another password.
pub const BMC_LOGIN_PATH: &str = "/rackd/agent/v2/bmc-login";
/// POST a [`BmcOutcome`]; the answer is `Orders`.
pub const BMC_OUTCOME_PATH: &str = "/rackd/agent/v2/bmc-outcome";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BmcLogin {
    pub id: Id,
    pub password: Secret,
    pub privilege: Privilege,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BmcOutcome {
    pub mac: Mac,
    /// The login's.
    pub id: Id,
    pub failure: Option<String>,
}
