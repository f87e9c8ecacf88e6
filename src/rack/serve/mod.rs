//! Answers what machines ask for by name. TFTP and HTTP are two ways to the
//! same files and scripts; configuration and the agent use HTTP alone.

mod abilities;
mod agent;
mod bmc_user;
mod config;
mod connection;
mod files;
mod first_stage;
mod held;
mod installer;
mod jobs;
mod kexec;
mod keys;
mod layouts;
mod medium;
mod orders;
mod own_disk;
mod printed;
mod recipient;
mod request;
mod script;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;
mod steps;
mod tftp;
mod web;

pub(crate) use keys::Keys;
pub(crate) use web::Web;

use crate::{
    Settings,
    activity::{Activity, BootFlag},
    bmc_check::BmcCheck,
    cache::Cache,
    ledger::Ledger,
    logs::Logs,
    metrics::Counts,
    peer::Peers,
    power::PowerControl,
    timeline::{Kexec, Step, Timelines, Unproved},
};
use itertools::Itertools;
use rackd_boot::Session;
use rackd_model::{
    Boot, Deployment, DhcpMode, Evidence, FactKind, Id, Mac, Node, State, Time, View,
};
use rackd_net::{dhcp, interfaces::neighbour};
use rackd_protocol::link::agent_tls::Endpoint;
use std::{
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

/// Who is asking, and where.
#[derive(Clone, Debug)]
struct Visitor {
    /// When it came, by the clock that grants and boots go by.
    now: Time,
    ip: Ipv4Addr,
    /// The NIC that has that address, if the rack can tell.
    mac: Option<Mac>,
    node: Option<Arc<Node>>,
    /// The rack's HTTP server, at the address that was asked.
    server: SocketAddrV4,
    /// Only within TLS.
    agent: Option<keys::Agent>,
}

/// Why a request gets no content.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "simulation"), expect(unreachable_pub))]
pub enum Denial {
    #[error("there is no such file")]
    NotFound,
    #[error("{0}")]
    Forbidden(String),
    /// An enlistment that joins two nodes, or contradicts one.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unproved(Unproved),
    /// Ignition and cloud-init try again after this, and after nothing else.
    #[error("{0}")]
    NotYet(String),
}

impl Denial {
    fn forbidden(reason: impl ToString) -> Self {
        Self::Forbidden(reason.to_string())
    }

    fn not_yet(reason: impl ToString) -> Self {
        Self::NotYet(reason.to_string())
    }
}

impl From<super::ledger::Refused> for Denial {
    fn from(refused: super::ledger::Refused) -> Self {
        Self::not_yet(refused)
    }
}

impl Visitor {
    /// Whether this is the NIC `mac`, or another NIC of the same node.
    fn is(&self, mac: Mac) -> bool {
        self.mac == Some(mac) || self.node.iter().any(|node| node.macs().contains(&mac))
    }

    fn agent(&self) -> Result<keys::Agent, Denial> {
        self.agent.ok_or(Denial::Unproved(Unproved::OldAgent))
    }

    /// Whether it has proved the node's TPM, or has none like the node.
    fn has_tpm_of(&self, node: &Node) -> bool {
        (self.agent).is_some_and(|agent| node.other_tpm(agent.tpm).is_none())
    }

    fn is_accepted(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_accepted())
    }

    /// The boot of a deployment, as it is served to this visitor.
    fn session<'a>(
        &self,
        view: &'a View,
        (node, deployment): (&'a Node, &'a Deployment),
        boot: &'a Boot,
    ) -> Session<'a> {
        Session {
            view,
            node,
            deployment,
            boot,
            server: self.server,
            peer: self.ip,
        }
    }

    /// That the visitor has shown how far its deployment has come.
    fn showed(&self, deployment: Id, evidence: Evidence) -> FactKind {
        FactKind::Showed {
            deployment,
            evidence,
            ip: self.ip,
        }
    }
}

pub(crate) struct BootService {
    pub settings: Arc<Settings>,
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub dhcp: Arc<dhcp::Server>,
    pub peers: Arc<Peers>,
    pub timelines: Arc<Timelines>,
    pub activity: Arc<Activity>,
    pub counts: Arc<Counts>,
    pub logs: Arc<Logs>,
    pub keys: Keys,
    pub bmc: Arc<BmcCheck>,
    pub power: Arc<PowerControl>,
}

impl BootService {
    fn visitor(&self, interface: &str, server: Ipv4Addr, ip: Ipv4Addr) -> Visitor {
        let view = self.ledger.view();
        let mac = view
            .subnet_of(ip)
            .and_then(|(_, subnet)| match subnet.dhcp {
                DhcpMode::Serve => {
                    let holder = self.dhcp.leases().holder(ip, Time::now());
                    // The peer may have leased it, and not have been able to say so.
                    holder.or_else(|| {
                        subnet.peer_of(&view.rack)?;
                        neighbour(interface, ip)
                            .or_else(|| self.dhcp.leases().overheard_holder(subnet, ip))
                            .or_else(|| Some(view.nodes.by_ip(ip)?.spec.mac))
                    })
                }
                // Behind a router there is no MAC to see, which leaves the address
                // that the node was given, or else the one it was heard asking for.
                DhcpMode::Proxy => neighbour(interface, ip)
                    .or_else(|| Some(view.nodes.by_ip(ip)?.spec.mac))
                    .or_else(|| self.dhcp.leases().observed_holder(ip)),
                DhcpMode::Off => None,
            });
        let node = mac.and_then(|mac| view.nodes.by_mac(mac)).cloned();
        Visitor {
            now: self.ledger.clock.now(),
            ip,
            mac,
            node,
            server: SocketAddrV4::new(server, self.settings.http_port),
            agent: None,
        }
    }

    /// This rack, as the visitor's agent reaches it.
    fn endpoint(&self, visitor: &Visitor) -> Endpoint {
        let (address, key) = (visitor.server, self.keys.tls_key);
        Endpoint { address, key }
    }

    fn saw(&self, visitor: &Visitor, step: Step) {
        self.saw_at(visitor, Time::now(), step);
    }

    fn saw_at(&self, visitor: &Visitor, at: Time, step: Step) {
        self.follow_agent(visitor, &step);
        match visitor.mac {
            Some(mac) => self.timelines.add(mac, visitor.node.as_deref(), at, step),
            None => self.timelines.log(format_args!("{}: {step}", visitor.ip)),
        }
    }

    /// For a request about the node with `mac`, whoever made it. What concerns
    /// no node goes to the visitor, so that a URL cannot make up a machine.
    fn saw_about(&self, mac: Mac, visitor: &Visitor, step: Step) {
        let node = self.ledger.view().nodes.by_mac(mac).cloned();
        match node {
            Some(node) => {
                self.follow_agent(visitor, &step);
                self.timelines.add(mac, Some(&node), Time::now(), step);
            }
            None => self.saw(visitor, step),
        }
    }

    /// Notes whether the visitor's own node, and no other, runs the agent.
    fn follow_agent(&self, visitor: &Visitor, step: &Step) {
        let Some((node, mac)) = visitor.node.as_ref().zip(visitor.mac) else {
            return;
        };
        if let Step::Agent {
            rebooting: true, ..
        }
        | Step::Reported { finished: true, .. } = step
        {
            self.tend_drive(visitor);
        }
        match step {
            Step::Agent { .. } | Step::Working(_) if !self.activity.has(mac, BootFlag::Suspect) => {
                self.activity.agent_spoke(node.id);
            }
            Step::Asked(_)
            | Step::Kexec(Kexec::Started)
            | Step::Script(..)
            | Step::NoLoader(_)
            | Step::Reported { .. } => {
                self.activity.agent_left(node.id);
            }
            _ => {}
        }
    }
}

/// The boot that a private URL belongs to, if it is open and the visitor's own.
fn session<'a>(
    view: &'a View,
    visitor: &Visitor,
    mac: Mac,
    token: Id,
) -> Result<Session<'a>, Denial> {
    let refuse = |reason: String| Err(Denial::Forbidden(reason));
    // Whoever lacks the token learns nothing, unless it is the node itself.
    let explain = |reason: String| {
        if visitor.is(mac) {
            refuse(reason)
        } else {
            Err(Denial::NotFound)
        }
    };
    let Some(node) = view.nodes.by_mac(mac) else {
        return Err(Denial::NotFound);
    };
    let Some(deployment) = &node.deployment else {
        return explain(format!(
            "{} is {}, not being deployed",
            node.name, node.state
        ));
    };
    let Some(boot) = deployment.boot.as_ref().filter(|boot| boot.token == token) else {
        return explain("the URL is from an earlier boot or deployment".to_owned());
    };
    if !visitor.is(mac) {
        return refuse(format!(
            "it was asked for from {}, which is not this node's address",
            visitor.ip
        ));
    }
    if let Some(other) = visitor.mac.filter(|mac| !node.declares(*mac))
        && node.is_unverified()
        && deployment.has_secrets()
    {
        return refuse(format!(
            "its profile has secrets, and only a report from {other} ties this machine to the \
             declared {}; enlist it once through that NIC, or declare {other} instead",
            node.spec.mac
        ));
    }
    // An OS on a disk has its token there, and may first start at any time.
    let late = node.state != State::Deploying
        && !deployment.on_disk
        && visitor.now.since(boot.started) > deployment.profile.timeout.0;
    if boot.closed || late {
        return refuse("this boot is over; the next one gets a new URL".to_owned());
    }
    Ok(visitor.session(view, (node, deployment), boot))
}
