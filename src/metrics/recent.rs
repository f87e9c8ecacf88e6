//! Bounds the work that any number of callers can cause.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

/// Shorter than any prober's or scraper's interval.
const FRESH: Duration = Duration::from_secs(1);

/// An answer that is looked for by one task at a time, and then reused for a moment.
pub struct Recent<T>(Arc<Mutex<Option<(Instant, T)>>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + 'static> Recent<T> {
    /// `find` runs to its end even if the caller leaves. `None` if it panicked.
    pub async fn get(&self, find: impl Future<Output = T> + Send + 'static) -> Option<T> {
        self.get_resting(0, find).await
    }

    /// The same, and an answer is kept for at least `rest` times as long as it took.
    pub async fn get_resting(
        &self,
        rest: u32,
        find: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let mut last = self.0.clone().lock_owned().await;
        if let Some((_, answer)) = last.as_ref().filter(|(end, _)| Instant::now() < *end) {
            return Some(answer.clone());
        }
        let find = async move {
            let began = Instant::now();
            let answer = find.await;
            let end = Instant::now() + FRESH.max(began.elapsed() * rest);
            *last = Some((end, answer.clone()));
            answer
        };
        tokio::spawn(find).await.ok()
    }
}
