//! Facts that no sound rack would send, given to the real region.

use super::{
    machines::Machine,
    world::{FILE, address, scratch, site_and_images},
};
use rackd_model::*;
use rackd_protocol::{
    api::{Declare, DeclaredNode},
    link::rack::Facts,
};
use rackd_region::{AtRegion, SimulatedRegion};
use std::time::Duration;

const HIDDEN: &[u8] = b"hidden";

struct Scene {
    region: SimulatedRegion,
    site: Site,
    hidden: Image,
    _folder: tempfile::TempDir,
}

fn dc0() -> Name {
    Name::fixed("dc0")
}

impl Scene {
    /// Machine 0 is a node of dc0, and machine 1 of dc1. No node uses the secret
    /// `key`, or the secret image.
    fn new() -> Self {
        let (folder, (mut site, mut images)) = (scratch(), site_and_images());
        let region = SimulatedRegion::open(folder.path());
        let hidden = Image {
            name: Name::fixed("hidden"),
            secret: true,
            payload: Payload::Kernel {
                kernel: region.put(HIDDEN),
                initrds: vec![Blob::of(FILE)],
            },
            ..images[2].clone()
        };
        images.push(hidden.clone());
        let live = site.profiles[&Name::fixed("live")].clone();
        let config = Some(ConfigFile {
            kind: ConfigKind::CloudInit,
            path: "key.j2".to_owned(),
            content: Blob::of(FILE),
            secrets: [Name::fixed("key")].into(),
            includes: Default::default(),
        });
        let image = ImageChoice::One(hidden.name.clone());
        let keyed = Profile {
            config,
            ..live.clone()
        };
        site.profiles.insert(Name::fixed("keyed"), keyed);
        site.profiles
            .insert(hidden.name.clone(), Profile { image, ..live });
        let role = serde_json::from_str(r#"{"profile": "keyed"}"#).unwrap();
        site.roles.insert(Name::fixed("keyed"), role);
        region.furnish(site.clone(), images, FILE);
        region.put_secret("key");
        let node = |number| {
            let spec = NodeSpec {
                ip: Some(address(number, 50)),
                ..NodeSpec::new(Machine::new(number).mac)
            };
            DeclaredNode::new(None, spec)
        };
        let (nodes, dry_run) = (vec![node(0), node(1)], false);
        region
            .command(
                &AtRegion::Declare(Declare {
                    if_version: Default::default(),
                    nodes,
                    dry_run,
                }),
                [].into(),
            )
            .unwrap();
        Self {
            region,
            site,
            hidden,
            _folder: folder,
        }
    }

    fn node(&self, number: usize) -> Node {
        self.region.node(Machine::new(number).mac).unwrap()
    }

    fn send(&self, fact: Fact) {
        let (incarnation, facts) = (Id::random(), vec![(1, fact)]);
        self.region
            .receive(&dc0(), Facts { incarnation, facts })
            .unwrap();
    }

    fn decide(&self, node: &Node, decision: RackDecision) {
        let user = "mallory".to_owned();
        self.send(Fact::about(
            node,
            Time::now(),
            FactKind::Decided { user, decision },
        ));
    }

    fn order(&self, node: &Node, profile: &'static str, images: Vec<Image>) -> Box<Order> {
        let (name, now) = (Name::fixed(profile), Time::now());
        let profile = self.site.profiles[&name].clone();
        Box::new(Order {
            deployment: Deployment::new(Id::random(), now, name, profile, images),
            grant: Some(Grant::new(
                dc0(),
                now,
                Duration::ZERO,
                Task::Installer,
                Covers::Any,
            )),
            name: node.name.clone(),
            spec: node.spec.clone(),
            conflicts: node.conflicts.clone(),
            owner: None,
        })
    }

    #[track_caller]
    fn assert_nothing_gained(&self) {
        assert!(self.region.replica(&dc0()).secrets.is_empty());
        assert!(!self.region.may_fetch(&dc0(), Digest::of(HIDDEN)));
    }
}

#[test]
fn a_rack_cannot_speak_for_another_racks_node() {
    let scene = Scene::new();
    let deploy = rackd_protocol::api::Deploy {
        nodes: vec![scene.node(1).name.to_string()],
        profile: Some(Name::fixed("disk")),
        ..Default::default()
    };
    for busy in [false, true] {
        if busy {
            scene
                .region
                .command(&AtRegion::Deploy(deploy.clone()), [].into())
                .unwrap();
        }
        let theirs = scene.node(1);
        let job = theirs.job().unwrap_or(Id::random());
        let grant = theirs.grant.as_ref().map_or(job, |grant| grant.id);
        // By its id, and by its MAC under an id that the region does not know.
        for node in [
            theirs.clone(),
            Node {
                id: Id::random(),
                ..theirs.clone()
            },
        ] {
            scene.decide(
                &node,
                RackDecision::Deploy(scene.order(&node, "live", Vec::new())),
            );
            scene.decide(&node, RackDecision::Abort { job });
            let (attempt, cause) = (Id::random(), "forged".to_owned());
            for what in [
                FactKind::Attempted {
                    grant,
                    attempt,
                    disks: Vec::new(),
                    boot: None,
                },
                FactKind::Spent {
                    grant,
                    warnings: Vec::new(),
                    erasures: Vec::new(),
                },
                FactKind::Failed { job, cause },
            ] {
                scene.send(Fact::about(&node, Time::now(), what));
            }
        }
        assert_eq!(scene.node(1), theirs);
    }
    let own = scene.node(0);
    let mut order = scene.order(&own, "live", Vec::new());
    order.grant.as_mut().unwrap().rack = Name::fixed("dc1");
    scene.decide(&own, RackDecision::Deploy(order));
    assert_eq!(scene.node(0).grant, None);
}

#[test]
fn a_rack_gains_no_secret_by_naming_a_profile_an_image_or_a_role() {
    let scene = Scene::new();
    let disguised = Image {
        name: Name::fixed("live"),
        secret: false,
        ..scene.hidden.clone()
    };
    for (profile, images) in [
        ("keyed", Vec::new()),
        ("hidden", Vec::new()),
        ("live", vec![scene.hidden.clone()]),
        ("live", vec![disguised]),
    ] {
        let own = scene.node(0);
        let order = scene.order(&own, profile, images);
        let (grant, attempt) = (order.grant.as_ref().unwrap().id, Id::random());
        scene.decide(&own, RackDecision::Deploy(order));
        // Nor by saying that it is too late to refuse.
        let begun = FactKind::Attempted {
            grant,
            attempt,
            disks: Vec::new(),
            boot: None,
        };
        scene.send(Fact::about(&own, Time::now(), begun));
        assert_eq!(scene.node(0).deployment, None);
        scene.assert_nothing_gained();
    }

    let unknown = Machine::new(2);
    let what = FactKind::Enlisted {
        mac: unknown.mac,
        ip: address(0, 10),
        inventory: unknown.inventory().into(),
        grant: None,
    };
    scene.send(Fact {
        at: Time::now(),
        node: Id::random(),
        mac: None,
        what,
    });
    let (node, rejected) = (scene.node(2), false);
    let from = Naming::of(&node);
    let keyed = Naming {
        role: Some(Name::fixed("keyed")),
        ..from.clone()
    };
    let far = Naming {
        ip: Some(address(1, 60)),
        ..from.clone()
    };
    for (to, state) in [(keyed, State::New), (far, State::Ready)] {
        let from = from.clone();
        scene.decide(&node, RackDecision::Accept { from, to, rejected });
        assert_eq!(
            (scene.node(2).state, scene.node(2).spec),
            (state, node.spec.clone())
        );
        scene.assert_nothing_gained();
    }
}

#[test]
fn a_snapshot_that_the_region_cannot_vouch_for_stands_and_earns_no_file() {
    let scene = Scene::new();
    let (own, loose) = (
        scene.node(0),
        scene.region.put(b"uploaded, and no image yet"),
    );
    let image = Image {
        name: Name::fixed("live"),
        secret: false,
        payload: Payload::Kernel {
            kernel: loose,
            initrds: Vec::new(),
        },
        ..scene.hidden.clone()
    };
    scene.decide(
        &own,
        RackDecision::Deploy(scene.order(&own, "live", vec![image])),
    );
    assert_eq!(scene.node(0).state, State::Deploying);
    assert!(!scene.region.may_fetch(&dc0(), loose.sha256));
}
