//! A loader has started, and asks what to do.

use super::{BootService, Denial, Visitor};
use crate::{
    activity::BootFlag,
    bmc_check::{BmcCheck, Doubt},
    ledger::Receipt,
    peer::Writer,
    timeline::{Step, Told},
};
use rackd_boot::{
    Session, cmdline,
    next::{self, Next, Reason},
    script::{Action, Script, passable},
};
use rackd_model::{
    Blob, Boot, BootPath, Deployment, DhcpMode, Dialect, FactKind, Id, Identity, Image, Mac, Name,
    Node, Platform, Starter, State, Subnet, Time, View,
};
use std::time::Duration;

/// A loader that asks again within this time is still in the same boot.
pub(super) const SAME_BOOT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Asking {
    pub mac: Mac,
    pub platform: Platform,
    pub dialect: Dialect,
    /// HEAD, which must change nothing.
    pub size_only: bool,
}

impl BootService {
    /// The script must not leave before the receipt is durable.
    pub(super) fn script(
        &self,
        visitor: &Visitor,
        asking: Asking,
    ) -> Result<(String, Receipt), Denial> {
        let (mac, dialect, size_only) = (asking.mac, asking.dialect, asking.size_only);
        let mut written = Err(Denial::NotFound);
        let receipt = self.ledger.record(|view| {
            let node = view.nodes.by_mac(mac);
            let (told, action, what) = self.choose(view, visitor, asking)?;
            let message = told.to_string();
            let leaves = !matches!(action, Action::Retry | Action::Elsewhere(_));
            let script = Script {
                mac,
                platform: asking.platform,
                dialect,
                server: visitor.server,
                rack: &view.rack,
                node: node.map(|node| &node.name),
                message: &message,
                action,
            };
            let text = script.render().map_err(Denial::not_yet);
            written = text.map(|text| (text, told, leaves));
            let fact = what.and_then(|what| Some(self.ledger.fact(node?, what)));
            Ok::<_, Denial>(fact.filter(|_| !size_only))
        })?;
        let (text, told, leaves) = written?;
        if !size_only {
            self.saw_about(mac, visitor, Step::Script(dialect, told));
            if leaves {
                self.tend_drive(visitor);
            }
        }
        Ok((text, receipt))
    }

    fn choose(
        &self,
        view: &View,
        visitor: &Visitor,
        asking: Asking,
    ) -> Result<(Told, Action, Option<FactKind>), Denial> {
        let (_, subnet) = view.subnet_of(visitor.ip).ok_or_else(|| {
            Denial::Forbidden(format!("{} is in no subnet of this rack", visitor.ip))
        })?;
        let (node, arch) = (view.nodes.by_mac(asking.mac), asking.platform.arch());
        // A loader never renews, so it must start afresh before its address can go to another.
        let now = Time::now();
        let lease = (self.dhcp.leases().lease(visitor.ip, now)).map(|it| it.expires.since(now));
        let stale =
            subnet.dhcp == DhcpMode::Serve && lease.is_none_or(|left| left < subnet.lease.0 / 2);
        let wait = || match stale {
            true => Action::Restart,
            false => Action::Retry,
        };
        let to_disk = |reason| {
            let action = self.way_to_disk(asking.mac, asking.dialect);
            (Told::LocalDisk(reason), action, None)
        };
        let own = !asking.size_only && visitor.is(asking.mac);
        if own && self.take_conflict(asking.mac, node.is_some()) {
            let answer = to_disk(Reason::Conflict);
            // GRUB only restarts, so its firmware has yet to be turned away.
            if matches!(answer.1, Action::RestartToDisk) {
                self.activity.set(asking.mac, BootFlag::Rejected);
            }
            return Ok(answer);
        }
        match node.map(|node| self.peers.writer(view, node)) {
            Some(Writer::Peer(rack, http_address)) => {
                let told = Told::Refused(format!("its grant belongs to rack {rack}"));
                // GRUB cannot follow, and its firmware gets no offer from here.
                let http_address = http_address.filter(|_| asking.dialect == Dialect::Ipxe);
                let action = http_address.map_or(Action::Restart, Action::Elsewhere);
                return Ok((told, action, None));
            }
            Some(Writer::Unsure) => {
                let told = Told::Refused(
                    "the rack is checking its grant with its region or its peer".to_owned(),
                );
                return Ok((told, wait(), None));
            }
            Some(Writer::Here) | None => {}
        }
        let agent = self.cache.basic(view, Image::enlist_name(arch));
        let awaiting = |image: &Image, transfer| {
            let image = image.name.clone();
            (Told::Await { image, transfer }, wait(), None)
        };
        let mut next = next::decide(subnet, node.map(AsRef::as_ref), arch, agent);
        let doubted = |mac| self.activity.has(mac, BootFlag::Suspect);
        if let (Next::Deployment(deployment, _), Some(node)) = (&next, node)
            && (visitor.mac.is_some_and(doubted) || needs_agent(view, subnet, node, deployment))
        {
            next = next::enlist(arch, agent);
        }
        Ok(match (next, node) {
            (Next::LocalDisk(reason), _) => to_disk(reason),
            (Next::Hold(lack), _) => (Told::Hold(lack), wait(), None),
            (Next::Enlist(image), _) => match self.cache.lacking(image.blobs()) {
                Some(transfer) => awaiting(image, transfer),
                None => {
                    let small = self.first_stage(image, asking, node.map(AsRef::as_ref));
                    let public = |part: Name, Blob { sha256, .. }| match &small {
                        Some(path) if part.as_str() == Image::initrd_name(0) => path.clone(),
                        _ => BootPath::Public { sha256, part },
                    };
                    let mut arguments =
                        cmdline::for_agent(self.endpoint(visitor), asking.mac, arch);
                    let peer = self.peers.endpoint_for(view, visitor.ip);
                    arguments.extend(peer.into_iter().flat_map(cmdline::for_peer));
                    (Told::Enlist, Action::boot(image, public, arguments), None)
                }
            },
            (Next::Deployment(deployment, image), Some(node)) => {
                if let Some(transfer) = self.cache.lacking(deployment.blobs_for(image)) {
                    return Ok(awaiting(image, transfer));
                }
                // HEAD gets no script to use, and another machine none at all.
                match own
                    .then(|| self.doubt(view, visitor, (node, deployment)))
                    .flatten()
                {
                    Some((told, what)) => (told, wait(), what),
                    None => self.start_boot(view, visitor, asking, (node, deployment, image)),
                }
            }
            (Next::Deployment(..), None) => return Err(Denial::NotFound),
        })
    }

    fn start_boot(
        &self,
        view: &View,
        visitor: &Visitor,
        asking: Asking,
        (node, deployment, image): (&Node, &Deployment, &Image),
    ) -> (Told, Action, Option<FactKind>) {
        let refuse = |reason: String, what| (Told::Refused(reason), Action::Restart, what);
        let (mac, arch, now) = (asking.mac, asking.platform.arch(), visitor.now);
        if !visitor.is(mac) {
            let ip = visitor.ip;
            let reason = format!(
                "the script was asked for from {ip}, which is not the address of this node"
            );
            return refuse(reason, None);
        }
        let starting = self.activity.take(mac, BootFlag::Starting);
        if starting && asking.size_only {
            self.activity.set(mac, BootFlag::Starting);
        }
        let boot = match &deployment.boot {
            Some(boot)
                if !boot.closed
                    && boot.agent.is_none()
                    && !(starting && self.activity.has(mac, BootFlag::Configured))
                    && (boot.mac, boot.arch) == (mac, arch)
                    && now.since(boot.started) < SAME_BOOT =>
            {
                boot.clone()
            }
            // Any program on a running node can ask for a script. Only firmware
            // and root can also speak DHCP, so that is what opens a new boot.
            Some(_) if node.state != State::Deploying && !starting => {
                let reason = "the node is deployed, and its firmware has not asked to boot again";
                return refuse(reason.to_owned(), None);
            }
            last => {
                if !asking.size_only {
                    self.activity.take(mac, BootFlag::Configured);
                }
                let open = last
                    .as_ref()
                    .filter(|it| !it.closed && deployment.has_secrets());
                Boot {
                    earlier: open.map(|it| it.token),
                    ..Boot::new(Id::random(), mac, arch, now).noting(&view.site, node)
                }
            }
        };
        let profile = deployment.profile_name.clone();
        let session = visitor.session(view, (node, deployment), &boot);
        match begin(visitor, &session, image, Some(asking.dialect)) {
            Ok((arguments, what)) => {
                let locate = |part: Name, blob| session.path(image, part, blob);
                (
                    Told::Deploy { profile },
                    Action::boot(image, locate, arguments),
                    what,
                )
            }
            Err((job, cause)) => {
                let what = FactKind::Failed {
                    job,
                    cause: cause.clone(),
                };
                refuse(cause, Some(what))
            }
        }
    }

    /// The answer for a loader whose secrets must wait for the BMC, or get its no.
    fn doubt(
        &self,
        view: &View,
        visitor: &Visitor,
        (node, deployment): (&Node, &Deployment),
    ) -> Option<(Told, Option<FactKind>)> {
        // The rack is about to restart the machine, so this boot may be another's.
        let before_start = node.wake.is_some()
            && node.rack.as_ref() == Some(&view.rack)
            && deployment.has_secrets()
            && BmcCheck::has_bmc(&view.site, node);
        if before_start {
            return Some((
                Told::Refused("the rack is about to restart this node".to_owned()),
                None,
            ));
        }
        let doubt = self.ask_bmc(view, node, deployment).err()?;
        let (job, cause) = (deployment.id, doubt.to_string());
        let told = Told::Refused(cause.clone());
        let what = matches!(doubt, Doubt::Off).then_some(FactKind::Failed { job, cause });
        what.iter()
            .for_each(|what| drop(self.saw_impostor(visitor, what)));
        Some((told, what))
    }
}

/// Whether the agent must start the deployment, or first look for a TPM or run steps.
fn needs_agent(view: &View, subnet: &Subnet, node: &Node, deployment: &Deployment) -> bool {
    // The site may not know yet which subnet the node is on.
    let required = view.site.identity_on(Some(&node.spec), Some(subnet)) == Identity::Tpm;
    let proved = node.inventory.as_ref().and_then(|it| it.tpm_key());
    let untested = node.due_steps(&view.site).is_some();
    untested
        || (required && proved.is_none())
        || view.site.starter(node, deployment) != Starter::Loader
}

/// The kernel's arguments for a boot, and the fact that it begins, unless it has begun.
/// Otherwise, the job that fails and why. A kexec has no `dialect`.
pub(super) fn begin(
    visitor: &Visitor,
    session: &Session<'_>,
    image: &Image,
    dialect: Option<Dialect>,
) -> Result<(Vec<String>, Option<FactKind>), (Id, String)> {
    let (node, deployment, boot) = (session.node, session.deployment, session.boot.clone());
    // The token names the attempt, so a loader that asks twice uses up one.
    if let Some(grant) = &node.grant
        && let guard =
            rackd_model::DiskGuard::new(&session.view.site, node, Some(&deployment.profile))
        && let Err(reason) = grant.permit(
            &session.view.rack,
            visitor.now,
            boot.token,
            node.disks(),
            0,
            &guard,
        )
    {
        return Err((
            grant.id,
            format!("The installer was not started: {reason}."),
        ));
    }
    let arguments = cmdline::for_deployment(session, image).and_then(|arguments| match dialect {
        Some(dialect) => passable(dialect, arguments),
        None => Ok(arguments),
    });
    let arguments = arguments.map_err(|error| {
        let profile = &deployment.profile_name;
        (
            deployment.id,
            format!("the cmdline of profile {profile} cannot be used: {error}"),
        )
    })?;
    let fresh = deployment.boot.as_ref() != Some(&boot);
    let what = fresh.then_some(match &node.grant {
        Some(grant) => FactKind::Attempted {
            grant: grant.id,
            attempt: boot.token,
            disks: Vec::new(),
            boot: Some(boot),
        },
        None => FactKind::Booted {
            deployment: deployment.id,
            boot,
        },
    });
    Ok((arguments, what))
}
