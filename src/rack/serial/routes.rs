//! A serial console at the rack's own socket.

use super::Consoles;
use crate::{Operator, commands::find};
use axum::{Extension, Json, extract::State};
use rackd_http::{Input, Segment};
use rackd_model::{FactKind, PowerChange};
use rackd_protocol::api::{ConsoleExchange, ConsoleOutput, ConsoleSession, Error, OpenConsole};
use std::sync::Arc;

type Shared = State<Arc<Consoles>>;

fn actor(consoles: &Consoles, Operator(user): &Operator) -> String {
    format!("user {user} at rack {}", consoles.ledger.rack)
}

pub(crate) async fn open(
    State(consoles): Shared,
    Extension(operator): Extension<Operator>,
    Segment(text): Segment<String>,
    Input(request): Input<OpenConsole>,
) -> Result<Json<ConsoleSession>, Error> {
    let node = find(&consoles.ledger.view(), &text)?.id;
    let actor = actor(&consoles, &operator);
    let session = consoles.open(node, actor.clone(), request.force)?;
    // The session is of no use without its id, which is given once the audit log is sure of it.
    let what = FactKind::Power {
        change: PowerChange::Console,
        detail: request.deed().to_owned(),
        actor: Some(actor),
    };
    let receipt = consoles.ledger.happened(node, what)?;
    receipt.durable().await?;
    Ok(Json(session))
}

pub(crate) async fn exchange(
    State(consoles): Shared,
    Extension(operator): Extension<Operator>,
    Segment(text): Segment<String>,
    Input(sent): Input<ConsoleExchange>,
) -> Result<Json<ConsoleOutput>, Error> {
    sent.check()?;
    let node = find(&consoles.ledger.view(), &text)?.id;
    let actor = actor(&consoles, &operator);
    Ok(Json(consoles.exchange(node, &actor, &sent).await))
}
