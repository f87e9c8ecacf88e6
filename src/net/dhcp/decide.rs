//! What to do about one packet: whose it is, which subnet it is from, and
//! whether that subnet serves it.

use super::{
    BootFile, Client, ClientKind, Leases, Malformed, Outcome, PROXY_PORT, Reply, Report, Write,
    firmware::is_like_grub,
    probe,
    wire::{self, Message, MessageType, code},
};
use ipnet::Ipv4Net;
use rackd_model::{
    DhcpMode, Label, Name, Node, Pool, Reservation, State, Subnet, Time, Unknown, View,
};
use std::net::{Ipv4Addr, SocketAddrV4};

/// Sub-options of 82: RFC 3527 and RFC 5107.
const LINK_SELECTION: u8 = 5;
const SERVER_ID_OVERRIDE: u8 = 11;

/// How a packet came to the rack.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// The addresses of the interface that it came in on.
    pub addresses: &'a [Ipv4Net],
    pub mtu: u32,
    /// Every address of the host, on any interface.
    pub own: &'a [Ipv4Addr],
    pub source: SocketAddrV4,
    /// The address in its IP header, with port 67 or 4011.
    pub destination: SocketAddrV4,
    pub http_port: u16,
}

impl Arrival<'_> {
    pub(super) fn is_own(&self, ip: Ipv4Addr) -> bool {
        self.own.contains(&ip) || self.addresses.iter().any(|net| net.addr() == ip)
    }

    pub(super) fn is_unicast(&self) -> bool {
        self.is_own(*self.destination.ip())
    }

    /// The address by which clients on `subnet` reach this interface.
    fn server(&self, subnet: &Subnet) -> Option<Ipv4Addr> {
        let addresses = || self.addresses.iter().map(Ipv4Net::addr);
        addresses()
            .find(|ip| ip == self.destination.ip())
            .or_else(|| addresses().find(|ip| subnet.cidr.contains(ip)))
            .or_else(|| addresses().next())
    }
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub reply: Option<Reply>,
    /// An ACK must not leave before these are durable.
    pub writes: Vec<Write>,
    pub report: Report,
}

/// One request, placed on one subnet.
pub(super) struct Exchange<'a> {
    pub view: &'a View,
    pub arrival: &'a Arrival<'a>,
    pub request: &'a Message<'a>,
    pub client: &'a Client,
    pub kind: ClientKind,
    pub node: Option<&'a Node>,
    /// A client that has one is no node.
    pub reservation: Option<(&'a Label, &'a Reservation)>,
    /// The address of its node or its reservation, in any subnet.
    pub own_ip: Option<Ipv4Addr>,
    pub subnet: &'a Subnet,
    /// The part of its pool that this rack gives to new clients.
    pub pool: Option<Pool>,
    /// The rack's address, as this client sees it.
    pub server: Ipv4Addr,
    pub now: Time,
}

pub fn decide(
    view: &View,
    leases: &mut Leases,
    arrival: &Arrival,
    packet: &[u8],
    now: Time,
) -> Decision {
    let mut report = Report {
        client: None,
        subnet: None,
        kind: ClientKind::Os,
        relay: None,
        outcome: Outcome::NoSubnet,
        left_out: Vec::new(),
    };
    let reply = answer(view, leases, arrival, packet, now, &mut report).unwrap_or_else(|why| {
        report.outcome = Outcome::Malformed(why);
        None
    });
    Decision {
        reply,
        writes: leases.take_writes(),
        report,
    }
}

fn answer(
    view: &View,
    leases: &mut Leases,
    arrival: &Arrival,
    packet: &[u8],
    now: Time,
    report: &mut Report,
) -> Result<Option<Reply>, Malformed> {
    use MessageType::{Decline, Discover, Inform, Release, Request};
    let request = Message::parse(packet)?;
    let from_client = [Discover, Request, Decline, Release, Inform].contains(&request.kind);
    if request.header.is_reply || !from_client {
        return Err(Malformed::NotRequest);
    }
    if probe::is_from(&request, &view.rack) {
        report.outcome = Outcome::OwnProbe;
        return Ok(None);
    }
    let client = request.client()?;
    report.client = Some(client.clone());
    let kind = ClientKind::of(&request);
    report.kind = kind;
    report.relay = request.header.giaddr;
    leases.advance(now);

    let reservation = (client.mac()).and_then(|mac| view.site.reservations.by_mac(mac));
    // The operator's word beats that of a machine which has listed the MAC as its own.
    let mac = client.mac().filter(|_| reservation.is_none());
    let node = mac.and_then(|mac| view.nodes.by_mac(mac));
    if kind == ClientKind::Os
        && is_like_grub(&request)
        && node.is_some_and(|node| view.site.boots_from_media(&node.spec))
    {
        report.kind = ClientKind::Grub;
    }
    let fixed = (node.and_then(|node| node.reserved_ip())).or(reservation.map(|(_, it)| it.ip));
    let mut subnets = subnets(view, arrival, &request);
    if let (true, Some(network)) = (subnets.is_empty(), relayed_from(&request)) {
        report.outcome = Outcome::UnknownRelay { network };
    }
    let named = named_address(&request).filter(|_| request.kind != Discover);
    subnets.sort_by_key(|(_, subnet)| {
        let lacks = |ip: Option<Ipv4Addr>| !ip.is_some_and(|ip| subnet.cidr.contains(&ip));
        let new_here = leases.last_address(&client, subnet.cidr).is_none();
        (lacks(named), lacks(fixed), new_here, subnet.dhcp)
    });

    for (name, subnet) in subnets {
        let Some(server) = arrival.server(subnet) else {
            break;
        };
        let exchange = Exchange {
            view,
            arrival,
            request: &request,
            client: &client,
            kind,
            node: node.map(AsRef::as_ref),
            reservation,
            own_ip: fixed,
            subnet,
            pool: (leases.allocatable(&view.rack, subnet))
                .and_then(|it| view.known_part(it, relayed_from(&request).is_some())),
            server,
            now,
        };
        let outcome = exchange.outcome(leases)?;
        let reply = exchange.reply(&outcome, &mut report.left_out);
        if reply.is_some() || report.subnet.is_none() {
            (report.subnet, report.outcome) = (Some(name.clone()), outcome);
        }
        // Only a machine that could live on any of a link's subnets tries the next.
        let at_home = fixed.is_some_and(|ip| subnet.cidr.contains(&ip));
        if reply.is_some() || request.kind != Discover || at_home {
            return Ok(reply);
        }
    }
    Ok(None)
}

/// An address on the client's link, if a relay forwarded the request.
pub(super) fn relayed_from(request: &Message) -> Option<Ipv4Addr> {
    let selected = request.relay_option(LINK_SELECTION).and_then(wire::address);
    selected.or(request.header.giaddr)
}

/// The address that the client wants or says it has.
pub(super) fn named_address(request: &Message) -> Option<Ipv4Addr> {
    let (requested, current) = (request.address(code::REQUESTED), request.header.ciaddr);
    match request.kind {
        MessageType::Release | MessageType::Inform => current,
        _ => requested.or(current),
    }
}

/// The subnets that the client may be on. One link can carry several.
fn subnets<'a>(
    view: &'a View,
    arrival: &Arrival,
    request: &Message,
) -> Vec<(&'a Name, &'a Subnet)> {
    if let Some(network) = relayed_from(request) {
        return view.subnet_of(network).into_iter().collect();
    }
    // A client that has an address reaches the rack through routers, not relays.
    if arrival.is_unicast()
        && let Some(found) = view.subnet_of(request.header.ciaddr.unwrap_or(*arrival.source.ip()))
    {
        return vec![found];
    }
    let addresses = arrival.addresses.iter();
    let on_link = addresses.filter_map(|net| view.subnet_of(net.addr()));
    std::collections::BTreeMap::from_iter(on_link)
        .into_iter()
        .collect()
}

impl Exchange<'_> {
    fn outcome(&self, leases: &mut Leases) -> Result<Outcome, Malformed> {
        if self.subnet.dhcp == DhcpMode::Off {
            return Ok(Outcome::DhcpOff);
        }
        if self.subnet.dhcp == DhcpMode::Proxy || self.arrival.destination.port() == PROXY_PORT {
            return Ok(self.proxy(leases));
        }
        let named = named_address(self.request).ok_or(Malformed::NoAddress);
        Ok(match (self.request.kind, self.refusal()) {
            // Even a machine that is no longer served may give its address back.
            (MessageType::Release, _) => self.release(leases, named?),
            (MessageType::Decline, _) => self.decline(leases, named?),
            (_, Some(refusal)) => refusal,
            (MessageType::Discover, _) => {
                self.left_to_peer().unwrap_or_else(|| self.discover(leases))
            }
            (MessageType::Request, _) => {
                let outcome = self.request(leases, named?);
                self.spare_peers_client(leases, outcome)
            }
            _ => self.inform(named?),
        })
    }

    /// Why this machine is not served at all.
    pub(super) fn refusal(&self) -> Option<Outcome> {
        match self.node {
            Some(node) if node.state == State::Rejected => Some(Outcome::IgnoredRejected),
            None if self.is_unknown() && self.subnet.unknown == Unknown::Ignore => {
                Some(Outcome::IgnoredUnknown)
            }
            _ => None,
        }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.reservation.is_none() && !self.node.is_some_and(Node::is_accepted)
    }

    /// Its own address, if that is on another subnet and this is no further NIC of a node.
    pub(crate) fn misplaced(&self) -> Option<Ipv4Addr> {
        let is_first = (self.node).is_none_or(|it| self.client.mac() == Some(it.spec.mac));
        self.own_ip
            .filter(|ip| is_first && !self.subnet.cidr.contains(ip))
    }

    /// What goes in option 54. A relay may ask to stand in for the server.
    pub(crate) fn server_id(&self) -> Ipv4Addr {
        let stand_in = self.request.relay_option(SERVER_ID_OVERRIDE);
        stand_in.and_then(wire::address).unwrap_or(self.server)
    }

    /// The server that the request is meant for, if it is not this one.
    pub(super) fn other_server(&self) -> Option<Ipv4Addr> {
        let named = self.request.address(code::SERVER_ID);
        named.filter(|id| *id != self.server_id() && !self.arrival.is_own(*id))
    }

    pub(super) fn boot_file(&self) -> BootFile {
        if self.reservation.is_some() {
            return BootFile::NotAsked;
        }
        let spec = self.node.map(|node| &node.spec);
        let secure = self.view.site.secure_boot(spec, self.subnet);
        let http = SocketAddrV4::new(self.server, self.arrival.http_port);
        // The peer may have a job for it that this view lacks. The rack then
        // decides when the loader is asked for.
        let to_disk = self.node.is_some_and(|node| {
            let sure = self.peer().is_none() || node.deployment.is_some();
            sure && node.disk_reason().is_some()
        });
        let mac = self.client.mac();
        BootFile::choose(self.view, self.kind, mac, secure, to_disk, http)
    }
}
