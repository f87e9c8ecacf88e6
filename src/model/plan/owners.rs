//! A site file changes and prunes only its own. It takes over what the API owns if it is
//! asked to, and the plan shows that.

use super::{Action, Change, Current, Field, Findings, Kind};
use crate::{ApiParts, Origin, PartName, Problem, Site};

/// For something of the API's that a file would change.
pub(super) fn refusal(path: &[&str], what: impl std::fmt::Display) -> Problem {
    let message = format!("{what} belongs to the API, and this would change it");
    let fix = "leave it out of the file, or add --take-over to make it the file's";
    Problem::new(path, message, fix)
}

/// Gives `site` the API's parts that the file leaves out. Returns those that stay the API's.
pub(super) fn share(
    current: Current<'_>,
    site: &mut Site,
    take_over: bool,
    found: &mut Findings,
) -> ApiParts {
    let mut parts = current.api_parts.clone();
    parts.retain(|part| {
        match part.agrees(site, current.site) {
            None => part.copy(current.site, site),
            Some(_) if take_over => return false,
            Some(true) => found.listed.push(part.to_string()),
            Some(false) => {
                let path = [part.kind.as_str(), part.name.as_str()];
                let path = if part.kind == Kind::Site {
                    &[]
                } else {
                    &path[..]
                };
                found.problems.push(refusal(path, part));
            }
        }
        true
    });
    parts
}

/// Adds a line for each part that passes from one owner to the other.
pub(super) fn show(before: &ApiParts, after: &ApiParts, changes: &mut Vec<Change>) {
    for part @ PartName { kind, name } in before.symmetric_difference(after) {
        let mut owners = [Origin::File, Origin::Api].map(|it| Some(it.to_string()));
        if before.contains(part) {
            owners.reverse();
        }
        let ([before, after], key) = (owners, "owner".to_owned());
        let field = Field { key, before, after };
        let is_it = |it: &&mut Change| it.kind == *kind && it.name == name.as_str();
        match changes.iter_mut().find(is_it) {
            Some(change) if change.action == Action::Change => change.fields.push(field),
            Some(_) => {}
            None => changes.push(Change {
                action: Action::Change,
                kind: *kind,
                name: name.to_string(),
                fields: vec![field],
            }),
        }
    }
}
