//! What a plan does with `[dns]`, `[ntp]` and `[packages]`.

use super::{Findings, some};
use crate::services::Services;

/// Keeps the tables and the records that the file leaves out.
pub(super) fn keep_absent(old: &Services, new: &mut Services, found: &mut Findings) {
    fn table<T: Clone>(name: &str, old: Option<&T>, new: &mut Option<T>, found: &mut Findings) {
        if new.is_none() && old.is_some() {
            *new = old.cloned();
            found.kept(name);
        }
    }
    table("[dns]", old.dns.as_ref(), &mut new.dns, found);
    table("[ntp]", old.ntp.as_ref(), &mut new.ntp, found);
    table(
        "[packages]",
        old.packages.as_ref(),
        &mut new.packages,
        found,
    );
    if let (Some(old), Some(new)) = (&old.dns, &mut new.dns) {
        let absent = old
            .records
            .keys()
            .filter(|it| !new.records.contains_key(*it));
        let absent: Vec<_> = absent.collect();
        if !absent.is_empty() {
            found.kept(&some("DNS record", &absent));
        }
        for owner in absent {
            new.records
                .insert(owner.clone(), old.records[owner].clone());
        }
    }
}
