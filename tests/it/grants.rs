//! No write without a grant. A scripted agent plays the machine; whatever job
//! or installer the rack hands it counts as a write.

mod bulk;
mod erasing;
mod kept;
mod layouts;
mod life;
mod outages;
mod protection;
mod redeploy;
mod restore;
mod schedule;
mod settings;
mod shown;
pub mod steps;
mod success;
mod talos;

use crate::harness::{
    Bmc, Client, Pxe, SUBNET, Site, assert_contains, http::Response, images, inventory, mac,
    wait_until,
};
use rackd_model::{Arch, Digest, Disk, DiskImage, Evidence, Id, Image, Inventory, Payload, State};
use rackd_protocol::link::agent::{
    Ability, Attempt, CLAIM_PATH, Claim, FINISH_PATH, Finish, Job, Order, Orders, PROGRESS_PATH,
    Progress, Seed,
};

const PROFILES: &str = r#"
[profile.disk]
image = "cloud"
cloud_init = "user-data"
[profile.bare]
image = "cloud"
[profile.once]
image = "live"
boot = "once"
"#;

fn site_with(node: &str) -> (Site, Machine) {
    furnish(Site::split().ready(), node)
}

/// Gives a site a disk image, and the node `n` with these further keys.
pub fn furnish(site: Site, node: &str) -> (Site, Machine) {
    add_disk_image(&site);
    site.write("user-data", "#cloud-config\n{}\n");
    apply(&site, node);
    let machine = Machine::blank(site.client(mac(1)));
    (site, machine)
}

/// It is called `cloud`.
pub fn add_disk_image(site: &Site) {
    let (index, data) = (
        images::upload(site, b"index"),
        images::upload(site, b"data"),
    );
    let payload = Payload::Disk(DiskImage {
        index,
        data,
        size_bytes: 1 << 30,
    });
    images::put(
        site,
        &Image {
            payload,
            ..images::fake_system(site, "cloud", Arch::Amd64)
        },
    );
}

fn apply(site: &Site, node: &str) {
    site.apply(&format!(
        "{SUBNET}{PROFILES}[node.n]\nmac = \"{}\"\nprofile = \"disk\"\n{node}\n",
        mac(1)
    ));
}

fn disk(name: &str, serial: Option<&str>, gibibytes: u64, content: &str) -> Disk {
    Disk {
        path: format!("/dev/{name}"),
        serial: serial.map(String::from),
        size_bytes: gibibytes << 30,
        blank: content.is_empty(),
        bootable: !content.is_empty(),
        fingerprint: Some(Digest::of(content.as_bytes())),
        ..Disk::default()
    }
}

pub struct Machine {
    pub client: Client,
    disks: Vec<Disk>,
}

impl Machine {
    pub fn blank(client: Client) -> Self {
        let disks = vec![disk("sda", Some("ONE"), 100, "")];
        Self { client, disks }
    }

    pub fn used(client: Client) -> Self {
        let disks = vec![disk("sda", Some("USED"), 100, "data")];
        Self { client, disks }
    }

    pub fn attempt_at(&self, grant: Id) -> Attempt {
        let (mac, id) = (self.client.mac, Id::random());
        Attempt { mac, grant, id }
    }

    fn inventory(&self) -> Inventory {
        Inventory {
            disks: self.disks.clone(),
            ..inventory(self.client.mac)
        }
    }

    /// From power-on to the agent's first orders.
    #[track_caller]
    fn start_agent(&self) -> Orders {
        assert_contains(&self.client.fetch_script(Pxe::Uefi).cmdline, "rackd.url=");
        self.client.enlist_as(self.inventory()).ok().json()
    }

    #[track_caller]
    pub fn attempt(&self) -> Attempt {
        match self.start_agent().order {
            Order::Work { grant } => self.attempt_at(grant),
            other => panic!("{other:?} is no order to work"),
        }
    }

    pub fn claim(&self, attempt: Attempt) -> Response {
        self.client.post(
            CLAIM_PATH,
            &Claim {
                attempt,
                inventory: self.inventory(),
                can: Ability::ALL.to_vec(),
            },
        )
    }

    /// As an agent of the first release does.
    fn claim_as_of_old(&self, attempt: Attempt) -> Response {
        let claim = serde_json::json!({ "attempt": attempt, "inventory": self.inventory() });
        self.client.post(CLAIM_PATH, &claim)
    }

    pub fn progress(&self, attempt: Attempt) -> u16 {
        let progress = Progress {
            attempt,
            doing: "writing".to_owned(),
            done_bytes: 1,
            total_bytes: 2,
        };
        self.client.post(PROGRESS_PATH, &progress).status
    }

    pub fn finish(&self, attempt: Attempt) -> Response {
        self.client.post(
            FINISH_PATH,
            &Finish {
                attempt,
                failure: None,
                warnings: Vec::new(),
                erasures: Vec::new(),
                inventory: self.inventory(),
            },
        )
    }

    /// A whole install, which leaves its stamp on the disk.
    #[track_caller]
    pub fn install(&mut self) {
        let attempt = self.attempt();
        let target = targets(self.claim(attempt)).remove(0);
        let written = self.disks.iter_mut().find(|it| it.path == target).unwrap();
        (written.blank, written.bootable, written.stamp) = (false, true, Some(attempt.id));
        written.fingerprint = Some(Digest::of(&attempt.id.0));
        self.finish(attempt).ok();
    }

    /// A whole erase, of a machine that was made by [`Self::blank`].
    #[track_caller]
    pub fn erase(&mut self) {
        let attempt = self.attempt();
        self.claim(attempt).ok();
        self.disks = vec![disk("sda", Some("ONE"), 100, "")];
        self.finish(attempt).ok();
    }

    /// Starts the agent, and waits until the region has its report.
    #[track_caller]
    pub fn report_to(&self, site: &Site) {
        self.start_agent();
        wait_until("the region to know the disks", || {
            let node = site.node(self.client.mac);
            node.inventory.is_some_and(|it| it.disks == self.disks)
        });
    }

    fn boots_its_disk(&self) -> bool {
        let booted = self.client.fetch_script(Pxe::Uefi);
        booted.kernel_url.is_empty() && booted.script.contains("booting its own disk")
    }
}

fn targets(job: Response) -> Vec<String> {
    match job.ok().json() {
        Job::Install(install) => vec![install.disk.path],
        Job::Layout(job) => (job.volumes.into_iter().flat_map(|it| it.disks))
            .chain(job.cleared)
            .map(|disk| disk.path)
            .collect(),
        Job::Erase { disks, .. } => disks.into_iter().map(|disk| disk.path).collect(),
    }
}

#[track_caller]
fn assert_fails_with(site: &Site, refusal: &Response, words: &str) {
    assert_eq!(refusal.status, 403);
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        words,
    );
}

#[test]
fn a_waiting_machine_is_installed_once_and_then_boots_its_disk() {
    let (site, mut machine) = site_with("disk = { serial = \"TWO\" }");
    machine.disks.push(disk("sdb", Some("TWO"), 100, "old"));
    let waiting = machine.start_agent();
    site.wait_for_state("n", State::Ready);
    let prompt = site.ctl().run("node deploy n");
    assert_ne!(prompt.code, 0);
    assert_contains(
        &prompt.stderr,
        "n: /dev/sdb (100.00 GiB, serial TWO, holds an OS)",
    );
    assert!(site.node("n").grant.is_none());

    site.ctl().ok("node deploy n --yes");
    let Order::Work { grant } = machine.client.poll(&waiting).order else {
        panic!("it was not told to work")
    };
    let attempt = Attempt {
        mac: mac(1),
        grant,
        id: Id::random(),
    };
    site.region.stop().unwrap();
    let Job::Install(install) = machine.claim(attempt).ok().json() else {
        panic!("it was told to erase")
    };
    assert_eq!(install.disk.path, "/dev/sdb");
    assert_eq!(machine.client.get(&install.data_url).ok().body, b"data");
    let Some(Seed::CloudInit { url }) = install.seed else {
        panic!("no seed")
    };
    assert_eq!(
        machine.client.get(&format!("{url}user-data")).ok().text(),
        "#cloud-config\n{}\n"
    );
    assert_eq!(
        machine.finish(attempt).ok().json::<Orders>().order,
        Order::Reboot
    );

    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    assert!(machine.boots_its_disk());
    for replay in [
        attempt,
        Attempt {
            id: Id::random(),
            ..attempt
        },
    ] {
        assert_eq!(machine.claim(replay).status, 403);
    }
    let finished = serde_json::json!({ "name": "modules-final", "event_type": "finish" });
    machine.client.post(&format!("{url}report"), &finished).ok();
    site.region.start().unwrap();
    site.wait_for_state("n", State::Deployed);
    apply(&site, "disk = { serial = \"ONE\" }");
    site.ctl().ok("node deploy n --yes");
    assert!(machine.boots_its_disk());

    // Erasing takes the disk that was installed on, whatever the hints say now.
    site.rack.wait_until_linked().unwrap();
    site.ctl().ok("node release n --erase quick --yes");
    assert_eq!(site.node("n").state, State::Releasing);
    let attempt = machine.attempt();
    assert_eq!(targets(machine.claim(attempt)), ["/dev/sdb"]);
    machine.finish(attempt).ok();
    assert!(site.wait_for_state("n", State::Ready).grant.is_none());
}

#[test]
fn a_machine_never_seen_loses_only_a_blank_disk() {
    let (site, mut machine) = site_with("");
    machine.disks = vec![disk("sda", None, 100, "somebody's data")];
    site.ctl().ok("node deploy n --yes");
    assert_fails_with(&site, &machine.claim(machine.attempt()), "is not blank");

    // Neither does the same command a second time, though the disk is now known.
    site.ctl().ok("node deploy n --yes");
    assert_fails_with(&site, &machine.claim(machine.attempt()), "--overwrite");
    site.ctl()
        .ok("node deploy n --profile bare --overwrite --yes");
    let attempt = machine.attempt();
    assert_eq!(targets(machine.claim(attempt)), ["/dev/sda"]);
    machine.finish(attempt).ok();
    assert_eq!(
        site.wait_for_state("n", State::Deployed)
            .deployment
            .unwrap()
            .evidence,
        Some(Evidence::Written)
    );
}

#[test]
fn hints_that_fit_none_or_several_list_the_disks() {
    let (site, mut machine) = site_with("");
    machine.disks.push(disk("sdb", Some("TWO"), 200, ""));
    site.ctl().ok("node deploy n --yes");
    assert_fails_with(&site, &machine.claim(machine.attempt()), "2 disks fit");
    apply(&site, "disk = { min_size = \"1TB\" }");
    let refusal = site.ctl().fails("node deploy n --overwrite --yes");
    for words in ["no disk fits", "serial ONE", "serial TWO"] {
        assert_contains(&refusal, words);
    }
    apply(&site, "disk = { pick = \"largest\" }");
    site.ctl().ok("node deploy n --yes");
    assert_eq!(targets(machine.claim(machine.attempt())), ["/dev/sdb"]);
}

#[test]
fn a_swapped_disk_is_not_written() {
    let (site, mut machine) = site_with("");
    for (before, after) in [
        (
            disk("sda", Some("ONE"), 100, ""),
            disk("sda", Some("OTHER"), 100, ""),
        ),
        (disk("sda", None, 100, "a"), disk("sda", None, 100, "b")),
    ] {
        machine.disks = vec![before];
        machine.start_agent();
        site.rack
            .wait_for_rack("an empty outbox", |status| status.backlog == 0)
            .unwrap();
        site.ctl().ok("node deploy n --overwrite --yes");
        machine.disks = vec![after];
        assert_fails_with(
            &site,
            &machine.claim(machine.attempt()),
            "is gone or has changed",
        );
    }
}

#[test]
fn power_may_be_lost_twice_and_an_abort_stops_the_writing() {
    let (site, machine) = site_with("");
    site.ctl().ok("node deploy n --yes");
    let attempts: Vec<Attempt> = (0..3)
        .map(|_| machine.attempt())
        .inspect(|attempt| drop(machine.claim(*attempt).ok()))
        .collect();
    // Asking again is no new attempt, and an overtaken one is told to stop.
    machine.claim(attempts[2]).ok();
    assert_eq!(
        (
            machine.claim(attempts[0]).status,
            machine.progress(attempts[0]),
            machine.progress(attempts[2])
        ),
        (403, 403, 200)
    );
    assert_fails_with(&site, &machine.claim(machine.attempt()), "started 3 times");

    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    site.ctl().ok("node abort n");
    assert_eq!(machine.progress(attempt), 403);
}

#[test]
fn an_installer_is_served_once_and_only_after_the_agent_has_looked() {
    let (site, mut machine) = site_with("");
    site.ctl().ok("node deploy n --profile once --yes");
    assert_eq!(machine.start_agent().order, Order::Reboot);
    let booted = machine.client.fetch_script(Pxe::Uefi);
    machine
        .client
        .http("HEAD", &booted.kernel_url, &[], b"")
        .ok();
    assert_eq!(
        machine.client.boot(Pxe::Uefi).kernel,
        images::fake("live", "kernel")
    );
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    assert!(machine.boots_its_disk());

    site.rack.wait_until_linked().unwrap();
    site.rack
        .wait_for_rack("an empty outbox", |status| status.backlog == 0)
        .unwrap();
    site.ctl().run("node abort n");
    site.ctl().ok("node release n --yes");
    site.ctl().ok("node deploy n --profile once --yes");
    machine.disks.push(disk("sdb", Some("NEW"), 100, "data"));
    machine.start_agent();
    assert!(machine.client.fetch_script(Pxe::Uefi).kernel_url.is_empty());
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        "serial NEW",
    );
}

#[test]
fn an_installer_is_not_served_where_the_agent_sees_no_disk() {
    let (site, mut machine) = site_with("");
    machine.disks.clear();
    site.ctl().ok("node deploy n --profile once --yes");
    machine.start_agent();
    assert!(machine.client.fetch_script(Pxe::Uefi).kernel_url.is_empty());
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        "no fixed disk",
    );
}
