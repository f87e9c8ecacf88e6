//! From a file's bytes to text with plain spaces and line feeds.

use super::Error;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use rackd_model::limits;

/// Bytes in which the zeros of UTF-16 without a byte-order mark are counted.
const SNIFFED_BYTES: usize = 1024;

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

pub(super) fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > limits::SITE_BYTES {
        let limit = limits::SITE_BYTES >> 20;
        let message = format!("the table is larger than the limit of {limit} MiB");
        return Err(Error::new(None, message, "split it into several files"));
    }
    let mut formats = NOT_TABLES.iter();
    if let Some((_, what, fix)) = formats.find(|(magic, ..)| bytes.starts_with(magic)) {
        return Err(Error::new(None, format!("the file is {what}"), *fix));
    }
    // A byte-order mark overrides the guess.
    let (text, ..) = guess(bytes).decode(bytes);
    if text.contains('\0') {
        let message = "the file is not text in UTF-8, UTF-16 or Windows-1252";
        return Err(Error::new(None, message, "save it as CSV in UTF-8"));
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

fn guess(bytes: &[u8]) -> &'static Encoding {
    let head = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    let mostly_zero = |side: usize| {
        let zeros = head.chunks_exact(2).filter(|pair| pair[side] == 0);
        zeros.count() > head.len() / 4
    };
    if mostly_zero(1) {
        UTF_16LE
    } else if mostly_zero(0) {
        UTF_16BE
    } else if std::str::from_utf8(bytes).is_ok() {
        UTF_8
    } else {
        WINDOWS_1252
    }
}
