//! Tries several servers so that a silent one costs a short wait, and a slow one
//! may still answer.

use futures_util::{StreamExt, stream::FuturesUnordered};
use std::time::Duration;
use tokio::time::sleep;

/// Starts each attempt when an earlier one fails, or after `gap`. Returns the first
/// success, or every failure.
pub async fn first_success<T, E>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, E>>>,
    gap: Duration,
) -> Result<T, Vec<E>> {
    let mut waiting: Vec<_> = attempts.into_iter().collect();
    waiting.reverse();
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.pop());
        tokio::select! {
            ended = running.next() => match ended {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => failures.push(error),
                None => return Err(failures),
            },
            () = sleep(gap), if !waiting.is_empty() => {}
        }
    }
}
