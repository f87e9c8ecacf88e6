//! Reads the machines out of other systems' files. A file's content tells its
//! format. What those systems would refuse is a mistake; what they allow and
//! rackd has no place for is listed in [`Table::left_out`].

mod collector;
mod dnsmasq;
mod isc;
mod json;
mod kea;
mod maas;
mod netbox;
#[cfg(test)]
mod tests;

use super::Table;
use collector::Collector;
use json::Json;
use rackd_model::Problem;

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
pub(super) fn read(texts: &[String]) -> Option<Result<Table, Vec<Problem>>> {
    let mut collector = Collector::default();
    let (mut maas, mut netbox) = (maas::Export::default(), netbox::Export::default());
    for (file, text) in (0..).zip(texts) {
        let source = Source { file, text };
        let known = if let Some(plain) = json::without_comments(text) {
            let json = Json::new(file, &plain);
            let read = json.root().and_then(|root| {
                Ok(kea::read(&json, root, &mut collector)?
                    || maas.read(&json, root)?
                    || netbox.read_json(&json, root)?)
            });
            if read == Ok(false) {
                collector.mistake(
                    source.at(1),
                    "this JSON is not Kea's DHCPv4 configuration, nor MAAS's machines, nor a list from NetBox",
                    "export it again as the manual's page on importing says",
                );
            }
            collector.errors.extend(read.err());
            true
        } else {
            dnsmasq::read(source, &mut collector)
                || isc::read(source, &mut collector)
                || netbox.read_csv(source, &mut collector)
        };
        match (known, texts.len()) {
            (true, _) => {}
            (false, 1) => return None,
            (false, _) => collector.mistake(
                source.at(1),
                "only other systems' files can be imported together, and this is not one of them",
                "import a table by itself",
            ),
        }
    }
    maas.finish(&mut collector);
    netbox.finish(&mut collector);
    Some(collector.finish())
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
