//! How a node's BMC is reached.

use rackd_model::{Control, Name, Node, Site};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The address and the login that its rack uses for a node's BMC.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BmcView {
    /// Null while the BMC cannot be used.
    pub address: Option<String>,
    /// The address is left to the machine's report.
    pub reported: bool,
    pub user: Option<String>,
    /// The name of the secret with that user's password.
    pub secret: Option<Name>,
    /// What is amiss, with the fix. Only `doctor` tells that two nodes report one address.
    pub warning: Option<String>,
}

impl BmcView {
    /// `None` unless its driver is one for a BMC.
    pub(super) fn of(node: &Node, site: &Site) -> Option<Self> {
        let keys = site.power_keys(&node.spec).filter(|it| it.is_for_bmc())?;
        let (mut view, mut fault) = (Self::default(), node.bmc_user_failure());
        match site.control_of(node) {
            Ok(Control::Redfish { server, login, .. }) => {
                view.address = Some(server.address.to_string());
                (view.user, view.secret) = login.unzip();
            }
            Ok(Control::Ipmi {
                address,
                user,
                password,
                ..
            }) => {
                view.address = Some(address.to_string());
                (view.user, view.secret) = (Some(user), Some(password));
            }
            Ok(_) => {}
            Err(error) => fault = Some(error),
        }
        (view.reported, view.warning) = (keys.finds_address(), fault.map(|it| it.to_string()));
        Some(view)
    }
}
