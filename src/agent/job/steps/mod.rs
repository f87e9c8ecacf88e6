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
    kexec::File,
    steps::{
        ROUND_END_PATH, ROUND_PATH, Round, RoundEnd, STEP_PATH, StepJob, StepJobs, StepReport,
    },
};
use std::{path::Path, sync::Arc, time::Duration};

/// The pause after steps that could not be started, since the same may be due still.
const AFTER_FAILURE: Duration = Duration::from_secs(30);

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
    let ran = match fetch_all(steps).await {
        Ok(fetched) => run((rack, attempt), fetched.as_ref(), &times, disks, say).await,
        Err(error) => Err(error),
    };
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
    if failure.is_some() {
        backlog::send(rack, mac).await;
        tokio::time::sleep(AFTER_FAILURE).await;
    }
    Ok(answer)
}

/// Steps with all their files, so that an edit of the site cannot fail a job halfway.
pub(super) struct Fetched {
    jobs: StepJobs,
    tools: Arc<Vec<u8>>,
    programs: Vec<Option<Arc<Vec<u8>>>>,
}

pub(super) async fn fetch_all(jobs: Option<StepJobs>) -> Result<Option<Fetched>> {
    let Some(jobs) = jobs else {
        return Ok(None);
    };
    let get = |file: &File, what: &str| {
        fetch::checked(&file.url, what, file.blob, &Meter::default()).map(Arc::new)
    };
    on_thread(move || {
        let tools = get(&jobs.tools, "the tools for steps")?;
        let own = |step: &StepJob| {
            step.program
                .as_ref()
                .map(|it| get(it, step.name.as_str()))
                .transpose()
        };
        let programs = jobs.steps.iter().map(own).collect::<Result<_>>()?;
        Ok(Some(Fetched {
            jobs,
            tools,
            programs,
        }))
    })
    .await
}

/// Runs those of the steps that are for these `times`. Around an install, one that fails is an
/// error. Each of the `granted` disks is then described as the steps have left it.
pub(super) async fn run(
    (rack, attempt): (&Rack, Attempt),
    fetched: Option<&Fetched>,
    times: &[When],
    mut granted: Vec<&mut Disk>,
    say: &mut dyn FnMut(&str),
) -> Result<()> {
    let Some(Fetched {
        jobs,
        tools,
        programs,
    }) = fetched
    else {
        return Ok(());
    };
    for (step, own) in (jobs.steps.iter().zip(programs)).filter(|it| times.contains(&it.0.when)) {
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
        let program = Program {
            step: step.clone(),
            node: jobs.node.clone(),
            tools: Arc::clone(tools),
            own: own.clone(),
            granted: granted.iter().map(|it| it.path.clone()).collect(),
            machine,
        };
        let outcome = watch((rack, attempt), step, program, say).await?;
        if outcome == StepOutcome::Failed && !matches!(step.when, When::Enlist | When::Inspect) {
            bail!("the step {} failed", step.name);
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
) -> Result<StepOutcome> {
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
    Ok(ending.0)
}
