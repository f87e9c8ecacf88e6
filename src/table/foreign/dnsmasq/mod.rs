//! dnsmasq's hosts. It reads `dhcp-host` lines, then /etc/ethers, then hosts files,
//! and the last entry for a MAC wins.

mod entry;

pub(super) use entry::{is_hosts_file, is_plainly_hosts_file};

use super::{
    Files, Place,
    collector::{Collector, Machine},
    files::NOT_FOUND,
};
use entry::Entry;
use rackd_model::Mac;
use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

/// With those that start with `dhcp-`, they tell a configuration from a table.
const TELLING: &str = "conf-file conf-dir conf-script read-ethers addn-hosts interface \
                       listen-address bind-interfaces domain-needed bogus-priv enable-tftp";

#[derive(Default)]
pub(super) struct Config {
    entries: Vec<Entry>,
    /// dnsmasq reads a configuration file once, however often it is named.
    seen: HashSet<u32>,
    hosts_files: Vec<(Place, String)>,
    hosts_dirs: Vec<(Place, String)>,
    /// Hosts files that no option names.
    loose: Vec<u32>,
    ethers: Option<Place>,
    /// Files in the format of /etc/hosts, which give an address to an entry's name.
    name_files: Vec<(Place, String)>,
    addresses: HashMap<String, Ipv4Addr>,
    first: Option<Place>,
    no_hosts: bool,
    no_dns: bool,
}

pub(super) fn is_config(text: &str) -> bool {
    let tells = |(key, value): (&str, &str)| {
        (key.starts_with("dhcp-") && !value.is_empty() && !key.contains([',', ';', ' ', '\t']))
            || (TELLING.split(' ').any(|it| it == key) && (key.contains('-') || !value.is_empty()))
    };
    // A distribution's own file has every option commented out.
    let mut options = lines(text).map(|(_, line)| option(line)).peekable();
    (options.peek().is_none() && text.contains("#dhcp-")) || options.any(tells)
}

/// Whether it could be one of a folder of them, with only options for DNS, or comments.
pub(super) fn is_fragment(text: &str) -> bool {
    let is_key = |key: &str| key.bytes().all(|c| c.is_ascii_lowercase() || c == b'-');
    lines(text).all(|(_, line)| is_key(option(line).0))
}

/// Those that are not blank, less their comments, which start at a `#` that begins a word.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bare = text.lines().map(|line| {
        let mut marks = line.match_indices('#').map(|(at, _)| at);
        let comment = marks.find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
        line[..comment.unwrap_or(line.len())].trim()
    });
    (1..).zip(bare).filter(|(_, line)| !line.is_empty())
}

fn option(line: &str) -> (&str, &str) {
    let (key, value) = line.split_once('=').unwrap_or((line, ""));
    (key.trim().trim_start_matches("--"), value.trim())
}

fn fields(value: &str) -> impl Iterator<Item = &str> {
    let fields = value.split(',').map(|field| field.trim().trim_matches('"'));
    fields.filter(|field| !field.is_empty())
}

impl Config {
    pub(super) fn read(&mut self, file: u32, depth: usize, files: &mut Files, out: &mut Collector) {
        if !self.seen.insert(file) {
            return;
        }
        self.first.get_or_insert(Place { file, line: 1 });
        out.lacks("this configuration of dnsmasq has no dhcp-host with a MAC");
        for (line, text) in lines(&files.text(file)) {
            let (place, (key, value)) = (Place { file, line }, option(text));
            let path = || (place, value.trim_matches('"').to_owned());
            match key {
                "dhcp-host" => self
                    .entries
                    .extend(out.valid(place, Entry::read(place, value))),
                "conf-file" if value.is_empty() => {}
                "conf-file" => {
                    if let Some(inner) = files.include((place, depth), &path().1, out) {
                        self.read(inner, depth + 1, files, out);
                    }
                }
                "conf-dir" => {
                    let mut suffixes = fields(value);
                    let folder = suffixes.next().unwrap_or_default();
                    let suffixes: Vec<_> = suffixes.collect();
                    for inner in open_all((place, depth), folder, &suffixes, files, out) {
                        self.read(inner, depth + 1, files, out);
                    }
                }
                "conf-script" => out.skip(place, text, "programs are not run; import its output"),
                "dhcp-hostsfile" => self.hosts_files.insert(0, path()),
                "dhcp-hostsdir" => self.hosts_dirs.insert(0, path()),
                "addn-hosts" | "hostsdir" => self.name_files.push(path()),
                "read-ethers" => self.ethers = Some(place),
                "no-hosts" => self.no_hosts = true,
                other => {
                    self.no_dns |= (key, value) == ("port", "0");
                    if key == "host-record" {
                        self.name(fields(value));
                    }
                    out.setting(other);
                }
            }
        }
    }

    pub(super) fn read_loose(&mut self, file: u32) {
        self.loose.push(file);
    }

    /// Takes one address and its names, in any order.
    fn name<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        let words: Vec<_> = words.collect();
        if let Some(ip) = words.iter().find_map(|word| word.parse().ok()) {
            for name in words {
                self.addresses.entry(name.to_lowercase()).or_insert(ip);
            }
        }
    }

    /// Each line is a MAC, and a name or an address. It joins the entry that has either.
    fn read_ethers(&mut self, file: u32, text: &str, out: &mut Collector) {
        let keys = |it: &Entry| {
            let only_mac = it.macs.first().filter(|_| it.macs.len() == 1);
            let (ip, mac) = (it.ip.map(|it| it.to_string()), only_mac.map(Mac::to_string));
            [ip, it.name.as_ref().map(|it| it.to_lowercase()), mac]
        };
        let mut index = HashMap::new();
        for (at, entry) in self.entries.iter().enumerate() {
            index.extend(keys(entry).into_iter().flatten().map(|key| (key, at)));
        }
        let mut said = HashSet::new();
        for (line, text) in lines(text) {
            let place = Place { file, line };
            let joined = text.split_whitespace().collect::<Vec<_>>().join(",");
            let new = Entry::read(place, &joined)
                .ok()
                .filter(|it| it.macs.len() == 1);
            let Some(new) = new.filter(|it| it.ip.is_some() != it.name.is_some()) else {
                out.skip(place, text, "dnsmasq skips this line");
                continue;
            };
            let keys: Vec<_> = keys(&new).into_iter().flatten().collect();
            if !said.insert(keys[0].clone()) {
                out.skip(
                    place,
                    text,
                    "dnsmasq skips it, since a line above has the same host",
                );
                continue;
            }
            let at = keys.iter().find_map(|key| index.get(key).copied());
            index.insert(keys[1].clone(), at.unwrap_or(self.entries.len()));
            match at.map(|at| &mut self.entries[at]) {
                Some(old) => {
                    (old.macs, old.ip) = (new.macs, new.ip.or(old.ip));
                    old.name = new.name.or(old.name.take());
                }
                None => self.entries.push(new),
            }
        }
    }

    /// dnsmasq logs a bad line of a hosts file, and goes on.
    fn read_hosts(&mut self, hosts: Vec<u32>, files: &Files, out: &mut Collector) {
        let mut taken: HashSet<_> = self.entries.iter().filter_map(|it| it.ip).collect();
        for file in hosts {
            for (line, text) in lines(&files.text(file)) {
                let place = Place { file, line };
                match Entry::read(place, text) {
                    Ok(entry) if entry.ip.is_none_or(|ip| taken.insert(ip)) => {
                        self.entries.push(entry);
                    }
                    Ok(_) => out.skip(place, text, "dnsmasq skips it, since its address is taken"),
                    Err(problem) => out.skip(place, text, &problem.message),
                }
            }
        }
    }

    /// Reads the files that options name. True if the server's /etc/hosts is not here.
    fn follow(&mut self, files: &mut Files, out: &mut Collector) -> bool {
        if let Some(place) = self.ethers {
            match files.find_own(place.file, "/etc/ethers") {
                Some(path) => {
                    if let Some(file) = files.open((place, 0), &path, out) {
                        self.read_ethers(file, &files.text(file), out);
                    }
                }
                None => out.skip(place, "/etc/ethers", NOT_FOUND),
            }
        }
        let mut hosts = Vec::new();
        for (place, path) in self.hosts_files.iter().chain(&self.hosts_dirs) {
            hosts.extend(open_all((*place, 0), path, &[], files, out));
        }
        hosts.append(&mut self.loose);
        self.read_hosts(hosts, files, out);

        let mut names = Vec::new();
        let own = self.first.filter(|_| !self.no_hosts);
        let found = own.and_then(|place| Some((place, files.find_own(place.file, "/etc/hosts")?)));
        if let Some((place, path)) = &found {
            // A hosts file of dnsmasq's may have the same name.
            let before = std::mem::take(&mut files.pass.included);
            let file = files.open((*place, 0), path, out);
            names.extend(file.filter(|it| !is_hosts_file(&files.text(*it))));
            files.pass.included = before;
            files.pass.included.extend(&names);
        }
        for (place, path) in &self.name_files {
            names.extend(open_all((*place, 0), path, &[], files, out));
        }
        for file in names {
            lines(&files.text(file)).for_each(|(_, line)| self.name(line.split_whitespace()));
        }
        own.is_some() && found.is_none()
    }

    pub(super) fn finish(mut self, files: &mut Files, out: &mut Collector) {
        let no_hosts_file = self.follow(files, out);
        for entry in self
            .entries
            .iter_mut()
            .filter(|it| it.ip.is_none() && !self.no_dns)
        {
            let short = entry.name.as_ref().and_then(|it| it.split('.').next());
            entry.ip = short.and_then(|it| self.addresses.get(&it.to_lowercase()).copied());
            if entry.ip.is_none() && short.is_some() && no_hosts_file {
                entry
                    .dropped
                    .push("any address that the server's /etc/hosts gives it; name that file too");
            }
        }
        let mut winners: HashMap<Mac, (_, usize)> = HashMap::new();
        for (at, entry) in self.entries.iter().enumerate() {
            let rank = (entry.ip.is_none_or(|ip| out.leases(ip)), !entry.conditional);
            for mac in &entry.macs {
                let best = winners.entry(*mac).or_insert((rank, at));
                *best = (*best).max((rank, at));
            }
        }
        for (at, entry) in self.entries.iter().enumerate() {
            let won = entry.macs.iter().find(|mac| winners[*mac].1 == at);
            let why = match (won, entry.macs.first()) {
                (_, None) => entry.no_mac.to_owned(),
                (None, Some(mac)) => {
                    let winner = &self.entries[winners[mac].1].text;
                    format!("dnsmasq answers this MAC by another entry, {winner}")
                }
                _ if entry.ignored => {
                    "dnsmasq ignores it; use unknown = \"ignore\" or `enlist reject`".to_owned()
                }
                (Some(mac), _) => {
                    let mut machine = Machine::new(entry.place, entry.name.as_deref(), *mac);
                    machine.row.spec.ip = entry.ip;
                    entry.tags.iter().for_each(|tag| machine.tag(tag));
                    entry.dropped.iter().for_each(|what| machine.drop(*what));
                    out.add(machine);
                    continue;
                }
            };
            out.skip(entry.place, &entry.text, &why);
        }
    }
}

/// A file, or a folder's. A suffix after `*` chooses files, and any other leaves them out.
fn open_all(
    at: (Place, usize),
    wanted: &str,
    suffixes: &[&str],
    files: &mut Files,
    out: &mut Collector,
) -> Vec<u32> {
    let Some(path) = files.find(at.0.file, wanted) else {
        out.skip(at.0, wanted, NOT_FOUND);
        return Vec::new();
    };
    let only: Vec<_> = suffixes
        .iter()
        .filter_map(|it| it.strip_prefix('*'))
        .collect();
    let chosen = Files::listing(&path).into_iter().filter(|path| {
        let ends = |suffix: &&str| path.to_string_lossy().ends_with(suffix);
        (only.is_empty() || only.iter().any(ends)) && !suffixes.iter().any(ends)
    });
    chosen
        .filter_map(|path| files.open(at, &path, out))
        .collect()
}
