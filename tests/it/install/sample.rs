//! Small images, and loop devices to write them to.

use crate::harness::Loop;
use crate::harness::images::noise;
use rackd_disk as disk;
use rackd_disk::{Device, Draft, Index, Input, Meter};
use std::{
    fs::{self, File},
    io::Cursor,
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Command,
};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
pub const IMAGE_BYTES: usize = 12 * MIB;
/// What a used disk is full of.
pub const DIRT: u8 = 0xa5;

pub const GPT: &str = "label: gpt\nstart=1MiB, size=2MiB, type=uefi\nstart=3MiB, size=8MiB\n";
/// As old tools laid it out: from sector 63 to the very end.
pub const MBR: &str = "label: dos\nstart=63\n";

pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("exec 2>&1; {script}")]);
        let done = command.current_dir(self.0.path()).output().unwrap();
        let said = String::from_utf8_lossy(&done.stdout).into_owned();
        let packages = "qemu-utils, fdisk, xz-utils and zstd";
        assert!(
            done.status.success(),
            "{script}: {said}(it needs {packages})"
        );
        said
    }

    /// Makes the file `raw`: a table, noise at odd places, and holes between.
    pub fn raw(&self, table: &str) -> Vec<u8> {
        let file = File::create(self.path("raw")).unwrap();
        file.set_len(IMAGE_BYTES as u64).unwrap();
        for (at, length) in [(40_000, 100), (MIB - 7, 9), (3 * MIB + 5000, 2 * MIB)] {
            file.write_all_at(&noise("raw", length), at as u64).unwrap();
        }
        let text = "compressible ".repeat(20_000);
        file.write_all_at(text.as_bytes(), 9 * MIB as u64).unwrap();
        fs::write(self.path("table"), table).unwrap();
        self.sh("sfdisk --quiet raw <table");
        self.read("raw")
    }

    /// As from a path if `seekable`, and as from a URL if not.
    pub fn convert(&self, name: &str, seekable: bool) -> anyhow::Result<Packed> {
        let open = || File::open(self.path(name)).unwrap();
        let input = Input {
            stream: Box::new(open()),
            file: seekable.then(open),
            scratch: self.0.path(),
        };
        let mut data = Vec::new();
        let index = disk::convert(input, &mut data)?;
        let index = Index::decode(&index.encode()).unwrap();
        Ok(Packed { index, data })
    }

    /// A loop device over the file `disk`, which is full of [`DIRT`].
    pub fn disk(&self, bytes: usize, sector: u32) -> Loop {
        fs::write(self.path("disk"), vec![DIRT; bytes]).unwrap();
        let path = self.sh(&format!(
            "losetup --find --show --sector-size {sector} disk"
        ));
        Loop(path.trim().to_owned())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Packed {
    pub index: Index,
    pub data: Vec<u8>,
}

impl Packed {
    pub fn draft(&self) -> Draft<Cursor<&[u8]>> {
        Draft::open(self.index.clone(), Cursor::new(&self.data[..])).unwrap()
    }

    pub fn install(&self, disk: &Loop) -> anyhow::Result<()> {
        let meter = Meter::default();
        let device = Device::open(&disk.0, &meter)?;
        self.draft().fit(&device)?.write(Cursor::new(&self.data))
    }
}

pub fn is_all(bytes: &[u8], byte: u8) -> bool {
    bytes == vec![byte; bytes.len()]
}
