//! Reads `sweep.txt`, and compares it with the commands and routes that there are.

use crate::harness::source_tree;
use std::fs;

pub struct Step {
    /// For the table.
    pub title: String,
    pub action: Action,
    pub fails: bool,
}

pub enum Action {
    AtRegion(String),
    AtRack(String),
    /// A method, a path and a body.
    Request([String; 3]),
}

/// It panics if the file leaves out a command or a route.
pub fn all() -> Vec<Step> {
    let (mut steps, mut covered) = (Vec::new(), Vec::new());
    let text = read("benches/speed/rows/sweep.txt");
    for line in text
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with('#'))
    {
        let (fails, line) = (line.starts_with('!'), line.trim_start_matches('!'));
        let (kind, rest) = line.split_once(' ').unwrap();
        let mut add = |title: String, action| {
            steps.push(Step {
                title,
                action,
                fails,
            })
        };
        let mut request = |parts: [&str; 3], note: &str| {
            let [method, path, _] = parts;
            covered.push(format!("{method} {}", path.split('?').next().unwrap()));
            add(
                format!("`{method} {path}`{note}"),
                Action::Request(parts.map(str::to_owned)),
            );
        };
        match kind {
            "resource" => {
                let [kind, name, spec] = Vec::from_iter(rest.splitn(3, ' '))[..] else {
                    panic!("{line}");
                };
                let (all, one) = (
                    format!("/v1/site/{kind}"),
                    format!("/v1/site/{kind}/{name}"),
                );
                let new = format!(r#"{{"name": "{name}", "spec": {spec}}}"#);
                request(["POST", &all, &new], &format!(", {name}"));
                request(["GET", &all, ""], "");
                request(["GET", &one, ""], "");
                request(["PUT", &one, &format!(r#"{{"spec": {spec}}}"#)], "");
                request(["DELETE", &one, ""], "");
            }
            "GET" | "POST" | "PUT" | "DELETE" => {
                let (path, body) = rest.split_once(' ').unwrap_or((rest, ""));
                request([kind, path, body], "");
            }
            "rackctl" => {
                let words = rest.split(" | ").next().unwrap();
                covered.extend(rest.split(" | ").map(str::to_owned));
                add(format!("`{words}`"), Action::AtRegion(words.to_owned()));
            }
            "at-rack" => add(
                format!("`{rest}` at a rack"),
                Action::AtRack(rest.to_owned()),
            ),
            "unmeasured" => {
                let (names, _why) = rest.split_once(" : ").unwrap();
                covered.extend(names.split(" | ").map(str::to_owned));
            }
            _ => panic!("sweep.txt has no kind of line like {line}"),
        }
    }
    let mut missing = commands();
    missing.retain(|name| {
        !covered
            .iter()
            .any(|it| format!("{it} ").starts_with(&format!("{name} ")))
    });
    missing.extend(
        routes()
            .into_iter()
            .filter(|route| !covered.iter().any(|it| fits(route, it))),
    );
    assert!(
        missing.is_empty(),
        "add to benches/speed/rows/sweep.txt: {missing:?}"
    );
    steps
}

pub fn read(path: &str) -> String {
    fs::read_to_string(source_tree().join(path)).unwrap()
}

/// Other tests keep the reference and the OpenAPI document in step with the programs.
fn commands() -> Vec<String> {
    let page = read("docs/reference/commands.md");
    let (own, _) = page.split_once("\n## rackd").unwrap();
    let name = |line: &str| {
        let rest = line.strip_prefix("| **`")?;
        Some(rest.split(['`', '<', '[']).next()?.trim().to_owned())
    };
    let names = Vec::from_iter(own.lines().filter_map(name));
    assert!(names.iter().any(|it| it == "node deploy"));
    names
}

fn routes() -> Vec<String> {
    let document: serde_json::Value = serde_json::from_str(&read("docs/openapi.json")).unwrap();
    let mut routes = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes
}

fn fits(route: &str, request: &str) -> bool {
    let [route, request] = [route, request].map(|it| Vec::from_iter(it.split('/')));
    route.len() == request.len()
        && route
            .iter()
            .zip(&request)
            .all(|(a, b)| a == b || a.starts_with('{'))
}
