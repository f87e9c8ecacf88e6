//! The event stream, read by curl.

use super::{Workstation, token};
use crate::{
    harness::{Outcome, Site, assert_contains, mac, wait_for, wait_until},
    postgres,
};
use rackd_lab::Process;
use rackd_protocol::api::Event;
use serde_json::{Value, json};
use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

struct Reader(Process);

impl Reader {
    /// Returns once the stream has begun.
    fn new(desk: &Workstation, name: &str, token: &str, query: &str, flags: &[&str]) -> Self {
        let mut curl = desk.curl(token, &format!("/v1/events/stream{query}"));
        let reader = Self(desk.client.host.spawn(name, curl.args(flags)).unwrap());
        wait_until("the stream to begin", || reader.0.log().starts_with("id: "));
        reader
    }

    /// The first `count`, each of which came under its own id.
    fn events(&self, count: usize) -> Vec<Event> {
        wait_for("events", || {
            let log = self.0.log();
            let lines: Vec<&str> = log.lines().collect();
            let events = lines.windows(2).filter_map(|pair| {
                let event: Event = serde_json::from_str(pair[1].strip_prefix("data: ")?).ok()?;
                assert_eq!(pair[0], format!("id: {}", event.id));
                Some(event)
            });
            Some(events.take(count).collect::<Vec<_>>()).filter(|all| all.len() == count)
        })
    }

    fn kinds(&self, count: usize) -> Vec<String> {
        self.events(count).into_iter().map(|it| it.kind).collect()
    }

    /// Waits for curl to see a proper end, and returns the error that came last.
    fn end(&self) -> String {
        let status = wait_for("the stream to end", || self.0.status().unwrap());
        let log = self.0.log();
        assert!(status.success(), "{log}");
        let (_, last) = log.split_once("event: end\ndata: ").unwrap();
        serde_json::from_str::<Value>(last).unwrap()["error"].to_string()
    }
}

#[test]
fn a_stream_follows_filters_and_resumes_across_a_restart() {
    follow_and_resume(Site::single());
}

#[test]
fn a_stream_does_the_same_on_postgresql() {
    let site = Site::split_stopped();
    let (_server, url) = postgres::server(&site);
    postgres::set_database(&site.region, Some(&url));
    follow_and_resume(site.started());
}

fn follow_and_resume(site: Site) {
    let (desk, ctl) = (Workstation::new(&site), site.ctl());
    let viewer = token(&site, "--role viewer");
    ctl.ok(&format!("enlist add --mac {} --name a", mac(1)));
    let open = |name, query: &str, flags: &[&str]| Reader::new(&desk, name, &viewer, query, flags);
    let all = open("all", "", &["--http2"]);
    let of_a = open("of-a", "?node=a&last=1", &["--http1.1"]);
    let secrets = open("secrets", "?kind=secret", &[]);
    let ahead = open("ahead", "", &["--header", "Last-Event-ID: 999999"]);
    ctl.ok("node set a --name b");
    ctl.with_input("secret set s", "hunter2").expect(0);
    ctl.ok("node delete b --yes");
    assert_eq!(all.kinds(3), ["node.changed", "secret.set", "node.deleted"]);
    assert_eq!(
        of_a.kinds(3),
        ["node.declared", "node.changed", "node.deleted"]
    );
    assert_eq!(secrets.kinds(1), ["secret.set"]);
    assert_eq!(ahead.kinds(1), ["node.changed"]);

    site.region.restart().unwrap();
    for reader in [&all, &of_a, &secrets] {
        assert_contains(&reader.end(), "the daemon is stopping");
    }
    // More than one read of the database holds.
    let nodes: Vec<_> = (10..460)
        .map(|n| json!({ "spec": { "mac": mac(n) } }))
        .collect();
    let declare = json!({ "nodes": nodes }).to_string();
    site.api("POST", "/v1/actions/declare", declare.as_bytes())
        .ok();
    let seen = all.events(1)[0].id;
    let header = format!("Last-Event-ID: {seen}");
    for reader in [
        open("by-header", "?cursor=1&last=1", &["--header", &header]),
        open("by-cursor", &format!("?cursor={seen}"), &[]),
    ] {
        let ids = reader.events(452).into_iter().map(|it| it.id);
        assert!(ids.eq(seen + 1..=seen + 452));
    }

    for (query, header, code) in [
        ("", "Last-Event-ID: soon", "invalid"),
        ("?wait=true", "Accept: */*", "invalid"),
        ("?node=b", "Accept: */*", "not_found"),
    ] {
        let mut curl = desk.curl(&viewer, &format!("/v1/events/stream{query}"));
        let answer = Outcome::of(curl.args(["--max-time", "60", "--header", header]));
        assert_eq!(answer.json::<Value>()["error"]["code"], code);
    }
}

#[test]
fn a_quiet_stream_is_kept_alive_and_ends_with_its_token() {
    let site = Site::single();
    let desk = Workstation::new(&site);
    let leaked = token(&site, "--role viewer --name leaked");
    let leaked = Reader::new(&desk, "leaked", &leaked, "?kind=secret", &[]);
    let brief = token(&site, "--role viewer --expires 12s");
    let brief = Reader::new(&desk, "brief", &brief, "", &[]);
    assert_contains(&brief.end(), "the token has expired");
    wait_until("a comment", || leaked.0.log().ends_with("\n:"));
    site.ctl().ok("token revoke leaked");
    site.ctl().with_input("secret set s", "hunter2").expect(0);
    assert_contains(&leaked.end(), "was revoked");
    assert!(!leaked.0.log().contains("secret.set"));
}

#[test]
fn streams_are_bounded_and_a_closed_one_frees_its_place() {
    let site = Site::single();
    let open = || {
        let mut socket = UnixStream::connect(&site.region.ctl.socket).unwrap();
        write!(
            socket,
            "GET /v1/events/stream HTTP/1.1\r\nHost: region\r\n\r\n"
        )
        .unwrap();
        let mut status = *b"HTTP/1.1 000";
        socket.read_exact(&mut status).unwrap();
        status.ends_with(b"200").then_some(socket)
    };
    let mut streams: Vec<_> = (0..256).map(|_| open().unwrap()).collect();
    let refused = site.api("GET", "/v1/events/stream", b"");
    assert_eq!(refused.status, 503);
    assert_contains(&refused.text(), "limit of 256");
    site.ctl().ok("events");
    streams.pop();
    streams.push(wait_for("a free place", open));
    site.region.stop().unwrap();
}
