//! The rack's TLS key, and what a connection and its headers show of an agent.

use super::{Denial, request::Refusal};
use crate::ledger::Ledger;
use axum::http::{HeaderMap, StatusCode};
use rackd_model::{Digest, Id};
use rackd_protocol::link::{
    agent::{PROOF_HEADER, UPTIME_HEADER},
    agent_tls::Key,
};
use rackd_tpm::{Challenge, Examiner, Recipient};
use ring::hmac;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio_rustls::TlsAcceptor;

/// The seed is kept, since waiting agents have pinned the key.
const RECORD: &str = "agent-tls";

#[derive(Clone, Copy, Debug)]
pub(super) struct Agent {
    /// Its TLS key, which it keeps for one boot.
    pub key: Digest,
    /// The TPM that it has proved.
    pub tpm: Option<Digest>,
    /// Its machine's, by its own word.
    pub uptime: Duration,
}

pub(crate) struct Keys {
    pub tls_key: Digest,
    pub(super) acceptor: TlsAcceptor,
    examiner: Examiner,
    /// Each boot's key for its OS's output follows from it.
    logs: hmac::Key,
    started: Instant,
}

impl Keys {
    pub(crate) async fn open(ledger: &Arc<Ledger>) -> anyhow::Result<Self> {
        let kept = ledger.sealed(RECORD).await?;
        let seed = kept.unwrap_or_else(|| Digest(rand::random()));
        if kept.is_none() {
            ledger.seal(RECORD, seed).await?;
        }
        let key = Key::from_seed(seed);
        Ok(Self {
            tls_key: key.digest(),
            acceptor: Arc::new(key.server()).into(),
            examiner: Examiner::default(),
            logs: hmac::Key::new(hmac::HMAC_SHA256, &seed.0),
            started: Instant::now(),
        })
    }

    pub(super) fn for_logs(&self, boot: Id) -> Digest {
        Digest::of(hmac::sign(&self.logs, &boot.0).as_ref())
    }

    pub(super) fn challenge(&self, agent: Agent, to: &Recipient) -> Result<Challenge, Denial> {
        (self
            .examiner
            .challenge(agent.key, to, self.started.elapsed()))
        .map_err(Denial::forbidden)
    }

    /// `key` is the one that the client has shown in its handshake.
    pub(super) fn agent(&self, key: Digest, headers: &HeaderMap) -> Result<Agent, Refusal> {
        let header = |name| Some(headers.get(name)?.to_str().unwrap_or_default());
        let check = |proof| {
            let message = "the TPM's proof is too old, or is not for this TLS key";
            (self.examiner.check(key, proof, self.started.elapsed()))
                .ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, message.to_owned()))
        };
        let uptime = header(UPTIME_HEADER).and_then(|it| it.parse().ok());
        Ok(Agent {
            key,
            tpm: header(PROOF_HEADER).map(check).transpose()?,
            uptime: uptime.map_or(Duration::MAX, Duration::from_millis),
        })
    }
}
