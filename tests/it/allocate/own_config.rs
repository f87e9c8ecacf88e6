//! A deployment's own user-data and variables.

use super::{LIVE, act, names, ready};
use crate::{
    grants::{Machine, add_disk_image},
    harness::{Client, Pxe, SUBNET, Site, assert_contains},
};
use rackd_model::{Digest, State};
use rackd_protocol::link::agent::{Job, Seed};
use serde_json::json;

/// It would be a template that reaches a secret, if it were one.
const OWN: &str = "#!/bin/sh\njoin hunter2 {{ secrets.join }} {% include 'p.j2' %}\n";

/// The profile `p` has this template, `q` uses the secret `other`, and `n1` and `n2` are ready.
fn site_with(template: &str) -> (Site, Vec<Client>) {
    let site = Site::split().ready();
    for name in ["join", "other"] {
        let set = format!("secret set {name}");
        (site.ctl().with_input(&set, &format!("{name}-value"))).expect(0);
    }
    add_disk_image(&site);
    site.write("q.j2", "#!/bin/sh\n{{ secrets.other }}\n");
    apply(&site, template);
    let machines = ready(&site, 2);
    (site, machines)
}

fn apply(site: &Site, template: &str) {
    site.write("p.j2", format!("#!/bin/sh\n{template}\n"));
    let profile = |name: &str| {
        let keys = "image = 'live'\nboot = 'always'\ndeployed_when = 'config'";
        format!("[profile.{name}]\n{keys}\ncloud_init = '{name}.j2'\n")
    };
    let (p, q) = (profile("p"), profile("q"));
    site.apply(&format!(
        "{SUBNET}{LIVE}{p}{q}[profile.bare]\nimage = 'cloud'\n"
    ));
}

fn served(machine: &Client) -> String {
    let booted = machine.boot(Pxe::Uefi);
    let url = format!("{}user-data", booted.argument("ds=nocloud-net;s="));
    machine.get(&url).ok().text()
}

/// Starts `node redeploy` with these flags, and gives what the machine is then served.
fn redeployed(site: &Site, machine: &Client, flags: &str) -> String {
    let line = format!("node redeploy {flags} --yes --timeout 60s");
    std::thread::scope(|scope| {
        let command = scope.spawn(|| site.ctl().ok(&line));
        site.wait_for_state(machine.mac, State::Deploying);
        site.rack.wait_until_serving().unwrap();
        let text = served(machine);
        command.join().unwrap();
        text
    })
}

#[test]
fn user_data_is_served_as_it_is_with_the_region_away_and_is_never_shown() {
    let (site, machines) = site_with("{{ secrets.join }}");
    let ctl = site.ctl();
    site.write("own", OWN);
    site.write("new", "#!/bin/sh\nnew\n");
    ctl.ok("node allocate n1 --owner ann");
    let deploy = "node deploy n1 --owner ann --profile p --yes --user-data";
    ctl.ok(&format!("{deploy} own"));
    site.region.stop().unwrap();
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_serving().unwrap();
    assert_eq!(served(&machines[0]), OWN);
    let at_rack = site.ctl_of(&site.rack);
    at_rack.ok("node deploy n2 --profile live --user-data new --yes");
    assert_eq!(served(&machines[1]), "#!/bin/sh\nnew\n");
    site.region.start().unwrap();
    site.wait_for_state("n1", State::Deployed);
    assert!(
        site.wait_for_state("n2", State::Deploying)
            .conflicts
            .is_empty()
    );

    let sha256 = Digest::of(OWN.as_bytes()).to_string();
    for line in ["node show n1", "node list --json", "events", "audit"] {
        let shown = ctl.ok(line);
        assert!(
            shown.contains(&sha256) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
    assert!(!(site.region.log() + &site.rack.log()).contains("hunter2"));

    assert_contains(
        &ctl.run(&format!("{deploy} own")).expect(0).stderr,
        "Left alone",
    );
    assert_contains(&ctl.fails(&format!("{deploy} new")), "other user-data");
    apply(&site, "edited");
    assert_eq!(names(&ctl, "node list --outdated"), "");
    assert_eq!(redeployed(&site, &machines[0], "n1 --owner ann"), OWN);
    let flags = "--owner ann --outdated --user-data new";
    assert_eq!(redeployed(&site, &machines[0], flags), "#!/bin/sh\nnew\n");
    assert!(site.node("n1").allocation.is_some());
}

#[test]
fn user_data_is_checked_like_a_profiles_file_and_reaches_a_disk() {
    let (site, mut machines) = site_with("");
    let large = format!("#!/bin/sh\n{}", "x".repeat(64 << 10));
    for (profile, user_data, words) in [
        ("p", "packages: [jq]", "has no header"),
        ("p", "#cloud-config\na: [1\nb: 2", "invalid YAML"),
        (
            "p",
            r#"{"ignition": {"version": "3.4.0"}}"#,
            "looks like an Ignition",
        ),
        ("bare", r#"{"ignition": {}}"#, "no ignition.version"),
        ("p", large.as_str(), "limit of 64 KiB"),
    ] {
        let body = json!({ "nodes": ["n1"], "profile": profile, "user_data": user_data });
        let answer = act(&site.region, "deploy", &body);
        assert_eq!(answer.status, 400, "{}", answer.text());
        assert_contains(&answer.text(), words);
    }

    let machine = Machine::blank(machines.remove(0));
    machine.report_to(&site);
    let body = json!({ "nodes": ["n1"], "profile": "bare", "user_data": OWN });
    act(&site.region, "deploy", &body).ok();
    let Job::Install(install) = machine.claim(machine.attempt()).ok().json() else {
        panic!("the job is no install");
    };
    let Some(Seed::CloudInit { url }) = install.seed else {
        panic!("the job has no seed for cloud-init");
    };
    let seeded = machine.client.get(&format!("{url}user-data"));
    assert_eq!(seeded.ok().text(), OWN);
}

#[test]
fn variables_go_over_the_nodes_own_and_name_no_further_secret() {
    let (site, machines) = site_with(
        "{{ secrets['join'] }} {{ node.vars.size | default(0) + 1 }} \
         {{ secrets[node.vars.which | default('join')] }}",
    );
    let ctl = site.ctl();
    ctl.ok("node set n1 --var size=1");
    // The rack holds `other` from now on.
    ctl.ok("node deploy n2 --profile q --yes");
    ctl.ok("node set n1 --profile p");
    for ctl in [&ctl, &site.ctl_of(&site.rack)] {
        let refused = ctl.fails("node deploy n1 --var which=other --yes");
        assert!(
            refused.contains("undefined") && !refused.contains("other-value"),
            "{refused}"
        );
    }
    ctl.ok("node deploy n1 --var size=41 --yes");
    let expected = "#!/bin/sh\njoin-value 42 join-value\n";
    assert_eq!(served(&machines[0]), expected);
    site.wait_for_state("n1", State::Deployed);
    assert_contains(
        &ctl.fails("node deploy n1 --var size=2 --yes"),
        "other vars",
    );
    ctl.ok("node set n1 --var size=7");
    assert_eq!(names(&ctl, "node list --outdated"), "");
    assert_eq!(redeployed(&site, &machines[0], "n1"), expected);
    assert_contains(&ctl.ok("node show n1"), "size = 41");
}
