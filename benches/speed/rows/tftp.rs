//! Machines fetching a loader of 1 MiB.

use super::each;
use crate::{
    load::tftp::fetch,
    peers::Server,
    rig::{Rig, Served},
    table::{Line, Table},
};
use std::net::Ipv4Addr;

const LOADER: usize = 1 << 20;

struct Bench {
    rig: Rig,
    file: Served,
    addresses: Vec<Ipv4Addr>,
}

struct Speed {
    megabytes: f64,
    /// The server's processor time for a megabyte.
    milliseconds: f64,
    window: usize,
}

impl Bench {
    fn new(clients: u32) -> Self {
        let rig = Rig::new();
        Self {
            file: rig.publish(LOADER),
            addresses: rig.machines(clients),
            rig,
        }
    }

    /// Every transfer must finish.
    fn speed(&self, server: Server, window: usize, times: usize) -> Speed {
        let running = server.start(&self.rig);
        let load = || fetch(&self.addresses, &self.file, window, times);
        let (run, cpu) = running.cost_of(|| self.rig.drive(load));
        assert_eq!(run.finished, self.addresses.len() * times, "{server}");
        let megabytes = run.bytes as f64 / 1e6;
        Speed {
            megabytes: megabytes / run.elapsed.as_secs_f64(),
            milliseconds: cpu.as_secs_f64() * 1e3 / megabytes,
            window: run.window,
        }
    }
}

fn speeds(rounds: &[Speed]) -> Vec<f64> {
    each(rounds, |it| it.megabytes)
}

fn costs(ours: &[Speed], dnsmasq: &[Speed]) -> Line {
    let line = Line::new("the same: CPU ms a MB", each(ours, |it| it.milliseconds));
    line.against(Server::Dnsmasq, each(dnsmasq, |it| it.milliseconds))
}

pub fn lock_step(table: &mut Table) {
    let bench = Bench::new(100);
    let servers = [Server::Rackd, Server::Dnsmasq, Server::TftpdHpa];
    let [ours, dnsmasq, hpa] = table.alternate(servers, |server| bench.speed(server, 1, 2));
    let line = |peer: Server, theirs| {
        Line::new("TFTP, 100 clients, no window: MB/s", speeds(&ours)).against(peer, speeds(theirs))
    };
    table.add(line(Server::TftpdHpa, &hpa).at_least(1.5));
    table.add(line(Server::Dnsmasq, &dnsmasq).at_least(0.75));
    table.add(costs(&ours, &dnsmasq));
}

pub fn windows(table: &mut Table) {
    let bench = Bench::new(100);
    for window in [4, 16] {
        let servers = [Server::Rackd, Server::Dnsmasq];
        let [ours, dnsmasq] = table.alternate(servers, |server| bench.speed(server, window, 2));
        assert_eq!(ours[0].window, window);
        let peer = match dnsmasq[0].window {
            1 => "dnsmasq, which grants none",
            _ => "dnsmasq",
        };
        let work = format!("TFTP, 100 clients, window of {window}: MB/s");
        let line = Line::new(work, speeds(&ours));
        table.add(line.against(peer, speeds(&dnsmasq)).at_least(1.0));
    }
}

pub fn alone(table: &mut Table) {
    let bench = Bench::new(1);
    let servers = [Server::Rackd, Server::Dnsmasq];
    let [ours, dnsmasq] = table.alternate(servers, |server| bench.speed(server, 1, 24));
    let line = Line::new("TFTP, one client, no window: MB/s", speeds(&ours));
    table.add((line.against(Server::Dnsmasq, speeds(&dnsmasq))).at_least(1.0));
    table.add(costs(&ours, &dnsmasq));
}

pub fn crowd(table: &mut Table) {
    const CLIENTS: u32 = 1000;
    let Bench {
        rig,
        file,
        addresses,
    } = Bench::new(CLIENTS);
    let [runs] = table.alternate([()], |()| rig.drive(|| fetch(&addresses, &file, 1, 1)));
    // One failure in any round is a miss, which a median would hide.
    let fewest = runs.iter().map(|run| run.finished as f64).reduce(f64::min);
    let work = "TFTP, 1,000 clients at once: finished, in the worst round";
    table.add(Line::new(work, fewest).at_least(CLIENTS.into()));
    let seconds = each(&runs, |run| run.elapsed.as_secs_f64());
    table.add(Line::new("the same: seconds", seconds));
}
