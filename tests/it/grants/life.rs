//! What stands around a grant: protection, power, deadlines and restores.

use super::*;

#[test]
fn an_adopted_machine_is_protected_and_can_be_rescued() {
    let (site, machine) = site_with("");
    site.ctl().ok("node adopt n");
    assert!(machine.boots_its_disk());
    for command in ["deploy", "release", "delete"] {
        assert_contains(
            &site.ctl().fails(&format!("node {command} n --yes")),
            "protected",
        );
    }
    site.write("empty.toml", format!("{SUBNET}{PROFILES}"));
    site.ctl().ok("apply empty.toml --prune --yes");

    images::put(&site, &images::fake_system(&site, "rescue", Arch::Amd64));
    assert_contains(&site.ctl().fails("node rescue n --yes"), "--ssh-key");
    let key =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT ops";
    site.write("key.pub", key);
    site.ctl().ok("node rescue n --ssh-key key.pub --yes");
    let booted = machine.client.boot(Pxe::Uefi);
    assert_eq!(booted.kernel, images::fake("rescue", "kernel"));
    assert_contains(
        &machine
            .client
            .get(&format!(
                "{}user-data",
                booted.argument("ds=nocloud-net;s=")
            ))
            .ok()
            .text(),
        key,
    );
    assert!(site.node("n").state == State::Rescue && site.node("n").grant.is_none());
    site.ctl().ok("node rescue n --exit --yes");
    assert!(machine.boots_its_disk() && site.node("n").protected);
}

#[test]
fn protecting_takes_a_grant_back_once_the_rack_knows() {
    let (site, _) = site_with("");
    let machine = Machine {
        client: site.client(mac(2)),
        disks: vec![disk("sda", None, 100, "")],
    };
    site.ctl().ok(&format!(
        "enlist add --mac {} --name m --profile disk",
        mac(2)
    ));
    site.ctl().ok("node deploy m --yes");
    let attempt = machine.attempt();
    site.rack.stop().unwrap();
    assert_contains(&site.ctl().fails("node set m --protected true"), "is away");
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    site.ctl().ok("node set m --protected true");
    assert_eq!(machine.claim(attempt).status, 403);
}

#[test]
fn a_job_powers_a_machine_on_once_unless_it_waits_in_the_agent() {
    let (site, machine) = site_with(Bmc::POWER);
    let bmc = Bmc::alone(&site);
    site.ctl().ok("node deploy n --yes");
    wait_until("the BMC to be told", || bmc.machine().changes == ["On Pxe"]);
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();

    site.ctl().ok("node abort n");
    let waiting = machine.start_agent();
    site.ctl().ok("node deploy n --yes");
    let Order::Work { grant } = machine.client.poll(&waiting).order else {
        panic!("it was not told to work")
    };
    machine
        .claim(Attempt {
            mac: mac(1),
            grant,
            id: Id::random(),
        })
        .ok();
    site.rack
        .wait_for_rack("an empty outbox", |status| status.backlog == 0)
        .unwrap();
    assert_eq!(bmc.machine().changes, ["On Pxe"]);

    site.ctl().ok("node abort n");
    site.ctl().with_input("secret set bmc", "wrong").expect(0);
    machine.client.fetch_script(Pxe::Uefi);
    assert_contains(
        &site.ctl().fails("node deploy n --yes --wait"),
        "could not be powered on",
    );
}

#[test]
fn a_restored_region_does_not_bring_back_a_spent_grant() {
    let (site, machine) = site_with("");
    site.ctl().ok("node deploy n --profile bare --yes");
    let restore = crate::link::snapshot(&site.region);
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    machine.finish(attempt).ok();
    site.wait_for_state("n", State::Deployed);
    site.rack
        .wait_for_rack("an empty outbox", |status| status.backlog == 0)
        .unwrap();
    restore();
    wait_until("the rack to tell the region", || {
        site.node("n").state == State::Deployed
    });
    assert!(machine.boots_its_disk());
    assert_eq!(
        machine
            .claim(Attempt {
                id: Id::random(),
                ..attempt
            })
            .status,
        403
    );
}

#[test]
fn a_written_os_that_is_late_to_report_still_boots_and_counts() {
    let (site, machine) = site_with("");
    let file = std::fs::read_to_string(site.scratch.dir().join("site.toml")).unwrap();
    site.apply(&file.replace("[profile.disk]", "[profile.disk]\ntimeout = \"8s\""));
    let waiting = machine.start_agent();
    site.ctl().ok("node deploy n --yes");
    let Order::Work { grant } = machine.client.poll(&waiting).order else {
        panic!("it was not told to work")
    };
    let attempt = Attempt {
        mac: mac(1),
        grant,
        id: Id::random(),
    };
    let Job::Install(install) = machine.claim(attempt).ok().json() else {
        panic!("it was told to erase")
    };
    machine.finish(attempt).ok();
    site.wait_for_state("n", State::Failed);
    assert!(machine.boots_its_disk());

    let Some(Seed::CloudInit { url }) = install.seed else {
        panic!("no seed")
    };
    for _boot in 0..2 {
        machine
            .client
            .post(
                &format!("{url}report"),
                &serde_json::json!({ "name": "modules-final", "event_type": "finish" }),
            )
            .ok();
    }
    wait_until("the report to count", || {
        site.node("n").state == State::Deployed
    });
}
