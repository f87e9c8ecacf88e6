//! Where an image's file comes from: a path, or an HTTP or HTTPS URL.

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rackd_fetch::{WEB_SILENCE, root_cause, web};
use reqwest::{
    blocking::{ClientBuilder, Response},
    header::CONTENT_TYPE,
    redirect::Policy,
};
use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::PathBuf,
    str::FromStr,
};
use url::{Position, Url};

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
                let answer = get(url).map_err(|error| root_cause(&error))?;
                let status = answer.status();
                ensure!(status.is_success(), "http status: {}", status.as_u16());
                let kind = answer.headers().get(CONTENT_TYPE);
                ensure!(
                    !kind.is_some_and(|it| it.as_bytes().starts_with(b"text/html")),
                    "it is a web page: give the URL of the file itself"
                );
                let size = answer.content_length();
                Ok((Box::new(Download(answer)), size))
            }
        }
    }
}

fn get(url: &str) -> reqwest::Result<Response> {
    let client = ClientBuilder::from(web(None))
        .user_agent(concat!("rackctl/", env!("CARGO_PKG_VERSION")))
        .timeout(WEB_SILENCE)
        .redirect(Policy::default())
        // The query may be a credential.
        .referer(false)
        // A redirect must not turn a checked download into an unchecked one.
        .https_only(url.starts_with("https:"));
    client.build()?.get(url).send()
}

/// A body whose errors give their cause, and not the URL.
struct Download(Response);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| root_cause(&error))
    }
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
            Self::Url(url) => match Url::parse(url) {
                Ok(url) => {
                    let place = &url[Position::BeforeHost..Position::AfterPath];
                    write!(f, "{}://{place}", url.scheme())
                }
                Err(_) => f.write_str("that URL"),
            },
        }
    }
}
