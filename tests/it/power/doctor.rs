//! `doctor` tries the BMCs.

use super::{done, fake_bmc::*, ipmi_simulator, node, set_secret};
use crate::harness::{SUBNET, Site, assert_contains, stand_in::status};
use rackd_protocol::api::Finding;
use std::fs;

/// A line for each finding about BMCs.
fn doctor(site: &Site) -> String {
    let findings: Vec<Finding> = site.ctl().run("doctor --json").json();
    let own = findings.iter().filter(|it| it.check == "bmc");
    own.map(|it| format!("{} {}\n", it.severity, it.message))
        .collect()
}

#[test]
fn each_bmc_is_tried_nothing_is_switched_and_a_wrong_password_is_sent_once() {
    let site = Site::split().ready();
    let (good, locked) = (FakeBmc::start(&site), FakeBmc::start(&site));
    locked.overrule(|_, _| Some(status("401 Unauthorized")));
    let folder = ipmi_simulator(&site, &site.rack.host);
    let ipmi = LOGIN.replace("redfish", "ipmi");
    let sled = |bmc: &FakeBmc, name, number, more: &str| {
        let url = &bmc.server.url;
        node(
            name,
            number,
            &format!("{LOGIN}, address = '{url}{SYSTEM}'{more}"),
        )
    };
    let nodes = [
        good.node("good", 1, ""),
        sled(&good, "no-medium", 2, ", boot = 'media'"),
        locked.node("sled-1", 3, ""),
        sled(&locked, "sled-2", 4, ""),
        node("old", 5, &format!("{ipmi}, address = '127.0.0.1'")),
        node(
            "dead",
            6,
            &format!("{LOGIN}, address = 'https://127.0.0.1:9'"),
        ),
        node("by-hand", 7, "driver = 'manual'"),
    ];
    site.apply(&format!("{SUBNET}{}", nodes.concat()));
    let said = doctor(&site);
    for part in [
        "ok 2 of 6 BMCs answered",
        "warning dead: https://127.0.0.1:9 is unreachable",
        "warning no-medium: the loaders have no virtual medium",
        "refused the user admin",
    ] {
        assert_contains(&said, part);
    }
    assert_contains(&doctor(&site), "sled-1: it was not tried again");
    assert_eq!(locked.server.take().len(), 1);
    assert_eq!(good.changes(), []);
    assert_eq!(
        fs::read_to_string(folder.join("changes")).unwrap_or_default(),
        ""
    );

    // An operator's own command is always tried, and so is another password.
    locked.overrule(|_, _| None);
    done(&site, "power status sled-1");
    locked.overrule(|_, _| Some(status("401 Unauthorized")));
    site.ctl().run("node power status sled-1").expect(1);
    locked.overrule(|_, _| None);
    set_secret(&site, "bmc", "battery-staple");
    let said = doctor(&site);
    assert_contains(&said, "ok 3 of 6 BMCs answered");
    assert_contains(&said, "warning old: 127.0.0.1:623 refused the user admin");
}

mod long {
    use super::*;
    use std::time::Instant;

    #[test]
    fn it_answers_for_a_thousand_dead_bmcs_and_goes_on_with_those_it_left() {
        let site = Site::split().ready();
        set_secret(&site, "bmc", "battery-staple");
        site.firewall("input", "tcp dport 9443 drop");
        let nodes = (0..1000).map(|n| {
            let address = format!("https://127.1.{}.{}:9443", n / 200, n % 200 + 1);
            node(
                &format!("n{n:03}"),
                n + 1,
                &format!("{LOGIN}, address = '{address}'"),
            )
        });
        site.apply(&format!("{SUBNET}{}", nodes.collect::<String>()));
        let began = Instant::now();
        let said = doctor(&site);
        eprintln!("after {:?}:\n{said}", began.elapsed());
        assert_contains(&said, "warning n000: https://127.1.0.1:9443 is unreachable");
        let (_, left) = said
            .split_once("of 1000 BMCs were not tried, for lack of time: ")
            .unwrap();
        assert_contains(&doctor(&site), &format!("warning {}: https://", &left[..4]));
    }
}
