//! What the rack believes: the share that the region last sent, with the rack's
//! own facts replayed on top until the region has applied them too.
//!
//! A fact changes the view at once, and reaches the disk in the next group
//! commit. Only then is it acknowledged to a node or sent to the region.
//!
//! Locks are taken in this order: disk, outbox, view.

mod disk;
#[cfg(test)]
mod tests;

pub use disk::MIGRATIONS;

use super::clock::Clock;
use crate::{
    link::rack::{Facts, Poll, Update},
    model::{Fact, Happening, Id, Image, Mac, Name, Node, Secret, View, limits},
    sync::{lock, read, write},
};
use disk::{Disk, Load, Numbered, Rebased};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    sync::{Arc, Mutex, RwLock, RwLockReadGuard},
    time::Duration,
};
use tokio::sync::{Notify, watch};

/// What strangers' facts may take on disk: the stated count at a usual size.
const STRANGER_BYTES: u64 = 2 << 30;
/// Facts in memory alone, which pile up only while the disk fails.
const UNWRITTEN: usize = 50_000;
const RETRY: Duration = Duration::from_secs(1);

pub struct Ledger {
    pub clock: Clock,
    disk: Mutex<Disk>,
    outbox: Mutex<Outbox>,
    view: Arc<RwLock<View>>,
    unwritten: Notify,
    progress: watch::Sender<Progress>,
    /// One for each last byte of a MAC, so that a change wakes few waiting agents.
    bells: Vec<watch::Sender<()>>,
}

struct Outbox {
    last: u64,
    load: Load,
    unwritten: Vec<Numbered>,
}

#[derive(Clone)]
pub struct Progress {
    /// Every fact up to this one is on disk.
    pub durable: u64,
    /// Why the last write failed.
    pub failure: Option<String>,
    pub poll: Poll,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("the rack's outbox is at its limit of {0} facts, and its region is not taking them")]
    Full(u64),
    #[error("the rack cannot write to its disk: {0}")]
    Disk(String),
}

/// Stands for every fact recorded so far.
pub struct Receipt {
    sequence: u64,
    progress: watch::Receiver<Progress>,
}

impl Receipt {
    pub async fn durable(mut self) -> Result<(), Refused> {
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
    pub fn open(folder: &Path, rack: &Name) -> anyhow::Result<Self> {
        let disk = Disk::open(folder, rack)?;
        let catalog = disk.catalog()?;
        let mut view = View {
            site: catalog.site,
            images: catalog.images,
            secrets: disk.secrets()?,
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
            clock: Clock::default(),
            unwritten: Notify::new(),
            progress: watch::Sender::new(Progress {
                durable: last,
                failure: None,
                poll: poll(&disk),
            }),
            bells: (0..=u8::MAX).map(|_| watch::Sender::new(())).collect(),
            disk: Mutex::new(disk),
        })
    }

    /// DHCP waits while an update is queued behind this, so hold it briefly,
    /// and never while calling the ledger.
    pub fn view(&self) -> RwLockReadGuard<'_, View> {
        read(&self.view)
    }

    pub fn shared_view(&self) -> Arc<RwLock<View>> {
        self.view.clone()
    }

    pub fn backlog(&self) -> u64 {
        lock(&self.outbox).load.facts
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Rings when the node with this MAC may have changed.
    pub fn bell(&self, mac: Mac) -> watch::Receiver<()> {
        self.bells[usize::from(mac.0[5])].subscribe()
    }

    pub fn ring_all(&self) {
        self.bells.iter().for_each(|bell| bell.send_replace(()));
    }

    fn ring(&self, node: &Node) {
        node.macs()
            .for_each(|mac| self.bells[usize::from(mac.0[5])].send_replace(()));
    }

    /// Records the fact that `decide` draws from the view, with no other change
    /// in between. It waits for no disk.
    pub fn record<E: From<Refused>>(
        &self,
        decide: impl FnOnce(&View) -> Result<Option<Fact>, E>,
    ) -> Result<Receipt, E> {
        let mut outbox = lock(&self.outbox);
        let view = self.view();
        if let Some(fact) = decide(&view)? {
            let before = view.nodes.get(fact.node).cloned();
            let after = fact.apply(before.as_deref(), &view.rack);
            drop(view);
            let conflict = matches!(fact.what, Happening::Conflict { .. });
            let always = conflict || matches!(fact.what, Happening::Power { .. });
            if always || after.as_ref() != before.as_deref() {
                outbox.push(
                    fact,
                    conflict || !before.is_some_and(|node| node.is_accepted()),
                )?;
                if let Some(node) = after {
                    self.ring(&node);
                    write(&self.view).nodes.insert(node);
                }
                self.unwritten.notify_one();
            }
        }
        Ok(Receipt {
            sequence: outbox.last,
            progress: self.progress(),
        })
    }

    /// Records something that happened to a known node.
    pub fn happened(&self, node: Id, what: Happening) -> Result<Receipt, Refused> {
        self.record(|_| {
            Ok(Some(Fact {
                at: self.clock.now(),
                node,
                what,
            }))
        })
    }

    /// Like [`Self::happened`], where nobody is waiting to be acknowledged.
    pub fn note(&self, node: Id, what: Happening) {
        if let Err(refused) = self.happened(node, what) {
            tracing::error!("cannot record what happened to a node: {refused}");
        }
    }

    pub async fn keep_writing(self: Arc<Self>) {
        loop {
            self.unwritten.notified().await;
            while !self.flush().await {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Writes every fact recorded so far, in one commit.
    pub async fn flush(self: &Arc<Self>) -> bool {
        let written = self.on_disk(|ledger, disk| {
            let facts = std::mem::take(&mut lock(&ledger.outbox).unwritten);
            if let Err(error) = disk.append(&facts) {
                lock(&ledger.outbox).unwritten.splice(..0, facts);
                return Err(error);
            }
            Ok(disk.header.last)
        });
        let written = written.await.map_err(|error| format!("{error:#}"));
        self.progress.send_modify(|progress| match &written {
            Ok(last) => (progress.durable, progress.failure) = (progress.durable.max(*last), None),
            Err(error) if progress.failure.as_ref() == Some(error) => {}
            Err(error) => {
                tracing::error!("cannot write the outbox, so nothing new is acknowledged: {error}");
                progress.failure = Some(error.clone());
            }
        });
        written.is_ok()
    }

    /// The next facts to send.
    pub async fn batch(self: &Arc<Self>, after: u64) -> anyhow::Result<Facts> {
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
    pub async fn apply(
        self: &Arc<Self>,
        update: Update,
        is_whole: impl Fn(&Image) -> bool + Send + 'static,
        then: impl FnOnce(&View, &Update) + Send + 'static,
    ) -> anyhow::Result<()> {
        self.on_disk(move |ledger, disk| {
            let (secrets, replaced) = {
                let view = ledger.view();
                (
                    secrets_after(&view, &update),
                    replaced_after(&view, &update, is_whole),
                )
            };
            let shown = disk.load(update.applied)?;
            let mut rebased = disk.apply(&update, secrets.as_ref(), &replaced)?;

            let mut outbox = lock(&ledger.outbox);
            outbox.load = Load {
                facts: outbox.load.facts - shown.facts,
                bytes: outbox.load.bytes - shown.bytes,
            };
            for Numbered { fact, .. } in &outbox.unwritten {
                if let Some(Rebased { node, .. }) = rebased.get_mut(&fact.node) {
                    *node = fact.apply(node.as_ref(), &disk.header.rack);
                }
            }
            let mut view = write(&ledger.view);
            // Those who hear a bell need the view, so they will see the new one.
            for (id, now) in &rebased {
                view.nodes
                    .get(*id)
                    .map(Arc::as_ref)
                    .into_iter()
                    .chain(&now.node)
                    .for_each(|node| ledger.ring(node));
            }
            place(&mut view, rebased);
            if let Some(catalog) = update.catalog.clone() {
                (view.site, view.images, view.replaced) = (catalog.site, catalog.images, replaced);
            }
            if let Some(secrets) = secrets {
                view.secrets = secrets;
            }
            drop((view, outbox));
            then(&ledger.view(), &update);
            ledger
                .progress
                .send_modify(|progress| progress.poll = poll(disk));
            Ok(())
        })
        .await
    }

    /// Reads a record that is kept sealed beside the share.
    pub async fn sealed<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        key: &'static str,
    ) -> anyhow::Result<Option<T>> {
        self.on_disk(move |_, disk| disk.sealed(key)).await
    }

    pub async fn seal(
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
        let ledger = self.clone();
        tokio::task::spawn_blocking(move || work(&ledger, &mut lock(&ledger.disk))).await?
    }
}

impl Outbox {
    fn push(&mut self, fact: Fact, stranger: bool) -> Result<(), Refused> {
        let (limit, room) = match stranger {
            true => (limits::OUTBOX_STRANGER_FACTS as u64, UNWRITTEN / 2),
            false => (limits::OUTBOX_FACTS as u64, UNWRITTEN),
        };
        // Only an inventory can be large.
        let bytes = match fact.what {
            _ if stranger => STRANGER_BYTES,
            Happening::Enlisted { .. } => 2 * STRANGER_BYTES,
            _ => u64::MAX,
        };
        if self.load.facts >= limit || self.load.bytes >= bytes {
            return Err(Refused::Full(limit));
        }
        if self.unwritten.len() >= room {
            return Err(Refused::Disk("it is not keeping up".to_owned()));
        }
        let body =
            serde_json::to_string(&fact).map_err(|error| Refused::Disk(error.to_string()))?;
        self.last += 1;
        self.load = Load {
            facts: self.load.facts + 1,
            bytes: self.load.bytes + body.len() as u64,
        };
        self.unwritten.push(Numbered {
            sequence: self.last,
            fact,
            body,
        });
        Ok(())
    }
}

/// What the rack's nodes need after an update, if that is a change.
fn secrets_after(view: &View, update: &Update) -> Option<BTreeMap<Name, Secret>> {
    let mut secrets = update.secrets.clone();
    if update.catalog.is_none() && !view.secrets.is_empty() {
        let changed: HashSet<Id> = update
            .nodes
            .iter()
            .map(|node| node.id)
            .chain(update.removed.iter().copied())
            .collect();
        let unchanged = view.nodes.iter().filter(|node| !changed.contains(&node.id));
        let needed: HashSet<Name> = unchanged
            .flat_map(|node| {
                let for_power = view.site.power_secret(node, &view.rack);
                node.secrets(&view.site).cloned().chain(for_power)
            })
            .collect();
        let kept = view
            .secrets
            .iter()
            .filter(|(name, _)| needed.contains(*name) && !update.secrets.contains_key(*name));
        secrets.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    }
    (secrets != view.secrets).then_some(secrets)
}

fn replaced_after(
    view: &View,
    update: &Update,
    is_whole: impl Fn(&Image) -> bool,
) -> BTreeMap<Name, Image> {
    let mut replaced = view.replaced.clone();
    if let Some(catalog) = &update.catalog {
        let outgoing = |old: &&Image| {
            old.is_basic() && catalog.images.get(&old.name) != Some(old) && is_whole(old)
        };
        replaced.extend(
            view.images
                .values()
                .filter(outgoing)
                .map(|old| (old.name.clone(), old.clone())),
        );
        replaced.retain(|name, _| catalog.images.contains_key(name));
    }
    replaced
}

fn poll(disk: &Disk) -> Poll {
    Poll {
        incarnation: disk.header.incarnation,
        have: disk.header.have,
        applied: disk.header.applied,
    }
}

/// The region's nodes go in last, so they win a MAC that an enlistment on its
/// way has too. The region will find that the two are one machine.
fn place(view: &mut View, rebased: HashMap<Id, Rebased>) {
    rebased.keys().for_each(|id| drop(view.nodes.remove(*id)));
    let (confirmed, local): (Vec<_>, Vec<_>) =
        rebased.into_values().partition(|node| node.confirmed);
    for node in local.into_iter().filter_map(|local| local.node) {
        if node.macs().all(|mac| view.nodes.by_mac(mac).is_none()) {
            view.nodes.insert(node);
        }
    }
    confirmed
        .into_iter()
        .filter_map(|confirmed| confirmed.node)
        .for_each(|node| view.nodes.insert(node));
}
