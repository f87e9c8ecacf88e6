//! Where a new rack gets rackd's Debian package.

use crate::{failure::Usage, progress::Metered, source::Source};
use anyhow::{Context, Result, bail, ensure};
use rackd_client::Client;
use rackd_model::{Blob, Digest};
use rackd_protocol::{
    api::Invite,
    link::{rack::INSTALLER, trust::LINK_NAME},
};
use rackd_rack::RegionUrl;
use std::{fs::File, io::Read, path::Path};

/// Many times the package, even of debug binaries.
const PACKAGE_BYTES: u64 = 256 << 20;
/// What servers take in a request's line.
const URL_BYTES: usize = 4096;
/// An `ar` archive whose first member is that of every Debian package.
const MAGIC: &[u8] = b"!<arch>\ndebian-binary";

pub(super) enum Package {
    File(Vec<u8>),
    Url(String, Digest),
}

/// A package that a rack can fetch.
pub(crate) enum Placed {
    AtRegion(Blob),
    Url(String, Digest),
}

impl Package {
    pub(super) fn open(source: &Source, sha256: Option<Digest>) -> Result<Self> {
        match (source, sha256) {
            (Source::Path(path), _) => {
                let unusable = || format!("cannot use {source} as the package");
                Ok(Self::File(read(path, sha256).with_context(unusable)?))
            }
            (Source::Url(_), None) => bail!(Usage::new(
                "the rack runs what it fetches as root: add --package-sha256, or give --package a file"
            )),
            (Source::Url(url), Some(sha256)) => {
                let plain = url.len() <= URL_BYTES && url.chars().all(|c| c.is_ascii_graphic());
                ensure!(
                    plain && url::Url::parse(url).is_ok(),
                    Usage::new(format!(
                        "--package is not a URL of at most {URL_BYTES} bytes: write %20 for a space, and so on"
                    ))
                );
                Ok(Self::Url(url.clone(), sha256))
            }
        }
    }

    /// Gives a file to the region.
    pub(super) fn place(self, client: &Client) -> Result<Placed> {
        Ok(match self {
            Self::Url(url, sha256) => Placed::Url(url, sha256),
            Self::File(content) => {
                let size = Some(content.len() as u64);
                let mut source = Metered::new(&content[..], "package", size);
                Placed::AtRegion(client.upload(&mut source, size)?)
            }
        })
    }
}

fn read(path: &Path, sha256: Option<Digest>) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    (File::open(path)?.take(PACKAGE_BYTES + 1)).read_to_end(&mut content)?;
    ensure!(
        content.starts_with(MAGIC),
        "it is not a Debian package: give the .deb that scripts/package builds"
    );
    ensure!(
        content.len() as u64 <= PACKAGE_BYTES,
        "it is over the limit of {PACKAGE_BYTES} bytes"
    );
    let found = Digest::of(&content);
    ensure!(
        sha256.is_none_or(|wanted| wanted == found),
        "its SHA-256 is {found}, and not what --package-sha256 says"
    );
    Ok(content)
}

impl Placed {
    pub(super) fn invite(&self, reuse: bool) -> Invite {
        let package = match self {
            Self::AtRegion(blob) => Some(*blob),
            Self::Url(..) => None,
        };
        Invite { package, reuse }
    }

    /// For `rackd-join`.
    pub(super) fn arguments(&self, regions: &[RegionUrl]) -> Vec<String> {
        match self {
            Self::Url(url, sha256) => vec![sha256.to_string(), url.clone()],
            Self::AtRegion(blob) => {
                let url = format!("https://{LINK_NAME}{INSTALLER}");
                let first = [blob.sha256.to_string(), url].into_iter();
                first
                    .chain(regions.iter().map(RegionUrl::to_string))
                    .collect()
            }
        }
    }
}
