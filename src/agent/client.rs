//! One request to the rack, on a connection of its own, so that a rack that
//! restarts or an address that changes leaves nothing stale behind.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use derive_more::Display;
use rackd_fetch::{plain, read_body, root_cause};
use rackd_protocol::link::agent::POLL_HOLD;
use reqwest::{StatusCode, header};
use serde::{Serialize, de::DeserializeOwned};
use std::{net::SocketAddrV4, time::Duration};

/// Long enough for a few lost SYNs.
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// A held poll, and time for a busy rack to answer it.
const ANSWER_WAIT: Duration = POLL_HOLD.saturating_add(Duration::from_secs(20));
/// Orders are a few hundred bytes, and a job as much for each disk.
const ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The rack understood, and said no.
    Refused(String),
    /// The rack is away, busy or beyond understanding.
    Unavailable(String),
}

#[derive(Display)]
#[display("{}", rackd_model::base_url(*_0))]
pub struct Rack(SocketAddrV4);

impl Rack {
    pub fn new(address: SocketAddrV4) -> Self {
        Self(address)
    }

    /// Turns to the rack at `address`, and returns the one that it was at.
    pub(crate) fn turn_to(&mut self, address: SocketAddrV4) -> SocketAddrV4 {
        std::mem::replace(&mut self.0, address)
    }

    pub async fn post<A: DeserializeOwned>(
        &self,
        path: &str,
        message: &impl Serialize,
    ) -> Result<A, Failure> {
        serde_json::from_slice(&self.send(path, message).await?).map_err(|error| {
            let fix = "rebuild the enlist image";
            Failure::Unavailable(format!("cannot read the rack's answer ({error}): {fix}"))
        })
    }

    pub async fn send(&self, path: &str, message: &impl Serialize) -> Result<Bytes, Failure> {
        let (status, body) = self
            .exchange(path, message)
            .await
            .map_err(|error| Failure::Unavailable(format!("no answer from {self}: {error:#}")))?;
        if status.is_success() {
            return Ok(body);
        }
        let reason = match String::from_utf8_lossy(&body).trim() {
            "" => status.to_string(),
            reason => reason.to_owned(),
        };
        Err(if status.is_client_error() {
            Failure::Refused(format!("the rack refuses: {reason}"))
        } else {
            Failure::Unavailable(format!("the rack is not ready: {reason}"))
        })
    }

    async fn exchange(&self, path: &str, message: &impl Serialize) -> Result<(StatusCode, Bytes)> {
        let client = plain().connect_timeout(CONNECT_WAIT).timeout(ANSWER_WAIT);
        let request = (client.build()?.post(format!("{self}{path}")))
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(message)?);
        let answer = request
            .send()
            .await
            .map_err(|error| match error.is_timeout() {
                true if error.is_connect() => anyhow!("cannot connect"),
                true => anyhow!("it stayed silent"),
                false => root_cause(&error).into(),
            })?;
        Ok((answer.status(), read_body(answer, ANSWER_BYTES).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_protocol::link::agent::{Order, Orders};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    async fn answered_with(status: &str, body: &str) -> Result<Orders, Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rack = Rack(listener.local_addr().unwrap().to_string().parse().unwrap());
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            while stream.read_u8().await.unwrap() != b']' {}
            let length = body.len();
            let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{body}");
            // The agent hangs up on an answer that is too long.
            let _ = stream.write_all(answer.as_bytes()).await;
            stream
        };
        tokio::join!(rack.post("/", &[1]), serve).0
    }

    #[tokio::test]
    async fn an_order_from_a_newer_rack_is_read_as_unknown() {
        let orders = r#"{"rack":"dc0","message":"","order":{"do":"dance","steps":3}}"#;
        let orders = answered_with("200 OK", orders).await.unwrap();
        assert_eq!(orders.order, Order::Unknown);
    }

    #[tokio::test]
    async fn a_refusal_differs_from_an_outage() {
        assert_eq!(
            answered_with("409 Conflict", "it is two nodes\n").await,
            Err(Failure::Refused("the rack refuses: it is two nodes".into()))
        );
        let endless = " ".repeat(ANSWER_BYTES + 1);
        for (status, body) in [("503 Busy", ""), ("200 OK", "<p>"), ("400 Bad", &endless)] {
            let answer = answered_with(status, body).await;
            assert!(matches!(answer, Err(Failure::Unavailable(_))), "{status}");
        }
    }
}
