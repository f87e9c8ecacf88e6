//! How a region's work grows with its site. Its racks are real daemons that
//! have no admin network, and share the load's core with `rackctl`.

use super::each;
use crate::{
    cores::{self, Core},
    harness::{Site, mac as small_mac, wait_until},
    load::dhcp::mac,
    table::{Line, Table},
};
use rackd_lab::{Daemon, Layout};
use rackd_protocol::api::{Changed, NodeView};
use serde_json::json;
use std::{
    fmt::Write,
    ops::Range,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

/// Changes to one node that are averaged.
const CHANGES: u32 = 100;
/// For the racks to finish what the last command gave them.
const SETTLE: Duration = Duration::from_secs(1);
/// Four heartbeats.
const IDLE: Duration = Duration::from_secs(12);
/// Every rack holds every name, which only this many can do on one host.
const NAMED_RACKS: u32 = 10;

struct Outcome {
    /// Those of [`COMMANDS`].
    seconds: [f64; 4],
    change_millis: f64,
    change_bytes: f64,
    memory: f64,
    idle: Option<Idle>,
    names: Option<Names>,
}

/// What a rack that does nothing costs its region.
struct Idle {
    cpu_micros_a_second: f64,
    bytes_a_second: f64,
    memory_kilobytes: f64,
}

/// What it costs to tell one rack one name.
struct Names {
    cpu_micros: f64,
    bytes: f64,
    rack_memory_bytes: f64,
}

const COMMANDS: [&str; 4] = ["plan", "apply", "node list", "enlist import"];

pub fn growth(table: &mut Table) {
    let sites = [(100, 1000), (10, 1000), (1, 100)];
    let [large, medium, small] = table.alternate(sites, |(racks, nodes)| measure(racks, nodes));
    for (number, command) in COMMANDS.iter().enumerate() {
        let seconds = |rounds| each(rounds, |it: &Outcome| it.seconds[number]);
        let work = format!("`{command}`, 100,000 nodes on 100 racks: s");
        table.add(
            Line::new(work, seconds(&large))
                .against("10,000 on 10", seconds(&medium))
                .at_most(12.0),
        );
    }
    let change = |unit: &str, part: fn(&Outcome) -> f64| {
        let line = Line::new(
            format!("changing one of those nodes: {unit}"),
            each(&large, part),
        );
        line.against("one of 100", each(&small, part)).at_most(1.25)
    };
    table.add(change("ms", |it| it.change_millis));
    table.add(change("bytes on its rack's link", |it| it.change_bytes));
    table.add(Line::new(
        "the region's memory after all that: MB",
        each(&large, |it| it.memory),
    ));
    let idle = |unit: &str, part: fn(&Idle) -> f64| {
        let rounds = large.iter().filter_map(|it| it.idle.as_ref());
        Line::new(format!("an idle rack: {unit}"), rounds.map(part))
    };
    table.add(idle("the region's CPU, µs/s", |it| it.cpu_micros_a_second));
    table.add(idle("bytes/s on its link", |it| it.bytes_a_second));
    table.add(idle("the region's memory, kB", |it| it.memory_kilobytes));
    let name = |unit: &str, part: fn(&Names) -> f64| {
        let rounds = medium.iter().filter_map(|it| it.names.as_ref());
        Line::new(
            format!("one DNS name to one rack: {unit}"),
            rounds.map(part),
        )
    };
    table.add(name("the region's CPU, µs", |it| it.cpu_micros));
    table.add(name("bytes on its link", |it| it.bytes));
    table.add(name("bytes of its memory", |it| it.rack_memory_bytes));
}

fn measure(racks: u32, nodes_each: u32) -> Outcome {
    let site = Site::split_stopped();
    cores::on(Core::Server, || site.region.start().unwrap());
    let region = site.region.pid().unwrap();
    let memory_alone = cores::anonymous_megabytes(region);
    let crowd = site.scratch.host("crowd").unwrap();
    site.transit
        .plug(&crowd, "transit", None, Some("198.18.0.3/24"))
        .unwrap();
    site.invite("dc0").unwrap();
    site.rack.start().unwrap();
    let join = |number| {
        let name = format!("dc{number}");
        let roles = Layout::remote_rack(&site.scratch, &name);
        let rack = Daemon::new(&name, &crowd, &site.programs, &roles).unwrap();
        site.invite(&name).unwrap();
        rack.start().unwrap();
        rack
    };
    let others: Vec<_> = (1..racks).map(join).collect();
    let all = || others.iter().chain([&*site.rack]);
    all().for_each(|rack| rack.wait_until_linked().unwrap());
    let idle = (racks > NAMED_RACKS).then(|| {
        thread::sleep(3 * SETTLE);
        let (cpu, bytes) = cost_of(&site, || thread::sleep(IDLE));
        let (racks, seconds) = (f64::from(racks), IDLE.as_secs_f64());
        Idle {
            cpu_micros_a_second: cpu.as_secs_f64() * 1e6 / racks / seconds,
            bytes_a_second: bytes / seconds,
            memory_kilobytes: (cores::anonymous_megabytes(region) - memory_alone) * 1e3 / racks,
        }
    });

    let nodes = |numbers: Range<u32>| {
        let node = |(rack, it): (u32, u32)| {
            let ip = format!("10.{rack}.{}.{}", 1 + it / 250, 1 + it % 250);
            (
                format!("n{rack}-{it}"),
                mac((1 << 24) | (rack << 16) | it),
                ip,
            )
        };
        (0..racks)
            .flat_map(move |rack| numbers.clone().map(move |it| (rack, it)))
            .map(node)
    };
    let mut file = String::new();
    for rack in 0..racks {
        let keys = format!("rack = 'dc{rack}'\ncidr = '10.{rack}.0.0/16'\ndhcp = 'serve'");
        writeln!(file, "[subnet.s{rack}]\n{keys}").unwrap();
    }
    let subnets = file.clone();
    site.apply(&subnets);
    for (name, mac, ip) in nodes(1..nodes_each) {
        writeln!(
            file,
            "[node.{name}]\nmac = '{mac}'\nip = '{ip}'\nrole = 'worker'"
        )
        .unwrap();
    }
    site.write("site.toml", file);
    let rows =
        nodes(nodes_each..2 * nodes_each - 1).map(|(name, mac, ip)| format!("{name},{mac},{ip}\n"));
    site.write(
        "nodes.csv",
        format!("name,mac,ip\n{}", rows.collect::<String>()),
    );

    let time = |line: &str| {
        let (mut command, started) = (site.ctl().command(line), Instant::now());
        let ended = command.stdout(Stdio::null()).output().unwrap();
        let (elapsed, said) = (started.elapsed(), String::from_utf8_lossy(&ended.stderr));
        assert!(
            ended.status.success() && !said.contains("is away"),
            "{line}: {said}"
        );
        elapsed.as_secs_f64()
    };
    let [plan, apply, list] = [
        "plan site.toml",
        "apply site.toml --yes",
        "node list --json",
    ]
    .map(time);
    site.ctl().ok(&format!(
        "enlist add --mac {} --name one --ip 10.0.0.9",
        small_mac(1)
    ));
    thread::sleep(SETTLE);
    let (change_millis, change_bytes) = change_one(&site);
    let import = time("enlist import nodes.csv");
    for rack in all() {
        assert!(rack.status().unwrap().rack.unwrap().nodes >= u64::from(2 * nodes_each - 2));
    }
    let memory = cores::anonymous_megabytes(region);
    let names = (racks == NAMED_RACKS).then(|| {
        let count = racks * (2 * nodes_each - 2);
        let rack_memory = || {
            thread::sleep(5 * SETTLE);
            cores::anonymous_megabytes(site.rack.pid().unwrap())
        };
        let before = rack_memory();
        let (cpu, bytes) = cost_of(&site, || {
            site.apply(&format!("domain = 'lab.example'\n{subnets}"));
            wait_until("the names", || all().all(|it| names_at(it) >= count));
        });
        Names {
            cpu_micros: cpu.as_secs_f64() * 1e6 / f64::from(count * racks),
            bytes: bytes / f64::from(count),
            rack_memory_bytes: (rack_memory() - before) * 1e6 / f64::from(count),
        }
    });
    Outcome {
        seconds: [plan, apply, list, import],
        change_millis,
        change_bytes,
        memory,
        idle,
        names,
    }
}

fn names_at(rack: &Daemon) -> u32 {
    let file = rusqlite::Connection::open(rack.state_dir().join("rack/rack.db")).unwrap();
    let count = file.query_row("SELECT COUNT(*) FROM names", [], |row| row.get(0));
    count.unwrap()
}

/// The region's CPU time during `work`, and the bytes on the first rack's link.
fn cost_of(site: &Site, work: impl FnOnce()) -> (Duration, f64) {
    let read = || {
        let links = site.rack.host.ip("-json -statistics link show transit");
        let links: serde_json::Value = serde_json::from_str(&links.unwrap()).unwrap();
        let [rx, tx] = ["rx", "tx"].map(|way| links[0]["stats64"][way]["bytes"].as_f64().unwrap());
        (cores::cpu_time(site.region.pid().unwrap()), rx + tx)
    };
    let before = read();
    work();
    let after = read();
    (after.0 - before.0, after.1 - before.1)
}

/// The median time of a change until its rack serves it, and the bytes for each.
fn change_one(site: &Site) -> (f64, f64) {
    let change = |number| {
        let body = json!({ "nodes": ["one"], "zone": format!("z{number}") }).to_string();
        let started = Instant::now();
        let answer = site.api("POST", "/v1/actions/set", body.as_bytes()).ok();
        let elapsed = started.elapsed();
        assert!(
            answer
                .json::<Changed<Vec<NodeView>>>()
                .racks_away
                .is_empty()
        );
        elapsed
    };
    let mut times = Vec::new();
    let (_, bytes) = cost_of(site, || times.extend((0..CHANGES).map(change)));
    times.sort();
    (
        times[times.len() / 2].as_secs_f64() * 1e3,
        bytes / f64::from(CHANGES),
    )
}
