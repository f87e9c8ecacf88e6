//! New leases, each from a DISCOVER to an ACK.

use super::{each, http, perfdhcp};
use crate::{
    load::{
        dhcp::{Pace, Relay, Run, mac},
        http::Clients,
    },
    peers::{Running, Server},
    rig::{POOL, Rig},
    table::{Line, Table},
};
use std::{collections::HashSet, fmt::Write, net::Ipv4Addr, thread, time::Duration};

const POOL_SIZE: u32 = POOL[1].to_bits() - POOL[0].to_bits() + 1;
/// The machines of one run, which the pool has room for.
pub const MACHINES: u32 = 60_000;
/// Kea takes as long over these.
const KEA_MACHINES: u32 = 15_000;
const DECLARED: u32 = 20_000;

/// A server with no leases.
pub fn fresh(rig: &Rig, server: Server) -> Running {
    rig.forget_leases();
    server.start(rig)
}

struct Capacity {
    perfdhcp: perfdhcp::Trial,
    flat_out: f64,
    microseconds: f64,
}

pub fn new_leases(table: &mut Table) {
    let rig = Rig::new();
    let [ours, kea] = table.alternate([Server::Rackd, Server::Kea], |server| {
        let (running, mut relay) = (fresh(&rig, server), rig.drive(Relay::open));
        let machines = match server {
            Server::Kea => KEA_MACHINES,
            _ => MACHINES,
        };
        let (run, cpu) = running.cost_of(|| relay.lease(0..machines, Pace::Flat));
        if server == Server::Rackd {
            check_stored(&rig, &relay.addresses());
        }
        drop((running, relay));
        Capacity {
            perfdhcp: perfdhcp::best(&rig, server, run.per_second()),
            flat_out: run.per_second(),
            microseconds: cpu.as_secs_f64() * 1e6 / f64::from(run.leased),
        }
    });
    let line = |work, part: fn(&Capacity) -> f64| {
        Line::new(work, each(&ours, part)).against(Server::Kea, each(&kea, part))
    };
    let asked: Vec<f64> = each(&kea, |it| 3.0 * it.perfdhcp.per_second);
    let ceilings: Vec<f64> = (asked.iter().map(|it| perfdhcp::ceiling(&rig, *it))).collect();
    let out_of_reach = (ceilings.iter().zip(&asked)).all(|(most, asked)| *most < 0.95 * asked);
    let work = "DHCP, perfdhcp, under 1% dropped: leases/s";
    let rate = line(work, |it| it.perfdhcp.per_second);
    // A rate that perfdhcp cannot send says nothing of rackd, so then the CPU time decides.
    table.add(if out_of_reach {
        rate
    } else {
        rate.at_least(3.0)
    });
    table.add(line("the same: % of the server's core", |it| {
        it.perfdhcp.busy
    }));
    let sent = Line::new("the most that perfdhcp can send: DISCOVERs/s", ceilings);
    table.add(sent.against("3× Kea's rate", asked));
    table.add(line("DHCP, 128 in flight: leases/s", |it| it.flat_out).at_least(3.0));
    table.add(line("the same: CPU µs a lease", |it| it.microseconds).at_most(0.33));
}

/// Kills the rack, and looks for every lease that it acknowledged in its file.
fn check_stored(rig: &Rig, acknowledged: &[Ipv4Addr]) {
    rig.halt();
    let file = rusqlite::Connection::open(rig.lease_file()).unwrap();
    let mut query = file.prepare("SELECT ip FROM lease").unwrap();
    let rows = query.query_map([], |row| row.get(0)).unwrap();
    let stored: HashSet<u32> = rows.map(Result::unwrap).collect();
    assert!(acknowledged.iter().all(|ip| stored.contains(&ip.to_bits())));
}

/// The last 1% of a pool would be gone in a moment, so a lease is released for
/// each one that is taken. The nearly empty pool gets the same treatment.
pub fn full_pool(table: &mut Table) {
    let rig = Rig::new();
    let [full, empty] = table.alternate([99, 1], |percent| {
        let (_running, mut relay) = (fresh(&rig, Server::Rackd), rig.drive(Relay::open));
        let held = POOL_SIZE * percent / 100;
        relay.lease(0..held, Pace::Flat);
        relay.lease(held..held + MACHINES, Pace::Churn).per_second()
    });
    let line = Line::new("DHCP, pool 99% full: leases/s", full);
    table.add(line.against("1% full", empty).at_least(0.8));
}

/// Every third machine is a declared node, and half of those have an address of
/// their own, inside the pool. The rack has a thousand further subnets too.
pub fn declared_nodes(table: &mut Table) {
    let (declared, plain) = (Rig::new(), Rig::new());
    let mut nodes = String::new();
    for node in 0..DECLARED {
        writeln!(nodes, "[node.n{node}]\nmac = '{}'", mac(3 * node)).unwrap();
        if node % 2 == 0 {
            let ip = Ipv4Addr::from_bits(POOL[0].to_bits() + 3 * node);
            writeln!(nodes, "ip = '{ip}'").unwrap();
        }
    }
    for subnet in 0..1000 {
        let cidr = format!("198.18.{}.{}/26", 1 + subnet / 4, subnet % 4 * 64);
        writeln!(
            nodes,
            "[subnet.a{subnet}]\nrack = 'dc0'\ncidr = '{cidr}'\ndhcp = 'serve'"
        )
        .unwrap();
    }
    declared.apply(&nodes);
    let has_all = |rack: &rackd_protocol::api::RackStatus| rack.nodes == u64::from(DECLARED);
    (declared.site.rack.wait_for_rack("the nodes", has_all)).unwrap();
    let [with, without] = table.alternate([&declared, &plain], |rig| {
        let (_running, mut relay) = (fresh(rig, Server::Rackd), rig.drive(Relay::open));
        let run = relay.lease(0..MACHINES, Pace::Flat);
        rig.halt();
        run.per_second()
    });
    let line = Line::new("DHCP, 20,000 declared nodes, 1,000 subnets: leases/s", with);
    table.add(line.against("none", without).at_least(0.8));
}

pub fn beside_http(table: &mut Table) {
    const RATE: u32 = 1000;
    let rig = Rig::new();
    let (file, addresses) = (rig.publish(http::IMAGE), rig.machines(http::CLIENTS));
    let mut first = http::CLIENTS;
    let pairs = [[Server::Rackd; 2], [Server::Kea, Server::Nginx]];
    let [ours, theirs] = table.alternate(pairs, |servers| {
        let _running = servers.map(|server| server.start(&rig));
        let machines = first..first + 3 * RATE;
        first = machines.end;
        let (mut relay, mut clients) =
            rig.drive(|| (Relay::open(), Clients::start(&addresses, &file)));
        clients.fetch_for(http::WARM_UP);
        thread::scope(|scope| {
            let leasing = scope.spawn(|| relay.lease(machines, Pace::PerSecond(RATE)));
            let bytes = clients.fetch_while(|| !leasing.is_finished());
            (leasing.join().unwrap(), bytes)
        })
    });
    let line = |work, part: fn(&(Run, u64)) -> f64| {
        Line::new(work, each(&ours, part)).against("Kea and nginx", each(&theirs, part))
    };
    let work = "DHCP beside saturated HTTP, 99th percentile of replies: ms";
    table.add(line(work, |(run, _)| p99(&[&run.offers[..], &run.acks].concat())).at_most(1.0));
    table.add(line("the same, ACKs alone: ms", |(run, _)| p99(&run.acks)));
    table.add(line("the same, HTTP meanwhile: GB/s", |(run, bytes)| {
        *bytes as f64 / 1e9 / run.elapsed.as_secs_f64()
    }));
}

/// In milliseconds.
fn p99(times: &[Duration]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() * 99 / 100].as_secs_f64() * 1e3
}
