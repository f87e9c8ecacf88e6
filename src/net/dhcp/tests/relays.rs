//! Where a reply goes, directly and through relays.

use super::*;

fn rack() -> Rack {
    let mut rack = Rack::new();
    rack.add_far_subnet();
    rack
}

#[test]
fn the_broadcast_flag_decides_how_a_new_client_is_reached() {
    let mut rack = rack();
    let to = Destination::Link {
        mac: mac(1),
        ip: ip(100),
    };
    assert_eq!(rack.send(discover(1)).sent().to, to);
    assert_eq!(
        rack.send(discover(1).at(10, [0x80])).sent().to,
        Destination::Broadcast
    );
}

#[test]
fn the_relay_chooses_the_subnet_and_gets_the_reply() {
    let mut rack = rack();
    for flags in [0, 0x80] {
        let offer = rack.send(discover(1).at(10, [flags]).through(far(1)));
        assert_eq!(offer.address(2), far(2));
        assert_eq!(offer.sent().to, routed(far(1), 67));
        assert_eq!(offer.option(54).unwrap(), RACK.octets());
        assert_eq!(offer.sent().bytes[10], flags);
        assert_eq!(offer.message().header.giaddr, Some(far(1)));
    }
    let nak = rack.send(reboot(1, ip(100)).through(far(1)));
    assert_eq!(nak.option(53), Some(vec![6]));
    assert_eq!(nak.sent().bytes[10], 0x80);
    let network = Ipv4Addr::new(198, 19, 7, 1);
    rack.ignores(
        discover(1).through(network),
        Outcome::UnknownRelay { network },
    );
}

#[test]
fn a_second_relays_address_is_not_offered() {
    let mut rack = rack();
    assert_eq!(rack.offer(discover(1).through(far(3))), far(1));
    rack.wait(31);
    let offers = [1, 2].map(|n| rack.offer(discover(n).through(far(1))));
    assert_eq!(offers, [far(2), far(4)]);
}

#[test]
fn link_selection_overrides_the_relays_address() {
    let mut rack = rack();
    let selecting = || discover(1).with(82, [5, 4, 198, 19, 0, 0]);
    let offer = rack.send(selecting().through(ip(2)));
    assert_eq!(offer.address(2), far(1));
    assert_eq!(offer.sent().to, routed(ip(2), 67));
    // Without a relay, it is only the client's word.
    assert_eq!(rack.offer(selecting()), ip(100));
}

#[test]
fn a_relay_may_stand_in_for_the_server() {
    let mut rack = rack();
    let packet = discover(1).with(82, [11, 4, 198, 19, 0, 1]).through(far(1));
    assert_eq!(
        rack.send(packet.clone()).option(54).unwrap(),
        far(1).octets()
    );
    assert_eq!(rack.ack(packet.selecting(far(2), far(1))), far(2));
}

#[test]
fn option_82_comes_back_byte_for_byte_and_last() {
    let packet = discover(1)
        .with(82, [200, 3, 0, 255])
        .with(55, [82, 1])
        .with(82, [7, 1, 0]);
    let offer = rack().send(packet.pxe(7).through(far(1)));
    let tail = [82, 4, 200, 3, 0, 255, 82, 3, 7, 1, 0, 255];
    assert!(offer.sent().bytes.ends_with(&tail), "{:?}", offer.sent());
}

#[test]
fn a_relayed_client_renews_and_releases_without_its_relay() {
    let mut rack = rack();
    let address = rack.lease(discover(1).through(far(1)));
    assert_eq!(rack.send(renew(1, address)).sent().to, routed(address, 68));
    rack.declare(1, Some(far(50)));
    let nak = rack.send(renew(1, address));
    assert_eq!(nak.option(53), Some(vec![6]));
    assert_eq!(nak.sent().to, routed(address, 68));
    rack.ignores(release(1, address), Outcome::Released { ip: address });
}

#[test]
fn a_pool_that_is_widened_after_lost_leases_waits_as_a_whole() {
    let mut rack = Rack::new();
    rack.add_far_subnet();
    let (name, lease) = (rack.view.rack.clone(), Duration::MAX);
    rack.view.handovers = rackd_model::Handover::of_rack(&rack.view.site, &name, rack.now, lease);
    let mut site = rack.view.site.clone();
    site.subnets.get_mut("far").unwrap().pool = pool(far(1), far(20));
    let wider = rackd_model::Handover::of_wider_pools(&rack.view, &site);
    assert_eq!(wider.len(), 1);
    rack.view.handovers.extend(wider);
    rack.view.site = site;
    let waits = Outcome::PoolExhausted(Shortage::Inherited);
    rack.ignores(discover(1).through(far(1)), waits);
}
