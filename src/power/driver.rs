//! On, off and cycle, in terms of the three things that every device can do.

use super::{Done, Error, Result};
use rackd_model::Span;
use rackd_protocol::api::{Power, PowerFault, Switch};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The pauses before the second and the third try.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// A BMC that says it is busy is asked again for this long. iLO and iDRAC need
/// up to a minute after a change of power.
const PATIENCE: Duration = Duration::from_secs(75);
/// The longest pause then, unless the BMC asks for more.
const BUSY_PAUSE: Duration = Duration::from_secs(5);
/// Servers take up to half a minute to report a change of power.
const SETTLE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_secs(1);
/// A cycle cuts the power no later than this, so that its job has time to switch it on again.
const LAST_CUT: Duration = Duration::from_secs(100);

pub(crate) trait Driver {
    /// Whether the choice of a network boot is kept until it is changed.
    const ORDER_LASTS: bool = false;
    /// `On` or `Off`.
    async fn state(&self) -> Result<Power>;
    /// The same, but busy while the machine is on its way to off.
    async fn settled_state(&self) -> Result<Power> {
        self.state().await
    }
    /// Starts the change, which may take a while. Off is without a shutdown.
    async fn switch(&self, to: Power) -> Result<()>;
    /// Does what it can of a network boot before the power is cut, so that a
    /// refusal leaves the machine running.
    async fn prepare_network_boot(&self) -> Result<()> {
        Ok(())
    }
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
    let began = Instant::now();
    let power = match action {
        Some(Switch::On) => retry(|| device.settled_state()).await?,
        _ => retry(|| device.state()).await?,
    };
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
            if network {
                retry(|| device.prepare_network_boot()).await?;
            }
            let was_on = power == Power::On;
            if was_on {
                // It also finds out, before any harm, that a VM of this name has other MACs.
                if network && D::ORDER_LASTS {
                    retry(|| device.boot_from_network()).await?;
                }
                if began.elapsed() > LAST_CUT {
                    let spent = Span::rounded(began.elapsed());
                    let message =
                        format!("it is left on, since getting ready has taken {spent}; try again");
                    return Err(Error::new(PowerFault::Timeout, message));
                }
                let left_off = |error: Error| error.after("it may be left off");
                let ordered = retry(|| switch(device, Power::Off)).await;
                ordered.map_err(|it| {
                    if it.transient || it.code == PowerFault::Timeout {
                        left_off(it)
                    } else {
                        it
                    }
                })?;
                wait_for(device, Power::Off).await.map_err(left_off)?;
            }
            start(device, network, was_on).await.map_err(|error| {
                match (was_on, error.is_refusal() && !error.transient) {
                    (true, true) => error.after("it was powered off, and is left off"),
                    (true, false) => error.after("it was powered off, and may be left off"),
                    (false, _) => error,
                }
            })?;
            Ok(Done::changed(Power::On))
        }
    }
}

/// `was_on` if it has just been powered off.
async fn start(device: &impl Driver, network: bool, was_on: bool) -> Result<()> {
    let attempt = || async {
        // With each try, since IPMI forgets the choice after a minute.
        if network {
            device.boot_from_network().await?;
        }
        switch(device, Power::On).await
    };
    retry(|| async {
        attempt().await.map_err(|error| match error.code {
            // A BMC that shares the node's port loses its link for a while.
            PowerFault::Unreachable if was_on => error.busy(Duration::ZERO),
            _ => error,
        })
    })
    .await?;
    wait_for(device, Power::On).await
}

async fn reach(device: &impl Driver, wanted: Power) -> Result<()> {
    retry(|| switch(device, wanted)).await?;
    wait_for(device, wanted).await
}

async fn switch(device: &impl Driver, wanted: Power) -> Result<()> {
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
}

async fn wait_for(device: &impl Driver, wanted: Power) -> Result<()> {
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
            Err(error) => sleep(error.busy.unwrap_or_default().max(POLL)).await,
            Ok(_) => sleep(POLL).await,
        }
    }
}

pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let (began, mut pauses) = (Instant::now(), PAUSES.into_iter());
    loop {
        let error = match attempt().await {
            Err(error) if error.transient => error,
            result => return result,
        };
        let waited = began.elapsed();
        let pause = match error.busy {
            Some(least) => (waited < PATIENCE).then(|| waited.clamp(POLL, BUSY_PAUSE).max(least)),
            None => pauses.next(),
        };
        let pause = pause.ok_or(error)?;
        sleep(pause).await;
    }
}
