//! Gathers the nodes from every file, and what could not be carried over.

use super::{Files, Place};
use crate::{QUOTED_CHARS, Row, Table, cell, mistake, rows::ERRORS};
use rackd_model::{DhcpMode, Label, Mac, Name, NodeSpec, Problem, Site, check, limits, printable};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::Ipv4Addr,
};

/// Machines that a line about a dropped setting names; it counts the rest.
const NAMED: usize = 10;

/// Of a server's own settings, likewise.
const SETTINGS: usize = 60;

pub(super) struct Collector<'a> {
    pub site: &'a Site,
    rows: Vec<Row>,
    /// Each MAC, name and address so far, and the machine that has it.
    taken: HashMap<String, String>,
    /// What is left out whole, and why.
    skipped: Vec<(Place, String, String)>,
    omitted: Vec<String>,
    /// What a server is told that is about no one machine.
    settings: BTreeSet<String>,
    /// What to say if no machine is found.
    lack: Option<&'static str>,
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

    /// For one that is read by itself: its row, and the settings that it will not have.
    pub(super) fn into_parts(self) -> (Row, Vec<String>) {
        (self.row, self.dropped)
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

impl<'a> Collector<'a> {
    pub(super) fn new(site: &'a Site) -> Self {
        Self {
            site,
            rows: Vec::new(),
            taken: HashMap::new(),
            skipped: Vec::new(),
            omitted: Vec::new(),
            settings: BTreeSet::new(),
            lack: None,
            dropped: BTreeMap::new(),
            notes: Vec::new(),
            errors: Vec::new(),
        }
    }

    /// Whether a machine may boot with this address. A server has an answer for each
    /// network, and this tells which of them is meant.
    pub(super) fn leases(&self, ip: Ipv4Addr) -> bool {
        let subnet = self.site.subnet_of(ip);
        subnet.is_some_and(|(_, it)| it.dhcp != DhcpMode::Off) || self.site.subnets.is_empty()
    }

    pub(super) fn lacks(&mut self, what: &'static str) {
        self.lack.get_or_insert(what);
    }

    pub(super) fn setting(&mut self, name: &str) {
        self.settings.insert(quote(name));
    }

    pub(super) fn omit(&mut self, what: String) {
        self.omitted.push(what);
    }

    /// Of those that share a MAC, it takes the first with an address to boot with.
    pub(super) fn add_best(&mut self, machines: Vec<Machine>) {
        let mut best = HashMap::new();
        for (at, machine) in machines.iter().enumerate() {
            let spec = &machine.row.spec;
            let rank = (
                spec.ip.map_or(1, |ip| if self.leases(ip) { 0 } else { 2 }),
                at,
            );
            let first = best.entry(spec.mac).or_insert(rank);
            *first = rank.min(*first);
        }
        let (first, rest): (Vec<_>, Vec<_>) = (machines.into_iter().enumerate())
            .partition(|(at, machine)| best[&machine.row.spec.mac].1 == *at);
        first
            .into_iter()
            .chain(rest)
            .for_each(|(_, machine)| self.add(machine));
    }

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
        self.skipped.push((place, quote(what), why.to_owned()));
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
            let why = format!("the {key} went to {first}");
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

    pub(super) fn finish(mut self, files: &Files) -> Result<Table, Vec<Problem>> {
        let name = |file: u32| Some(files.paths.get(file as usize)?.display());
        self.skipped
            .sort_by_key(|(place, ..)| (place.file, place.line));
        let skipped = self
            .skipped
            .iter()
            .map(|(Place { file, line }, what, why)| {
                match name(*file).filter(|_| files.paths.len() > 1) {
                    Some(file) => format!("{what} (line {line} of {file}): {why}"),
                    None => format!("{what} (line {line}): {why}"),
                }
            });
        let mut left_out: Vec<_> = skipped.chain(self.omitted).collect();
        if self.errors.is_empty() && self.rows.is_empty() {
            let reasons = self
                .lack
                .into_iter()
                .chain(left_out.iter().map(String::as_str));
            let why: String = reasons.take(NAMED).map(|it| "; ".to_owned() + it).collect();
            let message = format!("no machine can be imported{why}");
            let fix = match self.lack {
                Some(_) => "if the hosts are in other files, name those too",
                None => "each needs an Ethernet MAC",
            };
            self.errors.push(mistake(None, message, fix));
        }
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        for (what, machines) in &self.dropped {
            left_out.push(format!("of {}: {what}", some(machines, NAMED)));
        }
        if !self.settings.is_empty() {
            let names = some(&Vec::from_iter(self.settings), SETTINGS);
            left_out.push(format!(
                "the server's settings, which the site file replaces: {names}"
            ));
        }
        let further = files
            .pass
            .included
            .iter()
            .filter(|it| !files.named().contains(it));
        let further: Vec<_> = further
            .filter_map(|it| Some(name(*it)?.to_string()))
            .collect();
        if !further.is_empty() {
            self.notes
                .push(format!("also read: {}", some(&further, NAMED)));
        }
        self.notes.dedup();
        Ok(Table {
            rows: self.rows,
            unused_columns: Vec::new(),
            notes: self.notes,
            left_out,
        })
    }
}

fn some(all: &[String], named: usize) -> String {
    let first = all[..all.len().min(named)].join(", ");
    match all.len().saturating_sub(named) {
        0 => first,
        more => format!("{first} and {more} more"),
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
