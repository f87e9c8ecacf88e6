//! Where an image's file comes from: a path, or an HTTP or HTTPS URL.

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rackd_http::web_client;
use std::{fmt, fs::File, io::Read, path::PathBuf, str::FromStr};

#[derive(Clone, Debug)]
pub enum Source {
    Path(PathBuf),
    Url(String),
}

impl Source {
    /// Finds a mistyped path before anything is sent.
    pub fn check(&self) -> Result<()> {
        if let Self::Path(path) = self {
            ensure!(!path.metadata()?.is_dir(), "it is a folder: name a file");
        }
        Ok(())
    }

    /// The last part of its path.
    pub fn file_name(&self) -> String {
        let shown = self.to_string();
        let name = shown.rsplit('/').next().unwrap_or_default();
        match self {
            Self::Path(_) => name.to_owned(),
            Self::Url(_) => percent_decode_str(name).decode_utf8_lossy().into_owned(),
        }
    }

    /// Its bytes, and their number where that is known.
    pub fn open(&self) -> Result<(Box<dyn Read>, Option<u64>)> {
        match self {
            Self::Path(path) => {
                let file = File::open(path)?;
                let about = file.metadata()?;
                Ok((Box::new(file), about.is_file().then_some(about.len())))
            }
            Self::Url(url) => {
                let body = agent(url).get(url).call()?.into_body();
                ensure!(
                    body.mime_type() != Some("text/html"),
                    "it is a web page: give the URL of the file itself"
                );
                let size = body.content_length();
                Ok((Box::new(body.into_reader()), size))
            }
        }
    }
}

fn agent(url: &str) -> ureq::Agent {
    // A redirect must not turn a checked download into an unchecked one.
    let config = web_client().https_only(url.starts_with("https:"));
    config
        .user_agent(concat!("rackctl/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("http" | "https", _)) => Ok(Self::Url(text.to_owned())),
            Some((scheme, _)) if !scheme.contains('/') => {
                bail!("give a path, or a URL that starts with http:// or https://")
            }
            _ => Ok(Self::Path(text.into())),
        }
    }
}

/// Without a URL's password and query, which may be credentials.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => {
                let bare = url.split('?').next().unwrap_or_default();
                let (scheme, rest) = bare.split_once("://").unwrap_or_default();
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let host = authority.rsplit('@').next().unwrap_or_default();
                write!(f, "{scheme}://{host}{path}")
            }
        }
    }
}
