//! What a rack and its region say to each other: JSON over one HTTP/2
//! connection, which the rack opens, with a stream for each concern. Files come
//! over further connections, so they hold up neither orders nor facts.

use crate::api::{Finding, Lease, LeaseFilter, Page, Paging, Transfer, Why, meets};
use rackd_model::{
    Blob, Digest, Fact, Handover, Id, Image, Label, Mac, Name, Node, Secret, Site, Time,
    public_blobs,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

/// [`Join`] → [`Joined`]. It needs no certificate.
pub const JOIN: &str = "/link/v1/join";
/// GET, with a join token in [`TOKEN_HEADER`] and no certificate → the Debian
/// package that was given with the token; takes a range.
pub const INSTALLER: &str = "/link/v1/installer";
pub const TOKEN_HEADER: &str = "rackd-join-token";
/// A PEM certificate request → [`Joined`] if a new certificate is due, else null.
pub const RENEW: &str = "/link/v1/renew";
/// [`Poll`] → [`News`], held until there is any.
pub const POLL: &str = "/link/v1/poll";
/// [`Facts`] → the sequence number of the last fact applied.
pub const FACTS: &str = "/link/v1/facts";
/// [`Resync`] → nothing.
pub const RESYNC: &str = "/link/v1/recall";
/// [`Heartbeat`] → the region's [`Time`].
pub const HEARTBEAT: &str = "/link/v1/heartbeat";
/// The question's [`Id`] and its [`Answer`] → nothing.
pub const ANSWER: &str = "/link/v1/answer";
/// Text → the same text. It needs no certificate, so that `doctor` can test
/// the path on connections that do not count as the rack's; each may ask once.
pub const ECHO: &str = "/link/v1/echo";
/// GET with a digest after it; takes a range. With `Cache-Control: no-cache`, the
/// region first reads its copy again to see that it is sound.
pub const BLOBS: &str = "/link/v1/blobs";

/// The most that [`ECHO`] takes: more than two jumbo packets.
pub const ECHO_BYTES: usize = 20 << 10;
pub const POLL_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub rack: Name,
    pub secret: Id,
    /// A PEM certificate request, of which only the key is used.
    pub request: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Joined {
    /// PEM.
    pub certificate: String,
}

/// A state of the region. The epoch tells apart histories that have the same
/// revisions, as after a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Id,
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub incarnation: Id,
    pub have: Option<Position>,
    /// The last fact that the rack knows to be applied.
    pub applied: u64,
    /// The rack has had no answer since it started, and wants one at once.
    pub first: bool,
    /// The update that brought it to `have` held a grant.
    pub granted: bool,
    /// It knows inspections, and a deployment's own user-data and variables. An older rack
    /// would drop those.
    #[serde(default)]
    pub own_config: bool,
    /// The edition of the catalog that it can be sent changes to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<Digest>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct News {
    pub update: Option<Update>,
    pub questions: Vec<(Id, Question)>,
    /// The rack's position is not in the region's past, so a [`Resync`] is wanted.
    pub forgotten: bool,
    /// That of the update's catalog, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<Digest>,
    /// In place of that catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<super::delta::Delta>,
}

/// What changed in a rack's replica since the position that it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub position: Position,
    /// It replaces the replica instead of changing it.
    pub whole: bool,
    /// The nodes show every fact up to this one, and none after it.
    pub applied: u64,
    pub catalog: Option<Catalog>,
    /// Applied before `nodes`, which may bring one back.
    pub removed: Vec<Id>,
    pub nodes: Vec<Node>,
    /// With a catalog, all that the rack needs; otherwise what `nodes` need.
    pub secrets: BTreeMap<Name, Secret>,
}

/// The part of a replica that is the same for every rack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub site: Site,
    pub images: BTreeMap<Name, Image>,
    #[serde(default)]
    pub handovers: Vec<Handover>,
    /// Tokens and racks that were revoked. A rack keeps them only to remind a
    /// restored region.
    #[serde(default)]
    pub revoked: Vec<Digest>,
}

impl Catalog {
    pub fn public_blobs(&self) -> impl Iterator<Item = Blob> {
        public_blobs(&self.site, &self.images)
    }
}

/// Nodes as a rack knows them, for a region that has gone back in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resync {
    pub have: Position,
    pub nodes: Vec<Node>,
    /// The region's nodes whose name or address a machine in service has taken since.
    #[serde(default)]
    pub displaced: Vec<Id>,
    /// As in the rack's [`Catalog`].
    #[serde(default)]
    pub revoked: Vec<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    /// A rack that lost its disk counts from 1 again, under a new incarnation.
    pub incarnation: Id,
    pub facts: Vec<(u64, Fact)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub version: String,
    /// The position that the rack is serving.
    pub have: Option<Position>,
    pub backlog: u64,
    pub transfer: Transfer,
    /// A later position that it could not store. It has stopped the jobs that this takes back.
    pub unstored: Option<Position>,
    /// It is out of touch with a rack that shares one of its subnets.
    #[serde(default)]
    pub alone: bool,
    /// It knows all that [`Site::newer_vm_setting`] can name.
    #[serde(default)]
    pub vm_settings: bool,
}

/// What only a rack knows, and an operator has asked the region.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Question {
    Why {
        macs: Vec<Mac>,
    },
    Leases {
        paging: Paging,
        sought: Sought,
    },
    Doctor,
    Power {
        nodes: Vec<(Id, Label)>,
        order: super::power::Order,
        actor: String,
    },
    Probe {
        probes: Vec<super::probe::Probe>,
    },
    /// For machines that are off or gone.
    ForgetLeases {
        macs: Vec<Mac>,
    },
    Overview,
    /// All the machines of some of the overview's groups.
    Boots {
        paging: Paging,
        filter: crate::api::BootFilter,
    },
    Logs {
        node: Id,
        paging: Paging,
        filter: crate::api::LogFilter,
    },
    OpenConsole {
        node: Id,
        actor: String,
        force: bool,
    },
    Console {
        node: Id,
        actor: String,
        /// Flattened, so that a field from a newer region is no error.
        #[serde(flatten)]
        exchange: crate::api::ConsoleExchange,
    },
    /// A question from a newer region.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Why(Why),
    Leases(Page<Lease>),
    Doctor(Vec<Finding>),
    Power(Vec<crate::api::PowerReport>),
    /// Why each probe failed, if it did.
    Probed(Vec<Option<String>>),
    Forgotten,
    Overview(crate::api::RackOverview),
    Boots(Page<crate::api::BootingMachine>),
    Logs(Page<crate::api::LogLine>),
    ConsoleOpened(Result<crate::api::ConsoleSession, crate::api::Error>),
    Console(crate::api::ConsoleOutput),
    Refused(String),
}

/// Which leases are wanted. Unlike the API's filter, it takes unknown fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sought {
    mac: Option<Mac>,
    ip: Option<Ipv4Addr>,
    subnet: Option<Name>,
    node: Option<Label>,
}

impl Sought {
    pub fn new(filter: &LeaseFilter) -> Self {
        Self {
            mac: filter.mac,
            ip: filter.ip,
            subnet: filter.subnet.clone(),
            node: filter.node.clone(),
        }
    }

    pub fn admits(&self, lease: &Lease) -> bool {
        self.mac.is_none_or(|mac| lease.mac == mac.to_string())
            && meets(&self.ip, Some(&lease.ip))
            && meets(&self.subnet, lease.subnet.as_ref())
            && meets(&self.node, lease.node.as_ref())
    }
}

/// Orders leases by address across racks; also the cursor of their list.
pub fn lease_key(lease: &Lease) -> String {
    format!("{:08x}.{}", lease.ip.to_bits(), lease.rack)
}

/// How far a rack's clock is ahead of the region's, in milliseconds, from one
/// heartbeat: the region read its clock about halfway through the exchange.
pub fn clock_lead(sent: Time, region: Time, received: Time) -> i64 {
    sent.0.midpoint(received.0).cast_signed() - region.0.cast_signed()
}

impl Poll {
    /// From a rack that has nothing yet.
    pub fn first(incarnation: Id) -> Self {
        Self {
            incarnation,
            have: None,
            applied: 0,
            first: true,
            granted: false,
            own_config: true,
            edition: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    /// Racks are upgraded after their region.
    #[test]
    fn what_a_rack_of_the_last_release_sends_is_understood() {
        let (id, have) = (Id([1; 16]), json!({ "epoch": Id([1; 16]), "revision": 2 }));
        let transfer = json!({ "files": 0, "total_bytes": 0, "received_bytes": 0 });
        let heartbeat =
            json!({ "version": "0.1.0", "have": have, "backlog": 0, "transfer": transfer });
        let heartbeat: Heartbeat = from_value(heartbeat).unwrap();
        assert!(!heartbeat.alone && !heartbeat.vm_settings);
        let resync: Resync = from_value(json!({ "have": have, "nodes": [] })).unwrap();
        assert!(resync.displaced.is_empty() && resync.revoked.is_empty());
        let poll = json!({ "incarnation": id, "have": have, "applied": 0, "first": true, "granted": false });
        let poll = from_value::<Poll>(poll).unwrap();
        assert!(poll.first && !poll.own_config);
        let join = json!({ "rack": "dc0", "secret": id, "request": "", "renews": true });
        assert_eq!(from_value::<Join>(join).unwrap().secret, id);
    }
}
