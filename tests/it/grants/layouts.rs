//! A layout's grant covers the disks that were shown, and no command reaches one that is kept.

use super::*;
use rackd_protocol::{
    api::{AuditEntry, RecoveryKeys},
    link::agent::LayoutJob,
};

pub(super) const LAYOUT: &str = r#"
[layout.server]
root = { disks = { model = "MZ7*", count = 2 }, raid = 1 }
volume.vms = { disks = { min_size = "1TB", count = "all" }, raid = 1, mount = "/srv", preserve = true }
keep = [{ rotational = true }]
"#;

/// Two for the root, two for the volume, and one that is kept.
pub(super) fn five_disks() -> Vec<Disk> {
    let modelled = |name, serial| Disk {
        model: Some("MZ7L3".to_owned()),
        ..disk(name, Some(serial), 100, "")
    };
    vec![
        modelled("sda", "ROOT1"),
        modelled("sdb", "ROOT2"),
        disk("sdc", Some("DATA1"), 2000, ""),
        disk("sdd", Some("DATA2"), 2000, ""),
        Disk {
            rotational: true,
            ..disk("sde", Some("KEPT"), 4000, "")
        },
    ]
}

pub(super) fn add_tools(site: &Site) {
    let mut enlist = images::fake_system(site, "enlist", Arch::Amd64);
    enlist.files.insert(
        Image::DISK_TOOLS.parse().unwrap(),
        images::upload(site, b"tools"),
    );
    images::put(site, &enlist);
}

impl Machine {
    /// Leaves the disks as the agent would.
    pub(super) fn lay_out(&mut self, job: &LayoutJob, attempt: Id) {
        for (at, volume) in job.volumes.iter().enumerate() {
            for written in &volume.disks {
                let own = self
                    .disks
                    .iter_mut()
                    .find(|it| it.path == written.path)
                    .unwrap();
                (own.blank, own.bootable, own.stamp) = (false, at == 0, Some(attempt));
                (own.fingerprint, own.volumes) =
                    (Some(Digest::of(&Id::random().0)), vec![volume.mark.clone()]);
            }
        }
    }

    #[track_caller]
    pub(super) fn layout_job(&self, attempt: Attempt) -> LayoutJob {
        match self.claim(attempt).ok().json() {
            Job::Layout(job) => *job,
            other => panic!("{other:?} is no layout"),
        }
    }
}

pub(super) fn ready(node: &str) -> (Site, Machine) {
    let (site, mut machine) = site_with(node);
    add_tools(&site);
    machine.disks = five_disks();
    machine.report_to(&site);
    (site, machine)
}

fn written(job: &LayoutJob) -> String {
    let disks = job.volumes.iter().flat_map(|it| &it.disks);
    Vec::from_iter(disks.map(|it| &it.path[5..])).join(" ")
}

#[test]
fn a_role_gives_a_layout_whose_kept_and_preserved_disks_outlast_every_command() {
    let (site, mut machine) = ready("role = 'r'");
    let file = format!("{SUBNET}{PROFILES}{LAYOUT}[role.r]\nlayout = 'server'\n");
    site.write("site.toml", file.replace("count = 2", "count = 3"));
    assert_contains(
        &site.ctl().fails("plan site.toml"),
        "in layout server, the root needs 3 disks",
    );
    site.write("site.toml", &file);
    let plan = site.ctl().ok("plan site.toml");
    for words in [
        "When n is next deployed, with layout server:",
        "serial ROOT2, blank): becomes the root (RAID 1)",
        "serial DATA1, blank): becomes volume vms (RAID 1, ext4 on /srv)",
        "serial KEPT, blank): kept by layout server",
    ] {
        assert_contains(&plan, words);
    }
    site.ctl().ok("apply site.toml --yes");
    assert!(!site.ctl().ok("plan site.toml").contains("When n"));

    let prompt = site.ctl().run("node deploy n --yes").expect(0).stderr;
    let (lost, kept) = prompt.split_once("It leaves alone:").unwrap();
    assert_contains(lost, "serial DATA2, blank), for volume vms");
    assert!(kept.contains("KEPT") && !lost.contains("KEPT"));
    // The power fails when all but the first disk have their tables.
    let attempt = machine.attempt();
    let mut job = machine.layout_job(attempt);
    assert_eq!(machine.client.get(&job.tools_url).ok().body, b"tools");
    job.volumes[0].disks.remove(0);
    machine.lay_out(&job, attempt.id);
    let attempt = machine.attempt();
    let first = machine.layout_job(attempt);
    assert_eq!(written(&first), "sda sdb sdc sdd");
    machine.lay_out(&first, attempt.id);
    machine.finish(attempt).ok();
    wait_until("the region to hear", || site.node("n").grant.is_none());
    assert_eq!(site.node("n").deployment.unwrap().warnings, [""; 0]);

    site.ctl().ok("node abort n");
    let refusal = site
        .ctl()
        .fails("node deploy n --profile once --overwrite --yes");
    assert_contains(&refusal, "an installer would not follow");
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    let second = machine.layout_job(attempt);
    assert_eq!(written(&second), "sda sdb");
    assert!(second.volumes[1].exists && second.volumes[1].mark == first.volumes[1].mark);
    machine.lay_out(&second, attempt.id);
    machine.finish(attempt).ok();
    wait_until("the region to hear", || site.node("n").grant.is_none());

    // Dropping the layout from the site lifts nothing.
    let node = format!(
        "[node.n]\nmac = '{}'\nprofile = 'disk'\ndisk.serial = 'KEPT'",
        mac(1)
    );
    site.write("site.toml", format!("{SUBNET}{PROFILES}{node}"));
    site.ctl().ok("apply site.toml --prune --yes");
    site.ctl().ok("node abort n");
    for (profile, why) in [
        ("disk", "kept by layout server"),
        ("once", "preserved as volume vms"),
    ] {
        let line = format!("node deploy n --profile {profile} --overwrite --yes");
        assert_contains(&site.ctl().fails(&line), why);
    }
    for flags in ["quick", "full --all-disks"] {
        site.ctl()
            .ok(&format!("node release n --yes --erase {flags}"));
        assert_eq!(
            targets(machine.claim(machine.attempt())),
            ["/dev/sda", "/dev/sdb"]
        );
        site.ctl().ok("node abort n");
    }
}

#[test]
fn a_layout_writes_only_what_was_shown_or_is_blank() {
    let (site, mut machine) = site_with(&format!("layout = 'server'\n{LAYOUT}"));
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "no tools for layouts",
    );
    add_tools(&site);
    site.ctl().ok("node deploy n --yes");
    machine.disks = five_disks();
    machine.disks[3] = disk("sdd", Some("DATA2"), 2000, "somebody's data");
    assert_fails_with(
        &site,
        &machine.claim(machine.attempt()),
        "DATA2, holds an OS) is not blank",
    );

    // A disk that comes later is no part of `count = "all"`.
    site.ctl().ok("node deploy n --overwrite --yes");
    machine.disks.push(disk("sdf", Some("LATE"), 2000, ""));
    assert_eq!(
        written(&machine.layout_job(machine.attempt())),
        "sda sdb sdc sdd"
    );
    let keeping = LAYOUT.replace("[{ rot", "[{ serial = 'DATA2' }, { rot");
    apply(&site, &format!("layout = 'server'\n{keeping}"));
    assert_fails_with(
        &site,
        &machine.claim(machine.attempt()),
        "is kept by layout server",
    );
}

#[test]
fn a_recovery_key_that_a_rack_made_alone_reaches_the_region_and_only_an_admin() {
    let secret = LAYOUT.replace("preserve", "encrypt = { secret = 'vms' }, preserve");
    let layout = secret.replace("raid = 1 }", "raid = 1, encrypt = 'tpm' }");
    let node = format!("layout = 'server'\n{layout}");
    let (site, machine) = ready(&node);
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "the machine has no TPM",
    );
    drop((machine, site));

    let (site, mut machine) = site_with(&node);
    add_tools(&site);
    (machine.client, machine.disks) = (machine.client.with_tpm(&site.scratch), five_disks());
    machine.report_to(&site);
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "rackctl secret set vms",
    );
    site.api("PUT", "/v1/secrets/vms", br#"{ "value": "hunter2" }"#)
        .ok();
    site.region.stop().unwrap();
    site.ctl_of(&site.rack).ok("node deploy n --yes");
    let attempt = machine.attempt();
    let job = machine.layout_job(attempt);
    let [key, secret] = [0, 1].map(|at| job.volumes[at].key.as_ref().unwrap().expose());
    assert_eq!(secret, "hunter2");
    assert_eq!(machine.layout_job(attempt).volumes[0], job.volumes[0]);
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    machine.lay_out(&job, attempt.id);
    machine.finish(attempt).ok();
    site.region.start().unwrap();
    wait_until("the region to hear", || {
        site.node("n").inventory.unwrap().has_os()
    });

    let RecoveryKeys { keys } = site.ctl().json("node recovery-keys n");
    let [only] = &keys[..] else {
        panic!("{keys:?}")
    };
    assert_eq!(
        (only.volume.as_str(), only.key.expose(), only.on_disk),
        ("root", key, true)
    );
    let entries: Vec<AuditEntry> = site.ctl().json("audit --kind node.recovery_keys_read");
    assert_eq!(entries.len(), 1);
    for path in ["/v1/nodes/n", "/v1/events", "/v1/audit", "/v1/why/n"] {
        assert!(
            !site.api("GET", path, b"").ok().text().contains(key),
            "{path}"
        );
    }
    site.ctl().ok("node abort n");
    // Its board is changed twice, and the second one enlists before the file is corrected.
    for board in [2, 3] {
        if board == 3 {
            Machine::blank(site.client(mac(3))).start_agent();
            site.wait_for_state(mac(3), State::New);
        }
        site.apply(&format!(
            "{SUBNET}{PROFILES}[node.n]\nmac = '{}'",
            mac(board)
        ));
        assert_contains(&site.ctl().ok("node recovery-keys n"), key);
    }
    site.write("site.toml", format!("{SUBNET}{PROFILES}"));
    site.ctl().ok("apply site.toml --prune --yes");
    assert_contains(&site.ctl().fails("node recovery-keys n"), "give its MAC");
    assert_contains(
        &site.ctl().ok(&format!("node recovery-keys {}", mac(1))),
        key,
    );
}
