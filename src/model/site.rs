//! What the operator wants: subnets, profiles, roles and declared nodes.

use super::{DhcpOptions, Label, Name, NodeSpec, Pool, Profile, Span, schema::Cidr, word_enum};
use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::Ipv4Addr};

/// Everything that one site file says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-file" = {
    "order": ["dns", "ntp", "packages", "subnet", "reservation", "layout", "profile", "host", "role", "step"],
}))]
pub struct Declaration {
    #[schemars(extend("x-file" = { "flatten": true }))]
    pub site: Site,
    /// The nodes, by name.
    #[schemars(extend("x-file" = { "key": "node" }))]
    pub nodes: BTreeMap<Label, NodeSpec>,
}

/// Everything in a site but its nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    /// Nodes are called `NAME.domain`. DHCP hands it out.
    pub domain: Option<String>,
    /// Public keys for every deployed node and for rescue, each the one line of a `.pub`
    /// file.
    pub ssh_keys: Vec<String>,
    /// Public keys that `rackctl backup` encrypts to: age keys, or Ed25519 or RSA keys
    /// for SSH.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backup_keys: Vec<String>,
    /// The networks, by name. They may not overlap.
    #[schemars(with = "BTreeMap<Name, Subnet>")]
    #[schemars(extend("x-file" = { "key": "subnet" }))]
    pub subnets: super::Subnets,
    /// Addresses and names for devices that are no nodes, by name.
    #[serde(skip_serializing_if = "super::Reservations::is_empty")]
    #[schemars(with = "BTreeMap<Label, super::Reservation>")]
    #[schemars(extend("x-file" = { "key": "reservation" }))]
    pub reservations: super::Reservations,
    /// Ways to lay out a node's disks, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "key": "layout" }))]
    pub layouts: BTreeMap<Name, super::Layout>,
    /// What nodes can be deployed with, by name.
    #[schemars(extend("x-file" = { "key": "profile" }))]
    pub profiles: BTreeMap<Name, Profile>,
    /// Defaults for the nodes of each role. A role needs no entry here.
    #[schemars(extend("x-file" = { "key": "role" }))]
    pub roles: BTreeMap<Name, Role>,
    /// The programs that the agent runs on machines, by name. They run in the order of their names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "key": "step" }))]
    pub steps: BTreeMap<Name, super::Step>,
    /// The hypervisors on which VMs are composed, by name.
    #[schemars(extend("x-file" = { "key": "host" }))]
    pub hosts: BTreeMap<Name, super::Host>,
    #[serde(skip_serializing_if = "super::services::Services::is_unset")]
    #[schemars(extend("x-file" = { "flatten": true }))]
    pub services: super::services::Services,
    /// Groups of nodes that come up together, by name.
    #[serde(skip_serializing_if = "super::Shared::is_default")]
    #[schemars(with = "BTreeMap<Label, super::Cluster>")]
    #[schemars(extend("x-file" = { "key": "cluster" }))]
    pub clusters: super::Shared<BTreeMap<Label, super::Cluster>>,
    /// The receivers of the region's events, by name. No rack is sent them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "key": "webhook" }))]
    pub webhooks: BTreeMap<Name, super::Webhook>,
    /// The NetBox that nodes and addresses come from. No rack is sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub netbox: Option<super::NetBox>,
    /// Each cluster's nodes, by name. The region works them out; no file says them.
    #[serde(skip_serializing_if = "super::Shared::is_default")]
    #[schemars(with = "BTreeMap<Label, Vec<super::Member>>")]
    #[schemars(extend("x-file" = { "hidden": true }))]
    pub members: super::Shared<BTreeMap<Label, Vec<super::Member>>>,
}

impl Site {
    /// The subnet that holds `ip`. Subnets never overlap.
    pub fn subnet_of(&self, ip: Ipv4Addr) -> Option<(&Name, &Subnet)> {
        self.subnets.holding(ip)
    }

    /// The name under the site's domain, if it has one.
    pub fn fqdn(&self, name: &Label) -> String {
        match &self.domain {
            Some(domain) => format!("{name}.{domain}"),
            None => name.to_string(),
        }
    }

    /// The domain of the machines on `subnet`.
    pub fn domain_of<'a>(&'a self, subnet: &'a Subnet) -> Option<&'a str> {
        subnet.domain.as_deref().or(self.domain.as_deref())
    }

    /// The whole name of a machine that has the address `ip`.
    pub fn fqdn_at(&self, name: &Label, ip: Ipv4Addr) -> String {
        let own = self.subnet_of(ip).and_then(|(_, it)| it.domain.as_ref());
        own.map_or_else(|| self.fqdn(name), |domain| format!("{name}.{domain}"))
    }

    /// The files of its profiles, clusters and steps, each with words for its owner.
    pub fn files(&self) -> impl Iterator<Item = (String, &super::ConfigFile)> {
        let profiles = self.profiles.iter();
        let configs = profiles
            .filter_map(|(name, it)| Some((format!("profile {name}"), it.config.as_ref()?)));
        let templates = self.clusters.iter().flat_map(|(name, cluster)| {
            let files = cluster.render.iter();
            files.map(move |file| (format!("cluster {name}"), file))
        });
        let steps = self.steps.iter();
        let programs =
            steps.filter_map(|(name, it)| Some((format!("step {name}"), it.run.as_ref()?)));
        configs.chain(templates).chain(programs)
    }

    pub fn role_of(&self, spec: &NodeSpec) -> Option<&Role> {
        self.roles.get(spec.role.as_ref()?)
    }

    /// A node's own profile, or its role's. See also [`Self::profile_for`].
    pub(crate) fn profile_of<'a>(&'a self, spec: &'a NodeSpec) -> Option<&'a Name> {
        spec.profile
            .as_ref()
            .or_else(|| self.role_of(spec)?.profile.as_ref())
    }

    /// Whether a UEFI machine on `subnet` starts from the signed shim.
    pub fn secure_boot(&self, spec: Option<&NodeSpec>, subnet: &Subnet) -> bool {
        (spec.and_then(|spec| self.own_secure_boot(spec))).unwrap_or(subnet.secure_boot)
    }

    /// What the node, its role or its VM's firmware says of that.
    pub(crate) fn own_secure_boot(&self, spec: &NodeSpec) -> Option<bool> {
        let said = spec.secure_boot.or_else(|| self.role_of(spec)?.secure_boot);
        said.or_else(|| self.is_secure_boot_vm(spec).then_some(true))
    }
}

word_enum!(DhcpMode, "a DHCP mode" {
    /// rackd leases the addresses.
    Serve = "serve",
    /// Another server leases the addresses; rackd only names the loader.
    Proxy = "proxy",
    /// rackd answers nothing.
    Off = "off",
});

word_enum!(
    /// What happens to a machine that no node has the MAC of.
    Unknown, "a choice for unknown machines" {
    /// It reports its hardware, and waits. A site file's default with `dhcp = "serve"`.
    Enlist = "enlist",
    /// It gets no answer.
    Ignore = "ignore",
});

/// One IPv4 network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    /// The rack that serves it, or two that back each other up. With `dhcp = "off"` it
    /// needs none.
    #[schemars(extend("x-file" = { "key": "rack", "or_one": true, "default": [] }))]
    pub racks: Vec<Name>,
    /// The network, from /8 to /31.
    #[schemars(with = "Cidr")]
    #[schemars(extend("x-file" = { "required": r#""10.12.0.0/22""# }))]
    pub cidr: Ipv4Net,
    /// Addresses for machines with no `ip`, or with `dhcp = "off"` for planes with none.
    /// It is a range like `10.12.3.1-10.12.3.250`, or a list of up to 16. The addresses of
    /// nodes, reservations, routers and the subnet's servers are skipped.
    #[schemars(extend("x-file" = { "most": Pool::RANGES }))]
    pub pool: Option<Pool>,
    #[schemars(extend("x-file" = {
        "required": r#""serve", or "proxy" beside another server"#,
        "stand_in": "serve",
    }))]
    pub dhcp: DhcpMode,
    #[schemars(extend("x-file" = { "derived": "ignore" }))]
    pub unknown: Unknown,
    /// How long a lease lasts, from 10 seconds to 366 days. Only for `dhcp = "serve"`.
    #[schemars(extend("x-file" = { "default": Subnet::DEFAULT_LEASE }))]
    pub lease: Span,
    /// UEFI machines start from the signed shim.
    #[schemars(extend("x-file" = { "default": false }))]
    pub secure_boot: bool,
    /// `tpm` refuses machines that have none. Only a role or a node can have `mac`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<super::Identity>,
    /// The largest packet, in bytes.
    #[schemars(range(min = 576, max = 16_384))]
    #[schemars(extend("x-file" = { "fix": "write a number without quotes, like 1500 or 9000" }))]
    pub mtu: Option<u16>,
    /// The tag of the planes on it. A boot NIC is always untagged.
    #[schemars(range(min = 1, max = 4094))]
    #[schemars(extend("x-file" = { "fix": "write a VLAN id without quotes, like 30" }))]
    pub vlan: Option<u16>,
    /// The default route. It lies in the subnet, and is no node's address.
    pub gateway: Option<Ipv4Addr>,
    /// Name servers to use in place of the subnet's racks.
    #[schemars(extend("x-file" = { "default": [] }))]
    pub dns: Vec<Ipv4Addr>,
    /// Time servers to use in place of the subnet's racks.
    #[schemars(extend("x-file" = { "default": [] }))]
    pub ntp: Vec<Ipv4Addr>,
    /// Further routes for its nodes.
    #[schemars(extend("x-file" = {
        "default": [],
        "fix": r#"write each route like { to = "10.10.0.0/22", via = "10.12.0.1" }"#,
    }))]
    pub routes: Vec<Route>,
    /// The domain of the addresses in it, in place of the site's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// Further DHCP options, by number, like `{ 66 = "10.12.0.9" }`. Only for
    /// `dhcp = "serve"`.
    #[serde(default, skip_serializing_if = "DhcpOptions::is_empty")]
    pub options: DhcpOptions,
}

impl Subnet {
    pub(crate) const DEFAULT_LEASE: Span = Span::seconds(3600);

    /// A subnet with every optional key at its default.
    pub fn new(racks: Vec<Name>, cidr: Ipv4Net, dhcp: DhcpMode) -> Self {
        Self {
            racks,
            cidr,
            pool: None,
            dhcp,
            unknown: match dhcp {
                DhcpMode::Serve => Unknown::Enlist,
                DhcpMode::Proxy | DhcpMode::Off => Unknown::Ignore,
            },
            lease: Self::DEFAULT_LEASE,
            secure_boot: false,
            identity: None,
            mtu: None,
            vlan: None,
            gateway: None,
            dns: Vec::new(),
            ntp: Vec::new(),
            routes: Vec::new(),
            domain: None,
            options: DhcpOptions::new(),
        }
    }

    /// Whether `ip` is one of its routers or servers.
    pub fn is_infrastructure(&self, ip: Ipv4Addr) -> bool {
        let mut servers = self.dns.iter().chain(&self.ntp).chain(&self.gateway);
        servers.any(|it| *it == ip) || self.routes.iter().any(|route| route.via == ip)
    }
}

/// A static route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The network that it leads to.
    #[schemars(with = "Cidr")]
    #[schemars(extend("x-file" = { "required": r#""10.10.0.0/22""# }))]
    pub to: Ipv4Net,
    /// The router, which lies in the subnet.
    #[schemars(extend("x-file" = { "required": r#""10.12.0.1""# }))]
    pub via: Ipv4Addr,
}

/// Defaults for every node of one role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    /// What its nodes are deployed with, unless they or the command name another.
    pub profile: Option<Name>,
    /// Overrides the subnet's `secure_boot`.
    pub secure_boot: Option<bool>,
    /// Overrides the subnet's `identity`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<super::Identity>,
    /// The planes of its nodes, by subnet. A node's own keys go before these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = {
        "fix": r#"write each like nic.storage = { match = { driver = "ice" } }, named after its subnet"#,
    }))]
    pub nic: BTreeMap<Name, super::Plane>,
    /// Which disk an image goes on. It replaces the profile's `disk` or `layout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<super::DiskHints>,
    /// How its nodes' disks are laid out, in place of `disk`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Name>,
    pub power: Option<super::PowerKeys>,
    pub vm: Option<super::VmKeys>,
    /// Kernel arguments, as a one-line template. They follow the profile's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cmdline: Option<String>,
    /// Your own values, which templates see as `node.vars`. A node's own go first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "fix": r#"write it like { hugepages = 64 }"# }))]
    pub vars: BTreeMap<String, super::Var>,
    /// One line for people to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}
