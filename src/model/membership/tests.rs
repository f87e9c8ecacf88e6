//! Counts are filled evenly, and keep the nodes that they have.

use super::*;
use crate::{Cluster, Id, Mac, NodeSpec, Origin, State};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

fn selector(nodes: &[Node]) -> BTreeMap<Label, Option<Membership>> {
    let selector = nodes
        .iter()
        .map(|it| (it.name.clone(), it.membership.clone()));
    selector.collect()
}

fn machine(number: u8, random: &mut StdRng) -> Node {
    let spec = NodeSpec {
        role: Some(Name::fixed("server")),
        zone: format!("z{}", random.random_range(0..4)).parse().ok(),
        ..NodeSpec::new(Mac([2, 0, 0, 0, 0, number]))
    };
    let name = format!("n{}-{number}", random.random_range(0..10));
    let (name, site) = (name.parse().unwrap(), Site::default());
    Node::declared(Id::random(), name, spec, Origin::File, &site)
}

#[test]
fn counts_are_filled_evenly_and_stay_as_they_are() {
    for seed in 0..500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut site, mut wanted) = (Site::default(), 0);
        for name in &["a", "b", "c"][..random.random_range(1..4)] {
            let count = random.random_range(1..6);
            wanted += usize::from(count);
            let selector = MemberSelector {
                role: Some(Name::fixed("server")),
                count: Some(count),
                ..MemberSelector::default()
            };
            let cluster = Cluster {
                roles: [(Name::fixed("worker"), selector)].into(),
                ..Cluster::default()
            };
            site.clusters.insert(name.parse().unwrap(), cluster);
        }
        let mut nodes = Vec::new();
        for number in 0..20 {
            nodes.push(machine(number, random));
            let before = selector(&nodes);
            assert_eq!(assignment(&mut site, &mut nodes), [], "seed {seed}");
            let after = selector(&nodes);
            assert_eq!(
                after.values().flatten().count(),
                wanted.min(nodes.len()),
                "seed {seed}"
            );
            for node in nodes.iter().filter(|node| node.in_service()) {
                assert_eq!(before[&node.name], after[&node.name], "seed {seed}");
            }
            nodes.shuffle(random);
            assignment(&mut site, &mut nodes);
            assert_eq!(selector(&nodes), after, "seed {seed}");
            if seed % 2 == 0 && nodes[0].membership.is_some() {
                nodes[0].state = State::Deployed;
            }
        }
        // In a cluster that is down, no spare node would even out its zones.
        for members in site.members.values().filter(|_| seed % 2 == 1) {
            let held = |zone: &Option<Name>| members.iter().filter(|it| it.zone == *zone).count();
            let most = members.iter().map(|it| held(&it.zone)).max().unwrap();
            for spare in nodes.iter().filter(|node| node.membership.is_none()) {
                assert!(held(&spare.spec.zone) + 1 >= most, "seed {seed}");
            }
        }
    }
}
