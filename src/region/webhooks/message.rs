//! What a receiver is sent, and its signature, as Standard Webhooks 1.0.0 has them.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT},
};
use rackd_model::{Digest, Name, Secret, Time, Webhook};
use rackd_protocol::api::Event;
use ring::hmac;
use serde_json::{Value, json};
use std::ops::RangeInclusive;

const KEY_BYTES: RangeInclusive<usize> = 24..=64;
/// A new one and an old one, while the receiver changes over.
const KEYS: usize = 2;

pub(super) struct Message {
    pub id: String,
    pub body: String,
}

impl Message {
    pub(super) fn of(event: &Event) -> Self {
        Self::new(&event.kind, event, json!(event))
    }

    /// The events after `done` and before `next` were trimmed.
    pub(crate) fn of_loss(done: u64, next: &Event) -> Self {
        let data = json!({ "first": done + 1, "last": next.id - 1 });
        Self::new("webhook.lost", next, data)
    }

    /// A region that has gone back in time gives events' numbers out again, so
    /// the id is a digest of what happened. An upgrade must not change it.
    fn new(kind: &str, event: &Event, data: Value) -> Self {
        let mark = format!("{kind} {} {} {}", event.id, event.time.0, event.message);
        Self {
            id: format!("msg_{:.32}", Digest::of(mark.as_bytes())),
            body: json!({ "type": kind, "timestamp": event.time, "data": data }).to_string(),
        }
    }
}

pub(super) struct Keys(Vec<hmac::Key>);

/// It never quotes the value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("secret {} is not set; {}", .0, fix(.0))]
    NotSet(Name),
    #[error(
        "secret {} must be one or two keys, each {} and {} to {} bytes in base64; {}",
        .0, Webhook::KEY_PREFIX, KEY_BYTES.start(), KEY_BYTES.end(), fix(.0)
    )]
    Malformed(Name),
}

fn fix(name: &Name) -> String {
    let prefix = Webhook::KEY_PREFIX;
    format!(
        "run `echo {prefix}$(openssl rand -base64 32) | tee {name}.key | \
         rackctl secret set {name}`, and give that file to the receiver"
    )
}

impl Keys {
    pub(super) fn of(name: &Name, value: Option<&Secret>) -> Result<Self, KeyError> {
        let value = value.ok_or_else(|| KeyError::NotSet(name.clone()))?;
        let key = |word: &str| {
            let bytes = STANDARD_PAD_INDIFFERENT.decode(word.strip_prefix(Webhook::KEY_PREFIX)?);
            let bytes = bytes.ok().filter(|it| KEY_BYTES.contains(&it.len()))?;
            Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let words = value.expose().split_whitespace().take(KEYS + 1);
        match words.map(key).collect::<Option<Vec<_>>>() {
            Some(keys) if (1..=KEYS).contains(&keys.len()) => Ok(Self(keys)),
            _ => Err(KeyError::Malformed(name.clone())),
        }
    }

    /// The headers of one attempt.
    pub(crate) fn sign(&self, message: &Message, now: Time) -> [(&'static str, String); 3] {
        let seconds = now.0 / 1000;
        let signed = format!("{}.{seconds}.{}", message.id, message.body);
        let sign = |key| format!("v1,{}", STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        let signatures: Vec<String> = self.0.iter().map(sign).collect();
        [
            ("webhook-id", message.id.clone()),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", signatures.join(" ")),
        ]
    }
}
