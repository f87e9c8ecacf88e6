//! The `host` blocks of ISC's dhcpd.conf and dhcpd.leases. A host inherits from the
//! groups around it. dhcpd reads its leases last, and they may delete a host.

mod tokens;

use super::{
    Files, Place,
    collector::{Collector, Machine, quote},
};
use rackd_model::Mac;
use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};
use tokens::{Token, Tokens};

/// Blocks within each other. A host looks through all that are around it.
const DEPTH: usize = 100;

#[derive(Default)]
pub(super) struct Config {
    blocks: Vec<Block>,
    /// The blocks that are groups with a name.
    groups: HashMap<String, usize>,
    leases: HashSet<String>,
    /// Those that are not dhcpd.conf or a part of it.
    lease_files: HashSet<u32>,
}

struct Block {
    place: Place,
    kind: Kind,
    parent: Option<usize>,
    depth: usize,
    statements: Vec<(Place, Vec<String>)>,
}

#[derive(PartialEq)]
enum Kind {
    Host(String),
    /// A group, a subnet or a shared network.
    Scope,
    /// Such as a lease, a key or a condition. Nothing in it is a host's own.
    Other,
}

pub(super) fn is_config(text: &str) -> bool {
    let among = |list: &str, word: &str| list.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    let mut last = [Token::End; 3];
    Tokens::new(text).any(|(_, token)| {
        last = [last[1], last[2], token];
        match last {
            [Token::Word(word), Token::Word(_), Token::Open] => {
                among("host shared-network lease class key group", word)
            }
            [_, Token::Word(word), Token::Open] => among("group", word),
            [Token::Word(word), Token::Word(value), Token::End] => {
                let settings = "default-lease-time max-lease-time ddns-update-style \
                                authoring-byte-order";
                among(settings, word) || (among("include", word) && value.contains(['/', '.']))
            }
            [Token::Word(word), Token::Word(ip), Token::Word(mask)] => {
                among("subnet", word) && among("netmask", mask) && ip.parse::<Ipv4Addr>().is_ok()
            }
            _ => false,
        }
    })
}

impl Config {
    /// `outer` is the block that includes the file.
    pub(super) fn read(
        &mut self,
        file: u32,
        (outer, depth): (Option<usize>, usize),
        files: &mut Files,
        out: &mut Collector,
    ) {
        out.lacks("this file of dhcpd has no host block with a MAC");
        let text = files.text(file);
        let (mut words, mut start, mut open) = (Vec::new(), Place::default(), outer);
        for (line, token) in Tokens::new(&text) {
            let here = Place { file, line };
            if words.is_empty() {
                start = here;
            }
            match token {
                Token::Word(word) => {
                    words.push(word);
                    continue;
                }
                Token::Unclosed => out.mistake(here, "a quote is never closed", "close it"),
                Token::End => match words[..] {
                    [word, path] if word.eq_ignore_ascii_case("include") => {
                        if let Some(inner) = files.include((start, depth), path, out) {
                            self.read(inner, (open, depth + 1), files, out);
                        }
                    }
                    _ => self.statement(open, start, &words, out),
                },
                Token::Open => match self.open(open, start, &words, out) {
                    None => return,
                    block => open = block,
                },
                Token::Close => match open.filter(|_| open != outer).map(|at| &self.blocks[at]) {
                    None => out.mistake(here, "this } closes nothing", "remove it"),
                    Some(block) => {
                        if !words.is_empty() && matches!(block.kind, Kind::Host(_)) {
                            out.mistake(start, "the statement has no end", "add a semicolon");
                        }
                        open = block.parent;
                    }
                },
            }
            words.clear();
        }
        if let Some(at) = open.filter(|_| open != outer) {
            out.mistake(
                self.blocks[at].place,
                "this block is never closed",
                "add its }",
            );
        }
    }

    fn statement(&mut self, at: Option<usize>, place: Place, words: &[&str], out: &mut Collector) {
        let Some(first) = words.first() else { return };
        if ["dynamic", "deleted", "authoring-byte-order"].contains(first) {
            self.lease_files.insert(place.file);
        }
        let block = at.map(|at| &mut self.blocks[at]);
        if block.as_ref().is_none_or(|it| it.kind == Kind::Scope) {
            out.setting(&title(words));
        }
        if let Some(block) = block.filter(|it| it.kind != Kind::Other) {
            let owned = words.iter().map(|word| (*word).to_owned()).collect();
            block.statements.push((place, owned));
        }
    }

    /// Gives the new block, or nothing after a mistake.
    fn open(
        &mut self,
        parent: Option<usize>,
        place: Place,
        words: &[&str],
        out: &mut Collector,
    ) -> Option<usize> {
        let (at, around) = (self.blocks.len(), parent.map(|at| &mut self.blocks[at]));
        let depth = around.as_ref().map_or(0, |it| it.depth + 1);
        if depth == DEPTH {
            let message = format!("blocks are nested more than the limit of {DEPTH} deep");
            out.mistake(place, message, "close each block with }");
            return None;
        }
        let first = words.first().unwrap_or(&"").to_lowercase();
        let kind = match (&*first, words, around) {
            (
                "host",
                [_, _],
                Some(Block {
                    kind: Kind::Host(name),
                    place,
                    ..
                }),
            ) => {
                let message = format!("host {} is never closed", quote(name));
                out.mistake(*place, message, "add its }");
                return None;
            }
            (
                _,
                _,
                Some(
                    host @ Block {
                        kind: Kind::Host(_),
                        ..
                    },
                ),
            ) => {
                host.statements.push((place, vec!["if".to_owned()]));
                Kind::Other
            }
            ("host", [_, name], _) => Kind::Host((*name).to_owned()),
            (
                _,
                _,
                Some(Block {
                    kind: Kind::Other, ..
                }),
            ) => Kind::Other,
            ("group", _, _) => {
                self.groups
                    .extend(words.get(1).map(|name| ((*name).to_owned(), at)));
                Kind::Scope
            }
            ("lease", [_, ip], _) => {
                self.leases.insert((*ip).to_owned());
                self.lease_files.insert(place.file);
                Kind::Other
            }
            (other, ..) => {
                out.setting(other);
                match other {
                    "subnet" | "shared-network" => Kind::Scope,
                    _ => Kind::Other,
                }
            }
        };
        self.blocks.push(Block {
            place,
            kind,
            parent,
            depth,
            statements: Vec::new(),
        });
        Some(at)
    }

    pub(super) fn finish(self, out: &mut Collector) {
        let mut declared: Vec<_> = (self.blocks.iter())
            .filter_map(|block| match &block.kind {
                Kind::Host(name) => Some((name.as_str(), block)),
                _ => None,
            })
            .collect();
        declared.sort_by_key(|(_, block)| self.lease_files.contains(&block.place.file));
        let mut standing: Vec<Option<(&str, &Block)>> = Vec::new();
        let mut by_name: HashMap<&str, usize> = HashMap::new();
        for (name, block) in declared {
            if block
                .statements
                .iter()
                .any(|(_, words)| words[..] == ["deleted"])
            {
                if let Some((_, old)) = by_name.remove(name).and_then(|at| standing[at].take()) {
                    out.skip(old.place, name, "a later block deletes this one");
                }
            } else if by_name.contains_key(name) {
                let why = "dhcpd keeps the first host of this name, since nothing deletes it";
                out.skip(block.place, name, why);
            } else {
                by_name.insert(name, standing.len());
                standing.push(Some((name, block)));
            }
        }
        let hosts = standing.into_iter().flatten();
        let machines = hosts
            .filter_map(|(name, it)| self.host(name, it, out))
            .collect();
        out.add_best(machines);
        if !self.leases.is_empty() {
            let count = self.leases.len();
            out.omit(format!(
                "the leases of pool addresses ({count}): only hosts are imported"
            ));
        }
    }

    /// What the groups around a host say, the innermost last.
    fn inherited<'a>(&'a self, host: &'a Block) -> impl Iterator<Item = &'a (Place, Vec<String>)> {
        let named = host
            .statements
            .iter()
            .find_map(|(_, words)| match &words[..] {
                [word, name] if word == "group" => self.groups.get(name).copied(),
                _ => None,
            });
        let around = std::iter::successors(named.or(host.parent), |at| self.blocks[*at].parent);
        let around: Vec<_> = around.collect();
        around
            .into_iter()
            .rev()
            .flat_map(|at| &self.blocks[at].statements)
    }

    fn host(&self, own_name: &str, block: &Block, out: &mut Collector) -> Option<Machine> {
        let (mut mac, mut name, mut boots): (Option<Mac>, _, _) = (None, own_name.to_owned(), true);
        let (mut ips, mut dropped) = (Vec::new(), Vec::new());
        let inherited = self.inherited(block).map(|it| (false, it));
        let own = block.statements.iter().map(|it| (true, it));
        for (is_own, (place, words)) in inherited.chain(own) {
            let lower: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
            match lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["option" | "supersede", "host-name", _]
                | ["option" | "supersede", "host-name", "=", _] => name = text(words.last()?),
                ["deny" | "ignore", "booting"] => boots = false,
                ["allow", "booting"] => boots = true,
                // A lease file writes them so.
                ["supersede", "server.allow-booting", "=", flag] => boots = flag == "01",
                _ if !is_own => {}
                ["dynamic"] | ["group", _] => {}
                ["hardware", "ethernet", text] => mac = Some(out.mac(*place, text)?),
                ["hardware", "ethernet", ..] => {
                    let fix = "write one MAC, and end it with a semicolon";
                    out.mistake(*place, "hardware ethernet is not one MAC", fix);
                    return None;
                }
                ["fixed-address", ..] => {
                    for text in &words[1..] {
                        match text.contains(char::is_alphabetic) {
                            true => dropped.push("a fixed-address that is a name".to_owned()),
                            false => ips.extend(out.ip(*place, text)),
                        }
                    }
                }
                ["if"] => dropped.push("conditional statements".to_owned()),
                ref other => dropped.push(title(other)),
            }
        }
        let Some(mac) = mac.filter(|_| boots) else {
            let why = match boots {
                true => "it has no Ethernet MAC",
                false => "dhcpd does not answer it; use unknown = \"ignore\" or `enlist reject`",
            };
            out.skip(block.place, own_name, why);
            return None;
        };
        let mut machine = Machine::new(block.place, Some(&name), mac);
        ips.sort_by_key(|ip| !out.leases(*ip));
        ips.into_iter().for_each(|ip| machine.address(ip));
        dropped.into_iter().for_each(|what| machine.drop(what));
        Some(machine)
    }
}

/// A statement without its value, which could be a key.
fn title(words: &[&str]) -> String {
    match words {
        [
            verb @ ("option" | "supersede" | "allow" | "deny" | "ignore"),
            what,
            ..,
        ] => quote(&format!("{verb} {what}")),
        _ => quote(words.first().unwrap_or(&"")),
    }
}

/// Text may be written as its bytes, like `6e:31`.
fn text(word: &str) -> String {
    let bytes = word.split(':').map(|it| u8::from_str_radix(it, 16).ok());
    match bytes.collect::<Option<Vec<_>>>().filter(|it| it.len() > 1) {
        Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        None => word.to_owned(),
    }
}
