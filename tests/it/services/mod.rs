//! DNS, time and the package proxy, against dig, BIND's checker, chrony and apt.

mod chrony;
mod large;
mod long;
pub mod mirror;
mod names;
mod packages;
mod reservations;
mod time;

use crate::harness::{Client, Outcome, Pxe, SUBNET, Site, mac};
use serde_json::Value;

/// `web-1`, with a profile of each kind.
fn site_file(subnet: &str, more: &str) -> String {
    format!(
        "domain = 'lab.example'\n{SUBNET}{subnet}
        [node.web-1]\nmac = '{}'\nip = '198.19.0.11'
        [profile.cloud]\nimage = 'live'\nboot = 'always'\ncloud_init = 'user-data'
        [profile.core]\nimage = 'live'\nboot = 'always'\nignition = 'config.ign'\n{more}",
        mac(1)
    )
}

fn site_with(subnet: &str, more: &str) -> Site {
    let site = Site::split().ready();
    site.write("user-data", "#cloud-config\n{}\n");
    site.write("config.ign", r#"{"ignition": {"version": "3.3.0"}}"#);
    site.apply(&site_file(subnet, more));
    site
}

/// Deploys `web-1`, which `client` is.
fn vendor_data(site: &Site, client: &Client) -> Value {
    site.ctl().ok("node deploy web-1 --profile cloud --yes");
    let booted = client.fetch_script(Pxe::Bios);
    let url = format!("{}vendor-data", booted.argument("ds=nocloud-net;s="));
    crate::seeds::cloud_config(&client.get(&url).ok().text())
}

/// What `doctor` says under one check.
fn finding(site: &Site, check: &str) -> rackd_protocol::api::Finding {
    let outcome: Outcome = site.ctl().run("doctor --json");
    let all: Value = outcome.json();
    let all = all.get("findings").unwrap_or(&all).as_array().unwrap();
    let found = all.iter().find(|it| it["check"] == check).unwrap();
    serde_json::from_value(found.clone()).unwrap()
}
