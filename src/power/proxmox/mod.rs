//! Proxmox VE, through its HTTP API and an API token.

mod compose;
mod decompose;
mod serial;
mod survey;

use super::{
    Error, Result, Trust,
    driver::{Driver, retry},
    http::{Call, Credentials, Http},
    job::Guest,
    shape,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rackd_model::{CaFile, Mac, Node, Secret, Server};
use rackd_protocol::api::{Power, PowerFault};
use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::OnceCell;

const TASK_POLL: Duration = Duration::from_millis(500);
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Numbers of eight digits lie far from those that people choose, and still
/// fit in the names of a VM's interfaces.
const FIRST_VMID: u32 = 10_000_000;
const VMIDS: u32 = 90_000_000;

pub(crate) struct Proxmox<'a> {
    http: Http<'a>,
    node: &'a Node,
    guest: Guest<'a>,
    found: OnceCell<Listed>,
}

#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

/// A VM or a container in the cluster's list.
#[derive(Clone, Deserialize)]
struct Listed {
    vmid: u32,
    /// The member of the cluster that has it.
    node: String,
    name: Option<String>,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Status {
    status: String,
    exitstatus: Option<String>,
}

#[derive(Deserialize)]
struct Certificate {
    filename: Option<String>,
    pem: Option<String>,
}

/// A VM's options as text: which of them come as numbers differs by release.
struct Config(BTreeMap<String, String>);

type Form = Vec<(String, String)>;

fn member(node: &str) -> String {
    format!("/nodes/{}", utf8_percent_encode(node, IN_SEGMENT))
}

impl Listed {
    fn path(&self, rest: &str) -> String {
        format!("{}/qemu/{}{rest}", member(&self.node), self.vmid)
    }
}

/// The value of `name` in an option like `virtio=…,bridge=vmbr0`.
fn property<'a>(option: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = option.split(',').filter_map(|part| part.split_once('='));
    Some(pairs.find(|(key, _)| *key == name)?.1)
}

/// A NIC's MAC is the value of its model's name.
fn mac_of(option: &str) -> Option<Mac> {
    let mut pairs = option.split(',').filter_map(|part| part.split_once('='));
    pairs.find_map(|(_, value)| value.parse().ok().filter(|_| value.contains(':')))
}

impl Config {
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// The options like `net0` of some kinds, in order.
    fn numbered(&self, kinds: &[&str]) -> Vec<(&str, &str)> {
        let place = |key: &str| {
            let (kind, number) = key.split_at(key.find(|c: char| c.is_ascii_digit())?);
            Some((
                kinds.iter().position(|it| *it == kind)?,
                number.parse::<u32>().ok()?,
            ))
        };
        let all = self.0.iter().map(|(key, value)| (&**key, &**value));
        let mut found: Vec<_> = all.filter(|(key, _)| place(key).is_some()).collect();
        found.sort_by_key(|(key, _)| place(key));
        found
    }

    fn disks(&self) -> Vec<(&str, &str)> {
        let mut drives = self.numbered(&["virtio", "scsi", "sata", "ide"]);
        drives.retain(|(_, drive)| property(drive, "media") != Some("cdrom"));
        drives
    }
}

impl<'a> Proxmox<'a> {
    pub(crate) fn new(
        server: &'a Server,
        trust: &'a Arc<Trust>,
        token: &Secret,
        node: &'a Node,
        guest: Guest<'a>,
    ) -> Result<Self> {
        let token = token.expose().trim().trim_start_matches("PVEAPIToken=");
        let whole = |(id, _): &(&str, &str)| id.contains('@') && id.contains('!');
        let Some((_, key)) = token.rsplit_once('=').filter(whole) else {
            return Err(Error::unconfigured(
                "a Proxmox token is written USER@REALM!ID=SECRET; set the secret again",
            ));
        };
        let credentials = Credentials {
            header: format!("PVEAPIToken={token}"),
            hidden: vec![key.to_owned()],
            called: "the token".to_owned(),
        };
        Ok(Self {
            http: Http::new(server, trust, Some(credentials))?,
            node,
            guest,
            found: OnceCell::new(),
        })
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, form: Form) -> Result<T> {
        let path = format!("/api2/json{path}");
        let mut call = Call::bare(method, &path);
        if !form.is_empty() {
            let body = serde_urlencoded::to_string(form).map_err(Error::refused)?;
            call.body = Some(("application/x-www-form-urlencoded", body));
        }
        let answer = self.http.call(call).await?;
        let Data { data } = self.http.read(&answer, "what Proxmox does")?;
        Ok(data)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, Form::new()).await
    }

    /// Starts a task on a member of the cluster, waits for its end, and returns its path.
    async fn task(&self, on: &str, method: Method, path: &str, form: Form) -> Result<String> {
        let task: String = self.call(method, path, form).await?;
        let task = utf8_percent_encode(&task, IN_SEGMENT);
        let task = format!("{}/tasks/{task}", member(on));
        let path = format!("{task}/status");
        loop {
            let status: Status = retry(|| self.get(&path)).await?;
            match status.exitstatus.as_deref().unwrap_or_default() {
                _ if status.status == "running" => tokio::time::sleep(TASK_POLL).await,
                end if end == "OK" || end.starts_with("WARNINGS: ") => return Ok(task),
                end => {
                    let said = self.http.quote(end);
                    return Err(Error::refused(format!("Proxmox's task failed: {said}")));
                }
            }
        }
    }

    /// The number of the VM that rackd makes for this node. It needs no
    /// allocation, so that two that are made at once cannot be given the same.
    fn vmid(&self) -> u32 {
        let [a, b, c, d, ..] = self.node.id.0;
        FIRST_VMID + u32::from_be_bytes([a, b, c, d]) % VMIDS
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let all = self.get("/cluster/resources?type=vm").await?;
        let server = self.http.server;
        if self.http.trust.lacks_own_ca(server)
            && let Err(error) = self.learn_ca().await
        {
            let address = &server.address;
            tracing::warn!("{address} will be untrusted once it renews its certificate: {error}");
        }
        Ok(all)
    }

    /// Proxmox renews its certificate by itself, with a CA of the cluster's own.
    async fn learn_ca(&self) -> Result<()> {
        let all: Vec<Certificate> = self.get("/nodes/localhost/certificates/info").await?;
        let ca = (all.into_iter()).find(|it| it.filename.as_deref() == Some("pve-root-ca.pem"));
        let pem = ca.and_then(|it| it.pem);
        let pem = pem.filter(|it| it.len() <= CaFile::BYTES);
        let pem = pem.ok_or_else(|| Error::refused("it names no CA"))?;
        self.http.trust.keep_own_ca(self.http.server, pem).await
    }

    /// With the changes that wait for its next start.
    async fn config(&self, vm: &Listed) -> Result<Config> {
        self.options(&vm.path("/config")).await
    }

    async fn options(&self, path: &str) -> Result<Config> {
        let options: BTreeMap<String, Value> = self.get(path).await?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let options = options.into_iter().map(|(key, value)| (key, text(value)));
        Ok(Config(options.collect()))
    }

    /// The VM that rackd made. Another's VM in its place is an error.
    async fn own_vm(&self, all: &[Listed]) -> Result<Option<(Listed, Config)>> {
        let name = self.node.name.as_str();
        let Some(vm) = all.iter().find(|vm| vm.vmid == self.vmid()) else {
            return match all.iter().any(|vm| vm.name.as_deref() == Some(name)) {
                true => Err(shape::not_ours(name)),
                false => self.check_absent().await.map(|()| None),
            };
        };
        if vm.kind == "qemu" {
            let (config, mark) = (self.config(vm).await?, shape::mark(self.node.id));
            if config.get("description").contains(&mark) {
                return Ok(Some((vm.clone(), config)));
            }
        }
        Err(shape::not_ours(vm.vmid))
    }

    /// The list leaves out what the token may not see. Any token may ask if a number is free.
    async fn check_absent(&self) -> Result<()> {
        let (address, vmid) = (&self.http.server.address, self.vmid());
        let path = format!("/cluster/nextid?vmid={vmid}");
        match self.get::<Value>(&path).await {
            Err(error) if error.message.contains("already exists") => {
                let message = format!(
                    "{address} has a VM {vmid}, which it hides from the token; \
                     grant VM.Audit on /vms to the token itself"
                );
                Err(Error::new(PowerFault::Denied, message))
            }
            free => free.map(drop),
        }
    }

    async fn find(&self) -> Result<Listed> {
        let (address, all) = (&self.http.server.address, self.list().await?);
        let mut error = match self.guest {
            Guest::Composed => match self.own_vm(&all).await? {
                Some((vm, _)) => return Ok(vm),
                None => shape::not_composed(),
            },
            Guest::Named(name) => {
                let meant = |vm: &&Listed| {
                    vm.kind == "qemu"
                        && (vm.name.as_deref() == Some(name) || vm.vmid.to_string() == name)
                };
                match all.iter().filter(meant).collect::<Vec<_>>()[..] {
                    [vm] => return Ok(vm.clone()),
                    ref others => Error::refused(format!(
                        "{address} has {} VMs called {name}; set power.name to the VM's number",
                        others.len()
                    )),
                }
            }
        };
        if all.is_empty() {
            error.message += ". It lists no VM at all, as it does for a token without \
                              permissions: grant VM.Audit to the token itself";
        }
        Err(error)
    }

    async fn vm(&self) -> Result<&Listed> {
        self.found.get_or_try_init(|| self.find()).await
    }
}

impl Driver for Proxmox<'_> {
    const ORDER_LASTS: bool = true;

    /// The cluster's list has a state too, which is some seconds old.
    async fn state(&self) -> Result<Power> {
        let status: Status = self.get(&self.vm().await?.path("/status/current")).await?;
        Ok(match &*status.status {
            "stopped" => Power::Off,
            _ => Power::On,
        })
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let vm = self.vm().await?;
        let verb = if to == Power::On { "start" } else { "stop" };
        let path = vm.path(&format!("/status/{verb}"));
        let task = self.task(&vm.node, Method::POST, &path, Form::new());
        task.await.map(drop)
    }

    /// Proxmox has no choice for one boot, so the order is changed for good.
    async fn boot_from_network(&self) -> Result<()> {
        let (vm, mac) = (self.vm().await?, self.node.spec.mac);
        let config = self.config(vm).await?;
        let nics = config.numbered(&["net"]);
        let Some((nic, _)) = nics.iter().find(|(_, nic)| mac_of(nic) == Some(mac)) else {
            return Err(Error::refused(format!(
                "its VM has no NIC with the MAC {mac}; correct the node's mac"
            )));
        };
        let mut order: Vec<_> = match property(config.get("boot"), "order") {
            Some(order) if order.split(';').next() == Some(nic) => return Ok(()),
            Some(order) => order.split(';').collect(),
            None => config.disks().into_iter().map(|(key, _)| key).collect(),
        };
        order.retain(|device| device != nic && !device.is_empty());
        order.insert(0, nic);
        let form = vec![("boot".to_owned(), format!("order={}", order.join(";")))];
        self.call(Method::PUT, &vm.path("/config"), form).await
    }

    async fn keep(&self, power: Power) -> Result<()> {
        let (vm, on) = (self.vm().await?, power == Power::On);
        if matches!(self.guest, Guest::Named(_))
            || (self.config(vm).await?.get("onboot") == "1") == on
        {
            return Ok(());
        }
        let form = vec![("onboot".to_owned(), u8::from(on).to_string())];
        self.call(Method::PUT, &vm.path("/config"), form).await
    }
}
