//! The triangle of `config/triangle.toml`, through `rackctl lab`.

use crate::harness::{Lab, Rackctl, assert_contains, source_tree, wait_until};
use rackd_protocol::api::{Link, Status};
use serde_json::Value;
use std::fs;

const DIRECT: &str = "https://198.18.1.1:7443";
const THROUGH_DC1: &str = "https://198.18.2.1:7443";

/// Builds the example up to the line that begins with `end`.
fn triangle(end: &str) -> Lab {
    let (lab, config) = (Lab::new(), source_tree().join("config"));
    let text = fs::read_to_string(config.join("triangle.toml")).unwrap();
    let site = config.join("triangle-site.toml");
    let text =
        text[..text.find(end).unwrap()].replace("triangle-site.toml", site.to_str().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), text).unwrap();
    lab.run(&format!("up {}", file.path().display())).expect(0);
    lab
}

fn at_rack(lab: &Lab, rack: &str) -> Rackctl {
    let mut ctl = lab.ctl();
    ctl.ctl.socket = lab.dir.join(format!("rack-{rack}/rackd.sock"));
    ctl
}

fn uses(rack: &Rackctl, url: &str) -> bool {
    let status = rack.json::<Status>("status").rack.unwrap();
    status.link == Link::Up && status.link_url.as_deref() == Some(url)
}

fn states(lab: &Lab) -> Vec<String> {
    let report: Value = lab.run("status --json").expect(0).json();
    let links = report["links"].as_array().unwrap().iter();
    let state = |link: &Value| format!("{} {}", link["name"], link["state"]).replace('"', "");
    links.map(state).collect()
}

#[test]
fn a_rack_goes_round_a_cut_link() {
    let lab = triangle("[machine.");
    let dc0 = at_rack(&lab, "dc0");
    assert!(uses(&dc0, DIRECT));
    let refusal = lab.run("cut office-dc0 other").expect(1).stderr;
    assert_contains(&refusal, "use one of dc0-dc1, office-dc0, office-dc1");
    assert_eq!(
        states(&lab),
        ["dc0-dc1 up", "office-dc0 up", "office-dc1 up"]
    );

    lab.run("cut office-dc0").expect(0);
    assert_eq!(states(&lab)[1], "office-dc0 cut");
    lab.ctl()
        .ok("enlist add --mac 52:54:00:00:00:09 --name late --ip 198.19.0.19");
    wait_until("the order to arrive through dc1", || {
        dc0.run("node show late").code == 0 && uses(&dc0, THROUGH_DC1)
    });
    lab.run("mend office-dc0").expect(0);
    assert_eq!(states(&lab)[1], "office-dc0 up");
    lab.down();
}

mod long {
    use super::*;
    use crate::harness::{Scratch, VM_TIMEOUT, wait_within};
    use rackd_model::State;
    use rackd_protocol::api::NodeView;

    #[test]
    fn a_vm_is_deployed_at_a_rack_whose_links_are_all_cut() {
        let turn = Scratch::new();
        turn.take_turn();
        let lab = triangle("[machine.dc1-1]");
        let dc0 = at_rack(&lab, "dc0");
        let node = |ctl: &Rackctl| ctl.json::<NodeView>("node show dc0-1");
        assert_eq!(node(&lab.ctl()).inventory.unwrap().nics.len(), 6);

        lab.run("cut office-dc0 dc0-dc1").expect(0);
        dc0.ok("node deploy dc0-1 --yes");
        wait_within(VM_TIMEOUT, "the OS to report to its rack", || {
            let state = node(&dc0).state;
            assert_ne!(state, State::Failed, "{}", dc0.run("why dc0-1").stdout);
            (state == State::Deployed).then_some(())
        });
        assert_eq!(node(&lab.ctl()).state, State::Ready);

        lab.run("mend dc0-dc1").expect(0);
        wait_until("the region to hear of it", || {
            node(&lab.ctl()).state == State::Deployed && uses(&dc0, THROUGH_DC1)
        });
        lab.run("mend office-dc0").expect(0);
        wait_until("the rack to go back to its own link", || uses(&dc0, DIRECT));
        lab.down();
    }
}
