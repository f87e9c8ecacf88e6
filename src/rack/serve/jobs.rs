//! The agent has been told that there is a grant: it claims it, works, and
//! reports. No job leaves the rack before its attempt is on disk.

use super::{
    BootService, Denial, Visitor, abilities, installer::Obstacle, layouts::NoLayout, steps,
};
use crate::{bmc_check::Doubt, peer::Writer, timeline::Step};
use itertools::Itertools;
use rackd_boot::{Part, cmdline};
use rackd_model::{
    Arch, Boot, ConfigKind, Disk, DiskGuard, DiskId, Erase, FactKind, Firmware, Fitting, Grant, Id,
    Inventory, Misfit, Name, Node, Payload, ShimLevels, Target, Task, View, printable,
};
use rackd_protocol::link::{
    agent::{Attempt, Claim, Finish, Install, Job, Orders, Progress, Seed},
    agent_tls::Endpoint,
};
use std::sync::Arc;

/// A cause or a warning is a sentence, though it may list a few disks.
const TEXT_CHARS: usize = 600;
const WARNINGS: usize = 8;

/// Why a claim gets no job, which fails the deployment or the erase.
#[derive(Debug, thiserror::Error)]
enum NoJob {
    #[error("the installer could not start, as {0}")]
    Installer(Obstacle),
    #[error("its profile has no disk image for {0}")]
    NoImage(Arch),
    #[error("the grant names no disk")]
    NoDisk,
    #[error("{0}")]
    Grant(rackd_model::GrantError),
    #[error("{0}")]
    Misfit(Misfit),
    #[error("its cmdline cannot be used: {0}")]
    Cmdline(#[from] cmdline::Error),
    #[error(transparent)]
    TooOld(#[from] abilities::TooOld),
    #[error(transparent)]
    Layout(#[from] NoLayout),
    #[error(transparent)]
    Steps(#[from] steps::NoSteps),
}

impl BootService {
    pub(super) async fn claim(
        &self,
        visitor: &Visitor,
        Claim {
            attempt,
            inventory,
            can,
        }: Claim,
    ) -> Result<Job, Denial> {
        // Also the check that this is the hardware that the node stands for.
        let inventory = self
            .record_enlistment(visitor, attempt.mac, inventory)
            .await?;
        self.end_interrupted(attempt);
        let obstacle = self.obstacle(visitor, (attempt.mac, attempt.id), &inventory);
        let obstacle = obstacle.await?;
        let images = self.ledger.view().images.clone();
        let shims = ShimLevels::read(&images, |sha256| self.cache.blobs.map(sha256));
        let (mut answer, mut impostor) = (Err(no_grant()), None);
        let receipt = self.ledger.record(|view| {
            if let Some((node, what)) = self.second_agent(view, visitor, attempt.mac) {
                impostor = Some(what.clone());
                return Ok(Some(self.ledger.fact(node, what)));
            }
            let (node, grant) = granted(view, visitor, attempt)?;
            if !grant.needs_agent() || node.due_steps(&view.site).is_some() {
                return Err(no_grant());
            }
            match self.peers.writer(view, node) {
                Writer::Here => {}
                Writer::Unsure => {
                    return Err(Denial::NotYet(
                        "the rack is checking its grant with its region or its peer".to_owned(),
                    ));
                }
                Writer::Peer(rack, _) => {
                    return Err(Denial::Forbidden(format!(
                        "the grant belongs to rack {rack}, so nothing may be written here"
                    )));
                }
            }
            // Its system may have run since, so it is not written again.
            if grant.is_done(&inventory.disks) {
                let done = "the image has been written already".to_owned();
                answer = Err(Denial::Forbidden(done));
                let what = match steps::unfinished(view, node, grant.id) {
                    Some(step) => FactKind::Failed {
                        job: grant.id,
                        cause: format!("The image was written, and the machine restarted before the step {step}."),
                    },
                    None => FactKind::Spent {
                        grant: grant.id,
                        warnings: Vec::new(),
                        erasures: Vec::new(),
                    },
                };
                return Ok(Some(self.ledger.fact(node, what)));
            }
            // A TPM needs no BMC to speak for it.
            let on_mac = node.deployment.as_ref().filter(|_| node.tpm().is_none());
            match on_mac.map_or(Ok(()), |it| self.ask_bmc(view, node, it)) {
                Ok(()) => {}
                Err(off @ Doubt::Off) => {
                    let (job, cause) = (grant.id, off.to_string());
                    let what = impostor.insert(FactKind::Failed { job, cause });
                    return Ok(Some(self.ledger.fact(node, what.clone())));
                }
                Err(doubt) => {
                    self.saw(visitor, Step::Working(doubt.to_string()));
                    return Err(Denial::not_yet(doubt));
                }
            }
            let rack = self.endpoint(visitor);
            let job = match obstacle {
                Some(obstacle) => Err(NoJob::Installer(obstacle)),
                None => job(
                    self,
                    view,
                    (visitor, rack),
                    (node, grant),
                    attempt,
                    &inventory,
                    &shims,
                ),
            };
            let job = job.and_then(|it| Ok(abilities::check(&it.0, &can).map(|()| it)?));
            let what = match job {
                Ok((job, what)) => {
                    answer = Ok(job);
                    what
                }
                Err(cause) => {
                    let cause = format!("Nothing more was written: {cause}.");
                    answer = Err(Denial::Forbidden(cause.clone()));
                    FactKind::Failed {
                        job: grant.id,
                        cause,
                    }
                }
            };
            Ok::<_, Denial>(Some(self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        if let Some(what) = impostor {
            return Err(self.saw_impostor(visitor, &what));
        }
        if let Ok(Job::Layout(job)) = &mut answer {
            self.escrow(visitor, attempt, job).await?;
        }
        // An abort may have been acknowledged while the disk was flushed.
        if answer.is_ok() {
            under_way(&self.ledger.view(), visitor, attempt)?;
        }
        let step = match &answer {
            Ok(Job::Layout(job)) => {
                let disks = job.volumes.iter().flat_map(|it| &it.disks);
                Step::Working(format!("laying out {} disks", disks.count()))
            }
            Ok(Job::Install(install)) => Step::Working(format!("installing on {}", install.disk)),
            Ok(Job::Erase { disks, how }) => {
                Step::Working(format!("erasing {} disks ({how})", disks.len()))
            }
            Err(denial) => Step::WorkFailed(denial.to_string()),
        };
        self.saw(visitor, step);
        answer
    }

    pub(super) fn progress(&self, visitor: &Visitor, progress: &Progress) -> Result<(), Denial> {
        self.notice_second_agent(visitor, progress.attempt.mac);
        let node = under_way(&self.ledger.view(), visitor, progress.attempt)?.id;
        let state = (progress.attempt.id, &progress.doing, progress.done_bytes);
        self.activity.worked(node, state);
        // In tenths, so that a long job takes few rows of the timeline.
        let tenths =
            (u128::from(progress.done_bytes) * 10).checked_div(progress.total_bytes.into());
        let share = tenths.map(|tenths| format!(", {}%", tenths.min(10) * 10));
        let doing = printable(&progress.doing, 100) + &share.unwrap_or_default();
        self.saw(visitor, Step::Working(doing));
        Ok(())
    }

    /// A report that comes again finds the grant spent, and only gets its orders.
    pub(super) async fn finish(&self, visitor: &Visitor, finish: Finish) -> Result<Orders, Denial> {
        let (attempt, inventory) = (finish.attempt, finish.inventory);
        let found = self
            .record_enlistment(visitor, attempt.mac, inventory)
            .await?;
        self.notice_second_agent(visitor, attempt.mac);
        let shown = |text: &String| printable(text, TEXT_CHARS);
        let failure = finish.failure.as_ref().map(shown);
        let mut warnings: Vec<_> = finish.warnings.iter().take(WARNINGS).map(shown).collect();
        let bootable = found.disks.iter().filter(|it| it.bootable && !it.removable);
        // The disks of a mirror have one stamp.
        let bootable = bootable.unique_by(|it| it.stamp.ok_or(&it.path));
        // Only plain UEFI is sent on by its boot entries; the other loaders take the first disk that boots.
        if bootable.count() > 1 && (found.firmware == Firmware::Bios || found.secure_boot) {
            warnings.push(
                "another disk holds an OS too, and a network boot starts the first that it finds"
                    .to_owned(),
            );
        }
        let mut step = None;
        let receipt = self.ledger.record(|view| {
            let Ok(node) = under_way(view, visitor, attempt) else {
                return Ok(None);
            };
            let erasures = (node.grant.as_deref())
                .and_then(|grant| abilities::erasures(grant, finish.erasures, visitor.now));
            let unrecorded = "The agent did not report how each disk was erased.";
            let failure = failure.or(erasures.is_none().then(|| unrecorded.to_owned()));
            self.activity.escrowed.lock().remove(&node.id);
            let finished = Step::Working("finished".to_owned());
            step = Some(failure.clone().map_or(finished, Step::WorkFailed));
            let what = match failure {
                Some(cause) => FactKind::Failed {
                    job: attempt.grant,
                    cause,
                },
                // The erase only made way, and the installer spends the grant.
                None if (node.grant.as_ref()).is_some_and(|it| it.task == Task::Installer) => {
                    return Ok(None);
                }
                None => FactKind::Spent {
                    grant: attempt.grant,
                    warnings,
                    erasures: erasures.unwrap_or_default(),
                },
            };
            Ok::<_, Denial>(Some(self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        step.into_iter().for_each(|step| self.saw(visitor, step));
        Ok(self.tell(visitor, attempt.mac))
    }
}

fn no_grant() -> Denial {
    Denial::Forbidden("there is no such grant any more, so nothing may be written".to_owned())
}

fn granted<'a>(
    view: &'a View,
    visitor: &Visitor,
    attempt: Attempt,
) -> Result<(&'a Arc<Node>, &'a Grant), Denial> {
    let node = view.nodes.by_mac(attempt.mac);
    let node = node.filter(|node| visitor.is(attempt.mac) && visitor.has_tpm_of(node));
    let grant = node.and_then(|node| node.grant.as_deref());
    // An attempt that a later one has replaced is a replay, and must not fail the job.
    let replaced = |grant: &Grant| grant.attempts.iter().rev().skip(1).contains(&attempt.id);
    let grant = grant.filter(|grant| grant.id == attempt.grant && !replaced(grant));
    node.zip(grant).ok_or_else(no_grant)
}

pub(super) fn under_way<'a>(
    view: &'a View,
    visitor: &Visitor,
    attempt: Attempt,
) -> Result<&'a Arc<Node>, Denial> {
    let (node, grant) = granted(view, visitor, attempt)?;
    let theirs = view.site.other_rack(&view.rack, node) == Some(&grant.rack);
    (!theirs && grant.attempts.last() == Some(&attempt.id))
        .then_some(node)
        .ok_or_else(no_grant)
}

fn job(
    service: &BootService,
    view: &View,
    (visitor, rack): (&Visitor, Endpoint),
    (node, grant): (&Node, &Grant),
    attempt: Attempt,
    found: &Inventory,
    shims: &ShimLevels,
) -> Result<(Job, FactKind), NoJob> {
    let now = visitor.now;
    let attempted = |disks, boot| FactKind::Attempted {
        grant: grant.id,
        attempt: attempt.id,
        disks,
        boot,
    };
    let named =
        |disks: &[&Disk]| Vec::from_iter(disks.iter().map(|disk| DiskId::of(disk, &found.disks)));
    let guard = DiskGuard::new(
        &view.site,
        node,
        node.deployment.as_ref().map(|it| &it.profile),
    );
    let permit = |bytes| {
        let disks = grant.permit(&view.rack, now, attempt.id, &found.disks, bytes, &guard);
        disks.map_err(NoJob::Grant)
    };
    let erase = match grant.task {
        Task::Erase(how) => Some(how),
        Task::Installer => Some(Erase::Quick),
        Task::Install(_) | Task::Layout(..) | Task::Steps => None,
    };
    if let Some(how) = erase {
        let mut disks = permit(0)?;
        disks.retain(|disk| disk.talos || grant.task != Task::Installer);
        let what = attempted(named(&disks), None);
        let disks = disks.into_iter().cloned().collect();
        return Ok((Job::Erase { disks, how }, what));
    }
    let unfit = || NoJob::NoImage(found.arch);
    let deployment = node.deployment.as_deref().ok_or_else(unfit)?;
    let image = deployment.image(found.arch).ok_or_else(unfit)?;
    let Payload::Disk(packed) = image.payload else {
        return Err(unfit());
    };
    let disks = permit(packed.size_bytes)?;
    // The machine may have been unknown, or different, when it was deployed.
    if grant.attempts.is_empty() {
        let fitting = Fitting {
            site: &view.site,
            images: &view.images,
            shims,
        };
        let target = Target {
            node,
            found,
            boot_mac: attempt.mac,
            disk: disks.first().copied(),
        };
        (fitting.check(target, &deployment.profile, image)).map_err(NoJob::Misfit)?;
        (node.check_planes(&view.site, false)).map_err(NoJob::Misfit)?;
    }
    let resent = (deployment.boot.clone()).filter(|_| grant.attempts.last() == Some(&attempt.id));
    let boot = resent.unwrap_or_else(|| Boot {
        agent: visitor.agent.map(|agent| agent.key),
        ..Boot::new(Id::random(), attempt.mac, found.arch, now).noting(&view.site, node)
    });
    let session = visitor.session(view, (node, deployment), &boot);
    let url =
        |part, blob| super::kexec::agent_url(rack, &session.path(image, Name::fixed(part), blob));
    let meta_data = rack.url(session.part(Part::MetaData));
    let install = Install {
        disk: disks.first().copied().cloned().ok_or(NoJob::NoDisk)?,
        image: packed,
        index_url: url("disk-index", packed.index),
        data_url: url("disk-data", packed.data),
        seed: match deployment.profile.config_kind() {
            Some(ConfigKind::CloudInit) => Some(Seed::CloudInit {
                url: meta_data
                    .trim_end_matches(Part::MetaData.as_str())
                    .to_owned(),
            }),
            Some(ConfigKind::Ignition) => Some(Seed::Ignition {
                url: rack.url(session.part(Part::Ignition)),
            }),
            Some(ConfigKind::Other) | None => None,
        },
        kexec: deployment.profile.kexec,
        label: image.name.to_string(),
        // Ignition gets them in its config.
        cmdline: Some(cmdline::for_disk(&session)?)
            .filter(|_| deployment.profile.config_kind() != Some(ConfigKind::Ignition))
            .unwrap_or_default(),
        steps: service.step_jobs(
            (view, visitor),
            (node, found.arch),
            view.site.install_steps(node),
        )?,
    };
    if let Task::Layout(..) = grant.task {
        let shares = grant.shares(&disks, &found.disks, packed.size_bytes, &guard);
        let shares = shares.map_err(NoJob::Grant)?;
        let mut cleared = disks;
        cleared.retain(|disk| shares.iter().all(|it| !it.disks.contains(disk)));
        let what = attempted(
            DiskId::of_shares(&shares, &cleared, &found.disks),
            Some(boot),
        );
        let job = service.layout_job(
            (view, visitor),
            (node, found.arch),
            install,
            shares,
            &cleared,
        )?;
        return Ok((job, what));
    }
    let what = attempted(named(&disks), Some(boot));
    Ok((Job::Install(Box::new(install)), what))
}
