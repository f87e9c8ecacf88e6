//! Exit 0 means that what was asked for has happened.

use super::site_with;
use crate::harness::{SUBNET, Site, assert_contains, mac};
use rackd_model::State;
use serde_json::json;
use std::process::Stdio;

#[test]
fn deploying_a_node_that_has_another_profile_is_a_conflict() {
    let (site, mut machine) = site_with("");
    let ctl = site.ctl();
    let try_others = || {
        ctl.ok("node deploy n --profile bare --yes");
        assert_contains(
            &ctl.fails("node deploy n --profile disk --wait --yes"),
            "with bare",
        );
        assert_contains(
            &ctl.fails("node deploy n --profile typo --wait --yes"),
            "typo",
        );
        let body = json!({ "nodes": ["n"], "profile": "disk" }).to_string();
        assert_eq!(
            site.api("POST", "/v1/actions/deploy", body.as_bytes())
                .status,
            409
        );
    };
    try_others();
    machine.install();
    site.wait_for_state("n", State::Deployed);
    try_others();
}

#[test]
fn a_wait_for_an_erase_fails_if_it_is_stopped_between_two_looks() {
    let (site, machine) = site_with("");
    machine.report_to(&site);
    let mut command = site
        .ctl()
        .command("node release n --erase quick --wait --yes");
    let waiting = command.stderr(Stdio::piped()).spawn().unwrap();
    site.wait_for_state("n", State::Releasing);
    let pid = nix::unistd::Pid::from_raw(waiting.id().cast_signed());
    nix::sys::signal::kill(pid, nix::sys::signal::SIGSTOP).unwrap();
    site.ctl().ok("node abort n");
    site.ctl().ok("node release n --yes");
    nix::sys::signal::kill(pid, nix::sys::signal::SIGCONT).unwrap();
    let ended = waiting.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&ended.stderr), "did not finish");
}

#[test]
fn a_change_against_an_old_version_is_refused() {
    let (site, _) = site_with("");
    let ctl = site.ctl();
    ctl.ok(&format!("enlist add --mac {} --name web", mac(2)));
    let seen = site.node("web").version;
    ctl.ok(&format!("node set web --name db --if-version {seen}"));
    let refusal = ctl.fails(&format!("node set db --role web --if-version {seen}"));
    assert_contains(&refusal, "has changed");
    let at = mac(2).to_string();
    for action in [
        "set", "deploy", "release", "abort", "rescue", "adopt", "delete",
    ] {
        let body = json!({ "nodes": [at], "if_version": { &at: seen } }).to_string();
        let answer = site.api("POST", &format!("/v1/actions/{action}"), body.as_bytes());
        assert_eq!(answer.status, 409, "{action}");
        assert_contains(&answer.text(), "has changed since it was shown");
    }
    ctl.with_input("secret set word", "one").expect(0);
    for path in ["/v1/images/live", "/v1/secrets/word"] {
        let answer = site.api("DELETE", path, br#"{"if_version": "0123"}"#);
        assert_contains(&answer.text(), "it has been replaced");
    }
}

#[test]
fn slips_in_small_inputs_are_named() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    let cut = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVF ops";
    site.write("cut.pub", cut);
    site.write("cut.toml", format!("ssh_keys = ['{cut}']"));
    ctl.ok(&format!("enlist add --mac {} --name n", mac(1)));
    for line in ["check cut.toml", "node rescue n --ssh-key cut.pub --yes"] {
        assert_contains(&ctl.fails(line), "SSH public key");
    }
    let endless = ctl.fails("node rescue n --ssh-key /dev/zero --yes");
    assert_contains(&endless, "larger than the limit");
    site.write(
        "long.toml",
        format!("ssh_keys = [{}]", "1,".repeat(200_000)),
    );
    assert_contains(&ctl.fails("check long.toml"), "limit of 100000 items");

    assert_contains(&ctl.fails("backup cut.toml --unencrypted"), "is no backup");
    ctl.run("node set n --zone a --if-version null").expect(2);
    // It is only a name, whatever it says.
    site.api(
        "GET",
        "/v1/nodes/the%20region's%20database%20is%20damaged",
        b"",
    );
    site.api("GET", "/readyz", b"").ok();
    let typo = ctl.run("audit --kind secrets");
    assert_ne!(typo.code, 0);
    assert_contains(&typo.stderr, "secret");

    site.write("user-data", "#cloud-config\n{}\n");
    let profile = "[profile.p]\nimage = 'live'\nboot = 'always'\ncloud_init = 'user-data'";
    let file = format!("{SUBNET}{profile}");
    site.apply(&file);
    let before = ctl.ok("audit --json");
    site.apply(&file);
    assert_eq!(ctl.ok("audit --json"), before);
}
