//! `[netbox]`: where the region finds NetBox, and which of its machines are nodes.

use super::{CaFile, Problem, SecretRef};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// With rackd's own parameters it fits the 4 KiB of a request that gunicorn takes.
const FILTER_BYTES: usize = 2048;
/// Each costs a request to check.
const FILTER_KEYS: usize = 32;
/// They shape or page the answer, or stand for parameters that rackd cannot see.
const NO_FILTERS: &str =
    "brief exclude export fields filter filter_id format id__gt limit offset omit ordering start";

/// The NetBox that nodes and addresses come from. Only the region talks to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetBox {
    /// The address of its home page, with no login and no query.
    #[schemars(pattern("^https?://[^@?]+$"))]
    #[schemars(extend("x-file" = { "required": r#""https://netbox.example""# }))]
    pub url: String,
    /// The secret that holds an API token.
    #[schemars(extend("x-file" = {
        "required": r#"{ secret = "NAME" }"#,
        "stand_in": { "secret": "unread" },
    }))]
    pub token: SecretRef,
    /// Selects the devices and VMs that are nodes, as in the URL of a list in NetBox:
    /// `site=dc0&role=server`. `netbox sync` needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The name of the VRF to allocate addresses in. It is needed if several have a
    /// subnet's prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vrf: Option<String>,
    /// A PEM file, trusted in place of the system's CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaFile>,
}

/// Each parameter of a filter, with its values.
pub type NetBoxFilter = BTreeMap<String, Vec<String>>;

impl NetBox {
    /// How a token of version 2 starts.
    pub const TOKEN_PREFIX: &str = "nbt_";

    /// `None` if it has no filter.
    pub fn parameters(&self) -> Option<Result<NetBoxFilter, Problem>> {
        self.filter.as_deref().map(parameters)
    }
}

fn parameters(text: &str) -> Result<NetBoxFilter, Problem> {
    let refuse = |message: String, fix: &str| Problem::new(&["netbox", "filter"], message, fix);
    let like = "write it like site=dc0&role=server";
    if text.len() > FILTER_BYTES {
        let message = format!("it is longer than the limit of {FILTER_BYTES} bytes");
        return Err(refuse(message, "select the machines by a tag"));
    }
    let query = text.trim().trim_start_matches('?');
    let mut all = NetBoxFilter::new();
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if key.is_empty() || !crate::is_made_of(&key, "_") {
            let shown = crate::printable(&key, 80);
            return Err(refuse(format!("{shown:?} is not a parameter"), like));
        }
        if NO_FILTERS.split(' ').any(|it| it == key) {
            let fix = "remove it; for a saved filter, write its parameters";
            return Err(refuse(format!("a filter cannot have {key}"), fix));
        }
        if value.trim().is_empty() {
            let message = format!("{key} has no value, so NetBox would ignore it");
            return Err(refuse(message, like));
        }
        (all.entry(key.into_owned()).or_default()).push(value.into_owned());
    }
    match all.len() {
        1..=FILTER_KEYS => Ok(all),
        count => Err(refuse(
            format!("it has {count} parameters, and needs 1 to {FILTER_KEYS}"),
            like,
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_filter_is_read_as_the_query_of_a_url() {
        let read = parameters("?role=a&name__ic=b+c%26&role=d").unwrap();
        assert_eq!(read["role"], ["a", "d"]);
        assert_eq!(read["name__ic"], ["b c&"]);
        for text in ["", "dc0", "site=", "a=1&limit=5", "a b=1", "https://h/?a=1"] {
            assert!(parameters(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn an_accepted_filter_has_nothing_that_netbox_would_skip(text in "(a|limit|=|=b|&|\\+|%20|\\?){0,8}") {
            if let Ok(all) = parameters(&text) {
                prop_assert!(!all.is_empty() && !all.contains_key("limit"));
                prop_assert!(all.values().flatten().all(|value| !value.trim().is_empty()));
            }
        }
    }
}
