//! `rackd.toml`: facts about this host, and nothing about the site.

use super::one_or_more::OneOrMore;
use rackd_model::{Name, Problem, Problems, Rate, schema};
use rackd_net::interfaces::Selector;
use rackd_protocol::api::DEFAULT_SOCKET;
use rackd_rack::{RegionUrl, Settings};
use rackd_region as region;
use rackd_region::{CertificateFiles, Database};
use rackd_storage::read_text;
use rustls::pki_types::ServerName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    net::SocketAddr,
    num::NonZeroU16,
    ops::Range,
    path::{Path, PathBuf},
};
use toml::Spanned;

/// Far more than any such file; it keeps a wrong path from filling memory.
const FILE_BYTES: usize = 1 << 20;
/// What `sockaddr_un` holds.
const SOCKET_PATH_BYTES: usize = 107;
const DEFAULT_STATE_DIR: &str = "/var/lib/rackd";
const DEFAULT_HTTP_PORT: u16 = 80;

#[derive(Debug)]
pub struct Config {
    pub state_dir: PathBuf,
    pub socket: PathBuf,
    pub rack: Option<Settings>,
    pub region: Option<region::Settings>,
    /// Where metrics and health are served with no token.
    pub monitoring: Option<SocketAddr>,
}

/// Facts about one host, and the roles that it has. Relative paths start from the file's
/// folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// The folder of everything that rackd stores.
    #[schemars(extend("default" = DEFAULT_STATE_DIR))]
    state_dir: Option<PathBuf>,
    /// The local API. Whoever can write to it is an administrator.
    #[schemars(with = "Option<PathBuf>", extend("default" = DEFAULT_SOCKET))]
    socket: Option<Spanned<PathBuf>>,
    #[schemars(with = "Option<RackTable>")]
    rack: Option<Spanned<RackTable>>,
    region: Option<RegionTable>,
    monitoring: Option<MonitoringTable>,
}

/// Makes this host a rack controller, which boots the machines on its admin network.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RackTable {
    /// What the site file's subnets call this rack.
    name: Name,
    /// Where to serve: an interface's name, a glob, a MAC, or a list of them.
    #[schemars(with = "OneOrMore<Selector>")]
    admin: Spanned<OneOrMore<Selector>>,
    /// The port for scripts, images and configuration.
    #[schemars(extend("default" = DEFAULT_HTTP_PORT))]
    http_port: Option<NonZeroU16>,
    /// A folder that is served as it is, to anybody on the admin network: by TFTP, and
    /// under `/files/` by HTTP.
    #[schemars(with = "Option<PathBuf>")]
    files: Option<Spanned<PathBuf>>,
    /// The region's URLs, in order of preference. Required without `[region]`, and refused
    /// with it.
    #[schemars(with = "Option<OneOrMore<RegionUrl>>")]
    regions: Option<Spanned<OneOrMore<RegionUrl>>>,
    /// Holds the token from `rackctl enlist rack`. Refused with `[region]`.
    #[schemars(with = "Option<PathBuf>")]
    join_token_file: Option<Spanned<PathBuf>>,
    /// The most that images take of the link. Refused with `[region]`.
    #[schemars(with = "Option<Rate>")]
    image_rate: Option<Spanned<Rate>>,
}

/// Makes this host a region controller, which holds the site.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RegionTable {
    /// The address and port of the HTTPS API, and of the link that racks open.
    #[schemars(with = "Option<String>", pattern(r"^([0-9.]+|\[.+\]):[0-9]+$"))]
    #[schemars(extend("default" = format!("0.0.0.0:{}", RegionUrl::DEFAULT_PORT)))]
    listen: Option<Spanned<String>>,
    /// A `postgres://` URL, which several processes can share. Without one, the region is
    /// in SQLite.
    #[schemars(with = "Option<String>", pattern("^postgres(ql)?://"))]
    database: Option<Spanned<toml::Value>>,
    /// The DNS names and translated addresses by which clients reach the region. Its CA
    /// vouches for these, and for this host's own name and addresses.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    names: Vec<Spanned<String>>,
    /// Your own certificate and its chain, as PEM. It is shown for the names that it holds.
    #[schemars(with = "Option<PathBuf>")]
    certificate: Option<Spanned<PathBuf>>,
    /// That certificate's key, as PEM.
    #[schemars(with = "Option<PathBuf>")]
    key: Option<Spanned<PathBuf>>,
}

impl RegionTable {
    fn settings(
        self,
        folder: &Path,
        mistake: &mut impl FnMut(Range<usize>, &str),
    ) -> region::Settings {
        let database = self.database.and_then(|url| {
            let parsed = Database::parse(url.get_ref().as_str().unwrap_or_default(), folder);
            parsed
                .map_err(|error| mistake(url.span(), &error.to_string()))
                .ok()
        });
        let listen = self.listen.and_then(|listen| {
            let fix = "listen is not an address and a port; write it like \"0.0.0.0:7443\"";
            let parsed = listen.get_ref().parse();
            parsed.map_err(|_| mistake(listen.span(), fix)).ok()
        });
        for (at, name) in self.names.iter().enumerate() {
            let mut earlier = self.names[..at].iter();
            if earlier.any(|it| region::are_nested(it.get_ref(), name.get_ref())) {
                let fix = "one entry in names is a subdomain of another, so the CA would vouch for that whole domain; keep one, or give your own certificate";
                mistake(name.span(), fix);
            }
        }
        let names = self.names.into_iter().filter_map(|name| {
            let fix = "an entry in names is not a DNS name or address; write it like \"region.example.com\", with no port or *";
            let span = name.span();
            ServerName::try_from(name.into_inner()).map_err(|_| mistake(span, fix)).ok()
        });
        let names = names.collect();
        let certificate = match (self.certificate, self.key) {
            (Some(chain), Some(key)) => Some(CertificateFiles {
                chain: folder.join(chain.get_ref()),
                key: folder.join(key.get_ref()),
            }),
            (Some(alone), None) | (None, Some(alone)) => {
                let fix = "certificate and key go together; add the other";
                mistake(alone.span(), fix);
                None
            }
            (None, None) => None,
        };
        region::Settings {
            listen: listen.unwrap_or(([0, 0, 0, 0], RegionUrl::DEFAULT_PORT).into()),
            database,
            names,
            certificate,
        }
    }
}

/// Serves `/metrics`, `/healthz` and `/readyz` as plain HTTP, with no token.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MonitoringTable {
    /// An address and a port. A rack turns its admin network away, unless the address is
    /// its own on that network.
    #[schemars(with = "String", pattern(r"^([0-9.]+|\[.+\]):[0-9]+$"))]
    listen: Spanned<String>,
}

impl MonitoringTable {
    fn address(
        &self,
        on_rack: bool,
        mistake: impl FnOnce(Range<usize>, &str),
    ) -> Option<SocketAddr> {
        let address = self.listen.get_ref().parse::<SocketAddr>().ok();
        let message = match address.filter(|it| it.port() != 0) {
            None => "listen is not an address and a port; write it like \"127.0.0.1:7480\"",
            Some(SocketAddr::V6(address)) if on_rack && !address.ip().is_loopback() => {
                "a rack knows its admin network only by IPv4, and could not keep it out; give an IPv4 address"
            }
            address => return address,
        };
        mistake(self.listen.span(), message);
        None
    }
}

impl Config {
    /// The JSON Schema of the file.
    pub fn schema() -> Value {
        schema::of_toml::<File>("rackd.toml", |root| {
            let remote = json!({ "regions": false, "join_token_file": false, "image_rate": false });
            root["if"] = json!({ "required": ["region"] });
            root["then"] = json!({ "properties": { "rack": { "properties": remote } } });
            root["else"] = json!({ "required": ["rack"], "properties": { "rack": { "required": ["regions"] } } });
        })
    }

    pub fn load(path: &Path) -> Result<Self, Problems> {
        let unreadable = |error: std::io::Error| {
            let message = format!("cannot read {}: {error}", path.display());
            let fix = "give the path of a rackd.toml that you can read";
            Problems(vec![Problem::new(&[], message, fix)])
        };
        let text = read_text(path, FILE_BYTES).map_err(unreadable)?;
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let place = |(span, said): (Range<usize>, String)| {
            let before = text.bytes().take(span.start);
            let line = before.filter(|byte| *byte == b'\n').count();
            let source = text.lines().nth(line).unwrap_or_default().trim();
            // A database URL may hold a password.
            let key = source.split_once("://").map_or(source, |(key, _)| key);
            let key = key
                .find("database")
                .map_or(key, |at| &key[..at + "database".len()]);
            let (message, fix) = said.split_once("; ").unwrap_or((&said, ""));
            let mut problem = Problem::new(&[], message, fix).in_file(path.display());
            problem.place_mut().line = Some(line + 1);
            problem.place_mut().source = Some(rackd_model::printable(key, 100));
            problem
        };
        Self::parse(&text, absolute.parent().unwrap_or(Path::new("/")))
            .map_err(|found| Problems(found.into_iter().map(place).collect()))
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, Vec<(Range<usize>, String)>> {
        let file: File = toml::from_str(text)
            .map_err(|error| vec![(error.span().unwrap_or(0..0), error.message().to_owned())])?;
        let mut mistakes = Vec::new();
        let mut mistake =
            |span: Range<usize>, message: &str| mistakes.push((span, message.to_owned()));

        let state_dir = folder.join(file.state_dir.unwrap_or(DEFAULT_STATE_DIR.into()));
        let socket = file
            .socket
            .as_ref()
            .map_or(DEFAULT_SOCKET.into(), |path| folder.join(path.get_ref()));
        if let Some(path) = file.socket
            && socket.as_os_str().len() > SOCKET_PATH_BYTES
        {
            let fix = format!(
                "a socket's path is at most {SOCKET_PATH_BYTES} bytes; choose a shorter one"
            );
            mistake(path.span(), &fix);
        }
        if file.rack.is_none() && file.region.is_none() {
            let fix = "this host has no role; add a [rack] table, a [region] table, or both";
            mistake(0..0, fix);
        }
        let monitoring =
            (file.monitoring).and_then(|it| it.address(file.rack.is_some(), &mut mistake));
        let region = file
            .region
            .map(|table| table.settings(folder, &mut mistake));
        let rack = file.rack.map(|table| {
            let (span, table) = (table.span(), table.into_inner());
            let remote = [table.regions.as_ref().map(Spanned::span), table.join_token_file.as_ref().map(Spanned::span), table.image_rate.as_ref().map(Spanned::span)];
            if region.is_some() {
                for span in remote.into_iter().flatten() {
                    mistake(span, "this host is its own region, so regions, join_token_file and image_rate have no use; remove this key, or the [region] table");
                }
            } else if table.regions.is_none() {
                mistake(span, "the rack has no region; add regions = [\"https://HOST:7443\"], or a [region] table to be its own");
            }
            let files = table.files.map(|files| {
                let path = folder.join(files.get_ref());
                let resolved = |path: &Path| path.canonicalize().unwrap_or(path.to_owned());
                if resolved(&state_dir).starts_with(resolved(&path)) {
                    mistake(files.span(), "files holds state_dir, so it would serve the secrets; choose a folder of its own");
                }
                path
            });
            Settings {
                name: table.name,
                admin: table.admin.into_inner().0,
                http_port: table.http_port.map_or(DEFAULT_HTTP_PORT, NonZeroU16::get),
                files,
                image_rate: table.image_rate.map(Spanned::into_inner),
                regions: table.regions.map(|regions| regions.into_inner().0).unwrap_or_default(),
                join_token_file: table.join_token_file.map(|path| folder.join(path.into_inner())),
            }
        });
        if mistakes.is_empty() {
            Ok(Self {
                state_dir,
                socket,
                rack,
                region,
                monitoring,
            })
        } else {
            Err(mistakes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config, Problems> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rackd.toml");
        std::fs::write(&path, text).unwrap();
        Config::load(&path)
    }

    #[test]
    fn the_examples_have_the_roles_that_their_names_say() {
        for (name, rack, region) in [
            ("rackd", true, true),
            ("rackd-rack", true, false),
            ("rackd-region", false, true),
        ] {
            let path = format!("{}/../../config/{name}.toml", env!("CARGO_MANIFEST_DIR"));
            let config = Config::load(Path::new(&path)).unwrap();
            assert_eq!(
                (config.rack.is_some(), config.region.is_some()),
                (rack, region),
                "{name}"
            );
        }
    }

    #[test]
    fn each_mistake_names_its_line() {
        let rack = "[rack]\nname = \"dc0\"\nadmin = \"eth1\"\n";
        let refused = |text: &str, expected: &str| {
            let error = load(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        };
        refused("", ":1: this host has no role");
        refused(rack, ":1: the rack has no region");
        refused(
            "[region]\nlisten = \"7443\"",
            ":2: listen is not an address",
        );
        for (more, expected) in [
            ("htp_port = 80\n", "unknown field `htp_port`"),
            ("http_port = 0\n[region]", "invalid value"),
            (
                "regions = [\"http://a\"]\n",
                "\"http://a\" is not a region's URL",
            ),
            ("regions = []\n", "the list is empty"),
            (
                "regions = [\"https://a\"]\n[region]",
                "this host is its own region",
            ),
            ("files = \"/var\"\n[region]", "files holds state_dir"),
        ] {
            refused(&format!("{rack}{more}"), &format!(":4: {expected}"));
        }
        for (url, expected) in [
            (
                "postgres://u:a@hunter2@h",
                "database is not a PostgreSQL URL",
            ),
            (
                "host=h password=hunter2",
                "database is not a PostgreSQL URL",
            ),
            (
                "postgres://u:hunter2@h?sslmode=maybe",
                "sslmode in database is",
            ),
            ("postgres://u@h?hunter2=1", "database has an option"),
            (
                "postgres://u:hunter2@h?sslrootcert=no.pem",
                "cannot read the sslrootcert",
            ),
        ] {
            let text = format!("[region]\ndatabase = \"{url}\"");
            refused(&text, &format!(":2: {expected}"));
        }
    }

    #[test]
    fn a_file_saved_on_windows_loads() {
        let config = load(
            "\u{feff}[rack]\r\nname = \"DC0\"\r\nadmin = [\"enp1*\", \"52:54:00:12:00:01\"]\r\n[region]\r\n",
        );
        let rack = config.unwrap().rack.unwrap();
        assert_eq!(
            (rack.name.as_str(), rack.admin.len(), rack.http_port),
            ("dc0", 2, 80)
        );
    }
}
