//! A relay with many machines behind it. It fails on a NAK, on an address from
//! outside the pool, and on one that another machine holds.

use crate::{
    harness::{
        ADMIN_IP,
        dhcp::{ACK, DISCOVER, Message, OFFER, RELEASE},
    },
    rig::{POOL, RELAY_IP},
};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt},
};
use rackd_model::Mac;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    collections::{HashMap, HashSet},
    io::IoSliceMut,
    net::{Ipv4Addr, UdpSocket},
    ops::Range,
    os::fd::{AsFd, AsRawFd},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

/// As many requests as fit in a socket buffer of the default size, which Kea has.
const IN_FLIGHT: usize = 128;
/// After this much silence, what is unanswered counts as dropped.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A machine starts as soon as another has its lease.
    Flat,
    /// The same, and each new lease is followed by the release of a random one.
    Churn,
    /// This many machines start each second, whatever the server does.
    PerSecond(u32),
}

pub struct Relay {
    socket: UdpSocket,
    leases: Vec<(u32, Ipv4Addr)>,
    taken: HashSet<Ipv4Addr>,
}

pub struct Run {
    pub leased: u32,
    pub elapsed: Duration,
    /// From each request to its reply's arrival in the kernel.
    pub offers: Vec<Duration>,
    pub acks: Vec<Duration>,
}

/// The MAC of the machine with this number.
pub fn mac(machine: u32) -> Mac {
    let [a, b, c, d] = machine.to_be_bytes();
    Mac([0x52, 0x54, a, b, c, d])
}

fn message(kind: u8, machine: u32) -> Message {
    Message {
        xid: machine,
        giaddr: RELAY_IP,
        ..Message::new(kind, mac(machine))
    }
}

impl Relay {
    pub fn open() -> Self {
        let socket = UdpSocket::bind((RELAY_IP, 67)).unwrap();
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20)).unwrap();
        Self {
            socket,
            leases: Vec::new(),
            taken: HashSet::new(),
        }
    }

    /// Those that its machines hold.
    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        self.leases.iter().map(|(_, ip)| *ip).collect()
    }

    /// Takes a lease for each of these machines. It fails if 1% get none.
    pub fn lease(&mut self, machines: Range<u32>, pace: Pace) -> Run {
        let (mut waiting, mut asked) = (machines.clone(), HashMap::new());
        let (mut offers, mut acks) = (Vec::new(), Vec::new());
        let mut random = StdRng::seed_from_u64(2131);
        let started = Instant::now();
        let mut elapsed = Duration::ZERO;
        while !waiting.is_empty() || !asked.is_empty() {
            let pause = match pace {
                _ if waiting.is_empty() => None,
                Pace::PerSecond(rate) => {
                    let due = Duration::from_secs(1) * (waiting.start - machines.start) / rate;
                    Some(due.saturating_sub(started.elapsed()))
                }
                Pace::Flat | Pace::Churn => (asked.len() < IN_FLIGHT).then_some(Duration::ZERO),
            };
            if pause == Some(Duration::ZERO) {
                let machine = waiting.next().unwrap();
                asked.insert(machine, self.send(&message(DISCOVER, machine)));
                continue;
            }
            let Some((reply, arrived)) = self.receive(pause.unwrap_or(SILENCE), pace) else {
                if pause.is_none() {
                    break;
                }
                continue;
            };
            let (machine, ip) = (reply.xid, reply.yiaddr);
            let sent = asked.remove(&machine).expect("a reply to no request");
            assert!(reply.mac == mac(machine) && (POOL[0]..=POOL[1]).contains(&ip));
            if reply.kind() == OFFER {
                offers.push(arrived.saturating_sub(sent));
                let request = message(DISCOVER, machine).accepting(&reply);
                asked.insert(machine, self.send(&request));
                continue;
            }
            assert_eq!(reply.kind(), ACK, "{reply:?}");
            assert!(self.taken.insert(ip), "{ip} was leased twice");
            acks.push(arrived.saturating_sub(sent));
            self.leases.push((machine, ip));
            elapsed = started.elapsed();
            if pace == Pace::Churn {
                self.release(random.random_range(..self.leases.len()));
            }
        }
        let (leased, all) = (acks.len(), machines.len());
        assert!(leased * 100 > all * 99, "{leased} of {all} got a lease");
        Run {
            leased: leased as u32,
            elapsed,
            offers,
            acks,
        }
    }

    fn release(&mut self, lease: usize) {
        let (machine, ciaddr) = self.leases.swap_remove(lease);
        self.taken.remove(&ciaddr);
        let release = message(RELEASE, machine).with(54, ADMIN_IP.octets());
        self.send(&Message { ciaddr, ..release });
    }

    /// Returns when it was sent, on the clock of the kernel's timestamps.
    fn send(&self, message: &Message) -> Duration {
        let bytes = message.encode();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        self.socket.send_to(&bytes, (ADMIN_IP, 67)).unwrap();
        now
    }

    fn receive(&self, limit: Duration, pace: Pace) -> Option<(Message, Duration)> {
        let (mut packet, mut control) = ([0; 1500], [0; 64]);
        let deadline = Instant::now() + limit;
        loop {
            let mut parts = [IoSliceMut::new(&mut packet)];
            let (fd, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
            if let Ok(received) = recvmsg::<()>(fd, &mut parts, Some(&mut control), flags) {
                let Some(ControlMessageOwned::ScmTimestampns(arrived)) =
                    received.cmsgs().unwrap().next()
                else {
                    panic!("the kernel gave no timestamp");
                };
                let length = received.bytes;
                return Some((Message::decode(&packet[..length]).unwrap(), arrived.into()));
            }
            let left = deadline.checked_duration_since(Instant::now())?;
            // At a set pace it shares its core with other load, so it does sleep.
            if let Pace::PerSecond(_) = pace {
                let mut readable = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
                ppoll(&mut readable, Some(left.into()), None).unwrap();
            }
        }
    }
}

impl Run {
    pub fn per_second(&self) -> f64 {
        f64::from(self.leased) / self.elapsed.as_secs_f64()
    }
}
