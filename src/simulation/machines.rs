//! Machines that lease, boot, enlist and do the jobs that they are handed.

use super::{
    checks::{Checked, Numbered},
    hooks,
    world::{LEASE, MACHINES, World, address},
};
use rackd_model::{Arch, Cpu, Digest, Disk, Firmware, Id, Inventory, Mac, Nic, System, Time};
use rackd_net::dhcp::Outcome;
use rackd_protocol::link::agent::{Attempt, Claim, Enlistment, Finish, Order};
use rackd_rack::SimulatedRack;
use rand::RngExt;
use std::net::Ipv4Addr;

const DISCOVER: u8 = 1;
const REQUEST: u8 = 3;

pub(crate) struct Machine {
    pub mac: Mac,
    pub subnet: usize,
    pub lease: Option<Lease>,
    /// The board's serial number.
    pub board: String,
    pub drive: Drive,
    pub working: Option<(usize, Attempt)>,
}

#[derive(Clone, Default)]
pub(crate) struct Drive {
    pub serial: String,
    /// `None` while it is blank.
    pub content: Option<Id>,
    pub written_under: Option<Id>,
    stamp: Option<Id>,
    bootable: bool,
}

impl Drive {
    /// With a system that rackd did not put there, or else blank.
    pub(crate) fn new(serial: String, content: Option<Id>) -> Self {
        Self {
            serial,
            content,
            bootable: content.is_some(),
            ..Self::default()
        }
    }

    pub(crate) fn report(&self) -> Disk {
        Disk {
            path: "/dev/sda".to_owned(),
            serial: Some(self.serial.clone()),
            size_bytes: 1 << 30,
            blank: self.content.is_none(),
            fingerprint: Some(Digest::of(&self.content.map_or([0; 16], |it| it.0))),
            stamp: self.stamp,
            bootable: self.bootable,
            ..Disk::default()
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub ip: Ipv4Addr,
    pub until: Time,
    rack: usize,
}

impl Machine {
    pub(crate) fn new(number: usize) -> Self {
        Self {
            mac: Mac([2, 0, 0, 0, 0, number as u8]),
            subnet: usize::from(number == MACHINES - 1),
            lease: None,
            board: format!("board-{number}"),
            drive: Drive::new(format!("drive-{number}"), None),
            working: None,
        }
    }

    pub(crate) fn inventory(&self) -> Inventory {
        Inventory {
            arch: Arch::Amd64,
            firmware: Firmware::Uefi,
            secure_boot: false,
            tpm: None,
            cpu: Cpu::default(),
            memory_bytes: 1 << 30,
            disks: vec![self.drive.report()],
            nics: vec![Nic {
                mac: self.mac,
                name: "eth0".to_owned(),
                driver: None,
                link: true,
                negotiating: false,
                speed_mbps: None,
                pci: None,
                usb: false,
                modules: Vec::new(),
                firmware: None,
                lldp: None,
            }],
            system: System {
                serial: Some(self.board.clone()),
                ..System::default()
            },
            sbat_level: Default::default(),
            memory_modules: Vec::new(),
            pci: Vec::new(),
            bios: None,
            bmc: None,
        }
    }

    fn packet(&self, kind: u8, using: Option<Ipv4Addr>, options: &[(u8, Ipv4Addr)]) -> Vec<u8> {
        let mut bytes = vec![0; 236];
        bytes[..3].copy_from_slice(&[1, 1, 6]);
        bytes[12..16].copy_from_slice(&using.map_or([0; 4], |ip| ip.octets()));
        bytes[28..34].copy_from_slice(&self.mac.0);
        bytes.extend([99, 130, 83, 99, 53, 1, kind]);
        for (code, ip) in options {
            bytes.extend([*code, 4].into_iter().chain(ip.octets()));
        }
        bytes.push(255);
        bytes
    }
}

impl World {
    pub(crate) async fn run_machine(&mut self, number: usize) -> Checked {
        let restarts = self.one_in(5);
        let machine = &mut self.machines[number];
        if machine.lease.is_none_or(|it| it.until <= Time::now()) || restarts {
            (machine.lease, machine.working) = (None, None);
            self.take_lease(number);
        } else if self.one_in(3) {
            let machine = &self.machines[number];
            let renewal = machine.packet(REQUEST, machine.lease.map(|it| it.ip), &[]);
            self.broadcast(number, &renewal);
        }
        let Some(Lease { ip, rack, .. }) = self.machines[number].lease else {
            return Ok(());
        };
        let rack = match self.machines[number].working {
            Some((rack, _)) => rack,
            None => rack ^ usize::from(self.paired && self.one_in(3)),
        };
        let Some(process) = self.racks[rack].process.clone() else {
            return Ok(());
        };
        let at = Visit {
            number,
            rack,
            ip,
            process,
        };
        match self.machines[number].working.take() {
            Some((_, attempt)) => self.finish(&at, attempt).await,
            None => self.boot(&at).await,
        }
    }

    fn take_lease(&mut self, number: usize) {
        let discover = self.machines[number].packet(DISCOVER, None, &[]);
        let offers = self.broadcast(number, &discover);
        if !offers.is_empty() {
            let (rack, ip) = offers[self.rng.random_range(0..offers.len())];
            let server = self.server(number, rack);
            let request = self.machines[number].packet(REQUEST, None, &[(50, ip), (54, server)]);
            self.broadcast(number, &request);
        }
    }

    fn server(&self, number: usize, rack: usize) -> Ipv4Addr {
        address(self.machines[number].subnet, rack as u8 + 1)
    }

    /// Takes an ACK or a NAK, and returns the offers.
    fn broadcast(&mut self, number: usize, packet: &[u8]) -> Vec<(usize, Ipv4Addr)> {
        let mut offers = Vec::new();
        for rack in self.racks_of(number) {
            let Some(process) = self.racks[rack].process.clone() else {
                continue;
            };
            let decision = process.decide_dhcp(self.server(number, rack), packet);
            if self.one_in(150) {
                self.crash_rack(rack);
                continue;
            }
            let outcome = decision.report.outcome.clone();
            self.say(format!("machine {number} at dc{rack}: {}", decision.report));
            process.carry_out_dhcp(decision);
            // An ACK promises the lease, and no fact.
            hooks::witnessed();
            match outcome {
                _ if self.one_in(20) => self.say("that answer is lost".to_owned()),
                Outcome::Offered { ip, .. } => offers.push((rack, ip)),
                Outcome::Acked { ip, expires, .. } => {
                    let until = expires.min(Time::now() + LEASE.0);
                    self.machines[number].lease = Some(Lease { ip, until, rack });
                    self.count("leases");
                }
                Outcome::Nak { .. } => self.machines[number].lease = None,
                _ => {}
            }
        }
        offers
    }

    /// The racks on a machine's subnet.
    pub(crate) fn racks_of(&self, number: usize) -> Vec<usize> {
        match self.paired {
            true => vec![0, 1],
            false => vec![self.machines[number].subnet],
        }
    }

    /// From the loader's script to whatever that starts. An agent may also have
    /// been waiting all along.
    async fn boot(&mut self, at: &Visit) -> Checked {
        let mac = self.machines[at.number].mac;
        if self.one_in(2) {
            let Some(script) = self.request(at.rack, at.process.script(at.ip, mac)).await? else {
                return Ok(());
            };
            let script = script.unwrap_or_default();
            if script.contains("profile=installer") {
                return self.start_installer(at, &script).await;
            }
            if !script.contains("rackd.url=") {
                return Ok(());
            }
        }
        let inventory = self.machines[at.number].inventory();
        let enlist = at.process.enlist(
            at.ip,
            Enlistment {
                mac,
                inventory,
                can: Vec::new(),
            },
        );
        let orders = self.request(at.rack, enlist).await?;
        let told = orders.as_ref().map(|it| it.as_ref().map(|it| &it.message));
        self.say(format!("machine {} enlists: {told:?}", at.number));
        let Some(Ok(Order::Work { grant })) = orders.map(|it| it.map(|it| it.order)) else {
            return Ok(());
        };
        let (id, inventory) = (Id::random(), self.machines[at.number].inventory());
        let attempt = Attempt { mac, grant, id };
        let claim = at.process.claim(
            at.ip,
            Claim {
                attempt,
                inventory,
                can: Vec::new(),
            },
        );
        if let Some(Ok(_)) = self.request(at.rack, claim).await? {
            let shown = (self.book).check_shown(grant, &self.machines[at.number].drive);
            self.write(at, Some(grant), self.last_fact(at))?;
            shown?;
            self.machines[at.number].drive.stamp = Some(id);
            if self.one_in(2) {
                return self.finish(at, attempt).await;
            }
            self.machines[at.number].working = Some((at.rack, attempt));
        }
        Ok(())
    }

    async fn start_installer(&mut self, at: &Visit, script: &str) -> Checked {
        let kernel = script
            .lines()
            .map(str::trim)
            .find(|it| it.starts_with("kernel "));
        let mut words = kernel.unwrap().split(' ');
        let url = words.find_map(|word| word.strip_prefix("http://")).unwrap();
        let grant = at.process.grant_of(self.machines[at.number].mac);
        let attempted = self.last_fact(at);
        let fetch = at.process.fetch(at.ip, &url[url.find('/').unwrap()..]);
        if let Some(Ok(_)) = self.request(at.rack, fetch).await? {
            self.write(at, grant, attempted)?;
            self.machines[at.number].drive.bootable = true;
            self.spend(grant);
        }
        Ok(())
    }

    async fn finish(&mut self, at: &Visit, attempt: Attempt) -> Checked {
        let failure = self.one_in(8).then(|| "the disk failed".to_owned());
        let done = at.process.lets_go_on(at.ip, attempt) && failure.is_none();
        self.machines[at.number].drive.bootable = done;
        let finish = Finish {
            attempt,
            failure,
            warnings: Vec::new(),
            erasures: Vec::new(),
            inventory: self.machines[at.number].inventory(),
        };
        let answer = self
            .request(at.rack, at.process.finish(at.ip, finish))
            .await?;
        self.say(format!("machine {} ends its job; done: {done}", at.number));
        if done && answer.is_some_and(|it| it.is_ok()) {
            self.spend(Some(attempt.grant));
        }
        Ok(())
    }

    fn last_fact(&self, at: &Visit) -> Numbered {
        let mut told = self.book.acknowledged.range((at.rack, 0)..(at.rack + 1, 0));
        told.next_back().copied().unwrap_or((at.rack, 0))
    }

    fn write(&mut self, at: &Visit, grant: Option<Id>, fact: Numbered) -> Checked {
        self.say(format!("machine {} is written under {grant:?}", at.number));
        self.count("writes");
        let drive = &mut self.machines[at.number].drive;
        (drive.content, drive.written_under) = (Some(Id::random()), grant);
        (drive.stamp, drive.bootable) = (None, false);
        self.book.note_write(at.number, grant, fact)
    }

    fn spend(&mut self, grant: Option<Id>) {
        if let Some(grant) = grant.and_then(|grant| self.book.grants.get_mut(&grant)) {
            grant.spent = true;
        }
    }
}

/// A machine, talking to a rack.
struct Visit {
    number: usize,
    rack: usize,
    ip: Ipv4Addr,
    process: SimulatedRack,
}
