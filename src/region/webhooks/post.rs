//! One attempt to deliver one message.

use super::{
    Setting,
    message::{Keys, Message},
};
use anyhow::Result;
use axum::http::{StatusCode, header};
use rackd_fetch::{find_cause, read_body, root_cause, web};
use rackd_metrics::labelled;
use rackd_model::{Span, Time, WebAddress, printable};
use std::time::Duration;

/// For all of an attempt, from looking up the name to the end of the answer.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Of an answer's body, which is thrown away.
const ANSWER_BYTES: usize = 16 << 10;

pub(super) struct Receiver {
    url: String,
    keys: Keys,
    client: reqwest::Client,
}

pub(crate) enum Attempt {
    Delivered,
    Failed {
        error: String,
        /// The least pause that the receiver asked for.
        asked: Duration,
    },
    /// The receiver objects to this message, or else to all of them.
    Rejected(String),
    /// Trying again is of no use, for this reason.
    Stopped(String),
}

labelled!(Attempt {
    Self::Delivered => "delivered",
    Self::Failed { .. } | Self::Rejected(_) | Self::Stopped(_) => "failed",
});

impl Receiver {
    /// It blocks. The error is for the operator.
    pub(super) fn new(Setting { hook, secret, .. }: &Setting) -> Result<Self> {
        let keys = Keys::of(&hook.secret.secret, secret.as_ref().map(|it| &it.1))?;
        let address: WebAddress = hook.url.parse()?;
        let roots = (hook.ca.as_ref()).map(|file| file.certificates().unwrap_or_default());
        Ok(Self {
            url: format!("{address}{}", address.path),
            keys,
            client: web(roots).timeout(TIMEOUT).build()?,
        })
    }

    /// Of the answer, only the status is ever shown, so that a
    /// webhook is no way to read what the region can reach.
    pub(super) async fn post(&self, message: &Message) -> Attempt {
        let mut request = (self.client.post(&self.url))
            .header(header::CONNECTION, "close")
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in self.keys.sign(message, Time::now()) {
            request = request.header(name, value);
        }
        let answer = match request.body(message.body.clone()).send().await {
            Ok(answer) => answer,
            Err(error) => {
                return Attempt::Failed {
                    error: describe(&error),
                    asked: Duration::ZERO,
                };
            }
        };
        let (status, asked) = (answer.status(), answer.headers().get(header::RETRY_AFTER));
        let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        // The status stands, whatever becomes of the rest.
        drop(read_body(answer, ANSWER_BYTES).await);
        let mut error = format!("the receiver answered {}", status.as_u16());
        match status {
            status if status.is_success() => return Attempt::Delivered,
            StatusCode::GONE => {
                let fix = "change its table or set its secret again to go on, or prune it";
                return Attempt::Stopped(format!("{error}, so it wants no more; {fix}"));
            }
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNSUPPORTED_MEDIA_TYPE
            | StatusCode::UNPROCESSABLE_ENTITY => return Attempt::Rejected(error),
            status if status.is_redirection() => {
                error += ", and no redirect is followed; put the final address in url";
            }
            _ => {}
        }
        Attempt::Failed {
            error,
            asked: Duration::from_secs(seconds.unwrap_or(0)),
        }
    }
}

fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        format!("the receiver did not answer within {}", Span(TIMEOUT))
    } else if find_cause(error).is_some_and(hyper::Error::is_parse) {
        "the receiver did not answer in HTTP".to_owned()
    } else {
        let cause = printable(&root_cause(error).to_string(), 300);
        format!("cannot reach the receiver: {cause}")
    }
}
