//! Node tables as spreadsheets save them.

use super::*;
use proptest::prelude::*;

/// Each node as "name mac ip role", with `-` for what it lacks.
fn nodes(table: &Table) -> Vec<String> {
    let or_dash = |value: Option<String>| value.unwrap_or("-".to_owned());
    let line = |row: &Row| {
        let name = or_dash(row.name.as_ref().map(ToString::to_string));
        let ip = or_dash(row.spec.ip.map(|ip| ip.to_string()));
        let role = or_dash(row.spec.role.as_ref().map(ToString::to_string));
        format!("{name} {} {ip} {role}", row.spec.mac)
    };
    table.rows.iter().map(line).collect()
}

/// `@1` to `@4` stand for MACs, which are 17 characters wide.
fn expand(text: &str) -> String {
    text.replace('@', "52:54:00:00:00:0")
}

fn good(text: &str) -> Table {
    read(expand(text).as_bytes()).unwrap_or_else(|errors| panic!("{text:?}: {errors:?}"))
}

const TWO: [&str; 2] = [
    "a 52:54:00:00:00:01 10.0.0.1 web",
    "b 52:54:00:00:00:02 - db",
];

#[test]
fn a_spreadsheet_export_is_read_past_its_title() {
    let table = read(include_bytes!("../../tests/data/nodes-spreadsheet.csv")).unwrap();
    let expected = [
        "store-01 3c:ec:ef:00:10:01 198.18.0.41 storage",
        "store-02 3c:ec:ef:00:10:02 198.18.0.42 storage",
        "store-03 3c:ec:ef:00:10:03 - storage",
    ];
    assert_eq!(nodes(&table), expected);
    let lines: Vec<_> = table.rows.iter().map(|row| row.line).collect();
    assert_eq!(lines, [4, 5, 7]);
    assert_eq!(table.unused_columns, ["Notes"]);
}

#[test]
fn a_pasted_table_is_read() {
    let table = read(include_bytes!("../../tests/data/nodes.tsv")).unwrap();
    assert_eq!(table.rows.len(), 5);
    let last = "ocp-worker-2 bc:24:11:00:10:36 198.18.0.36 worker";
    assert_eq!(nodes(&table)[4], last);
}

#[test]
fn every_layout_gives_the_same_nodes() {
    for text in [
        "name,mac,ip,role\na,@1,10.0.0.1,web\nb,@2,,db",
        "sep=~\r\nname~mac~ip~role\r\na~@1~10.0.0.1~web\r\nb~@2~~db\r\n\u{1a}",
        "name;mac;ip;role\ra;@1;10.0.0.1/24;web\rb;@2;DHCP;db\r",
        "Node Role, IPv4 address, Notes, macAddress, Host name\nweb, 10.0.0.1, \"x, y\", @1, A\ndb, n/a, , @2, b",
        "# name,mac,ip,role\na,@1,10.0.0.1,web\n# a remark, with commas\nb,@2,-,db",
        "#,name,mac,ip,role\n#1,a,@1,10.0.0.1,web\n#2,b,@2,,db",
        "## Hall 2\n\n| Name | MAC | IP | Role |\n|:--|---|---|--:|\n| a | `@1` | 10.0.0.1 | web |\n| **b** | @2 | | db |",
        "+-+-+\n| name | mac | ip | role |\n+-+-+\n| a | @1 | 10.0.0.1 | web |\n| b | @2 | NULL | db |\n+-+-+\n2 rows in set",
        "```csv\nname,mac,ip,role\na,@1,10.0.0.1,web\nb,@2,,db\n```",
        "Name  MAC Address        IP Address  Role\n----  -----------\na     @1  10.0.0.1    web\nb     @2              db\n(2 rows)",
        "name mac               ip       role\na    @1 10.0.0.1 web\nb    @2          db",
        "Hostname MAC Address IP Address Role\na @1 10.0.0.1 web\nb @2 - db",
        "# name mac ip role\na @1 10.0.0.1 web\nb @2 - db",
        "name\tmac\t\t\tip\t\trole\na\t@1\t10.0.0.1\tweb\nb\t@2\t-\t\tdb",
        "name\u{a0},mac,ip,role\n\u{a0}a\u{200b},=\"525400000001\",10.0.0.1,web\nb,'52–54–00–00–00–02,,db",
        "'name','mac','ip','role'\n'a','@1','10.0.0.1','web'\n'b','@2','','db'",
        "name,mac,ip,role\na,@1,10.0.0.1,web\nNAME,MAC,IP,ROLE\nb,@2,,db\nTotal,2,,\nExported 2030-01-31 by ops",
        "name,mac,ip,role,notes\na,@1,10.0.0.1,web,\"two\nlines, \"\"quoted\"\"\"\nb,@2,,db,19\" rack",
        "FQDN,mac,ip,role\na.lab.example,@1,10.0.0.1,web\nb.lab.example.,@2,,db",
        "Node,Name,Hostname,Address,eth0,Role\n1,Ann,a,10.0.0.1,@1,web\n2,Bob,b,,@2,db",
        "name,BMC MAC,iDRAC IP,MAC,IP,role\na,@3,10.9.0.1,@1,10.0.0.1,web\nb,@4,10.9.0.2,@2,,db",
        "name,MAC (IPMI),MAC 2,PXE MAC,Public IP,IP,role\na,@3,@5,@1,1.1.1.1,10.0.0.1,web\nb,@4,@6,@2,,,db",
        "name,mac,ip,role\na,@1,10.0.0.1,web\nb,@2,,db\nb,@2,,db",
    ] {
        assert_eq!(nodes(&good(text)), TWO, "{text:?}");
    }
}

#[test]
fn every_encoding_gives_the_same_nodes() {
    let text = expand("name;mac;ip;Rôle;Größe\r\na;@1;10.0.0.1;web;€\r\nb;@2;;db;\r\n");
    let wide = |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    };
    let marked = format!("\u{feff}{text}");
    for bytes in [
        marked.as_bytes().to_vec(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
        text.as_bytes().to_vec(),
        wide(&text, u16::to_le_bytes),
        wide(&text, u16::to_be_bytes),
        encoding_rs::WINDOWS_1252.encode(&text).0.into_owned(),
    ] {
        let table = read(&bytes).unwrap();
        assert_eq!(nodes(&table), TWO);
        assert_eq!(table.unused_columns, ["Größe"]);
    }
}

#[test]
fn one_western_word_is_enough_for_windows_1252() {
    let words = "25µs køb Função été Nº “a” 1–2 € Año ½U 40°C Þór œuvre ÅÄÖ m² È ¿qué? ±5 Ærø £";
    for word in words.split(' ') {
        let text = expand(&format!("mac,tags\n@1,{word}\n"));
        let table = read(&encoding_rs::WINDOWS_1252.encode(&text).0);
        assert_eq!(table, read(text.as_bytes()), "{word}");
    }
}

#[test]
fn without_a_header_the_values_tell_the_columns() {
    let expected = ["a 52:54:00:00:00:01 10.0.0.1 -", "b 52:54:00:00:00:02 - -"];
    for text in [
        "1,10.0.0.1,@1,a\n2,,@2,b",
        "Hall 2\n@1 a 10.0.0.1\n@2 b",
        "a.lab.example,a,10.0.0.1,@1\nb.lab.example,B,,@2",
    ] {
        assert_eq!(nodes(&good(text)), expected, "{text:?}");
    }
    for text in [
        "@1\n@2",
        "MAC\n@1\n@2",
        "Delivery\n@1\n@2",
        "52 54 00 00 00 01\n5254.0000.0002",
    ] {
        let expected = ["- 52:54:00:00:00:01 - -", "- 52:54:00:00:00:02 - -"];
        assert_eq!(nodes(&good(text)), expected, "{text:?}");
    }
}

#[test]
fn optional_columns_are_read_and_a_cabinet_is_no_rack_controller() {
    let table = good(
        "mac,Role,AZ,Tags,Profile,Rack,Rack controller,Service Tag\n\
         @1,Control Plane,A,\"gpu, stage=prod\",Live,R12,dc0,7XK2",
    );
    let expected = serde_json::json!({
        "mac": "52:54:00:00:00:01", "rack": "dc0", "role": "control-plane", "zone": "a",
        "tags": ["gpu", "stage=prod"], "profile": "live",
    });
    assert_eq!(serde_json::json!(table.rows[0].spec), expected);
    assert_eq!(table.unused_columns, ["Rack", "Service Tag"]);
    assert!(table.notes[0].contains("cabinet"), "{:?}", table.notes);
}

#[test]
fn whatever_is_left_out_is_noted() {
    let table = good("name,mac\na.lab.example,@1\n#b,@2\nThe rest come in May");
    let expected = [
        "rows 3, 4: skipped as a comment, title or footer",
        "row 2: the name's domain is dropped, since the site sets it",
    ];
    assert_eq!(table.notes, expected);
}

#[test]
fn what_is_ambiguous_or_damaged_is_refused_with_its_row_and_cause() {
    for (text, line, cause) in [
        ("name,mac\na,@1\nb,5.254E+11", 3, "lost digits"),
        ("name;mac\na;@1\nb;5,254E+11", 3, "lost digits"),
        (
            "mac,BMC user,BMC password\n@1,root,1.23457E+11",
            2,
            "lost digits",
        ),
        ("name,mac\na,@1\nb,1122334455", 3, "leading zeros"),
        ("name,mac\na,@1\nb,", 3, "MAC address is missing"),
        ("name,mac\na,@1\nb", 3, "MAC address is missing"),
        ("mac,name\n@1,a\n52:54:00:00:00:OZ", 3, "not a MAC"),
        ("mac\nlater\n@1", 2, "not a MAC"),
        ("mac\n@1\n52:54:00:00:00", 3, "not a MAC"),
        ("mac,name\n@1,a\n#N/A,b", 3, "not a MAC"),
        ("52:54:00:00:00:0g\n@2", 1, "not a MAC"),
        ("name,mac\na,@1 @2", 2, "only the boot NIC"),
        ("name,mac\na,ff:ff:ff:ff:ff:ff", 2, "multicast"),
        ("name,mac\na,@1\nb,52-54-00-00-00-01", 3, "duplicate MAC"),
        ("name,mac\na,@1\nA,@2", 3, "duplicate name"),
        (
            "name,mac\na.x.example,@1\na.y.example,@2",
            3,
            "duplicate name",
        ),
        ("mac,ip\n@1,10.0.0.1\n@2,10.0.0.1", 3, "also in row 2"),
        ("mac,ip\n@1,10.0.0.010", 2, "leading zeros"),
        ("host,mac\n10.0.0.1,@1", 2, "it is an address"),
        ("name,MAC 1,MAC 2\na,@1,@2", 1, "could each be the MAC"),
        ("name,eth0,eth1\na,@1,@2", 1, "could each be the MAC"),
        ("name,BMC MAC\na,@1", 1, "not headed as the node's own"),
        ("iLO MAC\n@1", 1, "not headed as the node's own"),
        ("Gerät,Kennung\na,@1", 1, "not headed as the node's own"),
        ("a,@1,web\nb,@2,db", 1, "no header"),
        ("a,@1,@2", 1, "no header"),
        ("a.lab.example,b,@1", 1, "no header"),
        ("name,mac,role\na,@1,web,db", 2, "more cells"),
        ("name,mac\na,@1\nb;@2", 3, "MAC address is missing"),
        ("name,mac,notes\na,@1,\"open\nb,@2,shut\"", 2, "quote"),
        ("name,mac\na,@1\nmac,name,ip", 3, "second table"),
        ("name mac role zone\na @1 x", 2, "line up"),
        ("name,mac,notes\na,@1,\"x\ny\"\nb,,", 4, "missing"),
    ] {
        let errors = read(expand(text).as_bytes()).expect_err(text);
        let told =
            |error: &Problem| error.place().line == Some(line) && error.to_string().contains(cause);
        assert!(errors.iter().any(told), "{text:?}: {errors:?}");
    }
}

#[test]
fn every_mistake_is_reported_with_its_cell() {
    let errors = read(expand("Name,MAC,IP\na_,@1,10.0.0\nb,x,").as_bytes()).unwrap_err();
    let cells: Vec<_> = errors
        .iter()
        .map(|error| (error.place().line, error.place().cell.as_ref().unwrap()))
        .map(|(line, cell)| (line, cell.column.as_deref(), cell.value.as_deref()))
        .collect();
    let expected = [
        (Some(2), Some("\"Name\""), Some("a_")),
        (Some(2), Some("\"IP\""), Some("10.0.0")),
        (Some(3), Some("\"MAC\""), Some("x")),
    ];
    assert_eq!(cells, expected);
}

#[test]
fn a_file_that_is_no_table_says_what_it_is() {
    for (bytes, cause) in [
        (&b"PK\x03\x04\x14\0"[..], "xlsx"),
        (b"\x7fELF\x02\x01\x01\0", "not text"),
        (b"\n\n", "empty"),
        (b"name,mac\n", "no nodes"),
        (&vec![b' '; rackd_model::limits::SITE_BYTES + 1], "64 MiB"),
    ] {
        let error = read(bytes).unwrap_err().remove(0).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(rackd_testing::seeded(512))]

    /// Whatever stands in the other cells, a node is never lost in silence.
    #[test]
    fn no_row_with_a_mac_disappears(
        separator in prop::sample::select(vec![",", ";", "\t", "|", " ", "  "]),
        junk in prop::collection::vec("[a-c\"',;|\t \n=é-]{0,6}", 3),
    ) {
        let mut text = ["name", "mac", "notes"].join(separator);
        for (index, note) in junk.iter().enumerate() {
            let (name, mac) = (format!("n{index}"), format!("@{index}"));
            text += &format!("\n{}", [name.as_str(), &mac, note].join(separator));
        }
        if let Ok(table) = read(expand(&text).as_bytes()) {
            let found = table.rows.iter().map(|row| (row.name.clone(), row.spec.mac.0[5]));
            let expected = (0..3).map(|index| (format!("n{index}").parse().ok(), index));
            prop_assert!(found.eq(expected), "{text:?}");
        }
    }

    #[test]
    fn any_text_gives_nodes_or_errors(text in "(name|mac|ip|@1|sep=|[\"',;|\t \n\r#é│]){0,24}") {
        match read(expand(&text).as_bytes()) {
            Ok(table) => prop_assert_eq!(table.rows.len(), 1),
            Err(errors) => prop_assert!(!errors.is_empty()),
        }
    }
}

#[test]
fn a_file_of_absurd_shape_is_refused_by_its_limit() {
    let wide = format!("mac\n{}", ",".repeat(super::LINE_BYTES + 1));
    let long = "\n-".repeat(super::LINES);
    for (text, words) in [(wide, "row 2: it is longer"), (long, "4000000 lines")] {
        let error = super::read(text.as_bytes()).unwrap_err()[0].to_string();
        assert!(error.contains(words), "{error}");
    }
}
