//! The parts of a site that can be changed one at a time, and who owns each.

use super::{
    Cluster, Host, Layout, Name, Problem, Profile, Reservation, Role, Site, Step, Subnet, Webhook,
    plan::Kind, services::Services,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeSet;

/// What the API's routes for one kind of thing take and give.
pub trait Spec:
    Clone + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    const KIND: Kind;
}

impl Spec for super::NodeSpec {
    const KIND: Kind = Kind::Node;
}

/// A named table of a site, or its settings.
pub trait Part: Spec {
    fn names(site: &Site) -> Vec<Name>;
    fn get(site: &Site, name: &Name) -> Option<Self>;
    /// `None` removes it.
    fn set(site: &mut Site, name: &Name, part: Option<Self>) -> Result<(), Problem>;
}

macro_rules! parts {
    ($($type:ident in $field:ident,)+) => {
        $(
            impl Spec for $type {
                const KIND: Kind = Kind::$type;
            }

            impl Part for $type {
                fn names(site: &Site) -> Vec<Name> {
                    site.$field.keys().flat_map(|it| it.as_str().parse()).collect()
                }

                fn get(site: &Site, name: &Name) -> Option<Self> {
                    site.$field.get(name.as_str()).cloned()
                }

                fn set(site: &mut Site, name: &Name, part: Option<Self>) -> Result<(), Problem> {
                    match part {
                        Some(part) => site.$field.insert(name.as_str().parse()?, part),
                        None => site.$field.remove(name.as_str()),
                    };
                    Ok(())
                }
            }
        )+

        impl PartName {
            /// `None` if `one` lacks it, and else whether `other` has the same.
            pub(crate) fn agrees(&self, one: &Site, other: &Site) -> Option<bool> {
                fn agrees<T: Part>(name: &Name, one: &Site, other: &Site) -> Option<bool> {
                    Some(Some(T::get(one, name)?) == T::get(other, name))
                }
                match self.kind {
                    $(Kind::$type => agrees::<$type>(&self.name, one, other),)+
                    Kind::Site => agrees::<SiteSettings>(&self.name, one, other),
                    Kind::Node => None,
                }
            }

            /// Makes `to` have it as `from` has.
            pub fn copy(&self, from: &Site, to: &mut Site) {
                fn copy<T: Part>(name: &Name, from: &Site, to: &mut Site) {
                    // `from` has taken the same name.
                    T::set(to, name, T::get(from, name)).ok();
                }
                match self.kind {
                    $(Kind::$type => copy::<$type>(&self.name, from, to),)+
                    Kind::Site => copy::<SiteSettings>(&self.name, from, to),
                    Kind::Node => {}
                }
            }
        }
    };
}

parts! {
    Subnet in subnets,
    Reservation in reservations,
    Layout in layouts,
    Profile in profiles,
    Role in roles,
    Step in steps,
    Host in hosts,
    Cluster in clusters,
    Webhook in webhooks,
}

/// One part of a site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PartName {
    pub kind: Kind,
    pub name: Name,
}

/// The parts that the API owns. A site file owns the others, and each node has its own `origin`.
pub type ApiParts = BTreeSet<PartName>;

impl std::fmt::Display for PartName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            Kind::Site => f.write_str("the table of the site's settings"),
            kind => write!(f, "{kind} {}", self.name),
        }
    }
}

/// All that a site file says outside its named tables. Its one name is `site`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteSettings {
    pub domain: Option<String>,
    pub ssh_keys: Vec<String>,
    pub backup_keys: Vec<String>,
    pub services: Services,
    pub netbox: Option<super::NetBox>,
}

impl SiteSettings {
    pub const NAME: &str = "site";
}

impl Spec for SiteSettings {
    const KIND: Kind = Kind::Site;
}

impl Part for SiteSettings {
    fn names(site: &Site) -> Vec<Name> {
        let name = Name::fixed(Self::NAME);
        Vec::from_iter(Self::get(site, &name).map(|_| name))
    }

    fn get(site: &Site, name: &Name) -> Option<Self> {
        let settings = Self {
            domain: site.domain.clone(),
            ssh_keys: site.ssh_keys.clone(),
            backup_keys: site.backup_keys.clone(),
            services: site.services.clone(),
            netbox: site.netbox.clone(),
        };
        (name.as_str() == Self::NAME && settings != Self::default()).then_some(settings)
    }

    fn set(site: &mut Site, name: &Name, part: Option<Self>) -> Result<(), Problem> {
        if name.as_str() != Self::NAME {
            let what = "the name of the site's settings";
            return Err(Problem::invalid(name.as_str(), what, "call them site"));
        }
        if part == Some(Self::default()) {
            let fix = "set a key, or delete the settings";
            return Err(Problem::new(&[], "the settings are empty", fix));
        }
        let it = part.unwrap_or_default();
        (site.domain, site.ssh_keys) = (it.domain, it.ssh_keys);
        (site.backup_keys, site.services) = (it.backup_keys, it.services);
        site.netbox = it.netbox;
        Ok(())
    }
}
