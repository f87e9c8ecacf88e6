//! Holds a token that has a tag to the nodes with that tag.
//!
//! Such a token gets past [`access`](super::access) only to the routes that say
//! `checks_tag`. They put the tag in the transaction, and `commands::select` tries
//! every node against it.

use super::store::{Error, Tx};
use rackd_model::Node;
use rackd_protocol::api::{self, Code, SetNodes};
use serde_json::Value;

/// What it may set and unset. A tag, name, role, zone, rack or address could put a node in a
/// cluster or take what is another's. A new setting is refused until it is listed.
const SETTINGS: [&str; 9] = [
    "cmdline",
    "description",
    "disk",
    "layout",
    "profile",
    "protected",
    "remove_vars",
    "secure_boot",
    "vars",
];

pub(crate) fn admits(tx: &Tx<'_>, node: &Node) -> bool {
    (tx.confined_to.iter()).all(|tag| node.spec.tags.contains(tag))
}

pub(crate) fn check(tag: Option<&String>, node: &Node) -> Result<(), Error> {
    match tag.filter(|tag| !node.spec.tags.contains(*tag)) {
        Some(tag) => Err(Error::LacksTag(node.name.clone(), tag.clone())),
        None => Ok(()),
    }
}

pub(crate) fn refusal(tag: &str, what: &str) -> api::Error {
    let message = format!(
        "the token is confined to the nodes with the tag {tag}, and may not {what}; \
         use a token with no tag"
    );
    api::Error::new(Code::Forbidden, message)
}

pub(crate) fn check_settings(tx: &Tx<'_>, set: &SetNodes) -> Result<(), api::Error> {
    let Some(tag) = &tx.confined_to else {
        return Ok(());
    };
    let json = |set: &SetNodes| serde_json::to_value(set).map_err(api::Error::internal);
    let (given, none): (Value, Value) = (json(set)?, json(&SetNodes::default())?);
    let changed = (given.as_object().into_iter().flatten())
        .filter(|(key, value)| none[key.as_str()] != **value)
        .map(|(key, _)| key.as_str())
        .filter(|key| !["nodes", "if_version", "unset"].contains(key));
    let mut keys = changed.chain(set.unset.iter().map(String::as_str));
    match keys.find(|key| !SETTINGS.contains(key)) {
        Some(key) => Err(refusal(tag, &format!("use the setting {key}"))),
        None => Ok(()),
    }
}
