//! Clients that are cheap enough for one core to tire a server, and that check
//! what they get. Each runs inside [`crate::rig::Rig::drive`].
//!
//! Over a veth pair the server pays for waking a client, which it never does
//! for a real machine. Where packets are small that would be a fifth of its
//! work, so the DHCP clients never sleep, nor does perfdhcp, and TFTP is measured
//! both ways.

pub mod dhcp;
pub mod http;
pub mod storm;
pub mod tftp;

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    time::Duration,
};

/// Tells which sockets have something to read, at a cost that does not grow
/// with their number.
pub struct Readable(OwnedFd);

impl Readable {
    pub fn new() -> Self {
        // SAFETY: it takes no pointer.
        let fd = unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) };
        assert!(fd >= 0, "{}", io::Error::last_os_error());
        // SAFETY: the descriptor is open, and nothing else owns it.
        Self(unsafe { OwnedFd::from_raw_fd(fd) })
    }

    /// Until the socket is closed.
    pub fn watch(&self, socket: &impl AsRawFd, number: usize) {
        let mut event = libc::epoll_event {
            events: libc::EPOLLIN as u32,
            u64: number as u64,
        };
        let (epoll, fd) = (self.0.as_raw_fd(), socket.as_raw_fd());
        // SAFETY: the event outlives the call.
        let added = unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &raw mut event) };
        assert!(added == 0, "{}", io::Error::last_os_error());
    }

    /// The numbers of some that are readable, or none once `limit` has passed.
    pub fn wait(&self, limit: Duration) -> impl Iterator<Item = usize> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        let (room, millis) = (events.len() as i32, limit.as_millis() as i32);
        // SAFETY: there is room for as many events as it is told.
        let count =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), room, millis) };
        let ready = events.into_iter().take(count.try_into().unwrap_or(0));
        ready.map(|event| event.u64 as usize)
    }
}
