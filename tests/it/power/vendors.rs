//! What vendors' BMCs do otherwise, as their recordings and other clients show it.

use super::{done, fails, fake_bmc::*};
use crate::harness::{
    Site, assert_contains,
    stand_in::{StandIn, ok, status},
};
use rackd_protocol::api::{Power, PowerFault};
use serde_json::json;
use std::time::{Duration, Instant};

const CYCLE: &str = "power cycle a --network";

fn start() -> (Site, FakeBmc) {
    let site = Site::single();
    let bmc = FakeBmc::start(&site);
    bmc.declare(&site, "");
    (site, bmc)
}

#[test]
fn supermicro_is_told_the_boot_mode_and_may_rename_the_target() {
    let (site, bmc) = start();
    let reset = json!({ "#ComputerSystem.Reset": { "@Redfish.ActionInfo": "/info" } });
    bmc.change(
        SYSTEM,
        json!({ "Manufacturer": "Supermicro", "Actions": reset }),
    );
    let kinds = json!({ "Name": "ResetType", "AllowableValues": ["ForceOn", "ForceOff"] });
    bmc.change("/info", json!({ "Parameters": [kinds] }));
    bmc.overrule(|all, asked| {
        (asked.method == "PATCH").then(|| {
            all[SYSTEM]["Boot"] = asked.json()["Boot"].clone();
            all[SYSTEM]["Boot"]["BootSourceOverrideTarget"] = json!("UefiBootNext");
            ok(json!({}))
        })
    });
    done(&site, CYCLE);
    assert_eq!(bmc.boot("Mode"), "UEFI");
    assert_eq!(bmc.changes()[2].1["ResetType"], "ForceOn");

    for refusal in ["400 Read Only", "403 Forbidden"] {
        bmc.change(
            SYSTEM,
            json!({ "Boot": { "BootSourceOverrideTarget": "None" } }),
        );
        bmc.overrule(move |_, asked| asked.body.contains("Mode").then(|| status(refusal)));
        done(&site, CYCLE);
        assert_eq!(bmc.boot("Target"), "Pxe");
    }
}

#[test]
fn dell_is_told_no_boot_mode_and_its_task_need_not_be_readable() {
    let (site, bmc) = start();
    bmc.change(SYSTEM, json!({ "Manufacturer": "Dell Inc." }));
    bmc.overrule(|all, asked| match (&*asked.method, &*asked.path) {
        ("PATCH", _) => {
            answer(all, asked);
            Some(status("202 Accepted\r\nLocation: /task"))
        }
        (_, "/task") => Some(status("403 Forbidden")),
        _ => None,
    });
    assert_eq!(done(&site, CYCLE), (Power::On, true));
    let once = json!({ "BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": "Pxe" });
    assert_eq!(bmc.changes()[1].1["Boot"], once);
}

#[test]
fn the_passing_errors_of_ilo_and_idrac_are_waited_out() {
    let (site, bmc) = start();
    // Each of the two runs is longer than the three tries that any other error gets.
    let mut changes = vec![
        complaint("400 Bad", "iLO.2.25.InvalidOperationForSystemState"),
        complaint("400 Bad", "iLO.2.25.UnableToModifyDuringSystemPOST"),
        complaint("500 Error", "IDRAC.2.8.SYS518"),
    ];
    let mut reads = vec![
        complaint("401 Unauthorized", "Base.1.8.SessionLimitExceeded"),
        Some(status("500 Error")),
        Some(status("500 Error")),
    ];
    bmc.overrule(move |_, asked| match &*asked.method {
        "PATCH" => changes.pop()?,
        "GET" => reads.pop()?,
        _ => None,
    });
    assert_eq!(done(&site, CYCLE), (Power::On, true));
    assert_eq!(bmc.boot("Target"), "Pxe");

    let mut first = None;
    bmc.overrule(move |_, _| match first {
        None => {
            first = Some(Instant::now());
            Some(status("429 Too Many\r\nRetry-After: 2"))
        }
        Some(then) => (then.elapsed() < Duration::from_secs(2)).then(|| status("403 Too Soon")),
    });
    done(&site, "power status a");

    bmc.change(SYSTEM, json!({ "PowerState": "PoweringOff" }));
    bmc.overrule(|all, asked| {
        let said = answer(all, asked);
        if asked.path == SYSTEM && all[SYSTEM]["PowerState"] == "PoweringOff" {
            all[SYSTEM]["PowerState"] = json!("Off");
        }
        Some(said)
    });
    assert_eq!(done(&site, "power on a"), (Power::On, true));
}

#[test]
fn a_change_follows_redirects_within_the_bmc_and_waits_for_its_task() {
    let (site, bmc) = start();
    let (url, mut waiting, mut polls) = (bmc.server.url.clone(), None, 0);
    bmc.overrule(move |all, asked| match (&*asked.method, &*asked.path) {
        ("PATCH", SYSTEM) => Some(status(&format!("307 Moved\r\nLocation: {url}/moved"))),
        ("PATCH", "/moved") if asked.header("if-match") != Some("*") => Some(status("428 Tag")),
        ("PATCH", "/moved") => {
            waiting = Some(asked.json()["Boot"].clone());
            Some(status("202 Accepted\r\nLocation: /task"))
        }
        ("GET", "/task") => {
            polls += 1;
            if polls == 2 {
                all[SYSTEM]["Boot"] = waiting.take()?;
            }
            let state = if polls < 2 { "Running" } else { "Completed" };
            Some(ok(json!({ "TaskState": state })))
        }
        _ => None,
    });
    done(&site, CYCLE);
    let paths = ["/reset", SYSTEM, "/moved", SYSTEM, "/moved", "/reset"];
    assert_eq!(bmc.changed_paths(), paths);

    let failed = json!({ "TaskState": "Exception", "Messages": [{ "Message": "Locked down" }] });
    bmc.change("/task", failed);
    bmc.overrule(|_, it| (it.method == "PATCH").then(|| status("202 Yes\r\nLocation: /task")));
    let error = fails(
        &site,
        CYCLE,
        PowerFault::Refused,
        "task failed: Locked down",
    );
    assert_contains(&error, "it was powered off, and is left off");

    let other = StandIn::http(&site.rack.host, |_| ok(json!({})));
    let away = format!("308 Moved\r\nLocation: {}{SYSTEM}", other.url);
    bmc.overrule(move |_, asked| (asked.method == "PATCH").then(|| status(&away)));
    fails(&site, CYCLE, PowerFault::Refused, "does not follow");
    assert!(other.take().is_empty());
}

#[test]
fn the_override_goes_where_the_settings_object_says() {
    let (site, bmc) = start();
    let settings = json!({ "SettingsObject": link("/pending") });
    bmc.change(SYSTEM, json!({ "@Redfish.Settings": settings }));
    // Lenovo's, Dell's, and that of a BMC which takes the whole override there.
    for (pending, path, has_mode) in [
        (json!({ "BootOrder": [] }), SYSTEM, true),
        (json!({ "BootSourceOverrideMode": null }), SYSTEM, false),
        (
            json!({ "BootSourceOverrideTarget": "None" }),
            "/pending",
            true,
        ),
    ] {
        bmc.resources()["/pending"] = json!({ "Boot": pending });
        done(&site, CYCLE);
        let changes = bmc.changes();
        let mode = &changes[1].1["Boot"]["BootSourceOverrideMode"];
        assert_eq!(
            (changes.len(), &*changes[1].0, mode == "UEFI"),
            (3, path, has_mode)
        );
    }
}

#[test]
fn a_gpu_board_is_passed_over_and_a_machine_that_cannot_boot_pxe_stays_on() {
    let (site, bmc) = start();
    bmc.change(
        "/systems",
        members(&["/redfish/v1/Systems/HGX_Baseboard_0", SYSTEM]),
    );
    let targets = json!({ "BootSourceOverrideTarget@Redfish.AllowableValues": ["Hdd", "Cd"] });
    bmc.change(SYSTEM, json!({ "Boot": targets }));
    fails(&site, CYCLE, PowerFault::Refused, "only from Hdd, Cd");
    assert_eq!(bmc.changes(), []);
}
