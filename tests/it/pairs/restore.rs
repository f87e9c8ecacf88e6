//! A restored region, and two racks that know different things.

use super::{
    Pair,
    nodes::{attempt, claim, finish, script_from, with_disk_image},
};
use crate::harness::{mac, wait_until};
use rackd_model::State;
use rackd_protocol::api::{NodeView, RackStatus};

/// Returns the state that node `n` is left in.
fn install(pair: &Pair, rack: usize) -> State {
    let mut client = pair.client(mac(1));
    script_from(&mut client, rack);
    client.enlist();
    pair.wait_for_state("n", State::Ready);
    pair.ctl().ok("node deploy n --yes");
    let attempt = attempt(&client);
    claim(&mut client, rack, attempt).ok();
    finish(&client, attempt);
    let empty = |status: &RackStatus| status.backlog == 0;
    let daemon = pair.daemon(rack);
    daemon.wait_for_rack("an empty outbox", empty).unwrap();
    let state = pair.node("n").state;
    assert!(state.is_in_service(), "{state}");
    state
}

/// A change returns once the rack has the restored replica, and so has told what it knew.
fn bring_back(pair: &Pair, rack: usize) {
    pair.daemon(rack).start().unwrap();
    pair.daemon(rack).wait_until_linked().unwrap();
    pair.ctl().with_input("secret set word", "x").expect(0);
}

#[test]
fn a_rack_that_was_away_before_the_backup_releases_nothing_that_its_peer_installed() {
    let pair = with_disk_image();
    pair.kill(0);
    let state = install(&pair, 1);
    pair.ctl().ok("backup region.backup --unencrypted");
    pair.kill(1);
    pair.restore("region.backup");
    bring_back(&pair, 0);
    let node = pair.node("n");
    assert_eq!((node.state, node.rack.unwrap().as_str()), (state, "dc1"));
}

#[test]
fn the_peer_fills_in_for_a_rack_that_was_lost_with_the_region() {
    let pair = with_disk_image();
    pair.ctl().ok("backup region.backup --unencrypted");
    let state = install(&pair, 0);
    // This returns once the peer has all that came before.
    pair.ctl().with_input("secret set word", "x").expect(0);
    wait_until("the peer to hear of it", || {
        let node: NodeView = pair.ctl_of(&pair.second).json("node show n");
        node.state == state
    });
    pair.kill(0);
    pair.kill(1);
    pair.restore("region.backup");
    assert_eq!(pair.node("n").state, State::Declared);
    bring_back(&pair, 1);
    let node = pair.node("n");
    assert_eq!((node.state, node.rack.unwrap().as_str()), (state, "dc0"));
}
