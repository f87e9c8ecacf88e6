//! How a rack copies its peer's leases: it asks, the peer tells, and it takes
//! that in. Times travel as what is left, so the two clocks need not agree.

use super::{Lease, Leases, Write, failover::GRACE};
use crate::dhcp::Client;
use rackd_model::{Digest, Mac, Name, Pool, Split, Time, View};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem::replace,
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

/// What a rack has of its peer's leases on one subnet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Want {
    network: Ipv4Addr,
    /// The asker's own, which comes back with the answer.
    run: u64,
    cursor: Option<(u64, u64)>,
    reserved: Digest,
    #[serde(default)]
    owners: Option<Digest>,
}

/// What it lacked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copies {
    asked_in: u64,
    split: Split,
    cursor: (u64, u64),
    /// The teller lost its disk, so it may not know all that it has granted.
    recovering: bool,
    leases: Vec<Copied>,
    /// Left out when unchanged.
    reserved: Option<BTreeSet<Ipv4Addr>>,
    /// For which machines it keeps those.
    #[serde(default)]
    owners: BTreeMap<Ipv4Addr, Mac>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Copied {
    ip: Ipv4Addr,
    client: Client,
    millis: u64,
    declined: bool,
    #[serde(rename = "stranger")]
    unknown: bool,
}

fn digest(addresses: &BTreeSet<Ipv4Addr>) -> Digest {
    let bytes: Vec<u8> = addresses.iter().flat_map(Ipv4Addr::octets).collect();
    Digest::of(&bytes)
}

fn owners_digest(owners: &BTreeMap<Ipv4Addr, Mac>) -> Digest {
    let each = |(ip, mac): (&Ipv4Addr, &Mac)| ip.octets().into_iter().chain(mac.0);
    Digest::of(&Vec::from_iter(owners.iter().flat_map(each)))
}

impl Leases {
    pub fn wants(&self, peer: &Name) -> Vec<Want> {
        let all = self.failovers.subnets.iter();
        all.filter(|(_, it)| it.record.split.racks.contains(peer))
            .map(|(network, it)| Want {
                network: *network,
                run: it.run,
                cursor: it.cursor,
                reserved: digest(&it.record.reserved),
                owners: Some(owners_digest(&it.record.owners)),
            })
            .collect()
    }

    /// Whether there is a lease that these wants lack.
    pub fn has_news(&self, wants: &[Want]) -> bool {
        wants.iter().any(|want| {
            let failover = self.failovers.subnets.get(&want.network);
            failover.is_some_and(|it| {
                it.record.split.is_pair() && want.cursor != Some((it.run, it.count))
            })
        })
    }

    /// Answers `peer`. `kept` holds the addresses of the rack and of its nodes.
    pub fn tell(
        &mut self,
        view: &View,
        peer: &Name,
        wants: &[Want],
        kept: &BTreeSet<Ipv4Addr>,
        now: Time,
    ) -> Vec<Copies> {
        let mut answer = |want: &Want| {
            let (_, subnet) = view.subnet_of(want.network)?;
            let recovering = self.failovers.recovers_until(subnet, now).is_some();
            let failover = self.failovers.shared(want.network)?;
            let split = failover.record.split.clone();
            split.racks.contains(peer).then_some(())?;
            (failover.told, failover.untold) = (now, false);
            failover.overheard.retain(|_, (_, at)| *at + GRACE > now);
            let (asked_in, cursor) = (want.run, (failover.run, failover.count));
            let addresses: Vec<Ipv4Addr> = match want.cursor {
                Some((run, count)) if run == failover.run => {
                    failover.changed.retain(|_, at| *at > count);
                    failover.changed.keys().copied().collect()
                }
                _ => self.live.iter().map(|(_, ip)| *ip).collect(),
            };
            let copy = |ip| {
                let lease = self.record(ip).filter(|it| it.expires > now)?;
                split.cidr.contains(&ip).then(|| Copied {
                    ip,
                    client: lease.client.clone(),
                    millis: lease.expires.0 - now.0,
                    declined: lease.declined,
                    unknown: lease.unknown,
                })
            };
            let leases = addresses.into_iter().filter_map(copy).collect();
            let failover = self.failovers.shared(want.network)?;
            let pools = failover.record.splits().filter_map(|it| it.pool);
            let reserved: BTreeSet<_> = pools
                .flat_map(Pool::ranges)
                .flat_map(|it| kept.range(it.first..=it.last))
                .copied()
                .collect();
            let owned = |ip: &Ipv4Addr| Some((*ip, view.mac_at(*ip)?));
            let owners = BTreeMap::from_iter(reserved.iter().filter_map(owned));
            let is_news = digest(&reserved) != want.reserved
                || want.owners.is_some_and(|it| it != owners_digest(&owners));
            let told = replace(&mut failover.record.told_owners, Arc::new(owners.clone()));
            let stays = |ip: &Ipv4Addr| {
                reserved.contains(ip) && told.get(ip).is_none_or(|it| owners.get(ip) == Some(it))
            };
            let acknowledged = &mut failover.record.acknowledged;
            acknowledged.retain(stays);
            failover.heeded.retain(|ip, _| stays(ip));
            if !is_news {
                for ip in reserved.difference(acknowledged) {
                    failover.heeded.entry(*ip).or_insert(now);
                }
            }
            Some(Copies {
                reserved: is_news.then_some(reserved),
                owners: if is_news { owners } else { BTreeMap::new() },
                asked_in,
                split,
                cursor,
                recovering,
                leases,
            })
        };
        wants.iter().filter_map(&mut answer).collect()
    }

    /// Takes in the answer to what was `asked` less than half of [`GRACE`] ago.
    /// The writes must be durable before [`Self::accords`] is stored again.
    pub fn take_in(
        &mut self,
        view: &View,
        peer: &Name,
        answer: Vec<Copies>,
        asked: Time,
        now: Time,
    ) -> Vec<Write> {
        for copies in answer {
            let network = copies.split.cidr.network();
            let Some((_, subnet)) = view.subnet_of(network) else {
                continue;
            };
            let whole = !copies.recovering && self.recovers_until(subnet, asked).is_none();
            let Some(failover) = self
                .failovers
                .shared(network)
                .filter(|it| it.run == copies.asked_in && it.record.split.racks.contains(peer))
            else {
                continue;
            };
            (failover.cursor, failover.in_touch) = (Some(copies.cursor), true);
            let record = &mut failover.record;
            let is_here = |since: Time| since <= asked && !copies.recovering;
            let heeded = failover.heeded.extract_if(|_, since| is_here(*since));
            let fixed = heeded.filter_map(|(ip, _)| view.owner_of(ip).map(|_| ip));
            record.acknowledged.extend(fixed);
            if let Some(reserved) = copies.reserved {
                (record.reserved, record.owners) = (Arc::new(reserved), Arc::new(copies.owners));
            }
            let (cidr, mine) = (record.split.cidr, record.mine);
            if whole {
                record.settled = asked;
                if record.split == copies.split {
                    record.mine = record.split.part(&view.rack);
                    record.former.clear();
                }
            }
            record.allow_for(&copies.split);
            for copy in copies.leases.into_iter().filter(|it| cidr.contains(&it.ip)) {
                let fixed = view.owner_of(copy.ip).is_some();
                let own = mine.is_some_and(|mine| mine.contains(copy.ip));
                self.merge(copy, fixed, own, now);
            }
        }
        self.take_writes()
    }

    pub fn lost_touch(&mut self, peer: &Name) {
        let all = self.failovers.subnets.values_mut();
        all.filter(|it| it.record.split.racks.contains(peer))
            .for_each(|it| it.in_touch = false);
    }

    /// A pool address is never freed sooner by this than either rack had it.
    fn merge(&mut self, copy: Copied, fixed: bool, own: bool, now: Time) {
        let mut lease = Lease {
            ip: copy.ip,
            client: copy.client,
            expires: now + Duration::from_millis(copy.millis),
            seconds: 0,
            declined: copy.declined,
            unknown: copy.unknown,
        };
        match self.record(lease.ip).filter(|it| it.expires > now) {
            // A node's own address has its short quarantine, and else the later lease.
            Some(here) if fixed && !lease.declined && here.expires >= lease.expires => return,
            Some(here) if !fixed => {
                if here.client == lease.client {
                    lease.declined |= here.declined;
                } else if own {
                    (lease.client, lease.declined) = (here.client.clone(), here.declined);
                }
                lease.expires = lease.expires.max(here.expires);
            }
            _ => {}
        }
        let seconds = lease.expires.since(now).as_secs() + 1;
        lease.seconds = seconds.try_into().unwrap_or(u32::MAX);
        self.keep(lease);
    }
}
