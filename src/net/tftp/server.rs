//! Servers of async-tftp for each admin address, since the crate replies from the
//! address that it is bound to. Each has a thread, where it runs about twice as fast
//! as under tokio. An address has one for each core, and the kernel gives all the
//! requests from one client's port to the same.

use super::{
    Opened, Opener, PORT, Refusal, Request,
    handler::{Handler, Listener},
    limits::{Limits, MAX_OPEN},
    tap::{MAX_WINDOW, SOCKET_BUFFER, Tap},
};
use crate::interfaces::Interface;
use async_io::Timer;
use async_tftp::server::TftpServerBuilder;
use futures_lite::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    num::NonZeroU32,
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

/// The crate ignores a client's ERROR, and takes no new request from that port
/// until its resends are used up. So they are few and quick.
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const RESENDS: u32 = 5;
/// Boot ROMs do not reassemble, and a jumbo link here says nothing of theirs.
const MAX_MTU: u32 = 1500;
/// IP, UDP and TFTP headers.
const HEADERS: u32 = 32;
/// The block size of a client that asks for none, which every link must carry.
const PLAIN_BLOCK: u32 = 512;
/// A thread that shows no life for this long is stuck, most likely on a disk.
const STUCK: Duration = Duration::from_secs(30);
/// A socket and a file for each transfer, and as much again for the rest of the daemon.
const OPEN_FILES: u64 = 4 * MAX_OPEN as u64;

/// For one address, which they fill at several Gbit/s, and for all addresses together.
const THREADS: usize = 4;
const ALL_THREADS: usize = 64;

/// An address that is not served. Naming its interface again tries again.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve TFTP on {address} ({interface}): {reason}")]
pub struct BindError {
    pub interface: String,
    pub address: Ipv4Addr,
    pub reason: String,
}

/// Dropping it stops every thread, and fails the transfers that are open.
pub struct Server {
    opener: Arc<Opener>,
    limits: Arc<Limits>,
    workers: Mutex<Vec<Worker>>,
}

/// All that a listener is built from.
#[derive(Clone, PartialEq)]
struct Place {
    device: u32,
    interface: String,
    address: Ipv4Addr,
    block_limit: u16,
}

struct Worker {
    place: Place,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
    alive: Arc<Mutex<Instant>>,
}

impl Server {
    /// A server on no address yet. It raises the process's limit on open files
    /// to what its transfers need, as far as it may.
    pub fn new(
        opener: impl Fn(&Request) -> Result<Opened, Refusal> + Send + Sync + 'static,
    ) -> Self {
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
            && soft < OPEN_FILES
            && (setrlimit(Resource::RLIMIT_NOFILE, hard.min(OPEN_FILES), hard).is_err()
                || hard < OPEN_FILES)
        {
            tracing::warn!(
                "a boot storm may need {OPEN_FILES} open files; raise LimitNOFILE from {hard}"
            );
        }
        Self {
            opener: Arc::new(opener),
            limits: Arc::default(),
            workers: Mutex::default(),
        }
    }

    /// Serves exactly the addresses of these interfaces from now on, and returns
    /// those that it cannot. Transfers on an unchanged address go on.
    pub fn set_interfaces(&self, interfaces: &[Interface]) -> Vec<BindError> {
        let mut places = Vec::new();
        for interface in interfaces {
            let mtu = interface.mtu.clamp(PLAIN_BLOCK + HEADERS, MAX_MTU);
            places.extend(interface.addresses.iter().map(|net| Place {
                device: interface.index,
                interface: interface.name.clone(),
                address: net.addr(),
                block_limit: (mtu - HEADERS) as u16,
            }));
        }
        let mut workers = self.workers.lock();
        workers.retain(|worker| places.contains(&worker.place));
        let mut errors = Vec::new();
        let cores = thread::available_parallelism().map_or(1, |it| it.get());
        let threads = (ALL_THREADS / places.len().max(1)).clamp(1, cores.min(THREADS));
        for place in places {
            if workers.iter().all(|worker| worker.place != place) {
                match self.start(&place, threads) {
                    Ok(started) => workers.extend(started),
                    Err(error) => errors.push(explain(place, &error)),
                }
            }
        }
        errors
    }

    /// What is wrong, if a thread has died or hangs.
    pub fn fault(&self) -> Option<String> {
        self.workers.lock().iter().find_map(Worker::fault)
    }

    fn start(&self, place: &Place, threads: usize) -> io::Result<Vec<Worker>> {
        let device = NonZeroU32::new(place.device).ok_or(io::ErrorKind::InvalidInput)?;
        let open = |number: usize| {
            let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
            socket.bind_device_by_index_v4(Some(device))?;
            socket.set_recv_buffer_size(SOCKET_BUFFER)?;
            // The first shares the port only once it has it, so that a second rack is an error.
            socket.set_reuse_port(number > 0)?;
            socket.bind(&SocketAddrV4::new(place.address, PORT).into())?;
            socket.set_reuse_port(true)?;
            Ok(socket)
        };
        let sockets = (0..threads).map(open).collect::<io::Result<Vec<_>>>()?;
        let listener = Arc::new(Listener {
            address: place.address,
            interface: place.interface.clone(),
            opener: self.opener.clone(),
            limits: self.limits.clone(),
            tap: Tap::open(place.address, device)?,
            stopping: false.into(),
        });
        let start = |(number, socket)| Worker::start(place, listener.clone(), socket, number == 0);
        sockets.into_iter().enumerate().map(start).collect()
    }
}

impl Worker {
    /// One of an address's workers also `taps`.
    fn start(
        place: &Place,
        listener: Arc<Listener>,
        socket: Socket,
        taps: bool,
    ) -> io::Result<Self> {
        let builder = TftpServerBuilder::with_handler(Handler(listener.clone()))
            .std_socket(socket.into())
            .map_err(io::Error::other)?
            .timeout(TIMEOUT)
            .ignore_client_timeout()
            .max_send_retries(RESENDS)
            .block_size_limit(place.block_limit)
            .window_size_limit(MAX_WINDOW);

        let (stop, stopped) = oneshot::channel::<()>();
        let alive = Arc::new(Mutex::new(Instant::now()));
        let pulse = alive.clone();
        let thread = thread::Builder::new().name("tftp".into()).spawn(move || {
            let stop = async {
                let _ = stopped.await;
                listener.stopping.store(true, Ordering::Release);
                Ok(())
            };
            let beat = async {
                loop {
                    Timer::after(TIMEOUT).await;
                    *pulse.lock() = Instant::now();
                }
            };
            let tap = async {
                match taps {
                    true => Err(listener.tap.run().await.into()),
                    false => std::future::pending().await,
                }
            };
            let serve = async { builder.build().await?.serve().await };
            if let Err(error) = async_io::block_on(stop.or(beat).or(tap).or(serve)) {
                tracing::error!("TFTP on {} cannot go on: {error}", listener.address);
            }
        })?;
        Ok(Self {
            place: place.clone(),
            stop: Some(stop),
            thread: Some(thread),
            alive,
        })
    }

    fn fault(&self) -> Option<String> {
        let (address, silent) = (self.place.address, self.alive.lock().elapsed());
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            return Some(format!("the TFTP thread for {address} has died"));
        }
        let seconds = silent.as_secs();
        (silent > STUCK)
            .then(|| format!("the TFTP thread for {address} has been stuck for {seconds} s"))
    }
}

fn explain(place: Place, error: &io::Error) -> BindError {
    BindError {
        interface: place.interface,
        address: place.address,
        reason: crate::interfaces::bind_failure(error, Some(PORT), "address"),
    }
}

/// Waits for the port to be free, unless the thread is stuck.
impl Drop for Worker {
    fn drop(&mut self) {
        let healthy = self.fault().is_none();
        self.stop = None;
        if let Some(thread) = self.thread.take().filter(|_| healthy) {
            let _ = thread.join();
        }
    }
}
