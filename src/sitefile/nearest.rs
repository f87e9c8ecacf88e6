//! Guesses which key was meant by one that is not known.

/// Typing slips that still count as the same word.
const TYPO_DISTANCE: usize = 2;

/// The known key that `typed` is a slip for, or another tool's word for.
pub(super) fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = typed.to_ascii_lowercase().replace('-', "_");
    let typed = match typed.as_str() {
        "router" | "routers" | "gw" => "gateway",
        "nameserver" | "nameservers" | "dns_servers" => "dns",
        "range" => "pool",
        "network" | "prefix" => "cidr",
        "address" | "ip_address" | "ipv4" => "ip",
        "mac_address" | "macaddress" | "hwaddr" => "mac",
        "user_data" | "userdata" | "cloud_config" => "cloud_init",
        "args" | "append" | "kernel_args" => "cmdline",
        "lease_time" => "lease",
        "ssh_authorized_keys" => "ssh_keys",
        other => other,
    };
    let distances = known
        .iter()
        .filter(|key| key.len().abs_diff(typed.len()) <= TYPO_DISTANCE)
        .map(|key| (strsim::damerau_levenshtein(typed, key), *key));
    let (distance, key) = distances.min()?;
    (distance <= TYPO_DISTANCE.min(key.len() / 2)).then_some(key)
}
