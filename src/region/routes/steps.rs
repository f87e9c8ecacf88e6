//! Routes for steps, and for what nodes have printed.

use super::{
    Acting, Reply, Shared,
    nodes::{Nodes, change},
};
use crate::{Brings, steps};
use axum::Json;
use futures_util::future::join_all;
use rackd_http::{Input, Listing, Segment};
use rackd_protocol::{
    api::{Error, Inspect, LogFilter, LogLine, Overrule, Page},
    link::rack::{Answer, Question},
};

pub(super) async fn inspect(
    region: Shared,
    actor: Acting,
    Input(request): Input<Inspect>,
) -> Nodes {
    let terms = (request.if_version.clone(), Brings::Files);
    change(region, actor, terms, move |tx| steps::inspect(tx, &request)).await
}

pub(super) async fn overrule(
    region: Shared,
    actor: Acting,
    Input(request): Input<Overrule>,
) -> Nodes {
    let terms = (request.if_version.clone(), Brings::Nothing);
    change(region, actor, terms, move |tx| {
        steps::overrule(tx, &request)
    })
    .await
}

/// Of two racks on a subnet, either may have served the node.
pub(super) async fn logs(
    region: Shared,
    actor: Acting,
    Segment(text): Segment<String>,
    Listing(paging, filter): Listing<LogFilter>,
) -> Reply<Page<LogLine>> {
    let (limit, tag) = (paging.after_id().and(Ok(paging.limit()?))?, actor.0.1);
    let find = move |tx: &crate::store::Tx<'_>| {
        let (node, site) = (tx.find_node(&text)?, tx.site()?);
        crate::confine::check(tag.as_ref(), &node)?;
        let racks = node.rack.iter().chain(site.peer_of(&node));
        Ok((node.id, Vec::from_iter(racks.cloned())))
    };
    let (node, racks) = region.read(find).await?;
    let question = Question::Logs {
        node,
        paging,
        filter,
    };
    let asked = racks
        .iter()
        .map(|rack| region.presence.ask(rack, question.clone()));
    let (mut lines, mut more, mut failures) = (Vec::new(), false, Vec::new());
    for answer in join_all(asked).await {
        match answer {
            Ok(Answer::Logs(page)) => {
                more |= page.next.is_some();
                lines.extend(page.items);
            }
            other => failures.push(
                other
                    .err()
                    .unwrap_or_else(|| Error::internal("the rack sent no logs")),
            ),
        }
    }
    if failures.len() == racks.len()
        && let Some(failure) = failures.pop()
    {
        return Err(failure);
    }
    lines.sort_by_key(|line| line.id);
    let mut page = Page::first(lines, limit, |line| line.id.to_string());
    page.next = page.next.or(page
        .items
        .last()
        .filter(|_| more)
        .map(|it| it.id.to_string()));
    Ok(Json(page))
}
