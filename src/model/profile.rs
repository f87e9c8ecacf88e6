//! A `[profile.NAME]` table: what a node boots, and how it is configured.

use super::{Arch, Blob, DiskHints, Image, Name, Payload, Span, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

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

/// A configuration file or a template, whose content is an uploaded file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-file" = { "path_only": true }))]
pub struct ConfigFile {
    #[schemars(extend("x-file" = { "default": ConfigKind::Other }))]
    pub kind: ConfigKind,
    /// As the site file spells it. One that ends in `.j2` is a template.
    pub path: String,
    #[schemars(extend("x-file" = { "default": Blob::of(&[]) }))]
    pub content: Blob,
    /// The secrets that it names, if it is a template.
    #[schemars(extend("x-file" = { "default": [] }))]
    pub secrets: BTreeSet<Name>,
    /// Each file that the template includes, itself or through another, by the name
    /// that it gives. `secrets` has theirs too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "hidden": true }))]
    pub includes: BTreeMap<String, Blob>,
}

impl ConfigFile {
    pub fn is_template(&self) -> bool {
        self.path.ends_with(".j2")
    }

    /// Its content, and that of the files which it includes.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        std::iter::once(self.content).chain(self.includes.values().copied())
    }
}

/// A file of cloud-init's network-config, or a template of one, with its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-file" = { "path_only": true }))]
pub struct NetworkFile {
    /// As the site file spells it. One that ends in `.j2` is a template.
    pub path: String,
    /// Up to 32 KiB.
    #[schemars(extend("x-file" = { "default": "" }))]
    pub text: String,
}

impl NetworkFile {
    pub fn is_template(&self) -> bool {
        self.path.ends_with(".j2")
    }
}

/// An image's name, or one for each architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
            Self::PerArch(names) => names.iter().map(|(arch, it)| (Some(*arch), it)).collect(),
        }
    }
}

/// What a node boots, and how it is configured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-file" = { "order": ["disk", "layout", "kexec", "deployed_when", "timeout"] }))]
pub struct Profile {
    #[schemars(extend("x-file" = {
        "required": r#""NAME", with a name from `rackctl image list`"#,
        "stand_in": "unread",
    }))]
    pub image: ImageChoice,
    /// Kernel arguments, as a one-line template over the node, `files` and `config_url`.
    /// rackd adds those that point at the node's configuration. With a disk image, they
    /// are added to the image's own.
    #[schemars(extend("x-file" = { "default": "" }))]
    pub cmdline: String,
    #[schemars(extend("x-file" = { "kinds": ConfigKind::ALL }))]
    pub config: Option<ConfigFile>,
    /// With `cloud_init`: a file, or a `.j2` template, that replaces rackd's own
    /// network-config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_config: Option<NetworkFile>,
    /// Required with a kernel, and refused with a disk image: `always` runs from RAM at
    /// every boot, and `once` is an installer.
    pub boot: Option<BootMode>,
    pub deployed_when: Option<Evidence>,
    /// How long a deployment may take before it fails.
    #[schemars(extend("x-file" = { "default": Profile::DEFAULT_TIMEOUT }))]
    pub timeout: Span,
    /// For a disk image: which disk it goes on, unless the node or its role says.
    pub disk: Option<DiskHints>,
    /// For a disk image: how the disks are laid out, in place of `disk`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Name>,
    /// For a disk image: start the installed OS without going through the firmware.
    #[schemars(extend("x-file" = { "default": false }))]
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
            network_config: None,
            boot: None,
            deployed_when: None,
            timeout: Self::DEFAULT_TIMEOUT,
            disk: None,
            layout: None,
            kexec: false,
        }
    }

    /// What the profile asks for, or else the best that its system can give.
    pub fn evidence(&self) -> Evidence {
        self.deployed_when.unwrap_or(match self.config_kind() {
            Some(ConfigKind::CloudInit | ConfigKind::Ignition) => Evidence::Report,
            Some(ConfigKind::Other) => Evidence::Config,
            None => Evidence::Kernel,
        })
    }

    pub fn config_kind(&self) -> Option<ConfigKind> {
        self.config.as_ref().map(|file| file.kind)
    }

    /// The key that makes no sense with this kind of image, why, and the fix.
    pub fn misfit(&self, image: &Image) -> Option<(&'static str, String, &'static str)> {
        let (kind, when) = (self.config_kind(), self.deployed_when);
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
                Self {
                    layout: Some(_), ..
                } => (
                    "layout",
                    "is a kernel, so rackd lays out no disk",
                    "remove layout",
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
                _ if kind == Some(ConfigKind::Other) => (
                    "config",
                    "is a disk image, so it cannot be given such a file",
                    "use cloud_init or ignition",
                ),
                _ if matches!(when, Some(Evidence::Config | Evidence::Kernel)) => (
                    "deployed_when",
                    "is a disk image, whose OS fetches nothing",
                    "use \"report\" or \"written\"",
                ),
                _ => {
                    let (what, fix) = image.contents.as_ref()?.misfit(kind?)?;
                    (kind?.as_str(), what, fix)
                }
            },
        };
        Some((key, format!("image {} {what}", image.name), fix))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Name> {
        self.config.iter().flat_map(|file| &file.secrets)
    }
}
