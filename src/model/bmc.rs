//! A BMC whose address the machine reported, and the user that the agent makes in it.
//! [`View::control_of`] is the one place that says how a node is powered.
//! `docs/design/security.md` has the reasons for its rules.

use super::{
    Control, DhcpMode, Driver, Id, Inventory, IpmiAddress, Label, Mac, Name, Node, NodeSpec,
    PowerKeys, Problem, Secret, SecretRef, Site, Unknown, View, WebAddress,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// The only user that the agent touches.
pub const BMC_USER: &str = "rackd";

/// What a machine said of its BMC when it was accepted, or first said after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BmcAddress {
    pub ip: Ipv4Addr,
    pub mac: Option<Mac>,
    /// An operator has vouched for it.
    pub confirmed: bool,
    /// Another address that it has reported since. A report of none leaves this as it is.
    pub moved_to: Option<Ipv4Addr>,
}

impl BmcAddress {
    fn new(ip: Ipv4Addr, mac: Option<Mac>, confirmed: bool) -> Self {
        Self {
            ip,
            mac,
            confirmed,
            moved_to: None,
        }
    }
}

/// How far [`BMC_USER`] has come. Each password has an id, which names its secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BmcUser {
    /// The password that the BMC has taken.
    pub made: Option<Id>,
    /// One that an agent was given since, and has not reported on.
    pub given: Option<Id>,
    /// Why the last try failed.
    pub failure: Option<String>,
    /// No agent is asked again.
    pub settled: bool,
}

impl BmcUser {
    pub fn secret(password: Id) -> Name {
        let name = format!("bmc-{password}").parse();
        name.expect("hex digits are fit for a name")
    }

    pub fn passwords(&self) -> impl Iterator<Item = Id> {
        self.made.into_iter().chain(self.given)
    }

    /// As long as every BMC allows, and within the rules of the strict ones: each class
    /// of character, and none twice in a row.
    pub fn new_password() -> Secret {
        use rand::distr::{Alphanumeric, SampleString};
        let classes = [
            u8::is_ascii_uppercase as fn(&u8) -> bool,
            u8::is_ascii_lowercase,
            u8::is_ascii_digit,
        ];
        loop {
            let mut text = Alphanumeric.sample_string(&mut rand::rng(), 15);
            text.insert(8, '-');
            let bytes = text.as_bytes();
            if classes.iter().all(|class| bytes.iter().any(*class))
                && bytes.windows(2).all(|pair| pair[0] != pair[1])
            {
                return Secret::new(text);
            }
        }
    }
}

/// Why a node cannot be powered, with the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoControl {
    #[error(
        "it has no power driver; set power on it in the site file, or by `rackctl node set --power`"
    )]
    NoDriver,
    #[error("{}", .0.iter().map(|it| format!("power.{it}")).join("; "))]
    Incomplete(Vec<Problem>),
    #[error(
        "power.address is missing, and its machine has reported no BMC with an address; boot it \
         from the network with a current enlist image, or add the address"
    )]
    Unreported,
    #[error("its machine reports a BMC at {0}, which no BMC can have; add power.address")]
    Impossible(Ipv4Addr),
    #[error(
        "its BMC was at {was}, and its machine now reports {now}; if that is right, run \
         `rackctl node set {node} --accept-bmc`"
    )]
    Moved {
        node: Label,
        was: Ipv4Addr,
        now: Ipv4Addr,
    },
    #[error(
        "its machine reports a BMC at {ip}, and no password goes there since {reason}; if the \
         address is right, run `rackctl node set {node} --accept-bmc`"
    )]
    Unconfirmed {
        node: Label,
        ip: Ipv4Addr,
        reason: &'static str,
    },
    #[error(
        "its machine reports a BMC at {0}, which is also an address of {1}; correct the BMC's \
         address, or add power.address to the node that it belongs to"
    )]
    Shared(Ipv4Addr, Label),
    #[error("{0} has the same power.address; correct one of the two")]
    Twin(Label),
    #[error("it is not accepted, so the BMC that its machine reports is not used")]
    NotAccepted,
    #[error("its BMC's user is not made yet; boot the machine from the network")]
    NoUser,
    #[error(
        "its BMC's user could not be made: {1}; to try again, run \
         `rackctl node set {0} --remake-bmc-user`"
    )]
    UserFailed(Label, String),
}

/// Those that no host on the internet can have.
fn is_internal(ip: Ipv4Addr) -> bool {
    ip.is_private() || matches!(ip.octets(), [100, 64..=127, ..] | [198, 18 | 19, ..])
}

impl PowerKeys {
    pub fn is_for_bmc(&self) -> bool {
        matches!(self.driver, Some(Driver::Ipmi | Driver::Redfish))
    }

    /// Whether the machine is to tell the address.
    pub fn finds_address(&self) -> bool {
        self.is_for_bmc() && self.address.is_none()
    }

    fn makes_user(&self) -> bool {
        self.is_for_bmc() && self.make_user == Some(true)
    }

    fn set_ip(&mut self, ip: Ipv4Addr) {
        self.address = Some(match self.driver {
            Some(Driver::Redfish) => format!("https://{ip}"),
            _ => ip.to_string(),
        });
    }

    fn set_own_user(&mut self, password: Id) {
        let secret = BmcUser::secret(password);
        (self.user, self.password) = (Some(BMC_USER.to_owned()), Some(SecretRef { secret }));
    }

    /// What is wrong or missing, apart from what the machine will supply.
    pub fn lacks(mut self) -> Vec<Problem> {
        if self.finds_address() {
            self.set_ip(Ipv4Addr::UNSPECIFIED);
        }
        if self.makes_user() && self.user.is_none() && self.password.is_none() {
            self.set_own_user(Id([0; 16]));
        }
        self.control().err().unwrap_or_default()
    }
}

impl Node {
    /// The last address that its machine gave.
    pub fn reported_bmc(&self) -> Option<Ipv4Addr> {
        self.bmc_address.map(|it| it.moved_to.unwrap_or(it.ip))
    }

    /// Call it before `report` replaces the inventory.
    pub(crate) fn note_bmc(&mut self, report: &Inventory) {
        let (ip, mac) = report
            .bmc
            .as_ref()
            .map_or((None, None), |it| (it.ip, it.mac));
        let confirmed = self.bmc_address.is_some_and(|it| it.confirmed);
        // The machine that has the declared NIC takes the place of one that only listed it.
        let is_open = !self.is_accepted() || (self.is_unverified() && !confirmed);
        match (self.bmc_address.as_mut().filter(|_| !is_open), ip) {
            (Some(known), Some(ip)) => known.moved_to = Some(ip).filter(|ip| *ip != known.ip),
            (Some(_), None) => {}
            (None, _) => self.bmc_address = ip.map(|ip| BmcAddress::new(ip, mac, false)),
        }
    }

    /// An operator vouches for the address that its machine last reported, if there is one.
    pub fn accept_bmc(&mut self) -> Option<Ipv4Addr> {
        let ip = self.reported_bmc()?;
        let mac = || self.inventory.as_ref()?.bmc.as_ref()?.mac;
        self.bmc_address = Some(BmcAddress::new(ip, mac(), true));
        Some(ip)
    }

    /// What no two nodes may share, since a command for one would switch the other.
    pub(crate) fn written_bmc(&self) -> Option<String> {
        let address = self.spec.power.as_ref()?.address.as_ref()?;
        Some(address.trim_end_matches('/').to_ascii_lowercase())
    }

    /// The address that is written for its BMC, or else those that its machine has reported.
    pub(crate) fn bmc_ips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let written = self.spec.power.as_ref().and_then(|it| it.address.as_ref());
        let ips = match written {
            Some(address) => {
                let host = (address.parse().map(|it: WebAddress| it.host))
                    .or_else(|_| address.parse().map(|it: IpmiAddress| it.host));
                [host.ok().and_then(|it| it.parse::<Ipv4Addr>().ok()), None]
            }
            None => [self.bmc_address.map(|it| it.ip), self.reported_bmc()],
        };
        ips.into_iter().flatten()
    }

    /// What its agent said of the `password` that it was given.
    pub(crate) fn settle_bmc_user(&mut self, password: Id, failure: Option<&String>) -> Option<()> {
        let user = self.bmc_user.as_mut()?;
        user.given.take_if(|given| *given == password)?;
        user.made = failure.is_none().then_some(password).or(user.made);
        (user.failure, user.settled) = (failure.cloned(), true);
        Some(())
    }
}

impl Site {
    /// The secret that a node's `power` or its host names.
    pub fn named_power_secret(&self, spec: &NodeSpec) -> Option<Name> {
        match self.power_keys(spec).filter(PowerKeys::is_for_bmc) {
            Some(keys) => Some(keys.password?.secret),
            None => self.control(spec)?.secret().cloned(),
        }
    }

    /// The secrets that `rack` needs to power a node, if it serves the node.
    pub fn power_secrets(&self, node: &Node, rack: &Name) -> Vec<Name> {
        if !self.serves(rack, node) || node.rack_unconfirmed {
            return Vec::new();
        }
        let own = node.bmc_user.iter().flat_map(|it| it.passwords());
        let named = self.named_power_secret(&node.spec);
        named.into_iter().chain(own.map(BmcUser::secret)).collect()
    }

    /// Whether its agent is to make [`BMC_USER`] now. An agent that reports a BMC can.
    pub fn wants_bmc_user(&self, node: &Node) -> bool {
        node.inventory.as_ref().is_some_and(|it| it.bmc.is_some())
            && node.is_accepted()
            && !node.bmc_user.as_ref().is_some_and(|it| it.settled)
            && !node.is_unverified()
            && !node.rack_unconfirmed
            && (self.power_keys(&node.spec)).is_some_and(|it| it.makes_user())
    }

    /// Whether a reservation gives that address to the BMC that the node was accepted with.
    pub fn reserves_bmc(&self, node: &Node, ip: Ipv4Addr) -> bool {
        let reservation = (node.bmc_address).and_then(|it| self.reservations.by_mac(it.mac?));
        reservation.is_some_and(|(_, it)| it.ip == ip)
    }

    /// `shares` says that a password would go there which other nodes may have too.
    fn found_bmc(&self, node: &Node, shares: bool) -> Result<Ipv4Addr, NoControl> {
        let BmcAddress {
            ip,
            confirmed,
            moved_to,
            ..
        } = node.bmc_address.ok_or(NoControl::Unreported)?;
        let name = || node.name.clone();
        if !node.is_accepted() {
            return Err(NoControl::NotAccepted);
        }
        if let Some(now) = moved_to {
            let (node, was) = (name(), ip);
            return Err(NoControl::Moved { node, was, now });
        }
        if ip.is_link_local() || matches!(ip.octets(), [0 | 127 | 224..=255, ..]) {
            return Err(NoControl::Impossible(ip));
        }
        let boots_machines = self.subnet_of(ip).is_some_and(|(_, subnet)| {
            let is_own = node.known_ip().is_some_and(|it| subnet.cidr.contains(&it));
            subnet.dhcp != DhcpMode::Off && (subnet.unknown != Unknown::Ignore || is_own)
        });
        let reason = match () {
            () if confirmed => return Ok(ip),
            () if node.is_unverified() => "it has never enlisted through its declared NIC",
            () if self.reserves_bmc(node, ip) => return Ok(ip),
            () if !is_internal(ip) => "that is not a private address",
            () if boots_machines && shares => "any machine that boots can take such an address",
            () => return Ok(ip),
        };
        let node = name();
        Err(NoControl::Unconfirmed { node, ip, reason })
    }

    /// Like [`View::control_of`], but it cannot tell that two nodes have one BMC.
    pub fn control_of(&self, node: &Node) -> Result<Control, NoControl> {
        let Some(mut keys) = self.power_keys(&node.spec) else {
            return self.control(&node.spec).ok_or(NoControl::NoDriver);
        };
        let user = node.bmc_user.as_deref();
        let made = user.and_then(|it| it.made).filter(|_| keys.makes_user());
        let has_login = keys.password.is_some();
        if keys.finds_address() {
            keys.set_ip(self.found_bmc(node, has_login && made.is_none())?);
        }
        if let Some(password) = made {
            keys.set_own_user(password);
        } else if keys.makes_user() && !has_login {
            return Err(node.bmc_user_failure().unwrap_or(NoControl::NoUser));
        }
        keys.control().map_err(NoControl::Incomplete)
    }
}

impl Node {
    pub fn bmc_user_failure(&self) -> Option<NoControl> {
        let failure = self.bmc_user.as_ref()?.failure.clone()?;
        Some(NoControl::UserFailed(self.name.clone(), failure))
    }
}

impl View {
    /// How a node is powered, with the address that its machine reported and its own user.
    pub fn control_of(&self, node: &Node) -> Result<Control, NoControl> {
        let control = self.site.control_of(node)?;
        if let Some(other) = self.nodes.bmc_twin(&self.site, node) {
            return Err(NoControl::Twin(other.name.clone()));
        }
        let finds = |_: &BmcAddress| {
            (self.site.power_keys(&node.spec)).is_some_and(|it| it.finds_address())
        };
        let Some(BmcAddress { ip, confirmed, .. }) = node.bmc_address.filter(finds) else {
            return Ok(control);
        };
        // Any machine can name any address, so one that waits stops only a shared login.
        let own = node.bmc_user.as_ref().and_then(|it| it.made);
        let is_safe = confirmed || control.secret() == own.map(BmcUser::secret).as_ref();
        let mut others = self.nodes.by_bmc(ip).filter(|other| other.id != node.id);
        let twin = others.find(|other| other.is_accepted() || !is_safe);
        match twin.or_else(|| self.nodes.by_ip(ip)) {
            Some(other) => Err(NoControl::Shared(ip, other.name.clone())),
            None => Ok(control),
        }
    }

    /// One that the region has sent, or a BMC's password that is still on its way there.
    pub fn power_secret(&self, name: &Name) -> Option<&Secret> {
        self.secrets.get(name).or(self.new_secrets.get(name))
    }
}

#[cfg(test)]
mod tests;
