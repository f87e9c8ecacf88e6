//! The wrapper around a user's Ignition config. It holds or points at the
//! untouched file, and adds the host name, the network, the site's keys and units that report.

use super::{Part, Session, cmdline, network::File, os_log};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::json;

const REPORT_UNIT: &str = include_str!("templates/report.service");

#[derive(Deserialize)]
struct Config {
    ignition: Header,
}

#[derive(Deserialize)]
struct Header {
    version: String,
}

/// `ignition.version`. The error may quote the file, so show only its place.
pub fn stated_version(user: &[u8]) -> serde_json::Result<String> {
    let config: Config = serde_json::from_slice(user)?;
    Ok(config.ignition.version)
}

/// It has only the line, since serde's message may quote the file, and so a secret.
#[derive(Debug, thiserror::Error)]
#[error("it is not an Ignition config with ignition.version (line {line})")]
pub struct NotIgnition {
    line: usize,
}

/// The spec version of a user's config.
pub fn version(user: &[u8]) -> Result<String, NotIgnition> {
    stated_version(user).map_err(|error| NotIgnition { line: error.line() })
}

/// Why Ignition cannot be given a node's kernel arguments.
#[derive(Debug, thiserror::Error)]
pub enum NoArguments {
    #[error("a cmdline needs Ignition spec 3.3.0 or later; raise ignition.version")]
    OldSpec,
    #[error("its cmdline cannot be used: {0}")]
    Cmdline(#[from] cmdline::Error),
}

/// Refuses a spec from before `kernelArguments`.
pub fn check_takes_arguments(version: &str) -> Result<(), NoArguments> {
    let numbers = version.split('.').map_while(|it| it.parse::<u32>().ok());
    numbers.ge([3, 3]).then_some(()).ok_or(NoArguments::OldSpec)
}

/// The wrapper keeps the user's spec `version`, since a node refuses a newer one
/// than it knows. The user's file is applied last, so it wins.
pub fn wrapper(
    session: &Session<'_>,
    user: &[u8],
    version: &str,
    log_key: rackd_model::Digest,
) -> Result<String, NoArguments> {
    let site = &session.view.site;
    // What the agent takes must be whole, since nobody else is given the user's file.
    let source = match session.boot.agent {
        Some(_) => format!("data:;base64,{}", STANDARD.encode(user)),
        None => session.url(Part::UserIgnition),
    };
    let source = json!([{ "source": source }]);
    let mut host_name = json!({
        "path": "/etc/hostname",
        "mode": 0o644,
        "contents": { "source": format!("data:,{}%0A", session.fqdn()) },
    });
    // Spec 2.0 has only the older spelling.
    let enabled = if version.starts_with("2.0.") {
        "enable"
    } else {
        "enabled"
    };
    let report = REPORT_UNIT.replace("@URL@", &session.url(Part::Report));
    let units = [
        ("rackd-report.service", &*report),
        ("rackd-log.service", os_log::UNIT),
    ]
    .map(|(name, contents)| json!({ "name": name, "contents": contents, enabled: true }));
    let log = File {
        path: os_log::PATH.to_owned(),
        mode: 0o600,
        text: os_log::for_ignition(session, log_key),
    };
    let included = if version.starts_with("2.") {
        host_name["filesystem"] = json!("root");
        json!({ "append": source })
    } else {
        host_name["overwrite"] = json!(true);
        json!({ "merge": source })
    };
    let mut files = vec![host_name.clone()];
    let added = session.network().files().into_iter();
    files.extend(added.chain(session.time_files()).chain([log]).map(|file| {
        // The host name's entry has the keys that this spec version wants.
        let mut entry = host_name.clone();
        let source = format!("data:;base64,{}", STANDARD.encode(file.text));
        (entry["path"], entry["mode"]) = (json!(file.path), json!(file.mode));
        entry["contents"]["source"] = json!(source);
        entry
    }));
    let mut wrapper = json!({
        "ignition": { "version": version, "config": included },
        "storage": { "files": files },
        "systemd": { "units": units },
    });
    // Ignition refuses a list that has a key twice.
    let keys: std::collections::BTreeSet<_> = site.ssh_keys.iter().collect();
    if !keys.is_empty() {
        wrapper["passwd"] = json!({ "users": [{ "name": "core", "sshAuthorizedKeys": keys }] });
    }
    // Ignition sets them in its initramfs, and restarts before the system itself starts.
    let arguments = cmdline::for_disk(session)?;
    if !arguments.is_empty() {
        check_takes_arguments(version)?;
        wrapper["kernelArguments"] = json!({ "shouldExist": arguments });
    }
    Ok(format!("{wrapper:#}\n"))
}
