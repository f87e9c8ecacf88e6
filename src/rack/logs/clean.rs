//! Turns what a node printed into lines that are safe to keep and to show.

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rackd_model::printable;

/// A longer line is cut.
const LINE_CHARS: usize = 1000;
/// A shorter line of a secret that has several, such as `}`, gives nothing away.
const TELLING_BYTES: usize = 8;
const MASK: &str = "[secret]";
/// What a template's `urlencode` escapes.
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/');

/// Each line of `text` that is not empty, with no terminal escape and none of the `secrets`.
pub(super) fn lines<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> Vec<String> {
    let spellings = secrets.flat_map(spellings).filter(|it| !it.is_empty());
    // It fails only for gigabytes of secrets, and nothing unmasked may be kept.
    let Ok(secrets) = AhoCorasick::new(spellings) else {
        return Vec::new();
    };
    // A secret may hold an escape, or be broken up by one.
    let text = masked(
        &console::strip_ansi_codes(&masked(text, &secrets)),
        &secrets,
    );
    let plain = |line: &str| {
        let indent = line.len() - line.trim_start_matches([' ', '\t']).len();
        let words = printable(&line[indent..], LINE_CHARS.saturating_sub(indent));
        (!words.is_empty()).then(|| " ".repeat(indent) + &words)
    };
    text.split(['\n', '\r']).filter_map(plain).collect()
}

/// As it is, and as a template or a program would quote it.
fn spellings(secret: &str) -> Vec<String> {
    let whole = secret.trim();
    let quoted = serde_json::Value::from(whole).to_string();
    let mut all = vec![
        whole.to_owned(),
        quoted[1..quoted.len() - 1].to_owned(),
        utf8_percent_encode(whole, IN_URLS).to_string(),
        STANDARD_NO_PAD.encode(secret),
    ];
    let lines = whole.lines().map(str::trim);
    all.extend(
        lines
            .filter(|it| it.len() >= TELLING_BYTES)
            .map(String::from),
    );
    all
}

/// Secrets that overlap share one mask.
fn masked(text: &str, secrets: &AhoCorasick) -> String {
    let mut hidden: Vec<std::ops::Range<usize>> = Vec::new();
    // They come in the order of their ends.
    for found in secrets.find_overlapping_iter(text) {
        let mut range = found.range();
        while let Some(earlier) = hidden.pop_if(|it| it.end >= range.start) {
            range.start = range.start.min(earlier.start);
        }
        hidden.push(range);
    }
    let (mut shown, mut from) = (String::new(), 0);
    for range in hidden {
        shown.extend([&text[from..range.start], MASK]);
        from = range.end;
    }
    shown + &text[from..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn escapes_go_and_indentation_stays() {
        let text =
            "\u{1b}[1;31mred\u{1b}[0m\r\n\n  10%\r  20%\n\u{1b}]52;c;aGk=\u{7}\u{9b}2J\u{202e}x";
        let lines = lines(text, [].into_iter());
        assert_eq!(lines[..3], ["red", "  10%", "  20%"]);
        assert!(lines[3].chars().all(|c| c.is_ascii_graphic() || c == ' '));
    }

    #[test]
    fn a_secret_is_masked_however_it_is_quoted() {
        let secrets = [
            "p@ss\"word",
            "-----BEGIN-----\nMIIEvQIBADAN\n}\n",
            "abcd",
            "cdef",
        ];
        for (printed, kept) in [
            ("+ login p@ss\"word", "+ login [secret]"),
            (r#"{"a":"p@ss\"word"}"#, r#"{"a":"[secret]"}"#),
            ("?a=p%40ss%22word", "?a=[secret]"),
            ("cEBzcyJ3b3Jk", "[secret]"),
            ("p@ss\u{1b}[0m\"word", "[secret]"),
            ("> MIIEvQIBADAN }", "> [secret] }"),
            ("abcdef", "[secret]"),
        ] {
            assert_eq!(lines(printed, secrets.into_iter()), [kept]);
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(128))]

        #[test]
        fn no_secret_or_control_character_is_left(
            before in "(\\PC|[\u{0}-\u{1f}]){0,20}", secret in "[G-Z]{4,12}", after in "\\PC{0,1100}",
        ) {
            for line in lines(&format!("{before}{secret}{after}"), [&*secret].into_iter()) {
                prop_assert!(!line.contains(&secret) && !line.contains(char::is_control));
                prop_assert!(line.chars().count() <= LINE_CHARS);
            }
        }
    }
}
