//! Makes the reference pages for keys, commands, codes and metrics, and fails
//! where the committed page differs. [`REGENERATE`] writes them again.

use super::anchor;
use crate::harness::source_tree;
use clap::{Arg, Command, CommandFactory};
use rackd_model::Webhook;
use rackd_protocol::api::Code;
use serde_json::Value;
use std::collections::BTreeMap;

const REGENERATE: &str = "UPDATE_EXPECT=1 scripts/test reference_page";

fn compare(name: &str, title: &str, body: &str) {
    let page = format!("# {title}\n\nMade from the code by `{REGENERATE}`.\n{body}");
    let path = source_tree().join(format!("docs/reference/{name}.md"));
    expect_test::expect_file![path].assert_eq(&page);
}

fn row(cells: &[&str]) -> String {
    let cells = cells.iter().map(|it| it.trim().replace('|', "\\|"));
    format!("| {} |\n", Vec::from_iter(cells).join(" | ")).replace("  ", " ")
}

fn section(heading: &str, columns: &[&str]) -> String {
    let rule = vec!["---"; columns.len()];
    format!("\n{heading}\n\n{}{}", row(columns), row(&rule))
}

fn quoted(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|it| format!("`{}`", it.as_ref()))).join(", ")
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let target = schema["$ref"].as_str();
    target.map_or(schema, |it| root.pointer(&it[1..]).unwrap())
}

/// A description's first paragraph, and the words of an enumeration. Any other
/// paragraph describes the type, for which an example is shorter.
fn meaning(root: &Value, field: &Value) -> String {
    let schema = resolve(root, field);
    let described = field["description"].as_str();
    let text = described.or(schema["description"].as_str()).unwrap_or("");
    let mut meaning = text.split("\n\n").next().unwrap().to_owned();
    let mut words = Vec::from_iter(list(&schema["enum"]).filter_map(Value::as_str));
    if words.iter().all(|it| meaning.contains(&format!("`{it}`"))) {
        words.clear();
    }
    for (place, word) in words.iter().enumerate() {
        let start = format!("`{word}`: ");
        let told = text.split("\n\n").find_map(|it| it.strip_prefix(&start));
        let told = told.map(|it| format!(" ({})", it.trim_end_matches('.')));
        let end = if place + 1 == words.len() { '.' } else { ',' };
        meaning += &format!(" `{word}`{}{end}", told.unwrap_or_default());
    }
    if let (Some(example), None) = (schema["examples"][0].as_str(), field.get("default")) {
        meaning += &format!(" Like `{example}`.");
    }
    if let (Some(least @ 1..), Some(most)) =
        (schema["minimum"].as_u64(), schema["maximum"].as_u64())
    {
        meaning += &format!(" {least} to {most}.");
    }
    meaning.replace('\n', " ")
}

/// The table of described keys that a key holds, and its path.
fn table<'a>(root: &'a Value, field: &'a Value, path: &str) -> Option<(String, &'a Value)> {
    let schema = resolve(root, field);
    if let Some(named) = schema["patternProperties"].as_object() {
        return table(root, named.values().next()?, &format!("{path}.NAME"));
    }
    let item = resolve(root, schema.get("items").unwrap_or(schema));
    match item["properties"].as_object() {
        Some(keys) if keys.values().any(|it| it["description"].is_string()) => {
            Some((path.to_owned(), item))
        }
        _ => list(&schema["anyOf"]).find_map(|it| table(root, it, path)),
    }
}

fn keys(root: &Value) -> String {
    let mut tables = vec![(String::new(), root)];
    let (mut page, mut done) = (String::new(), 0);
    while let Some((path, schema)) = tables.get(done).cloned() {
        let heading = match done {
            0 => format!("## `{}`", root["title"].as_str().unwrap()),
            _ => format!("### `{path}`"),
        };
        page += &section(&heading, &["key", "meaning"]);
        for (key, field) in schema["properties"].as_object().unwrap() {
            let mut name = format!("`{key}`");
            // Disk hints are listed under their plainest use, which does not come first.
            let path = format!("{path}.{key}").replace("layout.NAME.keep", "node.NAME.disk");
            if let Some((path, below)) = table(root, field, path.trim_start_matches('.')) {
                // A table that several keys hold is listed once.
                let known = tables.iter().find(|(_, it)| *it == below).cloned();
                name = format!(
                    "[{name}](#{})",
                    anchor(known.as_ref().map_or(&path, |it| &it.0))
                );
                tables.extend(known.is_none().then_some((path, below)));
            }
            let mut meaning = meaning(root, field);
            if list(&schema["required"]).any(|it| it == key) {
                meaning.insert_str(0, "Required. ");
            } else if !field["default"].is_null() {
                meaning += &format!(" Default `{}`.", field["default"]);
            }
            page += &row(&[&name, &meaning]);
        }
        done += 1;
    }
    page
}

#[test]
fn the_reference_page_of_keys_is_current() {
    let body = keys(&rackd_sitefile::schema()) + &keys(&rackd_daemon::Config::schema());
    compare("keys", "Keys", &body);
}

fn flag_row(arg: &Arg) -> String {
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let words = arg.get_possible_values();
        if !words.is_empty() {
            help += &format!(" ({})", quoted(words.iter().map(|it| it.get_name())));
        }
        if let [default] = arg.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    row(&[&format!("`{arg}`"), &help])
}

/// The commands at or under this one that do something, each with its words.
fn leaves(command: &Command, words: String) -> Vec<(String, &Command)> {
    if !command.has_subcommands() {
        return vec![(words, command)];
    }
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    let below = shown.flat_map(|it| leaves(it, format!("{words} {}", it.get_name())));
    below.collect()
}

fn commands(program: Command) -> String {
    /// A flag that so many commands take is described once.
    const SHARED: usize = 3;
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let name = program.get_name();
    let globals = program.get_arguments().filter(|it| it.is_global_set());
    let mut page = section(&format!("## {name}"), &["every command takes", "meaning"]);
    page.extend(globals.map(flag_row));

    let global = |arg: &Arg| {
        program
            .get_arguments()
            .any(|it| it.get_id() == arg.get_id())
    };
    let own = |arg: &&Arg| !arg.is_hide_set() && !global(arg);
    let described = |arg: &&Arg| arg.get_help().is_some() || !arg.is_positional();
    let leaves = leaves(&program, name.to_owned());
    let mut uses = BTreeMap::<_, usize>::new();
    for arg in leaves
        .iter()
        .flat_map(|(_, it)| it.get_arguments().filter(own))
    {
        *uses.entry(flag_row(arg)).or_default() += usize::from(described(&arg));
    }
    uses.retain(|_, count| *count >= SHARED);
    if !uses.is_empty() {
        page += &section("### Shared flags", &["several commands take", "meaning"]);
        page.extend(uses.keys().cloned());
    }

    page += &section(
        &format!("### Commands of {name}"),
        &["command, then its flags", "meaning"],
    );
    for (words, command) in leaves {
        let (mut usage, mut shared, mut rows) = (
            words[name.len() + 1..].to_owned(),
            Vec::new(),
            String::new(),
        );
        for arg in command.get_arguments().filter(own) {
            if arg.is_positional() {
                usage += &format!(" {arg}");
            }
            if uses.contains_key(&flag_row(arg)) {
                shared.extend(arg.get_long().map(|it| format!("--{it}")));
            } else if described(&arg) {
                rows += &flag_row(arg);
            }
        }
        let mut about = command.get_about().unwrap().to_string();
        if !shared.is_empty() {
            about += &format!(". Shared: `{}`", shared.join(" "));
        }
        page += &(row(&[&format!("**`{usage}`**"), &about]) + &rows);
    }
    page
}

#[test]
fn the_reference_page_of_commands_is_current() {
    let programs = [
        rackd_cli::Cli::command(),
        rackd_daemon::Arguments::command(),
    ];
    let body = "`--help` adds examples.\n".to_owned() + &programs.map(commands).concat();
    compare("commands", "Commands", &body);
}

#[test]
fn the_reference_page_of_codes_is_current() {
    let help = rackd_cli::Cli::command()
        .get_after_help()
        .unwrap()
        .to_string();
    let (_, statuses) = help.split_once("Exit status: ").unwrap();
    let mut page = format!("\n## Exit statuses\n\n{statuses}\n");

    page += &section("## API errors", &["code", "HTTP status"]);
    for code in Code::ALL {
        page += &row(&[&format!("`{code}`"), code.status().as_str()]);
    }

    page += &section("## Words in answers", &["type", "values"]);
    let api = rackd_region::openapi();
    for name in [
        "Stage",
        "Verdict",
        "PowerFault",
        "ClusterState",
        "WebhookState",
    ] {
        page += &row(&[name, &meaning(&api, &api["components"]["schemas"][name])]);
    }

    page += &section("## Event kinds", &["first word", "after the dot"]);
    let filters = Vec::from_iter(Webhook::filters());
    for group in filters.iter().filter(|it| !it.contains('.')) {
        let start = format!("{group}.");
        let kinds = filters.iter().filter_map(|it| it.strip_prefix(&start));
        page += &row(&[&format!("`{group}`"), &quoted(kinds)]);
    }
    compare("codes", "Codes", &page);
}

/// Metrics have their help text only where they are served, so this takes the
/// scrapes of a busy rack and of its region.
pub fn compare_metrics(rack: &str, region: &str) {
    let mut sections = BTreeMap::<&str, BTreeMap<&str, String>>::new();
    for (scrape, role, other) in [(rack, "Rack", region), (region, "Region", rack)] {
        for family in scrape.split("# HELP ").skip(1) {
            let (name, help) = family.lines().next().unwrap().split_once(' ').unwrap();
            let mut labels = Vec::new();
            let mut outcomes = Vec::new();
            let series = family.lines().filter_map(|it| it.split(['{', '}']).nth(1));
            for (key, value) in series
                .flat_map(|it| it.split(','))
                .filter_map(|it| it.split_once('='))
            {
                if !labels.contains(&key) && key != "le" && (role, key) != ("Rack", "rack") {
                    labels.push(key);
                }
                outcomes.extend((key == "outcome").then_some(value.trim_matches('"')));
            }
            let (mut shown, mut help) = (name.to_owned(), help.to_owned());
            if !labels.is_empty() {
                shown += &format!("{{{}}}", labels.join(","));
            }
            if !outcomes.is_empty() {
                help = format!("{}: {}.", help.trim_end_matches('.'), quoted(outcomes));
            }
            let both = other.contains(&format!("# HELP {name} "));
            let rows = sections
                .entry(if both { "Every host" } else { role })
                .or_default();
            rows.insert(name, row(&[&format!("`{shown}`"), &help]));
        }
    }
    let mut page = "A rack's metrics also have the label `rack`.\n".to_owned();
    for (role, rows) in sections {
        page += &section(&format!("## {role}"), &["metric", "meaning"]);
        page.extend(rows.into_values());
    }
    compare("metrics", "Metrics", &page);
}
