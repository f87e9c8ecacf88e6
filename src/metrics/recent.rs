//! Bounds the work that callers without a token can cause.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

/// Shorter than any prober's or scraper's interval.
const FRESH: Duration = Duration::from_secs(1);

/// An answer that is looked for by one task at a time, and then reused for a moment.
#[derive(Default)]
pub struct Recent<T>(Arc<Mutex<Option<(Instant, T)>>>);

impl<T: Clone + Send + 'static> Recent<T> {
    /// `find` runs to its end even if the caller leaves. `None` if it panicked.
    pub async fn get(&self, find: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let mut last = self.0.clone().lock_owned().await;
        if let Some((_, answer)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Some(answer.clone());
        }
        let find = async move {
            let answer = find.await;
            *last = Some((Instant::now(), answer.clone()));
            answer
        };
        tokio::spawn(find).await.ok()
    }
}
