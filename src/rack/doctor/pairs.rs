//! Checks that a rack is in touch with those that share its subnets.

use super::Check;
use crate::peer::{Contact, Peers};
use rackd_model::{Time, View};
use rackd_net::dhcp;

/// Says nothing on a rack that shares no subnet.
pub(super) fn pairs(view: &View, peers: &Peers, dhcp: &dhcp::Server, now: Time) -> Check {
    let mut check = Check::new("pair");
    for (name, subnet) in view.subnets() {
        let Some(peer) = subnet.peer_of(&view.rack) else {
            continue;
        };
        let gone = format!("if {peer} is off for good, take it out of `rack` on {name}");
        match peers.get(peer).map(|it| it.contact) {
            Some(Contact::Answered) => check.ok(format!("rack {peer}, which shares {name}, answers")),
            Some(contact) => check.error(
                format!(
                    "rack {peer} shares {name} and does not answer, so addresses that lapse are not reused: {}",
                    match contact {
                        Contact::Lost(error) => format!("{error:#}"),
                        _ => "it is being asked".to_owned(),
                    }
                ),
                format!("start it, and let the two reach each other's HTTP port; {gone}"),
            ),
            None => check.error(
                format!("rack {peer} shares {name}, and the region has not introduced it"),
                format!("let both racks reach the region once; {gone}"),
            ),
        }
        let leases = dhcp.leases();
        let (part, usable) = (
            subnet.part(&view.rack),
            leases.allocatable(&view.rack, subnet),
        );
        if let Some(part) = part.filter(|part| usable != Some(*part)) {
            let usable = usable.map_or("none".to_owned(), |it| format!("only {it}"));
            let message =
                format!("of its half of the pool of {name}, {part}, this rack gives out {usable}");
            match leases.recovers_until(subnet, now) {
                Some(until) => check.warn(
                    format!("{message}, since it lost its leases"),
                    format!("keep rack {peer} running until {until}"),
                ),
                None => check.warn(
                    format!("{message} until rack {peer} has handed over the rest"),
                    format!("let rack {peer} reach the region and this rack"),
                ),
            }
        }
    }
    check
}
