//! Routes that show and change nodes.

use super::{Acting, Reply, Shared};
use crate::{
    Brings, allocate, commands, declare, grants, rescue,
    store::{Rank, Tx},
};
use axum::{Extension, Json};
use rackd_http::{Input, Listing, Nothing, Params, Segment};
use rackd_model::{Node, Site};
use rackd_protocol::api::{
    Accept, Allocate, Changed, Code, Declare, Declared, Deploy, Error, NodeFilter, NodeView, Page,
    Release, Rescue, Selection, SetNodes, TokenRole, Versions,
};
use std::collections::BTreeSet;

pub(super) type Nodes = Reply<Changed<Vec<NodeView>>>;

pub(super) async fn list(
    region: Shared,
    Listing(paging, filter): Listing<NodeFilter>,
) -> Reply<Page<NodeView>> {
    let (site, images, page) = region
        .read(move |tx| Ok((tx.site()?, tx.images()?, tx.node_page(&paging, &filter)?)))
        .await?;
    Ok(Json(
        page.map(|node| NodeView::compared(&node, &site, &images)),
    ))
}

pub(super) async fn show(
    region: Shared,
    Segment(node): Segment<String>,
    _: Params<Nothing>,
) -> Reply<NodeView> {
    region
        .read(move |tx| {
            Ok(NodeView::compared(
                &tx.find_node(&node)?,
                &tx.site()?,
                &tx.images()?,
            ))
        })
        .await
        .map(Json)
}

pub(super) async fn change<T: Send + 'static>(
    region: Shared,
    actor: Acting,
    terms: (Versions, Brings),
    work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
) -> Reply<Changed<T>> {
    change_as(region, actor, Rank::Ordinary, terms, work).await
}

async fn change_as<T: Send + 'static>(
    region: Shared,
    actor: Acting,
    rank: Rank,
    (seen, brings): (Versions, Brings),
    work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
) -> Reply<Changed<T>> {
    let tag = actor.0.1;
    let work = move |tx: &mut Tx<'_>| {
        tx.confined_to = tag;
        commands::check_versions(tx, &seen).and_then(|()| work(tx))
    };
    region
        .change_as(actor.0.0, (rank, brings), work)
        .await
        .map(Json)
}

/// For a command that protects so many nodes.
async fn stop(
    region: Shared,
    actor: Acting,
    (seen, count): (Versions, usize),
    work: impl FnOnce(&mut Tx<'_>) -> Result<Vec<NodeView>, Error> + Clone + Send + 'static,
) -> Nodes {
    let work = move |tx: &mut Tx<'_>| {
        let nodes = work(tx)?;
        tx.note_stop(nodes.iter().map(|node| node.id))?;
        Ok(nodes)
    };
    change_as(
        region,
        actor,
        Rank::stopping(count),
        (seen, Brings::Nothing),
        work,
    )
    .await
}

pub(super) async fn declare(
    region: Shared,
    actor: Acting,
    Extension(role): Extension<TokenRole>,
    Input(request): Input<Declare>,
) -> Reply<Changed<Declared>> {
    if role < TokenRole::Admin && request.nodes.iter().any(|it| it.power_secret.is_some()) {
        let message =
            format!("setting power secrets needs the role admin, and the token has {role}");
        return Err(Error::new(Code::Forbidden, message));
    }
    let terms = (request.if_version.clone(), Brings::Nothing);
    change(region, actor, terms, |tx| declare::declare(tx, request)).await
}

pub(super) async fn accept(region: Shared, actor: Acting, Input(request): Input<Accept>) -> Nodes {
    let terms = (request.if_version.clone(), Brings::Nothing);
    change(region, actor, terms, |tx| commands::accept(tx, request)).await
}

pub(super) async fn set(region: Shared, actor: Acting, Input(request): Input<SetNodes>) -> Nodes {
    let (seen, count) = (request.if_version.clone(), request.nodes.len());
    let protects = request.protected == Some(true);
    let work = move |tx: &mut Tx<'_>| commands::set(tx, &request);
    match protects {
        true => stop(region, actor, (seen, count), work).await,
        false => change(region, actor, (seen, Brings::Nothing), work).await,
    }
}

pub(super) async fn delete(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Nodes {
    let terms = (request.if_version, Brings::Nothing);
    let work = move |tx: &mut Tx<'_>| commands::delete(tx, &request.nodes);
    change(region, actor, terms, work).await
}

pub(super) async fn allocate(
    region: Shared,
    actor: Acting,
    Input(request): Input<Allocate>,
) -> Nodes {
    let racks = region.racks().await?.into_iter();
    let away: BTreeSet<_> = racks.filter(|it| !it.connected).map(|it| it.name).collect();
    let work = move |tx: &mut Tx<'_>| allocate::allocate(tx, &request, &away);
    change(region, actor, (Versions::new(), Brings::Nothing), work).await
}

pub(super) async fn deploy(region: Shared, actor: Acting, Input(request): Input<Deploy>) -> Nodes {
    region.hold_templates().await?;
    let blobs = region.blobs.clone();
    let terms = (request.if_version.clone(), Brings::Files);
    let work = move |tx: &mut Tx<'_>| commands::deploy(tx, &blobs, &request);
    change(region, actor, terms, work).await
}

pub(super) async fn reject(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Nodes {
    let terms = (request.if_version, Brings::Nothing);
    let work = move |tx: &mut Tx<'_>| {
        commands::each(tx, &request.nodes, "rejected", false, |_, _, node| {
            Ok(node.reject()?)
        })
    };
    change(region, actor, terms, work).await
}

pub(super) async fn abort(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Nodes {
    let terms = (request.if_version, Brings::Nothing);
    let rank = Rank::stopping(request.nodes.len());
    let work = move |tx: &mut Tx<'_>| {
        let named = commands::select(tx, &request.nodes)?;
        // It is noted even if refused: a node may look finished only because a
        // redeployment has been undone for this abort, and is about to start again.
        tx.note_stop(named.iter().map(|node| node.id))?;
        if let Some(refusal) = named.into_iter().find_map(|mut node| node.abort().err()) {
            return Ok(Err(refusal));
        }
        let abort = |_: &Tx<'_>, _: &Site, node: &mut Node| Ok(node.abort()?);
        commands::each(tx, &request.nodes, "aborted", false, abort).map(Ok)
    };
    let Json(done) = change_as(region, actor, rank, terms, work).await?;
    Ok(Json(Changed {
        result: done.result?,
        racks_away: done.racks_away,
        racks_full: done.racks_full,
    }))
}

pub(super) async fn adopt(
    region: Shared,
    actor: Acting,
    Input(request): Input<Selection>,
) -> Nodes {
    let terms = (request.if_version, request.nodes.len());
    let work = move |tx: &mut Tx<'_>| {
        commands::each(tx, &request.nodes, "adopted", false, |tx, site, node| {
            node.adopt_again()?;
            commands::adopt(tx, site, node)
        })
    };
    stop(region, actor, terms, work).await
}

pub(super) async fn release(
    region: Shared,
    actor: Acting,
    Input(request): Input<Release>,
) -> Nodes {
    let terms = (request.if_version.clone(), Brings::Nothing);
    change(region, actor, terms, move |tx| {
        grants::release(tx, &request)
    })
    .await
}

pub(super) async fn rescue(region: Shared, actor: Acting, Input(request): Input<Rescue>) -> Nodes {
    let blobs = region.blobs.clone();
    let terms = (request.if_version.clone(), Brings::Files);
    let work = move |tx: &mut Tx<'_>| rescue::rescue(tx, &blobs, &request);
    change(region, actor, terms, work).await
}
