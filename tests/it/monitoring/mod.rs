//! What `docs/how-to/monitoring.md` promises.

mod deliveries;
mod health;
mod metrics;
pub mod receiver;
mod webhooks;

use crate::harness::{Outcome, REGION_IP, Site, TIMEOUT, http, wait_until};
use rackd_lab::{Daemon, Host};
use std::{collections::BTreeMap, fs, net::TcpStream};

pub const LOCAL: &str = "127.0.0.1:7480";
/// The rack's, on the transit network.
const AT_RACK: &str = "198.18.0.2:7480";

/// Gives a daemon its `[monitoring]`, for the next start.
pub fn listen(daemon: &Daemon, address: &str) {
    let file = fs::read_to_string(daemon.config_path()).unwrap();
    let rest = &file[file.find("state_dir").unwrap()..];
    let file = format!("monitoring.listen = {address:?}\n{rest}");
    fs::write(daemon.config_path(), file).unwrap();
}

fn connect(from: &Host, address: &str) -> std::io::Result<TcpStream> {
    let stream = from.enter(|| TcpStream::connect(address)).unwrap()?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

pub fn get(from: &Host, address: &str, path: &str) -> http::Response {
    let stream = connect(from, address).unwrap();
    http::exchange(stream, "GET", path, &[("Host", address)], b"")
}

/// The body and then the status, from the region's own port.
pub fn get_at_region(site: &Site, path: &str, token: Option<&str>) -> String {
    let mut curl = site.region.host.command("curl").unwrap();
    curl.args(["--insecure", "--silent", "--write-out", "%{http_code}"]);
    curl.args(token.iter().flat_map(|it| ["--oauth2-bearer", it.trim()]));
    let url = format!("https://{REGION_IP}:7443{path}");
    Outcome::of(curl.arg(url)).expect(0).stdout
}

/// Each series, as it is spelled, with its value.
pub fn series(page: &str) -> BTreeMap<&str, f64> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
    samples
        .map(|(name, value)| (name, value.parse().unwrap()))
        .collect()
}

/// Returns the page. A series is written `name` or `name{key=value,…}`, and
/// need not have all of its labels.
#[track_caller]
pub fn wait_for_figures(daemon: &Daemon, wanted: &[(&str, f64)]) -> String {
    let mut page = String::new();
    let mut told = None;
    wait_until("the metrics to agree", || {
        page = get(&daemon.host, LOCAL, "/metrics").ok().text();
        let wrong = (wanted.iter().map(|it| (it, figure(&page, it.0))))
            .find(|((_, value), found)| *found != Some(*value));
        if wrong.is_some() && wrong != std::mem::replace(&mut told, wrong) {
            eprintln!("not yet: {wrong:?}");
        }
        wrong.is_none()
    });
    page
}

pub fn figure(page: &str, wanted: &str) -> Option<f64> {
    let parts = |text: &str| -> Vec<String> {
        let parts = text.split(['{', ',', '}']).filter(|it| !it.is_empty());
        parts.map(|it| it.replace('"', "")).collect()
    };
    let (wanted, mut all) = (parts(wanted), series(page).into_iter());
    let found = all.find(|(name, _)| wanted.iter().all(|it| parts(name).contains(it)));
    found.map(|(_, value)| value)
}
