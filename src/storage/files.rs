//! Reads a whole file, up to a limit. A path may name a device that never ends.

use rackd_model::BinaryBytes;
use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

pub fn read_bytes(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(limit as u64 + 1);
    if file.read_to_end(&mut bytes)? > limit {
        let limit = format!("{:.0}", BinaryBytes(limit as u64));
        let message = format!("it is larger than the limit of {limit}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// UTF-8, or what a byte-order mark says, which is dropped.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path, limit)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(
            ErrorKind::InvalidData,
            "it is not UTF-8 text",
        )),
    }
}

/// False for a file that is missing or empty.
pub fn holds_data(path: &Path) -> bool {
    match path.metadata() {
        Ok(about) => about.len() > 0,
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}
