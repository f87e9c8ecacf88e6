//! How what a node runs differs from what it would be given now.
//!
//! A deployment has its own copy of the profile and the images. The node's settings
//! are read when its configuration is served, so each boot notes them.

use super::{
    Boot, Deployment, DhcpMode, Digest, Image, Name, Node, Payload, Profile, Site, State, Subnet,
    keys::inline,
    plan::{Field, changes::profile_changed},
    version_of,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use toml::{Table, Value};

/// The keys of a node or a role that are not noted as they stand. Any other is, so a
/// new key counts unless it is listed here.
const LEFT_OUT: [&str; 17] = [
    // These are noted as they take effect.
    "cmdline",
    "ip",
    "nic",
    "profile",
    "vars",
    // These change nothing in a system.
    "description",
    "identity",
    "mac",
    "power",
    "protected",
    "rack",
    "role",
    "secure_boot",
    "tags",
    "tpm",
    "vm",
    "zone",
];
/// The keys of a subnet that a system with a static address writes down.
const WRITTEN_DOWN: [&str; 6] = ["cidr", "dns", "domain", "gateway", "mtu", "routes"];
/// Of a longer value, a node keeps the start and a digest.
const VALUE_CHARS: usize = 160;
/// Hex digits of a digest: enough to tell two values apart.
const DIGITS: usize = 12;

/// What a node's system is given beside its profile, by keys like `nic.storage.ip`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

/// How a deployed node compares with the site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outdated {
    /// In each, `before` is what the node runs, and `after` what it would be given now.
    /// With none, it is up to date as far as is known.
    pub differences: Vec<Field>,
    /// An older rack deployed it, so only its profile and its image can be compared.
    pub settings_unknown: bool,
}

impl Settings {
    fn of(site: &Site, node: &Node) -> Self {
        let (mut all, spec) = (Self::default(), &node.spec);
        let mut keys = site.role_of(spec).map(table).unwrap_or_default();
        keys.extend(table(spec));
        keys.retain(|key, _| !LEFT_OUT.contains(&key));
        let name = spec
            .ip
            .map_or_else(|| site.fqdn(&node.name), |ip| site.fqdn_at(&node.name, ip));
        keys.insert("name".into(), name.into());
        keys.extend(
            node.reserved_ip()
                .map(|ip| ("ip".into(), ip.to_string().into())),
        );
        keys.extend(
            site.cmdline_of(spec)
                .map(|it| ("cmdline".into(), it.into())),
        );
        for (key, value) in keys {
            all.add(key, value);
        }
        let deployed = node.deployment.as_ref().map(|it| &it.profile);
        if let Some((_, layout)) = site.layout_for(spec, deployed)
            && deployed.is_some_and(|it| it.boot.is_none())
        {
            // What is kept changes nothing in a system.
            let mut keys = table(layout);
            keys.remove("keep");
            let mut volumes = keys.remove("volumes");
            for (_, volume) in volumes.iter_mut().flat_map(Value::as_table_mut).flatten() {
                // Nor does a deployment change the disks or the size of what it preserves.
                if let Some(volume) = volume.as_table_mut()
                    && volume.remove("preserve").is_some()
                {
                    volume.retain(|key, _| !["disks", "size"].contains(&key));
                }
            }
            keys.extend(volumes.map(|it| ("volume".to_owned(), it)));
            all.add("layout".to_owned(), keys.into());
        }
        let mut vars = site.vars_of(spec);
        // Those that its deployment replaces reach no template.
        vars.retain(|name, _| !(node.deployment.iter()).any(|it| it.own.vars.contains_key(name)));
        for (name, value) in vars {
            all.note(format!("vars.{name}"), value.to_string());
        }
        for (name, plane) in node.planes(site) {
            let mut plane = table(&plane);
            plane.remove("fixed_ip");
            all.add(format!("nic.{name}"), plane.into());
            if let Some(subnet) = site.subnets.get(&name) {
                all.subnet(&name, subnet, &WRITTEN_DOWN);
            }
        }
        // What DHCP hands out reaches a running system by itself.
        match spec.ip.and_then(|ip| site.subnet_of(ip)) {
            Some((name, it)) if it.dhcp == DhcpMode::Proxy => all.subnet(name, it, &WRITTEN_DOWN),
            Some((name, it)) => all.subnet(name, it, &["mtu"]),
            None => {}
        }
        all
    }

    fn subnet(&mut self, name: &Name, subnet: &Subnet, wanted: &[&str]) {
        let mut keys = table(subnet);
        keys.retain(|key, _| wanted.contains(&key));
        self.add(format!("subnet.{name}"), keys.into());
    }

    /// What is empty or off is not noted, so an upgrade that brings a key outdates nothing.
    fn add(&mut self, key: String, value: Value) {
        match value {
            Value::Table(inner) => {
                for (name, value) in inner {
                    self.add(format!("{key}.{name}"), value);
                }
            }
            Value::Array(items) if items.is_empty() => {}
            Value::Boolean(false) => {}
            Value::String(text) => self.note(key, text),
            other => self.note(key, inline(&other)),
        }
    }

    fn note(&mut self, key: String, mut text: String) {
        if let Some((end, _)) = text.char_indices().nth(VALUE_CHARS) {
            let digest = Digest::of(text.as_bytes());
            text = format!("{}… (sha256 {digest:.DIGITS$})", &text[..end]);
        }
        self.0.insert(key, text);
    }

    fn differences<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = Field> {
        let keys: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        let fields = keys.into_iter().map(|key| Field {
            key: key.clone(),
            before: self.0.get(key).cloned(),
            after: now.0.get(key).cloned(),
        });
        fields.filter(|field| field.before != field.after)
    }
}

fn table(value: &impl Serialize) -> Table {
    // TOML lacks only numbers above `i64::MAX`, which no site that can be applied has.
    Table::try_from(value).unwrap_or_default()
}

impl Boot {
    /// With the settings that `node` has now.
    pub fn noting(self, site: &Site, node: &Node) -> Self {
        let settings = Some(Settings::of(site, node).into());
        Self { settings, ..self }
    }
}

impl Node {
    /// The profile that redeploying it would use: its default, unless another was chosen.
    pub fn next_profile<'a>(&'a self, site: &'a Site) -> Option<&'a Name> {
        let deployment = self.deployment.as_ref()?;
        let default = site
            .profile_for(self)
            .filter(|_| deployment.by_default != Some(false));
        Some(default.unwrap_or(&deployment.profile_name))
    }

    /// `None` unless it is `deployed`, and by rackd.
    pub fn outdated(&self, site: &Site, images: &BTreeMap<Name, Image>) -> Option<Outdated> {
        let deployment = self.deployment.as_deref();
        let deployment = deployment.filter(|_| self.state == State::Deployed)?;
        let mut differences = of_profile(deployment, self.next_profile(site)?, site);
        differences.extend(of_images(deployment, images));
        let noted = deployment.boot.as_ref().and_then(|it| it.settings.as_ref());
        match noted {
            Some(then) => differences.extend(then.differences(&Settings::of(site, self))),
            None => differences.extend(unwritten_cmdline(site, self, deployment)),
        }
        // The pool's address may have become its own after the boot began.
        let is_held = |it: &Field| it.key == "ip" && it.before.is_none() && self.spec.ip.is_none();
        differences.retain(|it| !is_held(it));
        Some(Outdated {
            differences,
            settings_unknown: noted.is_none(),
        })
    }
}

fn of_profile(deployment: &Deployment, name: &Name, site: &Site) -> Vec<Field> {
    let now = (site.profiles.get(name)).map(|it| deployment.own.applied_to(it));
    let (then, now) = (&deployment.profile, now.as_ref());
    let mut fields = Vec::new();
    if *name != deployment.profile_name || now.is_none() {
        fields.push(Field {
            key: "profile".to_owned(),
            before: Some(deployment.profile_name.to_string()),
            after: now.map(|_| name.to_string()),
        });
    }
    let Some(now) = now.filter(|now| *now != then) else {
        return fields;
    };
    // These say how a node comes to run its system, and not what it runs.
    let mut now = Profile {
        timeout: then.timeout,
        deployed_when: then.deployed_when,
        kexec: then.kexec,
        ..now.clone()
    };
    if let (Some(old), Some(new)) = (&then.config, &mut now.config)
        && (old.content, old.is_template()) == (new.content, new.is_template())
    {
        new.path.clone_from(&old.path);
    }
    fields.extend(profile_changed(then, &now).into_iter().map(|field| Field {
        key: format!("profile.{}", field.key),
        ..field
    }));
    fields
}

fn of_images<'a>(
    deployment: &'a Deployment,
    images: &'a BTreeMap<Name, Image>,
) -> impl Iterator<Item = Field> {
    let content = |it: &Image| format!("content {:.DIGITS$}", version_of(&it.parts()));
    let booted = deployment.boot.as_ref().map(|boot| boot.arch);
    let run = deployment.images.iter();
    let run = run.filter(move |image| booted.is_none() || image.arch == booted);
    run.filter_map(move |then| {
        let now = images.get(&then.name);
        let same = now.is_some_and(|it| (&it.payload, &it.files) == (&then.payload, &then.files));
        (!same).then(|| Field {
            key: format!("image.{}", then.name),
            before: Some(content(then)),
            after: now.map(content),
        })
    })
}

/// A rack that notes no settings writes no kernel arguments to a disk either.
fn unwritten_cmdline(site: &Site, node: &Node, deployment: &Deployment) -> Option<Field> {
    let wanted = site
        .whole_cmdline(&deployment.profile, node)
        .trim()
        .to_owned();
    let is_disk = matches!(deployment.images.first()?.payload, Payload::Disk(_));
    (is_disk && !wanted.is_empty()).then(|| Field {
        key: "cmdline".to_owned(),
        before: None,
        after: Some(wanted),
    })
}

#[cfg(test)]
mod tests;
