//! The queries of the lists of nodes, leases, racks, images, secrets and tokens.
//! An item must meet every condition given.

use super::{RackInfo, TokenInfo, TokenRole};
use rackd_model::{
    Arch, Image, Label, Mac, Name, Node, Problem, Site, State, Where, serde_as_text, text_schema,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, net::Ipv4Addr, str::FromStr};

/// Each word is looked for in every node.
const SEARCH_CHARS: usize = 256;

/// Whether `value` is what is wanted, if anything is.
pub fn meets<T: PartialEq>(wanted: &Option<T>, value: Option<&T>) -> bool {
    wanted.is_none() || wanted.as_ref() == value
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFilter {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those of this role.
    pub role: Option<Name>,
    /// Only those with this tag.
    pub tag: Option<String>,
    /// Only those of this rack.
    pub rack: Option<Name>,
    /// Only those in this zone.
    pub zone: Option<Name>,
    /// Only those whose deployment has this profile, or that have no deployment and
    /// would get it.
    pub profile: Option<Name>,
    /// Only members of this cluster.
    pub cluster: Option<Label>,
    /// Only those with this address, as their `ip` or on a further network.
    pub ip: Option<Ipv4Addr>,
    /// Only those in which each of these words occurs, in any letter case: in the name,
    /// a MAC, an address, the role, zone, rack or a tag, or the board's vendor,
    /// product, serial number or UUID.
    pub q: Option<Search>,
    /// Only those that are known to run something other than the site has now, or only
    /// the rest.
    pub outdated: Option<bool>,
    /// Only those that are allocated to this owner.
    pub owner: Option<Name>,
    /// Only those that are allocated under this key.
    pub key: Option<Name>,
    /// Only those whose hardware and fields meet these conditions.
    #[serde(rename = "where")]
    pub conditions: Option<Where>,
}

impl NodeFilter {
    /// `site` matters only to `profile` and `outdated`, and `images` only to `outdated`.
    pub fn admits(&self, node: &Node, site: &Site, images: &BTreeMap<Name, Image>) -> bool {
        let differs = || (node.outdated(site, images)).is_some_and(|it| !it.differences.is_empty());
        let deployed = node.deployment.as_ref().map(|it| &it.profile_name);
        meets(&self.state, Some(&node.state))
            && meets(&self.role, node.spec.role.as_ref())
            && meets(&self.rack, node.rack.as_ref())
            && meets(&self.zone, node.spec.zone.as_ref())
            && meets(&self.profile, deployed.or_else(|| site.profile_for(node)))
            && meets(
                &self.cluster,
                node.membership.as_ref().map(|it| &it.cluster),
            )
            && self.tag.iter().all(|tag| node.spec.tags.contains(tag))
            && self.ip.is_none_or(|ip| addresses(node).any(|it| it == ip))
            && meets(&self.owner, node.allocated_to())
            && meets(&self.key, node.allocation_key())
            && self.conditions.iter().all(|it| it.admits(node))
            && self.q.iter().all(|search| search.finds(node))
            && self.outdated.is_none_or(|wanted| wanted == differs())
    }
}

fn addresses(node: &Node) -> impl Iterator<Item = Ipv4Addr> {
    let planes = node.plane_ips().map(|(_, ip)| ip);
    super::nodes::shown_ip(node).into_iter().chain(planes)
}

/// In lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct Search(String);

impl Search {
    fn finds(&self, node: &Node) -> bool {
        let mut texts = vec![node.name.to_string()];
        texts.extend(
            node.macs()
                .flat_map(|mac| [mac.to_string(), mac.dashed(), hex::encode(mac.0)]),
        );
        texts.extend(addresses(node).map(|ip| ip.to_string()));
        let names = [&node.spec.role, &node.spec.zone, &node.rack];
        texts.extend(names.into_iter().flatten().map(Name::to_string));
        texts.extend(node.spec.tags.iter().cloned());
        if let Some(it) = node.inventory.as_ref().map(|it| &it.system) {
            let board = [&it.vendor, &it.product, &it.serial, &it.uuid];
            texts.extend(board.into_iter().flatten().cloned());
        }
        let text = texts.join(" ").to_lowercase();
        self.0.split_whitespace().all(|word| {
            text.contains(word)
                || word
                    .parse()
                    .is_ok_and(|mac: Mac| node.macs().any(|it| it == mac))
        })
    }
}

impl FromStr for Search {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let fix = format!("use up to {SEARCH_CHARS} characters");
        (text.chars().count() <= SEARCH_CHARS)
            .then(|| Self(text.to_lowercase()))
            .ok_or_else(|| Problem::invalid(text, "a search", fix))
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Search);
text_schema!(Search, "Words to look for, with spaces between them.", "maxLength": SEARCH_CHARS);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseFilter {
    /// Only this rack's. It is an error if that rack is away.
    pub rack: Option<Name>,
    /// Only those of this MAC.
    pub mac: Option<Mac>,
    /// Only those of this address.
    pub ip: Option<Ipv4Addr>,
    /// Only those in this subnet.
    pub subnet: Option<Name>,
    /// Only those of the node with this name.
    pub node: Option<Label>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RackListFilter {
    /// Only those whose link is up, or only those that are away.
    pub connected: Option<bool>,
    /// Only the one with this name.
    pub name: Option<Name>,
}

impl RackListFilter {
    pub fn admits(&self, rack: &RackInfo) -> bool {
        meets(&self.connected, Some(&rack.connected)) && meets(&self.name, Some(&rack.name))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageFilter {
    /// Only those for this architecture.
    pub arch: Option<Arch>,
    /// Only the one with this name.
    pub name: Option<Name>,
}

impl ImageFilter {
    pub fn admits(&self, image: &Image) -> bool {
        meets(&self.arch, image.arch.as_ref()) && meets(&self.name, Some(&image.name))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretFilter {
    /// Only the one with this name.
    pub name: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenFilter {
    /// Only those with this role.
    pub role: Option<TokenRole>,
    /// Only those with this name.
    pub name: Option<Name>,
}

impl TokenFilter {
    pub fn admits(&self, token: &TokenInfo) -> bool {
        meets(&self.role, Some(&token.role)) && meets(&self.name, token.name.as_ref())
    }
}
