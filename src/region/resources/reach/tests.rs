//! A plan that sees only the nodes in reach must come out as one that sees them all.

use super::*;
use crate::{apply, store::Store, test_node};
use itertools::Itertools;
use rackd_model::{
    Cluster, Host, Layout, Name, Node, Part, Profile, Reservation, Role, SiteSettings, Step,
    Subnet, Time,
    plan::{self, Edit, Outcome},
};
use rackd_storage::Blobs;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

/// A part of the site, in several forms.
struct Choice {
    part: PartName,
    /// Each is a site with only that part. The last lacks it.
    forms: Vec<Site>,
}

fn part<T: Part>(name: &'static str, forms: impl IntoIterator<Item = Value>) -> Choice {
    let (kind, name) = (T::KIND, Name::fixed(name));
    let site = |form| {
        let mut site = Site::default();
        T::set(&mut site, &name, serde_json::from_value(form).unwrap()).unwrap();
        site
    };
    let forms = forms.into_iter().chain([Value::Null]).map(site).collect();
    let part = PartName { kind, name };
    Choice { part, forms }
}

fn subnet(cidr: &str, changes: Value) -> Value {
    let mut subnet = json!(Subnet::new(
        vec![Name::fixed("dc0")],
        cidr.parse().unwrap(),
        rackd_model::DhcpMode::Serve
    ));
    (subnet.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    subnet
}

#[rustfmt::skip]
fn parts() -> Vec<Choice> {
    let none = Value::Null;
    let plane = |pool| json!({ "dhcp": "off", "unknown": "ignore", "racks": [], "pool": pool, "vlan": 30 });
    let profile = |layout| json!({ "image": "os", "cmdline": "", "timeout": "30m", "kexec": false, "layout": layout });
    let host = |rack, net: &str| json!({ "driver": "libvirt", "rack": rack, "address": "qemu:///system", "networks": { net: "br0" } });
    let vm = json!({ "host": "kvm", "cpus": 1, "memory": "1GiB", "disks": ["8GiB"] });
    let step = |role| json!({ "args": [], "when": ["inspect"], "roles": [role], "timeout": "30m", "writes_disks": false });
    let cluster = |role, vip| json!({ "roles": { "worker": { "role": role, "profile": "second" } }, "api_vip": vip });
    vec![
        part::<SiteSettings>("site", [json!({ "domain": "a.example" }), json!({ "domain": "b.example" })]),
        part::<Subnet>("admin", [
            subnet("10.0.0.0/22", json!({ "pool": "10.0.3.1-10.0.3.99" })),
            subnet("10.0.0.0/24", json!({})),
            subnet("10.0.0.0/22", json!({ "racks": ["dc1"] })),
            subnet("10.0.0.0/22", json!({ "gateway": "10.0.1.1" })),
            subnet("10.0.0.0/22", json!({ "dhcp": "off", "unknown": "ignore" })),
            subnet("10.0.0.0/22", json!({ "identity": "tpm" })),
        ]),
        part::<Subnet>("far", [
            subnet("172.16.0.0/24", json!({ "pool": "172.16.0.100-172.16.0.199" })),
            subnet("172.16.0.0/24", json!({ "racks": ["dc1"] })),
            subnet("172.16.1.0/24", json!({})),
        ]),
        part::<Subnet>("storage", [
            subnet("192.168.0.0/24", plane("192.168.0.1-192.168.0.99")),
            subnet("192.168.1.0/24", plane("192.168.1.1-192.168.1.99")),
        ]),
        part::<Layout>("mirror", [json!({ "root": { "size": "8GiB" } }), json!({ "root": { "encrypt": "tpm" } })]),
        part::<Layout>("plain", [json!({ "root": { "size": "8GiB" } }), json!({ "root": { "encrypt": "tpm" } })]),
        part::<Profile>("first", [profile(json!("mirror")), profile(none.clone())]),
        part::<Profile>("second", [profile(none.clone()), profile(json!("mirror"))]),
        part::<Host>("kvm", [host("dc0", "admin"), host("dc1", "admin"), host("dc0", "far")]),
        part::<Role>("compute", [
            json!({ "profile": "first" }),
            json!({ "nic": { "storage": { "match": { "boot": true } } } }),
            json!({ "profile": "second", "identity": "tpm" }),
        ]),
        part::<Role>("guest", [json!({ "vm": vm }), json!({ "nic": { "storage": { "match": { "boot": true } } } })]),
        part::<Reservation>("pdu", [
            json!({ "ip": "10.0.0.250" }),
            json!({ "ip": "10.0.0.1" }),
            json!({ "ip": "192.168.0.1" }),
            json!({ "ip": "10.0.0.250", "mac": "02:00:00:00:00:02" }),
        ]),
        part::<Reservation>("n3", [none.clone(), json!({ "ip": "10.0.0.251" })]),
        part::<Step>("cpu", [step("compute"), step("spare"), step("nobody")]),
        part::<Cluster>("k8s", [
            none.clone(),
            cluster("compute", none.clone()),
            cluster("spare", json!("10.0.0.240")),
            cluster("nobody", json!("10.0.0.1")),
        ]),
    ]
}

fn some_node(number: u8, site: &Site, random: &mut StdRng) -> Node {
    let mut pick = |names: &[Option<&'static str>]| names.choose(random).unwrap().map(Name::fixed);
    let role = pick(&[None, Some("compute"), Some("guest"), Some("spare")]);
    let (profile, layout) = (
        pick(&[None, None, Some("second")]),
        pick(&[None, None, Some("plain")]),
    );
    let is_vm = role.as_ref().is_some_and(|it| it.as_str() == "guest");
    let ips = [
        Some([10, 0, 0, number]),
        Some([10, 0, 1, number]),
        None,
        Some([172, 16, 0, number]),
    ];
    let ip = *ips[..if is_vm { 3 } else { 4 }].choose(random).unwrap();
    let mut node = test_node(&format!("n{number}"), number.into(), |it| {
        (it.role, it.profile, it.layout, it.ip) = (role, profile, layout, ip.map(Into::into));
        let plane = json!({ "storage": { "match": { "boot": true } } });
        if !is_vm && random.random_ratio(1, 3) {
            it.nic = serde_json::from_value(plane).unwrap();
        }
    });
    if ip.is_none() && random.random() {
        (node.seen_ip, node.rack) = (
            Some([172, 16, 0, 100 + number].into()),
            Some(Name::fixed("dc0")),
        );
    }
    node.place(site);
    if random.random_ratio(1, 2) {
        node.adopt().unwrap();
    }
    node
}

/// Each without its list of nodes.
fn warnings(outcome: &Outcome) -> BTreeSet<String> {
    let is_list = |word: &&str| {
        word.starts_with("node")
            || word.contains(char::is_numeric)
            || ["and", "more"].contains(&word.trim_end_matches([',', ';', ':']))
    };
    let bare = |text: &String| String::from_iter(text.split(' ').filter(|it| !is_list(it)));
    outcome.plan.warnings.iter().map(bare).collect()
}

/// Plans the change both ways, and stores it unless it is refused. Returns what it did.
fn compare(
    (tx, blobs): (&mut Tx<'_>, &Blobs),
    part: &PartName,
    new: &Site,
    place: &str,
) -> Result<&'static str, Error> {
    let old = tx.site()?;
    let make = |reached: bool, site: &Site| {
        let some = reached.then(|| of(tx, part, [&old, new]).unwrap());
        let edit = Edit::Site(site.clone().into(), Default::default());
        apply::outcome(tx, blobs, some, |current| plan::edit(current, edit))
    };
    let (all, some) = match (make(false, new), make(true, new)) {
        (Ok(all), Ok(some)) => (all, some),
        (all, some) => {
            let [all, some] = [all, some].map(|it| it.err().map(|error| error.problems));
            assert_eq!(all, some, "{place}");
            return Ok("was refused");
        }
    };
    let result = |it: &Outcome| (it.site.clone(), it.put.clone(), it.plan.disks.clone());
    assert_eq!(result(&all), result(&some), "{place}");
    let before = |reached| {
        make(reached, &old)
            .map(|it| warnings(&it))
            .unwrap_or_default()
    };
    let due = &warnings(&all) - &before(false);
    let given = &warnings(&some) - &before(true);
    let is_right = due.is_subset(&given) && given.is_subset(&warnings(&all));
    assert!(is_right, "{place}: {due:?}, and not {given:?}");
    apply::store(tx, blobs, some, |_, _| Ok(()))?;
    Ok(match (all.put.is_empty(), due.is_empty()) {
        (false, _) => "changed nodes",
        (_, false) => "warned",
        _ => "changed the site",
    })
}

/// Starts from each part's first form, and gives parts the forms that `edits` name.
fn story(
    nodes: impl FnOnce(&Site) -> Vec<Node>,
    edits: &[(&Choice, usize)],
    title: &str,
) -> Vec<&'static str> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let blobs = Blobs::open(folder.path().join("blobs")).unwrap();
    let play = |tx: &mut Tx<'_>| {
        let mut site = Site::default();
        (parts().iter()).for_each(|it| it.part.copy(&it.forms[0], &mut site));
        assert_eq!(rackd_model::check::site(&site), []);
        tx.put_site(&site)?;
        crate::racks::enrol(tx, Name::fixed("dc0"), None)?;
        tx.put_nodes(&nodes(&site))?;
        let settled = apply::outcome(tx, &blobs, None, |it| plan::edit(it, Edit::Nothing))?;
        apply::store(tx, &blobs, settled, |_, _| Ok(()))?;
        let edit = |(Choice { part, forms }, form): &(&Choice, usize)| {
            let mut new = tx.site()?;
            part.copy(&forms[*form], &mut new);
            compare((tx, &blobs), part, &new, &format!("{title}, {part}"))
        };
        edits.iter().map(edit).collect::<Result<_, Error>>()
    };
    store.transact("test", Time::now(), play).unwrap().0
}

#[test]
fn the_nodes_out_of_reach_make_no_difference_to_a_plan() {
    let (parts, mut outcomes) = (parts(), Vec::new());
    for seed in 0..30_u8 {
        let random = &mut StdRng::seed_from_u64(seed.into());
        let edit = |_| {
            let choice = parts.choose(random).unwrap();
            (choice, random.random_range(0..choice.forms.len()))
        };
        let edits = Vec::from_iter((0..50).map(edit));
        // Among many, one node in reach brings in those that a wrong rule would miss.
        let nodes =
            |site: &Site| Vec::from_iter((1..=1 + seed % 6).map(|it| some_node(it, site, random)));
        outcomes.extend(story(nodes, &edits, &format!("seed {seed}")));
    }
    let tally = outcomes.into_iter().counts();
    assert!(
        tally.len() == 4 && tally.values().all(|it| *it >= 10),
        "{tally:?}"
    );
}

#[test]
fn a_node_that_never_names_a_part_may_be_in_its_reach() {
    let parts = parts();
    let last_of = |prepare: fn(&mut Node), edits: &[(&str, usize)]| {
        let named = |name| {
            parts
                .iter()
                .find(|it| it.part.name.as_str() == name)
                .unwrap()
        };
        let edits = Vec::from_iter(edits.iter().map(|(name, form)| (named(*name), *form)));
        let mut node = test_node("n1", 1, |it| it.role = Some(Name::fixed("spare")));
        prepare(&mut node);
        story(|_| vec![node], &edits, "one node").pop().unwrap()
    };
    // It has no address, and the last subnet that boots machines is turned off.
    assert_eq!(
        last_of(|it| it.adopt().unwrap(), &[("far", 3), ("admin", 4)]),
        "was refused"
    );
    // Its cluster gives it a profile, whose layout comes to be encrypted.
    assert_eq!(
        last_of(|_| (), &[("k8s", 2), ("second", 1), ("mirror", 1)]),
        "warned"
    );
}

#[test]
fn a_freed_address_goes_to_the_plane_that_waits_for_one() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let blobs = Blobs::open(folder.path().join("blobs")).unwrap();
    let plane =
        json!({ "dhcp": "off", "unknown": "ignore", "pool": "10.9.0.1-10.9.0.1", "vlan": 9 });
    let site = json!({
        "subnets": { "storage": subnet("10.9.0.0/24", plane) },
        "reservations": { "pdu": { "ip": "10.9.0.1" } },
        "roles": { "compute": { "nic": { "storage": { "match": { "boot": true } } } } },
    });
    let mut site: Site = serde_json::from_value(site).unwrap();
    let node = test_node("n1", 1, |it| it.role = Some(Name::fixed("compute")));
    let free = |tx: &mut Tx<'_>| {
        tx.put_site(&site)?;
        tx.put_nodes(std::slice::from_ref(&node))?;
        site.reservations.clear();
        let part = part::<Reservation>("pdu", []).part;
        compare((tx, &blobs), &part, &site, "pdu")?;
        Ok::<_, Error>(tx.node(node.id)?.unwrap().allocated)
    };
    let (allocated, _) = store.transact("test", Time::now(), free).unwrap();
    assert_eq!(json!(allocated), json!({ "storage": "10.9.0.1" }));
}
