//! A node is inspected, its failed step is read, and overruled.

use super::{CONFIRM, assert_clean, console, go, site_with};
use crate::{
    grants::{Machine, steps::add_tools},
    harness::{Site, mac},
};
use rackd_model::{State, StepOutcome};

#[test]
fn a_failed_step_shows_with_its_output_and_is_overruled() {
    let site = site_with(Site::single(), &format!("[node.n]\nmac = '{}'", mac(1)));
    add_tools(&site);
    let machine = Machine::blank(site.client(mac(1)));
    machine.report_to(&site);

    let browser = console(&site, "operator");
    go(&browser, "nodes/n");
    browser.click("button", "Inspect");
    browser.click("dialog option", "memory");
    browser.see("dialog", "writes to no disk");
    browser.click(CONFIRM, "");
    site.wait_for_state("n", State::Inspecting);
    site.rack.wait_until_serving().unwrap();
    browser.see(".steps tr", "to run");
    assert_eq!(machine.run_steps(StepOutcome::Failed), ["memory"]);
    browser.see(".steps tr", "<b>DIMM A1");
    browser.see(".log", "memory: <i>testing");
    browser.screenshot("failed-step");
    browser.click("button", "Overrule");
    browser.click(CONFIRM, "");
    browser.see(".steps tr", "overruled");
    assert_eq!(site.node("n").state, State::Ready);
    assert_clean(&browser);
}
