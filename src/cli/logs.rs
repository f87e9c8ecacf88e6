//! `rackctl node logs`.

use super::{
    events::Patience,
    output::{Context, note, print},
    table::plain,
};
use anyhow::Result;
use rackd_client::{Client, NodeRef};
use rackd_model::Name;
use rackd_protocol::api::{Error, LogFilter, LogLine, LogSource};
use std::{thread::sleep, time::Duration};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node logs web-1 --follow
  rackctl node logs web-1 --step burn-in
  rackctl node logs web-1 --source cloud-init")]
pub(crate) struct Args {
    /// A node's name, or any of its MACs
    node: NodeRef,
    /// Go on printing lines as they come; with --json, one object a line
    #[arg(long, short)]
    follow: bool,
    /// Only the lines of one of agent, step, cloud-init, ignition and console
    #[arg(long)]
    source: Option<LogSource>,
    /// Only the lines of this step
    #[arg(long, conflicts_with = "source")]
    step: Option<Name>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let mut lines = self.after(client, 0)?;
        if !self.follow {
            if lines.is_empty() && !context.json {
                note(format_args!("The rack has no such lines of {}.", self.node));
            }
            let all = |lines: &Vec<LogLine>| Vec::from_iter(lines.iter().map(shown)).join("\n");
            return context.show(&lines, all);
        }
        let (mut last, mut patience) = (0, Patience::default());
        loop {
            for line in &lines {
                last = line.id;
                let text = match context.json {
                    true => serde_json::to_string(line)?,
                    false => shown(line),
                };
                if !print(&(text + "\n"))? {
                    return Ok(());
                }
            }
            sleep(LOOK_EVERY);
            lines = patience.bear(self.after(client, last))?.unwrap_or_default();
        }
    }

    fn after(&self, client: &Client, last: u64) -> Result<Vec<LogLine>, Error> {
        let filter = LogFilter {
            source: self.source,
            step: self.step.clone(),
        };
        let mut lines: Vec<LogLine> = Vec::new();
        loop {
            let page = client.logs(&self.node, &filter, lines.last().map_or(last, |it| it.id))?;
            let ended = page.next.is_none() || page.items.is_empty();
            lines.extend(page.items);
            if ended {
                return Ok(lines);
            }
        }
    }
}

fn shown(line: &LogLine) -> String {
    let source = line
        .step
        .as_ref()
        .map_or(line.source.as_str(), Name::as_str);
    plain(&format!("{} {source}: {}", line.at, line.text))
}
