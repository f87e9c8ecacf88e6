//! Takes typed values out of parsed TOML. A mistake is noted and reading goes
//! on, so that one run finds them all.

use super::{Diagnostic, diagnostic::Source};
use rackd_model::{Declaration, Invalid, Problem};
use std::{collections::HashSet, str::FromStr};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// Past these, further syntax errors are most likely echoes of the first.
const SYNTAX_ERRORS: usize = 20;
/// Typing slips that still count as the same word.
const TYPO_DISTANCE: usize = 2;

pub(super) type Value<'a> = &'a Spanned<DeValue<'a>>;

/// The mistakes found while reading.
pub(super) struct Notes<'a> {
    source: &'a Source,
    pub diagnostics: Vec<Diagnostic>,
    /// The keys, in lower case, whose values could not be read.
    unread: HashSet<Vec<String>>,
    /// The lines that have a syntax error, and need no second message.
    garbled: HashSet<usize>,
    /// Some subnet's addresses are not known.
    pub lost_subnet: bool,
}

impl<'a> Notes<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self {
            source,
            diagnostics: Vec::new(),
            unread: HashSet::new(),
            garbled: HashSet::new(),
            lost_subnet: false,
        }
    }

    /// Notes the parser's errors, and tells whether the tables that it recovered
    /// can be trusted: they can if only values were damaged.
    pub fn syntax(&mut self, errors: &[toml::de::Error]) -> bool {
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
            let diagnostic = self.source.at(offset(error), message, fix);
            self.diagnostics.push(diagnostic);
        }
        sound
    }

    pub fn fault(&mut self, path: &[&str], offset: usize, message: &str, fix: &str) {
        self.give_up(path);
        self.report(path, offset, message, fix);
    }

    /// Like `fault`, but what is at `path` is still checked.
    pub fn report(&mut self, path: &[&str], offset: usize, message: &str, fix: &str) {
        let path = path.iter().map(|key| (*key).to_owned()).collect();
        self.add(self.source.at(offset, message, fix).under(path));
    }

    pub fn add(&mut self, diagnostic: Diagnostic) {
        if diagnostic
            .line
            .is_none_or(|line| !self.garbled.contains(&line))
        {
            self.diagnostics.push(diagnostic);
        }
    }

    fn give_up(&mut self, path: &[&str]) {
        let keys = path.iter().take(3).map(|key| key.to_ascii_lowercase());
        self.unread.insert(keys.collect());
    }

    /// Whether `problem` only follows from a value that could not be read.
    pub fn explains(&self, problem: &Problem, declaration: &Declaration) -> bool {
        let path = problem.path.as_slice();
        let unread = |keys: &[&str]| {
            let keys: Vec<_> = keys.iter().map(|key| (*key).to_owned()).collect();
            self.unread.contains(&keys)
        };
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

/// One table, and the keys that have been asked of it.
pub(super) struct Keys<'a, 'n, 's> {
    table: &'a DeTable<'a>,
    path: Vec<&'a str>,
    /// Where the table starts.
    offset: usize,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, &'static str)>,
    pub notes: &'n mut Notes<'s>,
}

impl<'a, 'n, 's> Keys<'a, 'n, 's> {
    pub fn root(table: &'a DeTable<'a>, notes: &'n mut Notes<'s>) -> Self {
        Self {
            table,
            path: Vec::new(),
            offset: 0,
            known: Vec::new(),
            missing: Vec::new(),
            notes,
        }
    }

    /// The table that `value` should be, found under `keys` of this one.
    pub fn inner(
        &mut self,
        keys: &[&'a str],
        value: Value<'a>,
        fix: &str,
    ) -> Option<Keys<'a, '_, 's>> {
        let Some(table) = value.get_ref().as_table() else {
            return self.wrong_type(keys, value, "a table", fix);
        };
        Some(Keys {
            path: [&self.path, keys].concat(),
            offset: value.span().start,
            ..Keys::root(table, self.notes)
        })
    }

    pub fn fault(&mut self, keys: &[&str], offset: usize, message: &str, fix: &str) {
        let path = [&self.path, keys].concat();
        self.notes.fault(&path, offset, message, fix);
    }

    /// Nothing more is worth saying about this table.
    pub fn give_up(&mut self) {
        self.notes.give_up(&self.path);
    }

    pub fn wrong_type<T>(
        &mut self,
        keys: &[&str],
        value: Value<'a>,
        wanted: &str,
        fix: &str,
    ) -> Option<T> {
        let found = match value.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        let message = format!("expected {wanted}, found {found}");
        self.fault(keys, value.span().start, &message, fix);
        None
    }

    pub fn get(&mut self, key: &'static str) -> Option<Value<'a>> {
        self.known.push(key);
        self.table.get(key)
    }

    /// A second look at a key that has been asked for.
    pub fn peek(&self, key: &str) -> Option<Value<'a>> {
        self.table.get(key)
    }

    /// Notes that `key` must be there; `example` is a value for it.
    pub fn require(&mut self, key: &'static str, example: &'static str) {
        if !self.table.contains_key(key) {
            self.missing.push((key, example));
        }
    }

    /// Reads `value`, which is text, as a `T`.
    pub fn parse<T>(&mut self, key: &str, value: Value<'a>, read: Parse<T>) -> Option<T> {
        let Some(text) = value.get_ref().as_str() else {
            let fix = match (value.get_ref(), read("")) {
                (DeValue::Array(_), _) => "write one value, without brackets".to_owned(),
                (_, Err(invalid)) => format!("in double quotes, {}", invalid.fix),
                (_, Ok(_)) => "put it in double quotes".to_owned(),
            };
            return self.wrong_type(&[key], value, "text", &fix);
        };
        let offset = value.span().start;
        read(text)
            .map_err(|invalid| self.fault(&[key], offset, &invalid.message, &invalid.fix))
            .ok()
    }

    pub fn text<T>(&mut self, key: &'static str, read: Parse<T>) -> Option<T> {
        let value = self.get(key)?;
        self.parse(key, value, read)
    }

    pub fn word<T: FromStr<Err = Invalid>>(&mut self, key: &'static str) -> Option<T> {
        self.text(key, str::parse)
    }

    pub fn items(&mut self, key: &'static str) -> &'a [Spanned<DeValue<'a>>] {
        let Some(value) = self.get(key) else {
            return &[];
        };
        let fix = format!("put it in square brackets: {key} = [ … ]");
        let items = value.get_ref().as_array().map(|items| &**items);
        items
            .or_else(|| self.wrong_type(&[key], value, "a list", &fix))
            .unwrap_or_default()
    }

    pub fn list<T>(&mut self, key: &'static str, read: Parse<T>) -> Vec<T> {
        let items = self.items(key).iter();
        items
            .filter_map(|item| self.parse(key, item, read))
            .collect()
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        let value = self.get(key)?;
        let fix = "write true or false, without quotes";
        let flag = value.get_ref().as_bool();
        flag.or_else(|| self.wrong_type(&[key], value, "true or false", fix))
    }

    pub fn number(&mut self, key: &'static str, fix: &str) -> Option<u16> {
        let value = self.get(key)?;
        let Some(integer) = value.get_ref().as_integer() else {
            return self.wrong_type(&[key], value, "a whole number", fix);
        };
        let message = format!("{integer} is out of range");
        u16::from_str_radix(integer.as_str(), integer.radix())
            .map_err(|_| self.fault(&[key], value.span().start, &message, fix))
            .ok()
    }

    /// Reports the keys that nobody asked for, then those that are missing.
    pub fn finish(mut self) {
        for (key, value) in self.table {
            let (name, offset) = (&**key.get_ref(), key.span().start);
            if self.known.contains(&name) {
                continue;
            }
            let meant = nearest(name, &self.known);
            let fix = match (meant, &self.path[..]) {
                (Some(meant), _) => format!("did you mean {meant}?"),
                (None, [_, ..]) if matches!(name, "domain" | "ssh_keys" | "backup_keys") => {
                    "move it to the top of the file, above the first [table]".to_owned()
                }
                (None, [kind, table]) if value.get_ref().is_table() && *kind != "node" => {
                    self.missing.clear();
                    format!("a name with a dot needs quotes: [{kind}.\"{table}.{name}\"]")
                }
                (None, _) => format!("use one of: {}", self.known.join(", ")),
            };
            if let Some(meant) = meant.filter(|meant| !self.table.contains_key(*meant)) {
                self.missing.retain(|(key, _)| *key != meant);
                self.notes.give_up(&[&self.path[..], &[meant]].concat());
            }
            let path = [&self.path[..], &[name]].concat();
            let message = format!("unknown key {name:?}");
            self.notes.fault(&path, offset, &message, &fix);
        }
        for (key, example) in std::mem::take(&mut self.missing) {
            let (message, fix) = (
                format!("{key} is missing"),
                format!("add {key} = {example}"),
            );
            self.fault(&[key], self.offset, &message, &fix);
        }
    }
}

pub(super) type Parse<T> = fn(&str) -> Result<T, Invalid>;

/// The known key that `typed` is a slip for, or another tool's word for.
fn nearest(typed: &str, known: &[&'static str]) -> Option<&'static str> {
    let typed = typed.to_ascii_lowercase().replace('-', "_");
    let typed = match typed.as_str() {
        "router" | "routers" | "gw" => "gateway",
        "nameserver" | "nameservers" | "dns_servers" => "dns",
        "range" => "pool",
        "network" | "prefix" => "cidr",
        "address" | "ip_address" | "ipv4" => "ip",
        "mac_address" | "macaddress" | "hwaddr" => "mac",
        "user_data" | "userdata" | "cloud_config" => "cloud_init",
        "args" | "append" | "kernel_args" => "cmdline",
        "lease_time" => "lease",
        "ssh_authorized_keys" => "ssh_keys",
        other => other,
    };
    let distances = known
        .iter()
        .filter(|key| key.len().abs_diff(typed.len()) <= TYPO_DISTANCE)
        .map(|key| (strsim::damerau_levenshtein(typed, key), *key));
    let (distance, key) = distances.min()?;
    (distance <= TYPO_DISTANCE.min(key.len() / 2)).then_some(key)
}
