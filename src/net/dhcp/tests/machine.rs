//! Random histories of clients, site edits, restarts and clock steps. What is
//! checked is what the clients believe, which the server cannot see.

use super::*;
use proptest::{collection::vec, prelude::*};
use std::collections::BTreeMap;

const CLIENTS: u32 = 7;

#[derive(Clone, Debug)]
enum Step {
    /// A whole exchange, so that histories are rich in live leases.
    Boot(u32),
    Discover(u32),
    /// Takes the last offer. With `false`, the answer is lost.
    Select(u32, bool),
    Renew(u32, bool),
    Reboot(u32, u16),
    Release(u32),
    Decline(u32),
    Reserve(u32, Option<u16>),
    Pool(u16, u16),
    LeaseTime(u64),
    Wait(u64),
    Restart,
    SetClock(i64),
}

fn step() -> impl Strategy<Value = Step> {
    let (client, host) = (|| 0..CLIENTS, || 100..107_u16);
    let arrives = || prop::bool::weighted(0.6);
    prop_oneof![
        5 => client().prop_map(Step::Boot),
        4 => client().prop_map(Step::Discover),
        4 => (client(), arrives()).prop_map(|(n, arrives)| Step::Select(n, arrives)),
        6 => (client(), arrives()).prop_map(|(n, arrives)| Step::Renew(n, arrives)),
        2 => (client(), host()).prop_map(|(n, host)| Step::Reboot(n, host)),
        1 => client().prop_map(Step::Release),
        1 => client().prop_map(Step::Decline),
        2 => (client(), prop::option::of(host())).prop_map(|(n, host)| Step::Reserve(n, host)),
        1 => (host(), host()).prop_map(|(a, b)| Step::Pool(a.min(b), a.max(b))),
        2 => prop_oneof![Just(20_u64), Just(3600)].prop_map(Step::LeaseTime),
        3 => prop_oneof![3 => 0..60_u64, 1 => 0..2500_u64].prop_map(Step::Wait),
        1 => Just(Step::Restart),
        1 => (-90_000_000..90_000_000_i64).prop_map(Step::SetClock),
    ]
}

struct World {
    rack: Rack,
    /// True seconds, which no clock step changes.
    elapsed: u64,
    offers: BTreeMap<u32, Ipv4Addr>,
    /// Each client's address, and until when it will use it.
    beliefs: BTreeMap<u32, (Ipv4Addr, u64)>,
}

impl World {
    fn request(&mut self, client: u32, packet: Packet, arrives: bool) {
        let decision = self.rack.send(packet);
        match decision.report.outcome {
            Outcome::Acked { ip, .. } if arrives => {
                let seconds = u32::from_be_bytes(decision.option(51).unwrap().try_into().unwrap());
                self.beliefs
                    .insert(client, (ip, self.elapsed + u64::from(seconds)));
                let owner = self.rack.view.nodes.by_ip(ip).map(|node| node.spec.mac);
                match owner {
                    Some(owner) => assert_eq!(owner, mac(client)),
                    None => assert!(self.rack.admin().pool.unwrap().contains(ip)),
                }
            }
            Outcome::Nak { .. } if arrives => drop(self.beliefs.remove(&client)),
            _ => {}
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Boot(n) => {
                self.take(Step::Discover(n));
                self.take(Step::Select(n, true));
            }
            Step::Discover(n) => {
                self.beliefs.remove(&n);
                match self.rack.outcome(discover(n)) {
                    Outcome::Offered { ip, .. } => drop(self.offers.insert(n, ip)),
                    Outcome::PoolExhausted(Shortage::Full) => self.assert_pool_is_full(),
                    _ => {}
                }
            }
            Step::Select(n, arrives) => {
                if let Some(offered) = self.offers.remove(&n) {
                    self.beliefs.remove(&n);
                    self.request(n, discover(n).selecting(offered, RACK), arrives);
                }
            }
            Step::Renew(n, arrives) => {
                if let Some(&(address, _)) = self.beliefs.get(&n) {
                    self.request(n, renew(n, address), arrives);
                }
            }
            Step::Reboot(n, host) => {
                self.beliefs.remove(&n);
                self.request(n, reboot(n, ip(host)), true);
            }
            Step::Release(n) | Step::Decline(n) => {
                let give_up = if matches!(step, Step::Release(_)) {
                    release
                } else {
                    decline
                };
                if let Some((address, _)) = self.beliefs.remove(&n) {
                    self.rack.silence(give_up(n, address));
                }
            }
            Step::Reserve(n, host) => {
                let address = host
                    .map(ip)
                    .filter(|it| self.rack.view.nodes.by_ip(*it).is_none());
                self.rack.declare(n, address);
            }
            Step::Pool(first, last) => self.rack.admin().pool = pool(ip(first), ip(last)),
            Step::LeaseTime(seconds) => self.rack.admin().lease = Span::seconds(seconds),
            Step::Wait(seconds) => {
                self.rack.wait(seconds);
                self.elapsed += seconds;
                self.beliefs.retain(|_, (_, until)| *until > self.elapsed);
            }
            Step::Restart => self.rack.restart(),
            Step::SetClock(millis) => {
                self.rack.now.0 = self.rack.now.0.saturating_add_signed(millis);
                self.rack
                    .journal
                    .extend(self.rack.leases.clock_stepped(millis));
            }
        }
    }

    /// The indexes must not lose an address.
    fn assert_pool_is_full(&mut self) {
        let range = self.rack.admin().pool.unwrap();
        let Rack { leases, view, .. } = &self.rack;
        for address in (100..107).map(ip).filter(|it| range.contains(*it)) {
            let busy = leases.in_force(address).is_some() || leases.offer_on(address).is_some();
            assert!(
                busy || view.nodes.by_ip(address).is_some(),
                "{address} is free"
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_address_is_ever_held_twice(steps in vec(step(), 1..200)) {
        let mut world = World {
            rack: Rack::new(),
            elapsed: 0,
            offers: BTreeMap::new(),
            beliefs: BTreeMap::new(),
        };
        world.take(Step::Pool(100, 104));
        for step in steps {
            world.take(step);
            // An address has one holder on record, so this also shows that no
            // two clients believe in the same one.
            for (client, (address, _)) in &world.beliefs {
                let holder = world.rack.leases.holder(*address, world.rack.now);
                prop_assert_eq!(holder, Some(mac(*client)));
            }
        }
    }
}
