//! In a large site, asks the region about other racks' nodes when a machine asks this
//! rack. The answers are kept in memory, and serve while the region is away.

use crate::uplink::Connection;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rackd_model::{Id, Listing};
use rackd_protocol::link::services::{LOOK_UP, NameQuery, Names};
use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

/// So a change shows as soon as it does in a small site.
const FRESH: Duration = Duration::from_secs(1);
/// A denial says little of what has been made since, so it does not serve in an outage.
const DENIAL_LIFE: Duration = Duration::from_secs(5);
/// While the region is there, a name that nobody has asked for this long is forgotten.
const UNASKED: Duration = Duration::from_secs(3600);
/// A stub resolver waits five seconds.
const TIMEOUT: Duration = Duration::from_secs(2);
/// At the region at one time. They share the link with orders and facts.
const AT_ONCE: usize = 16;
/// Answers that there is no such node. Any machine can cause those, while the site
/// bounds the others.
const DENIALS: usize = 10_000;

pub(crate) struct Lookups {
    on: AtomicBool,
    region: Mutex<Weak<Connection>>,
    turns: Semaphore,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    found: HashMap<NameQuery, (Instant, Id, Listing)>,
    denied: HashMap<NameQuery, Instant>,
}

/// What the region last said.
pub(super) struct Said {
    pub listing: Option<Listing>,
    pub is_fresh: bool,
}

impl Lookups {
    pub(super) fn new() -> Self {
        Self {
            on: AtomicBool::new(false),
            region: Mutex::default(),
            turns: Semaphore::new(AT_ONCE),
            answers: Mutex::default(),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.on.load(Ordering::Relaxed)
    }

    pub(super) fn turn(&self, on: bool) {
        if self.on.swap(on, Ordering::Relaxed) != on {
            *self.answers.lock() = Answers::default();
        }
    }

    /// Or else an outage would bring back a name or an address that its node has lost.
    pub(super) fn correct(&self, names: &Names) {
        let changed: HashMap<_, _> = names.changed.iter().cloned().collect();
        self.answers.lock().found.retain(|query, (_, id, listing)| {
            match changed.get(id) {
                None => return !names.whole,
                Some(None) => return false,
                Some(Some(now)) => listing.clone_from(now),
            }
            match query {
                NameQuery::Name(name) => listing.name == *name,
                NameQuery::Address(ip) => listing.addresses().any(|own| own == *ip),
            }
        });
    }

    /// It uses the connection for as long as this runs.
    pub(super) async fn link(&self, region: &Connection) -> Infallible {
        let linked = Arc::new(region.clone());
        *self.region.lock() = Arc::downgrade(&linked);
        loop {
            (self.answers.lock().found).retain(|_, (time, ..)| time.elapsed() < UNASKED);
            sleep(UNASKED / 60).await;
        }
    }

    pub(super) fn said(&self, query: &NameQuery) -> Option<Said> {
        let answers = self.answers.lock();
        let (time, listing) = match answers.found.get(query) {
            Some((time, _, listing)) => (time, Some(listing.clone())),
            None => {
                let denied = answers.denied.get(query);
                (denied.filter(|it| it.elapsed() < DENIAL_LIFE)?, None)
            }
        };
        let is_fresh = time.elapsed() < FRESH;
        Some(Said { listing, is_fresh })
    }

    /// If the region does not answer in time, what it said before stands.
    pub(super) async fn refresh(&self, queries: Vec<NameQuery>) {
        let Some(region) = self.region.lock().upgrade() else {
            return;
        };
        let asked = queries.into_iter().map(|query| self.ask(&region, query));
        drop(timeout(TIMEOUT, join_all(Vec::from_iter(asked))).await);
    }

    async fn ask(&self, region: &Connection, query: NameQuery) {
        let _turn = self.turns.acquire().await;
        if self.said(&query).is_some_and(|it| it.is_fresh) {
            return;
        }
        let Ok(listing) = region.call::<Option<(Id, Listing)>>(LOOK_UP, &query).await else {
            return;
        };
        let (mut answers, now) = (self.answers.lock(), Instant::now());
        let Some((id, listing)) = listing else {
            if answers.denied.len() >= DENIALS {
                answers.denied.clear();
            }
            answers.found.remove(&query);
            answers.denied.insert(query, now);
            return;
        };
        // The name of an address must lead back to it.
        for query in [NameQuery::Name(listing.name.clone()), query] {
            answers.found.insert(query, (now, id, listing.clone()));
        }
    }
}
