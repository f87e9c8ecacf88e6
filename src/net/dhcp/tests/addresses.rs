//! Pools, reservations and the life of a lease.

use super::*;

#[test]
fn machines_that_start_together_are_offered_different_addresses() {
    let mut rack = Rack::new();
    let offers: Vec<_> = (0..10).map(|n| rack.offer(discover(n))).collect();
    assert_eq!(offers, (100..110).map(ip).collect::<Vec<_>>());
    assert_eq!(rack.offer(discover(3)), ip(103));
    rack.ignores(discover(10), Outcome::PoolExhausted(Shortage::Full));
    assert_eq!(rack.nak(discover(10).selecting(ip(100), RACK)), Nak::Taken);
    assert!(rack.journal.is_empty());
    rack.wait(31);
    assert_eq!(rack.offer(discover(10)), ip(100));
}

#[test]
fn one_nic_has_one_lease_whatever_its_client_id() {
    let mut rack = Rack::new();
    let first = rack.lease(discover(1).with(61, "firmware"));
    let again = rack.send(discover(1).with(61, "the os"));
    assert_eq!(again.address(2), first);
    assert_eq!(again.option(61).unwrap(), b"the os");
    assert_eq!(rack.leases.holder(first, rack.now), Some(mac(1)));
    assert_eq!(rack.leases.address_of(mac(1), rack.now), Some(first));
    rack.wait(3600);
    assert_eq!(rack.leases.holder(first, rack.now), None);
}

#[test]
fn infiniband_is_known_by_its_client_id() {
    let mut rack = Rack::new();
    let port = |id| discover(0).at(1, [32, 0]).with(61, [0xff, id]);
    assert_eq!(rack.send(port(1)).sent().to, Destination::Broadcast);
    assert_eq!(
        [1, 2, 1].map(|id| rack.lease(port(id))),
        [100, 101, 100].map(ip)
    );
    assert_eq!(rack.leases.list(rack.now)[1].client.to_string(), "id:ff02");
}

#[test]
fn a_renewal_by_unicast_extends_the_lease_and_never_shortens_it() {
    let mut rack = Rack::new();
    let address = rack.lease(discover(1));
    rack.wait(1800);
    let renewed = rack.send(renew(1, address));
    assert_eq!(renewed.sent().to, routed(address, 68));
    assert_eq!(renewed.report.outcome.to_string(), "renewed 198.18.0.100");
    assert_eq!(renewed.writes.len(), 1);
    rack.admin().lease = Span::seconds(60);
    assert_eq!(
        rack.send(renew(1, address)).option(51),
        Some(vec![0, 0, 0, 60])
    );
    rack.wait(3599);
    rack.restart();
    assert_eq!(rack.leases.holder(address, rack.now), Some(mac(1)));
}

#[test]
fn a_machine_gets_its_previous_address_while_others_are_left() {
    let mut rack = Rack::new();
    let address = rack.lease(discover(1));
    rack.ignores(release(2, address), Outcome::NoRecord { ip: address });
    rack.ignores(release(1, address), Outcome::Released { ip: address });
    assert_eq!(rack.leases.list(rack.now), []);
    rack.restart();
    for other in 2..11 {
        assert_ne!(
            rack.lease(discover(other).with(50, address.octets())),
            address
        );
    }
    assert_eq!(rack.offer(discover(1)), address);
    rack.wait(31);
    assert_eq!(rack.lease(discover(11)), address);
}

#[test]
fn a_declined_address_rests_across_a_restart() {
    let mut rack = Rack::new();
    rack.admin().pool = pool(ip(100), ip(100));
    rack.lease(discover(1));
    rack.ignores(decline(2, ip(100)), Outcome::NoRecord { ip: ip(100) });
    rack.ignores(decline(1, ip(100)), Outcome::Declined { ip: ip(100) });
    rack.restart();
    rack.ignores(discover(1), Outcome::PoolExhausted(Shortage::Full));
    rack.wait(3600);
    assert_eq!(rack.lease(discover(1)), ip(100));
}

#[test]
fn a_rebooting_client_is_confirmed_corrected_or_left_to_its_server() {
    let mut rack = Rack::new();
    let address = rack.lease(discover(1));
    assert_eq!(rack.ack(reboot(1, address)), address);
    assert_eq!(rack.nak(reboot(1, far(5))), Nak::WrongNetwork);
    assert_eq!(rack.nak(reboot(1, ip(105))), Nak::NotItsLease);
    assert_eq!(rack.nak(renew(1, ip(105))), Nak::NotItsLease);
    assert_eq!(rack.nak(reboot(2, address)), Nak::Taken);
    assert_eq!(
        rack.send(reboot(2, far(5))).sent().to,
        Destination::Broadcast
    );
    rack.ignores(reboot(2, ip(105)), Outcome::NoRecord { ip: ip(105) });
}

#[test]
fn a_rack_that_lost_its_leases_learns_them_from_renewals() {
    let mut rack = Rack::new();
    assert_eq!(rack.ack(renew(1, ip(100))), ip(100));
    assert_eq!(rack.nak(renew(2, ip(50))), Nak::NotInPool);
    assert_eq!(rack.offer(discover(2)), ip(101));
}

#[test]
fn choosing_another_server_frees_the_offer() {
    let mut rack = Rack::new();
    let offered = rack.offer(discover(1));
    let chosen = rack.silence(discover(1).selecting(ip(77), ip(2)));
    assert_eq!(chosen, Outcome::ChoseOther { server: ip(2) });
    assert_eq!(rack.offer(discover(2)), offered);
}

#[test]
fn inform_gets_settings_and_no_lease() {
    let mut rack = Rack::new();
    let answer = rack.send(Packet::new(8, 1).sent_from(ip(50)));
    assert_eq!(answer.sent().to, routed(ip(50), 68));
    assert_eq!(answer.message().header.yiaddr, None);
    assert_eq!(answer.option(1), Some(vec![255, 255, 0, 0]));
    assert_eq!(answer.option(51), None);
    assert_eq!(answer.writes, []);
    rack.silence(Packet::new(8, 1).sent_from(far(50)));
}

#[test]
fn the_pool_skips_what_is_not_its_to_give() {
    let mut rack = Rack::new();
    rack.admin().cidr = "198.18.0.0/29".parse().unwrap();
    rack.admin().pool = pool(ip(0), ip(7));
    rack.admin().gateway = Some(ip(2));
    rack.admin().dns = vec![ip(3)];
    rack.declare(9, Some(ip(4)));
    assert_eq!([1, 2].map(|n| rack.lease(discover(n))), [ip(5), ip(6)]);
    rack.ignores(discover(3), Outcome::PoolExhausted(Shortage::Full));
    let subnet = rack.admin().clone();
    let usage = crate::dhcp::Usage::new(rack.leases.taken(rack.now), &rack.view);
    let usage = usage.of(&subnet, &[RACK]).unwrap();
    assert_eq!(
        (usage.size, usage.leased, usage.reserved, usage.free),
        (8, 2, 6, 0)
    );

    rack.declare(9, Some(ip(2)));
    rack.ignores(discover(9), Outcome::FixedUnusable { ip: ip(2) });
    assert_eq!(rack.lease(discover(3)), ip(4));
}

#[test]
fn a_reservation_waits_until_the_last_holder_has_moved() {
    let mut rack = Rack::new();
    let address = rack.lease(discover(1));
    rack.declare(2, Some(address));
    let Outcome::FixedLeased { holder, .. } = rack.silence(discover(2)) else {
        panic!()
    };
    assert_eq!(holder.mac(), Some(mac(1)));
    assert_eq!(
        rack.nak(renew(1, address)),
        Nak::Reserved("n2".parse().unwrap())
    );
    // The NAK may have been lost.
    rack.silence(discover(2));
    assert_ne!(rack.lease(discover(1)), address);
    assert_eq!(rack.lease(discover(2)), address);
}

#[test]
fn two_nodes_can_swap_addresses() {
    let mut rack = Rack::new();
    for (client, host) in [(1, 11), (2, 12)] {
        rack.declare(client, Some(ip(host)));
        assert_eq!(rack.lease(discover(client)), ip(host));
    }
    rack.declare(1, Some(ip(12)));
    rack.declare(2, Some(ip(11)));
    rack.silence(discover(1));
    assert_eq!([2, 1].map(|n| rack.lease(discover(n))), [ip(11), ip(12)]);
}

#[test]
fn a_node_moves_to_its_new_address_and_frees_the_old() {
    let mut rack = Rack::new();
    let old = rack.lease(discover(1));
    rack.declare_with(1, |node| node.held_ip = Some(ip(11)));
    assert_eq!(rack.nak(renew(1, old)), Nak::HasFixed(ip(11)));
    assert_eq!(rack.lease(discover(1)), ip(11));
    assert_eq!(rack.leases.holder(old, rack.now), None);
    rack.silence(decline(1, ip(11)));
    assert!(matches!(
        rack.silence(discover(1)),
        Outcome::FixedDeclined { .. }
    ));
    rack.wait(60);
    assert_eq!(rack.lease(discover(1)), ip(11));
}

#[test]
fn firmware_takes_the_address_from_a_sibling_nic_and_an_os_does_not() {
    let mut rack = Rack::new();
    rack.declare_with(1, |node| {
        (node.spec.ip, node.seen_macs) = (Some(ip(11)), vec![mac(2), mac(3)])
    });
    assert_eq!(rack.offer(discover(2)), ip(11));
    assert_eq!(rack.lease(discover(3)), ip(100));
    assert_eq!(rack.lease(discover(2)), ip(11));
    assert_eq!(rack.lease(discover(1)), ip(101));
    assert_eq!(rack.lease(discover(1).pxe(7)), ip(11));
    assert_eq!(rack.nak(renew(2, ip(11))), Nak::Taken);
}

#[test]
fn a_boot_nic_on_the_wrong_subnet_gets_no_address() {
    let mut rack = Rack::new();
    rack.add_far_subnet();
    rack.declare_with(1, |node| {
        (node.spec.ip, node.seen_macs) = (Some(far(50)), vec![mac(2)])
    });
    rack.ignores(discover(1), Outcome::WrongSubnet { ip: far(50) });
    assert_eq!(rack.lease(discover(2)), ip(100));
}

#[test]
fn each_silence_has_its_own_reason() {
    let mut rack = Rack::new();
    rack.declare_with(2, |node| node.state = State::Rejected);
    rack.ignores(discover(2), Outcome::IgnoredRejected);
    rack.admin().pool = None;
    rack.ignores(discover(1), Outcome::PoolExhausted(Shortage::NoPool));
    rack.admin().unknown = Unknown::Ignore;
    assert_eq!(
        rack.send(discover(1).pxe(7)).report.to_string(),
        "52:54:00:00:00:01 (uefi-amd64 PXE firmware) on admin: ignored: the subnet ignores unknown machines"
    );
    rack.ignores(reboot(1, far(1)), Outcome::IgnoredUnknown);
    rack.admin().dhcp = DhcpMode::Off;
    rack.ignores(discover(1), Outcome::DhcpOff);
    rack.admin().racks = vec![Name::fixed("dc1")];
    rack.ignores(discover(1), Outcome::NoSubnet);
}

#[test]
fn a_link_with_two_subnets_uses_both() {
    let mut rack = Rack::new();
    rack.admin().pool = pool(ip(100), ip(100));
    rack.add_far_subnet();
    rack.addresses.push("198.19.0.1/24".parse().unwrap());
    rack.declare(3, Some(far(50)));
    assert_eq!(
        [1, 2, 3].map(|n| rack.lease(discover(n))),
        [ip(100), far(2), far(50)]
    );
    let offer = rack.send(discover(2));
    assert_eq!(offer.address(2), far(2));
    assert_eq!(*offer.sent().from.ip(), far(1));
}

#[test]
fn a_clock_that_was_behind_at_start_keeps_no_lease_for_ever() {
    let mut rack = Rack::new();
    rack.lease(discover(1));
    let true_time = std::mem::replace(&mut rack.now, Time(0));
    rack.restart();
    rack.leases.clock_stepped(true_time.0.cast_signed());
    assert_eq!(
        rack.leases.list(true_time)[0].expires,
        true_time + Duration::from_secs(3600)
    );
}
