//! Which address a client may have: the server's side of RFC 2131, section 4.3.

use super::{
    Client, ClientKind, Lease, Leases, Nak, Outcome, Shortage,
    decide::{Exchange, relayed_from},
    leases::MAX_LEASES,
    wire::code,
};
use itertools::chain;
use rackd_model::{DhcpMode, Label, Pool, Subnet};
use std::{collections::HashSet, net::Ipv4Addr, time::Duration};

/// How long a declined pool address rests: time for someone to find the squatter.
pub(crate) const QUARANTINE_SECONDS: u32 = 3600;
/// A node has no other address to take, so its own is soon tried again.
pub(crate) const FIXED_QUARANTINE_SECONDS: u32 = 60;

/// The addresses that no machine is ever given.
fn never_given(subnet: &Subnet, own: &[Ipv4Addr]) -> impl Iterator<Item = Ipv4Addr> {
    // A /31 has neither a network nor a broadcast address (RFC 3021).
    let ends = [subnet.cidr.network(), subnet.cidr.broadcast()];
    let ends = ends.into_iter().filter(|_| subnet.cidr.prefix_len() < 31);
    ends.chain(subnet.gateway).chain(own.iter().copied())
}

/// The addresses that a pool skips. A node may be declared with a server's.
pub(super) fn infrastructure(subnet: &Subnet, own: &[Ipv4Addr]) -> impl Iterator<Item = Ipv4Addr> {
    let servers = subnet.dns.iter().chain(&subnet.ntp).copied();
    let routers = subnet.routes.iter().map(|route| route.via);
    never_given(subnet, own).chain(servers).chain(routers)
}

/// Where a client stands with the address of its node or its reservation.
enum Fixed {
    /// It has none here, or another of the node's NICs is using it.
    UsePool,
    Free(Ipv4Addr),
    Blocked(Outcome),
}

impl Exchange<'_> {
    pub(super) fn discover(&self, leases: &mut Leases) -> Outcome {
        // A client that starts over has let go of its address. Without this,
        // two nodes whose addresses were swapped would wait for each other.
        if let Some(ip) = leases.last_address(self.client, self.subnet.cidr)
            && leases.holds(self.client, ip)
            && self.reserved_for_other(ip).is_some()
            && !self.peer_may_lease(leases, ip)
        {
            leases.end(ip, self.now);
        }
        if let Some(ip) = self.misplaced() {
            return Outcome::WrongSubnet { ip };
        }
        if let (Some(pool), Some(relay)) = (self.pool, relayed_from(self.request)) {
            leases.note_relay(pool, relay);
        }
        let ip = match self.fixed(leases) {
            Fixed::Free(ip) if self.may_be_in_use(leases, ip) => {
                return Outcome::PoolExhausted(Shortage::Inherited);
            }
            Fixed::Free(ip) => ip,
            Fixed::Blocked(outcome) => return outcome,
            Fixed::UsePool => match self.pick(leases) {
                Ok(ip) => ip,
                Err(shortage) => return Outcome::PoolExhausted(shortage),
            },
        };
        if leases.in_force(ip).is_some_and(|lease| lease.declined) {
            leases.forget(ip);
        }
        leases.offer(ip, self.client, self.is_unknown(), self.now);
        let boot = self.boot_file();
        Outcome::Offered { ip, boot }
    }

    pub(super) fn request(&self, leases: &mut Leases, ip: Ipv4Addr) -> Outcome {
        if let Some(server) = self.other_server() {
            leases.withdraw_offer(self.client);
            return Outcome::ChoseOther { server };
        }
        let nak = |reason| Outcome::Nak { ip, reason };
        if !self.subnet.cidr.contains(&ip) {
            return nak(Nak::WrongNetwork);
        }
        if let Some(own) = self.misplaced() {
            return nak(Nak::HasFixed(own));
        }
        match self.fixed(leases) {
            Fixed::Free(own) if own == ip => return self.grant(leases, ip),
            Fixed::Free(own) => return nak(Nak::HasFixed(own)),
            // It keeps the address that it has until its own is free.
            Fixed::Blocked(_) if !leases.holds(self.client, ip) => return nak(Nak::Taken),
            Fixed::Blocked(_) | Fixed::UsePool => {}
        }
        if self.view.owner_of(ip).is_some() {
            return nak(match self.reserved_for_other(ip) {
                Some(owner) => Nak::Reserved(owner.clone()),
                None => Nak::Taken,
            });
        }
        if !self.is_free(leases, ip) {
            return nak(Nak::Taken);
        }
        if self.peer().is_some() {
            return self.request_shared(leases, ip);
        }
        let last = leases.last_address(self.client, self.subnet.cidr);
        let promised = leases.holds(self.client, ip) || leases.offered_to(self.client) == Some(ip);
        let addressed = self.request.option(code::SERVER_ID).is_some()
            || (self.request.header.giaddr.is_none() && self.arrival.is_unicast());
        let pool = self.subnet.pool.filter(|_| self.in_pool(ip));
        // A stale copy of an old request must not move a client off its lease.
        if !promised && last.is_some_and(|other| leases.holds(self.client, other)) {
            return nak(Nak::NotItsLease);
        }
        if !promised && !addressed && last != Some(ip) {
            // It may be another server's client. One that is already using a
            // free pool address is taken at its word, which is how a rack that
            // lost its disk learns its leases again.
            let in_use = self.request.header.ciaddr == Some(ip) && pool.is_some();
            match last {
                _ if in_use => {}
                Some(_) => return nak(Nak::NotItsLease),
                None => return Outcome::NoRecord { ip },
            }
        }
        match pool {
            None => nak(Nak::NotInPool),
            Some(_) if promised => self.grant(leases, ip),
            Some(pool) => self.grant_from(leases, pool, ip),
        }
    }

    /// An address that was not promised, if the pool can spare it.
    pub(super) fn grant_from(&self, leases: &mut Leases, pool: Pool, ip: Ipv4Addr) -> Outcome {
        let reason = if leases.is_relay(pool, ip) {
            Nak::NotInPool
        } else if let Err(shortage) = self.room(leases, pool) {
            Nak::Short(shortage)
        } else {
            return self.grant(leases, ip);
        };
        Outcome::Nak { ip, reason }
    }

    pub(super) fn decline(&self, leases: &mut Leases, ip: Ipv4Addr) -> Outcome {
        let offered = leases.offered_to(self.client) == Some(ip) && leases.in_force(ip).is_none();
        // Anyone could empty the pool by declining what was never theirs.
        let elsewhere = self.other_server().is_some() && self.peer().is_none();
        if elsewhere || !(offered || leases.holds(self.client, ip)) {
            return Outcome::NoRecord { ip };
        }
        let seconds = match self.view.owner_of(ip) {
            Some(_) => FIXED_QUARANTINE_SECONDS,
            // The peer's copy of the lease must not outlast it.
            None if self.peer().is_some() => {
                let left = leases.in_force(ip).map_or(0, |it| it.seconds);
                QUARANTINE_SECONDS.max(left)
            }
            None => QUARANTINE_SECONDS,
        };
        leases.put(Lease {
            declined: true,
            ..self.lease(ip, seconds)
        });
        Outcome::Declined { ip }
    }

    pub(super) fn release(&self, leases: &mut Leases, ip: Ipv4Addr) -> Outcome {
        if self.other_server().is_some() || !leases.holds(self.client, ip) {
            return Outcome::NoRecord { ip };
        }
        leases.withdraw_offer(self.client);
        // The peer would still give it to this client, so there the lease runs out.
        if self.peer().is_none() {
            leases.end(ip, self.now);
        }
        Outcome::Released { ip }
    }

    pub(super) fn inform(&self, ip: Ipv4Addr) -> Outcome {
        // The reply goes to `ip`, so it must not be just any address.
        if self.subnet.cidr.contains(&ip) {
            Outcome::Informed { ip }
        } else {
            Outcome::NoRecord { ip }
        }
    }

    pub(crate) fn lease_seconds(&self) -> u32 {
        // All ones would mean "for ever".
        let seconds = self.subnet.lease.0.as_secs();
        seconds.clamp(1, u64::from(u32::MAX - 1)) as u32
    }

    fn lease(&self, ip: Ipv4Addr, seconds: u32) -> Lease {
        Lease {
            ip,
            client: self.client.clone(),
            expires: self.now + Duration::from_secs(seconds.into()),
            seconds,
            declined: false,
            unknown: self.is_unknown(),
        }
    }

    pub(super) fn grant(&self, leases: &mut Leases, ip: Ipv4Addr) -> Outcome {
        let mut lease = self.lease(ip, self.lease_seconds());
        // If this ACK is lost, the client goes on trusting its longer lease.
        if let Some(earlier) = leases.in_force(ip)
            && leases.holds(self.client, ip)
            && earlier.expires > lease.expires
        {
            let left = earlier.expires.since(self.now).as_secs() + 1;
            lease.expires = earlier.expires;
            lease.seconds = left.try_into().unwrap_or(u32::MAX);
        }
        let expires = lease.expires;
        // Only a client that started over has surely let go of its old address.
        if let Some(other) = leases.last_address(self.client, self.subnet.cidr)
            && other != ip
            && self.peer().is_none()
            && (leases.offered_to(self.client) == Some(ip) || !leases.holds(self.client, other))
        {
            leases.forget(other);
        }
        leases.put(lease);
        Outcome::Acked {
            ip,
            renewal: self.request.header.ciaddr.is_some(),
            expires,
            boot: self.boot_file(),
        }
    }

    fn fixed(&self, leases: &Leases) -> Fixed {
        let Some(ip) = self.own_ip.filter(|ip| self.subnet.cidr.contains(ip)) else {
            return Fixed::UsePool;
        };
        if self.is_in_path(ip) || never_given(self.subnet, &[]).any(|other| other == ip) {
            return Fixed::Blocked(Outcome::FixedUnusable { ip });
        }
        if self.may_be_peers(leases, ip) {
            return Fixed::Blocked(Outcome::PoolExhausted(Shortage::Unsettled));
        }
        // Firmware running on one NIC shows that the OS on the others is down.
        let yields = self.kind == ClientKind::Os;
        match leases.in_force(ip) {
            Some(lease) if lease.declined && lease.unknown => {}
            Some(lease) if lease.declined => {
                let until = lease.expires;
                return Fixed::Blocked(Outcome::FixedDeclined { ip, until });
            }
            Some(lease) if lease.client == *self.client => return Fixed::Free(ip),
            Some(lease) if !self.is_sibling(&lease.client) => {
                let (holder, until) = (lease.client.clone(), lease.expires);
                return Fixed::Blocked(Outcome::FixedLeased { ip, holder, until });
            }
            Some(_) if yields => return Fixed::UsePool,
            None if self.may_be_extended(leases, ip) => {
                return Fixed::Blocked(Outcome::PoolExhausted(Shortage::Unsettled));
            }
            Some(_) | None => {}
        }
        match leases.offer_on(ip) {
            Some(offer) if yields && self.is_sibling(&offer.client) => Fixed::UsePool,
            _ => Fixed::Free(ip),
        }
    }

    /// Whether its last owner may still hold a fixed address by a lease that the rack has no
    /// record of. Behind a relay the rack cannot look, so no node waits there.
    fn may_be_in_use(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        self.view.doubts(self.subnet, ip)
            && relayed_from(self.request).is_none()
            && leases.in_force(ip).is_none()
    }

    /// Whether `other` is another NIC of the same node.
    pub(super) fn is_sibling(&self, other: &Client) -> bool {
        let owner = other.mac().and_then(|mac| self.view.nodes.by_mac(mac));
        other != self.client && owner.zip(self.node).is_some_and(|(a, b)| a.id == b.id)
    }

    fn reserved_for_other(&self, ip: Ipv4Addr) -> Option<&Label> {
        let owner = self.view.owner_of(ip);
        owner.filter(|owner| self.name() != Some(owner))
    }

    /// That of its reservation or its node.
    pub(super) fn name(&self) -> Option<&Label> {
        let reserved = self.reservation.map(|(name, _)| name);
        reserved.or(self.node.map(|node| &node.name))
    }

    /// Whether `ip` is the rack's or the relay's.
    fn is_in_path(&self, ip: Ipv4Addr) -> bool {
        self.arrival.is_own(ip)
            || self.request.header.giaddr == Some(ip)
            || relayed_from(self.request) == Some(ip)
    }

    /// Whether the pool gives out `ip`, leaving aside who has it now.
    pub(crate) fn in_pool(&self, ip: Ipv4Addr) -> bool {
        self.subnet.pool.is_some_and(|pool| pool.contains(ip))
            && self.subnet.cidr.contains(&ip)
            && self.view.owner_of(ip).is_none()
            && !self.is_in_path(ip)
            && !infrastructure(self.subnet, &[]).any(|other| other == ip)
    }

    /// Whether no other client has a claim on `ip`.
    pub(crate) fn is_free(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        let offer = leases.offer_on(ip);
        leases.holds(self.client, ip)
            || (leases.in_force(ip).is_none() && offer.is_none_or(|it| it.client == *self.client))
    }

    /// A pool address, in the order of preference of RFC 2131, section 4.3.1.
    fn pick(&self, leases: &mut Leases) -> Result<Ipv4Addr, Shortage> {
        if self.peer().is_some() {
            return self.pick_shared(leases);
        }
        self.subnet.pool.ok_or(Shortage::NoPool)?;
        let last = leases.last_address(self.client, self.subnet.cidr);
        let held = last.filter(|ip| leases.holds(self.client, *ip));
        let offered = leases.offered_to(self.client);
        let usable = |leases: &Leases, ip| self.in_pool(ip) && self.is_free(leases, ip);
        if let Some(ip) = chain!(held, offered).find(|ip| usable(leases, *ip)) {
            return Ok(ip);
        }
        let pool = self.pool.ok_or(Shortage::Inherited)?;
        let wished = self.request.address(code::REQUESTED);
        let wished = wished.filter(|ip| leases.is_blank(*ip));
        let mut preferred = chain!(last, wished).filter(|ip| pool.contains(*ip));
        let found = preferred
            .find(|ip| usable(leases, *ip) && !leases.is_relay(pool, *ip))
            .or_else(|| leases.find_free(pool, self.now, |ip| self.in_pool(ip)));
        match found {
            Some(ip) => self.room(leases, pool).map(|()| ip),
            None if self.is_unknown() => Err(Shortage::Full),
            None => leases
                .find_weak(pool, |ip| self.in_pool(ip))
                .ok_or(Shortage::Full),
        }
    }

    /// Whether this client may take one more address. A lease cannot be taken
    /// back, so unknown machines must leave enough for the nodes that have none yet.
    pub(super) fn room(&self, leases: &mut Leases, pool: Pool) -> Result<(), Shortage> {
        if !self.is_unknown() {
            return Ok(());
        }
        if leases.is_full() || (self.peer().is_some() && leases.is_crowded(self.subnet)) {
            return Err(Shortage::Limit(MAX_LEASES));
        }
        let nodes = self.view.nodes.len() + self.view.site.reservations.len();
        let idle = leases.idle(pool);
        let most = nodes + self.skipped().count();
        let count = |leases: &Leases| self.count_kept(leases, pool);
        match idle > most as u64 || idle > leases.kept(pool, nodes, self.now, count) {
            true => Ok(()),
            false => Err(Shortage::KeptForNodes),
        }
    }

    fn skipped(&self) -> impl Iterator<Item = Ipv4Addr> {
        let addresses = self.arrival.addresses.iter().map(|net| net.addr());
        infrastructure(self.subnet, self.arrival.own)
            .chain(addresses)
            .chain(relayed_from(self.request))
    }

    /// How many of the pool's idle addresses an unknown machine cannot have.
    fn count_kept(&self, leases: &Leases, pool: Pool) -> u64 {
        let is_idle = |ip| leases.in_force(ip).is_none() && leases.offer_on(ip).is_none();
        let barred: HashSet<Ipv4Addr> = (self.view.reserved_ips())
            .chain(self.skipped())
            .filter(|ip| pool.contains(*ip) && is_idle(*ip))
            .collect();

        let has_address = |mac| {
            let client = Client::Mac(mac);
            let last = leases.last_address(&client, self.subnet.cidr);
            last.is_some_and(|ip| leases.holds(&client, ip))
                || leases
                    .offered_to(&client)
                    .is_some_and(|ip| pool.contains(ip))
        };
        let subnets = self.view.site.subnets.values();
        let only_subnet = subnets.filter(|it| it.dhcp != DhcpMode::Off).count() == 1;
        let (mut here, mut anywhere) = (0, 0);
        for node in self.view.nodes.iter() {
            if !node.is_accepted() || node.reserved_ip().is_some() || node.macs().any(has_address) {
                continue;
            }
            match node.seen_ip {
                Some(ip) => here += u64::from(self.subnet.cidr.contains(&ip)),
                None if only_subnet => here += 1,
                None => anywhere += 1,
            }
        }
        // Nodes that may turn up on any subnet must not close every pool.
        barred.len() as u64 + here + u64::min(anywhere, pool.size() / 2)
    }
}
