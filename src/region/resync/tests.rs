//! What a restored region takes back from a rack, and what it refuses.

use super::*;
use crate::store::Store;
use rackd_model::{BootMode, Covers, Grant, ImageChoice, Profile, Task, Time};
use rackd_protocol::link::rack::Position;

fn node(number: u8, rack: &'static str) -> Node {
    let on_rack = |spec: &mut NodeSpec| spec.rack = Some(Name::fixed(rack));
    let mut node = crate::test_node(&format!("n{number}"), number.into(), on_rack);
    node.origin = Origin::Commands;
    node
}

fn running(mut node: Node, boot: BootMode, on_disk: bool) -> Node {
    let profile = Profile {
        boot: Some(boot),
        ..Profile::new(ImageChoice::One(Name::fixed("live")))
    };
    let made = Deployment::new(Id::random(), Time(0), Name::fixed("p"), profile, Vec::new());
    node.state = State::Deployed;
    node.deployment = Some(Box::new(Deployment { on_disk, ..made }));
    node
}

/// The region's nodes, by name, after rack dc0 has told of `theirs`.
fn after(ours: &[Node], theirs: Vec<Node>) -> Vec<Node> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let have = Position {
        epoch: Id::random(),
        revision: 9,
    };
    let resync = |tx: &mut Tx<'_>| {
        tx.put_nodes(ours)?;
        // Twice, as when the link breaks in between.
        for nodes in [theirs.clone(), theirs] {
            let resync = Resync {
                displaced: Vec::new(),
                revoked: Vec::new(),
                have,
                nodes,
            };
            receive(tx, &Name::fixed("dc0"), resync)?;
        }
        let nodes = tx.node_page(&Default::default(), &Default::default())?;
        Ok::<_, api::Error>(nodes.items)
    };
    store.transact("rack dc0", Time::now(), resync).unwrap().0
}

#[test]
fn a_rack_gains_no_grant_no_secret_and_no_other_racks_node() {
    let ours = [node(1, "dc0"), node(2, "dc1")];
    let mut granted = running(ours[0].clone(), BootMode::Once, false);
    let (rack, life) = (Name::fixed("dc0"), std::time::Duration::ZERO);
    let grant = Grant::new(rack, Time::now(), life, Task::Installer, Covers::Any);
    (granted.state, granted.grant) = (State::Deploying, Some(Box::new(grant)));
    let stolen = running(node(2, "dc0"), BootMode::Once, true);
    let mut greedy = Node {
        state: State::Ready,
        ..node(3, "dc0")
    };
    let power = serde_json::json!({
        "driver": "webhook", "address": "http://pdu", "token": { "secret": "root" }
    });
    greedy.spec.power = serde_json::from_value(power).unwrap();

    let nodes = after(&ours, vec![granted, stolen, greedy]);
    assert_eq!((nodes[0].state, &nodes[0].grant), (State::Failed, &None));
    assert_eq!(nodes[1], ours[1]);
    assert_eq!(nodes[2].name.as_str(), "n3");
    assert_eq!(&nodes[2].spec.power, &None);
}

#[test]
fn an_unknown_system_on_disk_is_protected_and_a_release_is_followed() {
    let ours = [
        node(1, "dc0"),
        node(2, "dc0"),
        running(node(3, "dc0"), BootMode::Once, true),
    ];
    let mut released = ours[2].clone();
    released.release(None).unwrap();
    let theirs = vec![
        running(ours[0].clone(), BootMode::Once, true),
        running(ours[1].clone(), BootMode::Always, false),
        released.clone(),
    ];
    let nodes = after(&ours, theirs);
    assert!(nodes[0].state == State::Deployed && nodes[0].is_protected());
    assert_eq!(nodes[1].state, State::Failed);
    assert_eq!(&nodes[1].deployment, &None);
    assert_eq!(nodes[2], released);
}

#[test]
fn an_order_that_comes_after_its_own_resync_is_no_conflict() {
    use rackd_model::{Fact, FactKind, Order, RackDecision};
    let resynced = running(node(1, "dc0"), BootMode::Always, false);
    let order = Order {
        deployment: *resynced.deployment.clone().unwrap(),
        grant: None,
        name: resynced.name.clone(),
        spec: resynced.spec.clone(),
        conflicts: Vec::new(),
        owner: None,
    };
    let fact = Fact {
        at: Time(0),
        node: resynced.id,
        mac: Some(resynced.spec.mac),
        what: FactKind::Decided {
            user: "ops".to_owned(),
            decision: RackDecision::Deploy(Box::new(order)),
        },
    };
    let after = fact.apply(Some(&resynced), &Name::fixed("dc0"));
    assert_eq!(after, Some(resynced));
}
