//! On, off and cycle, in terms of the three things that every device can do.

use super::{Done, Error, Result};
use rackd_model::Span;
use rackd_protocol::api::{Power, PowerFault, Switch};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The pauses before the second and the third try.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// Servers take up to half a minute to report a change of power.
const SETTLE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_secs(1);

pub(crate) trait Driver {
    /// Whether the choice of a network boot is kept until it is changed.
    const ORDER_LASTS: bool = false;
    /// `On` or `Off`.
    async fn state(&self) -> Result<Power>;
    /// Starts the change, which may take a while. Off is without a shutdown.
    async fn switch(&self, to: Power) -> Result<()>;
    /// Called just before it is switched on.
    async fn boot_from_network(&self) -> Result<()>;
    /// Has a VM that rackd made come back in this state when its host restarts.
    async fn keep(&self, _power: Power) -> Result<()> {
        Ok(())
    }
}

/// With no action, only asks.
pub(crate) async fn drive<D: Driver>(
    device: D,
    action: Option<Switch>,
    network: bool,
) -> Result<Done> {
    let done = act(&device, action, network).await?;
    if action.is_some() {
        let kept = retry(|| device.keep(done.power)).await;
        let power = done.power;
        kept.map_err(|it| it.after(format!("it is {power}, but not after its host restarts")))?;
    }
    Ok(done)
}

/// What `compose` does for a VM that is there. An older rackd's does not start with its host.
pub(crate) async fn exists(vm: &impl Driver) -> Result<Done> {
    let power = vm.state().await?;
    if power == Power::On {
        vm.keep(power).await?;
    }
    Ok(Done::unchanged(power))
}

/// Powers off a VM that is about to be removed.
pub(crate) async fn stop(vm: &impl Driver) -> Result<()> {
    match vm.state().await? {
        Power::On => reach(vm, Power::Off).await,
        _ => Ok(()),
    }
}

async fn act<D: Driver>(device: &D, action: Option<Switch>, network: bool) -> Result<Done> {
    let power = retry(|| device.state()).await?;

    match (action, power) {
        (Some(Switch::On), Power::On) if network => Err(Error::refused(
            "it is on already; `node power cycle --network` boots it from the network",
        )),
        (None, _) | (Some(Switch::On), Power::On) | (Some(Switch::Off), Power::Off) => {
            Ok(Done::unchanged(power))
        }
        (Some(Switch::Off), _) => {
            reach(device, Power::Off).await?;
            Ok(Done::changed(Power::Off))
        }
        (Some(Switch::On | Switch::Cycle), _) => {
            if power == Power::On {
                // It also finds out, before any harm, that a VM of this name has other MACs.
                if network && D::ORDER_LASTS {
                    retry(|| device.boot_from_network()).await?;
                }
                reach(device, Power::Off).await?;
            }
            let start = async {
                // Last, since IPMI forgets the choice after a minute.
                if network {
                    retry(|| device.boot_from_network()).await?;
                }
                reach(device, Power::On).await
            };
            start.await.map_err(|error| match power {
                Power::On => error.after("it was powered off, and then"),
                _ => error,
            })?;
            Ok(Done::changed(Power::On))
        }
    }
}

async fn reach(device: &impl Driver, wanted: Power) -> Result<()> {
    retry(|| async {
        match device.switch(wanted).await {
            // An answer may have been lost, or somebody else was quicker.
            Err(error) if error.transient || error.code == PowerFault::Refused => {
                match device.state().await {
                    Ok(power) if power == wanted => Ok(()),
                    _ => Err(error),
                }
            }
            result => result,
        }
    })
    .await?;
    let deadline = Instant::now() + SETTLE;
    loop {
        let late = Instant::now() >= deadline;
        match device.state().await {
            Ok(power) if power == wanted => return Ok(()),
            // A BMC that shares the node's port loses its link for a while.
            Err(error) if late || !error.transient => return Err(error),
            Ok(power) if late => {
                let limit = Span::rounded(SETTLE);
                let message = format!("it took the order, and is still {power} after {limit}");
                return Err(Error::new(PowerFault::Timeout, message));
            }
            _ => sleep(POLL).await,
        }
    }
}

pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for pause in PAUSES {
        match attempt().await {
            Err(error) if error.transient => sleep(pause).await,
            result => return result,
        }
    }
    attempt().await
}
