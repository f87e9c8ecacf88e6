//! Renders users' `.j2` files and kernel command lines over a node.

mod cluster;
mod includes;

pub use cluster::ClusterContext;
pub use includes::{Include, Template, includes_named};

use ipnet::Ipv4Net;
use minijinja::{
    AutoEscape, Environment, UndefinedBehavior, Value, syntax::SyntaxConfig, value::Serde,
};
use rackd_model::{Label, Mac, Name, Node, PlaneView, Secret, Site, Subnet, Var, limits};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

/// Ends a runaway loop within about a second; real templates use thousands.
const FUEL: u64 = 5_000_000;
/// Tells a template from the files that it includes, none of which can have this name.
const OWN_NAME: &str = "/";
/// Stands in for a URL that exists only once the node boots.
pub(super) const SAMPLE_URL: &str = "http://rack/file";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{}{}{message}",
    file.as_ref().map(|file| format!("in {file}: ")).unwrap_or_default(),
    line.map(|line| format!("line {line}: ")).unwrap_or_default()
)]
pub struct Error {
    /// The included file that `line` belongs to, if it is not the template's own.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub message: String,
}

impl Error {
    fn at(line: Option<usize>, message: String) -> Self {
        let file = None;
        Self {
            file,
            line,
            message,
        }
    }
}

/// The variables of a template. What a node lacks, such as a role, is left
/// undefined, so that using it is an error and `default` can stand in for it.
#[derive(Clone, Debug, Serialize)]
pub struct Context {
    node: NodeVariables,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<cluster::ClusterVariables>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet: Option<SubnetVariables>,
    subnets: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    ssh_keys: Vec<String>,
    #[serde(flatten)]
    extra: Extra,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Extra {
    File {
        secrets: BTreeMap<Name, Secret>,
        report_url: String,
    },
    /// No secrets: anybody on the node can read its command line.
    Cmdline {
        files: BTreeMap<Name, String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        config_url: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize)]
struct NodeVariables {
    name: Label,
    fqdn: String,
    mac: Mac,
    macs: Vec<Mac>,
    ip: Ipv4Addr,
    nic: BTreeMap<Name, PlaneView>,
    tags: BTreeSet<String>,
    vars: BTreeMap<String, Var>,
    #[serde(flatten)]
    optional: BTreeMap<&'static str, Name>,
}

#[derive(Clone, Debug, Serialize)]
struct SubnetVariables {
    name: Name,
    cidr: Ipv4Net,
    prefix: u8,
    netmask: Ipv4Addr,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    dns: Vec<Ipv4Addr>,
    ntp: Vec<Ipv4Addr>,
}

impl SubnetVariables {
    /// It is made once, for all nodes.
    fn all(site: &Site) -> Value {
        struct All(Value);
        let all = site.subnets.table().derived(|subnets| {
            let all = subnets.iter().map(|it| (it.0, Self::new(it)));
            All(Value::from(Serde(&BTreeMap::from_iter(all))))
        });
        all.0.clone()
    }

    fn new((name, subnet): (&Name, &Subnet)) -> Self {
        Self {
            name: name.clone(),
            cidr: subnet.cidr,
            prefix: subnet.cidr.prefix_len(),
            netmask: subnet.cidr.netmask(),
            gateway: subnet.gateway,
            mtu: subnet.mtu,
            vlan: subnet.vlan,
            domain: subnet.domain.clone(),
            dns: subnet.dns.clone(),
            ntp: subnet.ntp.clone(),
        }
    }
}

impl Context {
    /// For `node` at the address `ip`.
    pub fn new(
        site: &Site,
        node: &Node,
        ip: Ipv4Addr,
        secrets: BTreeMap<Name, Secret>,
        report_url: String,
    ) -> Self {
        let assignment = node.membership.as_ref();
        let optional = [
            ("cluster_role", &assignment.map(|it| it.role.clone())),
            ("role", &node.spec.role),
            ("zone", &node.spec.zone),
            ("rack", &node.rack),
        ];
        Self {
            node: NodeVariables {
                name: node.name.clone(),
                fqdn: site.fqdn_at(&node.name, ip),
                mac: node.spec.mac,
                macs: node.macs().collect(),
                nic: node.planes(site).collect(),
                ip,
                tags: node.spec.tags.clone(),
                vars: site.template_vars(node),
                optional: optional
                    .into_iter()
                    .filter_map(|(key, value)| Some((key, value.clone()?)))
                    .collect(),
            },
            cluster: assignment.and_then(|it| cluster::ClusterVariables::new(site, &it.cluster)),
            subnet: site.subnet_of(ip).map(SubnetVariables::new),
            subnets: SubnetVariables::all(site),
            domain: site.domain.clone(),
            ssh_keys: site.ssh_keys.clone(),
            extra: Extra::File {
                secrets,
                report_url,
            },
        }
    }

    /// For trying a template before the node boots. A likely address and rack
    /// stand in for those it does not have yet, and a word for each secret.
    pub fn sample(site: &Site, node: &Node, secrets: &BTreeSet<Name>) -> Self {
        let subnet = match &node.rack {
            Some(rack) => site.subnets.of_rack(rack).next().map(|(_, it)| it),
            None => site.subnets.first_served(),
        };
        let likely = subnet.and_then(|subnet| subnet.cidr.hosts().next());
        let ip = node.known_ip().or(likely).unwrap_or(Ipv4Addr::UNSPECIFIED);
        let words = secrets
            .iter()
            .map(|name| (name.clone(), Secret::new("secret")));
        let mut node = node.clone();
        node.assume_planes(site);
        let mut context = Self::new(site, &node, ip, words.collect(), SAMPLE_URL.to_owned());
        let rack = subnet.and_then(|subnet| subnet.racks.first()).cloned();
        let rack = rack.unwrap_or(Name::fixed("rack"));
        context.node.optional.entry("rack").or_insert(rack);
        context
    }

    /// With the servers that the node is handed, which may be its racks.
    pub(crate) fn with_servers(
        mut self,
        servers: impl Fn(rackd_model::Service) -> Vec<Ipv4Addr>,
    ) -> Self {
        if let Some(subnet) = &mut self.subnet {
            subnet.dns = servers(rackd_model::Service::Dns);
            subnet.ntp = servers(rackd_model::Service::Ntp);
        }
        self
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.node.ip
    }

    /// For trying a template with the real secrets.
    pub fn with_secrets(self, secrets: BTreeMap<Name, Secret>) -> Self {
        Self {
            extra: Extra::File {
                secrets,
                report_url: SAMPLE_URL.to_owned(),
            },
            ..self
        }
    }

    /// For a kernel command line, which sees URLs where a file sees secrets.
    pub(crate) fn with_urls(
        self,
        files: BTreeMap<Name, String>,
        config_url: Option<String>,
    ) -> Self {
        Self {
            extra: Extra::Cmdline { files, config_url },
            ..self
        }
    }
}

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    // Errors name the undefined variable only in debug mode.
    environment.set_debug(true);
    if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
        environment.set_syntax(syntax);
    }
    environment
}

pub fn render(source: &str, context: &impl Serialize) -> Result<String, Error> {
    render_in(&environment(), source, context)
}

fn render_in(
    environment: &Environment<'_>,
    source: &str,
    context: &impl Serialize,
) -> Result<String, Error> {
    let text = environment
        .render_named_str(OWN_NAME, source, Value::from(Serde(context)))
        .map_err(describe)?;
    if text.len() > limits::CONFIG_BYTES {
        let limit = limits::CONFIG_BYTES >> 20;
        let message = format!("it renders to more than the limit of {limit} MiB");
        return Err(Error::at(None, message));
    }
    Ok(text)
}

/// Takes the kind and the detail alone: the full error prints the variables,
/// secrets among them.
fn describe(error: minijinja::Error) -> Error {
    // A mistake in an included file is wrapped once for each file that leads to it.
    let mut error = &error;
    while let Some(inner) = std::error::Error::source(error).and_then(|it| it.downcast_ref()) {
        error = inner;
    }
    let message = match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    };
    Error {
        file: error
            .name()
            .filter(|name| *name != OWN_NAME)
            .map(String::from),
        line: error.line(),
        message,
    }
}

/// The secrets that a template uses. They must be spelled out, as `secrets.NAME`
/// or `secrets["NAME"]`, so that a rack can be sent those and no others.
pub fn secrets_named(source: &str) -> Result<BTreeSet<Name>, Error> {
    members_named(source, "secrets")
}

pub(super) fn members_named(source: &str, variable: &str) -> Result<BTreeSet<Name>, Error> {
    let environment = environment();
    let template = environment
        .template_from_named_str(OWN_NAME, source)
        .map_err(describe)?;
    let mut names = BTreeSet::new();
    for used in template.undeclared_variables(true) {
        let mut path = used.split('.');
        if path.next() != Some(variable) {
            continue;
        }
        match path.next() {
            Some(member) => names.extend(member.parse::<Name>()),
            None => {
                let quoted = quoted_members(source, variable);
                if quoted.is_empty() {
                    let message =
                        format!("write each name out, as {variable}.NAME or {variable}[\"NAME\"]");
                    return Err(Error::at(None, message));
                }
                names.extend(quoted);
            }
        }
    }
    Ok(names)
}

/// The parser reports `secrets["a"]` as a use of all of `secrets`.
fn quoted_members(source: &str, variable: &str) -> Vec<Name> {
    let member = |rest: &str| {
        let inside = rest.trim_start().strip_prefix('[')?;
        let quoted = inside.trim_start().strip_prefix(['"', '\''])?;
        quoted.split(['"', '\'']).next()?.parse().ok()
    };
    source.split(variable).skip(1).filter_map(member).collect()
}
