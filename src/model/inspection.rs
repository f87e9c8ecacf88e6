//! Which steps a node has yet to run, and what came of the others.
//!
//! A node with a failed step is never `ready`: it is `failed` until that step passes, or an
//! operator overrules it.

use super::{
    Grant, Id, Inventory, Name, Node, Refusal, Site, Span, State, Task, Time, When, limits,
    word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

word_enum!(StepOutcome, "a step's outcome" {
    Passed = "passed",
    Failed = "failed",
    /// It failed or had yet to run, and an operator let the node go on.
    Overruled = "overruled",
});

/// How a step last ended on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    pub outcome: StepOutcome,
    /// Its last line of output, with how it ended if it failed.
    pub detail: String,
    pub at: Time,
    /// The inspection or the grant that it ran for; all zeros for an enlistment.
    pub job: Id,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningStep {
    pub name: Name,
    pub job: Id,
    pub attempt: Id,
    pub timeout: Span,
    /// The one that the agent reports to, which keeps the time.
    pub rack: Name,
}

impl RunningStep {
    /// With no `ending`, it leaves no result.
    pub fn ended(&self, ending: Option<(StepOutcome, String)>) -> super::FactKind {
        super::FactKind::StepEnded {
            name: self.name.clone(),
            attempt: self.attempt,
            ending,
        }
    }
}

/// An operator's order to take the inventory again, and to run steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// That of its grant too, if it has one.
    pub id: Id,
    pub steps: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    pub results: BTreeMap<Name, StepResult>,
    pub running: Option<Box<RunningStep>>,
    /// There is one while the node is `inspecting`.
    pub inspection: Option<Box<Inspection>>,
    /// The last inspection that finished.
    pub inspected: Option<Id>,
}

impl Steps {
    /// The job of the steps that run when a machine enlists.
    pub const ENLISTMENT: Id = Id([0; 16]);

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn failed(&self) -> impl Iterator<Item = (&Name, &StepResult)> {
        (self.results.iter()).filter(|(_, it)| it.outcome == StepOutcome::Failed)
    }

    /// Whether it has ended in that job.
    pub fn has_run(&self, name: &Name, job: Id) -> bool {
        self.results.get(name).is_some_and(|it| it.job == job)
    }

    /// The cause of a node that they keep from being ready.
    pub fn cause(&self) -> Option<String> {
        let told = self
            .failed()
            .map(|(name, it)| format!("Step {name} failed: {}", it.detail));
        told.reduce(|all, next| format!("{}. {next}", all.trim_end_matches('.')))
    }

    /// The results of steps that the site has dropped make way for new ones, failures last.
    fn keep(&mut self, name: Name, result: StepResult) {
        self.results.insert(name, result);
        if self.results.len() > 2 * limits::STEPS {
            let worth = |it: &StepResult| (it.outcome == StepOutcome::Failed, it.at);
            let least = self.results.iter().min_by_key(|(_, it)| worth(it));
            let least = least.map(|(name, _)| name.clone());
            self.results.retain(|name, _| Some(name) != least.as_ref());
        }
    }
}

impl Node {
    /// The job for which its agent must run steps before all else, and those steps. An
    /// inspection may have none.
    pub fn due_steps<'a>(&'a self, site: &'a Site) -> Option<(Id, Vec<&'a Name>)> {
        if let Some(inspection) = &self.steps.inspection {
            let (job, all) = (inspection.id, inspection.steps.iter());
            return Some((job, all.filter(|it| !self.steps.has_run(it, job)).collect()));
        }
        let idle = match (self.state, &self.deployment) {
            // It may be somebody's server, which has booted from the network by mistake.
            (State::New, _) => !self.inventory.as_deref().is_some_and(Inventory::has_os),
            (State::Declared | State::Ready | State::Failed, None) => true,
            (State::Deploying, Some(it)) => it.boot.is_none() && !it.on_disk,
            _ => false,
        };
        let due = site.steps_at(When::Enlist, self);
        let due = Vec::from_iter(due.filter(|it| idle && !self.steps.results.contains_key(*it)));
        (!due.is_empty()).then_some((Steps::ENLISTMENT, due))
    }

    /// Whether the agent may run this step now, for that job.
    pub fn wants_step(&self, site: &Site, job: Id, name: &Name) -> bool {
        match self.grant.as_ref().filter(|it| it.id == job) {
            Some(grant) if matches!(grant.task, Task::Install(_) | Task::Layout(..)) => {
                site.install_steps(self).any(|(_, it)| it == name)
            }
            _ => (self.due_steps(site)).is_some_and(|(its, due)| its == job && due.contains(&name)),
        }
    }

    /// Asking again for the same steps is safe. `grant` is for those that write.
    pub fn inspect(&mut self, steps: Vec<Name>, grant: Option<Grant>) -> Result<(), Refusal> {
        if self.steps.inspection.iter().any(|it| it.steps == steps) {
            return Ok(());
        }
        self.check_inspectable()?;
        let id = grant.as_ref().map_or_else(Id::random, |it| it.id);
        self.start(State::Inspecting, None, grant);
        self.steps.inspection = Some(Box::new(Inspection { id, steps }));
        Ok(())
    }

    pub fn check_inspectable(&self) -> Result<(), Refusal> {
        self.check_accepted()?;
        self.check_unprotected()?;
        self.check_idle()?;
        match self.in_service() || self.deployment.is_some() {
            true => Err(Refusal::InService(self.name.clone(), self.state)),
            false => Ok(()),
        }
    }

    /// Lets the node go on in spite of these steps, or with none named, of all that failed.
    /// One that is named and has yet to run at enlistment is skipped.
    pub fn overrule(&mut self, site: &Site, named: &[Name], now: Time) -> Result<(), Refusal> {
        let held = self.is_held_by_steps();
        for name in named {
            if self.steps.results.contains_key(name) {
                continue;
            }
            if site.steps_at(When::Enlist, self).all(|it| it != name) {
                return Err(Refusal::NoSuchResult(self.name.clone(), name.clone()));
            }
            let skipped = StepResult {
                outcome: StepOutcome::Overruled,
                detail: "it was skipped".to_owned(),
                at: now,
                job: Steps::ENLISTMENT,
            };
            self.steps.keep(name.clone(), skipped);
        }
        for (name, result) in &mut self.steps.results {
            if result.outcome == StepOutcome::Failed && (named.is_empty() || named.contains(name)) {
                result.outcome = StepOutcome::Overruled;
            }
        }
        if held {
            self.rest();
        }
        Ok(())
    }

    /// For a restored region, whose rack has the later results. An inspection of its own is over.
    pub fn take_steps_of(&mut self, later: &Self) {
        let held = self.is_held_by_steps();
        for (name, result) in &later.steps.results {
            if self
                .steps
                .results
                .get(name)
                .is_none_or(|it| it.at <= result.at)
            {
                self.steps.keep(name.clone(), result.clone());
            }
        }
        if matches!(self.state, State::Ready | State::Inspecting) || held {
            self.rest();
        }
    }

    /// Whether it is `failed` only because of its steps.
    pub fn is_held_by_steps(&self) -> bool {
        self.state == State::Failed && self.deployment.is_none() && self.cause == self.steps.cause()
    }

    pub(super) fn check_steps(&self) -> Result<(), Refusal> {
        match self.steps.failed().next() {
            Some((step, _)) => Err(Refusal::FailedStep(self.name.clone(), step.clone())),
            None => Ok(()),
        }
    }

    /// With no `ending`, it was stopped and leaves no result. `None` if it was not running.
    pub(super) fn end_step(
        &mut self,
        (attempt, name): (Id, &Name),
        ending: Option<&(StepOutcome, String)>,
        at: Time,
    ) -> Option<()> {
        let is_meant = |it: &mut Box<RunningStep>| (it.attempt, &it.name) == (attempt, name);
        let job = self.steps.running.take_if(is_meant)?.job;
        let (outcome, detail) = ending?.clone();
        let result = StepResult {
            outcome,
            detail,
            at,
            job,
        };
        self.steps.keep(name.clone(), result);
        match (self.steps.cause(), self.state) {
            (Some(cause), State::Declared | State::Ready | State::Deploying | State::Failed) => {
                self.fail(&cause)
            }
            // The boot that the machine was started for has gone to the agent.
            (None, State::Deploying) if job == Steps::ENLISTMENT => self.wake = self.job(),
            _ => {}
        }
        Some(())
    }

    pub(super) fn end_inspection(&mut self, id: Id) -> Option<()> {
        self.steps.inspection.as_ref().filter(|it| it.id == id)?;
        self.steps.inspected = Some(id);
        self.rest();
        Some(())
    }
}

#[cfg(test)]
mod tests;
