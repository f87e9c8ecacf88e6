//! The region's side of what machines tell of their hardware and their BMCs.

use super::store::{Error, Tx, tables};
use rackd_model::{BmcAddress, BmcUser, FactKind, Node, Site};
use rackd_protocol::api::{self, SetNodes};

/// IPMI has room for no more.
const PASSWORD_BYTES: usize = 20;

/// Stores the password that a fact brings, and drops the one that it replaces. False if
/// the fact must be ignored: naming a secret must not earn a rack that secret.
pub(crate) fn keep_passwords(
    tx: &mut Tx<'_>,
    (before, node): (&Node, &Node),
    what: &FactKind,
) -> Result<bool, Error> {
    match what {
        FactKind::BmcPassword { id, password } => {
            let name = BmcUser::secret(*id);
            if password.expose().len() > PASSWORD_BYTES || !tx.secrets([&name])?.is_empty() {
                return Ok(false);
            }
            // It reaches the racks with its node, so the catalog stays as it is.
            let sealed = tx.seal(name.clone(), password)?;
            tx.put(tables::SECRETS, name.as_str(), &sealed)?;
            tx.event("secret.set", None, format!("secret {name} set"))?;
        }
        FactKind::BmcUser { failure, .. } => match failure {
            Some(cause) => {
                let message = format!("{}: its BMC's user could not be made: {cause}", node.name);
                tx.node_event("node.warning", node, message)?;
            }
            None => {
                let message = format!("the BMC of {} has a user of its own", node.name);
                tx.node_event("node.changed", node, message)?;
            }
        },
        _ => return Ok(true),
    }
    let passwords = |it: &Node| Vec::from_iter(it.bmc_user.iter().flat_map(|it| it.passwords()));
    let kept = passwords(node);
    for old in passwords(before).iter().filter(|it| !kept.contains(it)) {
        tx.delete(tables::SECRETS, BmcUser::secret(*old).as_str())?;
    }
    Ok(true)
}

/// Tells what an enlistment has changed in an accepted node.
pub(crate) fn tell_changes(tx: &mut Tx<'_>, before: &Node, node: &Node) -> Result<(), Error> {
    let (mut changes, told) = (node.hardware_changes(), before.hardware_changes());
    changes.retain(|change| !told.contains(change));
    if let (Some(was), Some(now)) = (node.bmc_address, node.reported_bmc())
        && was.ip != now
        && before.reported_bmc() != Some(now)
    {
        changes.push(format!("its BMC was at {}, and is at {now}", was.ip));
    }
    if changes.is_empty() {
        return Ok(());
    }
    let message = format!("{} has changed: {}", node.name, changes.join("; "));
    tx.node_event("node.warning", node, message)
}

/// For a restored region. Only an operator can vouch for the address again.
pub(crate) fn take_back(node: &mut Node, theirs: &Node) {
    let unconfirmed = |it: BmcAddress| BmcAddress {
        confirmed: false,
        ..it
    };
    node.bmc_address = node.bmc_address.or(theirs.bmc_address.map(unconfirmed));
}

/// The part of `node set` that concerns power.
pub(crate) fn set_power(site: &Site, node: &mut Node, set: &SetNodes) -> Result<(), api::Error> {
    let name = node.name.clone();
    if let Some(new) = &set.power {
        let old = node.spec.power.take().unwrap_or_default();
        node.spec.power = Some(Box::new(new.over(&old)));
    }
    let keys = site.power_keys(&node.spec).unwrap_or_default();
    let has_address = set.power.as_ref().is_some_and(|it| it.address.is_some());
    if has_address && keys.is_for_bmc() && set.nodes.len() > 1 {
        let message = "a BMC's address is for a single node; name one";
        return Err(api::Error::invalid(message));
    }
    if set.accept_bmc && node.accept_bmc().is_none() {
        let message =
            format!("{name} has reported no BMC with an address; boot it from the network first");
        return Err(api::Error::conflict(message));
    }
    if set.remake_bmc_user {
        if keys.make_user != Some(true) {
            let message = format!("{name} has no make_user = true in its power, or its role's");
            return Err(api::Error::conflict(message));
        }
        if let Some(user) = &mut node.bmc_user {
            (user.settled, user.failure) = (false, None);
        }
    }
    Ok(())
}

/// What the event of a command adds.
pub(crate) fn told(before: &Node, node: &Node) -> String {
    let mut told = String::new();
    let is_settled = |it: &Node| it.bmc_user.as_ref().map(|it| it.settled);
    if let Some(BmcAddress { ip, .. }) = node.bmc_address
        && (before.bmc_address, before.is_accepted()) != (node.bmc_address, node.is_accepted())
    {
        told += &format!("; its BMC is at {ip}");
    }
    if (is_settled(before), is_settled(node)) == (Some(true), Some(false)) {
        told += "; its BMC's user is to be made again";
    }
    if before.hardware_before.is_some() && node.hardware_before.is_none() {
        told += "; the changes in its hardware are cleared";
    }
    told
}
