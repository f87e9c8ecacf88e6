//! Records in NetBox what rackd knows of its machines. It changes no node, so it serves
//! those of the site file too. It fills in serial numbers and MACs, and replaces none.

use super::{
    api::{Api, Fault},
    reviewed,
    select::{self, Kind, Selection},
    tag, title,
};
use crate::Region;
use rackd_model::{
    Id, Mac, NetBoxFilter, Node, Nodes, State,
    plan::{self, Action, Change, Field, Plan},
    printable,
};
use rackd_protocol::api::{Error, NetBoxField, NetBoxPlan, NetBoxWriteBack};
use rackd_table::netbox::{Item, Record};
use serde_json::json;
use std::{collections::HashMap, sync::Arc};

/// NetBox takes no longer serial number.
const SERIAL_CHARS: usize = 50;
/// Any other, like `decommissioning`, is a person's decision.
const REPLACED: [&str; 5] = ["active", "failed", "inventory", "planned", "staged"];

enum Edit {
    Serial(String),
    Status(&'static str),
    /// With no id, the interface is new.
    Mac(Option<u64>, String, Mac),
}

/// The edits of one machine.
struct Write {
    node: Arc<Node>,
    record: usize,
    edits: Vec<Edit>,
}

pub(crate) async fn write_back(
    region: Arc<Region>,
    actor: String,
    request: NetBoxWriteBack,
) -> Result<NetBoxPlan, Error> {
    let (api, _) = Api::of(&region).await?;
    let selection = select::read(&api).await?;
    let stored = region.read(|tx| Ok((tx.intent_revision(), tx.all_nodes()?)));
    let (revision, nodes) = stored.await?;
    let (mut plan, left_out, writes) = draft(&selection, &nodes, &request.fields);
    plan.revision = revision;
    let shown = reviewed(plan, left_out, request.if_plan.as_deref())?;
    if request.dry_run {
        return Ok(shown);
    }
    let mut done = 0;
    for write in &writes {
        let record = &selection.records[write.record];
        for edit in &write.edits {
            if let Err(fault) = edit.make(&api, record).await {
                let mut error = Error::from(fault);
                error.message += &format!(
                    "; {done} changes were made before this one to {}, and another run makes the rest",
                    title(record)
                );
                return Err(error);
            }
            done += 1;
            let (node, Field { key, after, .. }) = (write.node.clone(), edit.field(record));
            let message = format!(
                "NetBox has {key} = {} for {}",
                after.unwrap_or_default(),
                node.name
            );
            let told = region.write(actor.clone(), move |tx| {
                Ok(tx.node_event("netbox.written", &node, message)?)
            });
            told.await?;
        }
    }
    Ok(shown)
}

fn draft(
    selection: &Selection,
    nodes: &Nodes,
    fields: &[NetBoxField],
) -> (Plan, Vec<String>, Vec<Write>) {
    let (mut left_out, mut writes) = (Vec::new(), Vec::new());
    let mut plan = Plan {
        warnings: selection.warnings.clone(),
        ..Plan::default()
    };
    let paired = pair_up(&selection.records, nodes);
    let mut claims: HashMap<Id, usize> = HashMap::new();
    (paired.iter().flatten()).for_each(|node| *claims.entry(node.id).or_default() += 1);
    for (at, (record, node)) in selection.records.iter().zip(paired).enumerate() {
        let Some(node) = node.filter(|it| claims[&it.id] == 1) else {
            left_out.push(format!(
                "{}: no node is known to be this machine",
                title(record)
            ));
            continue;
        };
        let (mut edits, mut doubts) = (Vec::new(), Vec::new());
        if fields.contains(&NetBoxField::Serial) {
            edits.extend(serial(record, node, &mut doubts));
        }
        if fields.contains(&NetBoxField::Macs) {
            edits.extend(macs(record, node, &mut doubts));
        }
        if fields.contains(&NetBoxField::Status) {
            edits.extend(status(record, node, &selection.filter, &mut doubts));
        }
        (plan.warnings).extend(doubts.iter().map(|it| format!("{}: {it}", title(record))));
        if edits.is_empty() {
            continue;
        }
        plan.changes.push(Change {
            action: Action::Change,
            kind: plan::Kind::Node,
            name: node.name.to_string(),
            fields: edits.iter().map(|it| it.field(record)).collect(),
        });
        writes.push(Write {
            node: node.clone(),
            record: at,
            edits,
        });
    }
    (plan, left_out, writes)
}

fn serial_of(node: &Node) -> Option<&str> {
    node.inventory.as_ref()?.system.serial.as_deref()
}

fn recorded_serial(record: &Record) -> Option<&str> {
    record.machine.serial.as_deref().filter(|it| !it.is_empty())
}

/// Each machine's node: by its tag or a MAC, or if NetBox has no MAC for it, by its serial
/// number or its name. What a machine says of itself counts only once it is accepted.
fn pair_up<'a>(records: &[Record], nodes: &'a Nodes) -> Vec<Option<&'a Arc<Node>>> {
    let mut known: HashMap<String, Vec<&Arc<Node>>> = HashMap::new();
    for node in nodes.iter().filter(|it| it.is_accepted()) {
        let tags = node
            .spec
            .tags
            .iter()
            .filter(|it| it.starts_with(super::TAG));
        for key in tags.cloned().chain(serial_of(node).map(by_serial)) {
            known.entry(key).or_default().push(node);
        }
    }
    let only = |key: String| match known.get(&key)?[..] {
        [node] => Some(node),
        _ => None,
    };
    let node = |record: &Record| {
        let macs: Vec<Mac> = record.ports().filter_map(Item::mac).collect();
        let by_name = || {
            let node = nodes.by_name(record.name()?.as_str())?;
            (recorded_serial(record).is_none() || serial_of(node).is_none()).then_some(node)
        };
        let found = only(tag(record)).or_else(|| match macs.is_empty() {
            true => (recorded_serial(record).map(by_serial).and_then(only)).or_else(by_name),
            false => macs.iter().find_map(|mac| nodes.by_mac(*mac)),
        });
        found.filter(|it| it.is_accepted())
    };
    records.iter().map(node).collect()
}

fn by_serial(serial: &str) -> String {
    format!("serial {}", serial.trim().to_lowercase())
}

fn serial(record: &Record, node: &Node, doubts: &mut Vec<String>) -> Option<Edit> {
    let own = serial_of(node)?;
    match recorded_serial(record) {
        None if own.chars().count() <= SERIAL_CHARS => return Some(Edit::Serial(own.to_owned())),
        None => doubts.push("its serial number is too long for NetBox".to_owned()),
        Some(other) if by_serial(other) == by_serial(own) => {}
        Some(other) => doubts.push(format!(
            "NetBox has the serial number {}, which stays, and the machine says {own}",
            printable(other, SERIAL_CHARS)
        )),
    }
    None
}

/// A NIC goes on the empty interface of its name, or on the only empty one if it is the
/// only NIC left. If none is empty, it gets a new one.
fn macs(record: &Record, node: &Node, doubts: &mut Vec<String>) -> Vec<Edit> {
    let (all, mut edits) = (&record.interfaces, Vec::new());
    let mut nics: Vec<_> = node.inventory.iter().flat_map(|it| &it.nics).collect();
    nics.retain(|nic| !nic.usb && all.iter().all(|it| it.mac() != Some(nic.mac)));
    let mut empty: Vec<&Item> = record.ports().filter(|it| it.mac().is_none()).collect();
    let fill = |port: &Item, mac| {
        let name = printable(port.name.as_deref().unwrap_or_default(), 80);
        Edit::Mac(Some(port.id), name, mac)
    };
    nics.retain(|nic| {
        let named = (empty.iter()).position(|it| it.name.as_ref() == Some(&nic.name));
        edits.extend(named.map(|at| fill(empty.remove(at), nic.mac)));
        named.is_none()
    });
    if let ([nic], [port]) = (&nics[..], &empty[..]) {
        edits.push(fill(port, nic.mac));
        return edits;
    }
    for nic in nics {
        match empty.is_empty() && all.iter().all(|it| it.name.as_ref() != Some(&nic.name)) {
            true => edits.push(Edit::Mac(None, nic.name.clone(), nic.mac)),
            false => doubts.push(format!(
                "it is not known which interface is {} ({}); enter that MAC by hand",
                nic.name, nic.mac
            )),
        }
    }
    edits
}

fn status(
    record: &Record,
    node: &Node,
    filter: &NetBoxFilter,
    doubts: &mut Vec<String>,
) -> Option<Edit> {
    let new = match node.state {
        State::Ready | State::Deploying => "staged",
        State::Deployed => "active",
        State::Failed => "failed",
        _ => return None,
    };
    let old = record.machine.status();
    if old == new || !REPLACED.contains(&old) {
        return None;
    }
    let lists = |key: &str| Some(filter.get(key)?.iter().any(|it| it == new));
    if lists("status") == Some(false) || lists("status__n") == Some(true) {
        doubts.push(format!(
            "it stays {old}, since the filter would not select it as {new}"
        ));
        return None;
    }
    Some(Edit::Status(new))
}

impl Edit {
    fn field(&self, record: &Record) -> Field {
        let (key, before, after) = match self {
            Self::Serial(serial) => ("serial".to_owned(), None, serial.clone()),
            Self::Status(new) => {
                let old = record.machine.status().to_owned();
                ("status".to_owned(), Some(old), (*new).to_owned())
            }
            Self::Mac(Some(_), name, mac) => (format!("interface {name}"), None, mac.to_string()),
            Self::Mac(None, name, mac) => (format!("new interface {name}"), None, mac.to_string()),
        };
        Field {
            key: format!("{} {key}", tag(record).trim_start_matches(super::TAG)),
            before,
            after: Some(after),
        }
    }

    async fn make(&self, api: &Api, record: &Record) -> Result<(), Fault> {
        let (kind, machine) = (Kind::of(record.is_vm), record.machine.id);
        let (interface, name, mac) = match self {
            Self::Serial(it) => {
                return api
                    .change(kind.machines, machine, json!({ "serial": it }))
                    .await;
            }
            Self::Status(it) => {
                return api
                    .change(kind.machines, machine, json!({ "status": it }))
                    .await;
            }
            Self::Mac(interface, name, mac) => (*interface, name, mac),
        };
        let new = match record.is_vm {
            true => json!({ "virtual_machine": machine, "name": name }),
            false => json!({ "device": machine, "name": name, "type": "other" }),
        };
        let interface = match interface {
            Some(id) => id,
            None => api.create(kind.interfaces, new).await?,
        };
        let body = json!({
            "mac_address": mac,
            "assigned_object_type": kind.interface_type,
            "assigned_object_id": interface,
        });
        let id = api.create("dcim/mac-addresses", body).await?;
        let primary = json!({ "primary_mac_address": id });
        api.change(kind.interfaces, interface, primary).await
    }
}
