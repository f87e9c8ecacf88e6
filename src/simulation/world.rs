//! A region, two racks and their machines, and the faults that befall them.

use super::{
    bugs::Bug,
    checks::{Book, Check, Checked, Numbered},
    hooks,
    link::{Connection, Message},
    machines::Machine,
};
use futures_util::FutureExt;
use rackd_model::{
    Arch, Blob, BootMode, DhcpMode, DiskImage, Image, ImageChoice, Name, Payload, Profile, Site,
    Span, Subnet,
};
use rackd_rack::SimulatedRack;
use rackd_region::{AtRegion, SimulatedRegion};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    pin::pin,
};
use tempfile::TempDir;

pub(crate) const RACKS: [&str; 2] = ["dc0", "dc1"];
pub(crate) const PROFILES: [&str; 3] = ["disk", "installer", "live"];
pub(crate) const LEASE: Span = Span::seconds(600);
/// Few, so that operators at both ends often mean the same one.
pub(crate) const MACHINES: usize = 4;
/// The content of every file.
pub(crate) const FILE: &[u8] = b"file";

pub(crate) struct World {
    pub rng: StdRng,
    pub bug: Option<Bug>,
    pub region: Option<SimulatedRegion>,
    pub site: Site,
    /// With the machine that it was meant for.
    pub last_command: Option<(usize, AtRegion)>,
    pub racks: Vec<Rack>,
    pub machines: Vec<Machine>,
    /// Both racks are on the first subnet, and there is no other.
    pub paired: bool,
    pub peers_cut: bool,
    /// On their way, in no order.
    pub network: Vec<Message>,
    pub book: Book,
    pub schedule: Vec<String>,
    pub counts: BTreeMap<&'static str, u64>,
    /// The facts that the backup holds, if there is one.
    backup: Option<BTreeSet<Numbered>>,
    folder: TempDir,
}

pub(crate) struct Rack {
    pub name: Name,
    pub process: Option<SimulatedRack>,
    pub cut: bool,
    pub connection: Option<Connection>,
}

pub(crate) fn address(subnet: usize, host: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 19, subnet as u8, host)
}

/// In memory where there is room, since each commit waits for the disk.
pub(crate) fn scratch() -> TempDir {
    let folder = tempfile::tempdir_in("/dev/shm");
    folder.or_else(|_| tempfile::tempdir()).unwrap()
}

pub(crate) fn site_and_images() -> (Site, Vec<Image>) {
    let mut site = Site::default();
    for (number, name) in RACKS.into_iter().map(Name::fixed).enumerate() {
        let cidr = format!("{}/24", address(number, 0)).parse().unwrap();
        let pool = format!("{}-{}", address(number, 10), address(number, 15));
        let subnet = Subnet {
            pool: pool.parse().ok(),
            lease: LEASE,
            ..Subnet::new(vec![name.clone()], cidr, DhcpMode::Serve)
        };
        site.subnets.insert(name, subnet);
    }
    let boots = [None, Some(BootMode::Once), Some(BootMode::Always)];
    for (name, boot) in PROFILES.into_iter().map(Name::fixed).zip(boots) {
        let profile = Profile {
            boot,
            cmdline: boot.map_or(String::new(), |_| format!("profile={name}")),
            ..Profile::new(ImageChoice::One(name.clone()))
        };
        site.profiles.insert(name, profile);
    }
    let file = Blob::of(FILE);
    let image = |name| Image {
        name: Name::fixed(name),
        arch: Some(Arch::Amd64),
        secret: false,
        payload: match name {
            "disk" => Payload::Disk(DiskImage {
                index: file,
                data: file,
                size_bytes: 1 << 20,
            }),
            _ => Payload::Kernel {
                kernel: file,
                initrds: vec![file],
            },
        },
        files: BTreeMap::new(),
        contents: None,
    };
    let images = PROFILES.into_iter().chain(["enlist"]).map(image).collect();
    (site, images)
}

impl World {
    pub(crate) fn new(seed: u64, bug: Option<Bug>) -> Self {
        let folder = scratch();
        let region = SimulatedRegion::open(&folder.path().join("region"));
        let (mut site, images) = site_and_images();
        let paired = seed % 3 == 2;
        let mut machines: Vec<_> = (0..MACHINES).map(Machine::new).collect();
        if paired {
            site.subnets.pop_last();
            let shared = site.subnets.values_mut().next().unwrap();
            shared.racks = RACKS.map(Name::fixed).into();
            machines.iter_mut().for_each(|machine| machine.subnet = 0);
        }
        region.furnish(site.clone(), images, FILE);
        let rack = |name| Rack {
            name: Name::fixed(name),
            process: None,
            cut: false,
            connection: None,
        };
        Self {
            rng: StdRng::seed_from_u64(seed),
            bug,
            region: Some(region),
            site,
            last_command: None,
            racks: RACKS.map(rack).into(),
            machines,
            paired,
            peers_cut: false,
            network: Vec::new(),
            book: Book::default(),
            schedule: Vec::new(),
            counts: BTreeMap::new(),
            backup: None,
            folder,
        }
    }

    pub(crate) async fn play(&mut self, moves: usize) -> Checked {
        self.mend_all().await?;
        if self.paired {
            for rack in [0, 1, 0] {
                self.meet(rack).await;
            }
            self.run_peers().await;
        }
        let mut machine = 0;
        for _ in 0..moves {
            hooks::advance(self.rng.random_range(1..2000));
            self.count("moves");
            let running = self.racks.iter().filter_map(|it| it.process.as_ref());
            running.for_each(SimulatedRack::tick);
            // Staying with one machine for a while makes for long stories about it.
            if self.one_in(8) {
                machine = self.rng.random_range(0..MACHINES);
            }
            let racks = self.racks_of(machine);
            let rack = racks[self.rng.random_range(0..racks.len())];
            if self.one_in(3) {
                self.restart_what_is_down().await;
            }
            match self.rng.random_range(0..100) {
                0..33 => {
                    let spent = self.book.spent();
                    self.run_machine(machine).await?;
                    // The worst moment, which chance alone hardly ever finds.
                    if self.book.spent() > spent && self.one_in(4) {
                        self.wipe(rack);
                    }
                }
                33..48 => self.command_at_rack(machine).await?,
                48..66 => self.command_at_region(machine)?,
                66..70 => self.slip(machine)?,
                70..72 => self.move_hardware(machine),
                72..92 => self.run_link(rack).await?,
                _ => self.fault(rack).await,
            }
            if self.paired && self.one_in(5) {
                self.run_peers().await;
            }
            self.check_addresses()?;
        }
        self.mend_all().await?;
        let conflicts = self.region().count_events("node.conflict");
        (0..conflicts).for_each(|_| self.count("conflicts"));
        self.check_end()
    }

    pub(crate) fn one_in(&mut self, chances: u32) -> bool {
        self.rng.random_ratio(1, chances)
    }

    pub(crate) fn say(&mut self, line: String) {
        self.schedule.push(line);
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub(crate) fn region(&self) -> &SimulatedRegion {
        self.region.as_ref().unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    async fn fault(&mut self, rack: usize) {
        match self.rng.random_range(0..20) {
            0..3 if self.paired => {
                self.peers_cut ^= true;
                self.say(format!(
                    "the racks are cut off from each other: {}",
                    self.peers_cut
                ));
            }
            0..7 => {
                self.racks[rack].cut ^= true;
                self.say(format!("dc{rack}'s link is cut: {}", self.racks[rack].cut));
                self.count("cuts and mends");
            }
            7..10 => {
                self.crash_rack(rack);
                if !self.one_in(3) {
                    self.start_rack(rack).await;
                }
            }
            10 => self.crash_region(),
            11 => self.wipe(rack),
            12..14 => self.back_up_or_restore(),
            _ => {
                // Now and then, long enough for a grant to expire.
                let most = if self.one_in(10) { 150_000 } else { 500 };
                let seconds = self.rng.random_range(1..most);
                hooks::advance(seconds * 1000);
                self.say(format!("{seconds} s pass"));
            }
        }
    }

    pub(crate) fn crash_rack(&mut self, rack: usize) {
        self.say(format!("dc{rack} crashes"));
        self.count("rack crashes");
        self.racks[rack].process = None;
        self.hang_up(rack);
    }

    fn crash_region(&mut self) {
        self.say("the region crashes".to_owned());
        self.count("region crashes");
        self.region = None;
        self.drop_requests();
    }

    /// Its new certificate shuts out whatever the old rack had on its way.
    fn wipe(&mut self, rack: usize) {
        self.crash_rack(rack);
        self.say(format!("dc{rack} loses its disk"));
        self.count("wipes");
        drop(fs::remove_dir_all(self.path(RACKS[rack])));
        self.network.retain(|message| message.rack != rack);
        let Book {
            acknowledged,
            applied,
            writes,
            ..
        } = &mut self.book;
        acknowledged.retain(|fact| fact.0 != rack || applied.contains(fact));
        for write in writes.iter_mut().filter(|write| write.fact.0 == rack) {
            write.forgotten |= !applied.contains(&write.fact);
        }
    }

    fn back_up_or_restore(&mut self) {
        let (region, copy) = (self.path("region"), self.path("backup"));
        let archive = self.path("archive");
        if let Some(region) = self.region.as_ref().filter(|_| self.backup.is_none()) {
            region.back_up(&archive);
        } else if self.backup.is_none() {
            return;
        }
        self.crash_region();
        match self.backup.take() {
            None => {
                self.say("the region is backed up, and copied".to_owned());
                copy_files(&region, &copy);
                self.backup = Some(self.book.applied.clone());
            }
            Some(applied) => {
                let copied = self.one_in(2);
                self.say(format!("the region is restored; from its copy: {copied}"));
                self.count("restores");
                if copied {
                    copy_files(&copy, &region);
                } else {
                    files(&region).for_each(|it| fs::remove_file(it).unwrap());
                    SimulatedRegion::restore(&region, &archive);
                }
                let later = std::mem::replace(&mut self.book.applied, applied);
                self.book.disowned.extend(later);
                for write in &mut self.book.writes {
                    write.forgotten |= self.book.disowned.contains(&write.fact);
                }
                self.book
                    .grants
                    .values_mut()
                    .for_each(|it| it.withdrawn = None);
            }
        }
        self.region = Some(SimulatedRegion::open(&region));
    }

    async fn start_rack(&mut self, rack: usize) {
        if self.racks[rack].process.is_none() {
            self.say(format!("dc{rack} starts"));
            let (folder, name) = (self.path(RACKS[rack]), &self.racks[rack].name);
            self.plant_on_disk(&folder);
            self.racks[rack].process = Some(SimulatedRack::open(&folder, name, FILE).await);
        }
    }

    async fn restart_what_is_down(&mut self) {
        if self.region.is_none() {
            self.say("the region starts".to_owned());
            self.region = Some(SimulatedRegion::open(&self.path("region")));
        }
        for rack in 0..RACKS.len() {
            self.start_rack(rack).await;
        }
    }

    async fn mend_all(&mut self) -> Checked {
        self.say("everything is mended".to_owned());
        self.restart_what_is_down().await;
        for rack in 0..RACKS.len() {
            self.racks[rack].cut = false;
            self.hang_up(rack);
        }
        // A few rounds carry any outbox of this size, and the answers to it.
        for _ in 0..10 {
            let mut moved = false;
            for rack in 0..RACKS.len() {
                moved |= self.exchange(rack).await?;
            }
            if !moved {
                return Ok(());
            }
        }
        Check::Agreement.fail("the link never goes quiet".to_owned())
    }

    /// Runs a request to a rack until it is answered. While it waits for the
    /// disk, the link may deliver something, or the rack may crash.
    pub(crate) async fn request<T>(
        &mut self,
        rack: usize,
        request: impl Future<Output = T>,
    ) -> Checked<Option<T>> {
        let (mut request, mut recorded) = (pin!(request), Vec::new());
        loop {
            let answer = request.as_mut().now_or_never();
            recorded.extend(hooks::witnessed());
            if answer.is_some() {
                let told = recorded.into_iter();
                self.book.acknowledged.extend(told.map(|fact| (rack, fact)));
                return Ok(answer);
            }
            if self.one_in(6) {
                self.deliver_one(rack).await?;
            }
            if self.one_in(50) {
                // Half of these lose only the answer.
                if self.one_in(2) {
                    self.flush(rack).await;
                }
                self.crash_rack(rack);
                return Ok(None);
            }
            self.flush(rack).await;
        }
    }

    pub(crate) async fn flush(&mut self, rack: usize) {
        if let Some(process) = &self.racks[rack].process {
            process.flush().await;
        }
    }
}

/// The files of a folder in place of another's, but not its folders.
fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    files(to).for_each(|it| fs::remove_file(it).unwrap());
    for file in files(from) {
        fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
    }
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    Vec::from_iter(paths.filter(|path| path.is_file())).into_iter()
}
