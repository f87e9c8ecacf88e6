//! One boot of one deployed node, and the URLs that belong to it.

use super::{
    network::{self, Network, Unrendered},
    template::Context,
};
use rackd_model::{
    Blob, Boot, BootPath, Deployment, DhcpMode, Image, Name, Node, Subnet, View, word_enum,
};
use rackd_protocol::link::kexec::LOOPBACK;
use std::net::{Ipv4Addr, SocketAddrV4};

word_enum!(
    /// What a boot's private folder holds beside a secret image's files.
    Part, "a part of a configuration" {
    MetaData = "meta-data",
    UserData = "user-data",
    VendorData = "vendor-data",
    NetworkConfig = "network-config",
    /// rackd's wrapper, which merges the user's file.
    Ignition = "config.ign",
    UserIgnition = "user.ign",
    /// A file in a format that rackd does not know.
    Config = "config",
    /// Where the OS posts its report.
    Report = "report",
    /// Where it posts its output, if its first boot fails.
    Log = "log",
});

#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub view: &'a View,
    pub node: &'a Node,
    pub deployment: &'a Deployment,
    pub boot: &'a Boot,
    /// The rack's HTTP server, at the address that the node asked.
    pub server: SocketAddrV4,
    /// The address that the node asked from.
    pub peer: Ipv4Addr,
}

impl<'a> Session<'a> {
    /// Whether the agent starts the kernel, and gives it its secret files.
    pub fn is_by_kexec(&self) -> bool {
        self.boot.agent.is_some() && self.deployment.profile.boot.is_some()
    }

    /// Where the OS finds it.
    pub fn url(&self, part: Part) -> String {
        self.part(part)
            .url(self.server_of(!matches!(part, Part::Report | Part::Log)))
    }

    /// Where the OS finds one of its image's further files.
    pub(crate) fn file_url(&self, image: &Image, name: Name, blob: Blob) -> String {
        self.path(image, name, blob)
            .url(self.server_of(image.secret))
    }

    fn server_of(&self, secret: bool) -> SocketAddrV4 {
        match secret && self.is_by_kexec() {
            true => LOOPBACK,
            false => self.server,
        }
    }

    pub fn part(&self, part: Part) -> BootPath {
        self.private(Name::fixed(part.as_str()))
    }

    /// Where the node finds a part of its image.
    pub fn path(&self, image: &Image, part: Name, blob: Blob) -> BootPath {
        // A loader that fetches an installer spends its grant, so only the node may.
        let spends = self.deployment.profile.boot == Some(rackd_model::BootMode::Once);
        match image.secret || (spends && !self.is_by_kexec()) {
            true => self.private(part),
            false => BootPath::Public {
                sha256: blob.sha256,
                part,
            },
        }
    }

    fn private(&self, part: Name) -> BootPath {
        BootPath::Private {
            mac: self.boot.mac,
            token: self.boot.token,
            part,
        }
    }

    /// The address that the OS must set itself, since another server leases.
    pub(crate) fn static_address(&self) -> Option<(Ipv4Addr, &'a Subnet)> {
        let ip = self.node.spec.ip?;
        let (_, subnet) = self.view.site.subnet_of(ip)?;
        (subnet.dhcp == DhcpMode::Proxy).then_some((ip, subnet))
    }

    pub fn network(&self) -> Network {
        let site = &self.view.site;
        let domain = site
            .subnet_of(self.ip())
            .and_then(|(_, it)| site.domain_of(it));
        Network::of(site, self.node, self.boot.mac)
            .resolving(domain, &self.servers(rackd_model::Service::Dns))
    }

    /// For cloud-init's seed: the profile's own, or else rackd's.
    pub fn network_config(&self) -> Result<String, Unrendered> {
        match &self.deployment.profile.network_config {
            Some(file) => network::render(file, self.context()),
            None => Ok(self.network().netplan()),
        }
    }

    /// The node's address on the network that it boots from.
    pub(crate) fn ip(&self) -> Ipv4Addr {
        self.node.spec.ip.unwrap_or(self.peer)
    }

    pub(crate) fn fqdn(&self) -> String {
        self.view.site.fqdn_at(&self.node.name, self.ip())
    }

    pub fn context(&self) -> Context {
        let named = self.deployment.profile.secrets();
        let secrets =
            named.filter_map(|name| Some((name.clone(), self.view.secrets.get(name)?.clone())));
        let (site, report_url) = (&self.view.site, self.url(Part::Report));
        Context::new(site, self.node, self.ip(), secrets.collect(), report_url)
            .with_servers(|service| self.servers(service))
    }
}
