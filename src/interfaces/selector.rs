//! How `rackd.toml` names the admin interfaces.

use super::{Interface, Kind};
use crate::model::{Invalid, Mac, serde_as_text};
use std::{fmt, str::FromStr};

/// The kernel's limit on an interface's name.
const MAX_NAME: usize = 15;
/// A NIC in a bond in a bridge is two deep; the kernel allows eight.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    /// `*` stands for any characters, and `?` for one.
    Glob(String),
    Mac(Mac),
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(mac) = text.parse::<Mac>() {
            let fix = "write the MAC of one NIC, as `ip link` shows it";
            let valid = mac.is_unicast().then_some(Self::Mac(mac));
            return valid.ok_or_else(|| Invalid::new(text, "an interface's MAC", fix));
        }
        let odd = |c: char| c.is_whitespace() || c.is_control() || "/:[]{},".contains(c);
        if text.is_empty() || text.replace('*', "").len() > MAX_NAME || text.contains(odd) {
            let fix = "write a name of up to 15 characters, a pattern with * or ? like \"enp1*\", or a MAC";
            return Err(Invalid::new(text, "an interface", fix));
        }
        Ok(if text.contains(['*', '?']) {
            Self::Glob(text.into())
        } else {
            Self::Name(text.into())
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Glob(text) => f.write_str(text),
            Self::Mac(mac) => mac.fmt(f),
        }
    }
}

serde_as_text!(Selector);

impl Selector {
    /// The interfaces among `all` that it means.
    ///
    /// A MAC means a NIC or, if that is a port, the bridge or bond at which its
    /// packets arrive. It never means a VLAN that inherited the MAC, since that
    /// may be the transit leg.
    pub fn find<'a>(&self, all: &'a [Interface]) -> Vec<&'a Interface> {
        let mac = match self {
            Self::Name(name) => return all.iter().filter(|it| it.name == *name).collect(),
            Self::Glob(glob) => return all.iter().filter(|it| fits(glob, &it.name)).collect(),
            Self::Mac(mac) => Some(*mac),
        };
        let owners = |kind| {
            all.iter()
                .filter(move |it| it.kind == kind && (it.mac == mac || it.permanent_mac == mac))
        };
        // A bridge over a VLAN inherits the MAC too, so the NIC is asked first.
        let kinds = [Kind::Nic, Kind::Stacked, Kind::Aggregate];
        let Some(kind) = kinds
            .into_iter()
            .find(|kind| owners(*kind).next().is_some())
        else {
            return Vec::new();
        };
        if kind != Kind::Nic && owners(Kind::Stacked).count() + owners(Kind::Aggregate).count() > 1
        {
            // With no NIC to go by, only a MAC that one device has is clear.
            let tops: Vec<_> = owners(Kind::Aggregate)
                .filter(|it| has_nic(it, all))
                .collect();
            return tops.into_iter().map(|it| top(it, all)).collect();
        }
        let mut found: Vec<_> = owners(kind).map(|it| top(it, all)).collect();
        found.dedup_by_key(|it| it.index);
        found
    }
}

/// Every interface that one of `selectors` means, once, in the order of `all`.
pub fn select(selectors: &[Selector], all: &[Interface]) -> Vec<Interface> {
    let found: Vec<_> = selectors.iter().flat_map(|it| it.find(all)).collect();
    all.iter()
        .filter(|it| found.contains(it))
        .cloned()
        .collect()
}

fn has_nic(aggregate: &Interface, all: &[Interface]) -> bool {
    all.iter()
        .any(|it| it.master == Some(aggregate.index) && it.kind != Kind::Stacked)
}

fn top<'a>(mut interface: &'a Interface, all: &'a [Interface]) -> &'a Interface {
    for _ in 0..MAX_DEPTH {
        match all.iter().find(|it| Some(it.index) == interface.master) {
            Some(master) if master.kind == Kind::Aggregate => interface = master,
            _ => break,
        }
    }
    interface
}

fn fits(glob: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // Whether the pattern so far can stand for the first n characters.
    let mut reached: Vec<bool> = (0..=name.len()).map(|n| n == 0).collect();
    for symbol in glob.chars() {
        reached = (0..=name.len())
            .map(|n| match symbol {
                '*' => reached[..=n].contains(&true),
                _ => n > 0 && reached[n - 1] && (symbol == '?' || symbol == name[n - 1]),
            })
            .collect();
    }
    reached[name.len()]
}
