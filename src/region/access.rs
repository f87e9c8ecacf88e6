//! Who is calling the API, and whether they may.

use super::{
    Region,
    store::{Tx, tables},
};
use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, Method, header},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http_body_util::BodyExt;
use rackd_model::{Digest, Id, Secret, Time, check};
use rackd_protocol::api::{Code, Error, NewToken, TokenInfo, TokenRequest, TokenRole};
use std::sync::Arc;
use tokio::sync::{Semaphore, SetOnce};

/// How a connection came in.
#[derive(Clone, Debug)]
pub enum Caller {
    /// Through the socket, whose permissions let this user in.
    Local { user: String },
    /// `proven` is set once the connection has shown a good token.
    Remote { proven: Arc<SetOnce<()>> },
}

/// The caller's name in events, and the tag that its token is confined to.
#[derive(Clone)]
pub(crate) struct Actor(pub String, pub Option<String>);

/// How the text of a token with a tag begins.
const CONFINED: &str = "rackd_tag_";

/// What a request was let in on, for one that may outlast its token: the token's
/// key, or nothing on the socket.
#[derive(Clone)]
pub(crate) struct Credential(Option<String>);

impl Credential {
    pub(crate) fn check(&self, tx: &Tx<'_>) -> Result<(), Error> {
        self.0.iter().try_for_each(|key| valid(tx, key).map(drop))
    }

    /// Checks it too.
    pub(crate) fn expires(&self, tx: &Tx<'_>) -> Result<Option<Time>, Error> {
        (self.0.as_ref()).map_or(Ok(None), |key| Ok(valid(tx, key)?.expires))
    }
}

/// Connections that have shown no good token take turns at the database, so
/// that guessing cannot keep racks and operators waiting for it.
static GUESSES: Semaphore = Semaphore::const_new(2);

impl Region {
    /// Reads for somebody who has shown no good token yet.
    pub(super) async fn read_for_unknown<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce(&Tx<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = GUESSES.acquire().await;
        self.read(move |tx| {
            // Held here, since the work goes on if the caller hangs up.
            let _turn = turn;
            look(tx)
        })
        .await
    }
}

/// Lets a request through if its caller has at least the role in the state. A token
/// with a tag counts as a viewer's, unless the state says that the route checks tags.
pub(crate) async fn require(
    State((region, role, checks_tag)): State<(Arc<Region>, TokenRole, bool)>,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (mut held, mut tag) = (TokenRole::Admin, None);
    let (actor, credential) = match caller {
        Caller::Local { user } => (format!("user {user}"), Credential(None)),
        Caller::Remote { proven } => {
            let key = bearer(request.headers())?;
            let credential = Credential(Some(key.clone()));
            let look = move |tx: &Tx<'_>| valid(tx, &key);
            let token = match proven.initialized() {
                true => region.read(look).await?,
                false => region.read_for_unknown(look).await?,
            };
            proven.set(()).ok();
            held = token.role;
            if token.role < role {
                let message = format!("this needs the role {role}, and the token has {held}");
                return Err(Error::new(Code::Forbidden, message));
            }
            tag = token.tag;
            if let Some(tag) = &tag
                && role > TokenRole::Viewer
                && !checks_tag
            {
                return Err(super::confine::refusal(tag, "do this"));
            }
            request = request.map(|body| checked_at_end(body, region, credential.clone()));
            let name = token
                .name
                .map_or(token.id.to_string(), |name| name.to_string());
            (format!("token {name}"), credential)
        }
    };
    if request.method() != Method::GET
        && request.uri().query().is_some_and(|query| !query.is_empty())
    {
        return Err(Error::invalid(
            "this route takes no query; put its options in the body",
        ));
    }
    request.extensions_mut().insert(Actor(actor, tag));
    request.extensions_mut().insert(held);
    request.extensions_mut().insert(credential);
    Ok(next.run(request).await)
}

impl Region {
    /// Guards routes that are the daemon's own.
    pub fn for_viewers(self: &Arc<Self>, routes: Router) -> Router {
        let state = (self.clone(), TokenRole::Viewer, false);
        routes.route_layer(from_fn_with_state(state, require))
    }
}

/// A caller could otherwise hold back a body until its token has been revoked.
fn checked_at_end(body: Body, region: Arc<Region>, credential: Credential) -> Body {
    Body::new(body.with_trailers(async move {
        let checked = region.read(move |tx| credential.check(tx)).await;
        Some(Err(axum::Error::new(checked.err()?.message)))
    }))
}

fn unauthorized(message: &str) -> Error {
    let message = format!("{message}; `rackctl token create` makes one");
    Error::new(Code::Unauthorized, message)
}

/// The key of the token that a request carries.
fn bearer(headers: &HeaderMap) -> Result<String, Error> {
    headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token_key(token.trim()))
        .ok_or_else(|| unauthorized("send a token, as `Authorization: Bearer TOKEN`"))
}

fn valid(tx: &Tx<'_>, key: &str) -> Result<TokenInfo, Error> {
    match tx.get(tables::TOKENS, key)? {
        None => Err(unauthorized("the token is not known here, or was revoked")),
        Some(TokenInfo {
            expires: Some(end), ..
        }) if end <= tx.now => Err(unauthorized("the token has expired")),
        Some(token) => Ok(token),
    }
}

/// Two tokens may share a name, so events give both.
fn described(token: &TokenInfo) -> String {
    match &token.name {
        Some(name) => format!("token {} ({name})", token.id),
        None => format!("token {}", token.id),
    }
}

/// A token is 128 random bits, so a plain hash is as good as a slow one.
fn token_key(token: &str) -> String {
    // An older process on the same database would overlook the tag, so it must not find
    // the token. No header can bring it a line break.
    let mark = if token.starts_with(CONFINED) {
        "\n"
    } else {
        ""
    };
    Digest::of(format!("{mark}{token}").as_bytes()).to_string()
}

pub(crate) fn create_token(tx: &mut Tx<'_>, request: TokenRequest) -> Result<NewToken, Error> {
    let start = match &request.tag {
        None => "rackd_",
        Some(_) if request.role != TokenRole::Operator => {
            return Err(Error::invalid(
                "a tag limits which nodes a token changes, so it needs the role operator",
            ));
        }
        Some(tag) => (check::tag(tag).map(|()| CONFINED)).map_err(Error::invalid)?,
    };
    let token = Secret::new(format!("{start}{}", Id::random()));
    let info = TokenInfo {
        id: Id::random(),
        name: request.name,
        role: request.role,
        created: tx.now,
        expires: request.expires_in.map(|life| tx.now + life.0),
        tag: request.tag,
    };
    tx.put(tables::TOKENS, &token_key(token.expose()), &info)?;
    let mut message = format!("{} created, with the role {}", described(&info), info.role);
    message.extend((info.tag.iter()).map(|tag| format!(", for the nodes with the tag {tag}")));
    tx.event("token.created", None, message)?;
    Ok(NewToken { token, info })
}

pub(crate) fn revoke_token(tx: &mut Tx<'_>, id: Id) -> Result<TokenInfo, Error> {
    let mut tokens = tx.entries(tables::TOKENS)?.into_iter();
    let missing = format!("no token has the id {id}; see `rackctl token list`");
    let found = tokens.find(|(_, token)| token.id == id);
    let (key, token) = found.ok_or(Error::not_found(missing))?;
    tx.delete(tables::TOKENS, &key)?;
    super::revoked::note(tx, key)?;
    let message = format!("{} revoked", described(&token));
    tx.event("token.revoked", None, message)?;
    Ok(token)
}
