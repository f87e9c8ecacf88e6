//! Tokens end when they should, also for requests that are under way.

use super::{Caller, token};
use crate::harness::{Site, assert_contains, http::Response, wait_until};
use rackd_protocol::api::{Event, TokenInfo};
use std::io::{Read, Write};

fn answer(mut stream: impl Read) -> Response {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok();
    Response::parse(&bytes).unwrap()
}

#[test]
fn a_token_expires() {
    let site = Site::split();
    let caller = Caller::new(&site, 50);
    let lasting = token(&site, "--role viewer --expires 1h");
    let brief = token(&site, "--role viewer --expires 1s");
    let status = |token| caller.call(token, "GET /v1/status", "");
    wait_until("the token to expire", || status(&brief).status == 401);
    assert_contains(&status(&brief).text(), "has expired");
    status(&lasting).ok();
}

#[test]
fn revoking_ends_an_event_stream_and_a_request_that_held_back_its_body() {
    let site = Site::split();
    let caller = Caller::new(&site, 50);
    let leaked = token(&site, "--role admin --name leaked");
    let start = |route: &str, headers: &str| {
        let mut stream = caller.connect();
        let rest = format!("Host: region\r\nAuthorization: Bearer {leaked}\r\nConnection: close");
        write!(stream, "{route} HTTP/1.1\r\n{rest}\r\n{headers}\r\n").unwrap();
        stream.flush().unwrap();
        stream
    };
    let last = site.ctl().json::<Vec<Event>>("events").pop().unwrap().id;
    let events = start(&format!("GET /v1/events?wait=true&cursor={last}"), "");
    let body = r#"{"role":"admin"}"#;
    let expecting = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len());
    let mut held = start("POST /v1/tokens", &expecting);
    // The region asks for a body only once it has let the request in.
    let mut go_on = *b"HTTP/1.1 100 Continue\r\n\r\n";
    held.read_exact(&mut go_on).unwrap();
    assert!(go_on.starts_with(b"HTTP/1.1 100"));

    site.ctl().ok("token revoke leaked");
    assert_eq!(answer(events).status, 401);
    held.write_all(body.as_bytes()).unwrap();
    assert_contains(&answer(held).text(), "was revoked");
    assert!(site.ctl().json::<Vec<TokenInfo>>("token list").is_empty());
}
