//! What the rack believes: the replica that the region last sent, with the rack's
//! own facts replayed on top until the region has applied them too.
//!
//! A fact changes the view at once, and reaches the disk in the next group
//! commit. Only then is it acknowledged to a node or sent to the region.

mod disk;
mod names;
mod outbox;
mod rebase;
mod retention;
#[cfg(test)]
mod tests;

pub(crate) use disk::MIGRATIONS;
pub(crate) use disk::has_site;

use super::clock::Clock;
use disk::{Disk, Load};
use outbox::Outbox;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rackd_model::{BmcUser, Digest, Fact, FactKind, Id, Image, Mac, Name, Node, View};
use rackd_protocol::link::rack::{Facts, Poll, Position, Update};
use rebase::{place, replay, yield_to};
use retention::{handovers_after, replaced_after, secrets_after, withdrawn};
use serde::{Serialize, de::DeserializeOwned};
use std::{path::Path, sync::Arc, time::Duration};
use tokio::sync::{Notify, watch};

const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Ledger {
    pub rack: Name,
    pub clock: Clock,
    disk: Mutex<Disk>,
    outbox: Mutex<Outbox>,
    view: Arc<RwLock<View>>,
    unwritten: Notify,
    progress: watch::Sender<Progress>,
    /// One for each last byte of a MAC, so that a change wakes few waiting agents.
    bells: Vec<watch::Sender<()>>,
}

#[derive(Clone)]
pub(crate) struct Progress {
    /// Every fact up to this one is on disk.
    pub durable: u64,
    /// Why the last write failed.
    pub failure: Option<String>,
    pub poll: Poll,
    /// Of the last update, if it could not be stored.
    pub unstored: Option<Position>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("the rack's outbox is at its limit of {0} facts, and its region is not taking them")]
    Full(u64),
    #[error("the rack cannot write to its disk: {0}")]
    Disk(String),
}

/// Stands for every fact recorded so far.
pub(crate) struct Receipt {
    sequence: u64,
    progress: watch::Receiver<Progress>,
}

impl Receipt {
    pub(crate) async fn durable(mut self) -> Result<(), Refused> {
        let sequence = self.sequence;
        let settled = self
            .progress
            .wait_for(|now| now.durable >= sequence || now.failure.is_some())
            .await;
        match settled {
            Ok(now) if now.durable >= sequence => Ok(()),
            Ok(now) => Err(Refused::Disk(now.failure.clone().unwrap_or_default())),
            Err(_) => Err(Refused::Disk("it is stopping".to_owned())),
        }
    }
}

impl Ledger {
    pub(crate) fn open(folder: &Path, rack: &Name) -> anyhow::Result<Self> {
        let disk = Disk::open(folder, rack)?;
        let catalog = disk.catalog()?;
        let mut view = View {
            handovers: handovers_after(&[], &catalog, rack),
            site: catalog.site,
            images: catalog.images,
            secrets: disk.secrets()?,
            new_secrets: disk.new_secrets()?,
            replaced: disk.replaced()?,
            ..View::new(rack.clone())
        };
        place(&mut view, disk.all_nodes()?);
        let last = disk.header.last;
        Ok(Self {
            outbox: Mutex::new(Outbox {
                last,
                load: disk.load(last)?,
                unwritten: Vec::new(),
            }),
            view: Arc::new(RwLock::new(view)),
            rack: rack.clone(),
            clock: Clock::default(),
            unwritten: Notify::new(),
            progress: watch::Sender::new(Progress {
                durable: last,
                failure: None,
                unstored: None,
                poll: Poll {
                    first: true,
                    ..poll(&disk)
                },
            }),
            bells: (0..=u8::MAX).map(|_| watch::Sender::new(())).collect(),
            disk: Mutex::new(disk),
        })
    }

    /// DHCP waits while an update is queued behind this, so hold it briefly,
    /// and never while calling the ledger.
    pub(crate) fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    pub(crate) fn shared_view(&self) -> Arc<RwLock<View>> {
        self.view.clone()
    }

    pub(crate) fn backlog(&self) -> u64 {
        self.outbox.lock().load.facts
    }

    /// The state of the region that the rack is serving.
    pub(crate) fn position(&self) -> Option<Position> {
        self.progress.borrow().poll.have
    }

    pub(crate) fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Waits for an update that leaves `have` behind, but no longer than `limit`.
    pub(crate) async fn next_update(&self, have: Option<Position>, limit: Duration) {
        let mut progress = self.progress();
        drop(tokio::time::timeout(limit, progress.wait_for(|now| now.poll.have != have)).await);
    }

    /// Rings when the node with this MAC may have changed.
    pub(crate) fn bell(&self, mac: Mac) -> watch::Receiver<()> {
        self.bells[usize::from(mac.0[5])].subscribe()
    }

    pub(crate) fn ring_all(&self) {
        self.bells.iter().for_each(|bell| bell.send_replace(()));
    }

    fn ring(&self, node: &Node) {
        node.macs()
            .for_each(|mac| self.bells[usize::from(mac.0[5])].send_replace(()));
    }

    fn receipt(&self, outbox: &Outbox) -> Receipt {
        let (sequence, progress) = (outbox.last, self.progress());
        Receipt { sequence, progress }
    }

    /// That this happens to the node now.
    pub(crate) fn fact(&self, node: &Node, what: FactKind) -> Fact {
        Fact::about(node, self.clock.now(), what)
    }

    /// Records the fact that `decide` draws from the view, with no other change
    /// in between. It waits for no disk.
    pub(crate) fn record<E: From<Refused>>(
        &self,
        decide: impl FnOnce(&View) -> Result<Option<Fact>, E>,
    ) -> Result<Receipt, E> {
        let mut outbox = self.outbox.lock();
        let view = self.view();
        if let Some(fact) = decide(&view)? {
            let before = view.nodes.get(fact.node).cloned();
            let mut after = fact.apply(before.as_deref(), &view.rack);
            // A node that has had this NIC may still have the name that comes of its MAC.
            if let (None, Some(new)) = (&before, &mut after) {
                yield_to(&view, new, None);
            }
            drop(view);
            let conflict = matches!(fact.what, FactKind::Conflict { .. });
            let always = conflict
                || matches!(
                    fact.what,
                    FactKind::Power { .. } | FactKind::Escrowed { .. }
                );
            if always || after.as_ref() != before.as_deref() {
                let replaced = (before.as_ref()).and_then(|it| it.bmc_user.as_ref()?.given);
                let unknown = conflict || !before.is_some_and(|node| node.is_accepted());
                let secret = match &fact.what {
                    FactKind::BmcPassword { id, password } => {
                        Some((BmcUser::secret(*id), password.clone()))
                    }
                    _ => None,
                };
                outbox.push(fact, unknown)?;
                if let Some((name, password)) = secret {
                    let secrets = &mut self.view.write().new_secrets;
                    replaced.and_then(|id| secrets.remove(&BmcUser::secret(id)));
                    secrets.insert(name, password);
                }
                if let Some(node) = after {
                    self.ring(&node);
                    self.view.write().nodes.insert(node);
                }
                self.unwritten.notify_one();
            }
        }
        Ok(self.receipt(&outbox))
    }

    /// Like [`Self::record`], for facts about different nodes, which are recorded
    /// in one commit or not at all.
    pub(crate) fn record_all<E: From<Refused>>(
        &self,
        decide: impl FnOnce(&View) -> Result<Vec<Fact>, E>,
    ) -> Result<Receipt, E> {
        let mut outbox = self.outbox.lock();
        let view = self.view();
        let (last, load, unwritten) = (outbox.last, outbox.load, outbox.unwritten.len());
        let mut nodes = Vec::new();
        for fact in decide(&view)? {
            nodes.extend(fact.apply(view.nodes.get(fact.node).map(Arc::as_ref), &view.rack));
            if let Err(refused) = outbox.push(fact, false) {
                (outbox.last, outbox.load) = (last, load);
                outbox.unwritten.truncate(unwritten);
                return Err(refused.into());
            }
        }
        drop(view);
        let mut view = self.view.write();
        for node in nodes {
            self.ring(&node);
            view.nodes.insert(node);
        }
        self.unwritten.notify_one();
        Ok(self.receipt(&outbox))
    }

    /// Records something that happened to a known node.
    pub(crate) fn happened(&self, node: Id, what: FactKind) -> Result<Receipt, Refused> {
        self.record(|view| {
            Ok(Some(Fact {
                at: self.clock.now(),
                node,
                mac: view.nodes.get(node).map(|node| node.spec.mac),
                what,
            }))
        })
    }

    /// Like [`Self::happened`], where nobody is waiting to be acknowledged.
    pub(crate) fn note(&self, node: Id, what: FactKind) {
        if let Err(refused) = self.happened(node, what) {
            tracing::error!("cannot record what happened to a node: {refused}");
        }
    }

    pub(crate) async fn keep_writing(self: Arc<Self>) {
        loop {
            self.unwritten.notified().await;
            while !self.flush().await {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Writes every fact recorded so far, in one commit.
    pub(crate) async fn flush(self: &Arc<Self>) -> bool {
        let written = self.on_disk(|ledger, disk| {
            let facts = std::mem::take(&mut ledger.outbox.lock().unwritten);
            if let Err(error) = disk.append(&facts) {
                ledger.outbox.lock().unwritten.splice(..0, facts);
                return Err(error);
            }
            Ok(disk.header.last)
        });
        let written = written.await;
        self.progress.send_modify(|progress| match &written {
            Ok(last) => (progress.durable, progress.failure) = (progress.durable.max(*last), None),
            Err(error) => {
                let error = format!("{error:#}");
                if progress.failure.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!(
                        "cannot write the outbox, so nothing new is acknowledged: {error}"
                    );
                }
            }
        });
        written.is_ok()
    }

    /// The next facts to send.
    pub(crate) async fn batch(self: &Arc<Self>, after: u64) -> anyhow::Result<Facts> {
        self.on_disk(move |_, disk| {
            Ok(Facts {
                incarnation: disk.header.incarnation,
                facts: disk.batch(after)?,
            })
        })
        .await
    }

    /// Stores an update and serves it. `then` sees the new view before the
    /// region can hear that the rack has it.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        update: Update,
        is_whole: impl Fn(&Image) -> bool + Send + 'static,
        then: impl FnOnce(&View, &Update) + Send + 'static,
    ) -> anyhow::Result<()> {
        self.on_disk(move |ledger, disk| {
            let view = ledger.view();
            let secrets = secrets_after(&view, &update);
            let replaced = replaced_after(&view, &update, is_whole);
            drop(view);
            let handing_over = (update.catalog.as_ref()).filter(|it| !it.handovers.is_empty());
            let handovers = match handing_over {
                Some(new) => handovers_after(&disk.catalog()?.handovers, new, &disk.header.rack),
                None => Vec::new(),
            };
            let shown = disk.load(update.applied)?;
            let owner = |mac| Some(ledger.view().nodes.by_mac(mac)?.id);
            let stored = disk.apply(&update, secrets.as_ref(), &replaced, owner);
            let mut rebased = stored.inspect_err(|_| ledger.stop_jobs(&update))?;

            let mut outbox = ledger.outbox.lock();
            outbox.load = Load {
                facts: outbox.load.facts - shown.facts,
                bytes: outbox.load.bytes - shown.bytes,
            };
            let unwritten = outbox.unwritten.iter().map(|numbered| &numbered.fact);
            replay(&mut rebased, unwritten, &disk.header.rack);
            let mut view = ledger.view.write();
            // Those who hear a bell need the view, so they will see the new one.
            for (id, now) in &rebased {
                view.nodes.get(*id).inspect(|before| ledger.ring(before));
                now.node.iter().for_each(|node| ledger.ring(node));
            }
            place(&mut view, rebased);
            if let Some(catalog) = update.catalog.clone() {
                let wider = rackd_model::Handover::of_wider_pools(&view, &catalog.site);
                view.handovers.extend(wider);
                (view.site, view.images, view.replaced) = (catalog.site, catalog.images, replaced);
            }
            view.handovers.extend(handovers);
            if let Some(secrets) = secrets {
                (view.new_secrets).retain(|name, _| !secrets.contains_key(name));
                view.secrets = secrets;
            }
            drop((view, outbox));
            then(&ledger.view(), &update);
            let granted = update.nodes.iter().any(|node| node.grant.is_some());
            let poll = Poll {
                granted,
                ..poll(disk)
            };
            let note = |progress: &mut Progress| (progress.poll, progress.unstored) = (poll, None);
            ledger.progress.send_modify(note);
            Ok(())
        })
        .await
    }

    /// Stops, in memory, the jobs that an update takes back, though it cannot be
    /// stored. It comes again, and then replaces these nodes.
    fn stop_jobs(&self, update: &Update) {
        let outbox = self.outbox.lock();
        let mut view = self.view.write();
        for node in withdrawn(&view, update) {
            self.ring(&node);
            view.nodes.insert(node);
        }
        drop((view, outbox));
        let note = |progress: &mut Progress| progress.unstored = Some(update.position);
        self.progress.send_modify(note);
    }

    /// What the region has revoked, as of the rack's replica.
    pub(crate) async fn revoked(self: &Arc<Self>) -> anyhow::Result<Vec<Digest>> {
        self.on_disk(|_, disk| Ok(disk.catalog()?.revoked)).await
    }

    /// Reads a record that is kept sealed beside the replica.
    pub(crate) async fn sealed<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        key: &'static str,
    ) -> anyhow::Result<Option<T>> {
        self.on_disk(move |_, disk| disk.sealed(key)).await
    }

    pub(crate) async fn seal(
        self: &Arc<Self>,
        key: &'static str,
        value: impl Serialize + Send + 'static,
    ) -> anyhow::Result<()> {
        self.on_disk(move |_, disk| disk.seal(key, &value)).await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Disk) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        #[cfg(feature = "simulation")]
        if rackd_model::simulation::now().is_some() {
            return work(self, &mut self.disk.lock());
        }
        let ledger = self.clone();
        tokio::task::spawn_blocking(move || work(&ledger, &mut ledger.disk.lock())).await?
    }
}

fn poll(disk: &Disk) -> Poll {
    Poll {
        incarnation: disk.header.incarnation,
        have: disk.header.have,
        applied: disk.header.applied,
        first: false,
        granted: false,
        own_config: true,
        edition: None,
    }
}
