//! Real DHCP, TFTP and HTTP clients against a rack.

use crate::harness::{Client, SUBNET, Site, assert_contains, images::noise, mac, source_tree};
use rackd_lab::{Layout, RackRole, Switch, tool};
use std::fs;

/// Each client, and its words for the address, router, MTU and host name.
const DHCP_CLIENTS: [(&str, [&str; 4]); 3] = [
    (
        "dhclient",
        [
            "fixed-address ",
            "routers ",
            "interface-mtu ",
            "host-name \"",
        ],
    ),
    ("udhcpc", ["\nip=", "router=", "mtu=", "hostname="]),
    (
        "dhcpcd",
        [
            "new_ip_address=",
            "new_routers=",
            "new_interface_mtu=",
            "new_host_name=",
        ],
    ),
];

/// Each client takes a lease as an unknown machine, and another as a declared node.
fn each_client_gets_leases(site: &Site, switch: &Switch, network: &str, router: &str) {
    let script = source_tree().join("tests/it/clients.sh");
    for (number, (name, [ip, routers, mtu, host_name])) in (1..).zip(DHCP_CLIENTS) {
        let program = tool(name).unwrap();
        let take = |mac| {
            let client = Client::new(&site.scratch, switch, mac);
            let said = client.host.run(&script, &[name, program.to_str().unwrap()]);
            let said = format!("\n{}", said.unwrap());
            let mut leases = site.leases().into_iter();
            let lease = leases.find(|lease| lease.mac == mac.to_string()).unwrap();
            assert_contains(&said, &format!("{ip}{}", lease.ip));
            assert_contains(&said, &format!("{routers}{router}"));
            assert_contains(&said, &format!("{mtu}1400"));
            (lease.ip, said)
        };

        let (pooled, _) = take(mac(number));
        assert!(pooled.to_string().starts_with(&format!("{network}.")));
        assert!((100..200).contains(&pooled.octets()[3]), "{pooled}");

        let (declared, fixed) = (mac(100 + number), format!("{network}.{}", 10 + number));
        let add = format!("enlist add --mac {declared} --name for-{name} --ip {fixed}");
        site.ctl().ok(&add);
        let (address, said) = take(declared);
        assert_eq!(address.to_string(), fixed);
        assert_contains(&said, &format!("{host_name}for-{name}"));
    }
}

#[test]
fn dhcp_clients_get_leases_directly() {
    let site = Site::split();
    site.apply(&format!("{SUBNET}gateway = '198.19.0.254'\nmtu = 1400"));
    each_client_gets_leases(&site, &site.admin, "198.19.0", "198.19.0.254");
}

#[test]
fn dhcp_clients_get_leases_through_a_relay() {
    let site = Site::split();
    let far = site.routed_network();
    let behind = SUBNET.replace("admin", "far").replace("19.0.", "19.1.");
    site.apply(&format!(
        "{SUBNET}{behind}gateway = '198.19.1.1'\nmtu = 1400"
    ));
    each_client_gets_leases(&site, &far, "198.19.1", "198.19.1.1");
}

#[test]
fn tftp_and_http_clients_fetch_identical_bytes() {
    let site = Site::split_stopped();
    // Empty, a whole number of blocks of each size used below, and neither.
    let sizes = [0, 512 * 1468, 1_000_003];
    for size in sizes {
        site.write(&format!("files/{size}.bin"), noise("file", size));
    }
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    roles.rack = roles.rack.map(|rack| RackRole {
        files: Some(site.scratch.dir().join("files")),
        ..rack
    });
    site.rack.configure(&roles).unwrap();
    let site = site.started().ready();
    let client = site.client(mac(1));
    client.lease();

    let copy = site.scratch.dir().join("copy");
    let fetch = |line: &str, name: &str| {
        let line = line.replace("NAME", name);
        let mut words = line.split(',');
        let mut command = client.host.command(words.next().unwrap()).unwrap();
        command.args(words).current_dir(site.scratch.dir());
        rackd_lab::output(&mut command).unwrap();
        let bytes = fs::read(&copy).unwrap();
        fs::remove_file(&copy).unwrap();
        bytes
    };
    for line in [
        "curl,-fsS,-o,copy,http://198.19.0.1/files/NAME",
        "curl,-fsS,-o,copy,tftp://198.19.0.1/NAME",
        "curl,-fsS,-o,copy,--tftp-blksize,1468,tftp://198.19.0.1/NAME",
        "curl,-fsS,-o,copy,--tftp-no-options,tftp://198.19.0.1/NAME",
        "tftp,-m,binary,198.19.0.1,-c,get,NAME,copy",
        "atftp,-g,-r,NAME,-l,copy,198.19.0.1",
        "atftp,--option,blksize 1468,--option,tsize 0,-g,-r,NAME,-l,copy,198.19.0.1",
        "atftp,--option,blksize 1468,--option,windowsize 8,-g,-r,NAME,-l,copy,198.19.0.1",
        // More than the rack grants, so the client must follow what it is told.
        "atftp,--option,blksize 65464,--option,windowsize 1000,-g,-r,NAME,-l,copy,198.19.0.1",
    ] {
        for size in sizes {
            let same = fetch(line, &format!("{size}.bin")) == noise("file", size);
            assert!(same, "{line} changed the file of {size} bytes");
        }
    }
    let range = "curl,-fsS,-o,copy,-r,1000-1999,http://198.19.0.1/files/NAME";
    assert_eq!(
        fetch(range, "1000003.bin"),
        noise("file", 1_000_003)[1000..2000]
    );
}
