//! What became of one packet, silence included.

use super::{BootFile, Client, ClientKind, Malformed, NoBoot};
use derive_more::Display;
use rackd_metrics::labelled;
use rackd_model::{Label, Mac, Name, Time};
use std::{fmt, net::Ipv4Addr};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Report {
    /// `None` only for a packet too malformed to tell.
    pub client: Option<Client>,
    pub subnet: Option<Name>,
    pub kind: ClientKind,
    /// The relay that it came through.
    pub relay: Option<Ipv4Addr>,
    pub outcome: Outcome,
    /// The options that did not fit in the largest reply the client takes.
    pub left_out: Vec<u8>,
}

/// It displays as a row of a timeline that already says whose it is.
#[derive(Clone, Debug, PartialEq, Eq, Display, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    #[display("dropped a packet: {_0}")]
    Malformed(Malformed),
    /// This rack's own search for other servers.
    #[display("ignored: it is this rack's own probe")]
    OwnProbe,
    #[display("ignored: the subnet ignores unknown machines")]
    IgnoredUnknown,
    #[display("ignored: the machine was rejected")]
    IgnoredRejected,
    #[display("ignored: the subnet has DHCP off")]
    DhcpOff,
    /// Boot firmware, of a node whose grant belongs to the peer.
    #[display("left to rack {rack}, which has its grant")]
    LeftToPeer { rack: Name },
    #[display("no address: {_0}")]
    PoolExhausted(Shortage),
    /// No subnet of this rack covers `network`, which a relay named.
    #[display("ignored: relayed from {network}, which no subnet of this rack covers")]
    UnknownRelay { network: Ipv4Addr },
    /// No subnet of this rack covers an address of the interface.
    #[display("ignored: no subnet of this rack is on that interface")]
    NoSubnet,
    /// A node's boot NIC was heard away from the subnet of its address `ip`.
    #[display("no address: its own, {ip}, is on another subnet")]
    WrongSubnet { ip: Ipv4Addr },
    /// The node's address is still leased to another machine.
    #[display("no address: {ip} is leased to {holder} until {until}")]
    FixedLeased {
        ip: Ipv4Addr,
        holder: Client,
        until: Time,
    },
    /// The node's address was declined a moment ago.
    #[display("no address: {ip} was declined, and is not offered again until {until}")]
    FixedDeclined { ip: Ipv4Addr, until: Time },
    /// The node's address is the rack's, a router's or no host's at all.
    #[display("no address: {ip} belongs to the rack, a router or the network")]
    FixedUnusable { ip: Ipv4Addr },
    #[display("offered {ip}{boot}")]
    Offered { ip: Ipv4Addr, boot: BootFile },
    /// `renewal` is set when the client was already using the address.
    #[display("{} {ip}{boot}", if *renewal { "renewed" } else { "leased" })]
    Acked {
        ip: Ipv4Addr,
        renewal: bool,
        expires: Time,
        boot: BootFile,
    },
    #[display("refused {ip}: {reason}")]
    Nak { ip: Ipv4Addr, reason: Nak },
    /// It spoke of an address that this server did not give it.
    #[display("ignored: it has no lease on {ip} from this rack")]
    NoRecord { ip: Ipv4Addr },
    #[display("chose the DHCP server at {server}")]
    ChoseOther { server: Ipv4Addr },
    #[display("declined {ip}, which something else holds")]
    Declined { ip: Ipv4Addr },
    #[display("released {ip}")]
    Released { ip: Ipv4Addr },
    #[display("sent the subnet's settings to {ip}")]
    Informed { ip: Ipv4Addr },
    #[display("made a proxy offer{boot}")]
    ProxyOffered { boot: BootFile },
    #[display("answered as a proxy{boot}")]
    ProxyAcked {
        ip: Option<Ipv4Addr>,
        boot: BootFile,
    },
    /// As a proxy with no file to name, the rack said nothing.
    #[display("made no proxy offer: {_0}")]
    ProxyNoBoot(NoBoot),
    /// It asked the subnet's own server for `ip`, as it should beside a proxy,
    /// or took the offer of this rack's peer.
    #[display("asked {} for {ip}", server.map_or("the subnet's DHCP server".into(), |it| it.to_string()))]
    ProxyObserved {
        ip: Ipv4Addr,
        server: Option<Ipv4Addr>,
    },
    /// It was not boot firmware asking for a file, so a proxy has no answer.
    #[display("left to the subnet's DHCP server")]
    ProxyIgnored,
    /// The lease could not be made durable, so no ACK was sent.
    #[display("no ACK for {ip}, as the lease could not be stored: {error}")]
    NotStored { ip: Ipv4Addr, error: String },
    /// The kernel refused the reply.
    #[display("the reply could not be sent: {error}")]
    NotSent { error: String },
}

/// Why a client got no address from the pool.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum Shortage {
    #[error("the subnet has no pool")]
    NoPool,
    #[error("the pool is exhausted")]
    Full,
    #[error("the pool is exhausted, except for addresses kept for accepted nodes")]
    KeptForNodes,
    #[error("the rack is at its limit of {0} leases")]
    Limit(usize),
    #[error("this rack has no free address that its peer is known not to be using")]
    Unsettled,
    #[error("this rack does not know yet which addresses are in use")]
    Inherited,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Nak {
    #[error("it is not on this network")]
    WrongNetwork,
    #[error("this node's address is {0}")]
    HasFixed(Ipv4Addr),
    #[error("it is reserved for {0}")]
    Reserved(Label),
    #[error("another machine has it")]
    Taken,
    #[error("it is not one that the pool gives out")]
    NotInPool,
    #[error("this machine was given another address")]
    NotItsLease,
    #[error(transparent)]
    Short(Shortage),
}

impl Report {
    pub fn mac(&self) -> Option<Mac> {
        self.client.as_ref()?.mac()
    }
}

labelled!(Outcome {
    Self::Malformed(_) => "malformed",
    Self::OwnProbe => "own_probe",
    Self::IgnoredUnknown => "ignored_unknown",
    Self::IgnoredRejected => "ignored_rejected",
    Self::DhcpOff => "dhcp_off",
    Self::LeftToPeer { .. } => "left_to_peer",
    Self::PoolExhausted(_) => "pool_exhausted",
    Self::UnknownRelay { .. } => "unknown_relay",
    Self::NoSubnet => "no_subnet",
    Self::WrongSubnet { .. } => "wrong_subnet",
    Self::FixedLeased { .. } => "fixed_leased",
    Self::FixedDeclined { .. } => "fixed_declined",
    Self::FixedUnusable { .. } => "fixed_unusable",
    Self::Offered { .. } => "offered",
    Self::Acked { .. } => "acked",
    Self::Nak { .. } => "nak",
    Self::NoRecord { .. } => "no_record",
    Self::ChoseOther { .. } => "chose_other",
    Self::Declined { .. } => "declined",
    Self::Released { .. } => "released",
    Self::Informed { .. } => "informed",
    Self::ProxyOffered { .. } => "proxy_offered",
    Self::ProxyAcked { .. } => "proxy_acked",
    Self::ProxyNoBoot(_) => "proxy_no_boot",
    Self::ProxyObserved { .. } => "proxy_observed",
    Self::ProxyIgnored => "proxy_ignored",
    Self::NotStored { .. } => "not_stored",
    Self::NotSent { .. } => "not_sent",
});

/// A line for the log.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(client) = &self.client {
            write!(f, "{client} ({})", self.kind)?;
            if let Some(subnet) = &self.subnet {
                write!(f, " on {subnet}")?;
            }
            if let Some(relay) = self.relay {
                write!(f, " through {relay}")?;
            }
            f.write_str(": ")?;
        }
        self.outcome.fmt(f)?;
        if !self.left_out.is_empty() {
            write!(f, "; options {:?} did not fit", self.left_out)?;
        }
        Ok(())
    }
}
