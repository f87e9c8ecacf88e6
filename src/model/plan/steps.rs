//! What a plan says about steps.

use super::{Current, Findings, nodes::Changes};
use crate::Site;
use std::collections::BTreeSet;

/// A role needs no table, so one that is misspelt would turn a step off unnoticed.
pub(super) fn check(current: Current<'_>, site: &Site, changes: &Changes, found: &mut Findings) {
    let named = (site.steps.iter())
        .flat_map(|(name, step)| step.roles.iter().map(move |role| (role, name)));
    let unknown = Vec::from_iter(named.filter(|(role, _)| !site.roles.contains_key(*role)));
    if unknown.is_empty() {
        return;
    }
    let used = BTreeSet::from_iter(
        changes
            .laid_over(current)
            .into_iter()
            .filter_map(|it| it.spec.role.as_ref()),
    );
    for (role, step) in unknown.into_iter().filter(|(role, _)| !used.contains(role)) {
        found.warnings.push(format!(
            "step {step} is for the role {role}, which no node has; check its spelling"
        ));
    }
}
