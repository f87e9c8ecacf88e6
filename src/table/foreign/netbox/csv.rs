//! The CSV files of NetBox's Export button, which have its tables' English headings.

use super::{Device, Export, Nic};
use crate::{
    cell,
    foreign::{Source, collector::Collector},
    split::{self, Record},
};

/// NetBox 4.2 moved MACs into objects of their own.
const MAC: [&str; 4] = [
    "primary mac",
    "primary mac address",
    "mac address",
    "mac addresses",
];

enum Kind {
    Interfaces,
    Devices,
    Addresses,
}

struct Header(Vec<String>);

impl Header {
    fn has(&self, any_of: &[&str]) -> bool {
        self.0
            .iter()
            .any(|heading| any_of.contains(&heading.as_str()))
    }

    /// The first of these columns that is filled.
    fn cell<'a>(&self, record: &'a Record, any_of: &[&str]) -> &'a str {
        let column = |wanted: &&str| self.0.iter().position(|heading| heading == wanted);
        let mut cells = any_of.iter().filter_map(column).map(|at| record.cell(at));
        cells.find(|text| !cell::is_empty(text)).unwrap_or_default()
    }

    /// Only by columns that nobody's own table of machines has together.
    fn kind(&self) -> Option<Kind> {
        let all = |groups: &[&[&str]]| groups.iter().all(|group| self.has(group));
        let of_interfaces = ["enabled", "management only", "primary mac"];
        if all(&[&["name"], &["device", "virtual machine"], &of_interfaces]) {
            Some(Kind::Interfaces)
        } else if self
            .0
            .iter()
            .any(|heading| heading.split(' ').any(|word| word == "mac"))
        {
            None
        } else if all(&[
            &["name"],
            &["status"],
            &["site"],
            &["manufacturer", "vcpus"],
        ]) {
            Some(Kind::Devices)
        } else {
            all(&[&["ip address"], &["interface"], &["parent"]]).then_some(Kind::Addresses)
        }
    }
}

impl Export {
    /// Whether the file is NetBox's.
    pub(crate) fn read_csv(&mut self, source: Source<'_>, collector: &mut Collector) -> bool {
        let mut records = split::records(source.text);
        let headings = records.next().unwrap_or_default().cells;
        let header = Header(headings.iter().map(|text| text.to_lowercase()).collect());
        let Some(kind) = header.kind() else {
            return false;
        };
        self.first_file.get_or_insert(source.at(1));
        for record in records {
            let place = source.at(record.line);
            if let Some((message, fix)) = record.damage {
                collector.mistake(place, message, fix);
            }
            let cell = |any_of: &[&str]| header.cell(&record, any_of);
            let text = |heading: &str| cell(&[heading]).to_owned();
            let list = |any_of: &[&str]| {
                let items = cell(any_of).split(',').map(str::trim);
                items.filter(|item| !item.is_empty()).map(str::to_owned)
            };
            let is = |heading: &str, value: &str| cell(&[heading]).eq_ignore_ascii_case(value);
            match kind {
                Kind::Interfaces => {
                    let nic = Nic {
                        place,
                        owner: cell(&["virtual machine", "device"]).to_owned(),
                        name: text("name"),
                        mac: list(&MAC).next().unwrap_or_default(),
                        boots: !is("enabled", "false") && !is("management only", "true"),
                    };
                    for address in list(&["ip addresses"]) {
                        self.assign(&nic.owner, &nic.name, &address);
                    }
                    self.nics.push(nic);
                }
                Kind::Devices => self.devices.push(Device {
                    place,
                    name: text("name"),
                    role: text("role"),
                    site: text("site"),
                    rack: text("rack"),
                    primary_ip: cell(&["ipv4 address", "ip address"]).to_owned(),
                    has_bmc: !cell(&["oob ip"]).is_empty(),
                    tags: list(&["tags"]).collect(),
                }),
                Kind::Addresses => {
                    self.assign(&text("parent"), &text("interface"), &text("ip address"));
                }
            }
        }
        true
    }
}
