//! The web console, in real browsers, against a site of scripted machines.
//! `RACKD_BROWSER=firefox` runs in Firefox the stories that name no browser.

mod access;
mod allocated;
mod attention;
mod clusters;
mod forms;
mod guards;
mod hardware;
mod long;
mod mistakes;
mod nodes;
mod outdated;
mod reasons;
mod serial;
mod steps;
mod views;

use crate::{
    harness::{
        Client, Pxe, SUBNET, Site,
        browser::{Browser, Make},
        images, mac,
    },
    security::token,
};
use rackd_model::{Arch, DiskImage, Image, Payload, State};

const URL: &str = "https://198.18.0.1:7443/";
const PROFILES: &str = "
[profile.disk]
image = 'cloud'
[profile.live]
image = 'live'
boot = 'always'
";

const ROW: &str = "[role=grid] .body [role=row]";
const CONFIRM: &str = "dialog button[type=submit]";

/// With a profile that runs from RAM, one that writes to a disk, and `rest`.
fn site_with(site: Site, rest: &str) -> Site {
    images::add_fakes(&site);
    let payload = Payload::Disk(DiskImage {
        index: images::upload(&site, b"index"),
        data: images::upload(&site, b"data"),
        size_bytes: 1 << 30,
    });
    let cloud = images::fake_system(&site, "cloud", Arch::Amd64);
    images::put(&site, &Image { payload, ..cloud });
    site.apply(&format!("{SUBNET}{PROFILES}{rest}"));
    site
}

fn sign_in(browser: &Browser, token: &str) {
    browser.fill("#token", token);
    browser.click("button", "Sign in");
    browser.see("nav", "Overview");
}

/// A browser that has signed in with a token whose name is its role.
fn console(site: &Site, role: &str) -> Browser {
    signed_in(Browser::trusting(site), site, role, role)
}

/// An operator in a browser of this make, whichever was chosen for the rest.
fn operator_in(make: Make, site: &Site, name: &str) -> Browser {
    signed_in(Browser::start(site, make, true), site, "operator", name)
}

fn signed_in(browser: Browser, site: &Site, role: &str, name: &str) -> Browser {
    browser.open(URL);
    sign_in(
        &browser,
        &token(site, &format!("--role {role} --name {name}")),
    );
    browser
}

fn go(browser: &Browser, page: &str) {
    browser.open(&format!("{URL}#/{page}"));
}

/// A machine that has booted the agent, and waits to be accepted.
fn waiting(site: &Site, number: u16) -> Client {
    let client = site.client(mac(number));
    client.boot(Pxe::Uefi);
    client.enlist();
    site.wait_for_state(client.mac, State::New);
    client
}

fn ready(site: &Site, number: u16, name: &str) -> Client {
    let client = waiting(site, number);
    let accept = format!("enlist accept {} --name {name}", client.mac);
    site.ctl().ok(&accept);
    client
}

#[track_caller]
fn assert_clean(browser: &Browser) {
    assert_eq!(browser.errors(), [""; 0]);
}
