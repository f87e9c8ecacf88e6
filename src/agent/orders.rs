//! What the agent does next, given what the rack last said. No I/O.
//!
//! A new kind of order is an arm in [`Conversation::next`], and a [`Step`] that
//! the loop in the parent module carries out.

use super::client::Failure;
use rackd_model::Id;
use rackd_protocol::link::{
    agent::{Order, Orders},
    agent_tls::Endpoint,
};
use std::time::Duration;

/// The wait after a first failure. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A rack that comes back hears from every agent within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Enlist,
    Poll(Orders),
    MakeBmcUser,
    /// Make one attempt at this grant.
    Work(Id),
    /// Run the steps of this job.
    Steps(Id),
    /// Start the kernel of this deployment.
    Start(Id),
    Reboot,
    /// Talk to this rack from now on.
    Move(Endpoint),
}

/// What to say about an answer, and how long to wait before the next step.
#[derive(Debug)]
pub(crate) struct Reaction {
    pub lines: Vec<String>,
    pub pause: Duration,
}

#[derive(Default)]
pub(crate) struct Conversation {
    last: Option<Orders>,
    /// The rack may not have the present inventory.
    must_enlist: bool,
    failures: u32,
    /// The deployment that it has just failed to start. It waits before the next try.
    tried: Option<Id>,
}

impl Conversation {
    /// `changed` says that a disk or NIC came or went since the last report.
    pub(crate) fn next(&mut self, changed: bool) -> Step {
        let Some(last) = &self.last else {
            return Step::Enlist;
        };
        // A late disk must not bring back a node that was deleted.
        self.must_enlist |= changed && last.name.is_some();
        match last.order {
            Order::Reboot => Step::Reboot,
            Order::Enlist => Step::Enlist,
            Order::MakeBmcUser => Step::MakeBmcUser,
            Order::Move { to } => {
                self.last = None;
                Step::Move(to)
            }
            Order::Wait | Order::Unknown | Order::Work { .. } | Order::Steps { .. }
                if self.must_enlist =>
            {
                Step::Enlist
            }
            Order::Work { grant } => Step::Work(grant),
            Order::Steps { job } => Step::Steps(job),
            Order::Start { deployment } if self.tried.take() != Some(deployment) => {
                self.tried = Some(deployment);
                Step::Start(deployment)
            }
            Order::Wait | Order::Unknown | Order::Start { .. } => Step::Poll(last.clone()),
        }
    }

    /// Call it on turning to another rack, which may not know the machine.
    pub(crate) fn start_over(&mut self) {
        self.last.take_if(|last| last.name.is_some());
    }

    pub(crate) fn hear(&mut self, answer: Result<Orders, Failure>) -> Reaction {
        match answer {
            Ok(orders) => self.obey(orders),
            Err(Failure::Unavailable(reason)) => self.back_off(&reason),
            Err(Failure::Refused(reason)) => {
                self.last = None;
                self.back_off(&reason)
            }
        }
    }

    fn obey(&mut self, orders: Orders) -> Reaction {
        let repeated = self.last.as_ref() == Some(&orders);
        // After an outage, say where things stand even if nothing has changed.
        let lines = if repeated && self.failures == 0 {
            Vec::new()
        } else {
            describe(&orders)
        };
        *self = Self {
            last: Some(orders),
            tried: self.tried,
            ..Self::default()
        };
        // A rack that repeats itself at once must not make the agent spin.
        let pause = FIRST_PAUSE * u32::from(repeated);
        Reaction { lines, pause }
    }

    fn back_off(&mut self, reason: &str) -> Reaction {
        let factor = 2u32.saturating_pow(self.failures);
        self.failures = self.failures.saturating_add(1);
        let pause = FIRST_PAUSE.saturating_mul(factor).min(LONGEST_PAUSE);
        let lines = vec![format!("{reason}; trying again in {} s", pause.as_secs())];
        Reaction { lines, pause }
    }
}

fn describe(orders: &Orders) -> Vec<String> {
    let rack = &orders.rack;
    let mut lines = vec![match (&orders.name, orders.state) {
        (Some(name), Some(state)) => format!("this is {name} on rack {rack}, state {state}"),
        _ => format!("this machine is not a node of rack {rack}"),
    }];
    if !orders.message.is_empty() {
        lines.push(orders.message.clone());
    }
    if orders.order == Order::Unknown {
        lines.push("this agent is too old for the rack's order: rebuild the enlist image".into());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rackd_model::{Name, State};

    fn orders(order: Order) -> Orders {
        Orders {
            rack: Name::fixed("dc0"),
            name: "web-1".parse().ok(),
            state: Some(State::New),
            message: "waiting to be accepted".into(),
            order,
        }
    }

    fn outage() -> Result<Orders, Failure> {
        Err(Failure::Unavailable("away".into()))
    }

    #[test]
    fn it_enlists_again_at_the_rack_that_it_turns_to() {
        let (address, key) = (
            "198.19.0.4:80".parse().unwrap(),
            rackd_model::Digest([7; 32]),
        );
        let (mut conversation, to) = (Conversation::default(), Endpoint { address, key });
        conversation.hear(Ok(orders(Order::Move { to })));
        assert_eq!(conversation.next(false), Step::Move(to));
        assert_eq!(conversation.next(false), Step::Enlist);
        conversation.hear(Ok(orders(Order::Wait)));
        conversation.start_over();
        assert_eq!(conversation.next(false), Step::Enlist);
    }

    #[test]
    fn it_enlists_says_who_it_is_once_and_polls() {
        let mut agent = Conversation::default();
        assert_eq!(agent.next(true), Step::Enlist);
        assert_eq!(
            agent.hear(Ok(orders(Order::Wait))).lines,
            [
                "this is web-1 on rack dc0, state new",
                "waiting to be accepted"
            ]
        );
        assert_eq!(agent.next(false), Step::Poll(orders(Order::Wait)));
        assert!(agent.hear(Ok(orders(Order::Wait))).lines.is_empty());
    }

    #[test]
    fn a_late_disk_is_reported_even_across_an_outage() {
        let mut agent = Conversation::default();
        agent.hear(Ok(orders(Order::Wait)));
        assert_eq!(agent.next(true), Step::Enlist);
        agent.hear(outage());
        assert_eq!(agent.next(false), Step::Enlist);
        agent.hear(Ok(orders(Order::Wait)));
        assert_eq!(agent.next(false), Step::Poll(orders(Order::Wait)));
    }

    #[test]
    fn a_late_disk_does_not_bring_back_a_deleted_node() {
        let deleted = Orders {
            name: None,
            state: None,
            ..orders(Order::Wait)
        };
        let mut agent = Conversation::default();
        agent.hear(Ok(deleted.clone()));
        assert_eq!(agent.next(true), Step::Poll(deleted));
    }

    #[test]
    fn after_a_refusal_it_works_again_only_if_ordered_again() {
        let grant = Id::random();
        let mut agent = Conversation::default();
        agent.hear(Ok(orders(Order::Work { grant })));
        assert_eq!(agent.next(false), Step::Work(grant));
        agent.hear(Err(Failure::Refused("no such grant".into())));
        assert_eq!(agent.next(false), Step::Enlist);
        agent.hear(outage());
        assert_eq!(agent.next(false), Step::Enlist);
    }

    #[test]
    fn after_a_kernel_that_did_not_start_it_waits_before_it_tries_again() {
        let (mut agent, deployment) = (Conversation::default(), Id::random());
        let order = orders(Order::Start { deployment });
        for _ in 0..2 {
            agent.hear(Ok(order.clone()));
            assert_eq!(agent.next(false), Step::Start(deployment));
            agent.hear(Err(Failure::Refused("it is not signed".into())));
            assert_eq!(agent.next(false), Step::Enlist);
            agent.hear(Ok(order.clone()));
            assert_eq!(agent.next(false), Step::Poll(order.clone()));
        }
    }

    #[test]
    fn pauses_grow_to_a_limit_and_shrink_after_an_answer() {
        let mut agent = Conversation::default();
        let pauses: Vec<u64> = (0..100)
            .map(|_| agent.hear(outage()).pause.as_secs())
            .collect();
        assert_eq!(pauses[..6], [1, 2, 4, 8, 16, 30]);
        assert_eq!(pauses[99], 30);
        agent.hear(Ok(orders(Order::Wait)));
        assert_eq!(agent.hear(outage()).pause, FIRST_PAUSE);
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn it_reboots_only_when_told_and_never_spins(
            script in prop::collection::vec((0..6usize, any::<bool>()), 0..40),
        ) {
            let answers = [
                Ok(orders(Order::Reboot)),
                Ok(orders(Order::Wait)),
                Ok(orders(Order::Enlist)),
                Ok(orders(Order::Unknown)),
                Err(Failure::Refused("no".into())),
                outage(),
            ];
            let (mut agent, mut before) = (Conversation::default(), None);
            for (answer, changed) in script {
                let pause = agent.hear(answers[answer].clone()).pause;
                if before == Some(answer) || answers[answer].is_err() {
                    prop_assert!((FIRST_PAUSE..=LONGEST_PAUSE).contains(&pause));
                }
                prop_assert_eq!(agent.next(changed) == Step::Reboot, answer == 0);
                if answer == 0 {
                    break;
                }
                before = Some(answer);
            }
        }
    }
}
