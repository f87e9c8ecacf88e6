//! What firmware and loaders ask of a rack, said by scripted machines.

mod own_disk;

use crate::harness::{
    ADMIN_IP, Booted, Client, Firmware, PROXY_SUBNET, Pxe, SUBNET, Site, TIMEOUT, VM_TIMEOUT,
    assert_contains, dhcp,
    http::Response,
    images::{self, fake},
    inventory, mac,
};
use rackd_lab::{Layout, RackRole, Roles};
use rackd_model::{Arch, Inventory, State};
use rackd_protocol::api::NodeView;
use std::{
    io::{Read, Write},
    net::SocketAddrV4,
};

const LIVE: &str = "
[profile.live]
image = 'live'
boot = 'always'
";

fn node(number: u16) -> String {
    format!("\n[node.n{number}]\nmac = '{}'\n", mac(number))
}

fn grub_script(client: &Client) -> String {
    client.fetch_loader(Pxe::Uefi);
    let path = format!("/rackd/script/{}/uefi-amd64.grub", client.mac);
    String::from_utf8(client.tftp(&path, &[]).finish().unwrap()).unwrap()
}

#[test]
fn http_boot_gets_its_loader_as_firmware_wants_it() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    let ack = client.lease_with(&client.firmware_discover(Pxe::UefiHttp));
    assert_eq!(ack.text(60).unwrap(), "HTTPClient");
    assert_eq!(
        ack.boot_file().unwrap(),
        "http://198.19.0.1/rackd/snponly.efi"
    );

    let loader = fake("loaders", "snponly.efi");
    let mut stream = client.tcp(client.rack).unwrap();
    let mut ask = |request: &str, more: &str, length: usize| {
        write!(
            stream,
            "{request} HTTP/1.1\r\nHost: {ADMIN_IP}\r\n{more}\r\n"
        )
        .unwrap();
        let mut bytes = Vec::new();
        while Response::parse(&bytes).is_none_or(|answer| answer.body.len() < length) {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            bytes.extend(byte);
        }
        Response::parse(&bytes).unwrap()
    };
    // All on one connection.
    let head = ask("HEAD /rackd/snponly.efi", "", 0);
    let whole = ask("GET //rackd//snponly.efi", "", loader.len());
    let part = ask("GET /rackd/snponly.efi", "Range: bytes=10-19\r\n", 10);
    for answer in [&head, &whole] {
        assert_eq!(
            (answer.status, answer.header("Transfer-Encoding")),
            (200, None)
        );
        for (name, value) in [
            ("Content-Length", "5000"),
            ("Content-Type", "application/efi"),
        ] {
            let spelt = (name.to_owned(), value.to_owned());
            assert!(answer.headers.contains(&spelt), "{:?}", answer.headers);
        }
    }
    assert_eq!(whole.body, loader);
    assert_eq!((part.status, &part.body[..]), (206, &loader[10..20]));
    assert_eq!(part.header("Content-Range"), Some("bytes 10-19/5000"));
}

#[test]
fn http_boot_gets_shim_only_while_its_grub_is_known_to_have_http() {
    let site = Site::single().ready();
    site.apply(&format!("{SUBNET}secure_boot = true"));
    let client = site.client(mac(1));
    for (grub, names, loader) in [
        (
            "new",
            &["grubx64.efi", "grubx64-http.efi"][..],
            "shimx64.efi",
        ),
        ("old", &["grubx64.efi"], "snponly.efi"),
    ] {
        site.write(grub, images::program(grub, 5000));
        let files = names.iter().map(|name| format!(" --file {name}={grub}"));
        let files: String = files.collect();
        site.ctl().ok(&format!("image add loaders{files}"));
        assert!(client.fetch_loader(Pxe::UefiHttp) == fake("loaders", loader));
    }
}

#[test]
fn what_loaders_look_for_in_vain_is_not_found_and_no_fault() {
    let site = Site::single_stopped();
    site.write("files/autoexec.ipxe", "#!ipxe\nshell\n");
    let roles = Roles {
        region: Some(Layout::region_role()),
        rack: Some(RackRole {
            files: Some(site.scratch.dir().join("files")),
            ..Layout::rack_role("dc0")
        }),
    };
    site.rack.configure(&roles).unwrap();
    let site = site.started().ready();
    let client = site.client(mac(1));
    client.fetch_loader(Pxe::Uefi);
    for path in [
        "rackd/revocations_sku.efi",
        "rackd/revocations_sbat.efi",
        "rackd/shim_certificate_0.efi",
        "/grub/x86_64-efi/command.lst",
        "/grub/x86_64-efi/grub.cfg",
        "autoexec.ipxe",
        "rackd/autoexec.ipxe",
    ] {
        assert_eq!(client.tftp(path, &[]).finish().unwrap_err().0, 1, "{path}");
        assert_eq!(client.get(&format!("/{path}")).status, 404, "{path}");
    }
    let why = site.why(mac(1));
    assert!(why.timeline.iter().all(|moment| !moment.fault), "{why:#?}");
}

#[test]
fn secure_boot_is_chosen_by_subnet_and_then_by_node() {
    let site = Site::single().ready();
    for (subnet, own) in [(true, false), (false, true)] {
        let (first, second) = (node(1), node(2));
        site.apply(&format!(
            "{SUBNET}secure_boot = {subnet}{first}{second}secure_boot = {own}"
        ));
        for (number, secure) in [(1, subnet), (2, own)] {
            let client = site.client(mac(number));
            let uefi = if secure { "shimx64.efi" } else { "snponly.efi" };
            assert!(client.fetch_loader(Pxe::Uefi) == fake("loaders", uefi));
            assert!(client.fetch_loader(Pxe::Bios) == fake("loaders", "undionly.kpxe"));
            client.cable.cut().unwrap();
        }
    }
}

#[test]
fn grub_gets_a_command_line_whole_or_not_at_all() {
    let site = Site::single().ready();
    let lines = [r#"a=x;y b="c d" "e=f g""#, "a='b'", r"a=b\c", r#"a=b"c""#];
    let mut file = SUBNET.to_owned();
    for (number, line) in (1..).zip(lines) {
        let profile = LIVE.replace("e.live", &format!("e.p{number}"));
        let node = node(number);
        file += &format!("{profile}cmdline = {line:?}{node}profile = 'p{number}'");
    }
    site.apply(&file);
    site.ctl().ok("node deploy --all --yes");
    let script = grub_script(&site.client(mac(1)));
    assert_contains(&script, " 'a=x;y' 'b=c d' 'e=f g' ");
    for (number, line) in (1..).zip(lines).skip(1) {
        let script = grub_script(&site.client(mac(number)));
        assert_contains(&script, &format!("rackd: n{number} on rack dc0: refused"));
        let cause = site.wait_for_state(mac(number), State::Failed).cause;
        assert_contains(&cause.unwrap(), &format!("add backslashes to {line}"));
    }
}

#[test]
fn no_machine_is_handed_another_architectures_image() {
    let site = Site::single().ready();
    images::put(&site, &images::fake_system(&site, "arm", Arch::Arm64));
    let both = "[profile.both]\nimage = { amd64 = 'live', arm64 = 'arm' }\nboot = 'always'";
    let nodes = [1, 2, 3].map(node).concat();
    site.apply(&format!("{SUBNET}{LIVE}{both}{nodes}"));
    site.ctl().ok("node deploy n1 n2 --profile both --yes");
    site.ctl().ok("node deploy n3 --profile live --yes");
    assert!(site.client(mac(1)).boot(Pxe::Uefi).kernel == fake("live", "kernel"));
    assert!(site.client(mac(2)).boot(Pxe::Arm64).kernel == fake("arm", "kernel"));
    for (number, lack) in [(3, "profile has no image"), (4, "site has no enlist image")] {
        let booted = site.client(mac(number)).fetch_script(Pxe::Arm64);
        assert_eq!(booted.kernel_url, "");
        assert_contains(&booted.script, &format!("{lack} for arm64"));
    }
}

#[test]
fn a_node_with_six_nics_boots_from_any() {
    let site = Site::single().ready();
    site.apply(&format!("{SUBNET}{LIVE}{}", node(1)));
    let report = Inventory {
        nics: (1..=6).flat_map(|n| inventory(mac(n)).nics).collect(),
        ..inventory(mac(1))
    };
    // The declared NIC comes last.
    let clients = [6, 5, 4, 3, 2, 1].map(|number| site.client(mac(number)));
    for client in &clients {
        assert!(client.boot(Pxe::Uefi).kernel == fake("enlist", "kernel"));
        client.enlist_as(report.clone()).ok();
        site.wait_for_state("n1", State::Ready);
        client.host.ip("-4 address flush dev eth0").unwrap();
    }
    site.ctl().ok("node deploy n1 --profile live --yes");
    for client in &clients {
        site.rack.host.ip("neighbour flush dev admin").unwrap();
        let booted = client.boot(Pxe::Uefi);
        assert!(booted.kernel == fake("live", "kernel"));
        assert_eq!(booted.argument("BOOTIF=01-"), client.mac.dashed());
        client.host.ip("-4 address flush dev eth0").unwrap();
    }
    let nodes: Vec<NodeView> = site.ctl().json("node list");
    assert_eq!((nodes.len(), nodes[0].macs.len()), (1, 6));
}

#[test]
fn a_proxy_binds_the_configuration_to_the_mac_and_leaves_unknown_machines_alone() {
    let site = Site::single();
    images::add_fakes(&site);
    site.write("user-data", "#cloud-config\nhostname: private\n");
    site.apply(&format!(
        "{PROXY_SUBNET}{LIVE}cloud_init = 'user-data'{}",
        node(1)
    ));
    site.ctl().ok("node deploy n1 --profile live --yes");
    let (client, unknown) = (site.client(mac(1)), site.client(mac(2)));
    assert_eq!(
        unknown.replies(&site.rack, &unknown.firmware_discover(Pxe::Uefi)),
        []
    );
    assert_eq!(client.replies(&site.rack, &client.discover()), []);
    assert!(!site.why(mac(2)).timeline.is_empty());

    for (pxe, loader) in [(Pxe::Bios, "undionly.kpxe"), (Pxe::Uefi, "snponly.efi")] {
        let offer = client.ask(&client.firmware_discover(pxe));
        assert!(offer.yiaddr.is_unspecified());
        assert_eq!(offer.text(60).unwrap(), "PXEClient");
        assert_eq!(offer.option(43).is_some(), pxe == Pxe::Bios);
        assert_eq!(offer.boot_file().unwrap(), format!("rackd/{loader}"));
    }
    client.set_address("198.19.0.201/24");
    let request = client
        .firmware_discover(Pxe::Uefi)
        .with(53, [dhcp::REQUEST]);
    let port = client.dhcp_port();
    port.send_to(&request.encode(), SocketAddrV4::new(ADMIN_IP, 4011));
    let ack = port.receive(request.xid, TIMEOUT).unwrap();
    assert_eq!((ack.kind(), ack.siaddr), (dhcp::ACK, ADMIN_IP));

    client.set_address("198.19.0.202/24");
    let script = client
        .ask(&client.ipxe_discover(Pxe::Uefi))
        .boot_file()
        .unwrap();
    let booted = Booted::parse(client.get(&script).ok().text());
    let user_data = format!("{}user-data", booted.argument("ds=nocloud-net;s="));
    client.set_address("198.19.0.203/24");
    // Even the address that the script went to is of no use to a neighbour.
    for address in ["198.19.0.50/24", "198.19.0.202/24"] {
        unknown.set_address(address);
        assert_eq!(unknown.get(&user_data).status, 403, "{address}");
        assert_contains(&unknown.get(&script).text(), "refused");
    }
    assert_contains(&client.get(&user_data).ok().text(), "private");
    assert!(site.leases().is_empty());
}

/// The one VM here. It gets no further than its NIC's ROM.
#[test]
fn a_refusal_shows_on_the_nodes_screen() {
    let site = Site::single().ready();
    let too_long =
        "cmdline = \"a={{ 'x' * (1900 if (node.zone | default('')) == 'long' else 1) }}\"";
    site.apply(&format!("{SUBNET}{LIVE}{too_long}"));
    site.ctl()
        .ok(&format!("enlist add --mac {} --name n1", mac(1)));
    site.ctl().ok("node deploy n1 --profile live --yes");
    site.ctl().ok("node set n1 --zone long");
    let vm = site.start_vm(site.machine(Firmware::Bios, mac(1)));
    let banner = "rackd: n1 on rack dc0: refused: the cmdline of profile live cannot be used";
    vm.wait_for_console(banner, VM_TIMEOUT).unwrap();
}
