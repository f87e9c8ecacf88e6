//! The `host` blocks of ISC's dhcpd.conf, at any depth of groups and subnets.

use super::{
    Place, Source,
    collector::{Collector, Machine, quote},
    quoted_length,
};

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Open,
    Close,
    End,
    /// A string that runs to the end of the file.
    Unclosed,
}

struct Host<'a> {
    place: Place,
    name: &'a str,
    /// How many blocks are open inside it, its own included.
    depth: usize,
    statements: Vec<(Place, Vec<&'a str>)>,
}

/// Whether the file is dhcpd's.
pub(super) fn read(source: Source<'_>, collector: &mut Collector) -> bool {
    let tokens: Vec<_> = Tokens {
        rest: source.text,
        line: 1,
    }
    .collect();
    let opens_host = |three: &[(usize, Token<'_>)]| {
        matches!(three, [(_, Token::Word(word)), (_, Token::Word(_)), (_, Token::Open)]
            if word.eq_ignore_ascii_case("host"))
    };
    if !tokens.windows(3).any(opens_host) {
        return false;
    }
    let (mut words, mut start) = (Vec::new(), source.at(1));
    let (mut open, mut host): (Vec<Place>, Option<Host<'_>>) = (Vec::new(), None);
    for (line, token) in tokens {
        let here = source.at(line);
        if words.is_empty() {
            start = here;
        }
        match token {
            Token::Word(word) => {
                words.push(word);
                continue;
            }
            Token::Unclosed => collector.mistake(here, "a quote is never closed", "close it"),
            Token::End => match (&mut host, &words[..]) {
                (Some(host), _) if host.depth == 1 => host.statements.push((start, words.clone())),
                (None, ["include", path]) => {
                    let what = format!("include {path}");
                    collector.skip(start, &what, "other files are not followed");
                }
                _ => {}
            },
            Token::Open => {
                open.push(here);
                match (&mut host, &words[..]) {
                    (Some(outer), [word, _]) if word.eq_ignore_ascii_case("host") => {
                        let message = format!("host {} is never closed", quote(outer.name));
                        collector.mistake(outer.place, message, "add its }");
                        return true;
                    }
                    (Some(host), _) => {
                        host.depth += 1;
                        host.statements.push((start, vec!["if"]));
                    }
                    (None, [word, name]) if word.eq_ignore_ascii_case("host") => {
                        host = Some(Host {
                            place: start,
                            name,
                            depth: 1,
                            statements: Vec::new(),
                        });
                    }
                    _ => {}
                }
            }
            Token::Close => {
                if !words.is_empty() && host.is_some() {
                    collector.mistake(start, "the statement has no end", "add a semicolon");
                }
                if open.pop().is_none() {
                    collector.mistake(here, "this } closes nothing", "remove it");
                }
                host.iter_mut().for_each(|host| host.depth -= 1);
                if let Some(host) = host.take_if(|host| host.depth == 0) {
                    host.finish(collector);
                }
            }
        }
        words.clear();
    }
    if let Some(place) = open.pop() {
        collector.mistake(place, "this block is never closed", "add its }");
    }
    true
}

impl Host<'_> {
    fn finish(self, collector: &mut Collector) {
        let (mut mac, mut name, mut ips, mut dropped) = (None, self.name, Vec::new(), Vec::new());
        for (place, words) in &self.statements {
            let lower: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
            match lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                [] => {}
                ["hardware", "ethernet", text] => match collector.mac(*place, text) {
                    None => return,
                    found => mac = found,
                },
                ["hardware", "ethernet", ..] => {
                    let fix = "write one MAC, and end it with a semicolon";
                    return collector.mistake(*place, "hardware ethernet is not one MAC", fix);
                }
                ["fixed-address", ..] => {
                    for text in &words[1..] {
                        match text.contains(char::is_alphabetic) {
                            true => dropped.push("a fixed-address that is a name".to_owned()),
                            false => ips.extend(collector.ip(*place, text)),
                        }
                    }
                }
                ["option", "host-name", _] => name = words[2],
                ["deny" | "ignore", "booting"] | ["deleted"] => {
                    let why =
                        "dhcpd does not answer it; use unknown = \"ignore\" or `enlist reject`";
                    return collector.skip(self.place, self.name, why);
                }
                ["if"] => dropped.push("conditional statements".to_owned()),
                ["option", option, ..] => dropped.push(format!("option {}", quote(option))),
                [statement, ..] => dropped.push(quote(statement)),
            }
        }
        let Some(mac) = mac else {
            return collector.skip(self.place, self.name, "it has no Ethernet MAC");
        };
        let mut machine = Machine::new(self.place, Some(name), mac);
        ips.into_iter().for_each(|ip| machine.address(ip));
        dropped.into_iter().for_each(|what| machine.drop(what));
        collector.add(machine);
    }
}

struct Tokens<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Tokens<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (usize, Token<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let is_gap = |c: char| c.is_whitespace() || c == ',';
        loop {
            self.take(self.rest.len() - self.rest.trim_start_matches(is_gap).len());
            let (line, all) = (self.line, self.rest.len());
            let (length, token) = match self.rest.chars().next()? {
                '#' => {
                    self.take(self.rest.find('\n').unwrap_or(all));
                    continue;
                }
                '{' => (1, Token::Open),
                '}' => (1, Token::Close),
                ';' => (1, Token::End),
                '"' => match quoted_length(self.rest) {
                    Some(length) => (length, Token::Word(&self.rest[1..length - 1])),
                    None => (all, Token::Unclosed),
                },
                _ => {
                    let end = self.rest.find(|c| is_gap(c) || "{};\"#".contains(c));
                    let length = end.unwrap_or(all);
                    (length, Token::Word(&self.rest[..length]))
                }
            };
            self.take(length);
            return Some((line, token));
        }
    }
}
