//! What depends on time, or cannot be staged against a daemon.

use super::*;
use crate::timeline::Item;
use proptest::prelude::*;
use rackd_boot::{Part, next::Reason};
use rackd_http::Sent;
use rackd_model::{Arch, Dialect, Evidence, Id, Loader, Name, NodeSpec, Origin, Profile};
use rackd_net::dhcp::{BootFile, Client, ClientKind, Outcome, Report};
use std::net::Ipv4Addr;

const MACS: [Mac; 2] = [Mac([2, 0, 0, 0, 0, 1]), Mac([2, 0, 0, 0, 0, 2])];
const IP: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 11);
const FIRMWARE: ClientKind = ClientKind::Pxe { arch: 7 };

fn dhcp(kind: ClientKind, outcome: Outcome) -> Step {
    Step::Dhcp(Box::new(Report {
        client: Some(Client::Mac(MACS[0])),
        subnet: None,
        kind,
        relay: None,
        outcome,
        left_out: Vec::new(),
    }))
}

fn offered(kind: ClientKind) -> Step {
    let boot = BootFile::NotAsked;
    dhcp(kind, Outcome::Offered { ip: IP, boot })
}

fn acked(kind: ClientKind) -> Step {
    let outcome = Outcome::Acked {
        ip: IP,
        renewal: false,
        expires: Time(0),
        boot: BootFile::NotAsked,
    };
    dhcp(kind, outcome)
}

fn sent(item: Item) -> Step {
    let (reached, end, size) = (9, 9, 9);
    Step::Http(item, Sent { reached, end, size })
}

fn loader(loader: Loader) -> Item {
    Item::Loader(Name::fixed(loader.as_str()))
}

fn whole_boot() -> Vec<Step> {
    let (profile, stage) = (Name::fixed("p"), "modules-final".to_owned());
    vec![
        offered(FIRMWARE),
        acked(FIRMWARE),
        sent(loader(Loader::IpxeAmd64)),
        Step::Script(Dialect::Ipxe, Told::Deploy { profile }),
        sent(Item::Kernel),
        sent(Item::Initrd(Name::fixed("initrd0"))),
        acked(ClientKind::Os),
        sent(Item::Config(Part::UserData)),
        Step::Reported {
            stage,
            finished: true,
        },
    ]
}

fn node(state: State) -> Node {
    let (name, spec) = ("web-1".parse().unwrap(), NodeSpec::new(MACS[0]));
    let mut node = Node::declared(Id::random(), name, spec, Origin::File, &Default::default());
    node.state = state;
    if matches!(state, State::Deploying | State::Deployed) {
        let profile = Profile {
            deployed_when: Some(Evidence::Report),
            boot: Some(rackd_model::BootMode::Always),
            ..Profile::new(rackd_model::ImageChoice::One(Name::fixed("live")))
        };
        let name = Name::fixed("p");
        let mut deployment = Deployment::new(Id::random(), Time(0), name, profile, Vec::new());
        deployment.boot = Some(rackd_model::Boot {
            settings: None,
            token: Id::random(),
            mac: MACS[0],
            arch: Arch::Amd64,
            started: Time(0),
            closed: false,
            agent: None,
            earlier: None,
        });
        node.deployment = Some(Box::new(deployment));
    }
    node
}

/// Steps of one NIC that all happen in one second.
fn at(second: u64, nic: usize, steps: impl IntoIterator<Item = Step>) -> Vec<Entry> {
    let entry = |(step, place)| {
        let time = Time(second * 1000 + place);
        Entry {
            mac: MACS[nic],
            first: time,
            last: time,
            count: 1,
            step,
        }
    };
    steps.into_iter().zip(0..).map(entry).collect()
}

fn ask<T>(judge: fn(&Case<'_>) -> T, state: State, entries: &[Entry], second: u64) -> T {
    judge(&Case {
        macs: &MACS,
        entries,
        node: Some(&node(state)),
        failure: None,
        view: &View::new(Name::fixed("dc0")),
        missing: &[],
        link: Link::Up,
        interfaces: &[],
        similar: &[],
        firewall: &[],
        console: &[],
        presence: None,
        horizon: Horizon::default(),
        started: Time(0),
        now: Time(second * 1000),
    })
}

fn verdict(state: State, entries: &[Entry], second: u64) -> (String, Verdict) {
    let why = ask(explain, state, entries, second);
    (why.code, why.verdict)
}

#[test]
fn timeout_changes_the_verdict_and_never_the_cause() {
    for length in 1..whole_boot().len() {
        let entries = at(0, 0, whole_boot().into_iter().take(length));
        let [soon, late] = [1, 3600].map(|second| ask(explain, State::Deploying, &entries, second));
        assert_eq!(
            (soon.verdict, late.verdict),
            (Verdict::Booting, Verdict::Stopped)
        );
        assert_eq!((&soon.code, &soon.cause), (&late.code, &late.cause));
        let faults = |why: &Why| why.timeline.iter().filter(|row| row.fault).count();
        assert_eq!((faults(&soon), faults(&late)), (0, 1), "{}", late.code);
    }
}

#[test]
fn reboots_are_a_loop_only_while_they_come_close_together() {
    let every =
        |seconds: u64| Vec::from_iter((0..4).flat_map(|n| at(n * seconds, 0, whole_boot())));
    assert_eq!(verdict(State::Deployed, &every(3600), 10_801).0, "healthy");
    assert_eq!(verdict(State::Deployed, &every(120), 361).0, "boot_loop");
    assert_eq!(verdict(State::Deployed, &every(120), 7200).0, "healthy");
}

#[test]
fn ipxe_and_the_grub_that_it_hands_over_to_are_one_boot() {
    let scripts = [Dialect::Ipxe, Dialect::Grub].map(|it| Step::Script(it, Told::Enlist));
    let mut steps = vec![offered(FIRMWARE)];
    steps.extend(scripts.into_iter().flat_map(|it| [it, sent(Item::Kernel)]));
    let tries = |count: u64| Vec::from_iter((0..count).flat_map(|n| at(n * 60, 0, steps.clone())));
    assert_eq!(verdict(State::Declared, &tries(2), 61).0, "kernel_silent");
    assert_eq!(verdict(State::Declared, &tries(3), 121).0, "boot_loop");
}

#[test]
fn a_disk_that_does_not_boot_is_a_loop() {
    let to_disk = Step::Script(Dialect::Ipxe, Told::LocalDisk(Reason::Unaccepted));
    let tries = (0..3).flat_map(|n| at(n * 60, 0, [offered(FIRMWARE), to_disk.clone()]));
    let tries: Vec<Entry> = tries.collect();
    assert_eq!(verdict(State::New, &tries[..4], 61).0, "healthy");
    assert_eq!(verdict(State::New, &tries, 121).0, "boot_loop");
}

#[test]
fn firmware_that_passes_several_network_entries_on_its_way_to_the_disk_is_no_loop() {
    let refused = Step::NoLoader(Told::LocalDisk(Reason::Unaccepted));
    let starts = |count: u64| {
        let mut entries = Vec::new();
        for (start, nic) in (0..count).flat_map(|start| [(start, 0), (start, 1)]) {
            let ways = [FIRMWARE, ClientKind::HttpBoot { arch: 16 }];
            let steps = ways
                .into_iter()
                .flat_map(|it| [offered(it), refused.clone()]);
            entries.extend(at(start * 60 + nic as u64 * 10, nic, steps));
        }
        entries
    };
    assert_eq!(verdict(State::New, &starts(2), 71).0, "healthy");
    assert_eq!(verdict(State::New, &starts(3), 131).0, "boot_loop");
}

#[test]
fn a_stalled_kernel_is_blamed_on_the_protocol_that_grub_uses() {
    let script = Step::Script(Dialect::Grub, Told::Enlist);
    let steps = [sent(Item::GrubEntry), script, Step::Asked(Item::Kernel)];
    let code = |steps: &[Step]| verdict(State::Declared, &at(0, 0, steps.to_vec()), 1).0;
    assert_eq!(code(&steps), "http_stalled");
    assert_eq!(code(&steps[1..]), "tftp_stalled");
}

#[test]
fn an_agent_that_stops_polling_has_gone_silent() {
    let entries = at(0, 0, [Step::Enlisted]);
    assert_eq!(verdict(State::Ready, &entries, 30).1, Verdict::Healthy);
    assert_eq!(verdict(State::Ready, &entries, 300).0, "agent_silent");
}

#[test]
fn a_lease_that_cannot_be_stored_names_the_error() {
    let error = "disk full".to_owned();
    let steps = [
        offered(FIRMWARE),
        dhcp(FIRMWARE, Outcome::NotStored { ip: IP, error }),
    ];
    let why = ask(explain, State::Declared, &at(0, 0, steps), 1);
    assert_eq!(
        (why.code.as_str(), why.inferred),
        ("lease_not_stored", false)
    );
    assert!(why.cause.contains("disk full"));
}

#[test]
fn a_step_that_is_recorded_late_starts_no_new_boot() {
    let mut steps = whole_boot();
    steps.swap(1, 2);
    steps.swap(5, 6);
    assert_eq!(boots::split(&at(0, 0, steps)).len(), 1);
}

#[test]
fn shim_is_judged_by_the_grub_that_it_loads_and_not_by_its_misses() {
    let miss = Step::NotFound(Item::Loader(Name::fixed("revocations_sku.efi")));
    let mut steps = vec![offered(FIRMWARE), sent(loader(Loader::ShimAmd64)), miss];
    assert_eq!(
        verdict(State::Declared, &at(0, 0, steps.clone()), 1).0,
        "loader_never_ran"
    );
    steps.push(Step::NotFound(loader(Loader::GrubAmd64)));
    assert_eq!(
        verdict(State::Declared, &at(0, 0, steps), 1).0,
        "loader_missing"
    );
}

#[test]
fn an_old_boot_on_one_nic_does_not_hide_a_new_one_on_another() {
    let entries = [at(0, 0, whole_boot()), at(3600, 1, [offered(FIRMWARE)])].concat();
    assert_eq!(
        verdict(State::Deployed, &entries, 3601).0,
        "offer_unanswered"
    );
}

#[test]
fn a_deadline_early_in_a_retry_blames_the_try_before() {
    let refused = at(0, 0, whole_boot().into_iter().take(3));
    let entries = [refused, at(60, 0, [offered(FIRMWARE)])].concat();
    assert_eq!(
        ask(post_mortem, State::Deploying, &entries, 61).code,
        "loader_never_ran"
    );
}

fn suspects(entries: &[Entry]) -> Vec<String> {
    let why = ask(explain, State::Declared, entries, 600);
    why.causes.into_iter().map(|it| it.code).collect()
}

#[test]
fn a_switch_port_is_ruled_out_only_by_a_packet_that_comes_too_soon_for_it() {
    let loaded = at(0, 0, whole_boot().into_iter().take(3));
    for next in [FIRMWARE, ClientKind::Os] {
        let after = |second| suspects(&[loaded.clone(), at(second, 0, [offered(next)])].concat());
        assert_eq!(after(2), ["secure_boot", "nic_firmware"]);
        assert_eq!(after(50), ["secure_boot", "switch_port", "nic_firmware"]);
    }
    let shim = at(0, 0, [offered(FIRMWARE), sent(loader(Loader::ShimAmd64))]);
    assert_eq!(suspects(&shim), ["secure_boot", "nic_firmware"]);
}

#[test]
fn an_offer_is_not_lost_on_the_way_to_a_nic_that_takes_the_next() {
    let ignored = at(0, 0, [offered(FIRMWARE)]);
    assert_eq!(suspects(&ignored), ["offer_lost", "offer_ignored"]);
    let from_disk = at(90, 0, [acked(ClientKind::Os)]);
    assert_eq!(suspects(&[ignored, from_disk].concat()), ["offer_ignored"]);
}

#[test]
fn a_file_that_broke_off_outranks_the_silence_after_it_unless_it_came_again() {
    let root = Item::ImageFile(Name::fixed("rootfs"));
    let broken = |reached| {
        let (end, size) = (900 << 20, 900 << 20);
        Step::Http(root.clone(), Sent { reached, end, size })
    };
    let with = |steps: &[Step]| {
        let mut boot = whole_boot();
        boot.pop();
        boot.splice(7..7, steps.iter().cloned());
        let why = ask(explain, State::Deploying, &at(0, 0, boot), 3600);
        let causes = Vec::from_iter(why.causes.iter().map(|it| it.code.as_str()));
        format!("{}: {}", why.code, causes.join(" "))
    };
    assert_eq!(with(&[broken(800 << 20)]), "http_stalled: memory link");
    assert_eq!(with(&[broken(65_536)]), "http_stalled: mtu memory link");
    assert_eq!(with(&[Step::NotFound(root.clone())]), "file_refused: ");
    assert_eq!(with(&[broken(1), sent(root.clone())]), "no_report: ");
}

fn any_step() -> impl Strategy<Value = Step> {
    let ipxe = ClientKind::Ipxe {
        arch: 7,
        capable: true,
    };
    let mut steps = whole_boot();
    steps.extend([
        offered(ipxe),
        acked(ipxe),
        offered(ClientKind::Os),
        dhcp(ClientKind::Os, Outcome::Declined { ip: IP }),
        dhcp(FIRMWARE, Outcome::ChoseOther { server: IP }),
        dhcp(FIRMWARE, Outcome::ProxyIgnored),
        Step::Asked(Item::Kernel),
        Step::Sized(Item::Config(Part::UserData)),
        Step::Refused(Item::Config(Part::UserData), "no".to_owned()),
        Step::NotFound(Item::Other("x".to_owned())),
        sent(Item::GrubEntry),
        Step::Script(Dialect::Grub, Told::Enlist),
        Step::Script(Dialect::Ipxe, Told::Refused("no".to_owned())),
        Step::NoLoader(Told::LocalDisk(Reason::Deployed)),
        Step::Enlisted,
        Step::Working("writing".to_owned()),
        sent(Item::Config(Part::Ignition)),
        Step::OsFailed("it failed".to_owned()),
    ]);
    proptest::sample::select(steps)
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn any_timeline_gets_a_documented_code_a_cause_and_advice(
        steps in prop::collection::vec((any_step(), 0..2_usize, 0..400_u64), 0..30),
        state in prop::sample::select(State::ALL),
    ) {
        let (mut entries, mut second) = (Vec::new(), 0);
        for (step, nic, pause) in steps {
            second += pause;
            entries.extend(at(second, nic, [step]));
        }
        let why = ask(explain, state, &entries, second + 1);
        let manual = include_str!("../../../docs/reference/diagnoses.md");
        prop_assert!(manual.contains(&format!("`{}`", why.code)), "{}", why.code);
        for cause in &why.causes {
            prop_assert!(manual.contains(&format!("`{}`", cause.code)), "{}", cause.code);
            prop_assert!([&cause.cause, &cause.check, &cause.fix].iter().all(|it| it.ends_with('.')));
        }
        prop_assert!(why.cause.ends_with('.') && why.advice.ends_with('.'));
        prop_assert!(why.timeline.len() >= entries.len());
        prop_assert!(why.verdict == Verdict::Stopped || why.timeline.iter().all(|row| !row.fault));
    }
}
