//! Tells the formats of user-data apart as cloud-init does. cloud-init skips
//! what it does not recognise with no more than a line in its log.

use super::{cloud_config, fault_at};
use flate2::read::MultiGzDecoder;
use rackd_model::{Problem, limits};
use std::io::Read;

const GZIP: &[u8] = &[0x1f, 0x8b];
/// cloud-init looks this far for a MIME header.
const MIME_BYTES: usize = 4096;
/// How the formats other than cloud-config begin.
const OTHER_FORMATS: [&str; 7] = [
    "#!",
    "#include",
    "#part-handler",
    "#cloud-boothook",
    "#cloud-config-archive",
    "#cloud-config-jsonp",
    "## template: jinja",
];

pub(super) fn check(bytes: &[u8], wants_report: bool) -> Vec<Problem> {
    if !bytes.starts_with(GZIP) {
        return plain(bytes, wants_report);
    }
    let mut inner = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(limits::CONFIG_BYTES as u64 + 1);
    let faults = match decoder.read_to_end(&mut inner) {
        // The limit is on the file as served; what it unpacks to may be larger.
        Ok(size) if size > limits::CONFIG_BYTES => Vec::new(),
        Ok(_) => plain(&inner, wants_report),
        Err(error) => {
            let message = format!("the gzip data is damaged: {error}");
            return vec![Problem::new(&[], message, "compress the file again")];
        }
    };
    let unplaced = faults.into_iter().map(|mut fault| {
        fault.place_mut().column = None;
        if let Some(line) = fault.place_mut().line.take() {
            fault.message += &format!(" (in line {line}, once unpacked)");
        }
        fault
    });
    unplaced.collect()
}

fn plain(bytes: &[u8], wants_report: bool) -> Vec<Problem> {
    let head = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[..bytes.len().min(MIME_BYTES)]).to_ascii_lowercase()
    };
    let start = head(bytes.trim_ascii_start());
    let fault = |message: &str, fix: &str| vec![fault_at((1, 1), message, fix)];
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(bytes) {
        let message = format!(
            "cloud-init would ignore this file, which starts with a {} byte-order mark",
            encoding.name()
        );
        return fault(&message, "save it as UTF-8 without a BOM");
    }
    if OTHER_FORMATS.iter().any(|format| start.starts_with(format)) {
        return Vec::new();
    }
    if start.starts_with("#cloud-config") {
        return cloud_config::check(bytes, wants_report);
    }
    let idle = |line: &[u8]| matches!(line.trim_ascii_start(), [] | [b'#', ..]);
    if head(bytes).contains("mime-version:") || bytes.split(|byte| *byte == b'\n').all(idle) {
        return Vec::new();
    }
    let fix = if start.starts_with("content-type:") {
        "add the header MIME-Version: 1.0"
    } else if start.contains("\"ignition\"") || start.contains("variant:") {
        "it looks like an Ignition config, which a profile names with ignition = \"FILE\""
    } else {
        "make the first line exactly #cloud-config, or #!/bin/sh for a script"
    };
    fault(
        "cloud-init would ignore this file, which has no header",
        fix,
    )
}
