//! How an OS whose first boot has failed sends the end of its output.
//!
//! The body is an IV in hex, and then the text under AES-256-CFB, which any `openssl` can
//! make. A node that was given its configuration in the clear may send the text as it is.

use super::{Part, Session};
use aes::cipher::KeyIvInit;
use rackd_model::Digest;

const SCRIPT: &str = include_str!("templates/log.sh");
pub(super) const UNIT: &str = include_str!("templates/log.service");
/// Where the unit finds the script.
pub(super) const PATH: &str = "/etc/rackd-log.sh";
/// The text starts with it, which tells it from noise under a wrong key.
const HEAD: &str = "rackd-log:";

pub(super) fn for_cloud_init(session: &Session<'_>, key: Digest) -> String {
    script(
        session,
        key,
        "cloud-init",
        "/var/lib/cloud/instance/rackd-log",
    )
}

pub(super) fn for_ignition(session: &Session<'_>, key: Digest) -> String {
    script(session, key, "ignition", "/var/lib/rackd-log")
}

fn script(session: &Session<'_>, key: Digest, source: &str, sent: &str) -> String {
    (SCRIPT.replace("@SOURCE@", source).replace("@SENT@", sent))
        .replace("@HEAD@", HEAD)
        .replace("@KEY@", &key.to_string())
        .replace("@URL@", &session.url(Part::Log))
}

/// `None` if it is not such a body, or is under another key.
pub fn read(body: &[u8], key: Digest) -> Option<String> {
    let mut text = body.to_vec();
    if !body.starts_with(HEAD.as_bytes()) {
        let (iv, secret) = body.split_at_checked(32)?;
        text = secret.to_vec();
        let iv = hex::decode(iv).ok()?;
        let cipher = cfb_mode::Decryptor::<aes::Aes256>::new_from_slices(&key.0, &iv).ok()?;
        cipher.decrypt(&mut text);
    }
    Some(String::from_utf8_lossy(text.strip_prefix(HEAD.as_bytes())?).into_owned())
}
