//! The operating system in an image: where it lies, what it is, and how it is configured.

use super::{
    tree::Tree,
    volume::{Format, Volume},
};
use rackd_model::{Contents, Support, printable};
use std::io;

/// The last is for a volume that is mounted on `/usr`, as Flatcar's is.
const OS_RELEASE: [&str; 3] = ["/etc/os-release", "/usr/lib/os-release", "/lib/os-release"];
const PROGRAMS: [&str; 4] = ["/usr/bin/env", "/bin/env", "/bin/sh", "/sbin/init"];
const SEED_FOLDER: &str = "/var/lib/cloud/seed/nocloud/";

#[derive(Default)]
pub(super) struct System {
    /// Where the agent would put a cloud-init seed.
    pub root: Option<Tree>,
    /// Where the programs and kernel modules are. It need not be the root.
    pub programs: Option<Tree>,
    pub name: Option<String>,
    pub has_ignition: bool,
}

impl System {
    /// Takes in one of the image's trees. The first to have a thing keeps it.
    pub(crate) fn consider(&mut self, tree: &Tree) -> io::Result<()> {
        self.has_ignition |= tree.has("/ignition.firstboot")?;
        // The link leads nowhere if `/usr` is a volume of its own.
        if self.root.is_none() && tree.list("/etc")?.iter().any(|it| it.0 == "os-release") {
            self.root = Some(tree.clone());
        }
        self.consider_programs(tree)?;
        for (_, os) in tree.list("/ostree/deploy")? {
            let deployments = os.map(|os| os.list("/deploy")).transpose()?;
            for deployment in deployments.into_iter().flatten().filter_map(|it| it.1) {
                self.consider_programs(&deployment)?;
            }
        }
        Ok(())
    }

    fn consider_programs(&mut self, tree: &Tree) -> io::Result<()> {
        if self.programs.is_some() {
            return Ok(());
        }
        let mut texts = OS_RELEASE.iter().filter_map(|it| tree.text(it).transpose());
        let Some(release) = texts.next().transpose()? else {
            return Ok(());
        };
        let value = |key: &str| release.lines().find_map(|line| line.strip_prefix(key));
        let name = value("PRETTY_NAME=").or(value("NAME=")).or(value("ID="));
        let name = name.map(|it| it.trim().trim_matches(['"', '\'']));
        self.name = name.map(|it| printable(it, Contents::TEXT_CHARS));
        self.programs = Some(tree.clone());
        let dracut = tree.list("/usr/lib/dracut/modules.d")?;
        self.has_ignition |= dracut.iter().any(|(name, _)| name.contains("ignition"));
        Ok(())
    }

    /// The machine in the ELF header of a program that every system has.
    pub(super) fn machine(&self) -> io::Result<Option<u16>> {
        for (tree, path) in (self.programs.iter()).flat_map(|it| PROGRAMS.map(|path| (it, path))) {
            match tree.head(path, 20)?.as_deref() {
                Some(&[0x7f, b'E', b'L', b'F', _, order, ref rest @ .., one, two])
                    if rest.len() == 12 =>
                {
                    let bytes = if order == 2 { [two, one] } else { [one, two] };
                    return Ok(Some(u16::from_le_bytes(bytes)));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// `all_read` says that no volume could hide a root, or the seed's folder.
    pub(super) fn cloud_init(
        &self,
        volumes: &[Volume],
        all_read: bool,
    ) -> io::Result<Option<Support>> {
        let Some(root) = &self.root else {
            let absent = match &self.programs {
                Some(programs) => !programs.has("/etc/cloud")?,
                None => false,
            };
            let support = if absent {
                Support::Absent
            } else {
                Support::NoPlace
            };
            return Ok(all_read.then_some(support));
        };
        if !root.has("/etc/cloud")? {
            return Ok(all_read.then_some(Support::Absent));
        }
        if root.has("/etc/cloud/cloud-init.disabled")? {
            return Ok(all_read.then_some(Support::Disabled));
        }
        let fstab = root.text("/etc/fstab")?.unwrap_or_default();
        let mut writable = volumes.iter().filter(|it| it.format != Format::Fat);
        Ok(match mounted_over_seed(&fstab) {
            Some(source) if !writable.any(|it| it.may_be(source)) => {
                all_read.then_some(Support::NoPlace)
            }
            _ => Some(Support::Ready),
        })
    }

    /// Ignition runs from the initramfs, which is not read. So a system that
    /// shows no sign of it is taken to lack it only if it has cloud-init.
    pub(super) fn ignition(
        &self,
        volumes: &[Volume],
        cloud_init: Option<Support>,
        all_read: bool,
    ) -> Option<Support> {
        let labelled = |label| volumes.iter().any(|it| it.label == label);
        let has_place = labelled("boot") || labelled("OEM");
        match (self.has_ignition || labelled("OEM"), has_place) {
            (true, true) => Some(Support::Ready),
            _ if !all_read => None,
            (false, _) if cloud_init == Some(Support::Ready) => Some(Support::Absent),
            (_, false) => Some(Support::NoPlace),
            (false, true) => None,
        }
    }
}

/// The source of the file system, other than the root, that holds the seed's folder.
fn mounted_over_seed(fstab: &str) -> Option<&str> {
    let holding = fstab.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        let source = fields.next().filter(|it| !it.starts_with('#'))?;
        let point = fields.next()?.trim_end_matches('/');
        let holds = !point.is_empty() && SEED_FOLDER.strip_prefix(point)?.starts_with('/');
        holds.then_some((point.len(), source))
    });
    Some(holding.max()?.1)
}
