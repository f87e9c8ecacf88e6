//! What a column's heading means. A heading counts only if every word of it is
//! known, so that "BMC MAC", "Public IP" and "Service Tag" are left alone.

use std::fmt;

/// A longer cell is a title or a note.
const HEADING_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Field {
    Name,
    Mac,
    Ip,
    Role,
    Zone,
    Rack,
    Tags,
    Profile,
    BmcAddress,
    BmcUser,
    BmcPassword,
    BmcType,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Name => "name",
            Self::Mac => "MAC",
            Self::Ip => "IP address",
            Self::Role => "role",
            Self::Zone => "zone",
            Self::Rack => "rack controller",
            Self::Tags => "tags",
            Self::Profile => "profile",
            Self::BmcAddress => "BMC's address",
            Self::BmcUser => "BMC's user",
            Self::BmcPassword => "BMC's password",
            Self::BmcType => "BMC's type",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Of two columns for one field, that of higher rank is read.
    Field(Field, u8),
    /// "Address" or "eth0": its values tell whether it is a MAC or an IP.
    Address,
    /// Looks like a field and is not, for this reason.
    Declined(&'static str),
    Other,
}

const MANAGEMENT: &str = "bmc ipmi idrac drac ilo ilom imm xcc cimc irmc oob redfish mgmt \
                          management";
/// These may as well mean a network of the node's own.
const VAGUE: &str = "mgmt management";
/// What may follow a word for the BMC.
const OF_BMC: [(Field, &str); 4] = [
    (
        Field::BmcPassword,
        "password pass passwd pwd pw passwort kennwort",
    ),
    (Field::BmcUser, "user username login benutzer"),
    (Field::BmcType, "type driver protocol"),
    (Field::BmcAddress, "host hostname url fqdn endpoint"),
];
const MAC: &str = "mac macs macaddress macaddr macadresse hwaddr hwaddress lladdr ether ethernet";
const IP: &str = "ip ips ipv ipaddress ipaddr ipadresse";
const ADDRESS: &str = "address addresses addr adresse adres direccion dirección endereço indirizzo";
/// They pick one NIC out of several.
const BOOT: &str = "boot pxe provisioning provision admin";
const NIC: &str = "nic eth eno lan port interface primary onboard v";
const OWNER: &str = "node host server machine system device computer vm";
/// They say nothing of which value it is.
const FILLER: &str = "optional required static fixed reserved assigned the of de s";

/// Whole headings, in lower case and without spaces.
const PHRASES: [(Field, u8, &str); 9] = [
    (
        Field::Name,
        3,
        "hostname nodename servername machinename computername rechnername vmname",
    ),
    (
        Field::Name,
        2,
        "name devicename systemname shortname nom nombre nome naam",
    ),
    (Field::Name, 1, "fqdn dnsname"),
    (
        Field::Name,
        0,
        "host node server machine device system computer vm rechner",
    ),
    (
        Field::Role,
        1,
        "role roles rolle rôle rol function funktion",
    ),
    (
        Field::Zone,
        1,
        "zone az availabilityzone failuredomain faultdomain",
    ),
    (Field::Rack, 1, "rackcontroller rackdrack"),
    (Field::Tags, 1, "tags labels"),
    (
        Field::Profile,
        1,
        "profile bootprofile osprofile rackdprofile",
    ),
];

fn among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// Runs of letters in lower case, cut also where camelCase starts a word.
fn words(heading: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut lower_run = 0;
    for c in heading.chars() {
        // One small letter before a capital is a brand's: iLO, iDRAC.
        if !c.is_alphabetic() || (c.is_uppercase() && lower_run > 1) {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase().filter(|c| c.is_alphabetic()));
        lower_run = if c.is_lowercase() { lower_run + 1 } else { 0 };
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn meaning(heading: &str) -> Meaning {
    if heading.is_empty() || heading.len() > HEADING_BYTES {
        return Meaning::Other;
    }
    let mut words = words(heading);
    words.retain(|word| !among(FILLER, word));
    let has = |list: &str| words.iter().any(|word| among(list, word));
    let hardware = has("hardware physical hw") && has(ADDRESS);
    if let Some(field) = of_bmc(&words).filter(|_| !heading.to_lowercase().contains("v6")) {
        // An address goes before a host name.
        return Meaning::Field(field, u8::from(has(IP) || has(ADDRESS)));
    }
    if has(MANAGEMENT) && (has(MAC) || has(IP) || has(ADDRESS) || words.len() == 1) {
        return Meaning::Declined("it seems to be the BMC's, not the node's");
    }
    let lists = [MAC, IP, ADDRESS, BOOT, NIC, OWNER, "hardware physical hw"];
    let known = |word: &String| lists.iter().any(|list| among(list, word));
    if words.iter().all(known) && !heading.to_lowercase().contains("v6") {
        let rank = u8::from(has(BOOT));
        match (has(MAC) || hardware, has(IP)) {
            (true, false) => return Meaning::Field(Field::Mac, rank),
            (false, true) => return Meaning::Field(Field::Ip, rank),
            (false, false) if has(ADDRESS) || has(NIC) || has(BOOT) => return Meaning::Address,
            _ => {}
        }
    }
    // "Node 4" and "Server #" are a title and a row's number.
    if heading.contains(|c: char| c.is_ascii_digit()) || heading.ends_with('#') {
        return Meaning::Other;
    }
    let unowned = match &words[..] {
        [owner, rest @ ..] if among(OWNER, owner) || owner == "cluster" && rest == ["role"] => {
            rest.concat()
        }
        _ => String::new(),
    };
    let phrase = |text: String| PHRASES.iter().find(|(.., list)| among(list, &text));
    match phrase(words.concat()).or_else(|| phrase(unowned)) {
        Some((field, rank, _)) => Meaning::Field(*field, *rank),
        None if words == ["rack"] => Meaning::Declined(
            "it usually means a cabinet; head it \"rack controller\" if it names rackd's racks",
        ),
        None => Meaning::Other,
    }
}

/// "BMC IP", "iLO user" or MAAS's "power_pass".
fn of_bmc(words: &[String]) -> Option<Field> {
    let is_bmc = |word: &str| word == "power" || (among(MANAGEMENT, word) && !among(VAGUE, word));
    let (bmc, rest): (Vec<_>, Vec<_>) = words.iter().partition(|word| is_bmc(word));
    let field = |word: &str| {
        let listed = OF_BMC.iter().find(|(_, list)| among(list, word));
        let address = among(IP, word) || among(ADDRESS, word) || word == "v";
        (listed.map(|(field, _)| *field)).or(address.then_some(Field::BmcAddress))
    };
    let rest = rest.iter().filter(|word| **word != "name");
    match rest.map(|word| field(word)).collect::<Option<Vec<_>>>()?[..] {
        _ if bmc.is_empty() => None,
        [] => (bmc != ["power"] && bmc.len() == words.len()).then_some(Field::BmcAddress),
        [first, ref more @ ..] => more.iter().all(|it| *it == first).then_some(first),
    }
}

/// How many of a row's cells read as the heading of a field.
pub(super) fn count(cells: &[String]) -> usize {
    let is_field = |cell: &&String| matches!(meaning(cell), Meaning::Field(..));
    cells.iter().filter(is_field).count()
}

/// Whether two words with one space between them are one heading.
pub(super) fn continues(first: &str, second: &str) -> bool {
    let (first, second) = (first.to_lowercase(), second.to_lowercase());
    among(ADDRESS, &second)
        || second.starts_with('(')
        || among("number controller", &second)
        || among(MANAGEMENT, &first)
        || among(BOOT, &first)
        || among("availability serial service asset switch", &first)
        || (among(OWNER, &first) && second == "name")
}
