//! Switches nodes' power, and makes and removes their VMs. `driver` holds the
//! steps that are the same for every device; each other file knows one protocol.

mod driver;
mod error;
mod http;
mod incus;
mod ipmi;
mod job;
mod libvirt;
mod logins;
mod program;
mod proxmox;
mod redfish;
mod room;
mod serial;
mod shape;
mod trust;
mod webhook;

pub use error::Error;
pub use job::{Errand, Job};
pub use redfish::Medium;
pub use serial::{SerialError, SerialFault, SerialPort};
pub use trust::any_certificate;

use logins::RefusedLogins;
use rackd_fetch::KeyedSemaphore;
use rackd_model::{Id, Span};
use rackd_protocol::api::{Power, PowerFault, PowerReport};
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::{sync::Semaphore, time::timeout};
use trust::Trust;

/// Jobs at one address. BMCs allow few sessions, and sshd drops callers when
/// ten are logging in.
const AT_ONE_ADDRESS: usize = 4;
/// How long a job may wait for its turn, and then work. Two slow changes of
/// power fit, and twice this is within [`PowerReport::WITHIN`].
const TIMEOUT: Duration = Duration::from_secs(240);

type Result<T> = std::result::Result<T, Error>;

/// What became of a request for a network boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Booting {
    Started,
    /// Its driver is `manual`, so somebody must boot it.
    Manual,
    /// It has no power settings, so somebody must boot it.
    NoDriver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    pub power: Power,
    pub changed: bool,
}

/// Runs jobs: one at a time for a node, and a bounded number in all.
pub struct Controller {
    trust: Arc<Trust>,
    nodes: KeyedSemaphore<Id>,
    /// VMs are made one by one at an address, so that each counts those before it.
    composing: KeyedSemaphore<String>,
    addresses: KeyedSemaphore<String>,
    /// Consoles that are being opened. They hold up no change of power.
    consoles: KeyedSemaphore<String>,
    everything: Semaphore,
    /// Checks go one by one at an address, so that a wrong password is sent once.
    checking: KeyedSemaphore<String>,
    refused: RefusedLogins,
}

impl Controller {
    /// `certificates` is the folder in which it remembers servers' certificates.
    pub fn new(certificates: PathBuf) -> Self {
        Self {
            trust: Arc::new(Trust::new(certificates)),
            nodes: KeyedSemaphore::new(1),
            composing: KeyedSemaphore::new(1),
            addresses: KeyedSemaphore::new(AT_ONE_ADDRESS),
            consoles: KeyedSemaphore::new(AT_ONE_ADDRESS),
            everything: Semaphore::new(PowerReport::NODES),
            checking: KeyedSemaphore::new(1),
            refused: RefusedLogins::default(),
        }
    }

    /// `job` is asked again after the wait, during which the node may have changed.
    pub async fn run(&self, node: Id, job: impl Fn() -> Result<Job>) -> Result<Done> {
        let late = |what: &str| {
            let message = format!("{what} within {}", Span::rounded(TIMEOUT));
            Error::new(PowerFault::Timeout, message)
        };
        let (address, composes) = job().map(|job| (job.address(), job.composes()))?;
        let queue = async {
            let node = self.nodes.acquire(node).await;
            let composing = match composes {
                true => self.composing.acquire(address.clone()).await,
                false => None,
            };
            let address = self.addresses.acquire(address).await;
            (node, composing, address, self.everything.acquire().await)
        };
        let _permits = timeout(TIMEOUT, queue)
            .await
            .map_err(|_| late("nothing was tried, since earlier actions did not end"))?;
        let job = job()?;
        let unfinished = match job.cycles() {
            true => "it may be left off: the cycle was begun, and did not finish",
            false => "it was begun, and did not finish",
        };
        (timeout(TIMEOUT, self.attempt(job)).await).map_err(|_| late(unfinished))?
    }

    /// Runs a job that changes nothing, so it waits for no other of its node. The
    /// caller bounds how many run, and for how long.
    pub async fn check(&self, job: Job) -> Result<Done> {
        let _turn = self.checking.acquire(job.address()).await;
        let _permit = self.addresses.acquire(job.address()).await;
        self.attempt(job).await
    }

    async fn attempt(&self, job: Job) -> Result<Done> {
        let login = job.login();
        if let Some(login) = login.filter(|_| job.is_errand()) {
            self.refused.check(login)?;
        }
        let result = job.run(&self.trust).await;
        if let Some(login) = login {
            self.refused.note(login, &result);
        }
        result
    }
}

impl Done {
    /// Nothing had to be done.
    pub fn unchanged(power: Power) -> Self {
        let changed = false;
        Self { power, changed }
    }

    fn changed(power: Power) -> Self {
        let changed = true;
        Self { power, changed }
    }
}
