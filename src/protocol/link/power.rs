//! An operator's order for the power of nodes, or for their VMs.

use crate::api::{Error, PowerReport, SetPower, Switch};
use itertools::Itertools;
use rackd_model::{Node, Refusal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Status,
    Switch { action: Switch, network: bool },
    Compose,
    Decompose,
}

impl TryFrom<&SetPower> for Order {
    type Error = Error;

    fn try_from(request: &SetPower) -> Result<Self, Error> {
        let (action, network) = (request.action, request.network);
        if network && action == Switch::Off {
            return Err(Error::invalid("network goes with on or cycle, not off"));
        }
        Ok(Self::Switch { action, network })
    }
}

impl Order {
    /// The nodes that `names` mean, each once. If the order does not fit one
    /// of them, it is given for none.
    pub fn select(
        self,
        names: &[String],
        find: impl Fn(&str) -> Result<Node, Error>,
    ) -> Result<Vec<Node>, Error> {
        if names.len() > PowerReport::NODES {
            let message = format!("name at most {} nodes in one request", PowerReport::NODES);
            return Err(Error::new(crate::api::Code::TooLarge, message));
        }
        let found = names.iter().map(|name| find(name));
        let nodes = found.process_results(|all| all.unique_by(|it| it.id).collect_vec())?;
        for node in &nodes {
            self.fits(node)?;
        }
        Ok(nodes)
    }

    pub fn fits(self, node: &Node) -> Result<(), Refusal> {
        if self == Self::Decompose {
            node.check_unprotected()?;
        }
        if self == Self::Decompose && node.in_service() {
            return Err(Refusal::VmInService(node.name.clone(), node.state));
        }
        Ok(())
    }
}
