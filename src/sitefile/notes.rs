//! The mistakes found in a site file, less those that only follow from another.

use super::{reader::Toml, source::Source};
use rackd_model::{Declaration, Problem};
use std::collections::HashSet;

/// Past these, further syntax errors are most likely echoes of the first.
const SYNTAX_ERRORS: usize = 20;

/// The mistakes found while reading.
pub(super) struct Notes<'a> {
    source: &'a Source,
    pub problems: Vec<Problem>,
    /// The keys, in lower case, whose values could not be read.
    unread: HashSet<Vec<String>>,
    /// The lines that have a syntax error, and need no second message.
    garbled: HashSet<usize>,
    /// Some subnet's addresses are not known.
    pub lost_subnet: bool,
}

impl<'a> Notes<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        Self {
            source,
            problems: Vec::new(),
            unread: HashSet::new(),
            garbled: HashSet::new(),
            lost_subnet: false,
        }
    }

    /// Notes the parser's errors, and tells whether the tables that it recovered
    /// can be trusted: they can if only values were damaged.
    pub(crate) fn syntax(&mut self, errors: &[toml::de::Error]) -> bool {
        let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let mut errors: Vec<_> = errors.iter().collect();
        errors.sort_by_key(|error| offset(error));
        let mut sound = true;
        for error in errors {
            let (number, line) = self.source.line(offset(error));
            if !self.garbled.insert(number) {
                continue;
            }
            if self.garbled.len() > SYNTAX_ERRORS {
                return false;
            }
            sound &= line.contains('=') && !line.trim_start().starts_with('[');
            let message = format!("invalid TOML: {}", error.message());
            let fix = syntax_fix(error.message(), line);
            let problem = Problem::new(&[], message, fix);
            self.problems.push(self.source.at(offset(error), problem));
        }
        sound
    }

    /// Whether a table is written in braces.
    pub(crate) fn is_inline(&self, table: Toml) -> bool {
        self.source.text().as_bytes().get(table.span().start) == Some(&b'{')
    }

    pub(crate) fn report(&mut self, offset: usize, problem: Problem) {
        self.add(self.source.at(offset, problem));
    }

    /// Reports what is wrong with `value`, and gives up on it.
    pub(crate) fn fault(&mut self, value: Toml, problem: Problem) {
        self.give_up(&Vec::from_iter(problem.path.iter().map(String::as_str)));
        self.report(value.span().start, problem);
    }

    pub(crate) fn add(&mut self, problem: Problem) {
        if (problem.place().line).is_none_or(|line| !self.garbled.contains(&line)) {
            self.problems.push(problem);
        }
    }

    /// The site's rules have nothing more to say about what is at `path`.
    pub(crate) fn give_up(&mut self, path: &[&str]) {
        let keys = path.iter().take(3).map(|key| key.to_ascii_lowercase());
        self.unread.insert(keys.collect());
    }

    pub(crate) fn gave_up(&self, path: &[&str]) -> bool {
        let keys: Vec<_> = path.iter().map(|key| (*key).to_owned()).collect();
        self.unread.contains(&keys)
    }

    /// Whether `problem` only follows from a value that could not be read.
    pub(crate) fn explains(&self, problem: &Problem, declaration: &Declaration) -> bool {
        let path = problem.path.as_slice();
        let unread = |keys: &[&str]| self.gave_up(keys);
        let stranded = |name: &str| {
            let ip = declaration.nodes.get(name).and_then(|spec| spec.ip);
            ip.is_some_and(|ip| declaration.site.subnet_of(ip).is_none())
        };
        let keys: Vec<_> = path.iter().map(String::as_str).collect();
        (1..=keys.len().min(3)).any(|depth| unread(&keys[..depth]))
            || match keys[..] {
                ["node", name, "ip"] => (self.lost_subnet || unread(&["subnet"])) && stranded(name),
                ["node", _, "nic", ..] => self.lost_subnet || unread(&["subnet"]),
                ["node" | "role", _, "profile"] => unread(&["profile"]),
                ["cluster", name, key @ ("api_vip" | "ingress_vip")] => {
                    let cluster = declaration.site.clusters.get(name).into_iter();
                    let mut vips = cluster.flat_map(|cluster| cluster.vips());
                    self.lost_subnet
                        && vips
                            .any(|(its, ip)| its == key && declaration.site.subnet_of(ip).is_none())
                }
                ["cluster", name, "stages", ..] => ["roles", "api_vip", "ingress_vip"]
                    .iter()
                    .any(|key| unread(&["cluster", name, key])),
                ["host", name, ..] => unread(&["host", name, "driver"]),
                ["subnet", name, "rack"] => unread(&["subnet", name, "dhcp"]),
                ["profile", name, "config"] => unread(&["profile", name, "cmdline"]),
                _ => false,
            }
    }
}

fn syntax_fix(message: &str, line: &str) -> &'static str {
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    if message.contains("duplicate") {
        "each table and key may appear once; remove or rename one"
    } else if message.contains("carriage return") {
        "save the file with LF or CRLF line endings"
    } else if line.starts_with("```") {
        "remove this line, which is Markdown's"
    } else if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes: \"like these\""
    } else if line.contains('\u{a0}') {
        "this line has a non-breaking space; type a plain one"
    } else if message.contains("escape") {
        "double each backslash, or put the text in 'single quotes'"
    } else if value.is_some_and(|value| !value.starts_with(['"', '\'', '[', '{'])) {
        "put text, addresses and times in double quotes; true and false are lower case"
    } else {
        "write [table.name] or key = \"value\", and close each quote and bracket"
    }
}
