//! `rackctl events`.

use super::{
    output::{Context, note, print, warn},
    table::{cell, columns, plain, table},
};
use anyhow::Result;
use rackd_client::{Client, NodeRef};
use rackd_model::{Name, Time};
use rackd_protocol::api::{Code, Error, Event, EventFilter};
use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Covers a restart or an upgrade of the daemon.
const OUTAGE: Duration = Duration::from_secs(5 * 60);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// What a follower sees of the past: enough to know where things stand.
const FOLLOW_FROM: u32 = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl events --node web-1
  rackctl events --follow --json")]
pub(crate) struct Args {
    /// Go on printing events as they happen; with --json, one object a line
    #[arg(long, short)]
    follow: bool,
    /// Only this node's, by name or MAC
    #[arg(long)]
    node: Option<NodeRef>,
    /// Only this kind, like node.failed, or all that begin with it, like node; node.state
    /// picks every change of state
    #[arg(long)]
    kind: Option<Name>,
    /// Only those of this rack and its nodes
    #[arg(long)]
    rack: Option<Name>,
    /// Only from this time on: like 2026-01-31T09:00:00Z, or 7d for a week ago
    #[arg(long, value_name = "WHEN", value_parser = super::audit::moment)]
    since: Option<Time>,
    /// Start this many events before the end [default: all, or 20 with --follow and no --since]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut filter = EventFilter {
            node: self.node.map(|node| node.to_string()),
            kind: self.kind,
            rack: self.rack,
            since: self.since,
            last: self
                .last
                .or((self.follow && self.since.is_none()).then_some(FOLLOW_FROM)),
            wait: false,
        };
        let mut events: Vec<Event> = Vec::new();
        loop {
            let page = client.events(&filter, events.last().map(|event| event.id))?;
            let ended = page.next.is_none() || page.items.is_empty();
            events.extend(page.items);
            filter.last = None;
            if ended {
                break;
            }
        }
        if self.follow {
            filter.wait = true;
            return follow(&client, &filter, events, context.json);
        }
        let header = ["TIME", "KIND", "NODE", "BY", "WHAT"];
        context.show(&events, |events| table(header, events.iter().map(row)))
    }
}

/// Ends when nobody reads the output any more.
fn follow(client: &Client, filter: &EventFilter, mut events: Vec<Event>, json: bool) -> Result<()> {
    let (mut after, mut patience) = (None, Patience::default());
    loop {
        for event in events.drain(..) {
            after = Some(event.id);
            let line = match json {
                true => serde_json::to_string(&event)? + "\n",
                false => columns([row(&event)]),
            };
            if !print(&line)? {
                return Ok(());
            }
        }
        let page = patience.bear(client.events(filter, after))?;
        events.extend(page.into_iter().flat_map(|it| it.items));
    }
}

/// Lets a follower wait out an outage. It holds when that began.
#[derive(Default)]
pub(crate) struct Patience(Option<Instant>);

impl Patience {
    /// `None` means: ask again.
    pub(crate) fn bear<T>(&mut self, answer: Result<T, Error>) -> Result<Option<T>> {
        match answer {
            Ok(answer) => {
                self.0.take().inspect(|_| note("The daemon is back."));
                Ok(Some(answer))
            }
            Err(error)
                if error.code == Code::Unavailable
                    && self.0.is_none_or(|since| since.elapsed() < OUTAGE) =>
            {
                self.0.get_or_insert_with(|| {
                    warn(format_args!("{}; trying again", plain(&error.message)));
                    Instant::now()
                });
                sleep(RETRY_EVERY);
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn row(event: &Event) -> [String; 5] {
    [
        event.time.to_string(),
        event.kind.clone(),
        cell(event.node.as_ref()),
        event.actor.clone(),
        event.message.clone(),
    ]
}
