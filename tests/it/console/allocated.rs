//! Nodes are found by their hardware, and an allocated one shows its owner.

use super::{CONFIRM, ROW, console, go, ready, site_with};
use crate::harness::Site;
use rackd_model::State;

#[test]
fn the_list_takes_conditions_and_a_deployment_its_owner() {
    let site = site_with(Site::single(), "");
    let _machines = (ready(&site, 1, "lent"), ready(&site, 2, "idle"));
    site.ctl().ok("node set lent --profile live");
    site.ctl().ok("node allocate lent --owner ann --key k");

    let browser = console(&site, "operator");
    go(&browser, "nodes");
    browser.count(ROW, 2);
    browser.see(ROW, "for ann");
    browser.fill("[aria-label=Where]", "memory>=16GiB, name=id*\u{e007}");
    browser.count(ROW, 1);
    browser.see(ROW, "idle");
    browser.screenshot("where");

    go(&browser, "nodes/lent");
    browser.see(".facts", "under the key k");
    browser.click("button", "Deploy");
    browser.see("dialog", "choose ann as the Owner");
    browser.click("dialog [name=owner] option", "ann");
    browser.see("dialog", "Profile: live");
    browser.click(CONFIRM, "");
    site.wait_for_state("lent", State::Deploying);

    go(&browser, "nodes?where=memroy%3E1GiB");
    browser.see(".blank", "did you mean memory?");
    browser.count(ROW, 0);
}
