//! Routes that show clusters, and bring them up and down.

use super::{Acting, Reply, Shared};
use crate::{
    clusters::{self, Rollout},
    store::Tx,
};
use axum::Json;
use rackd_http::{Input, Listing, Optional, Params, Segment};
use rackd_model::Label;
use rackd_protocol::api::{
    Advance, ClusterFilter, ClusterQuery, ClusterView, Page, Rendered, TakeDown, TakenDown, meets,
};

pub(super) async fn list(
    region: Shared,
    Listing(paging, filter): Listing<ClusterFilter>,
) -> Reply<Page<ClusterView>> {
    let work = move |tx: &Tx<'_>| {
        let site = tx.site()?;
        let tagged = site.clusters.iter();
        let tagged = tagged.filter(|(_, it)| filter.tag.iter().all(|tag| it.tags.contains(tag)));
        let names: Vec<_> = tagged.map(|(name, _)| name.clone()).collect();
        let (limit, mut views, mut site) = (paging.limit()?, Vec::new(), site);
        for name in names.iter().filter(|name| name.as_str() > paging.cursor()) {
            let rollout = Rollout::within(tx, site, name)?;
            views.extend(Some(rollout.view()).filter(|it| meets(&filter.state, Some(&it.state))));
            site = rollout.site;
            if views.len() > limit {
                break;
            }
        }
        paging.cut(views, |view| view.name.to_string())
    };
    region.read(work).await.map(Json)
}

pub(super) async fn show(
    region: Shared,
    Segment(name): Segment<Label>,
    Params(query): Params<ClusterQuery>,
) -> Reply<ClusterView> {
    let rollout = clusters::read(&region, &name).await?;
    Ok(Json(match query.check {
        true => clusters::checked(&region, &rollout).await,
        false => rollout.view(),
    }))
}

pub(super) async fn advance(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Label>,
    Optional(request): Optional<Advance>,
) -> Reply<ClusterView> {
    let advanced = clusters::advance(&region, actor.0.0, name, request);
    advanced.await.map(Json)
}

pub(super) async fn down(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Label>,
    Input(request): Input<TakeDown>,
) -> Reply<TakenDown> {
    let taken = clusters::down(&region, actor.0.0, name, request);
    taken.await.map(Json)
}

pub(super) async fn render(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Label>,
) -> Reply<Rendered> {
    region.hold_templates().await?;
    let blobs = region.blobs.clone();
    let work = move |tx: &mut Tx<'_>| clusters::render(tx, &blobs, &name);
    Ok(Json(region.write(actor.0.0, work).await?.0))
}
