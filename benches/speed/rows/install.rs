//! Putting a mostly empty image on a disk, which is a loop device.

use crate::{
    harness::{ADMIN_IP, Loop, images},
    peers::Server,
    rig::Rig,
    table::{Line, Table},
};
use rackd_agent::Download;
use rackd_disk::{Device, Draft, Index, Meter};
use rackd_lab::output;
use rackd_model::{Blob, BootPath, Image, Payload};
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

#[derive(Clone, Copy)]
enum Way {
    Agent,
    /// A shell line, with the disk in `$1` and a folder in memory in `$2`.
    Shell(&'static str),
}

const WAYS: [(&str, Way); 4] = [
    ("", Way::Agent),
    (
        "`curl` to `dd`",
        Way::Shell("curl -fsS $URL/raw | dd of=$1 bs=4M iflag=fullblock oflag=direct conv=fsync"),
    ),
    (
        "`curl`, then `qemu-img convert` of a compressed qcow2",
        Way::Shell("curl -fsSo $2/q $URL/zlib && qemu-img convert -nW -t none -O raw $2/q $1"),
    ),
    (
        "the same, uncompressed",
        Way::Shell("curl -fsSo $2/q $URL/plain && qemu-img convert -nW -t none -O raw $2/q $1"),
    ),
];

pub fn sparse_image(table: &mut Table) {
    let rig = Rig::new();
    rig.machines(1);
    let root = rig.root();
    fs::create_dir_all(&root).unwrap();
    let sh =
        |line: &str| output(Command::new("sh").args(["-ec", line]).current_dir(&root)).unwrap();
    let raw = File::create(root.join("raw")).unwrap();
    raw.set_len(IMAGE_BYTES).unwrap();
    let run = |number: u64| {
        let mut bytes = images::noise(&number.to_string(), RUN_BYTES);
        bytes.iter_mut().for_each(|byte| *byte &= 0x0f);
        (number * (IMAGE_BYTES / RUNS) + 2 * MIB as u64, bytes)
    };
    let runs: Vec<_> = (0..RUNS).map(run).collect();
    runs.iter()
        .for_each(|(at, bytes)| raw.write_all_at(bytes, *at).unwrap());
    sh("printf 'label: dos\\nstart=2048\\n' | sfdisk --quiet raw");
    sh("qemu-img convert -c -O qcow2 raw zlib; qemu-img convert -O qcow2 raw plain; sync -f .");
    let image: Image = rig.site.ctl().json("image add sparse --disk root/plain");
    let Payload::Disk(image) = image.payload else {
        panic!("{image:?}")
    };
    let url = |Blob { sha256, .. }, part: &str| {
        let part = part.parse().unwrap();
        format!("http://{ADMIN_IP}/{}", BootPath::Public { sha256, part })
    };

    let [ours, others @ ..] = table.alternate(WAYS, |(_, way)| {
        let disk = Loop(
            sh("truncate -s 10G disk; losetup --find --show --direct-io=on disk")
                .trim()
                .to_owned(),
        );
        let memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let _running = match way {
            Way::Agent => Server::Rackd.start(&rig),
            Way::Shell(_) => Server::Nginx.start(&rig),
        };
        let started = Instant::now();
        match way {
            Way::Agent => rig.drive(|| {
                let (meter, mut index) = (Meter::default(), Vec::new());
                let urls = [url(image.index, "index"), url(image.data, "data")];
                Download::new(&urls[0], image.index.size, &meter)
                    .read_to_end(&mut index)
                    .unwrap();
                let data = || Download::new(&urls[1], image.data.size, &meter);
                let draft = Draft::open(Index::decode(&index).unwrap(), data().piecemeal());
                let device = Device::open(&disk.0, &meter).unwrap();
                draft.unwrap().fit(&device).unwrap().write(data()).unwrap();
            }),
            Way::Shell(line) => {
                let mut command = rig.load.command("bash").unwrap();
                command.args([
                    "-o",
                    "pipefail",
                    "-c",
                    &format!("{line} && sync $1"),
                    "sh",
                    &disk.0,
                ]);
                command
                    .arg(memory.path())
                    .env("URL", ADMIN_IP.to_string())
                    .env("no_proxy", "*");
                output(&mut command).unwrap();
            }
        }
        let seconds = started.elapsed().as_secs_f64();
        let (written, mut found) = (File::open(&disk.0).unwrap(), vec![0; RUN_BYTES]);
        for (at, bytes) in &runs {
            written.read_exact_at(&mut found, *at).unwrap();
            assert!(found == *bytes, "wrong bytes at {at}");
        }
        drop((written, disk));
        sh("rm disk; sync -f .");
        seconds
    });
    for ((name, _), theirs) in WAYS[1..].iter().zip(others) {
        let line = Line::new("installing 512 MiB in a 10 GiB image: s", ours.clone());
        table.add(line.against(name, theirs).at_most(1.0));
    }
}
