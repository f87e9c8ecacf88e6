//! The typed outcome of one packet or request, and how it reads.
//!
//! Steps are stored under the names of their variants and fields: see `journal`.

use rackd_boot::{
    Part,
    next::{Lack, Reason},
};
use rackd_http::Sent;
use rackd_model::{Dialect, Name};
use rackd_net::{
    dhcp::{self, Outcome},
    tftp::{self, Ending},
};
use rackd_protocol::api::{Stage, Transfer};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Something that a machine fetched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Item {
    Loader(Name),
    /// The file that GRUB reads before its script.
    GrubEntry,
    Kernel,
    Initrd(Name),
    /// Another file of an image.
    ImageFile(Name),
    Config(Part),
    /// Any other path, whether or not the operator's folder has it.
    Other(String),
}

/// What a script told the machine to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Told {
    Enlist,
    Deploy {
        profile: Name,
    },
    LocalDisk(Reason),
    Hold(Lack),
    /// Wait for an image to reach the rack.
    Await {
        image: Name,
        transfer: Transfer,
    },
    Refused(String),
}

/// Why the rack does not deal with an agent at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(not(feature = "simulation"), expect(unreachable_pub))]
pub enum Unproved {
    #[error("it is too old to speak TLS; run `rackctl image build enlist`, and restart it")]
    OldAgent,
    #[error("it does not take this rack's key, which is not the one in its boot script")]
    OtherKey,
    #[error("it shows no TPM, which identity = \"tpm\" requires")]
    NoTpm,
}

/// How far the agent has come with starting a deployment's kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kexec {
    Fetching,
    Started,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    Dhcp(Box<dhcp::Report>),
    /// A transfer of a loader or a part of an image began.
    Asked(Item),
    Tftp(Item, tftp::Transfer),
    Http(Item, Sent),
    /// An HTTP HEAD.
    Sized(Item),
    NotFound(Item),
    Refused(Item, String),
    Script(Dialect, Told),
    /// Its firmware was refused a loader, so that it follows its own boot order.
    NoLoader(Told),
    Enlisted,
    EnlistRefused(String),
    /// It was refused because it joins two nodes, or contradicts one.
    EnlistConflict(String),
    Unproved(Unproved),
    Kexec(Kexec),
    /// A second machine has claimed the node's boot, or its BMC denies the first.
    Impostor(String),
    /// What the agent was last told.
    Agent {
        message: String,
        rebooting: bool,
    },
    /// What the agent is doing under a grant.
    Working(String),
    WorkFailed(String),
    /// The spec version of the Ignition config that it was served.
    IgnitionSpec(String),
    /// A stage of the OS's start ended; `finished` if it was the last.
    Reported {
        stage: String,
        finished: bool,
    },
    OsFailed(String),
}

impl Item {
    /// What a script that could not be made is called, as an [`Item::Other`].
    pub(crate) const SCRIPT: &str = "its script";

    pub(crate) fn stage(&self) -> Stage {
        match self {
            Self::Loader(_) | Self::Other(_) => Stage::Loader,
            Self::GrubEntry => Stage::Script,
            Self::Kernel => Stage::Kernel,
            Self::Initrd(_) | Self::ImageFile(_) => Stage::Initrd,
            Self::Config(Part::Report) => Stage::Report,
            Self::Config(_) => Stage::Configuration,
        }
    }
}

impl Step {
    pub(crate) fn stage(&self) -> Stage {
        match self {
            Self::Dhcp(report) => match report.outcome {
                Outcome::Offered { .. }
                | Outcome::ProxyOffered { .. }
                | Outcome::ChoseOther { .. } => Stage::Offer,
                Outcome::Acked { .. }
                | Outcome::ProxyAcked { .. }
                | Outcome::ProxyObserved { .. }
                | Outcome::Nak { .. }
                | Outcome::Declined { .. }
                | Outcome::Released { .. }
                | Outcome::NotStored { .. } => Stage::Lease,
                _ => Stage::Discover,
            },
            Self::Asked(item)
            | Self::Tftp(item, _)
            | Self::Http(item, _)
            | Self::Sized(item)
            | Self::NotFound(item)
            | Self::Refused(item, _) => item.stage(),
            Self::Script(..) => Stage::Script,
            Self::NoLoader(_) => Stage::Loader,
            Self::Working(_)
            | Self::WorkFailed(_)
            | Self::Enlisted
            | Self::EnlistRefused(_)
            | Self::EnlistConflict(_)
            | Self::Unproved(_)
            | Self::Kexec(_)
            | Self::Impostor(_)
            | Self::Agent { .. } => Stage::Agent,
            Self::IgnitionSpec(_) => Stage::Configuration,
            Self::Reported { .. } | Self::OsFailed(_) => Stage::Report,
        }
    }

    /// Whether it says nothing new. Renewals and a loader that waits for its
    /// image would otherwise push the boot out of the timeline.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let renewed = |report: &dhcp::Report| match report.outcome {
            Outcome::Acked { ip, renewal, .. } => renewal.then_some((ip, report.kind)),
            _ => None,
        };
        match (self, earlier) {
            (Self::Dhcp(new), Self::Dhcp(old)) if renewed(new).is_some() => {
                renewed(new) == renewed(old)
            }
            (
                Self::Script(_, Told::Await { image: new, .. }),
                Self::Script(_, Told::Await { image: old, .. }),
            ) => new == old,
            _ => self == earlier,
        }
    }

    pub(super) fn is_goodbye(&self) -> bool {
        matches!(self, Self::Dhcp(report) if matches!(report.outcome, Outcome::Released { .. }))
    }

    pub(crate) fn is_os_dhcp(&self) -> bool {
        matches!(self, Self::Dhcp(report) if report.kind == dhcp::ClientKind::Os)
    }

    /// The item, if the machine now has all of it.
    pub(crate) fn delivered(&self) -> Option<&Item> {
        match self {
            Self::Tftp(item, transfer) if transfer.ending == Ending::Complete => Some(item),
            Self::Http(item, sent) if sent.reached == sent.size => Some(item),
            _ => None,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(name) | Self::Initrd(name) | Self::ImageFile(name) => name.fmt(f),
            Self::GrubEntry => f.write_str("grub.cfg"),
            Self::Kernel => f.write_str("the kernel"),
            Self::Config(part) => part.fmt(f),
            Self::Other(path) => path.fmt(f),
        }
    }
}

/// Also the line on the machine's own screen.
impl fmt::Display for Told {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enlist => f.write_str("booting the agent"),
            Self::Deploy { profile } => write!(f, "booting the profile {profile}"),
            Self::LocalDisk(reason) => write!(f, "booting its own disk: {reason}"),
            Self::Hold(lack) => write!(f, "waiting: {lack}"),
            Self::Await { image, transfer } => write!(
                f,
                "waiting for the image {image} to reach this rack ({transfer})"
            ),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dhcp(report) => {
                write!(f, "{}", report.kind)?;
                report
                    .subnet
                    .iter()
                    .try_for_each(|subnet| write!(f, " on {subnet}"))?;
                report
                    .relay
                    .iter()
                    .try_for_each(|relay| write!(f, " through {relay}"))?;
                write!(f, ": {}", report.outcome)
            }
            Self::Asked(item) => write!(f, "asked for {item}"),
            Self::Tftp(item, transfer) => write!(f, "{item} by TFTP: {transfer}"),
            Self::Http(item, sent) if sent.reached == sent.end => {
                write!(f, "{item} by HTTP: sent {} bytes", sent.reached)
            }
            Self::Http(item, sent) => write!(
                f,
                "{item} by HTTP: broke off at {} of {} bytes",
                sent.reached, sent.size
            ),
            Self::Sized(item) => write!(f, "{item} by HTTP: told the size"),
            Self::NotFound(item) => write!(f, "looked for {item}, which is not here"),
            Self::Refused(item, reason) => write!(f, "{item} was refused: {reason}"),
            Self::Script(dialect, told) => write!(f, "{dialect} script: {told}"),
            Self::NoLoader(told) => write!(f, "the firmware got no loader: {told}"),
            Self::Enlisted => f.write_str("the agent enlisted"),
            Self::EnlistRefused(reason) | Self::EnlistConflict(reason) => {
                write!(f, "the agent was refused: {reason}")
            }
            Self::Unproved(reason) => write!(f, "the agent was refused: {reason}"),
            Self::Kexec(Kexec::Fetching) => f.write_str("the agent fetches the kernel"),
            Self::Kexec(Kexec::Started) => f.write_str("the agent starts the kernel by kexec"),
            Self::Kexec(Kexec::Failed(cause)) | Self::Impostor(cause) => cause.fmt(f),
            Self::Agent { message, .. } => write!(f, "told the agent: {message}"),
            Self::IgnitionSpec(spec) => write!(f, "its config is of Ignition spec {spec}"),
            Self::Reported { stage, .. } => write!(f, "the OS reported: {stage}"),
            Self::OsFailed(failure) => failure.fmt(f),
            Self::Working(doing) => write!(f, "the agent's job: {doing}"),
            Self::WorkFailed(cause) => write!(f, "the agent's job failed: {cause}"),
        }
    }
}
