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
use std::{
    cell::Cell,
    fmt::Write,
    thread,
    time::{Duration, Instant},
};

const RACKS: u32 = 1000;
const NODES_EACH: u32 = 200;
/// For the racks to finish what the last command gave them.
const SETTLE: Duration = Duration::from_secs(3);
/// For each rack, until all have been told where the last is.
const SPREAD: Duration = Duration::from_millis(40);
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
    // An idle rack takes a thousandth of a core.
    cores::on_both(|| estate.link(racks));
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
    let post = |path, body: Value| {
        let answer = site.api("POST", path, body.to_string().as_bytes()).ok();
        answer.json::<Changed<Value>>().racks_away.is_empty()
    };
    // It goes to every rack, and says whether all have it.
    let last = Cell::new(0);
    let reserve = || {
        let number = last.replace(last.get() + 1);
        assert!(number < 20, "the racks do not catch up");
        let spec = json!({ "ip": format!("10.0.0.{}", 230 + number) });
        let body = json!({ "name": format!("pdu{number}"), "spec": spec });
        post("/v1/site/reservations", body)
    };
    // So many racks on two cores can take longer than a command waits for them.
    let catch_up = || while !reserve() {};
    site.apply(&file);
    site.write("nodes.csv", table);
    thread::sleep(SPREAD * racks);
    catch_up();
    thread::sleep(SETTLE);

    let (idle, _) = estate.cost_of(|| thread::sleep(IDLE));
    let idle = idle.div_duration_f64(IDLE);
    let memory = cores::anonymous_megabytes(site.region.pid().unwrap());
    let mut figures = vec![idle * 1e3, memory];
    let mut measure = |work: &dyn Fn()| {
        let began = Instant::now();
        let (cpu, bytes) = estate.cost_of(work);
        let cpu = cpu.saturating_sub(began.elapsed().mul_f64(idle));
        let (_, later) = estate.cost_of(|| thread::sleep(SETTLE));
        figures.extend([cpu.as_secs_f64() * 1e3, (bytes + later) / 1e3]);
    };
    measure(&|| {
        site.ctl().ok("enlist import nodes.csv");
        catch_up();
    });
    let rename = json!({ "nodes": ["n1-0"], "name": "new" });
    measure(&|| assert!(post("/v1/actions/set", rename.clone())));
    measure(&catch_up);
    figures
}
