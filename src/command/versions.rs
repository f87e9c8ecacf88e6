//! A change is made against what its author saw.

use super::{Difference, Error};
use rackd_model::{Naming, Node, printable};
use rackd_protocol::api::{ABSENT, Versions};

pub fn check_nodes<E: From<Error>>(
    seen: &Versions,
    find: impl Fn(&str) -> Result<Option<Node>, E>,
) -> Result<(), E> {
    for (name, seen) in seen {
        let gone = || Error::Outdated(printable(name, 80), Difference::Gone);
        let node = find(name)?.ok_or_else(gone)?;
        if node.version() == *seen {
            continue;
        }
        let was = seen.split_once('.').map(|(state, _)| printable(state, 20));
        let now = node.state;
        let difference = match was.filter(|was| was != now.as_str()) {
            Some(was) => Difference::State { was, now },
            None => Difference::Settings(Naming::of(&node)),
        };
        return Err(Error::Outdated(node.name.to_string(), difference).into());
    }
    Ok(())
}

/// For anything but a node. `now` is `None` where it does not exist.
pub fn check(what: String, seen: Option<&str>, now: Option<String>) -> Result<(), Error> {
    match (seen, now) {
        (Some(ABSENT), None) => Ok(()),
        (Some(ABSENT), Some(_)) => Err(Error::Exists(what)),
        (Some(_), None) => Err(Error::Outdated(what, Difference::Gone)),
        (Some(seen), Some(now)) if seen != now => Err(Error::Outdated(what, Difference::Replaced)),
        _ => Ok(()),
    }
}
