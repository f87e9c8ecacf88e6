use super::*;
use crate::{Fact, FactKind, Mac, Origin, State, Time};
use serde_json::{Value, from_value, json};

fn view(power: Value) -> View {
    let mut view = View::new(Name::fixed("dc0"));
    let role = from_value(json!({ "power": power })).unwrap();
    view.site.roles.insert(Name::fixed("metal"), role);
    view
}

fn shared() -> View {
    view(json!({ "driver": "redfish", "user": "admin", "password": { "secret": "bmc" } }))
}

fn step(node: &Node, what: FactKind) -> Node {
    let fact = Fact::about(node, Time(0), what);
    fact.apply(Some(node), &Name::fixed("dc0")).unwrap()
}

fn report(node: &Node, bmc: &str) -> Node {
    let found = json!({
        "arch": "amd64", "firmware": "uefi", "secure_boot": false, "memory_bytes": 0,
        "cpu": { "model": "", "sockets": 1, "cores": 1, "threads": 1 }, "system": {},
        "disks": [], "nics": [], "bmc": { "ip": bmc.parse::<Ipv4Addr>().ok(), "dhcp": false },
    });
    let what = FactKind::Enlisted {
        mac: node.spec.mac,
        ip: Ipv4Addr::new(10, 0, 0, 9),
        inventory: from_value(found).unwrap(),
        grant: None,
    };
    step(node, what)
}

fn declared(number: u8) -> Node {
    let mut spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, number]));
    spec.role = Some(Name::fixed("metal"));
    let name = format!("n{number}").parse().unwrap();
    Node::declared(Id::random(), name, spec, Origin::File, &Site::default())
}

fn address(view: &View, node: &Node) -> String {
    match view.control_of(node) {
        Ok(Control::Redfish { server, .. }) => server.address.to_string(),
        Ok(other) => panic!("{other:?}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_address_that_was_accepted_changes_only_by_an_operators_word() {
    let (view, mut node) = (shared(), declared(1));
    assert_eq!(view.control_of(&node), Err(NoControl::Unreported));
    node.state = State::New;
    let shown = report(&node, "10.9.0.1");
    node = report(&shown, "10.9.0.2");
    assert_ne!(shown.version(), node.version());
    assert_eq!(view.control_of(&node), Err(NoControl::NotAccepted));
    node.accept();
    assert_eq!(address(&view, &node), "https://10.9.0.2");
    node = report(&node, "none");
    assert_eq!(address(&view, &node), "https://10.9.0.2");
    node = report(&report(&node, "10.9.0.3"), "none");
    assert!(
        address(&view, &node).contains("was at 10.9.0.2, and its machine now reports 10.9.0.3")
    );
    node.accept_bmc();
    assert_eq!(address(&view, &node), "https://10.9.0.3");
}

#[test]
fn a_machine_cannot_name_the_rack_itself_or_the_internet() {
    let view = shared();
    for ip in [
        "127.0.0.1",
        "169.254.0.9",
        "0.1.2.3",
        "224.0.0.1",
        "255.255.255.255",
    ] {
        let mut node = report(&declared(1), ip);
        node.accept_bmc();
        assert!(address(&view, &node).contains("no BMC can have"), "{ip}");
    }
    let mut node = report(&declared(1), "203.0.113.9");
    assert!(address(&view, &node).contains("not a private address"));
    node.accept_bmc();
    assert_eq!(address(&view, &node), "https://203.0.113.9");
}

#[test]
fn no_two_nodes_get_one_bmc_and_a_written_address_wins() {
    let (mut view, mut first) = (shared(), report(&declared(1), "10.9.0.1"));
    let mut second = report(&declared(2), "10.9.0.1");
    second.state = State::New;
    view.nodes.insert(first.clone());
    view.nodes.insert(second.clone());
    assert!(address(&view, &first).contains("also an address of n2"));
    first.accept_bmc();
    assert_eq!(address(&view, &first), "https://10.9.0.1");
    second.accept();
    view.nodes.insert(second.clone());
    assert!(address(&view, &first).contains("also an address of n2"));
    first.spec.power = from_value(json!({ "address": "https://10.9.0.1/redfish/v1" })).unwrap();
    view.nodes.insert(first.clone());
    assert_eq!(address(&view, &first), "https://10.9.0.1");
    assert!(address(&view, &second).contains("also an address of n1"));
    view.nodes.remove(first.id);
    assert_eq!(address(&view, &second), "https://10.9.0.1");
}

#[test]
fn only_the_latest_password_can_be_made_and_a_failure_keeps_the_old() {
    let view = view(json!({ "driver": "ipmi", "make_user": true }));
    let mut node = report(&declared(1), "10.9.0.1");
    let [lost, kept, refused] = [1, 2, 3].map(|it| Id([it; 16]));
    let give = |node: &Node, id| {
        let password = BmcUser::new_password();
        assert_eq!(password.expose().len(), 16);
        step(node, FactKind::BmcPassword { id, password })
    };
    let settle = |node: &Node, id, failure: Option<&str>| {
        let failure = failure.map(str::to_owned);
        step(node, FactKind::BmcUser { id, failure })
    };
    node = settle(&give(&give(&node, lost), kept), lost, None);
    assert_eq!(view.control_of(&node), Err(NoControl::NoUser));
    assert!(view.site.wants_bmc_user(&node));
    node = settle(&node, kept, None);
    assert!(!view.site.wants_bmc_user(&node));
    node = settle(&give(&node, refused), refused, Some("no"));
    let control = view.control_of(&node).unwrap();
    assert_eq!(control.secret(), Some(&BmcUser::secret(kept)));
}
