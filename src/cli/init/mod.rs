//! `rackctl init`: writes a first site folder, from flags and a few questions.

mod folder;
pub(super) mod host;

use super::{
    failure::Usage,
    output::{Context, can_ask, note},
    table::plain,
};
use anyhow::{Context as _, Result, bail, ensure};
use folder::Choices;
use host::Interface;
use ipnet::Ipv4Net;
use rackd_model::{BackupKey, DhcpMode, Name, Pool};
use rackd_net::interfaces::Selector;
use serde_json::json;
use std::{
    fmt::Display,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    str::FromStr,
};

/// Where the daemon looks for `rackd.toml`.
const HOST_FOLDER: &str = "/etc/rackd";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl init my-site
  rackctl init my-site --interface eno2 --domain lab.example --yes")]
pub(crate) struct Args {
    /// Where to write site.toml, rackd.toml, their schemas and user-data.yaml
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The interface on the admin network, where the machines boot
    #[arg(long, value_name = "NAME")]
    interface: Option<Selector>,
    /// That network, like 10.12.0.0/22 [default: the interface's]
    #[arg(long)]
    cidr: Option<Ipv4Net>,
    /// serve, or proxy beside another DHCP server [default: proxy on the way to the default route]
    #[arg(long, value_name = "MODE")]
    dhcp: Option<DhcpMode>,
    /// The addresses to lease, like 10.12.3.1-10.12.3.250 [default: the upper half]
    #[arg(long)]
    pool: Option<Pool>,
    /// The machines' router [default: the host's own, if it is on that network]
    #[arg(long)]
    gateway: Option<Ipv4Addr>,
    /// The domain of the machines' names [default: site.internal]
    #[arg(long)]
    domain: Option<String>,
    /// A name for this rack controller
    #[arg(long, default_value = "dc0")]
    rack: Name,
    /// A public key that may log in to every node; repeat for several [default: ~/.ssh/id_*.pub]
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        folder::check_free(&self.folder)?;
        let choices = self.choose(context)?;
        let files = folder::write(&self.folder, &choices)?;
        if choices.ssh_keys.is_empty() {
            note("No SSH key was found: add yours to ssh_keys in site.toml.");
        }
        context.show(&json!({ "files": files }), |_| {
            let wrote = files.iter().map(|it| format!("Wrote {}\n", it.display()));
            let in_place =
                (self.folder.canonicalize()).is_ok_and(|it| it.as_os_str() == HOST_FOLDER);
            let next = include_str!("next.txt").split_inclusive('\n');
            let next = next.filter(|line| !(in_place && line.contains(HOST_FOLDER)));
            wrote.collect::<String>() + &next.collect::<String>()
        })
    }

    fn choose(&self, context: &Context) -> Result<Choices> {
        let interfaces = host::interfaces()?;
        let asks = Questions(!context.yes && can_ask());
        let interface = self.interface(&interfaces, asks, context.yes)?;
        let found = interfaces.iter().find(|it| it.is(&interface));
        let own = found.map(|it| it.address.trunc());
        let cidr = asks.settle(self.cidr, "Its network", own)?.ok_or_else(|| {
            Usage::new(format!(
                "this host has no IPv4 address on {interface}: give it one, or add --cidr"
            ))
        })?;
        let router = found
            .and_then(|it| it.gateway)
            .filter(|ip| cidr.contains(ip));
        // A network that the host leaves by most likely has a DHCP server already.
        let usual = router.map_or(DhcpMode::Serve, |_| DhcpMode::Proxy);
        let usual = self.pool.map_or(usual, |_| DhcpMode::Serve);
        let question = "Lease addresses there (serve), or leave that to another server (proxy)";
        let dhcp = asks
            .settle(self.dhcp, question, Some(usual))?
            .unwrap_or(usual);
        ensure!(
            dhcp != DhcpMode::Off,
            Usage::new("nothing boots with DHCP off: choose serve or proxy")
        );
        let gateway = asks.settle(self.gateway, "The machines' router, if any", router)?;
        let pool = match dhcp {
            DhcpMode::Serve => {
                let taken = [found.map(|it| it.address.addr()), gateway];
                let free = host::free_half(cidr, taken.into_iter().flatten());
                asks.settle(self.pool, "The addresses to lease", free)?
            }
            _ => self.pool,
        };
        let usual = "site.internal".to_owned();
        let ssh_keys = host::public_keys(&self.ssh_keys)?;
        let encrypts = |key: &&String| key.parse::<BackupKey>().is_ok();
        let backup_keys: Vec<_> = ssh_keys.iter().filter(encrypts).cloned().collect();
        if backup_keys.is_empty() {
            note("Backups need an age, Ed25519 or RSA key: add one to backup_keys in site.toml.");
        }
        Ok(Choices {
            backup_keys,
            domain: asks.settle(self.domain.clone(), "The machines' domain", Some(usual))?,
            ssh_keys,
            rack: self.rack.clone(),
            interface,
            cidr,
            dhcp,
            pool,
            gateway,
        })
    }

    /// Serving DHCP on the wrong network does harm, so it is guessed only where
    /// there is no choice.
    fn interface(&self, interfaces: &[Interface], asks: Questions, yes: bool) -> Result<Selector> {
        let inner = Vec::from_iter(interfaces.iter().filter(|it| it.gateway.is_none()));
        let only = match (&inner[..], interfaces) {
            (&[only], _) | (_, [only]) => only.name.parse().ok(),
            _ => None,
        };
        let found: String = interfaces.iter().map(|it| format!("\n  {it}")).collect();
        if asks.0 && self.interface.is_none() && !interfaces.is_empty() {
            note(format_args!("This host has:{found}"));
        }
        let question = "The interface on which the machines boot";
        let usual = only.filter(|_| yes || asks.0);
        match asks.settle(self.interface.clone(), question, usual)? {
            Some(interface) => Ok(interface),
            None => bail!(Usage::new(format!(
                "name the interface on which the machines boot, with --interface{found}"
            ))),
        }
    }
}

/// Whether there is somebody to ask.
#[derive(Clone, Copy)]
struct Questions(bool);

impl Questions {
    /// What a flag gave, or else the answer, or else what is usual.
    fn settle<T>(self, given: Option<T>, question: &str, usual: Option<T>) -> Result<Option<T>>
    where
        T: FromStr<Err: Display> + Display,
    {
        if given.is_some() || !self.0 {
            return Ok(given.or(usual));
        }
        let offer = usual.as_ref().map(ToString::to_string).unwrap_or_default();
        loop {
            write!(io::stderr(), "{question} [{offer}]: ")?;
            let mut answer = String::new();
            let read = io::stdin().read_line(&mut answer);
            ensure!(
                read.context("cannot read the answer")? > 0,
                "no answer; nothing was written"
            );
            match answer.trim() {
                "" => return Ok(usual),
                text => match text.parse() {
                    Ok(value) => return Ok(Some(value)),
                    Err(error) => note(plain(&error.to_string())),
                },
            }
        }
    }
}
