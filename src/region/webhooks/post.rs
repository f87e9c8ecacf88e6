//! One attempt to deliver one message.

use super::{
    Setting,
    message::{Keys, Message},
};
use axum::http::{StatusCode, header};
use rackd_http::{web_client, web_client_trusting};
use rackd_metrics::labelled;
use rackd_model::{Span, Time, WebAddress, printable};
use std::{
    io::{self, Read},
    time::Duration,
};

/// For all of an attempt, from looking up the name to the end of the answer.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Of an answer's head, and again of its body, which is thrown away.
const ANSWER_BYTES: usize = 16 << 10;

pub struct Receiver {
    url: String,
    keys: Keys,
    client: ureq::Agent,
}

pub enum Attempt {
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
    /// It blocks.
    pub fn new(Setting { hook, secret, .. }: &Setting) -> Result<Self, String> {
        let keys = Keys::of(&hook.secret.secret, secret.as_ref().map(|it| &it.1));
        let keys = keys.map_err(|error| error.to_string())?;
        let address = hook.url.parse::<WebAddress>();
        let address = address.map_err(|invalid| invalid.to_string())?;
        let client = match &hook.ca {
            Some(file) => web_client_trusting(&file.certificates().unwrap_or_default()),
            None => web_client(),
        };
        let client = client
            .max_redirects(0)
            .http_status_as_error(false)
            .max_response_header_size(ANSWER_BYTES)
            .timeout_global(Some(TIMEOUT));
        Ok(Self {
            url: format!("{address}{}", address.path),
            keys,
            client: client.build().into(),
        })
    }

    /// It blocks. Of the answer, only the status is ever shown, so that a
    /// webhook is no way to read what the region can reach.
    pub fn post(&self, message: &Message) -> Attempt {
        // A kept connection may have been closed, which would pass for a failure.
        let mut request = (self.client.post(&self.url))
            .header(header::CONNECTION, "close")
            .content_type("application/json");
        for (name, value) in self.keys.sign(message, Time::now()) {
            request = request.header(name, value);
        }
        let (head, body) = match request.send(&message.body) {
            Ok(answer) => answer.into_parts(),
            Err(error) => {
                return Attempt::Failed {
                    error: describe(&error),
                    asked: Duration::ZERO,
                };
            }
        };
        // The status stands, whatever becomes of the rest.
        let mut body = body.into_reader().take(ANSWER_BYTES as u64);
        drop(io::copy(&mut body, &mut io::sink()));
        let mut error = format!("the receiver answered {}", head.status.as_u16());
        match head.status {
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
        let asked = head.headers.get(header::RETRY_AFTER);
        let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        Attempt::Failed {
            error,
            asked: Duration::from_secs(seconds.unwrap_or(0)),
        }
    }
}

fn describe(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => {
            format!("the receiver did not answer within {}", Span(TIMEOUT))
        }
        ureq::Error::Protocol(_) => "the receiver did not answer in HTTP".to_owned(),
        ureq::Error::Io(error) => unreachable(error),
        other => unreachable(other),
    }
}

fn unreachable(cause: &dyn std::error::Error) -> String {
    let cause = printable(&cause.to_string(), 300);
    format!("cannot reach the receiver: {cause}")
}
