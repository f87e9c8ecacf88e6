//! The manual's links lead somewhere, and its reference is what the code says.

pub mod reference;

use crate::harness::source_tree;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Every text file at or under these places of the source tree, with its text.
fn texts(places: &str) -> Vec<(PathBuf, String)> {
    let mut paths = Vec::from_iter(places.split(' ').map(|it| source_tree().join(it)));
    let mut found = Vec::new();
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(_) if path.ends_with("node_modules") => {}
            Ok(entries) => paths.extend(entries.map(|it| it.unwrap().path())),
            Err(_) => found.extend(fs::read_to_string(&path).map(|text| (path, text))),
        }
    }
    found
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    String::from_iter(heading.to_lowercase().chars().filter(kept)).replace(' ', "-")
}

fn has_anchor(page: &Path, wanted: &str) -> bool {
    let (text, mut heading) = (fs::read_to_string(page).unwrap(), String::new());
    Parser::new(&text).any(|event| {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(part) | Event::Code(part) => heading += &part,
            Event::End(TagEnd::Heading(_)) => return anchor(&heading) == wanted,
            _ => {}
        }
        false
    })
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_index_has_every_page() {
    let mut pages = texts("README.md CHANGELOG.md docs");
    pages.retain(|(path, _)| path.extension().is_some_and(|it| it == "md"));
    let index = fs::read_to_string(source_tree().join("docs/README.md")).unwrap();
    let mut faults = Vec::new();
    for (page, text) in &pages {
        if let Ok(name) = page.strip_prefix(source_tree().join("docs"))
            && !name.ends_with("README.md")
            && !index.contains(&format!("]({})", name.display()))
        {
            faults.push(format!("the index lacks {}", name.display()));
        }
        for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, heading) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.parent().unwrap().join(file),
            };
            let found = target.exists() && (heading.is_empty() || has_anchor(&target, heading));
            if !found && !file.starts_with("https://") {
                faults.push(format!("{} links to {dest_url}", page.display()));
            }
        }
    }
    assert!(pages.len() > 10 && faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let mut named = Vec::new();
    let places =
        ".ci benches config console fuzz/checks images packaging scripts src systemd tests";
    for (file, text) in texts(&format!("{places} docs/design/architecture.md")) {
        // Man pages escape their hyphens.
        let text = text.replace("\\-", "-");
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"/.-".contains(c)) {
            let word = word.trim_end_matches('.');
            if let Some((_, page)) = word.split_once("docs/")
                && [".md", ".json"].iter().any(|it| page.ends_with(it))
            {
                named.push((file.clone(), source_tree().join("docs").join(page)));
            }
        }
    }
    assert!(named.len() > 10);
    named.retain(|(_, page)| !page.exists());
    assert!(named.is_empty(), "{named:#?}");
}

/// The rack's own tests check that each code that `why` gives is on the page.
#[test]
fn every_listed_diagnosis_is_in_the_source() {
    let source = String::from_iter(texts("src").into_iter().map(|(_, text)| text));
    let page = fs::read_to_string(source_tree().join("docs/reference/diagnoses.md")).unwrap();
    let cells = page.lines().filter_map(|row| row.split('|').nth(1));
    let mut codes = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(codes.len() > 50);
    codes.retain(|code| !source.contains(&format!("\"{code}\"")));
    assert!(codes.is_empty(), "{codes:?}");
}
