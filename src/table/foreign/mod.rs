//! Reads the machines out of other systems' files. A file's content tells its
//! format. What those systems would refuse is a mistake; what they allow and
//! rackd has no place for is listed in [`Table::left_out`].

mod collector;
mod dnsmasq;
mod files;
#[cfg(test)]
mod include_tests;
mod isc;
mod json;
mod kea;
mod maas;
pub mod netbox;
#[cfg(test)]
mod tests;

pub(super) use files::Files;

use super::Table;
use collector::Collector;
use rackd_model::{Problem, Site};
use std::collections::BTreeSet;

/// One file, and which of those given it is.
#[derive(Clone, Copy)]
struct Source<'a> {
    file: u32,
    text: &'a str,
}

/// A line of one of the files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Place {
    file: u32,
    line: usize,
}

impl Source<'_> {
    fn at(self, line: usize) -> Place {
        Place {
            file: self.file,
            line,
        }
    }
}

/// `None` for a single file in none of these formats.
pub(super) fn read(files: &mut Files, site: &Site) -> Option<Result<Table, Vec<Problem>>> {
    // A file that another includes is read there, and not by itself too.
    let mut included: BTreeSet<u32> = files.surplus().map(|(file, _)| file).collect();
    for file in files.named() {
        if files.named().len() > 1 && !included.contains(&file) {
            let (mut trial, mut ignored) = (Readers::default(), Collector::new(site));
            trial.read(file, files, &mut ignored);
            trial.dnsmasq.finish(files, &mut ignored);
            let reached = std::mem::take(&mut files.pass.included);
            included.extend(reached.into_iter().filter(|it| *it != file));
        }
    }
    files.pass = Default::default();
    let (mut readers, mut collector) = (Readers::default(), Collector::new(site));
    for path in files.surplus().filter_map(|(_, path)| path) {
        collector.omit(format!("{}, which is a backup file", path.display()));
    }
    for file in files.named().filter(|it| !included.contains(it)) {
        match (
            readers.read(file, files, &mut collector),
            files.named().len(),
        ) {
            (true, _) => {}
            (false, 1) => return None,
            (false, _) => collector.mistake(
                Place { file, line: 1 },
                "only other systems' files can be imported together, and this is not one of them",
                "import a table by itself",
            ),
        }
    }
    readers.dnsmasq.finish(files, &mut collector);
    readers.isc.finish(&mut collector);
    readers.maas.finish(&mut collector);
    readers.netbox.finish(&mut collector);
    Some(collector.finish(files))
}

/// Those whose files mean something only together.
#[derive(Default)]
struct Readers {
    dnsmasq: dnsmasq::Config,
    isc: isc::Config,
    maas: maas::Export,
    netbox: netbox::Export,
}

impl Readers {
    /// Whether the file is another system's.
    fn read(&mut self, file: u32, files: &mut Files, out: &mut Collector) -> bool {
        let (text, alone) = (&*files.text(file), files.named().len() == 1);
        if json::starts_as_json(text) {
            let Some(joined) = json::Joined::read(file, files, out) else {
                return true;
            };
            let json = joined.json();
            let read = json.root().and_then(|root| {
                Ok(kea::read(&json, root, out)?
                    || self.maas.read(&json, root)?
                    || self.netbox.read_json(&json, root)?)
            });
            if read == Ok(false) {
                out.mistake(
                    Place { file, line: 1 },
                    "this JSON is not Kea's DHCPv4 configuration, nor MAAS's machines, nor a list from NetBox",
                    "export it again as the manual's page on importing says",
                );
            }
            out.errors.extend(read.err());
        } else if dnsmasq::is_config(text) || (!alone && dnsmasq::is_fragment(text)) {
            self.dnsmasq.read(file, 0, files, out);
        } else if isc::is_config(text) {
            self.isc.read(file, (None, 0), files, out);
        } else if dnsmasq::is_plainly_hosts_file(text) || (!alone && dnsmasq::is_hosts_file(text)) {
            out.notes
                .push("a file with no header is read as a dhcp-hostsfile of dnsmasq".to_owned());
            self.dnsmasq.read_loose(file);
        } else {
            return self.netbox.read_csv(Source { file, text }, out);
        }
        true
    }
}

/// The length of the string in double quotes that `text` starts with, quotes included.
fn quoted_length(text: &str) -> Option<usize> {
    let mut escaped = false;
    let end = text[1..].find(|c| {
        let closes = c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    });
    Some(end? + 2)
}
