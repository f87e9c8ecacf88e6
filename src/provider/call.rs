//! What one call of OpenTofu's works with: the region, its warnings, and word to stop.

use super::object::Object;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rackd_cli::connect::Daemon;
use rackd_client::{self as client, Client};
use rackd_model::{Id, Name, Site};
use rackd_protocol::api::{Changed, Code};
use std::collections::{HashMap, HashSet};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

/// What all calls share.
#[derive(Default)]
pub(crate) struct Session {
    /// Unset if the provider's own configuration is not known yet.
    pub region: OnceLock<(Daemon, Client)>,
    /// The operator has interrupted the run.
    pub stopped: AtomicBool,
    /// The nodes that this run has given to deployments.
    pub taken: Mutex<HashSet<Id>>,
    /// The profiles that this run has planned to create.
    pub new_profiles: Mutex<HashSet<Name>>,
    /// The disks that a deployment with `where` might write, by its conditions and its profile.
    pub candidates: Mutex<HashMap<String, Vec<String>>>,
    /// Read once, and again after a change, since it comes with every node.
    site: Mutex<Option<Arc<Site>>>,
}

pub(crate) struct Call {
    pub session: Arc<Session>,
    /// OpenTofu has gone, and will never hear the answer.
    pub abandoned: Arc<AtomicBool>,
    /// Each has a summary and details.
    pub warnings: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn region(&self) -> Result<&(Daemon, Client)> {
        self.session.region.get().context(
            "the provider's settings are not known yet: create what they come from in a run of its own",
        )
    }

    pub(crate) fn client(&self) -> Result<Client> {
        Ok(self.region()?.1.clone())
    }

    pub(crate) fn site(&self) -> Result<Arc<Site>> {
        let mut kept = self.session.site.lock();
        let site = match kept.take() {
            Some(site) => site,
            None => self.client()?.site()?.declaration.site.into(),
        };
        Ok(kept.insert(site).clone())
    }

    pub(crate) fn site_changed(&self) {
        self.session.site.lock().take();
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    /// Every wait asks this in each round.
    pub(crate) fn check_running(&self) -> Result<()> {
        let stopped = self.session.stopped.load(Ordering::Relaxed) || self.is_abandoned();
        ensure!(!stopped, "the run was interrupted");
        Ok(())
    }

    pub(crate) fn warn(&mut self, summary: impl Into<String>, details: impl Into<String>) {
        self.warnings.push((summary.into(), details.into()));
    }

    /// The result of a change, after a warning for each rack that does not serve it yet.
    pub(crate) fn settled<T>(&mut self, changed: Changed<T>) -> T {
        for rack in changed.racks_away {
            let details = "It gets this change when it is back.";
            self.warn(format!("Rack {rack} is away"), details);
        }
        changed.result
    }
}

/// `None` for what does not exist. Any other failure must not pass for that.
pub(crate) fn found<T>(answer: client::Result<T>) -> Result<Option<T>> {
    match answer {
        // An older region has no such route, which says nothing of the thing.
        Err(error) if error.code == Code::NotFound && !error.message.contains("no such route") => {
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}

/// Reads attributes as the flags of a `rackctl` command, so that both take the same values.
/// Each pair is an attribute and its flag.
pub(crate) fn as_flags<T: clap::Args>(
    object: &Object,
    first: &[&str],
    flags: &[(&str, &str)],
) -> Result<T> {
    use serde_json::Value;
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let mut words = Vec::from_iter(first.iter().map(|it| (*it).to_owned()));
    for (name, flag) in flags {
        match object.known(name).unwrap_or_default() {
            Value::Null | Value::Bool(false) => {}
            Value::Bool(true) => words.push(format!("--{flag}")),
            Value::Array(all) => {
                words.extend(all.iter().map(|it| format!("--{flag}={}", text(it))))
            }
            Value::Object(all) => {
                words.extend(
                    all.iter()
                        .map(|(key, it)| format!("--{flag}={key}={}", text(it))),
                );
            }
            one => words.push(format!("--{flag}={}", text(&one))),
        }
    }
    let command = T::augment_args(clap::Command::new("").no_binary_name(true));
    let parsed = command.try_get_matches_from(words);
    parsed
        .and_then(|it| T::from_arg_matches(&it))
        .map_err(|error| {
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default();
            anyhow::anyhow!("{}", first.trim_start_matches("error: "))
        })
}
