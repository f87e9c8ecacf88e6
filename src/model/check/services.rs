//! The rules of `[dns]` and `[packages]`.

use super::subnets::is_unicast;
use crate::{
    Declaration, Problem, Site, Size,
    services::{NAME_CHARS, Record},
};

/// Each is tried in turn, and a client waits for few.
const FORWARDERS: usize = 4;
/// Every rack gets all of them with each change to the site.
const NAMES: usize = 10_000;
/// With the longest texts, one name's answer still fits a TCP message.
const RECORDS_OF_A_NAME: usize = 30;
const MIRRORS: usize = 64;
const SMALLEST_CACHE: Size = Size(1 << 20);

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    let mut fault = |path: &[&str], message: String, fix: &str| {
        problems.push(Problem::new(path, message, fix));
    };
    let too_many = |count, what, limit| {
        (count > limit).then(|| format!("{count} {what} are listed, and the limit is {limit}"))
    };
    if let Some(packages) = &site.services.packages {
        let path = ["packages", "mirrors"];
        if packages.mirrors.is_empty() {
            let fix = "add one, like \"http://deb.debian.org/debian\", or remove [packages]";
            fault(&path, "no mirror is listed".into(), fix);
        }
        if let Some(message) = too_many(packages.mirrors.len(), "mirrors", MIRRORS) {
            fault(&path, message, "remove some");
        }
        if packages.cache < SMALLEST_CACHE {
            let message = format!("{} is less than {SMALLEST_CACHE}", packages.cache);
            fault(
                &["packages", "cache"],
                message,
                "leave room for the largest package, like 10GiB",
            );
        }
    }
    let Some(dns) = &site.services.dns else {
        return;
    };
    let path = ["dns", "forwarders"];
    if let Some(message) = too_many(dns.forwarders.len(), "forwarders", FORWARDERS) {
        fault(&path, message, "remove some");
    }
    if !dns.serve && !dns.forwarders.is_empty() {
        fault(
            &path,
            "forwarders have no effect, since serve = false".into(),
            "remove them",
        );
    }
    for ip in dns.forwarders.iter().filter(|ip| !is_unicast(**ip)) {
        let fix = "write the address by which racks reach the server";
        fault(&path, format!("no server can have the address {ip}"), fix);
    }
    if let Some(message) = too_many(dns.records.len(), "names", NAMES) {
        return fault(&["dns", "records"], message, "remove some");
    }
    let Some(domain) = &site.domain else {
        if !dns.records.is_empty() {
            let fix = "add domain = \"lab.example\" at the top of the file";
            fault(&["dns", "records"], "records need a domain".into(), fix);
        }
        return;
    };
    for (owner, records) in &dns.records {
        let (name, key) = (owner.relative(), owner.to_string());
        let path = ["dns", "records", &key];
        let alias = records.iter().any(|it| matches!(it, Record::Alias(_)));
        if name == domain || name.ends_with(&format!(".{domain}")) {
            let fix = "leave the domain out; \"@\" is the domain itself";
            fault(&path, format!("this would be {name}.{domain}"), fix);
        } else if name.len() + 1 + domain.len() > NAME_CHARS {
            let message = format!("with the domain, it is longer than {NAME_CHARS} characters");
            fault(&path, message, "shorten it");
        } else if records.is_empty() {
            fault(
                &path,
                "the name has no record".into(),
                "add one, or remove the name",
            );
        } else if alias && (records.len() > 1 || name.is_empty()) {
            let fix = "write addresses instead";
            fault(
                &path,
                "a CNAME must be the only record of its name".into(),
                fix,
            );
        } else if let Some(message) = too_many(records.len(), "records", RECORDS_OF_A_NAME) {
            fault(&path, message, "remove some");
        }
    }
}

/// Records that would hide a node.
pub(super) fn shadows(Declaration { site, nodes }: &Declaration) -> impl Iterator<Item = Problem> {
    let owners = site.services.dns.iter().flat_map(|dns| dns.records.keys());
    let taken = owners.filter(|owner| nodes.contains_key(owner.relative()));
    taken.map(|owner| {
        let message = format!("the node {owner} has this name");
        Problem::new(
            &["dns", "records", owner.relative()],
            message,
            "remove the record, or rename one",
        )
    })
}
