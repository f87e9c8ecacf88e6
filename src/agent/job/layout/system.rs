//! Makes the system in the draft ready for its layout, before any disk is written.

mod files;

use super::{
    super::{
        mount::detach,
        tree::Tree,
        volume::{Access, Volume, Volumes},
    },
    chroot::{self, Chroot},
    geometry::{Geometry, Shape, Stack},
};
use anyhow::{Context, Result, bail, ensure};
use rackd_disk::Meter;
use rackd_model::{Assembly, Encrypt, Filesystem, Id, Secret};
use rackd_protocol::link::agent::LayoutJob;
use serde_json::json;
use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path};

const MEND: &str = include_str!("mend.sh");
const TPM: &str = "/dev/tpmrm0";
/// All of `/dev` that the image's programs get, so none of them can reach a disk.
const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    TPM,
];
/// Packages run these, and neither could find the disks yet.
const HELD_BACK: [&str; 2] = ["/usr/sbin/update-grub", "/usr/sbin/update-initramfs"];
/// Without PCRs, whose values differ between a network boot and one from the disk.
const SEAL: &str = r#"IFS= read -r key; sealed=$(printf %s "$key" | clevis encrypt tpm2 '{}') &&
    [ "$(printf %s "$sealed" | clevis decrypt)" = "$key" ] && printf %s "$sealed""#;

/// A passphrase, and the LUKS token in which Clevis keeps it sealed to the TPM.
pub(super) struct Sealed {
    pub passphrase: Secret,
    pub token: String,
}

pub(super) struct System<'a> {
    volumes: &'a Volumes<'a>,
    root: &'a Volume<'a>,
    has_boot: bool,
    chroot: Chroot<'a>,
    tree: Tree,
}

impl<'a> System<'a> {
    /// Mounts the root, and in it what else the image's programs need.
    pub(super) fn open(volumes: &'a Volumes<'a>, meter: &'a Meter) -> Result<Self> {
        let (root, options) = find_root(volumes)?;
        ensure!(
            root.paths.is_empty(),
            "the image's root is on LVM already: use the vendor's image without LVM, and lvm = true"
        );
        let lazily = |volume: &Volume, options: &str| match volume.kind {
            "ext4" => "noinit_itable".to_owned(),
            _ => options.to_owned(),
        };
        let chroot = Chroot::new(&root.node, root.kind, 0, &lazily(root, options), meter)?;
        let (tree, mut has_boot) = (Tree::open(&chroot.path)?, false);
        let fstab = tree.text("/etc/fstab").unwrap_or_default();
        for [source, point, _, options] in fstab.lines().filter_map(files::fields) {
            if ["/boot", "/usr", "/var"].contains(&point) {
                let volume = volumes.found.iter().find(|it| it.is(source));
                let volume = volume.with_context(|| {
                    format!("the image's {point} is on {source}, which is not there")
                })?;
                let subvolume = options.split(',').find(|it| it.starts_with("subvol"));
                chroot.mount(
                    &volume.node,
                    point,
                    volume.kind,
                    0,
                    &lazily(volume, subvolume.unwrap_or("")),
                )?;
                has_boot |= point == "/boot" && volume.partition != root.partition;
            }
        }
        Ok(Self {
            volumes,
            root,
            has_boot,
            chroot,
            tree,
        })
    }

    pub(super) fn shape(&self) -> Shape<'a> {
        Shape {
            root: &self.root.partition,
            has_boot: self.has_boot,
            root_is_ext4: self.root.kind == "ext4",
        }
    }

    /// Gives the passphrase for new volumes that the TPM unlocks, if there are any.
    pub(super) fn adapt(self, job: &LayoutJob, geometry: &Geometry) -> Result<Option<Sealed>> {
        let by_tpm = || {
            geometry
                .stacks
                .iter()
                .filter(|it| it.spec.encrypt == Some(Encrypt::TPM))
        };
        ensure!(
            by_tpm().next().is_none() || Path::new(TPM).exists(),
            "the layout has encrypt = \"tpm\", and the machine shows no TPM 2.0: turn it on in the firmware"
        );
        self.check_mount_points(geometry)?;
        self.furnish()?;
        let root = &geometry.stacks[..1];
        let spec = &root[0].spec;
        let wanted = [
            spec.raid.map(|_| Assembly::Mirror),
            spec.lvm.then_some(Assembly::Lvm),
        ];
        let is_known = wanted.iter().flatten().all(|it| job.assembles.contains(it));
        let flag = |is_set| if is_set { "yes" } else { "" }.to_owned();
        let script = |phase, renew: bool| {
            let mut command = self
                .chroot
                .command(&["/bin/sh", "-c", MEND, "mend", phase])?;
            command.envs([
                ("NEEDS", words(&geometry.stacks, needs)),
                ("ROOT_NEEDS", words(root, needs)),
                ("DRIVERS", words(&geometry.stacks, drivers)),
                ("ROOT_DRIVERS", words(root, drivers)),
                ("PROXY", job.proxy.clone().unwrap_or_default()),
                ("RENEW", flag(renew)),
                ("KNOWN", flag(is_known)),
            ]);
            chroot::finish(command, "", self.chroot.meter)
        };
        self.chroot
            .meter
            .begin("giving the image the programs that it lacks", 0)?;
        let held = Vec::from_iter(HELD_BACK.into_iter().filter(|it| self.tree.has(it)));
        for program in &held {
            self.chroot.bind(self.chroot.inside("/bin/true"), program)?;
        }
        let has_new_programs = !script("install", false)?.is_empty();
        held.iter()
            .try_for_each(|it| detach(&self.chroot.inside(it)))?;

        self.write_files(geometry)?;
        let sealed = by_tpm()
            .any(|it| !it.exists)
            .then(|| self.seal())
            .transpose()?;
        self.chroot
            .meter
            .begin("checking the image's initramfs", 0)?;
        script("initramfs", has_new_programs || spec.encrypt.is_some())?;
        // Unmounting would write them too, but tell of no error.
        for point in ["/", "/boot", "/usr", "/var"]
            .into_iter()
            .filter(|it| self.tree.has(it))
        {
            nix::unistd::syncfs(fs::File::open(self.chroot.inside(point))?)?;
        }
        Ok(sealed)
    }

    /// A volume would hide what the image has there.
    fn check_mount_points(&self, geometry: &Geometry) -> Result<()> {
        let fstab = self.tree.text("/etc/fstab").unwrap_or_default();
        for stack in &geometry.stacks {
            let Some(point) = &stack.spec.mount else {
                continue;
            };
            let mut own = fstab.lines().filter_map(files::fields);
            ensure!(
                self.tree.names(point).is_empty() && own.all(|it| it[1] != point),
                "the image uses {point}, which {} would hide: mount it on a new or empty folder",
                stack.title()
            );
        }
        Ok(())
    }

    fn furnish(&self) -> Result<()> {
        let chroot = &self.chroot;
        // mdadm makes its own nodes for the disks that the kernel lists. Each device
        // that is bound below is a mount of its own, without this flag.
        let flags = libc::MS_NODEV;
        chroot.furnish(flags)?;
        chroot.mount(Path::new("tmpfs"), "/var/tmp", "tmpfs", flags, "")?;
        chroot.mount(Path::new("tmpfs"), "/dev", "tmpfs", flags, "mode=755")?;
        fs::create_dir(chroot.inside("/dev/shm"))?;
        for device in DEVICES.into_iter().filter(|it| Path::new(it).exists()) {
            fs::File::create(chroot.inside(device))?;
            chroot.bind(device, device)?;
        }
        for (link, target) in [
            ("fd", ""),
            ("stdin", "/0"),
            ("stdout", "/1"),
            ("stderr", "/2"),
        ] {
            symlink(
                format!("/proc/self/fd{target}"),
                chroot.inside("/dev").join(link),
            )?;
        }
        Ok(())
    }

    /// With the image's own Clevis, which also shows that it can unseal it again.
    fn seal(&self) -> Result<Sealed> {
        self.chroot.meter.begin("sealing a key to the TPM", 0)?;
        let passphrase = Secret::new(format!("{}{}", Id::random(), Id::random()));
        let input = format!("{}\n", passphrase.expose());
        let command = self.chroot.command(&["/bin/sh", "-c", SEAL])?;
        let sealed = chroot::finish(command, &input, self.chroot.meter);
        let sealed =
            sealed.context("the TPM did not seal a key; it may have an owner's password")?;
        let [protected, encrypted_key, iv, ciphertext, tag] =
            sealed.trim().split('.').collect::<Vec<_>>()[..]
        else {
            bail!("the image's Clevis gave no sealed key");
        };
        let jwe = json!({ "protected": protected, "encrypted_key": encrypted_key, "iv": iv, "ciphertext": ciphertext, "tag": tag });
        let token = json!({ "type": "clevis", "keyslots": ["1"], "jwe": jwe }).to_string();
        Ok(Sealed { passphrase, token })
    }
}

/// The largest file system with an `os-release`, and the options that show it.
fn find_root<'a>(volumes: &'a Volumes<'a>) -> Result<(&'a Volume<'a>, &'static str)> {
    for volume in volumes.found.iter().filter(|it| it.kind != "vfat") {
        let subvolumes = ["subvol=root", "subvol=@"]
            .into_iter()
            .filter(|_| volume.kind == "btrfs");
        for options in [""].into_iter().chain(subvolumes) {
            let tree = volume.mount(Access::Read, options);
            if tree.is_ok_and(|it| it.names("/etc").iter().any(|it| it == "os-release")) {
                return Ok((volume, options));
            }
        }
    }
    bail!(
        "the image has no root on ext4, XFS or Btrfs to lay out; an Ignition system needs `ignition` in its profile"
    )
}

fn words(stacks: &[Stack], each: fn(&Stack) -> Vec<&'static str>) -> String {
    Vec::from_iter(BTreeSet::from_iter(stacks.iter().flat_map(each))).join(" ")
}

fn needs(stack: &Stack) -> Vec<&'static str> {
    let spec = &stack.spec;
    let all = [
        ("raid", spec.raid.is_some()),
        ("lvm", spec.lvm),
        ("crypt", spec.encrypt.is_some()),
        ("tpm", spec.encrypt == Some(Encrypt::TPM)),
        ("xfs", spec.filesystem() == Some(Filesystem::Xfs)),
    ];
    all.into_iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn drivers(stack: &Stack) -> Vec<&'static str> {
    stack
        .modules()
        .chain(stack.spec.filesystem().map(Filesystem::as_str))
        .collect()
}
