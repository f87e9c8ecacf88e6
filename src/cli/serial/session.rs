//! The threads of a session at a console.

use anyhow::Result;
use rackd_client::Client;
use rackd_model::Id;
use rackd_protocol::api::{
    Code, ConsoleExchange, ConsoleOutput, ConsoleSession, ConsoleState, Error,
};
use std::{
    io::{self, Read},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};
use tokio::signal::unix::{SignalKind, signal};

/// Ctrl-], as in telnet.
const LEAVE: u8 = 0x1d;
/// Before input that was not taken, or a call that failed, is sent again.
const PAUSE: Duration = Duration::from_millis(250);
/// Longer than a region waits for its rack.
const ANSWER: Duration = Duration::from_secs(45);
/// For somebody who wants to leave.
const CLOSING: Duration = Duration::from_secs(2);
/// Bytes of input that may wait to be sent.
const QUEUE: usize = 64 << 10;

pub(super) enum Event {
    Output(Box<ConsoleOutput>),
    /// The region or the rack cannot be reached just now.
    Away(Error),
    Failed(Error),
    /// The input has ended, and all of it was typed.
    InputEnded,
    Leave,
    Signal,
}

#[derive(Clone)]
pub(super) struct Session {
    client: Client,
    node: Id,
    id: Id,
    events: SyncSender<Event>,
}

impl Session {
    pub(super) fn new(client: Client, opened: &ConsoleSession, events: SyncSender<Event>) -> Self {
        Self {
            client: client.with_timeout(ANSWER),
            node: opened.node_id,
            id: opened.session,
            events,
        }
    }

    /// Says whether the main thread still listens.
    fn tell(&self, event: Event) -> bool {
        self.events.send(event).is_ok()
    }

    /// Without this, a signal would leave the terminal raw.
    pub(super) fn end_on_signals(&self) -> Result<()> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let (mut interrupt, mut terminate, mut hangup) = {
            let _inside = runtime.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                signal(SignalKind::hangup())?,
            )
        };
        let this = self.clone();
        thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    _ = hangup.recv() => {}
                }
            });
            this.tell(Event::Signal);
        });
        Ok(())
    }

    pub(super) fn start(&self, interactive: bool) {
        let (keys, pressed) = mpsc::sync_channel(QUEUE);
        let (reader, typist, fetcher) = (self.clone(), self.clone(), self.clone());
        thread::spawn(move || reader.read_keys(&keys, interactive));
        thread::spawn(move || typist.send_keys(&pressed, interactive));
        thread::spawn(move || fetcher.fetch());
    }

    /// A session that cannot be closed ends by itself.
    pub(super) fn close(&self, patiently: bool) -> Result<(), Error> {
        let close = ConsoleExchange {
            close: true,
            ..ConsoleExchange::new(self.id)
        };
        let limit = if patiently { ANSWER } else { CLOSING };
        let client = self.client.with_timeout(limit);
        client.use_console(self.node, &close).map(drop)
    }

    /// Tries for as long as the rack keeps a silent session. `None` is the end.
    fn exchange(&self, exchange: &ConsoleExchange) -> Option<ConsoleOutput> {
        let began = Instant::now();
        loop {
            let error = match self.client.use_console(self.node, exchange) {
                Ok(output) => return Some(output),
                Err(error) => error,
            };
            if error.code != Code::Unavailable || began.elapsed() > ConsoleExchange::IDLE {
                self.tell(Event::Failed(error));
                return None;
            }
            self.tell(Event::Away(error)).then_some(())?;
            thread::sleep(PAUSE);
        }
    }

    fn fetch(&self) {
        let mut exchange = ConsoleExchange::new(self.id);
        exchange.after = Some(0);
        while let Some(output) = self.exchange(&exchange) {
            exchange.after = Some(output.next);
            let ended = output.state == ConsoleState::Ended;
            if !self.tell(Event::Output(Box::new(output))) || ended {
                return;
            }
        }
    }

    fn read_keys(&self, keys: &SyncSender<u8>, interactive: bool) {
        for key in io::stdin().lock().bytes().map_while(Result::ok) {
            if interactive && key == LEAVE {
                self.tell(Event::Leave);
                return;
            }
            if keys.send(key).is_err() {
                return;
            }
        }
    }

    fn send_keys(&self, pressed: &Receiver<u8>, interactive: bool) {
        let (mut exchange, mut bytes) = (ConsoleExchange::new(self.id), Vec::new());
        for (first, sequence) in pressed.iter().zip(1..) {
            bytes.push(first);
            // No character is shorter than a byte.
            let room = ConsoleExchange::INPUT_CHARS - bytes.len();
            bytes.extend(pressed.try_iter().take(room));
            (exchange.input, exchange.sequence) = (take_text(&mut bytes), Some(sequence));
            while !exchange.input.is_empty() {
                let Some(output) = self.exchange(&exchange) else {
                    return;
                };
                match output.state {
                    _ if output.typed => break,
                    ConsoleState::Ended => return,
                    // Keys that were pressed at a dead port must not reach its next boot.
                    ConsoleState::Waiting if interactive => {
                        pressed.try_iter().for_each(drop);
                        break;
                    }
                    _ => thread::sleep(PAUSE),
                }
            }
        }
        self.tell(Event::InputEnded);
    }
}

/// Leaves in `bytes` only the start of a character whose rest is still to come.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map(|it| it.invalid());
    let is_start = |rest: &&[u8]| str::from_utf8(rest).is_err_and(|it| it.error_len().is_none());
    let kept = unfinished.filter(is_start).map_or(0, <[u8]>::len);
    let rest = bytes.split_off(bytes.len() - kept);
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_is_cut_in_two_waits_for_its_rest() {
        let mut bytes = b"a\xffb\xc3".to_vec();
        assert_eq!(take_text(&mut bytes), "a\u{fffd}b");
        bytes.push(0xa9);
        assert_eq!((take_text(&mut bytes).as_str(), bytes.len()), ("é", 0));
    }
}
