//! The lists of NetBox's REST API. Each object's URL tells what it is.

use super::{Device, Export, Nic};
use crate::foreign::json::{Json, Raw, list, object};
use rackd_model::Problem;
use serde::Deserialize;

/// The fields that are read of an interface, a device, a VM or an address.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    url: String,
    name: Option<String>,
    device: Option<Box<Item>>,
    virtual_machine: Option<Box<Item>>,
    mac_address: Option<String>,
    enabled: Option<bool>,
    mgmt_only: bool,
    /// An address's role is a choice, which has no name.
    role: Option<Box<Item>>,
    /// A device's role before NetBox 3.6.
    device_role: Option<Box<Item>>,
    site: Option<Box<Item>>,
    rack: Option<Box<Item>>,
    primary_ip4: Option<Box<Item>>,
    oob_ip: Option<Box<Item>>,
    tags: Vec<Item>,
    address: String,
    assigned_object: Option<Box<Item>>,
}

fn name(item: Option<&Item>) -> String {
    item.and_then(|item| item.name.clone()).unwrap_or_default()
}

impl Item {
    /// The machine that an interface belongs to.
    fn owner(&self) -> String {
        name(self.virtual_machine.as_deref().or(self.device.as_deref()))
    }
}

impl Export {
    /// Whether the file is NetBox's.
    pub(crate) fn read_json<'a>(
        &mut self,
        json: &Json<'a>,
        root: Raw<'a>,
    ) -> Result<bool, Problem> {
        let page = object(root).unwrap_or_default();
        let items = list(page.get("results").unwrap_or(&root)).unwrap_or_default();
        let from_api = |first: &Raw<'a>| {
            let url = object(first).and_then(|keys| keys.get("url").copied());
            url.is_some_and(|url| url.get().contains("/api/"))
        };
        if !items.first().map_or(page.contains_key("results"), from_api) {
            return Ok(false);
        }
        if let Some(next) = page.get("next").filter(|next| next.get() != "null") {
            let fix = "ask with ?limit=0 and a filter, or join the pages' results into one list";
            return Err(json
                .place(next)
                .error("the list goes on in a further page", fix));
        }
        self.first_file.get_or_insert(json.place(root));
        for part in items {
            let (item, place): (Item, _) =
                (json.read(part, "an object of NetBox")?, json.place(part));
            let mut path = item.url.trim_end_matches('/').rsplit('/');
            match path.nth(1).unwrap_or_default() {
                "interfaces" => self.nics.push(Nic {
                    place,
                    owner: item.owner(),
                    name: name(Some(&item)),
                    boots: item.enabled != Some(false) && !item.mgmt_only,
                    mac: item.mac_address.unwrap_or_default(),
                }),
                "devices" | "virtual-machines" => self.devices.push(Device {
                    place,
                    name: name(Some(&item)),
                    role: name(item.role.or(item.device_role).as_deref()),
                    site: name(item.site.as_deref()),
                    rack: name(item.rack.as_deref()),
                    primary_ip: item.primary_ip4.map(|ip| ip.address).unwrap_or_default(),
                    has_bmc: item.oob_ip.is_some(),
                    tags: item.tags.iter().map(|tag| name(Some(tag))).collect(),
                }),
                "ip-addresses" => {
                    if let Some(nic) = item.assigned_object.as_deref() {
                        self.assign(&nic.owner(), &name(Some(nic)), &item.address);
                    }
                }
                _ => {
                    let fix = "give interfaces, devices, virtual machines and IP addresses";
                    return Err(place.error("rackd has no use for this kind of object", fix));
                }
            }
        }
        Ok(true)
    }
}
