//! The kernel's ARP table.

use rackd_model::Mac;
use socket2::{Domain, Socket, Type};
use std::{net::Ipv4Addr, os::fd::AsRawFd};

/// The MAC that answers for `ip` on the interface called `interface`, if the
/// kernel knows it already. It sends nothing and does not wait.
pub fn neighbour(interface: &str, ip: Ipv4Addr) -> Option<Mac> {
    // SAFETY: `arpreq` is plain integers, for which all zeros is valid.
    let mut request: libc::arpreq = unsafe { std::mem::zeroed() };
    if interface.len() >= request.arp_dev.len() {
        return None;
    }
    let fill = |field: &mut [libc::c_char], bytes: &[u8]| {
        field
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from as libc::c_char);
    };
    fill(&mut request.arp_dev, interface.as_bytes());
    request.arp_pa.sa_family = libc::AF_INET as libc::sa_family_t;
    // In a `sockaddr_in` the address follows a two-byte port.
    fill(&mut request.arp_pa.sa_data[2..], &ip.octets());

    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
    // SAFETY: SIOCGARP reads and writes one `arpreq`, which outlives the call.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGARP as _, &raw mut request) };
    let mac = Mac(std::array::from_fn(|n| request.arp_ha.sa_data[n] as u8));
    let resolved = status == 0 && request.arp_flags & libc::ATF_COM != 0;
    (resolved && request.arp_ha.sa_family == libc::ARPHRD_ETHER && mac.is_unicast()).then_some(mac)
}
