//! Whether a machine could start a disk image, by what is known of both.

#[cfg(test)]
mod tests;

use super::{
    Arch, ConfigKind, Contents, Disk, DiskGuard, EfiLoader, Firmware, Generations, Image,
    Inventory, Loader, Mac, Name, Nic, Node, Payload, Profile, Site, Storage, Support,
    sbat::ShimLevels,
};
use std::collections::BTreeMap;

/// Drivers that were renamed, split or replaced between kernels, or that a
/// vendor ships under its own name. Any of a group may run another's hardware.
const KIN: [&[&str]; 7] = [
    &["mpt3sas", "mpt2sas"],
    &["iavf", "i40evf"],
    &["hpsa", "cciss"],
    &["sfc", "sfc_siena", "sfc_falcon"],
    &["r8169", "r8168", "r8125", "r8126"],
    &["xhci_pci", "xhci_hcd"],
    &["uas", "usb_storage"],
];

/// An old agent reports a NIC's driver but not its module. These have one name for both.
const NAMED_ALIKE: [&str; 20] = [
    "be2net",
    "bnx2",
    "bnx2x",
    "bnxt_en",
    "e1000",
    "e1000e",
    "enic",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "mlx4_core",
    "mlx5_core",
    "qede",
    "r8169",
    "sfc",
    "tg3",
    "virtio_net",
    "vmxnet3",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{message}; {fix}")]
pub struct Misfit {
    pub message: String,
    pub fix: String,
}

/// What a site has that bears on the comparison.
#[derive(Clone, Copy)]
pub struct Fitting<'a> {
    pub site: &'a Site,
    pub images: &'a BTreeMap<Name, Image>,
    pub shims: &'a ShimLevels,
}

/// A machine, as it would be installed.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub node: &'a Node,
    pub found: &'a Inventory,
    pub boot_mac: Mac,
    /// The disk that would be written, if one has been chosen.
    pub disk: Option<&'a Disk>,
}

impl Fitting<'_> {
    /// Compares with the node's last inventory. A node without one passes.
    pub fn check_known(&self, node: &Node, profile: &Profile, image: &Image) -> Result<(), Misfit> {
        let Payload::Disk(packed) = &image.payload else {
            return Ok(());
        };
        let layout = self.site.layout_for(&node.spec, Some(profile));
        if let Some((name, layout)) = layout
            && profile.config_kind() == Some(ConfigKind::Ignition)
            && let Some((what, fix)) = layout.beyond_ignition()
        {
            let (message, fix) = (format!("layout {name} {what}"), fix.to_owned());
            return Err(Misfit { message, fix });
        }
        if let Some((name, _)) = layout.filter(|(_, it)| it.needs_tpm() && node.lacks_tpm()) {
            let message =
                format!("layout {name} has encrypt = \"tpm\", and the machine has no TPM");
            let fix = super::identity::TPM_FIX.to_owned();
            return Err(Misfit { message, fix });
        }
        let Some(found) = &node.inventory else {
            return Ok(());
        };
        let (guard, needed) = (
            DiskGuard::new(self.site, node, Some(profile)),
            packed.size_bytes,
        );
        let disks = match (layout, self.site.storage(&node.spec, Some(profile))) {
            (Some((name, layout)), _) => {
                let shares = layout.assign(&found.disks, needed, &guard);
                shares
                    .map_err(|it| it.in_layout(name))?
                    .swap_remove(0)
                    .disks
            }
            (_, Storage::Disk(hints)) => {
                Vec::from_iter(hints.choose(&found.disks, needed, &guard).ok())
            }
            _ => Vec::new(),
        };
        let heard = &node.heard_macs;
        let other_nic = heard.last().filter(|_| !heard.contains(&node.spec.mac));
        let target = Target {
            node,
            found,
            boot_mac: *other_nic.unwrap_or(&node.spec.mac),
            disk: disks.first().copied(),
        };
        self.check(target, profile, image)?;
        let mut mirrors = disks.into_iter().skip(1).map(Some);
        mirrors.try_for_each(|disk| self.check(Target { disk, ..target }, profile, image))
    }

    /// `image` may be a deployment's copy, which has no record of its own.
    pub fn check(&self, target: Target, profile: &Profile, image: &Image) -> Result<(), Misfit> {
        let mut same_disk = self
            .images
            .values()
            .filter(|it| it.payload == image.payload);
        let own = same_disk.clone().find(|it| it.name == image.name);
        let known = own.or_else(|| same_disk.find(|it| it.contents.is_some()));
        let Some((what, mut fix)) = known.and_then(|known| self.fault(target, known)) else {
            return Ok(());
        };
        let kind = profile.config_kind();
        let mut others = self.images.values();
        if let Some(other) = others.find(|other| self.would_do(target, kind, other)) {
            fix += &format!("; the site's image {} would fit", other.name);
        }
        let message = format!("image {} {what}", image.name);
        Err(Misfit { message, fix })
    }

    /// Only an image of which enough is known is recommended.
    fn would_do(&self, target: Target, kind: Option<ConfigKind>, image: &Image) -> bool {
        let suits = |contents: &Contents| {
            !contents.drivers.is_empty()
                && kind.is_none_or(|kind| contents.support(kind) == Some(Support::Ready))
        };
        !image.secret
            && image.contents.as_deref().is_some_and(suits)
            && self.fault(target, image).is_none()
    }

    /// What is wrong with the image, and the fix.
    fn fault(&self, target: Target, image: &Image) -> Option<(String, String)> {
        let (contents, found) = (image.contents.as_deref()?, target.found);
        if let Some(arch) = image.arch.filter(|arch| *arch != found.arch) {
            let what = format!("is for {arch}, and the machine is {}", found.arch);
            return Some((what, format!("use an image for {}", found.arch)));
        }
        boot_mode(contents, found.firmware)
            .or_else(|| sectors(contents, target.disk?))
            .or_else(|| drivers(self.site, contents, target))
            .or_else(|| revoked(&contents.loaders, &self.level(target)?))
    }

    /// The SBAT level that will be in force when the machine starts its disk.
    fn level(&self, Target { node, found, .. }: Target) -> Option<Generations> {
        if !found.secure_boot {
            return None;
        }
        let ip = node.reserved_ip().or(node.seen_ip);
        let asked = match ip.and_then(|ip| self.site.subnet_of(ip)) {
            Some((_, subnet)) => self.site.secure_boot(Some(&node.spec), subnet),
            None => self.site.own_secure_boot(&node.spec) == Some(true),
        };
        // A site without iPXE for arm64 starts those machines from shim anyway.
        let loaders = self.images.get(Image::LOADERS);
        let ipxe = loaders.is_some_and(|it| it.files.contains_key(Loader::IpxeArm64.as_str()));
        let gets_shim = asked || (found.arch == Arch::Arm64 && !ipxe);
        let ours = self.shims.0.get(&found.arch).filter(|_| gets_shim);
        let mut level = found.sbat_level.clone();
        for (component, least) in ours.into_iter().flatten() {
            let held = level.entry(component.clone()).or_default();
            *held = (*held).max(*least);
        }
        Some(level)
    }
}

fn boot_mode(contents: &Contents, firmware: Firmware) -> Option<(String, String)> {
    let modes = contents.boot_modes.as_ref()?;
    let (mode, other, lack) = match firmware {
        _ if modes.contains(&firmware) => return None,
        Firmware::Bios => ("BIOS", "UEFI", "boot code for BIOS"),
        Firmware::Uefi => ("UEFI", "BIOS", "EFI system partition with a loader"),
    };
    let mut fix = format!("use an image for {mode}");
    if !modes.is_empty() {
        fix += &format!(", or set the machine to {other} and let it boot from the network once");
    }
    let what = format!("has no {lack}, and the machine starts in {mode} mode");
    Some((what, fix))
}

fn sectors(contents: &Contents, disk: &Disk) -> Option<(String, String)> {
    let (made_for, real) = (contents.sector_bytes?, disk.sector_bytes?);
    let path = &disk.path;
    (made_for != real).then(|| {
        (
            format!("is made for {made_for}-byte sectors, and {path} has {real}-byte sectors"),
            format!("use an image for {real}-byte sectors, or choose another disk"),
        )
    })
}

fn drivers(site: &Site, contents: &Contents, target: Target) -> Option<(String, String)> {
    if contents.drivers.is_empty() {
        return None;
    }
    let lacks = |module: &&String| {
        let kin = KIN.iter().find(|kin| kin.contains(&module.as_str()));
        let mut kin = kin.into_iter().copied().flatten();
        !contents.drivers.contains(*module) && !kin.any(|it| contents.drivers.contains(*it))
    };
    let mut planes = target.node.spec.plane_macs();
    planes.extend(target.node.planes(site).flat_map(|(_, it)| it.macs));
    let nics = target.found.nics.iter();
    let used = nics.filter(|nic| nic.mac == target.boot_mac || planes.contains(&nic.mac));
    let of_nic = used.flat_map(|nic| {
        let lacking = nic_modules(nic).filter(lacks);
        lacking.map(move |module| match nic.mac == target.boot_mac {
            true => format!("{module} for the boot NIC"),
            false => format!("{module} for the NIC {}", nic.mac),
        })
    });
    let of_disk = target.disk.into_iter().flat_map(|disk| {
        let lacking = disk.modules.iter().filter(lacks);
        lacking.map(|module| format!("{module} for the controller of {}", disk.path))
    });
    let lacking: Vec<String> = of_nic.chain(of_disk).collect();
    if lacking.is_empty() {
        return None;
    }
    let fix = match contents.kernels.iter().any(|it| it.contains("-cloud-")) {
        true => {
            "its kernel is made for VMs: use Debian's `generic` image in place of `genericcloud`"
        }
        false => "use an image whose kernel has server drivers, or a newer release",
    };
    let what = format!("lacks the driver {}", lacking.join(", and "));
    Some((what, fix.to_owned()))
}

fn nic_modules(nic: &Nic) -> impl Iterator<Item = &String> {
    let named_alike = |it: &&String| nic.modules.is_empty() && NAMED_ALIKE.contains(&it.as_str());
    let from_old_agent = nic.driver.iter().filter(named_alike);
    nic.modules.iter().chain(from_old_agent)
}

/// Only shim enforces a level, on itself and on the loader beside it. The
/// agent's boot entry names a vendor's folder if there is one.
fn revoked(loaders: &[EfiLoader], level: &Generations) -> Option<(String, String)> {
    let folder = |loader: &EfiLoader| {
        let (folder, _) = loader.path.rsplit_once('/').unwrap_or_default();
        folder.to_ascii_lowercase()
    };
    let shims = loaders.iter().filter(|it| it.sbat.contains_key("shim"));
    let mut folders: Vec<String> = shims.map(folder).collect();
    if folders.iter().any(|it| it != "efi/boot") {
        folders.retain(|it| it != "efi/boot");
    }
    let too_old = |loader: &EfiLoader| {
        loader.sbat.iter().find_map(|(component, has)| {
            let least = level.get(component).filter(|least| has < *least)?;
            Some(format!(
                "would not start under Secure Boot: its {} has the SBAT generation \
                 {component},{has}, and shim leaves the machine demanding {component},{least}",
                loader.path
            ))
        })
    };
    let faults = folders.iter().map(|name| {
        let mut beside = loaders.iter().filter(|it| folder(it) == *name);
        beside.find_map(too_old)
    });
    let what = faults.collect::<Option<Vec<_>>>()?.into_iter().next()?;
    let fix = "use a newer build of the image, or turn Secure Boot off";
    Some((what, fix.to_owned()))
}
