//! The OpenAPI document says what the daemons do.

use super::{Workstation, operations, token};
use crate::harness::{Outcome, Site, assert_contains, http, programs, source_tree};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    process::Command,
};

#[test]
fn the_committed_schemas_are_what_the_code_makes() {
    for (subject, path) in [
        ("api", "docs/openapi.json"),
        ("site", "config/site.schema.json"),
        ("host", "config/rackd.schema.json"),
    ] {
        let made = Outcome::of(Command::new(programs().rackctl).args(["schema", subject]));
        assert!(
            made.expect(0).stdout == fs::read_to_string(source_tree().join(path)).unwrap(),
            "{path} is stale: run `cargo run --bin rackctl schema {subject} > {path}`"
        );
    }
}

#[test]
fn everything_in_it_is_described_and_each_id_is_used_once() {
    let described = |it: &Value| it["description"].as_str().is_some_and(|it| !it.is_empty());
    let mut ids = BTreeSet::new();
    for (route, operation) in operations() {
        assert!(ids.insert(operation["operationId"].to_string()), "{route}");
        for parameter in operation["parameters"].as_array().into_iter().flatten() {
            assert!(
                described(parameter),
                "{route}: give {parameter} a doc comment"
            );
        }
    }
    let document = rackd_region::openapi();
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        assert!(described(schema), "give {name} a doc comment");
    }
}

#[test]
fn it_is_served_and_each_route_has_the_role_and_the_hosts_that_it_says() {
    let site = Site::split();
    let desk = Workstation::new(&site);
    let tokens = ["viewer", "operator"].map(|role| token(&site, &format!("--role {role}")));
    let served = Outcome::of(&mut desk.curl(&tokens[0], "/v1/openapi.json"));
    assert_eq!(served.json::<Value>(), rackd_region::openapi());

    for (route, operation) in operations() {
        let (method, path) = route.split_once(' ').unwrap();
        // Whoever is let in is refused for the query, so nothing is changed.
        let path = path.replace(['{', '}'], "") + "?unknown=1";
        let (lesser, refusal) = match operation["security"][0]["token"][0].as_str().unwrap() {
            "viewer" => ("rackd_guess", "unauthorized"),
            "operator" => (&*tokens[0], "forbidden"),
            _ => (&*tokens[1], "forbidden"),
        };
        let answer = Outcome::of(desk.curl(lesser, &path).args(["--request", method]));
        assert_eq!(answer.json::<Value>()["error"]["code"], refusal, "{route}");
        assert_eq!(site.api(method, &path, b"").status, 400, "{route}");

        let socket = UnixStream::connect(&site.rack.ctl.socket).unwrap();
        let at_rack = http::exchange(socket, method, &path, &[("Host", "rack")], b"");
        let expected = if operation["x-on-racks"] == true {
            400
        } else {
            404
        };
        assert_eq!(at_rack.status, expected, "{route} at a rack");
    }
}

#[test]
fn a_body_is_read_as_the_document_describes_it() {
    let site = Site::single();
    for (path, body, why) in [
        ("/v1/actions/set", "[]", "expected struct"),
        ("/v1/clusters/c/down", "[]", "expected struct"),
        (
            "/v1/site/plan",
            r#"{"declaration": {"site": {"roles": {"a": []}}}}"#,
            "expected struct",
        ),
        ("/v1/actions/set", r#"{"disk": []}"#, "expected struct"),
        (
            "/v1/actions/set",
            r#"{"unset": ["name"]}"#,
            "cannot be unset",
        ),
        ("/v1/actions/set", "{} {}", "trailing"),
        (
            "/v1/site/plan",
            r#"{"declaration": {}, "if_revision": 0.5}"#,
            "floating",
        ),
        (
            "/v1/site/plan",
            r#"{"declaration": {}, "if_revision": -1.0}"#,
            "expected u64",
        ),
    ] {
        let answer = site.api("POST", path, body.as_bytes());
        assert_eq!(answer.status, 400, "{body}");
        assert_contains(&answer.text(), why);
    }
    let blob = crate::harness::images::upload(&site, b"ten bytes.");
    let kernel = format!(r#"{{"sha256": "{}", "size": 1e1}}"#, blob.sha256);
    let image = format!(
        r#"{{"name": "a", "arch": "AMD64", "kind": "kernel", "kernel": {kernel}, "initrds": []}}"#
    );
    let stored: Value = site
        .api("PUT", "/v1/images/a", image.as_bytes())
        .ok()
        .json();
    assert_eq!(stored["result"]["kernel"]["size"], 10);
}

#[test]
fn an_answer_that_comes_before_the_body_says_that_the_connection_ends() {
    let site = Site::single();
    let head = |method: &str, body: &str| {
        let mut socket = UnixStream::connect(&site.region.ctl.socket).unwrap();
        let headers = "Host: region\r\nContent-Length: 2";
        write!(
            socket,
            "{method} /v1/actions/set HTTP/1.1\r\n{headers}\r\n\r\n{body}"
        )
        .unwrap();
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        lines
            .take_while(|line| !line.is_empty())
            .collect::<String>()
    };
    assert_contains(&head("PUT", ""), "connection: close");
    assert!(!head("POST", "{}").contains("connection: close"));
}

#[test]
fn a_time_may_be_written_in_any_way_that_rfc_3339_allows() {
    let read = |text: &str| {
        text.parse::<rackd_model::Time>()
            .ok()
            .map(|it| it.to_string())
    };
    for (text, utc) in [
        ("2030-01-31T12:00:00+02:30", "2030-01-31T09:30:00.000Z"),
        ("2030-01-31t23:00:00.25-05:00", "2030-02-01T04:00:00.250Z"),
        ("1969-12-31T23:00:00-05:00", "1970-01-01T04:00:00.000Z"),
        ("0004-02-29T00:00:00z", "1970-01-01T00:00:00.000Z"),
        ("9999-12-31T23:59:59-23:59", "9999-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(read(text).as_deref(), Some(utc), "{text}");
    }
    for offset in ["", "+24:00", "+01:60", "+0100", "+-1:00", "é1:00"] {
        assert_eq!(
            read(&format!("2030-01-31T12:00:00{offset}")),
            None,
            "{offset}"
        );
    }
    assert_eq!(read("1900-02-29T00:00:00Z"), None);
}

#[test]
fn an_image_with_a_misspelt_field_is_refused() {
    let site = Site::split();
    let image = crate::harness::images::fake_system(&site, "keys", rackd_model::Arch::Amd64);
    let mut body = serde_json::to_value(image).unwrap();
    body["secert"] = true.into();
    let answer = site.api("PUT", "/v1/images/keys", body.to_string().as_bytes());
    assert_eq!(answer.status, 400);
    assert_contains(&answer.text(), "secert");
    assert!(site.ctl().json::<Vec<Value>>("image list").is_empty());
}
