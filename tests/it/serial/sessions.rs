//! Operators at a console: who may be there, and what passes each way.

use super::{Attached, Port, is_free, site_file};
use crate::{
    harness::{Site, assert_contains, mac, wait_until},
    postgres,
    power::node,
    security::{Caller, token},
};
use rackd_protocol::api::{AuditEntry, ConsoleOutput, ConsoleSession, ConsoleState};
use serde_json::json;

fn visits(site: &Site) -> Vec<String> {
    let entries: Vec<AuditEntry> = site.ctl().json("audit --kind node.console");
    let told = |it: AuditEntry| format!("{}: {}", it.actor, it.message);
    entries.into_iter().map(told).collect()
}

#[test]
fn two_people_share_a_console_through_an_outage_and_one_works_at_the_rack() {
    let site = Site::split().ready();
    let port = Port::behind_bmc(&site);
    let mut ann = Attached::console(&site, &site.ctl(), "ann", "web-1");
    // Each of these would be one of ipmitool's own commands.
    let keys = "~.\r~B\n~?\r~~é\x03\x1d";
    ann.press(keys);
    port.expect(keys);
    let long = "0123456789".repeat(1000);
    ann.press(&long);
    port.expect(&long);
    port.print("\x1b]52;c;aGk=\x07\x1b]0;title\x07\x05\x1b[6n\x1b[31mlogin:\x1b[m ");
    ann.see("[connected]\n\x1b[31mlogin:\x1b[m ");

    let mut bob = Attached::console(&site, &site.ctl_of(&site.rack), "bob", "web-1");
    bob.see("login:");
    ann.see("also here: user root at rack dc0");
    site.region.stop().unwrap();
    ann.see("trying again");
    ann.press("ann");
    bob.press("bob");
    port.expect("bob");
    port.print("meanwhile");
    bob.see("meanwhile");
    site.region.start().unwrap();
    port.expect("ann");
    ann.see("meanwhile");
    bob.finish(0);
    ann.finish(0);
    wait_until("the BMC's session to be free", || is_free(&site));
    let opened = "web-1 had its serial console opened";
    let expected = ["user root", "user root at rack dc0"].map(|who| format!("{who}: {opened}"));
    assert_eq!(visits(&site), expected);

    // A rack that stops leaves no stale session behind.
    let late = Attached::console(&site, &site.ctl_of(&site.rack), "late", "web-1");
    site.rack.restart().unwrap();
    assert_contains(&late.ends(1), "error: ");
    assert!(is_free(&site));
}

#[test]
fn a_terminal_is_raw_until_the_escape_key_or_a_signal_and_is_then_restored() {
    let site = Site::single().ready();
    let port = Port::behind_bmc(&site);
    let rackctl = site.ctl().command("node console web-1");
    let words = [rackctl.get_program()]
        .into_iter()
        .chain(rackctl.get_args());
    let words: Vec<_> = words.map(|it| it.to_str().unwrap()).collect();
    let lines = format!(
        "before=$(stty -g)\nsh -c 'echo $$ >pid; exec {}'\necho status $?\n\
         [ \"$before\" = \"$(stty -g)\" ] && echo restored\n",
        words.join(" ")
    );
    site.write("visit.sh", lines);
    for status in ["status 0", "status 1"] {
        let mut script = std::process::Command::new("script");
        script.args(["--quiet", "--command", "sh visit.sh", "/dev/null"]);
        script.envs(rackctl.get_envs().filter_map(|(key, it)| Some((key, it?))));
        let mut ann = Attached::start(&site, "ann", script.current_dir(site.scratch.dir()));
        ann.see("[connected]");
        for key in ["a", "\x03", "\r"] {
            ann.press(key);
            port.expect(key);
        }
        if status == "status 0" {
            ann.press("\x1d");
        } else {
            let pid = std::fs::read_to_string(site.scratch.dir().join("pid")).unwrap();
            let pid = nix::unistd::Pid::from_raw(pid.trim().parse().unwrap());
            nix::sys::signal::kill(pid, rackd_lab::Signal::SIGTERM).unwrap();
        }
        for part in ["\x1b[?25h", status, "restored"] {
            ann.see(part);
        }
    }
}

#[test]
fn a_session_needs_its_own_operators_token_at_every_exchange() {
    let site = Site::split().ready();
    let port = Port::behind_bmc(&site);
    let caller = Caller::new(&site, 50);
    let [viewer, tagged, other] = ["viewer", "operator --tag a --name ann", "operator"]
        .map(|flags| token(&site, &format!("--role {flags}")));
    let open = |token: &str| caller.call(token, "POST /v1/nodes/web-1/console", "{}");
    assert_eq!((open(&viewer).status, open(&tagged).status), (403, 403));
    let bearer = format!("Bearer {other}");
    let foreign = [
        ("Host", "region"),
        ("Authorization", bearer.as_str()),
        ("Sec-Fetch-Site", "cross-site"),
    ];
    let path = "/v1/nodes/web-1/console";
    let refused = crate::harness::http::exchange(caller.connect(), "POST", path, &foreign, b"{}");
    assert_eq!((refused.status, visits(&site).len()), (403, 0));

    site.apply(&(site_file() + "tags = ['a']"));
    let session = open(&tagged).ok().json::<ConsoleSession>().session;
    let exchange = |token: &str, mut body: serde_json::Value| {
        body["session"] = json!(session);
        let route = "POST /v1/nodes/web-1/console/exchange";
        caller.call(token, route, &body.to_string())
    };
    let read = |token: &str, body| exchange(token, body).ok().json::<ConsoleOutput>();
    wait_until("it to connect", || {
        read(&tagged, json!({})).state == ConsoleState::Connected
    });
    let stolen = read(&other, json!({ "input": "theirs" }));
    assert_eq!((stolen.state, stolen.typed), (ConsoleState::Ended, false));
    let long = json!({ "input": "x".repeat(1025) });
    assert_eq!(exchange(&tagged, long).status, 400);
    for _ in 0..2 {
        assert!(read(&tagged, json!({ "input": "once", "sequence": 1 })).typed);
    }
    read(&tagged, json!({ "input": "." }));
    port.expect("once.");
    site.apply(&site_file());
    assert_eq!(exchange(&tagged, json!({ "input": "x" })).status, 403);
    site.apply(&(site_file() + "tags = ['a']"));

    // A call that is waiting when its token is revoked gets no more output.
    let after = read(&tagged, json!({ "after": 0 })).next;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| exchange(&tagged, json!({ "after": after, "input": "?" })));
        port.expect("?");
        site.ctl().ok("token revoke ann");
        port.print("private");
        assert_eq!(waiting.join().unwrap().status, 401);
    });
    for _ in 1..8 {
        open(&other).ok();
    }
    assert_contains(&open(&other).text(), "8 sessions, which is the limit");
}

#[test]
fn a_taken_console_needs_force_and_a_node_with_no_way_is_refused() {
    let site = Site::single().ready();
    let port = Port::behind_bmc(&site);
    let ctl = site.ctl();
    ctl.with_input("secret set old", "battery-staple").expect(0);
    let login = |secret: &str| format!("user = 'admin', password = {{ secret = '{secret}' }}");
    let nodes = [
        node(
            "pdu",
            2,
            "driver = 'webhook', address = 'http://127.0.0.1:9'",
        ),
        node(
            "locked",
            3,
            &format!("driver = 'ipmi', address = 'localhost', {}", login("old")),
        ),
        node(
            "fish",
            4,
            &format!(
                "driver = 'redfish', address = 'https://127.0.0.1', {}",
                login("bmc")
            ),
        ),
        format!("[node.bare]\nmac = '{}'\n", mac(5)),
    ];
    site.apply(&(site_file() + &nodes.concat()));
    for (name, reason) in [
        ("pdu", "webhook, has no way to a serial console"),
        ("bare", "it has no power driver"),
        ("locked", "refused the user admin"),
    ] {
        assert_contains(&ctl.fails(&format!("node console {name}")), reason);
    }
    ctl.run("node console web-1 --json").expect(2);

    // A program that is killed leaves its session at the BMC.
    drop(Attached::ipmitool(&site, "stale", &port));
    assert_contains(&ctl.fails("node console web-1"), "`--force` ends that");
    // After a session of one packet, ipmi_sim takes the next one's first for a repeat.
    let packets = "mine\n".repeat(100);
    ctl.with_input("node console web-1 --force --idle 1s", &packets)
        .expect(0);
    port.expect(&packets);
    assert_contains(visits(&site).last().unwrap(), "by force");

    wait_until("the BMC's session to be free", || is_free(&site));
    ctl.with_input("node console fish --idle 1s", "by IPMI")
        .expect(0);
    port.expect("by IPMI");
}

#[test]
fn a_console_is_reached_through_a_process_that_its_rack_is_not_connected_to() {
    let (site, second, _server) = postgres::pair();
    let port = Port::behind_bmc(&site);
    let mut ann = Attached::console(&site, &site.ctl_of(&second), "ann", "web-1");
    ann.press("dmesg\r");
    port.expect("dmesg\r");
    // Too long for one of the database's notifications.
    let long = "0123456789".repeat(2000);
    port.print(&long);
    ann.see(&long);
    site.region.kill().unwrap();
    ann.press("still");
    port.expect("still");
    port.print("there");
    ann.see("there");
    ann.finish(0);
    site.region.start().unwrap();
}
