//! The rules of `[netbox]`.

use crate::{NetBox, Problem, Site, WebAddress};

/// NetBox takes no longer name for a VRF.
const VRF_CHARS: usize = 100;
/// Of a token of version 1.
const TOKEN_DIGITS: usize = 40;

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    let Some(netbox) = &site.netbox else {
        return;
    };
    problems.extend(netbox.parameters().and_then(Result::err));
    let mut fault = |key: &str, message: &str, fix: &str| {
        problems.push(Problem::new(&["netbox", key], message, fix));
    };
    match netbox.url.parse::<WebAddress>() {
        Err(invalid) => fault(
            "url",
            &invalid.message,
            "write it like https://netbox.example",
        ),
        Ok(address) if !address.tls && netbox.ca.is_some() => {
            let message = "ca has no effect, since the URL is not https";
            fault("ca", message, "remove it, or use https");
        }
        Ok(_) => {}
    }
    let name = netbox.token.secret.as_str();
    let is_hex = name.len() == TOKEN_DIGITS && name.bytes().all(|it| it.is_ascii_hexdigit());
    if is_hex || name.starts_with(NetBox::TOKEN_PREFIX) {
        let fix = "write the NAME of `rackctl secret set NAME`, and give the token to that";
        fault("token", "this is a token, and not its name", fix);
    }
    if let Some(vrf) = &netbox.vrf
        && !((1..=VRF_CHARS).contains(&vrf.chars().count()) && super::is_one_line(vrf))
    {
        let fix = format!("write one line of 1 to {VRF_CHARS} characters");
        fault("vrf", "this cannot be the name of a VRF", &fix);
    }
    if let Some((message, fix)) = netbox.ca.as_ref().and_then(super::webhooks::unfit) {
        fault("ca", &message, fix);
    }
}
