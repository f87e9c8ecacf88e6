//! Checks DNS and SNTP. Machines boot without either, so a fault is a warning.

use super::Check;
use crate::services::{Services, holder};
use rackd_model::{Service, Site};
use rackd_protocol::ntp::Source;

pub(super) fn check(services: &Services, site: &Site) -> [Check; 2] {
    let (mut dns, mut ntp) = (Check::new("dns"), Check::new("ntp"));
    for (service, error) in services.errors() {
        let (check, table) = match service {
            Service::Dns => (&mut dns, "[dns]"),
            Service::Ntp => (&mut ntp, "[ntp]"),
        };
        let holder = holder(service)
            .map(|it| format!("; {it}"))
            .unwrap_or_default();
        check.warn(
            format!("{error}{holder}"),
            format!(
                "keep other programs off that address, and rackd tries again by itself; or set \
                 serve = false under {table}, and list your own servers on the subnet"
            ),
        );
    }
    let forwards = site
        .services
        .dns
        .as_ref()
        .is_some_and(|it| !it.forwarders.is_empty());
    let names = match (&site.domain, forwards) {
        _ if !site.offers(Service::Dns) => "DNS is off, or has no domain to serve".to_owned(),
        (Some(domain), true) => {
            format!("serving {domain}, and passing other names to forwarders that were not tried")
        }
        (Some(domain), false) => {
            format!("serving {domain}; with no forwarders, other names are refused")
        }
        (None, _) => "forwarding all names".to_owned(),
    };
    let time = match services.time.read().source {
        _ if !site.offers(Service::Ntp) => "NTP is off",
        Source::Kernel => "serving this host's clock, which a time daemon keeps",
        Source::Region => "serving the region's clock, since no time daemon keeps this host's",
        Source::Local => {
            "serving a local clock that no time daemon keeps, so nodes agree only with each other"
        }
    };
    [dns.or_ok(names), ntp.or_ok(time)]
}
