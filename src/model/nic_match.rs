//! Chooses a plane's NICs by what they are, so that one line fits a whole role.

use super::{Digest, Inventory, Mac, Nic, Problem, Rate, keys, limits, serde_as_text};
use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt, str::FromStr};

/// The NICs of a node's inventory that meet all of these. Exactly `count` must.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NicMatch {
    /// Their kernel driver, as `node show` prints it, like `mlx5_core`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// A PCI address like `0000:3b:00.0`, or a list of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-file" = { "or_one": true, "default": [] }))]
    pub pci: Vec<PciAddress>,
    /// The speed that their links had when the node enlisted. One with no link has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<NicSpeed>,
    /// True is only the boot NIC, and false is any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<bool>,
    /// Without it, as many as `pci` lists, or else 2 for a bond and 1 otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u16>,
}

/// The NICs that a match found on one node, which it keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matched {
    pub by: NicMatch,
    pub macs: BTreeSet<Mac>,
}

impl NicMatch {
    /// With its `count` spelled out, so that two which mean the same are equal.
    pub(crate) fn counted(&self, bonded: bool) -> Self {
        let mut pci = self.pci.clone();
        pci.sort();
        let listed = u16::try_from(pci.len()).ok().filter(|count| *count > 0);
        let count = self.count.or(listed).or(Some(1 + u16::from(bonded)));
        Self {
            pci,
            count,
            ..self.clone()
        }
    }

    pub(crate) fn wanted(&self) -> usize {
        self.count.map_or(1, usize::from)
    }

    /// All that meet it, however many. A USB NIC is most often a BMC's, so none does.
    pub(crate) fn find(&self, found: &Inventory, boot: Mac) -> BTreeSet<Mac> {
        let meets = |nic: &&Nic| {
            let at = |pci: &PciAddress| nic.pci.as_ref() == Some(&pci.0);
            (self.driver.is_none() || self.driver == nic.driver)
                && (self.pci.is_empty() || self.pci.iter().any(at))
                && self.speed.is_none_or(|it| nic.speed_mbps == Some(it.0))
                && self.boot.is_none_or(|it| it == (nic.mac == boot))
        };
        let nics = found
            .nics
            .iter()
            .filter(|it| !it.usb && it.mac.is_unicast());
        nics.filter(meets).map(|nic| nic.mac).collect()
    }

    /// Its NICs on a node that has `found`, if those are known.
    pub(crate) fn resolve(&self, found: Option<&Inventory>, boot: Mac) -> Option<BTreeSet<Mac>> {
        let macs = match found {
            Some(found) => self.find(found, boot),
            None if self.is_boot_nic() => [boot].into(),
            None => return None,
        };
        (macs.len() == self.wanted()).then_some(macs)
    }

    fn is_boot_nic(&self) -> bool {
        self.boot == Some(true) && self.asks_nothing_of_the_hardware()
    }

    fn asks_nothing_of_the_hardware(&self) -> bool {
        self.driver.is_none() && self.pci.is_empty() && self.speed.is_none()
    }

    /// Made-up MACs, for checks with no inventory. Equal matches get the same ones.
    pub(crate) fn stand_ins(&self, boot: Option<Mac>) -> BTreeSet<Mac> {
        let [a, b, c, d, ..] = Digest::of(self.to_string().as_bytes()).0;
        let made_up = (0..=u8::MAX).map(|number| Mac([0xfe, a, b, c, d, number]));
        boot.into_iter()
            .chain(made_up)
            .take(self.wanted())
            .collect()
    }

    /// Why no inventory could meet it, and the fix. Call it once it is counted.
    pub(crate) fn fault(&self, bonded: bool) -> Option<(String, String)> {
        let (count, most) = (self.wanted(), limits::BOND_NICS);
        let odd = |it: &&String| !(1..=64).contains(&it.len()) || !crate::is_made_of(it, "-_.");
        let (message, fix) = if self.boot.is_none() && self.asks_nothing_of_the_hardware() {
            (
                "it says nothing of the NICs".into(),
                "add driver, pci, speed or boot".into(),
            )
        } else if let Some(driver) = self.driver.as_ref().filter(odd) {
            let fix = "write it as `rackctl node show` prints it, like mlx5_core";
            (
                Problem::invalid(driver, "a driver's name", "").message,
                fix.into(),
            )
        } else if !bonded && count != 1 {
            let fix = "match one NIC, or add bond = \"802.3ad\" or \"active-backup\"";
            (
                format!("it asks for {count} NICs, and there is no bond"),
                fix.into(),
            )
        } else if bonded && !(2..=most).contains(&count) {
            (
                format!("a bond cannot be made of {count}"),
                format!("match 2 to {most} NICs"),
            )
        } else if bonded && self.boot == Some(true) {
            let fix = "describe all the bond's NICs by driver, pci or speed";
            ("boot = true is one NIC".into(), fix.into())
        } else if self.pci.len() > most {
            (
                format!("it lists more than {most} PCI addresses"),
                "remove some".into(),
            )
        } else {
            return None;
        };
        Some((message, fix))
    }
}

/// As the site file writes it.
impl fmt::Display for NicMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&keys::in_one_line(self))
    }
}

/// As Linux spells it: domain, bus, device and function.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct PciAddress(String);

impl FromStr for PciAddress {
    type Err = Problem;

    /// `lspci` leaves out the domain where all are 0.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let hex = |digits: &str, lengths: std::ops::RangeInclusive<usize>| {
            let sound = lengths.contains(&digits.len()) && !digits.starts_with('+');
            u32::from_str_radix(digits, 16).ok().filter(|_| sound)
        };
        let read = || {
            let (rest, function) = text.trim().split_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0000", rest));
            let (domain, bus) = (hex(domain, 4..=8)?, hex(bus, 2..=2)?);
            let (device, function) = (hex(device, 2..=2)?, hex(function, 1..=1)?);
            (function < 8).then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
        };
        let fix = "write it as `rackctl node show` prints it, like 0000:3b:00.0";
        (read().map(Self)).ok_or_else(|| Problem::invalid(text, "a PCI address", fix))
    }
}

serde_as_text!(PciAddress);

/// Megabits a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicSpeed(u32);

impl NicSpeed {
    pub(crate) fn mbps(self) -> u32 {
        self.0
    }
}

impl FromStr for NicSpeed {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let rate = (text.parse::<Rate>()).or_else(|_| format!("{}bit", text.trim()).parse());
        let whole = rate.ok().filter(|it| it.bits().is_multiple_of(1_000_000));
        let speed = whole.map(|it| Self((it.bits() / 1_000_000) as u32));
        speed.ok_or_else(|| Problem::invalid(text, "a link speed", "write it like 25G or 100M"))
    }
}

impl fmt::Display for NicSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_multiple_of(1000) {
            true => write!(f, "{}G", self.0 / 1000),
            false => write!(f, "{}M", self.0),
        }
    }
}

serde_as_text!(NicSpeed);

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn speeds_and_addresses_are_read_as_people_write_them() {
        let speed = |text: &str| text.parse().ok().map(|it: NicSpeed| it.0);
        let speeds = ["25G", "2.5g", "100 Gbit/s", "100M", "25000", "25GB", "1k"].map(speed);
        assert_eq!(speeds[..4], [25_000, 2500, 100_000, 100].map(Some));
        assert_eq!(speeds[4..], [None; 3]);
        assert_eq!("3B:00.1".parse(), Ok(PciAddress("0000:3b:00.1".into())));
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(300))]

        #[test]
        fn an_accepted_address_has_one_spelling(text in "([0aF+]{3,5}:)?[0aFg]{1,3}:[01f]{2}\\.[078]") {
            if let Ok(pci) = text.parse::<PciAddress>() {
                prop_assert!(pci.0.len() >= 12 && crate::is_made_of(&pci.0, ":."));
                prop_assert_eq!(pci.0.parse(), Ok(pci));
            }
        }
    }
}
