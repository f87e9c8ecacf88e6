//! The web console: its files, the few routes that only it uses, and what keeps
//! a browser from being turned against the region. The pages are in `console/`.
//!
//! Everything under `/console` is internal, since page and daemon ship together.

mod assets;
mod feed;
mod guard;

use super::{Region, access::Actor};
use axum::{Extension, Json, Router, extract::State, middleware, routing::get};
use rackd_http::{Nothing, Params};
use rackd_model::Site;
use rackd_protocol::api::{Error, TokenRole};
use serde::Serialize;
use std::sync::Arc;

/// Adds the console to the API, for a listener that browsers can reach.
pub fn beside(region: &Arc<Region>, api: Router) -> Router {
    let data = Router::new()
        .route("/console/data/session", get(session))
        .route("/console/data/site", get(site))
        .route("/console/data/nodes", get(feed::changes))
        .with_state(region.clone());
    (region.for_viewers(data).merge(assets::routes()))
        .fallback_service(api)
        .layer(middleware::from_fn(guard::guard))
}

#[derive(Serialize)]
struct Session {
    actor: String,
    role: TokenRole,
    version: &'static str,
}

async fn session(
    Extension(Actor(actor)): Extension<Actor>,
    Extension(role): Extension<TokenRole>,
    _: Params<Nothing>,
) -> Json<Session> {
    Json(Session {
        actor,
        role,
        version: env!("CARGO_PKG_VERSION"),
    })
}

/// Without the nodes, which make `/v1/site` large.
async fn site(region: State<Arc<Region>>, _: Params<Nothing>) -> Result<Json<Site>, Error> {
    region.read(|tx| tx.site()).await.map(Json)
}
