//! Incus and LXD, through their REST API and a client certificate. What differs
//! between them, and between their releases, is told by their API extensions.

mod api;
mod compose;
mod serial;
mod survey;

use super::{Error, Result, Trust, driver::Driver, http::Http, job::Guest, shape};
use api::{Instance, Keys, encoded, key};
use rackd_model::{IncusHost, Mac, Node, Secret};
use rackd_protocol::api::Power;
use reqwest::Method;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::OnceCell;

/// Holds the node's id and the VM's name. A copy of the VM has the same value and
/// another name. The UUID cannot serve, since a project may forbid setting it.
const MARK: &str = "user.rackd";

pub(crate) struct Incus<'a> {
    http: Http<'a>,
    host: &'a IncusHost,
    node: &'a Node,
    guest: Guest<'a>,
    /// The path of its VM.
    found: OnceCell<String>,
}

fn mac_of(vm: &Instance, name: &str, nic: &Keys) -> Option<Mac> {
    let chosen = || vm.config.get(&format!("volatile.{name}.hwaddr"));
    nic.get("hwaddr").or_else(chosen)?.parse().ok()
}

/// The highest boots first.
fn priority(device: &Keys) -> u32 {
    let unset = u32::from(key(device, "path") == "/");
    key(device, "boot.priority").parse().unwrap_or(unset)
}

impl<'a> Incus<'a> {
    pub(crate) fn new(
        host: &'a IncusHost,
        trust: &'a Arc<Trust>,
        certificate: &Secret,
        node: &'a Node,
        guest: Guest<'a>,
    ) -> Result<Self> {
        Ok(Self {
            http: Http::certified(&host.server, trust, certificate)?,
            host,
            node,
            guest,
            found: OnceCell::new(),
        })
    }

    fn mark(&self, name: &str) -> String {
        format!("{} {name}", self.node.id)
    }

    /// The VM that rackd made. Another's in its place is an error.
    async fn own_vm(&self) -> Result<Option<Instance>> {
        let all: Vec<Instance> = self.get("/instances?recursion=1").await?;
        if let Some(vm) = (all.iter()).find(|it| key(&it.config, MARK) == self.mark(&it.name)) {
            self.found.set(vm.path()).ok();
            return Ok(Some(vm.clone()));
        }
        for other in &all {
            let (name, is_namesake) = (&other.name, other.name == self.node.name.as_str());
            let is_near = is_namesake || self.host.member.as_ref() == Some(&other.location);
            if other.config.is_empty() && is_near {
                return Err(Error::refused(format!(
                    "the cluster cannot reach its member {}, which may have its VM",
                    self.http.quote(&other.location)
                )));
            } else if let Some(was) = key(&other.config, MARK).strip_prefix(&self.mark("")) {
                let (name, was) = (self.http.quote(name), self.http.quote(was));
                return Err(Error::refused(format!(
                    "the host's VM {name} is its VM renamed, or a copy of it; rename it to {was}, \
                     or unset its {MARK}"
                )));
            } else if is_namesake {
                return Err(shape::not_ours(name));
            }
        }
        // A project that does not exist has an empty list too.
        let project = &self.host.project;
        let path = format!("/projects/{}", encoded(project));
        match self.look_up::<Value>(&path).await? {
            Some(_) => Ok(None),
            None => Err(Error::unconfigured(format!(
                "{} has no project {project}; create it, or correct project in the site file",
                self.host.server.address
            ))),
        }
    }

    async fn find(&self) -> Result<String> {
        let Guest::Named(name) = self.guest else {
            let own = self.own_vm().await?;
            return own.map(|vm| vm.path()).ok_or_else(shape::not_composed);
        };
        let path = format!("/instances/{}", encoded(name));
        match self.look_up::<Instance>(&path).await? {
            Some(found) if found.is_vm() => Ok(path),
            _ => Err(Error::refused(format!(
                "{} has no VM {name} in project {}; set power.name and power.project",
                self.host.server.address, self.host.project
            ))),
        }
    }

    async fn path(&self) -> Result<String> {
        if let Some(path) = self.found.get() {
            return Ok(path.clone());
        }
        let path = self.find().await?;
        self.found.set(path.clone()).ok();
        Ok(path)
    }
}

/// It needs no `keep`: without `boot.autostart`, a host restores each VM's last state.
impl Driver for Incus<'_> {
    const ORDER_LASTS: bool = true;

    async fn state(&self) -> Result<Power> {
        let vm: Instance = self.get(&self.path().await?).await?;
        // A frozen or crashed guest still has its process.
        Ok(match &*vm.status {
            "Stopped" => Power::Off,
            _ => Power::On,
        })
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let body = match to {
            Power::On => json!({ "action": "start" }),
            _ => json!({ "action": "stop", "force": true }),
        };
        let path = self.path().await? + "/state";
        self.change(Method::PUT, &path, body).await
    }

    /// There is no choice for one boot, so the order is changed for good.
    async fn boot_from_network(&self) -> Result<()> {
        let (path, mac) = (self.path().await?, self.node.spec.mac);
        let vm: Instance = self.get(&path).await?;
        let mut nics = vm.devices_of("nic");
        nics.retain(|(name, nic)| mac_of(&vm, name, nic) == Some(mac));
        let Some(&(name, nic)) = nics.first() else {
            return Err(Error::refused(format!(
                "its VM has no NIC with the MAC {mac}; correct the node's mac"
            )));
        };
        let highest = (vm.devices.iter().filter(|(other, _)| *other != name))
            .map(|(_, device)| priority(device))
            .fold(0, u32::max);
        // A running VM would have the NIC unplugged. It is asked again once it is off.
        if priority(nic) > highest || vm.status != "Stopped" {
            return Ok(());
        }
        let mut nic = nic.clone();
        let first = highest.saturating_add(1).to_string();
        nic.insert("boot.priority".to_owned(), first);
        // A description that is left out would be cleared.
        let body = json!({ "description": vm.description, "devices": { name: nic } });
        self.change(Method::PATCH, &path, body).await
    }
}
