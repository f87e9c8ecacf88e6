//! A node's page shows its parts, and its buttons clear a change and accept a BMC.

use super::{CONFIRM, assert_clean, console, go, ready, site_with};
use crate::{
    hardware::server,
    harness::{Site, mac, wait_until},
};

#[test]
fn a_changed_machine_shows_its_parts_and_can_be_accepted_as_it_is() {
    let node = format!("[node.a]\nmac = '{}'\nrole = 'metal'\n", mac(1));
    let role = "[role.metal]\npower = { driver = 'ipmi', make_user = true }\n";
    let site = site_with(Site::single(), &format!("{role}{node}"));
    let (client, mut found) = (site.client(mac(1)), server(1));
    client.lease();
    client.enlist_as(found.clone()).ok();
    found.bmc = server(2).bmc;
    found.nics[0].lldp.as_mut().unwrap().switch = "<b>leaf-2".to_owned();
    client.enlist_as(found).ok();

    let browser = console(&site, "operator");
    go(&browser, "nodes/a");
    for words in ["<b>leaf-2", "10de:2330", "A1, B1", "3% worn"] {
        browser.see("td", words);
    }
    browser.see(".notice", "was leaf-1 port swp1");
    browser.see("p", "now reports 198.18.8.2");
    browser.screenshot("hardware");
    browser.click("button", "Clear changes");
    browser.click(CONFIRM, "");
    wait_until("the change", || site.node("a").hardware_changes.is_empty());
    browser.click("button", "Accept BMC");
    browser.see("dialog", "password to 198.18.8.2");
    browser.click(CONFIRM, "");
    browser.see("p", "user is not made yet");

    let _other = ready(&site, 3, "b");
    go(&browser, "nodes/b");
    browser.see(".facts", "commands");
    browser.click("button", "Edit");
    browser.click("dialog [name=driver] option", "Redfish");
    browser.fill("dialog [name=address]", "https://127.0.0.1:1");
    browser.screenshot("hardware-edit");
    browser.click(CONFIRM, "");
    browser.see(".facts", "https://127.0.0.1:1");
    assert_clean(&browser);
}
