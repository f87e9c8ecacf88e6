//! A rack is given no job of which it would drop a part.

use super::store::{Error, Tx, tables};
use rackd_command::{DeployError, deploy::refusal};
use rackd_model::{Name, Node, Site};
use rackd_protocol::{api, link::rack::Poll};

fn key(rack: &Name) -> String {
    format!("{rack}/own_config")
}

/// It is stored, since a rack that is away is given deployments too.
pub(crate) fn note(tx: &Tx<'_>, rack: &Name, poll: Poll) -> Result<(), Error> {
    tx.put(tables::APPLIED, &key(rack), &u64::from(poll.own_config))
}

/// For a node that has just been given its deployment.
pub(crate) fn check(tx: &Tx<'_>, site: &Site, node: &Node) -> Result<(), api::Error> {
    let has_steps = node.due_steps(site).is_some() || site.install_steps(node).next().is_some();
    if !has_steps && node.deployment.iter().all(|it| it.own.is_empty()) {
        return Ok(());
    }
    let old = of(tx, site, node)?;
    old.map_or(Ok(()), |rack| {
        Err(refusal(node, DeployError::OldRack(rack)).into())
    })
}

/// An old rack that serves the node, if one does.
pub(crate) fn of(tx: &Tx<'_>, site: &Site, node: &Node) -> Result<Option<Name>, Error> {
    for rack in node.rack.iter().chain(site.peer_of(node)) {
        if is_old(tx, rack)? {
            return Ok(Some(rack.clone()));
        }
    }
    Ok(None)
}

/// For a node that its rack is about to start from the network.
pub(crate) fn check_boot(tx: &Tx<'_>, site: &Site, node: &Node) -> Result<(), api::Error> {
    if site.network_boot(&node.spec).is_none() {
        return Ok(());
    }
    for rack in site.rack_of(node).into_iter().chain(site.peer_of(node)) {
        if is_old(tx, rack)? {
            let name = &node.name;
            return Err(api::Error::conflict(format!(
                "{name}: rack {rack} is too old for power.boot; upgrade it"
            )));
        }
    }
    Ok(())
}

/// Whether it has joined, and runs the first release.
fn is_old(tx: &Tx<'_>, rack: &Name) -> Result<bool, Error> {
    let joined = tx.get(tables::RACKS, rack.as_str())?.is_some();
    Ok(joined && tx.get(tables::APPLIED, &key(rack))? != Some(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{RackRecord, Store};
    use rackd_model::{Deployment, Id, ImageChoice, Profile, Time, Var};

    #[test]
    fn a_rack_gets_vars_and_media_only_once_it_has_said_that_it_knows_them() {
        let (folder, rack) = (tempfile::tempdir().unwrap(), Name::fixed("dc0"));
        let mut node = crate::test_node("a", 1, |spec| spec.rack = Some(rack.clone()));
        let profile = Profile::new(ImageChoice::One(rack.clone()));
        let mut made = Deployment::new(Id::random(), Time(0), rack.clone(), profile, Vec::new());
        made.own.vars.insert("a".to_owned(), Var::Flag(true));
        node.deployment = Some(Box::new(made));
        let power = serde_json::json!({ "driver": "redfish", "boot": "media" });
        node.spec.power = serde_json::from_value(power).unwrap();
        let work = |tx: &mut Tx<'_>| {
            let record = RackRecord {
                name: rack.clone(),
                joined: tx.now,
                certificate: None,
                expires: None,
                last_seen: None,
                version: None,
            };
            tx.put(tables::RACKS, "dc0", &record)?;
            assert!(check(tx, &Site::default(), &node).is_err());
            for own_config in [true, false] {
                let poll = Poll {
                    own_config,
                    ..Poll::first(Id::random())
                };
                note(tx, &rack, poll)?;
                assert_eq!(check(tx, &Site::default(), &node).is_ok(), own_config);
                assert_eq!(check_boot(tx, &Site::default(), &node).is_ok(), own_config);
            }
            Ok::<_, Error>(())
        };
        let store = Store::open(folder.path()).unwrap();
        store.transact("test", Time::now(), work).unwrap();
    }
}
