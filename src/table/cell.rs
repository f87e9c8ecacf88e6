//! The value in one cell, through whatever a spreadsheet or a typist did to it.

use rackd_model::{Label, Mac, Name, Problem, check};
use std::{collections::BTreeSet, net::Ipv4Addr};

/// What people write for "nothing here".
const PLACEHOLDERS: [&str; 10] = ["", "-", "--", "–", "—", "n/a", "none", "null", "nan", "\\n"];
/// No spelling of a MAC is longer.
const MAC_BYTES: usize = 32;

/// Strips padding, Markdown's marks, and the guards that keep a spreadsheet
/// from reading a cell as a number.
pub(super) fn tidy(text: &str) -> String {
    let text = text.trim();
    let wrappers = [
        ("=\"", "\""),
        ("`", "`"),
        ("**", "**"),
        ("“", "”"),
        ("'", ""),
    ];
    let inner = |(open, close)| text.strip_prefix::<&str>(open)?.strip_suffix::<&str>(close);
    let unwrapped = wrappers
        .into_iter()
        .find_map(inner)
        .filter(|_| !text.starts_with("```"));
    unwrapped.unwrap_or(text).trim().to_owned()
}

pub(super) fn is_empty(text: &str) -> bool {
    let mut words = PLACEHOLDERS.iter();
    words.any(|word| text.eq_ignore_ascii_case(word))
}

pub(super) fn is_formula_error(text: &str) -> bool {
    text == "#N/A" || (text.starts_with('#') && text.ends_with(['!', '?']) && !text.contains(' '))
}

fn spelled_mac(text: &str) -> Option<Mac> {
    // Word processors turn hyphens into dashes.
    let plain = || text.replace(['‐', '‑', '–', '−'], "-").to_ascii_lowercase();
    (text.len() <= MAC_BYTES).then(plain)?.parse().ok()
}

pub(super) fn is_mac(text: &str) -> bool {
    spelled_mac(text.trim().trim_matches('"')).is_some()
}

pub(super) fn is_ip(text: &str) -> bool {
    matches!(ip(text), Ok(Some(_)))
}

/// Whether text holds a MAC or an IP address, or a damaged one, and so cannot
/// be dropped as a title or a note.
pub(super) fn mentions_address(text: &str) -> bool {
    let mac_like = |word: &str| {
        let digits = word.chars().filter(char::is_ascii_hexdigit).count();
        let others = word.chars().filter(|c| c.is_alphanumeric()).count() - digits;
        // A date has eight digits, and with its time fourteen.
        (10..=13).contains(&digits) && others <= 2 && !word.contains(['T', '/'])
    };
    let mut words = text.split([' ', '\t', '\n', ',', ';', '|', '"']);
    is_mac(text) || is_rounded(text) || words.any(|word| mac_like(word) || is_ip(word))
}

/// Like 5.254E+11.
pub(super) fn is_rounded(text: &str) -> bool {
    let number = text.replace(',', ".");
    number.contains(['+', '.']) && number.contains(['E', 'e']) && number.parse::<f64>().is_ok()
}

pub(super) fn mac(text: &str) -> Result<Mac, Problem> {
    let invalid = |fix: &str| Problem::invalid(text, "a MAC address", fix);
    let retype = "format the column as text, and type the address again with colons";
    match spelled_mac(text) {
        Some(mac) if mac.is_unicast() => Ok(mac),
        Some(_) => Err(Problem::invalid(
            text,
            "the address of a NIC, being zero or multicast",
            "use the boot NIC's own address, whose first pair of digits is even",
        )),
        None if is_empty(text) => Err(Problem::new(
            &[],
            "the MAC address is missing",
            "fill it in, or start the row with # to leave it out",
        )),
        None if is_rounded(text) => Err(invalid(&format!(
            "a spreadsheet took it for a number and lost digits; {retype}"
        ))),
        None if text.len() < 12 && text.bytes().all(|byte| byte.is_ascii_digit()) => Err(invalid(
            &format!("a spreadsheet may have dropped its leading zeros; {retype}"),
        )),
        None if text
            .split([' ', ',', ';', '/', '\n'])
            .filter(|word| is_mac(word))
            .count()
            > 1 =>
        {
            Err(invalid(
                "keep only the boot NIC's; enlisting finds the others",
            ))
        }
        None => text.parse(),
    }
}

/// A prefix length is dropped, since the subnet tells it.
pub(super) fn ip(text: &str) -> Result<Option<Ipv4Addr>, Problem> {
    if ["dhcp", "auto", "dynamic"].contains(&text.to_ascii_lowercase().as_str()) {
        return Ok(None);
    }
    let is_prefix = |prefix: &str| prefix.trim().parse::<u8>().is_ok_and(|bits| bits <= 32);
    let address = match text.split_once('/') {
        Some((address, prefix)) if is_prefix(prefix) => address.trim(),
        _ => text,
    };
    let fix = "write four numbers up to 255 with no leading zeros, like 10.12.0.11, \
               or leave it empty for an address from the pool";
    let parsed = address.parse().map(Some);
    parsed.map_err(|_| Problem::invalid(text, "an IPv4 address", fix))
}

/// The host name, and whether a domain was cut off it.
pub(super) fn name(text: &str) -> Result<(Label, bool), Problem> {
    if text.parse::<Mac>().is_ok() || is_ip(text) {
        let fix = "it is an address; give the node a name, or leave the cell empty";
        return Err(Problem::invalid(text, "a host name", fix));
    }
    let full = text.strip_suffix('.').unwrap_or(text);
    let is_domain = |domain: &str| {
        let top = domain.rsplit('.').next().unwrap_or_default();
        domain.split('.').all(|part| part.parse::<Label>().is_ok())
            && top.starts_with(|c: char| c.is_ascii_alphabetic())
    };
    match full.split_once('.') {
        Some((host, domain)) if is_domain(domain) => Ok((host.parse()?, true)),
        _ => Ok((text.parse()?, false)),
    }
}

/// A role or a zone: "Control Plane" is `control-plane`.
pub(super) fn group(text: &str) -> Result<Name, Problem> {
    let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    words.join("-").parse().or_else(|_| text.parse())
}

pub(super) fn tags(text: &str) -> Result<BTreeSet<String>, Problem> {
    let words = text.split([',', ';', '|', ' ', '\t', '\n']);
    let tags = words.filter(|word| !word.is_empty());
    tags.map(|tag| check::tag(tag).map(|()| tag.to_owned()))
        .collect()
}
