//! Runs steps one after the other, and reports on each to the rack.

mod program;

use super::{REPORT_EVERY, fetch, insist, on_thread, recognise};
use crate::{
    backlog,
    client::{Failure, Rack},
    inventory,
};
use anyhow::{Result, bail};
use program::Program;
use rackd_disk::{Device, Meter};
use rackd_model::{Disk, Id, Inventory, Mac, StepOutcome, When};
use rackd_protocol::link::{
    agent::{Ability, Attempt, Claim, Orders},
    steps::{
        ROUND_END_PATH, ROUND_PATH, Round, RoundEnd, STEP_PATH, StepJob, StepJobs, StepReport,
    },
};
use std::{path::Path, sync::Arc};

/// The rack has stopped the steps, and knows why.
#[derive(Debug, derive_more::Display)]
struct Stopped(Failure);

impl std::error::Error for Stopped {}

fn look(mac: Mac) -> Result<Inventory> {
    inventory::take(Path::new("/"), mac)
}

/// Runs the steps of an enlistment or an inspection.
pub(crate) async fn round(
    rack: &Rack,
    mac: Mac,
    job: Id,
    say: &mut dyn FnMut(&str),
) -> Result<Result<Orders, Failure>> {
    let (grant, id) = (job, Id::random());
    let attempt = Attempt { mac, grant, id };
    let claim = || {
        let (inventory, can) = (look(mac)?, Ability::ALL.to_vec());
        Ok(Claim {
            attempt,
            inventory,
            can,
        })
    };
    let Round { steps, mut granted } = match insist(rack, ROUND_PATH, claim, say).await? {
        Ok(round) => round,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let (times, disks) = ([When::Enlist, When::Inspect], granted.iter_mut().collect());
    let ran = run((rack, attempt), steps.as_ref(), &times, disks, say).await;
    let failure = ran.as_ref().err().filter(|it| !it.is::<Stopped>());
    let failure = failure.map(|error| format!("{error:#}"));
    ran.err().inspect(|error| say(&format!("{error:#}")));
    let end = || {
        let (failure, inventory) = (failure.clone(), look(mac)?);
        Ok(RoundEnd {
            attempt,
            failure,
            inventory,
        })
    };
    let answer = insist(rack, ROUND_END_PATH, end, say).await?;
    // The same steps may be due still, so the agent pauses before it asks.
    Ok(failure.map_or(answer, |it| {
        Err(Failure::Refused(format!("no step can run: {it}")))
    }))
}

/// Runs those of the steps that are for these `times`. Around an install, one that fails is an
/// error. Each of the `granted` disks is then described as the steps have left it.
pub(super) async fn run(
    (rack, attempt): (&Rack, Attempt),
    jobs: Option<&StepJobs>,
    times: &[When],
    mut granted: Vec<&mut Disk>,
    say: &mut dyn FnMut(&str),
) -> Result<()> {
    let Some(jobs) = jobs else {
        return Ok(());
    };
    let mut tools = None;
    for step in jobs.steps.iter().filter(|it| times.contains(&it.when)) {
        let machine = look(attempt.mac)?;
        // After an install, they are no longer as the rack saw them.
        for disk in granted
            .iter()
            .filter(|_| step.writes_disks && step.when != When::AfterInstall)
        {
            recognise(
                &Device::open(&disk.path, &Meter::default())?,
                disk,
                &machine,
            )?;
        }
        let (wanted, own, had) = (jobs.tools.clone(), step.program.clone(), tools.take());
        let (squashfs, own) = on_thread(move || {
            let meter = &Meter::default();
            let fetched = || fetch::checked(&wanted.url, "the tools for steps", wanted.blob, meter);
            let own = own.map(|it| fetch::checked(&it.url, "the step", it.blob, meter));
            Ok((
                had.map_or_else(|| fetched().map(Arc::new), Ok)?,
                own.transpose()?,
            ))
        })
        .await?;
        let program = Program {
            step: step.clone(),
            node: jobs.node.clone(),
            tools: Arc::clone(tools.insert(squashfs)),
            own,
            granted: granted.iter().map(|it| it.path.clone()).collect(),
            machine,
        };
        let (outcome, detail) = watch((rack, attempt), step, program, say).await?;
        if outcome == StepOutcome::Failed && !matches!(step.when, When::Enlist | When::Inspect) {
            bail!("the step {} failed: {detail}", step.name);
        }
        if step.writes_disks {
            let after = look(attempt.mac)?.disks;
            for disk in &mut granted {
                let now = after.iter().find(|it| it.path == disk.path);
                now.inspect(|it| (disk.blank, disk.fingerprint) = (it.blank, it.fingerprint));
            }
        }
    }
    Ok(())
}

/// Runs one step for as long as the rack wants it.
async fn watch(
    (rack, attempt): (&Rack, Attempt),
    step: &StepJob,
    program: Program,
    say: &mut dyn FnMut(&str),
) -> Result<(StepOutcome, String)> {
    let report = |ending| StepReport {
        attempt,
        name: step.name.clone(),
        ending,
    };
    insist::<_, ()>(rack, STEP_PATH, || Ok(report(None)), say)
        .await?
        .map_err(Stopped)?;
    say(&format!(
        "running the step {}, for at most {}",
        step.name, step.timeout
    ));
    backlog::keep(Some(&step.name), &format!("-- began, for {} --", step.when));
    let meter = Arc::new(Meter::default());
    let (shared, mut refusal) = (Arc::clone(&meter), None);
    let mut running = std::pin::pin!(on_thread(move || program.run(&shared)));
    let ended = loop {
        backlog::send(rack, attempt.mac).await;
        if let Ok(ended) = tokio::time::timeout(REPORT_EVERY, &mut running).await {
            break ended;
        }
        if let Err(failure @ Failure::Refused(_)) = rack.send(STEP_PATH, &report(None)).await {
            meter.stop(&failure.to_string());
            refusal = Some(failure);
        }
    };
    if let Some(failure) = refusal {
        bail!(Stopped(failure));
    }
    let ending =
        ended.unwrap_or_else(|it| (StepOutcome::Failed, format!("it could not be run: {it:#}")));
    say(&format!(
        "the step {} {}: {}",
        step.name, ending.0, ending.1
    ));
    backlog::send(rack, attempt.mac).await;
    let ended = || Ok(report(Some(ending.clone())));
    insist::<_, ()>(rack, STEP_PATH, ended, say)
        .await?
        .map_err(Stopped)?;
    Ok(ending)
}
