//! Names that are safe in a host name, a path, a script and a URL.

use super::{Mac, Problem, serde_as_text};
use std::{borrow::Borrow, str::FromStr, sync::Arc};

/// One DNS label holds no more.
const MAX_LEN: usize = 63;

macro_rules! name_type {
    ($(#[$meta:meta])* $type:ident, $what:literal, $inner:literal, $fix:literal) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
        pub struct $type(Arc<str>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
        impl FromStr for $type {
            type Err = Problem;
            fn from_str(text: &str) -> Result<Self, Problem> {
                let plain = |c: char| c.is_ascii_alphanumeric();
                let valid = text.len() <= MAX_LEN
                    && text.starts_with(plain)
                    && text.ends_with(plain)
                    && text.chars().all(|c| plain(c) || $inner.contains(c));
                if !valid {
                    return Err(Problem::invalid(text, $what, $fix));
                }
                Ok(Self(text.to_ascii_lowercase().into()))
            }
        }
        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }
        serde_as_text!($type);
    };
}

name_type!(
    /// A node's name: a host name without dots, folded to lower case.
    Label,
    "a host name",
    "-",
    "use 1 to 63 letters, digits and hyphens, with a letter or digit at each end"
);

name_type!(
    /// The name of anything else (rack, subnet, profile, role, zone, image,
    /// secret), folded to lower case.
    Name,
    "a name",
    "-_.",
    "use 1 to 63 letters, digits, hyphens, underscores and dots, with a letter or digit at each end"
);

impl Label {
    /// What a machine is called until an operator names it.
    pub fn for_mac(mac: Mac) -> Self {
        Self(format!("node-{}", hex::encode(mac.0)).into())
    }
}

impl From<Label> for Name {
    fn from(label: Label) -> Self {
        Self(label.0)
    }
}

impl Name {
    /// For a name written in this program, which is known to be valid.
    pub fn fixed(name: &'static str) -> Self {
        Self(name.into())
    }
}
