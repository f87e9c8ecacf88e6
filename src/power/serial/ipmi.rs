//! Serial over LAN, through `ipmitool`.

use super::{
    Opened, SerialError, SerialFault,
    program::{self, Habits},
};
use crate::{error::quote, ipmi::Ipmi};
use rackd_model::{IpmiAddress, IpmiOptions, Node, Secret, Server};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

const PORT: u16 = 623;
/// ipmitool's escape key. What is typed is UTF-8, which never has this byte.
const ESCAPE: &[u8] = b"\xff";
const HABITS: Habits = Habits {
    greeting: "[SOL Session operational",
    doubt: Duration::ZERO,
    escape: None,
};

pub(super) async fn open(
    address: &IpmiAddress,
    login: (&str, &Secret),
    options: IpmiOptions,
    node: &Node,
    force: bool,
) -> Opened {
    let ipmi = Ipmi::new(address, login, options, node)?;
    if force {
        // It fails if there is no session. Any other failure shows again below.
        let mut command = ipmi.logged_in().await?;
        crate::program::run(command.args(["sol", "deactivate"]), "", "ipmitool").await?;
    }
    let mut command = ipmi.logged_in().await?;
    // With one try, a single lost packet would end the session.
    command.args(["-R", "4", "-e"]);
    command.arg(OsStr::from_bytes(ESCAPE));
    command.args(["sol", "activate"]);
    let (address, password) = (address.clone(), login.1.clone());
    program::open(command, HABITS, move |said: &str| {
        explain(&address, &password, said)
    })
    .await
}

/// Redfish carries no console. It only points to IPMI or SSH at the same BMC.
pub(super) async fn beside_redfish(
    server: &Server,
    login: (&str, &Secret),
    node: &Node,
    force: bool,
) -> Opened {
    let host = server.address.host.clone();
    let address = IpmiAddress { host, port: PORT };
    let opened = open(&address, login, IpmiOptions::default(), node, force).await;
    opened.map_err(|error| match error.fault {
        SerialFault::Busy => error,
        fault => SerialError::new(
            fault,
            format!("Redfish carries no console, so the BMC's IPMI was tried: {error}"),
        ),
    })
}

fn explain(address: &IpmiAddress, password: &Secret, said: &str) -> SerialError {
    if said.contains("already active") || said.contains("activation limit reached") {
        return SerialError::busy(address);
    }
    if said.contains("SOL payload disabled") {
        let message = format!(
            "{address} has serial over LAN turned off; turn it on in the BMC, for this user too"
        );
        return SerialError::new(SerialFault::Lasting, message);
    }
    let mut lines = said.lines().rev();
    let last = lines.find(|it| it.starts_with("Error") || it.contains("SOL"));
    let last = quote(last.unwrap_or("it has ended"), [password.expose()]);
    let message = format!("ipmitool has no console at {address}: {last}");
    SerialError::new(SerialFault::Passing, message)
}
