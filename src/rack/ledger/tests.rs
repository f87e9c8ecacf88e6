//! Runs the real ledger against a region reduced to its rule: apply each fact
//! once, in order, beside whatever operators do.

use super::*;
use proptest::prelude::*;
use rackd_model::*;
use rackd_protocol::link::rack::{Catalog, Position};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
enum Move {
    /// The rack sees something happen to one of a few nodes.
    See(u8, u8),
    /// An operator gives a command at the region.
    Command(u8, u8),
    Flush,
    Send,
    Receive,
    Crash,
}

#[derive(Default)]
struct Region {
    nodes: BTreeMap<Id, Node>,
    applied: u64,
}

fn rack() -> Name {
    Name::fixed("dc0")
}

fn happening(node: Option<&Node>, number: u8, kind: u8) -> FactKind {
    let mac = Mac([2, 0, 0, 0, 0, number]);
    let deployment = node
        .and_then(|node| node.deployment.as_ref())
        .map_or(Id([0; 16]), |deployment| deployment.id);
    let boot = Boot::new(Id::random(), mac, Arch::Amd64, Time(0));
    let inventory = r#"{"arch": "amd64", "firmware": "bios", "secure_boot": false, "memory_bytes": 1, "disks": [], "nics": [],
        "cpu": {"model": "", "sockets": 1, "cores": 1, "threads": 1}, "system": {}}"#;
    match kind {
        0 => FactKind::Enlisted {
            mac,
            ip: [10, 0, 0, number].into(),
            inventory: serde_json::from_str(inventory).unwrap(),
            grant: None,
        },
        1 => FactKind::Booted { deployment, boot },
        2 => FactKind::Showed {
            deployment,
            evidence: Evidence::Report,
            ip: [10, 0, 0, number].into(),
        },
        3 => FactKind::Addressed {
            deployment,
            ip: [10, 0, 0, number].into(),
        },
        _ => FactKind::Failed {
            job: deployment,
            cause: "stalled".to_owned(),
        },
    }
}

fn command(node: &mut Node, kind: u8) {
    let (before, name) = (node.clone(), Name::fixed("live"));
    let profile = Profile {
        boot: Some(BootMode::Always),
        ..Profile::new(ImageChoice::One(name.clone()))
    };
    let outcome = match kind {
        0 => node.reject(),
        1 => node.abort(),
        2 => node.release(None),
        _ => {
            node.accept();
            let deployment = Deployment::new(Id::random(), Time(0), name, profile, Vec::new());
            node.deploy(deployment, None)
        }
    };
    assert!(
        outcome.is_ok() || *node == before,
        "a refused command changed the node"
    );
}

async fn play(ledger: &mut Arc<Ledger>, region: &mut Region, folder: &Path, step: Move) {
    let seen = |ledger: &Ledger| -> BTreeMap<Id, Node> {
        let nodes = &ledger.view().nodes;
        nodes.iter().map(|it| (it.id, Node::clone(it))).collect()
    };
    match step {
        Move::See(number, kind) => {
            let id = Id([number; 16]);
            ledger.note(id, happening(seen(ledger).get(&id), number, kind));
        }
        Move::Command(number, kind) => region
            .nodes
            .get_mut(&Id([number; 16]))
            .into_iter()
            .for_each(|node| command(node, kind)),
        Move::Flush => assert!(ledger.flush().await),
        // From the start each time, as after a lost acknowledgement.
        Move::Send => {
            for (sequence, fact) in ledger.batch(0).await.unwrap().facts {
                if sequence > region.applied {
                    let after = fact.apply(region.nodes.get(&fact.node), &rack());
                    region.nodes.extend(after.map(|node| (node.id, node)));
                    region.applied = sequence;
                }
            }
        }
        Move::Receive => {
            let update = Update {
                position: Position {
                    epoch: Id([0; 16]),
                    revision: 1,
                },
                whole: false,
                applied: region.applied,
                catalog: Some(Catalog::default()),
                removed: Vec::new(),
                nodes: region.nodes.values().cloned().collect(),
                secrets: BTreeMap::new(),
            };
            ledger.apply(update, |_| true, |_, _| {}).await.unwrap();
        }
        Move::Crash => {
            let all_written = ledger.outbox.lock().unwritten.is_empty();
            let acknowledged = all_written.then(|| seen(ledger));
            *ledger = Arc::new(Ledger::open(folder, &rack()).unwrap());
            assert!(
                acknowledged.is_none_or(|before| before == seen(ledger)),
                "a crash lost what was acknowledged"
            );
        }
    }
    for node in seen(ledger).values().chain(region.nodes.values()) {
        assert_eq!(
            node.deployment.is_some(),
            matches!(node.state, State::Deploying | State::Deployed)
        );
        assert_eq!(node.cause.is_some(), node.state == State::Failed);
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let one = prop_oneof![
        6 => (1..4_u8, 0..5_u8).prop_map(|(node, kind)| Move::See(node, kind)),
        3 => (1..4_u8, 0..6_u8).prop_map(|(node, kind)| Move::Command(node, kind)),
        3 => Just(Move::Flush),
        3 => Just(Move::Send),
        3 => Just(Move::Receive),
        1 => Just(Move::Crash),
    ];
    prop::collection::vec(one, 0..120)
}

proptest! {
    #![proptest_config(rackd_testing::seeded(40))]

    #[test]
    fn rack_and_region_agree_in_the_end(moves in moves()) {
        let folder = tempfile::tempdir().unwrap();
        let (mut ledger, mut region) = (Arc::new(Ledger::open(folder.path(), &rack()).unwrap()), Region::default());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for step in moves.into_iter().chain([Move::Flush, Move::Send, Move::Receive]) {
            runtime.block_on(play(&mut ledger, &mut region, folder.path(), step));
        }
        prop_assert_eq!((ledger.backlog(), ledger.view().nodes.len()), (0, region.nodes.len()));
        for node in region.nodes.values() {
            prop_assert_eq!(ledger.view().nodes.get(node.id).map(|node| Node::clone(node)), Some(node.clone()));
        }
    }
}
