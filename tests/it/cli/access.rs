//! Reaching a daemon: tokens, the CA, permissions, pages and secrets.

use super::{alone, names};
use crate::harness::{
    Outcome, REGION_IP, REGION_PORT, Site, assert_contains, images::program, mac,
};
use rackd_client::Client;
use rackd_model::NodeSpec;
use rackd_protocol::api::{Code, Declare, DeclaredNode, SecretInfo};
use std::{os::unix::net::UnixListener, time::Duration};

/// Runs a command on the region's own host, over HTTPS.
pub fn remote(site: &Site, token: &str, ca: &str, line: &str) -> Outcome {
    let mut command = site.region.host.command(&site.programs.rackctl).unwrap();
    command
        .current_dir(site.scratch.dir())
        .env_remove("RACKCTL_SOCKET")
        .env("RACKCTL_URL", format!("https://{REGION_IP}:{REGION_PORT}"))
        .env("RACKCTL_TOKEN", token)
        .env("RACKCTL_CA", ca);
    Outcome::of(command.args(line.split(' ')))
}

#[test]
fn https_needs_the_regions_ca_and_a_token_that_may() {
    let site = Site::single();
    let ctl = site.ctl();
    site.write("ca.pem", ctl.ok("token ca"));
    let unknown = rcgen::generate_simple_self_signed([REGION_IP.to_string()]).unwrap();
    site.write("other.pem", unknown.cert.pem());
    site.write("kernel", program("kernel", 32 << 20));
    let viewer = ctl.ok("token create --role viewer --name eyes --expires 1h");
    let operator = ctl.ok("token create --role operator");

    remote(&site, &viewer, "ca.pem", "status").expect(0);
    let wrong_ca = remote(&site, &viewer, "other.pem", "status").expect(1);
    assert_contains(&wrong_ca.stderr, "not from the CA given");
    site.write("notes", "no certificate");
    let no_ca = remote(&site, &viewer, "notes", "status").expect(2);
    assert_contains(&no_ca.stderr, "no PEM certificate");

    // The refusal races with the file that is still being sent.
    let upload = "image add os --kernel kernel --json";
    for _ in 0..20 {
        let refused = remote(&site, &viewer, "ca.pem", upload).expect(1);
        assert_contains(&refused.stdout, "\"forbidden\"");
    }
    remote(&site, &operator, "ca.pem", upload).expect(0);

    ctl.ok("token revoke eyes");
    let revoked = remote(&site, &viewer, "ca.pem", "status --json").expect(1);
    assert_contains(&revoked.stdout, "\"unauthorized\"");
    let socket = site.region.ctl.socket.display();
    remote(
        &site,
        &viewer,
        "ca.pem",
        &format!("status --socket {socket}"),
    )
    .expect(0);
}

#[test]
fn a_daemon_that_never_answers_is_given_up_on() {
    let (_folder, ctl) = alone();
    let _listener = UnixListener::bind(&ctl.ctl.socket).unwrap();
    let client = Client::socket(&ctl.ctl.socket).with_timeout(Duration::from_secs(1));
    let endless = client.upload(&mut std::io::repeat(0), None).unwrap_err();
    for error in [client.status().unwrap_err(), endless] {
        assert_eq!(error.code, Code::Unavailable);
        assert_contains(&error.message, "did not answer within 1s");
    }
}

#[test]
fn a_daemon_that_dies_during_an_upload_is_noticed() {
    let (_folder, ctl) = alone();
    let listener = UnixListener::bind(&ctl.ctl.socket).unwrap();
    std::thread::spawn(move || super::read_until(listener.accept().unwrap().0, "\r\n\r\n"));
    let upload = Client::socket(&ctl.ctl.socket).upload(&mut std::io::repeat(0), None);
    assert_contains(&upload.unwrap_err().message, "broke");
}

#[test]
fn a_list_of_several_pages_is_one_array() {
    let site = Site::single();
    let node = |number| DeclaredNode::new(None, NodeSpec::new(mac(number)));
    let request = Declare {
        if_version: Default::default(),
        nodes: (1..=2100).map(node).collect(),
        dry_run: false,
    };
    Client::socket(&site.region.ctl.socket)
        .declare(&request)
        .unwrap();
    let expected: Vec<_> = (1..=2100)
        .map(|n| format!("node-52540000{n:04x}"))
        .collect();
    assert!(names(&site.ctl(), "node list") == expected);
    assert!(names(&site.ctl(), "node wait --all --state declared") == expected);
}

#[test]
fn a_secret_goes_in_and_never_comes_out() {
    let site = Site::single();
    let ctl = site.ctl();
    assert_contains(
        &ctl.with_input("secret set bmc", "\n").expect(1).stderr,
        "empty",
    );
    let set = ctl
        .with_input("secret set bmc --json", "hunter2\n")
        .expect(0);
    let shown = set.stdout + &set.stderr + &ctl.ok("secret list") + &ctl.ok("events");
    assert!(
        shown.contains("bmc") && !shown.contains("hunter2"),
        "{shown}"
    );
    ctl.ok("secret remove bmc --yes");
    assert!(ctl.json::<Vec<SecretInfo>>("secret list").is_empty());
}
