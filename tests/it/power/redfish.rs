//! sushy-tools, and a stand-in for what other BMCs do.

use super::{assert_never_shown, done, event, fails, node, set_secret};
use crate::harness::{
    Bmc, SUBNET, Site,
    bmc::PASSWORD,
    mac,
    stand_in::{Asked, Said, StandIn, ok, status},
};
use rackd_protocol::api::{Power, PowerFault, PowerReport};
use serde_json::json;
use std::sync::{Arc, Mutex};

#[test]
fn sushy_is_driven_through_the_region_and_without_it() {
    let site = Site::split();
    let bmc = Bmc::alone(&site);
    site.apply(&format!(
        "{SUBNET}[node.a]\nmac = '{}'\n{}",
        mac(1),
        Bmc::POWER
    ));
    assert_eq!(done(&site, "power status a"), (Power::Off, false));
    assert_eq!(done(&site, "power on a --network"), (Power::On, true));
    fails(&site, "power on a --network", PowerFault::Refused, "cycle");

    site.region.stop().unwrap();
    site.rack.restart().unwrap();
    let local: Vec<PowerReport> = site.ctl_of(&site.rack).json("node power off a");
    assert_eq!(local[0].power, Power::Off);
    assert_eq!(bmc.machine().changes, ["On Pxe", "Off"]);
    site.region.start().unwrap();
    assert_eq!(event(&site, "a powered off").actor, "user root at rack dc0");

    set_secret(&site, "bmc", "battery-staple");
    fails(&site, "power on a", PowerFault::Denied, "the user admin");
    assert_never_shown(&site, PASSWORD);
    site.rack.stop().unwrap();
    fails(&site, "power status a", PowerFault::RackAway, "own socket");
}

/// A BMC whose paths can be found only by following links.
#[derive(Default)]
struct Quirky {
    on: bool,
    pxe: bool,
    /// The only `If-Match` that it takes.
    takes: Option<&'static str>,
    forgets: bool,
    busy_for: usize,
    systems: Vec<&'static str>,
}

impl Quirky {
    fn answer(&mut self, asked: &Asked) -> Said {
        if self.busy_for > 0 {
            self.busy_for -= 1;
            return status("503 Busy");
        }
        match (&*asked.method, &*asked.path) {
            ("GET", "/redfish/v1/") => ok(json!({ "Systems": { "@odata.id": "/redfish/v1/All" } })),
            ("GET", "/redfish/v1/All") => status("308 Moved\r\nLocation: /redfish/v1/All/"),
            ("GET", "/redfish/v1/All/") => {
                let links = self.systems.iter().map(|it| json!({ "@odata.id": it }));
                ok(json!({ "Members": links.collect::<Vec<_>>() }))
            }
            ("GET", "/redfish/v1/One") => (
                "200 OK\r\nETag: W/\"7\"".to_owned(),
                json!({
                    "PowerState": if self.on { "On" } else { "Off" },
                    "Boot": { "BootSourceOverrideTarget": if self.pxe { "Pxe" } else { "None" } },
                    "Actions": { "#ComputerSystem.Reset": { "target": "/redfish/v1/Button" } },
                }),
            ),
            ("PATCH", "/redfish/v1/One") if asked.header("if-match") != self.takes => {
                status("412 Precondition Failed")
            }
            ("PATCH", "/redfish/v1/One") => {
                self.pxe =
                    !self.forgets && asked.json()["Boot"]["BootSourceOverrideTarget"] == "Pxe";
                ok(json!({}))
            }
            ("POST", "/redfish/v1/Button") => {
                self.on = asked.json()["ResetType"] == "On";
                ok(json!({}))
            }
            _ => status("404 Not Found"),
        }
    }
}

fn quirky(site: &Site) -> (StandIn, Arc<Mutex<Quirky>>) {
    let state = Arc::new(Mutex::new(Quirky {
        systems: vec!["/redfish/v1/One"],
        ..Quirky::default()
    }));
    let shared = state.clone();
    let answer = move |asked: &Asked| shared.lock().unwrap().answer(asked);
    set_secret(site, "bmc", PASSWORD);
    (StandIn::https(&site.rack.host, answer), state)
}

fn declare(site: &Site, address: &str, more: &str) {
    let login = "user = 'admin', password = { secret = 'bmc' }";
    let keys = format!("driver = 'redfish', address = '{address}', {login}{more}");
    site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
}

#[test]
fn the_boot_override_is_set_whichever_tag_a_bmc_wants_and_is_read_back() {
    let site = Site::single();
    let (server, state) = quirky(&site);
    declare(&site, &server.url, "");
    done(&site, "power on a");
    let tags = [Some("W/\"7\""), Some("\"7\""), None];
    for (tries, takes) in tags.into_iter().enumerate() {
        state.lock().unwrap().takes = takes;
        server.take();
        done(&site, "power cycle a --network");
        let mut changes = server.take();
        changes.retain(|asked| asked.method != "GET");
        let [off, patches @ .., on] = &changes[..] else {
            panic!("{changes:?}")
        };
        assert_eq!(off.json()["ResetType"], "ForceOff");
        let sent: Vec<_> = patches.iter().map(|it| it.header("if-match")).collect();
        assert_eq!(sent, tags[..=tries]);
        assert_eq!(on.json()["ResetType"], "On");
    }

    state.lock().unwrap().forgets = true;
    let line = "power cycle a --network";
    fails(&site, line, PowerFault::Refused, "did not keep");
    state.lock().unwrap().busy_for = 2;
    assert_eq!(done(&site, "power status a"), (Power::Off, false));

    state.lock().unwrap().systems.push("/redfish/v1/Two");
    let listed = "/redfish/v1/One, /redfish/v1/Two";
    fails(&site, "power on a", PowerFault::Unconfigured, listed);
    state.lock().unwrap().systems = vec!["https://127.0.0.2/redfish/v1/One"];
    fails(&site, "power on a", PowerFault::Refused, "does not follow");
    declare(&site, &format!("{}/redfish/v1/One", server.url), "");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    drop(server);
    declare(&site, "https://127.0.0.1:9", "");
    fails(&site, "power on a", PowerFault::Unreachable, "refused");
}

#[test]
fn a_changed_certificate_gets_no_password_until_it_is_pinned() {
    let site = Site::single();
    let (server, _) = quirky(&site);
    declare(&site, &server.url, "");
    done(&site, "power status a");
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();

    let refused = || {
        let pin = format!("fingerprint = \"{}\"", server.renew_certificate());
        server.take();
        fails(&site, "power on a", PowerFault::Untrusted, &pin);
        assert!(server.take().is_empty());
        declare(&site, &server.url, &format!(", {pin}"));
        done(&site, "power status a");
    };
    refused();
    refused();
    declare(&site, &server.url, "");
    done(&site, "power status a");
}
