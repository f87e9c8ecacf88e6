//! How a region's work grows with its site.

use super::{
    each,
    estate::{Engine, Estate},
};
use crate::{
    cores,
    harness::mac as small_mac,
    load::dhcp::mac,
    table::{Line, Table},
};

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

struct Outcome {
    /// Those of [`COMMANDS`].
    seconds: [f64; 4],
    change_millis: f64,
    change_bytes: f64,
    memory: f64,
}

const COMMANDS: [&str; 4] = ["plan", "apply", "node list", "enlist import"];

pub fn on_sqlite(table: &mut Table) {
    growth(table, Engine::Sqlite);
}

pub fn on_postgres(table: &mut Table) {
    growth(table, Engine::Postgres);
}

fn growth(table: &mut Table, engine: Engine) {
    let note = engine.note();
    let sites = [(100, 1000), (10, 1000), (1, 100)];
    let [large, medium, small] =
        table.alternate(sites, |(racks, nodes)| measure(engine, racks, nodes));
    for (number, command) in COMMANDS.iter().enumerate() {
        let seconds = |rounds| each(rounds, |it: &Outcome| it.seconds[number]);
        let work = format!("`{command}`, 100,000 nodes on 100 racks{note}: s");
        table.add(
            Line::new(work, seconds(&large))
                .against("10,000 on 10", seconds(&medium))
                .at_most(12.0),
        );
    }
    let change = |unit: &str, part: fn(&Outcome) -> f64| {
        let line = Line::new(
            format!("changing one of those nodes{note}: {unit}"),
            each(&large, part),
        );
        line.against("one of 100", each(&small, part)).at_most(1.25)
    };
    table.add(change("ms", |it| it.change_millis));
    table.add(change("bytes on its rack's link", |it| it.change_bytes));
    table.add(Line::new(
        format!("the region's memory after all that{note}: MB"),
        each(&large, |it| it.memory),
    ));
}

fn measure(engine: Engine, racks: u32, nodes_each: u32) -> Outcome {
    let mut estate = Estate::new(engine);
    estate.link(racks);
    let site = &estate.site;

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
    site.apply(&file);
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
    let (change_millis, change_bytes) = change_one(&estate);
    let import = time("enlist import nodes.csv");
    for rack in estate.racks() {
        assert!(rack.status().unwrap().rack.unwrap().nodes >= u64::from(2 * nodes_each - 2));
    }
    let memory = cores::anonymous_megabytes(site.region.pid().unwrap());
    Outcome {
        seconds: [plan, apply, list, import],
        change_millis,
        change_bytes,
        memory,
    }
}

/// The median time of a change until its rack serves it, and the bytes for each.
fn change_one(estate: &Estate) -> (f64, f64) {
    let site = &estate.site;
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
    let (_, bytes) = estate.cost_of(|| times.extend((0..CHANGES).map(change)));
    times.sort();
    (
        times[times.len() / 2].as_secs_f64() * 1e3,
        bytes / f64::from(CHANGES),
    )
}
