//! Finds out who is using the addresses whose leases the rack has no record of.

use crate::{Settings, ledger::Ledger};
use anyhow::Result;
use ipnet::Ipv4Net;
use itertools::Itertools;
use rackd_model::{Handover, Mac, Pool, Subnet, Time, View};
use rackd_net::{
    dhcp,
    interfaces::{self, Interface, select},
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::task::spawn_blocking;

const RECORD: &str = "lost leases";
const INTERVAL: Duration = Duration::from_secs(1);
const DOUBTED_INTERVAL: Duration = Duration::from_secs(3);
/// A scan of this many addresses takes about a minute. A larger pool waits.
const SCANNED: u64 = 1 << 16;
/// After a pause, relayed clients wait this long for the region's word.
const AFTER_PAUSE: Duration = Duration::from_secs(5);
/// A switch port that has just come up may pass nothing for 50 s, by spanning tree.
const PORT_BLOCKED: Duration = Duration::from_secs(60);

/// Call it before the lease file is opened, and so made anew if it was not `kept`.
pub(super) async fn resume(ledger: &Arc<Ledger>, kept: bool) -> Result<()> {
    let lost = own(ledger, Duration::MAX);
    if !kept && !lost.is_empty() {
        tracing::warn!("leases.db is missing or empty; the rack rebuilds it from what is in use");
        ledger.seal(RECORD, lost).await?;
    }
    let lost: Vec<Handover> = ledger.sealed(RECORD).await?.unwrap_or_default();
    let (now, current) = (ledger.clock.now(), own(ledger, Duration::MAX));
    let view = ledger.shared_view();
    let mut view = view.write();
    // A pool may have been widened since.
    let subnet = |it: &Handover| Some(view.subnet_of(it.pool.first())?.1.cidr);
    let ends = HashMap::<_, _>::from_iter(lost.iter().map(|it| (subnet(it), it.until)));
    let as_lost = |it: Handover| {
        let until = *ends.get(&subnet(&it))?;
        Some(Handover { until, ..it })
    };
    let current = Vec::from_iter(current.into_iter().filter_map(as_lost));
    (view.handovers).extend(lost.into_iter().chain(current).unique());
    view.handovers.retain(|it| now < it.until);
    Ok(())
}

/// A state folder that was put back from a copy looks like any long pause.
pub(super) fn after_pause(ledger: &Ledger) {
    let mut all = own(ledger, Duration::MAX);
    all.retain(|it| it.pool.size() <= SCANNED);
    // However late its link comes up.
    all.iter_mut().for_each(|it| it.link_only = true);
    all.extend(own(ledger, AFTER_PAUSE));
    ledger.shared_view().write().handovers.extend(all);
}

fn own(ledger: &Ledger, at_most: Duration) -> Vec<Handover> {
    let view = ledger.view();
    Handover::of_rack(&view.site, &view.rack, ledger.clock.now(), at_most)
}

pub(crate) struct Handovers {
    pub settings: Arc<Settings>,
    pub ledger: Arc<Ledger>,
    pub dhcp: Arc<dhcp::Server>,
}

impl Handovers {
    /// The fixed addresses have a loop of their own, as a large pool takes a minute.
    pub(super) async fn run(self: Arc<Self>) {
        let fixed = async {
            loop {
                let have = self.ledger.position();
                self.scan_fixed().await;
                self.scan_newly_fixed().await;
                self.ledger.next_update(have, INTERVAL).await;
            }
        };
        let doubted = async {
            loop {
                tokio::time::sleep(DOUBTED_INTERVAL).await;
                self.scan_doubted().await;
            }
        };
        tokio::join!(fixed, doubted, self.scan_pools());
    }

    /// The admin interfaces, if there is `work` for them.
    async fn links(&self, work: bool) -> Vec<Interface> {
        let all = match work {
            true => interfaces::list().await.unwrap_or_default(),
            false => Vec::new(),
        };
        select(&self.settings.admin, &all)
    }

    async fn scan_pools(&self) {
        let mut silent = HashMap::new();
        loop {
            let have = self.ledger.position();
            let (open, mut scanned) = (self.ledger.view().handovers.clone(), HashSet::new());
            let admin = &self.links(!open.is_empty() || !silent.is_empty()).await;
            for handover in open {
                if scanned.contains(&handover.pool) {
                    self.take_over(&handover, &[]);
                    continue;
                }
                match self.scan(admin, handover.pool).await {
                    Ok(Some(found)) => {
                        scanned.insert(handover.pool);
                        self.take_over(&handover, &found);
                        if found.is_empty() {
                            silent.insert(handover, Instant::now());
                        }
                    }
                    _ if handover.until <= self.ledger.clock.now() => {
                        self.take_over(&handover, &[])
                    }
                    Ok(None) => {}
                    Err(error) => tracing::debug!("cannot scan {}: {error:#}", handover.pool),
                }
            }
            self.scan_again(admin, &mut silent).await;
            self.ledger.next_update(have, INTERVAL).await;
        }
    }

    /// Scans the pools in which nobody answered, while a blocked port could be why.
    async fn scan_again(&self, admin: &[Interface], silent: &mut HashMap<Handover, Instant>) {
        silent.retain(|_, since| since.elapsed() < PORT_BLOCKED);
        for handover in Vec::from_iter(silent.keys().cloned()) {
            let found = self.scan(admin, handover.pool).await.ok().flatten();
            if let Some(found) = found.filter(|it| !it.is_empty()) {
                self.take_over(&handover, &found);
                silent.remove(&handover);
            }
        }
    }

    pub(super) fn take_over(&self, handover: &Handover, found: &[(Ipv4Addr, Mac)]) {
        self.note(found);
        let view = self.ledger.shared_view();
        let mut view = view.write();
        view.handovers.retain(|it| it != handover);
        view.fixed_scanned.remove(handover);
        stay_unsure(&mut view, handover);
    }

    /// An unknown MAC on a fixed address is either its owner's bond or bridge, which falls
    /// silent when the owner restarts, or else the machine that had the address before.
    fn note(&self, found: &[(Ipv4Addr, Mac)]) {
        (self.dhcp).change_leases(|view, leases| leases.take_over(view, found, Time::now()));
        let view = self.ledger.shared_view();
        let mut view = view.write();
        for &(ip, mac) in found {
            if let (Some(_), None, Some((_, subnet))) =
                (view.owner_of(ip), view.user_of(mac), view.subnet_of(ip))
            {
                let until = self.ledger.clock.now() + subnet.lease.0;
                view.doubted.insert(ip, until);
            }
        }
    }

    async fn scan_doubted(&self) {
        let asked = BTreeSet::from_iter(self.ledger.view().doubted.keys().copied());
        let subnet = |ip: &Ipv4Addr| Some(self.ledger.view().subnet_of(*ip)?.1.cidr);
        let subnets = asked.iter().filter_map(subnet).dedup().collect();
        let within = |it: Ipv4Net| {
            asked
                .range(it.network()..=it.broadcast())
                .copied()
                .collect()
        };
        let found = self.ask(subnets, within).await.into_values().flatten();
        self.end_doubts(&asked, &found.map(|(ip, _)| ip).collect());
    }

    pub(super) fn end_doubts(&self, asked: &BTreeSet<Ipv4Addr>, answered: &BTreeSet<Ipv4Addr>) {
        if !asked.is_empty() {
            let (view, now) = (self.ledger.shared_view(), self.ledger.clock.now());
            let is_silent = |ip: &_| asked.contains(ip) && !answered.contains(ip);
            view.write()
                .doubted
                .retain(|ip, until| now < *until && !is_silent(ip));
        }
    }

    /// Who answers on each of these subnets that is on a link. They are all asked at once.
    async fn ask(
        &self,
        subnets: Vec<Ipv4Net>,
        addresses: impl Fn(Ipv4Net) -> BTreeSet<Ipv4Addr>,
    ) -> BTreeMap<Ipv4Net, Vec<(Ipv4Addr, Mac)>> {
        let (admin, mut found) = (self.links(!subnets.is_empty()).await, BTreeMap::new());
        let start = |cidr| {
            let (link, own) = place(&admin, cidr)?;
            let (index, mac, wanted) = (link.index, link.mac, addresses(cidr));
            // A link that is not Ethernet cannot be asked.
            let scan = move || dhcp::scan(index, (own, mac?), &wanted).ok();
            Some((cidr, spawn_blocking(scan)))
        };
        for (cidr, scan) in Vec::from_iter(subnets.into_iter().filter_map(start)) {
            found.insert(cidr, scan.await.ok().flatten().unwrap_or_default());
        }
        found
    }

    /// A subnet that is on no link yet is left for later, and its relayed nodes do not wait.
    async fn scan_fixed(&self) {
        let mut due: BTreeMap<Ipv4Net, Vec<Handover>> = BTreeMap::new();
        {
            let view = self.ledger.view();
            for handover in (view.handovers.iter()).filter(|it| !view.fixed_scanned.contains(it)) {
                if let Some((_, subnet)) = view.subnet_of(handover.pool.first()) {
                    due.entry(subnet.cidr).or_default().push(handover.clone());
                }
            }
        }
        let wanted = BTreeMap::from_iter(due.keys().map(|it| (*it, self.addresses(*it, None))));
        for cidr in self.look_for(wanted).await {
            let mut handovers = due.remove(&cidr).unwrap_or_default();
            let view = self.ledger.shared_view();
            let mut view = view.write();
            handovers.retain(|it| view.handovers.contains(it));
            handovers.iter().for_each(|it| stay_unsure(&mut view, it));
            view.fixed_scanned.extend(handovers);
        }
    }

    async fn scan_newly_fixed(&self) {
        self.look_for(self.newly_fixed()).await;
    }

    /// By subnet, the addresses that have been given to nodes since it was scanned.
    pub(super) fn newly_fixed(&self) -> BTreeMap<Ipv4Net, BTreeSet<Ipv4Addr>> {
        let mut wanted: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        if self.ledger.view().unsure.is_empty() {
            return wanted;
        }
        {
            let (view, now) = (self.ledger.shared_view(), self.ledger.clock.now());
            let mut view = view.write();
            view.unsure.retain(|_, until| now < *until);
            if view.unsure.is_empty() {
                view.asked.clear();
            }
        }
        let view = self.ledger.view();
        for ip in view.reserved_ips() {
            if let Some((_, subnet)) = view.subnet_of(ip)
                && view.is_newly_fixed(subnet, ip)
            {
                wanted.entry(subnet.cidr).or_default().insert(ip);
            }
        }
        wanted
    }

    /// Returns the subnets on which it could ask for these fixed addresses.
    async fn look_for(&self, wanted: BTreeMap<Ipv4Net, BTreeSet<Ipv4Addr>>) -> Vec<Ipv4Net> {
        let subnets = wanted.keys().copied().collect();
        let found = self.ask(subnets, |it| wanted[&it].clone()).await;
        for (cidr, found) in &found {
            self.note_asked(&wanted[cidr], found);
        }
        found.into_keys().collect()
    }

    pub(super) fn note_asked(&self, asked: &BTreeSet<Ipv4Addr>, found: &[(Ipv4Addr, Mac)]) {
        self.note(found);
        let view = self.ledger.shared_view();
        let mut view = view.write();
        let owned = |ip: &Ipv4Addr| Some((*ip, view.owner_of(*ip)?.clone()));
        let owners = Vec::from_iter(asked.iter().filter_map(owned));
        view.asked.extend(owners);
    }

    /// `None` unless all that the rack leases of `range` is on its own links.
    async fn scan(&self, admin: &[Interface], range: Pool) -> Result<Option<Vec<(Ipv4Addr, Mac)>>> {
        let (parts, mut found) = (self.parts(range), Vec::new());
        if parts.is_empty() {
            return Ok(None);
        }
        for (cidr, pool) in parts {
            let place = place(admin, cidr).and_then(|(it, own)| Some((it.index, (own, it.mac?))));
            let is_small = pool.is_none_or(|it| it.size() <= SCANNED);
            let Some((index, own)) = place.filter(|_| is_small) else {
                return Ok(None);
            };
            let wanted = self.addresses(cidr, pool);
            let users = spawn_blocking(move || dhcp::scan(index, own, &wanted)).await??;
            if !users.is_empty() {
                tracing::info!("{} addresses of {cidr} are in use", users.len());
            }
            found.extend(users);
        }
        Ok(Some(found))
    }

    /// The rack's subnets that `range` concerns, each with that part of its pool.
    pub(super) fn parts(&self, range: Pool) -> Vec<(Ipv4Net, Option<Pool>)> {
        let part = |(_, subnet): (_, &Subnet)| {
            let pool = subnet.pool.and_then(|it| it.within(range));
            (pool.is_some() || subnet.cidr.contains(&range.first())).then_some((subnet.cidr, pool))
        };
        self.ledger.view().subnets().filter_map(part).collect()
    }

    /// Those of `pool`, and the subnet's fixed ones.
    pub(super) fn addresses(&self, cidr: Ipv4Net, pool: Option<Pool>) -> BTreeSet<Ipv4Addr> {
        let view = self.ledger.view();
        let fixed = view.reserved_ips().filter(|ip| cidr.contains(ip));
        fixed
            .chain(pool.into_iter().flat_map(Pool::addresses))
            .collect()
    }
}

fn stay_unsure(view: &mut View, handover: &Handover) {
    if let Some(cidr) = view.subnet_of(handover.pool.first()).map(|it| it.1.cidr) {
        let until = view.unsure.entry(cidr).or_insert(handover.until);
        *until = handover.until.max(*until);
    }
}

/// The link that is up and has an address in `cidr`, and that address.
fn place(admin: &[Interface], cidr: Ipv4Net) -> Option<(&Interface, Ipv4Addr)> {
    admin.iter().filter(|link| link.up).find_map(|link| {
        let mut addresses = link.addresses.iter().map(Ipv4Net::addr);
        Some((link, addresses.find(|ip| cidr.contains(ip))?))
    })
}
