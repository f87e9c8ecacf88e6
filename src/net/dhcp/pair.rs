//! Pool addresses on a subnet that two racks share, under the rules in
//! `leases/failover.rs`. Nobody is taken at their word here, and nothing is
//! refused that the peer may have granted.

use super::{ClientKind, Leases, Nak, Outcome, Shortage, decide::Exchange, wire::code};
use itertools::Itertools;
use rackd_model::{Name, Pool};
use std::net::Ipv4Addr;

impl Exchange<'_> {
    pub(super) fn peer(&self) -> Option<&Name> {
        self.subnet.peer_of(&self.view.rack)
    }

    /// Firmware takes the first offer, so it gets none from the rack that may not write.
    pub(super) fn left_to_peer(&self) -> Option<Outcome> {
        let rack = &self.node?.grant.as_ref()?.rack;
        (self.kind != ClientKind::Os && self.peer() == Some(rack))
            .then(|| Outcome::LeftToPeer { rack: rack.clone() })
    }

    pub(crate) fn pick_shared(&self, leases: &mut Leases) -> Result<Ipv4Addr, Shortage> {
        self.subnet.pool.ok_or(Shortage::NoPool)?;
        let last = leases.last_address(self.client, self.subnet.cidr);
        let its = last.filter(|ip| self.in_pool(*ip) && self.is_its(leases, *ip));
        let offered = leases.offered_to(self.client);
        if let Some(ip) = its.or(offered.filter(|ip| self.may_bind(leases, *ip))) {
            if !leases.holds(self.client, ip) && offered != Some(ip) {
                self.pool.map_or(Ok(()), |pool| self.room(leases, pool))?;
            }
            return Ok(ip);
        }
        let pool = self.pool.ok_or(Shortage::Unsettled)?;
        let reserved = leases.peers_reserved(self.subnet);
        let allowed = |ip| self.in_pool(ip) && !reserved.contains(&ip);
        let wished = self.request.address(code::REQUESTED).filter(|ip| {
            leases.is_blank(*ip) && self.may_bind(leases, *ip) && !leases.is_relay(pool, *ip)
        });
        // The search gives the address that has been idle longest, so if that
        // one is not settled, none is.
        let shortage = match wished.or_else(|| leases.find_free(pool, self.now, allowed)) {
            Some(ip) if leases.is_settled(self.subnet, ip) => {
                return self.room(leases, pool).map(|()| ip);
            }
            Some(_) => Shortage::Unsettled,
            None => Shortage::Full,
        };
        let weak = leases.find_weak(pool, allowed);
        weak.filter(|ip| !self.is_unknown() && leases.is_settled(self.subnet, *ip))
            .ok_or(shortage)
    }

    /// A REQUEST for an address that is in the subnet, and is no node's own.
    pub(crate) fn request_shared(&self, leases: &mut Leases, ip: Ipv4Addr) -> Outcome {
        let nak = |reason| Outcome::Nak { ip, reason };
        if !self.in_pool(ip) {
            return nak(Nak::NotInPool);
        }
        let promised = leases.holds(self.client, ip) || leases.offered_to(self.client) == Some(ip);
        let selecting = self.request.option(code::SERVER_ID).is_some();
        let last = leases.last_address(self.client, self.subnet.cidr);
        let in_use = self.request.header.ciaddr == Some(ip);
        // A stale copy of an old request must not give a client a second address.
        if !promised && !in_use && last.is_some_and(|other| leases.holds(self.client, other)) {
            return nak(Nak::NotItsLease);
        }
        let witnessed = in_use
            && !self.is_mine(ip)
            && leases.overheard(self.subnet, self.client, ip)
            && leases.tenant(self.subnet, ip).is_none();
        let fresh = (promised || selecting) && self.may_bind(leases, ip);
        if !(self.is_its(leases, ip) || witnessed || fresh) {
            return match selecting {
                true => nak(Nak::NotItsLease),
                false => Outcome::NoRecord { ip },
            };
        }
        match self.pool.filter(|_| !promised && !in_use) {
            Some(pool) => self.grant_from(leases, pool, ip),
            None => self.grant(leases, ip),
        }
    }

    /// Both racks hear a broadcast, and one of them may be behind the site. So
    /// it is refused only for what no peer can see otherwise.
    pub(crate) fn spare_peers_client(&self, leases: &mut Leases, outcome: Outcome) -> Outcome {
        let addressed = self.request.option(code::SERVER_ID).is_some()
            || (self.request.header.giaddr.is_none() && self.arrival.is_unicast());
        match outcome {
            _ if self.peer().is_none() => outcome,
            Outcome::ChoseOther { server } if self.is_peer(leases, server) => {
                let Some(ip) = self.request.address(code::REQUESTED) else {
                    return outcome;
                };
                if self.in_pool(ip) && !self.is_mine(ip) {
                    leases.overhear(ip, self.client, self.now);
                }
                let server = Some(server);
                Outcome::ProxyObserved { ip, server }
            }
            Outcome::Nak { ip, ref reason } if !addressed && *reason != Nak::WrongNetwork => {
                let leased = leases
                    .in_force(ip)
                    .is_some_and(|it| it.client != *self.client);
                match leased && self.in_pool(ip) {
                    true => outcome,
                    false => Outcome::NoRecord { ip },
                }
            }
            _ => outcome,
        }
    }

    /// Whether a node's address lies in a pool, and the peer may give it to another machine.
    /// It may keep it for another node. Or it has not heard that it is a node's, and would give
    /// it in its own half to any machine, and in this rack's to the one that had it last.
    pub(crate) fn may_be_peers(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        let Some(peer) = self.peer().filter(|_| self.peer_may_lease(leases, ip)) else {
            return false;
        };
        let is_in = |pool: Option<Pool>| pool.is_some_and(|it| it.contains(ip));
        let is_peers = || {
            is_in(self.subnet.part(peer)) || leases.peers_splits(ip).any(|it| is_in(it.part(peer)))
        };
        let had_it = || {
            leases.was_last(self.client, ip)
                || self.request.header.ciaddr == Some(ip)
                || self.node.is_some_and(|it| it.held_ip == Some(ip))
        };
        let is_settled = || {
            let mine = leases.allocatable(&self.view.rack, self.subnet);
            // A rack that has a half knows every split since, so this was in its own half.
            (is_in(mine) || (mine.is_some() && !is_in(self.subnet.pool)))
                && leases.is_settled(self.subnet, ip)
        };
        let is_owner = |mac| {
            self.view.mac_at(ip) == Some(mac)
                || self.node.is_some_and(|it| it.macs().contains(&mac))
        };
        let is_disputed = !leases.peers_owner(self.subnet, ip).is_none_or(is_owner);
        let is_unaware = || !leases.peer_spares(self.subnet, ip, is_owner);
        !leases.holds(self.client, ip)
            && (is_disputed || (is_unaware() && (is_peers() || !(had_it() || is_settled()))))
    }

    /// Whether the peer may go on leasing `ip` to the machine that has it, even though it
    /// is a node's here: the peer may be behind the site, or keep it for that machine.
    pub(super) fn peer_may_lease(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        let others = leases.peers_splits(ip).filter_map(|it| it.pool);
        self.peer().is_some_and(|peer| leases.may_be_leasing(peer))
            && others.chain(self.subnet.pool).any(|pool| pool.contains(ip))
    }

    /// Whether another machine's lease, which has run out here, may not have at the peer.
    pub(super) fn may_be_extended(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        let is_other = |it| it != self.client && !self.is_sibling(it);
        self.peer_may_lease(leases, ip)
            && leases.last_client(ip).is_some_and(is_other)
            && !leases.is_settled(self.subnet, ip)
    }

    fn is_peer(&self, leases: &Leases, server: Ipv4Addr) -> bool {
        self.peer().is_some_and(|peer| leases.is_at(peer, server))
    }

    fn is_mine(&self, ip: Ipv4Addr) -> bool {
        self.pool.is_some_and(|pool| pool.contains(ip))
    }

    /// Whether the client has `ip`, or had it and neither rack can have passed it on.
    fn is_its(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        leases.holds(self.client, ip)
            || (leases.was_last(self.client, ip)
                && self.is_free(leases, ip)
                && !leases.peers_reserved(self.subnet).contains(&ip)
                && (self.is_mine(ip) || leases.tenant(self.subnet, ip).is_some()))
    }

    /// Whether this rack may give `ip` to a client that did not have it.
    fn may_bind(&self, leases: &Leases, ip: Ipv4Addr) -> bool {
        self.is_mine(ip)
            && self.in_pool(ip)
            && self.is_free(leases, ip)
            && leases.is_settled(self.subnet, ip)
            && !leases.peers_reserved(self.subnet).contains(&ip)
    }
}
