//! `--where`: chooses nodes by their hardware and their fields.

mod fields;
#[cfg(test)]
mod tests;

use super::{NicSpeed, Node, Problem, Size, check, is_made_of, printable, serde_as_text};
use fields::{FIELDS, Found, Kind, Read};
use itertools::Itertools;
use std::{cmp::Ordering, fmt, str::FromStr};
use wildmatch::WildMatch;

/// Each condition is tried on every node, and on each of its devices.
const WHERE_CHARS: usize = 1024;

/// Each with the orderings that meet it. One that another begins with comes later.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("==", &[Ordering::Equal]),
    ("=", &[Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
];
const SIGNS: [char; 5] = ['=', '!', '<', '>', '~'];

/// Conditions that must all hold, written with commas between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Where(Vec<Condition>);

#[derive(Clone, Debug, PartialEq)]
struct Condition {
    /// Its place in [`FIELDS`].
    field: usize,
    meets: &'static [Ordering],
    wanted: Wanted,
    /// As it was written, less the spaces.
    text: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Wanted {
    Number(u64),
    Exactly(String),
    /// In lower case.
    Like(WildMatch),
}

impl Where {
    /// All of them as one, in a fixed order. `None` if there are none.
    pub fn all<'a>(each: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut all = Vec::from_iter(each.into_iter().flat_map(|it| it.0.iter().cloned()));
        all.sort_by(|a, b| a.text.cmp(&b.text));
        all.dedup();
        (!all.is_empty()).then_some(Self(all))
    }

    /// Refuses one that [`Self::all`] has made longer than could be written.
    pub fn check_length(&self) -> Result<(), Problem> {
        check_length(&self.to_string())
    }

    /// The conditions on disks describe one disk, of which `disks` then counts the like.
    /// So do those on NICs and GPUs. Hardware that was never reported meets no condition.
    pub fn admits(&self, node: &Node) -> bool {
        let machine = node.inventory.as_deref();
        let conditions = || self.0.iter().map(|it| (it, &FIELDS[it.field].2));
        let disks = machine.map(|machine| {
            let fixed = machine.disks.iter().filter(|disk| !disk.removable);
            let alike = fixed.filter(|disk| {
                conditions().all(|(it, read)| match read {
                    Read::Disk(read) => it.holds(read(disk)),
                    _ => true,
                })
            });
            alike.count() as u64
        });
        let nics = machine.map(|machine| {
            let built_in = machine.nics.iter().filter(|nic| !nic.usb);
            let alike = built_in.filter(|nic| {
                conditions().all(|(it, read)| match read {
                    Read::Nic(read) => it.holds(read(nic)),
                    _ => true,
                })
            });
            alike.count() as u64
        });
        let gpus = machine.map(|machine| {
            let alike = machine.gpus().filter(|gpus| {
                conditions().all(|(it, read)| match read {
                    Read::Gpu(read) => it.holds(read(gpus)),
                    _ => true,
                })
            });
            alike.map(|it| it.addresses.len() as u64).sum::<u64>()
        });
        let counts_gpus = conditions().any(|(_, read)| matches!(read, Read::Gpus));
        let counts_disks = conditions().any(|(_, read)| matches!(read, Read::Disks));
        let counts_nics = conditions().any(|(_, read)| matches!(read, Read::Nics));
        conditions().all(|(it, read)| match read {
            Read::Node(read) => it.holds(read(node)),
            Read::Machine(read) => machine.is_some_and(|machine| it.holds(read(machine))),
            Read::Disk(_) => counts_disks || disks.is_some_and(|count| count > 0),
            Read::Nic(_) => counts_nics || nics.is_some_and(|count| count > 0),
            Read::Gpu(_) => counts_gpus || gpus.is_some_and(|count| count > 0),
            Read::Gpus => gpus.is_some_and(|count| it.holds(Some(Found::Number(count)))),
            Read::Disks => disks.is_some_and(|count| it.holds(Some(Found::Number(count)))),
            Read::Nics => nics.is_some_and(|count| it.holds(Some(Found::Number(count)))),
            Read::Tags => {
                let mut tags = node.spec.tags.iter();
                let same =
                    tags.find(|tag| matches!(&it.wanted, Wanted::Exactly(own) if own == *tag));
                it.holds(same.map(|tag| Found::Text(tag)))
            }
        })
    }
}

impl Condition {
    /// A value that is not there differs from any other, and is neither more nor less.
    fn holds(&self, found: Option<Found<'_>>) -> bool {
        let equal = match (found, &self.wanted) {
            (Some(Found::Number(found)), Wanted::Number(wanted)) => {
                return self.meets.contains(&found.cmp(wanted));
            }
            (Some(Found::Text(found)), Wanted::Exactly(wanted)) => found == wanted,
            (Some(Found::Text(found)), Wanted::Like(wanted)) => {
                wanted.matches(&found.to_lowercase())
            }
            _ => false,
        };
        match equal {
            true => self.meets == [Ordering::Equal],
            false => self.meets == [Ordering::Less, Ordering::Greater],
        }
    }
}

impl FromStr for Condition {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let wrong = |fix: &str| Problem::invalid(text, "a condition", fix);
        let (name, rest) = text.split_at(text.find(SIGNS).unwrap_or(text.len()));
        if rest.is_empty() {
            return Err(wrong(
                "write it like 'memory>=64GiB', in quotes for a shell; a comma ends it, so \
                 write ? for one in a value",
            ));
        }
        let field = fields::find(name.trim())?;
        let (name, kind, _) = &FIELDS[field];
        let operator = OPERATORS.into_iter().find(|it| rest.starts_with(it.0));
        let split = operator.map(|(sign, meets)| (sign, meets, rest[sign.len()..].trim()));
        let (sign, meets, value) = split
            .filter(|(.., value)| matches!(kind, Kind::Tag) || !value.starts_with(SIGNS))
            .ok_or_else(|| wrong("compare with one of =, !=, <, <=, > and >="))?;
        if value.is_empty() || value != printable(value, usize::MAX) {
            return Err(wrong(&format!("give {name} a value, in one line")));
        }
        if sign.contains(['<', '>']) && !matches!(kind, Kind::Count | Kind::Size | Kind::Speed) {
            return Err(wrong(&format!("{name} is no number, so use = or !=")));
        }
        let like = || Wanted::Like(WildMatch::new(&value.to_lowercase()));
        let wanted = match kind {
            Kind::Count => Wanted::Number(
                (value.parse()).map_err(|_| wrong(&format!("give {name} a whole number")))?,
            ),
            Kind::Size => Wanted::Number(value.parse::<Size>()?.0),
            Kind::Speed => Wanted::Number(value.parse::<NicSpeed>()?.mbps().into()),
            Kind::Flag => match value.to_lowercase().parse::<bool>() {
                Ok(flag) => Wanted::Number(flag.into()),
                Err(_) => return Err(wrong(&format!("{name} is true or false"))),
            },
            Kind::Word(respell) => Wanted::Exactly(respell(value)?),
            Kind::Tag => check::tag(value).map(|()| Wanted::Exactly(value.to_owned()))?,
            Kind::Name if !is_made_of(value, "-_.*?") => {
                return Err(wrong(&format!(
                    "give {name} one name, in which * may stand for any text"
                )));
            }
            Kind::Name | Kind::Text => like(),
        };
        // A tag may begin with a sign, which must not join the operator.
        let gap = if value.starts_with(SIGNS) { " " } else { "" };
        Ok(Self {
            field,
            meets,
            wanted,
            text: format!("{name}{sign}{gap}{value}"),
        })
    }
}

fn check_length(text: &str) -> Result<(), Problem> {
    let fix = format!("use up to {WHERE_CHARS} characters in all");
    (text.chars().count() <= WHERE_CHARS)
        .then_some(())
        .ok_or_else(|| Problem::invalid(text, "a condition", fix))
}

impl FromStr for Where {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        check_length(text)?;
        let conditions = text.split(',').map(|it| it.trim().parse::<Condition>());
        conditions.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Where {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|it| &it.text).join(","))
    }
}

serde_as_text!(Where);
crate::text_schema!(
    Where,
    "Conditions on a node's hardware and fields, with commas between them, like `memory>=256GiB,disk.model=MZ7*,zone=a`.",
    "maxLength": WHERE_CHARS,
);
