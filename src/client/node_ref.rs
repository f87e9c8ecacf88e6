//! How a user names a node: by its name, or by a MAC in any spelling.

use derive_more::Display;
use rackd_model::{Label, Mac, Problem};
use rackd_protocol::api::NodeView;
use std::str::FromStr;

/// Always safe in a URL's path. Text such as `525400120001` can be either a
/// name or a MAC, so it is kept as written for the daemon to look up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct NodeRef(String);

impl NodeRef {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn mac(&self) -> Option<Mac> {
        self.0.parse().ok()
    }
}

impl From<Mac> for NodeRef {
    fn from(mac: Mac) -> Self {
        Self(mac.to_string())
    }
}

impl From<&Label> for NodeRef {
    fn from(name: &Label) -> Self {
        Self(name.to_string())
    }
}

/// By its boot MAC, which a rename does not hand to another machine.
impl From<&NodeView> for NodeRef {
    fn from(node: &NodeView) -> Self {
        let by_name = || Self::from(&node.name);
        node.macs.first().map_or_else(by_name, |mac| (*mac).into())
    }
}

impl FromStr for NodeRef {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let name = text.parse::<Label>().map(|name| Self::from(&name));
        name.or_else(|_| text.parse::<Mac>().map(Self::from))
            .map_err(|_| {
                let fix = "write a name from `rackctl node list`, or a MAC like 52:54:00:12:00:01";
                Problem::invalid(text, "a node's name or MAC", fix)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_macs_become_one_path_segment() {
        for (text, segment) in [
            ("Web-1", "web-1"),
            ("3c ec ef 00 10 01", "3c:ec:ef:00:10:01"),
            ("3CEC.EF00.1001", "3c:ec:ef:00:10:01"),
            ("3CECEF001001", "3cecef001001"),
        ] {
            assert_eq!(text.parse::<NodeRef>().unwrap().as_str(), segment);
        }
        for text in ["", "../tokens", "a?b", "a b", "3c:ec:ef:00:10"] {
            assert!(text.parse::<NodeRef>().is_err(), "{text}");
        }
    }
}
