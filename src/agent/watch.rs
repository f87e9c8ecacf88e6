//! What an inventory cannot wait for: the switches, which speak when they like, and the
//! BMC, which may be slow. Threads listen for both, and a later report brings the news.

use super::{
    bmc,
    inventory::{self, lldp},
};
use nix::sys::socket::{
    AddressFamily, LinkAddr, SockFlag, SockProtocol, SockType, recvfrom, socket,
};
use rackd_model::{Bmc, Inventory, Mac, Nic, SwitchPort};
use std::{
    collections::BTreeMap,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

const LLDP_TYPE: u16 = 0x88cc;
/// The address that no bridge passes on.
const NEAREST_BRIDGE: [u8; 8] = [0x01, 0x80, 0xc2, 0, 0, 0x0e, 0, 0];
/// How often to look for NICs that have come since.
const JOIN_EVERY: Duration = Duration::from_secs(2);
/// A machine with an OS reports only once, so its first report waits this long for the BMC.
const BMC_PATIENCE: Duration = Duration::from_secs(15);
/// A BMC on DHCP may get its address later.
const ASK_BMC_EVERY: Duration = Duration::from_secs(60);
/// Links over copper, or with error correction, can take this long to come up.
const NEGOTIATION: Duration = Duration::from_secs(20);
/// After this many reports of news, each waits its turn, so that a link that flaps costs little.
const PROMPT_REPORTS: u32 = 5;
const LATER_REPORTS_EVERY: Duration = Duration::from_secs(600);

struct Neighbour {
    port: SwitchPort,
    sender: Mac,
    expires: Instant,
}

struct Heard {
    /// By the NIC's index.
    neighbours: BTreeMap<i32, Neighbour>,
    bmc: Option<Bmc>,
    asked_bmc: bool,
    started: Option<Instant>,
}

static HEARD: Mutex<Heard> = Mutex::new(Heard {
    neighbours: BTreeMap::new(),
    bmc: None,
    asked_bmc: false,
    started: None,
});

fn heard() -> MutexGuard<'static, Heard> {
    HEARD.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Heard {
    /// Behind a switch that passes LLDP on, several speak. The first is kept until it is silent.
    fn note(&mut self, nic: i32, sender: Mac, new: lldp::Announcement, now: Instant) {
        let yields = |old: &Neighbour| old.sender == sender || old.expires <= now;
        if !new.life.is_zero() && self.neighbours.get(&nic).is_none_or(yields) {
            let (port, expires) = (new.port, now + new.life);
            let neighbour = Neighbour {
                port,
                sender,
                expires,
            };
            self.neighbours.insert(nic, neighbour);
        }
    }
}

/// Adds nothing unless a [`Watch`] was started.
pub(crate) fn add_to(found: &mut Inventory) {
    found.bmc = heard().bmc.clone().map(Box::new);
    for nic in &mut found.nics {
        nic.lldp = far_end(&nic.name).map(Box::new);
        nic.negotiating = link(nic).is_none();
    }
}

/// `None` while it is too early to say that there is none.
fn link(nic: &Nic) -> Option<bool> {
    let is_early = heard().started.is_some_and(|it| it.elapsed() < NEGOTIATION);
    (nic.link || !is_early).then_some(nic.link)
}

fn far_end(nic: &str) -> Option<SwitchPort> {
    let index = inventory::index(Path::new("/"), nic)?;
    Some(heard().neighbours.get(&index)?.port.clone())
}

/// The BMC, and each NIC's link, speed and far end.
type News = (
    Option<Bmc>,
    Vec<(Option<bool>, Option<u32>, Option<SwitchPort>)>,
);

pub(crate) struct Watch {
    boot: Mac,
    started: Instant,
    reported: Option<(News, Instant)>,
    reports: u32,
}

impl Watch {
    pub(crate) fn start(boot: Mac) -> Self {
        heard().started = Some(Instant::now());
        thread::spawn(move || listen(boot));
        thread::spawn(ask_bmc);
        Self {
            boot,
            started: Instant::now(),
            reported: None,
            reports: 0,
        }
    }

    fn news(&self) -> News {
        let nics = inventory::nics(Path::new("/"), self.boot).into_iter();
        let nics = nics.map(|nic| (link(&nic), nic.speed_mbps, far_end(&nic.name)));
        let nics = nics.collect();
        (heard().bmc.clone(), nics)
    }

    /// Whether another report is worth sending.
    pub(crate) fn has_news(&self) -> bool {
        self.reported.as_ref().is_some_and(|(told, when)| {
            let is_due = self.reports <= PROMPT_REPORTS || when.elapsed() >= LATER_REPORTS_EVERY;
            is_due && *told != self.news()
        })
    }

    /// Call it just before taking an inventory for the rack.
    pub(crate) async fn before_report(&mut self) {
        let is_asking = || !heard().asked_bmc;
        while is_asking() && self.started.elapsed() < BMC_PATIENCE {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let news = self.news();
        if self.reported.as_ref().is_none_or(|(told, _)| *told != news) {
            self.reported = Some((news, Instant::now()));
            self.reports = self.reports.saturating_add(1);
        }
    }
}

fn ask_bmc() {
    bmc::load_drivers();
    loop {
        let found = bmc::describe();
        let mut heard = heard();
        (heard.bmc, heard.asked_bmc) = (found.or(heard.bmc.take()), true);
        drop(heard);
        thread::sleep(ASK_BMC_EVERY);
    }
}

/// A socket that is bound to a protocol and to no NIC hears that protocol on them all.
fn lldp_socket() -> Option<OwnedFd> {
    let (family, flags) = (AddressFamily::Packet, SockFlag::SOCK_CLOEXEC);
    let socket = socket(family, SockType::Datagram, flags, None::<SockProtocol>).ok()?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: LLDP_TYPE.to_be(),
        sll_ifindex: 0,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the address has that length, and outlives the call.
    let bound = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) };
    (bound == 0).then_some(socket)
}

/// Has the NIC pass LLDP's multicast address.
fn join(socket: &OwnedFd, nic: i32) {
    let request = libc::packet_mreq {
        mr_ifindex: nic,
        mr_type: libc::PACKET_MR_MULTICAST as u16,
        mr_alen: 6,
        mr_address: NEAREST_BRIDGE,
    };
    let (level, name) = (libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP);
    let (value, length) = (&raw const request, size_of_val(&request) as libc::socklen_t);
    // SAFETY: the request has that length, and outlives the call.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.cast(), length) };
}

/// It sends nothing.
fn listen(boot: Mac) {
    let Some(socket) = lldp_socket() else {
        return;
    };
    let (root, mut frame) = (Path::new("/"), [0; 9216]);
    let (mut own, mut looked) = (BTreeMap::<i32, Mac>::new(), None::<Instant>);
    loop {
        if looked.is_none_or(|at| at.elapsed() >= JOIN_EVERY) {
            looked = Some(Instant::now());
            let is_new = |name: &String| {
                inventory::index(root, name).is_some_and(|it| !own.contains_key(&it))
            };
            let has_new = inventory::nic_names(root).iter().any(is_new);
            for nic in has_new
                .then(|| inventory::nics(root, boot))
                .into_iter()
                .flatten()
            {
                if let Some(index) = inventory::index(root, &nic.name)
                    && own.insert(index, nic.mac).is_none()
                {
                    join(&socket, index);
                }
            }
        }
        if !super::devices::is_readable(&socket, JOIN_EVERY) {
            continue;
        }
        let Ok((length, Some(from))) = recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut frame) else {
            continue;
        };
        // Some NICs' firmware speaks LLDP itself, and is heard by its own host.
        if let Some(sender) = from.addr().map(Mac)
            && !own.values().any(|mac| *mac == sender)
            && let Some(new) = lldp::parse(&frame[..length])
        {
            heard().note(from.ifindex() as i32, sender, new, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_speaker_is_believed_only_once_the_first_is_silent() {
        let mut heard = Heard {
            neighbours: BTreeMap::new(),
            bmc: None,
            asked_bmc: false,
            started: None,
        };
        let start = Instant::now();
        let mut hear = |sender: u8, switch: &str, at: u64, life: u64| {
            let port = SwitchPort {
                switch: switch.to_owned(),
                ..SwitchPort::default()
            };
            let (life, now) = (Duration::from_secs(life), start + Duration::from_secs(at));
            heard.note(2, Mac([sender; 6]), lldp::Announcement { port, life }, now);
            heard.neighbours[&2].port.switch.clone()
        };
        assert_eq!(hear(2, "a", 0, 120), "a");
        assert_eq!(hear(4, "b", 10, 120), "a");
        assert_eq!(hear(2, "renamed", 30, 120), "renamed");
        assert_eq!(hear(2, "leaving", 40, 0), "renamed");
        assert_eq!(hear(4, "b", 150, 120), "b");
    }
}
