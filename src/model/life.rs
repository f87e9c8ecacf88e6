//! The steps that an operator can take with a node. A step that is refused
//! changes nothing. `docs/reference/life-cycle.md` has the whole table.

use super::{Covers, Deployment, Grant, Id, Node, Origin, Refusal, State, Suspended};

impl Node {
    pub fn accept(&mut self) {
        if !self.is_accepted() {
            self.rest();
        }
    }

    pub fn reject(&mut self) -> Result<(), Refusal> {
        if self.is_accepted() {
            return Err(Refusal::AlreadyAccepted(self.name.clone(), self.state));
        }
        self.state = State::Rejected;
        Ok(())
    }

    /// Whether a deployment should start. One that is deploying or deployed is
    /// left alone, so that asking twice is safe.
    pub fn wants_deployment(&self) -> Result<bool, Refusal> {
        self.check_accepted()?;
        self.check_unprotected()?;
        match self.state {
            State::Deploying | State::Deployed => Ok(false),
            _ => self.check_idle().and(self.check_steps()).map(|()| true),
        }
    }

    pub fn deploy(&mut self, deployment: Deployment, grant: Option<Grant>) -> Result<(), Refusal> {
        if self.wants_deployment()? {
            self.unconfirmed |= grant.iter().any(|grant| grant.covers == Covers::Blank);
            self.start(State::Deploying, Some(deployment), grant);
        }
        Ok(())
    }

    /// Ends its deployment to make way for the next. Unlike a release, it keeps its
    /// address and its allocation.
    pub fn vacate(&mut self) -> Result<(), Refusal> {
        let kept = (self.held_ip, self.allocation.clone());
        self.release(None)?;
        (self.held_ip, self.allocation) = kept;
        Ok(())
    }

    /// Stops what has not finished. Asking again is safe, which is how an
    /// operator learns that a rack that was away has acknowledged.
    pub fn abort(&mut self) -> Result<(), Refusal> {
        match self.state {
            State::Deployed => return Err(Refusal::Finished(self.name.clone())),
            State::Rescue => self.check_idle()?,
            State::Inspecting | State::Deploying | State::Releasing => self.rest(),
            _ => {}
        }
        Ok(())
    }

    /// With a grant, the node is `releasing` until the agent has erased its disks. It
    /// stays allocated till then, so an erase that fails hands nobody its data.
    pub fn release(&mut self, erase: Option<Grant>) -> Result<(), Refusal> {
        self.check_accepted()?;
        self.check_unprotected()?;
        let what = |grant: &Grant| (grant.task.clone(), grant.covers.clone());
        if self.state == State::Releasing
            && (erase.is_none() || erase.as_ref().map(what) == self.grant.as_deref().map(what))
        {
            return Ok(());
        }
        self.check_idle()?;
        match erase {
            Some(grant) => self.start(State::Releasing, None, Some(grant)),
            None => {
                self.rest();
                self.allocation = None;
            }
        }
        Ok(())
    }

    /// Takes over a machine that is in service, writing nothing.
    pub fn adopt(&mut self) -> Result<(), Refusal> {
        if self.spec.protected == Some(false) {
            return Err(Refusal::DeclaredUnprotected(self.name.clone()));
        }
        self.check_idle()?;
        (self.state, self.cause, self.adopted) = (State::Deployed, None, true);
        self.wake = None;
        Ok(())
    }

    /// Adopts it even though a command unprotected it earlier. A site file's word stands.
    pub fn adopt_again(&mut self) -> Result<(), Refusal> {
        self.check_idle()?;
        if self.origin != Origin::File {
            self.spec.protected.take_if(|protected| !*protected);
        }
        self.adopt()
    }

    /// Boots `system` from RAM until [`Self::end_rescue`], and sets aside what the node was.
    pub fn rescue(&mut self, system: Deployment) -> Result<(), Refusal> {
        self.check_accepted()?;
        if self.state != State::Rescue {
            self.check_idle()?;
            let suspended = Suspended {
                state: self.state,
                cause: self.cause.take(),
                deployment: self.deployment.take(),
            };
            self.suspended = Some(Box::new(suspended));
            self.start(State::Rescue, Some(system), None);
        }
        Ok(())
    }

    pub fn end_rescue(&mut self) {
        let Some(suspended) = self.suspended.take() else {
            return;
        };
        // A machine that was never restarted into the rescue is left running.
        let restarted = self.wake.is_none();
        (self.state, self.cause, self.deployment) =
            (suspended.state, suspended.cause, suspended.deployment);
        if matches!(self.state, State::Declared | State::Ready) {
            self.rest();
        }
        self.wake = restarted.then(Id::random);
    }

    /// Protecting a node takes back its grant, and ends its inspection. Call it after its spec changes.
    pub fn honour_protection(&mut self) {
        if self.is_protected() && (self.grant.is_some() || self.state == State::Inspecting) {
            self.rest();
        }
    }

    /// Forgets what enlistments showed, so that a replaced board can enlist.
    pub fn forget_hardware(&mut self) {
        (self.inventory, self.system_disk) = (None, None);
        self.laid_out.iter_mut().for_each(|it| it.disks.clear());
        (self.enlisted, self.seen_ip) = (None, None);
        (self.hardware_before, self.bmc_address, self.bmc_user) = (None, None, None);
        self.seen_macs.clear();
        self.matched.clear();
        self.unconfirmed = false;
        let held = self.is_held_by_steps();
        self.steps.results.clear();
        self.steps.running = None;
        if self.state == State::Ready || self.grant.is_some() || held {
            self.rest();
        }
    }

    pub fn check_deletable(&self) -> Result<(), Refusal> {
        self.check_unprotected()?;
        if self.origin == Origin::File {
            return Err(Refusal::DeleteInFile(self.name.clone()));
        }
        if self.in_service() {
            return Err(Refusal::InService(self.name.clone(), self.state));
        }
        self.check_unallocated()?;
        self.check_no_old_ips()
    }

    pub fn check_accepted(&self) -> Result<(), Refusal> {
        match self.is_accepted() {
            true => Ok(()),
            false => Err(Refusal::NotAccepted(self.name.clone(), self.state)),
        }
    }

    pub fn check_unprotected(&self) -> Result<(), Refusal> {
        match (self.is_protected(), self.origin) {
            (false, _) => Ok(()),
            (true, Origin::File) => Err(Refusal::ProtectedInFile(self.name.clone())),
            (true, _) => Err(Refusal::Protected(self.name.clone())),
        }
    }

    pub fn check_idle(&self) -> Result<(), Refusal> {
        match self.state {
            State::Inspecting | State::Deploying | State::Releasing => {
                Err(Refusal::Busy(self.name.clone(), self.state))
            }
            State::Rescue => Err(Refusal::InRescue(self.name.clone())),
            _ => Ok(()),
        }
    }

    pub(super) fn start(
        &mut self,
        state: State,
        deployment: Option<Deployment>,
        grant: Option<Grant>,
    ) {
        self.old_ips.extend(self.static_ips());
        (self.state, self.cause) = (state, None);
        self.deployment = deployment.map(Box::new);
        self.take_grant(grant);
        self.wake = Some(Id::random());
    }

    /// To the state of an accepted node that has nothing to do.
    pub(super) fn rest(&mut self) {
        self.old_ips.extend(self.static_ips());
        self.erase_aborted = self.state == State::Releasing && self.grant.is_some();
        (self.deployment, self.grant, self.explanation) = (None, None, None);
        (self.held_ip, self.wake, self.adopted) = (None, None, false);
        (self.steps.inspection, self.cause) = (None, self.steps.cause());
        self.state = match (&self.cause, &self.inventory) {
            (Some(_), _) => State::Failed,
            (None, Some(_)) => State::Ready,
            (None, None) => State::Declared,
        };
    }

    /// Ends a deployment or an erase that cannot go on. An OS that is on the
    /// disk may only have lost its report, so it goes on booting, and may yet send one.
    pub fn fail(&mut self, cause: &str) {
        (self.state, self.cause) = (State::Failed, Some(cause.to_owned()));
        self.explanation = None;
        self.old_ips.extend(self.static_ips());
        self.deployment.take_if(|deployment| !deployment.on_disk);
        (self.grant, self.wake, self.steps.inspection) = (None, None, None);
    }
}
