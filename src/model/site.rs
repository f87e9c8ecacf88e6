//! What the operator wants: subnets, profiles, roles and declared nodes.

use super::{
    Arch, Blob, DiskHints, Image, Invalid, Label, Name, NodeSpec, Payload, Span, serde_as_text,
    word_enum,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::Ipv4Addr,
    str::FromStr,
};

/// Everything that one site file says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    pub site: Site,
    pub nodes: BTreeMap<Label, NodeSpec>,
}

/// A site without its nodes, which are stored and sent one by one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    pub domain: Option<String>,
    pub ssh_keys: Vec<String>,
    pub subnets: super::Subnets,
    pub profiles: BTreeMap<Name, Profile>,
    pub roles: BTreeMap<Name, Role>,
    pub hosts: BTreeMap<Name, super::Host>,
    #[serde(skip_serializing_if = "super::services::Services::is_unset")]
    pub services: super::services::Services,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<Label, super::Cluster>,
    /// Each cluster's nodes, by name. The region works them out; no file says them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<Label, Vec<super::Member>>,
}

impl Site {
    /// The subnet that holds `ip`. Subnets never overlap.
    pub fn subnet_of(&self, ip: Ipv4Addr) -> Option<(&Name, &Subnet)> {
        self.subnets.holding(ip)
    }

    /// The name under the site's domain, if it has one.
    pub fn fqdn(&self, name: &Label) -> String {
        match &self.domain {
            Some(domain) => format!("{name}.{domain}"),
            None => name.to_string(),
        }
    }

    pub(super) fn role_of(&self, spec: &NodeSpec) -> Option<&Role> {
        self.roles.get(spec.role.as_ref()?)
    }

    /// A node's own profile, or its role's. See also [`Self::profile_for`].
    pub fn profile_of<'a>(&'a self, spec: &'a NodeSpec) -> Option<&'a Name> {
        spec.profile
            .as_ref()
            .or_else(|| self.role_of(spec)?.profile.as_ref())
    }

    /// Whether a UEFI machine on `subnet` starts from the signed shim.
    pub fn secure_boot(&self, spec: Option<&NodeSpec>, subnet: &Subnet) -> bool {
        spec.and_then(|spec| spec.secure_boot.or_else(|| self.role_of(spec)?.secure_boot))
            .unwrap_or(subnet.secure_boot)
    }
}

word_enum!(DhcpMode, "a DHCP mode" {
    Serve = "serve",
    /// Another server leases the addresses; rackd only names the loader.
    Proxy = "proxy",
    Off = "off",
});

word_enum!(
    /// What happens to a machine that no node has the MAC of.
    Unknown, "a choice for unknown machines" {
    Enlist = "enlist",
    Ignore = "ignore",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    /// The racks that serve it. A subnet with `dhcp = "off"` may have none.
    pub racks: Vec<Name>,
    pub cidr: Ipv4Net,
    pub pool: Option<Pool>,
    pub dhcp: DhcpMode,
    pub unknown: Unknown,
    pub lease: Span,
    pub secure_boot: bool,
    pub mtu: Option<u16>,
    /// The tag of the planes on it. A boot NIC is always untagged.
    pub vlan: Option<u16>,
    pub gateway: Option<Ipv4Addr>,
    pub dns: Vec<Ipv4Addr>,
    pub ntp: Vec<Ipv4Addr>,
    pub routes: Vec<Route>,
}

impl Subnet {
    /// A subnet with every optional key at its default.
    pub fn new(racks: Vec<Name>, cidr: Ipv4Net, dhcp: DhcpMode) -> Self {
        Self {
            racks,
            cidr,
            pool: None,
            dhcp,
            unknown: match dhcp {
                DhcpMode::Serve => Unknown::Enlist,
                DhcpMode::Proxy | DhcpMode::Off => Unknown::Ignore,
            },
            lease: Span::seconds(3600),
            secure_boot: false,
            mtu: None,
            vlan: None,
            gateway: None,
            dns: Vec::new(),
            ntp: Vec::new(),
            routes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub to: Ipv4Net,
    pub via: Ipv4Addr,
}

/// A range of addresses, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl Pool {
    pub fn contains(self, ip: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&ip)
    }

    pub fn size(self) -> u64 {
        u64::from(self.last.to_bits() - self.first.to_bits()) + 1
    }
}

impl FromStr for Pool {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let ends = || {
            let (first, last) = text.split_once('-')?;
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(Self { first, last })
        };
        let fix = "write the lowest and the highest address, like 10.12.3.1-10.12.3.250";
        ends().ok_or_else(|| Invalid::new(text, "a pool", fix))
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

serde_as_text!(Pool);

word_enum!(BootMode, "a boot mode" {
    /// The system runs from RAM, and is served at every boot.
    Always = "always",
    /// It is an installer: served once, under a grant, and then the disk boots.
    Once = "once",
});

word_enum!(
    /// What shows that a node is deployed.
    Evidence, "a kind of evidence" {
    /// The node's own OS said so.
    Report = "report",
    /// The node fetched its configuration.
    Config = "config",
    /// The node fetched its kernel and every initrd.
    Kernel = "kernel",
    /// The agent wrote the image to the disk.
    Written = "written",
});

word_enum!(
    /// The profile key that names a configuration file.
    ConfigKind, "a kind of configuration" {
    CloudInit = "cloud_init",
    Ignition = "ignition",
    /// Any other format, served at the command line's `{{ config_url }}`.
    Other = "config",
});

/// A profile's configuration file, whose content is stored as a blob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    pub kind: ConfigKind,
    /// As the site file spells it.
    pub path: String,
    pub content: Blob,
    /// The secrets that it names, if it is a template.
    pub secrets: BTreeSet<Name>,
}

impl ConfigFile {
    pub fn is_template(&self) -> bool {
        self.path.ends_with(".j2")
    }
}

/// One image, or one for each architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ImageChoice {
    One(Name),
    PerArch(BTreeMap<Arch, Name>),
}

impl ImageChoice {
    /// Each image, with the architecture that the profile says it is for.
    pub fn named(&self) -> Vec<(Option<Arch>, &Name)> {
        match self {
            Self::One(name) => vec![(None, name)],
            Self::PerArch(names) => names
                .iter()
                .map(|(arch, name)| (Some(*arch), name))
                .collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub image: ImageChoice,
    /// A template over the node, `files` and `config_url`.
    pub cmdline: String,
    pub config: Option<ConfigFile>,
    pub boot: Option<BootMode>,
    pub deployed_when: Option<Evidence>,
    /// How long a deployment may take before it fails.
    pub timeout: Span,
    /// For a disk image, unless the node has hints of its own.
    pub disk: Option<DiskHints>,
    /// Start the installed OS without going through the firmware.
    pub kexec: bool,
}

impl Profile {
    /// Servers can spend ten minutes in firmware, and may need two boots.
    pub const DEFAULT_TIMEOUT: Span = Span::seconds(30 * 60);

    /// A profile with every optional key at its default.
    pub fn new(image: ImageChoice) -> Self {
        Self {
            image,
            cmdline: String::new(),
            config: None,
            boot: None,
            deployed_when: None,
            timeout: Self::DEFAULT_TIMEOUT,
            disk: None,
            kexec: false,
        }
    }

    /// What the profile asks for, or else the best that its system can give.
    pub fn evidence(&self) -> Evidence {
        self.deployed_when
            .unwrap_or(match self.config.as_ref().map(|file| file.kind) {
                Some(ConfigKind::CloudInit | ConfigKind::Ignition) => Evidence::Report,
                Some(ConfigKind::Other) => Evidence::Config,
                None => Evidence::Kernel,
            })
    }

    /// The key that makes no sense with this kind of image, why, and the fix.
    pub fn misfit(&self, image: &Image) -> Option<(&'static str, String, &'static str)> {
        let (kind, when) = (
            self.config.as_ref().map(|file| file.kind),
            self.deployed_when,
        );
        let (key, what, fix) = match image.payload {
            Payload::Files => (
                "image",
                "has no kernel",
                "name an image that was added with --kernel or --disk",
            ),
            Payload::Kernel { .. } => match self {
                Self { boot: None, .. } => (
                    "boot",
                    "is a kernel, and the profile does not say when to boot it",
                    "add boot = \"always\" for a system that runs from RAM, or \"once\" for an installer",
                ),
                Self { disk: Some(_), .. } => (
                    "disk",
                    "is a kernel, so rackd chooses no disk",
                    "remove disk",
                ),
                Self { kexec: true, .. } => (
                    "kexec",
                    "is a kernel, so the firmware starts it",
                    "remove kexec",
                ),
                _ if when == Some(Evidence::Written) => (
                    "deployed_when",
                    "is a kernel, so rackd writes nothing",
                    "remove deployed_when",
                ),
                _ => return None,
            },
            Payload::Disk(_) => match self {
                Self { boot: Some(_), .. } => (
                    "boot",
                    "is a disk image, which is written once and then boots from the disk",
                    "remove boot",
                ),
                _ if !self.cmdline.is_empty() => (
                    "cmdline",
                    "is a disk image, whose own loader sets the kernel's arguments",
                    "remove cmdline",
                ),
                _ if kind == Some(ConfigKind::Other) => (
                    "config",
                    "is a disk image, which has no place for it",
                    "use cloud_init or ignition",
                ),
                _ if matches!(when, Some(Evidence::Config | Evidence::Kernel)) => (
                    "deployed_when",
                    "is a disk image, whose OS fetches nothing",
                    "use \"report\" or \"written\"",
                ),
                _ => return None,
            },
        };
        Some((key, format!("image {} {what}", image.name), fix))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Name> {
        self.config.iter().flat_map(|file| &file.secrets)
    }
}

/// Defaults for every node of one role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub profile: Option<Name>,
    pub secure_boot: Option<bool>,
    pub power: Option<super::PowerKeys>,
    pub vm: Option<super::VmKeys>,
}
