//! Reaches a node's serial port through the device that switches its power.
//!
//! IPMI and libvirt have a program that runs on a terminal (`program`). Incus, LXD and
//! Proxmox have a WebSocket (`websocket`). Each hypervisor's part is in its own folder.

mod ipmi;
pub(crate) mod program;
pub(crate) mod websocket;

use super::{
    Controller, Error, Job, Trust, incus::Incus, job::Guest, libvirt::Libvirt, proxmox::Proxmox,
};
use rackd_model::{Control, Driver, Hypervisor, Span};
use rackd_protocol::api::PowerFault;
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};

/// Room for a slow login, and for opening the port after it.
const OPENING: Duration = Duration::from_secs(120);
/// Pieces of output, or of input, that may wait. Then the sender is held up.
const QUEUE: usize = 8;

pub(crate) type Opened = Result<SerialPort, SerialError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SerialFault {
    /// A VM has a serial port only while it runs.
    Off,
    /// Another program has the one session.
    Busy,
    /// Trying again may help.
    Passing,
    /// It will not, and a BMC may lock the account.
    Lasting,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SerialError {
    pub fault: SerialFault,
    pub message: String,
}

impl SerialError {
    pub(crate) fn new(fault: SerialFault, message: impl Display) -> Self {
        let message = message.to_string();
        Self { fault, message }
    }

    pub(crate) fn off() -> Self {
        Self::new(SerialFault::Off, "the VM is off")
    }

    pub(crate) fn busy(device: impl Display) -> Self {
        let message = format!(
            "{device} has given the console to another session, which may be a stale one; \
             `--force` ends that session"
        );
        Self::new(SerialFault::Busy, message)
    }
}

impl From<Error> for SerialError {
    fn from(error: Error) -> Self {
        let fault = match error.code {
            PowerFault::Unreachable | PowerFault::Timeout | PowerFault::Refused => {
                SerialFault::Passing
            }
            _ => SerialFault::Lasting,
        };
        Self::new(fault, error.message)
    }
}

/// An open connection. Dropping it closes it too.
pub struct SerialPort {
    output: mpsc::Receiver<Vec<u8>>,
    keys: mpsc::Sender<String>,
    pump: JoinHandle<SerialError>,
}

/// The other ends of a port's queues. Its task ends once `output` is closed.
pub(crate) struct Ends {
    output: mpsc::Sender<Vec<u8>>,
    keys: mpsc::Receiver<String>,
}

impl SerialPort {
    fn start<F>(pump: impl FnOnce(Ends) -> F) -> Self
    where
        F: Future<Output = SerialError> + Send + 'static,
    {
        let ((printed, output), (keys, typed)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let pump = tokio::spawn(pump(Ends {
            output: printed,
            keys: typed,
        }));
        Self { output, keys, pump }
    }

    /// All that has come, or `None` once the connection has ended. It is safe to cancel.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        let mut pieces = Vec::new();
        (self.output.recv_many(&mut pieces, QUEUE).await > 0).then(|| pieces.concat())
    }

    pub fn keys(&self) -> mpsc::Sender<String> {
        self.keys.clone()
    }

    /// Returns once the device's session is free, with why the connection ended.
    pub async fn close(self) -> SerialError {
        drop(self.output);
        let ended = self.pump.await;
        ended.unwrap_or_else(|error| SerialError::new(SerialFault::Passing, error))
    }
}

impl Job {
    /// Fails if the node's driver has no way to a serial port.
    pub fn check_console(&self) -> Result<(), Error> {
        match self.device().1 {
            Control::Webhook { .. } | Control::Manual | Control::Redfish { login: None, .. } => {
                Err(self.no_console())
            }
            _ => Ok(()),
        }
    }

    /// Fails if the node's driver cannot end another program's session.
    pub fn check_force(&self) -> Result<(), Error> {
        match self.device().1.driver() {
            driver @ (Driver::Proxmox | Driver::Lxd) => Err(Error::unconfigured(format!(
                "{driver} cannot end another session at a console; leave out `--force`"
            ))),
            _ => Ok(()),
        }
    }

    fn no_console(&self) -> Error {
        Error::unconfigured(match self.device().1 {
            Control::Redfish { .. } => {
                "its BMC gives the serial console by IPMI, which needs a login; \
                 set user and password in its power"
                    .to_owned()
            }
            other => format!(
                "its power driver, {}, has no way to a serial console; ipmi, redfish, libvirt, \
                 incus, lxd and proxmox have one",
                other.driver()
            ),
        })
    }

    /// Whether both lead to one machine. A VM may be found by its node's name.
    pub fn has_device_of(&self, other: &Self) -> bool {
        let ((node, control, _), (other_node, other_control, _)) = (self.device(), other.device());
        let by_name = matches!(control, Control::Guest { name: None, .. });
        control == other_control && (!by_name || node.name == other_node.name)
    }
}

impl Controller {
    /// Only with `force` does it end a session that somebody else has.
    pub async fn open_console(&self, job: &Job, force: bool) -> Result<SerialPort, SerialError> {
        let _turn = self.consoles.acquire(job.address()).await;
        if let Some(login) = job.login() {
            self.refused.check(login)?;
        }
        let opened = timeout(OPENING, open(job, &self.trust, force)).await;
        opened.unwrap_or_else(|_| {
            let (address, limit) = (job.address(), Span::rounded(OPENING));
            let message = format!("{address} did not open the console within {limit}");
            Err(SerialError::new(SerialFault::Passing, message))
        })
    }
}

async fn open(job: &Job, trust: &Arc<Trust>, force: bool) -> Opened {
    let (node, control, secret) = job.device();
    let (on, guest) = match control {
        Control::Ipmi {
            address,
            user,
            options,
            ..
        } => return ipmi::open(address, (user, secret), *options, node, force).await,
        Control::Redfish {
            server,
            login: Some((user, _)),
        } => return ipmi::beside_redfish(server, (user, secret), node, force).await,
        Control::Guest { on, name } => (
            on,
            Guest::Named(name.as_deref().unwrap_or(node.name.as_str())),
        ),
        Control::Composed(on) => (on, Guest::Composed),
        _ => return Err(job.no_console().into()),
    };
    match on {
        Hypervisor::Libvirt(uri) => Libvirt::new(uri, node, guest).console(force).await,
        Hypervisor::Proxmox { server, .. } => {
            let host = Proxmox::new(server, trust, secret, node, guest)?;
            host.console().await
        }
        Hypervisor::Incus(host) => {
            let host = Incus::new(host, trust, secret, node, guest)?;
            host.console(force).await
        }
    }
}
