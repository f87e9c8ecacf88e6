//! What a template sees of a cluster. It all comes from the site, which every
//! rack has whole.

use super::SubnetVariables;
use rackd_model::{Label, Member, Name, Secret, Site, Var};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

#[derive(Clone, Debug, Serialize)]
pub(super) struct ClusterVariables {
    name: Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    #[serde(flatten)]
    vips: BTreeMap<&'static str, Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet: Option<SubnetVariables>,
    tags: BTreeSet<String>,
    vars: BTreeMap<String, Var>,
    members: Vec<MemberVariables>,
    roles: BTreeMap<Name, Vec<MemberVariables>>,
}

#[derive(Clone, Debug, Serialize)]
struct MemberVariables {
    fqdn: String,
    #[serde(flatten)]
    member: Member,
}

impl ClusterVariables {
    pub(super) fn new(site: &Site, name: &Label) -> Option<Self> {
        let (cluster, domain) = (site.clusters.get(name)?, site.cluster_domain(name));
        let members = site.members.get(name).into_iter().flatten();
        let members = members.map(|member| MemberVariables {
            fqdn: match &domain {
                Some(domain) => format!("{}.{domain}", member.name),
                None => member.name.to_string(),
            },
            member: member.clone(),
        });
        let members: Vec<_> = members.collect();
        let roles = cluster.roles.keys().map(|role| {
            let holders = members.iter().filter(|it| it.member.role == *role);
            (role.clone(), holders.cloned().collect())
        });
        let within = (cluster.api_vip).or_else(|| members.iter().find_map(|it| it.member.ip));
        Some(Self {
            name: name.clone(),
            domain,
            vips: cluster.vips().collect(),
            subnet: within
                .and_then(|ip| site.subnet_of(ip))
                .map(SubnetVariables::new),
            tags: cluster.tags.clone(),
            vars: cluster.vars.clone(),
            roles: roles.collect(),
            members,
        })
    }
}

/// The variables of a file that `cluster render` writes, which is no node's.
#[derive(Serialize)]
pub struct ClusterContext {
    cluster: Option<ClusterVariables>,
    subnets: BTreeMap<Name, SubnetVariables>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    ssh_keys: Vec<String>,
    secrets: BTreeMap<Name, Secret>,
}

impl ClusterContext {
    pub fn new(site: &Site, name: &Label, secrets: BTreeMap<Name, Secret>) -> Self {
        Self {
            cluster: ClusterVariables::new(site, name),
            subnets: SubnetVariables::all(site),
            domain: site.domain.clone(),
            ssh_keys: site.ssh_keys.clone(),
            secrets,
        }
    }
}
