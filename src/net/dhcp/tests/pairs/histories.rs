//! Random histories of partitions, crashes, lost disks and site edits that reach
//! the two racks at different times.

use super::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[derive(Debug, thiserror::Error)]
enum Violation {
    #[error("step {0}: {1} was refused: {2}")]
    Refused(usize, Ipv4Addr, Nak),
    #[error("step {0}: held twice: {1:?}")]
    HeldTwice(usize, Vec<Ipv4Addr>),
}

/// One random history. It returns how many leases a rack renewed outside its
/// half, or the first address that two clients believed in at once.
fn history(seed: u64, planted: bool) -> Result<usize, Violation> {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut pair, mut stood_in) = (Pair::new(!seed.is_multiple_of(3)), 0);
    let mut apart = false;
    for step in 0..400 {
        let (rack, client) = (random.random_range(0..2), random.random_range(0..9));
        let reach: &[usize] = [&[0][..], &[1], BOTH, &[1, 0]][random.random_range(0..4)];
        let (any, belief) = (ip(random.random_range(100..110)), pair.beliefs.get(&client));
        match (random.random_range(0..100), belief.map(|it| it.0)) {
            (0..18, None) | (0..3, _) => drop(pair.boot(client, reach)),
            (3..45, Some(own)) => {
                let outcomes = pair.request(client, &rebind(client, own), reach);
                for (rack, outcome) in reach.iter().zip(outcomes) {
                    let rack = &mut pair.racks[*rack];
                    let subnet = rack.admin().clone();
                    let half = subnet.part(&rack.view.rack);
                    match outcome {
                        Outcome::Acked { .. } if !half.is_some_and(|it| it.contains(own)) => {
                            stood_in += 1
                        }
                        Outcome::Nak { reason, .. } if subnet.racks.len() == 2 => {
                            return Err(Violation::Refused(step, own, reason));
                        }
                        _ => {}
                    }
                }
            }
            // It claims an address that it has no lease on. A rack alone believes that.
            (18..22, None) if pair.racks[0].admin().racks.len() == 2 => {
                pair.request(client, &rebind(client, any), reach);
            }
            (22..25, None) => drop(pair.request(client, &reboot(client, any), reach)),
            (45..47, Some(own)) => {
                pair.beliefs.remove(&client);
                let mut packet = [release, decline][usize::from(step % 4 == 0)](client, own);
                packet.to.set_ip(ADDRESSES[rack]);
                pair.racks[rack].silence(packet);
            }
            (47..57, _) if !apart => pair.sync(),
            (57..62, _) if !apart => pair.ask(rack),
            (62..68, _) => pair.take(rack),
            (68..70, _) => apart = !apart,
            (70..72, _) => pair.crash(rack),
            (72, _) if pair.latest.racks.len() == 2 && step % 2 == 0 => {
                pair.lose_disk(rack);
                if planted {
                    pair.found(rack);
                }
            }
            (73, _) => pair.latest.racks = vec![name(rack), name(1 - rack)],
            (74, _) => pair.latest.pool = pool(any.min(ip(103)), ip(random.random_range(105..110))),
            (75..79, _) => pair.hear(rack),
            (79..88, _) => pair.wait(random.random_range(0..4)),
            (88.., _) => pair.wait(random.random_range(0..25)),
            _ => {}
        }
        let held: BTreeSet<_> = pair.beliefs.values().map(|it| it.0).collect();
        if held.len() < pair.beliefs.len() {
            return Err(Violation::HeldTwice(
                step,
                pair.beliefs.values().map(|it| it.0).collect(),
            ));
        }
    }
    Ok(stood_in)
}

#[test]
fn no_address_is_held_twice_and_no_good_lease_is_refused() {
    let run = |seed| history(seed, false).unwrap_or_else(|fault| panic!("seed {seed}, {fault}"));
    let stood_in: usize = (0..300).map(run).sum();
    assert!(stood_in > 300, "only {stood_in} renewals were for a peer");
}

#[test]
fn the_histories_catch_a_rebuilt_rack_that_does_not_wait() {
    assert!((0..600).any(|seed| history(seed, true).is_err_and(|it| matches!(it, Violation::HeldTwice(..)))));
}

/// A random history in which nodes get addresses in and near the pool: from the region, which
/// reaches the racks at different times, or by a deployment at one rack's socket. It returns
/// how often a node got such an address.
fn history_with_nodes(seed: u64) -> usize {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut pair, mut given) = (Pair::new(true), BTreeMap::new());
    let (mut apart, mut served) = (false, 0);
    for step in 0..400 {
        let (rack, client) = (random.random_range(0..2), random.random_range(0..9));
        let reach: &[usize] = [&[0][..], &[1], BOTH, &[1, 0]][random.random_range(0..4)];
        let (any, belief) = (ip(random.random_range(100..110)), pair.beliefs.get(&client));
        match (random.random_range(0..100), belief.map(|it| it.0)) {
            (0..25, None) | (0..4, _) => {
                let got = pair.boot(client, reach);
                served += usize::from(got.is_some() && got.as_ref() == given.get(&client));
            }
            (4..45, Some(own)) => drop(pair.request(client, &rebind(client, own), reach)),
            (45..47, _) if !given.values().contains(&any) => {
                given.entry(client).or_insert(any);
            }
            (47, None) if !given.contains_key(&client) => {
                // A node in every pool gets another NIC, and the old one lives on elsewhere.
                let in_pool = |_: &u32, it: &mut Ipv4Addr| (ip(103)..=ip(105)).contains(it);
                let moved = given.extract_if(.., in_pool).next();
                given.extend(moved.map(|(_, ip)| (client, ip)));
            }
            (47, Some(own)) => {
                let rack = &mut pair.racks[rack];
                let is_new = rack.view.nodes.by_mac(mac(client)).is_none();
                if is_new && rack.view.owner_of(own).is_none() {
                    rack.declare_with(client, |node| node.held_ip = Some(own));
                }
            }
            (48..57, _) if !apart => pair.sync(),
            (57..62, _) if !apart => pair.ask(rack),
            (62..68, _) => pair.take(rack),
            (68..71, _) => apart = !apart,
            (71..73, _) => pair.crash(rack),
            (73..75, _) => {
                pair.latest.pool = pool(any.min(ip(103)), ip(random.random_range(105..110)))
            }
            (75..78, _) => {
                pair.hear(rack);
                let rack = &mut pair.racks[rack];
                rack.view.nodes = Default::default();
                given
                    .iter()
                    .for_each(|(it, ip)| rack.declare(*it, Some(*ip)));
            }
            (78..88, _) => pair.wait(random.random_range(0..4)),
            (88.., _) => pair.wait(random.random_range(0..40)),
            _ => {}
        }
        let held = pair.beliefs.values().map(|it| it.0);
        assert!(
            held.clone().all_unique(),
            "seed {seed}, step {step}: {:?}",
            pair.beliefs
        );
    }
    served
}

#[test]
fn no_address_is_held_twice_while_the_racks_differ_on_nodes_and_pools() {
    let served: usize = (0..300).map(history_with_nodes).sum();
    assert!(
        served > 300,
        "nodes got their addresses only {served} times"
    );
}
