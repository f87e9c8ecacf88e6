//! Bounds the requests to each server apart, so that one that hangs holds up no other.

use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

pub struct Turns {
    each: usize,
    by_server: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl Turns {
    pub const fn new(each: usize) -> Self {
        Self {
            each,
            by_server: Mutex::new(BTreeMap::new()),
        }
    }

    pub async fn take(&self, server: String) -> Result<OwnedSemaphorePermit, AcquireError> {
        let turns = {
            let mut all = self.by_server.lock();
            all.retain(|_, turns| Arc::strong_count(turns) > 1);
            let fresh = || Arc::new(Semaphore::new(self.each));
            all.entry(server).or_insert_with(fresh).clone()
        };
        turns.acquire_owned().await
    }
}
