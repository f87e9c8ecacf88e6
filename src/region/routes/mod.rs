//! The region's routes, and the least role that each needs. `docs/api.md`
//! describes them.

mod admin;
mod clusters;
mod diagnosis;
mod link;
mod nodes;
mod pairs;
mod power;
mod site;

pub use link::router as link;
pub(super) use power::order;

use super::{Region, access::require};
use crate::api::{Error, TokenRole};
use axum::{
    Json, Router, middleware,
    routing::{MethodRouter, delete, get, post, put},
};
use std::sync::Arc;

type Shared = axum::extract::State<Arc<Region>>;
type Acting = axum::Extension<super::access::Actor>;
type Reply<T> = Result<Json<T>, Error>;

impl Region {
    /// `status` comes from the daemon, which knows whether it is also a rack.
    pub fn api(self: &Arc<Self>, status: MethodRouter<Arc<Self>>) -> Router {
        let viewer = Router::new()
            .route("/v1/status", status)
            .route("/v1/site", get(site::live))
            .route("/v1/site/plan", post(site::plan))
            .route("/v1/nodes", get(nodes::list))
            .route("/v1/nodes/{node}", get(nodes::show))
            .route("/v1/clusters", get(clusters::list))
            .route("/v1/clusters/{name}", get(clusters::show))
            .route("/v1/power/status", post(power::status))
            .route("/v1/why/{node}", get(diagnosis::why))
            .route("/v1/doctor", get(diagnosis::doctor))
            .route("/v1/leases", get(diagnosis::leases))
            .route("/v1/events", get(diagnosis::events))
            .route("/v1/audit", get(admin::audit))
            .route("/v1/images", get(site::images))
            .route("/v1/racks", get(admin::racks))
            .route("/v1/ca", get(admin::authority));
        let operator = Router::new()
            .route("/v1/site/apply", post(site::apply))
            .route("/v1/actions/declare", post(nodes::declare))
            .route("/v1/actions/accept", post(nodes::accept))
            .route("/v1/actions/reject", post(nodes::reject))
            .route("/v1/actions/set", post(nodes::set))
            .route("/v1/actions/deploy", post(nodes::deploy))
            .route("/v1/actions/abort", post(nodes::abort))
            .route("/v1/actions/release", post(nodes::release))
            .route("/v1/actions/adopt", post(nodes::adopt))
            .route("/v1/actions/rescue", post(nodes::rescue))
            .route("/v1/actions/delete", post(nodes::delete))
            .route("/v1/actions/power", post(power::switch))
            .route("/v1/actions/compose", post(power::compose))
            .route("/v1/actions/decompose", post(power::decompose))
            .route("/v1/clusters/{name}/advance", post(clusters::advance))
            .route("/v1/clusters/{name}/down", post(clusters::down))
            .route("/v1/blobs", post(site::upload))
            .route(
                "/v1/images/{name}",
                put(site::put_image).delete(site::remove_image),
            )
            .route("/v1/secrets", get(admin::secrets));
        let admin = Router::new()
            .route("/v1/backup", get(admin::backup))
            .route("/v1/clusters/{name}/render", post(clusters::render))
            .route("/v1/racks/{name}/join-token", post(admin::invite))
            .route("/v1/racks/{name}", delete(admin::remove_rack))
            .route(
                "/v1/secrets/{name}",
                put(admin::put_secret).delete(admin::remove_secret),
            )
            .route("/v1/tokens", get(admin::tokens).post(admin::create_token))
            .route("/v1/tokens/{id}", delete(admin::revoke_token));
        let guarded = [
            (viewer, TokenRole::Viewer),
            (operator, TokenRole::Operator),
            (admin, TokenRole::Admin),
        ]
        .map(|(routes, role)| {
            routes.route_layer(middleware::from_fn_with_state(
                (self.clone(), role),
                require,
            ))
        });
        let routes = guarded.into_iter().fold(Router::new(), Router::merge);
        crate::http::with_error_shape(
            routes.with_state(self.clone()),
            "this API has no such route",
        )
    }
}
