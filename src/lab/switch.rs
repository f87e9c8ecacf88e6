//! Networks: a bridge, with veth pairs to hosts and taps to VMs.

use super::{Host, wait_for};
use anyhow::Result;
use rackd_model::Mac;
use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

/// The switch passes jumbo frames, so that each host's own MTU decides.
const MTU: u32 = 9216;
/// The kernel may put off a change of carrier for a second.
const CARRIER_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Switch {
    pub(super) wires: Host,
    pub(super) bridge: String,
}

/// What joins one interface to a switch.
#[derive(Clone, Debug)]
pub struct Cable {
    switch: Switch,
    port: String,
}

impl Switch {
    pub(super) fn create(wires: Host, name: &str) -> Result<Self> {
        let bridge = format!("br-{name}");
        wires.ip(&format!("link add {bridge} up type bridge"))?;
        Ok(Self { wires, bridge })
    }

    /// Its namespace, and its name there.
    pub fn bridge(&self) -> (&Host, &str) {
        (&self.wires, &self.bridge)
    }

    /// Gives `host` an interface on this network, up and passing frames.
    /// `address` is like `198.18.0.1/24`.
    pub fn plug(
        &self,
        host: &Host,
        interface: &str,
        mac: Option<Mac>,
        address: Option<&str>,
    ) -> Result<Cable> {
        let cable = self.cable();
        let (port, bridge, namespace) = (&cable.port, &self.bridge, host.namespace());
        let mac = mac.map(|mac| format!("address {mac}")).unwrap_or_default();
        self.wires.ip(&format!(
            "link add {port} mtu {MTU} master {bridge} up \
             type veth peer name {interface} {mac} mtu 1500 netns {namespace}"
        ))?;
        if let Some(address) = address {
            host.ip(&format!("address add {address} dev {interface}"))?;
        }
        host.ip(&format!("link set dev {interface} up"))?;
        cable.wait_until_forwarding()?;
        wait_for(&format!("a carrier on {interface}"), CARRIER_LIMIT, || {
            let link = host.ip(&format!("link show dev {interface}"))?;
            Ok(link.contains("state UP").then_some(()))
        })?;
        Ok(cable)
    }

    /// A port for a VM's NIC.
    pub(super) fn tap(&self) -> Result<Cable> {
        let cable = self.cable();
        let (port, bridge) = (&cable.port, &self.bridge);
        self.wires.ip(&format!("tuntap add {port} mode tap"))?;
        let join = format!("link set {port} mtu {MTU} master {bridge} up");
        self.wires.ip(&join)?;
        Ok(cable)
    }

    fn cable(&self) -> Cable {
        static PORTS: AtomicU32 = AtomicU32::new(0);
        Cable {
            switch: self.clone(),
            port: format!("port{}", PORTS.fetch_add(1, Ordering::Relaxed)),
        }
    }
}

impl Cable {
    /// The switch's end: an interface of [`Self::wires`].
    pub fn port(&self) -> &str {
        &self.port
    }

    /// The namespace of the switch, where `nft` and `tc` can spoil the traffic.
    pub fn wires(&self) -> &Host {
        &self.switch.wires
    }

    /// Drops every frame and tells neither end, like a fault further along.
    pub fn cut(&self) -> Result<()> {
        self.set("nomaster")
    }

    /// Takes the carrier away from a host, like a pulled plug.
    pub fn unplug(&self) -> Result<()> {
        self.set("down")
    }

    /// Undoes [`Self::cut`] and [`Self::unplug`].
    pub fn mend(&self) -> Result<()> {
        self.set(&format!("master {} up", self.switch.bridge))?;
        self.wait_until_forwarding()
    }

    /// Makes the switch drop larger frames here without a word.
    pub fn limit_mtu(&self, mtu: u32) -> Result<()> {
        self.set(&format!("mtu {mtu}"))
    }

    fn set(&self, words: &str) -> Result<()> {
        let words = format!("link set {} {words}", self.port);
        self.wires().ip(&words).map(drop)
    }

    pub(super) fn wait_until_forwarding(&self) -> Result<()> {
        wait_for("a switch port to forward", CARRIER_LIMIT, || {
            let words = format!("-details link show {}", self.port);
            let link = self.wires().ip(&words)?;
            Ok(link.contains("state forwarding").then_some(()))
        })
    }
}
