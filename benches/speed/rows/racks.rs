//! What 1,000 linked racks cost their region, against 100.

use super::{
    each,
    estate::{Engine, Estate},
};
use crate::{
    cores,
    load::dhcp::mac,
    table::{Line, Table},
};
use rackd_protocol::api::Changed;
use serde_json::{Value, json};
use std::{fmt::Write, thread, time::Duration};

const RACKS: u32 = 1000;
const NODES_EACH: u32 = 200;
/// For the racks to finish what the last command gave them.
const SETTLE: Duration = Duration::from_secs(3);
/// Four heartbeats.
const IDLE: Duration = Duration::from_secs(12);

const COSTS: [&str; 8] = [
    "idle: the region's CPU, ms/s",
    "idle: the region's memory, MB",
    "importing 200 nodes for each: the region's CPU, ms",
    "the same: kB to one rack",
    "renaming a node: the region's CPU, ms",
    "the same: kB to another rack",
    "adding a reservation: the region's CPU, ms",
    "the same: kB to one rack",
];

pub fn on_sqlite(table: &mut Table) {
    linked(table, Engine::Sqlite);
}

pub fn on_postgres(table: &mut Table) {
    linked(table, Engine::Postgres);
}

fn linked(table: &mut Table, engine: Engine) {
    let sizes = [1, 10].map(|part| RACKS / table.shrink / part);
    let [large, small] = table.alternate(sizes, |racks| measure(engine, racks));
    for (at, cost) in COSTS.iter().enumerate() {
        let figures = |rounds| each(rounds, |it: &Vec<f64>| it[at]);
        let title = format!("{} racks{}, {cost}", sizes[0], engine.note());
        let line = Line::new(title, figures(&large));
        table.add(line.against(sizes[1], figures(&small)).at_most(12.0));
    }
}

/// The figures of [`COSTS`].
fn measure(engine: Engine, racks: u32) -> Vec<f64> {
    let mut estate = Estate::new(engine);
    estate.link(racks);
    let site = &estate.site;
    let (mut file, mut table) = (
        "domain = 'lab.example'\n".to_owned(),
        "name,mac,ip\n".to_owned(),
    );
    for rack in 0..racks {
        let network = format!("10.{}.{}", rack / 250, rack % 250);
        let keys = format!("rack = 'dc{rack}'\ncidr = '{network}.0/24'\ndhcp = 'serve'");
        writeln!(file, "[subnet.s{rack}]\n{keys}").unwrap();
        for node in 0..NODES_EACH {
            let mac = mac((1 << 24) | (rack << 8) | node);
            writeln!(table, "n{rack}-{node},{mac},{network}.{}", 10 + node).unwrap();
        }
    }
    site.apply(&file);
    site.write("nodes.csv", table);
    thread::sleep(SETTLE);

    let (idle, _) = estate.cost_of(|| thread::sleep(IDLE));
    let memory = cores::anonymous_megabytes(site.region.pid().unwrap());
    let mut figures = vec![idle.div_duration_f64(IDLE) * 1e3, memory];
    let mut measure = |work: &dyn Fn()| {
        let (cpu, bytes) = estate.cost_of(|| {
            work();
            thread::sleep(SETTLE);
        });
        figures.extend([cpu.as_secs_f64() * 1e3, bytes / 1e3]);
    };
    let post = |path, body: Value| {
        let answer = site.api("POST", path, body.to_string().as_bytes()).ok();
        assert!(answer.json::<Changed<Value>>().racks_away.is_empty());
    };
    measure(&|| drop(site.ctl().ok("enlist import nodes.csv")));
    measure(&|| {
        post(
            "/v1/actions/set",
            json!({ "nodes": ["n1-0"], "name": "new" }),
        )
    });
    measure(&|| {
        post(
            "/v1/site/reservations",
            json!({ "name": "pdu", "spec": { "ip": "10.0.0.5" } }),
        )
    });
    figures
}
