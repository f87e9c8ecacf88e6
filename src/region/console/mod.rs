//! The web console: its files, the few routes that only it uses, and what keeps
//! a browser from being turned against the region. The pages are in `console/`.
//!
//! Everything under `/console` is internal, since page and daemon ship together.

mod assets;
mod boots;
mod feed;
mod guard;
mod offers;

use super::{Region, access::Actor};
use axum::{Extension, Json, Router, extract::State, middleware};
use rackd_http::{Nothing, Params, openapi::Route};
use rackd_model::Site;
use rackd_protocol::api::{Error, TokenRole};
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;

#[rustfmt::skip]
pub(crate) fn table() -> Vec<Route<Arc<Region>>> {
    use TokenRole::Viewer;
    vec![
        Route::new(Viewer, "GET /console/data/session", "console_session", session, "Who has signed in."),
        Route::new(Viewer, "GET /console/data/site", "console_site", site, "The site, without its nodes."),
        Route::new(Viewer, "GET /console/data/nodes", "console_nodes", feed::changes, "The nodes that changed."),
        Route::new(Viewer, "GET /console/data/boots", "console_boots", boots::list, "The machines of a group of boots."),
        Route::new(Viewer, "GET /console/data/audit", "console_audit", audit_words, "What the audit log can be filtered by."),
    ]
}

/// Adds the console to the API, for a listener that browsers can reach.
pub(crate) fn beside(region: &Arc<Region>, api: Router) -> Router {
    let data = (table().into_iter())
        .fold(Router::new(), |all, it| {
            all.route(it.entry.path, it.handler)
        })
        .with_state(region.clone());
    (region.for_viewers(data).merge(assets::routes()))
        .fallback_service(api)
        .layer(middleware::from_fn(guard::guard))
}

#[derive(Serialize, JsonSchema)]
struct Session {
    actor: String,
    role: TokenRole,
    version: &'static str,
}

async fn session(
    Extension(Actor(actor, _)): Extension<Actor>,
    Extension(role): Extension<TokenRole>,
    _: Params<Nothing>,
) -> Json<Session> {
    Json(Session {
        actor,
        role,
        version: env!("CARGO_PKG_VERSION"),
    })
}

#[derive(Serialize, JsonSchema)]
struct AuditWords {
    actors: Vec<String>,
    kinds: Vec<String>,
    nodes: Vec<String>,
}

async fn audit_words(
    region: State<Arc<Region>>,
    _: Params<Nothing>,
) -> Result<Json<AuditWords>, Error> {
    let [actors, kinds, nodes] = region.read(|tx| Ok(tx.audit_words()?)).await?;
    Ok(Json(AuditWords {
        actors,
        kinds,
        nodes,
    }))
}

/// Without the nodes, which make `/v1/site` large.
async fn site(region: State<Arc<Region>>, _: Params<Nothing>) -> Result<Json<Site>, Error> {
    region.read(|tx| Ok(tx.site()?)).await.map(Json)
}
