//! From a file's bytes to text with plain spaces and line feeds.

use super::mistake;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use rackd_model::{Problem, limits};
use std::borrow::Cow;

const SAVE_AS_CSV: &str = "save or export the sheet as CSV, and import that";
const NOT_TABLES: [(&[u8], &str, &str); 4] = [
    (
        b"PK\x03\x04",
        "an .xlsx or .ods workbook, or a zip file",
        SAVE_AS_CSV,
    ),
    (b"\xd0\xcf\x11\xe0", "an .xls workbook", SAVE_AS_CSV),
    (b"%PDF-", "a PDF", SAVE_AS_CSV),
    (b"\x1f\x8b", "compressed", "unpack it with gunzip first"),
];

pub(super) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > limits::SITE_BYTES {
        let limit = limits::SITE_BYTES >> 20;
        let message = format!("the table is larger than the limit of {limit} MiB");
        return Err(mistake(None, message, "split it into several files"));
    }
    let mut formats = NOT_TABLES.iter();
    if let Some((_, what, fix)) = formats.find(|(magic, ..)| bytes.starts_with(magic)) {
        return Err(mistake(None, format!("the file is {what}"), *fix));
    }
    let text = to_text(bytes);
    if text.contains('\0') {
        let message = "the file is not text";
        return Err(mistake(None, message, "save it as CSV in UTF-8"));
    }
    // A CSV writer in Windows text mode doubles the carriage return.
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    let plain = text.chars().filter_map(|c| match c {
        '\r' => Some('\n'),
        '\t' | '\n' => Some(c),
        // Invisible: joined files' byte-order marks, DOS's end of file, and
        // what comes along with text copied from a web page.
        '\u{feff}' | '\u{1a}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' => None,
        '\u{202a}'..='\u{202e}' => None,
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    });
    Ok(plain.collect())
}

/// Text from a file in any encoding that a spreadsheet or an editor saves.
pub fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let encoding = match bytes {
        // UTF-16 with no byte-order mark, which the detector does not know.
        [0, 1..=255, ..] => encoding_rs::UTF_16BE,
        [1..=255, 0, ..] => encoding_rs::UTF_16LE,
        // A table has few words to tell by. A Western domain makes doubt go to Windows-1252.
        _ => detector.guess(Some(b"de"), Utf8Detection::Allow),
    };
    encoding.decode(bytes).0
}
