//! The route that asks each rack how it stands.

use super::{Reply, Shared};
use crate::Region;
use axum::Json;
use futures_util::future::join_all;
use rackd_http::Listing;
use rackd_model::Name;
use rackd_protocol::{
    api::{Page, RackOverview},
    link::rack::{Answer, Question},
};
use std::time::Duration;
use tokio::time::timeout;

/// A link that has died unnoticed keeps the other racks' answers back no longer.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn list(region: Shared, Listing(paging, _): Listing) -> Reply<Page<RackOverview>> {
    let racks = region.racks().await?.into_iter().map(|rack| rack.name);
    let Page { items, next } = paging.cut(racks, Name::to_string)?;
    let items = join_all(items.into_iter().map(|rack| ask(&region, rack))).await;
    Ok(Json(Page { items, next }))
}

async fn ask(region: &Region, rack: Name) -> RackOverview {
    let error = match timeout(TIMEOUT, region.presence.ask(&rack, Question::Overview)).await {
        Ok(Ok(Answer::Overview(overview))) => return RackOverview { rack, ..overview },
        Ok(Err(error)) if region.presence.line(&rack).borrow().connected() => error.message,
        Ok(Err(_)) => format!("rack {rack} is away"),
        Ok(Ok(_)) | Err(_) => format!("rack {rack} did not answer"),
    };
    RackOverview::unanswered(rack, error)
}
