//! Jobs against a scripted rack, and seeds in real file systems on loop devices.

use super::{
    fetch::Download,
    seed::Files,
    volume::{Access, Volume},
    *,
};
use crate::{
    disk::{Partition, Role, Scheme},
    link::agent::Order,
    model::{Arch, Cpu, Erase, Firmware, System},
};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddrV4, TcpListener},
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::mpsc,
};
use tempfile::TempDir;

/// Gives each connection the next answer, as it stands, and passes on the requests.
fn scripted(answers: Vec<String>) -> (SocketAddrV4, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (answer, stream) in answers.into_iter().zip(listener.incoming()) {
            let (mut stream, mut request) = (BufReader::new(stream.unwrap()), String::new());
            while stream.read_line(&mut request).unwrap() > 2 {}
            let mut lengths = request
                .lines()
                .filter_map(|it| it.strip_prefix("content-length: "));
            let length = lengths.next().map_or(0, |it| it.parse().unwrap());
            stream
                .by_ref()
                .take(length)
                .read_to_string(&mut request)
                .unwrap();
            sender.send(request).unwrap();
            stream.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    (address, requests)
}

fn answer(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn machine(disks: Vec<Disk>) -> Inventory {
    Inventory {
        arch: Arch::Amd64,
        firmware: Firmware::Bios,
        secure_boot: false,
        cpu: Cpu::default(),
        memory_bytes: 0,
        disks,
        nics: Vec::new(),
        system: System::default(),
    }
}

#[test]
fn a_broken_download_goes_on_by_range_until_it_is_refused() {
    let cut = |status, body: &str| answer(status, body).replace("lost", "");
    let answers = vec![
        cut(200, "onelost"),
        answer(503, "starting"),
        cut(206, "twolost"),
        answer(403, "aborted"),
    ];
    let (address, requests) = scripted(answers);
    let (url, meter, mut got) = (
        format!("http://{address}/secret"),
        Meter::default(),
        Vec::new(),
    );
    let error = Download::new(&url, 9, &meter)
        .read_to_end(&mut got)
        .unwrap_err();
    assert_eq!(error.to_string(), "the rack answers 403 Forbidden: aborted");
    assert_eq!(got, b"onetwo");
    let range = |it: String| Some(it.split_once("bytes=")?.1[..2].to_owned());
    let ranges: Vec<_> = requests
        .try_iter()
        .map(|it| range(it).unwrap_or_default())
        .collect();
    assert_eq!(ranges, ["", "3-", "3-", "6-"]);
}

/// One attempt, whose job lasts until it is stopped. Gives the requests too.
async fn attempt_with(answers: Vec<String>) -> (Ending, Vec<String>, bool) {
    let (address, requests) = scripted(answers);
    let (mac, grant, id) = (Mac([2, 0, 0, 0, 0, 1]), Id::random(), Id::random());
    let (began, work) = mpsc::channel();
    let act = move |_, meter: &Meter| {
        began.send(()).unwrap();
        loop {
            meter.check()?;
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let (rack, attempt) = (Rack::new(address), Attempt { mac, grant, id });
    let ending = converse(&rack, attempt, || Ok(machine(Vec::new())), act, &mut |_| {}).await;
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.iter().all(|it| it.contains(&id.to_string())));
    (ending.unwrap(), requests, work.try_recv().is_ok())
}

#[tokio::test]
async fn a_refused_claim_starts_no_job() {
    let (ending, requests, worked) = attempt_with(vec![answer(403, "expired")]).await;
    assert!(matches!(ending.answer, Err(Failure::Refused(_))));
    assert_eq!((requests.len(), worked), (1, false));
}

#[tokio::test]
async fn an_outage_is_waited_out_with_one_attempt_and_a_refusal_stops_the_job() {
    let job = answer(200, r#"{"do":"erase","disks":[],"how":"quick"}"#);
    let orders = answer(200, r#"{"rack":"dc0","message":"","order":{"do":"wait"}}"#);
    let (silence, aborted) = (String::new, answer(403, "aborted"));
    let answers = vec![silence(), job, silence(), aborted, answer(503, ""), orders];
    let (ending, requests, worked) = attempt_with(answers).await;
    let paths = requests.iter().map(|it| it.split(' ').nth(1).unwrap());
    let twice = [CLAIM_PATH, PROGRESS_PATH, FINISH_PATH].map(|path| [path; 2]);
    assert_eq!(paths.collect::<Vec<_>>(), twice.concat());
    assert!(worked && requests[5].contains("stopped, as the rack refuses: aborted"));
    assert_eq!(ending.answer.unwrap().order, Order::Wait);
}

/// A loop device over the file `disk`, which holds the files `1`, `2`… that a
/// script made, as partitions.
struct Bench {
    folder: TempDir,
    path: String,
    partitions: Vec<Partition>,
}

fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    let done = command
        .args(["-ec", script])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "it needs root, e2fsprogs, xfsprogs and btrfs-progs: {done:?}"
    );
    String::from_utf8(done.stdout).unwrap().trim().to_owned()
}

/// Makes `root`, the least that passes for a system with cloud-init.
const ROOT: &str = "mkdir -p root/etc/cloud root/usr/lib root/var; touch root/usr/lib/os-release; \
                    ln -s /usr/lib/os-release root/etc/; mkdir empty;";

impl Bench {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), &format!("{ROOT} {script}"));
        let (mut partitions, mut end) = (Vec::new(), 0);
        for number in 1.. {
            let Ok(file) = folder.path().join(number.to_string()).metadata() else {
                break;
            };
            let copy = format!(
                "dd if={number} of=disk bs=1M seek={} conv=sparse",
                end >> 20
            );
            sh(folder.path(), &copy);
            partitions.push(Partition {
                number,
                bytes: end..end + file.len(),
                role: Role::Other,
                scheme: Scheme::Mbr { signature: [1; 4] },
            });
            end += file.len();
        }
        let path = sh(folder.path(), "losetup --find --show disk");
        Self {
            folder,
            path,
            partitions,
        }
    }

    fn place(&self, files: &Files) -> Result<()> {
        let meter = Meter::default();
        let device = Device::open(&self.path, &meter)?;
        files.place(&Volume::open_all(&device, &self.partitions)?)
    }

    /// The mode and content of a file in a partition.
    fn read(&self, number: usize, options: &str, path: &str) -> (u32, String) {
        let meter = Meter::default();
        let device = Device::open(&self.path, &meter).unwrap();
        let volumes = Volume::open_all(&device, &self.partitions[number - 1..number]).unwrap();
        let tree = volumes[0].mount(Access::Read, options).unwrap();
        let mode = tree
            .file(path)
            .unwrap()
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        (mode & 0o777, tree.text(path).unwrap())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let mut detach = Command::new("losetup");
        detach.args(["--detach", &self.path]).status().ok();
    }
}

const USER_DATA: &str = "/var/lib/cloud/seed/nocloud/user-data";

fn nocloud() -> Files {
    Files::CloudInit(vec![("user-data", b"mine".to_vec())])
}

fn private() -> (u32, String) {
    (0o600, "mine".to_owned())
}

#[test]
fn the_seed_goes_into_the_root_whatever_its_place_and_kind() {
    let xfs = "truncate -s 300M 2; mkfs.xfs -q 2; \
               unshare -m sh -ec 'mount 2 empty; cp -a root/. empty; umount empty'";
    let btrfs = "truncate -s 120M 2; mkfs.btrfs -q --rootdir root 2";
    for root in ["mke2fs -q -t ext4 -d root 2 8M", xfs, btrfs] {
        let bench = Bench::new(&format!("mke2fs -q -t ext4 1 16M; {root}"));
        bench.place(&nocloud()).unwrap();
        assert_eq!(bench.read(2, "", USER_DATA), private());
        let (_, pin) = bench.read(2, "", "/etc/cloud/cloud.cfg.d/zz-rackd.cfg");
        assert!(pin.contains("datasource_list: [ NoCloud, None ]"));
        sh(bench.folder.path(), "cmp -n 16M 1 disk");
    }
}

#[test]
fn the_seed_follows_fstab_into_a_subvolume_or_partition() {
    let bench = Bench::new(
        "u=11111111-2222-4333-8444-555555555555; truncate -s 120M 1; mkfs.btrfs -q -U $u 1; \
         echo \"UUID=$u /var btrfs compress=zstd,subvol=var 0 0\" >root/etc/fstab; \
         unshare -m sh -ec 'mount 1 empty; cd empty; for s in home root var; \
         do btrfs subvolume create $s; done; cp -a ../root/. root; cd ..; umount empty'",
    );
    bench.place(&nocloud()).unwrap();
    assert_eq!(bench.read(1, "subvolid=5", USER_DATA), private());

    let bench = Bench::new(
        "printf '#LABEL=x /var/lib ext4\\nLABEL=x /va ext4\\nPARTUUID=01010101-02 /var/ ext4\\n' \
         >root/etc/fstab; mke2fs -q -d root 1 8M; mke2fs -q 2 8M",
    );
    bench.place(&nocloud()).unwrap();
    assert_eq!(bench.read(2, "", &USER_DATA[4..]), private());
}

#[test]
fn links_in_an_image_never_lead_out_of_it() {
    let outside = tempfile::tempdir().unwrap();
    let there = outside.path().display();
    for link in [there.to_string(), format!("../../../../../..{there}")] {
        let bench = Bench::new(&format!(
            "mkdir -p root{there}/cloud/seed/nocloud; ln -s {link} root/var/lib; \
             ln -s {there}/file root{there}/cloud/seed/nocloud/user-data; mke2fs -q -d root 1 8M"
        ));
        bench.place(&nocloud()).unwrap();
        assert_eq!(bench.read(1, "", USER_DATA), private());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}

#[test]
fn ignition_gets_its_config_where_each_system_reads_it() {
    for (label, path) in [("boot", "/ignition/config.ign"), ("OEM", "/config.ign")] {
        let bench = Bench::new(&format!(
            "mke2fs -q -d root 1 8M; mke2fs -q -L {label} 2 4M"
        ));
        bench.place(&Files::Ignition(b"mine".to_vec())).unwrap();
        assert_eq!(bench.read(2, "", path), private());
    }
}

#[test]
fn an_image_with_no_place_for_the_seed_is_an_error() {
    let lvm = "echo '/dev/vg/var /var xfs' >root/etc/fstab";
    for (change, files, words) in [
        ("rm -r root/etc", nocloud(), "no root file system"),
        ("rmdir root/etc/cloud", nocloud(), "has no cloud-init"),
        (lvm, nocloud(), "on /dev/vg/var"),
        (":", Files::Ignition(Vec::new()), "labelled boot or OEM"),
    ] {
        let bench = Bench::new(&format!("{change}; mke2fs -q -d root 1 8M"));
        let error = bench.place(&files).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn no_disk_of_a_job_is_written_if_one_is_not_as_claimed() {
    let benches = ["a", "b"].map(|text| Bench::new(&format!("yes {text} | head -c 4M >1")));
    let disks = benches.each_ref().map(|bench| Disk {
        path: bench.path.clone(),
        serial: Some(bench.path.clone()),
        size_bytes: 4 << 20,
        fingerprint: disk::glance(&fs::File::open(&bench.path).unwrap(), 4 << 20).1,
        ..Disk::default()
    });
    let erase = |claimed: &[Disk; 2], found: &[Disk; 2]| {
        let (disks, how) = (claimed.to_vec(), Erase::Full);
        let look = || Ok(machine(found.to_vec()));
        carry_out(Job::Erase { disks, how }, look, &Meter::default())
    };
    let (mut swapped, mut rewritten) = (disks.clone(), disks.clone());
    swapped[1].serial = Some("other".to_owned());
    rewritten[1].fingerprint = disks[0].fingerprint;
    for (claimed, found) in [(&disks, &swapped), (&rewritten, &rewritten)] {
        let error = erase(claimed, found).unwrap_err().to_string();
        assert!(error.contains("has changed"), "{error}");
        for bench in &benches {
            sh(bench.folder.path(), "cmp 1 disk");
        }
    }
    erase(&disks, &disks).unwrap();
    for bench in &benches {
        sh(bench.folder.path(), "cmp -n 4M /dev/zero disk");
    }
}
