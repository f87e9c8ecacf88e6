//! Each filter of each list, one item to a page, and the flags that stand for them.

use super::{populate, token};
use crate::harness::{Site, mac};
use rackd_protocol::api::{Event, Page};
use serde_json::Value;

fn texts(items: &[Value], field: &str) -> String {
    let texts: Vec<_> = items.iter().map(|it| it[field].as_str().unwrap()).collect();
    texts.join(" ")
}

fn listed(site: &Site, query: &str) -> Vec<Value> {
    let (mut items, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = site.api("GET", &format!("/v1/{query}&limit=1{cursor}"), b"");
        let page: Page<Value> = page.ok().json();
        items.extend(page.items);
        match page.next {
            Some(next) => cursor = format!("&cursor={next}"),
            None => return items,
        }
    }
}

#[test]
fn every_list_filters() {
    let site = Site::split();
    populate(&site, "");
    site.add_rack("dc1", 1).0.stop().unwrap();
    token(&site, "--role viewer --name eye");
    token(&site, "--role admin --name hand");
    crate::harness::wait_until("dc1 to be away", || {
        !listed(&site, "racks?connected=false").is_empty()
    });
    let (waiting, leased) = (mac(4).to_string(), site.node("spare").ip.unwrap());
    let spare = mac(3).to_string();

    #[rustfmt::skip]
    let cases = [
        ("nodes?zone=east", "node list --zone east", "name", "web-1"),
        ("nodes?profile=live", "node list --profile live", "name", "db-1"),
        ("nodes?profile=other", "node list --profile other", "name", "web-1"),
        ("nodes?cluster=shop", "node list --cluster shop", "name", "web-1"),
        ("nodes?ip=198.19.8.12", "node list --ip 198.19.8.12", "name", "db-1"),
        (&format!("nodes?ip={leased}"), "", "name", "spare"),
        ("nodes?zone=east&role=db", "node list --zone east --role db", "name", ""),
        ("nodes?q=198.19.0.11+EAST", "", "name", "web-1"),
        ("nodes?q=st", "node list --search st", "name", "db-1 web-1"),
        ("nodes?q=stage%3Dprod", "", "name", "web-1"),
        ("nodes?q=east+west", "", "name", ""),
        ("nodes?q=5254.0000.0102", "", "name", "db-1"),
        ("nodes?q=board-&state=ready", "", "name", "spare"),
        ("nodes?q=%25", "", "name", ""),
        (&format!("leases?mac={}", mac(4).dashed()), &format!("lease list --mac {waiting}"), "mac", &waiting),
        (&format!("leases?ip={leased}"), &format!("lease list --ip {leased}"), "mac", &spare),
        ("leases?node=spare&subnet=admin", "lease list --node spare", "mac", &spare),
        ("leases?subnet=admin", "lease list --subnet admin", "rack", "dc0 dc0"),
        ("leases?subnet=storage", "lease list --subnet storage", "mac", ""),
        ("events?kind=node.enlisted", "events --kind node.enlisted", "node", "node-525400000003 node-525400000004"),
        ("events?kind=secret", "events --kind secret", "kind", "secret.set secret.set"),
        ("events?kind=secret&last=1", "events --kind secret --last 1", "message", "secret two set"),
        ("events?rack=dc1&kind=rack.joined", "events --rack dc1 --kind rack.joined", "rack", "dc1"),
        ("events?rack=dc", "", "kind", ""),
        ("events?node=spare&kind=node.accepted", "", "node", "spare"),
        ("racks?connected=true", "rack list --connected true", "name", "dc0"),
        ("racks?connected=false", "rack list --connected false", "name", "dc1"),
        ("racks?name=dc1", "", "name", "dc1"),
        ("clusters?state=partial", "cluster list --state partial", "name", "shop"),
        ("clusters?state=down&tag=prod", "", "name", ""),
        ("images?arch=aarch64", "", "name", "arm"),
        ("images?name=live", "", "name", "live"),
        ("secrets?name=two", "", "name", "two"),
        ("tokens?role=admin", "", "name", "hand"),
        ("tokens?name=eye", "", "name", "eye"),
    ];
    for (query, command, field, expected) in cases {
        assert_eq!(texts(&listed(&site, query), field), expected, "{query}");
        let at_rack = command.starts_with("lease") || command.starts_with("node");
        for daemon in [&site.region, &site.rack] {
            if !command.is_empty() && (at_rack || daemon.ctl.socket == site.region.ctl.socket) {
                let printed: Vec<Value> = site.ctl_of(daemon).json(command);
                assert_eq!(texts(&printed, field), expected, "{command}");
            }
        }
    }

    let tokens: Vec<Event> = site.ctl().json("events --kind token");
    let since = format!("events --since {}", tokens[1].time);
    let later: Vec<Event> = site.ctl().json(&since);
    assert!(later.iter().any(|it| it.id == tokens[1].id));
    assert!(later.iter().all(|it| it.time >= tokens[1].time));

    let misspelt = site.ctl().fails("events --kind node.deploy");
    crate::harness::assert_contains(&misspelt, "did you mean node.deployed?");
    let long = format!("nodes?q={}", "a".repeat(257));
    for query in [
        "nodes?ip=1.2.3",
        "leases?mac=zz",
        "events?kind=%25",
        "racks?connected=up",
        &long,
    ] {
        assert_eq!(
            site.api("GET", &format!("/v1/{query}"), b"").status,
            400,
            "{query}"
        );
    }
}
