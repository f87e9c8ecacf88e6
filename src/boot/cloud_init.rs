//! The NoCloud seed around a user's file, and the reports that come back.
//!
//! Every document is JSON, which is also YAML, so no name or key needs quoting.

use super::{Part, Session, os_log};
use rackd_model::{Digest, printable};
use serde::Deserialize;
use serde_json::json;

/// Each stage of cloud-init waits for its webhook, so a dead rack must cost little.
const REPORT_TIMEOUT_SECONDS: u32 = 5;
const REPORT_RETRIES: u32 = 2;
/// A warning is one line in a table.
const WARNING_CHARS: usize = 200;

/// cloud-init appends each file's name, so the last slash matters.
pub fn seed_url(session: &Session<'_>) -> String {
    let url = session.url(Part::MetaData);
    url.trim_end_matches(Part::MetaData.as_str()).to_owned()
}

/// The site's keys travel here, where they add to a user's: a list in
/// vendor-data would be replaced by the user's.
pub fn meta_data(session: &Session<'_>) -> String {
    let site = &session.view.site;
    let document = json!({
        "instance-id": format!("rackd-{}", session.deployment.id),
        "local-hostname": session.fqdn(),
        "public-keys": site.ssh_keys,
    });
    format!("{document:#}\n")
}

/// `log_key` is the one that the OS encrypts its output with.
pub fn vendor_data(session: &Session<'_>, log_key: Digest) -> String {
    let mut document = json!({
        // Under a name of its own, so that it merges with a user's handlers.
        "reporting": { "rackd": {
            "type": "webhook",
            "endpoint": session.url(Part::Report),
            "timeout": REPORT_TIMEOUT_SECONDS,
            "retries": REPORT_RETRIES,
        }},
        // For the SSH host keys. Any further key here would change a user's own `phone_home`.
        "phone_home": { "url": session.url(Part::Report) },
    });
    session.add_services(&mut document);
    let ours = session.deployment.profile.network_config.is_none();
    let network = ours.then(|| session.network().boothook()).flatten();
    // Each is a part of its own, since a user's `bootcmd` would replace ours.
    let hook =
        |name, text| json!({ "type": "text/cloud-boothook", "filename": name, "content": text });
    let config = format!("#cloud-config\n{document}\n");
    let mut parts = vec![json!({ "type": "text/cloud-config", "content": config })];
    parts.extend(network.map(|text| hook("rackd-network", text)));
    parts.push(hook("rackd-log", os_log::for_cloud_init(session, log_key)));
    format!("#cloud-config-archive\n{:#}\n", json!(parts))
}

/// What one call of the webhook means.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The stage that ended, if a whole stage did.
    pub stage: Option<String>,
    pub failure: Option<String>,
    pub finished: bool,
}

#[derive(Deserialize)]
struct Event {
    name: String,
    event_type: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    result: String,
}

/// The result of the last stage covers that stage alone, so every failure is
/// taken as it comes.
pub fn read_report(body: &[u8]) -> Result<Progress, serde_json::Error> {
    let event: Event = serde_json::from_slice(body)?;
    if event.event_type != "finish" {
        return Ok(Progress::default());
    }
    let failure = (event.result == "FAIL").then(|| {
        let what = match event.name.rsplit_once('/') {
            Some((stage, step)) => {
                format!("module {} of {stage}", step.trim_start_matches("config-"))
            }
            None => format!("stage {}", event.name),
        };
        let failure = format!("cloud-init {what} failed: {}", event.description);
        printable(&failure, WARNING_CHARS)
    });
    Ok(Progress {
        stage: (!event.name.contains('/')).then(|| printable(&event.name, WARNING_CHARS)),
        failure,
        finished: event.name == "modules-final",
    })
}
