//! Who has which address: leases, offers and quarantines, in memory.
//!
//! Everything is keyed by address and knows no subnet, so no edit of the site
//! can make the table forget that an address is in use. Every change goes
//! through `Leases::change`, which keeps the indexes true.

mod copies;
mod failover;
mod observed;
mod pool;
mod query;
mod usage;

pub use copies::{Copies, Want};
pub use failover::{FailoverRecords, GRACE};
pub use usage::Usage;

use super::Client;
use ipnet::Ipv4Net;
use observed::Observed;
use pool::Pools;
use rackd_model::{Mac, Time, View};
use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
    time::Duration,
};

/// Leases on record. At this many, lapsed ones are forgotten and unknown machines get
/// no new one. It is above three for each node that a rack can hold.
pub(crate) const MAX_LEASES: usize = 1 << 17;
/// Open offers to unknown machines; the oldest makes way. It is above the number of
/// machines that can wait on one rack, so a real storm loses none.
pub(crate) const MAX_UNKNOWN_OFFERS: usize = 1 << 15;
/// A PXE ROM that waits for a proxy takes up to 16 s to answer an offer.
pub(crate) const OFFER_HOLD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub ip: Ipv4Addr,
    pub client: Client,
    pub expires: Time,
    /// How long it had left when written, which bounds it whatever the clock says.
    pub seconds: u32,
    /// The client found the address in use, so this is a quarantine.
    pub declined: bool,
    /// The client was not an accepted node.
    pub unknown: bool,
}

/// A change that the store must make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Put(Lease),
    Forget(Ipv4Addr),
}

impl Write {
    pub fn ip(&self) -> Ipv4Addr {
        match self {
            Self::Put(Lease { ip, .. }) | Self::Forget(ip) => *ip,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub client: Client,
    pub expires: Time,
    pub unknown: bool,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    /// A lease that has lapsed stays, so that its client can have it again.
    lease: Option<Lease>,
    live: bool,
    offer: Option<Offer>,
}

/// Addresses, soonest first.
type Queue = BTreeSet<(Time, Ipv4Addr)>;

fn mark<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    if present {
        set.insert(member);
    } else {
        set.remove(&member);
    }
}

fn due(queue: &Queue, now: Time) -> Option<Ipv4Addr> {
    let (when, ip) = queue.first()?;
    (*when <= now).then_some(*ip)
}

#[derive(Debug, Default)]
pub struct Leases {
    slots: HashMap<Ipv4Addr, Slot>,
    /// One MAC may be on several subnets, through VLANs.
    by_client: HashMap<Client, Vec<Ipv4Addr>>,
    offered: HashMap<Client, Ipv4Addr>,
    live: Queue,
    lapsed: Queue,
    node_offers: Queue,
    unknown_offers: Queue,
    pools: Pools,
    failovers: failover::Failovers,
    pub(super) observed: Observed,
    writes: Vec<Write>,
}

impl Leases {
    /// The table that `stored` describes, and the writes that put right what
    /// a clock that is now behind would keep for too long.
    pub fn restore(stored: impl IntoIterator<Item = Lease>, now: Time) -> (Self, Vec<Write>) {
        let mut leases = Self::default();
        for mut lease in stored {
            let latest = now + Duration::from_secs(lease.seconds.into());
            if lease.expires > latest {
                lease.expires = latest;
                leases.writes.push(Write::Put(lease.clone()));
            }
            leases.change(lease.ip, |slot| {
                slot.live = lease.expires > now;
                slot.lease = Some(lease);
            });
        }
        let writes = leases.take_writes();
        (leases, writes)
    }

    /// Follows a clock that was set, so that every lease keeps the time that
    /// its client believes it has left.
    pub(crate) fn clock_stepped(&mut self, millis: i64) -> Vec<Write> {
        let shift = |time: &mut Time| time.0 = time.0.saturating_add_signed(millis);
        self.failovers.shift(shift);
        for ip in self.slots.keys().copied().collect::<Vec<_>>() {
            self.change(ip, |slot| {
                slot.lease.iter_mut().for_each(|it| shift(&mut it.expires));
                slot.offer.iter_mut().for_each(|it| shift(&mut it.expires));
            });
        }
        let leases = self.slots.values().filter_map(|slot| slot.lease.clone());
        leases.map(Write::Put).collect()
    }

    /// Gives a lease to each machine that was `found` using an address with none.
    pub fn take_over(&mut self, view: &View, found: &[(Ipv4Addr, Mac)], now: Time) -> Vec<Write> {
        self.advance(now);
        for &(ip, mac) in found {
            // An unknown MAC on a fixed address may be its owner's bond or bridge.
            let user = view.user_of(mac);
            let foreign = (view.owner_of(ip)).is_none_or(|it| user.is_some_and(|user| user != it));
            let untracked = self.in_force(ip).is_none() && foreign;
            if let Some((_, subnet)) = view.subnet_of(ip).filter(|_| untracked) {
                self.put(Lease {
                    ip,
                    client: Client::Mac(mac),
                    expires: now + subnet.lease.0,
                    seconds: subnet.lease.0.as_secs().try_into().unwrap_or(u32::MAX),
                    declined: false,
                    unknown: !view.nodes.by_mac(mac).is_some_and(|it| it.is_accepted()),
                });
            }
        }
        self.take_writes()
    }

    pub(super) fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// Lets go of what has run out. The methods below rely on it.
    pub(super) fn advance(&mut self, now: Time) {
        while let Some(ip) = due(&self.live, now) {
            self.change(ip, |slot| slot.live = false);
        }
        while let Some(ip) = due(&self.node_offers, now).or(due(&self.unknown_offers, now)) {
            self.change(ip, |slot| slot.offer = None);
        }
    }

    /// The lease or quarantine in force on `ip`.
    pub(super) fn in_force(&self, ip: Ipv4Addr) -> Option<&Lease> {
        self.slots.get(&ip).filter(|slot| slot.live)?.lease.as_ref()
    }

    pub(super) fn holds(&self, client: &Client, ip: Ipv4Addr) -> bool {
        self.in_force(ip)
            .is_some_and(|lease| !lease.declined && lease.client == *client)
    }

    pub(super) fn offer_on(&self, ip: Ipv4Addr) -> Option<&Offer> {
        self.slots.get(&ip)?.offer.as_ref()
    }

    pub(super) fn offered_to(&self, client: &Client) -> Option<Ipv4Addr> {
        self.offered.get(client).copied()
    }

    /// Whether nobody has, had or was offered `ip`.
    pub(super) fn is_blank(&self, ip: Ipv4Addr) -> bool {
        !self.slots.contains_key(&ip)
    }

    fn leases_of(&self, client: &Client) -> impl Iterator<Item = &Lease> {
        let ips = self.by_client.get(client).into_iter().flatten();
        ips.filter_map(|ip| self.slots.get(ip)?.lease.as_ref())
    }

    /// The address that `client` has, or last had, in `network`.
    pub(super) fn last_address(&self, client: &Client, network: Ipv4Net) -> Option<Ipv4Addr> {
        self.leases_of(client)
            .filter(|lease| network.contains(&lease.ip))
            .max_by_key(|lease| (lease.expires, lease.ip))
            .map(|lease| lease.ip)
    }

    pub(super) fn is_full(&self) -> bool {
        self.live.len() >= MAX_LEASES
    }

    pub(super) fn offer(&mut self, ip: Ipv4Addr, client: &Client, unknown: bool, now: Time) {
        self.withdraw_offer(client);
        if unknown
            && self.unknown_offers.len() >= MAX_UNKNOWN_OFFERS
            && let Some(&(_, oldest)) = self.unknown_offers.first()
        {
            self.change(oldest, |slot| slot.offer = None);
        }
        let offer = Offer {
            client: client.clone(),
            expires: now + OFFER_HOLD,
            unknown,
        };
        self.change(ip, |slot| slot.offer = Some(offer));
    }

    pub(super) fn withdraw_offer(&mut self, client: &Client) {
        if let Some(ip) = self.offered_to(client) {
            self.change(ip, |slot| slot.offer = None);
        }
    }

    /// Records a lease or a quarantine in place of whatever its address had.
    pub(super) fn put(&mut self, lease: Lease) {
        self.failovers.granted(lease.ip);
        self.keep(lease);
    }

    fn keep(&mut self, lease: Lease) {
        self.writes.push(Write::Put(lease.clone()));
        self.change(lease.ip, |slot| {
            *slot = Slot {
                lease: Some(lease),
                live: true,
                offer: None,
            };
        });
        if self.live.len() + self.lapsed.len() > MAX_LEASES
            && let Some(&(_, oldest)) = self.lapsed.first()
        {
            self.forget(oldest);
        }
    }

    /// Ends a lease now, and remembers whose it was.
    pub(super) fn end(&mut self, ip: Ipv4Addr, now: Time) {
        if let Some(mut lease) = self.in_force(ip).cloned() {
            (lease.expires, lease.seconds) = (now, 0);
            self.writes.push(Write::Put(lease.clone()));
            self.change(ip, |slot| (slot.lease, slot.live) = (Some(lease), false));
        }
    }

    pub(super) fn forget(&mut self, ip: Ipv4Addr) {
        self.writes.push(Write::Forget(ip));
        self.change(ip, |slot| (slot.lease, slot.live) = (None, false));
    }

    pub(super) fn forget_client(&mut self, client: &Client) {
        self.withdraw_offer(client);
        for ip in self.by_client.get(client).cloned().unwrap_or_default() {
            self.forget(ip);
        }
    }

    fn change(&mut self, ip: Ipv4Addr, edit: impl FnOnce(&mut Slot)) {
        let mut slot = self.slots.remove(&ip).unwrap_or_default();
        self.index(ip, &slot, false);
        edit(&mut slot);
        self.index(ip, &slot, true);
        if slot.lease.is_some() || slot.offer.is_some() {
            self.slots.insert(ip, slot);
        }
    }

    /// Enters `slot` in every index, or takes it out of them.
    fn index(&mut self, ip: Ipv4Addr, slot: &Slot, present: bool) {
        if let Some(lease) = &slot.lease {
            let queue = match slot.live {
                true => &mut self.live,
                false => &mut self.lapsed,
            };
            mark(queue, (lease.expires, ip), present);
            if !lease.declined {
                let ips = self.by_client.entry(lease.client.clone()).or_default();
                ips.retain(|other| *other != ip);
                ips.extend(present.then_some(ip));
                if ips.is_empty() {
                    self.by_client.remove(&lease.client);
                }
            }
        }
        if let Some(offer) = &slot.offer {
            let queue = match offer.unknown {
                true => &mut self.unknown_offers,
                false => &mut self.node_offers,
            };
            mark(queue, (offer.expires, ip), present);
            if present {
                self.offered.insert(offer.client.clone(), ip);
            } else {
                self.offered.remove(&offer.client);
            }
        }
        if let Some(pool) = self.pools.holding(ip) {
            pool.index(ip, slot, present);
        }
    }
}
