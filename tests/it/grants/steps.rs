//! Steps as the rack and the region see them. The scripted agent only reports on them.

use super::*;
use rackd_model::{StepOutcome, When};
use rackd_protocol::{
    api::{LogLine, Verdict},
    link::{
        agent::ENLIST_PATH,
        steps::{
            LOG_PATH, Printed, ROUND_END_PATH, ROUND_PATH, Round, RoundEnd, STEP_PATH, StepReport,
        },
    },
};

const PASSED: Option<StepOutcome> = Some(StepOutcome::Passed);
const FAILED: Option<StepOutcome> = Some(StepOutcome::Failed);
const AT_ENLISTMENT: &str = "[step.burn-in]\nrun = 'step.sh'\nwhen = 'enlist'\nargs = ['a b']\n";

pub fn add_tools(site: &Site) {
    let mut enlist = images::fake_system(site, "enlist", Arch::Amd64);
    let tools = images::upload(site, b"tools");
    enlist
        .files
        .insert(Image::STEP_TOOLS.parse().unwrap(), tools);
    images::put(site, &enlist);
    site.write("step.sh", "#!/bin/sh\r\ntrue\r\n");
}

fn site_with_steps(steps: &str) -> (Site, Machine) {
    let site = Site::split().ready();
    add_tools(&site);
    furnish(site, steps)
}

impl Machine {
    /// From power-on to the list of steps.
    #[track_caller]
    pub fn begin_round(&self) -> (Attempt, Round) {
        let Order::Steps { job } = self.start_agent().order else {
            panic!("no steps are due: {:?}", self.start_agent());
        };
        let attempt = self.attempt_at(job);
        (attempt, self.claim_round(attempt).ok().json())
    }

    pub(super) fn claim_round(&self, attempt: Attempt) -> Response {
        let (inventory, can) = (self.inventory(), Ability::ALL.to_vec());
        self.client.post(
            ROUND_PATH,
            &Claim {
                attempt,
                inventory,
                can,
            },
        )
    }

    /// Says that the step runs, or with an `outcome`, that it has ended.
    pub(super) fn step(&self, attempt: Attempt, name: &str, outcome: Option<StepOutcome>) -> u16 {
        let (name, ending) = (
            name.parse().unwrap(),
            outcome.map(|it| (it, "<b>DIMM\u{1b}[2J A1".to_owned())),
        );
        self.client
            .post(
                STEP_PATH,
                &StepReport {
                    attempt,
                    name,
                    ending,
                },
            )
            .status
    }

    pub(super) fn end_round(&self, attempt: Attempt) -> Orders {
        let (failure, inventory) = (None, self.inventory());
        let end = RoundEnd {
            attempt,
            failure,
            inventory,
        };
        self.client.post(ROUND_END_PATH, &end).ok().json()
    }

    /// Runs all that is due, with one outcome, and gives their names.
    #[track_caller]
    pub fn run_steps(&self, outcome: StepOutcome) -> Vec<String> {
        let (attempt, round) = self.begin_round();
        let names = round.steps.iter().flat_map(|it| &it.steps);
        let names = Vec::from_iter(names.map(|it| it.name.to_string()));
        for name in &names {
            let lines = vec![(Some(name.parse().unwrap()), "<i>testing".to_owned())];
            let mac = self.client.mac;
            self.client.post(LOG_PATH, &Printed { mac, lines }).ok();
            // The last comes twice, as after an answer that was lost.
            for outcome in [None, None, Some(outcome), Some(outcome)] {
                assert_eq!(self.step(attempt, name, outcome), 200);
            }
        }
        self.end_round(attempt);
        names
    }
}

#[test]
fn a_failing_step_keeps_its_node_out_of_a_deployment_until_it_is_overruled() {
    let (site, mut machine) = site_with_steps(AT_ENLISTMENT);
    // The deployment is ordered first, and the region is away for all of the step.
    site.ctl().ok("node deploy n --yes");
    site.uplink.cut().unwrap();
    let (attempt, round) = machine.begin_round();
    let step = &round.steps.unwrap().steps[0];
    let program = machine
        .client
        .get(&step.program.as_ref().unwrap().url)
        .ok()
        .text();
    assert_eq!(
        (&*program, &*step.args[0], round.granted.len()),
        ("#!/bin/sh\ntrue\n", "a b", 0)
    );
    let at_rack = site.ctl_of(&site.rack);
    let grant = at_rack
        .json::<rackd_protocol::api::NodeView>("node show n")
        .job
        .unwrap();
    assert_eq!(machine.claim(machine.attempt_at(grant)).status, 403);
    assert_eq!(
        [None, FAILED].map(|it| machine.step(attempt, "burn-in", it)),
        [200; 2]
    );
    assert_eq!(machine.end_round(attempt).order, Order::Wait);
    assert_contains(
        &at_rack.fails("node deploy n --yes"),
        "has failed the step burn-in",
    );
    site.uplink.mend().unwrap();

    let node = site.wait_for_state("n", State::Failed);
    assert_eq!(node.cause.unwrap(), "Step burn-in failed: <b>DIMM A1");
    assert_eq!(site.why("n").code, "step_failed");
    assert_contains(&site.ctl().run("doctor").stdout, "n: Step burn-in failed");
    assert_contains(&site.ctl().ok("events --kind node.step_failed"), "DIMM A1");
    site.ctl().ok("node release n --yes");
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "rackctl node overrule n",
    );
    assert_contains(
        &site.ctl().fails("node allocate --owner ci"),
        "1 more is failed",
    );

    assert_contains(
        &site.ctl().fails("node overrule n --step burnin --yes"),
        "has not run",
    );
    site.ctl().ok("node overrule n --yes");
    assert_contains(
        &site.ctl().ok("audit --kind node.overruled"),
        "steps: burn-in",
    );
    site.ctl().ok("node deploy n --yes");
    machine.install();
}

#[test]
fn machines_are_tested_before_they_are_accepted_unless_they_have_an_os() {
    let (site, declared) = site_with_steps(AT_ENLISTMENT);
    let (blank, used) = (
        Machine::blank(site.client(mac(2))),
        Machine::used(site.client(mac(3))),
    );
    assert_eq!(used.start_agent().order, Order::Reboot);
    blank.run_steps(StepOutcome::Failed);
    wait_until("the failure", || {
        site.ctl().ok("enlist list").contains("new (failed a step)")
    });
    site.ctl()
        .ok(&format!("enlist accept {} --name bad", mac(2)));
    assert_eq!(site.node("bad").state, State::Failed);

    // It is tried again without being named.
    site.ctl().ok("node inspect bad");
    assert_eq!(blank.run_steps(StepOutcome::Passed), ["burn-in"]);
    wait_until("it to be ready", || site.node("bad").state == State::Ready);

    let (attempt, _) = declared.begin_round();
    assert_eq!(declared.step(attempt, "burn-in", None), 200);
    wait_until("the step to show", || site.node("n").running_step.is_some());
    assert_eq!(site.why("n").verdict, Verdict::Booting);
    assert_contains(
        &site.ctl().fails("node allocate --owner ci --count 2"),
        "waiting for the step burn-in",
    );
    site.ctl().ok("node overrule n --step burn-in");
    assert_eq!(declared.step(attempt, "burn-in", None), 403);
    assert_eq!(declared.end_round(attempt).order, Order::Wait);
    site.ctl().ok("node allocate --owner ci --count 2");
}

#[test]
fn a_machine_that_restarts_in_a_step_has_failed_it() {
    let (site, machine) = site_with_steps("");
    machine.report_to(&site);
    assert_contains(
        &site.ctl().fails("node inspect n --step memroy"),
        "there are cpu, disk-health",
    );
    let order = "node inspect n --step memory --step cpu";
    site.ctl().ok(order);
    let waiting = site
        .ctl()
        .command(&format!("{order} --wait"))
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    assert_contains(
        &site.ctl().fails("node inspect n --step cpu"),
        "n is inspecting",
    );
    assert_contains(&site.ctl().fails("node deploy n --yes"), "n is inspecting");
    let (attempt, _) = machine.begin_round();
    assert_eq!(machine.step(attempt, "memory", None), 200);
    machine.client.restart();
    assert_eq!(machine.run_steps(StepOutcome::Passed), ["cpu"]);
    assert_eq!(machine.step(attempt, "memory", PASSED), 200);
    let waited = waiting.wait_with_output().unwrap();
    assert_eq!(waited.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&waited.stderr),
        "step memory: the machine restarted while it ran",
    );
    let lines: Vec<LogLine> = site.ctl().json("node logs n --step cpu");
    assert_eq!(lines[0].text, "<i>testing");
}

#[test]
fn a_step_that_writes_needs_a_grant_for_the_disks_that_were_shown() {
    let wipe = "[step.wipe]\nrun = 'step.sh'\nwrites_disks = true\n";
    let (site, mut machine) = site_with_steps(wipe);
    assert_contains(
        &site.ctl().fails("node inspect n --yes"),
        "never been reported",
    );
    machine.disks.push(disk("sdb", Some("DATA"), 100, "data"));
    machine.report_to(&site);
    assert_contains(&site.ctl().fails("node inspect n --yes"), "add --overwrite");
    let unconfirmed = site.ctl().run("node inspect n --overwrite");
    assert!(
        unconfirmed.code != 0 && unconfirmed.stderr.contains("DATA"),
        "{unconfirmed:?}"
    );

    site.ctl().ok("node inspect n --overwrite --yes");
    let job = site.node("n").job.unwrap();
    assert_eq!(machine.step(machine.attempt_at(job), "wipe", None), 403);
    let (attempt, round) = machine.begin_round();
    assert_eq!(
        (round.granted, machine.step(attempt, "wipe", None)),
        (machine.disks.clone(), 200)
    );
    site.ctl().ok("node abort n");
    assert_eq!(machine.step(attempt, "wipe", None), 403);
    machine.end_round(attempt);

    site.ctl().ok("node inspect n --overwrite --yes");
    let attempt = machine.attempt_at(site.node("n").job.unwrap());
    machine.disks[1] = disk("sdb", Some("OTHER"), 100, "data");
    assert_contains(
        &machine.claim_round(attempt).text(),
        "has changed since it was shown",
    );
    assert!(site.wait_for_state("n", State::Failed).steps.is_empty());

    site.write("site.toml", format!("{SUBNET}{wipe}when = 'enlist'"));
    assert_contains(
        &site.ctl().fails("check site.toml"),
        "an enlistment has none",
    );
}

#[test]
fn steps_around_an_install_come_with_its_job_and_can_fail_it() {
    let steps = "[step.z]\nrun = 'step.sh'\nwhen = 'before-install'\n\
                 [step.a]\nrun = 'step.sh'\nwhen = 'after-install'\nwrites_disks = true\n\
                 [step.cpu]\nwhen = 'before-install'\nroles = 'other'";
    let (site, mut machine) = site_with_steps(steps);
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    let Job::Install(install) = machine.claim(attempt).ok().json() else {
        panic!("it is no install");
    };
    let steps = install.steps.unwrap().steps;
    let order = Vec::from_iter(steps.iter().map(|it| (it.when, it.name.as_str())));
    assert_eq!(
        order,
        [(When::BeforeInstall, "z"), (When::AfterInstall, "a")]
    );
    assert_eq!(
        [None, PASSED].map(|it| machine.step(attempt, "z", it)),
        [200; 2]
    );

    // The image is whole, and the power fails before the last step.
    let written = &mut machine.disks[0];
    (written.blank, written.bootable, written.stamp) = (false, true, Some(attempt.id));
    assert_eq!(machine.claim(machine.attempt()).status, 403);
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        "before the step a",
    );

    site.ctl().ok("node deploy n --overwrite --yes");
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    assert_eq!(
        [None, FAILED].map(|it| machine.step(attempt, "z", it)),
        [200; 2]
    );
    assert_eq!(machine.progress(attempt), 403);
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        "Step z failed",
    );
}

#[test]
fn an_old_image_or_agent_is_refused_and_skips_no_step() {
    let site = Site::split().ready();
    site.write("step.sh", "#!/bin/sh\n");
    let (site, machine) = furnish(site, AT_ENLISTMENT);
    for command in ["node deploy n --yes", "node inspect n --step cpu"] {
        assert_contains(&site.ctl().fails(command), "too old to run steps");
    }
    assert_contains(&site.ctl().ok("plan site.toml"), "no step can run");

    add_tools(&site);
    site.ctl()
        .ok("node deploy n --profile once --overwrite --yes");
    assert_contains(
        &machine.client.fetch_script(Pxe::Uefi).cmdline,
        "rackd.url=",
    );
    let old = serde_json::json!({ "mac": mac(1), "inventory": machine.inventory() });
    let orders: Orders = machine.client.post(ENLIST_PATH, &old).ok().json();
    assert_eq!(orders.order, Order::Wait);
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        "too old to run steps",
    );
}

#[test]
fn a_misspelt_role_and_a_machine_that_never_came_are_named() {
    let site = Site::single().ready();
    add_tools(&site);
    let node = format!("[node.b]\nmac = '{}'\nrole = 'metal'\n", mac(7));
    let steps = "[step.cpu]\nwhen = 'enlist'\nroles = ['metal', 'metl']";
    site.write("site.toml", format!("{SUBNET}{node}{steps}"));
    let applied = site.ctl().run("apply site.toml --yes").expect(0);
    let said = applied.stdout + &applied.stderr;
    assert_contains(&said, "the role metl, which no node has");
    assert!(!said.contains("the role metal,"), "{said}");
    assert_contains(
        &site.ctl().run("doctor").stdout,
        "node b, which never enlisted",
    );
}
