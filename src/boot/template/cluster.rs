//! What a template sees of a cluster. It all comes from the site, which every
//! rack has whole.

use super::SubnetVariables;
use minijinja::{Value, value::Serde};
use rackd_model::{Label, Member, Name, Secret, Site, Var};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{Arc, Mutex, PoisonError},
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
    members: Value,
    roles: BTreeMap<Name, Value>,
}

#[derive(Serialize)]
struct MemberVariables<'a> {
    fqdn: String,
    #[serde(flatten)]
    member: &'a Member,
}

/// One cluster's members. They are made into values once, and not for each of them.
struct Roster {
    all: Value,
    by_role: BTreeMap<Name, Value>,
    first_ip: Option<Ipv4Addr>,
}

/// By the cluster's name and domain.
type Rosters = Mutex<BTreeMap<(Label, Option<String>), Arc<Roster>>>;

impl Roster {
    fn of(site: &Site, cluster: &Label) -> Arc<Self> {
        let rosters = site.members.derived(|_| Rosters::default());
        let mut rosters = rosters.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = rosters.entry((cluster.clone(), site.cluster_domain(cluster)));
        let members = site.members.get(cluster).map_or(&[][..], Vec::as_slice);
        entry
            .or_insert_with_key(|(_, domain)| Arc::new(Self::new(members, domain.as_deref())))
            .clone()
    }

    fn new(members: &[Member], domain: Option<&str>) -> Self {
        let (mut all, mut by_role) = (Vec::new(), BTreeMap::<Name, Vec<Value>>::new());
        for member in members {
            let fqdn = match domain {
                Some(domain) => format!("{}.{domain}", member.name),
                None => member.name.to_string(),
            };
            let value = Value::from(Serde(&MemberVariables { fqdn, member }));
            by_role
                .entry(member.role.clone())
                .or_default()
                .push(value.clone());
            all.push(value);
        }
        let by_role = by_role
            .into_iter()
            .map(|(role, all)| (role, Value::from(all)));
        Self {
            all: Value::from(all),
            by_role: by_role.collect(),
            first_ip: members.iter().find_map(|it| it.ip),
        }
    }
}

impl ClusterVariables {
    pub(super) fn new(site: &Site, name: &Label) -> Option<Self> {
        let (cluster, domain) = (site.clusters.get(name)?, site.cluster_domain(name));
        let roster = Roster::of(site, name);
        let roles = cluster.roles.keys().map(|role| {
            let holders = roster.by_role.get(role).cloned();
            (
                role.clone(),
                holders.unwrap_or_else(|| Value::from(Vec::<Value>::new())),
            )
        });
        let within = cluster.api_vip.or(roster.first_ip);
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
            members: roster.all.clone(),
        })
    }
}

/// The variables of a file that `cluster render` writes, which is no node's.
#[derive(Serialize)]
pub struct ClusterContext {
    cluster: Option<ClusterVariables>,
    subnets: Value,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::render;
    use rackd_model::{Cluster, Mac};

    #[test]
    fn members_are_made_into_values_once_and_follow_the_site() {
        let (mut site, name) = (Site::default(), "k8s".parse::<Label>().unwrap());
        let roles = ["control", "worker"].map(|it| (Name::fixed(it), Default::default()));
        let cluster = Cluster {
            roles: roles.into(),
            ..Cluster::default()
        };
        site.clusters.insert(name.clone(), cluster);
        let join = |site: &mut Site, node: &str| {
            site.members.entry(name.clone()).or_default().push(Member {
                name: node.parse().unwrap(),
                role: Name::fixed("control"),
                mac: Mac([2; 6]),
                ip: None,
                zone: None,
                nic: BTreeMap::new(),
            });
        };
        let shown = |site: &Site| {
            let source = "{{ cluster.roles.control | map(attribute='fqdn') | join(' ') }} \
                          {{ cluster.members | length }} {{ cluster.roles.worker }}";
            render(source, &ClusterContext::new(site, &name, BTreeMap::new())).unwrap()
        };
        join(&mut site, "a");
        assert_eq!(shown(&site), "a 1 []");
        assert!(Arc::ptr_eq(
            &Roster::of(&site, &name),
            &Roster::of(&site.clone(), &name)
        ));
        site.domain = Some("lab".to_owned());
        assert_eq!(shown(&site), "a.k8s.lab 1 []");
        join(&mut site, "b");
        assert_eq!(shown(&site), "a.k8s.lab b.k8s.lab 2 []");
    }
}
