//! Names and time: keeps DNS and SNTP on the admin addresses for as long as
//! the site wants them. Neither is needed to boot, so neither's failure
//! counts against an interface.

mod directory;
mod machines;

use super::Rack;
use machines::Live;
use parking_lot::{Mutex, RwLock};
use rackd_model::{Directory, RackEndpoint, Service, Site, Time, View};
use rackd_net::{
    dns::{self, Decision, Zones},
    interfaces::{Interface, Transport, port_holder},
};
use rackd_protocol::{
    link::agent::Clock,
    ntp::{self, Reading, RegionClock},
};
use socket2::{Domain, Socket, Type};
use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    sync::{Arc, Weak, atomic::Ordering},
    time::{Duration, Instant, SystemTime},
};
use tokio::{net::UdpSocket, sync::watch};
use tokio_util::task::AbortOnDropHandle;

/// How soon a port that another program held is tried again.
const RETRY: Duration = Duration::from_secs(3);

/// Its locks are taken after the view's and before the leases'.
pub struct Services {
    sockets: Mutex<Sockets>,
    zones: RwLock<Zones>,
    directory: RwLock<Directory>,
    endpoint: watch::Sender<RackEndpoint>,
    dns: dns::Server,
    region_clock: Mutex<RegionClock>,
}

/// The error is for `doctor`.
type Listening = Result<AbortOnDropHandle<()>, String>;

#[derive(Default)]
struct Sockets {
    admin: Vec<Interface>,
    /// By interface index.
    open: HashMap<(Service, u32, Ipv4Addr), Listening>,
}

impl Services {
    pub fn new(rack: Weak<Rack>) -> Self {
        Self {
            dns: dns::Server::new(move |packet, client, transport| match rack.upgrade() {
                Some(rack) => rack.decide_dns(packet, client, transport),
                None => Decision::Ignore,
            }),
            sockets: Mutex::default(),
            zones: RwLock::default(),
            directory: RwLock::default(),
            endpoint: watch::Sender::default(),
            region_clock: Mutex::default(),
        }
    }

    pub fn heard_region(&self, theirs: Time, round_trip: Duration) {
        let theirs = SystemTime::UNIX_EPOCH + Duration::from_millis(theirs.0);
        self.region_clock
            .lock()
            .heard(theirs, round_trip, Instant::now());
    }

    pub fn time(&self) -> Reading {
        self.region_clock
            .lock()
            .read(ntp::kernel_error(), SystemTime::now(), Instant::now())
    }

    pub fn dns_counts(&self) -> &dns::Counts {
        &self.dns.counts
    }

    /// Why a service does not listen somewhere.
    pub fn errors(&self) -> Vec<(Service, String)> {
        let sockets = self.sockets.lock();
        let open = sockets.open.iter();
        let mut errors: Vec<_> = open
            .filter_map(|(place, it)| Some((place.0, it.as_ref().err()?.clone())))
            .collect();
        errors.sort();
        errors
    }
}

impl Rack {
    fn decide_dns(&self, packet: &[u8], client: Ipv4Addr, transport: Transport) -> Decision {
        let view = self.ledger.view();
        let (zones, directory) = (self.services.zones.read(), self.services.directory.read());
        let machines = Live {
            view: &view,
            directory: &directory,
            dhcp: &self.dhcp,
            now: Time::now(),
        };
        dns::decide(&zones, &machines, packet, client, transport)
    }

    /// Call it when the site or an endpoint has changed.
    pub(super) fn review_services(self: &Arc<Self>, view: &View) {
        let serial = (Time::now().0 / 1000) as u32;
        let zones = Zones::of_rack(&view.site, &view.rack, &view.endpoints, serial);
        *self.services.zones.write() = zones;
        self.listen(&view.site);
        let packages = view.site.services.packages.as_ref();
        self.packages
            .cache
            .set_limit(packages.map_or(0, |it| it.cache.0));
    }

    pub(super) fn serve_names_and_time_on(self: &Arc<Self>, admin: Vec<Interface>) {
        self.services.sockets.lock().admin = admin;
        self.listen(&self.ledger.view().site);
        self.publish_endpoint();
    }

    /// Puts into the view where this rack listens, for DHCP and for its own name.
    fn publish_endpoint(self: &Arc<Self>) {
        let own = self.services.endpoint.borrow().clone();
        if self.ledger.view().endpoints.get(&self.settings.name) != Some(&own) {
            self.ledger
                .shared_view()
                .write()
                .endpoints
                .insert(self.settings.name.clone(), own);
            self.review_services(&self.ledger.view());
        }
    }

    pub(super) async fn keep_serving_names_and_time(self: Arc<Self>) {
        let mut endpoint = self.services.endpoint.subscribe();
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

    fn listen(self: &Arc<Self>, site: &Site) {
        let Sockets { admin, open } = &mut *self.services.sockets.lock();
        let (mut before, mut endpoint) = (std::mem::take(open), RackEndpoint::default());
        let places = admin
            .iter()
            .flat_map(|link| link.addresses.iter().map(move |net| (link, net.addr())));
        for (link, ip) in places {
            endpoint.addresses.push(ip);
            for service in [Service::Dns, Service::Ntp]
                .into_iter()
                .filter(|it| site.offers(*it))
            {
                let place = (service, link.index, ip);
                let task = match before.remove(&place) {
                    Some(Ok(task)) => Ok(task),
                    Some(Err(known)) => self.start_service(service, link, ip).map_err(|_| known),
                    None => self.start_service(service, link, ip).map_err(|error| {
                        let error = format!("cannot serve {service} on {ip}: {error}");
                        tracing::warn!("{error}; machines boot without it");
                        error
                    }),
                };
                endpoint.mute.extend(task.is_err().then_some((service, ip)));
                open.insert(place, task);
            }
        }
        self.services
            .endpoint
            .send_if_modified(|old| std::mem::replace(old, endpoint) != *old);
    }

    fn start_service(
        self: &Arc<Self>,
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
                tokio::spawn(self.services.dns.clone().serve(udp, tcp))
            }
            Service::Ntp => tokio::spawn(self.clone().serve_time(udp(ntp::PORT)?)),
        }))
    }

    /// What an agent at `client` sets its clock by.
    pub(super) fn clock_for(&self, client: Ipv4Addr, own: Ipv4Addr) -> Clock {
        let view = self.ledger.view();
        let servers = view
            .subnet_of(client)
            .map(|(_, it)| view.servers(Service::Ntp, it, own));
        Clock {
            servers: servers.unwrap_or_default(),
            now: self.services.time().now.into(),
        }
    }

    async fn serve_time(self: Arc<Self>, socket: UdpSocket) {
        // One byte more shows a request that is too long.
        let mut buffer = [0; ntp::PACKET + 1];
        loop {
            // An error concerns one packet, here and when sending.
            if let Ok((length, SocketAddr::V4(from))) = socket.recv_from(&mut buffer).await
                && let Some(reply) = ntp::answer(&buffer[..length], self.services.time())
            {
                self.counts.ntp_replies.fetch_add(1, Ordering::Relaxed);
                let _ = socket2::SockRef::from(&socket).send_to(&reply, &from.into());
            }
        }
    }
}

/// The other program on a service's port. It reads much of /proc.
pub fn holder(service: Service) -> Option<String> {
    let port = if service == Service::Dns {
        dns::PORT
    } else {
        ntp::PORT
    };
    let program =
        port_holder(Transport::Udp, port).or_else(|| port_holder(Transport::Tcp, port))?;
    Some(format!("{program} listens on port {port}"))
}
