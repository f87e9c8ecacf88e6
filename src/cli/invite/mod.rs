//! `rackctl enlist rack`: a join token, alone or inside cloud-init's files.

mod interfaces;
mod package;
mod regions;
mod seed;

use super::{
    connect::Daemon,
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
pub struct Args {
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

/// A join token, with cloud-init's files if those were asked for.
#[derive(Serialize)]
pub struct Invitation {
    #[serde(flatten)]
    join: JoinToken,
    #[serde(flatten)]
    seed: Option<Seed>,
    /// For the operator.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, context: &Context, client: &Client) -> Result<()> {
        let made = self.invite(&context.daemon, client, false)?;
        let (text, advice) = match (&made.seed, &self.host.seed) {
            (None, _) => (
                made.join.token.expose().to_owned(),
                format!("Put the token in the join_token_file of {}.", self.name),
            ),
            (Some(seed), folder) => (
                folder
                    .as_ref()
                    .map_or(Ok(seed.stream()), |it| seed.write(it))?,
                "The user-data holds a join token.".to_owned(),
            ),
        };
        context.show(&made, |_| text)?;
        made.notes.iter().for_each(note);
        if made.seed.is_some() && self.host.seed.is_none() && !context.json {
            note("These are two files: --seed FOLDER and --json output them separately.");
        }
        let expires = relative(made.join.expires, Time::now());
        note(format_args!(
            "{advice} It works once, and expires {expires}."
        ));
        Ok(())
    }

    /// A new token voids the last, so it is asked for once all else is settled.
    pub fn invite(&self, daemon: &Daemon, client: &Client, reuse: bool) -> Result<Invitation> {
        let (name, host) = (&self.name, &self.host);
        // The parser lets these through only together, and with --cloud-init.
        let (Some(source), Some(transit), Some(admin)) =
            (&host.package, &host.transit, &host.admin)
        else {
            let package = None;
            return Ok(Invitation {
                join: client.join_token(name, &Invite { package, reuse })?,
                seed: None,
                notes: Vec::new(),
            });
        };
        let package = Package::open(source, host.package_sha256)?;
        let declaration = client.site()?.declaration;
        let interfaces = Interfaces::plan(name, [transit, admin], &host.addresses, &declaration)?;
        // A region that does not say so is also too old to serve a package.
        let listen = client.status()?.region.and_then(|region| region.listen);
        let listen = listen.ok_or_else(|| {
            Error::conflict("the region is too old for --cloud-init; upgrade it first")
        })?;
        let regions = match &host.regions[..] {
            [] => regions::usual(daemon.urls(), listen, &interfaces.transit)?,
            given => given.to_vec(),
        };
        regions::check(&regions, &interfaces.transit)?;
        let on_admin_network = regions.iter().any(|url| {
            let ip = url.address().0.parse().ok();
            let subnet = ip.and_then(|ip| declaration.site.subnet_of(ip));
            subnet.is_some_and(|(_, it)| it.dhcp != DhcpMode::Off)
        });
        let ssh_keys = match &host.ssh_keys[..] {
            [] => declaration.site.ssh_keys,
            files => public_keys(files)?,
        };
        if let Some(folder) = &host.seed {
            seed::prepare(folder)?;
        }
        let authority = client.ca()?;
        let package = package.place(client)?;

        let join = client.join_token(name, &package.invite(reuse))?;
        let seed = Seed::of(&Recipe {
            join: &join,
            interfaces: &interfaces,
            regions: &regions,
            ssh_keys: &ssh_keys,
            authority: &authority,
            package: &package,
        })?;
        let mut notes = vec![format!(
            "Rack {name} will have {} on its transit interface and {} on its admin interface, and call {}.",
            interfaces.transit,
            interfaces.admin,
            super::output::some_of(&regions)
        )];
        if on_admin_network && host.regions.is_empty() {
            notes.push("That is on an admin network. Unless its transit interface leads there, run this again with --region.".to_owned());
        }
        if ssh_keys.is_empty() {
            notes.push("Nobody can log in to it: for that, add --ssh-key.".to_owned());
        }
        let seed = Some(seed);
        Ok(Invitation { join, seed, notes })
    }
}
