//! A plain Redfish BMC, whose resources a test may change and whose answers it may overrule.

use super::{node, set_secret};
use crate::harness::{
    SUBNET, Site,
    bmc::PASSWORD,
    stand_in::{Asked, Said, StandIn, ok, status},
};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, MutexGuard};

pub const SYSTEM: &str = "/redfish/v1/Systems/1";
pub const MANAGER: &str = "/redfish/v1/Managers/1";
pub const DRIVE: &str = "/drives/cd";
pub const LOGIN: &str = "driver = 'redfish', user = 'admin', password = { secret = 'bmc' }";

type Quirk = Box<dyn FnMut(&mut Value, &Asked) -> Option<Said> + Send>;

pub struct FakeBmc {
    pub server: StandIn,
    /// Each resource under its path.
    resources: Arc<Mutex<Value>>,
    quirk: Arc<Mutex<Quirk>>,
}

pub fn link(path: &str) -> Value {
    json!({ "@odata.id": path })
}

pub fn members(paths: &[&str]) -> Value {
    json!({ "Members": Vec::from_iter(paths.iter().map(|it| link(it))) })
}

/// An error, as Redfish words one.
pub fn complaint(line: &str, id: &str) -> Option<Said> {
    let error = json!({ "error": { "@Message.ExtendedInfo": [{ "MessageId": id }] } });
    Some((line.to_owned(), error))
}

fn merge(into: &mut Value, change: &Value) {
    match change.as_object() {
        Some(keys) => (keys.iter()).for_each(|(key, value)| merge(&mut into[key], value)),
        None => *into = change.clone(),
    }
}

pub fn answer(all: &mut Value, asked: &Asked) -> Said {
    let path = asked.path.as_str();
    match (&*asked.method, path) {
        ("POST", "/reset") => {
            let on = asked.json()["ResetType"] != "ForceOff";
            all[SYSTEM]["PowerState"] = json!(if on { "On" } else { "Off" });
        }
        ("POST", "/insert") if all[DRIVE]["Inserted"] == true => return status("409 In Use"),
        ("POST", "/insert" | "/eject") => {
            all[DRIVE]["Image"] = asked.json()["Image"].clone();
            all[DRIVE]["Inserted"] = json!(path == "/insert");
        }
        _ if all[path].is_null() => return status("404 Not Found"),
        ("PATCH", _) => merge(&mut all[path], &asked.json()),
        _ => return ok(all[path].clone()),
    }
    ok(json!({}))
}

impl FakeBmc {
    /// Its machine is on, and its drives are the manager's.
    pub fn start(site: &Site) -> Self {
        let resources = Arc::new(Mutex::new(json!({
            "/redfish/v1/": { "Systems": link("/systems") },
            "/systems": members(&[SYSTEM]),
            SYSTEM: {
                "PowerState": "On",
                "Boot": { "BootSourceOverrideTarget": "None", "BootSourceOverrideMode": "UEFI" },
                "Actions": { "#ComputerSystem.Reset": { "target": "/reset" } },
                "Links": { "ManagedBy": [link(MANAGER)] },
            },
            MANAGER: { "Id": "1", "VirtualMedia": link("/drives") },
            "/drives": members(&["/drives/floppy", DRIVE]),
            "/drives/floppy": { "MediaTypes": ["Floppy", "USBStick"], "Inserted": false },
            DRIVE: {
                "MediaTypes": ["CD", "DVD"],
                "Inserted": false,
                "Actions": {
                    "#VirtualMedia.InsertMedia": { "target": "/insert" },
                    "#VirtualMedia.EjectMedia": { "target": "/eject" },
                },
            },
        })));
        let quirk: Quirk = Box::new(|_, _| None);
        let quirk = Arc::new(Mutex::new(quirk));
        let (all, own) = (resources.clone(), quirk.clone());
        let server = StandIn::http(&site.rack.host, move |asked| {
            let mut all = all.lock().unwrap();
            let said = (own.lock().unwrap())(&mut all, asked);
            said.unwrap_or_else(|| answer(&mut all, asked))
        });
        set_secret(site, "bmc", PASSWORD);
        Self {
            server,
            resources,
            quirk,
        }
    }

    /// Makes it the BMC of the node `a`, whose `power` also gets `more`.
    pub fn declare(&self, site: &Site, more: &str) {
        site.apply(&format!("{SUBNET}{}", self.node("a", 1, more)));
    }

    pub fn node(&self, name: &str, number: u16, more: &str) -> String {
        let url = &self.server.url;
        node(name, number, &format!("{LOGIN}, address = '{url}'{more}"))
    }

    pub fn resources(&self) -> MutexGuard<'_, Value> {
        self.resources.lock().unwrap()
    }

    pub fn change(&self, path: &str, change: Value) {
        merge(&mut self.resources()[path], &change);
    }

    pub fn overrule(&self, quirk: impl FnMut(&mut Value, &Asked) -> Option<Said> + Send + 'static) {
        *self.quirk.lock().unwrap() = Box::new(quirk);
    }

    /// The path and the body of each change since the last call.
    pub fn changes(&self) -> Vec<(String, Value)> {
        let all = self.server.take().into_iter();
        let changes = all.filter(|it| it.method != "GET");
        changes.map(|it| (it.path.clone(), it.json())).collect()
    }

    pub fn changed_paths(&self) -> Vec<String> {
        self.changes().into_iter().map(|(path, _)| path).collect()
    }

    pub fn boot(&self, key: &str) -> Value {
        self.resources()[SYSTEM]["Boot"][format!("BootSourceOverride{key}")].clone()
    }
}
