//! Checks who else is there: programs on the rack's ports, and DHCP servers on
//! its networks.

use super::Check;
use rackd_model::{DhcpMode, View};
use rackd_net::{
    dhcp::OtherServer,
    interfaces::{Interface, Program},
};
use rackd_protocol::api::InterfaceStatus;
use std::io;

/// Another program that listens on one of the rack's ports, on any address.
pub(crate) struct Holder {
    pub service: &'static str,
    pub port: u16,
    pub program: Program,
}

/// Who answered a DHCP discover on one interface.
pub(crate) struct Probe {
    pub interface: Interface,
    pub answers: io::Result<Vec<OtherServer>>,
}

pub(super) fn ports(interfaces: &[InterfaceStatus], holders: &[Holder]) -> Check {
    let mut check = Check::new("ports");
    let errors = || interfaces.iter().flat_map(|interface| &interface.errors);
    for error in errors() {
        // What follows the semicolon is the error's own advice.
        let fallback = (error.as_str(), "free the port; rackd tries again by itself");
        let (message, fix) = error.rsplit_once("; ").unwrap_or(fallback);
        check.error(message, fix);
    }
    for holder in holders {
        let (service, port, program) = (holder.service, holder.port, holder.program.to_string());
        let prefix = format!("cannot serve {service} ");
        if !errors().any(|error| error.starts_with(&prefix) && error.contains(&program)) {
            check.warn(
                format!("{program} also listens on the {service} port, {port}"),
                "stop it, or make sure that it keeps off the admin interfaces",
            );
        }
    }
    check.or_ok("no other program holds the ports of DHCP, TFTP or HTTP")
}

pub(super) fn servers(probes: &[Probe], view: &View) -> Check {
    let mut check = Check::new("dhcp");
    for Probe { interface, answers } in probes {
        match answers {
            Ok(answers) => judge(&mut check, interface, answers, view),
            Err(error) => check.warn(
                format!(
                    "cannot look for other DHCP servers on {}: {error}",
                    interface.name
                ),
                "give rackd CAP_NET_RAW, and check that the interface is up",
            ),
        }
    }
    check
}

fn judge(check: &mut Check, interface: &Interface, answers: &[OtherServer], view: &View) {
    let link = &interface.name;
    let addresses = interface.addresses.iter();
    let subnets: Vec<_> = addresses
        .filter_map(|it| view.subnet_of(it.addr()))
        .collect();
    let with = |mode| subnets.iter().find(|(_, subnet)| subnet.dhcp == mode);
    let before = check.found.len();
    for other in answers {
        let server = other.server;
        let offer = match other.offered {
            Some(ip) => format!("offers {ip}"),
            None => "answers as a proxy".to_owned(),
        };
        let message = format!("another DHCP server, at {server}, {offer} on {link}");
        match (
            with(DhcpMode::Serve),
            with(DhcpMode::Proxy),
            &other.boot_file,
        ) {
            (Some((name, _)), ..) => check.error(
                message,
                format!("stop it, or leave the addresses to it with `dhcp = \"proxy\"` on {name}"),
            ),
            (None, Some(_), Some(file)) => check.warn(
                format!("{message}, and names the boot file {file}"),
                "take the boot file out of that server's settings, since firmware may prefer it",
            ),
            (None, Some(_), None) if other.offered.is_none() => {
                check.warn(message, "stop it, since firmware follows only one proxy");
            }
            (None, Some((name, _)), None) => {
                check.ok(format!(
                    "the DHCP server at {server} leases the addresses of {name}"
                ));
            }
            (None, None, _) if subnets.is_empty() => {
                check.warn(
                    message,
                    "stop it, or give this network's subnet `dhcp = \"proxy\"`",
                );
            }
            (None, None, _) => check.ok(format!("{message}, where this rack has DHCP off")),
        }
    }
    if let Some((name, _)) = with(DhcpMode::Proxy)
        && answers.iter().all(|other| other.offered.is_none())
    {
        check.error(
            format!(
                "no DHCP server offered an address on {link}, and {name} has `dhcp = \"proxy\"`"
            ),
            "start that network's DHCP server, or set `dhcp = \"serve\"`; a server that answers \
             only known MACs must know this interface's",
        );
    }
    if check.found.len() == before {
        check.ok(format!("no other DHCP server answers on {link}"));
    }
}
