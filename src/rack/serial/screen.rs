//! Draws a console's output on an emulated terminal, for a caller that has none.

use rackd_protocol::api::{ConsoleScreen, StyledText};
use std::num::NonZeroU16;
use vt100::{Color, Parser};

/// The size that firmware draws for.
const ROWS: NonZeroU16 = NonZeroU16::new(25).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(80).unwrap();
/// A kernel's panic fits, with its call trace.
const EARLIER_ROWS: usize = 100;
/// VGA's, for which firmware chooses its colours.
const PALETTE: [u32; 16] = [
    0x000000, 0xaa0000, 0x00aa00, 0xaa5500, 0x0000aa, 0xaa00aa, 0x00aaaa, 0xaaaaaa, 0x555555,
    0xff5555, 0x55ff55, 0xffff55, 0x5555ff, 0xff55ff, 0x55ffff, 0xffffff,
];
const FOREGROUND: u32 = 0xdddddd;

pub(super) struct Screen(Parser);

impl Screen {
    pub(super) fn new() -> Self {
        Self(Parser::new(ROWS, COLUMNS, EARLIER_ROWS))
    }

    /// What it shows once `text` is added.
    pub(super) fn draw(&mut self, text: &str) -> ConsoleScreen {
        self.0.process(text.as_bytes());
        let screen = self.0.screen_mut();
        let mut earlier = Vec::new();
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            earlier.extend(screen.rows(0, COLUMNS.get()).next());
        }
        screen.set_scrollback(0);
        ConsoleScreen {
            earlier,
            rows: (0..ROWS.get()).map(|it| row(screen, it)).collect(),
            application_cursor: screen.application_cursor(),
        }
    }
}

fn row(screen: &vt100::Screen, row: u16) -> Vec<StyledText> {
    let mut parts: Vec<(StyledText, String)> = Vec::new();
    for column in 0..COLUMNS.get() {
        let cell = screen.cell(row, column);
        let Some(cell) = cell.filter(|it| !it.is_wide_continuation()) else {
            continue;
        };
        let ink = match cell.fgcolor() {
            Color::Idx(dark @ 0..8) if cell.bold() => Color::Idx(dark + 8),
            other => other,
        };
        let (ink, paper) = (rgb(ink, FOREGROUND), rgb(cell.bgcolor(), PALETTE[0]));
        let style = StyledText {
            text: String::new(),
            foreground: if cell.inverse() { paper } else { ink },
            background: if cell.inverse() { ink } else { paper },
            bold: cell.bold(),
            underline: cell.underline(),
            cursor: !screen.hide_cursor() && screen.cursor_position() == (row, column),
        };
        let letter = if cell.has_contents() {
            cell.contents()
        } else {
            " "
        };
        match parts.last_mut() {
            Some((last, text)) if *last == style => text.push_str(letter),
            _ => parts.push((style, letter.to_owned())),
        }
    }
    let whole = |(style, text)| StyledText { text, ..style };
    parts.into_iter().map(whole).collect()
}

fn rgb(color: Color, default: u32) -> u32 {
    let join = |red, green, blue| u32::from_be_bytes([0, red, green, blue]);
    match color {
        Color::Default => default,
        Color::Rgb(red, green, blue) => join(red, green, blue),
        Color::Idx(index @ 0..16) => PALETTE[usize::from(index)],
        // A cube with six levels of each, and then 24 greys.
        Color::Idx(index @ 16..232) => {
            let level = |unit: u8| match (index - 16) / unit % 6 {
                0 => 0,
                step => 55 + 40 * step,
            };
            join(level(36), level(6), level(1))
        }
        Color::Idx(index) => 0x010101 * (8 + 10 * u32::from(index - 232)),
    }
}
