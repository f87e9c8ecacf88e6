//! Routes for serial consoles. The node's rack keeps the sessions, so any process of the
//! region can pass an exchange on, and each is checked like any other request.

use super::{Acting, Reply, Shared};
use crate::{
    Region,
    access::{Actor, Credential},
    confine, pairs,
    store::Tx,
};
use axum::{Extension, Json};
use rackd_http::{Input, Segment};
use rackd_model::{Name, Node};
use rackd_protocol::{
    api::{ConsoleExchange, ConsoleOutput, ConsoleSession, Error, OpenConsole},
    link::rack::{Answer, Question},
};
use std::sync::Arc;

/// The node, if a token with this tag may reach it, and the rack to ask.
async fn find(
    region: &Arc<Region>,
    text: String,
    tag: Option<String>,
) -> Result<(Node, Name), Error> {
    let away = region.away().await?;
    let look = move |tx: &Tx<'_>| -> Result<(Node, Name), Error> {
        let node = tx.find_node(&text)?;
        confine::check(tag.as_ref(), &node)?;
        // Reading the whole site for each key would be slow, and is seldom needed.
        let rack = match (pairs::site(tx)?, &node.rack) {
            (None, Some(own)) => Some(own.clone()),
            (Some(site), _) => pairs::choose(&site, &node, &away).cloned(),
            (None, None) => pairs::choose(&tx.site()?, &node, &away).cloned(),
        };
        let Some(rack) = rack else {
            let name = &node.name;
            let message = format!("the rack of {name} is not known; give it an ip or a rack");
            return Err(Error::conflict(message));
        };
        Ok((node, rack))
    };
    region.read(look).await
}

fn wrong_answer() -> Error {
    Error::internal("its rack answered another question")
}

pub(super) async fn open(
    region: Shared,
    Extension(Actor(actor, tag)): Acting,
    Segment(text): Segment<String>,
    Input(request): Input<OpenConsole>,
) -> Reply<ConsoleSession> {
    let (node, rack) = find(&region, text, tag).await?;
    let question = Question::OpenConsole {
        node: node.id,
        actor: actor.clone(),
        force: request.force,
    };
    let Answer::ConsoleOpened(opened) = region.presence.ask(&rack, question).await? else {
        return Err(wrong_answer());
    };
    let session = opened?;
    // The rack does nothing before the first exchange, which needs the id that this holds back.
    let enter = move |tx: &mut Tx<'_>| {
        let message = format!("{} {}", node.name, request.deed());
        Ok(tx.node_event("node.console", &node, message)?)
    };
    region.write(actor, enter).await?;
    Ok(Json(session))
}

pub(super) async fn exchange(
    region: Shared,
    Extension(Actor(actor, tag)): Acting,
    Extension(credential): Extension<Credential>,
    Segment(text): Segment<String>,
    Input(exchange): Input<ConsoleExchange>,
) -> Reply<ConsoleOutput> {
    exchange.check()?;
    let (node, rack) = find(&region, text, tag.clone()).await?;
    let question = Question::Console {
        node: node.id,
        actor,
        exchange,
    };
    let Answer::Console(output) = region.presence.ask(&rack, question).await? else {
        return Err(wrong_answer());
    };
    // The session may be at the node's own rack, which is away, and not at its peer.
    if output.next == 0 && node.rack.as_ref().is_some_and(|own| *own != rack) {
        return Err(Error::unavailable(format!(
            "the rack of {} is away",
            node.name
        )));
    }
    // The rack may have held it while the token was revoked, or the node lost its tag.
    let still_allowed = move |tx: &Tx<'_>| -> Result<(), Error> {
        credential.check(tx)?;
        if let Some(node) = tx.node(node.id)? {
            confine::check(tag.as_ref(), &node)?;
        }
        Ok(())
    };
    region.read(still_allowed).await?;
    Ok(Json(output))
}
