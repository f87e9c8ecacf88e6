//! As much of NetBox as rackd asks of it, with pages of two. Like NetBox, it ignores a
//! parameter that it does not know. Unlike it, it takes an address twice.

use crate::harness::{
    Site, mac,
    stand_in::{Asked, Said, StandIn},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

pub const DEVICES: &str = "dcim/devices";
pub const INTERFACES: &str = "dcim/interfaces";
pub const ADDRESSES: &str = "ipam/ip-addresses";
pub const TOKEN: &str = "0123456789abcdef0123456789abcdef01234567";
const PAGE: usize = 2;

type Hook = Box<dyn FnMut(&Asked, &mut Objects) -> Option<Said> + Send>;

pub struct Fake {
    pub server: StandIn,
    objects: Arc<Mutex<Objects>>,
    hook: Arc<Mutex<Hook>>,
}

#[derive(Default)]
pub struct Objects {
    kinds: BTreeMap<String, Vec<Value>>,
    last: u64,
    /// The link that a page gives to the next.
    pub next: String,
}

pub fn said(status: &str, body: Value) -> Said {
    (format!("{status}\r\nAPI-Version: 4.7"), body)
}

impl Fake {
    /// On the region's loopback, with a prefix for any subnet. It sets the secret too.
    pub fn new(site: &Site) -> Self {
        let objects = Arc::new(Mutex::new(Objects::default()));
        objects.lock().unwrap().add("ipam/prefixes", json!({}));
        let idle: Hook = Box::new(|_, _| None);
        let hook = Arc::new(Mutex::new(idle));
        let (all, first) = (objects.clone(), hook.clone());
        let server = StandIn::http(&site.region.host, move |asked| {
            if asked.header("authorization") != Some(&format!("Token {TOKEN}")) {
                return said("403 Forbidden", json!({ "detail": "Invalid v1 token" }));
            }
            let mut all = all.lock().unwrap();
            let special = (*first.lock().unwrap())(asked, &mut all);
            special.unwrap_or_else(|| all.answer(asked))
        });
        site.ctl().with_input("secret set netbox", TOKEN).expect(0);
        Self {
            server,
            objects,
            hook,
        }
    }

    pub fn table(&self, filter: &str) -> String {
        let url = &self.server.url;
        format!("[netbox]\nurl = '{url}'\ntoken = {{ secret = 'netbox' }}\nfilter = '{filter}'\n")
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap()
    }

    /// From now on, `hook` sees each request first, and may answer it.
    pub fn intercept(
        &self,
        hook: impl FnMut(&Asked, &mut Objects) -> Option<Said> + Send + 'static,
    ) {
        *self.hook.lock().unwrap() = Box::new(hook);
    }

    /// A device in the site `dc0`, with one NIC and an address that end in `number`.
    pub fn device(&self, name: &str, number: u16) {
        let mut all = self.objects();
        let site = json!({ "id": 1, "name": "dc0" });
        let device = json!({ "id": all.add(DEVICES, json!({ "name": name, "site": site })) });
        let nic = json!({ "name": "eth0", "device": device, "mac_address": mac(number) });
        let (nic, address) = (
            all.add(INTERFACES, nic),
            format!("198.19.0.{}/24", 10 + number),
        );
        all.add(
            ADDRESSES,
            json!({ "address": address, "assigned_object_id": nic, "device": device }),
        );
    }
}

impl Objects {
    pub fn of(&mut self, kind: &str) -> &mut Vec<Value> {
        self.kinds.entry(kind.to_owned()).or_default()
    }

    pub fn add(&mut self, kind: &str, mut object: Value) -> u64 {
        self.last += 1;
        object["id"] = json!(self.last);
        self.of(kind).push(object);
        self.last
    }

    pub fn answer(&mut self, asked: &Asked) -> Said {
        let (path, query) = asked.path.split_once('?').unwrap_or((&asked.path, ""));
        let path = path.strip_prefix("/api/").unwrap().trim_end_matches('/');
        let (kind, id) = path.rsplit_once('/').unwrap();
        let is_it = |it: &Value| it["id"].as_u64() == id.parse().ok();
        match &*asked.method {
            "POST" => said("201 Created", json!({ "id": self.add(path, asked.json()) })),
            "PATCH" => {
                let object = self.of(kind).iter_mut().find(|it| is_it(it)).unwrap();
                let fields = asked.json().as_object().unwrap().clone();
                object.as_object_mut().unwrap().extend(fields);
                said("200 OK", object.clone())
            }
            "DELETE" => {
                self.of(kind).retain(|it| !is_it(it));
                said("200 OK", Value::Null)
            }
            _ => self.list(path, serde_urlencoded::from_str(query).unwrap()),
        }
    }

    fn list(&mut self, kind: &str, query: Vec<(String, String)>) -> Said {
        let mut found = self.of(kind).clone();
        for (key, _) in &query {
            let values = || query.iter().filter(|it| it.0 == *key).map(|it| &*it.1);
            found.retain(|object| values().any(|value| meets(object, key, value)));
        }
        let count = found.len();
        found.truncate(PAGE);
        let next = (count > PAGE).then_some(&self.next);
        said(
            "200 OK",
            json!({ "count": count, "next": next, "results": found }),
        )
    }
}

fn meets(object: &Value, key: &str, value: &str) -> bool {
    let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
    let number = value.parse::<u64>().ok();
    match key {
        "id" => object["id"].as_u64() == number,
        "id__gt" => object["id"].as_u64() > number,
        "device_id" => object["device"]["id"].as_u64() == number,
        "site" => object["site"]["name"] == value,
        "description" => object["description"] == value,
        "description__isw" => text(&object["description"]).starts_with(value),
        "address" => text(&object["address"]).starts_with(&format!("{value}/")),
        _ => true,
    }
}
