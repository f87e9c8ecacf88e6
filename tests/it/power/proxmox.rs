//! Proxmox cannot run in a test, so this stand-in is written from the API's
//! source, in `qemu-server`, `pve-manager`, `pve-storage` and `pve-access-control`.

mod hosts;

use super::{assert_never_shown, done, fails, node, set_secret};
use crate::harness::{
    SUBNET, Site, mac,
    stand_in::{Asked, Said, StandIn, ok, status},
};
use rackd_lab::Host;
use rackd_protocol::api::{Power, PowerFault};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

pub const TOKEN: &str = "ops@pve!rackd=0b5e55ed-0000-4000-8000-000000000000";
const TASK: &str = "UPID:pve1:1:2:3:qmstart:100:ops@pve!rackd:";
const OPTIONS: &str = "vmid name description smbios1 ostype kvm cpu cores memory boot serial rng \
    net virtio tpmstate efidisk bios machine onboot";

type Config = BTreeMap<String, String>;

#[derive(Default)]
pub struct Cluster {
    /// Each VM's options, and whether it runs.
    pub vms: BTreeMap<u32, (Config, bool)>,
    /// How the next tasks end.
    ending: &'static str,
    polled: bool,
    rng_needs_root: bool,
    /// The privilege that the token lacks.
    lacking: &'static str,
    /// The cluster's own CA.
    ca: String,
    /// Options whose removal waits for the next start.
    doomed: Config,
    /// Whether a removal fails to free the disks.
    storage_is_busy: bool,
    /// The volumes that no VM has any more.
    left: Vec<String>,
    /// What `cpu-flags` lists, from 9.1 on.
    flags: Option<Value>,
}

fn data(value: Value) -> Said {
    ok(json!({ "data": value }))
}

fn volumes(config: &Config) -> impl Iterator<Item = String> {
    (config.values().filter(|it| it.starts_with("local-lvm:"))).cloned()
}

impl Cluster {
    fn answer(&mut self, asked: &Asked) -> Said {
        if asked.header("authorization") != Some(&format!("PVEAPIToken={TOKEN}")) {
            return status("401 invalid token value!");
        }
        let query = asked.path.split_once('?').map(|(_, query)| query);
        let form: Config = serde_urlencoded::from_str(query.unwrap_or(&asked.body)).unwrap();
        let path = percent_encoding::percent_decode_str(&asked.path).decode_utf8_lossy();
        let path: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        match (&*asked.method, &path[1..]) {
            ("GET", ["api2", "json", "cluster", "resources"]) => {
                let row = |(id, (config, _)): (&u32, &(Config, bool))| json!({ "vmid": id, "node": "pve1", "type": "qemu", "name": config["name"] });
                let seen = self.vms.iter().filter(|_| self.lacking != "VM.Audit");
                data(seen.map(row).collect())
            }
            ("GET", ["api2", "json", "cluster", "nextid"]) => {
                let id: u32 = form["vmid"].parse().unwrap();
                let taken = json!({ "errors": { "vmid": format!("VM {id} already exists") } });
                match self.vms.contains_key(&id) {
                    true => ("400 Parameter verification failed.".to_owned(), taken),
                    false => data(json!(form["vmid"])),
                }
            }
            ("GET", ["api2", "json", "access", "permissions"]) => {
                let all = ["VM.Allocate", "VM.Audit", "VM.PowerMgmt"].into_iter();
                let held: Value = all
                    .filter(|it| *it != self.lacking)
                    .map(|it| (it, 0))
                    .collect();
                data(json!({ &form["path"]: held }))
            }
            ("GET", [.., "nodes", "localhost", "certificates", "info"]) => {
                data(json!([{ "filename": "pve-root-ca.pem", "pem": self.ca }]))
            }
            (method, ["api2", "json", "nodes", "pve1", rest @ ..]) => {
                self.member(method, rest, form)
            }
            _ => status("501 Method not implemented"),
        }
    }

    fn member(&mut self, method: &str, path: &[&str], form: Config) -> Said {
        match (method, path) {
            ("GET", ["status"]) => data(json!({
                "cpuinfo": { "cpus": 8, "flags": "fpu vmx" },
                "memory": { "total": 16_u64 << 30 },
            })),
            ("GET", ["storage", "local-lvm", "status"]) => {
                data(json!({ "total": 150_u64 << 30, "avail": 100_u64 << 30 }))
            }
            ("GET", ["storage", "local-lvm", "content"]) => {
                let owned = self.vms.values().flat_map(|(config, _)| volumes(config));
                let owner = form.get("vmid").map(|id| format!(":vm-{id}-"));
                let row = |volume: String| {
                    let gib = volume.split_once("size=")?.1.trim_end_matches('G');
                    let (volid, size) = (volume.split(',').next()?, gib.parse::<u64>().ok()? << 30);
                    (volid.contains(owner.as_deref().unwrap_or("")))
                        .then(|| json!({ "volid": volid, "size": size }))
                };
                data(owned.chain(self.left.clone()).filter_map(row).collect())
            }
            ("GET", ["qemu"]) => {
                let row = |(config, _): &(Config, bool)| {
                    let number = |key: &str| config.get(key)?.parse::<u64>().ok();
                    let memory = number("memory").unwrap_or(512) << 20;
                    json!({ "cpus": number("cores"), "maxmem": memory, "template": number("template") })
                };
                data(self.vms.values().map(row).collect())
            }
            ("GET", ["capabilities", "qemu", "cpu-flags"]) if self.flags.is_some() => {
                data(json!(self.flags))
            }
            ("GET", ["tasks", TASK, "log"]) => {
                let line = |it| json!({ "t": format!("WARN: Could not remove disk '{it}', check manually") });
                data(self.left.iter().map(line).collect())
            }
            ("GET", ["tasks", TASK, "status"]) => match std::mem::replace(&mut self.polled, true) {
                false => data(json!({ "status": "running" })),
                true => data(json!({ "status": "stopped", "exitstatus": self.ending })),
            },
            ("POST", ["qemu"]) => self.create(form),
            (_, ["qemu", id, rest @ ..]) => self.vm(method, id.parse().unwrap(), rest, form),
            _ => status("501 Method not implemented"),
        }
    }

    fn task(&mut self) -> Said {
        self.polled = false;
        data(TASK.into())
    }

    fn create(&mut self, mut form: Config) -> Said {
        if self.rng_needs_root && form.contains_key("rng0") {
            return status("500 only root can set 'rng0' config");
        }
        let id = form["vmid"].parse().unwrap();
        assert!((100..=999_999_999).contains(&id) && !self.vms.contains_key(&id));
        for (key, value) in &mut form {
            let known = |it| it == key || it == key.trim_end_matches(char::is_numeric);
            assert!(OPTIONS.split(' ').any(known), "{key}");
            if let Some(disk) = value.strip_prefix("local-lvm:") {
                let (gib, rest) = disk.split_once(',').unwrap();
                *value = format!("local-lvm:vm-{id}-disk-0,{rest},size={gib}G");
            }
        }
        self.vms.insert(id, (form, false));
        self.task()
    }

    fn vm(&mut self, method: &str, id: u32, path: &[&str], form: Config) -> Said {
        let works = !self.ending.contains("failed");
        let (config, running) = self.vms.get_mut(&id).unwrap();
        match (method, path) {
            ("GET", ["config"]) => {
                let typed = |text: &str| text.parse::<u64>().map_or(json!(text), |it| json!(it));
                let doomed = self.doomed.iter().filter(|_| form.contains_key("current"));
                let all = config.iter().chain(doomed);
                return data(all.map(|(key, it)| (key, typed(it))).collect());
            }
            ("PUT", ["config"]) => {
                config.extend(form);
                return data(Value::Null);
            }
            ("GET", ["status", "current"]) => {
                return data(json!({ "status": if *running { "running" } else { "stopped" } }));
            }
            ("POST", ["status", "start"]) => *running = works,
            ("POST", ["status", "stop"]) => *running = false,
            ("DELETE", []) if *running => return status("500 VM is running - destroy failed"),
            ("DELETE", []) => {
                let left = volumes(config).filter(|_| self.storage_is_busy);
                self.left.extend(left);
                self.vms.remove(&id);
            }
            _ => return status("501 Method not implemented"),
        }
        self.task()
    }
}

pub fn cluster(site: &Site) -> (StandIn, Arc<Mutex<Cluster>>) {
    cluster_on(site, &site.rack.host, "127.0.0.1:0")
}

pub fn cluster_on(site: &Site, host: &Host, address: &str) -> (StandIn, Arc<Mutex<Cluster>>) {
    let state = Arc::new(Mutex::new(Cluster {
        ending: "OK",
        ..Cluster::default()
    }));
    let shared = state.clone();
    let answer = move |asked: &Asked| shared.lock().unwrap().answer(asked);
    set_secret(site, "pve", TOKEN);
    (StandIn::on(host, address, answer).with_tls(), state)
}

/// Its table, for a site file that has [`SUBNET`].
pub fn host(server: &StandIn) -> String {
    format!(
        "[host.pve]\ndriver = 'proxmox'\nrack = 'dc0'\naddress = '{}'\nnode = 'pve1'\n\
         storage = 'local-lvm'\ntoken = {{ secret = 'pve' }}\nnetworks = {{ admin = 'vmbr0' }}\n",
        server.url
    )
}

#[test]
fn a_vm_is_switched_by_tasks_which_may_warn_or_fail() {
    let site = Site::single();
    let (server, state) = cluster(&site);
    let url = &server.url;
    let keys = format!("driver = 'proxmox', address = '{url}', token = {{ secret = 'pve' }}");
    site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
    fails(
        &site,
        "power on a",
        PowerFault::Refused,
        "without permissions",
    );

    let nic = format!("virtio={},bridge=vmbr0", mac(1));
    let config = [("name", "a"), ("net1", &nic), ("boot", "order=scsi0;net1")];
    let config = config.map(|(key, value)| (key.to_owned(), value.to_owned()));
    state.lock().unwrap().vms.insert(100, (config.into(), true));
    state.lock().unwrap().ending = "WARNINGS: 1";
    assert_eq!(done(&site, "power cycle a --network"), (Power::On, true));
    assert_eq!(
        state.lock().unwrap().vms[&100].0["boot"],
        "order=net1;scsi0"
    );
    state.lock().unwrap().ending = "start failed: QEMU exited with code 1";
    fails(&site, "power cycle a", PowerFault::Refused, "QEMU exited");

    set_secret(&site, "pve", "ops@pve!rackd=stale");
    fails(&site, "power on a", PowerFault::Denied, "refused the token");
    set_secret(&site, "pve", "0b5e55ed");
    fails(
        &site,
        "power on a",
        PowerFault::Unconfigured,
        "USER@REALM!ID",
    );
    assert_never_shown(&site, "0b5e55ed");
}

#[test]
fn a_composed_vm_is_removed_unless_it_has_somebodys_disk() {
    let site = Site::single();
    let (server, state) = cluster(&site);
    let declare = |disk: &str| {
        site.apply(&format!(
            "{SUBNET}{}[node.a]\nvm = {{ host = 'pve', cpus = 4, memory = '2GiB', disks = ['{disk}'] }}",
            host(&server)
        ));
    };
    let config = || state.lock().unwrap().vms.values().next().unwrap().0.clone();
    let change = |edit: fn(&mut Config)| {
        edit(&mut state.lock().unwrap().vms.values_mut().next().unwrap().0);
    };
    declare("101GiB");
    fails(&site, "compose a", PowerFault::Refused, "of free storage");
    declare("40GiB");
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    assert_eq!(done(&site, "compose a"), (Power::On, false));
    let made = ["boot", "memory", "cores", "rng0"].map(|key| config()[key].clone());
    assert_eq!(
        made,
        ["order=net0;virtio0", "2048", "4", "source=/dev/urandom"]
    );
    declare("50GiB");
    fails(
        &site,
        "compose a",
        PowerFault::Refused,
        "[40GiB], not [50GiB]",
    );

    change(|it| drop(it.insert("scsi1".into(), "local-lvm:vm-1-disk-1,size=1G".into())));
    fails(&site, "decompose a", PowerFault::Refused, "scsi1");
    change(|it| drop(it.remove("scsi1")));
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    assert!(state.lock().unwrap().vms.is_empty());

    state.lock().unwrap().rng_needs_root = true;
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    change(|it| drop(it.remove("description")));
    fails(&site, "decompose a", PowerFault::Refused, "did not make");
}
