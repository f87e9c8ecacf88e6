//! Whole jobs, with real file systems and a loop device that holds old data.

use super::{super::*, machine};
use rackd_disk::Input;
use rackd_model::{Blob, DiskImage, Erase, Firmware};
use rackd_protocol::link::agent::{Install, Seed};
use std::{
    cell::Cell,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
};
use tempfile::TempDir;

/// `root` is the least that passes for a system with cloud-init. `inside FILE
/// OPTIONS SCRIPT` runs in a file system.
const PRELUDE: &str = r#"
mkdir -p root/etc/cloud root/usr/lib root/var empty; touch root/usr/lib/os-release
ln -sf /usr/lib/os-release root/etc/
inside() { unshare -m sh -ec "mount -o loop,$2 $1 empty; (cd empty; $3); umount empty"; }
xfs() { truncate -s 300M $1; mkfs.xfs -q $1; inside $1 rw "cp -a ../$2/. ."; }
"#;

/// Makes `image`, whose partitions are the files `1`, `2`…, and `disk`.
const ASSEMBLE: &str = r#"
at=1 table='label: dos\nlabel-id: 0x01010101\n'
for part in [1-4]; do
    dd if=$part of=image bs=1M seek=$at conv=sparse status=none
    size=$(($(stat -c %s $part) >> 20))
    table="${table}start=${at}MiB, size=${size}MiB, type=${type:-83}\n" at=$((at + size))
done
printf "$table" | sfdisk -q image
printf code | dd of=image conv=notrunc status=none
yes "old $PWD" | head -c 4M >old; truncate -s $((at + 4))M old; cp old disk
losetup --find --show disk
"#;

struct Bench {
    folder: TempDir,
    path: String,
    /// How much of the image's data the last installation fetched.
    fetched_bytes: Cell<usize>,
    cmdline: Vec<String>,
}

impl Bench {
    fn new(script: &str) -> Self {
        let mut bench = Self {
            folder: tempfile::tempdir().unwrap(),
            path: String::new(),
            fetched_bytes: Cell::new(0),
            cmdline: Vec::new(),
        };
        bench.path = bench.sh(&format!("{{ {script}\n}} >&2{ASSEMBLE}"));
        bench
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{PRELUDE}{script}")]);
        let done = shell.current_dir(&self.folder).output().unwrap();
        let needs = "root, fdisk, lvm2, e2fsprogs, xfsprogs and btrfs-progs";
        assert!(
            done.status.success(),
            "{script}: {done:?} (it needs {needs})"
        );
        String::from_utf8(done.stdout).unwrap().trim().to_owned()
    }

    fn disk(&self) -> Disk {
        let size_bytes = self.folder.path().join("old").metadata().unwrap().len();
        Disk {
            path: self.path.clone(),
            serial: Some(self.path.clone()),
            size_bytes,
            fingerprint: disk::glance(&File::open(&self.path).unwrap(), size_bytes).1,
            ..Disk::default()
        }
    }

    fn install(&self, seed: fn(String) -> Seed, firmware: Firmware) -> Result<Done> {
        let input = Input {
            stream: Box::new(File::open(self.folder.path().join("image"))?),
            file: None,
            scratch: self.folder.path(),
        };
        let mut data = Vec::new();
        let index = disk::convert(input, &mut data)?;
        let (size_bytes, index) = (index.size_bytes, index.encode());
        let image = DiskImage {
            index: Blob::of(&index),
            data: Blob::of(&data),
            size_bytes,
        };
        let (url, sent) = serve(index, data);
        let install = Install {
            steps: None,
            disk: self.disk(),
            image,
            index_url: format!("{url}index"),
            data_url: format!("{url}data"),
            seed: Some(seed(url)),
            kexec: false,
            label: "test".to_owned(),
            cmdline: self.cmdline.clone(),
        };
        let found = Inventory {
            firmware,
            ..machine(vec![self.disk()])
        };
        let job = Job::Install(Box::new(install));
        let done = carry_out(job, Id::random(), || Ok(found.clone()), &Meter::default());
        self.fetched_bytes.set(sent.try_iter().sum());
        done
    }

    /// Checks a file in the file system that starts at this MiB of the disk.
    #[track_caller]
    fn assert_seeded(&self, start: u32, options: &str, path: &str) {
        let show = format!("stat -c %a .{path}; cat .{path}");
        let said = self.sh(&format!(
            "inside {} ro,offset={start}M,{options} '{show}'",
            self.path
        ));
        assert_eq!(said, "600\nmine");
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let mut detach = Command::new("losetup");
        detach.args(["--detach", &self.path]).status().ok();
    }
}

/// Every other file holds `mine`. It tells how much of the data it sends.
fn serve(index: Vec<u8>, data: Vec<u8>) -> (String, std::sync::mpsc::Receiver<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, sent) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, mut request) = (BufReader::new(stream.unwrap()), String::new());
            while stream.read_line(&mut request).unwrap() > 2 {}
            let file = match request.split(' ').nth(1) {
                Some("/index") => &index[..],
                Some("/data") => &data,
                _ => b"mine",
            };
            let range = request.split_once("bytes=");
            let range = range.and_then(|(_, it)| it.lines().next()?.split_once('-'));
            let (status, body) = range.map_or((200, file), |(first, last)| {
                let last = last.parse().unwrap_or(file.len() - 1);
                (206, &file[first.parse().unwrap()..=last])
            });
            sender.send(range.map_or(0, |_| body.len())).ok();
            let head = format!(
                "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            stream
                .get_mut()
                .write_all(&[head.as_bytes(), body].concat())
                .ok();
        }
    });
    (url, sent)
}

const USER_DATA: &str = "/var/lib/cloud/seed/nocloud/user-data";
const NOCLOUD: fn(String) -> Seed = |url| Seed::CloudInit { url };
const IGNITION: fn(String) -> Seed = |url| Seed::Ignition { url };

fn installed(script: &str, seed: fn(String) -> Seed) -> Bench {
    let bench = Bench::new(script);
    bench.install(seed, Firmware::Bios).unwrap();
    bench
}

#[test]
fn the_seed_goes_into_the_root_whatever_its_place_and_kind() {
    for (root, check) in [
        ("mke2fs -q -t ext4 -d root 2 8M", "e2fsck -fn"),
        // It fails on a log that was left to be replayed.
        ("xfs 2 root", "xfs_repair -n"),
        (
            "truncate -s 120M 2; mkfs.btrfs -q --rootdir root 2",
            "btrfs check",
        ),
    ] {
        let bench = installed(&format!("mke2fs -q -t ext4 1 16M; {root}"), NOCLOUD);
        bench.sh(&format!(
            "dd if=disk of=written bs=1M skip=17 conv=sparse; {check} written; cmp -n 16M -i 1M image disk"
        ));
        bench.assert_seeded(17, "", USER_DATA);
        let pin = bench.sh("inside written ro 'cat etc/cloud/cloud.cfg.d/zz-rackd.cfg'");
        assert!(pin.contains("datasource_list: [ NoCloud, None ]"));
    }
}

#[test]
fn the_trial_fetches_little_of_the_image() {
    let script =
        "head -c 48M /dev/urandom >root/usr/large; mke2fs -q -t ext4 -b 4096 -d root 1 80M";
    let extra = installed(script, NOCLOUD).fetched_bytes.get() - (48 << 20);
    assert!(extra < 5 << 20, "{extra}");
}

#[test]
fn the_seed_follows_fstab_into_a_subvolume_or_partition() {
    let subvolumes = "u=11111111-2222-4333-8444-555555555555; truncate -s 120M 1; mkfs.btrfs -q -U $u 1
         echo \"UUID=$u /var btrfs compress=zstd,subvol=var 0 0\" >root/etc/fstab
         inside 1 rw 'for s in home root var; do btrfs subvolume create $s; done; cp -a ../root/. root'";
    installed(subvolumes, NOCLOUD).assert_seeded(1, "subvolid=5", USER_DATA);

    let partitions = "printf '#LABEL=x /var/lib ext4\\nLABEL=x /va ext4\\nPARTUUID=01010101-02 /var/ ext4\\n' \
         >root/etc/fstab; mke2fs -q -d root 1 8M; mke2fs -q 2 8M";
    installed(partitions, NOCLOUD).assert_seeded(9, "", &USER_DATA[4..]);
}

/// Makes a volume group on the partitions `1` and `2`, and runs `commands` on it.
/// Extent 0 of each is its second MiB.
fn with_group(commands: &str) -> String {
    format!(
        "(truncate -s 32M 1 2; a=$(losetup --find --show 1) b=$(losetup --find --show 2)
         trap 'losetup --detach $a $b' EXIT
         run() {{ LVM_SYSTEM_DIR=$PWD lvm \"$@\" --devices $a,$b --driverloaded n --nolocking; }}
         run vgcreate -s 1M my-vg $a $b; {commands});"
    )
}

#[test]
fn the_seed_goes_into_logical_volumes_wherever_their_extents_lie() {
    let group = with_group(
        "run lvcreate -an -Zn -l 1 -n root my-vg $b:4; run lvextend -l +7 my-vg/root $a:0-6
         run lvcreate -an -Zn -l 8 -n var my-vg $b:10-17",
    );
    let script = format!(
        "{group} echo '/dev/mapper/my--vg-var /var ext4' >root/etc/fstab; rm root/usr/lib/os-release
         mke2fs -q -t ext4 -d root fs 8M; mke2fs -q -t ext4 var 8M
         put() {{ dd bs=1M conv=notrunc \"$@\"; }}
         put if=fs of=2 seek=5 count=1; put if=fs of=1 skip=1 seek=1; put if=var of=2 seek=11"
    );
    let bench = installed(&script, NOCLOUD);
    bench.assert_seeded(33 + 11, "", &USER_DATA[4..]);
    bench.sh(
        "(dd if=disk bs=1M skip=38 count=1; dd if=disk bs=1M skip=2 count=7) >fs; e2fsck -fn fs
         inside fs ro 'grep NoCloud etc/cloud/cloud.cfg.d/zz-rackd.cfg'",
    );
}

#[test]
fn links_in_an_image_never_lead_out_of_it() {
    let outside = tempfile::tempdir().unwrap();
    let there = outside.path().display();
    for link in [there.to_string(), format!("../../../../../..{there}")] {
        let script = format!(
            "mkdir -p root{there}/cloud/seed/nocloud; ln -s {link} root/var/lib
             ln -s {there}/file root{there}/cloud/seed/nocloud/user-data; mke2fs -q -d root 1 8M"
        );
        let path = format!("{there}/cloud/seed/nocloud/user-data");
        installed(&script, NOCLOUD).assert_seeded(1, "", &path);
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}

#[test]
fn ignition_gets_its_config_where_each_system_reads_it() {
    for (label, path) in [("boot", "/ignition/config.ign"), ("OEM", "/config.ign")] {
        let script = format!("mke2fs -q -d root 1 8M; mke2fs -q -L {label} 2 4M");
        installed(&script, IGNITION).assert_seeded(9, "", path);
    }
}

#[test]
fn kernel_arguments_reach_a_menu_on_any_volume_or_nothing_is_written() {
    let with_menu = |menu: &str| {
        let mut bench = Bench::new(&format!(
            "mkdir -p boot/grub; echo '{menu}' >boot/grub/grub.cfg; touch root/etc/debian_version
             mke2fs -q -d root 1 8M; mke2fs -q -d boot 2 4M"
        ));
        bench.cmdline = vec!["a=1".to_owned(), "b".to_owned()];
        let result = bench.install(NOCLOUD, Firmware::Bios);
        (bench, result)
    };
    let (bench, result) = with_menu("linux /k ro");
    result.unwrap();
    let read = |at, path| {
        bench.sh(&format!(
            "inside {} ro,offset={at}M 'cat {path}'",
            bench.path
        ))
    };
    assert_eq!(read(9, "grub/grub.cfg"), "linux /k ro a=1 b");
    assert!(read(1, "etc/default/grub.d/zz-rackd.cfg").ends_with("_DEFAULT a=1 b\""));

    let (bench, result) = with_menu("chainloader +1");
    assert!(
        result
            .unwrap_err()
            .to_string()
            .contains("cmdline cannot be set")
    );
    bench.sh("cmp old disk");
}

#[test]
fn an_unfit_image_is_refused_with_the_old_disk_as_it_was() {
    let refused = |script: &str, seed, firmware, words: &str| {
        let bench = Bench::new(script);
        let error = bench.install(seed, firmware).unwrap_err().to_string();
        let told = error.contains(words) && error.ends_with(". Nothing was written");
        assert!(told, "{words}: {error}");
        bench.sh("cmp old disk");
    };
    let ext4 = "mke2fs -q -t ext4 -d root 1 8M";
    let striped = with_group("run lvcreate -an -Zn -l 8 -i 2 -n root my-vg");
    for (script, words) in [
        (format!("rm -r root/etc; {ext4}"), "no root file system"),
        (format!("rmdir root/etc/cloud; {ext4}"), "has no cloud-init"),
        (
            format!("touch root/etc/cloud/cloud-init.disabled; {ext4}"),
            "turned off",
        ),
        (
            format!("echo '/dev/vg/var /var xfs' >root/etc/fstab; {ext4}"),
            "on /dev/vg/var",
        ),
        (
            format!("{ext4}; inside 1 rw 'seq 9999 | xargs touch || true'"),
            "No space left",
        ),
        // With this feature it can be read, but not written.
        (
            format!("{ext4}; debugfs -w -R 'feature FEATURE_R30' 1"),
            "unsupported optional features",
        ),
        (
            "xfs 1 root; xfs_db -x -c 'sb 0' -c 'write -d features_incompat 0x4000000b' 1"
                .to_owned(),
            "unknown incompatible features (0x40000000)",
        ),
        (striped, "/dev/my-vg/root is thin, striped"),
    ] {
        refused(&script, NOCLOUD, Firmware::Bios, words);
    }
    refused(ext4, IGNITION, Firmware::Bios, "labelled boot or OEM");
    refused(ext4, NOCLOUD, Firmware::Uefi, "no EFI system partition");
    let empty_esp = format!("type=ef; {ext4}");
    refused(&empty_esp, NOCLOUD, Firmware::Uefi, "no loader for amd64");
}

#[test]
fn no_disk_of_a_job_is_written_if_one_is_not_as_claimed() {
    let benches = [(); 2].map(|()| Bench::new("truncate -s 1M 1"));
    let disks = benches.each_ref().map(Bench::disk);
    let erase = |claimed: &[Disk; 2], found: &[Disk; 2]| {
        let (disks, how) = (claimed.to_vec(), Erase::Full);
        let look = || Ok(machine(found.to_vec()));
        carry_out(
            Job::Erase { disks, how },
            Id::random(),
            look,
            &Meter::default(),
        )
    };
    let (mut swapped, mut rewritten) = (disks.clone(), disks.clone());
    swapped[1].serial = Some("other".to_owned());
    rewritten[1].fingerprint = disks[0].fingerprint;
    for (claimed, found) in [(&disks, &swapped), (&rewritten, &rewritten)] {
        let error = erase(claimed, found).unwrap_err().to_string();
        assert!(error.contains("has changed"), "{error}");
        for bench in &benches {
            bench.sh("cmp old disk");
        }
    }
    erase(&disks, &disks).unwrap();
    for bench in &benches {
        bench.sh("cmp -n 6M /dev/zero disk");
    }
}
