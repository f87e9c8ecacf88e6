//! One `dhcp-host`, or one line of a hosts file. Its fields come in any order, and
//! each is known by its shape.

use super::{fields, lines};
use crate::{
    foreign::{Place, collector::quote},
    heading::{self, Field, Meaning},
};
use rackd_model::{Mac, Problem};
use std::{collections::HashSet, net::Ipv4Addr};

#[derive(Default)]
pub(super) struct Entry {
    pub place: Place,
    /// As messages quote it.
    pub text: String,
    pub macs: Vec<Mac>,
    /// Why it is no machine, if it has no `macs`.
    pub no_mac: &'static str,
    pub ip: Option<Ipv4Addr>,
    pub name: Option<String>,
    pub tags: Vec<String>,
    pub ignored: bool,
    /// It holds only for a client with some tag.
    pub conditional: bool,
    pub dropped: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Ipv6,
    ClientId,
    Set,
    Tag,
    Wildcard,
    Hardware,
    Ignore,
    LeaseTime,
    Ip,
    Name,
}

fn kind(field: &str) -> Kind {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
    let number = field.strip_suffix(|c| "smhdwSMHDW".contains(c));
    match field.split_once(':') {
        Some(_) if field.starts_with('[') => Kind::Ipv6,
        Some((id, _)) if id.eq_ignore_ascii_case("id") => Kind::ClientId,
        Some(("set" | "net", _)) => Kind::Set,
        Some(("tag", _)) => Kind::Tag,
        Some(_) if field.contains('*') => Kind::Wildcard,
        Some(_) => Kind::Hardware,
        None if field == "ignore" => Kind::Ignore,
        None if field == "infinite" || digits(number.unwrap_or(field)) => Kind::LeaseTime,
        None if digits(&field.replace('.', "")) => Kind::Ip,
        None => Kind::Name,
    }
}

impl Entry {
    pub(super) fn read(place: Place, value: &str) -> Result<Self, Problem> {
        let mut entry = Self {
            place,
            text: quote(value),
            no_mac: "it has no MAC",
            ..Self::default()
        };
        for field in fields(value) {
            match kind(field) {
                Kind::Ipv6 => entry.dropped.push("IPv6 addresses"),
                Kind::ClientId if &field[3..] == "*" => {}
                Kind::ClientId => entry.dropped.push("the client id; a node is its MACs"),
                Kind::Set => entry.tags.push(field[4..].to_owned()),
                Kind::Tag => {
                    entry.conditional = true;
                    entry
                        .dropped
                        .push("tag: conditions; the entry now always holds");
                }
                Kind::Wildcard => {
                    entry.no_mac = "a MAC with a wildcard matches more than one machine";
                }
                Kind::Hardware => entry.hardware(field)?,
                Kind::Ignore => entry.ignored = true,
                Kind::LeaseTime => entry.dropped.push("the lease time, which the subnet sets"),
                Kind::Ip => {
                    let fix = "write four numbers up to 255, like 10.12.0.11";
                    let invalid = |_| Problem::invalid(field, "an IPv4 address", fix);
                    entry.ip = Some(field.parse().map_err(invalid)?);
                }
                Kind::Name => entry.name = Some(field.to_owned()),
            }
        }
        if entry.macs.len() > 1 {
            entry
                .dropped
                .push("further MACs, which enlisting finds again");
        }
        Ok(entry)
    }

    fn hardware(&mut self, field: &str) -> Result<(), Problem> {
        // A hardware type may come first; 1 is Ethernet.
        match field.split_once('-').unwrap_or(("1", field)) {
            ("1" | "01", text) => match text.parse::<Mac>()? {
                mac if mac.is_unicast() => self.macs.push(mac),
                _ => self.no_mac = "no NIC has a zero or multicast MAC",
            },
            _ => self.no_mac = "it is not Ethernet",
        }
        Ok(())
    }
}

/// Whether every line could be an entry, and some line has a MAC.
pub(in crate::foreign) fn is_hosts_file(text: &str) -> bool {
    let fits = |line: &str| {
        let names = fields(line).filter(|it| kind(it) == Kind::Name);
        names.count() < 2
            && fields(line).any(|it| kind(it) != Kind::Name)
            && !line.contains([';', '|', '='])
            && !fields(line).any(|it| it.contains([' ', '\t', '/', '\'']))
    };
    let has_mac = |line: &str| fields(line).any(|it| kind(it) == Kind::Hardware);
    lines(text).all(|(_, line)| fits(line)) && lines(text).any(|(_, line)| has_mac(line))
}

/// Whether it is a hosts file that would mean something else as a table.
pub(in crate::foreign) fn is_plainly_hosts_file(text: &str) -> bool {
    let heads_more = |line: &str| {
        let meanings = line
            .trim_start_matches('#')
            .split(',')
            .map(heading::meaning);
        let known: Vec<_> = meanings
            .filter(|it| matches!(it, Meaning::Field(..)))
            .collect();
        let own =
            |it: &Meaning| matches!(it, Meaning::Field(Field::Name | Field::Mac | Field::Ip, _));
        known.len() > 1 && !known.iter().all(own)
    };
    if !is_hosts_file(text) || text.lines().any(|it| it.starts_with('#') && heads_more(it)) {
        return false;
    }
    // In a table, each column holds one kind of value, and each kind has one column.
    let (mut columns, mut kinds, mut pairs) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (_, line) in lines(text) {
        let cells = line.split(',').map(|it| it.trim().trim_matches('"'));
        for (column, cell) in cells
            .enumerate()
            .filter(|(_, it)| !crate::cell::is_empty(it))
        {
            match kind(cell) {
                Kind::LeaseTime if !cell.ends_with(|c: char| c.is_ascii_digit()) => return true,
                Kind::Name if ["dhcp", "auto", "dynamic"].contains(&&*cell.to_lowercase()) => {}
                Kind::Name if crate::cell::is_mac(cell) => return false,
                kind @ (Kind::Hardware | Kind::Ip | Kind::Name | Kind::LeaseTime) => {
                    columns.insert(column);
                    kinds.insert(kind);
                    pairs.insert((column, kind));
                }
                _ => return true,
            }
        }
    }
    pairs.len() > columns.len().max(kinds.len()) || columns.len() < kinds.len()
}
