//! Where a new rack finds its region.

use super::interfaces::Interface;
use crate::{failure::Usage, init::host};
use anyhow::{Result, bail};
use rackd_rack::RegionUrl;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const ASK: &str = "add --region https://HOST:7443";

/// The `urls` by which `rackctl` reaches it, or else this host's address.
pub(crate) fn usual(
    urls: Option<String>,
    listen: SocketAddr,
    transit: &Interface,
) -> Result<Vec<RegionUrl>> {
    if let Some(urls) = urls {
        return urls.split(',').map(|url| Ok(url.trim().parse()?)).collect();
    }
    let mut address = listen;
    if listen.ip().is_unspecified() {
        address.set_ip(own_address(transit)?.into());
    }
    Ok(vec![format!("https://{address}").parse()?])
}

/// The one on the rack's transit network, or on the way out, or the only one.
fn own_address(transit: &Interface) -> Result<Ipv4Addr> {
    let mut interfaces = host::interfaces()?;
    interfaces.retain(|interface| !interface.address.addr().is_loopback());
    let beside = |ip| transit.address.is_some_and(|net| net.contains(&ip));
    let all = || interfaces.iter();
    let found = (all().find(|it| beside(it.address.addr())))
        .or(all().find(|it| it.gateway.is_some()))
        .or(interfaces.first().filter(|_| interfaces.len() == 1));
    match found {
        Some(interface) => Ok(interface.address.addr()),
        None => bail!(Usage::new(format!(
            "it is not clear by which address a rack reaches this host: {ASK}"
        ))),
    }
}

/// Refuses an address to which the rack would plainly have no way.
pub(super) fn check(regions: &[RegionUrl], transit: &Interface) -> Result<(), Usage> {
    for url in regions {
        let refuse = |why: &str| Err(Usage::new(format!("the rack cannot reach {url}{why}")));
        let host = url.address().0;
        let ip = host.parse::<IpAddr>().ok();
        if host == "localhost" || ip.is_some_and(|ip| ip.is_loopback() || ip.is_unspecified()) {
            return refuse(&format!(", which is only this host's: {ASK}"));
        }
        let Some(network) = transit.address else {
            continue;
        };
        let mut ways = transit.routes.iter().map(|route| route.to).chain([network]);
        match ip {
            Some(IpAddr::V4(ip)) if !ways.any(|way| way.contains(&ip)) => {
                return refuse(&format!(" from {network}: add --gateway"));
            }
            None if transit.dns.is_empty() => return refuse(" without a name server: add --dns"),
            _ => {}
        }
    }
    Ok(())
}
