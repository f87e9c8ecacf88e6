//! What the agent and its rack say to each other: JSON over HTTP, within the
//! TLS of `agent_tls`. Only the wait for new orders is plain.
//!
//! A refusal is a 4xx or 5xx status with one sentence of plain text, for the
//! console. The agent retries after a 5xx and after a broken connection.

use super::agent_tls::Endpoint;
use rackd_model::{
    Assembly, Blob, DataVolume, Digest, Disk, DiskImage, Erase, Erasure, Id, Inventory, Label, Mac,
    Name, Secret, State, VolumeMark,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

/// The kernel argument that holds the rack's URL, without a trailing slash.
pub const URL_ARGUMENT: &str = "rackd.url";
/// The one that holds the digest of the rack's TLS key.
pub const KEY_ARGUMENT: &str = "rackd.key";
/// The same two for the other rack of the subnet, where two share it.
pub const PEER_ARGUMENT: &str = "rackd.peer";
pub const PEER_KEY_ARGUMENT: &str = "rackd.peer_key";
/// The kernel argument that holds the boot NIC's MAC.
pub const MAC_ARGUMENT: &str = "rackd.mac";

/// POST an [`Enlistment`]; the answer is [`Orders`], sent once it is durable.
pub const ENLIST_PATH: &str = "/rackd/agent/v2/enlist";
/// POST the boot NIC's [`Mac`]; the answer is [`Orders`].
pub const ORDERS_PATH: &str = "/rackd/agent/v2/orders";
/// POST a [`Wait`], without TLS, whose state the rack would otherwise keep for each
/// waiting machine. The answer only tells whether there are new orders.
pub const WAIT_PATH: &str = "/rackd/agent/v2/wait";

/// POST the TPM's `Recipient`; the answer is a `Challenge`, which gives a proof.
pub const CHALLENGE_PATH: &str = "/rackd/agent/v2/challenge";
/// The header with the proof, on each POST of a machine that has a TPM. After a
/// 401, the agent gets a new one.
pub const PROOF_HEADER: &str = "rackd-proof";
/// The header with the milliseconds since the machine's kernel started.
pub const UPTIME_HEADER: &str = "rackd-uptime";

/// POST nothing; the answer is a [`Clock`].
pub const TIME_PATH: &str = "/rackd/agent/v2/time";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clock {
    /// The subnet's time servers.
    pub servers: Vec<std::net::Ipv4Addr>,
    /// The rack's time, in case none of them answers.
    pub now: rackd_model::Time,
}

/// How long the rack holds a poll that it has nothing new for.
pub const POLL_HOLD: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enlistment {
    /// The NIC that the machine booted from.
    pub mac: Mac,
    pub inventory: Inventory,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub can: Vec<Ability>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub mac: Mac,
    /// Of what the agent was last told. The rack answers as soon as that is outdated.
    pub last: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub rack: Name,
    /// Absent, like `state`, once the node has been deleted.
    pub name: Option<Label>,
    pub state: Option<State>,
    /// One sentence for the console.
    pub message: String,
    pub order: Order,
}

impl Orders {
    pub fn digest(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Order {
    Wait,
    /// Send the inventory again.
    Enlist,
    Reboot,
    /// As `bmc` describes. Only an agent that has reported a BMC gets it.
    MakeBmcUser,
    /// There is a grant: claim it.
    Work {
        grant: Id,
    },
    /// There are steps to run first, as `steps` describes.
    Steps {
        job: Id,
    },
    /// Start the deployment's kernel, as `kexec` describes.
    Start {
        deployment: Id,
    },
    /// The other rack of the subnet has the grant: enlist there.
    Move {
        to: Endpoint,
    },
    /// An order from a newer rack. The agent says so, and waits.
    #[serde(other)]
    Unknown,
}

/// POST a [`Claim`]; the answer is a [`Job`], sent once the attempt is durable.
/// Only that answer lets an agent write. The same claim may be sent again.
pub const CLAIM_PATH: &str = "/rackd/agent/v2/claim";
/// POST a [`Progress`] every few seconds. A 4xx means: stop writing at once.
pub const PROGRESS_PATH: &str = "/rackd/agent/v2/progress";
/// POST a [`Finish`] until it is answered; the answer is [`Orders`].
pub const FINISH_PATH: &str = "/rackd/agent/v2/finish";

/// One try at one grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub mac: Mac,
    pub grant: Id,
    /// Random, and new for each try.
    pub id: Id,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub attempt: Attempt,
    /// Taken a moment ago: the disks are chosen from it.
    pub inventory: Inventory,
    /// An agent skips what it does not know of a job, so it gets none that needs more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub can: Vec<Ability>,
}

/// What a job may need that the first agents could not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ability {
    Cmdline,
    SecureErase,
    Layout,
    Steps,
    /// One of a newer agent's.
    #[serde(other)]
    Unknown,
}

impl Ability {
    /// Those of this release's agent.
    pub const ALL: &[Self] = &[Self::Cmdline, Self::SecureErase, Self::Layout, Self::Steps];
}

/// Each disk is as the claim described it. The agent opens it, checks that it
/// is still so, and touches no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Job {
    Install(Box<Install>),
    Layout(Box<LayoutJob>),
    Erase { disks: Vec<Disk>, how: Erase },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Install {
    pub disk: Disk,
    pub image: DiskImage,
    /// Both take ranges. These and the seed's may be an [`Endpoint`]'s URLs.
    pub index_url: String,
    pub data_url: String,
    pub seed: Option<Seed>,
    /// Start the new OS directly when ordered to reboot, where that is possible.
    pub kexec: bool,
    /// What the UEFI boot entry is called.
    pub label: String,
    /// Kernel arguments to add to the image's own. None has a space, a quote, or
    /// anything else that GRUB or a shell would act on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cmdline: Vec<String>,
    /// To run before and after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<super::steps::StepJobs>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayoutJob {
    /// Its disk is the root's first.
    pub install: Install,
    /// The root comes first.
    pub volumes: Vec<VolumeJob>,
    /// Disks that the root has left, and that become blank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleared: Vec<Disk>,
    /// A squashfs with the programs and kernel modules that make them.
    pub tools: Blob,
    pub tools_url: String,
    /// What the image's initramfs is known to assemble. The agent checks anything else.
    pub assembles: BTreeSet<Assembly>,
    /// The rack's package proxy, if the site has one.
    pub proxy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeJob {
    pub mark: VolumeMark,
    pub spec: DataVolume,
    /// None if it lies on the root's, or exists.
    pub disks: Vec<Disk>,
    /// It is preserved and there already, so the system is only told of it.
    pub exists: bool,
    /// The layout's secret, or the recovery key of a new volume that the TPM unlocks.
    pub key: Option<Secret>,
}

/// The configuration to put on the disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seed {
    /// `meta-data`, `user-data`, `vendor-data` and `network-config` lie under
    /// this URL, which ends in a slash.
    CloudInit {
        url: String,
    },
    Ignition {
        url: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: Attempt,
    /// A few words, such as "writing /dev/sda".
    pub doing: String,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub attempt: Attempt,
    /// Why it could not be done.
    pub failure: Option<String>,
    /// What did not stop it, such as a boot entry that the firmware refused.
    pub warnings: Vec<String>,
    /// For a secure erase, one for each disk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<Erasure>,
    /// Taken afterwards.
    pub inventory: Inventory,
}
