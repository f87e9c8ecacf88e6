//! Who is calling the API, and whether they may.

use super::{
    Region,
    store::{Tx, tables},
};
use crate::{
    api::{Code, Error, NewToken, TokenInfo, TokenRequest, TokenRole},
    model::{Digest, Id, Secret},
};
use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, Method, header},
    middleware::Next,
    response::Response,
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// How a connection came in.
#[derive(Clone, Debug)]
pub enum Caller {
    /// Through the socket, whose permissions let this user in.
    Local { user: String },
    /// `proven` is set once the connection has shown a good token.
    Remote { proven: Arc<AtomicBool> },
}

/// The caller's name in events.
#[derive(Clone)]
pub struct Actor(pub String);

/// Lets a request through if its caller has at least the role in the state.
pub async fn require(
    State((region, role)): State<(Arc<Region>, TokenRole)>,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let mut held = TokenRole::Admin;
    let actor = match caller {
        Caller::Local { user } => format!("user {user}"),
        Caller::Remote { proven } => {
            let token = bearer(&region, request.headers()).await?;
            proven.store(true, Ordering::Relaxed);
            held = token.role;
            if token.role < role {
                let message = format!(
                    "this needs the role {role}, and the token has {}",
                    token.role
                );
                return Err(Error::new(Code::Forbidden, message));
            }
            format!(
                "token {}",
                token
                    .name
                    .map_or(token.id.to_string(), |name| name.to_string())
            )
        }
    };
    if request.method() != Method::GET
        && request.uri().query().is_some_and(|query| !query.is_empty())
    {
        return Err(Error::invalid(
            "this route takes no query; put its options in the body",
        ));
    }
    request.extensions_mut().insert(Actor(actor));
    request.extensions_mut().insert(held);
    Ok(next.run(request).await)
}

async fn bearer(region: &Arc<Region>, headers: &HeaderMap) -> Result<TokenInfo, Error> {
    let refuse = |message: &str| {
        Error::new(
            Code::Unauthorized,
            format!("{message}; `rackctl token create` makes one"),
        )
    };
    let presented = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = presented.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Err(refuse("send a token, as `Authorization: Bearer TOKEN`"));
    };
    let key = token_key(token.trim());
    let (token, now) = region
        .read(move |tx| Ok((tx.get(tables::TOKENS, &key)?, tx.now)))
        .await?;
    match token {
        None => Err(refuse("the token is not known here, or was revoked")),
        Some(TokenInfo {
            expires: Some(end), ..
        }) if end <= now => Err(refuse("the token has expired")),
        Some(token) => Ok(token),
    }
}

/// A token is 128 random bits, so a plain hash is as good as a slow one.
fn token_key(token: &str) -> String {
    Digest::of(token.as_bytes()).to_string()
}

pub fn create_token(tx: &mut Tx<'_>, request: TokenRequest) -> Result<NewToken, Error> {
    let token = Secret::new(format!("rackd_{}", Id::random()));
    let info = TokenInfo {
        id: Id::random(),
        name: request.name,
        role: request.role,
        created: tx.now,
        expires: request.expires_in.map(|life| tx.now + life.0),
    };
    tx.put(tables::TOKENS, &token_key(token.expose()), &info)?;
    tx.event(
        "token.created",
        None,
        format!("token {} created, with the role {}", info.id, info.role),
    )?;
    Ok(NewToken { token, info })
}

pub fn revoke_token(tx: &mut Tx<'_>, id: Id) -> Result<TokenInfo, Error> {
    let mut tokens = tx
        .keys(tables::TOKENS)?
        .into_iter()
        .zip(tx.all(tables::TOKENS)?);
    let (key, token) = tokens.find(|(_, token)| token.id == id).ok_or_else(|| {
        Error::not_found(format!(
            "no token has the id {id}; see `rackctl token list`"
        ))
    })?;
    tx.delete(tables::TOKENS, &key)?;
    tx.event("token.revoked", None, format!("token {id} revoked"))?;
    Ok(token)
}
