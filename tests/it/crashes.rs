//! `kill -9` of the real rack and region, at random moments under load. Whatever
//! a machine or an operator was told is done must be there afterwards, once.

use crate::harness::{
    Client, Rackctl, Site,
    dhcp::{self, Message},
    inventory, mac,
};
use rackd_model::{Mac, State};
use rackd_protocol::{
    api::{Event, NodeView},
    link::agent::{ENLIST_PATH, Enlistment},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::Ipv4Addr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

const SITE: &str = r#"
[subnet.admin]
rack = "dc0"
cidr = "198.19.0.0/16"
pool = "198.19.1.1-198.19.63.250"
lease = "24h"
dhcp = "serve"
[profile.live]
image = "live"
boot = "always"
timeout = "24h"
"#;
/// For each worker, which keeps all of them within the pool.
const MACHINES: u16 = 3000;
const SILENCE: Duration = Duration::from_millis(250);

/// What was acknowledged.
#[derive(Default)]
struct Told {
    leases: BTreeMap<Mac, Ipv4Addr>,
    enlisted: BTreeSet<Mac>,
    accepted: BTreeSet<Mac>,
    deployed: BTreeSet<Mac>,
}

fn lease(client: &Client, mac: Mac) -> Option<Ipv4Addr> {
    let port = client.dhcp_port();
    let ask = |message: &Message| {
        port.broadcast(&message.encode());
        port.receive(message.xid, SILENCE)
    };
    let mut discover = Message::new(dhcp::DISCOVER, mac);
    discover.broadcast = true;
    let ack = ask(&discover.accepting(&ask(&discover)?))?;
    (ack.kind() == dhcp::ACK).then_some(ack.yiaddr)
}

/// Unlike the harness's own request, this one outlives a rack that dies.
fn enlist(client: &Client, mac: Mac) -> Option<()> {
    let inventory = inventory(mac);
    let body = serde_json::to_string(&Enlistment {
        mac,
        inventory,
        can: Vec::new(),
    })
    .unwrap();
    let (mut stream, mut answer) = (client.tls().ok()?, String::new());
    let head = format!(
        "POST {ENLIST_PATH} HTTP/1.1\r\nHost: rack\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    answer.starts_with("HTTP/1.1 200").then_some(())
}

/// Takes one machine after another as far as it gets, trying each step until it is done.
fn work(client: &Client, ctl: &Rackctl, first: u16, stop: &AtomicBool) -> Told {
    let until = |step: &dyn Fn() -> bool| {
        while !stop.load(Ordering::Relaxed) {
            if step() {
                return true;
            }
            thread::sleep(Duration::from_millis(50));
        }
        false
    };
    let mut told = Told::default();
    for mac in (first..first + MACHINES).map(mac) {
        let ip = std::cell::Cell::new(None);
        if !until(&|| {
            ip.set(lease(client, mac));
            ip.get().is_some()
        }) {
            break;
        }
        let ip = ip.get().unwrap();
        told.leases.insert(mac, ip);
        client.set_address(&format!("{ip}/16"));
        let obeyed = |line: String| until(&|| ctl.run(&line).code == 0);
        told.enlisted
            .extend(until(&|| enlist(client, mac).is_some()).then_some(mac));
        told.accepted
            .extend(obeyed(format!("enlist accept {mac}")).then_some(mac));
        let deploy = format!("node deploy {mac} --profile live --yes");
        told.deployed.extend(obeyed(deploy).then_some(mac));
    }
    told
}

fn survive(kills: usize) {
    let site = Site::split().ready();
    site.rack
        .host
        .ip("route add 198.19.0.0/16 dev admin")
        .unwrap();
    site.apply(SITE);
    let (stop, began) = (AtomicBool::new(false), Instant::now());
    let clients: Vec<_> = (0..4).map(|number| site.client(mac(number + 1))).collect();
    let desks = [site.ctl(), site.ctl_of(&site.rack)];
    let told: Vec<Told> = thread::scope(|scope| {
        let workers = (1..).zip(&clients).map(|(number, client)| {
            let (ctl, stop) = (&desks[usize::from(number % 2)], &stop);
            scope.spawn(move || work(client, ctl, number * MACHINES, stop))
        });
        let workers: Vec<_> = workers.collect();
        let mut rng = StdRng::seed_from_u64(9);
        let killed = (0..kills).try_for_each(|round| {
            thread::sleep(Duration::from_millis(rng.random_range(50..700)));
            let daemon = [&site.rack, &site.region][round % 2];
            daemon.kill().and_then(|()| daemon.start())
        });
        stop.store(true, Ordering::Relaxed);
        killed.unwrap();
        workers.into_iter().map(|it| it.join().unwrap()).collect()
    });
    site.rack.wait_until_linked().unwrap();
    let drained = site
        .rack
        .wait_for_rack("an empty outbox", |it| it.backlog == 0);
    drained.unwrap();

    let leases: BTreeMap<_, _> = (site.leases().into_iter())
        .map(|it| (it.ip, it.mac))
        .collect();
    let nodes: Vec<NodeView> = site.ctl().json("node list");
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.macs[0], node)).collect();
    let mut events = BTreeMap::<_, usize>::new();
    for event in site.ctl().json::<Vec<Event>>("events") {
        assert_ne!(event.kind, "node.conflict", "{event:?}");
        if let Some(node) = event.node {
            *events.entry((node, event.kind)).or_default() += 1;
        }
    }
    assert_eq!(events.iter().find(|(_, count)| **count > 1), None);
    for told in &told {
        for (mac, ip) in &told.leases {
            assert_eq!(leases.get(ip), Some(&mac.to_string()), "the lease of {ip}");
        }
        for (macs, kind) in [
            (&told.enlisted, "node.enlisted"),
            (&told.accepted, "node.accepted"),
            (&told.deployed, "node.deploying"),
        ] {
            for mac in macs {
                let name = nodes.get(mac).map(|node| node.name.clone());
                let count = name.and_then(|name| events.get(&(name, kind.to_owned())));
                assert_eq!(count, Some(&1), "{kind} of {mac}");
            }
        }
        for mac in &told.deployed {
            assert_eq!(nodes[mac].state, State::Deploying);
        }
    }
    crate::harness::wait_until("the rack to agree with the region", || {
        let list = |ctl: &Rackctl| ctl.json::<serde_json::Value>("node list");
        list(&desks[0]) == list(&desks[1])
    });
    let sum = |count: fn(&Told) -> usize| told.iter().map(count).sum::<usize>();
    let commands = sum(|it| it.accepted.len() + it.deployed.len());
    println!(
        "{kills} kills in {:.0?}: {} leases, {} enlistments and {commands} commands were acknowledged",
        began.elapsed(),
        sum(|it| it.leases.len()),
        sum(|it| it.enlisted.len()),
    );
    assert!(commands > 0, "there was no load");
}

#[test]
fn a_dozen_kills_under_load_lose_nothing() {
    survive(12);
}

mod long {
    #[test]
    fn two_hundred_kills_under_load_lose_nothing() {
        super::survive(200);
    }
}
