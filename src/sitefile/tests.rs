//! Site files as operators write them, sound and mistaken.

use super::*;
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use std::{fs, io::Write};

pub(super) const EVERY_KEY: &str = include_str!("../../tests/data/every-key.toml");

/// Loads a site file that has `content` beside it, as `file` and `file.j2`.
fn load_with(site: impl AsRef<[u8]>, content: impl AsRef<[u8]>) -> Result<Loaded, Problems> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("site.toml"), site).unwrap();
    fs::write(folder.path().join("step.sh"), "#!/bin/sh\n").unwrap();
    for name in ["file", "file.j2"] {
        fs::write(folder.path().join(name), &content).unwrap();
    }
    load(&folder.path().join("site.toml"))
}

fn profile(setting: &str) -> String {
    format!("[profile.p]\nimage = 'i'\nboot = 'always'\n{setting}\n")
}

/// Asserts that the profile's file has one mistake, and where.
#[track_caller]
fn refused(site: &str, content: impl AsRef<[u8]>, line: Option<usize>, cause: &str) {
    let shown = String::from_utf8_lossy(content.as_ref()).into_owned();
    let Problems(all) = load_with(site, content).expect_err(&shown);
    let [one] = &all[..] else { panic!("{all:?}") };
    let told = !one.place().file.ends_with("site.toml") && one.to_string().contains(cause);
    assert!(told && one.place().line == line, "{shown:?}: {one}");
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_example_site_loads_with_its_files() {
    let loaded =
        load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/site.toml")).unwrap();
    assert_eq!(loaded.warnings, []);
    let file = loaded.declaration.site.profiles["live"].config.as_ref();
    let content = &loaded.files[&file.unwrap().content];
    assert_eq!(content, include_bytes!("../../config/user-data.yaml"));
}

#[test]
fn every_key_survives_export_however_the_file_was_saved() {
    let windows = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted = EVERY_KEY
        .replace("control", "Control")
        .replace("example", "Example.");
    for bytes in [
        EVERY_KEY.into(),
        windows.into_bytes(),
        utf16,
        shouted.into_bytes(),
    ] {
        assert_eq!(
            export(&load_with(bytes, "").unwrap().declaration),
            EVERY_KEY
        );
    }
}

#[test]
fn all_mistakes_are_reported_at_once_each_on_its_line() {
    let text = include_str!("../../tests/data/mistakes.toml");
    let all = load_with(text, "").unwrap_err();
    let marked = text.lines().zip(1..);
    let marked = marked.filter_map(|(line, number)| Some((number, line.split_once("#! ")?.1)));
    let (lines, causes): (Vec<_>, Vec<_>) = marked.unzip();
    let found: Vec<_> = all.0.iter().filter_map(|one| one.place().line).collect();
    assert_eq!(found, lines, "{all}");
    for (one, cause) in all.0.iter().zip(causes) {
        assert!(
            format!("{} {}", one.message, one.fix).contains(cause),
            "{one}"
        );
    }
}

#[test]
fn a_mistake_shows_its_place_its_line_and_the_fix() {
    let mut all = load_with("[role.a]\n  profil = 'é'\n", "").unwrap_err();
    all.0[0].place_mut().file = "site.toml".into();
    let expected = "site.toml:2:3: error: role.a.profil: unknown key \"profil\"\n  \
                    | profil = 'é'\n  | ^\n  fix: did you mean profile?\n\n1 mistake";
    assert_eq!(all.to_string(), expected);
    let json = serde_json::json!(all);
    assert_eq!(
        (&json[0]["line"], &json[0]["path"][2]),
        (&2.into(), &"profil".into())
    );
}

#[test]
fn a_broken_file_is_reported_once() {
    for (text, line, cause) in [
        (
            &b"[node.a\nmac = '52:54:00:00:00:01'\n"[..],
            1,
            "invalid TOML",
        ),
        (b"[role.a]\n[role.a]\n", 2, "may appear once"),
        ("domain = “a”\n".as_bytes(), 1, "straight quotes"),
        ("domain =\u{a0}'a'\n".as_bytes(), 1, "non-breaking"),
        (b"\n# K\xf6ln\n", 2, "UTF-8"),
        (b"[[node]]\nmac = 'x'\n", 1, "[node.NAME]"),
    ] {
        let Problems(all) = load_with(text, "").unwrap_err();
        let told =
            |one: &Problem| one.place().line == Some(line) && one.to_string().contains(cause);
        assert!(matches!(&all[..], [one] if told(one)), "{all:?}");
    }
    let missing = load(Path::new("/nonexistent/site.toml")).unwrap_err();
    assert!(
        missing
            .to_string()
            .starts_with("/nonexistent/site.toml: error: cannot read")
    );
    assert!(
        load_with("", "").unwrap().warnings[0]
            .message
            .contains("nothing")
    );
}

#[test]
fn the_regions_problems_find_their_lines() {
    let site = EVERY_KEY
        .replace("node.control", "node.Control")
        .replace("arm64 =", "aarch64 =");
    let line = |part| site.lines().position(|it| it.starts_with(part)).unwrap() + 1;
    let locator = load_with(site.clone(), "").unwrap().locator;
    let place = |path: &[&str]| {
        let one = locator.locate(&[Problem::new(path, "m", "f")]).0.remove(0);
        one.place().line.zip(one.place().column)
    };
    assert_eq!(
        place(&["node", "control-01", "ip"]),
        Some((line("ip = \"10.12.0.11\""), 6))
    );
    assert_eq!(
        place(&["profile", "talos-1.9", "image", "arm64"]),
        Some((line("image = { amd64"), 38))
    );
    assert_eq!(
        place(&["subnet", "storage", "rack"]),
        Some((line("[subnet.storage]"), 9))
    );
    assert_eq!(place(&["subnet", "absent", "cidr"]), None);
}

#[test]
fn whatever_cloud_init_reads_is_passed_on_unchanged() {
    let site = profile("cloud_init = 'file'");
    let texts = [
        "",
        "# nothing yet\n",
        "#cloud-config",
        "#!/bin/sh\necho {{ a }}: [\n",
        "#include\nhttp://a.example/b\n",
        "## template: jinja\n#cloud-config\n{% if a %}\nb: {{ c }}\n",
        "#cloud-config-archive\n- type: text/cloud-config\n",
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b--\n",
        "\n#cloud-config\r\n---\r\na: [\r\nb\r\n]\r\nc: \"d\r\ne\"\r\n",
        "#cloud-config\na: !!binary |\n  aGk=\nb: &b {c: 0644}\nd:\n  <<: *b\ne: |\n  é\tb",
        "#cloud-config\n#\tremark\nruncmd:\n- [echo, hi!, 'é\tb'] # a\tb\n- echo {{ x }}\n",
    ];
    let contents = texts.map(|text| text.as_bytes().to_vec());
    for content in contents.into_iter().chain([gzip("#cloud-config\na: b\n")]) {
        let loaded = load_with(&site, &content).unwrap_or_else(|all| panic!("{all}"));
        assert_eq!(loaded.warnings, []);
        assert_eq!(loaded.files.into_values().collect::<Vec<_>>(), [content]);
    }
}

#[test]
fn user_data_that_cloud_init_would_drop_is_refused() {
    let site = profile("cloud_init = 'file'");
    for (text, line, cause) in [
        ("packages: [vim]\n", 1, "no header"),
        (
            "# cloud-config\npackages: [vim]\n",
            1,
            "exactly #cloud-config",
        ),
        ("\u{feff}#cloud-config\n", 1, "byte-order mark"),
        (
            "#cloud-config\nusers:\n  - name: a\n   shell: b\n",
            4,
            "invalid YAML",
        ),
        ("#cloud-config\na: 'b\nc: d\n", 2, "invalid YAML"),
        ("#cloud-config\na: 'é'\nb: c\t\n", 3, "tab"),
        ("#cloud-config\na: \x1b[1m\n", 2, "control character"),
        ("#cloud-config\n- a\n", 2, "mapping"),
        ("#cloud-config\nhostname:a\n", 2, "space after the colon"),
        ("#cloud-config\nhostname: {{ a }}\n", 2, ".j2"),
        ("#cloud-config\na: *b\n", 2, "anchor"),
        ("#cloud-config\na: !secret b\n", 2, "tag"),
        ("#cloud-config\na: [test, !, -f]\n", 2, "tag"),
        ("#cloud-config\na: b\n---\nc: d\n", 3, "one YAML document"),
    ] {
        refused(&site, text, Some(line), cause);
    }
    refused(
        &site,
        gzip("#cloud-config\n\n- a"),
        None,
        "line 3, once unpacked",
    );
    refused(&site, &gzip("#cloud-config\n")[..15], None, "damaged");
}

#[test]
fn a_line_that_may_hold_a_secret_is_not_quoted() {
    let text = "#cloud-config\npassword: hunter2: x\n";
    let all = load_with(profile("cloud_init = 'file'"), text).unwrap_err();
    assert!(all.0[0].place().line == Some(2) && !format!("{all} {all:?}").contains("hunter2"));
}

#[test]
fn settings_that_cloud_init_would_lose_are_warned_of() {
    let lines = |setting: &str, text: &str| -> Vec<_> {
        let warnings = load_with(profile(setting), text).unwrap().warnings;
        warnings.iter().filter_map(|one| one.place().line).collect()
    };
    let off = "#cloud-config\nvendor_data:\n  enabled: no\n";
    assert_eq!(lines("cloud_init = 'file'", off), [3]);
    assert_eq!(
        lines("cloud_init = 'file'\ndeployed_when = 'config'", off),
        [0; 0]
    );
    let twice = "#cloud-config\nruncmd: [a]\nb: {runcmd: c}\nruncmd: [d]\n";
    assert_eq!(lines("cloud_init = 'file'", twice), [4]);
}

#[test]
fn ignition_must_be_json_of_spec_2_or_3() {
    let site = profile("ignition = 'file'");
    let config = |version: &str| format!("{{\n\"ignition\": {{\"version\": \"{version}\"}}}}");
    for version in ["2.3.0", "3.0.0", "3.6.0-experimental"] {
        assert_eq!(load_with(&site, config(version)).unwrap().warnings, []);
    }
    refused(&site, config("1.0.0"), Some(2), "spec 2 or 3");
    refused(&site, config("3.4"), Some(2), "spec 2 or 3");
    refused(&site, "{\n\"a\": 1,\n}", Some(3), "invalid JSON");
    refused(&site, "", Some(1), "invalid JSON");
    refused(&site, "{}", Some(1), "ignition.version");
    refused(&site, "variant: fcos\nversion: 1.5.0\n", Some(1), "butane");
}

#[test]
fn a_template_is_tried_for_the_nodes_that_use_it() {
    let unused = profile("cloud_init = 'file.j2'");
    let used = unused.clone()
        + "[role.web]\nprofile = 'p'\n\
           [node.a]\nmac = '52:54:00:00:00:01'\nprofile = 'p'\nzone = 'z'\n\
           [node.b]\nmac = '52:54:00:00:00:02'\nrole = 'web'\n";
    let zoned = "#cloud-config\na: {{ node.zone }}\nb: {{ secrets.one }}{{ secrets['t-2'] }}\n";
    let site = load_with(&unused, zoned).unwrap().declaration.site;
    let secrets: Vec<_> = site.profiles["p"]
        .secrets()
        .map(|name| name.as_str())
        .collect();
    assert_eq!(secrets, ["one", "t-2"]);
    refused(&used, zoned, Some(2), "for node b");
    refused(
        &unused,
        "#cloud-config\n\na: {{ node.nmae }}\n",
        Some(3),
        "nmae",
    );
    refused(&unused, "#cloud-config\n{% if %}\n", Some(2), "syntax");
    refused(
        &used,
        "#cloud-config\na: {{ node.name }}: b\n",
        Some(2),
        "output for node a",
    );
    refused(
        &unused,
        "#cloud-config\n{{ '\\n' }}a: b: c\n",
        None,
        "line 3 of the output",
    );
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn a_damaged_file_is_refused_or_survives_export(
        at in 0..EVERY_KEY.len(),
        cut in 0..4usize,
        put in "[\\[\\]{}\"'=.,#\\\\\n a0é]{0,3}",
    ) {
        let [from, to] = [at, at + cut].map(|at| EVERY_KEY.floor_char_boundary(at));
        match load_with(format!("{}{put}{}", &EVERY_KEY[..from], &EVERY_KEY[to..]), "") {
            Ok(Loaded { declaration, .. }) => {
                let again = load_with(export(&declaration), "").unwrap();
                prop_assert_eq!(again.declaration, declaration);
            }
            Err(all) => prop_assert!(all.0.iter().all(|one| one.place().line.is_some()), "{all}"),
        }
    }

    #[test]
    fn a_fault_in_any_yaml_lies_inside_the_file(
        bodies in prop::collection::vec("[a\\[\\]{}\"'!&*|>%?:,#\\\\\n\t é-]{0,16}", 32),
    ) {
        for body in bodies {
            let text = format!("#cloud-config\nk: {body}");
            for fault in user_data::check(text.as_bytes(), true) {
                let line = fault.place().line.unwrap_or(0);
                prop_assert!((2..=text.lines().count()).contains(&line), "{text:?}: {fault:?}");
            }
        }
    }
}

#[test]
fn an_unknown_table_is_taken_for_a_dotted_name_only_if_it_could_be_one() {
    let elsewhere = "image belongs under [profile.NAME]";
    for (text, fix) in [
        ("[role.a]\nimage = { amd64 = 'i' }", elsewhere),
        ("[role.a]\nimage.amd64 = 'i'", elsewhere),
        ("[role.a.image]\namd64 = 'i'", elsewhere),
        ("[role.a]\nextras = { profile = 'p' }", "use one of"),
        ("[role.a.extras]\ncolour = 'red'", "use one of"),
        ("[profile.noble-24.04]\nimage = 'i'", "a name with a dot"),
        ("[profile.talos-1.9.2]\nimage = 'i'", "a name with a dot"),
    ] {
        let Problems(all) = load_with(text, "").unwrap_err();
        assert!(
            matches!(&all[..], [one] if one.fix.starts_with(fix)),
            "{text}: {all:?}"
        );
    }
}

#[test]
fn a_key_that_cloud_init_ignores_in_user_data_gets_a_warning() {
    let warnings = |text: &str| {
        let loaded = load_with(
            profile("cloud_init = 'file'"),
            format!("#cloud-config\n{text}"),
        );
        let all = loaded.unwrap().warnings;
        Vec::from_iter(all.iter().map(|it| (it.place().line, it.message.clone())))
    };
    for key in ["network", "ethernets", "local-hostname"] {
        let message = format!("cloud-init ignores {key} in user-data");
        assert_eq!(
            warnings(&format!("a: b\n{key}:\n  c: d\n")),
            [(Some(3), message)]
        );
    }
    assert_eq!(
        warnings("hostname: network\nautoinstall:\n  network: {}\n"),
        []
    );
}
