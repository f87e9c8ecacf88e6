//! Made-up MACs stay within bounds, and never crowd out a node.

use super::*;
use crate::dhcp::leases::MAX_UNKNOWN_OFFERS;

#[test]
fn a_node_takes_an_address_that_was_only_offered_to_an_unknown_machine() {
    let mut rack = Rack::new();
    (10..30).for_each(|n| drop(rack.send(discover(n))));
    rack.declare(1, None);
    assert_eq!(rack.lease(discover(1)), ip(100));
    assert_eq!(rack.nak(discover(10).selecting(ip(100), RACK)), Nak::Taken);
}

#[test]
fn a_node_takes_an_address_that_only_an_unknown_machine_declined() {
    let mut rack = Rack::new();
    for n in 10..20 {
        let address = rack.lease(discover(n));
        rack.silence(decline(n, address));
    }
    rack.declare(1, None);
    rack.declare(2, Some(ip(105)));
    assert_eq!([1, 2].map(|n| rack.lease(discover(n))), [ip(100), ip(105)]);
}

#[test]
fn unknown_machines_leave_an_address_for_each_node_that_has_none() {
    let mut rack = Rack::new();
    rack.declare(1, None);
    rack.declare(2, None);
    rack.declare(3, Some(ip(109)));
    for n in 10..17 {
        rack.lease(discover(n));
    }
    rack.ignores(discover(17), Outcome::PoolExhausted(Shortage::KeptForNodes));
    assert_eq!(
        rack.nak(renew(17, ip(108))),
        Nak::Short(Shortage::KeptForNodes)
    );
    assert_eq!(
        [1, 2, 3].map(|n| rack.lease(discover(n))),
        [107, 108, 109].map(ip)
    );
}

#[test]
fn nodes_that_may_be_elsewhere_leave_half_the_pool_open() {
    let mut rack = Rack::new();
    rack.add_far_subnet();
    (100..150).for_each(|n| rack.declare(n, None));
    let served = (0..10).filter(|n| rack.send(discover(*n)).reply.is_some());
    assert_eq!(served.count(), 5);
}

#[test]
fn offers_to_unknown_machines_are_bounded_and_push_out_no_nodes() {
    let mut rack = Rack::new();
    rack.admin().pool = pool(ip(2), ip(65_000));
    rack.declare(0, None);
    let own = rack.offer(discover(0));
    let flood = 1..MAX_UNKNOWN_OFFERS as u32 + 500;
    let highest = flood.map(|n| rack.offer(discover(n))).max();
    assert_eq!(highest, Some(ip(3 + MAX_UNKNOWN_OFFERS as u16)));
    assert_eq!(rack.leases.offered_to(&Client::Mac(mac(0))), Some(own));
}

#[test]
fn a_search_looks_at_each_reservation_once() {
    let mut leases = Leases::default();
    let (range, now) = (pool(ip(0), ip(20_099)).unwrap(), Time(5000));
    let looks = std::cell::Cell::new(0);
    let allowed = |address| {
        looks.set(looks.get() + 1);
        address >= ip(20_000)
    };
    for n in 0..100 {
        let free = leases.find_free(range, now, allowed).unwrap();
        leases.offer(free, &Client::Mac(mac(n)), true, now);
    }
    assert_eq!(looks.replace(0), 20_100);
    for _ in 0..100 {
        assert_eq!(leases.find_free(range, now, allowed), None);
    }
    assert_eq!(looks.get(), 20_000);
    assert_eq!(leases.find_free(range, Time(6000), |_| true), Some(ip(0)));
}
