//! What a deployed node is handed, and who else can get it.

use crate::harness::{Booted, Client, Outcome, Pxe, SUBNET, Site, assert_contains, images, mac};
use base64::{Engine, engine::general_purpose::STANDARD};
use rackd_model::{Arch, Evidence, State};
use serde_json::{Value, json};
use std::process::Command;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT ops";

/// A site whose node `web-1` is deploying the profile with these keys.
fn deploying(site: Site, profile: &str) -> (Site, Client) {
    site.apply(&site_file(profile));
    site.ctl().ok("node deploy web-1 --yes");
    let client = site.client(mac(1));
    if profile.contains(".j2") {
        // The rack must know that it has no TPM.
        client.lease();
        client.enlist();
    }
    (site, client)
}

fn site_file(profile: &str) -> String {
    let node = format!(
        "[node.web-1]\nmac = \"{}\"\nip = \"198.19.0.11\"\nprofile = \"p\"",
        mac(1)
    );
    format!(
        "domain = \"lab.example\"\nssh_keys = [\"{KEY}\"]\n{SUBNET}\n{node}\n[profile.p]\nimage = \"live\"\nboot = \"always\"\n{profile}\n"
    )
}

fn with_user_data(name: &str, content: impl AsRef<[u8]>) -> (Site, Client) {
    let site = Site::split().ready();
    site.ctl()
        .with_input("secret set join", "s3cr3t\n")
        .expect(0);
    site.write(name, content);
    deploying(site, &format!("cloud_init = \"{name}\""))
}

fn seed(booted: &Booted, file: &str) -> String {
    format!("{}{file}", booted.argument("ds=nocloud-net;s="))
}

fn webhook(client: &Client, booted: &Booted) -> Value {
    let vendor = client.get(&seed(booted, "vendor-data")).ok().text();
    cloud_config(&vendor)["reporting"]["rackd"].clone()
}

/// The first part of rackd's vendor-data.
pub fn cloud_config(vendor_data: &str) -> Value {
    let read = |text: &str, header| -> Value {
        serde_json::from_str(text.strip_prefix(header).unwrap()).unwrap()
    };
    let parts = read(vendor_data, "#cloud-config-archive\n");
    read(parts[0]["content"].as_str().unwrap(), "#cloud-config\n")
}

/// Like cloud-init, with no `Content-Type`.
fn report(client: &Client, hook: &Value, name: &str, result: &str) {
    let event =
        json!({ "name": name, "event_type": "finish", "result": result, "description": "it ran" });
    client.post(hook["endpoint"].as_str().unwrap(), &event).ok();
}

#[test]
fn every_kind_of_user_data_arrives_untouched() {
    let gzip = Command::new("sh")
        .args(["-c", "printf '#cloud-config\\n{}\\n' | gzip"])
        .output()
        .unwrap()
        .stdout;
    let (site, client) = with_user_data("user-data", "#!/bin/sh\n");
    for content in [
        &b"#cloud-config\nruncmd: ['echo {{ .Values.x }} {% raw %}']\r\n"[..],
        b"## template: jinja\n#cloud-config\nhostname: {{ v1.local_hostname }}",
        b"#!/bin/sh\necho \"${HOME}\" \xff\n",
        b"Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n--b--\n",
        &gzip,
    ] {
        site.write("user-data", content);
        site.ctl().ok("apply site.toml --yes");
        site.ctl().ok("node abort web-1");
        site.ctl().ok("node deploy web-1 --yes");
        let booted = client.fetch_script(Pxe::Bios);
        assert_eq!(client.get(&seed(&booted, "user-data")).ok().body, content);
    }
}

#[test]
fn a_cloud_init_boot_from_script_to_report() {
    let template = "#cloud-config\nruncmd: [\"{{ node.fqdn }} {{ node.ip }} {{ subnet.prefix }} {{ secrets.join }}\"]\n";
    let (site, client) = with_user_data("user-data.j2", template);
    let booted = client.boot(Pxe::Uefi);
    assert_eq!(booted.kernel, images::fake("live", "kernel"));
    assert_eq!(booted.argument("initrd="), "initrd0");
    let rendered = "#cloud-config\nruncmd: [\"web-1.lab.example 198.19.0.11 24 s3cr3t\"]\n";
    assert_eq!(
        client.get(&seed(&booted, "user-data")).ok().text(),
        rendered
    );

    let meta: Value = client.get(&seed(&booted, "meta-data")).ok().json();
    assert_eq!(
        (&meta["local-hostname"], &meta["public-keys"]),
        (&json!("web-1.lab.example"), &json!([KEY]))
    );
    // Older releases never fetch it, so it is on the command line too.
    let network = client.get(&seed(&booted, "network-config")).ok();
    assert_contains(&network.text(), &mac(1).to_string());
    assert!(
        STANDARD
            .decode(booted.argument("network-config="))
            .is_ok_and(|inline| !inline.is_empty())
    );

    let hook = webhook(&client, &booted);
    assert!(
        hook["timeout"].is_u64() && hook["retries"].is_u64(),
        "{hook}"
    );
    report(&client, &hook, "modules-config", "SUCCESS");
    assert_eq!(site.node("web-1").state, State::Deploying);
    // The URL survives a crash, with the region away.
    site.region.stop().unwrap();
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    assert_eq!(
        client.get(&seed(&booted, "user-data")).ok().text(),
        rendered
    );
    report(&client, &hook, "modules-final", "SUCCESS");
    site.region.start().unwrap();
    let deployment = site
        .wait_for_state("web-1", State::Deployed)
        .deployment
        .unwrap();
    assert_eq!(
        (deployment.evidence, deployment.warnings.len()),
        (Some(Evidence::Report), 0)
    );

    // Neither the old URL nor a script fetched from the running OS opens it again.
    assert_eq!(client.get(&seed(&booted, "user-data")).status, 403);
    let script = client
        .get(&format!(
            "/rackd/script/{}/uefi-amd64.ipxe",
            mac(1).dashed()
        ))
        .ok()
        .text();
    assert!(Booted::parse(script).kernel_url.is_empty());

    let again = client.boot(Pxe::Uefi);
    assert_ne!(seed(&again, ""), seed(&booted, ""));
    assert_eq!(
        client.get(&seed(&again, "meta-data")).ok().json::<Value>(),
        meta
    );
    site.ctl().ok("node release web-1 --yes");
    assert_eq!(client.get(&seed(&again, "user-data")).status, 403);
    site.ctl().ok("node deploy web-1 --yes");
    let next: Value = client
        .get(&seed(&client.boot(Pxe::Uefi), "meta-data"))
        .ok()
        .json();
    assert_ne!(next["instance-id"], meta["instance-id"]);
    for daemon in [&site.rack, &site.region] {
        assert!(!daemon.log().contains("s3cr3t"));
        let found = Outcome::of(
            Command::new("grep")
                .args(["-r", "s3cr3t"])
                .arg(daemon.state_dir()),
        );
        assert_eq!(found.code, 1, "{found:?}");
    }
}

#[test]
fn a_failure_in_an_early_stage_is_a_warning_although_the_last_succeeds() {
    let (site, client) = with_user_data("user-data", "#cloud-config\n{}\n");
    let hook = webhook(&client, &client.boot(Pxe::Bios));
    report(
        &client,
        &hook,
        "modules-config/config-apt-configure",
        "FAIL",
    );
    report(&client, &hook, "modules-final", "SUCCESS");
    site.wait_for_state("web-1", State::Deployed);
    assert_contains(
        &site.ctl().fails("node deploy web-1 --yes --wait"),
        "module apt-configure",
    );
}

#[test]
fn a_neighbour_gets_neither_the_script_nor_the_files() {
    let site = Site::split().ready();
    let mut image = images::fake_system(&site, "live", Arch::Amd64);
    image.secret = true;
    images::put(&site, &image);
    site.write("user-data", "#cloud-config\n{}\n");
    let (site, client) = deploying(site, "cloud_init = \"user-data\"");
    let booted = client.boot_past_agent(Pxe::Bios);

    let neighbour = site.client(mac(2));
    neighbour.lease();
    let script = neighbour
        .get(&format!("/rackd/script/{}/bios.ipxe", mac(1).dashed()))
        .ok()
        .text();
    assert_contains(&script, "refused");
    assert!(!script.contains("/rackd/node/"), "{script}");
    for url in [
        seed(&booted, "user-data"),
        seed(&booted, "meta-data"),
        booted.kernel_url.clone(),
    ] {
        assert_eq!(neighbour.get(&url).status, 403, "{url}");
    }
    let finished = json!({ "name": "modules-final", "event_type": "finish" });
    assert_eq!(
        neighbour.post(&seed(&booted, "report"), &finished).status,
        403
    );
    let by_digest = format!(
        "/rackd/image/{}/kernel",
        image.blobs().next().unwrap().sha256
    );
    assert_eq!(neighbour.get(&by_digest).status, 404);
    assert_eq!(site.node("web-1").state, State::Deploying);
}

#[test]
fn a_deployment_keeps_the_profile_and_image_that_it_started_with() {
    let (site, client) = with_user_data("user-data", "#cloud-config\nhostname: before\n");
    site.write("user-data", "#cloud-config\nhostname: after\n");
    site.apply(&site_file(
        "cloud_init = \"user-data\"\ncmdline = \"after\"",
    ));
    let mut other = images::fake_system(&site, "other", Arch::Amd64);
    other.name = "live".parse().unwrap();
    images::put(&site, &other);
    site.rack.restart().unwrap();

    let booted = client.boot(Pxe::Bios);
    assert_eq!(booted.kernel, images::fake("live", "kernel"));
    assert!(!booted.cmdline.contains("after"));
    assert_contains(
        &client.get(&seed(&booted, "user-data")).ok().text(),
        "before",
    );
}

#[test]
fn an_ignition_config_is_wrapped_in_its_own_spec_version() {
    let site = Site::split().ready();
    let mut image = images::fake_system(&site, "live", Arch::Amd64);
    image.files.insert(
        "rootfs".parse().unwrap(),
        images::upload(&site, b"squashfs"),
    );
    images::put(&site, &image);
    site.write("user.ign", r#"{"ignition": {"version": "3.0.0"}}"#);
    let (site, client) = deploying(site, "ignition = \"user.ign\"");
    for (version, list) in [("3.0.0", "merge"), ("3.3.0", "merge"), ("2.3.0", "append")] {
        let user =
            format!("{{ \"ignition\":  {{\"version\": \"{version}\"}}, \"x\": \"{{{{ y }}}}\" }}");
        site.write("user.ign", &user);
        site.ctl().ok("apply site.toml --yes");
        site.ctl().ok("node abort web-1");
        site.ctl().ok("node deploy web-1 --yes");

        let booted = client.boot(Pxe::Uefi);
        for argument in [
            "ignition.firstboot",
            "ignition.platform.id=metal",
            "flatcar.first_boot=1",
        ] {
            assert_eq!(booted.argument(argument), "");
        }
        let rootfs = booted.argument("coreos.live.rootfs_url=");
        assert_eq!(
            client
                .http("HEAD", rootfs, &[], b"")
                .ok()
                .header("Content-Length"),
            Some("8")
        );
        assert_eq!(client.get(rootfs).ok().body, b"squashfs");

        let url = booted.argument("ignition.config.url=");
        let wrapper: Value = client.get(url).ok().json();
        assert_eq!(client.get(url).ok().json::<Value>(), wrapper);
        assert_eq!(wrapper["ignition"]["version"], version);
        let source = wrapper["ignition"]["config"][list][0]["source"]
            .as_str()
            .unwrap();
        assert_eq!(client.get(source).ok().text(), user);

        let unit = wrapper["systemd"]["units"][0]["contents"].as_str().unwrap();
        let report = unit
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .unwrap();
        client.http("POST", report, &[], b"up").ok();
        site.wait_for_state("web-1", State::Deployed);
        site.ctl().ok("node release web-1 --yes");
    }
}

#[test]
fn a_file_that_the_rack_lacks_is_not_yet_instead_of_not_found() {
    let site = Site::split().ready();
    let user = r#"{"ignition": {"version": "3.0.0"}}"#;
    site.write("user.ign", user);
    let (site, client) = deploying(site, "ignition = \"user.ign\"");
    let booted = client.boot(Pxe::Uefi);
    let url = booted.argument("ignition.config.url=");

    site.region.stop().unwrap();
    let cached = format!("rack/blobs/{}", rackd_model::Digest::of(user.as_bytes()));
    std::fs::remove_file(site.rack.state_dir().join(cached)).unwrap();
    assert_eq!(client.get(url).status, 503);
    site.region.start().unwrap();
    crate::harness::wait_until("the file to be fetched again", || {
        client.get(url).status == 200
    });
}

#[test]
fn a_system_that_cannot_report_is_deployed_by_what_it_fetched() {
    let site = Site::single().ready();
    site.write("machine.yaml", "version: v1alpha1\n");
    let talos = "config = \"machine.yaml\"\ncmdline = \"talos.platform=metal slab_nomerge pti=on talos.config={{ config_url }}\"";
    let (site, client) = deploying(site, talos);
    let booted = client.boot(Pxe::Bios);
    assert_contains(
        &booted.cmdline,
        "talos.platform=metal slab_nomerge pti=on talos.config=http://",
    );
    client
        .http("HEAD", booted.argument("talos.config="), &[], b"")
        .ok();
    assert_eq!(
        site.ctl_of(&site.rack).json::<Value>("node show web-1")["state"],
        "deploying"
    );
    assert_eq!(
        client.get(booted.argument("talos.config=")).ok().text(),
        "version: v1alpha1\n"
    );
    let evidence = || {
        site.wait_for_state("web-1", State::Deployed)
            .deployment
            .unwrap()
            .evidence
    };
    assert_eq!(evidence(), Some(Evidence::Config));

    site.ctl().ok("node release web-1 --yes");
    site.apply(&site_file(""));
    site.ctl().ok("node deploy web-1 --yes");
    client.boot(Pxe::Bios);
    assert_eq!(evidence(), Some(Evidence::Kernel));
}

#[test]
fn what_a_deployment_lacks_is_an_error_before_it_starts() {
    let site = Site::single().ready();
    site.write(
        "user-data.j2",
        "#cloud-config\npassword: {{ secrets[\"root-password\"] | tojson }}\n",
    );
    site.apply(&site_file("cloud_init = \"user-data.j2\""));
    assert_contains(
        &site.ctl().fails("node deploy web-1 --yes"),
        "rackctl secret set root-password",
    );
    site.apply(&site_file("").replace("\"live\"", "\"absent\""));
    assert_contains(
        &site.ctl().fails("node deploy web-1 --yes"),
        "the image absent",
    );
    site.apply(&site_file("cmdline = \"root={{ files.rootfs }}\""));
    assert_contains(&site.ctl().fails("node deploy web-1 --yes"), "files.rootfs");
    assert_eq!(site.node("web-1").state, State::Declared);
}
