//! The addresses of BMCs and hypervisors. None may hold a password, since they
//! are shown in plans and errors, so a refusal never quotes one.

use super::Problem;
use std::{fmt, net::Ipv6Addr, str::FromStr};

/// Longer than any host name and path in use.
const ADDRESS_BYTES: usize = 1024;
const IPMI_PORT: u16 = 623;

fn refuse(message: &str, fix: &str) -> Problem {
    Problem::new(&[], message, fix)
}

fn only(text: &str, others: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
    text.len() <= ADDRESS_BYTES && text.chars().all(fits)
}

/// A name or an address that no program can take for an option, and any port.
fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|port| *port != 0)?))
        }
        _ => (text, None),
    };
    let host = match host.strip_prefix('[') {
        Some(rest) => rest
            .strip_suffix(']')?
            .parse::<Ipv6Addr>()
            .ok()?
            .to_string(),
        None => (host.starts_with(|c: char| c.is_ascii_alphanumeric()) && only(host, "-._"))
            .then(|| host.to_ascii_lowercase())?,
    };
    Some((host, port))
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

impl WebAddress {
    fn usual_port(tls: bool) -> u16 {
        if tls { 443 } else { 80 }
    }

    /// As the `Host` header spells it.
    pub fn authority(&self) -> String {
        match self.port == Self::usual_port(self.tls) {
            true => bracketed(&self.host),
            false => format!("{}:{}", bracketed(&self.host), self.port),
        }
    }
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
            let (scheme, rest) = text.split_once("://")?;
            let tls = ["http", "https"].iter().position(|it| *it == scheme)? == 1;
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            let (host, port) = host_and_port(authority)?;
            only(path, "/-._~%:+=,").then(|| Self {
                tls,
                host,
                port: port.unwrap_or(Self::usual_port(tls)),
                path: format!("/{path}"),
            })
        };
        parse().ok_or_else(|| refuse("this is not a URL", "write it like https://10.12.8.11"))
    }
}

/// Without the path.
impl fmt::Display for WebAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpmiAddress {
    pub host: String,
    pub port: u16,
}

impl FromStr for IpmiAddress {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let fix = "write a host and any port, like 10.12.8.11 or 10.12.8.11:6230";
        let (host, port) =
            host_and_port(text).ok_or_else(|| refuse("this is not a BMC's address", fix))?;
        let port = port.unwrap_or(IPMI_PORT);
        Ok(Self { host, port })
    }
}

impl fmt::Display for IpmiAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", bracketed(&self.host), self.port)
    }
}

/// A URI of libvirt's QEMU driver that makes `virsh` run nothing but `ssh`.
#[derive(Clone, Debug, PartialEq, Eq)]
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
        let parse = || {
            let (scheme, rest) = text.split_once("://")?;
            let (authority, path) = rest.split_once('/')?;
            let (user, host) = authority.split_once('@').unwrap_or(("root", authority));
            let reached = match scheme {
                "qemu" | "qemu+unix" if authority.is_empty() => true,
                "qemu" | "qemu+ssh" | "qemu+tcp" | "qemu+tls" => host_and_port(host).is_some(),
                _ => false,
            };
            let user = only(user, "-._") && user.starts_with(|c| c != '-');
            (reached && user && matches!(path, "system" | "session")).then(|| Self(text.into()))
        };
        let fix = "write it like qemu+ssh://ops@10.12.0.2/system or qemu:///system";
        parse().ok_or_else(|| refuse("this is not a libvirt URI", fix))
    }
}

impl fmt::Display for LibvirtUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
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
