//! Makes arrays, LUKS, LVM and file systems with the disk tools. Each program is given
//! loop devices over the new partitions, so none sees a whole disk, or another one.

use super::{
    super::mount::{attach_part, detach},
    chroot::{self, Chroot},
    geometry::{Geometry, MIB, RAID_HEADER, Stack},
    system::Sealed,
};
use anyhow::{Context, Result, ensure};
use rackd_disk::{Device, Meter};
use rackd_model::{Encrypt, Filesystem};
use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// The agent has no udev, and nothing here outlasts it.
const LVM_CONFIG: &str = "activation { udev_sync = 0 udev_rules = 0 monitoring = 0 } \
    devices { obtain_device_list_from_udev = 0 use_devicesfile = 0 } backup { backup = 0 archive = 0 }";
/// For a key that is random, and so needs no slow hash.
const QUICK_HASH: [&str; 2] = ["--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"];
/// Without what Linux 5.14 or GRUB 2.06 would refuse. No discard, which can take minutes.
const EXT4: &str = "mke2fs -qF -t ext4 -b 4096 -O ^orphan_file,^metadata_csum_seed -E nodiscard,lazy_itable_init=1";
const XFS: &str = "mkfs.xfs -qfK -s size=4096 -i nrext64=0,exchange=0 -n parent=0";

/// Before the first write, since the tools may be for another kernel than the one that runs.
pub(super) fn load_modules(tools: &Chroot<'_>, geometry: &Geometry) -> Result<()> {
    let new = || geometry.stacks.iter().filter(|it| !it.exists);
    let mut modules: Vec<_> = new().flat_map(Stack::modules).collect();
    if new().any(|it| it.spec.encrypt.is_some()) {
        modules.push("xts");
        // Only one of these exists, and the processor may lack its instructions.
        tools
            .run(&["modprobe", "-qa", "aesni-intel", "aes-ce-blk"], "")
            .ok();
    }
    modules.sort_unstable();
    modules.dedup();
    for module in modules {
        tools.run(&["modprobe", module], "").with_context(|| {
            format!("cannot load {module}; if the enlist image was replaced, restart the machine")
        })?;
    }
    Ok(())
}

impl Stack {
    /// The kernel modules that lie under its file system.
    pub(super) fn modules(&self) -> impl Iterator<Item = &'static str> + use<> {
        let raid = self.spec.raid.map(|level| match level {
            0 => "raid0",
            1 => "raid1",
            10 => "raid10",
            _ => "raid456",
        });
        let crypt = self.spec.encrypt.as_ref().map(|_| "dm-crypt");
        [raid, crypt, self.logical().map(|_| "dm-mod")]
            .into_iter()
            .flatten()
    }
}

pub(super) struct Builder<'a> {
    tools: &'a Chroot<'a>,
    disks: &'a [Device<'a>],
    sealed: Option<&'a Sealed>,
    /// The commands that stop what has been started, in the order of its starting.
    undo: Vec<Vec<String>>,
    /// The physical volumes made so far. LVM looks at no other device.
    physical: Vec<String>,
    loops: Vec<File>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        tools: &'a Chroot<'a>,
        disks: &'a [Device<'a>],
        sealed: Option<&'a Sealed>,
    ) -> Self {
        Self {
            tools,
            disks,
            sealed,
            undo: Vec::new(),
            physical: Vec::new(),
            loops: Vec::new(),
        }
    }

    /// Gives the device for its content, unless it is an empty volume group.
    pub(super) fn stack(&mut self, stack: &Stack) -> Result<Option<String>> {
        self.tools
            .meter
            .begin(format!("making {}", stack.title()), 0)?;
        let built = self.layers(stack);
        built.with_context(|| format!("cannot make {}", stack.title()))
    }

    fn layers(&mut self, stack: &Stack) -> Result<Option<String>> {
        let mut devices = Vec::new();
        for (disk, bytes) in &stack.members {
            let disk = &self.disks[*disk];
            let (node, attached) = attach_part(&disk.file, bytes.clone(), disk.sector_bytes)?;
            self.loops.push(attached);
            devices.push(node.display().to_string());
        }
        if let Some(level) = stack.spec.raid {
            devices = vec![self.array(stack, level, &devices)?];
        }
        if let Some(encrypt) = &stack.spec.encrypt {
            devices = vec![self.encrypt(stack, encrypt, &devices[0])?];
        }
        let Some((group, volume)) = stack.logical() else {
            return Ok(devices.pop());
        };
        if !devices.is_empty() {
            self.physical.extend(devices.iter().cloned());
            let members = devices.iter().map(String::as_str);
            self.run(&self.lvm(&Vec::from_iter(
                ["vgcreate", "--yes", &group].into_iter().chain(members),
            )))?;
            self.undo
                .push(self.lvm(&["vgchange", "--activate=n", &group]));
        }
        let (Some(volume), Some(path)) = (volume, stack.mapped()) else {
            return Ok(None);
        };
        let size = match stack.spec.size {
            Some(size) => format!("--size={}m", size.0.div_ceil(MIB)),
            None => "--extents=100%FREE".to_owned(),
        };
        self.run(&self.lvm(&[
            "lvcreate",
            "--yes",
            "--zero=n",
            "--wipesignatures=n",
            &size,
            "--name",
            volume,
            &group,
        ]))?;
        self.cleared(path).map(Some)
    }

    fn run(&self, words: &[String]) -> Result<String> {
        self.tools
            .run(&Vec::from_iter(words.iter().map(String::as_str)), "")
    }

    fn lvm(&self, words: &[&str]) -> Vec<String> {
        let devices = self.physical.join(",");
        let own = ["--config", LVM_CONFIG, "--devices", &devices];
        ["lvm"]
            .iter()
            .chain(words)
            .chain(&own)
            .map(|it| it.to_string())
            .collect()
    }

    /// An older volume of the same shape may have left its signatures inside this one.
    fn cleared(&self, path: String) -> Result<String> {
        rackd_disk::clear(&Device::open(&path, self.tools.meter)?, [])?;
        Ok(path)
    }

    /// A mirror needs no first resync: what is written goes to every disk. Parity does need
    /// one, which the installed system makes in the background.
    fn array(&mut self, stack: &Stack, level: u8, members: &[String]) -> Result<String> {
        let free = (0..)
            .map(|it| format!("md{it}"))
            .find(|it| !Path::new("/sys/block").join(it).exists());
        let name = free.unwrap_or_default();
        let path = format!("/dev/{name}");
        let mut words = vec![
            format!("--level={level}"),
            format!("--raid-devices={}", members.len()),
            format!("--name={}", stack.name()),
            format!("--uuid={}", stack.mark.uuid("md")),
        ];
        words.extend(match stack.is_plain() {
            true => vec!["--metadata=1.0".to_owned()],
            false => vec![
                "--metadata=1.2".to_owned(),
                format!("--data-offset={}M", RAID_HEADER / MIB),
            ],
        });
        let more = match level {
            0 => &[][..],
            1 | 10 => &["--bitmap=internal", "--assume-clean"],
            // Without it, RAID 5 starts with a disk missing, and so with no redundancy.
            _ => &["--bitmap=internal", "--force"],
        };
        let first = [
            "mdadm",
            "--create",
            &path,
            "--run",
            "--quiet",
            "--config=none",
            "--homehost=any",
        ];
        let all = first.into_iter().chain(more.iter().copied());
        let all = all.chain(words.iter().chain(members).map(String::as_str));
        // Also if the job is stopped while it is being made.
        self.undo
            .push(["mdadm", "--stop", &path].map(String::from).into());
        self.tools.run(&Vec::from_iter(all), "")?;
        if matches!(level, 5 | 6) {
            fs::write(format!("/sys/block/{name}/md/sync_action"), "frozen")?;
        }
        self.cleared(path)
    }

    fn encrypt(&mut self, stack: &Stack, how: &Encrypt, device: &str) -> Result<String> {
        let key = stack
            .key
            .as_ref()
            .context("the job has no key for it")?
            .expose();
        let sealed = self.sealed.filter(|_| how.secret().is_none());
        let hash = sealed.map_or(&[][..], |_| &QUICK_HASH);
        let cryptsetup = |words: &[&str], more: &[&str], input| {
            self.tools.run(
                &[&["cryptsetup", "--batch-mode"], words, more].concat(),
                input,
            )
        };
        // The image's own file system may have sectors of 512 bytes.
        let sector = match stack.content {
            super::Content::Empty => 4096,
            _ => self.disks[0].sector_bytes,
        };
        let (uuid, sector) = (stack.mark.uuid("luks"), sector.to_string());
        let format = [
            "luksFormat",
            "--type=luks2",
            "--uuid",
            &uuid,
            "--sector-size",
            &sector,
            "--key-file=-",
            device,
        ];
        cryptsetup(&format, hash, key)?;
        if let Some(Sealed { passphrase, token }) = sealed {
            let mut file = File::options();
            let file = file.write(true).create(true).truncate(true).mode(0o600);
            std::io::Write::write_all(
                &mut file.open(self.tools.inside("/run/key"))?,
                passphrase.expose().as_bytes(),
            )?;
            cryptsetup(
                &[
                    "luksAddKey",
                    "--key-file=-",
                    "--new-key-slot=1",
                    device,
                    "/run/key",
                ],
                hash,
                key,
            )?;
            cryptsetup(&["token", "import", device], &[], token)?;
        }
        let name = stack.mapping();
        cryptsetup(&["open", "--key-file=-", device, &name], &[], key)?;
        self.undo
            .push(["cryptsetup", "close", &name].map(String::from).into());
        self.cleared(format!("/dev/mapper/{name}"))
    }

    pub(super) fn filesystem(&self, stack: &Stack, device: &str) -> Result<()> {
        self.format(stack, &[device])
    }

    /// Makes a file system of what is in `/boot` of the root, which has been written.
    pub(super) fn boot(&self, stack: &Stack, device: &str, root: &Path) -> Result<()> {
        self.tools
            .mount(root, "/source", "ext4", libc::MS_RDONLY, "")?;
        let made = self.format(stack, &["-d", "/source/boot", device]);
        detach(&self.tools.inside("/source"))?;
        made
    }

    fn format(&self, stack: &Stack, last: &[&str]) -> Result<()> {
        let uuid = stack.mark.uuid("fs");
        let line = match stack.spec.filesystem() {
            None => return Ok(()),
            Some(Filesystem::Ext4) => format!("{EXT4} -U {uuid}"),
            Some(Filesystem::Xfs) => format!("{XFS} -m uuid={uuid}"),
        };
        let words = line
            .split(' ')
            .chain(["-L", stack.name()])
            .chain(last.iter().copied());
        let made = self.tools.run(&Vec::from_iter(words), "");
        made.map(drop)
            .with_context(|| format!("cannot format {}", stack.title()))
    }

    /// Stops every device, so that all is on the disks, and they are free for the next job.
    pub(super) fn take_apart(&mut self) -> Result<()> {
        let mut troubles = Vec::new();
        while let Some(words) = self.undo.pop() {
            let command = self
                .tools
                .command(&Vec::from_iter(words.iter().map(String::as_str)))?;
            // A job that was stopped must do this too.
            troubles.extend(chroot::finish(command, "", &Meter::default()).err());
        }
        self.loops.drain(..).try_for_each(|it| it.sync_all())?;
        ensure!(
            troubles.is_empty(),
            "cannot stop the new devices: {:#}",
            troubles[0]
        );
        Ok(())
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        self.take_apart().ok();
    }
}
