//! Keeps other sites' pages from using the region, and its answers from being
//! taken for anything but what they are.
//!
//! The first defence against forged requests is that there is no cookie: the
//! page adds its token to each request itself. This is the second.

use axum::{
    extract::Request,
    http::{HeaderValue, Method},
    middleware::Next,
    response::{IntoResponse, Response},
};
use rackd_protocol::api::{Code, Error};

/// With no Trusted Types policy allowed, no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn guard(request: Request, next: Next) -> Response {
    let mut response = match is_foreign(&request) {
        true => {
            let message = "a page of another site made this request; only the console may";
            Error::new(Code::Forbidden, message).into_response()
        }
        false => next.run(request).await,
    };
    for (name, value) in HEADERS {
        let entry = response.headers_mut().entry(name);
        entry.or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A browser says where a request comes from, and no page can change that.
/// Other clients say nothing. A link to the console is let through.
fn is_foreign(request: &Request) -> bool {
    let said = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_link = request.method() == Method::GET
        && request.uri().path() == "/"
        && said("sec-fetch-dest") == Some(b"document");
    !is_link
        && !matches!(
            said("sec-fetch-site"),
            None | Some(b"same-origin" | b"none")
        )
}
