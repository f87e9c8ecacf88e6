//! The machine's Ethernet ports.

use super::{
    modules,
    sysfs::{flag, link_name, names, number, text, unpadded},
};
use rackd_model::{Mac, Nic, PciAddress};
use std::{
    os::{fd::AsRawFd, unix::net::UnixDatagram},
    path::{Path, PathBuf},
};

/// `type` for Ethernet, `addr_assign_type` for an address that the kernel made
/// up, and the bit of `flags` for a NIC that has been started.
const ETHERNET: u32 = 1;
const RANDOM_ADDRESS: u32 = 1;
const UP: u32 = 1;

fn folder(root: &Path) -> PathBuf {
    root.join("sys/class/net")
}

/// The interfaces that are Ethernet hardware.
pub(crate) fn nic_names(root: &Path) -> Vec<String> {
    let mut names = names(&folder(root));
    names.retain(|name| {
        let nic = folder(root).join(name);
        nic.join("device").exists() && number(nic.join("type")) == Some(ETHERNET)
    });
    names
}

/// Nothing in the image sets a MAC, so each is the permanent one. A MAC that
/// the kernel made up differs at every boot, and identifies nothing.
pub fn nics(root: &Path, boot: Mac) -> Vec<Nic> {
    let read = |name: String| {
        let nic = folder(root).join(&name);
        let mac: Mac = text(nic.join("address"))?.parse().ok()?;
        if number(nic.join("addr_assign_type")) == Some(RANDOM_ADDRESS) && mac != boot {
            return None;
        }
        let usb = link_name(nic.join("device/subsystem")).is_some_and(|bus| bus == "usb");
        Some(Nic {
            mac,
            driver: link_name(nic.join("device/driver")),
            modules: modules::of(&nic.join("device")),
            pci: pci_address(&nic.join("device")).filter(|_| !usb),
            link: has_link(root, &name),
            // An unknown speed reads as -1, or on some drivers as 0.
            negotiating: false,
            speed_mbps: number(nic.join("speed")).filter(|speed| (1..u32::MAX).contains(speed)),
            usb,
            // The kernel knows nothing of a machine that is laid out in a folder.
            firmware: (root == Path::new("/")).then(|| firmware(&name)).flatten(),
            lldp: None,
            name,
        })
    };
    nic_names(root).into_iter().filter_map(read).collect()
}

/// As `ethtool --driver` shows it.
fn firmware(name: &str) -> Option<String> {
    /// From `linux/sockios.h` and `linux/ethtool.h`.
    const SIOCETHTOOL: libc::Ioctl = 0x8946;
    const GET_DRIVER_INFO: u32 = 3;
    /// `struct ifreq`.
    #[repr(C)]
    struct Request([u8; 16], *mut u8, [u8; 16]);

    // `struct ethtool_drvinfo`: the command, and 32 bytes each for three texts and more.
    let mut info = [0; 196];
    info[..4].copy_from_slice(&GET_DRIVER_INFO.to_ne_bytes());
    let mut request = Request([0; 16], info.as_mut_ptr(), [0; 16]);
    (request.0[..15].get_mut(..name.len())?).copy_from_slice(name.as_bytes());
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: both structs have the kernel's sizes, and outlive the call.
    if unsafe { libc::ioctl(socket.as_raw_fd(), SIOCETHTOOL, &raw mut request) } != 0 {
        return None;
    }
    unpadded(info[68..100].split(|byte| *byte == 0).next()?).filter(|it| it != "N/A")
}

/// That of the device or, as with virtio, of the nearest one above it.
fn pci_address(device: &Path) -> Option<String> {
    let device = device.canonicalize().ok()?;
    let address = |it: &Path| it.file_name()?.to_str()?.parse::<PciAddress>().ok();
    Some(device.ancestors().find_map(address)?.to_string())
}

/// The kernel's number for it.
pub(crate) fn index(root: &Path, name: &str) -> Option<i32> {
    number(folder(root).join(name).join("ifindex"))
}

pub(crate) fn has_link(root: &Path, name: &str) -> bool {
    flag(folder(root).join(name).join("carrier"))
}

pub(crate) fn is_up(root: &Path, name: &str) -> bool {
    let flags = text(folder(root).join(name).join("flags")).unwrap_or_default();
    u32::from_str_radix(flags.trim_start_matches("0x"), 16).is_ok_and(|flags| flags & UP != 0)
}
