//! The agent runs steps. None starts before its beginning is on disk, so that a machine
//! which dies in one has failed it.

use super::{BootService, Denial, Visitor, abilities::TooOld, jobs};
use crate::{
    activity::{BootFlag, Report},
    peer::Writer,
    timeline,
};
use itertools::Itertools;
use rackd_model::{
    Arch, Blob, BootPath, DiskGuard, DiskId, FactKind, GrantError, Id, Image, Inventory, Mac, Name,
    Node, StepOutcome, Steps, View, When, printable,
};
use rackd_protocol::link::{
    agent::{Ability, Attempt, Claim, Order, Orders},
    kexec::File,
    steps::{Round, RoundEnd, StepJob, StepJobs, StepReport},
};

/// Of a step's last line.
const DETAIL_CHARS: usize = 200;
const TOO_OLD: TooOld = TooOld("run steps");

/// Why the steps that are due cannot be run.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoSteps {
    #[error("{TOO_OLD}")]
    NoTools,
    #[error("the site no longer has the step {0}")]
    Gone(Name),
    #[error("the step {0} has come to write to disks since the command was given")]
    NoGrant(Name),
    #[error(transparent)]
    Grant(#[from] GrantError),
}

impl BootService {
    /// Notes what an agent that enlists can do, and fails a job that needs more.
    pub(super) fn note_abilities(&self, mac: Mac, can: &[Ability]) {
        let (has, lacks) = match can.contains(&Ability::Steps) {
            true => (BootFlag::RunsSteps, BootFlag::OldAgent),
            false => (BootFlag::OldAgent, BootFlag::RunsSteps),
        };
        self.activity.set(mac, has);
        self.activity.take(mac, lacks);
        let stuck = |view: &View| {
            let node = view.nodes.by_mac(mac)?;
            node.due_steps(&view.site)
                .filter(|_| !self.can_run_steps(view, node, mac))?;
            Some((node.id, node.job()?))
        };
        let stuck = stuck(&self.ledger.view());
        if let Some((node, job)) = stuck {
            let cause = format!("No step was run: {TOO_OLD}.");
            self.ledger.note(node, FactKind::Failed { job, cause });
        }
    }

    fn can_run_steps(&self, view: &View, node: &Node, mac: Mac) -> bool {
        let has_tools = node
            .inventory
            .iter()
            .any(|it| self.tools(view, it.arch).is_some());
        let needs_none = node.due_steps(&view.site).is_some_and(|it| it.1.is_empty());
        self.activity.has(mac, BootFlag::RunsSteps) && (has_tools || needs_none)
    }

    fn tools(&self, view: &View, arch: Arch) -> Option<Blob> {
        let agent = self.cache.basic(view, Image::enlist_name(arch))?;
        agent.files.get(Image::STEP_TOOLS).copied()
    }

    /// `None` if no step is due.
    pub(super) fn order_steps(
        &self,
        view: &View,
        node: &Node,
        mac: Mac,
    ) -> Option<(Order, String)> {
        let (job, _) = node.due_steps(&view.site)?;
        let known = [BootFlag::RunsSteps, BootFlag::OldAgent].map(|it| self.activity.has(mac, it));
        Some(if self.can_run_steps(view, node, mac) {
            (Order::Steps { job }, "Running steps.".to_owned())
        } else if known.contains(&true) && node.job().is_none() {
            (Order::Wait, format!("Steps are due, but {TOO_OLD}."))
        } else {
            (
                Order::Enlist,
                "The rack needs to know what this agent can do.".to_owned(),
            )
        })
    }

    /// `None` for no steps at all.
    pub(super) fn step_jobs<'a>(
        &self,
        (view, visitor): (&View, &Visitor),
        (node, arch): (&Node, Arch),
        due: impl Iterator<Item = (When, &'a Name)>,
    ) -> Result<Option<StepJobs>, NoSteps> {
        let file = |part, blob: Blob| {
            let (sha256, part) = (blob.sha256, Name::fixed(part));
            let url = BootPath::Public { sha256, part }.url(visitor.server);
            File { url, blob }
        };
        let job = |(when, name): (When, &Name)| {
            let step = view
                .site
                .step(name)
                .ok_or_else(|| NoSteps::Gone(name.clone()))?;
            if step.writes_disks && (node.grant.is_none() || when == When::Enlist) {
                return Err(NoSteps::NoGrant(name.clone()));
            }
            Ok(StepJob {
                name: name.clone(),
                when,
                program: step.run.map(|it| file("step", it.content)),
                args: step.args,
                timeout: step.timeout,
                writes_disks: step.writes_disks,
            })
        };
        let steps = due.map(job).collect::<Result<Vec<_>, _>>()?;
        if steps.is_empty() {
            return Ok(None);
        }
        let tools = file(
            Image::STEP_TOOLS,
            self.tools(view, arch).ok_or(NoSteps::NoTools)?,
        );
        let node = node.name.clone();
        Ok(Some(StepJobs { node, tools, steps }))
    }

    /// Fails the step that an earlier agent of this machine never finished.
    pub(super) fn end_interrupted(&self, attempt: Attempt) {
        let interrupted = |view: &View| {
            let node = view.nodes.by_mac(attempt.mac)?;
            let step = (node.steps.running.as_ref()).filter(|it| it.attempt != attempt.id)?;
            let detail = "the machine restarted while it ran".to_owned();
            let wanted = node.wants_step(&view.site, step.job, &step.name);
            Some((
                node.id,
                step.ended(wanted.then_some((StepOutcome::Failed, detail))),
            ))
        };
        let found = interrupted(&self.ledger.view());
        if let Some((node, what)) = found {
            self.ledger.note(node, what);
        }
    }

    pub(super) async fn claim_round(
        &self,
        visitor: &Visitor,
        claim: Claim,
    ) -> Result<Round, Denial> {
        let attempt = claim.attempt;
        let found = self
            .record_enlistment(visitor, attempt.mac, claim.inventory)
            .await?;
        self.end_interrupted(attempt);
        let mut answer = Err(unwanted());
        let receipt = self.ledger.record(|view| {
            let node = own_node(view, visitor, attempt)?;
            let due = node
                .due_steps(&view.site)
                .filter(|it| it.0 == attempt.grant);
            let (_, due) = due.ok_or_else(unwanted)?;
            if self.peers.writer(view, node) != Writer::Here {
                return Err(unwanted());
            }
            let what = match self.round((view, visitor), (node, &found), attempt, due) {
                Ok((round, what)) => {
                    answer = Ok(round);
                    what
                }
                Err(cause) => {
                    let cause = format!("No further step was run: {cause}.");
                    answer = Err(Denial::forbidden(&cause));
                    node.job().map(|job| FactKind::Failed { job, cause })
                }
            };
            Ok::<_, Denial>(what.map(|what| self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        answer
    }

    /// With the fact that an attempt at a grant begins, if it has one.
    fn round(
        &self,
        (view, visitor): (&View, &Visitor),
        (node, found): (&Node, &Inventory),
        attempt: Attempt,
        due: Vec<&Name>,
    ) -> Result<(Round, Option<FactKind>), NoSteps> {
        let when = match attempt.grant {
            Steps::ENLISTMENT => When::Enlist,
            _ => When::Inspect,
        };
        let steps = self.step_jobs(
            (view, visitor),
            (node, found.arch),
            due.into_iter().map(|it| (when, it)),
        )?;
        let writes = steps
            .iter()
            .flat_map(|it| &it.steps)
            .any(|it| it.writes_disks);
        let Some(grant) = node.grant.as_ref().filter(|_| writes) else {
            let granted = Vec::new();
            return Ok((Round { steps, granted }, None));
        };
        let guard = DiskGuard::new(&view.site, node, None);
        let disks = grant.permit(&view.rack, visitor.now, attempt.id, &found.disks, 0, &guard)?;
        let what = FactKind::Attempted {
            grant: grant.id,
            attempt: attempt.id,
            disks: disks
                .iter()
                .map(|it| DiskId::of(it, &found.disks))
                .collect(),
            boot: None,
        };
        let granted = disks.into_iter().cloned().collect();
        Ok((Round { steps, granted }, Some(what)))
    }

    pub(super) async fn step_reported(
        &self,
        visitor: &Visitor,
        report: StepReport,
    ) -> Result<(), Denial> {
        let StepReport {
            attempt,
            name,
            ending,
        } = report;
        let ending = ending.map(|(outcome, detail)| {
            // It is cut only now, so that no secret is cut in two.
            let masked = (visitor.node.iter()).flat_map(|node| self.logs.cleaned(node, &detail));
            let detail = masked
                .take(2)
                .map(|it| printable(&it, DETAIL_CHARS))
                .join(" ");
            let passed = outcome == StepOutcome::Passed;
            (if passed { outcome } else { StepOutcome::Failed }, detail)
        });
        let doing = match &ending {
            Some((outcome, _)) => format!("{outcome} the step {name}"),
            None => format!("running the step {name}"),
        };
        let receipt = self.ledger.record(|view| {
            let node = own_node(view, visitor, attempt)?;
            let running = node.steps.running.as_ref();
            let running = running.filter(|it| (it.attempt, &it.name) == (attempt.id, &name));
            let wanted = node.wants_step(&view.site, attempt.grant, &name);
            let step = view.site.step(&name).filter(|_| wanted);
            let what = match (step, running, ending) {
                (Some(_), Some(running), ending @ Some(_)) => Some(running.ended(ending)),
                // The report has come before, and its answer was lost.
                (_, None, Some(_)) if node.steps.has_run(&name, attempt.grant) => None,
                (Some(step), running, None) => {
                    let installs = attempt.grant != Steps::ENLISTMENT && node.deployment.is_some();
                    if step.writes_disks || installs {
                        jobs::under_way(view, visitor, attempt)?;
                    }
                    if running.is_none() && self.activity.reports_too_often(node.id, Report::Step) {
                        return Err(Denial::not_yet(
                            "this machine has begun too many steps in the last ten minutes",
                        ));
                    }
                    self.activity.worked(node.id, visitor.now);
                    running.is_none().then(|| FactKind::StepBegan {
                        name: name.clone(),
                        job: attempt.grant,
                        attempt: attempt.id,
                        timeout: step.timeout,
                    })
                }
                _ => return Err(unwanted()),
            };
            Ok(what.map(|what| self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        self.saw(visitor, timeline::Step::Working(doing));
        Ok(())
    }

    pub(super) async fn end_round(
        &self,
        visitor: &Visitor,
        end: RoundEnd,
    ) -> Result<Orders, Denial> {
        let attempt = end.attempt;
        self.record_enlistment(visitor, attempt.mac, end.inventory)
            .await?;
        let receipt = self.ledger.record(|view| {
            let node = own_node(view, visitor, attempt)?;
            let due = node
                .due_steps(&view.site)
                .filter(|it| it.0 == attempt.grant);
            let stopped = node
                .steps
                .running
                .as_ref()
                .filter(|it| it.attempt == attempt.id);
            let what = match (due, end.failure.zip(node.job())) {
                (Some((inspection, due)), _) if due.is_empty() => {
                    Some(FactKind::Inspected { inspection })
                }
                (Some(_), Some((failure, job))) => {
                    let cause = format!(
                        "No further step was run: {}",
                        printable(&failure, DETAIL_CHARS)
                    );
                    Some(FactKind::Failed { job, cause })
                }
                _ => stopped.map(|it| it.ended(None)),
            };
            Ok::<_, Denial>(what.map(|what| self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        Ok(self.tell(visitor, attempt.mac))
    }
}

fn unwanted() -> Denial {
    Denial::forbidden("that step is not wanted any more")
}

fn own_node<'a>(view: &'a View, visitor: &Visitor, attempt: Attempt) -> Result<&'a Node, Denial> {
    let node = view.nodes.by_mac(attempt.mac);
    let node = node.filter(|node| visitor.is(attempt.mac) && visitor.has_tpm_of(node));
    node.map(AsRef::as_ref).ok_or_else(unwanted)
}

/// The step that has yet to pass after an image was written under this grant.
pub(super) fn unfinished<'a>(view: &'a View, node: &'a Node, grant: Id) -> Option<&'a Name> {
    (view.site.steps_at(When::AfterInstall, node)).find(|it| !node.steps.has_run(it, grant))
}
