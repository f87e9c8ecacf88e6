//! Checks that a file is an Ignition config of a spec that rackd can wrap.

use super::fault_at;
use rackd_boot::ignition::stated_version;
use rackd_model::Problem;
use serde::de::IgnoredAny;

pub(super) fn check(bytes: &[u8]) -> Result<(), Problem> {
    if encoding_rs::Encoding::for_bom(bytes).is_some() {
        let message = "Ignition would refuse this file, which starts with a byte-order mark";
        return Err(fault_at((1, 1), message, "save it as UTF-8 without a BOM"));
    }
    let text = String::from_utf8_lossy(bytes);
    let place = |error: &serde_json::Error| (error.line().max(1), error.column().max(1));
    if let Err(error) = serde_json::from_slice::<IgnoredAny>(bytes) {
        return Err(if text.lines().any(|line| line.starts_with("variant:")) {
            let fix = "convert it with `butane --strict FILE > FILE.ign`, and name the result";
            fault_at((1, 1), "this is Butane YAML, not Ignition JSON", fix)
        } else if text.starts_with("#cloud-config") {
            let fix = "name it with cloud_init = \"FILE\"";
            fault_at((1, 1), "this is cloud-config, not Ignition JSON", fix)
        } else {
            let fix = "check the commas, quotes and brackets; JSON has no comments";
            fault_at(place(&error), format!("invalid JSON: {error}"), fix)
        });
    }
    let fix = "start it like {\"ignition\": {\"version\": \"3.4.0\"}}, with the spec that \
               the node's system takes";
    // serde's own message may quote the file, which may hold secrets.
    let absent = |at| fault_at(at, "the config has no ignition.version", fix);
    if !text.trim_start().starts_with('{') {
        return Err(absent((1, 1)));
    }
    let version = stated_version(bytes).map_err(|error| absent(place(&error)))?;
    let numbers = version.strip_suffix("-experimental").unwrap_or(&version);
    let numbers: Vec<_> = numbers.split('.').map(str::parse::<u8>).collect();
    if let [Ok(2 | 3), Ok(_), Ok(0)] = numbers[..] {
        return Ok(());
    }
    let quoted = format!("\"{version}\"");
    let mut lines = text.lines().zip(1..);
    let at = lines
        .find_map(|(line, number)| Some((number, line[..line.find(&quoted)?].chars().count() + 1)));
    let message = format!("{version:?} is not a version of Ignition spec 2 or 3");
    Err(fault_at(at.unwrap_or((1, 1)), message, fix))
}
