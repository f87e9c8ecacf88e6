//! Files that include others, and files that hold no machine.

use crate::{Table, read_files};
use rackd_model::Problem;
use std::{fs, path::PathBuf};

/// Writes all the files, and imports the first `named`. A mistake comes with its file.
fn import(named: usize, files: &[(&str, &str)]) -> Result<Table, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut paths: Vec<PathBuf> = files.iter().map(|it| folder.path().join(it.0)).collect();
    for (path, (_, text)) in paths.iter().zip(files) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('@', "52:54:00:00:00:0")).unwrap();
    }
    paths.truncate(named);
    let contents: Vec<_> = paths.iter().map(|it| fs::read(it).unwrap()).collect();
    let read = read_files(&contents, &mut paths, &Default::default());
    read.map_err(|errors: Vec<Problem>| {
        let input = errors[0].place().cell.as_ref().and_then(|it| it.input);
        let file = paths[input.unwrap_or(0) as usize].file_name().unwrap();
        errors[0].clone().in_file(file.display()).to_string()
    })
}

fn names(table: &Table) -> Vec<&str> {
    let rows = table.rows.iter();
    rows.map(|it| it.name.as_ref().map_or("-", |it| it.as_str()))
        .collect()
}

#[test]
fn a_copied_include_is_found_beside_its_file_or_among_those_named() {
    let reservation = r#"[{"hw-address": "@1", "hostname": "a"}]"#;
    let kea = r#"{"Dhcp4": {"subnet4": [{"reservations": <?include "/srv/x/more"?>,}]}}"#;
    for (main, more) in [
        (
            "include \"/srv/x/more\";",
            "host a { hardware ethernet @1; }",
        ),
        ("dhcp-hostsfile=/srv/x/more", "@1,a,10.0.0.1"),
        ("conf-file=/srv/x/more", "dhcp-host=@1,a,10.0.0.1"),
        (kea, reservation),
    ] {
        for (named, place) in [
            (1, "a/more"),
            (1, "a/x/more"),
            (1, "srv/x/more"),
            (2, "b/more"),
        ] {
            let table = import(named, &[("a/main", main), (place, more)]).unwrap();
            assert_eq!(
                (names(&table), &table.left_out[..]),
                (vec!["a"], &[][..]),
                "{main}"
            );
        }
        let lost = import(1, &[("a/main", main), ("b/more", more)]).unwrap_err();
        assert!(
            lost.contains("/srv/x/more") && lost.contains("name it too"),
            "{lost}"
        );
    }
    let two = "include \"/srv/a/hosts\"; include \"/srv/b/hosts\";";
    let files = [
        ("main", two),
        ("a/hosts", "host a { hardware ethernet @1; }"),
        ("b/hosts", "host b { hardware ethernet @2; }"),
    ];
    assert_eq!(names(&import(2, &files).unwrap()), ["a", "b"]);
    assert_eq!(
        names(&import(1, &[("machines.json", reservation)]).unwrap()),
        ["a"]
    );
}

#[test]
fn a_folder_that_no_option_names_can_be_named_whole() {
    let files = [
        ("dnsmasq.conf", "#dhcp-host=@9,example"),
        ("d/README", "# Put files here."),
        ("d/dns", "server=10.0.0.53\nno-resolv"),
        ("d/machines", "dhcp-host=@1,a"),
    ];
    assert_eq!(names(&import(4, &files).unwrap()), ["a"]);
}

#[test]
fn a_mistake_has_its_own_file_and_line() {
    let main =
        "{\"Dhcp4\": {\"subnet4\": [{\n\"reservations\": <?include \"more\"?>,\n\"id\": X}]}}";
    for (main, more, place) in [
        (
            &*main.replace('X', "1"),
            "[\n\n\n{\"hw-address\": 7}]",
            "more: line 4: ",
        ),
        (
            &main.replace('X', "1"),
            "[\n{\"a\" 1}]",
            "more: line 2: this is not JSON",
        ),
        (main, "[\n\n\n\n]", "main: line 3: this is not JSON"),
        (
            "group { include \"./more\"; }",
            "\n}",
            "more: line 2: this } closes nothing",
        ),
        ("conf-file=more", "\ndhcp-host=@1,1.2.3", "more: line 2: "),
    ] {
        let error = import(1, &[("main", main), ("more", more)]).unwrap_err();
        assert!(error.starts_with(place), "{error}");
    }
}

#[test]
fn includes_have_limits() {
    let large = format!("#{}\n", " ".repeat(1 << 20));
    let many = "include \"./more\";".repeat(rackd_model::limits::REGION_NODES / 100);
    for (files, limit) in [
        (
            &[
                ("main", "include \"./more\";"),
                ("more", "include \"./main\";"),
            ][..],
            "10 includes",
        ),
        (
            &[
                ("main", "[<?include \"more\"?>]"),
                ("more", "<?include \"main\"?>"),
            ],
            "10 includes",
        ),
        (&[("main", &many), ("more", &large)], "64 MiB"),
        (&[("main", &"group {".repeat(101))], "100 deep"),
    ] {
        let error = import(1, files).unwrap_err();
        assert!(error.contains(limit), "{error}");
    }
    let looped = [
        ("main", "conf-file=more"),
        ("more", "conf-file=main\ndhcp-host=@1,a"),
    ];
    assert_eq!(names(&import(2, &looped).unwrap()), ["a"]);
    let endless = "include \"/dev/zero\"; host a { hardware ethernet @1; }";
    let table = import(1, &[("main", endless)]).unwrap();
    assert!(
        table.left_out[0].contains("not a regular file"),
        "{table:?}"
    );
}

#[test]
fn a_hosts_file_by_itself_is_not_read_as_a_table() {
    for (text, expected) in [
        (
            "@1,10.0.0.1,a\n@2,10.0.0.2,infinite\n@3,ignore",
            &["a", "-"][..],
        ),
        ("# mac,ip,name\n@1,10.0.0.1,12h", &["-"]),
        ("@1,10.0.0.1,a\n@2,10.0.0.2,3600", &["a", "-"]),
        ("@1,a\n@2,10.0.0.2,b", &["a", "b"]),
        ("@1,set:gpu,a", &["a"]),
        ("mac,name\n@1,infinite", &["infinite"]),
    ] {
        assert_eq!(
            names(&import(1, &[("hosts", text)]).unwrap()),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_configuration_with_no_hosts_says_so() {
    for (text, server) in [
        (
            "interface=eth0\ndhcp-range=10.0.0.5,10.0.0.9",
            "dnsmasq has no dhcp-host",
        ),
        ("# Examples\n#dhcp-host=@1,a\n", "dnsmasq has no dhcp-host"),
        ("subnet 10.0.0.0 netmask 255.0.0.0 { }", "dhcpd has no host"),
        ("default-lease-time 600;", "dhcpd has no host"),
        (
            "lease 10.0.0.5 { hardware ethernet @1; }",
            "leases of pool addresses (1)",
        ),
        (r#"{"Dhcp4": {"subnet4": []}}"#, "Kea has no reservation"),
    ] {
        let error = import(1, &[("main", text)]).unwrap_err();
        assert!(
            error.contains(server) && !error.contains("header"),
            "{error}"
        );
    }
}

#[test]
fn a_backup_file_is_listed_and_a_file_named_twice_is_read_once() {
    let own = ("dnsmasq.d/a.conf", "dhcp-host=@1,new,10.0.0.1");
    let old = ("dnsmasq.d/a.conf.dpkg-old", "dhcp-host=@1,old,10.0.0.2");
    let table = import(3, &[own, own, old]).unwrap();
    assert_eq!((names(&table), table.left_out.len()), (vec!["new"], 1));
    assert!(table.left_out[0].contains("a.conf.dpkg-old"));
}

#[test]
fn a_bare_list_of_keas_names_a_reservation_that_has_no_mac() {
    let list =
        r#"[{"hw-address": "@1", "hostname": "a"}, {"client-id": "01:02", "hostname": "b"}]"#;
    let table = import(1, &[("machines.json", list)]).unwrap();
    assert_eq!((names(&table), table.left_out.len()), (vec!["a"], 1));
}
