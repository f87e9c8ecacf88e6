//! Where nodes are sent. DHCP and the scripts write these paths, and TFTP and
//! HTTP read them back. They are internal, and may change in any release.

use super::{Digest, Id, Mac, Name, Platform, word_enum};
use derive_more::Display;
use std::net::SocketAddrV4;

word_enum!(
    /// The loader that will read a script.
    Dialect, "a script language" {
    Ipxe = "ipxe",
    Grub = "grub",
});

/// Something that a node can ask for by name, over TFTP or HTTP alike.
/// It displays as the path that TFTP takes.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum BootPath {
    /// A file of the `loaders` image. They share a folder, since shim looks
    /// for GRUB beside itself.
    #[display("rackd/{_0}")]
    Loader(Name),
    /// A file that is never there. Firmware that is offered no file waits a
    /// minute for a better offer; after this one it goes on at once.
    #[display("rackd/boot-from-disk")]
    OwnDisk,
    /// The first file that a signed GRUB reads; its path is built in.
    #[display("grub/grub.cfg")]
    GrubEntry,
    #[display("rackd/script/{}/{platform}.{dialect}", mac.dashed())]
    Script {
        mac: Mac,
        platform: Platform,
        dialect: Dialect,
    },
    /// A part of an image that anybody may fetch.
    #[display("rackd/image/{sha256}/{part}")]
    Public { sha256: Digest, part: Name },
    /// The first initrd of an enlist image, or a smaller one for the NIC with this bus id.
    #[display("rackd/first-stage/{instead_of}/nic{nic}/initrd0")]
    FirstStage { instead_of: Digest, nic: String },
    /// Something for one boot of one node: configuration, or a secret image's part.
    #[display("rackd/node/{}/{token}/{part}", mac.dashed())]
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
            ["rackd", "first-stage", sha256, nic, "initrd0"] => Self::FirstStage {
                instead_of: sha256.parse().ok()?,
                nic: nic.strip_prefix("nic")?.to_owned(),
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
