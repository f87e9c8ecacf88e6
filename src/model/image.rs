//! Images: named sets of files, each stored by its SHA-256.

use super::{Contents, Digest, Name, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

word_enum!(Arch, "an architecture" {
    Amd64 = "amd64" | "x86_64" | "x86-64",
    Arm64 = "arm64" | "aarch64",
});

word_enum!(
    /// The firmware and processor that a loader runs on.
    Platform, "a platform" {
    Bios = "bios",
    UefiAmd64 = "uefi-amd64",
    UefiArm64 = "uefi-arm64",
});

impl Platform {
    pub fn arch(self) -> Arch {
        match self {
            Self::Bios | Self::UefiAmd64 => Arch::Amd64,
            Self::UefiArm64 => Arch::Arm64,
        }
    }
}

word_enum!(
    /// The files that rackd looks for in the image called `loaders`.
    Loader, "a loader" {
    IpxeBios = "undionly.kpxe",
    IpxeAmd64 = "snponly.efi",
    IpxeArm64 = "snponly-arm64.efi",
    ShimAmd64 = "shimx64.efi",
    GrubAmd64 = "grubx64.efi",
    ShimArm64 = "shimaa64.efi",
    GrubArm64 = "grubaa64.efi",
    // The same GRUB under one of these names too says that it has HTTP.
    HttpGrubAmd64 = "grubx64-http.efi",
    HttpGrubArm64 = "grubaa64-http.efi",
});

/// A stored file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Blob {
    pub sha256: Digest,
    /// In bytes.
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            sha256: Digest::of(bytes),
            size: bytes.len() as u64,
        }
    }
}

/// A disk's content, packed so that only blocks that hold data are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskImage {
    /// Where each chunk of `data` belongs, and its SHA-256.
    pub index: Blob,
    pub data: Blob,
    /// The least that a disk must hold.
    pub size_bytes: u64,
}

/// What an image boots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Payload {
    Kernel {
        kernel: Blob,
        initrds: Vec<Blob>,
    },
    Disk(DiskImage),
    /// Nothing but named files, like the loaders.
    Files,
}

/// A named set of files that nodes boot, or that is written to their disks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub name: Name,
    /// Only the loaders, which serve every architecture, have none.
    pub arch: Option<Arch>,
    /// Served like a node's configuration, and sent only to racks that need it.
    #[serde(default)]
    pub secret: bool,
    #[serde(flatten)]
    pub payload: Payload,
    /// Further files, by the name that `files.NAME` has in a command line.
    #[serde(default)]
    pub files: BTreeMap<Name, Blob>,
    /// What `rackctl image add` found inside a disk image. An image without it is
    /// compared with no profile or node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Arc<Contents>>,
}

impl Image {
    /// The name of the image that holds every [`Loader`].
    pub const LOADERS: &str = "loaders";

    /// The file of an enlist image that holds the programs which make a layout.
    pub const DISK_TOOLS: &str = "disk-tools";
    /// The one in which steps run.
    pub const STEP_TOOLS: &str = "step-tools";
    /// The one that names, for a NIC's PCI id, a file that can stand in for the first initrd.
    pub const FIRST_STAGES: &str = "first-stages";
    /// The one from which such a first stage fetches further drivers.
    pub const DRIVERS: &str = "drivers";

    /// The name of the image that runs the agent on `arch`.
    pub fn enlist_name(arch: Arch) -> &'static str {
        match arch {
            Arch::Amd64 => "enlist",
            Arch::Arm64 => "enlist-arm64",
        }
    }

    /// The command that makes the image of this name.
    pub fn command_for(name: &Name) -> String {
        match name.as_str() {
            "loaders" | "enlist" | "debian-live" | "debian-ignition" => {
                format!("rackctl image build {name}")
            }
            _ => format!("rackctl image add {name}"),
        }
    }

    /// Whether it is the loaders or an enlist image, which every boot may need.
    pub fn is_basic(&self) -> bool {
        let name = self.name.as_str();
        let enlists = |arch: &Arch| name == Self::enlist_name(*arch);
        name == Self::LOADERS || Arch::ALL.iter().any(enlists)
    }

    /// The copy that a deployment keeps. It leaves out the contents, which are larger
    /// than a whole node, and which an older rack would drop from its own copy.
    pub fn snapshot(&self) -> Self {
        Self {
            contents: None,
            ..self.clone()
        }
    }

    pub fn initrd_name(index: usize) -> String {
        format!("initrd{index}")
    }

    /// Every file, under the name by which a node asks for it.
    pub fn parts(&self) -> Vec<(String, Blob)> {
        let mut parts = Vec::new();
        if let Payload::Disk(disk) = &self.payload {
            parts.push(("disk-index".to_owned(), disk.index));
            parts.push(("disk-data".to_owned(), disk.data));
        }
        if let Payload::Kernel { kernel, initrds } = &self.payload {
            parts.push(("kernel".to_owned(), *kernel));
            let numbered = initrds.iter().enumerate();
            parts.extend(numbered.map(|(n, blob)| (Self::initrd_name(n), *blob)));
        }
        for (name, blob) in &self.files {
            parts.push((name.to_string(), *blob));
        }
        parts
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        self.parts().into_iter().map(|(_, blob)| blob)
    }
}
