//! The list of events, which can wait for the next.

use super::{Reply, Shared};
use crate::access::Credential;
use axum::{Extension, Json};
use rackd_http::Listing;
use rackd_protocol::api::{Event, EventFilter, Page};
use std::time::Duration;

/// Short of the time after which proxies and clients give up on a quiet request.
const EVENT_HOLD: Duration = Duration::from_secs(25);

pub(super) async fn list(
    region: Shared,
    Extension(credential): Extension<Credential>,
    Listing(mut paging, filter): Listing<EventFilter>,
) -> Reply<Page<Event>> {
    let mut news = region.events.subscribe();
    let deadline = tokio::time::Instant::now() + EVENT_HOLD;
    loop {
        let (asked, wanted, credential) = (paging.clone(), filter.clone(), credential.clone());
        let (page, last) = region
            .read(move |tx| {
                // Revoking a token is an event, so it wakes this loop.
                credential.check(tx)?;
                Ok((tx.events(&asked, &wanted)?, tx.last_event()))
            })
            .await?;
        if !page.items.is_empty()
            || !filter.wait
            || tokio::time::timeout_at(deadline, news.changed())
                .await
                .is_err()
        {
            return Ok(Json(page));
        }
        // Nothing up to here matched, so it need not be read again.
        let asked = paging.cursor().parse().unwrap_or(0);
        paging.cursor = Some(last.max(asked).to_string());
    }
}
