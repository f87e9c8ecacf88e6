//! The lists of NetBox's REST API. Each object's URL tells what it is.

use super::{Device, Export, Nic};
use crate::foreign::{
    Place,
    json::{Json, Raw, list, object},
};
use rackd_model::{Mac, Problem};
use serde::Deserialize;

/// The fields that are read of an interface, a device, a VM or an address, and of
/// the objects and choices that those name.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Item {
    pub id: u64,
    url: String,
    pub name: Option<String>,
    /// Of a choice, such as a status or an address's role.
    value: Option<String>,
    device: Option<Box<Item>>,
    virtual_machine: Option<Box<Item>>,
    mac_address: Option<String>,
    mac_addresses: Option<Vec<Item>>,
    enabled: Option<bool>,
    pub(super) mgmt_only: bool,
    #[serde(rename = "type")]
    pub(super) kind: Option<Box<Item>>,
    pub(super) parent: Option<Box<Item>>,
    pub(super) lag: Option<Box<Item>>,
    pub(super) bridge: Option<Box<Item>>,
    pub(super) mode: Option<Box<Item>>,
    pub(super) untagged_vlan: Option<Box<Item>>,
    pub(super) tagged_vlans: Vec<Item>,
    pub(super) vid: Option<u16>,
    pub(super) role: Option<Box<Item>>,
    /// A device's role before NetBox 3.6.
    device_role: Option<Box<Item>>,
    pub site: Option<Box<Item>>,
    rack: Option<Box<Item>>,
    status: Option<Box<Item>>,
    pub serial: Option<String>,
    pub primary_ip4: Option<Box<Item>>,
    pub(super) oob_ip: Option<Box<Item>>,
    tags: Vec<Item>,
    pub(super) address: String,
    assigned_object: Option<Box<Item>>,
    pub assigned_object_id: Option<u64>,
}

fn name(item: Option<&Item>) -> String {
    item.and_then(|item| item.name.clone()).unwrap_or_default()
}

/// The word of a choice, or nothing.
pub(super) fn word(choice: Option<&Item>) -> &str {
    choice
        .and_then(|it| it.value.as_deref())
        .unwrap_or_default()
}

impl Item {
    /// What to ask for with `fields=`, which saves NetBox most of its work.
    pub const OF_MACHINES: &str = "id,name,role,site,rack,status,serial,primary_ip4,oob_ip,tags";
    pub const OF_INTERFACES: &str = "id,name,device,virtual_machine,mac_address,mac_addresses,\
        enabled,mgmt_only,type,parent,lag,bridge,mode,untagged_vlan,tagged_vlans";
    pub const OF_ADDRESSES: &str = "id,address,role,status,assigned_object_id";

    /// The machine that an interface belongs to.
    pub fn machine(&self) -> Option<&Self> {
        self.virtual_machine.as_deref().or(self.device.as_deref())
    }

    pub fn status(&self) -> &str {
        word(self.status.as_deref())
    }

    /// An interface's primary MAC, or else its first.
    pub fn mac(&self) -> Option<Mac> {
        let all = [self]
            .into_iter()
            .chain(self.mac_addresses.iter().flatten());
        let mut valid = all.filter_map(|it| it.mac_address.as_deref()?.parse::<Mac>().ok());
        valid.find(|mac| mac.is_unicast())
    }

    /// An interface that is enabled, and not a BMC's.
    pub(super) fn is_usable(&self) -> bool {
        self.enabled != Some(false) && !self.mgmt_only
    }

    pub(super) fn as_nic(&self, place: Place) -> Nic {
        Nic {
            place,
            owner: name(self.machine()),
            name: name(Some(self)),
            boots: self.is_usable(),
            mac: self.mac_address.clone().unwrap_or_default(),
        }
    }

    pub(super) fn as_device(&self, place: Place) -> Device {
        let primary = self.primary_ip4.as_ref();
        Device {
            place,
            name: name(Some(self)),
            role: name(self.role.as_deref().or(self.device_role.as_deref())),
            site: name(self.site.as_deref()),
            rack: name(self.rack.as_deref()),
            primary_ip: primary.map(|ip| ip.address.clone()).unwrap_or_default(),
            has_bmc: self.oob_ip.is_some(),
            tags: self.tags.iter().map(|tag| name(Some(tag))).collect(),
        }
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
                "interfaces" => self.nics.push(item.as_nic(place)),
                "devices" | "virtual-machines" => self.devices.push(item.as_device(place)),
                "ip-addresses" => {
                    if let Some(nic) = item.assigned_object.as_deref() {
                        self.assign(&name(nic.machine()), &name(Some(nic)), &item.address);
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
