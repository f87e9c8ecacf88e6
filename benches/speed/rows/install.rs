//! Putting a mostly empty image on a disk, which is a loop device.

use super::each;
use crate::{
    harness::{ADMIN_IP, Loop, images},
    peers::Server,
    rig::{Rig, bytes_on},
    table::{Line, Table},
};
use rackd_agent::Download;
use rackd_disk::{Device, Draft, Index, Meter};
use rackd_lab::output;
use rackd_model::{Blob, BootPath, DiskImage, Image, Payload};
use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    process::Command,
    time::Instant,
};

const MIB: usize = 1 << 20;
const IMAGE_BYTES: u64 = 10 << 30;
/// The image holds this many runs of data, evenly spread, that compress to half.
const RUNS: u64 = 16;
const RUN_BYTES: usize = 32 * MIB;

/// With the disk in `$1`, and a folder in memory in `$2`.
const QEMU_IMG: &str = "curl -fsSo $2/q $URL/plain && qemu-img convert -nW -t none -O raw $2/q $1";

/// The image `raw` in the peers' folder, and the data in it.
struct Bench {
    rig: Rig,
    runs: Vec<(u64, Vec<u8>)>,
}

fn data(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = images::noise(seed, length);
    bytes.iter_mut().for_each(|byte| *byte &= 0x0f);
    bytes
}

fn url(Blob { sha256, .. }: Blob) -> String {
    let part = "disk-data".parse().unwrap();
    format!("http://{ADMIN_IP}/{}", BootPath::Public { sha256, part })
}

impl Bench {
    fn new() -> Self {
        let rig = Rig::new();
        rig.machines(1);
        fs::create_dir_all(rig.root()).unwrap();
        let place = |number: u64| number * (IMAGE_BYTES / RUNS) + 2 * MIB as u64;
        let runs = (0..RUNS).map(|it| (place(it), data(&it.to_string(), RUN_BYTES)));
        Self {
            rig,
            runs: runs.collect(),
        }
    }

    fn sh(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        output(shell.args(["-ec", line]).current_dir(self.rig.root())).unwrap()
    }

    /// Writes `raw` and its qcow2 `plain`, and waits until the rack has it.
    fn add(&self) -> DiskImage {
        let raw = File::create(self.rig.root().join("raw")).unwrap();
        raw.set_len(IMAGE_BYTES).unwrap();
        for (at, bytes) in &self.runs {
            raw.write_all_at(bytes, *at).unwrap();
        }
        self.sh("printf 'label: dos\\nstart=2048\\n' | sfdisk --quiet raw");
        self.sh("qemu-img convert -O qcow2 raw plain");
        let image: Image = self
            .rig
            .site
            .ctl()
            .json("image add sparse --disk root/plain");
        self.rig.site.rack.wait_until_serving().unwrap();
        self.sh("sync -f .");
        match image.payload {
            Payload::Disk(image) => image,
            _ => panic!("{image:?}"),
        }
    }

    fn blank_disk(&self) -> Loop {
        let line =
            "rm -f disk; sync -f .; truncate -s 10G disk; losetup -f --show --direct-io=on disk";
        Loop(self.sh(line).trim().to_owned())
    }

    /// As the agent does it.
    fn install(&self, image: DiskImage, disk: &Loop) {
        self.rig.drive(|| {
            let (meter, mut index) = (Meter::default(), Vec::new());
            let urls = [image.index, image.data].map(url);
            let mut download = Download::new(&urls[0], image.index.size, &meter);
            download.read_to_end(&mut index).unwrap();
            let data = || Download::new(&urls[1], image.data.size, &meter);
            let draft = Draft::open(Index::decode(&index).unwrap(), data().piecemeal());
            let device = Device::open(&disk.0, &meter).unwrap();
            draft.unwrap().fit(&device).unwrap().write(data()).unwrap();
        });
    }

    fn run(&self, line: &str, disk: &Loop) {
        let memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut bash = self.rig.load.command("bash").unwrap();
        bash.args(["-o", "pipefail", "-c", &format!("{line} && sync $1"), "sh"]);
        bash.arg(&disk.0).arg(memory.path());
        output(bash.env("URL", ADMIN_IP.to_string()).env("no_proxy", "*")).unwrap();
    }

    /// The seconds that `work` takes to put the image on the disk.
    fn time(&self, disk: &Loop, work: impl FnOnce()) -> f64 {
        let started = Instant::now();
        work();
        let seconds = started.elapsed().as_secs_f64();
        let (written, mut found) = (File::open(&disk.0).unwrap(), vec![0; RUN_BYTES]);
        for (at, bytes) in &self.runs {
            written.read_exact_at(&mut found, *at).unwrap();
            assert!(found == *bytes, "wrong bytes at {at}");
        }
        seconds
    }
}

pub fn sparse_image(table: &mut Table) {
    let bench = Bench::new();
    let image = bench.add();
    let [ours, theirs] = table.alternate([Server::Rackd, Server::Nginx], |server| {
        let (_running, disk) = (server.start(&bench.rig), bench.blank_disk());
        bench.time(&disk, || match server {
            Server::Rackd => bench.install(image, &disk),
            _ => bench.run(QEMU_IMG, &disk),
        })
    });
    let line = Line::new("installing 512 MiB in a 10 GiB image: s", ours);
    let line = line.against("`curl` and `qemu-img` of an uncompressed qcow2", theirs);
    table.add(line.at_most(1.0));
}

pub fn on_a_gigabit(table: &mut Table) {
    let bench = Bench::new();
    let image = bench.add();
    bench.rig.limit_to("1gbit");
    let [ours, line_rate] = table.alternate([true, false], |installs| {
        let (disk, started) = (bench.blank_disk(), Instant::now());
        let seconds = match installs {
            true => bench.time(&disk, || bench.install(image, &disk)),
            false => {
                bench.run(&format!("curl -fsSo /dev/null {}", url(image.data)), &disk);
                started.elapsed().as_secs_f64()
            }
        };
        image.data.size as f64 * 8e-6 / seconds
    });
    let line = Line::new("installing over 1 Gbit/s: Mbit/s", ours);
    table.add(line.against("`curl` to nowhere", line_rate).at_least(0.95));
}

/// Each round changes another 5% of the data, in pieces that lie across the frames.
/// The machine has a tenth of a gigabit; with all of it, one core fetches quicker than it compares.
pub fn second_version(table: &mut Table) {
    let mut bench = Bench::new();
    let (first, disk) = (bench.add(), bench.blank_disk());
    bench.install(first, &disk);
    bench.rig.limit_to("100mbit");
    let mut versions = 1..;
    let [shares] = table.alternate([()], |()| {
        let version: usize = versions.next().unwrap();
        for (at, bytes) in &mut bench.runs {
            let new = data(&format!("{at} {version}"), RUN_BYTES / 20);
            bytes[(version * 4_567_891) % (RUN_BYTES - new.len())..][..new.len()]
                .copy_from_slice(&new);
        }
        let sent = |link| bytes_on(&bench.rig.site.rack.host, link);
        let before = ["transit", "admin"].map(sent);
        let image = bench.add();
        bench.time(&disk, || bench.install(image, &disk));
        let after = ["transit", "admin"].map(sent);
        [0, 1].map(|at| (after[at] - before[at]) * 100.0 / image.data.size as f64)
    });
    for (at, way) in ["to its rack", "to a disk that has the last"]
        .iter()
        .enumerate()
    {
        let work = format!("a version that differs by 5%, {way}: % of its bytes");
        table.add(Line::new(work, each(&shares, |it| it[at])).at_most(15.0));
    }
}
