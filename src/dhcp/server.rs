//! The shell around `decide`: one thread answers packets, and another makes
//! leases durable and then sends their ACKs.

use super::{
    Arrival, BindError, Decision, Leases, Outcome, Reply, Report, StoreError, Write,
    clock::Clock,
    decide,
    link::{self, Link, Sender},
    pause::{self, Pulse},
    store::Store,
    writer::Queue,
};
use crate::{
    interfaces::Interface,
    model::{Time, View},
    sync::{lock, read},
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
};
use socket2::Socket;
use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    os::{fd::AsFd, unix::net::UnixDatagram},
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long an idle receiver sleeps between signs of life and looks at the clock.
const IDLE_MILLIS: u16 = 1000;
/// A thread that shows no life for this long is stuck. A slow disk can take
/// many seconds over one flush.
const STUCK: Duration = Duration::from_secs(30);
/// Packets taken from one socket before the others have their turn.
const BURST: usize = 64;
/// A jumbo frame.
const MAX_PACKET: usize = 9216;

/// Dropping it stops both threads, after the last leases are written.
pub struct Server {
    shared: Arc<Shared>,
    wake: UnixDatagram,
    receiver: Worker,
    writer: Worker,
}

struct Shared {
    view: Arc<RwLock<View>>,
    leases: Mutex<Leases>,
    network: Mutex<Arc<Network>>,
    queue: Queue<Ack>,
    http_port: u16,
    on_report: Box<dyn Fn(Report) + Send + Sync>,
    stopping: AtomicBool,
}

#[derive(Default)]
struct Network {
    links: Vec<(Interface, Arc<Link>)>,
    own: Vec<Ipv4Addr>,
}

/// A reply that waits for its lease to be durable.
struct Ack {
    ip: Ipv4Addr,
    sender: Arc<Sender>,
    reply: Reply,
    report: Report,
}

impl Server {
    /// Loads the leases and starts the threads, which serve no interface yet.
    ///
    /// `on_report` is called for every packet, on those threads and with no
    /// lock held. It must not block.
    pub fn start(
        store: &Path,
        view: Arc<RwLock<View>>,
        http_port: u16,
        on_report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, StoreError> {
        let mut pulse = Pulse::beside(store);
        let (mut store, mut stored) = Store::open(store)?;
        let extended = pause::resume(&mut stored, pulse.last(), Time::now());
        let mut clock = Clock::new();
        let (leases, repairs) = Leases::restore(stored, Time::now());
        let shared = Arc::new(Shared {
            view,
            leases: Mutex::new(leases),
            network: Mutex::default(),
            queue: Queue::new(),
            http_port,
            on_report: Box::new(on_report),
            stopping: AtomicBool::new(false),
        });
        shared.queue.write(extended);
        shared.queue.write(repairs);
        let (wake, woken) = UnixDatagram::pair()?;
        wake.set_nonblocking(true)?;
        woken.set_nonblocking(true)?;

        let theirs = shared.clone();
        let writer = Worker::spawn("dhcp-store", move || {
            let finish = |ack, stored: Result<(), &str>| theirs.finish(ack, stored);
            let open = theirs.queue.commit_next(&mut store, finish);
            pulse.beat();
            open
        })?;
        let (theirs, mut buffer) = (shared.clone(), vec![0; MAX_PACKET]);
        let receiver = Worker::spawn("dhcp", move || {
            let served = theirs.serve_next(&woken, &mut clock, &mut buffer);
            let served = served.inspect_err(|error| tracing::error!("DHCP cannot go on: {error}"));
            served.is_ok() && !theirs.stopping.load(Ordering::Acquire)
        });
        Ok(Self {
            receiver: receiver.inspect_err(|_| shared.queue.close())?,
            writer,
            shared,
            wake,
        })
    }

    /// Serves exactly these interfaces from now on, and returns those that it
    /// cannot. Call it when any address of the host changes, and to try again.
    pub fn set_interfaces(&self, interfaces: &[Interface]) -> Vec<BindError> {
        let current = lock(&self.shared.network).clone();
        let mut network = Network {
            links: Vec::new(),
            own: host_addresses(),
        };
        let mut errors = Vec::new();
        for interface in interfaces {
            let mut links = current.links.iter();
            let kept = links.find(|(known, _)| known.index == interface.index);
            match kept.map_or_else(
                || Link::open(interface).map(Arc::new),
                |it| Ok(it.1.clone()),
            ) {
                Ok(link) => network.links.push((interface.clone(), link)),
                Err(error) => errors.push(error),
            }
        }
        *lock(&self.shared.network) = Arc::new(network);
        self.wake();
        errors
    }

    /// No packet is answered while this is held. Whoever needs the view as well
    /// must lock the view first.
    pub fn leases(&self) -> MutexGuard<'_, Leases> {
        lock(&self.shared.leases)
    }

    /// Changes the leases, and stores the writes that `change` returns.
    pub fn change_leases(&self, change: impl FnOnce(&View, &mut Leases) -> Vec<Write>) {
        let view = read(&self.shared.view);
        let mut leases = self.leases();
        self.shared.queue.write(change(&view, &mut leases));
    }

    /// Tells, each time it is called, whether the changes made until now are durable.
    pub fn flush(&self) -> impl Fn() -> bool {
        self.shared.queue.flush()
    }

    /// What is wrong, if a thread has died or hangs.
    pub fn fault(&self) -> Option<String> {
        self.receiver.fault().or_else(|| self.writer.fault())
    }

    fn wake(&self) {
        // It fails only if the receiver is gone or has wake-ups waiting.
        let _ = self.wake.send(&[0]);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.wake();
        self.receiver.join();
        self.shared.queue.close();
        self.writer.join();
    }
}

fn host_addresses() -> Vec<Ipv4Addr> {
    let entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    entries
        .filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip()))
        .collect()
}

impl Shared {
    /// Waits a while for packets, and answers those that came.
    fn serve_next(
        &self,
        woken: &UnixDatagram,
        clock: &mut Clock,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let network = lock(&self.network).clone();
        let listeners = || {
            network.links.iter().flat_map(|(interface, link)| {
                link.listeners.iter().map(move |it| (interface, link, it))
            })
        };
        let fds = listeners().map(|(_, _, (_, socket))| socket.as_fd());
        let fds = fds.chain([woken.as_fd()]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut fds, IDLE_MILLIS) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        if fds.last().and_then(PollFd::any) == Some(true) {
            while woken.recv(&mut [0]).is_ok() {}
            return Ok(());
        }
        self.now(clock);
        for (fd, (interface, link, (port, socket))) in fds.iter().zip(listeners()) {
            for _ in 0..if fd.any() == Some(true) { BURST } else { 0 } {
                let Some((length, source, to)) = next_packet(socket, buffer)? else {
                    break;
                };
                let arrival = Arrival {
                    addresses: &interface.addresses,
                    mtu: interface.mtu,
                    own: &network.own,
                    source,
                    destination: SocketAddrV4::new(to, *port),
                    http_port: self.http_port,
                };
                let now = self.now(clock);
                let view = read(&self.view);
                let decision = decide(
                    &view,
                    &mut lock(&self.leases),
                    &arrival,
                    &buffer[..length],
                    now,
                );
                drop(view);
                self.carry_out(decision, &link.sender);
            }
        }
        Ok(())
    }

    fn now(&self, clock: &mut Clock) -> Time {
        let (now, step) = clock.read();
        if let Some(millis) = step {
            tracing::warn!(
                "the clock was set by {:+} s; leases keep the time that they had left",
                millis / 1000
            );
            let writes = lock(&self.leases).clock_stepped(millis);
            self.queue.write(writes);
        }
        now
    }

    fn carry_out(&self, decision: Decision, sender: &Arc<Sender>) {
        let Decision {
            reply,
            writes,
            report,
        } = decision;
        match (reply, &report.outcome) {
            (Some(reply), &Outcome::Acked { ip, .. }) => {
                let stranger = writes
                    .iter()
                    .any(|it| matches!(it, Write::Put(lease) if lease.stranger));
                let sender = sender.clone();
                let ack = Ack {
                    ip,
                    sender,
                    reply,
                    report,
                };
                if let Some(ack) = self.queue.write_then(writes, ack, stranger) {
                    self.finish(ack, Err("the disk is not keeping up"));
                }
            }
            (reply, _) => {
                self.queue.write(writes);
                self.deliver(sender, reply.as_ref(), report);
            }
        }
    }

    fn finish(&self, mut ack: Ack, stored: Result<(), &str>) {
        if let Err(error) = stored {
            let (ip, error) = (ack.ip, error.to_owned());
            ack.report.outcome = Outcome::NotStored { ip, error };
        }
        self.deliver(
            &ack.sender,
            stored.is_ok().then_some(&ack.reply),
            ack.report,
        );
    }

    fn deliver(&self, sender: &Sender, reply: Option<&Reply>, mut report: Report) {
        if let Some(Err(error)) = reply.map(|reply| sender.send(reply)) {
            let error = error.to_string();
            report.outcome = Outcome::NotSent { error };
        }
        (self.on_report)(report);
    }
}

/// An error only if the socket itself is broken; the rest pass with the packet.
fn next_packet(
    socket: &Socket,
    buffer: &mut [u8],
) -> io::Result<Option<(usize, SocketAddrV4, Ipv4Addr)>> {
    match link::receive(socket, buffer) {
        Ok(packet) => Ok(Some(packet)),
        Err(error) => match error.raw_os_error() {
            Some(libc::EBADF | libc::ENOTSOCK | libc::EFAULT | libc::EINVAL) => Err(error),
            _ => Ok(None),
        },
    }
}

/// A thread that repeats one step, and notes when it last finished one.
struct Worker {
    name: &'static str,
    thread: Option<JoinHandle<()>>,
    alive: Arc<Mutex<Instant>>,
}

impl Worker {
    fn spawn(
        name: &'static str,
        mut step: impl FnMut() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let alive = Arc::new(Mutex::new(Instant::now()));
        let theirs = alive.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while step() {
                *lock(&theirs) = Instant::now();
            }
        })?;
        let thread = Some(thread);
        Ok(Self {
            name,
            thread,
            alive,
        })
    }

    fn fault(&self) -> Option<String> {
        let (name, silent) = (self.name, lock(&self.alive).elapsed());
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            return Some(format!("the {name} thread has died"));
        }
        (silent > STUCK).then(|| {
            format!(
                "the {name} thread has been stuck for {} s",
                silent.as_secs()
            )
        })
    }

    /// Does not wait for a thread that is stuck, so that the process can exit.
    fn join(&mut self) {
        if self.fault().is_none()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}
