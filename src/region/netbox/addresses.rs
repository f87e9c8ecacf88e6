//! Addresses from NetBox's prefixes.
//!
//! NetBox holds the only record, with the name that it is for in its description. So a
//! repeated call finds it, whatever became of the first answer. NetBox creates addresses
//! one at a time, so of two records with one address or one name the lower id came first,
//! and whoever made the other deletes it.

use super::{
    api::{Api, Fault, Object, Query, pair},
    select::ADDRESSES,
};
use crate::{Region, store::Tx, vacated};
use ipnet::Ipv4Net;
use rackd_model::{Label, Name, Site, Subnet};
use rackd_protocol::api::{Error, NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::HashSet, net::Ipv4Addr, sync::Arc, time::Duration};
use tokio::sync::{Mutex, MutexGuard};

/// In front of the name, in a record's description.
const MARK: &str = "rackd: ";
/// How often somebody else may take the chosen address first.
const TRIES: usize = 16;
/// A longer queue means that NetBox is not answering.
const QUEUED: Duration = Duration::from_secs(300);

/// Callers in one process would all choose the same address, so they take turns.
pub(super) async fn turn() -> Result<MutexGuard<'static, ()>, Error> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let waited = tokio::time::timeout(QUEUED, TURN.lock()).await;
    waited.map_err(|_| Error::unavailable("too many calls are waiting for NetBox; try again"))
}

#[derive(Deserialize)]
struct Vrf {
    id: u64,
    name: String,
}

#[derive(Deserialize)]
struct Address {
    id: u64,
    address: Ipv4Net,
    vrf: Option<Vrf>,
    #[serde(default)]
    description: String,
    assigned_object_id: Option<u64>,
}

#[derive(Deserialize)]
struct Range {
    start_address: Ipv4Net,
    end_address: Ipv4Net,
}

#[derive(Deserialize)]
struct Listed {
    vrf: Option<Vrf>,
    scope_type: Option<String>,
    scope_id: Option<u64>,
}

/// A subnet, as NetBox has it.
pub(super) struct Prefix {
    name: Name,
    pub subnet: Subnet,
    vrf: Option<u64>,
    /// NetBox's site, if the prefix is assigned to one.
    pub site: Option<u64>,
}

impl Api {
    fn allocates_in(&self, vrf: Option<&Vrf>) -> bool {
        let wanted = self.settings.vrf.as_ref();
        wanted.is_none_or(|name| vrf.is_some_and(|it| it.name == *name))
    }
}

impl Prefix {
    pub(super) async fn of(api: &Api, site: &Site, name: &Name) -> Result<Self, Error> {
        let missing = || Error::conflict(format!("the site has no subnet {name}"));
        let subnet = site.subnets.get(name).ok_or_else(missing)?.clone();
        let (cidr, fields) = (subnet.cidr, "id,vrf,scope_type,scope_id");
        let mut found: Vec<Listed> =
            (api.list("ipam/prefixes", vec![pair("prefix", cidr)], fields)).await?;
        found.retain(|it| api.allocates_in(it.vrf.as_ref()));
        match &found[..] {
            [only] => Ok(Self {
                name: name.clone(),
                subnet,
                vrf: only.vrf.as_ref().map(|it| it.id),
                site: (only.scope_id).filter(|_| only.scope_type.as_deref() == Some("dcim.site")),
            }),
            [] => Err(Error::conflict(format!(
                "NetBox has no prefix {cidr} for subnet {name}; add it, or check netbox.vrf \
                 and what the token may view"
            ))),
            _ => Err(Error::conflict(format!(
                "NetBox has the prefix {cidr} several times; name the VRF of one in netbox.vrf"
            ))),
        }
    }

    fn query(&self, key: &str, value: String) -> Query {
        let vrf = self.vrf.map_or("null".to_owned(), |id| id.to_string());
        vec![pair("vrf_id", vrf), pair(key, value)]
    }

    /// The lowest addresses that neither NetBox nor the site has a use for.
    pub(super) async fn free(
        &self,
        (region, api): (&Arc<Region>, &Api),
        count: usize,
    ) -> Result<Vec<Ipv4Addr>, Error> {
        let (subnet, family) = (&self.subnet, self.query("family", "4".to_owned()));
        let ranges: Vec<Range> =
            (api.list("ipam/ip-ranges", family, "id,start_address,end_address")).await?;
        let inside = self.query("parent", subnet.cidr.to_string());
        let recorded: Vec<Address> = api.list(ADDRESSES, inside, "id,address").await?;
        let mut taken = region.read(taken).await?;
        taken.extend(recorded.iter().map(|it| it.address.addr()));
        let holds = |it: &Range, ip: Ipv4Addr| {
            (it.start_address.addr()..=it.end_address.addr()).contains(&ip)
        };
        let free = subnet.cidr.hosts().filter(|ip| {
            !taken.contains(ip)
                && !subnet.is_infrastructure(*ip)
                && !subnet.pool.is_some_and(|pool| pool.contains(*ip))
                && !ranges.iter().any(|range| holds(range, *ip))
        });
        Ok(free.take(count).collect())
    }

    pub(super) fn full(&self) -> Error {
        Error::conflict(format!(
            "subnet {} has no free address in NetBox, outside its pool and NetBox's IP ranges",
            self.name
        ))
    }

    /// Creates the record, with the further fields in `body`, and returns its id. `None` if
    /// somebody else was first.
    pub(super) async fn record(
        &self,
        api: &Api,
        ip: Ipv4Addr,
        mut body: Value,
    ) -> Result<Option<u64>, Fault> {
        body["address"] = json!(format!("{ip}/{}", self.subnet.cidr.prefix_len()));
        body["vrf"] = json!(self.vrf);
        match api.create(ADDRESSES, body).await {
            // A VRF need not refuse duplicates.
            Ok(id) => match self.first_with(api, ip).await? {
                Some(first) if first != id => api.delete(ADDRESSES, id).await.map(|()| None),
                _ => Ok(Some(id)),
            },
            Err(refused @ Fault::Refused(_)) => match self.first_with(api, ip).await? {
                Some(_) => Ok(None),
                None => Err(refused),
            },
            Err(failed) => Err(failed),
        }
    }

    async fn first_with(&self, api: &Api, ip: Ipv4Addr) -> Result<Option<u64>, Fault> {
        let query = self.query("address", ip.to_string());
        let all: Vec<Object> = api.list(ADDRESSES, query, "id").await?;
        Ok(all.first().map(|it| it.id))
    }
}

/// The addresses that machines have, or may still be using.
fn taken(tx: &Tx<'_>) -> Result<HashSet<Ipv4Addr>, Error> {
    let (site, barred) = (tx.site()?, vacated::barred(tx)?);
    let mut taken: HashSet<_> = site.reservations.addresses().collect();
    taken.extend(barred.racks.keys().chain(barred.vacated.keys()));
    for cluster in site.clusters.values() {
        taken.extend(cluster.vips().map(|(_, ip)| ip));
    }
    for node in tx.all_nodes()?.iter() {
        taken.extend(node.addresses().chain(node.known_ip()));
    }
    Ok(taken)
}

/// The records that `allocate` has made, oldest first, each with whether it has since been
/// assigned to an interface.
async fn allocated(
    (api, site): (&Api, &Site),
    prefix: Option<&Prefix>,
    filter: &NetBoxAddressFilter,
) -> Result<Vec<(NetBoxAddress, bool)>, Fault> {
    let by = match &filter.name {
        Some(name) => pair("description", format!("{MARK}{name}")),
        None => pair("description__isw", MARK.trim_end()),
    };
    let fields = "id,address,vrf,description,assigned_object_id";
    let all: Vec<Address> = (api.list(ADDRESSES, vec![by, pair("family", 4)], fields)).await?;
    let ours = all.into_iter().filter_map(|it| {
        let name: Label = it.description.strip_prefix(MARK)?.parse().ok()?;
        let (subnet, _) = site.subnet_of(it.address.addr())?;
        let wanted = api.allocates_in(it.vrf.as_ref())
            && prefix.is_none_or(|prefix| prefix.vrf == it.vrf.as_ref().map(|vrf| vrf.id))
            && filter.name.as_ref().is_none_or(|it| *it == name)
            && filter.subnet.as_ref().is_none_or(|it| it == subnet);
        let address = NetBoxAddress {
            subnet: subnet.clone(),
            name,
            ip: it.address.addr(),
            netbox_id: it.id,
        };
        wanted.then_some((address, it.assigned_object_id.is_some()))
    });
    Ok(ours.collect())
}

fn only(key: &NetBoxAddressKey) -> NetBoxAddressFilter {
    NetBoxAddressFilter {
        subnet: Some(key.subnet.clone()),
        name: Some(key.name.clone()),
    }
}

pub(crate) async fn list(
    region: Arc<Region>,
    filter: NetBoxAddressFilter,
) -> Result<Vec<NetBoxAddress>, Error> {
    let (api, site) = Api::of(&region).await?;
    let prefix = match &filter.subnet {
        Some(name) => Some(Prefix::of(&api, &site, name).await?),
        None => None,
    };
    let all = allocated((&api, &site), prefix.as_ref(), &filter).await?;
    Ok(all.into_iter().map(|(address, _)| address).collect())
}

pub(crate) async fn allocate(
    region: Arc<Region>,
    actor: String,
    key: NetBoxAddressKey,
) -> Result<NetBoxAddress, Error> {
    let (api, site) = Api::of(&region).await?;
    let prefix = Prefix::of(&api, &site, &key.subnet).await?;
    let (_turn, filter, name) = (turn().await?, only(&key), &key.name);
    let mut made = None;
    for _ in 0..TRIES {
        let found = allocated((&api, &site), Some(&prefix), &filter).await?;
        if let Some((first, _)) = found.into_iter().next() {
            if made == Some(first.netbox_id) {
                tell(&region, actor, "allocated", &first).await?;
                return Ok(first);
            }
            if let Some(second) = made {
                api.delete(ADDRESSES, second).await?;
            }
            if prefix.first_with(&api, first.ip).await? != Some(first.netbox_id) {
                return Err(Error::conflict(format!(
                    "NetBox has {} for {name}, and also for something else; release it, and \
                     allocate again",
                    first.ip
                )));
            }
            return Ok(first);
        }
        if let Some(hidden) = made {
            api.delete(ADDRESSES, hidden).await?;
            let message = "NetBox does not list the address that it has just recorded; check \
                           what the token may view";
            return Err(Error::conflict(message));
        }
        let Some(ip) = prefix.free((&region, &api), 1).await?.pop() else {
            return Err(prefix.full());
        };
        let body =
            json!({ "description": format!("{MARK}{name}"), "dns_name": site.fqdn_at(name, ip) });
        made = prefix.record(&api, ip, body).await?;
    }
    Err(Error::unavailable(
        "others keep taking the address that was chosen; try again",
    ))
}

pub(crate) async fn release(
    region: Arc<Region>,
    actor: String,
    key: NetBoxAddressKey,
) -> Result<Vec<NetBoxAddress>, Error> {
    let (api, site) = Api::of(&region).await?;
    let prefix = Prefix::of(&api, &site, &key.subnet).await?;
    let (_turn, filter) = (turn().await?, only(&key));
    let mut released = Vec::new();
    let found = allocated((&api, &site), Some(&prefix), &filter).await?;
    for (address, is_assigned) in &found {
        let ip = address.ip;
        let holder = match region.read(move |tx| holder(tx, ip)).await? {
            None if *is_assigned => "an interface in NetBox".to_owned(),
            None => continue,
            Some(holder) => holder,
        };
        return Err(Error::conflict(format!(
            "{ip} is in use by {holder}, so it stays in NetBox; first take it from that"
        )));
    }
    for (address, _) in found {
        api.delete(ADDRESSES, address.netbox_id).await?;
        tell(&region, actor.clone(), "released", &address).await?;
        released.push(address);
    }
    Ok(released)
}

/// Words for what has `ip`, or may still be using it.
fn holder(tx: &Tx<'_>, ip: Ipv4Addr) -> Result<Option<String>, Error> {
    let (site, barred) = (tx.site()?, vacated::barred(tx)?);
    let holders = [
        (tx.node_by_ip(ip)?).map(|it| format!("node {}", it.name)),
        (site.reservations.by_ip(ip)).map(|(name, _)| format!("reservation {name}")),
        (site.vip_owner(ip)).map(|(name, _)| format!("cluster {name}")),
        (barred.racks.get(&ip)).map(|name| format!("rack {name}")),
        (barred.vacated.get(&ip)).map(|it| format!("{}, until both its racks have heard", it.name)),
    ];
    Ok(holders.into_iter().flatten().next())
}

async fn tell(
    region: &Arc<Region>,
    actor: String,
    verb: &str,
    address: &NetBoxAddress,
) -> Result<(), Error> {
    let NetBoxAddress { ip, name, .. } = address;
    let (kind, message) = (
        format!("netbox.{verb}"),
        format!("{ip} {verb} in NetBox for {name}"),
    );
    let told = region.write(actor, move |tx| Ok(tx.event(&kind, None, message)?));
    told.await.map(drop)
}
