//! A URL of the operator's that takes `{"action", "node", "mac"}` by POST.

use super::{
    Result, Trust,
    driver::Driver,
    http::{Answer, Call, Credentials, Http},
};
use rackd_model::{Node, Secret, Server};
use rackd_protocol::api::Power;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

pub(crate) struct Webhook<'a> {
    http: Http<'a>,
    node: &'a Node,
}

#[derive(Deserialize)]
#[serde(tag = "power", rename_all = "lowercase")]
enum Status {
    On,
    Off,
}

impl<'a> Webhook<'a> {
    pub(crate) fn new(
        server: &'a Server,
        trust: &'a Arc<Trust>,
        token: Option<&Secret>,
        node: &'a Node,
    ) -> Result<Self> {
        let credentials = token.map(|token| Credentials {
            header: format!("Bearer {}", token.expose()),
            hidden: vec![token.expose().to_owned()],
            called: "the token".to_owned(),
        });
        let http = Http::new(server, trust, credentials)?;
        Ok(Self { http, node })
    }

    async fn post(&self, action: &str) -> Result<Answer> {
        let body = json!({ "action": action, "node": self.node.name, "mac": self.node.spec.mac });
        let call = Call::json(Method::POST, &self.http.server.address.path, &body)?;
        self.http.call(call).await
    }
}

impl Driver for Webhook<'_> {
    async fn state(&self) -> Result<Power> {
        let expected = r#"{"power": "on"} or {"power": "off"}"#;
        let answer = self.post("status").await?;
        Ok(match self.http.read(&answer, expected)? {
            Status::On => Power::On,
            Status::Off => Power::Off,
        })
    }

    async fn switch(&self, to: Power) -> Result<()> {
        self.post(to.as_str()).await.map(drop)
    }

    async fn boot_from_network(&self) -> Result<()> {
        self.post("network").await.map(drop)
    }
}
