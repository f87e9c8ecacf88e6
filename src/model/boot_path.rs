//! Where nodes are sent. DHCP and the scripts write these paths, and TFTP and
//! HTTP read them back. They are internal, and may change in any release.

use super::{Digest, Id, Mac, Name, Platform, word_enum};
use std::{fmt, net::SocketAddrV4};

word_enum!(
    /// The loader that will read a script.
    Dialect, "a script language" {
    Ipxe = "ipxe",
    Grub = "grub",
});

/// Something that a node can ask for by name, over TFTP or HTTP alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootPath {
    /// A file of the `loaders` image. They share a folder, since shim looks
    /// for GRUB beside itself.
    Loader(Name),
    /// A file that is never there. Firmware that is offered no file waits a
    /// minute for a better offer; after this one it goes on at once.
    OwnDisk,
    /// The first file that a signed GRUB reads; its path is built in.
    GrubEntry,
    Script {
        mac: Mac,
        platform: Platform,
        dialect: Dialect,
    },
    /// A part of an image that anybody may fetch.
    Public { sha256: Digest, part: Name },
    /// Something for one boot of one node: configuration, or a secret image's part.
    Private { mac: Mac, token: Id, part: Name },
}

impl BootPath {
    /// Reads a path whose slashes were tidied and which has no leading one.
    pub fn parse(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.splitn(6, '/').collect();
        Some(match segments[..] {
            ["grub", "grub.cfg"] => Self::GrubEntry,
            ["rackd", "boot-from-disk"] => Self::OwnDisk,
            ["rackd", file] => Self::Loader(file.parse().ok()?),
            ["rackd", "script", mac, file] => {
                let (platform, dialect) = file.split_once('.')?;
                Self::Script {
                    mac: mac.parse().ok()?,
                    platform: platform.parse().ok()?,
                    dialect: dialect.parse().ok()?,
                }
            }
            ["rackd", "image", sha256, part] => Self::Public {
                sha256: sha256.parse().ok()?,
                part: part.parse().ok()?,
            },
            ["rackd", "node", mac, token, part] => Self::Private {
                mac: mac.parse().ok()?,
                token: token.parse().ok()?,
                part: part.parse().ok()?,
            },
            _ => return None,
        })
    }

    pub fn url(&self, server: SocketAddrV4) -> String {
        format!("{}/{self}", base_url(server))
    }
}

/// The rack's HTTP server, without a trailing slash.
pub fn base_url(server: SocketAddrV4) -> String {
    match server.port() {
        80 => format!("http://{}", server.ip()),
        _ => format!("http://{server}"),
    }
}

/// The path as TFTP takes it.
impl fmt::Display for BootPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(file) => write!(f, "rackd/{file}"),
            Self::OwnDisk => f.write_str("rackd/boot-from-disk"),
            Self::GrubEntry => f.write_str("grub/grub.cfg"),
            Self::Script {
                mac,
                platform,
                dialect,
            } => {
                write!(f, "rackd/script/{}/{platform}.{dialect}", mac.dashed())
            }
            Self::Public { sha256, part } => write!(f, "rackd/image/{sha256}/{part}"),
            Self::Private { mac, token, part } => {
                write!(f, "rackd/node/{}/{token}/{part}", mac.dashed())
            }
        }
    }
}
