//! The scripts on a virtual CD, which lead its loader to the rack.
//!
//! `images/layers/media.sh` leaves blank files in the CD's image. Filling them
//! in moves nothing, so one stored image serves every node.

use super::template;
use minijinja::{Value, value::Serde};
use rackd_model::{Dialect, Mac, base_url};
use serde::Serialize;
use std::net::SocketAddrV4;

const IPXE: &str = include_str!("templates/medium.ipxe");
const GRUB: &str = include_str!("templates/medium.grub");

/// The size of a blank file, and so of a script.
pub const SCRIPT_BYTES: usize = 4096;
/// A file starts at a multiple of this, on the CD and in its FAT image.
const SECTOR: usize = 512;
const MARK: &[u8] = b"rackd-medium:";
/// As many addresses as fit in a script.
const SERVERS: usize = 16;

#[derive(Serialize)]
struct Variables {
    mac: String,
    servers: Vec<String>,
}

/// Where each blank file starts, and which loader reads it.
pub fn blanks(image: &[u8]) -> Vec<(usize, Dialect)> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(file) = image.get(at..at + SCRIPT_BYTES) {
        let word = (file.strip_prefix(MARK)).and_then(|it| str::from_utf8(it).ok());
        match word.and_then(|it| it.trim_end().parse().ok()) {
            Some(dialect) => {
                found.push((at, dialect));
                at += SCRIPT_BYTES;
            }
            None => at += SECTOR,
        }
    }
    found
}

/// What takes a blank file's place. The loader tries `servers` in their order.
pub fn script(
    dialect: Dialect,
    mac: Mac,
    servers: &[SocketAddrV4],
) -> Result<Vec<u8>, minijinja::Error> {
    let host = |server: &SocketAddrV4| base_url(*server).replace("http://", "");
    let variables = Variables {
        mac: mac.to_string(),
        servers: servers.iter().take(SERVERS).map(host).collect(),
    };
    let source = match dialect {
        Dialect::Ipxe => IPXE,
        Dialect::Grub => GRUB,
    };
    let text = template::environment().render_str(source, Value::from(Serde(variables)))?;
    let mut bytes = text.into_bytes();
    bytes.resize(SCRIPT_BYTES, b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_longest_scripts_fit() {
        let servers = ["198.119.100.100:65535".parse().unwrap(); 100];
        for dialect in Dialect::ALL {
            let bytes = script(*dialect, Mac([2; 6]), &servers).unwrap();
            assert!(bytes.ends_with(b"\n\n\n"));
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(64))]

        #[test]
        fn a_blank_is_found_only_whole_and_at_a_sector(before in 0..9usize, cut in 0..2usize) {
            let mut image = vec![0; before * SECTOR / 2];
            image.extend(format!("{:SCRIPT_BYTES$}", "rackd-medium:grub").bytes());
            image.truncate(image.len() - cut);
            let expected = (before % 2 == 0 && cut == 0).then_some((before * SECTOR / 2, Dialect::Grub));
            prop_assert_eq!(blanks(&image), Vec::from_iter(expected));
        }
    }
}
