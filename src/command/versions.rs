//! A change is made against what its author saw.

use rackd_model::{Naming, Node, printable};
use rackd_protocol::api::{Code, Error, Versions};

pub fn check_nodes(
    seen: &Versions,
    find: impl Fn(&str) -> Result<Node, Error>,
) -> Result<(), Error> {
    for (name, seen) in seen {
        let node = match find(name) {
            Err(error) if error.code == Code::NotFound => {
                return Err(changed(&printable(name, 80), "it is gone"));
            }
            found => found?,
        };
        if node.version() == *seen {
            continue;
        }
        let was = seen.split_once('.').map(|(state, _)| state);
        let difference = match was.filter(|was| *was != node.state.as_str()) {
            Some(was) => format!("it was {}, and is {}", printable(was, 20), node.state),
            None => format!(
                "it has other settings or another job, and is {}",
                Naming::of(&node)
            ),
        };
        return Err(changed(node.name.as_str(), &difference));
    }
    Ok(())
}

/// For anything but a node. `now` is `None` where it does not exist.
pub fn check(what: &str, seen: Option<&str>, now: Option<String>) -> Result<(), Error> {
    match (seen, now) {
        (Some(_), None) => Err(changed(what, "it is gone")),
        (Some(seen), Some(now)) if seen != now => Err(changed(what, "it has been replaced")),
        _ => Ok(()),
    }
}

fn changed(what: &str, difference: &str) -> Error {
    Error::conflict(format!(
        "{what} has changed since it was shown: {difference}; nothing was done, so look again"
    ))
}
