//! A node and its deployment. The steps that an operator takes with it are in
//! `life`, and those that a rack takes in `fact`.

use super::{
    Arch, Blob, DiskId, Evidence, Grant, Id, Image, Inventory, Label, Mac, Name, NodeSpec, Profile,
    Site, Time, word_enum,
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
    /// Its inventory is being taken again, and steps run on it.
    Inspecting = "inspecting",
    Deploying = "deploying",
    Deployed = "deployed",
    /// Its disks are being erased.
    Releasing = "releasing",
    Rescue = "rescue",
    Failed = "failed",
});

impl State {
    pub fn is_accepted(self) -> bool {
        !matches!(self, Self::New | Self::Rejected)
    }

    /// Whether it runs, or is on its way to or from, something of an operator's.
    pub fn is_in_service(self) -> bool {
        matches!(
            self,
            Self::Inspecting | Self::Deploying | Self::Deployed | Self::Releasing | Self::Rescue
        )
    }
}

word_enum!(
    /// Who decides the settings of a node, or of a part of the site.
    Origin, "an owner" {
    File = "file",
    /// It has enlisted, or was imported. A site file that lists its MAC takes it over.
    Commands = "commands",
    /// It was written through `/v1/site/`, as by the OpenTofu provider. A site file takes it
    /// over only if asked to.
    Api = "api",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: Id,
    pub name: Label,
    pub origin: Origin,
    pub spec: NodeSpec,
    pub state: State,
    /// Why it is `failed`.
    pub cause: Option<String>,
    /// Of the latest `cause`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Box<super::Explanation>>,
    /// The rack that serves it. Without one, every rack knows the node.
    pub rack: Option<Name>,
    /// Only a rack's own word has placed it, which earns that rack none of its secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rack_unconfirmed: bool,
    /// It was accepted at a rack, which is that rack's word too once the node is declared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted_at_rack: bool,
    /// The MACs that its last enlistment showed.
    pub seen_macs: Vec<Mac>,
    /// The NICs that this hardware has enlisted through. It stays empty for
    /// hardware that enlisted before they were kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heard_macs: Vec<Mac>,
    /// The address that it last enlisted or reported from.
    pub seen_ip: Option<Ipv4Addr>,
    /// The pool address that it keeps from deployment until release.
    pub held_ip: Option<Ipv4Addr>,
    /// The addresses that the region gave to its planes with no `ip`, by subnet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocated: BTreeMap<Name, Ipv4Addr>,
    /// The NICs that its planes with a `match` have found, by subnet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub matched: BTreeMap<Name, super::Matched>,
    /// Addresses that its settings may no longer name, and its system may still use.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub old_ips: BTreeSet<Ipv4Addr>,
    /// The cluster that the region assigned it to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<super::Membership>,
    /// Whom it is set aside for, until a release has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Box<super::AllocationRecord>>,
    pub enlisted: Option<Time>,
    pub inventory: Option<Arc<Inventory>>,
    /// The inventory from before its hardware changed, until an operator has seen that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware_before: Option<Arc<Inventory>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc_address: Option<super::BmcAddress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc_user: Option<Box<super::BmcUser>>,
    /// There is one while it is `deploying` or in `rescue`, and while it is
    /// `deployed` unless it was adopted. A `failed` node keeps one that is on its disk.
    pub deployment: Option<Box<Deployment>>,
    /// Nothing is written to its disks without one.
    pub grant: Option<Box<Grant>>,
    /// The disk that rackd last installed it on.
    pub system_disk: Option<DiskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub laid_out: Option<Box<super::LaidOut>>,
    /// The layouts that it has been granted since, whose installs have not finished.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub granted_layouts: BTreeMap<Name, super::Layout>,
    /// It was in service before rackd knew it.
    pub adopted: bool,
    /// It was deployed unseen, and no job has been let onto its disks since, so
    /// its inventory may be that of a machine with a mistyped MAC.
    pub unconfirmed: bool,
    pub suspended: Option<Box<Suspended>>,
    /// Asks its rack, once, to start the machine from the network.
    pub wake: Option<Id>,
    /// It is `ready` because its erase was stopped, not because it finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erase_aborted: bool,
    /// The grant of the last erase that finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<Id>,
    /// What a secure erase did to each disk, until they are next written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<super::Erasure>,
    #[serde(default, skip_serializing_if = "super::Steps::is_empty")]
    pub steps: super::Steps,
    /// Where a rack and the region decided differently, until an operator decides again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    /// A rack's deployment that a conflict stopped, in case it had already begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contested: Option<Box<super::Order>>,
}

/// What a node in `rescue` goes back to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspended {
    pub state: State,
    pub cause: Option<String>,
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
    /// Its grant is spent, so the machine boots from its disk.
    pub on_disk: bool,
    pub evidence: Option<Evidence>,
    /// What went wrong in the OS during its latest boot.
    pub warnings: Vec<String>,
    /// Those that the OS reported in its latest boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_keys: Vec<super::HostKey>,
    /// A rack made it, and the region has not heard of it, or has other files by now.
    /// It earns that rack none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unvouched: bool,
    /// Its profile was the node's default, so it is outdated once that is another.
    /// An older rackd did not note it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_default: Option<bool>,
    /// The deployment that the node had until it was redeployed with this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Id>,
    /// Its layout encrypts, so its job holds keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypts: bool,
    /// `profile` has been made to fit it.
    #[serde(default, skip_serializing_if = "super::OwnConfig::is_empty")]
    pub own: super::OwnConfig,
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
    /// The TLS key of the agent that claimed it. Nobody else gets its configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<super::Digest>,
    /// The token of the boot before it, which only a second machine would still use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Id>,
    /// The node's settings as this boot began. An older rack notes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Arc<super::Settings>>,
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
            on_disk: false,
            evidence: None,
            warnings: Vec::new(),
            host_keys: Vec::new(),
            unvouched: false,
            by_default: None,
            replaces: None,
            encrypts: false,
            own: super::OwnConfig::default(),
        }
    }

    pub fn image(&self, arch: Arch) -> Option<&Image> {
        self.images.iter().find(|image| image.arch == Some(arch))
    }

    /// Whether it ends on the machine's disk.
    pub fn installs(&self) -> bool {
        self.profile.boot != Some(super::BootMode::Always)
    }

    /// What one boot needs: one of its images, and its configuration.
    pub fn blobs_for(&self, image: &Image) -> impl Iterator<Item = Blob> {
        let stored = (self.profile.config.iter()).filter(|_| self.own.user_data.is_none());
        image.blobs().chain(stored.flat_map(|file| file.blobs()))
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
            explanation: None,
            rack: None,
            rack_unconfirmed: false,
            accepted_at_rack: false,
            seen_macs: Vec::new(),
            heard_macs: Vec::new(),
            seen_ip: None,
            held_ip: None,
            allocated: BTreeMap::new(),
            matched: BTreeMap::new(),
            old_ips: BTreeSet::new(),
            membership: None,
            allocation: None,
            enlisted: None,
            inventory: None,
            hardware_before: None,
            bmc_address: None,
            bmc_user: None,
            deployment: None,
            grant: None,
            system_disk: None,
            laid_out: None,
            granted_layouts: BTreeMap::new(),
            adopted: false,
            suspended: None,
            unconfirmed: false,
            wake: None,
            erase_aborted: false,
            erased: None,
            erasures: Vec::new(),
            steps: super::Steps::default(),
            conflicts: Vec::new(),
            contested: None,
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
        self.state.is_accepted()
    }

    pub fn in_service(&self) -> bool {
        self.state.is_in_service()
    }

    pub fn is_protected(&self) -> bool {
        self.spec.protected.unwrap_or(self.adopted)
    }

    /// The id of the deployment, the erase or the inspection that is under way.
    pub fn job(&self) -> Option<Id> {
        match self.state {
            State::Deploying => Some(self.deployment.as_ref()?.id),
            State::Inspecting => Some(self.steps.inspection.as_ref()?.id),
            State::Releasing => Some(self.grant.as_ref()?.id),
            _ => None,
        }
    }

    /// Whether it has the job that it had `before`, and has come no further with it.
    pub fn stands_as(&self, before: &Self) -> bool {
        let attempts = |node: &Self| node.grant.as_ref().map(|it| (it.id, it.attempts.len()));
        (self.state, &self.deployment, attempts(self))
            == (before.state, &before.deployment, attempts(before))
    }

    /// Its deployment, and the one that a rescue has set aside.
    pub fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        let suspended = self
            .suspended
            .iter()
            .flat_map(|it| it.deployment.as_deref());
        self.deployment.as_deref().into_iter().chain(suspended)
    }

    /// The profiles whose files and secrets its rack needs.
    pub fn profiles<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Profile> {
        let default = site
            .profile_for(self)
            .and_then(|name| site.profiles.get(name));
        let deployed = self.deployments().map(|deployment| &deployment.profile);
        deployed.chain(default.filter(|_| self.is_accepted()))
    }

    /// The secrets that its rack needs for it.
    pub fn secrets<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Name> {
        let layout = site.layout_for(&self.spec, site.default_profile(self));
        let layout = layout.filter(|_| self.is_accepted());
        let keys = layout.into_iter().flat_map(|(_, it)| it.secrets());
        let keys = keys.chain(self.layout_secrets());
        let all = self.profiles(site).flat_map(Profile::secrets).chain(keys);
        all.filter(|_| !self.rack_unconfirmed)
    }

    /// The files that its rack needs for it: its deployment's, and the secret
    /// images of its profile.
    pub fn blobs<'a>(
        &'a self,
        site: &'a Site,
        images: &'a BTreeMap<Name, Image>,
    ) -> impl Iterator<Item = Blob> {
        let named = self.profiles(site).flat_map(|it| it.image.named());
        let secret = named
            .filter_map(|(_, name)| images.get(name))
            .filter(|image| image.secret && !self.rack_unconfirmed);
        let given = |deployment: &&Deployment| !self.rack_unconfirmed || !deployment.has_secrets();
        self.deployments()
            .filter(given)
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
            .and_then(|(_, subnet)| {
                let mut preferred = self.rack.iter().chain(&self.spec.rack);
                preferred
                    .find(|rack| subnet.racks.contains(rack))
                    .or(subnet.racks.iter().min())
            })
            .or(self.spec.rack.as_ref())
            .or_else(|| Some(&site.host_of(&self.spec)?.rack).filter(|_| self.enlisted.is_none()));
        let on_host = || Some(&site.host_of(&self.spec)?.rack);
        let chosen = match self.spec.ip {
            Some(_) => named,
            None => self.spec.rack.as_ref().or_else(on_host),
        };
        let (named, chosen) = (named.cloned(), chosen.cloned());
        match (&chosen, &named) {
            (Some(rack), _) => self.confirm_rack(site, rack),
            // By a pool address, which a rack has said that it holds.
            (None, Some(rack)) if self.rack.is_none() => self.doubt_rack(site, rack),
            (None, _) => {}
        }
        let named = named.as_ref();
        // A node that went to the peer of the rack that it names stays there.
        if self.rack.is_some() && named.is_some() && site.peer_of(self) == named {
            return;
        }
        if named.is_some() || (self.enlisted.is_none() && !self.in_service()) {
            self.rack = named.cloned();
            self.rack_unconfirmed &= self.rack.is_some();
        }
    }

    /// Takes a name and a spec from an operator, which also accepts the machine.
    /// A spec that says nothing of protection leaves it as it is.
    pub fn redeclare(&mut self, name: Label, mut spec: NodeSpec, origin: Origin, site: &Site) {
        spec.protected = spec.protected.or(self.spec.protected.filter(|it| *it));
        (self.name, self.spec, self.origin) = (name, spec, origin);
        // A rack may have enlisted the MAC in the hope that it would be declared.
        let unvouched = std::mem::take(&mut self.accepted_at_rack) || !self.is_accepted();
        if let Some(rack) = self.rack.clone().filter(|_| unvouched) {
            self.doubt_rack(site, &rack);
        }
        self.accept();
        self.honour_protection();
        self.place(site);
    }
}

impl Boot {
    /// One that has just begun.
    pub fn new(token: Id, mac: Mac, arch: Arch, started: Time) -> Self {
        Self {
            token,
            mac,
            arch,
            started,
            closed: false,
            agent: None,
            earlier: None,
            settings: None,
        }
    }
}
