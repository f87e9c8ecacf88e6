//! The rules of the commands that an operator can give to the region and to a
//! rack alike. No I/O: each role brings its own state, and stores the result.

pub mod claims;
pub mod deploy;
pub mod grants;
pub mod inspect;
pub mod versions;

mod error;
mod own_config;
mod redeploy;

pub use error::{DeployError, Error};
pub(crate) use error::{Difference, DiskError};

use rackd_model::{Node, Problem};

/// Refuses a name or an address for any number of nodes but one.
pub fn check_single(count: usize) -> Result<(), Error> {
    match count {
        1 => Ok(()),
        _ => Err(Error::NotOneNode),
    }
}

/// What is wrong with `node`, given the others that have its name and its address.
pub fn clashes(node: &Node, namesake: Option<&Node>, holder: Option<&Node>) -> Vec<Problem> {
    let (name, mut problems) = (node.name.as_str(), Vec::new());
    if let Some(other) = namesake.filter(|other| other.id != node.id) {
        let mac = other.spec.mac;
        problems.push(Problem::new(
            &["node", name, "name"],
            format!("the name {name} belongs to the node with the MAC {mac}"),
            "choose another, or rename that node",
        ));
    }
    if let Some((ip, other)) = (node.reserved_ip()).zip(holder.filter(|other| other.id != node.id))
    {
        let (message, fix) = other.old_ip_refusal(ip).unwrap_or((
            format!("{ip} belongs to {}", other.name),
            "choose a free address".to_owned(),
        ));
        problems.push(Problem::new(&["node", name, "ip"], message, fix));
    }
    problems
}
