//! The lab's file: a site file, the links between its racks and the region, and
//! which of its nodes exist as VMs.

use super::{
    Firmware,
    wire::{Loss, Quality},
};
use anyhow::{Context, Result, anyhow, ensure};
use ipnet::Ipv4Net;
use rackd_model::{
    Declaration, DhcpMode, Label, Name, NodeSpec, Rate, Site, Size, Span, printable, word_enum,
};
use rackd_sitefile as sitefile;
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    net::Ipv4Addr,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};
use toml::Spanned;

/// What links call the region.
pub(crate) const REGION: &str = "region";
/// Each link is a /24 of this.
pub(crate) const TRANSIT: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 16);
const FILE_BYTES: u64 = 1 << 20;
const LINKS: usize = 64;
const MACHINES: usize = 64;
const DISKS: usize = 8;
/// A handshake must fit in the time that a rack gives it, over two links.
const LONGEST_DELAY: Duration = Duration::from_millis(500);
const LEAST_MEMORY: Size = Size(512 << 20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    site: Spanned<PathBuf>,
    #[serde(default)]
    link: BTreeMap<Spanned<Name>, LinkKeys>,
    #[serde(default)]
    machine: BTreeMap<Spanned<Label>, MachineKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkKeys {
    between: Spanned<Vec<Name>>,
    delay: Option<Spanned<Span>>,
    #[serde(default)]
    loss: Loss,
    rate: Option<Rate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MachineKeys {
    firmware: Option<FirmwareKey>,
    memory: Option<Spanned<Size>>,
    cpus: Option<std::num::NonZeroU8>,
    disks: Option<Spanned<Vec<Size>>>,
}

word_enum!(FirmwareKey, "a kind of firmware" {
    Bios = "bios",
    Uefi = "uefi",
    SecureBoot = "secure-boot",
});

/// A file that was read and found sound.
#[derive(Debug)]
pub struct LabFile {
    pub site_path: PathBuf,
    pub declaration: Declaration,
    /// Those that the site's subnets name.
    pub racks: BTreeSet<Name>,
    pub links: Vec<LinkPlan>,
    pub machines: Vec<MachinePlan>,
}

#[derive(Debug)]
pub struct LinkPlan {
    pub name: Name,
    pub between: [Name; 2],
    pub quality: Quality,
}

#[derive(Debug)]
pub struct MachinePlan {
    pub name: Label,
    pub node: NodeSpec,
    /// The subnet that it boots from.
    pub subnet: Name,
    pub firmware: Firmware,
    pub memory: Size,
    pub cpus: u8,
    pub disks: Vec<Size>,
}

type Mistake = (Range<usize>, String);

impl LabFile {
    /// The error has one line for each mistake, as `file:line: what; fix`.
    pub fn load(path: &Path) -> Result<Self> {
        let (shown, mut text) = (path.display(), String::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {shown} as UTF-8 text"))?;
        ensure!(
            text.len() as u64 <= FILE_BYTES,
            "{shown} is over the limit of {FILE_BYTES} bytes"
        );
        let place = |(span, message): Mistake| {
            let line = text.bytes().take(span.start).filter(|it| *it == b'\n');
            format!("{shown}:{}: {}", line.count() + 1, printable(&message, 500))
        };
        let keys: Keys = toml::from_str(&text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            anyhow!(place((span, error.message().to_owned())))
        })?;
        let site_path = std::path::absolute(path)?.with_file_name(keys.site.get_ref());
        let declaration = sitefile::load(&site_path)?.declaration;
        Self::check(keys, site_path, declaration)
            .map_err(|mistakes| anyhow!(Vec::from_iter(mistakes.into_iter().map(place)).join("\n")))
    }

    fn check(
        keys: Keys,
        site_path: PathBuf,
        declaration: Declaration,
    ) -> Result<Self, Vec<Mistake>> {
        let subnets = declaration.site.subnets.values();
        let mut file = Self {
            racks: subnets.flat_map(|it| it.racks.clone()).collect(),
            links: Vec::new(),
            machines: Vec::new(),
            site_path,
            declaration,
        };
        let mut mistakes = Vec::new();
        for (name, link) in keys.link {
            match file.link(name, link) {
                Ok(link) => file.links.push(link),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        // A link that is wrong would also leave its rack without a path.
        if mistakes.is_empty() {
            mistakes.extend(file.site_mistake().map(|what| (keys.site.span(), what)));
        }
        for (name, machine) in keys.machine {
            match file.machine(name, machine) {
                Ok(machine) => file.machines.push(machine),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        mistakes.sort_by_key(|(span, _)| span.start);
        mistakes.is_empty().then_some(file).ok_or(mistakes)
    }

    fn link(&self, name: Spanned<Name>, keys: LinkKeys) -> Result<LinkPlan, Mistake> {
        let span = keys.between.span();
        let wrong = |what: String| Err((span.clone(), what));
        let between = match <[Name; 2]>::try_from(keys.between.into_inner()) {
            Ok([one, other]) if one != other => [one, other],
            _ => return wrong("a link has two ends; write them like [\"region\", \"dc0\"]".into()),
        };
        let known = |end: &&Name| end.as_str() == REGION || self.racks.contains(*end);
        if let Some(end) = between.iter().find(|end| !known(end)) {
            return wrong(format!(
                "no subnet of the site has the rack {end}; name one that does, or {REGION}"
            ));
        }
        if let Some(twin) = self.joining(between[0].as_str(), between[1].as_str()) {
            let twin = &self.links[twin].name;
            return wrong(format!("link {twin} joins these two already; keep one"));
        }
        if self.links.len() >= LINKS {
            return wrong(format!("a lab has at most {LINKS} links"));
        }
        if self.links.iter().any(|it| it.name == *name.get_ref()) {
            return wrong("another link has this name; rename one".into());
        }
        if let Some(delay) = (keys.delay.as_ref()).filter(|it| it.get_ref().0 > LONGEST_DELAY) {
            let what = format!("delay is one way, and at most {}", Span(LONGEST_DELAY));
            return Err((delay.span(), what));
        }
        Ok(LinkPlan {
            name: name.into_inner(),
            between,
            quality: Quality {
                delay: keys.delay.map_or(Span::seconds(0), Spanned::into_inner),
                loss: keys.loss,
                rate: keys.rate,
            },
        })
    }

    fn site_mistake(&self) -> Option<String> {
        if self.racks.is_empty() || self.racks.contains(REGION) {
            return Some(format!(
                "the site needs a subnet with a rack, and no rack called {REGION}"
            ));
        }
        let overlaps = |net: &Ipv4Net| TRANSIT.contains(net) || net.contains(&TRANSIT);
        let mut subnets = self.declaration.site.subnets.iter();
        if let Some((name, _)) = subnets.find(|(_, it)| overlaps(&it.cidr)) {
            return Some(format!(
                "subnet {name} overlaps {TRANSIT}, which the links use; give it other addresses"
            ));
        }
        let rack = self.racks.iter().find(|it| self.paths(it).is_empty())?;
        Some(format!(
            "rack {rack} cannot reach the region; add a [link.NAME] from it to {REGION}, or to a rack that has one"
        ))
    }

    fn machine(&self, name: Spanned<Label>, keys: MachineKeys) -> Result<MachinePlan, Mistake> {
        let (span, name) = (name.span(), name.into_inner());
        let wrong = |what: String| (span.clone(), what);
        if [REGION, "logs"].contains(&name.as_str()) || name.as_str().starts_with("rack-") {
            let what = "the lab uses the names region, logs and rack-* itself; rename the node";
            return Err(wrong(what.into()));
        }
        if self.machines.len() >= MACHINES {
            return Err(wrong(format!("a lab has at most {MACHINES} machines")));
        }
        let node = self.declaration.nodes.get(&name).ok_or_else(|| {
            wrong(format!(
                "the site has no node {name}; declare it there, with its mac"
            ))
        })?;
        let subnet = boot_subnet(&self.declaration.site, node).ok_or_else(|| {
            wrong(format!(
                "{name} needs one subnet with dhcp = \"serve\" to boot from; give the node an ip there"
            ))
        })?;
        if let Some(memory) = (keys.memory.as_ref()).filter(|it| *it.get_ref() < LEAST_MEMORY) {
            let what = format!("a machine needs {LEAST_MEMORY} of memory to enlist");
            return Err((memory.span(), what));
        }
        let fit = |disks: &[Size]| disks.len() <= DISKS && disks.iter().all(|it| it.0 >= 1 << 20);
        if let Some(disks) = keys.disks.as_ref().filter(|it| !fit(it.get_ref())) {
            let what = format!("a machine has at most {DISKS} disks, each of 1MiB or more");
            return Err((disks.span(), what));
        }
        Ok(MachinePlan {
            node: node.clone(),
            subnet: subnet.clone(),
            firmware: match keys.firmware {
                Some(FirmwareKey::Bios) => Firmware::Bios,
                Some(FirmwareKey::Uefi) | None => Firmware::Uefi,
                Some(FirmwareKey::SecureBoot) => Firmware::SecureBoot,
            },
            memory: keys.memory.map_or(Size(1 << 30), Spanned::into_inner),
            cpus: keys.cpus.map_or(1, u8::from),
            disks: keys.disks.map_or(vec![Size(20 << 30)], Spanned::into_inner),
            name,
        })
    }

    /// The index of the link between two ends.
    fn joining(&self, one: &str, other: &str) -> Option<usize> {
        self.links.iter().position(|link| {
            let ends = link.between.each_ref().map(Name::as_str);
            ends == [one, other] || ends == [other, one]
        })
    }

    /// The ways from a rack to the region: its own link first, then each through
    /// one other rack.
    pub fn paths(&self, rack: &Name) -> Vec<Way<'_>> {
        let direct = self.joining(rack.as_str(), REGION);
        let direct = direct.map(|last| Way { via: None, last });
        let detours = self.racks.iter().filter_map(|other| {
            Some(Way {
                via: Some((self.joining(rack.as_str(), other.as_str())?, other)),
                last: self.joining(other.as_str(), REGION)?,
            })
        });
        direct.into_iter().chain(detours).collect()
    }
}

/// Links are given by their index.
pub struct Way<'a> {
    /// The link to another rack, and that rack.
    pub via: Option<(usize, &'a Name)>,
    /// The link that ends at the region.
    pub last: usize,
}

fn boot_subnet<'a>(site: &'a Site, node: &NodeSpec) -> Option<&'a Name> {
    let mut fitting = site.subnets.iter().filter(|(_, subnet)| {
        subnet.dhcp == DhcpMode::Serve
            && node.ip.is_none_or(|ip| subnet.cidr.contains(&ip))
            && (node.rack.as_ref()).is_none_or(|rack| subnet.racks.contains(rack))
    });
    let (name, _) = fitting.next()?;
    fitting.next().is_none().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config");

    #[test]
    fn each_rack_of_the_triangle_has_two_ways() {
        let file = LabFile::load(&Path::new(CONFIG).join("triangle.toml")).unwrap();
        assert_eq!((file.racks.len(), file.links.len()), (2, 3));
        for rack in &file.racks {
            let detours = file.paths(rack).into_iter().map(|way| way.via.is_some());
            assert_eq!(Vec::from_iter(detours), [false, true]);
        }
        assert!(file.machines.iter().all(|it| it.node.nic.len() == 5));
    }

    #[test]
    fn each_mistake_names_its_line() {
        let link = "[link.a]\nbetween = [\"region\", \"dc0\"]\n";
        for (text, expected) in [
            (String::new(), ":1: rack dc0 cannot reach the region"),
            (link.to_owned(), ":1: rack dc1 cannot reach the region"),
            (link.replace("dc0", "dc9"), ":3: no subnet of the site has"),
            (link.replace("region", "dc0"), ":3: a link has two ends"),
            (link.replace(".a", ".b") + link, ":3: link a joins these"),
            (format!("{link}delay = \"2s\""), ":4: delay is one way"),
            (format!("{link}loss = \"0.1\""), ":4: \"0.1\" is not a loss"),
            (format!("{link}rate = \"1MB\""), ":4: \"1MB\" is not a rate"),
            (format!("{link}jitter = 1"), ":4: unknown field `jitter`"),
            ("[machine.x]".to_owned(), ":2: the site has no node x"),
            (
                "[machine.dc0-1]\nmemory = \"1MiB\"".to_owned(),
                ":3: a machine needs 512MiB",
            ),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let text = format!("site = '{CONFIG}/triangle-site.toml'\n{text}");
            std::fs::write(file.path(), text).unwrap();
            let error = LabFile::load(file.path()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
