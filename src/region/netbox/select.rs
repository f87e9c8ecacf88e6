//! Reads the devices and VMs that the site's filter selects.
//!
//! NetBox ignores a parameter that it does not know, and then lists everything. So each
//! one is tried with a value that must select nothing.

use super::api::{Api, Fault, Query, pair};
use rackd_model::NetBoxFilter;
use rackd_protocol::api::Error;
use rackd_table::netbox::{Item, Record};
use std::collections::{BTreeMap, HashMap};

pub(super) const ADDRESSES: &str = "ipam/ip-addresses";
/// Machines in one query, which must fit the 4 KiB that gunicorn takes.
const AT_ONCE: usize = 100;
/// No machine has it as its name, nor as anything else.
const NONSENSE: &str = "rackd-checks-this-filter";
/// What follows `__` in a parameter that leaves out what it matches.
const NEGATIONS: [&str; 5] = ["n", "nic", "nie", "niew", "nisw"];

/// What NetBox calls the things of one kind of machine.
pub(super) struct Kind {
    pub machines: &'static str,
    pub interfaces: &'static str,
    pub interface_type: &'static str,
    /// Selects the interfaces or the addresses of some machines.
    owner: &'static str,
    words: &'static str,
}

impl Kind {
    pub(super) fn of(is_vm: bool) -> Self {
        match is_vm {
            false => Self {
                machines: "dcim/devices",
                interfaces: "dcim/interfaces",
                interface_type: "dcim.interface",
                owner: "device_id",
                words: "devices",
            },
            true => Self {
                machines: "virtualization/virtual-machines",
                interfaces: "virtualization/interfaces",
                interface_type: "virtualization.vminterface",
                owner: "virtual_machine_id",
                words: "VMs",
            },
        }
    }
}

pub(super) struct Selection {
    pub records: Vec<Record>,
    pub warnings: Vec<String>,
    pub filter: NetBoxFilter,
}

pub(super) async fn read(api: &Api) -> Result<Selection, Error> {
    let Some(filter) = api.settings.parameters() else {
        let message = "[netbox] has no filter; add one, like filter = \"site=dc0&role=server\"";
        return Err(Error::conflict(message));
    };
    let filter = filter.map_err(|problem| vec![problem])?;
    let (mut records, mut warnings, mut is_unknown) = (Vec::new(), Vec::new(), false);
    for is_vm in [false, true] {
        let kind = Kind::of(is_vm);
        let why = match ignored(api, &kind, &filter).await {
            Ok(None) => {
                records.extend(machines(api, is_vm, &filter).await?);
                continue;
            }
            Ok(Some(key)) => {
                is_unknown |= !may_know(api, &Kind::of(!is_vm), &key, &filter[&key]).await?;
                format!("NetBox ignores {key}, or its value")
            }
            Err(Fault::Refused(said)) => format!("NetBox says {said}"),
            Err(failed) => return Err(failed.into()),
        };
        warnings.push(format!("the filter selects no {}: {why}", kind.words));
    }
    // One that only devices have, like `rack_id`, is no mistake if it selects devices.
    if is_unknown || (records.is_empty() && !warnings.is_empty()) {
        return Err(Error::invalid(format!(
            "{}; correct netbox.filter; nothing was changed",
            warnings.join("; ")
        )));
    }
    if records.is_empty() {
        let advice = "check it, and what the token may view";
        warnings.push(format!("the filter selects nothing; {advice}"));
    }
    Ok(Selection {
        records,
        warnings,
        filter,
    })
}

fn pairs(key: &str, values: &[String]) -> Query {
    values.iter().map(|value| pair(key, value)).collect()
}

fn whole(filter: &NetBoxFilter) -> Query {
    let each = filter.iter().map(|(key, values)| pairs(key, values));
    each.collect::<Vec<_>>().concat()
}

/// A parameter that has no effect on this kind of machine.
async fn ignored(api: &Api, kind: &Kind, filter: &NetBoxFilter) -> Result<Option<String>, Fault> {
    let Some(selected) = api.first(kind.machines, whole(filter)).await? else {
        return Ok(None);
    };
    for (key, values) in filter {
        match api
            .first(kind.machines, contradiction(key, values, selected))
            .await
        {
            Ok(Some(_)) => return Ok(Some(key.clone())),
            // To refuse the value, it must have known the key.
            Ok(None) | Err(Fault::Refused(_)) => {}
            Err(failed) => return Err(failed),
        }
    }
    Ok(None)
}

/// A negation that has nothing to leave out passes [`ignored`] whether it is known or not.
/// That does no harm, but it is no proof that it is meant for this kind of machine.
async fn may_know(api: &Api, kind: &Kind, key: &str, values: &[String]) -> Result<bool, Fault> {
    let Some(opposite) = opposite(key) else {
        return Ok(true);
    };
    let tried = match api.first(kind.machines, vec![pair(key, NONSENSE)]).await {
        Ok(_) => api.first(kind.machines, pairs(&opposite, values)).await,
        other => other,
    };
    match tried {
        Ok(found) => Ok(found.is_some()),
        Err(Fault::Refused(_)) => Ok(true),
        Err(failed) => Err(failed),
    }
}

/// The parameter that selects what `key` leaves out, if that is a negation.
fn opposite(key: &str) -> Option<String> {
    let (field, lookup) = key.rsplit_once("__")?;
    NEGATIONS.contains(&lookup).then(|| match &lookup[1..] {
        "" => field.to_owned(),
        rest => format!("{field}__{rest}"),
    })
}

/// A query that selects nothing if NetBox heeds `key`. The filter has `selected` that machine.
fn contradiction(key: &str, values: &[String], selected: u64) -> Query {
    if let Some(opposite) = opposite(key) {
        return [pairs(key, values), pairs(&opposite, values)].concat();
    }
    // A parameter that takes these two ignores all else.
    let other = match values.last().map(|it| it.to_lowercase()).as_deref() {
        Some("true") => "false",
        Some("false") => "true",
        _ => NONSENSE,
    };
    vec![pair("id", selected), pair(key, other)]
}

async fn machines(api: &Api, is_vm: bool, filter: &NetBoxFilter) -> Result<Vec<Record>, Fault> {
    let kind = Kind::of(is_vm);
    let listed: Vec<Item> = (api.list(kind.machines, whole(filter), Item::OF_MACHINES)).await?;
    let mut records = BTreeMap::new();
    for machine in listed {
        let record = Record {
            is_vm,
            machine,
            interfaces: Vec::new(),
            addresses: Vec::new(),
        };
        records.insert(record.machine.id, record);
    }
    let ids: Vec<String> = records.keys().map(u64::to_string).collect();
    for some in ids.chunks(AT_ONCE) {
        let query = pairs(kind.owner, some);
        let interfaces: Vec<Item> =
            (api.list(kind.interfaces, query.clone(), Item::OF_INTERFACES)).await?;
        let addresses: Vec<Item> = api.list(ADDRESSES, query, Item::OF_ADDRESSES).await?;
        let mut owners = HashMap::new();
        for interface in interfaces {
            let owner = interface.machine().map(|it| it.id);
            if let Some(record) = owner.and_then(|id| records.get_mut(&id)) {
                owners.insert(interface.id, record.machine.id);
                record.interfaces.push(interface);
            }
        }
        for address in addresses {
            let owner = address.assigned_object_id.and_then(|id| owners.get(&id));
            if let Some(record) = owner.and_then(|id| records.get_mut(id)) {
                record.addresses.push(address);
            }
        }
    }
    Ok(records.into_values().collect())
}
