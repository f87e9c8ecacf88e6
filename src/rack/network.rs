//! Keeps DHCP, TFTP and HTTP on the admin interfaces, and off all others, as
//! links and addresses come and go.

use crate::{Settings, serve::Web, services::Services};
use ipnet::Ipv4Net;
use itertools::Itertools;
use parking_lot::Mutex;
use rackd_net::{
    dhcp,
    interfaces::{Interface, Transport, port_holder, select},
    tftp,
};
use rackd_protocol::api::InterfaceStatus;
use socket2::{Domain, Socket, Type};
use std::{collections::HashMap, io, net::SocketAddrV4, sync::Arc, time::Duration};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

/// How soon a port that another program held is tried again.
const RETRY: Duration = Duration::from_secs(3);
/// A whole rack may connect at once; the kernel caps this at `somaxconn`.
const BACKLOG: i32 = 4096;

/// The admin interfaces, as [`Listeners`] last left them.
#[derive(Default)]
pub(crate) struct Network {
    status: Mutex<Vec<InterfaceStatus>>,
}

/// An interface's index and name, and an address on it.
type Place = (u32, String, SocketAddrV4);

impl Network {
    pub(crate) fn status(&self) -> Vec<InterfaceStatus> {
        self.status.lock().clone()
    }

    pub(crate) fn addresses(&self) -> Vec<Ipv4Net> {
        self.status().into_iter().map(|it| it.addresses).concat()
    }
}

pub(crate) struct Listeners {
    pub settings: Arc<Settings>,
    pub network: Arc<Network>,
    pub dhcp: Arc<dhcp::Server>,
    pub tftp: tftp::Server,
    pub web: Arc<Web>,
    pub services: Arc<Services>,
}

impl Listeners {
    /// Serves what is there now before it returns, and the rest as it comes.
    pub(super) fn follow_interfaces(
        self: Arc<Self>,
        mut links: watch::Receiver<Vec<Interface>>,
    ) -> impl Future<Output = ()> {
        let mut listeners = HashMap::new();
        let all = links.borrow_and_update().clone();
        let mut troubled = self.serve_on(&all, &mut listeners);
        if self.network.status().is_empty() {
            let names = all.iter().map(|link| &link.name).join(", ");
            tracing::warn!(
                "no interface matches `admin` yet, so nothing is served; this host has {names}"
            );
        }
        async move {
            loop {
                tokio::select! {
                    changed = links.changed() => if changed.is_err() { return },
                    () = tokio::time::sleep(RETRY), if troubled => {}
                }
                let all = links.borrow_and_update().clone();
                troubled = tokio::task::block_in_place(|| self.serve_on(&all, &mut listeners));
            }
        }
    }

    /// Returns whether a service could not listen somewhere.
    fn serve_on(
        &self,
        all: &[Interface],
        listeners: &mut HashMap<Place, AbortOnDropHandle<()>>,
    ) -> bool {
        let admin = select(&self.settings.admin, all);
        // A link with no carrier keeps its sockets, so it serves the moment it has one.
        let mut usable = admin.clone();
        usable.retain(|link| !link.addresses.is_empty());
        let dhcp = self.dhcp.set_interfaces(&usable).into_iter();
        let mut errors = dhcp.map(|it| (it.to_string(), it.interface)).collect_vec();
        let tftp = self.tftp.set_interfaces(&usable).into_iter();
        errors.extend(tftp.map(|it| (it.to_string(), it.interface)));

        let mut kept = HashMap::new();
        for link in &usable {
            for address in &link.addresses {
                let address = SocketAddrV4::new(address.addr(), self.settings.http_port);
                let place = (link.index, link.name.clone(), address);
                let start = || {
                    let (listener, name) = (listen(link, address)?, link.name.as_str().into());
                    let serve = self.web.clone().serve(listener, name, address);
                    Ok(AbortOnDropHandle::new(tokio::spawn(serve)))
                };
                match listeners.remove(&place).map_or_else(start, Ok) {
                    Ok(task) => drop(kept.insert(place, task)),
                    Err(error) => errors.push((describe(address, &error), link.name.clone())),
                }
            }
        }
        *listeners = kept;
        self.services.serve_on(usable);

        let status = |link: Interface| {
            let own = errors.iter().filter(|(_, name)| *name == link.name);
            let errors = own.map(|(error, _)| error.clone()).collect_vec();
            let serving = link.up && !link.addresses.is_empty() && errors.is_empty();
            InterfaceStatus {
                name: link.name,
                up: link.up,
                mtu: link.mtu,
                addresses: link.addresses,
                serving,
                errors,
            }
        };
        let now: Vec<InterfaceStatus> = admin.into_iter().map(status).collect();
        let before = std::mem::replace(&mut *self.network.status.lock(), now.clone());
        log_changes(&before, &now);
        !errors.is_empty()
    }
}

/// Bound to the device as well as the address, since Linux would otherwise take
/// connections to that address from the transit interface too.
pub(super) fn listen(link: &Interface, address: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind_device(Some(link.name.as_bytes()))?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn describe(address: SocketAddrV4, error: &io::Error) -> String {
    let holder = (error.kind() == io::ErrorKind::AddrInUse)
        .then(|| port_holder(Transport::Tcp, address.port()));
    match holder.flatten() {
        Some(program) => format!(
            "cannot serve HTTP on {address}: {program} holds the port; stop it, or set http_port"
        ),
        None => format!("cannot serve HTTP on {address}: {error}"),
    }
}

fn log_changes(before: &[InterfaceStatus], now: &[InterfaceStatus]) {
    let is_gone = |old: &&InterfaceStatus| now.iter().all(|link| link.name != old.name);
    for gone in before.iter().filter(is_gone) {
        tracing::warn!("{} is gone", gone.name);
    }
    for link in now.iter().filter(|link| !before.contains(link)) {
        let (name, addresses) = (&link.name, &link.addresses);
        if link.serving {
            tracing::info!("serving DHCP, TFTP and HTTP on {name} at {addresses:?}");
        } else if !link.errors.is_empty() {
            link.errors
                .iter()
                .for_each(|error| tracing::error!("{error}"));
        } else if link.up {
            tracing::warn!("waiting for {name} to have an IPv4 address");
        } else {
            tracing::warn!("waiting for {name} to come up");
        }
    }
}
