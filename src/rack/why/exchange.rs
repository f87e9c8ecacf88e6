//! Judges one DHCP exchange.

use super::{
    Case,
    address::{rejected, unknown_advice},
    diagnosis::{Diagnosis, PACKET_TIMEOUT, Suspect},
};
use crate::timeline::{Entry, Step};
use rackd_net::dhcp::{BootFile, Nak, NoBoot, Outcome, Report, Shortage};
use rackd_protocol::api::Stage;

/// `None` if the machine got all that it asked for.
pub(super) fn fault(case: &Case<'_>, entry: &Entry, report: &Report) -> Option<Diagnosis> {
    let (name, rack) = (case.name(), &case.view.rack);
    let subnet = report.subnet.as_ref();
    let subnet = subnet.map_or("its subnet".to_owned(), |name| format!("subnet {name}"));
    let seen = |code, cause: String| Diagnosis::seen(entry.step.stage(), code, cause);
    let found = match &report.outcome {
        Outcome::Offered {
            boot: BootFile::Unavailable(why),
            ..
        }
        | Outcome::Acked {
            boot: BootFile::Unavailable(why),
            ..
        }
        | Outcome::ProxyNoBoot(why) => no_loader(*why),
        Outcome::Offered { ip, .. } => Diagnosis::inferred(
            Stage::Offer,
            "offer_unanswered",
            format!("Offers of {ip} go out and no request comes back"),
        )
        .among(offer_suspects(case, entry, report))
        .after(entry, PACKET_TIMEOUT),
        Outcome::ProxyOffered { .. } => Diagnosis::inferred(
            Stage::Offer,
            "no_lease_beside_proxy",
            format!(
                "Proxy offers go out and no request comes back, so the DHCP server of {subnet} \
                 probably gave it no address"
            ),
        )
        .advise(
            "Check that the subnet's own DHCP server runs, has a free address, and serves this \
             MAC.",
        )
        .after(entry, PACKET_TIMEOUT),
        Outcome::IgnoredUnknown => seen(
            "ignored",
            format!(
                "It was ignored, because it is unknown and {subnet} has `unknown = \"ignore\"`"
            ),
        )
        .advise(unknown_advice(case)),
        Outcome::IgnoredRejected => rejected(case),
        Outcome::DhcpOff => seen(
            "dhcp_off",
            format!("It was ignored, because {subnet} has `dhcp = \"off\"`"),
        )
        .advise(
            "Boot it from a NIC on the admin network, or set that subnet's `dhcp` to \"serve\" or \
             \"proxy\".",
        ),
        Outcome::PoolExhausted(shortage)
        | Outcome::Nak {
            reason: Nak::Short(shortage),
            ..
        } => seen(
            "pool_exhausted",
            format!("It got no address on {subnet}: {shortage}"),
        )
        .advise(match shortage {
            Shortage::Unsettled => {
                "Run `rackctl doctor`: the two racks of this subnet must be in touch, and have \
                 the same site. If one is off for good, take it out of the subnet's `rack`. A node's \
                 `ip` does not wait if it is in neither rack's pool."
            }
            Shortage::Inherited => {
                "The rack has taken the pool over, or lost its leases. That takes a few seconds \
                 on its own network, and one `lease` behind a relay. A node with an `ip` does \
                 not wait behind a relay, and otherwise for as long as an unknown MAC answers there."
            }
            Shortage::NoPool => {
                "Give the subnet a `pool`, or declare the machine with an `ip` of its own."
            }
            _ => {
                "Widen the subnet's `pool`, shorten its `lease`, or declare the machine with an \
                 `ip` of its own. `rackctl lease list` shows who has the addresses."
            }
        }),
        Outcome::UnknownRelay { network } => seen(
            "unknown_relay",
            format!(
                "It was relayed from {network}, a network that no subnet of rack {rack} covers"
            ),
        )
        .advise(format!(
            "Add a subnet that covers {network} with `rack = \"{rack}\"`, or point that relay at \
             the right rack."
        )),
        Outcome::NoSubnet => seen(
            "no_subnet",
            format!("It was heard on an interface whose address is in no subnet of rack {rack}"),
        )
        .advise(
            "Apply a site file with a subnet for that interface. `rackctl doctor` compares the \
             two.",
        ),
        Outcome::WrongSubnet { ip } => {
            let home = case.view.site.subnet_of(*ip);
            let home = home.map_or("another subnet".to_owned(), |(name, _)| {
                format!("subnet {name}")
            });
            seen(
                "wrong_subnet",
                format!("It was heard on {subnet}, and its address {ip} is on {home}"),
            )
            .advise(format!(
                "Move its cable or VLAN to {home}, or give it an `ip` on {subnet}."
            ))
        }
        Outcome::FixedLeased { ip, holder, until } => seen(
            "address_leased",
            format!("Its address {ip} is leased to another machine, {holder}, until {until}"),
        )
        .advise(format!(
            "Restart {holder}, which then moves to another address, or give {name} another `ip`. \
             In the pool of two racks, the lease must also run out."
        )),
        Outcome::Declined { ip } | Outcome::FixedDeclined { ip, .. } => Diagnosis::seen(
            Stage::Lease,
            "address_declined",
            format!("It declined its address {ip}, which something else holds"),
        )
        .advise(format!(
            "Find the holder with `arping {ip}` and move it, or keep that address out of the \
             `pool` and off this node."
        )),
        Outcome::FixedUnusable { ip } => seen(
            "address_unusable",
            format!("Its address {ip} belongs to the rack, a router or the network itself"),
        )
        .advise(format!("Give {name} another `ip`.")),
        Outcome::LeftToPeer { rack: peer } => seen("left_to_peer", format!("Its grant belongs to rack {peer}, so only that rack boots it"))
.advise(format!("Ask rack {peer}. If that is down, make sure that it stays off, then run `rackctl node abort {name}` and order the job again.")),
Outcome::ChoseOther { server } => seen(
            "other_server",
            format!("It took the offer of another DHCP server, at {server}"),
        )
        .advise(format!(
            "Stop the DHCP server at {server}, or leave the addresses to it with `dhcp = \
             \"proxy\"` on {subnet}."
        )),
        Outcome::Nak { ip, reason } => seen(
            "request_refused",
            format!("It asked for {ip} and was refused, as {reason}"),
        )
        .advise("A client starts over after a refusal. Restart the machine if this one does not.")
        .after(entry, PACKET_TIMEOUT),
        Outcome::NotStored { error, .. } => seen(
            "lease_not_stored",
            format!("It got no lease, because the rack could not store one: {error}"),
        )
        .advise("Free or repair the disk under the rack's `state_dir`."),
        Outcome::NotSent { error } => seen(
            "reply_not_sent",
            format!("The rack could not send its reply: {error}"),
        )
        .advise("Check the rack's own firewall, and its route to the machine or its relay."),
        Outcome::Malformed(why) => seen(
            "malformed_request",
            format!("Its DHCP packets were dropped: {why}"),
        )
        .advise("Update the NIC's firmware, or that of a relay on the way."),
        Outcome::Acked { .. }
        | Outcome::ProxyAcked { .. }
        | Outcome::ProxyObserved { .. }
        | Outcome::ProxyIgnored
        | Outcome::NoRecord { .. }
        | Outcome::Released { .. }
        | Outcome::Informed { .. }
        | Outcome::OwnProbe => return None,
    };
    Some(found.at(entry))
}

/// Why a machine may not take an offer.
fn offer_suspects(case: &Case<'_>, entry: &Entry, report: &Report) -> [Option<Suspect>; 2] {
    let took_one = case.entries.iter().any(|it| {
        let is_ack =
            matches!(&it.step, Step::Dhcp(it) if matches!(it.outcome, Outcome::Acked { .. }));
        is_ack && it.mac == entry.mac && it.first > entry.first
    });
    let lost = Suspect::new(
        "offer_lost",
        match report.relay {
            Some(_) => "a route or firewall that loses them on the way to the relay",
            None => "DHCP snooping or a firewall that keeps them from it",
        },
        "Its console says that no offer came, and a capture at its switch port shows none.",
        &match report.relay {
            Some(relay) => format!(
                "Check the rack's route to the relay at {relay}, and that UDP port 67 is open on \
                 the way back to it."
            ),
            None => "Make the rack's switch port trusted for DHCP snooping, and check that no \
                     firewall drops UDP to port 68."
                .to_owned(),
        },
    );
    let refused = Suspect::new(
        "offer_ignored",
        "a client that ignores them for lack of an option",
        "The offers arrive at its switch port, or an OS on the same NIC gets a lease.",
        "Update its firmware, or boot it in another mode. A Raspberry Pi needs option 66, which \
         the rack sends only to a Pi's own MAC.",
    );
    [(!took_one).then_some(lost), Some(refused)]
}

fn no_loader(why: NoBoot) -> Diagnosis {
    let (code, cause, advice) = match why {
        NoBoot::Architecture(number) => (
            "no_loader",
            format!("There is no loader for its architecture, number {number} in DHCP option 93"),
            "Set its firmware to boot as BIOS, x86-64 UEFI or arm64 UEFI.".to_owned(),
        ),
        NoBoot::Missing(loader) => (
            "loader_missing",
            format!("There is no loader for its architecture: the image `loaders` lacks {loader}"),
            format!("Run `rackctl image build loaders`, or add {loader} to that image yourself."),
        ),
        NoBoot::NoMac => (
            "no_loader",
            "There is no loader for a NIC that has no Ethernet MAC".to_owned(),
            "Boot it from an Ethernet NIC.".to_owned(),
        ),
    };
    Diagnosis::seen(Stage::Loader, code, cause).advise(advice)
}
