//! Two racks on one subnet, in stories.

mod histories;

use super::*;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

const NAMES: [&str; 2] = ["a", "b"];
const ADDRESSES: [Ipv4Addr; 2] = [ip(1), ip(2)];
const LEASE: u64 = 60;
const BOTH: &[usize] = &[0, 1];

struct Pair {
    racks: [Rack; 2],
    stored: [FailoverRecords; 2],
    /// The answer on its way to each rack, and when it asked.
    flying: [Option<(Vec<Copies>, Time)>; 2],
    /// The subnet as the region has it.
    latest: Subnet,
    /// Each client's address, and until when it will use it.
    beliefs: BTreeMap<u32, (Ipv4Addr, Time)>,
}

fn name(rack: usize) -> Name {
    Name::fixed(NAMES[rack])
}

fn rebind(client: u32, address: Ipv4Addr) -> Packet {
    Packet::new(3, client).at(12, address.octets())
}

impl Pair {
    /// The pool is .100 to .107. Unless `shared`, the first rack has it alone.
    fn new(shared: bool) -> Self {
        let mut latest = Rack::new().admin().clone();
        (latest.pool, latest.lease) = (pool(ip(100), ip(107)), Span::seconds(LEASE));
        latest.racks = (0..=usize::from(shared)).map(name).collect();
        let mut pair = Self {
            racks: [Rack::new(), Rack::new()],
            stored: Default::default(),
            flying: [None, None],
            latest,
            beliefs: BTreeMap::new(),
        };
        for (rack, http_address) in ADDRESSES.into_iter().enumerate() {
            pair.racks[rack].view.rack = name(rack);
            pair.racks[rack].addresses = vec![Ipv4Net::new(http_address, 16).unwrap()];
            pair.hear(rack);
            pair.crash(rack);
            pair.hear(rack);
            pair.found(rack);
        }
        pair
    }

    fn now(&self) -> Time {
        self.racks[0].now
    }

    fn wait(&mut self, seconds: u64) {
        self.racks.iter_mut().for_each(|rack| rack.wait(seconds));
        let now = self.now();
        self.beliefs.retain(|_, (_, until)| *until > now);
    }

    fn found(&mut self, rack: usize) {
        let leases = &mut self.racks[rack].leases;
        leases.found(&name(rack), &self.latest.split().unwrap());
        self.stored[rack] = leases.accords();
    }

    /// The region reaches a rack.
    fn hear(&mut self, rack: usize) {
        let rack = &mut self.racks[rack];
        *rack.admin() = self.latest.clone();
        rack.leases.align(&rack.view, rack.now);
    }

    fn crash(&mut self, which: usize) {
        let rack = &mut self.racks[which];
        rack.restart();
        rack.leases.resume(self.stored[which].clone(), rack.now);
        rack.leases.align(&rack.view, rack.now);
        rack.leases
            .locate_peers(vec![(name(1 - which), ADDRESSES[1 - which])]);
        self.flying[which] = None;
    }

    fn lose_disk(&mut self, which: usize) {
        let rack = &mut self.racks[which];
        rack.journal.clear();
        *rack.admin() = self.latest.clone();
        self.stored[which] = FailoverRecords::default();
        self.crash(which);
        let rack = &mut self.racks[which];
        rack.leases.rebuilt(rack.now);
        self.stored[which] = rack.leases.accords();
    }

    fn ask(&mut self, asker: usize) {
        let wants = self.racks[asker].leases.wants(&name(1 - asker));
        let rack = &mut self.racks[1 - asker];
        self.stored[1 - asker] = rack.leases.accords();
        let (view, now) = (&rack.view, rack.now);
        let kept = BTreeSet::from_iter(view.nodes.iter().filter_map(|node| node.reserved_ip()));
        let answer = rack.leases.tell(view, &name(asker), &wants, &kept, now);
        self.flying[asker] = Some((answer, now));
    }

    fn take(&mut self, asker: usize) {
        let (rack, peer) = (&mut self.racks[asker], &name(1 - asker));
        match self.flying[asker].take() {
            Some((answer, asked)) if rack.now.since(asked) <= GRACE / 2 => {
                let writes = rack
                    .leases
                    .take_in(&rack.view, peer, answer, asked, rack.now);
                rack.journal.extend(writes);
            }
            _ => rack.leases.lost_touch(peer),
        }
    }

    fn sync(&mut self) {
        for rack in 0..2 {
            self.ask(rack);
            self.take(rack);
        }
    }

    /// Sends a REQUEST to the racks that it reaches. The client acts on the first answer.
    fn request(&mut self, client: u32, packet: &Packet, reach: &[usize]) -> Vec<Outcome> {
        let send = |rack: &usize| self.racks[*rack].outcome(packet.clone());
        let outcomes: Vec<Outcome> = reach.iter().map(send).collect();
        let answer = |it: &&Outcome| matches!(it, Outcome::Acked { .. } | Outcome::Nak { .. });
        match outcomes.iter().find(answer) {
            Some(Outcome::Acked { ip, .. }) => {
                let until = self.now() + Duration::from_secs(LEASE);
                self.beliefs.insert(client, (*ip, until));
            }
            Some(_) => drop(self.beliefs.remove(&client)),
            None => {}
        }
        outcomes
    }

    fn boot(&mut self, client: u32, reach: &[usize]) -> Option<Ipv4Addr> {
        self.beliefs.remove(&client);
        let offer = |rack: &usize| match self.racks[*rack].outcome(discover(client)) {
            Outcome::Offered { ip, .. } => Some((ip, ADDRESSES[*rack])),
            _ => None,
        };
        let offers: Vec<_> = reach.iter().filter_map(offer).collect();
        let (address, server) = *offers.first()?;
        self.request(client, &discover(client).selecting(address, server), reach);
        assert_eq!(self.beliefs.get(&client).map(|it| it.0), Some(address));
        Some(address)
    }

    /// The addresses that unknown machines get from one rack, until it has no more.
    fn drain(&mut self, rack: usize) -> BTreeSet<Ipv4Addr> {
        (1000..)
            .map_while(|client| self.boot(client, &[rack]))
            .collect()
    }
}

fn addresses(hosts: impl IntoIterator<Item = u16>) -> BTreeSet<Ipv4Addr> {
    hosts.into_iter().map(ip).collect()
}

#[test]
fn a_survivor_renews_for_as_long_as_it_takes_and_the_peer_comes_back_to_that() {
    let mut pair = Pair::new(true);
    assert_eq!(pair.boot(1, &[0]), Some(ip(100)));
    assert_eq!(pair.boot(2, &[0]), Some(ip(101)));
    pair.sync();
    for _ in 0..10 {
        pair.wait(LEASE - 5);
        assert_eq!(pair.racks[1].ack(rebind(1, ip(100))), ip(100));
    }
    assert_eq!(pair.racks[1].ack(reboot(1, ip(100))), ip(100));
    assert_eq!(pair.racks[1].nak(rebind(3, ip(100))), Nak::Taken);
    pair.racks[1].silence(rebind(3, ip(102)));
    assert_eq!(pair.drain(1), addresses(104..=107));

    pair.crash(0);
    assert_eq!(pair.drain(0), addresses(102..=103));
    let short = Outcome::PoolExhausted(Shortage::Unsettled);
    assert_eq!(pair.racks[0].silence(discover(9)), short);
    pair.sync();
    assert_eq!(pair.boot(9, &[0]), Some(ip(101)));
    assert_eq!(pair.boot(10, &[0]), None);
}

#[test]
fn a_lease_that_the_peer_could_not_report_is_renewed_if_it_was_overheard() {
    let mut pair = Pair::new(true);
    assert_eq!(pair.boot(1, BOTH), Some(ip(100)));
    assert_eq!(pair.boot(2, &[0]), Some(ip(101)));
    pair.wait(LEASE - 5);
    pair.racks[1].silence(rebind(3, ip(100)));
    assert_eq!(pair.racks[1].ack(rebind(1, ip(100))), ip(100));
    pair.racks[1].silence(rebind(2, ip(101)));
    pair.racks[1].silence(reboot(2, ip(101)));
}

#[test]
fn a_rack_that_lost_its_disk_waits_for_its_peer_and_for_one_lease_time() {
    let mut pair = Pair::new(true);
    pair.boot(1, &[0]);
    pair.sync();
    pair.lose_disk(0);
    pair.racks[0].silence(renew(1, ip(100)));
    pair.sync();
    pair.wait(LEASE - 5);
    assert_eq!(pair.racks[0].ack(renew(1, ip(100))), ip(100));
    pair.wait(5);
    assert_eq!(pair.drain(0), addresses([]));
    pair.sync();
    assert_eq!(pair.drain(0), addresses(101..=103));
}

#[test]
fn a_second_rack_takes_over_its_half_with_the_leases_in_it() {
    let mut pair = Pair::new(false);
    (1..=6).for_each(|client| assert!(pair.boot(client, &[0]).is_some()));
    pair.latest.racks = vec![name(1), name(0)];
    pair.hear(1);
    pair.sync();
    assert_eq!(pair.drain(1), addresses([]));
    pair.hear(0);
    assert_eq!(pair.racks[0].ack(renew(6, ip(105))), ip(105));
    assert_eq!(pair.drain(0), addresses([]));
    pair.sync();
    assert_eq!(pair.drain(1), addresses(106..=107));
}

#[test]
fn an_address_that_the_peer_keeps_for_a_node_is_given_to_no_other() {
    let mut pair = Pair::new(true);
    pair.racks[1].declare_with(1, |node| node.held_ip = Some(ip(100)));
    pair.sync();
    assert_eq!(pair.drain(0), addresses(101..=103));
    // Its own rack waits to hear that the peer knows.
    assert_eq!(pair.boot(1, &[1]), None);
    pair.sync();
    assert_eq!(pair.boot(1, &[1]), Some(ip(100)));
}

#[test]
fn a_node_waits_for_its_address_while_a_peer_that_is_behind_may_lease_it() {
    let mut pair = Pair::new(true);
    assert_eq!(pair.boot(2, &[1]), Some(ip(104)));
    pair.racks[0].declare(1, Some(ip(104)));
    // The peer hears of the node, but this rack has not heard of the lease.
    for _ in 0..2 {
        pair.ask(1);
        pair.take(1);
    }
    assert_eq!(pair.boot(1, &[0]), None);
    pair.sync();
    // The machine starts over, and takes the peer's offer.
    assert_eq!(pair.boot(2, &[1, 0]), Some(ip(104)));
    pair.wait(GRACE.as_secs());
    assert_eq!(pair.boot(1, &[0]), None);
    // It renews there while the racks are apart.
    pair.wait(LEASE / 2);
    assert_eq!(pair.racks[1].ack(rebind(2, ip(104))), ip(104));
    pair.wait(LEASE - 5);
    assert_eq!(pair.boot(1, &[0]), None);
    pair.wait(LEASE);
    pair.sync();
    assert_eq!(pair.boot(1, &[0]), Some(ip(104)));
}

#[test]
fn an_address_that_left_the_pool_waits_for_a_peer_that_still_has_the_old_one() {
    let mut pair = Pair::new(true);
    pair.sync();
    pair.latest.pool = pool(ip(100), ip(103));
    pair.hear(0);
    pair.racks[0].declare(1, Some(ip(104)));
    pair.racks[0].declare(2, Some(ip(105)));
    pair.racks[0].declare(3, Some(ip(50)));
    assert_eq!(pair.boot(9, &[1]), Some(ip(104)));
    assert_eq!(pair.boot(1, &[0]), None);
    assert_eq!(pair.boot(3, &[0]), Some(ip(50)));
    // In contact, the peer spares what it has not leased, though it lacks the change.
    (0..3).for_each(|_| pair.sync());
    pair.crash(0);
    assert_eq!(pair.boot(1, &[0]), None);
    assert_eq!(pair.drain(1), addresses(106..=107));
    assert_eq!(pair.boot(2, &[0]), Some(ip(105)));

    pair.hear(1);
    pair.sync();
    pair.wait(LEASE + 2);
    assert_eq!(pair.boot(1, &[0]), Some(ip(104)));
}

#[test]
fn an_address_that_the_racks_keep_for_different_nodes_goes_to_neither_anew() {
    let mut pair = Pair::new(true);
    assert_eq!(pair.boot(1, &[0]), Some(ip(100)));
    pair.racks[0].declare_with(1, |node| node.held_ip = Some(ip(100)));
    pair.racks[1].declare(2, Some(ip(100)));
    (0..3).for_each(|_| pair.sync());
    assert_eq!(pair.racks[0].ack(renew(1, ip(100))), ip(100));
    pair.sync();
    pair.wait(2 * LEASE);
    pair.sync();
    assert_eq!((pair.boot(1, &[0]), pair.boot(2, &[1])), (None, None));

    pair.racks[0].declare(1, None);
    pair.racks[0].declare(2, Some(ip(100)));
    pair.sync();
    assert_eq!(pair.boot(2, &[1]), Some(ip(100)));
}

#[test]
fn a_node_with_a_new_mac_waits_until_the_peer_has_heard_of_it() {
    let mut pair = Pair::new(true);
    pair.racks[0].declare(1, Some(ip(104)));
    (0..3).for_each(|_| pair.sync());
    pair.racks[1].declare(1, Some(ip(104)));
    pair.racks[0].declare_with(1, |it| (it.spec.mac, it.spec.ip) = (mac(2), Some(ip(104))));
    assert_eq!(
        (pair.boot(2, &[0]), pair.boot(1, &[1])),
        (None, Some(ip(104)))
    );
}

#[test]
fn edits_of_the_pool_hold_up_no_node_for_a_dead_peer_that_cannot_have_its_address() {
    let mut pair = Pair::new(true);
    pair.sync();
    pair.racks[0].declare(1, Some(ip(100)));
    pair.racks[0].declare(2, Some(ip(120)));
    for (first, last) in [(100, 127), (101, 107)] {
        pair.latest.pool = pool(ip(first), ip(last));
        pair.hear(0);
    }
    assert_eq!(pair.boot(1, &[0]), Some(ip(100)));
    assert_eq!(pair.boot(2, &[0]), Some(ip(120)));
}

#[test]
fn firmware_hears_only_from_the_rack_that_has_its_grant_also_by_relay_and_proxy() {
    for mode in [DhcpMode::Serve, DhcpMode::Proxy] {
        let mut pair = Pair::new(true);
        let grant = Grant::new(name(0), pair.now(), GRACE, Task::Installer, Covers::Any);
        for rack in &mut pair.racks {
            rack.admin().dhcp = mode;
            rack.declare_with(1, |node| node.grant = Some(Box::new(grant.clone())));
        }
        for packet in [discover(1).pxe(7), discover(1).pxe(7).through(ip(9))] {
            assert!(pair.racks[0].send(packet.clone()).reply.is_some());
            let left = Outcome::LeftToPeer { rack: name(0) };
            assert_eq!(pair.racks[1].silence(packet), left);
        }
    }
}
