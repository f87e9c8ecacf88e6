//! One IPMI command to the machine's own BMC, through the kernel's `linux/ipmi.h`.

use crate::devices::is_readable;
use anyhow::{Context, Result, ensure};
use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

pub(super) const DEVICE: &str = "/dev/ipmi0";
const SEND_COMMAND: libc::Ioctl = 0x8028_690d_u32 as libc::Ioctl;
const RECEIVE_MESSAGE: libc::Ioctl = 0xc030_690b_u32 as libc::Ioctl;
/// The kernel itself answers for a BMC that is silent, well within this.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// `struct ipmi_system_interface_addr`: the type, the channel and the LUN.
#[repr(C)]
struct Address(i32, i16, u8);

/// `struct ipmi_msg`.
#[repr(C)]
struct Message {
    function: u8,
    command: u8,
    length: u16,
    data: *mut u8,
}

/// `struct ipmi_req`.
#[repr(C)]
struct Envelope {
    address: *mut Address,
    address_bytes: u32,
    id: libc::c_long,
    message: Message,
}

/// `struct ipmi_recv`: the kind of message, and then the same fields.
#[repr(C)]
struct Received(i32, Envelope);

const _: () = assert!(size_of::<Envelope>() == 40 && size_of::<Received>() == 48);

/// Returns the completion code, and then the data. The device is opened for this command
/// alone, so a late answer cannot be taken for the next one's.
pub(super) fn exchange((function, command): (u8, u8), data: &[u8]) -> Result<Vec<u8>> {
    let device = File::open(DEVICE).with_context(|| format!("cannot open {DEVICE}"))?;
    let (mut address, mut buffer) = (Address(0x0c, 0x0f, 0), [0; 272]);
    buffer[..data.len()].copy_from_slice(data);
    let mut envelope = Received(
        0,
        Envelope {
            address: &raw mut address,
            address_bytes: size_of::<Address>() as u32,
            id: 0,
            message: Message {
                function,
                command,
                length: data.len() as u16,
                data: buffer.as_mut_ptr(),
            },
        },
    );
    let check = |result: i32| match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // SAFETY: the address and the buffer have the lengths given, and outlive the call.
    check(unsafe { libc::ioctl(device.as_raw_fd(), SEND_COMMAND, &raw mut envelope.1) })?;
    ensure!(is_readable(&device, ANSWER_LIMIT), "the BMC is silent");
    envelope.1.message.length = 272;
    // SAFETY: likewise; the kernel writes no more than those lengths.
    check(unsafe { libc::ioctl(device.as_raw_fd(), RECEIVE_MESSAGE, &raw mut envelope) })?;
    let length = usize::from(envelope.1.message.length);
    Ok(buffer.into_iter().take(length).collect())
}
