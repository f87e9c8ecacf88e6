//! The contents of `images/`, embedded so that recipes work outside a checkout.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path};

macro_rules! embed {
    ($($path:literal,)+) => {
        &[$(($path, include_str!(concat!("../../images/", $path))),)+]
    };
}

const SOURCES: &[(&str, &str)] = embed![
    "debian-ignition.sh",
    "debian-live.sh",
    "enlist.sh",
    "files/debian-ignition/sbin/configure",
    "files/debian-ignition/settings/etc/ssh/sshd_config.d/90-ignition.conf",
    "files/debian-ignition/settings/etc/systemd/network/90-boot.network",
    "files/debian-ignition/settings/etc/systemd/system-preset/80-rackd.preset",
    "files/debian-live/sbin/configure",
    "files/debian-live/settings/etc/cloud/cloud.cfg.d/90-rackd.cfg",
    "files/early/sbin/load-drivers",
    "files/early/sbin/prepare",
    "files/early/sbin/use-lease",
    "files/enlist/etc/inittab",
    "files/enlist/etc/modprobe.d/ipmi.conf",
    "files/enlist/etc/modprobe.d/scsi.conf",
    "files/enlist/init",
    "files/first-stage/sbin/modprobe",
    "files/steps/sbin/run-step",
    "files/steps/share/steps/cpu",
    "files/steps/share/steps/disk-health",
    "files/steps/share/steps/disk-read",
    "files/steps/share/steps/link-speed",
    "files/steps/share/steps/memory",
    "files/steps/share/steps/stress",
    "files/system/init",
    "files/system/masks",
    "files/system/settings/etc/systemd/system.conf.d/90-rackd.conf",
    "files/system/settings/etc/systemd/system/ssh.service.d/rackd.conf",
    "layers/agent.sh",
    "layers/drivers.sh",
    "layers/media.sh",
    "layers/packages.sh",
    "layers/root.sh",
    "layers/settings.sh",
    "layers/stages.sh",
    "layers/tools.sh",
    "lib/cache.sh",
    "lib/linux.sh",
    "lib/tools.sh",
    "loaders.sh",
    "modules/first-stages",
    "modules/hardware",
    "modules/install",
    "modules/layouts",
    "modules/system",
];

pub(crate) fn unpack(folder: &Path) -> io::Result<()> {
    for (name, text) in SOURCES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, text)?;
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn the_binaries_hold_every_file_of_the_recipes() {
        let unpacked = tempfile::tempdir().unwrap();
        super::unpack(unpacked.path()).unwrap();
        let diff = Command::new("diff")
            .args(["-rq", concat!(env!("CARGO_MANIFEST_DIR"), "/../../images")])
            .arg(unpacked.path())
            .output()
            .expect("install the package diffutils");
        assert!(diff.status.success(), "{diff:?}");
    }
}
