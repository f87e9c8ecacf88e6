//! Names and time: keeps DNS and SNTP on the admin addresses for as long as
//! the site wants them. Neither is needed to boot, so neither's failure
//! counts against an interface.

mod directory;
mod lookups;
mod machines;
mod time;

pub(crate) use time::TimeServer;

use crate::ledger::Ledger;
use itertools::Itertools;
use machines::Resolver;
use parking_lot::Mutex;
use rackd_model::{RackEndpoint, Service, Site, Time, View};
use rackd_net::{
    dhcp,
    dns::{self, Zones},
    interfaces::{Interface, Transport, port_holder},
};
use rackd_protocol::ntp;
use socket2::{Domain, Socket, Type};
use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};
use tokio::{net::UdpSocket, sync::watch};
use tokio_util::task::AbortOnDropHandle;

/// How soon a port that another program held is tried again.
const RETRY: Duration = Duration::from_secs(3);

pub(crate) struct Services {
    ledger: Arc<Ledger>,
    sockets: Mutex<Sockets>,
    endpoint: watch::Sender<RackEndpoint>,
    resolver: Arc<Resolver>,
    dns: dns::Server,
    pub time: Arc<TimeServer>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {0} on {1}: {2}")]
struct ListenError(Service, Ipv4Addr, io::Error);

/// The error is for `doctor`.
type Listening = Result<AbortOnDropHandle<()>, ListenError>;

#[derive(Default)]
struct Sockets {
    admin: Vec<Interface>,
    /// By interface index.
    open: HashMap<(Service, u32, Ipv4Addr), Listening>,
}

impl Services {
    pub(crate) fn new(ledger: Arc<Ledger>, dhcp: Arc<dhcp::Server>) -> Self {
        let resolver = Arc::new(Resolver::new(ledger.clone(), dhcp));
        Self {
            resolver: resolver.clone(),
            dns: dns::Server::new(move |packet, client, by| resolver.decide(packet, client, by)),
            time: Arc::new(TimeServer::new(ledger.clone())),
            sockets: Mutex::default(),
            endpoint: watch::Sender::default(),
            ledger,
        }
    }

    pub(crate) fn dns_counts(&self) -> &dns::Counts {
        &self.dns.counts
    }

    /// Why a service does not listen somewhere.
    pub(crate) fn errors(&self) -> Vec<(Service, String)> {
        let sockets = self.sockets.lock();
        let open = sockets.open.iter();
        let errors = open.filter_map(|(place, it)| Some((place.0, it.as_ref().err()?.to_string())));
        errors.sorted().collect()
    }

    /// Call it when the site or an endpoint has changed.
    pub(super) fn review(&self, view: &View) {
        let serial = (Time::now().0 / 1000) as u32;
        let zones = Zones::of_rack(&view.site, &view.rack, &view.endpoints, serial);
        *self.resolver.zones.write() = zones;
        self.list_members(&view.site);
        self.listen(&view.site);
    }

    pub(super) fn serve_on(&self, admin: Vec<Interface>) {
        self.sockets.lock().admin = admin;
        self.listen(&self.ledger.view().site);
        self.publish_endpoint();
    }

    /// Puts into the view where this rack listens, for DHCP and for its own name.
    fn publish_endpoint(&self) {
        let own = self.endpoint.borrow().clone();
        if self.ledger.view().endpoints.get(&self.ledger.rack) != Some(&own) {
            let (view, rack) = (self.ledger.shared_view(), self.ledger.rack.clone());
            view.write().endpoints.insert(rack, own);
            self.review(&self.ledger.view());
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut endpoint = self.endpoint.subscribe();
        loop {
            let troubled = !endpoint.borrow_and_update().mute.is_empty();
            tokio::task::block_in_place(|| {
                self.listen(&self.ledger.view().site);
                self.publish_endpoint();
            });
            tokio::select! {
                _ = endpoint.changed() => {}
                () = tokio::time::sleep(RETRY), if troubled => {}
            }
        }
    }

    fn listen(&self, site: &Site) {
        let Sockets { admin, open } = &mut *self.sockets.lock();
        let (mut before, mut endpoint) = (std::mem::take(open), RackEndpoint::default());
        let places = admin
            .iter()
            .flat_map(|link| link.addresses.iter().map(move |net| (link, net.addr())));
        for (link, ip) in places {
            endpoint.addresses.push(ip);
            let services = [Service::Dns, Service::Ntp].into_iter();
            for service in services.filter(|it| site.offers(*it)) {
                let place = (service, link.index, ip);
                let task = match before.remove(&place) {
                    Some(Ok(task)) => Ok(task),
                    Some(Err(known)) => self.start_service(service, link, ip).map_err(|_| known),
                    None => self.start_service(service, link, ip).map_err(|error| {
                        let error = ListenError(service, ip, error);
                        tracing::warn!("{error}; machines boot without it");
                        error
                    }),
                };
                endpoint.mute.extend(task.is_err().then_some((service, ip)));
                open.insert(place, task);
            }
        }
        self.endpoint
            .send_if_modified(|old| std::mem::replace(old, endpoint) != *old);
    }

    fn start_service(
        &self,
        service: Service,
        link: &Interface,
        ip: Ipv4Addr,
    ) -> io::Result<AbortOnDropHandle<()>> {
        let udp = |port| {
            let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
            socket.bind_device(Some(link.name.as_bytes()))?;
            socket.set_nonblocking(true)?;
            socket.bind(&SocketAddrV4::new(ip, port).into())?;
            UdpSocket::from_std(socket.into())
        };
        Ok(AbortOnDropHandle::new(match service {
            Service::Dns => {
                let udp = udp(dns::PORT)?;
                let tcp = super::network::listen(link, SocketAddrV4::new(ip, dns::PORT))?;
                tokio::spawn(self.dns.clone().serve(udp, tcp))
            }
            Service::Ntp => tokio::spawn(self.time.clone().serve(udp(ntp::PORT)?)),
        }))
    }
}

/// The other program on a service's port. It reads much of /proc.
pub(crate) fn holder(service: Service) -> Option<String> {
    let port = match service {
        Service::Dns => dns::PORT,
        Service::Ntp => ntp::PORT,
    };
    let program =
        port_holder(Transport::Udp, port).or_else(|| port_holder(Transport::Tcp, port))?;
    Some(format!("{program} listens on port {port}"))
}
