//! Machines whose packets the rack's own host drops.

use super::{causes, deploying, expect};
use crate::harness::{Pxe, Site, assert_contains};
use rackd_protocol::api::Stage;

#[test]
fn the_racks_firewall_is_blamed_only_for_the_port_that_the_boot_waits_at() {
    let (site, client) = deploying(Site::single());
    let blamed = |code, stage, port: &str| {
        let why = expect(&site, "web-1", code, stage, &["firewall of rack dc0", port]);
        assert_eq!(causes(&why)[0], "rack_firewall");
        why.advice
    };
    site.firewall("input", "udp dport 67 drop");
    client.send(&client.firmware_discover(Pxe::Uefi));
    let advice = blamed("never_heard", Stage::Discover, "UDP port 67");
    assert_contains(&advice, "iifname admin udp dport 67");

    site.firewall("input", "udp dport 69 drop; tcp dport 80 reject");
    client.lease_with(&client.firmware_discover(Pxe::Uefi));
    blamed("loader_not_requested", Stage::Loader, "UDP port 69");

    site.firewall("input", "tcp dport 80 reject");
    client.fetch_loader(Pxe::Uefi);
    let why = expect(&site, "web-1", "loader_never_ran", Stage::Loader, &[]);
    assert!(!causes(&why).contains(&"rack_firewall"));
    client.lease_with(&client.ipxe_discover(Pxe::Uefi));
    blamed("script_not_requested", Stage::Script, "TCP port 80");
}
