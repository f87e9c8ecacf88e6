//! Where a rack stands with its peer on each subnet. `docs/how-to/pairs.md` has the
//! argument; these are its three rules.
//!
//! 1. Only the rack that has an address in `mine` binds it to a new client.
//!    `mine` shrinks with the site at once, and grows only on the peer's word.
//! 2. It does so only if the last lease ended before `settled`, the time up to
//!    which it has all that the peer granted.
//! 3. The other rack extends a lease only if it ran until after `told`, which
//!    no `settled` of its peer can be past.

use super::{Leases, MAX_LEASES};
use crate::dhcp::Client;
use rackd_model::{Mac, Name, Pool, Split, Subnet, Time, View};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

/// A copy of a lease ends later than the lease by the time it was on its way.
/// This is twice the most that an exchange may take.
pub const GRACE: Duration = Duration::from_secs(10);

/// What must outlive a restart, as long as the leases themselves do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailoverRecords {
    /// When the rack started again without its leases.
    rebuilt: Option<Time>,
    subnets: Vec<FailoverRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FailoverRecord {
    pub split: Split,
    pub mine: Option<Pool>,
    pub settled: Time,
    /// The pool addresses that the peer keeps for nodes or for itself.
    pub reserved: Arc<BTreeSet<Ipv4Addr>>,
    /// Those kept for nodes here that the peer is known to have heard of. It reuses none
    /// before it hears from here again, and so has the leases. Its own word is not enough,
    /// since it may take that back unheard.
    #[serde(default)]
    pub acknowledged: BTreeSet<Ipv4Addr>,
    /// For which machines this rack kept addresses when it last told the peer.
    #[serde(default)]
    pub told_owners: Arc<BTreeMap<Ipv4Addr, Mac>>,
    /// For which machines the peer keeps those of `reserved`.
    #[serde(default)]
    pub owners: Arc<BTreeMap<Ipv4Addr, Mac>>,
    /// The other splits that the peer may lease under, until it reports this one.
    #[serde(default)]
    pub former: Vec<Split>,
}

impl FailoverRecord {
    pub(super) fn splits(&self) -> impl Iterator<Item = &Split> {
        self.former.iter().chain([&self.split])
    }

    pub(super) fn allow_for(&mut self, split: &Split) {
        if !self.splits().any(|it| it == split) {
            self.former.push(split.clone());
        }
    }
}

#[derive(Debug)]
pub(super) struct Failover {
    pub record: FailoverRecord,
    /// Names the counting in `changed`. It is new whenever the split is.
    pub run: u64,
    pub count: u64,
    /// The leases granted here that the peer may lack, each with its count.
    pub changed: HashMap<Ipv4Addr, u64>,
    /// The peer's run and count, as far as its leases are here.
    pub cursor: Option<(u64, u64)>,
    pub told: Time,
    /// The split replaced another, and the peer has not been told. So it has no half of it.
    pub untold: bool,
    pub in_touch: bool,
    /// Who was heard to take which of the peer's offers, and when.
    pub overheard: HashMap<Ipv4Addr, (Client, Time)>,
    /// Those kept for nodes here that the peer has heard of, and by when. Each is
    /// `acknowledged` once the leases that the peer gave until then are here.
    pub heeded: HashMap<Ipv4Addr, Time>,
}

#[derive(Debug, Default)]
pub(super) struct Failovers {
    pub rebuilt: Option<Time>,
    /// By network address.
    pub subnets: BTreeMap<Ipv4Addr, Failover>,
    peers: Vec<(Name, Ipv4Addr)>,
    /// The peers of which the region says that they have never run.
    unjoined: Vec<Name>,
}

impl FailoverRecords {
    /// Whether they differ in more than how far they are settled, which is safe to lose.
    pub fn outdates(&self, stored: &Self) -> bool {
        let terms = |all: &Self| {
            let mut all = all.clone();
            all.subnets.iter_mut().for_each(|it| it.settled = Time(0));
            all
        };
        terms(self) != terms(stored)
    }
}

impl Failover {
    fn new(record: FailoverRecord, now: Time) -> Self {
        Self {
            record,
            run: rand::random(),
            count: 0,
            changed: HashMap::new(),
            cursor: None,
            told: now,
            untold: false,
            in_touch: false,
            overheard: HashMap::new(),
            heeded: HashMap::new(),
        }
    }
}

impl Failovers {
    pub(super) fn shared(&mut self, ip: Ipv4Addr) -> Option<&mut Failover> {
        let (_, failover) = self.subnets.range_mut(..=ip).next_back()?;
        let split = &failover.record.split;
        (split.is_pair() && split.cidr.contains(&ip)).then_some(failover)
    }

    pub(super) fn granted(&mut self, ip: Ipv4Addr) {
        let Some(failover) = self.shared(ip) else {
            return;
        };
        // A peer that has been away for so long gets everything instead.
        if failover.changed.len() >= MAX_LEASES {
            (failover.run, failover.changed) = (rand::random(), HashMap::new());
        }
        failover.count += 1;
        failover.changed.insert(ip, failover.count);
    }

    pub(super) fn shift(&mut self, shift: impl Fn(&mut Time)) {
        self.rebuilt.iter_mut().for_each(&shift);
        for failover in self.subnets.values_mut() {
            shift(&mut failover.record.settled);
            shift(&mut failover.told);
            failover.heeded.values_mut().for_each(&shift);
            failover
                .overheard
                .values_mut()
                .for_each(|it| shift(&mut it.1));
        }
    }

    /// Leases that only the lost disk knew of may run for one more lease time.
    pub(super) fn recovers_until(&self, subnet: &Subnet, now: Time) -> Option<Time> {
        let until = self.rebuilt? + subnet.lease.0;
        (now < until).then_some(until)
    }
}

impl Leases {
    pub fn accords(&self) -> FailoverRecords {
        let all = self.failovers.subnets.values().map(|it| &it.record);
        FailoverRecords {
            rebuilt: self.failovers.rebuilt,
            subnets: all.filter(|it| it.split.is_pair()).cloned().collect(),
        }
    }

    pub fn resume(&mut self, accords: FailoverRecords, now: Time) {
        self.failovers.rebuilt = accords.rebuilt.map(|then| then.min(now));
        for mut record in accords.subnets {
            record.settled = record.settled.min(now);
            let network = record.split.cidr.network();
            self.failovers
                .subnets
                .insert(network, Failover::new(record, now));
        }
    }

    /// Follows the site. Store [`Self::accords`] before the peer hears any more.
    pub fn align(&mut self, view: &View, now: Time) {
        let mut old = std::mem::take(&mut self.failovers.subnets);
        let before = Vec::from_iter(old.values().map(|it| (it.record.clone(), it.untold)));
        for split in view.subnets().filter_map(|(_, subnet)| subnet.split()) {
            let network = split.cidr.network();
            let kept = old.remove(&network).filter(|it| it.record.split == split);
            let mut failover = kept.unwrap_or_else(|| {
                let cidr = split.cidr;
                let earlier = before.iter().filter(|it| it.0.split.overlaps(cidr));
                let was = earlier.clone().next().map(|it| &it.0);
                let part = split.part(&view.rack);
                let mut record = FailoverRecord {
                    mine: match split.is_pair() {
                        true => was.and_then(|it| it.mine?.within(part?)),
                        false => part,
                    },
                    settled: match was {
                        Some(alone) if !alone.split.is_pair() => now,
                        was => was.map_or(Time(0), |it| it.settled),
                    },
                    reserved: was.map(|it| it.reserved.clone()).unwrap_or_default(),
                    acknowledged: was.map(|it| it.acknowledged.clone()).unwrap_or_default(),
                    owners: was.map(|it| it.owners.clone()).unwrap_or_default(),
                    told_owners: was.map(|it| it.told_owners.clone()).unwrap_or_default(),
                    former: Vec::new(),
                    split,
                };
                let shared = earlier.flat_map(|(it, untold)| {
                    it.former.iter().chain((!untold).then_some(&it.split))
                });
                let was_told = shared.clone().any(|it| *it == record.split);
                if record.split.is_pair() {
                    (shared.filter(|it| it.is_pair())).for_each(|it| record.allow_for(it));
                }
                Failover {
                    untold: was.is_some() && !was_told,
                    ..Failover::new(record, now)
                }
            });
            (failover.record.acknowledged).retain(|ip| view.owner_of(*ip).is_some());
            self.failovers.subnets.insert(network, failover);
        }
    }

    /// Takes the region's word that no rack has leased on a subnet but under `split`.
    pub fn found(&mut self, rack: &Name, split: &Split) {
        let failover = self.failovers.shared(split.cidr.network());
        if let Some(failover) = failover.filter(|it| it.record.split == *split) {
            (failover.record.mine, failover.untold) = (split.part(rack), false);
        }
    }

    /// Takes the region's word that this rack had other leases before `since`.
    pub fn rebuilt(&mut self, since: Time) {
        self.failovers.rebuilt.get_or_insert(since);
    }

    /// Until when a rack that lost its leases gives out no pool address here.
    pub fn recovers_until(&self, subnet: &Subnet, now: Time) -> Option<Time> {
        self.failovers.recovers_until(subnet, now)
    }

    /// The addresses that `rack` may give to new clients now.
    pub fn allocatable(&self, rack: &Name, subnet: &Subnet) -> Option<Pool> {
        if subnet.peer_of(rack).is_none() {
            return subnet.pool;
        }
        let mine = self.failover(subnet)?.record.mine?;
        mine.within(subnet.part(rack)?)
    }

    /// Notes the addresses that the peers answer from.
    pub fn locate_peers(&mut self, peers: Vec<(Name, Ipv4Addr)>) {
        self.failovers.peers = peers;
    }

    pub fn set_unjoined(&mut self, peers: Vec<Name>) {
        self.failovers.unjoined = peers;
    }

    pub(in crate::dhcp) fn may_be_leasing(&self, peer: &Name) -> bool {
        !self.failovers.unjoined.contains(peer)
    }

    pub fn is_at(&self, peer: &Name, ip: Ipv4Addr) -> bool {
        self.failovers.peers.contains(&(peer.clone(), ip))
    }

    fn failover(&self, subnet: &Subnet) -> Option<&Failover> {
        self.failovers.subnets.get(&subnet.cidr.network())
    }

    pub(super) fn record(&self, ip: Ipv4Addr) -> Option<&super::Lease> {
        self.slots.get(&ip)?.lease.as_ref()
    }

    /// Whether the peer is known to give `ip` to no machine but the one that `is_owner`.
    pub(in crate::dhcp) fn peer_spares(
        &self,
        subnet: &Subnet,
        ip: Ipv4Addr,
        is_owner: impl Fn(Mac) -> bool,
    ) -> bool {
        self.failover(subnet).is_some_and(|it| {
            let told = it.record.told_owners.get(&ip).copied();
            it.record.acknowledged.contains(&ip) && told.is_none_or(is_owner)
        })
    }

    /// The splits that the peer may lease under.
    pub(in crate::dhcp) fn peers_splits(&self, ip: Ipv4Addr) -> impl Iterator<Item = &Split> {
        let nearest = self.failovers.subnets.range(..=ip).next_back();
        nearest.into_iter().flat_map(|(_, it)| it.record.splits())
    }

    /// The machine that the peer keeps `ip` for.
    pub(in crate::dhcp) fn peers_owner(&self, subnet: &Subnet, ip: Ipv4Addr) -> Option<Mac> {
        self.failover(subnet)?.record.owners.get(&ip).copied()
    }

    pub(in crate::dhcp) fn peers_reserved(&self, subnet: &Subnet) -> Arc<BTreeSet<Ipv4Addr>> {
        let record = self.failover(subnet).map(|it| &it.record);
        record.map(|it| it.reserved.clone()).unwrap_or_default()
    }

    /// Whether `client` is the last one on record for `ip`.
    pub(in crate::dhcp) fn was_last(&self, client: &Client, ip: Ipv4Addr) -> bool {
        self.last_client(ip) == Some(client)
    }

    pub(in crate::dhcp) fn last_client(&self, ip: Ipv4Addr) -> Option<&Client> {
        let lease = self.record(ip).filter(|it| !it.declined)?;
        Some(&lease.client)
    }

    /// Whether the peer cannot have extended the last lease on `ip`.
    pub(in crate::dhcp) fn is_settled(&self, subnet: &Subnet, ip: Ipv4Addr) -> bool {
        let settled = self
            .failover(subnet)
            .map_or(Time(0), |it| it.record.settled);
        self.record(ip)
            .is_none_or(|it| it.expires + GRACE <= settled)
    }

    /// The client that had `ip` so lately that the peer cannot have given it away.
    pub(in crate::dhcp) fn tenant(&self, subnet: &Subnet, ip: Ipv4Addr) -> Option<&Client> {
        let (lease, told) = (self.record(ip)?, self.failover(subnet)?.told);
        (lease.expires > told).then_some(&lease.client)
    }

    /// Whether `client` took the peer's offer of `ip`, and the peer has had no
    /// chance to tell what came of that.
    pub(in crate::dhcp) fn overheard(
        &self,
        subnet: &Subnet,
        client: &Client,
        ip: Ipv4Addr,
    ) -> bool {
        let failover = self.failover(subnet).filter(|it| !it.in_touch);
        failover
            .and_then(|it| it.overheard.get(&ip))
            .is_some_and(|it| it.0 == *client)
    }

    /// The MAC that was last heard to take the peer's offer of `ip`.
    pub fn overheard_holder(&self, subnet: &Subnet, ip: Ipv4Addr) -> Option<Mac> {
        self.failover(subnet)?.overheard.get(&ip)?.0.mac()
    }

    pub(in crate::dhcp) fn overhear(&mut self, ip: Ipv4Addr, client: &Client, now: Time) {
        if let Some(failover) = self.failovers.shared(ip)
            // Until a rack has its half, the other may still be serving alone.
&& failover.record.mine.is_some() && failover.overheard.len() < MAX_LEASES
        {
            failover.overheard.insert(ip, (client.clone(), now));
        }
    }

    /// Whether one more lease would push out a record that the peer may have extended.
    pub(in crate::dhcp) fn is_crowded(&self, subnet: &Subnet) -> bool {
        let oldest = self.lapsed.first();
        self.live.len() + self.lapsed.len() >= MAX_LEASES
            && oldest.is_some_and(|(_, ip)| !self.is_settled(subnet, *ip))
    }
}
