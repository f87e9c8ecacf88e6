//! `rackctl enlist rack`: a join token, alone or inside cloud-init's files.

mod interfaces;
mod package;
mod regions;
mod seed;

use super::{
    init::host::public_keys,
    output::{Context, note},
    source::Source,
    table::relative,
};
use anyhow::Result;
use interfaces::{Interfaces, Nic};
use package::Package;
use rackd_client::Client;
use rackd_model::{DhcpMode, Digest, Name, Time};
use rackd_protocol::api::{Error, Invite, JoinToken};
use rackd_rack::RegionUrl;
use seed::{Recipe, Seed};
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl enlist rack dc0 > join-token
  rackctl enlist rack dc1 --cloud-init --package rackd.deb \\
    --transit enp1s0 --admin enp2s0 --seed dc1-seed")]
pub(crate) struct Args {
    /// As in the rack's own rackd.toml
    name: Name,
    /// Print user-data and network config that turn a cloud image into this rack
    #[arg(long, requires_all = ["package", "transit", "admin"])]
    cloud_init: bool,
    #[command(flatten)]
    host: Box<Host>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With --cloud-init")]
struct Host {
    /// rackd's Debian package: a file, which the region then serves, or a URL for the rack to fetch
    #[arg(long, value_name = "SOURCE", requires = "cloud_init")]
    package: Option<Source>,
    /// The package's SHA-256; required with a URL
    #[arg(long, value_name = "HEX", requires = "cloud_init")]
    package_sha256: Option<Digest>,
    /// The name or MAC of the NIC that leads to the region
    #[arg(long, value_name = "NIC", requires = "cloud_init")]
    transit: Option<Nic>,
    /// The name or MAC of the NIC on which the machines boot
    #[arg(long, value_name = "NIC", requires = "cloud_init")]
    admin: Option<Nic>,
    #[command(flatten)]
    addresses: interfaces::Addresses,
    /// Where the rack finds the region; repeat for several [default: --url, or else this host]
    #[arg(long = "region", value_name = "URL", requires = "cloud_init")]
    regions: Vec<RegionUrl>,
    /// A public key that may log in to the rack; repeat for several [default: the site's ssh_keys]
    #[arg(long = "ssh-key", value_name = "FILE", requires = "cloud_init")]
    ssh_keys: Vec<PathBuf>,
    /// Write user-data, network-config and meta-data there, for NoCloud
    #[arg(long, value_name = "FOLDER", requires = "cloud_init")]
    seed: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    join: &'a JoinToken,
    #[serde(flatten)]
    seed: &'a Seed,
}

impl Args {
    pub(crate) fn run(self, context: &Context, client: &Client) -> Result<()> {
        let (name, host) = (&self.name, &self.host);
        // The parser lets these through only together, and with --cloud-init.
        let (join, advice) = match (&host.package, &host.transit, &host.admin) {
            (Some(source), Some(transit), Some(admin)) => {
                let package = Package::open(source, host.package_sha256)?;
                let join = host.invite(context, client, name, package, [transit, admin])?;
                (join, "The user-data holds a join token.".to_owned())
            }
            _ => {
                let join = client.join_token(name, &Invite::default())?;
                context.show(&join, |join| join.token.expose().to_owned())?;
                (
                    join,
                    format!("Put the token in the join_token_file of {name}."),
                )
            }
        };
        let expires = relative(join.expires, Time::now());
        note(format_args!(
            "{advice} It works once, and expires {expires}."
        ));
        Ok(())
    }
}

impl Host {
    /// A new token voids the last, so it is asked for once all else is settled.
    fn invite(
        &self,
        context: &Context,
        client: &Client,
        name: &Name,
        package: Package,
        nics: [&Nic; 2],
    ) -> Result<JoinToken> {
        let declaration = client.site()?.declaration;
        let interfaces = Interfaces::plan(name, nics, &self.addresses, &declaration)?;
        // A region that does not say so is also too old to serve a package.
        let listen = client.status()?.region.and_then(|region| region.listen);
        let listen = listen.ok_or_else(|| {
            Error::conflict("the region is too old for --cloud-init; upgrade it first")
        })?;
        let regions = match &self.regions[..] {
            [] => regions::usual(context.daemon.urls(), listen, &interfaces.transit)?,
            given => given.to_vec(),
        };
        regions::check(&regions, &interfaces.transit)?;
        let on_admin_network = regions.iter().any(|url| {
            let ip = url.address().0.parse().ok();
            let subnet = ip.and_then(|ip| declaration.site.subnet_of(ip));
            subnet.is_some_and(|(_, it)| it.dhcp != DhcpMode::Off)
        });
        let ssh_keys = match &self.ssh_keys[..] {
            [] => declaration.site.ssh_keys,
            files => public_keys(files)?,
        };
        if let Some(folder) = &self.seed {
            seed::prepare(folder)?;
        }
        let authority = client.ca()?;
        let package = package.place(client)?;

        let join = client.join_token(name, &package.invite())?;
        let seed = Seed::of(&Recipe {
            join: &join,
            interfaces: &interfaces,
            regions: &regions,
            ssh_keys: &ssh_keys,
            authority: &authority,
            package: &package,
        })?;
        let wrote = self.seed.as_ref().map(|folder| seed.write(folder));
        let wrote = wrote.transpose()?;
        let report = Report {
            join: &join,
            seed: &seed,
        };
        context.show(&report, |_| wrote.unwrap_or_else(|| seed.stream()))?;
        note(format_args!(
            "Rack {name} will have {} on its transit interface and {} on its admin interface, and call {}.",
            interfaces.transit,
            interfaces.admin,
            super::output::some_of(&regions)
        ));
        if on_admin_network && self.regions.is_empty() {
            note(
                "That is on an admin network. Unless its transit interface leads there, run this again with --region.",
            );
        }
        if ssh_keys.is_empty() {
            note("Nobody can log in to it: for that, add --ssh-key.");
        }
        if self.seed.is_none() && !context.json {
            note("These are two files: --seed FOLDER and --json output them separately.");
        }
        Ok(join)
    }
}
