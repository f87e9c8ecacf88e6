//! The SSH host keys in a node's report. cloud-init's `phone_home` posts a form
//! with a field for each type, and Ignition's unit one field with a key on each line.

use rackd_model::HostKey;

/// `None` if the body is no such form.
pub fn read(body: &[u8]) -> Option<Vec<HostKey>> {
    let fields: Vec<(String, String)> = serde_urlencoded::from_bytes(body).ok()?;
    let mut with_keys = fields
        .iter()
        .filter(|(name, _)| name.starts_with("pub_key"))
        .peekable();
    with_keys.peek()?;
    let lines = with_keys.flat_map(|(_, value)| value.lines());
    let keys = lines.filter_map(|line| line.parse().ok());
    Some(keys.take(HostKey::PER_NODE).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_keys_type_and_body_get_through() {
        let form = |fields: &[(&str, &str)]| {
            let keys = read(serde_urlencoded::to_string(fields).unwrap().as_bytes());
            keys.map(|keys| keys.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        let posted = [
            ("pub_key_dsa", "N/A"),
            ("pub_key_ed25519", "ssh-ed25519 AAAAC3+/= root@web-1\n"),
            (
                "pub_key_rsa",
                "@cert-authority * ssh-rsa AAAA\nssh-\u{1b}[2J AAAA\nssh-rsa AAAAB3",
            ),
            ("hostname", "ssh-rsa AAAAX"),
        ];
        assert_eq!(
            form(&posted).unwrap(),
            ["ssh-ed25519 AAAAC3+/=", "ssh-rsa AAAAB3"]
        );
        let many = "ssh-rsa AAAAB3\n".repeat(100);
        assert_eq!(
            form(&[("pub_keys", &many)]).unwrap().len(),
            HostKey::PER_NODE
        );
        assert_eq!(read(br#"{"name": "modules-final"}"#), None);
    }
}
