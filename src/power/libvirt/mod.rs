//! libvirt, through `virsh`.

mod compose;
mod serial;
mod survey;
mod xml;

use super::{Error, Result, driver::Driver, error::quote, job::Guest, program, shape};
use rackd_model::{LibvirtUri, Node};
use rackd_protocol::api::{Power, PowerFault};
use tokio::process::Command;

pub(crate) struct Libvirt<'a> {
    uri: &'a LibvirtUri,
    node: &'a Node,
    guest: Guest<'a>,
}

impl<'a> Libvirt<'a> {
    pub(crate) fn new(uri: &'a LibvirtUri, node: &'a Node, guest: Guest<'a>) -> Self {
        Self { uri, node, guest }
    }

    /// The name or UUID to give to `virsh`.
    fn domain(&self) -> String {
        match self.guest {
            Guest::Composed => shape::uuid(self.node.id),
            Guest::Named(name) => name.to_owned(),
        }
    }

    async fn virsh(&self, words: &[&str]) -> Result<String> {
        self.feed(words, "").await
    }

    fn command(&self) -> Command {
        let mut uri = self.uri.to_string();
        if uri.starts_with("qemu+ssh:") {
            // Otherwise ssh would wait for somebody to answer its questions.
            uri += "?no_tty=1";
        }
        let mut command = Command::new("virsh");
        command.args(["--connect", &uri]);
        command
    }

    async fn feed(&self, words: &[&str], input: &str) -> Result<String> {
        let mut command = self.command();
        command.arg("--quiet").args(words);
        let output = program::run(&mut command, input, "libvirt-clients").await?;
        match output.success {
            true => Ok(output.stdout),
            false => Err(self.failure(&output.stderr)),
        }
    }

    fn failure(&self, stderr: &str) -> Error {
        let (uri, said) = (self.uri, quote(&stderr.replace("error: ", ""), []));
        let has = |signs: &[&str]| signs.iter().any(|sign| stderr.contains(sign));
        if has(&["failed to get domain"]) {
            match self.guest {
                Guest::Composed => shape::not_composed(),
                Guest::Named(name) => Error::refused(format!(
                    "{uri} has no VM {name}; set power.name to what it is called there"
                )),
            }
        } else if !has(&["failed to connect to the hypervisor"]) {
            Error::refused(format!("virsh failed at {uri}: {said}"))
        } else if has(&["Host key verification failed", "certificate"]) {
            let message = format!("rackd's user does not trust {uri}: {said}");
            Error::new(PowerFault::Untrusted, message)
        } else if has(&["Permission denied", "authentication", "access denied"]) {
            let message = format!("{uri} refused rackd's user: {said}");
            Error::new(PowerFault::Denied, message)
        } else {
            Error::unreachable(uri, said)
        }
    }

    async fn on_domain(&self, verb: &str, more: &[&str]) -> Result<String> {
        let domain = self.domain();
        self.virsh(&[&[verb, "--domain", &domain], more].concat())
            .await
    }

    async fn define(&self, xml: &str) -> Result<()> {
        let words = ["define", "--file", "/dev/stdin"];
        self.feed(&words, xml).await.map(drop)
    }
}

impl Driver for Libvirt<'_> {
    const ORDER_LASTS: bool = true;

    async fn state(&self) -> Result<Power> {
        // A paused or crashed guest still has its process.
        Ok(match self.on_domain("domstate", &[]).await?.trim() {
            "shut off" => Power::Off,
            _ => Power::On,
        })
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let started = match to {
            // Without the flag, a guest that was saved would resume and not boot.
            Power::On => self.on_domain("start", &["--force-boot"]).await,
            _ => self.on_domain("destroy", &[]).await,
        };
        started.map(drop)
    }

    /// libvirt has no choice for one boot, so the order is changed for good.
    async fn boot_from_network(&self) -> Result<()> {
        let whole = ["--inactive", "--security-info"];
        let domain = self.on_domain("dumpxml", &whole).await?;
        match xml::network_first(&domain, self.node.spec.mac)? {
            Some(changed) => self.define(&changed).await,
            None => Ok(()),
        }
    }

    async fn keep(&self, power: Power) -> Result<()> {
        let flags: &[&str] = match (self.guest, power) {
            (Guest::Named(_), _) => return Ok(()),
            (Guest::Composed, Power::On) => &[],
            (Guest::Composed, _) => &["--disable"],
        };
        self.on_domain("autostart", flags).await.map(drop)
    }
}
