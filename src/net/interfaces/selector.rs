//! How `rackd.toml` names the admin interfaces.

use super::{Interface, Kind};
use derive_more::Display;
use rackd_model::{Mac, Problem, serde_as_text};
use std::str::FromStr;

/// The kernel's limit on an interface's name.
const MAX_NAME: usize = 15;
/// A NIC in a bond in a bridge is two deep; the kernel allows eight.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Selector {
    Name(String),
    /// `*` stands for any characters, and `?` for one.
    Glob(String),
    Mac(Mac),
}

impl FromStr for Selector {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if let Ok(mac) = text.parse::<Mac>() {
            let fix = "write the MAC of one NIC, as `ip link` shows it";
            let valid = mac.is_unicast().then_some(Self::Mac(mac));
            return valid.ok_or_else(|| Problem::invalid(text, "an interface's MAC", fix));
        }
        if text.parse::<std::net::Ipv4Addr>().is_ok() {
            let fix = "write the name of the interface that has this address";
            return Err(Problem::invalid(text, "an interface", fix));
        }
        let odd = |c: char| c.is_whitespace() || c.is_control() || "/:[]{},".contains(c);
        if text.is_empty() || text.replace('*', "").len() > MAX_NAME || text.contains(odd) {
            let fix = "write a name of up to 15 characters, a pattern with * or ? like \"enp1*\", or a MAC";
            return Err(Problem::invalid(text, "an interface", fix));
        }
        Ok(if text.contains(['*', '?']) {
            Self::Glob(text.into())
        } else {
            Self::Name(text.into())
        })
    }
}

serde_as_text!(Selector);
rackd_model::text_schema!(
    Selector,
    "An interface's name, a glob such as `enp1*`, or a MAC.",
    "minLength": 1,
);

impl Selector {
    /// The interfaces among `all` that it means.
    ///
    /// A MAC means a NIC or, if that is a port, the bridge or bond at which its
    /// packets arrive. It never means a VLAN that inherited the MAC, since that
    /// may be the transit interface.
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
        let has_owner = |kind: &Kind| owners(*kind).next().is_some();
        let Some(kind) = kinds.into_iter().find(has_owner) else {
            return Vec::new();
        };
        if kind != Kind::Nic && owners(Kind::Stacked).count() + owners(Kind::Aggregate).count() > 1
        {
            // With no NIC to go by, only a MAC that one device has is clear.
            let tops = owners(Kind::Aggregate).filter(|it| has_nic(it, all));
            return tops.map(|it| top(it, all)).collect();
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

#[cfg(test)]
mod tests {
    use super::*;

    const NIC: &str = "52:54:00:00:00:01";

    /// Each is a name, a kind and the place of its master. All have one MAC.
    fn host(devices: &[(&str, Kind, Option<u32>)]) -> Vec<Interface> {
        let device = |(&(name, kind, master), index): (&(&str, _, _), _)| Interface {
            index,
            name: name.into(),
            mac: NIC.parse().ok(),
            kind,
            master,
            ..Interface::default()
        };
        devices.iter().zip(1..).map(device).collect()
    }

    fn chosen(text: &str, all: &[Interface]) -> Vec<String> {
        let found = select(&[text.parse().unwrap()], all);
        found.into_iter().map(|it| it.name).collect()
    }

    #[test]
    fn names_and_patterns_match_whole_names() {
        let all = host(&["enp1s0", "enp1s0.7", "enp2s0"].map(|name| (name, Kind::Nic, None)));
        assert_eq!(chosen("enp1s0", &all), ["enp1s0"]);
        assert_eq!(chosen("enp1*", &all), ["enp1s0", "enp1s0.7"]);
        assert_eq!(chosen("*p?s0", &all), ["enp1s0", "enp2s0"]);
        for bad in [
            "",
            "a b",
            "en[12]",
            "52:54:00:00:01",
            "sixteen-letters-",
            "ff:ff:ff:ff:ff:ff",
        ] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_mac_never_means_a_vlan_or_its_bridge() {
        let all = host(&[
            ("eth0", Kind::Nic, None),
            ("eth0.7", Kind::Stacked, Some(3)),
            ("transit", Kind::Aggregate, None),
        ]);
        assert_eq!(chosen(NIC, &all), ["eth0"]);
        assert!(chosen(NIC, &all[1..]).is_empty());
    }

    #[test]
    fn a_ports_mac_means_the_device_that_gets_its_packets() {
        let mut all = host(&[
            ("eth0", Kind::Nic, Some(3)),
            ("eth1", Kind::Nic, Some(3)),
            ("bond0", Kind::Aggregate, Some(4)),
            ("br0", Kind::Aggregate, None),
            ("bond0.7", Kind::Stacked, None),
        ]);
        all[1].permanent_mac = "52:54:00:00:00:02".parse().ok();
        assert_eq!(chosen(NIC, &all), ["br0"]);
        assert_eq!(chosen("52:54:00:00:00:02", &all), ["br0"]);
    }
}
