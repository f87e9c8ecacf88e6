//! `rackctl audit`.

use super::{
    output::Context,
    table::{cell, table_of},
};
use anyhow::{Result, anyhow};
use rackd_client::NodeRef;
use rackd_model::{Span, Time};
use rackd_protocol::api::AuditFilter;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl audit --since 7d --actor ci
  rackctl audit --kind secret --json")]
pub(crate) struct Args {
    /// Only the changes of this user or token
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this kind, like node.deleted, or all that begin with it, like node
    #[arg(long)]
    kind: Option<String>,
    /// Only this node's, by name or MAC; a deleted one, by the name that it had
    #[arg(long)]
    node: Option<NodeRef>,
    /// Only from this time on: like 2026-01-31T09:00:00Z, or 7d for a week ago
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Time>,
    /// Only the latest N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let filter = AuditFilter {
            actor: self.actor,
            kind: self.kind,
            node: self.node.map(|node| node.to_string()),
            since: self.since,
        };
        let wanted = self.last.map_or(usize::MAX, |last| last as usize);
        let (mut entries, mut cursor) = (Vec::new(), None);
        loop {
            let page = client.audit(&filter, cursor.as_deref())?;
            entries.extend(page.items);
            cursor = page.next;
            if cursor.is_none() || entries.len() >= wanted {
                break;
            }
        }
        entries.truncate(wanted);
        entries.reverse();
        context.show(&entries, |entries| {
            table_of! { for entry in entries;
                "TIME" => entry.time,
                "BY" => entry.actor,
                "VIA" => cell(entry.via.as_ref()),
                "KIND" => entry.kind,
                "WHAT" => entry.message,
            }
        })
    }
}

pub(crate) fn moment(text: &str) -> Result<Time> {
    let ago = |span: Span| Time::now() - span.0;
    text.parse()
        .or_else(|_| text.parse().map(ago))
        .map_err(|_| anyhow!("write a time like 2026-01-31T09:00:00Z, or a span like 7d"))
}
