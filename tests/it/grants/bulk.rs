//! An abort or a protection does not wait for a deployment of many nodes.

use crate::harness::{SUBNET, Site, assert_contains, mac, wait_until};
use rackd_model::State;
use serde_json::json;
use std::{io::Write, os::unix::net::UnixStream, time::Duration};

/// A thousand nodes with the tag take minutes.
const SLOW: &str = "#cloud-config\n{% if 'slow' in node.tags %}{% for a in range(1000) %}\
                    {% for b in range(1000) %}{% endfor %}{% endfor %}{% endif %}{}\n";

#[test]
fn an_abort_and_a_protection_go_before_a_deployment_whose_client_is_gone() {
    let site = Site::split().ready();
    let ctl = site.ctl();
    site.write("slow.j2", SLOW);
    site.apply(&format!(
        "{SUBNET}[profile.live]\nimage = 'live'\nboot = 'always'\ncloud_init = 'slow.j2'"
    ));
    let rows = (0..1000).map(|it| format!("n{it},{},dc0,slow\n", mac(100 + it)));
    let rows = String::from_iter(rows);
    site.write(
        "nodes.csv",
        format!(
            "name,mac,rack,tags\nother,{},dc0,quick\ndone,{},dc0,quick\n{rows}",
            mac(1),
            mac(2)
        ),
    );
    ctl.ok("enlist import nodes.csv");
    ctl.ok("node deploy other --profile live --yes");

    let nodes = Vec::from_iter((0..1000).map(|it| format!("n{it}")));
    let body = json!({ "nodes": nodes, "profile": "live" }).to_string();
    let head =
        "POST /v1/actions/deploy HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    let database =
        rusqlite::Connection::open(site.region.state_dir().join("region/region.db")).unwrap();
    database.busy_timeout(Duration::ZERO).unwrap();
    let is_writing = || database.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err();
    let begin = || {
        let mut client = UnixStream::connect(&site.region.ctl.socket).unwrap();
        let length = body.len();
        write!(client, "{head}\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
        wait_until("the deployment to begin", is_writing);
    };

    // Even an abort that is refused stops what was about to erase its nodes.
    ctl.ok("node adopt done");
    begin();
    assert_contains(&ctl.fails("node abort done n0"), "it has finished");
    ctl.ok("node set other --zone b");
    assert_eq!(site.node("n1").state, State::Declared);

    begin();
    ctl.ok("node abort other");
    assert_eq!(site.node("other").state, State::Declared);
    wait_until("the deployment to begin again", is_writing);
    ctl.ok("node set n0 --protected");
    // It is refused as a whole when it begins once more. This change comes after that.
    ctl.ok("node set other --zone a");
    assert_eq!(site.node("n1").state, State::Declared);
}
