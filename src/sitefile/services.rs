//! The `[dns]`, `[ntp]` and `[packages]` tables, read and written.

use super::{
    export::{Writer, quoted, unless},
    keys::address,
    reader::Keys,
};
use rackd_model::services::{Dns, Ntp, Owner, Packages, Record, Services};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn read(root: &mut Keys) -> Services {
    Services {
        dns: table(root, "dns", |keys| Dns {
            serve: keys.flag("serve").unwrap_or(true),
            forwarders: keys.list("forwarders", address),
            records: records(keys),
        }),
        ntp: table(root, "ntp", |keys| Ntp {
            serve: keys.flag("serve").unwrap_or(true),
        }),
        packages: table(root, "packages", |keys| {
            keys.require("mirrors", "[\"http://deb.debian.org/debian\"]");
            Packages {
                mirrors: keys.list("mirrors", str::parse),
                cache: keys.word("cache").unwrap_or(Packages::DEFAULT_CACHE),
            }
        }),
    }
}

fn table<T>(root: &mut Keys, name: &'static str, read: impl Fn(&mut Keys) -> T) -> Option<T> {
    let value = root.get(name)?;
    let fix = match name {
        "packages" => "start its keys with the line [packages]".to_owned(),
        _ => {
            format!("start its keys with the line [{name}]; a list of servers belongs to a subnet")
        }
    };
    let mut keys = root.inner(&[name], value, &fix)?;
    let table = read(&mut keys);
    keys.finish();
    Some(table)
}

fn records(dns: &mut Keys) -> BTreeMap<Owner, BTreeSet<Record>> {
    let mut all = BTreeMap::new();
    let Some(value) = dns.get("records") else {
        return all;
    };
    let Some(table) = value.get_ref().as_table() else {
        let fix = "write [dns.records], and under it lines like registry = \"10.12.0.5\"";
        return dns
            .wrong_type(&["records"], value, "a table", fix)
            .unwrap_or(all);
    };
    for (name, value) in table {
        let (path, offset) = (["records", &**name.get_ref()], name.span().start);
        let many = value.get_ref().as_array().map(|items| &**items);
        let mut records = BTreeSet::new();
        for item in many.unwrap_or(std::slice::from_ref(value)) {
            match item.get_ref().as_str().map(str::parse::<Record>) {
                Some(Ok(record)) => drop(records.insert(record)),
                Some(Err(it)) => dns.fault(&path, item.span().start, &it.message, &it.fix),
                None => {
                    let fix = "put the record in double quotes, and a name that has a dot too";
                    dns.wrong_type::<()>(&path, item, "text", fix);
                }
            }
        }
        match path[1].parse::<Owner>() {
            Err(invalid) => dns.fault(&path, offset, &invalid.message, &invalid.fix),
            Ok(owner) if all.contains_key(&owner) => {
                let message = "another record has this name, in other letter case";
                dns.fault(&path, offset, message, "put both in one list");
            }
            Ok(owner) => drop(all.insert(owner, records)),
        }
    }
    all
}

pub(super) fn write(out: &mut Writer, services: &Services) {
    if let Some(dns) = &services.dns {
        out.table("dns");
        out.bare("serve", unless(dns.serve, true));
        out.list("forwarders", dns.forwarders.iter().map(quoted));
        if !dns.records.is_empty() {
            out.table("dns.records");
        }
        for (owner, records) in &dns.records {
            match records.len() {
                1 => out.text(&quoted(owner), records.first()),
                _ => out.list(&quoted(owner), records.iter().map(quoted)),
            }
        }
    }
    if let Some(ntp) = &services.ntp {
        out.table("ntp");
        out.bare("serve", Some(ntp.serve));
    }
    if let Some(packages) = &services.packages {
        out.table("packages");
        out.list("mirrors", packages.mirrors.iter().map(quoted));
        out.text("cache", unless(packages.cache, Packages::DEFAULT_CACHE));
    }
}
