//! What a plan does with `[dns]`, `[ntp]` and `[packages]`.

use super::{Field, Findings, some};
use crate::services::Services;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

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

pub(super) fn fields(old: &Services, new: &Services) -> Vec<Field> {
    let (old, new) = (values(old), values(new));
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let fields = keys.into_iter().map(|key| Field {
        key: key.clone(),
        before: old.get(key).cloned(),
        after: new.get(key).cloned(),
    });
    fields.filter(|it| it.before != it.after).collect()
}

fn values(services: &Services) -> BTreeMap<String, String> {
    fn entry(key: &str, items: impl IntoIterator<Item = impl Display>) -> Option<(String, String)> {
        Some((key.to_owned(), super::diff::list(items)?))
    }
    let mut all = BTreeMap::new();
    if let Some(dns) = &services.dns {
        all.extend(entry("dns.serve", [dns.serve]));
        all.extend(entry("dns.forwarders", &dns.forwarders));
        for (owner, records) in &dns.records {
            all.extend(entry(&format!("dns.records.{owner}"), records));
        }
    }
    all.extend(entry("ntp.serve", services.ntp.as_ref().map(|it| it.serve)));
    if let Some(packages) = &services.packages {
        all.extend(entry("packages.mirrors", &packages.mirrors));
        all.extend(entry("packages.cache", [packages.cache]));
    }
    all
}
