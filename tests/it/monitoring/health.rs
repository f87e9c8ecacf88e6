//! What `/readyz` means, and who can reach the listener.

use super::{AT_RACK, LOCAL, connect, get, get_at_region, listen, wait_for_figures};
use crate::harness::{Site, assert_contains, http, mac, wait_until};
use rackd_lab::{Daemon, Host};
use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

const AT_ADMIN: &str = "198.19.0.1:7480";

fn on_socket(daemon: &Daemon, path: &str) -> http::Response {
    let stream = UnixStream::connect(&daemon.ctl.socket).unwrap();
    http::exchange(stream, "GET", path, &[("Host", "localhost")], b"")
}

fn wait_for_readiness(daemon: &Daemon, status: u16) {
    wait_until(&format!("/readyz to answer {status}"), || {
        on_socket(daemon, "/readyz").status == status
    });
}

fn is_hung_up_on(from: &Host, address: &str) -> bool {
    let (mut stream, mut answer) = (connect(from, address).unwrap(), Vec::new());
    // Either may fail, as the other end has closed.
    let _ = stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: rack\r\n\r\n");
    let _ = stream.read_to_end(&mut answer);
    answer.is_empty()
}

#[test]
fn a_rack_is_ready_and_scraped_with_its_uplink_down() {
    let site = Site::split_stopped();
    listen(&site.rack, LOCAL);
    site.rack.start().unwrap();
    assert_eq!(get(&site.rack.host, LOCAL, "/healthz").ok().text(), "ok\n");
    let unjoined = get(&site.rack.host, LOCAL, "/readyz");
    assert_eq!((unjoined.status, &*unjoined.text()), (503, "unavailable\n"));
    assert_eq!(get(&site.rack.host, LOCAL, "/v1/status").status, 404);
    site.rack.stop().unwrap();

    let site = site.started().ready();
    site.uplink.cut().unwrap();
    site.rack.restart().unwrap();
    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    let alone = [
        ("rackd_link_up", 0.0),
        ("rackd_outbox_facts", 1.0),
        ("rackd_rack_ready", 1.0),
    ];
    wait_for_figures(&site.rack, &alone);
    wait_for_readiness(&site.rack, 200);
    let page = on_socket(&site.rack, "/metrics").ok();
    assert_contains(&page.text(), "rackd_link_up{rack=\"dc0\"} 0");
}

#[test]
fn the_regions_port_speaks_only_for_the_region() {
    let site = Site::single().ready();
    wait_for_readiness(&site.rack, 200);
    site.rack.host.ip("link set admin down").unwrap();
    wait_for_readiness(&site.rack, 503);
    for path in ["/healthz", "/readyz"] {
        assert_eq!(get_at_region(&site, path, None), "ok\n200");
    }
    site.rack.host.ip("link set admin up").unwrap();
    wait_for_readiness(&site.rack, 200);
}

#[test]
fn the_admin_network_gets_metrics_only_if_listen_names_its_address() {
    let site = Site::split().ready();
    let client = site.client(mac(1));
    client.lease();
    client.host.ip("route add default via 198.19.0.1").unwrap();
    assert_eq!(client.get("/metrics").status, 404);
    assert!(connect(&client.host, AT_ADMIN).is_err());

    let restart = |address| {
        listen(&site.rack, address);
        site.rack.restart().unwrap();
    };
    for (address, tried) in [("0.0.0.0:7480", AT_ADMIN), (AT_RACK, AT_RACK)] {
        restart(address);
        assert!(is_hung_up_on(&client.host, tried));
        assert!(!is_hung_up_on(&site.region.host, AT_RACK));
    }
    restart(AT_ADMIN);
    get(&client.host, AT_ADMIN, "/metrics").ok();

    // The rack starts before its transit interface has the address.
    restart("198.18.0.7:7480");
    let add = "address add 198.18.0.7/24 dev transit";
    site.rack.host.ip(add).unwrap();
    get(&site.region.host, "198.18.0.7:7480", "/readyz").ok();

    for (address, refusal) in [
        ("7480", ":1: listen is not an address and a port"),
        ("127.0.0.1:0", ":1: listen is not an address and a port"),
        ("[::]:7480", ":1: a rack knows its admin network only by"),
    ] {
        listen(&site.rack, address);
        assert_contains(&site.rackd(&site.rack, "check").expect(1).stderr, refusal);
    }
}
