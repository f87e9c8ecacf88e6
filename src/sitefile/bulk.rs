//! Refuses TOML that would take too much memory to parse. A file's size does not
//! tell: a table of four bytes takes over a thousand.

use super::source::Source;
use rackd_model::Problem;
use toml_parser::lexer::TokenKind;

const MEMORY_BYTES: usize = 1 << 30;
/// What the parser keeps for each, as measured and rounded up.
const TOKEN_BYTES: usize = 50;
const VALUE_BYTES: usize = 130;
const TABLE_BYTES: usize = 1400;
/// In one array. The longest that a site has use for holds a cluster's nodes.
const ITEMS: usize = 100_000;

pub(super) fn check(source: &Source) -> Result<(), Problem> {
    let (mut memory, mut items) = (0, 0);
    // Nothing is allocated for the tokens here.
    for token in toml_parser::Source::new(source.text()).lex() {
        (memory, items) = match token.kind() {
            TokenKind::Comma => (memory + TOKEN_BYTES + VALUE_BYTES, items + 1),
            TokenKind::Equals => (memory + TOKEN_BYTES + VALUE_BYTES, 0),
            TokenKind::LeftSquareBracket => (memory + TOKEN_BYTES + 3 * VALUE_BYTES, items),
            TokenKind::Dot | TokenKind::LeftCurlyBracket => (memory + TABLE_BYTES, items),
            _ => (memory + TOKEN_BYTES, items),
        };
        let message = if items > ITEMS {
            format!("this array has more than the limit of {ITEMS} items")
        } else if memory > MEMORY_BYTES {
            format!(
                "by here, the file takes more than the limit of {} GiB to parse",
                MEMORY_BYTES >> 30
            )
        } else {
            continue;
        };
        let fix = "shorten it; `rackctl enlist import` brings in any number of nodes";
        return Err(source.at(token.span().start(), Problem::new(&[], message, fix)));
    }
    Ok(())
}
