//! Reads the parts of an API request, refusing in the API's one error shape.

use super::body::parse_body;
use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{HeaderValue, Uri, Version, header::CONNECTION, request::Parts},
    middleware::{self, Next},
    response::Response,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Frame;
use rackd_model::limits;
use rackd_protocol::api::{Code, Error, Paging};
use serde::{Deserialize, de::DeserializeOwned};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// JSON is wordier than the TOML or the table that it was made from.
const BODY_BYTES: usize = 2 * limits::SITE_BYTES;

/// A JSON body, whatever its `Content-Type` says.
pub struct Input<T>(pub T);
/// The same, where no body, or null, means the default.
pub struct Optional<T>(pub T);
/// The query string.
pub struct Params<T>(pub T);
/// The query string of a list: paging, and a filter.
pub struct Listing<F = Nothing>(pub Paging, pub F);
/// The one variable part of the path.
pub struct Segment<T>(pub T);

/// The query of a route that takes none.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Error> {
    let too_large = || {
        Error::new(
            Code::TooLarge,
            format!("the request is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Error::invalid(format!("the request broke off: {error}"))),
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        parse_body(&read_body(request.into_body(), BODY_BYTES).await?).map(Self)
    }
}

impl<S: Sync, T: DeserializeOwned + Default> FromRequest<S> for Optional<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let given = match &read_body(request.into_body(), BODY_BYTES).await?[..] {
            [] => None,
            body => parse_body::<Option<T>>(body)?,
        };
        Ok(Self(given.unwrap_or_default()))
    }
}

fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T, Error> {
    let uri: Uri = format!("/?{query}")
        .parse()
        .map_err(|_| Error::invalid("the query is malformed"))?;
    Query::try_from_uri(&uri)
        .map(|query| query.0)
        .map_err(|error| Error::invalid(error.body_text()))
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        parse_query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}

impl<S: Sync, F: DeserializeOwned> FromRequestParts<S> for Listing<F> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let (paging, filter): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| pair.starts_with("limit=") || pair.starts_with("cursor="));
        Ok(Self(
            parse_query(&paging.join("&"))?,
            parse_query(&filter.join("&"))?,
        ))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segment<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|error| Error::invalid(error.body_text()))
    }
}

/// Gives a router's own refusals the API's error shape.
pub fn with_error_shape(router: Router, no_route: &'static str) -> Router {
    router
        .fallback(async move || Error::not_found(no_route))
        .method_not_allowed_fallback(async || {
            Error::new(
                Code::MethodNotAllowed,
                "this route does not take that method",
            )
        })
        .layer(middleware::from_fn(close_if_unread))
}

/// hyper may hang up after an answer that left a body unread. Unless it is told,
/// a client sends its next request into that connection.
async fn close_if_unread(request: Request, next: Next) -> Response {
    if request.version() != Version::HTTP_11 || request.body().is_end_stream() {
        return next.run(request).await;
    }
    let read = Arc::new(AtomicBool::new(false));
    let noted = read.clone();
    let note = move |_: &Frame<Bytes>| noted.store(true, Ordering::Relaxed);
    let request = request.map(|body| Body::new(body.inspect_frame(note)));
    let mut response = next.run(request).await;
    if !read.load(Ordering::Relaxed) {
        (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
