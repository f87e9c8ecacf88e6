//! What a change to the site would break for the nodes that it does not name.

use crate::{Name, Problem};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Break<'a> {
    Subnet(&'a Name),
    Gateway(&'a Name),
    Rack(&'a Name),
    Plane(&'a Name),
    /// A role, and what is wrong with one of its planes on the node.
    RolePlane(&'a Name, String),
    Profile(&'a Name),
    Layout(&'a Name),
    /// What is then wrong with the nodes.
    Other(String),
}

impl Break<'_> {
    pub(super) fn problem(&self, nodes: &str) -> Problem {
        let fix = "or first change, release or delete those nodes";
        match self {
            Self::Subnet(name) => Problem::new(
                &["subnet", name.as_str(), "cidr"],
                format!("subnet {name} is still needed for the address of {nodes}"),
                format!("keep the subnet as it is, {fix}"),
            ),
            Self::Gateway(name) => Problem::new(
                &["subnet", name.as_str(), "gateway"],
                format!("the gateway's address is in use by {nodes}"),
                format!("correct the gateway, {fix}"),
            ),
            Self::Plane(name) => Problem::new(
                &["subnet", name.as_str()],
                format!("this would break the plane nic.{name} of {nodes}"),
                format!("keep the subnets as they are, {fix}"),
            ),
            Self::RolePlane(role, cause) => Problem::new(
                &["role", role.as_str(), "nic"],
                format!("the role's planes do not fit {nodes}: {cause}"),
                format!("change the planes, {fix}"),
            ),
            Self::Rack(name) => Problem::new(
                &["subnet", name.as_str(), "rack"],
                format!("this contradicts the rack that is set on {nodes}"),
                format!("keep the subnet's rack, {fix}"),
            ),
            Self::Other(cause) => Problem::new(
                &[],
                format!("this would break {nodes}: {cause}"),
                format!("leave it as it is, {fix}"),
            ),
            Self::Layout(name) => Problem::new(
                &["layout", name.as_str()],
                format!("layout {name} is still needed by {nodes}"),
                format!("keep the layout, {fix}"),
            ),
            Self::Profile(name) => Problem::new(
                &["profile", name.as_str()],
                format!("profile {name} is still needed by {nodes}"),
                format!("keep the profile, {fix}"),
            ),
        }
    }
}
