//! Many machines fetching one large image.

use super::each;
use crate::{
    harness::ADMIN_IP,
    load::http::Clients,
    peers::Server,
    rig::{Rig, Served},
    table::{Line, Table},
};
use std::time::{Duration, Instant};

pub const IMAGE: usize = 64 << 20;
pub const CLIENTS: u32 = 64;
/// Time for the connections' windows to open.
pub const WARM_UP: Duration = Duration::from_millis(300);
const SECONDS: u64 = 2;

struct Throughput {
    discarding: f64,
    milliseconds: f64,
    wrk: f64,
}

pub fn throughput(table: &mut Table) {
    let rig = Rig::new();
    let (file, addresses) = (rig.publish(IMAGE), rig.machines(CLIENTS));
    let [ours, nginx] = table.alternate([Server::Rackd, Server::Nginx], |server| {
        let running = server.start(&rig);
        let mut clients = rig.drive(|| Clients::start(&addresses, &file));
        clients.fetch_for(WARM_UP);
        let (gigabytes_and_time, cpu) = running.cost_of(|| {
            let started = Instant::now();
            let bytes = clients.fetch_for(Duration::from_secs(SECONDS));
            (bytes as f64 / 1e9, started.elapsed())
        });
        let (gigabytes, elapsed) = gigabytes_and_time;
        drop(clients);
        Throughput {
            discarding: gigabytes / elapsed.as_secs_f64(),
            milliseconds: cpu.as_secs_f64() * 1e3 / gigabytes,
            wrk: wrk(&rig, &file),
        }
    });
    let line = |work, part: fn(&Throughput) -> f64| {
        Line::new(work, each(&ours, part)).against(Server::Nginx, each(&nginx, part))
    };
    table.add(line("HTTP, 64 clients × 64 MiB: GB/s", |it| it.discarding).at_least(1.0));
    table.add(line("the same: CPU ms a GB", |it| it.milliseconds));
    table.add(line("the same, by wrk: GB/s", |it| it.wrk));
}

/// Gigabytes a second.
fn wrk(rig: &Rig, file: &Served) -> f64 {
    let (script, path) = (include_str!("../peers/wrk.lua"), &file.path);
    let script = rig.site.write("wrk.lua", script);
    let arguments =
        format!("-t1 -c{CLIENTS} -d{SECONDS} --timeout 60 -s {script} http://{ADMIN_IP}/{path}");
    let arguments: Vec<&str> = arguments.split(' ').collect();
    let report = rig.load.run("wrk", &arguments).unwrap();
    let last = report.lines().last().unwrap().split(' ');
    let figures: Vec<f64> = last.map(|figure| figure.parse().unwrap()).collect();
    let [bytes, microseconds, 0.0] = figures[..] else {
        panic!("wrk met errors:\n{report}");
    };
    bytes / microseconds / 1e3
}
