//! The ways in which a VM can start, and what each asks of QEMU.

use anyhow::{Context, Result};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

/// Has a guest's systemd turn off address space randomisation. QEMU translates a
/// library's code again for each address that it is loaded at, which slows a boot greatly.
const FIXED_ADDRESSES: &str =
    "type=11,value=io.systemd.credential:sysctl.extra=kernel.randomize_va_space=0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    /// SeaBIOS, and the iPXE in QEMU's NIC ROM.
    Bios,
    /// OVMF's own PXE client, which fetches its loader over TFTP.
    Uefi,
    /// OVMF, and the iPXE in QEMU's NIC ROM.
    UefiIpxe,
    /// OVMF's HTTP boot, with PXE turned off.
    UefiHttp,
    /// OVMF's own PXE client, trusting only Microsoft's keys.
    SecureBoot,
    /// The same keys, and HTTP boot with PXE turned off.
    SecureBootHttp,
    /// The same keys, and the iPXE in QEMU's NIC ROM.
    SecureBootIpxe,
    /// AAVMF's own PXE client.
    Arm64,
}

/// A UEFI build: its code, and the variables that a new machine starts with.
#[derive(Debug)]
pub(super) struct Flash {
    pub code: PathBuf,
    pub variables: PathBuf,
}

impl Firmware {
    pub(super) fn emulator(self) -> &'static str {
        match self {
            Self::Arm64 => "qemu-system-aarch64",
            _ => "qemu-system-x86_64",
        }
    }

    /// The package of its UEFI build.
    pub(super) fn package(self) -> &'static str {
        match self {
            Self::Arm64 => "qemu-efi-aarch64",
            _ => "ovmf",
        }
    }

    pub(super) fn tpm_device(self) -> &'static str {
        match self {
            Self::Arm64 => "tpm-tis-device",
            _ => "tpm-tis",
        }
    }

    /// Whether the boot NIC keeps QEMU's ROM, which would take over from the firmware.
    pub(super) fn uses_rom(self) -> bool {
        matches!(self, Self::Bios | Self::UefiIpxe | Self::SecureBootIpxe)
    }

    /// Debian and Ubuntu share these paths. Their newer releases have only the
    /// 4 MB builds, and code and variables must be of one size.
    pub(super) fn flash(self) -> Result<Option<Flash>> {
        let package = self.package();
        let (family, builds): (_, &[&str]) = match self {
            Self::Bios => return Ok(None),
            Self::Uefi | Self::UefiIpxe | Self::UefiHttp => ("OVMF", &["_4M", ""]),
            Self::SecureBoot | Self::SecureBootHttp | Self::SecureBootIpxe => {
                ("OVMF", &["_4M.ms", ".ms"])
            }
            Self::Arm64 => ("AAVMF", &[""]),
        };
        let folder = Path::new("/usr/share").join(family);
        let mut candidates = builds.iter().map(|build| Flash {
            code: folder.join(format!("{family}_CODE{build}.fd")),
            variables: folder.join(format!("{family}_VARS{build}.fd")),
        });
        let found = candidates.find(|flash| flash.code.is_file() && flash.variables.is_file());
        let missing = || format!("{family} is missing: install the package {package}");
        found.with_context(missing).map(Some)
    }

    /// QEMU's arguments for the board and its processor.
    pub(super) fn board(self) -> Vec<&'static str> {
        let mut arguments = match self {
            // Without graphics, SeaBIOS and iPXE write to the serial port.
            Self::Bios => vec!["-machine", "q35,graphics=off"],
            Self::Uefi | Self::UefiIpxe | Self::UefiHttp => vec!["-machine", "q35"],
            Self::SecureBoot | Self::SecureBootHttp | Self::SecureBootIpxe => vec![
                "-machine",
                "q35,smm=on",
                "-global",
                "driver=cfi.pflash01,property=secure,value=on",
            ],
            // Newer cores have pointer authentication, which is very slow to emulate.
            Self::Arm64 => vec!["-machine", "virt", "-cpu", "cortex-a57"],
        };
        arguments.extend(match self != Self::Arm64 && has_kvm() {
            true => ["-accel", "kvm", "-cpu", "host"],
            false => ["-accel", "tcg", "-smbios", FIXED_ADDRESSES],
        });
        // No wait at a menu, and a BIOS that finds nothing to boot tries again.
        arguments.extend([
            "-boot",
            "menu=on,splash-time=0,strict=on,reboot-timeout=5000",
        ]);
        // Each kind of network boot that gets no answer costs a minute.
        arguments.extend(["-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n"]);
        arguments.extend(["-fw_cfg", "name=opt/org.tianocore/IPv6Support,string=n"]);
        if matches!(self, Self::UefiHttp | Self::SecureBootHttp) {
            arguments.extend(["-fw_cfg", "name=opt/org.tianocore/IPv4PXESupport,string=n"]);
        }
        arguments
    }
}

/// Some virtual hosts have a `/dev/kvm` that cannot boot a stock kernel; their
/// processors show neither of these flags.
pub fn has_kvm() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut words = cpus.split_whitespace();
    words.any(|word| matches!(word, "vmx" | "svm"))
        && File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}
