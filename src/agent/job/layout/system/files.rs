//! The files by which the installed system finds its devices, now and after a kernel update.

use super::{Access, Geometry, Stack, System, Tree, Volume};
use anyhow::{Result, ensure};
use rackd_disk::Role;
use std::os::unix::fs::symlink;

/// The system waits this long for a volume, and then starts without it.
const VOLUME_OPTIONS: &str =
    "defaults,nofail,x-systemd.before=local-fs.target,x-systemd.device-timeout=5min";
/// Some images are told to name the root by its partition, which is now only a member.
const GRUB_DEFAULTS: &str =
    "GRUB_FORCE_PARTUUID=\nGRUB_DISABLE_LINUX_UUID=false\nGRUB_DISABLE_LINUX_PARTUUID=true\n";
const MENUS: [&str; 4] = [
    "/boot/grub/grub.cfg",
    "/boot/grub2/grub.cfg",
    "/etc/default/grub",
    "/etc/kernel/cmdline",
];
const MENU_FOLDERS: [&str; 2] = ["/boot/loader/entries", "/etc/default/grub.d"];

/// The source, mount point, type and options in a line of fstab.
pub(super) fn fields(line: &str) -> Option<[&str; 4]> {
    let mut words = line.split_whitespace();
    let source = words.next().filter(|it| !it.starts_with('#'))?;
    Some([
        source,
        words.next()?,
        words.next()?,
        words.next().unwrap_or("defaults"),
    ])
}

/// As `blkid` spells it.
fn uuid(volume: &Volume<'_>) -> String {
    let part = |range: std::ops::Range<usize>| &volume.uuid[range];
    match volume.kind {
        "vfat" => [part(6..8), part(4..6), "-", part(2..4), part(0..2)]
            .concat()
            .to_uppercase(),
        _ => [0..8, 8..12, 12..16, 16..20, 20..32].map(part).join("-"),
    }
}

/// Gives every `root=` that `is_root` accepts the value `source`.
fn with_root(text: &str, is_root: impl Fn(&str) -> bool, source: &str) -> String {
    let ends = |c: char| c.is_whitespace() || "\"'".contains(c);
    let word = |word: &str| match word.trim_end_matches(ends).strip_prefix("root=") {
        Some(old) if is_root(old) => word.replacen(old, source, 1),
        _ => word.to_owned(),
    };
    text.split_inclusive(ends).map(word).collect()
}

/// Makes GRUB look for its files on the file system `new`. The kernel's root stays.
fn with_search(text: &str, old: &str, new: &str) -> String {
    let line = |line: &str| match line.trim_start().starts_with("search") {
        true => line.replace(old, new),
        false => line.to_owned(),
    };
    text.split_inclusive('\n').map(line).collect()
}

/// Ubuntu's cloud images first try to start without the initramfs, which assembles the root.
fn with_initramfs(text: &str) -> String {
    const AFTER_FAILURE: &str = r#"if [ "${initrdfail}" = 1 ]"#;
    let line = |line: &str| match line.trim_start().starts_with(AFTER_FAILURE) {
        true => line.replacen(AFTER_FAILURE, "if true", 1),
        false => line.to_owned(),
    };
    text.split_inclusive('\n').map(line).collect()
}

/// An `mdadm.conf` without its arrays. A line that starts with a space continues the last.
fn without_arrays(text: &str) -> String {
    let mut is_array = false;
    let stays = |line: &&str| {
        if !line.starts_with([' ', '\t']) {
            is_array = line.starts_with("ARRAY");
        }
        !is_array
    };
    text.split_inclusive('\n').filter(stays).collect()
}

fn edit(tree: &Tree, path: &str, change: impl FnOnce(&str) -> String) -> Result<()> {
    let old = tree.text(path).unwrap_or_default();
    match change(&old) {
        new if new == old => Ok(()),
        new => tree.write(path, new.as_bytes(), false),
    }
}

impl System<'_> {
    pub(super) fn write_files(&self, geometry: &Geometry) -> Result<()> {
        let (tree, root) = (&self.tree, &geometry.stacks[0]);
        let logical = root.mapped().filter(|_| root.spec.lvm);
        let source = logical.unwrap_or(format!("UUID={}", uuid(self.root)));
        let append = |path: &str, lines: String| {
            edit(tree, path, |old| {
                match old.ends_with('\n') || old.is_empty() || lines.is_empty() {
                    true => format!("{old}{lines}"),
                    false => format!("{old}\n{lines}"),
                }
            })
        };
        edit(tree, "/etc/fstab", |old| {
            old.lines()
                .map(|it| self.moved(it, &source) + "\n")
                .collect()
        })?;
        append("/etc/fstab", mounts(geometry))?;
        append("/etc/crypttab", self.mappings(geometry)?)?;
        let arrays = geometry.stacks.iter().filter(|it| it.spec.raid.is_some());
        let arrays =
            arrays.map(|it| format!("ARRAY /dev/md/{} UUID={}\n", it.name(), array_uuid(it)));
        let conf = if tree.has("/etc/mdadm") {
            "/etc/mdadm/mdadm.conf"
        } else {
            "/etc/mdadm.conf"
        };
        edit(tree, conf, without_arrays)?;
        append(conf, arrays.collect())?;
        // Or cloud-init would stretch the root's partition over the room that was left.
        tree.write("/etc/growroot-disabled", b"", false)?;
        if tree.has("/etc/default/grub.d") {
            tree.write(
                "/etc/default/grub.d/zz-rackd-layout.cfg",
                GRUB_DEFAULTS.as_bytes(),
                false,
            )?;
        }
        if tree.has("/usr/bin/dracut") {
            tree.write(
                "/etc/dracut.conf.d/90-rackd-layout.conf",
                dracut(root).as_bytes(),
                false,
            )?;
        }

        let within = |folder| {
            tree.names(folder)
                .into_iter()
                .map(move |it| format!("{folder}/{it}"))
        };
        let is_root = |old: &str| self.root.is(old) || old.starts_with("/dev/");
        for path in MENU_FOLDERS
            .into_iter()
            .flat_map(within)
            .chain(MENUS.map(String::from))
        {
            edit(tree, &path, |old| {
                with_initramfs(&with_root(old, is_root, &source))
            })?;
        }
        geometry.boot().map_or(Ok(()), |boot| self.split_boot(boot))
    }

    /// A line of fstab, for file systems that have left their partitions.
    fn moved(&self, line: &str, root: &str) -> String {
        let Some([source, point, kind, options]) = fields(line) else {
            return line.to_owned();
        };
        let by_partition = |it: &&Volume| source.starts_with("PART") && it.is(source);
        let (source, grow) = match self.volumes.found.iter().find(by_partition) {
            _ if point == "/" && options.contains("x-systemd.growfs") => (root.to_owned(), ""),
            _ if point == "/" => (root.to_owned(), ",x-systemd.growfs"),
            Some(volume) => (format!("UUID={}", uuid(volume)), ""),
            None => return line.to_owned(),
        };
        let checks = Vec::from_iter(line.split_whitespace().skip(4)).join(" ");
        format!("{source} {point} {kind} {options}{grow} {checks}")
    }

    /// The lines for crypttab. A volume's secret lies on the root, for root alone to read.
    fn mappings(&self, geometry: &Geometry) -> Result<String> {
        let mut lines = String::new();
        for (at, stack) in geometry.stacks.iter().enumerate() {
            let Some(encrypt) = &stack.spec.encrypt else {
                continue;
            };
            let (name, mut file) = (stack.mapping(), "none".to_owned());
            if let Some(key) = stack
                .key
                .as_ref()
                .filter(|_| at > 0 && encrypt.secret().is_some())
            {
                file = format!("/etc/cryptsetup-keys.d/{name}.key");
                self.tree.write(&file, key.expose().as_bytes(), true)?;
            }
            let when = if at == 0 { "initramfs" } else { "nofail" };
            lines += &format!(
                "{name} UUID={} {file} luks,discard,{when}\n",
                stack.mark.uuid("luks")
            );
        }
        Ok(lines)
    }

    /// The loaders go on asking for `/boot/…`, which a link answers on the new file system.
    fn split_boot(&self, boot: &Stack) -> Result<()> {
        let (old, new) = (uuid(self.root), boot.mark.uuid("fs"));
        ensure!(
            self.tree.has(MENUS[0]),
            "the image keeps /boot in its root, and has no {}: use an image with a partition for /boot",
            MENUS[0]
        );
        edit(&self.tree, MENUS[0], |menu| with_search(menu, &old, &new))?;
        if !self.tree.has("/boot/boot") {
            symlink(".", self.chroot.inside("/boot/boot"))?;
        }
        for esp in self
            .volumes
            .found
            .iter()
            .filter(|it| it.partition.role == Role::Esp)
        {
            let tree = esp.mount(Access::Write, "")?;
            let vendors = tree
                .names("/EFI")
                .into_iter()
                .map(|it| format!("/EFI/{it}/grub.cfg"));
            for path in vendors.chain(["/boot/grub/grub.cfg".to_owned()]) {
                edit(&tree, &path, |menu| with_search(menu, &old, &new))?;
            }
        }
        Ok(())
    }
}

fn mounts(geometry: &Geometry) -> String {
    let line = |stack: &Stack, point: &str, options| {
        let source = stack
            .mapped()
            .unwrap_or(format!("UUID={}", stack.mark.uuid("fs")));
        Some(format!(
            "{source} {point} {} {options} 0 2\n",
            stack.spec.filesystem()?
        ))
    };
    let mut volumes = Vec::from_iter(
        geometry
            .stacks
            .iter()
            .filter_map(|it| Some((it.spec.mount.as_ref()?, it))),
    );
    volumes.sort_by_key(|it| it.0);
    let volumes = volumes
        .into_iter()
        .map(|(point, it)| line(it, point, VOLUME_OPTIONS));
    let boot = geometry.boot().map(|it| line(it, "/boot", "defaults"));
    boot.into_iter().chain(volumes).flatten().collect()
}

/// As mdadm spells it.
fn array_uuid(stack: &Stack) -> String {
    let digits = stack.mark.uuid("md").replace('-', "");
    [0, 8, 16, 24].map(|at| &digits[at..at + 8]).join(":")
}

/// dracut assembles only what its command line names, and this puts that inside the initramfs.
fn dracut(root: &Stack) -> String {
    let spec = &root.spec;
    let luks = root.mark.uuid("luks");
    let layers = [
        spec.raid
            .map(|_| ("mdraid", format!("rd.md.uuid={}", array_uuid(root)))),
        (spec.encrypt.as_ref()).map(|_| ("crypt", format!("rd.luks.uuid={luks}"))),
        spec.lvm.then(|| ("lvm", "rd.lvm.vg=vg_root".to_owned())),
    ];
    let (modules, arguments): (Vec<_>, Vec<_>) = layers.into_iter().flatten().unzip();
    let (modules, arguments) = (modules.join(" "), arguments.join(" "));
    let crypttab = spec.encrypt.as_ref().map_or("", |_| "/etc/crypttab");
    format!(
        "add_dracutmodules+=\" {modules} \"\nkernel_cmdline+=\" {arguments} \"\ninstall_items+=\" {crypttab} \"\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntu_always_starts_with_its_initramfs() {
        let header = "elif [ \"${initrdfail}\" = 1 ]; then\n";
        let menu = format!("{header}\tif [ \"${{initrdfail}}\" = 1 ]; then\n");
        assert_eq!(with_initramfs(&menu), format!("{header}\tif true; then\n"));
    }

    #[test]
    fn arrays_that_the_image_lists_are_dropped() {
        let conf =
            "HOMEHOST <system>\nARRAY /dev/md/root\n  UUID=1\nMAILADDR\n root\nARRAY /dev/md0";
        assert_eq!(without_arrays(conf), "HOMEHOST <system>\nMAILADDR\n root\n");
    }

    #[test]
    fn only_the_kernels_root_and_grubs_search_are_changed() {
        let menu = "set root='hd0,gpt1'\n\tsearch --fs-uuid --set=root AAA\n\
                    \tlinux /k root=PARTUUID=1 ro\nX=\"root=PARTUUID=1\"\nlinux /k root=UUID=AAA\n";
        let moved = with_root(menu, |it| it == "PARTUUID=1", "UUID=AAA");
        assert_eq!(moved, menu.replace("PARTUUID=1", "UUID=AAA"));
        assert_eq!(
            with_search(menu, "AAA", "B"),
            menu.replace("root AAA", "root B")
        );
    }
}
