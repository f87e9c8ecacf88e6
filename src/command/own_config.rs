//! Checks a deployment's own user-data and variables, by the site file's rules.

use super::Error;
use rackd_model::{ConfigKind, Digest, Evidence, OwnConfig, Problem, Profile, check, limits};
use rackd_protocol::api::Deploy;
use std::{cell::RefCell, collections::HashSet};

/// What the request brings, if it is within the limits.
pub(super) fn given(request: &Deploy) -> Result<OwnConfig, Error> {
    let mut problems = check::deployment_vars(&request.vars);
    let (user_data, limit) = (&request.user_data, limits::USER_DATA_BYTES);
    if user_data.iter().any(|text| text.expose().len() > limit) {
        let message = format!("it is larger than the limit of {} KiB", limit >> 10);
        let fix = "put large content in the image, or in a profile's file";
        problems.push(Problem::new(&["user_data"], message, fix));
    }
    match problems.is_empty() {
        true => Ok(OwnConfig {
            user_data: user_data.clone(),
            vars: request.vars.clone(),
        }),
        false => Err(Error::Mistakes(problems)),
    }
}

/// Parses user-data once, however many nodes get it.
#[derive(Default)]
pub(super) struct Checker(RefCell<HashSet<(Digest, ConfigKind)>>);

impl Checker {
    /// `profile` is one that `own` has been applied to.
    pub(super) fn check(&self, own: &OwnConfig, profile: &Profile) -> Result<(), Error> {
        let (Some(text), Some(file)) = (&own.user_data, &profile.config) else {
            return Ok(());
        };
        let key = (file.content.sha256, file.kind);
        if self.0.borrow().contains(&key) {
            return Ok(());
        }
        let wants_report = profile.evidence() == Evidence::Report;
        let found = rackd_sitefile::check_config(file.kind, text.expose().as_bytes(), wants_report);
        let mistakes = found.iter().filter(|it| !it.place().warning).map(|it| {
            let line = it.place().line.map(|line| format!("line {line}: "));
            let message = format!("{}{}", line.unwrap_or_default(), it.message);
            Problem::new(&["user_data"], message, it.fix.as_str())
        });
        let mistakes: Vec<_> = mistakes.collect();
        if !mistakes.is_empty() {
            return Err(Error::Mistakes(mistakes));
        }
        self.0.borrow_mut().insert(key);
        Ok(())
    }
}
