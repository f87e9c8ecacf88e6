//! Bounds the requests to each server apart, so that one that hangs holds up no
//! other. A key has a semaphore only while somebody holds it or waits for it.

use parking_lot::Mutex;
use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct KeyedSemaphore<K> {
    at_once: usize,
    queues: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Eq + Hash> KeyedSemaphore<K> {
    pub fn new(at_once: usize) -> Self {
        Self {
            at_once,
            queues: Mutex::default(),
        }
    }

    /// The permit is held until the result is dropped.
    pub async fn acquire(&self, key: K) -> Option<OwnedSemaphorePermit> {
        let queue = {
            let mut queues = self.queues.lock();
            // Sweeping only before the map would grow keeps each call cheap.
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let slot = queues.entry(key).or_default();
            let queue = slot.upgrade();
            let queue = queue.unwrap_or_else(|| Arc::new(Semaphore::new(self.at_once)));
            *slot = Arc::downgrade(&queue);
            queue
        };
        queue.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn only_those_with_the_same_key_wait() {
        let permits = KeyedSemaphore::new(2);
        let now = |key| permits.acquire(key).now_or_never().flatten();
        let (first, _second) = (now(0).unwrap(), now(0).unwrap());
        (1..1000).for_each(|other| assert!(now(other).is_some()));
        assert!(now(0).is_none());
        assert!(permits.queues.lock().len() < 16);
        drop(first);
        assert!(now(0).is_some());
    }
}
