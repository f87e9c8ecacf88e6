//! Machines fetching a loader of 1 MiB.

use super::each;
use crate::{
    cores,
    load::tftp::{Habits, fetch},
    peers::Server,
    rig::{Rig, Served},
    table::{Line, Table},
};
use std::net::Ipv4Addr;

const LOADER: usize = 1 << 20;
const USUAL: Habits = Habits {
    window: 1,
    times: 2,
    sleep: true,
};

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
    fn speed(&self, server: Server, habits: Habits) -> Speed {
        let running = server.start(&self.rig);
        let load = || fetch(&self.addresses, &self.file, habits);
        let (run, cpu) = running.cost_of(|| self.rig.drive(load));
        assert_eq!(
            run.finished,
            self.addresses.len() * habits.times,
            "{server}"
        );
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
    for (sleep, way) in [(true, "sleeping"), (false, "spinning")] {
        let habits = Habits { sleep, ..USUAL };
        let [ours, dnsmasq, hpa] = table.alternate(servers, |server| bench.speed(server, habits));
        let line = |peer: Server, theirs| {
            let work = format!("TFTP, 100 {way} clients, no window: MB/s");
            Line::new(work, speeds(&ours)).against(peer, speeds(theirs))
        };
        table.add(line(Server::TftpdHpa, &hpa));
        table.add(line(Server::Dnsmasq, &dnsmasq).at_least(0.75));
        table.add(costs(&ours, &dnsmasq));
    }
}

/// The load shares the two cores, so this shows that both are used, and not what they could do.
pub fn two_cores(table: &mut Table) {
    let bench = Bench::new(100);
    let habits = Habits {
        window: 16,
        times: 4,
        ..USUAL
    };
    let [both, one] = table.alternate([true, false], |both| {
        bench.rig.halt();
        if both {
            cores::on_both(|| bench.rig.site.rack.start().unwrap());
            bench.rig.site.rack.wait_until_serving().unwrap();
        }
        bench.speed(Server::Rackd, habits)
    });
    let line = Line::new("TFTP on two cores, window of 16: MB/s", speeds(&both));
    table.add(line.against("one core", speeds(&one)).at_least(1.0));
    let busy = each(&both, |it| it.megabytes * it.milliseconds / 1e3);
    table.add(Line::new("the same: cores used", busy).at_least(1.0));
}

pub fn windows(table: &mut Table) {
    let bench = Bench::new(100);
    for window in [4, 16] {
        let servers = [Server::Rackd, Server::Dnsmasq];
        let habits = Habits { window, ..USUAL };
        let [ours, dnsmasq] = table.alternate(servers, |server| bench.speed(server, habits));
        assert_eq!(ours[0].window, window);
        let peer = match dnsmasq[0].window {
            1 => "dnsmasq, which grants none",
            _ => "dnsmasq",
        };
        let work = format!("TFTP, 100 sleeping clients, window of {window}: MB/s");
        let line = Line::new(work, speeds(&ours));
        table.add(line.against(peer, speeds(&dnsmasq)).at_least(1.0));
    }
}

pub fn alone(table: &mut Table) {
    let bench = Bench::new(1);
    let servers = [Server::Rackd, Server::Dnsmasq];
    let habits = Habits { times: 24, ..USUAL };
    let [ours, dnsmasq] = table.alternate(servers, |server| bench.speed(server, habits));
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
    let habits = Habits { times: 1, ..USUAL };
    let [runs] = table.alternate([()], |()| rig.drive(|| fetch(&addresses, &file, habits)));
    // One failure in any round is a miss, which a median would hide.
    let fewest = runs.iter().map(|run| run.finished as f64).reduce(f64::min);
    let work = "TFTP, 1,000 clients at once: finished, in the worst round";
    table.add(Line::new(work, fewest).at_least(CLIENTS.into()));
    let seconds = each(&runs, |run| run.elapsed.as_secs_f64());
    table.add(Line::new("the same: seconds", seconds));
}
