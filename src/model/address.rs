//! The addresses of BMCs and hypervisors. None may hold a password, since they
//! are shown in plans and errors, so a refusal never quotes one.

use super::Problem;
use derive_more::Display;
use std::{fmt, str::FromStr};
use url::{Host, Position, Url};

/// Longer than any host name and path in use.
const ADDRESS_BYTES: usize = 1024;
const IPMI_PORT: u16 = 623;

fn refuse(message: &str, fix: &str) -> Problem {
    Problem::new(&[], message, fix)
}

fn only(text: &str, others: &str) -> bool {
    text.len() <= ADDRESS_BYTES && crate::is_made_of(text, others)
}

/// A URL that is written out properly, with a host, no fragment and no port 0.
/// `Url` alone would guess what is meant, as a browser does.
pub(crate) fn strict_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let start = &url[..Position::BeforeHost];
    let (written, host) = text.split_at_checked(start.len())?;
    let proper = written.eq_ignore_ascii_case(start)
        && !host.starts_with(['/', '@', ':'])
        && (text.chars()).all(|c| c.is_ascii_graphic() && !"\\#".contains(c));
    (proper && url.has_host() && url.port() != Some(0)).then_some(url)
}

/// A name or an address that no program can take for an option, without brackets.
fn host(url: &Url) -> Option<String> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.to_string()),
        Host::Ipv6(address) => Some(address.to_string()),
        Host::Domain(name) => (name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && only(name, "-._"))
        .then(|| name.to_ascii_lowercase()),
    }
}

fn bracketed(host: &str) -> String {
    match host.contains(':') {
        true => format!("[{host}]"),
        false => host.to_owned(),
    }
}

/// An HTTP or HTTPS URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebAddress {
    pub tls: bool,
    pub host: String,
    pub port: u16,
    /// Starts with a slash.
    pub path: String,
}

impl FromStr for WebAddress {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.contains(['@', '?']) {
            return Err(refuse(
                "an address may hold no login and no query, since plans show it",
                "remove them, and use the password or token key",
            ));
        }
        let parse = || {
            let url = strict_url(text).filter(|_| only(text, "/-._~%:+=,[]"))?;
            let tls = text.starts_with("https:");
            (tls || text.starts_with("http:")).then_some(Self {
                tls,
                host: host(&url)?,
                port: url.port_or_known_default()?,
                path: only(url.path(), "/-._~%:+=,").then(|| url.path().to_owned())?,
            })
        };
        parse().ok_or_else(|| refuse("this is not a URL", "write it like https://10.12.8.11"))
    }
}

/// Without the path.
impl fmt::Display for WebAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual) = if self.tls {
            ("https", 443)
        } else {
            ("http", 80)
        };
        write!(f, "{scheme}://{}", bracketed(&self.host))?;
        match self.port {
            port if port == usual => Ok(()),
            port => write!(f, ":{port}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{}:{port}", bracketed(host))]
pub struct IpmiAddress {
    pub host: String,
    pub port: u16,
}

impl FromStr for IpmiAddress {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let fix = "write a host and any port, like 10.12.8.11 or 10.12.8.11:6230";
        let parse = || {
            let url = strict_url(&format!("ipmi://{text}")).filter(|_| only(text, "-._:[]"))?;
            let (host, port) = (host(&url)?, url.port().unwrap_or(IPMI_PORT));
            Some(Self { host, port })
        };
        parse().ok_or_else(|| refuse("this is not a BMC's address", fix))
    }
}

/// A URI of libvirt's QEMU driver that makes `virsh` run nothing but `ssh`.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct LibvirtUri(String);

impl FromStr for LibvirtUri {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.contains('?') {
            return Err(refuse(
                "a libvirt URI may have no query, since one can name a command to run",
                "remove it, and set keys and options in the SSH configuration of rackd's user",
            ));
        }
        // `virsh` is given the text, so `Url` must have had nothing to tidy in its path.
        let remote = |url: Url| {
            let schemes = ["qemu:", "qemu+ssh:", "qemu+tcp:", "qemu+tls:"];
            schemes.iter().any(|scheme| text.starts_with(scheme))
                && only(url.username(), "-._")
                && !url.username().starts_with('-')
                && url.password().is_none()
                && host(&url).is_some()
                && text.matches('/').count() == 3
        };
        let valid = match text
            .strip_suffix("/system")
            .or(text.strip_suffix("/session"))
        {
            Some("qemu://" | "qemu+unix://") => true,
            Some(_) => strict_url(text).is_some_and(remote),
            None => false,
        };
        let fix = "write it like qemu+ssh://ops@10.12.0.2/system or qemu:///system";
        (valid.then(|| Self(text.into()))).ok_or_else(|| refuse("this is not a libvirt URI", fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_libvirt_uri_cannot_name_a_command() {
        for text in ["qemu:///system", "qemu+ssh://ops@[::1]:22/session"] {
            assert_eq!(text.parse::<LibvirtUri>().unwrap().to_string(), text);
        }
        for text in [
            "qemu+ssh://h/system?command=true",
            "qemu+ext:///system",
            "qemu+ssh://-oProxyCommand/system",
            "qemu+ssh://-l@h/system",
            "qemu+ssh://%2Do/system",
            "qemu+ssh://ops:hunter2@h/system",
            "qemu+ssh:///system",
            "an-alias",
        ] {
            let refusal = text.parse::<LibvirtUri>().unwrap_err().to_string();
            assert!(!refusal.contains("hunter2"));
        }
    }

    #[test]
    fn a_url_is_not_repaired_as_a_browser_would() {
        for text in [
            "https:h",
            "https:/h",
            "https:///h",
            "https://@h",
            "https://h\\a",
            "https://h\t1",
            " https://h",
            "https://h#a",
            "https://h:0",
            "https://\u{e9}",
        ] {
            assert_eq!(strict_url(text), None, "{text}");
        }
    }

    #[test]
    fn ports_have_their_defaults() {
        let web: WebAddress = "https://BMC.example/redfish/v1".parse().unwrap();
        assert_eq!((web.port, &*web.path), (443, "/redfish/v1"));
        assert_eq!(web.to_string(), "https://bmc.example");
        assert_eq!("[::1]".parse::<IpmiAddress>().unwrap().port, 623);
        assert!("h:0".parse::<IpmiAddress>().is_err());
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn an_accepted_url_is_safe_in_a_request(text in "https?://[-a1:/ \\[\\]\n@]{0,3}[a1.:/]{0,6}") {
            if let Ok(web) = text.parse::<WebAddress>() {
                let spelled = format!("{web}{}", web.path);
                prop_assert!(!spelled.contains([' ', '\n', '@']) && !web.host.starts_with('-'));
                prop_assert_eq!(spelled.parse(), Ok(web));
            }
        }
    }
}
