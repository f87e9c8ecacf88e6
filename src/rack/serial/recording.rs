//! One deployment's recording of a console: cuts its output into lines, within bounds.

use rackd_model::{Id, Node, Size, Span};
use rackd_power::{SerialError, SerialFault};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// How the rack's own lines among the node's begin.
pub(crate) const NOTE: &str = "[rackd] ";
/// Six minutes of a port that never pauses, or some fifty boots.
const BYTES: usize = 4 << 20;
const LONGEST: Duration = Duration::from_secs(2 * 60 * 60);
/// Failures in a row, after which its place goes to another node.
const TRIES: u8 = 8;
/// A line with no end, such as a prompt, is kept after this long.
const QUIET: Duration = Duration::from_secs(2);
const LINE_BYTES: usize = 4096;

pub(super) struct Recording {
    pub job: Id,
    pub node: Arc<Node>,
    /// It has met a bound, or a failure that lasts.
    pub over: bool,
    /// It has had a line that tells of a failed boot.
    pub alarming: bool,
    began: Instant,
    heard: Instant,
    bytes: usize,
    failures: u8,
    line: String,
    /// Whole lines that the log does not have yet.
    unsaved: String,
    /// The last note, which is not repeated.
    noted: String,
}

impl Recording {
    pub(super) fn new(job: Id, node: Arc<Node>, now: Instant) -> Self {
        Self {
            job,
            node,
            over: false,
            alarming: false,
            began: now,
            heard: now,
            bytes: 0,
            failures: 0,
            line: String::new(),
            unsaved: String::new(),
            noted: String::new(),
        }
    }

    pub(super) fn add(&mut self, plain: &str, now: Instant) {
        if self.over || plain.is_empty() {
            return;
        }
        (self.heard, self.failures) = (now, 0);
        for letter in plain.chars() {
            if letter != '\n' {
                self.line.push(letter);
            }
            if letter == '\n' || self.line.len() >= LINE_BYTES {
                self.end_line();
            }
        }
        self.bytes += plain.len();
        if self.bytes >= BYTES {
            self.stop(&format!("it has printed {}", Size(BYTES as u64)));
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if now.duration_since(self.heard) >= QUIET {
            self.end_line();
        }
        if now.duration_since(self.began) >= LONGEST {
            self.stop(&format!("{} have passed", Span::rounded(LONGEST)));
        }
    }

    pub(super) fn connected(&mut self) {
        self.note("recording the console".to_owned());
    }

    pub(super) fn failed(&mut self, error: &SerialError) {
        let passing = error.fault == SerialFault::Passing;
        self.failures = if passing {
            self.failures.saturating_add(1)
        } else {
            0
        };
        match error.fault == SerialFault::Lasting || self.failures >= TRIES {
            true => self.stop(&error.message),
            false => self.note(format!("waiting for the console: {error}")),
        }
    }

    /// The lines for the log, if there are any.
    pub(super) fn take(&mut self) -> Option<(Arc<Node>, String)> {
        let lines = std::mem::take(&mut self.unsaved);
        (!lines.is_empty()).then(|| (self.node.clone(), lines))
    }

    pub(super) fn finish(mut self) -> Option<(Arc<Node>, String)> {
        self.end_line();
        self.take()
    }

    fn stop(&mut self, reason: &str) {
        self.note(format!("no more of the console is recorded: {reason}"));
        self.over = true;
    }

    fn note(&mut self, text: String) {
        if !self.over && text != self.noted {
            self.end_line();
            self.unsaved.extend([NOTE, &text, "\n"]);
            self.noted = text;
        }
    }

    fn end_line(&mut self) {
        if !self.line.trim().is_empty() {
            self.unsaved.extend([self.line.trim_end(), "\n"]);
            self.alarming = self.alarming || crate::why::is_alarming(&self.line);
        }
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::{Label, Mac, NodeSpec, Origin, Site};

    fn recording(now: Instant) -> Recording {
        let spec = NodeSpec::new(Mac([2; 6]));
        let name = Label::for_mac(spec.mac);
        let node = Node::declared(Id::random(), name, spec, Origin::File, &Site::default());
        Recording::new(Id::random(), Arc::new(node), now)
    }

    #[test]
    fn it_keeps_whole_lines_and_a_prompt_and_ends_at_each_bound() {
        let now = Instant::now();
        let mut one = recording(now);
        one.add("a li", now);
        one.add("ne\n\n(initramfs) ", now);
        assert_eq!(one.take().unwrap().1, "a line\n");
        one.tick(now + QUIET);
        assert_eq!(one.take().unwrap().1, "(initramfs)\n");
        one.tick(now + LONGEST);
        one.add("late\n", now + LONGEST);
        assert!(one.over && one.finish().unwrap().1.ends_with("2h have passed\n"));

        let mut flood = recording(now);
        flood.add(&"x".repeat(BYTES), now);
        let lines = flood.take().unwrap().1;
        assert!(flood.over && lines.lines().all(|it| it.len() <= LINE_BYTES));

        let mut unlucky = recording(now);
        for _ in 0..TRIES {
            assert!(!unlucky.over);
            let (fault, message) = (SerialFault::Passing, "no answer".to_owned());
            unlucky.failed(&SerialError { fault, message });
        }
        assert!(unlucky.over);
        assert_eq!(unlucky.take().unwrap().1.lines().count(), 2);
    }
}
