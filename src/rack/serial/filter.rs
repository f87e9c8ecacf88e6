//! Leaves of a node's output only what draws a screen. So it cannot set a terminal's
//! title or clipboard, make it answer, or change what its keys and mouse send.

use itertools::Itertools;
use std::fmt::Write;
use vte::{Params, Parser, Perform};

/// No screen has more rows or columns, and a larger count costs an emulator time.
const LARGEST_COUNT: u16 = 500;
/// The arrow keys' form, wrapping, the cursor's visibility, and the second screen.
const MODES: [u16; 6] = [1, 7, 25, 47, 1047, 1049];
/// Stands for a full reset, which would also wipe what the terminal showed before.
const CLEAR: &str = "\x1b[m\x1b(B\x1b[r\x1b[H\x1b[2J";

/// It keeps a sequence or a character that is cut in two until the rest comes.
#[derive(Default)]
pub struct TerminalFilter(Parser);

#[derive(Default)]
pub struct Filtered {
    /// For a terminal.
    pub drawn: String,
    /// For a log: the characters alone, with a line break wherever the cursor jumps.
    pub(super) plain: String,
}

impl TerminalFilter {
    pub fn feed(&mut self, bytes: &[u8]) -> Filtered {
        let mut filtered = Filtered::default();
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = line.strip_suffix(b"\n");
            self.0.advance(&mut filtered, text.unwrap_or(line));
            // Noise on the line can open a sequence that would swallow all that follows.
            if text.is_some() {
                self.0 = Parser::default();
                filtered.execute(b'\n');
            }
        }
        filtered
    }
}

impl Perform for Filtered {
    fn print(&mut self, letter: char) {
        let reorders = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if !letter.is_control() && !reorders {
            self.drawn.push(letter);
            self.plain.push(letter);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\x08' => {}
            b'\t' => self.plain.push('\t'),
            b'\n'..=b'\r' => self.plain.push('\n'),
            _ => return,
        }
        self.drawn.push(byte.into());
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], cut: bool, action: char) {
        let first = params.iter().next().and_then(|it| it.first().copied());
        let is_harmless = |mode: &[u16]| matches!(mode, [mode] if MODES.contains(mode));
        let (mark, draws) = match (marks, action) {
            ([], 'm') => ("", true),
            ([], 'H' | 'f' | 'r') => ("", params.len() <= 2),
            // A 3 would erase the rows that have scrolled away.
            ([], 'J' | 'K') => ("", params.len() <= 1 && first < Some(3)),
            ([], '@'..='G' | 'L' | 'M' | 'P' | 'S' | 'T' | 'X' | '`' | 'd') => {
                ("", params.len() <= 1)
            }
            ([], 's' | 'u') => ("", params.len() <= 1 && first < Some(1)),
            ([b'?'], 'h' | 'l') => ("?", params.iter().all(is_harmless)),
            _ => ("", false),
        };
        if cut || !draws {
            return;
        }
        let most = if mark.is_empty() {
            LARGEST_COUNT
        } else {
            u16::MAX
        };
        let number = |parts: &[u16]| parts.iter().map(|part| most.min(*part)).join(":");
        let numbers = params.iter().map(number).join(";");
        // No number means the same as 0, and some sequences take none.
        let numbers = if numbers == "0" { "" } else { &numbers };
        write!(self.drawn, "\x1b[{mark}{numbers}{action}").ok();
        if matches!(action, 'H' | 'f') {
            self.plain.push('\n');
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, byte: u8) {
        match (marks, byte) {
            ([], b'7' | b'8' | b'D' | b'E' | b'M') => self.drawn.extend(['\x1b', byte.into()]),
            // The characters that draw boxes, and back.
            ([b'('], b'0' | b'B') => self.drawn.extend(['\x1b', '(', byte.into()]),
            ([], b'c') => self.drawn.push_str(CLEAR),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn drawn(bytes: &[u8]) -> String {
        TerminalFilter::default().feed(bytes).drawn
    }

    #[test]
    fn what_draws_is_kept_and_what_drives_the_terminal_is_not() {
        let drawing = "\x1b[2J\x1b[3;7H\x1b[1;38;5;200mé\x1b[m\x1b[?1049h\x1b7\tx\x08\r\n";
        assert_eq!(drawn(drawing.as_bytes()), drawing);
        for driving in [
            "\x1b]52;c;aGk=\x07",
            "\x1b]0;title\x1b\\",
            "\x1bP$qm\x1b\\",
            "\x1b_Ga=q\x1b\\",
            "\x05\x07\x1bZ",
            "\x1b[6n\x1b[c\x1b[>c\x1b[21t\x1b[5i\x1b[3J",
            "\x1b[?1000h\x1b[?25;1004h\x1b[?2004h\x1b[>4;2m\x1b[?u\x1b[1;1;1;1;1T",
            "\u{9b}\u{9d}\u{202e}",
        ] {
            assert_eq!(
                drawn(format!("a{driving}b").as_bytes()),
                "ab",
                "{driving:?}"
            );
        }
        assert_eq!(drawn(b"\x1b]noise\npanic"), "\npanic");
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn no_cut_lets_anything_else_through(
            bytes in prop::collection::vec(
                prop_oneof![
                    any::<u8>(),
                    prop::sample::select(b"\x1b\x1b\x1b[[[]P?;1256nchmH\n".to_vec()),
                ],
                0..200,
            ),
            step in 1..9_usize,
        ) {
            let mut filter = TerminalFilter::default();
            let shown: String = bytes.chunks(step).map(|it| filter.feed(it).drawn).collect();
            prop_assert_eq!(&drawn(shown.as_bytes()), &shown);
            prop_assert!(shown.chars().all(|it| !it.is_control() || "\x08\t\n\x0b\x0c\r\x1b".contains(it)));
            for sequence in shown.split('\x1b').skip(1) {
                prop_assert!(sequence.starts_with(['[', '(', '7', '8', 'D', 'E', 'M']));
            }
        }
    }
}
