//! What any request to a BMC may meet: redirects, ETags, tasks and passing errors.

use super::{ROOT, Redfish};
use crate::{
    Error, Result,
    http::{Answer, Call},
};
use reqwest::{Method, StatusCode, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Some BMCs redirect to add or drop a last slash.
const REDIRECTS: usize = 3;
/// A task may wait for the next boot. After this, reading the result back decides.
const TASK: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
/// The most of a `Retry-After` that is honoured.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Errors that pass by themselves, whatever their status.
const PASSING: [&str; 5] = [
    // iLO, after a change of power and during the self-test.
    "InvalidOperationForSystemState",
    "UnableToModifyDuringSystemPOST",
    // iDRAC, after an earlier request.
    "SYS518",
    "ResourceNotReady",
    "ServiceTemporarilyUnavailable",
];
/// Basic authentication takes a session too, and its lack can look like a wrong password.
const NO_SESSION: [&str; 2] = ["SessionLimitExceeded", "RAC0218"];

#[derive(Default, Deserialize)]
struct Tagged {
    #[serde(rename = "@odata.etag")]
    etag: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Task {
    #[serde(rename = "@odata.id")]
    id: Option<String>,
    task_state: Option<String>,
    task_status: Option<String>,
    messages: Option<Vec<Message>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    message: Option<String>,
    message_id: Option<String>,
}

fn retry_after(answer: &Answer) -> Duration {
    let seconds = answer.header(header::RETRY_AFTER);
    let seconds = seconds.and_then(|it| it.trim().parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_PAUSE)
}

impl Redfish<'_> {
    /// The path of a link found at `base`. It must not lead the password to another server.
    pub(super) fn path(&self, base: &str, link: &str) -> Result<String> {
        let here = Url::parse(&format!("{}{base}", self.http.server.address)).ok();
        let there = here.and_then(|here| {
            let there = here.join(link).ok()?;
            (there.origin() == here.origin()).then_some(there)
        });
        let there = there.ok_or_else(|| {
            self.refusal(&format!(
                "points to {}, which rackd does not follow; correct the address",
                self.http.quote(link)
            ))
        })?;
        Ok(match there.query() {
            Some(query) => format!("{}?{query}", there.path()),
            None => there.path().to_owned(),
        })
    }

    /// The answer after any redirects, whatever its status.
    pub(super) async fn send(
        &self,
        mut method: Method,
        link: &str,
        mut body: Option<&Value>,
        mut if_match: Option<&str>,
    ) -> Result<Answer> {
        let mut path = self.path(ROOT, link)?;
        for _ in 0..=REDIRECTS {
            let call = match body {
                Some(body) => Call::json(method.clone(), &path, body)?,
                None => Call::bare(method.clone(), &path),
            };
            let answer = self.http.send(Call { if_match, ..call }).await?;
            match answer.header(header::LOCATION) {
                Some(next) if answer.status.is_redirection() => path = self.path(&path, next)?,
                _ => return Ok(answer),
            }
            // This one says that the change is made.
            if answer.status == StatusCode::SEE_OTHER {
                (method, body, if_match) = (Method::GET, None, None);
            }
        }
        Err(self.refusal("redirects without end"))
    }

    fn accept(&self, answer: Answer) -> Result<Answer> {
        let (status, pause) = (answer.status.as_u16(), retry_after(&answer));
        let says = |words: &[&str]| status >= 400 && words.iter().any(|it| answer.mentions(it));
        if says(&NO_SESSION) {
            let what = "has no session left; log out of its web pages, or restart it";
            return Err(self.refusal(what).busy(pause));
        }
        let passes = says(&PASSING)
            || matches!(status, 429 | 503)
            || (matches!(status, 500 | 502 | 504) && answer.is_to_get());
        // Each change follows a GET with the same login.
        let logged_in = status == 403 && !answer.is_to_get();
        self.http.accept(answer).map_err(|error| match passes {
            true if error.is_refusal() => error.busy(pause),
            _ => Error { logged_in, ..error },
        })
    }

    /// A resource, and its ETag.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        link: &str,
        what: &str,
    ) -> Result<(T, Option<String>)> {
        let answer = self.accept(self.send(Method::GET, link, None, None).await?)?;
        let inside: Tagged = self.http.read(&answer, what).unwrap_or_default();
        let sent = answer.header(header::ETAG).map(str::to_owned);
        let etag = sent.or(inside.etag).filter(|it| !it.is_empty());
        Ok((self.http.read(&answer, what)?, etag))
    }

    pub(super) async fn post(&self, link: &str, body: &Value) -> Result<()> {
        let answer = self.send(Method::POST, link, Some(body), None).await?;
        self.finish(answer).await
    }

    pub(super) async fn patch(&self, link: &str, body: &Value, etag: Option<&str>) -> Result<()> {
        // Some demand the tag, some refuse their own weak one, some refuse any,
        // some take it only without quotes, and some only the wildcard.
        let strong = etag.map(|tag| tag.trim_start_matches("W/"));
        let bare = strong.map(|tag| tag.trim_matches('"'));
        let mut tags = vec![etag, strong, None, bare];
        tags.dedup();
        for if_match in tags {
            let answer = self.send(Method::PATCH, link, Some(body), if_match).await?;
            if !matches!(answer.status.as_u16(), 412 | 428) {
                return self.finish(answer).await;
            }
        }
        let answer = (self.send(Method::PATCH, link, Some(body), Some("*"))).await?;
        self.finish(answer).await
    }

    /// Judges the answer to a change, and waits for its task if it has one. Where the
    /// task cannot be followed, the caller's reading back must tell.
    pub(super) async fn finish(&self, answer: Answer) -> Result<()> {
        let mut answer = self.accept(answer)?;
        if answer.status != StatusCode::ACCEPTED {
            return Ok(());
        }
        let task: Task = self.http.read(&answer, "a task").unwrap_or_default();
        let monitor = answer.header(header::LOCATION).map(str::to_owned);
        let monitor = monitor.or(task.id.filter(|_| task.task_state.is_some()));
        let Some(monitor) = monitor.and_then(|link| self.path(ROOT, &link).ok()) else {
            return Ok(());
        };
        let deadline = Instant::now() + TASK;
        while Instant::now() < deadline {
            sleep(retry_after(&answer).max(POLL)).await;
            let Ok(next) = self.send(Method::GET, &monitor, None, None).await else {
                break;
            };
            answer = next;
            let task: Task = self.http.read(&answer, "a task").unwrap_or_default();
            let failed = task.task_status.as_deref() == Some("Critical");
            match (answer.status.as_u16(), task.task_state.as_deref()) {
                (_, Some("Exception" | "Killed" | "Cancelled")) => return Err(self.failure(task)),
                (_, Some("Completed")) if failed => return Err(self.failure(task)),
                (401 | 403..=405 | 410, _) | (_, Some("Completed")) => return Ok(()),
                (202 | 429 | 503, _) | (200, Some(_)) => {}
                // A monitor ends with the answer to the change itself.
                _ => return self.accept(answer).map(drop),
            }
        }
        Ok(())
    }

    fn failure(&self, task: Task) -> Error {
        let messages = task.messages.into_iter().flatten();
        let said: Vec<_> = (messages.filter_map(|it| it.message.or(it.message_id))).collect();
        let said = self.http.quote(&said.join(" "));
        self.refusal(&format!("took the order, and its task failed: {said}"))
    }
}
