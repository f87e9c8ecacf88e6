//! A node's serial console in the page, and its lines in a verdict.

use super::{assert_clean, console, go};
use crate::{
    harness::{Pxe, Site, mac},
    serial::{Port, wait_until_recorded},
};

#[test]
fn the_terminal_draws_text_and_takes_keys_and_a_verdict_quotes_it() {
    let site = Site::single().ready();
    let port = Port::behind_bmc(&site);
    let browser = console(&site, "operator");
    go(&browser, "nodes/web-1");
    browser.click("a", "Serial console");
    browser.click("button", "Connect");
    browser.see("[role=status]", "connected");
    port.print(&"scrolled away\r\n".repeat(30));
    port.print("\x1b[2J\x1b[3;5H\x1b[1;31m<b>red</b>\x1b[m\x1b]0;title\x07\r\nlogin: ");
    browser.see(".rows > div:nth-child(3) .bold", "<b>red</b>");
    browser.see(".earlier", "scrolled away");
    // The page's own shortcuts, Enter and the up arrow.
    browser.press("gn/t\u{e007}\u{e013}");
    port.expect("gn/t\r\x1b[A");
    browser.screenshot("serial");

    site.ctl().ok("node deploy web-1 --yes");
    wait_until_recorded(&site, "web-1", "recording the console");
    browser.see("[role=status]", "Recorded in the node's log");
    browser.click("button", "Disconnect");
    browser.see("[role=status]", "closed");
    site.client(mac(1)).boot(Pxe::Uefi);
    port.print("[ 2.5] Kernel panic - not syncing: <i>Fatal</i> exception\r\n");
    go(&browser, "nodes/web-1");
    browser.see(".verdict", "The kernel panicked");
    browser.see(".console-lines", "<i>Fatal</i> exception");
    browser.screenshot("panic");
    assert_clean(&browser);
}
