//! Finds the boot NIC by its MAC, and keeps an address on it with udhcpc.

use super::{
    console::Console,
    devices::{Devices, LOOK_EVERY},
    inventory,
};
use anyhow::{Context, Result, bail};
use rackd_model::Mac;
use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};
use tokio::process::{Child, Command};

/// The image's script that applies a lease, and the file where it notes the address.
const USE_LEASE: &str = "/sbin/use-lease";
const LEASE_FILE: &str = "/run/lease";
const LEASE_LOOK_EVERY: Duration = Duration::from_millis(20);
/// How often the console hears what the agent is still waiting for.
const REMIND_EVERY: Duration = Duration::from_secs(10);

/// Waits until the NIC with this MAC has an address.
pub(crate) async fn join(mac: Mac, console: &mut Console) -> Result<Dhcp> {
    let mut dhcp = Dhcp::start(&find(mac, console).await?)?;
    dhcp.wait_for_address(console).await?;
    Ok(dhcp)
}

/// Waits for the NIC with this MAC, and gives its name.
pub(crate) async fn find(mac: Mac, console: &mut Console) -> Result<String> {
    console.say("loading drivers");
    let mut reminded = Instant::now();
    loop {
        Devices::scan().await?;
        let nics = inventory::nics(Path::new("/"), mac);
        if let Some(nic) = nics.iter().find(|nic| nic.mac == mac) {
            return Ok(nic.name.clone());
        }
        if reminded.elapsed() >= REMIND_EVERY {
            reminded = Instant::now();
            let others: Vec<String> = nics.iter().map(|nic| nic.mac.to_string()).collect();
            console.say(&format!(
                "no NIC has the MAC {mac}: this image may lack its driver or firmware (found: {})",
                if others.is_empty() {
                    "none".to_owned()
                } else {
                    others.join(", ")
                }
            ));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// A DHCP client that renews its lease for as long as this value lives.
pub(crate) struct Dhcp {
    nic: String,
    client: Child,
    address: String,
}

impl Dhcp {
    pub(crate) fn start(nic: &str) -> Result<Self> {
        let client = Command::new("udhcpc")
            .args(["-f", "-i", nic, "-s", USE_LEASE])
            // Ask every two seconds without end: a switch port may take long to forward.
            .args(["-T", "2", "-A", "2"])
            .args(["-O", "mtu", "-O", "staticroutes"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run udhcpc")?;
        Ok(Self {
            nic: nic.to_owned(),
            client,
            address: String::new(),
        })
    }

    /// Returns at once while the lease holds.
    pub(crate) async fn wait_for_address(&mut self, console: &mut Console) -> Result<()> {
        let nic = &self.nic;
        let mut reminded = None::<Instant>;
        loop {
            if let Some(status) = self.client.try_wait()? {
                bail!("the DHCP client on {nic} ended with {status}");
            }
            if let Ok(address) = fs::read_to_string(LEASE_FILE) {
                if address != self.address {
                    console.say(&format!("{nic} has the address {address}"));
                    self.address = address;
                }
                return Ok(());
            }
            if reminded.is_none_or(|at| at.elapsed() >= REMIND_EVERY) {
                reminded = Some(Instant::now());
                console.say(&if inventory::has_link(Path::new("/"), nic) {
                    format!("waiting for a DHCP answer on {nic}")
                } else {
                    format!("waiting for a link on {nic}")
                });
            }
            tokio::time::sleep(LEASE_LOOK_EVERY).await;
        }
    }
}
