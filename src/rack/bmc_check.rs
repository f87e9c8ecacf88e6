//! Asks a node's BMC whether the machine is on, before secrets go to a MAC alone.
//! A BMC takes seconds, so the answer is kept for the machine's next request.

use crate::power::PowerControl;
use parking_lot::Mutex;
use rackd_model::{Control, Id, NoControl, Node, Site};
use rackd_protocol::api::Power;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::runtime::Handle;

/// A loader asks again after 5 s, and the agent after 3 s.
const FRESH: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Doubt {
    #[error("the rack is asking its BMC whether it is on")]
    Asking,
    #[error("its secrets wait for its BMC, which does not answer: {0}")]
    Unanswered(String),
    #[error(
        "A machine with its MAC asked for its secrets while its BMC said that it was off, and \
         was given none. Look for a machine that forges the MAC, or correct the node's power \
         settings."
    )]
    Off,
}

type Answer = (Result<(), Doubt>, Option<Instant>);

pub(crate) struct BmcCheck {
    power: Arc<PowerControl>,
    /// TFTP's threads ask too.
    runtime: Handle,
    /// Each with its time, unless the question is still open.
    answers: Mutex<HashMap<Id, Answer>>,
}

impl BmcCheck {
    pub(crate) fn new(power: Arc<PowerControl>) -> Self {
        Self {
            power,
            runtime: Handle::current(),
            answers: Mutex::default(),
        }
    }

    pub(crate) fn has_bmc(site: &Site, node: &Node) -> bool {
        match site.control_of(node) {
            Ok(control) => control != Control::Manual,
            // Or a forger would report another address, to get past the question.
            Err(fault) => matches!(fault, NoControl::Moved { .. }),
        }
    }

    pub(crate) fn confirms(self: &Arc<Self>, node: Id) -> Result<(), Doubt> {
        let mut answers = self.answers.lock();
        answers.retain(|_, (_, when)| when.is_none_or(|when| when.elapsed() < FRESH));
        if let Some((answer, when)) = answers.get(&node) {
            let answer = answer.clone();
            // The real machine may be started next, and must not meet this answer.
            if when.is_some() && matches!(answer, Err(Doubt::Off)) {
                answers.remove(&node);
            }
            return answer;
        }
        answers.insert(node, (Err(Doubt::Asking), None));
        let this = self.clone();
        self.runtime.spawn(async move {
            let answer = match this.power.state(node).await {
                Ok(Power::Off) => Err(Doubt::Off),
                // A webhook need not know.
                Ok(Power::On | Power::Unknown) => Ok(()),
                Err(error) => Err(Doubt::Unanswered(error.message)),
            };
            (this.answers.lock()).insert(node, (answer, Some(Instant::now())));
        });
        Err(Doubt::Asking)
    }
}
