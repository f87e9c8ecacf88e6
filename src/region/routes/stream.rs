//! Events as they happen, as server-sent events.
//!
//! Each stream has a task that reads the database from its own cursor, so a slow
//! reader misses nothing and holds up nobody, and any process can resume it.

use super::Shared;
use crate::{Region, access::Credential, store::Tx};
use axum::{
    Extension,
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Response, Sse, sse},
};
use rackd_http::{
    Params,
    openapi::{Described, Operation},
};
use rackd_model::Id;
use rackd_protocol::api::{Envelope, Error, Event, EventFilter, StreamQuery};
use serde_json::json;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// At once, in one process. Each reads the database after every change.
const STREAMS: usize = 256;
/// Well short of the minute after which proxies drop a quiet connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A reader that takes nothing for so long loses its place to another.
const STALL: Duration = Duration::from_secs(30);
/// How often a stream that nothing has woken looks again, in case a clock was set.
const REVIEW: Duration = Duration::from_secs(30);
/// After a wake, so that a storm of commits costs a stream ten reads a second.
const PAUSE: Duration = Duration::from_millis(100);
/// Events in one read, and on their way to one reader.
const BATCH: usize = 200;
/// How long a daemon that is stopping waits for readers to take the last event.
const FAREWELL: Duration = Duration::from_secs(1);
const LAST_EVENT_ID: &str = "Last-Event-ID";

pub(crate) struct Streams {
    places: Arc<Semaphore>,
    stopping: CancellationToken,
    /// Counts the answers that are still being sent.
    open: TaskTracker,
}

impl Default for Streams {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(STREAMS)),
            stopping: CancellationToken::new(),
            open: TaskTracker::new(),
        }
    }
}

impl Region {
    /// Tells each stream's reader that the daemon is stopping.
    pub async fn end_streams(&self) {
        self.streams.stopping.cancel();
        self.streams.open.close();
        timeout(FAREWELL, self.streams.open.wait()).await.ok();
    }
}

pub(super) async fn events(
    region: Shared,
    Extension(credential): Extension<Credential>,
    Resume(resume): Resume,
    Params(query): Params<StreamQuery>,
) -> Result<Stream, Error> {
    let place = region.streams.places.clone().try_acquire_owned();
    let place = place.map_err(|_| {
        Error::unavailable(format!(
            "the limit of {STREAMS} event streams is reached; close one, or use GET /v1/events"
        ))
    })?;
    let filter = EventFilter {
        node: query.node,
        kind: query.kind,
        rack: query.rack,
        ..EventFilter::default()
    };
    let start = move |tx: &Tx<'_>| {
        let node = tx.event_node(&filter)?;
        let after = match resume.or(query.cursor) {
            // After a restore, a reader may be ahead of the region.
            Some(id) => id.min(tx.last_event()),
            None => tx.before_last_events(node, &filter, query.last)?,
        };
        Ok(Reader {
            credential,
            filter,
            node,
            after,
        })
    };
    let reader = region.read(start).await?;
    let (out, events) = mpsc::channel(BATCH);
    let (region, open) = (region.0.clone(), region.streams.open.token());
    tokio::spawn(async move {
        let _place = place;
        let end = tokio::select! {
            Err(error) = reader.follow(&region, &out) => error,
            () = region.streams.stopping.cancelled() => Error::unavailable("the daemon is stopping"),
            () = out.closed() => return,
        };
        if let Ok(last) = sse::Event::default()
            .event("end")
            .json_data(Envelope::from(end))
        {
            out.send_timeout(last, STALL).await.ok();
        }
    });
    Ok(Stream {
        events,
        _open: open,
    })
}

#[derive(Clone)]
struct Reader {
    credential: Credential,
    filter: EventFilter,
    node: Option<Id>,
    /// No event up to this one is still to be sent.
    after: u64,
}

impl Reader {
    async fn follow(
        mut self,
        region: &Arc<Region>,
        out: &mpsc::Sender<sse::Event>,
    ) -> Result<Infallible, Error> {
        let send = |event| async move {
            let sent = out.send_timeout(event, STALL).await;
            sent.map_err(|_| Error::unavailable("the stream was not being read"))
        };
        // With this, a reader that is cut off before its first event misses none.
        send(sse::Event::default().id(self.after.to_string())).await?;
        let mut news = region.events.subscribe();
        loop {
            let it = self.clone();
            let read = move |tx: &Tx<'_>| {
                // Revoking a token is an event, so it wakes this loop.
                let left = it.credential.expires(tx)?.map(|end| end.since(tx.now));
                let events = tx.events_after(it.node, &it.filter, it.after, BATCH)?;
                Ok((events, tx.last_event(), left))
            };
            let (events, last, left) = region.read(read).await?;
            let more = events.get(BATCH - 1).map(|event| event.id);
            self.after = more.unwrap_or(last);
            for event in events {
                let numbered = sse::Event::default().id(event.id.to_string());
                send(numbered.json_data(event).map_err(Error::internal)?).await?;
            }
            if more.is_none() {
                timeout(left.unwrap_or(REVIEW).min(REVIEW), news.changed())
                    .await
                    .ok();
                sleep(PAUSE).await;
                news.mark_unchanged();
            }
        }
    }
}

/// The id that a reader had come to when it was cut off.
pub(crate) struct Resume(Option<u64>);

impl<S: Sync> FromRequestParts<S> for Resume {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let Some(value) = parts.headers.get(LAST_EVENT_ID) else {
            return Ok(Self(None));
        };
        let id = value.to_str().ok().and_then(|text| text.parse().ok());
        let wrong = || Error::invalid(format!("{LAST_EVENT_ID} is not an event's id"));
        Ok(Self(Some(id.ok_or_else(wrong)?)))
    }
}

impl Described for Resume {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input::<u64>();
        let description = "Resume after the event with this id.";
        operation.parameter("header", LAST_EVENT_ID, description, schema);
    }
}

pub(crate) struct Stream {
    events: mpsc::Receiver<sse::Event>,
    _open: TaskTrackerToken,
}

impl IntoResponse for Stream {
    fn into_response(self) -> Response {
        let events = futures_util::stream::unfold(self, |mut stream| async move {
            let event = stream.events.recv().await?;
            Some((Ok::<_, Infallible>(event), stream))
        });
        let events = Sse::new(events).keep_alive(sse::KeepAlive::new().interval(KEEP_ALIVE));
        // nginx would otherwise hold events back until its buffer is full.
        ([("x-accel-buffering", "no")], events).into_response()
    }
}

impl Described for Stream {
    fn describe(operation: &mut Operation<'_>) {
        let data = [operation.output::<Event>(), operation.output::<Envelope>()];
        let event = json!({
            "description": "One server-sent event.",
            "type": "object",
            "required": ["data"],
            "properties": {
                "id": { "type": "string", "pattern": "^[0-9]+$" },
                "event": { "type": "string", "enum": ["message", "end"] },
                "data": {
                    "type": "string",
                    "contentMediaType": "application/json",
                    "contentSchema": { "anyOf": data },
                },
            },
        });
        operation.answer("text/event-stream", event);
    }
}
