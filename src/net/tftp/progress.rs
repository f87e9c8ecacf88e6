//! How a transfer ended, judged from what the client was heard to say.

use rackd_metrics::labelled;
use rackd_model::Time;
use std::{
    fmt,
    time::{Duration, Instant},
};

/// An ERROR this soon after progress is the client's choice. A later one is its
/// timeout: no client gives up on a block in under a second.
const PROMPT: Duration = Duration::from_millis(900);

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Transfer {
    pub ending: Ending,
    /// When it was asked for. Any ending but `Complete` is known only once the
    /// resends are used up, so it may be told after later transfers.
    pub started: Time,
    pub length: u64,
    /// Bytes handed to the network; the last window of them may not have arrived.
    pub sent: u64,
    /// `None` if the transfer never began.
    pub block_size: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Ending {
    /// The last block was acknowledged.
    Complete,
    /// The client asked for the size and hung up, as UEFI does. It is no fault.
    SizeProbe,
    /// The client hung up by choice while blocks were arriving.
    Cancelled,
    /// The client fell silent. With `first_block`, it took the small packet of
    /// options but no block of data, which points to an MTU or a firewall.
    Stalled { first_block: bool },
    /// Nothing at all came back, not even for the first packet.
    Unanswered,
    /// Refused, as too many transfers were open.
    Busy,
    /// The fault is on this side, and this is what it was.
    Failed(String),
}

labelled!(Ending {
    Self::Complete => "complete",
    Self::SizeProbe => "size_probe",
    Self::Cancelled => "cancelled",
    Self::Stalled { .. } => "stalled",
    Self::Unanswered => "unanswered",
    Self::Busy => "busy",
    Self::Failed(_) => "failed",
});

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sent, length, block) = (self.sent, self.length, self.block_size.unwrap_or(0));
        match &self.ending {
            Ending::Complete => write!(f, "sent {length} bytes"),
            Ending::SizeProbe => write!(f, "told the size, {length} bytes"),
            Ending::Cancelled => write!(f, "cancelled by the client at {sent} of {length} bytes"),
            Ending::Stalled { first_block: true } => write!(
                f,
                "stalled on the first block of {} bytes",
                length.min(block.into())
            ),
            Ending::Stalled { .. } => write!(
                f,
                "stalled at {sent} of {length} bytes, in blocks of {block}"
            ),
            Ending::Unanswered => f.write_str("the client never answered"),
            Ending::Busy => f.write_str("refused: too many transfers are open"),
            Ending::Failed(why) => write!(f, "failed: {why}"),
        }
    }
}

/// What one client has said about one transfer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// The number of the last block, once that has been read.
    pub last_block: Option<u16>,
    took_options: Option<Instant>,
    took_data: bool,
    took_all: bool,
    hung_up: Option<Instant>,
    /// The rack is ending this probe, with ACKs that are not the client's.
    pub dismissed: bool,
}

impl Progress {
    pub(super) fn ack(&mut self, block: u16, now: Instant) {
        // A client that asks again from the port of its probe takes the resent
        // options for an answer, and so carries on with this transfer.
        self.hung_up = None;
        self.took_all |= self.last_block == Some(block);
        if block == 0 {
            self.took_options.get_or_insert(now);
        } else {
            self.took_data = true;
        }
    }

    pub(super) fn error(&mut self, now: Instant) {
        self.hung_up.get_or_insert(now);
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.dismissed || (self.hung_up.is_some() && !self.took_data && self.took_options.is_none())
    }

    /// `last_read` is when a block was last read, which follows each ACK.
    pub(super) fn ending(&self, last_read: Instant) -> Ending {
        let progressed = self.took_options.map_or(last_read, |it| it.max(last_read));
        let answered = self.took_data || self.took_options.is_some();
        match self.hung_up {
            _ if self.is_probe() => Ending::SizeProbe,
            _ if self.took_all => Ending::Complete,
            Some(when) if when.duration_since(progressed) < PROMPT && answered => Ending::Cancelled,
            None if !answered => Ending::Unanswered,
            _ => Ending::Stalled {
                first_block: !self.took_data,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_error_is_a_stall_and_a_prompt_one_is_a_choice() {
        let start = Instant::now();
        let hangs_up_after = |millis| {
            let mut progress = Progress::default();
            progress.ack(0, start);
            progress.error(start + Duration::from_millis(millis));
            progress.ending(start)
        };
        assert_eq!(hangs_up_after(5), Ending::Cancelled);
        assert_eq!(hangs_up_after(3000), Ending::Stalled { first_block: true });
    }
}
