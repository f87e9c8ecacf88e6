//! Serial numbers and UUIDs that vendors give to every unit, and that so identify nothing.

/// In lower case, and without spaces or punctuation, like [`BEGINNINGS`].
const WHOLE: &[&str] = &[
    "na",
    "oem",
    "empty",
    "invalid",
    "serial",
    "serialnumber",
    "unknown",
    // AMI's sample UUID, in both byte orders.
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    // Dell's, with no service tag.
    "4c4c454400002010802080c04f202020",
    "10000000000080000040000000000000",
    "fefefefefefefefefefefefefefefefe",
    // Of disks, and of the bridges in USB enclosures.
    "aa000000000000000001",
    "222222222222",
];
const BEGINNINGS: &[&str] = &[
    "0123456789",
    "123456789",
    "1234567812345678",
    "baseboardserial",
    "chassisserial",
    "defaultstring",
    "none",
    "notapplicable",
    "notavailable",
    "notpresent",
    "notsettable",
    "notspecified",
    "systemserial",
    "tobefilled",
    // QEMU numbers each machine's drives from the start.
    "qm0000",
    "drivescsi",
];

pub(crate) fn is_placeholder(text: &str) -> bool {
    let plain = text.chars().filter(|c| c.is_alphanumeric());
    let plain = plain.collect::<String>().to_ascii_lowercase();
    let is_all = |filler: &char| plain.chars().all(|c| c == *filler);
    ['0', 'f', 'x'].iter().any(is_all)
        || WHOLE.contains(&plain.as_str())
        || BEGINNINGS.iter().any(|start| plain.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_every_unit_has_is_placeholder() {
        for text in [
            "",
            "To be filled by O.E.M.",
            "03000200-0400-0500-0006-000700080009",
            "00000000-0000-0000-0000-000000000000",
            "0123456789ABCDEF",
            "N/A",
            "QM00001",
        ] {
            assert!(is_placeholder(text), "{text}");
        }
        for text in [
            "S45NNA0M",
            "NA8F3K2",
            "00000000-0000-0000-0000-3cecef001001",
        ] {
            assert!(!is_placeholder(text), "{text}");
        }
    }
}
