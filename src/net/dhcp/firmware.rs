//! What kind of client is asking, and which file it should boot.

use super::wire::{Message, MessageType, code, counted};
use derive_more::Display;
use rackd_model::{BootPath, Dialect, Loader, Mac, Name, Platform, View};
use std::{fmt, net::SocketAddrV4};

/// Features that iPXE lists in option 175.
const IPXE_HTTP: u8 = 19;
const IPXE_BZIMAGE: u8 = 24;
const IPXE_EFI: u8 = 36;

/// The stage of a boot that a packet comes from. `arch` is the number in
/// option 93.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ClientKind {
    Pxe {
        arch: u16,
    },
    HttpBoot {
        arch: u16,
    },
    /// It is `capable` if it can fetch a script by HTTP and start a kernel.
    Ipxe {
        arch: u16,
        capable: bool,
    },
    Os,
    /// The discover of a GRUB on virtual media. It is answered as an OS is.
    Grub,
}

fn platform(arch: u16) -> Option<Platform> {
    match arch {
        0 => Some(Platform::Bios),
        7 | 9 | 16 => Some(Platform::UefiAmd64),
        11 | 19 => Some(Platform::UefiArm64),
        _ => None,
    }
}

impl ClientKind {
    pub(super) fn of(message: &Message) -> Self {
        let class = message.option(code::VENDOR_CLASS).unwrap_or_default();
        let arch = arch(message, class);
        let features = message.option(code::IPXE);
        // iPXE also calls itself PXEClient. Taken for firmware, it would load
        // itself for ever.
        if features.is_some() || message.option(code::USER_CLASS).is_some_and(names_ipxe) {
            let has = |feature| message.sub_option(code::IPXE, feature).is_some();
            let format = if arch == 0 { IPXE_BZIMAGE } else { IPXE_EFI };
            let capable = features.is_none() || (has(IPXE_HTTP) && has(format));
            Self::Ipxe { arch, capable }
        } else if class.starts_with(b"HTTPClient") {
            Self::HttpBoot { arch }
        } else if class.starts_with(b"PXEClient") {
            Self::Pxe { arch }
        } else {
            Self::Os
        }
    }

    pub fn arch(self) -> Option<u16> {
        match self {
            Self::Pxe { arch } | Self::HttpBoot { arch } | Self::Ipxe { arch, .. } => Some(arch),
            Self::Os | Self::Grub => None,
        }
    }

    /// `None` for an OS, and for an architecture that rackd cannot boot.
    pub fn platform(self) -> Option<Platform> {
        platform(self.arch()?)
    }
}

/// GRUB gives no name, but unlike an OS its discover asks for no option.
pub(super) fn is_like_grub(message: &Message) -> bool {
    let absent = |code| message.option(code).is_none();
    message.kind == MessageType::Discover
        && [code::PARAMETERS, code::VENDOR_CLASS, code::CLIENT_ID]
            .into_iter()
            .all(absent)
}

/// Whether this is a Raspberry Pi's own boot loader. It calls itself a BIOS, so
/// only its maker's MAC prefixes tell.
pub fn is_raspberry_pi(kind: ClientKind, Mac([a, b, c, ..]): Mac) -> bool {
    const PREFIXES: [u32; 7] = [
        0x28cdc1, 0x2ccf67, 0x88a29e, 0xb827eb, 0xd83add, 0xdca632, 0xe45f01,
    ];
    kind == (ClientKind::Pxe { arch: 0 }) && PREFIXES.contains(&u32::from_be_bytes([0, a, b, c]))
}

fn names_ipxe(mut classes: &[u8]) -> bool {
    if classes == b"iPXE" {
        return true;
    }
    // RFC 3004 makes it a list, with a length before each entry.
    while let Some((class, rest)) = counted(classes) {
        if class == b"iPXE" {
            return true;
        }
        classes = rest;
    }
    false
}

/// The first listed architecture that can be booted, or else the first.
fn arch(message: &Message, class: &[u8]) -> u16 {
    let (pairs, _) = message.option(code::ARCH).unwrap_or_default().as_chunks();
    let mut listed = pairs.iter().map(|pair| u16::from_be_bytes(*pair));
    let in_class = || {
        let class = str::from_utf8(class).ok()?;
        class.split_once(":Arch:")?.1.get(..5)?.parse().ok()
    };
    let bootable = listed.clone().find(|arch| platform(*arch).is_some());
    // Only ROMs older than UEFI say nothing at all.
    bootable.or(listed.next()).or_else(in_class).unwrap_or(0)
}

impl fmt::Display for ClientKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stage, arch) = match *self {
            Self::Pxe { arch } => ("PXE firmware", arch),
            Self::HttpBoot { arch } => ("HTTP boot firmware", arch),
            Self::Ipxe { arch, capable } if capable => ("iPXE", arch),
            Self::Ipxe { arch, .. } => ("limited iPXE", arch),
            Self::Os => return f.write_str("OS"),
            Self::Grub => return f.write_str("GRUB"),
        };
        match platform(arch) {
            Some(platform) => write!(f, "{platform} {stage}"),
            None => write!(f, "{stage} of architecture {arch}"),
        }
    }
}

/// The boot file that a reply names.
/// It displays as the end of a sentence about a reply; nothing when no file was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Display, serde::Serialize, serde::Deserialize)]
pub enum BootFile {
    /// An OS asked, and needs none.
    #[display("")]
    NotAsked,
    /// `name` is a TFTP path or a URL.
    #[display(" with boot file {name}")]
    Loader { loader: Loader, name: String },
    #[display(" with boot file {url}")]
    Script { url: String },
    /// A file that is not there, in place of shim or GRUB.
    #[display(" with no loader, so that it boots its own disk")]
    OwnDisk { name: String },
    #[display(" with no boot file: {_0}")]
    Unavailable(NoBoot),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum NoBoot {
    #[error("there is no loader for architecture {0}")]
    Architecture(u16),
    #[error("{0} is not in the loaders image")]
    Missing(Loader),
    #[error("only a NIC with an Ethernet MAC can boot")]
    NoMac,
}

impl BootFile {
    pub(super) fn choose(
        view: &View,
        kind: ClientKind,
        mac: Option<Mac>,
        secure_boot: bool,
        to_disk: bool,
        http: SocketAddrV4,
    ) -> Self {
        let Some(arch) = kind.arch() else {
            return Self::NotAsked;
        };
        let Some(platform) = platform(arch) else {
            return Self::Unavailable(NoBoot::Architecture(arch));
        };
        let Some(mac) = mac else {
            return Self::Unavailable(NoBoot::NoMac);
        };
        if let ClientKind::Ipxe { capable: true, .. } = kind {
            let script = BootPath::Script {
                mac,
                platform,
                dialect: Dialect::Ipxe,
            };
            return Self::Script {
                url: script.url(http),
            };
        }
        let by_http = matches!(kind, ClientKind::HttpBoot { .. });
        let locate = |path: BootPath| match by_http {
            true => path.url(http),
            false => path.to_string(),
        };
        match loader(view, platform, by_http, secure_boot) {
            Ok(Loader::ShimAmd64 | Loader::ShimArm64 | Loader::GrubArm64) if to_disk => {
                let name = locate(BootPath::OwnDisk);
                Self::OwnDisk { name }
            }
            Ok(loader) => {
                let name = locate(BootPath::Loader(Name::fixed(loader.as_str())));
                Self::Loader { loader, name }
            }
            Err(missing) => Self::Unavailable(NoBoot::Missing(missing)),
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Loader { name, .. } | Self::Script { url: name } | Self::OwnDisk { name } => {
                Some(name)
            }
            Self::NotAsked | Self::Unavailable(_) => None,
        }
    }
}

/// The best loader that is there, or the file whose absence is to blame.
fn loader(view: &View, platform: Platform, by_http: bool, secure: bool) -> Result<Loader, Loader> {
    let have = |loader| view.loader(loader).map(|_| loader).ok_or(loader);
    // shim is of no use without the GRUB that it goes on to load.
    let signed = |shim, grub| have(shim).and_then(|shim| have(grub).map(|_| shim));
    let signed_arm64 = || signed(Loader::ShimArm64, Loader::GrubArm64);
    // Debian 12's GRUB has no HTTP, so with it HTTP boot always takes iPXE.
    let usable = |grub, with_http| {
        !by_http || (have(grub).is_ok() && view.loader(grub) == view.loader(with_http))
    };
    match platform {
        Platform::Bios => have(Loader::IpxeBios),
        Platform::UefiAmd64 if secure && usable(Loader::GrubAmd64, Loader::HttpGrubAmd64) => {
            signed(Loader::ShimAmd64, Loader::GrubAmd64)
        }
        Platform::UefiAmd64 => have(Loader::IpxeAmd64),
        Platform::UefiArm64 if !usable(Loader::GrubArm64, Loader::HttpGrubArm64) => {
            have(Loader::IpxeArm64)
        }
        Platform::UefiArm64 if secure => {
            signed_arm64().or_else(|missing| have(Loader::GrubArm64).map_err(|_| missing))
        }
        Platform::UefiArm64 => have(Loader::IpxeArm64)
            .or_else(|_| signed_arm64())
            .or_else(|_| have(Loader::GrubArm64)),
    }
}
