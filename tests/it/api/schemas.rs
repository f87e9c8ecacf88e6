//! The JSON Schemas of `site.toml` and `rackd.toml`, under Python's jsonschema.

use super::{file, python};
use crate::harness::{Outcome, SUBNET, programs, source_tree};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const SITE: &str = "site.schema.json";
const HOST: &str = "rackd.schema.json";

fn committed(name: &str) -> PathBuf {
    source_tree().join("config").join(name)
}

/// For each schema and TOML text, the keywords of the schema that it breaks.
fn broken(cases: &[(PathBuf, String)]) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cases.json");
    fs::write(&path, json!(cases).to_string()).unwrap();
    let mut validate = Command::new(python());
    Outcome::of(validate.arg(file("validate.py")).arg(path))
        .expect(0)
        .json()
}

/// What rackd itself says against a file.
fn complaints(schema: &str, text: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file.toml");
    fs::write(&path, text).unwrap();
    match schema {
        SITE => rackd_sitefile::load(&path).err().map(|all| {
            let each = all
                .0
                .iter()
                .map(|it| format!("{}; {}\n", it.message, it.fix));
            each.collect()
        }),
        _ => rackd_daemon::Config::load(&path)
            .err()
            .map(|all| all.to_string()),
    }
    .unwrap_or_default()
}

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path, ending));
        } else if path.extension().is_some_and(|it| it == ending) {
            found.push(path);
        }
    }
    found
}

#[test]
fn each_example_and_what_init_writes_passes_the_schema_that_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let mut init = Command::new(programs().rackctl);
    init.args("init --interface far0 --cidr 10.12.0.0/22".split(' '));
    Outcome::of(init.current_dir(&folder).env("HOME", folder.path())).expect(0);
    let mut paths = files(folder.path(), "toml");
    paths.extend(files(&committed(""), "toml"));
    // It describes a lab.
    paths.retain(|path| !path.ends_with("triangle.toml"));
    let case = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        let named = text.lines().next().unwrap().strip_prefix("#:schema ");
        let named = named.unwrap_or_else(|| panic!("{path:?} starts with no #:schema line"));
        (path.with_file_name(named), text)
    };
    let cases: Vec<_> = paths.iter().map(case).collect();
    assert!(cases.len() > 10);
    for (path, broken) in paths.iter().zip(broken(&cases)) {
        assert!(broken.is_empty(), "{path:?}: {broken:?}");
    }
}

#[test]
fn each_example_in_the_manual_is_part_of_a_valid_file() {
    let mut pages = files(&source_tree().join("docs"), "md");
    pages.push(source_tree().join("README.md"));
    let places = [
        (SITE, ""),
        (SITE, "[cluster.c]"),
        (HOST, ""),
        (HOST, "[rack]"),
    ];
    let mut cases = Vec::new();
    for page in pages {
        for rest in fs::read_to_string(page).unwrap().split("```toml").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            cases.extend(
                places.map(|(schema, table)| (committed(schema), table.to_owned() + block)),
            );
        }
    }
    assert!(cases.len() > 10 * places.len());
    for (tries, broken) in cases.chunks(4).zip(broken(&cases).chunks(4)) {
        // An excerpt may leave out what is required.
        let fits = |broken: &Vec<String>| broken.iter().all(|it| it == "required");
        assert!(broken.iter().any(fits), "{}: {broken:?}", tries[0].1);
    }
}

#[test]
fn the_schemas_and_rackd_agree_on_typical_mistakes_and_odd_spellings() {
    let site = |more: &str| (SITE, format!("{SUBNET}{more}"));
    let node = |more: &str| site(&format!("[node.a]\nmac = '5254.0012.0001'\n{more}"));
    let rack = |more: &str| {
        (
            HOST,
            format!("[rack]\nname = 'dc0'\nadmin = 'eth1'\n{more}"),
        )
    };
    #[rustfmt::skip]
    let cases = [
        (site("lease = '1 hour 30min'"), ""),
        (site("[profile.'A.b']\nimage = { x86_64 = 'a' }\ndisk.min_size = '1.5 tb'"), ""),
        (node("tags = ['a', 'a']"), ""),
        (rack("regions = 'https://[::1]'\nimage_rate = '1.5 Gbit'"), ""),
        (site("gatway = '198.19.0.1'"), "additionalProperties"),
        (site("gateway = '198.19.0.1/24'"), "format"),
        (site("mtu = '9000'"), "type"),
        (site("mtu = 90"), "minimum"),
        (site("lease = '3600'"), "pattern"),
        (site("unknown = 'accept'"), "enum"),
        (site("dns = '198.19.0.1'"), "type"),
        (site("[subnet.b]\ncidr = '10.0.0.0/24'"), "required"),
        (site("[subnet.b]\ncidr = '10.0.0.0'\ndhcp = 'off'"), "pattern"),
        (site("[subnets.b]"), "additionalProperties"),
        (site("[profile.p]\nboot = 'always'"), "required"),
        (site("[node.web_1]\nmac = '52:54:00:12:00:01'"), "additionalProperties"),
        (site("[node.a]\nmac = '52:54:00:12:00'"), "pattern"),
        (node("disk = { min_size = '100G' }"), "pattern"),
        (node("power = { driver = 'ipmi', password = 'hunter2' }"), "type"),
        (site("[cluster.c]\nroles.a = 'a'\nvars.version = 1.30"), "anyOf"),
        (site("[cluster.c]\nroles.a = 'a'\nstages = [{ roles = ['a'], ready = ['ping'] }]"), "pattern"),
        ((HOST, String::new()), "required"),
        (rack(""), "required"),
        (rack("regions = ['http://10.10.0.10']"), "anyOf"),
        (rack("regions = ['https://10.10.0.10']\n[region]"), "false"),
        (rack("http_port = 0\n[region]"), "minimum"),
        (rack("[region]\nlisten = '7443'"), "pattern"),
        (rack("[region]\nstate_dir = '/srv'"), "additionalProperties"),
    ];
    let texts = cases
        .clone()
        .map(|((schema, text), _)| (committed(schema), text));
    for (((schema, text), keyword), broken) in cases.iter().zip(broken(&texts)) {
        assert_eq!(broken.join(" "), *keyword, "{text}");
        let said = complaints(schema, text);
        assert_eq!(said.is_empty(), keyword.is_empty(), "{text}\n{said}");
    }
}

/// Calls `visit` for each table of fixed keys. `around` is the TOML before and
/// after a value at this place.
fn tables(root: &Value, at: &Value, around: [&str; 2], visit: &mut dyn FnMut(&Value, [&str; 2])) {
    let mut inner = |at: &Value, open: &str, close: &str| {
        let (open, close) = (around[0].to_owned() + open, close.to_owned() + around[1]);
        tables(root, at, [&open, &close], visit);
    };
    // A cluster's variables hold further ones, without end.
    if let Some(to) = at["$ref"].as_str().filter(|to| !to.ends_with("/Var")) {
        inner(root.pointer(&to[1..]).expect(to), "", "");
    }
    for choice in at["anyOf"].as_array().into_iter().flatten() {
        inner(choice, "", "");
    }
    if let Some(item) = at.get("items") {
        inner(item, "[", "]");
    }
    for (_, entry) in at["patternProperties"].as_object().into_iter().flatten() {
        inner(entry, "{ name = ", " }");
    }
    for (key, value) in at["properties"].as_object().into_iter().flatten() {
        inner(value, &format!("{{ {key} = "), " }");
    }
    if at.get("properties").is_some() {
        visit(at, around);
    }
}

/// The reader answers a key that it does not know with all that it does.
#[test]
fn each_table_of_the_site_schema_has_the_keys_that_are_read_and_each_is_described() {
    let mut count = 0;
    for (name, root) in [
        (SITE, rackd_sitefile::schema()),
        (HOST, rackd_daemon::Config::schema()),
    ] {
        tables(&root, &root, ["", ""], &mut |table, [open, close]| {
            let keys = table["properties"].as_object().unwrap();
            // The keys of an image for each architecture are words, and not settings.
            if open.ends_with("image = ") {
                return;
            }
            for (key, value) in keys {
                let kind = value["$ref"].as_str().and_then(|to| root.pointer(&to[1..]));
                let described = |it: &Value| it["description"].is_string();
                assert!(
                    described(value) || kind.is_some_and(described),
                    "describe {open}{key}"
                );
            }
            if name == SITE {
                let whole = format!("{open}{{ no_such_setting = 1 }}{close}");
                let said = complaints(SITE, whole[1..whole.len() - 1].trim());
                let read = said.split_once("\"no_such_setting\"; use one of: ");
                let read = read
                    .unwrap_or_else(|| panic!("{whole} is not read: {said}"))
                    .1;
                let read: BTreeSet<_> = read.lines().next().unwrap().split(", ").collect();
                let described: BTreeSet<_> = keys.keys().map(String::as_str).collect();
                assert_eq!(described, read, "{whole}: see src/sitefile/schema.rs");
                count += 1;
            }
        });
    }
    assert!(count > 20, "only {count} tables were found");
}
