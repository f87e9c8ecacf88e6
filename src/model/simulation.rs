//! Where the product's code meets the simulation. All of it is per thread, and
//! does nothing in a thread that is not playing a schedule.

use crate::{Id, Time};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::cell::RefCell;

struct Hooks {
    now: Time,
    ids: StdRng,
    facts: Vec<u64>,
}

thread_local! {
    static HOOKS: RefCell<Option<Hooks>> = const { RefCell::new(None) };
}

fn with<T>(use_them: impl FnOnce(&mut Hooks) -> T) -> Option<T> {
    HOOKS.with_borrow_mut(|hooks| hooks.as_mut().map(use_them))
}

pub fn install(seed: u64) {
    HOOKS.set(Some(Hooks {
        now: Time(1_000_000_000_000),
        ids: StdRng::seed_from_u64(!seed),
        facts: Vec::new(),
    }));
}

pub fn remove() {
    HOOKS.set(None);
}

pub fn advance(millis: u64) {
    with(|hooks| hooks.now.0 += millis);
}

/// The numbers given to [`witness`] since the last call.
pub fn witnessed() -> Vec<u64> {
    with(|hooks| std::mem::take(&mut hooks.facts)).unwrap_or_default()
}

/// A rack has recorded this fact, or the region is applying it.
pub fn witness(sequence: u64) {
    with(|hooks| hooks.facts.push(sequence));
}

pub fn now() -> Option<Time> {
    with(|hooks| hooks.now)
}

pub fn id() -> Option<Id> {
    with(|hooks| Id(hooks.ids.random()))
}
