//! Five routes for each kind of thing in the site.

use super::{Acting, Reply, Shared};
use crate::{
    Brings, Region,
    resources::{self, Change, Kept},
    store::Tx,
};
use axum::Json;
use rackd_http::{Input, Listing, Nothing, Optional, Params, Segment, openapi::Route};
use rackd_model::{
    Cluster, Host, Layout, NodeSpec, Profile, Reservation, Role, SiteSettings, Step, Subnet,
    Webhook, plan::Kind,
};
use rackd_protocol::api::{
    Changed, Create, Edited, Error, Page, Remove, Replace, Resource,
    TokenRole::{Operator, Viewer},
};
use std::sync::Arc;

/// The type, the last word of its path, and the variable that follows.
macro_rules! routes {
    ($($type:ident $all:literal $id:literal $one:literal $words:literal,)+) => {
        vec![$(
            Route::new(Viewer, concat!("GET /v1/site/", $all), concat!("list_site_", $all),
                list::<$type>, concat!("List the site's ", $all, ", by name.")),
            Route::new(Operator, concat!("POST /v1/site/", $all), concat!("create_site_", $one),
                create::<$type>, concat!("Create ", $words, ". One that exists is a conflict. \
                Upload any files that it names first.")),
            Route::new(Viewer, concat!("GET /v1/site/", $all, $id), concat!("get_site_", $one),
                show::<$type>, concat!("Show ", $words, ", as written.")),
            Route::new(Operator, concat!("PUT /v1/site/", $all, $id), concat!("replace_site_", $one),
                replace::<$type>, concat!("Replace ", $words, ". What the request leaves out \
                returns to its default, but for a node's protection.")),
            Route::new(Operator, concat!("DELETE /v1/site/", $all, $id), concat!("delete_site_", $one),
                remove::<$type>, concat!("Delete ", $words, ". It is refused for what is still \
                needed, and for what a site file owns.")),
        )+]
    };
}

pub(super) fn table() -> Vec<Route<Arc<Region>>> {
    routes! {
        SiteSettings "settings" "/{name}" "setting" "the site's settings",
        Subnet "subnets" "/{name}" "subnet" "a subnet",
        Reservation "reservations" "/{name}" "reservation" "a reservation",
        Layout "layouts" "/{name}" "layout" "a layout",
        Profile "profiles" "/{name}" "profile" "a profile",
        Role "roles" "/{name}" "role" "a role",
        Step "steps" "/{name}" "step" "a step",
        Host "hosts" "/{name}" "host" "a host",
        Cluster "clusters" "/{name}" "cluster" "a cluster",
        Webhook "webhooks" "/{name}" "webhook" "a webhook",
        NodeSpec "nodes" "/{node}" "node" "a node",
    }
}

async fn list<T: Kept>(region: Shared, Listing(paging, _): Listing) -> Reply<Page<Resource<T>>> {
    region.read(move |tx| T::page(tx, &paging)).await.map(Json)
}

async fn show<T: Kept>(
    region: Shared,
    Segment(id): Segment<String>,
    _: Params<Nothing>,
) -> Reply<Resource<T>> {
    region.read(move |tx| T::find(tx, &id)).await.map(Json)
}

async fn create<T: Kept>(
    region: Shared,
    actor: Acting,
    Input(new): Input<Create<T>>,
) -> Reply<Changed<Edited<T>>> {
    change(region, actor, new.dry_run, |it| resources::create(it, new)).await
}

async fn replace<T: Kept>(
    region: Shared,
    actor: Acting,
    Segment(id): Segment<String>,
    Input(new): Input<Replace<T>>,
) -> Reply<Changed<Edited<T>>> {
    change(region, actor, new.dry_run, move |it| {
        resources::replace(it, &id, new)
    })
    .await
}

async fn remove<T: Kept>(
    region: Shared,
    actor: Acting,
    Segment(id): Segment<String>,
    Optional(terms): Optional<Remove>,
) -> Reply<Changed<Edited<T>>> {
    change(region, actor, terms.dry_run, move |it| {
        resources::remove(it, &id, &terms)
    })
    .await
}

async fn change<T: Kept>(
    region: Shared,
    actor: Acting,
    dry_run: bool,
    work: impl FnOnce(Change<'_, '_>) -> Result<Edited<T>, Error> + Clone + Send + 'static,
) -> Reply<Changed<Edited<T>>> {
    region.hold_shims().await?;
    let blobs = region.blobs.clone();
    let brings = match T::KIND {
        Kind::Profile | Kind::Node => Brings::Files,
        _ => Brings::Nothing,
    };
    let work = move |tx: &mut Tx<'_>| {
        let blobs = &blobs;
        work(Change { tx, blobs, dry_run })
    };
    region.change(actor.0.0, brings, work).await.map(Json)
}
