//! Other systems' files, whole and damaged.

use crate::{Row, Table, read_files};
use proptest::prelude::*;
use rackd_model::Problem;

fn sample(name: &str) -> String {
    let path = format!(
        "{}/../../tests/data/foreign/{name}",
        env!("CARGO_MANIFEST_DIR")
    );
    std::fs::read_to_string(path).unwrap()
}

fn read_together(files: &[impl AsRef<[u8]>]) -> Result<Table, Vec<Problem>> {
    read_files(files, &mut Vec::new(), &Default::default())
}

fn good(names: &[&str]) -> Table {
    read_together(&names.iter().map(|name| sample(name)).collect::<Vec<_>>()).unwrap()
}

/// Each node as its name, its MAC's last byte, and its address, role, zone and tags.
fn nodes(table: &Table) -> Vec<String> {
    let line = |Row { name, spec, .. }: &Row| {
        let mut words = vec![name.clone().unwrap().to_string(), spec.mac.0[5].to_string()];
        assert_eq!(spec.mac.0[..5], [0x52, 0x54, 0, 0, 0]);
        words.extend(spec.ip.map(|ip| ip.to_string()));
        words.extend(spec.role.iter().chain(&spec.zone).map(ToString::to_string));
        words.extend(spec.tags.iter().cloned());
        words.join(" ")
    };
    table.rows.iter().map(line).collect()
}

#[track_caller]
fn assert_left_out(table: &Table, starts: &[&str]) {
    let same = |(line, start): (&String, &&str)| line.starts_with(start);
    let all = table.left_out.len() == starts.len() && table.left_out.iter().zip(starts).all(same);
    assert!(all, "{:#?}", table.left_out);
}

#[test]
fn dnsmasq_hosts_are_read_in_any_order_of_fields() {
    let table = good(&["dnsmasq.conf"]);
    assert_eq!(
        nodes(&table),
        [
            "web-1 1 198.19.0.11",
            "db-1 2 198.19.0.12 Blue",
            "spare-1 3"
        ]
    );
    assert_left_out(
        &table,
        &[
            "52:54:00:00:00:01,198.19.0.21,tag:far (line 7): dnsmasq answers this MAC by another",
            "52:54:00:00:00:04,ignore (line 8)",
            "52:54:00:*:*:*,set:vm (line 9)",
            "id:01:02:03:04,printer,198.19.0.15 (line 10): it has no MAC",
            "/etc/ethers (line 11)",
            "of spare_1: IPv6",
            "of spare_1: a name that is no host name",
            "of spare_1: any address that the server's /etc/hosts",
            "of db-1: further MACs",
            "of web-1: the lease time",
            "the server's settings, which the site file replaces: dhcp-range, interface",
        ],
    );
}

#[test]
fn isc_hosts_are_found_at_any_depth() {
    let table = good(&["dhcpd.conf"]);
    assert_eq!(
        nodes(&table),
        ["web-1 1 198.19.0.11", "db-1 2 198.19.0.12", "spare-1 3"]
    );
    assert_left_out(
        &table,
        &[
            "banned (line 18)",
            "printer (line 19)",
            "/dev/null (line 20)",
            "of spare-1: a fixed-address that is a name",
            "of db-1: conditional",
            "of web-1.lab.example: further addresses",
            "of spare-1: next-server",
            "of db-1: option routers",
            "of web-1.lab.example: the name's domain",
            "the server's settings, which the site file replaces: filename, option domain-name, range, subnet",
        ],
    );
}

#[test]
fn kea_reservations_are_found_past_comments() {
    let table = good(&["kea-dhcp4.conf"]);
    assert_eq!(
        nodes(&table),
        [
            "web-1 1 198.19.0.11",
            "db-1 2 198.19.0.12 Blue",
            "spare-1 3"
        ]
    );
    assert_eq!(table.rows[1].line, 13);
    assert_left_out(
        &table,
        &[
            "printer (line 15): it has no hw-address",
            "of spare-1: boot-file-name",
            "of db-1: option-data",
            "of web-1.lab.example.: the name's domain",
            "the server's settings",
        ],
    );
    let whole = sample("kea-dhcp4.conf");
    let config_get = format!("[{{\"result\": 0, \"arguments\": {whole}}}]");
    assert_eq!(nodes(&read_together(&[config_get]).unwrap()), nodes(&table));
    let all = r#"{"arguments": {"hosts": [{"hw-address": "52:54:00:00:00:07", "hostname": "a", "subnet-id": 1}]}}"#;
    assert_eq!(nodes(&read_together(&[all]).unwrap()), ["a 7"]);
}

#[test]
fn maas_machines_come_with_their_power_and_their_state() {
    let table = good(&["maas-power.json", "maas-machines.json"]);
    let expected = [
        "web-1 1 198.19.0.11 south owner=ops ssd",
        "db-1 2 198.19.0.12",
        "spare-1 3",
        "vm-1 4",
    ];
    assert_eq!(nodes(&table), expected);
    let adopted: Vec<_> = table.rows.iter().map(|row| row.adopt).collect();
    assert_eq!(adopted, [true, false, false, false]);
    let power = |row: &Row| {
        Some(format!(
            "{} {}",
            row.spec.power.as_ref()?,
            row.power_secret.as_ref()?.expose()
        ))
    };
    assert_eq!(
        table.rows.iter().filter_map(power).collect::<Vec<_>>(),
        [
            r#"{ driver = "ipmi", address = "198.19.8.11", user = "maas", password = { secret = "power-web-1" }, firmware = "bios", cipher_suite = 17, privilege = "operator" } bmc-pass-1"#,
            r#"{ driver = "redfish", address = "https://198.19.8.12/redfish/v1/Systems/System.Embedded.1", user = "root", password = { secret = "power-db-1" } } bmc-pass-2"#,
            r#"{ driver = "proxmox", address = "https://198.19.8.2:8006", token = { secret = "power-vm-1" }, name = "104" } maas@pve!t=uuid"#,
        ]
    );
    assert_left_out(
        &table,
        &[
            "unseen (line ",
            "MAAS's storage layouts",
            "of db-1: bridges",
            "of web-1, db-1: other NICs' addresses, which stay reserved; add their subnets",
            "of spare-1: power by amt",
            "of web-1: the boot NIC's bond",
            "of vm-1: the boot disk",
            "of spare-1: the status Broken",
        ],
    );
    let disk = |row: &Row| Some(row.spec.disk.as_ref()?.to_string());
    assert_eq!(
        Vec::from_iter(table.rows.iter().filter_map(disk)),
        [r#"{ wwn = "0x5000c500a1b2c3d4" }"#, r#"{ serial = "S2" }"#]
    );
    let ready = include_str!("../../../tests/data/foreign/maas-machines.json");
    let broken = read_together(&[&ready.replace("\"Ready\"", "\"Broken\"")]).unwrap();
    assert_eq!(broken.rows.iter().filter_map(disk).count(), 1);
    let alone = good(&["maas-machines.json"]).left_out.join("\n");
    assert!(
        alone.contains("of web-1, db-1, vm-1: power; give the output of"),
        "{alone}"
    );
}

#[test]
fn a_maas_vm_on_lxd_comes_with_its_certificate() {
    let machines = sample("maas-machines.json").replace("\"proxmox\"", "\"lxd\"");
    let keys = r#""project": "maas", "certificate": "CERT", "key": "KEY", "instance_name""#;
    let power = sample("maas-power.json").replace("\"power_vm_name\"", keys);
    let row = read_together(&[power, machines]).unwrap().rows.remove(3);
    assert_eq!(
        row.spec.power.unwrap().to_string(),
        r#"{ driver = "lxd", address = "https://198.19.8.2:8443", name = "104", certificate = { secret = "power-vm-1" }, project = "maas" }"#
    );
    assert_eq!(row.power_secret.unwrap().expose(), "CERT\nKEY");
}

#[test]
fn netbox_exports_are_joined_by_name() {
    let table = good(&["netbox-devices.csv", "netbox-interfaces.csv"]);
    assert_eq!(
        nodes(&table),
        [
            "web-1 1 198.19.0.11 web-server Front-end rack=R1 site=DC-0 ssd",
            "db-1 2 198.19.0.12 site=DC-0",
        ]
    );
    assert_left_out(
        &table,
        &[
            "switch-1 (line 7)",
            "of web-1: IPv6",
            "of DB 1: a name",
            "of web-1: other NICs' addresses",
            "of web-1: the BMC's address",
        ],
    );
    let table = good(&[
        "netbox-interfaces.json",
        "netbox-addresses.json",
        "netbox-devices.json",
    ]);
    assert_eq!(
        nodes(&table),
        [
            "web-1 1 198.19.0.11 web-server site=DC-0 ssd",
            "db-1 2 198.19.0.12"
        ]
    );
    assert_left_out(&table, &[]);
}

#[test]
fn a_mistake_names_its_line() {
    let edited = |name, from, to| sample(name).replacen(from, to, 1);
    for (text, expected) in [
        (
            edited("dnsmasq.conf", "0.11,", "0.311,"),
            "line 4: \"198.19.0.311\" is not an IPv4",
        ),
        (
            edited("dnsmasq.conf", "00:01,web", "01,web"),
            "line 4: \"52:54:00:00:01\" is not a MAC",
        ),
        (
            edited("dhcpd.conf", "00:01;", "00:01"),
            "line 8: hardware ethernet is not one MAC",
        ),
        (
            edited("dhcpd.conf", "1.11;\n    }", "1.11;"),
            "line 7: host web-1.lab.example is never closed",
        ),
        (
            edited("dhcpd.conf", "\n}\n", "\n"),
            "line 3: this block is never closed",
        ),
        (
            edited("kea-dhcp4.conf", "\"db-1\"", "7"),
            "line 13: this is not hostname",
        ),
        (
            edited("kea-dhcp4.conf", "# Global", "<?include \"x\"?>"),
            "line 3: cannot read x",
        ),
        (
            edited("maas-machines.json", "\"hostname\"", "\"host\""),
            "missing field `hostname`",
        ),
        (
            sample("maas-power.json"),
            "these power settings have no machines",
        ),
        (sample("netbox-devices.csv"), "export the interfaces"),
        (
            edited(
                "netbox-interfaces.json",
                "\"next\": null",
                "\"next\": \"x\"",
            ),
            "line 3: the list goes on",
        ),
        (r#"{"Dhcp6": {}}"#.to_owned(), "this JSON is not Kea's"),
        (
            "dhcp-host=a,10.0.0.1".to_owned(),
            "no machine can be imported",
        ),
    ] {
        let errors = read_together(&[text]).unwrap_err();
        assert!(
            errors[0].to_string().contains(expected),
            "{expected}: {errors:#?}"
        );
    }
    let mixed = read_together(&[sample("dnsmasq.conf"), "mac\n52:54:00:00:00:09".to_owned()]);
    let input = |error: &Problem| error.place().cell.as_ref()?.input;
    assert!(matches!(&mixed.unwrap_err()[..], [one] if input(one) == Some(1)));
}

proptest! {
    #![proptest_config(rackd_testing::seeded(512))]

    #[test]
    fn a_damaged_file_gives_distinct_nodes_or_a_line_that_it_has(
        name in prop::sample::select(vec![
            "dnsmasq.conf", "dhcpd.conf", "kea-dhcp4.conf", "maas-machines.json",
            "netbox-interfaces.csv", "netbox-interfaces.json",
        ]),
        at in any::<prop::sample::Index>(),
        cut in 0..20usize,
        junk in "[\"{}\\[\\];,:#/*\\\\é\n -]{0,4}",
    ) {
        let mut text = sample(name);
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + cut), &junk);
        let lines = text.split('\n').count();
        match read_together(&[&text]) {
            Ok(table) => {
                let macs: std::collections::BTreeSet<_> = table.rows.iter().map(|row| row.spec.mac).collect();
                prop_assert!(!macs.is_empty() && macs.len() == table.rows.len());
            }
            Err(errors) => prop_assert!(errors.iter().all(|error| error.place().line.is_none_or(|line| line <= lines))),
        }
    }
}
