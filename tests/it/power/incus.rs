//! What the real Incus and LXD of the long tests cannot show: a cluster, later releases
//! and failures. This stand-in is written from the source of Incus 7.3 and LXD 6.9.

use super::{assert_never_shown, done, fails, set_secret};
use crate::harness::{
    SUBNET, Site, assert_contains,
    stand_in::{Asked, Said, StandIn, ok},
};
use rackd_protocol::api::{
    Power,
    PowerFault::{Refused, Unconfigured},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

/// Its members are m1 and m2, and the certificate may use only the project `p`.
#[derive(Default)]
struct Cluster {
    extensions: Vec<&'static str>,
    drivers: &'static str,
    instances: Vec<Value>,
    volumes: Vec<Value>,
    /// Why the next change of an instance fails.
    trouble: String,
    /// How the last operation ends, and whether it has been asked about.
    operation: (String, bool),
}

fn sync(metadata: Value) -> Said {
    ok(json!({ "type": "sync", "metadata": metadata }))
}

fn error(line: &str, said: &str) -> Said {
    (line.to_owned(), json!({ "type": "error", "error": said }))
}

impl Cluster {
    fn answer(&mut self, asked: &Asked) -> Said {
        let (path, query) = asked.path.split_once('?').unwrap();
        let query: BTreeMap<String, String> = serde_urlencoded::from_str(query).unwrap();
        if query.get("project").is_none_or(|it| it != "p") {
            return error("403 Forbidden", "Certificate is restricted");
        }
        let target = query.get("target").map_or("m1", String::as_str);
        let path: Vec<_> = path.split('/').skip(2).collect();
        match (&*asked.method, &path[..]) {
            ("GET", []) => sync(json!({
                "api_extensions": self.extensions,
                "environment": {
                    "driver": self.drivers, "kernel_architecture": "x86_64", "server_clustered": true,
                },
            })),
            ("GET", ["resources"]) => {
                sync(json!({ "cpu": { "total": 4 }, "memory": { "total": 8_u64 << 30 } }))
            }
            ("GET", ["projects", "p"]) => sync(json!({})),
            ("GET", ["networks", "ovn0"]) => sync(json!({ "managed": true, "type": "ovn" })),
            ("GET", ["storage-pools", "fast", "resources"]) => {
                sync(json!({ "space": { "total": 100_u64 << 30 } }))
            }
            ("GET", ["storage-pools", "fast", "volumes", ..]) => sync(json!(self.volumes)),
            ("POST", ["storage-pools", "fast", "volumes", "custom"]) => {
                let mut volume = asked.json();
                (volume["type"], volume["location"]) = (json!("custom"), json!(target));
                self.volumes.push(volume);
                self.begin(String::new())
            }
            ("DELETE", ["storage-pools", "fast", "volumes", "custom", name]) => {
                (self.volumes).retain(|it| it["name"] != *name || it["location"] != target);
                self.begin(String::new())
            }
            ("GET", ["instances"]) => sync(json!(self.instances)),
            ("GET", ["instances", name]) => sync(self.instance(name).clone()),
            // It answers a timeout as it does a failure.
            ("GET", ["operations", "o-1", "wait"]) => error("200 OK", "context deadline exceeded"),
            ("GET", ["operations", "o-1"]) => {
                let (err, asked) = &mut self.operation;
                sync(match std::mem::replace(asked, true) {
                    false => json!({ "status_code": 103, "err": "" }),
                    true if err.is_empty() => json!({ "status_code": 200, "err": "" }),
                    true => json!({ "status_code": 400, "err": err }),
                })
            }
            (_, ["instances", ..]) if !self.trouble.is_empty() => {
                let trouble = std::mem::take(&mut self.trouble);
                self.begin(trouble)
            }
            ("POST", ["instances"]) => {
                let mut vm = asked.json();
                assert_eq!(vm["profiles"], json!([]));
                vm["expanded_config"] = vm["config"].clone();
                vm["expanded_devices"] = vm["devices"].clone();
                (vm["status"], vm["location"]) = (json!("Stopped"), json!(target));
                self.instances.push(vm);
                self.begin(String::new())
            }
            ("PUT", ["instances", name, "state"]) => {
                let starts = asked.json()["action"] == "start";
                self.instance(name)["status"] = json!(if starts { "Running" } else { "Stopped" });
                self.begin(String::new())
            }
            ("DELETE", ["instances", name]) => {
                assert_eq!(self.instance(name)["status"], "Stopped");
                self.instances.retain(|it| it["name"] != *name);
                self.begin(String::new())
            }
            _ => error("404 Not Found", "not found"),
        }
    }

    fn instance(&mut self, name: &str) -> &mut Value {
        let mut all = self.instances.iter_mut();
        all.find(|it| it["name"] == name).unwrap()
    }

    fn begin(&mut self, ending: String) -> Said {
        self.operation = (ending, false);
        let body = json!({ "type": "async", "metadata": { "id": "o-1" } });
        ("202 Accepted".to_owned(), body)
    }
}

fn cluster(site: &Site, extension: &'static str) -> (StandIn, Arc<Mutex<Cluster>>) {
    let state = Arc::new(Mutex::new(Cluster {
        extensions: vec!["tpm_device_type", extension],
        drivers: "lxc | qemu",
        ..Cluster::default()
    }));
    let shared = state.clone();
    let answer = move |asked: &Asked| shared.lock().unwrap().answer(asked);
    let server = StandIn::https(&site.rack.host, answer);
    set_secret(site, "client", &server.admit_one_client());
    (server, state)
}

fn site_file(server: &StandIn, driver: &str, vm: &str) -> String {
    format!(
        "{SUBNET}[host.h]\ndriver = '{driver}'\nrack = 'dc0'\naddress = '{}'\nnode = 'm2'\n\
         certificate = {{ secret = 'client' }}\nproject = 'p'\nstorage = 'fast'\n\
         networks = {{ admin = 'ovn0' }}\n\
         [node.a]\nvm = {{ host = 'h', cpus = 2, memory = '4GiB', disks = ['8GiB', '1GiB'], {vm} }}",
        server.url
    )
}

#[test]
fn a_vm_is_made_on_its_member_in_the_words_of_the_release() {
    let site = Site::single();
    let (server, state) = cluster(&site, "instance_boot_mode");
    let state = || state.lock().unwrap();
    let file = site_file(&server, "lxd", "firmware = 'bios'");
    site.apply(&file.replace("node = 'm2'", ""));
    fails(&site, "compose a", Unconfigured, "is a cluster");
    site.apply(&file);
    state().drivers = "lxc";
    fails(&site, "compose a", Unconfigured, "cannot run VMs");
    state().drivers = "lxc | qemu";

    // Only the VMs of its own member count.
    state().instances.push(json!({
        "name": "big", "type": "virtual-machine", "location": "m2",
        "expanded_config": { "limits.memory": "75%" },
    }));
    fails(&site, "compose a", Refused, "other VMs have 6.00 GiB");
    state().instance("big")["location"] = json!("m1");
    state().trouble = "Reached maximum number of instances in project".to_owned();
    fails(&site, "compose a", Refused, "lxd failed: Reached maximum");
    assert!(state().volumes.is_empty());

    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(done(&site, "compose a"), (Power::Off, false));
    site.write("moved.toml", file.replace("'p'", "'q'"));
    assert_contains(&site.ctl().ok("plan moved.toml"), "out of rackd's reach");
    let made = state().instance("a").clone();
    assert_eq!(made["location"], "m2");
    assert_eq!(made["config"]["boot.mode"], "bios");
    assert_eq!(made["devices"]["nic00"]["network"], "ovn0");
    state().trouble = format!("Failed to run: {}: no more memory", "-flag ".repeat(200));
    fails(&site, "power on a", Refused, "no more memory");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    let left = state().instances.len();
    assert_eq!((left, state().volumes.len()), (1, 0));

    set_secret(&site, "client", "-----BEGIN hunter2");
    fails(&site, "compose a", Unconfigured, "and its unencrypted key");
    assert_never_shown(&site, "hunter2");
}

#[test]
fn a_vm_that_is_out_of_sight_or_not_all_rackds_is_not_taken_for_removed() {
    let site = Site::single();
    let (server, state) = cluster(&site, "projects_restricted_virtual_machines_nesting");
    let state = || state.lock().unwrap();
    site.apply(&site_file(&server, "incus", "nested = false"));
    assert_eq!(done(&site, "compose a"), (Power::Off, true));
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    let made = state().instance("a").clone();
    assert_eq!(made["config"]["security.nesting"], "false");
    assert_eq!(made["config"]["security.secureboot"], "false");

    let tpm = json!({ "vtpm": { "type": "tpm" } });
    let disk = json!({ "data": { "type": "disk", "source": "data", "dependent": "true" } });
    for (key, value, told) in [
        ("expanded_devices", disk, "the dependent disk data"),
        ("expanded_config", Value::Null, "reach its member m2"),
        ("expanded_config", json!({ "a": "b" }), "did not make"),
        ("expanded_devices", tpm, "a TPM that rackd did not make"),
        ("name", json!("b"), "rename it to a"),
    ] {
        let mut changed = made.clone();
        changed[key] = value;
        state().instances = vec![changed];
        fails(&site, "decompose a", Refused, told);
    }
    let mut copy = made.clone();
    copy["name"] = json!("copy");
    state().instances = vec![copy.clone(), made];
    state().volumes[0]["used_by"] = json!(["/1.0/instances/copy?project=p"]);
    fails(&site, "decompose a", Refused, "detach it there first");
    assert_eq!(state().instance("a")["status"], "Running");
    state().volumes[0]["used_by"] = json!(["/1.0/instances/a?project=p"]);
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
    assert_eq!(state().instances, [copy]);
}
