//! The region's API. `table` lists its routes, and the other files hold the handlers.

mod admin;
mod clusters;
mod diagnosis;
mod events;
mod link;
mod netbox;
mod nodes;
mod overview;
mod pairs;
mod power;
mod resources;
mod serial;
mod site;
mod steps;
mod stream;
mod table;

pub(crate) use link::router as link;
pub(super) use power::order;
pub(super) use stream::Streams;

use super::{Region, access::require};
use axum::{Extension, Json, Router, middleware};
use futures_util::future::BoxFuture;
use rackd_http::{
    Nothing, Params,
    openapi::{Route, document},
};
use rackd_protocol::api::{Error, Status};
use serde_json::{Map, Value, json};
use std::sync::{Arc, LazyLock};

/// It comes from the daemon, which knows whether it is also a rack.
pub(crate) type Report = Arc<dyn Fn() -> BoxFuture<'static, Result<Status, Error>> + Send + Sync>;
type Shared = axum::extract::State<Arc<Region>>;
type Acting = axum::Extension<super::access::Actor>;
type Reply<T> = Result<Json<T>, Error>;

impl Region {
    pub fn api(self: &Arc<Self>, report: Report) -> Router {
        let mut router = Router::new();
        for route in table::table().into_iter().flat_map(|(_, routes)| routes) {
            let needs = (self.clone(), route.entry.role, route.entry.checks_tag);
            let guard = middleware::from_fn_with_state(needs, require);
            router = router.route(route.entry.path, route.handler.route_layer(guard));
        }
        rackd_http::with_error_shape(
            router.with_state(self.clone()),
            "this API has no such route",
        )
        .layer(Extension(report))
    }
}

/// The OpenAPI document of [`Region::api`].
pub fn openapi() -> Value {
    document_with(None)
}

/// With the console's own routes too. The console's types are generated from it.
pub fn console_openapi() -> Value {
    document_with(Some(("console", super::console::table())))
}

fn document_with(more: Option<(&'static str, Vec<Route<Arc<Region>>>)>) -> Value {
    let sections: Vec<_> = (table::table().into_iter().chain(more))
        .map(|(tag, routes)| (tag, routes.into_iter().map(|it| it.entry).collect()))
        .collect();
    let info = json!({ "title": "rackd", "version": "1", "description": include_str!("about.md") });
    document(info, &sections)
}

async fn describe(_: Params<Nothing>) -> Json<&'static Map<String, Value>> {
    static DOCUMENT: LazyLock<Map<String, Value>> =
        LazyLock::new(|| openapi().as_object().cloned().unwrap_or_default());
    Json(&DOCUMENT)
}

async fn status(Extension(report): Extension<Report>, _: Params<Nothing>) -> Reply<Status> {
    report().await.map(Json)
}
