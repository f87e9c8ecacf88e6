//! `rackd_deployment`.

use crate::{
    grants::{Machine, add_disk_image},
    harness::{Outcome, Pxe, SUBNET, Site, Tofu, assert_contains, mac, wait_until},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rackd_model::State;
use std::{process::Stdio, thread};

/// With the ready node `n`.
fn furnished() -> (Site, Machine) {
    let site = Site::split().ready();
    add_disk_image(&site);
    site.write("user-data", "#cloud-config\n{}\n");
    site.apply(&format!(
        "{SUBNET}
        [profile.disk]
        image = 'cloud'
        cloud_init = 'user-data'
        deployed_when = 'written'
        [profile.live]
        image = 'live'
        boot = 'always'
        [profile.hasty]
        image = 'live'
        boot = 'always'
        timeout = '1s'"
    ));
    site.ctl()
        .ok(&format!("enlist add --mac {} --name n", mac(1)));
    let machine = Machine::blank(site.client(mac(1)));
    machine.report_to(&site);
    (site, machine)
}

fn deployment(tofu: &Tofu, keys: &str) {
    let keys = keys.replace('\'', "\"").replace("; ", "\n");
    tofu.write(
        "main.tf",
        &format!("resource \"rackd_deployment\" \"it\" {{\n{keys}\n}}\n"),
    );
}

/// Runs a command, and plays the machine's part once the node is in `state`.
fn while_it_runs(
    site: &Site,
    tofu: &Tofu,
    line: &str,
    steps: &mut [(State, &mut dyn FnMut())],
) -> String {
    thread::scope(|scope| {
        let run = scope.spawn(|| tofu.exits(0, line));
        for (state, step) in steps {
            wait_until(state.as_str(), || {
                run.is_finished() || site.node("n").state == *state
            });
            if !run.is_finished() {
                site.rack.wait_until_serving().unwrap();
                step();
            }
        }
        run.join().unwrap()
    })
}

#[test]
fn a_plan_names_the_disks_and_a_destroy_waits_for_its_erase() {
    let (site, machine) = furnished();
    let (tofu, machine) = (Tofu::new(&site, "tofu"), std::cell::RefCell::new(machine));
    let keys = "node = 'n'; profile = 'disk'; erase = 'quick'; vars = { a = 1 }; user_data = '#cloud-config\\nhostname: x'";
    deployment(&tofu, keys);
    let disk = "\"n: 100.00 GiB disk, serial ONE\"";
    let mut install = || machine.borrow_mut().install();
    let mut erase = || machine.borrow_mut().erase();
    let said = while_it_runs(
        &site,
        &tofu,
        "apply -auto-approve",
        &mut [(State::Deploying, &mut install)],
    );
    assert_contains(&said, &format!("+ destroys = [ + {disk}"));
    assert_eq!(
        site.node("n").allocation.unwrap().owner.as_str(),
        "opentofu"
    );
    tofu.assert_plans_nothing();

    tofu.exits(0, "state rm rackd_deployment.it");
    assert_contains(
        &tofu.exits(1, "apply -auto-approve"),
        "n is allocated to opentofu",
    );
    tofu.exits(0, "import rackd_deployment.it n");
    assert_contains(&tofu.apply(), "0 added, 1 changed, 0 destroyed");
    tofu.assert_plans_nothing();

    deployment(&tofu, &keys.replace("'disk'", "'dsik'"));
    assert_contains(&tofu.exits(1, "apply -auto-approve"), "no profile dsik");
    assert_eq!(site.node("n").state, State::Deployed);
    let profile = "resource \"rackd_profile\" \"new\" {\nname = \"new\"\nimage = \"live\"\nboot = \"always\"\n}";
    tofu.write("profile.tf", profile);
    deployment(&tofu, &keys.replace("'disk'", "rackd_profile.new.name"));
    assert_contains(&tofu.changes(), "must be replaced");
    tofu.write("profile.tf", "");
    deployment(&tofu, &keys.replace("#cloud-config", "no header"));
    assert_contains(&tofu.exits(1, "plan"), "#cloud-config");
    deployment(&tofu, &keys.replace("hostname: x", "hostname: y"));
    site.ctl().ok("node set n --protected true");
    assert_contains(&tofu.exits(1, "plan"), "n is protected");
    site.ctl().ok("node set n --protected false");
    let steps: &mut [(_, &mut dyn FnMut())] = &mut [
        (State::Releasing, &mut erase),
        (State::Deploying, &mut install),
    ];
    let said = while_it_runs(&site, &tofu, "apply -auto-approve", steps);
    assert_contains(&said, "This erases all data on these disks");
    assert_contains(&said, "1 added, 0 changed, 1 destroyed");

    let said = while_it_runs(
        &site,
        &tofu,
        "destroy -auto-approve",
        &mut [(State::Releasing, &mut erase)],
    );
    assert_contains(&said, &format!("- erases = [ - {disk}"));
    let node = site.node("n");
    assert!(node.state == State::Ready && node.erased.is_some() && node.allocation.is_none());
}

#[test]
fn a_node_that_was_released_by_hand_is_drift_and_no_longer_its_to_destroy() {
    let (site, machine) = furnished();
    let tofu = Tofu::new(&site, "tofu");
    deployment(&tofu, "where = ['disks>=1']; profile = 'live'");
    let mut boot = || drop(machine.client.boot(Pxe::Uefi));
    while_it_runs(
        &site,
        &tofu,
        "apply -auto-approve",
        &mut [(State::Deploying, &mut boot)],
    );
    tofu.assert_plans_nothing();
    tofu.exits(0, "plan -destroy -out late");
    for (harmless, outcome) in [
        ("where = ['cpus>=1']", "updated in-place"),
        ("node = 'n'", "updated in-place"),
        ("where = ['disks>=2']", "must be replaced"),
    ] {
        deployment(&tofu, &format!("{harmless}; profile = 'live'"));
        assert_contains(&tofu.changes(), outcome);
    }
    for (wrong, words) in [
        ("node = 'renamed'", "give its id"),
        ("where = []; overwrite = true", "name the node"),
    ] {
        deployment(&tofu, wrong);
        assert_contains(&tofu.exits(1, "plan"), words);
    }
    deployment(&tofu, "where = ['disks>=1']; profile = 'live'");
    site.ctl().ok("node release n --owner opentofu --yes");
    assert_contains(&tofu.changes(), "rackd_deployment.it will be created");
    site.ctl().ok("node deploy n --profile live --yes");
    tofu.exits(0, "apply late");
    assert_eq!(site.node("n").state, State::Deploying);
}

#[test]
fn a_create_that_fails_or_is_interrupted_leaves_no_orphan() {
    let (site, _machine) = furnished();
    let tofu = Tofu::new(&site, "tofu");
    let is_free = || {
        let node = site.node("n");
        node.state == State::Ready && node.allocation.is_none()
    };
    deployment(&tofu, "where = []; profile = 'missing'");
    assert_contains(&tofu.exits(1, "apply -auto-approve"), "no profile missing");
    assert!(is_free() && !tofu.state().contains("rackd_deployment"));

    deployment(&tofu, "where = []; profile = 'hasty'");
    let said = tofu.exits(1, "apply -auto-approve");
    let why = site.why("n");
    for words in [site.node("n").cause.unwrap(), why.advice] {
        assert_contains(&said, words.trim_end_matches('.'));
    }
    assert_contains(&tofu.changes(), "is tainted");

    deployment(&tofu, "where = []; profile = 'live'");
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut command = tofu.command("apply -auto-approve");
        let run = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut run = run.unwrap();
        site.rack.wait_until_serving().unwrap();
        wait_until("the deployment", || {
            site.node("n").state == State::Deploying
        });
        kill(Pid::from_raw(run.id().try_into().unwrap()), signal).unwrap();
        run.wait().unwrap();
        if signal == Signal::SIGINT {
            assert_contains(&tofu.state(), "tainted");
            Outcome::of(&mut tofu.command("destroy -auto-approve")).expect(0);
        }
        wait_until("the node to be free", is_free);
    }
}

#[test]
fn two_deployments_never_share_a_node_by_their_key() {
    let (site, machine) = furnished();
    let tofu = Tofu::new(&site, "tofu");
    deployment(&tofu, "count = 2; where = []; key = 'k'; profile = 'live'");
    thread::scope(|scope| {
        let run = scope.spawn(|| tofu.exits(1, "apply -auto-approve"));
        site.wait_for_state("n", State::Deploying);
        site.rack.wait_until_serving().unwrap();
        machine.client.boot(Pxe::Uefi);
        assert_contains(&run.join().unwrap(), "under this key already");
    });
    assert_contains(
        &tofu.exits(1, "apply -auto-approve"),
        "n is deployed under this key",
    );
    assert_eq!(tofu.state().matches("deployment_id").count(), 1);
}

#[test]
fn a_node_whose_disk_holds_data_is_passed_over() {
    let (site, mut machine) = furnished();
    site.ctl()
        .ok(&format!("enlist add --mac {} --name a", mac(2)));
    Machine::used(site.client(mac(2))).report_to(&site);
    let tofu = Tofu::new(&site, "tofu");
    deployment(&tofu, "where = ['name=a']; profile = 'disk'");
    assert_contains(
        &tofu.exits(1, "apply -auto-approve"),
        "Passed over: cannot deploy a",
    );
    deployment(&tofu, "where = []; profile = 'disk'");
    let steps: &mut [(_, &mut dyn FnMut())] = &mut [(State::Deploying, &mut || machine.install())];
    while_it_runs(&site, &tofu, "apply -auto-approve", steps);
    assert_eq!(site.node("n").state, State::Deployed);
    assert_eq!(site.node("a").allocation, None);
    tofu.assert_plans_nothing();
}
