//! Data stays safe when an install fails, or a layout is edited, dropped or replaced.

use super::{
    layouts::{LAYOUT, add_tools, ready},
    *,
};

const ROOT: &str = "[layout.server]\nroot = { disks = { model = 'MZ7*', count = 2 }, raid = 1 }\n";

/// Makes this the whole site, with `rest` after the node's keys.
fn replace(site: &Site, rest: &str) {
    let node = format!("[node.n]\nmac = '{}'\nprofile = 'disk'\n", mac(1));
    site.write("site.toml", format!("{SUBNET}{PROFILES}{node}{rest}"));
    site.ctl().ok("apply site.toml --prune --yes");
    site.rack.wait_until_serving().unwrap();
}

/// A whole install by the node's layout, after which it is ready for the next command.
fn install(site: &Site, machine: &mut Machine) {
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    let job = machine.layout_job(attempt);
    machine.lay_out(&job, attempt.id);
    machine.finish(attempt).ok();
    wait_until("the region to hear", || site.node("n").grant.is_none());
    site.ctl().ok("node abort n");
}

/// The disks that a command lets the agent write.
fn written_by(site: &Site, machine: &Machine, command: &str) -> String {
    site.ctl().ok(&format!("node {command} --yes"));
    let disks = targets(machine.claim(machine.attempt()));
    site.rack
        .wait_for_rack("an empty outbox", |it| it.backlog == 0)
        .unwrap();
    site.ctl().ok("node abort n");
    disks.join(" ").replace("/dev/", "")
}

#[test]
fn a_layout_keeps_its_disks_although_its_install_never_finished() {
    let (site, mut machine) = ready(&format!(
        "{LAYOUT}[profile.ceph]\nimage = 'cloud'\nlayout = 'server'"
    ));
    site.ctl().ok("node deploy n --profile ceph --yes");
    let unplugged = machine.disks.remove(0);
    assert_fails_with(&site, &machine.claim(machine.attempt()), "is gone");
    machine.disks.insert(0, unplugged);
    machine.report_to(&site);
    for how in ["quick", "secure"] {
        let erased = written_by(
            &site,
            &machine,
            &format!("release n --erase {how} --all-disks"),
        );
        assert_eq!(erased, "sda sdb sdc sdd");
        site.ctl().ok("node release n --yes");
        replace(&site, "");
    }
}

#[test]
fn an_installer_is_refused_while_the_kept_disks_are_unknown() {
    let (site, _) = site_with("");
    let profiles = PROFILES.replace("[profile.disk]", "[profile.disk]\nlayout = 'server'");
    site.apply(&format!("{SUBNET}{profiles}{LAYOUT}"));
    let refusal = site
        .ctl()
        .fails("node deploy n --profile once --overwrite --yes");
    assert_contains(&refusal, "layout server keeps disks");
}

#[test]
fn a_hint_that_keeps_nothing_is_warned_of() {
    let (site, _machine) = ready(&format!(
        "layout = 'server'\n{ROOT}keep = [{{ serial = 'KEPP' }}]"
    ));
    for command in [
        "plan site.toml",
        "node release n --erase quick --all-disks --yes",
        "node deploy n --yes",
    ] {
        let said = site.ctl().run(command);
        assert_contains(
            &(said.stdout + &said.stderr),
            "\"KEPP\" }, which matches no disk",
        );
        site.ctl().ok("node abort n");
    }
}

#[test]
fn a_serial_number_does_not_give_away_a_volume_that_was_preserved() {
    let volume = |name, preserve| {
        format!(
            "layout = 'server'\n{ROOT}volume.{name} = {{ disks.serial = 'DATA1', preserve = {preserve} }}"
        )
    };
    let (site, mut machine) = ready(&volume("vms", true));
    install(&site, &mut machine);
    let plain = format!("disk.serial = 'DATA1'\n{ROOT}");
    for edited in [volume("renamed", true), volume("vms", false), plain] {
        replace(&site, &edited);
        let refusal = site.ctl().fails("node deploy n --yes");
        assert_contains(&refusal, "DATA1, holds volume vms) is not blank");
    }
}

#[test]
fn a_volume_that_was_preserved_after_the_install_outlasts_its_layout() {
    let preserving = format!("layout = 'server'\n{LAYOUT}");
    let (site, mut machine) = ready(&preserving.replace(", preserve = true", ""));
    install(&site, &mut machine);
    replace(&site, &preserving);
    replace(&site, "");
    for flags in ["", "--all-disks"] {
        let command = format!("release n --erase quick {flags}");
        assert_eq!(written_by(&site, &machine, &command), "sda sdb");
    }
    replace(
        &site,
        &preserving.replace("server", "other").replace("vms", "new"),
    );
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "DATA1, holds volume vms) is not blank",
    );
}

#[test]
fn a_disk_that_was_kept_after_the_install_needs_overwrite_under_another_layout() {
    let with = |name: &str, keep: &str| {
        let volume = "volume.vms = { disks = { min_size = '1TB', rotational = false, count = 2 }, raid = 1 }";
        format!(
            "layout = '{name}'\n{}{volume}\n{keep}",
            ROOT.replace("server", name)
        )
    };
    let (site, mut machine) = ready(&with("server", ""));
    install(&site, &mut machine);
    let keeping = format!("{ROOT}keep = [{{ serial = 'DATA1' }}]");
    replace(&site, &with("other", &keeping));
    let refusal = site.ctl().fails("node deploy n --yes");
    assert_contains(&refusal, "DATA1, holds volume vms) is not blank");
    let disks = written_by(&site, &machine, "deploy n --overwrite");
    assert_eq!(disks, "sda sdb sdc sdd");
}

#[test]
fn no_member_of_an_old_root_is_left_to_be_started() {
    let (site, mut machine) = ready(&format!("layout = 'server'\n{ROOT}"));
    install(&site, &mut machine);
    replace(&site, "disk.serial = 'ROOT1'");
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "ROOT2, holds an OS) holds the root",
    );

    let single = "layout = 'one'\n[layout.one]\nroot.disks.serial = 'ROOT1'\n";
    replace(&site, &format!("{single}keep = [{{ serial = 'ROOT2' }}]"));
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "ROOT2, holds an OS) holds the root",
    );
    replace(&site, single);
    let prompt = site.ctl().run("node deploy n --yes").expect(0).stderr;
    assert_contains(&prompt, "ROOT2, holds an OS), cleared");
    for _ in 0..2 {
        assert_eq!(
            targets(machine.claim(machine.attempt())),
            ["/dev/sda", "/dev/sdb"]
        );
    }

    let foreign = Disk {
        volumes: machine.disks[1].volumes.clone(),
        ..disk("sdf", Some("FOREIGN"), 100, "another machine's root")
    };
    machine.disks.push(foreign);
    assert_fails_with(
        &site,
        &machine.claim(machine.attempt()),
        "FOREIGN, holds an OS) holds the root",
    );
}

#[test]
fn a_root_is_not_locked_with_a_secret_that_nobody_could_type() {
    let (site, _) = site_with("layout = 'l'\n[layout.l]\nroot.encrypt = { secret = 'key' }");
    add_tools(&site);
    site.api("PUT", "/v1/secrets/key", br#"{ "value": "two\nlines" }"#)
        .ok();
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "nobody could type the secret key",
    );
}

#[test]
fn a_plan_warns_of_a_volume_that_is_renamed_incomplete_or_left_unkept() {
    let preserving = format!("layout = 'server'\n{LAYOUT}");
    let (site, mut machine) = ready(&preserving);
    install(&site, &mut machine);
    let plan = |file: String| {
        site.write("site.toml", file);
        site.ctl().ok("plan site.toml --prune")
    };
    let file = std::fs::read_to_string(site.scratch.dir().join("site.toml")).unwrap();
    let renamed = plan(file.replace("volume.vms", "volume.vm"));
    assert_contains(&renamed, "holds volume vms): becomes volume vm ");
    let pruned = plan(format!("{SUBNET}{PROFILES}{LAYOUT}"));
    for plan in [&renamed, &pruned] {
        assert_contains(
            plan,
            "preserved as volume vms of layout server is no longer kept",
        );
    }
    assert_contains(&pruned, "kept by layout server is no longer kept");
    assert!(!plan(file.clone()).contains("warning: volume"));

    machine.disks.remove(3);
    machine.report_to(&site);
    let warning = "volume vms was made on 2 disks, and is on only 1";
    assert_contains(&plan(file), warning);
    assert_contains(
        &site.ctl().run("node deploy n --yes").expect(0).stderr,
        warning,
    );
}
