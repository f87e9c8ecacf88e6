//! The rules that a site and its nodes must keep. They are complete by
//! themselves, since a declaration may reach the region without ever having
//! been a file. Each problem's path is made of the site file's keys.

mod clusters;
mod layouts;
mod links;
mod netbox;
mod nodes;
mod planes;
mod power;
mod profiles;
mod reservations;
mod services;
mod steps;
mod subnets;
#[cfg(test)]
mod tests;
mod vars;
mod webhooks;

pub(super) use clusters::ODD;
pub(super) use nodes::{duplicates, overfull};
pub use nodes::{node, tag};
pub(super) use planes::matched as matched_planes;
pub(super) use subnets::host_fault;

use super::{BackupKey, Declaration, Label, Problem, Site};

/// Subnets, profiles or roles in one site: one for each VLAN id.
pub const TABLES: usize = 4096;
/// Every key goes to every node, in its meta-data.
pub(crate) const SSH_KEYS: usize = 256;
/// Room for a 16,384-bit RSA key and a comment.
pub(crate) const SSH_KEY_BYTES: usize = 8192;
/// A DNS name holds 253 characters, and a node's name and a dot take up to 64.
pub(crate) const DOMAIN_CHARS: usize = 189;

/// Every mistake in a site and the nodes declared with it.
pub fn declaration(declaration: &Declaration) -> Vec<Problem> {
    let Declaration { site, nodes } = declaration;
    let mut problems = self::site(site);
    if site.subnets.len() > TABLES {
        return problems;
    }
    for (name, spec) in nodes {
        problems.extend(node(site, name, spec));
    }
    problems.extend(duplicates(nodes));
    problems.extend(services::shadows(declaration));
    problems.extend(overfull(nodes.values().map(|spec| {
        let subnet = spec.ip.and_then(|ip| site.subnet_of(ip));
        let served_by = subnet.and_then(|(_, subnet)| subnet.racks.iter().min());
        served_by.or(spec.rack.as_ref())
    })));
    problems
}

/// Every mistake in a site, its nodes aside.
pub fn site(site: &Site) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(site.domain.as_deref().and_then(domain));
    ssh_keys(&site.ssh_keys, &mut problems);
    backup_keys(&site.backup_keys, &mut problems);
    for (key, count) in [
        ("subnet", site.subnets.len()),
        ("profile", site.profiles.len()),
        ("layout", site.layouts.len()),
        ("role", site.roles.len()),
        ("host", site.hosts.len()),
        ("cluster", site.clusters.len()),
    ] {
        if count > TABLES {
            let message = format!("the site has {count} {key}s, and the limit is {TABLES}");
            problems.push(Problem::new(&[key], message, "remove some"));
        }
    }
    subnets::check(site, &mut problems);
    reservations::check(site, &mut problems);
    layouts::check(site, &mut problems);
    profiles::check(site, &mut problems);
    power::check(site, &mut problems);
    services::check(site, &mut problems);
    steps::check(site, &mut problems);
    clusters::check(site, &mut problems);
    webhooks::check(site, &mut problems);
    netbox::check(site, &mut problems);
    problems
}

/// Every mistake in the `vars` of a request to deploy.
pub fn deployment_vars(vars: &std::collections::BTreeMap<String, super::Var>) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut table = Table {
        kind: "",
        name: "",
        problems: &mut problems,
    };
    vars::check(None, vars, None, &mut table);
    for problem in &mut problems {
        problem.path.retain(|key| !key.is_empty());
    }
    problems
}

/// Collects the problems of one table.
struct Table<'a> {
    kind: &'a str,
    name: &'a str,
    problems: &'a mut Vec<Problem>,
}

impl Table<'_> {
    fn fault(&mut self, keys: &[&str], message: impl Into<String>, fix: impl Into<String>) {
        let path = [&[self.kind, self.name], keys].concat();
        self.problems.push(Problem::new(&path, message, fix));
    }
}

fn domain(domain: &str) -> Option<Problem> {
    let (message, fix) = if domain.len() > DOMAIN_CHARS {
        let message = format!("the domain is longer than {DOMAIN_CHARS} characters");
        (message, "shorten it, so that a node's full name fits DNS")
    } else if domain.split('.').any(|part| part.parse::<Label>().is_err())
        || domain.parse::<std::net::Ipv4Addr>().is_ok()
    {
        let fix = "join letters, digits and hyphens with dots, like lab.example";
        (format!("{domain:?} is not a domain name"), fix)
    } else {
        return None;
    };
    Some(Problem::new(&["domain"], message, fix))
}

/// The messages never quote a key, which may be a private one pasted by mistake.
fn ssh_keys(keys: &[String], problems: &mut Vec<Problem>) {
    if keys.len() > SSH_KEYS {
        let message = format!(
            "{} keys are listed, and the limit is {SSH_KEYS}",
            keys.len()
        );
        problems.push(Problem::new(&["ssh_keys"], message, "remove some"));
        return;
    }
    for (index, key) in keys.iter().enumerate() {
        let message = if key.contains("PRIVATE KEY") {
            "this is a private key".to_owned()
        } else if key.len() > SSH_KEY_BYTES {
            format!("this key is longer than {SSH_KEY_BYTES} bytes")
        } else if !is_one_line(key) {
            "this key is not one line of text".to_owned()
        } else if !is_public_key(key) {
            "this is not an SSH public key, or only a part of one".to_owned()
        } else {
            continue;
        };
        let fix = "paste the one line of a .pub file: its type, its base64 text and any comment";
        let path = ["ssh_keys", &index.to_string()];
        problems.push(Problem::new(&path, message, fix));
    }
}

/// It decodes the key, so one that was cut short is none.
pub fn is_public_key(key: &str) -> bool {
    let words: Vec<&str> = key.split(' ').filter(|it| !it.is_empty()).take(2).collect();
    ssh_key::PublicKey::from_openssh(&words.join(" ")).is_ok()
}

fn backup_keys(keys: &[String], problems: &mut Vec<Problem>) {
    if keys.len() > SSH_KEYS {
        let message = format!(
            "{} keys are listed, and the limit is {SSH_KEYS}",
            keys.len()
        );
        return problems.push(Problem::new(&["backup_keys"], message, "remove some"));
    }
    let parsed = keys.iter().filter_map(|key| key.parse().ok());
    let (new, old): (Vec<_>, Vec<_>) =
        parsed.partition(|it| matches!(it, BackupKey::PostQuantum(_)));
    if !new.is_empty() && !old.is_empty() {
        let message = "age does not encrypt to post-quantum keys (age1pq…) and others at once";
        problems.push(Problem::new(&["backup_keys"], message, "keep one kind"));
    }
    for (index, key) in keys.iter().enumerate() {
        if let Err(Problem { message, fix, .. }) = key.parse::<BackupKey>() {
            problems.push(Problem::new(
                &["backup_keys", &index.to_string()],
                message,
                fix,
            ));
        }
    }
}

/// Whether text can be shown, and put in a script, as one line.
fn is_one_line(text: &str) -> bool {
    super::printable(text, usize::MAX) == text.trim_matches(' ')
}
