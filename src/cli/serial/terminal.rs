//! Hands the operator's terminal to a node, and takes it back.

use crate::output::print;
use anyhow::{Context, Result};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use std::io::{self, IsTerminal};

/// Undoes all that the filter lets a node set: the second screen, the scrolling region,
/// colours, the character set, the arrow keys, wrapping and the cursor. The cursor's
/// place is saved around the two that would move it.
const RESET: &str = "\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[0m\x1b(B\x1b[?1l\x1b[?7h\x1b[?25h\r\n";

/// Dropping it restores the terminal.
pub(super) struct Terminal(Option<Termios>);

impl Terminal {
    /// With `keys`, each one goes to the node as it is pressed, Ctrl-C too.
    pub(super) fn take(keys: bool) -> Result<Self> {
        let make_raw = || {
            let before = tcgetattr(io::stdin())?;
            let mut raw = before.clone();
            cfmakeraw(&mut raw);
            tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).map(|()| before)
        };
        let before = keys.then(make_raw).transpose();
        Ok(Self(before.context("cannot set up the terminal")?))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        if io::stdout().is_terminal() {
            print(RESET).ok();
        }
        if let Some(before) = &self.0 {
            tcsetattr(io::stdin(), SetArg::TCSANOW, before).ok();
        }
    }
}
