//! A node, its deployment, and the steps that an operator can take with it.
//! The steps that a rack takes are in `fact`.

use super::{
    Arch, Blob, Evidence, Id, Image, Inventory, Label, Mac, Name, Profile, Site, Time, word_enum,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

word_enum!(State, "a node state" {
    /// Written down, never seen.
    Declared = "declared",
    /// Enlisted, and waiting for `enlist accept`.
    New = "new",
    Rejected = "rejected",
    Ready = "ready",
    Deploying = "deploying",
    Deployed = "deployed",
    Failed = "failed",
});

word_enum!(
    /// Who decides a node's name and spec.
    Origin, "an owner" {
    File = "file",
    Commands = "commands",
});

/// What an operator says about a node: a `[node.NAME]` table or an imported row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    /// The boot NIC.
    pub mac: Mac,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
    /// Its further networks, by subnet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nic: BTreeMap<Name, super::Plane>,
    /// Needed only to deploy a node that has no `ip` and was never seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tags: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secure_boot: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<Box<super::PowerKeys>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Box<super::VmKeys>>,
}

impl NodeSpec {
    pub fn new(mac: Mac) -> Self {
        Self {
            mac,
            ip: None,
            nic: BTreeMap::new(),
            rack: None,
            role: None,
            zone: None,
            tags: BTreeSet::new(),
            profile: None,
            secure_boot: None,
            power: None,
            vm: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: Id,
    pub name: Label,
    pub origin: Origin,
    pub spec: NodeSpec,
    pub state: State,
    /// Why it is `failed`.
    pub cause: Option<String>,
    /// The rack that serves it. Without one, every rack knows the node.
    pub rack: Option<Name>,
    /// The MACs that its last enlistment showed.
    pub seen_macs: Vec<Mac>,
    /// The address that it last enlisted or reported from.
    pub seen_ip: Option<Ipv4Addr>,
    /// The pool address that it keeps from deployment until release.
    pub held_ip: Option<Ipv4Addr>,
    /// The addresses that the region gave to its planes with no `ip`, by subnet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocated: BTreeMap<Name, Ipv4Addr>,
    pub enlisted: Option<Time>,
    pub inventory: Option<Arc<Inventory>>,
    /// There is one exactly while it is `deploying` or `deployed`.
    pub deployment: Option<Box<Deployment>>,
}

/// A snapshot of a profile and its images, and how far the node has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: Id,
    pub started: Time,
    pub profile_name: Name,
    pub profile: Profile,
    /// One for each architecture that the profile serves.
    pub images: Vec<Image>,
    pub boot: Option<Boot>,
    pub evidence: Option<Evidence>,
    /// What went wrong in the OS during its latest boot.
    pub warnings: Vec<String>,
}

/// The latest boot of a deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    /// The unguessable part of this boot's URLs.
    pub token: Id,
    pub mac: Mac,
    pub arch: Arch,
    pub started: Time,
    /// The OS has reported, so its configuration is served no longer.
    pub closed: bool,
}

impl Deployment {
    pub fn new(id: Id, now: Time, name: Name, profile: Profile, images: Vec<Image>) -> Self {
        Self {
            id,
            started: now,
            profile_name: name,
            profile,
            images,
            boot: None,
            evidence: None,
            warnings: Vec::new(),
        }
    }

    pub fn image(&self, arch: Arch) -> Option<&Image> {
        self.images.iter().find(|image| image.arch == Some(arch))
    }

    /// What one boot needs: one of its images, and its configuration.
    pub fn blobs_for(&self, image: &Image) -> impl Iterator<Item = Blob> {
        image
            .blobs()
            .chain(self.profile.config.iter().map(|file| file.content))
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.images.iter().flat_map(|image| self.blobs_for(image))
    }
}

impl Node {
    pub fn declared(id: Id, name: Label, spec: NodeSpec, origin: Origin, site: &Site) -> Self {
        let mut node = Self {
            id,
            name,
            origin,
            spec,
            state: State::Declared,
            cause: None,
            rack: None,
            seen_macs: Vec::new(),
            seen_ip: None,
            held_ip: None,
            allocated: BTreeMap::new(),
            enlisted: None,
            inventory: None,
            deployment: None,
        };
        node.place(site);
        node
    }

    /// Every MAC that means this node, the boot NIC first.
    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        let planes = self.spec.plane_macs().into_iter();
        let unseen = planes.filter(|mac| !self.seen_macs.contains(mac));
        let others = self.seen_macs.iter().copied().chain(unseen);
        std::iter::once(self.spec.mac).chain(others.filter(|mac| *mac != self.spec.mac))
    }

    /// The address that no other machine may be given.
    pub fn reserved_ip(&self) -> Option<Ipv4Addr> {
        self.spec.ip.or(self.held_ip)
    }

    /// Whether an operator has written it down or accepted it.
    pub fn is_accepted(&self) -> bool {
        !matches!(self.state, State::New | State::Rejected)
    }

    /// The profiles whose files and secrets its rack needs.
    pub fn profiles<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Profile> {
        let default = site
            .profile_of(&self.spec)
            .and_then(|name| site.profiles.get(name));
        let deployed = self.deployment.iter().map(|deployment| &deployment.profile);
        deployed.chain(default.filter(|_| self.is_accepted()))
    }

    /// The secrets that its rack needs for it.
    pub fn secrets<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Name> {
        self.profiles(site).flat_map(Profile::secrets)
    }

    /// The files that its rack needs for it: its deployment's, and the secret
    /// images of its profile.
    pub fn blobs<'a>(
        &'a self,
        site: &'a Site,
        images: &'a BTreeMap<Name, Image>,
    ) -> impl Iterator<Item = Blob> {
        let named = self
            .profiles(site)
            .flat_map(|profile| profile.image.named());
        let secret = named
            .filter_map(|(_, name)| images.get(name))
            .filter(|image| image.secret);
        self.deployment
            .iter()
            .flat_map(|deployment| deployment.blobs())
            .chain(secret.flat_map(Image::blobs))
    }

    /// Gives it the rack that its address or its spec names. With neither, it
    /// stays where it was last seen or deployed. Call it after either changes.
    pub fn place(&mut self, site: &Site) {
        if self.spec.ip.is_some() {
            self.held_ip = None;
        }
        let subnet = self.reserved_ip().and_then(|ip| site.subnet_of(ip));
        let named = subnet
            .and_then(|(_, subnet)| subnet.racks.first())
            .or(self.spec.rack.as_ref())
            .or_else(|| {
                Some(
                    &site
                        .host_of(&self.spec)
                        .filter(|_| self.enlisted.is_none())?
                        .rack,
                )
            });
        if named.is_some() || (self.enlisted.is_none() && self.deployment.is_none()) {
            self.rack = named.cloned();
        }
    }

    /// Takes a name and a spec from an operator, which also accepts the machine.
    pub fn redeclare(&mut self, name: Label, spec: NodeSpec, origin: Origin, site: &Site) {
        (self.name, self.spec, self.origin) = (name, spec, origin);
        self.accept();
        self.place(site);
    }

    pub fn accept(&mut self) {
        if !self.is_accepted() {
            self.rest();
        }
    }

    pub fn reject(&mut self) -> Result<(), String> {
        if self.is_accepted() {
            return Err(self.not_now("only a waiting machine can be rejected; use `node delete`"));
        }
        self.state = State::Rejected;
        Ok(())
    }

    /// Leaves a node that has a deployment alone, so that asking twice is safe.
    pub fn deploy(&mut self, deployment: Deployment) -> Result<(), String> {
        self.check_accepted()?;
        if self.deployment.is_none() {
            (self.state, self.cause) = (State::Deploying, None);
            self.deployment = Some(Box::new(deployment));
        }
        Ok(())
    }

    pub fn check_accepted(&self) -> Result<(), String> {
        match self.is_accepted() {
            true => Ok(()),
            false => Err(self.not_now(&format!("run `rackctl enlist accept {}` first", self.name))),
        }
    }

    /// Stops a deployment that has not finished. Asking again is safe, which is
    /// how an operator learns that a rack that was away has acknowledged.
    pub fn abort(&mut self) -> Result<(), String> {
        match self.state {
            State::Deployed => Err(self.not_now("it has finished; use `node release`")),
            State::Deploying => {
                self.rest();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn release(&mut self) -> Result<(), String> {
        match self.state {
            State::New | State::Rejected => Err(self.not_now("it was never accepted")),
            State::Deploying => Err(self.not_now("use `node abort` to stop it")),
            _ => {
                self.rest();
                Ok(())
            }
        }
    }

    /// Forgets what enlistments showed, so that a replaced board can enlist.
    pub fn forget_hardware(&mut self) {
        (self.inventory, self.enlisted, self.seen_ip) = (None, None, None);
        self.seen_macs.clear();
        if self.state == State::Ready {
            self.state = State::Declared;
        }
    }

    /// To the state of an accepted node that has nothing to do.
    fn rest(&mut self) {
        (self.deployment, self.cause, self.held_ip) = (None, None, None);
        self.state = if self.inventory.is_some() {
            State::Ready
        } else {
            State::Declared
        };
    }

    fn not_now(&self, advice: &str) -> String {
        format!("{} is {}: {advice}", self.name, self.state)
    }
}
