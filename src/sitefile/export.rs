//! Writes a declaration as a site file, leaving out what is at its default.

use rackd_model::{Declaration, ImageChoice, NodeSpec, Profile, Subnet};
use std::fmt::Display;

/// A list longer than this gets a line for each item.
const LINE_CHARS: usize = 80;

/// TOML that loads back to the same declaration, given the profiles' files.
pub fn export(declaration: &Declaration) -> String {
    let Declaration { site, nodes } = declaration;
    let mut out = Writer::default();
    out.text("domain", site.domain.as_ref());
    out.list("ssh_keys", site.ssh_keys.iter().map(quoted));
    out.list("backup_keys", site.backup_keys.iter().map(quoted));
    super::services::write(&mut out, &site.services);
    for (name, subnet) in &site.subnets {
        out.header("subnet", name.as_str());
        out.subnet(subnet);
    }
    for (name, profile) in &site.profiles {
        out.header("profile", name.as_str());
        out.profile(profile);
    }
    for (name, host) in &site.hosts {
        out.header("host", name.as_str());
        for (key, value) in host.values() {
            out.bare(key, value);
        }
    }
    for (name, role) in &site.roles {
        out.header("role", name.as_str());
        out.text("profile", role.profile.as_ref());
        out.bare("secure_boot", role.secure_boot);
        out.bare("power", role.power.as_ref());
        out.bare("vm", role.vm.as_ref());
    }
    for (name, cluster) in &site.clusters {
        out.header("cluster", name.as_str());
        for (key, value) in cluster.values() {
            out.bare(key, value);
        }
    }
    for (name, hook) in &site.webhooks {
        out.header("webhook", name.as_str());
        super::webhooks::write(&mut out, hook);
    }
    for (name, spec) in nodes {
        out.header("node", name.as_str());
        out.node(spec);
    }
    out.0
}

pub(super) fn quoted(value: impl Display) -> String {
    toml::Value::String(value.to_string()).to_string()
}

#[derive(Default)]
pub(super) struct Writer(String);

impl Writer {
    pub(super) fn table(&mut self, path: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0 += &format!("[{path}]\n");
    }

    fn header(&mut self, kind: &str, name: &str) {
        let quote = if name.contains('.') { "\"" } else { "" };
        self.table(&format!("{kind}.{quote}{name}{quote}"));
    }

    pub(super) fn bare(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.0 += &format!("{key} = {value}\n");
        }
    }

    pub(super) fn text(&mut self, key: &str, value: Option<impl Display>) {
        self.bare(key, value.map(quoted));
    }

    pub(super) fn list(&mut self, key: &str, items: impl Iterator<Item = String>) {
        let items: Vec<_> = items.collect();
        let line = items.join(", ");
        let list = match line.len() {
            0 => None,
            1..=LINE_CHARS => Some(format!("[{line}]")),
            _ => Some(format!("[\n  {},\n]", items.join(",\n  "))),
        };
        self.bare(key, list);
    }

    fn subnet(&mut self, subnet: &Subnet) {
        let default = Subnet::new(Vec::new(), subnet.cidr, subnet.dhcp);
        match &subnet.racks[..] {
            [rack] => self.text("rack", Some(rack)),
            racks => self.list("rack", racks.iter().map(quoted)),
        }
        self.text("cidr", Some(subnet.cidr));
        self.text("pool", subnet.pool);
        self.text("dhcp", Some(subnet.dhcp));
        self.text("unknown", unless(subnet.unknown, default.unknown));
        self.text("lease", unless(subnet.lease, default.lease));
        self.bare("secure_boot", unless(subnet.secure_boot, false));
        self.bare("mtu", subnet.mtu);
        self.bare("vlan", subnet.vlan);
        self.text("gateway", subnet.gateway);
        self.list("dns", subnet.dns.iter().map(quoted));
        self.list("ntp", subnet.ntp.iter().map(quoted));
        let routes = subnet.routes.iter();
        let routes = routes.map(|one| format!("{{ to = \"{}\", via = \"{}\" }}", one.to, one.via));
        self.list("routes", routes);
    }

    fn profile(&mut self, profile: &Profile) {
        match &profile.image {
            ImageChoice::One(name) => self.text("image", Some(name)),
            ImageChoice::PerArch(names) => {
                let pairs = names.iter();
                let pairs = pairs.map(|(arch, name)| format!("{arch} = \"{name}\""));
                let pairs = pairs.collect::<Vec<_>>().join(", ");
                self.bare("image", Some(format!("{{ {pairs} }}")));
            }
        }
        self.text("cmdline", unless(profile.cmdline.as_str(), ""));
        if let Some(file) = &profile.config {
            self.text(file.kind.as_str(), Some(&file.path));
        }
        self.text("boot", profile.boot);
        self.bare("disk", profile.disk.as_ref());
        self.bare("kexec", unless(profile.kexec, false));
        self.text("deployed_when", profile.deployed_when);
        self.text("timeout", unless(profile.timeout, Profile::DEFAULT_TIMEOUT));
    }

    fn node(&mut self, spec: &NodeSpec) {
        self.text("mac", Some(spec.mac));
        self.text("ip", spec.ip);
        for (subnet, plane) in &spec.nic {
            let quote = if subnet.as_str().contains('.') {
                "\""
            } else {
                ""
            };
            self.bare(&format!("nic.{quote}{subnet}{quote}"), Some(plane));
        }
        self.text("rack", spec.rack.as_ref());
        self.text("role", spec.role.as_ref());
        self.text("zone", spec.zone.as_ref());
        self.list("tags", spec.tags.iter().map(quoted));
        self.text("profile", spec.profile.as_ref());
        self.bare("secure_boot", spec.secure_boot);
        self.bare("disk", spec.disk.as_ref());
        self.bare("protected", spec.protected);
        self.bare("power", spec.power.as_ref());
        self.bare("vm", spec.vm.as_ref());
    }
}

pub(super) fn unless<T: PartialEq>(value: T, default: T) -> Option<T> {
    (value != default).then_some(value)
}
