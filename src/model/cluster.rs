//! A `[cluster.NAME]` table: which nodes it wants, its addresses, and the
//! stages in which it comes up.

use super::{
    ConfigFile, Label, Mac, Name, Node, PlaneView, Problem, Site, Size, Span, serde_as_text,
    word_enum,
};
use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    str::FromStr,
};

/// Room for any health check's path and query.
const PATH_BYTES: usize = 256;

/// A group of nodes that comes up together, in stages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// For each cluster role, the nodes that it takes. The role `control` holds the quorum.
    #[schemars(extend("x-file" = {
        "required": r#"{ control = "ROLE", worker = "ROLE" }"#,
        "fix": r#"write it like { control = "master", worker = "worker" }"#,
    }))]
    pub roles: BTreeMap<Name, MemberSelector>,
    /// The virtual address of its API, which the cluster's own software holds.
    pub api_vip: Option<Ipv4Addr>,
    /// The virtual address of its applications.
    pub ingress_vip: Option<Ipv4Addr>,
    /// Words for selecting it, and for templates.
    #[schemars(extend("x-file" = { "tags": true }))]
    pub tags: BTreeSet<String>,
    /// The order of deployment. With none, every role comes up at once.
    #[schemars(extend("x-file" = {
        "fix": r#"write each stage like { roles = ["control"], ready = ["ssh"] }"#,
    }))]
    pub stages: Vec<ClusterStage>,
    /// Your own values, for templates.
    #[schemars(extend("x-file" = { "fix": r#"write it like { name = "text" }"# }))]
    pub vars: BTreeMap<String, Var>,
    /// The templates that `cluster render` fills in.
    pub render: Vec<ConfigFile>,
}

/// The nodes that one cluster role wants: those in `nodes`, or else `count` or
/// all of those with `role` and `tags`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Seats")]
#[schemars(extend("x-file" = {
    "short": "role",
    "stand_in": {},
    "fix": r#"write a node role in quotes, { nodes = ["NAME"] } or { role = "ROLE", count = 3 }"#,
}))]
#[derive(Display)]
// As the site file writes it.
#[display("{}", super::keys::in_one_line(self))]
pub struct MemberSelector {
    /// These nodes, by name.
    pub nodes: Vec<Label>,
    /// The nodes that have this role.
    pub role: Option<Name>,
    /// The nodes that have all these tags.
    #[schemars(extend("x-file" = { "tags": true }))]
    pub tags: BTreeSet<String>,
    /// Only so many of them, spread over zones.
    #[schemars(extend("x-file" = { "fix": "write a number without quotes, like 3" }))]
    pub count: Option<u16>,
    /// What its nodes are deployed with. A node's own profile goes before it, and its
    /// role's after.
    pub profile: Option<Name>,
    #[schemars(extend("x-file" = {
        "fix": r#"write it like { cpus = 4, memory = "16GiB", disks = ["100GB"] }"#,
    }))]
    pub min: Minimum,
}

/// The least hardware that a node must have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Minimum {
    /// Threads, which is what an OS and a hypervisor call CPUs.
    pub cpus: Option<u16>,
    /// Its memory.
    pub memory: Option<Size>,
    /// A fixed disk of at least each size.
    pub disks: Vec<Size>,
}

/// Cluster roles that are deployed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterStage {
    /// Its cluster roles. Each role is in exactly one stage.
    #[schemars(extend("x-file" = { "required": r#"["control"]"# }))]
    pub roles: Vec<Name>,
    /// What must hold, once its nodes are deployed.
    #[serde(default)]
    pub ready: Vec<Readiness>,
    /// The roles of earlier stages whose work is done once this one is ready.
    #[serde(default)]
    pub release: Vec<Name>,
    /// How long it may take to become ready.
    #[schemars(extend("x-file" = { "default": ClusterStage::DEFAULT_TIMEOUT }))]
    pub timeout: Span,
}

word_enum!(
    /// Whom a check asks. It is never a free address, so that a site file
    /// cannot point a rack at anything but the cluster.
    Whom, "a target" {
    /// Each node of the stage.
    Node = "node",
    Api = "api",
    Ingress = "ingress",
});

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Readiness {
    /// Each node's own OS has reported.
    #[display("report")]
    Report,
    /// Each node greets as an SSH server on port 22.
    #[display("ssh")]
    Ssh,
    #[display("tcp://{_0}:{_1}")]
    Tcp(Whom, u16),
    /// A GET of the path succeeds.
    #[display("https://{_0}:{_1}{_2}")]
    Https(Whom, u16, String),
}

/// A value of the operator's own, for templates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Var {
    Flag(bool),
    Number(i64),
    Text(String),
    List(Vec<Var>),
    Table(BTreeMap<String, Var>),
}

/// A node's place in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: Label,
    pub role: Name,
}

/// What every rack knows of a cluster's node, even one that is not in its replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub name: Label,
    /// Its cluster role.
    pub role: Name,
    pub mac: Mac,
    /// Only an address that an operator chose: any other may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    #[serde(default)]
    pub nic: BTreeMap<Name, PlaneView>,
}

impl Cluster {
    /// The role that holds the quorum.
    pub(crate) const CONTROL: &str = "control";

    /// Each virtual address, with its key.
    pub fn vips(&self) -> impl Iterator<Item = (&'static str, Ipv4Addr)> {
        let all = [("api_vip", self.api_vip), ("ingress_vip", self.ingress_vip)];
        all.into_iter().filter_map(|(key, ip)| Some((key, ip?)))
    }

    /// The stages that it lists, or else one for all its roles.
    pub fn steps(&self) -> Vec<ClusterStage> {
        if !self.stages.is_empty() {
            return self.stages.clone();
        }
        vec![ClusterStage {
            roles: self.roles.keys().cloned().collect(),
            ready: Vec::new(),
            release: Vec::new(),
            timeout: ClusterStage::DEFAULT_TIMEOUT,
        }]
    }
}

impl MemberSelector {
    /// Whether a node has the role and the tags that are asked for.
    pub fn describes(&self, node: &Node) -> bool {
        self.nodes.is_empty()
            && node.allocation.is_none()
            && (self.role.is_none() || self.role == node.spec.role)
            && self.tags.is_subset(&node.spec.tags)
    }

    /// How many nodes it needs, unless it takes all that there are.
    pub fn wanted(&self) -> Option<usize> {
        let named = Some(self.nodes.len()).filter(|count| *count > 0);
        named.or(self.count.map(usize::from))
    }
}

impl ClusterStage {
    /// A deployment's half hour, and as long again for the cluster's software.
    pub const DEFAULT_TIMEOUT: Span = Span::seconds(3600);
}

impl ConfigFile {
    /// The name of the file that `cluster render` makes of it.
    pub fn output(&self) -> &str {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        name.strip_suffix(".j2").unwrap_or(name)
    }
}

/// What is asked of all clusters, for each node. Of two with one key, as in a site that
/// is not yet checked, it has the first.
#[derive(Default)]
struct Index {
    vips: BTreeMap<Ipv4Addr, (Label, &'static str)>,
    named: BTreeMap<Label, Membership>,
    describing: Vec<(Membership, MemberSelector)>,
}

impl Index {
    fn of(clusters: &BTreeMap<Label, Cluster>) -> Self {
        let mut index = Self::default();
        for (name, cluster) in clusters {
            for (key, ip) in cluster.vips() {
                index.vips.entry(ip).or_insert((name.clone(), key));
            }
            for (role, selector) in &cluster.roles {
                let (cluster, role) = (name.clone(), role.clone());
                let place = Membership { cluster, role };
                for node in &selector.nodes {
                    index.named.entry(node.clone()).or_insert(place.clone());
                }
                if selector.nodes.is_empty() {
                    index.describing.push((place, selector.clone()));
                }
            }
        }
        index
    }
}

impl Site {
    /// `CLUSTER.DOMAIN`, if the site has a domain.
    pub fn cluster_domain(&self, cluster: &Label) -> Option<String> {
        self.domain.is_some().then(|| self.fqdn(cluster))
    }

    /// The cluster that has `ip` as a virtual address, and under which key.
    pub fn vip_owner(&self, ip: Ipv4Addr) -> Option<(&Label, &'static str)> {
        let index = self.clusters.derived(Index::of);
        let (name, key) = index.vips.get(&ip)?;
        Some((self.clusters.get_key_value(name)?.0, *key))
    }

    /// The cluster roles that name the node, or describe it.
    pub fn roles_wanting(&self, node: &Node) -> Vec<Membership> {
        let index = self.clusters.derived(Index::of);
        let describing = index.describing.iter().filter(|(_, it)| it.describes(node));
        let describing = describing.map(|(role, _)| role);
        describing
            .chain(index.named.get(&node.name))
            .cloned()
            .collect()
    }

    /// Whether a cluster role lists this name.
    pub fn cluster_names(&self, node: &Label) -> bool {
        self.clusters.derived(Index::of).named.contains_key(node)
    }

    /// The profile that a node is deployed with when a command names none:
    /// its own, its cluster role's, or its role's.
    pub fn profile_for<'a>(&'a self, node: &'a Node) -> Option<&'a Name> {
        let assigned = || {
            let Membership { cluster, role } = node.membership.as_ref()?;
            let selector = self.clusters.get(cluster)?.roles.get(role)?;
            selector.profile.as_ref()
        };
        let own = node.spec.profile.as_ref();
        own.or_else(assigned)
            .or_else(|| self.profile_of(&node.spec))
    }
}

impl FromStr for Readiness {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let read = || {
            let url = super::address::strict_url(text)?;
            let (whom, port) = (url.host_str()?.parse().ok()?, url.port_or_known_default()?);
            let path = &url[url::Position::BeforePath..];
            let plain = crate::is_made_of(text, ":/-._~?=&%");
            match url.scheme() {
                "tcp" if plain && path.is_empty() => Some(Self::Tcp(whom, port)),
                "https" if plain && path.len() <= PATH_BYTES => {
                    Some(Self::Https(whom, port, path.to_owned()))
                }
                _ => None,
            }
        };
        let fix = "write report, ssh, tcp://WHOM:PORT or https://WHOM:PORT/PATH, \
                   where WHOM is the word node, api or ingress";
        match text {
            "report" => Ok(Self::Report),
            "ssh" => Ok(Self::Ssh),
            _ => read().ok_or_else(|| Problem::invalid(text, "a check", fix)),
        }
    }
}

serde_as_text!(Readiness);

impl Readiness {
    pub fn whom(&self) -> Whom {
        match self {
            Self::Report | Self::Ssh => Whom::Node,
            Self::Tcp(whom, _) | Self::Https(whom, ..) => *whom,
        }
    }
}
