//! What a site file changes, and what it leaves alone.

use super::*;
use crate::{
    Arch, Blob, BootMode, ConfigFile, ConfigKind, Deployment, DhcpMode, ImageChoice, Mac, NodeSpec,
    Origin, Payload, Profile, Role, State, Subnet, Time,
};
use proptest::prelude::*;
use std::{fmt::Debug, net::Ipv4Addr, str::FromStr};

fn of<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// A node whose MAC and address end in these numbers; 0 is no address.
fn spec(mac: u8, ip: u8) -> NodeSpec {
    NodeSpec {
        ip: (ip > 0).then_some(Ipv4Addr::new(10, 0, 0, ip)),
        ..NodeSpec::new(Mac([2, 0, 0, 0, 0, mac]))
    }
}

fn file(nodes: &[(&str, u8, u8)]) -> Declaration {
    let mut subnet = Subnet::new(vec![of("r")], of("10.0.0.0/24"), DhcpMode::Serve);
    subnet.pool = Some(of("10.0.0.100-10.0.0.200"));
    let profile = Profile {
        image: ImageChoice::One(of("linux")),
        cmdline: String::new(),
        config: None,
        network_config: None,
        boot: Some(BootMode::Always),
        deployed_when: None,
        timeout: Profile::DEFAULT_TIMEOUT,
        disk: None,
        layout: None,
        kexec: false,
    };
    let site = Site {
        subnets: [(of("s"), subnet)].into(),
        profiles: [(of("p"), profile)].into(),
        ..Site::default()
    };
    let nodes = nodes
        .iter()
        .map(|(name, mac, ip)| (of(name), spec(*mac, *ip)));
    Declaration {
        site,
        nodes: nodes.collect(),
    }
}

#[derive(Default)]
struct Region {
    site: Site,
    nodes: Nodes,
}

impl Region {
    fn with(nodes: &[(&str, u8, u8)]) -> Self {
        let mut region = Self::default();
        region.apply(&file(nodes), false).unwrap();
        region
    }

    fn plan(&self, declaration: &Declaration, prune: bool) -> Result<Outcome, Vec<Problem>> {
        let kernel = Payload::Kernel {
            kernel: Blob::of(b""),
            initrds: Vec::new(),
        };
        let images = [("linux", kernel), ("loaders", Payload::Files)].map(|(name, payload)| {
            let image = Image {
                name: of(name),
                arch: Some(Arch::Amd64),
                secret: false,
                payload,
                files: BTreeMap::new(),
                contents: None,
            };
            (of(name), image)
        });
        let current = Current {
            revision: 7,
            site: &self.site,
            api_parts: &Default::default(),
            nodes: &self.nodes,
            has_cluster_nodes: true,
            images: &images.into(),
            shims: &Default::default(),
            secrets: &BTreeSet::new(),
            racks: &[of("r"), of("r2")].into(),
            barred: &Default::default(),
        };
        let take_over = false;
        make(current, declaration, Options { prune, take_over })
    }

    /// Also asserts that a second apply would change nothing.
    fn apply(&mut self, declaration: &Declaration, prune: bool) -> Result<Plan, Vec<Problem>> {
        let outcome = self.plan(declaration, prune)?;
        self.site = outcome.site;
        outcome
            .remove
            .iter()
            .for_each(|id| drop(self.nodes.remove(*id)));
        outcome
            .put
            .into_iter()
            .for_each(|node| self.nodes.insert(node));
        let again = self.plan(declaration, prune).unwrap();
        assert_eq!(
            (again.plan.changes, again.put, again.remove),
            Default::default()
        );
        Ok(outcome.plan)
    }

    #[track_caller]
    fn refuses(&self, declaration: &Declaration, prune: bool, path: &str, cause: &str) {
        let problems = self.plan(declaration, prune).unwrap_err();
        let paths: Vec<_> = problems.iter().map(|one| one.path.join(".")).collect();
        assert_eq!(paths, [path], "{problems:?}");
        assert!(problems[0].to_string().contains(cause), "{}", problems[0]);
    }

    fn node(&self, name: &str) -> Node {
        Node::clone(self.nodes.by_name(name).unwrap())
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let mut node = self.node(name);
        change(&mut node);
        self.nodes.insert(node);
    }

    /// Adds a node that commands own.
    fn import(&mut self, name: &str, spec: NodeSpec) {
        let node = Node::declared(Id::random(), of(name), spec, Origin::Commands, &self.site);
        self.nodes.insert(node);
    }

    fn deploy(&mut self, name: &str) {
        let profile = self.site.profiles["p"].clone();
        let deployment = Deployment::new(Id::random(), Time(0), of("p"), profile, Vec::new());
        self.edit(name, |node| node.deploy(deployment, None).unwrap());
    }
}

#[test]
fn a_plan_reads_as_a_diff() {
    let mut region = Region::with(&[("a", 1, 1), ("b", 2, 0)]);
    let mut next = file(&[("c", 1, 3), ("d", 4, 0)]);
    next.site.domain = Some("lab.example".into());
    next.site.profiles.get_mut("p").unwrap().config = Some(ConfigFile {
        kind: ConfigKind::CloudInit,
        path: "u.j2".into(),
        content: Blob::of(b"abc"),
        secrets: [of("key")].into(),
        includes: Default::default(),
    });
    let plan = region.apply(&next, true).unwrap();
    assert_eq!(
        format!("{plan}\n"),
        include_str!("../../../tests/data/plan.txt")
    );
    let json = serde_json::json!(plan);
    let renamed = serde_json::json!({ "key": "name", "before": "a", "after": "c" });
    assert_eq!(json["changes"][3]["fields"][0], renamed);
    assert_eq!(serde_json::from_value::<Plan>(json).unwrap(), plan);
}

#[test]
fn names_and_addresses_can_be_swapped_in_one_apply() {
    let mut region = Region::with(&[("a", 1, 1), ("b", 2, 2), ("c", 3, 3)]);
    let (a, b) = (region.node("a").id, region.node("b").id);
    let swapped = file(&[("b", 1, 2), ("a", 2, 1), ("c", 3, 3)]);
    assert_eq!(region.plan(&swapped, false).unwrap().put.len(), 2);
    region.apply(&swapped, false).unwrap();
    assert_eq!((region.node("b").id, region.node("a").id), (a, b));
}

#[test]
fn the_file_takes_over_a_machine_by_any_of_its_macs() {
    let mut region = Region::with(&[]);
    region.import("stranger", spec(1, 0));
    region.edit("stranger", |node| {
        (node.state, node.seen_macs) = (State::New, vec![spec(1, 0).mac, spec(2, 0).mac]);
    });
    let id = region.node("stranger").id;
    region.refuses(
        &file(&[("a", 1, 0), ("b", 2, 0)]),
        false,
        "node.b.mac",
        "one machine",
    );
    region.refuses(
        &file(&[("stranger", 3, 0)]),
        true,
        "node.stranger.mac",
        "another machine",
    );
    region.apply(&file(&[("a", 2, 0)]), false).unwrap();
    let node = region.node("a");
    assert_eq!(
        (node.id, node.origin, node.is_accepted()),
        (id, Origin::File, true)
    );
}

#[test]
fn a_new_mac_under_the_same_name_is_a_correction() {
    let mut region = Region::with(&[("a", 1, 1)]);
    region.edit("a", |node| node.seen_macs = vec![spec(1, 0).mac]);
    let id = region.node("a").id;
    region.apply(&file(&[("a", 2, 1)]), false).unwrap();
    assert_eq!(
        (region.node("a").id, region.node("a").seen_macs),
        (id, vec![])
    );

    region.import("enlisted", spec(3, 0));
    let id = region.node("enlisted").id;
    region.apply(&file(&[("a", 3, 1)]), false).unwrap();
    assert_eq!((region.node("a").id, region.nodes.len()), (id, 1));

    region.deploy("a");
    region.refuses(&file(&[("a", 4, 1)]), true, "node.a.mac", "deploying");
}

#[test]
fn without_prune_nothing_is_removed() {
    let mut region = Region::default();
    let mut full = file(&[("a", 1, 1)]);
    full.site.domain = Some("lab.example".into());
    full.site.ssh_keys = vec![
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT".into(),
    ];
    full.site.roles.insert(of("web"), Role::default());
    region.apply(&full, false).unwrap();
    let plan = region.apply(&Declaration::default(), false).unwrap();
    assert_eq!((&plan.changes, &region.site), (&vec![], &full.site));
    let kept = [
        "domain",
        "ssh_keys",
        "subnet s",
        "profile p",
        "role web",
        "node a",
    ];
    assert_eq!(plan.warnings.len(), kept.len());
    for (warning, what) in plan.warnings.iter().zip(kept) {
        assert!(warning.contains(&format!("kept: {what};")), "{warning}");
    }
    region.apply(&Declaration::default(), true).unwrap();
    assert_eq!((region.site, region.nodes.len()), (Site::default(), 0));
}

#[test]
fn what_is_kept_must_agree_with_the_file() {
    let mut region = Region::with(&[("a", 1, 1), ("b", 2, 2)]);
    region.import("other", spec(9, 9));
    region.refuses(&file(&[("c", 3, 1)]), false, "node.c.ip", "node a has");
    region.refuses(&file(&[("a", 2, 2)]), false, "node.a.mac", "--prune");
    region.refuses(&file(&[("c", 3, 9)]), true, "node.c.ip", "node other has");

    let mut renamed = file(&[]);
    let subnet = renamed.site.subnets.remove("s").unwrap();
    renamed.site.subnets.insert(of("t"), subnet);
    region.refuses(
        &renamed,
        false,
        "subnet.t.cidr",
        "subnet s is not in the file",
    );
    assert!(region.plan(&renamed, true).is_ok());

    let mut routed = file(&[]);
    routed.site.subnets.get_mut("s").unwrap().gateway = spec(9, 9).ip;
    region.refuses(&routed, false, "subnet.s.gateway", "node other");
}

#[test]
fn prune_spares_deployments_and_what_commands_own() {
    let mut region = Region::with(&[("idle", 1, 1), ("busy", 2, 0)]);
    region.import("other", spec(3, 0));
    region.edit("other", |node| node.spec.profile = Some(of("p")));
    region.deploy("busy");
    region.edit("busy", |node| node.held_ip = spec(0, 100).ip);
    let plan = region.apply(&file(&[]), true).unwrap();
    assert!(region.nodes.by_name("idle").is_none() && region.nodes.len() == 2);
    assert!(plan.warnings[0].contains("protected: node busy"), "{plan}");

    let (mut no_subnet, mut no_profile) = (file(&[]), file(&[]));
    no_subnet.site.subnets.clear();
    no_profile.site.profiles.clear();
    region.refuses(&no_subnet, true, "subnet.s.cidr", "node busy");
    region.refuses(&no_profile, true, "profile.p", "node other");
    region.refuses(
        &file(&[("new", 4, 100)]),
        true,
        "node.new.ip",
        "release busy",
    );
}

#[test]
fn nodes_follow_their_subnet() {
    let mut region = Region::with(&[("fixed", 1, 1), ("held", 2, 0)]);
    region.import("waiting", spec(3, 0));
    region.edit("waiting", |node| {
        (node.enlisted, node.seen_ip, node.rack) = (Some(Time(0)), spec(0, 101).ip, Some(of("r")));
    });
    region.deploy("held");
    region.edit("held", |node| node.held_ip = spec(0, 200).ip);
    let mut next = file(&[("fixed", 1, 1), ("held", 2, 0)]);
    next.site.subnets.get_mut("s").unwrap().racks = vec![of("r2")];
    region.apply(&next, false).unwrap();
    assert!(region.nodes.iter().all(|node| node.rack == Some(of("r2"))));

    let subnet = next.site.subnets.get_mut("s").unwrap();
    (subnet.cidr, subnet.pool) = (of("10.0.0.0/25"), Some(of("10.0.0.9-10.0.0.99")));
    let problems = region.apply(&next, false).unwrap_err();
    assert!(problems[0].message.ends_with("node held"), "{problems:?}");
    assert_eq!(region.node("held").held_ip, spec(0, 200).ip);
}

#[test]
fn a_deployed_node_can_be_given_another_address() {
    let mut region = Region::with(&[("a", 1, 1)]);
    region.deploy("a");
    let plan = region.apply(&file(&[("a", 1, 2)]), false).unwrap();
    assert!(
        plan.warnings[0].contains("changes for node a, deployed or deploying"),
        "{plan}"
    );
    assert_eq!(region.node("a").state, State::Deploying);
}

#[test]
fn a_missing_image_or_rack_warns_and_an_unfit_image_is_refused() {
    let with = |image, boot| {
        let mut all = file(&[]);
        let profile = all.site.profiles.get_mut("p").unwrap();
        (profile.image, profile.boot) = (image, boot);
        all
    };
    let (region, always) = (Region::default(), Some(BootMode::Always));
    let one = |name| ImageChoice::One(of(name));
    let arm = ImageChoice::PerArch([(Arch::Arm64, of("linux"))].into());
    region.refuses(&with(one("linux"), None), false, "profile.p.boot", "always");
    region.refuses(
        &with(one("loaders"), always),
        false,
        "profile.p.image",
        "no kernel",
    );
    region.refuses(
        &with(arm, always),
        false,
        "profile.p.image.arm64",
        "is for amd64",
    );

    let mut early = with(one("later"), always);
    early.site.subnets.get_mut("s").unwrap().racks = vec![of("away")];
    let warnings = region.plan(&early, false).unwrap().plan.warnings;
    assert!(
        warnings[0].contains("rack away has not joined"),
        "{warnings:?}"
    );
    assert!(warnings[1].contains("image later"), "{warnings:?}");
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn any_run_of_applies_keeps_nodes_distinct_and_deployments_alive(
        steps in prop::collection::vec(
            (prop::collection::vec((0..5usize, 1..7u8, 0..6u8), 0..4), any::<[bool; 2]>()),
            1..10,
        ),
    ) {
        let mut region = Region::with(&[]);
        region.import("e", spec(6, 5));
        for (nodes, [prune, deploy]) in steps {
            let named = |(name, mac, ip)| (["a", "b", "c", "d", "e"][name], mac, ip);
            let declaration = file(&nodes.into_iter().map(named).collect::<Vec<_>>());
            let before = region.nodes.clone();
            if region.apply(&declaration, prune).is_err() {
                continue;
            }
            for (name, spec) in &declaration.nodes {
                prop_assert_eq!(&region.node(name.as_str()).spec, spec);
            }
            let all = region.nodes.iter().map(|node| (node.name.clone(), node.spec.clone()));
            let live = Declaration { site: region.site.clone(), nodes: all.collect() };
            prop_assert_eq!(live.nodes.len(), region.nodes.len());
            prop_assert_eq!(check::declaration(&live), []);
            for old in before.iter().filter(|old| old.deployment.is_some() || old.origin == Origin::Commands) {
                let now = region.nodes.get(old.id).map(|node| (node.spec.mac, &node.deployment));
                prop_assert_eq!(now, Some((old.spec.mac, &old.deployment)));
            }
            if let Some(name) = declaration.nodes.keys().next().filter(|_| deploy) {
                region.deploy(name.as_str());
            }
        }
    }
}
