//! A deployment's console is recorded, and `why` reads it.

use super::{Attached, Port, ipmitool, is_free, recorded, site_file, wait_until_recorded};
use crate::harness::{Outcome, Pxe, Site, assert_contains, mac, wait_for, wait_until};
use rackd_model::State;
use rackd_protocol::api::{Stage, Verdict, Why};

const PANIC: &str = "Kernel panic - not syncing: Attempted to kill init! exitcode=0x00000100";

#[track_caller]
fn why_says(site: &Site, code: &str) -> Why {
    wait_for(code, || {
        Some(site.why("web-1")).filter(|it| it.code == code)
    })
}

#[test]
fn why_tells_a_silent_kernels_last_words_and_a_timeout_keeps_them() {
    let site = Site::split().ready();
    let port = Port::behind_bmc(&site);
    let client = site.client(mac(1));
    site.ctl().ok("node deploy web-1 --yes");
    wait_until_recorded(&site, "web-1", "recording the console");
    client.boot(Pxe::Uefi);
    port.print("\x1b[2J\x1b]0;title\x07Booting\r\n");
    wait_until_recorded(&site, "web-1", "Booting");
    let silent = why_says(&site, "kernel_silent");
    assert_eq!(silent.console.last().unwrap(), "Booting");
    assert_contains(&silent.advice, "add `console=ttyS0,115200`");

    // An operator shares the recording's connection, and leaves it open.
    let ann = Attached::console(&site, &site.ctl(), "ann", "web-1");
    assert_contains(&ann.finish(0), "recorded in the node's log");
    port.print("[    1.20] Initramfs unpacking failed: write error\r\n");
    port.print("[    2.50] Kernel panic - not syncing: No working init found.\r\n");
    wait_until_recorded(&site, "web-1", "No working init");
    let why = why_says(&site, "out_of_memory");
    let told = (why.verdict, why.stage, why.inferred);
    assert_eq!(told, (Verdict::Stopped, Stage::Kernel, false));
    assert_contains(&site.ctl().ok("why web-1"), "No working init found.");
    wait_until("the overview to agree", || {
        let overview = site.api("GET", "/v1/overview", b"");
        overview.text().contains("out_of_memory")
    });

    // The next boot is not blamed for it.
    client.boot(Pxe::Uefi);
    why_says(&site, "kernel_silent");
    site.ctl().ok("node abort web-1");
    wait_until("the BMC's session to be free", || is_free(&site));

    site.apply(&site_file().replace("[node.", "timeout = '20s'\n[node."));
    site.ctl().ok("node deploy web-1 --yes");
    wait_until("a second recording", || {
        recorded(&site, "web-1").matches("recording the").count() == 2
    });
    client.boot(Pxe::Uefi);
    port.print(&format!("[    3.10] {PANIC}\r\n[    3.11] Call Trace:\r\n"));
    let failed = site.wait_for_state("web-1", State::Failed);
    assert_contains(&failed.cause.unwrap(), PANIC);
    wait_until("the explanation to be kept", || {
        let status = site.ctl_of(&site.rack).ok("why web-1");
        status.contains("Call Trace:") && is_free(&site)
    });
    site.rack
        .wait_for_rack("an empty outbox", |it| it.backlog == 0)
        .unwrap();
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    let kept = why_says(&site, "kernel_panic");
    assert_contains(&kept.console.join("\n"), "Call Trace:");
}

#[test]
fn a_recording_takes_nobodys_session() {
    let site = Site::single().ready();
    let port = Port::behind_bmc(&site);
    let theirs = Attached::ipmitool(&site, "before", &port);
    site.ctl().ok("node deploy web-1 --yes");
    wait_until_recorded(&site, "web-1", "has given the console to another session");
    port.print("still theirs");
    theirs.see("still theirs");
    theirs.finish(0);
    wait_until_recorded(&site, "web-1", "recording the console");

    // Nor does its end close the session of somebody who took over from it.
    Outcome::of(ipmitool(&site).arg("deactivate")).expect(0);
    let theirs = Attached::ipmitool(&site, "after", &port);
    site.rack.restart().unwrap();
    port.print("theirs again");
    theirs.see("theirs again");
}
