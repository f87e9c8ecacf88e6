//! Turns a request into a WebSocket's connection.

use super::{Call, Http};
use crate::{Error, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rackd_model::Id;
use reqwest::{
    Method, StatusCode, Upgraded,
    header::{self, HeaderMap, HeaderValue},
};

impl Http<'_> {
    /// The path holds a ticket, so no error quotes it.
    pub(crate) async fn upgrade(&self, path: &str) -> Result<Upgraded> {
        let headers = HeaderMap::from_iter(
            [
                (header::CONNECTION, "Upgrade"),
                (header::UPGRADE, "websocket"),
                (header::SEC_WEBSOCKET_VERSION, "13"),
                (header::SEC_WEBSOCKET_PROTOCOL, "binary"),
            ]
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        let key = BASE64_STANDARD.encode(Id::random().0);
        let request = self.request(Call::bare(Method::GET, path))?;
        let request = (request.headers(headers)).header(header::SEC_WEBSOCKET_KEY, key);
        let response = request.send().await.map_err(|it| self.explain(&it))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (address, status) = (&self.server.address, response.status());
            return Err(Error::refused(format!(
                "{address} answered the request for a console's WebSocket with {status}"
            )));
        }
        response.upgrade().await.map_err(|it| self.explain(&it))
    }
}
