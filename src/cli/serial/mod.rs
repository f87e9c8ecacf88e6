//! `rackctl node console`: a node's serial port, on the terminal or on a pipe.
//!
//! Threads read the keys, send them, fetch the output and wait for signals. Each tells
//! the main thread, which alone writes to the screen and decides when to leave.

mod session;
mod terminal;

use super::{
    failure::Usage,
    output::{Context, note, print},
};
use anyhow::{Result, bail, ensure};
use rackd_client::NodeRef;
use rackd_model::{Span, printable};
use rackd_protocol::api::{ConsoleOutput, ConsoleState, OpenConsole};
use rackd_rack::TerminalFilter;
use session::{Event, Session};
use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};
use terminal::Terminal;

/// Of a message, which can quote a BMC.
const MESSAGE_CHARS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node console web-1
  echo 'ip address' | rackctl node console web-1
  rackctl node console web-1 --idle 10m </dev/null >boot.log

On a terminal, Ctrl-] leaves.")]
pub(crate) struct Args {
    /// A node's name, or any of its MACs
    node: NodeRef,
    /// End the session that another program has at the BMC or hypervisor, such as a stale one
    #[arg(long)]
    force: bool,
    /// Once the input has ended, leave when the node has printed nothing for this long
    #[arg(long, default_value = "2s")]
    idle: Span,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let not_json = "a console is not JSON: leave out --json, or use the API";
        ensure!(!context.json, Usage::new(not_json));
        let client = context.client()?;
        let opened = client.open_console(&self.node, &OpenConsole { force: self.force })?;
        // Short, so that a slow reader holds up the fetching and fills no memory.
        let (events, received) = mpsc::sync_channel(1);
        let session = Session::new(client, &opened, events);
        let interactive = io::stdin().is_terminal();
        if interactive {
            note(format_args!(
                "Connecting to {}. Ctrl-] leaves.",
                opened.node
            ));
        }
        let shown = session.end_on_signals().and_then(|()| {
            let _terminal = Terminal::take(interactive)?;
            session.start(interactive);
            let view = View {
                interactive,
                ..View::default()
            };
            view.follow(&received, self.idle.0)
        });
        // On a pipe, a link that is down must not pass for a node that has finished.
        let went_quiet = shown.is_ok() && !interactive;
        match session.close(went_quiet) {
            Err(error) if went_quiet => bail!("some output may be missing: {error}"),
            _ => shown,
        }
    }
}

#[derive(Default)]
struct View {
    interactive: bool,
    /// The rack has filtered the output, but the operator need not trust a rack so far.
    filter: TerminalFilter,
    was_connected: bool,
    is_connected: bool,
    /// What was last said of the session.
    said: String,
}

impl View {
    fn follow(mut self, events: &Receiver<Event>, idle: Duration) -> Result<()> {
        let (mut input_ended, mut quiet_since) = (false, Instant::now());
        loop {
            let event = match input_ended && self.was_connected {
                true => events
                    .recv_timeout(idle.saturating_sub(quiet_since.elapsed()))
                    .ok(),
                false => events.recv().ok(),
            };
            match event {
                None if !self.interactive && !self.is_connected => {
                    bail!("some output may be missing: {}", self.said)
                }
                None | Some(Event::Leave) => return Ok(()),
                Some(Event::Signal) => bail!("a signal ended the session"),
                Some(Event::Failed(error)) => return Err(error.into()),
                Some(Event::Away(error)) => {
                    self.is_connected = false;
                    self.say(format!("{error}; trying again"));
                }
                Some(Event::InputEnded) => {
                    (input_ended, quiet_since) = (true, Instant::now());
                }
                Some(Event::Output(output)) => {
                    if !output.text.is_empty() || !self.was_connected {
                        quiet_since = Instant::now();
                    }
                    if !self.show(&output)? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Says whether anyone still reads the output.
    fn show(&mut self, output: &ConsoleOutput) -> Result<bool> {
        if output.skipped {
            self.say("some output was not fetched in time, and is missing".to_owned());
        }
        self.is_connected = output.state == ConsoleState::Connected;
        if self.is_connected {
            self.was_connected = true;
            let mut state = "connected".to_owned();
            if output.recorded {
                state += ", and recorded in the node's log";
            }
            if !output.others.is_empty() {
                state += &format!("; also here: {}", output.others.join(", "));
            }
            self.say(state);
        }
        let read = print(&self.filter.feed(output.text.as_bytes()).drawn)?;
        let message = printable(&output.message, MESSAGE_CHARS);
        match output.state {
            ConsoleState::Ended => bail!(message),
            // Nobody is there to power it on, or to give up.
            ConsoleState::Waiting if !self.interactive && !self.was_connected => bail!(message),
            ConsoleState::Waiting => self.say(format!("{message}; waiting")),
            ConsoleState::Connecting | ConsoleState::Connected => {}
        }
        Ok(read)
    }

    fn say(&mut self, text: String) {
        if text != self.said {
            let shown = printable(&text, MESSAGE_CHARS);
            // A raw terminal does not return to the first column by itself.
            match self.interactive {
                true => note(format_args!("\r\n[{shown}]\r")),
                false => note(format_args!("[{shown}]")),
            }
            self.said = text;
        }
    }
}
