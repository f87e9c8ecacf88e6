//! Gathers the nodes from every file, and what could not be carried over.

use super::Place;
use crate::{QUOTED_CHARS, Row, Table, cell, mistake, rows::ERRORS};
use rackd_model::{Label, Mac, Name, NodeSpec, Problem, check, limits, printable};
use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
};

/// Machines that a line about a dropped setting names; it counts the rest.
const NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Collector {
    rows: Vec<Row>,
    /// Each MAC, name and address so far, and the machine that has it.
    taken: HashMap<String, String>,
    skipped: Vec<String>,
    /// The machines that lose each kind of setting.
    dropped: BTreeMap<String, Vec<String>>,
    pub notes: Vec<String>,
    pub errors: Vec<Problem>,
}

/// A machine on its way to being a row.
pub(super) struct Machine {
    pub row: Row,
    /// What its file calls it.
    title: String,
    dropped: Vec<String>,
}

impl Machine {
    pub(super) fn new(place: Place, name: Option<&str>, mac: Mac) -> Self {
        let name = name.filter(|name| !name.is_empty());
        let mut machine = Self {
            row: Row {
                file: Some(place.file),
                ..Row::new(place.line, None, NodeSpec::new(mac))
            },
            title: name.map_or(mac.to_string(), quote),
            dropped: Vec::new(),
        };
        match name.map(|name| (name, cell::name(name))) {
            Some((_, Ok((label, had_domain)))) => {
                machine.row.name = Some(label);
                if had_domain {
                    machine.drop("the name's domain, which the site sets");
                }
            }
            Some((name, Err(_))) => {
                machine.row.name = hyphenated(name).parse::<Label>().ok();
                machine.drop("a name that is no host name; see what it became");
            }
            None => {}
        }
        machine
    }

    /// Notes a setting that the node will not have.
    pub(super) fn drop(&mut self, what: impl Into<String>) {
        self.dropped.push(what.into());
    }

    /// The first address is the node's.
    pub(super) fn address(&mut self, ip: Ipv4Addr) {
        if *self.row.spec.ip.get_or_insert(ip) != ip {
            self.row.further_ips.insert(ip);
            self.drop("further addresses; planes are declared in the site file");
        }
    }

    /// One that it has on another NIC.
    pub(crate) fn other_address(&mut self, ip: Ipv4Addr) {
        self.row.further_ips.insert(ip);
        self.drop("other NICs' addresses; planes are declared in the site file");
    }

    pub(super) fn tag(&mut self, text: &str) {
        let tag = text.trim().replace([' ', ','], "-");
        match check::tag(&tag).is_ok() && self.row.spec.tags.len() < limits::TAGS {
            true => drop(self.row.spec.tags.insert(tag)),
            false => self.drop("tags that are too long or too many"),
        }
    }

    /// A role or a zone.
    pub(super) fn group(&mut self, what: &str, text: &str) -> Option<Name> {
        let name = text.parse().or_else(|_| hyphenated(text).parse()).ok();
        if name.is_none() && !text.is_empty() {
            self.drop(format!("a {what} that cannot be a name"));
        }
        name
    }
}

impl Collector {
    pub(super) fn mistake(
        &mut self,
        place: Place,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        if self.errors.len() < ERRORS {
            self.errors.push(place.error(message, fix));
        }
    }

    /// The value, or a mistake at `place`.
    pub(super) fn valid<T>(&mut self, place: Place, value: Result<T, Problem>) -> Option<T> {
        let refuse = |Problem { message, fix, .. }| self.mistake(place, message, fix);
        value.map_err(refuse).ok()
    }

    pub(super) fn mac(&mut self, place: Place, text: &str) -> Option<Mac> {
        let mac = self.valid(place, text.parse::<Mac>())?;
        if !mac.is_unicast() {
            self.skip(place, text, "no NIC has a zero or multicast MAC");
        }
        mac.is_unicast().then_some(mac)
    }

    pub(super) fn ip(&mut self, place: Place, text: &str) -> Option<Ipv4Addr> {
        let fix = "write four numbers up to 255, like 10.12.0.11";
        let parsed = text.parse();
        self.valid(
            place,
            parsed.map_err(|_| Problem::invalid(text, "an IPv4 address", fix)),
        )
    }

    /// Leaves out a whole machine or statement.
    pub(super) fn skip(&mut self, place: Place, what: &str, why: &str) {
        let (what, line) = (quote(what), place.line);
        self.skipped.push(format!("{what} (line {line}): {why}"));
    }

    /// Other systems let a machine stand twice, and two share a name or an
    /// address. The first wins.
    pub(super) fn add(&mut self, machine: Machine) {
        let Machine {
            row,
            title,
            mut dropped,
        } = machine;
        let place = Place {
            file: row.file.unwrap_or_default(),
            line: row.line,
        };
        let keys = [
            Some(format!("MAC {}", row.spec.mac)),
            row.name.as_ref().map(|name| format!("name {name}")),
            row.spec.ip.map(|ip| format!("address {ip}")),
        ];
        let mut taken = keys.iter().flatten();
        if let Some((key, first)) = taken.find_map(|key| self.taken.get_key_value(key)) {
            let why = format!("the {key} went to {first}, further up");
            return self.skip(place, &title, &why);
        }
        if self.rows.len() == limits::REGION_NODES {
            let message = format!("more than the limit of {} nodes", limits::REGION_NODES);
            return self.mistake(place, message, "list fewer");
        }
        let owned = keys.into_iter().flatten().map(|key| (key, title.clone()));
        self.taken.extend(owned);
        dropped.sort();
        dropped.dedup();
        for what in dropped {
            self.dropped.entry(what).or_default().push(title.clone());
        }
        self.rows.push(row);
    }

    pub(super) fn finish(mut self) -> Result<Table, Vec<Problem>> {
        if self.errors.is_empty() && self.rows.is_empty() {
            let why = self.skipped.first().map(|first| format!("; {first}"));
            let message = format!("no machine can be imported{}", why.unwrap_or_default());
            let fix = "each needs an Ethernet MAC";
            self.errors.push(mistake(None, message, fix));
        }
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        let dropped = self.dropped.into_iter().map(|(what, machines)| {
            let named = machines[..machines.len().min(NAMED)].join(", ");
            match machines.len().saturating_sub(NAMED) {
                0 => format!("of {named}: {what}"),
                more => format!("of {named} and {more} more: {what}"),
            }
        });
        Ok(Table {
            rows: self.rows,
            unused_columns: Vec::new(),
            notes: self.notes,
            left_out: self.skipped.into_iter().chain(dropped).collect(),
        })
    }
}

impl Place {
    pub(super) fn error(self, message: impl Into<String>, fix: impl Into<String>) -> Problem {
        mistake(Some(self.line), message, fix).in_input(Some(self.file))
    }
}

pub(super) fn quote(text: &str) -> String {
    printable(text, QUOTED_CHARS)
}

/// "Web_01 (old)" is `Web-01-old`.
fn hyphenated(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-")
}
