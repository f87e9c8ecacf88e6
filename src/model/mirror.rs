//! Package mirrors, and which URLs lie inside them. The rack and the region
//! each decide that with the same function.

use super::{Problem, address::strict_url, serde_as_text, services::is_dns_name};
use percent_encoding::percent_decode_str;
use std::{fmt, str::FromStr};
use url::Url;

const URL_BYTES: usize = 2048;

/// A mirror's root, or a file under one, spelled in exactly one way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    tls: bool,
    host: String,
    /// `None` is the scheme's own.
    port: Option<u16>,
    /// Decoded. None of them can mean a folder above, to any server.
    segments: Vec<String>,
}

impl Mirror {
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// What to fetch for `url`, if one of `mirrors` holds it. A mirror that is
    /// listed with https is fetched so, however it was asked for.
    pub fn locate(mirrors: &[Self], url: &str) -> Option<Self> {
        let file: Self = url.parse().ok()?;
        let holds = |root: &&Self| {
            (&root.host, root.port) == (&file.host, file.port)
                && file.segments.starts_with(&root.segments)
        };
        let tls = mirrors.iter().filter(holds).map(|root| root.tls).max()?;
        Some(Self {
            tls: tls || file.tls,
            ..file
        })
    }

    /// Everything else counts as an index.
    pub fn is_package(&self) -> bool {
        let ending = self.segments.last().and_then(|name| name.rsplit_once('.'));
        matches!(ending, Some((_, "deb" | "udeb" | "ddeb" | "rpm")))
    }

    /// The SHA-256 that its name gives its content. Any other file may be rebuilt.
    pub fn named_digest(&self) -> Option<super::Digest> {
        match self.segments.as_slice() {
            [.., folder, kind, digest] if folder == "by-hash" && kind == "SHA256" => {
                digest.parse().ok()
            }
            _ => None,
        }
    }

    /// Its scheme, host and port.
    pub fn origin(&self) -> String {
        let root = Self {
            segments: Vec::new(),
            ..self.clone()
        };
        root.to_string()
    }

    /// The URL that a redirect from here names.
    pub fn join(&self, location: &str) -> String {
        let joined = Url::parse(&self.to_string()).and_then(|here| here.join(location));
        joined.map_or_else(|_| location.to_owned(), String::from)
    }
}

impl FromStr for Mirror {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let segment = |raw: &str| {
            let plain = percent_decode_str(raw).decode_utf8().ok()?;
            crate::is_made_of(&plain, "-._~+:@=,^").then(|| plain.into_owned())
        };
        let parse = || {
            let url = strict_url(text.trim())?;
            let host = url.host_str().filter(|host| is_dns_name(host))?;
            // `Url` resolves "..", and some servers read "..;" as the same.
            let bare = !percent_decode_str(text).decode_utf8_lossy().contains("/..")
                && matches!(url.scheme(), "http" | "https")
                && !url.authority().contains('@')
                && url.query().is_none();
            let segments = url.path_segments()?.filter(|raw| !raw.is_empty());
            (bare && text.len() <= URL_BYTES).then_some(Self {
                tls: url.scheme() == "https",
                host: host.to_owned(),
                port: url.port(),
                segments: segments.map(segment).collect::<Option<_>>()?,
            })
        };
        // It is not quoted, since it may hold a password.
        let fix = "write it like http://deb.debian.org/debian, with no user, query or \"..\"";
        // It is stored as it prints, which may be longer, and must be read back.
        let mirror = parse().filter(|it| it.to_string().len() <= URL_BYTES);
        mirror.ok_or_else(|| Problem::new(&[], "this is not a mirror's URL", fix))
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http{}://{}", if self.tls { "s" } else { "" }, self.host)?;
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        // Object stores read a bare plus as a space.
        let mut segments = self.segments.iter();
        segments.try_for_each(|it| write!(f, "/{}", it.replace('+', "%2B").replace('^', "%5E")))
    }
}

serde_as_text!(Mirror);

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn located(url: &str) -> Option<String> {
        let mirrors = ["http://m.test/debian/", "https://s.test"].map(|it| it.parse().unwrap());
        Mirror::locate(&mirrors, url).map(|file| file.to_string())
    }

    #[test]
    fn only_what_lies_under_a_mirror_is_located() {
        for (asked, fetched) in [
            (
                "http://M.test:80/debian/./g%2b%2b_1%7e.deb",
                "http://m.test/debian/g%2B%2B_1~.deb",
            ),
            ("http://s.test/a", "https://s.test/a"),
            ("https://m.test/debian/a", "https://m.test/debian/a"),
        ] {
            assert_eq!(located(asked).as_deref(), Some(fetched));
        }
        for outside in [
            "m.test/debian-security/a",
            "m.test/debian/../a",
            "m.test/debian/%2e%2e/a",
            "m.test/debian/%252e%252e/a",
            "m.test/debian/..%2fa",
            "m.test/debian/..;/a",
            "m.test/debian/a\\..\\..\\b",
            "m.test/debian/a?b",
            "m.test/debian/a%0d%0aHost:b",
            "m.test:81/debian/a",
            "m.test@other.test/debian/a",
            "m.test:80@other.test/debian/a",
            "m.test.other.test/debian/a",
            "s.test:443/a",
        ] {
            assert_eq!(located(&format!("http://{outside}")), None, "{outside}");
        }
    }

    #[test]
    fn the_limit_holds_for_the_url_as_it_is_stored() {
        let with = |pluses| format!("http://m.test/{}", "+".repeat(pluses)).parse::<Mirror>();
        let longest = with(678).unwrap();
        assert_eq!(longest.to_string().parse().ok(), Some(longest));
        assert!(with(679).is_err());
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn no_spelling_leaves_the_mirror(path in "(/|\\.|\\.\\.|%2e|%2f|%25|a|\\+|debian|@|\\?){0,6}") {
            if let Some(url) = located(&format!("http://m.test/debian{path}")) {
                let rest = url.strip_prefix("http://m.test/debian").unwrap();
                prop_assert!(rest.is_empty() || rest.starts_with('/'));
                prop_assert!(!percent_decode_str(rest).decode_utf8_lossy().contains("/.."));
                prop_assert_eq!(located(&url), Some(url));
            }
        }
    }
}
