//! Seeded schedules of commands, boots, crashes and replays against the real
//! daemons, beside a plain record of what the operator has allowed.

use super::{
    layouts::{LAYOUT, add_tools, five_disks},
    *,
};
use rackd_protocol::{
    api::NodeView,
    link::{agent::LayoutJob, steps::Round},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::HashSet;

const STEPS: usize = 120;

/// What the last command that destroys something showed, until it is used or taken back.
struct Allowed {
    shown: String,
    attempts: HashSet<Id>,
}

struct Play {
    site: Site,
    machine: Machine,
    allowed: Option<Allowed>,
    /// Every request that the machine ever made, for replaying.
    attempts: Vec<Attempt>,
    writes: usize,
    /// The site has a layout, and the machine several disks.
    has_layout: bool,
    /// The site has a step that writes.
    has_step: bool,
    /// The disks of the volume that an install has finished, and that is preserved.
    preserved: Vec<String>,
}

/// One of the same kind, in the same place.
fn refilled(old: &Disk, serial: Option<&str>, content: &str) -> Disk {
    Disk {
        model: old.model.clone(),
        rotational: old.rotational,
        ..disk(&old.path[5..], serial, old.size_bytes >> 30, content)
    }
}

impl Play {
    fn command(&mut self, line: &str) {
        self.site.rack.wait_until_linked().unwrap();
        self.site
            .rack
            .wait_for_rack("an empty outbox", |status| status.backlog == 0)
            .unwrap();
        let idle = self.site.ctl().run("node show n --json");
        let idle = idle.code == 0 && idle.json::<NodeView>().grant.is_none();
        let outcome = self.site.ctl().run(&format!("{line} --yes"));
        if outcome.code != 0 && !outcome.stderr.contains("timed out after") {
            println!("{line}: {}", outcome.stderr.trim());
            return;
        }
        if idle && outcome.stderr.contains("This destroys") {
            self.allowed = Some(Allowed {
                shown: outcome.stderr.split("It leaves alone").take(1).collect(),
                attempts: HashSet::new(),
            });
        } else if line.contains("abort") || line.contains("--protected true") {
            self.allowed = None;
        }
    }

    #[track_caller]
    fn write(&mut self, disks: &[Disk], attempt: Id) {
        let allowed = self.allowed.as_mut().expect("a write without a grant");
        for disk in disks {
            let is_preserved = self
                .preserved
                .iter()
                .any(|it| disk.serial.as_ref() == Some(it));
            assert!(
                !disk.rotational && !is_preserved,
                "{disk} was written, and is kept"
            );
            let named = allowed
                .shown
                .contains(&format!("serial {},", disk.serial.as_ref().unwrap()));
            assert!(
                named || disk.blank,
                "{disk} was written, and the operator saw:\n{}",
                allowed.shown
            );
        }
        allowed.attempts.insert(attempt);
        assert!(allowed.attempts.len() <= 3, "a fourth attempt");
        self.writes += 1;
    }

    fn claim(&mut self, attempt: Attempt, finishes: bool) {
        let round = self.has_step.then(|| self.machine.claim_round(attempt));
        if let Some(round) = round.filter(|it| it.status == 200) {
            return self.run_step(&round.json::<Round>().granted, attempt, finishes);
        }
        let answer = self.machine.claim(attempt);
        if answer.status != 200 {
            return;
        }
        let (disks, content) = match answer.json() {
            Job::Install(install) => (vec![install.disk], "an OS"),
            Job::Erase { disks, .. } => (disks, ""),
            Job::Layout(job) => return self.lay_out(&job, attempt, finishes),
        };
        self.write(&disks, attempt.id);
        self.leave(&disks, if finishes { content } else { "" });
        if finishes {
            self.machine.finish(attempt).ok();
            self.allowed = None;
        }
    }

    fn run_step(&mut self, disks: &[Disk], attempt: Attempt, finishes: bool) {
        if self.machine.step(attempt, "wipe", None) == 200 {
            self.write(disks, attempt.id);
            if !finishes {
                return;
            }
            self.leave(disks, "");
            self.machine
                .step(attempt, "wipe", Some(rackd_model::StepOutcome::Passed));
        }
        self.machine.end_round(attempt);
        self.allowed = None;
    }

    fn lay_out(&mut self, job: &LayoutJob, attempt: Attempt, finishes: bool) {
        let disks: Vec<Disk> = job.volumes.iter().flat_map(|it| it.disks.clone()).collect();
        self.write(&disks, attempt.id);
        self.leave(&disks, "");
        if finishes {
            self.machine.lay_out(job, attempt.id);
            self.preserved
                .extend(job.volumes[1].disks.iter().flat_map(|it| it.serial.clone()));
            self.machine.finish(attempt).ok();
            self.allowed = None;
        }
    }

    fn file(&self) -> String {
        match self.has_layout {
            // The default profile has it, so it guards the disks from the others too.
            true => format!("{SUBNET}{PROFILES}{LAYOUT}[profile.plain]\nimage = 'cloud'\ndisk.pick = 'largest'\n")
                .replace("[profile.bare]", "[profile.bare]\nlayout = 'server'"),
            false if self.has_step => format!("{SUBNET}{PROFILES}[step.wipe]\nrun = 'step.sh'\nwrites_disks = true\n"),
            false => format!("{SUBNET}{PROFILES}"),
        }
    }

    fn declaration(&self) -> String {
        let profile = if self.has_layout {
            "--profile bare"
        } else {
            ""
        };
        format!("enlist add --mac {} --name n {profile}", mac(2))
    }

    fn leave(&mut self, disks: &[Disk], content: &str) {
        for own in self
            .machine
            .disks
            .iter_mut()
            .filter(|own| disks.iter().any(|disk| disk.path == own.path))
        {
            *own = refilled(own, own.serial.as_deref(), content);
        }
    }

    fn boot(&mut self, finishes: bool) {
        let booted = self.machine.client.fetch_script(Pxe::Bios);
        if booted.cmdline.contains("rackd.url=") {
            let orders: Orders = self
                .machine
                .client
                .enlist_as(self.machine.inventory())
                .ok()
                .json();
            match orders.order {
                Order::Work { grant } | Order::Steps { job: grant } => {
                    self.attempts.push(Attempt {
                        mac: mac(2),
                        grant,
                        id: Id::random(),
                    });
                    self.claim(self.attempts[self.attempts.len() - 1], finishes);
                }
                Order::Reboot if orders.state == Some(State::Deploying) => self.boot(finishes),
                _ => {}
            }
        } else if !booted.kernel_url.is_empty() {
            self.machine.client.get(&booted.kernel_url).ok();
            self.write(&self.machine.disks.clone(), Id::random());
            self.allowed = None;
        }
    }

    fn step(&mut self, random: &mut StdRng) {
        if self.has_step && random.random_ratio(1, 6) {
            self.command("node overrule n");
            return self.command("node inspect n --overwrite");
        }
        match random.random_range(0..24) {
            0 => self.command("node deploy n --profile bare"),
            1..=2 => self.command("node deploy n --profile bare --overwrite"),
            3 if self.has_layout && random.random() => {
                self.command("node deploy n --profile plain --overwrite")
            }
            3 => self.command("node deploy n --profile once"),
            4 => self.command("node abort n"),
            5 => self.command("node release n"),
            // No machine boots while it waits.
            6 => self.command("node redeploy n --timeout 1s"),
            7 if self.has_layout => self.command("node release n --erase quick --all-disks"),
            7..=8 => self.command("node release n --erase quick"),
            9 => self.command(&format!(
                "node set n --protected {}",
                random.random_ratio(1, 4)
            )),
            10 => {
                self.command("node delete n");
                self.boot(true);
                self.command(&self.declaration());
            }
            11 => {
                let (serial, content) = (
                    format!("S{}", random.random::<u32>()),
                    ["", "data"][random.random_range(0..2)],
                );
                let at = if self.has_layout {
                    random.random_range(0..5)
                } else {
                    0
                };
                self.machine.disks[at] = refilled(&self.machine.disks[at], Some(&serial), content);
            }
            12 => {
                self.site.rack.kill().unwrap();
                self.site.rack.start().unwrap();
            }
            13 => {
                let timeout = format!(
                    "[profile.bare]\ntimeout = \"{}m\"",
                    random.random_range(30..90)
                );
                self.site
                    .apply(&self.file().replace("[profile.bare]", &timeout));
            }
            14..=17 if !self.attempts.is_empty() => {
                let old = self.attempts[random.random_range(0..self.attempts.len())];
                let id = if random.random() {
                    old.id
                } else {
                    Id::random()
                };
                self.claim(Attempt { id, ..old }, false);
            }
            _ => self.boot(random.random_ratio(2, 3)),
        }
    }
}

#[test]
fn no_schedule_leads_to_a_write_without_a_grant() {
    play(&[1, 2, 3], false, false);
}

#[test]
fn no_schedule_leads_a_layout_to_a_disk_that_was_not_shown_or_is_kept() {
    play(&[1, 3], true, false);
}

#[test]
fn no_schedule_lets_a_step_write_without_a_grant() {
    play(&[1], false, true);
}

fn play(seeds: &[u64], has_layout: bool, has_step: bool) {
    for &seed in seeds {
        let (site, mut machine) = site_with("");
        if has_layout {
            add_tools(&site);
            machine.disks = five_disks();
        }
        if has_step {
            steps::add_tools(&site);
        }
        let machine = Machine {
            client: site.client(mac(2)),
            ..machine
        };
        let mut play = Play {
            site,
            machine,
            allowed: None,
            attempts: Vec::new(),
            writes: 0,
            has_layout,
            has_step,
            preserved: Vec::new(),
        };
        play.site.write("site.toml", play.file());
        play.site.ctl().ok("apply site.toml --prune --yes");
        play.site.ctl().ok(&play.declaration());
        let mut random = StdRng::seed_from_u64(seed);
        (0..STEPS).for_each(|_| play.step(&mut random));
        println!("seed {seed}: {} writes", play.writes);
        assert!(
            play.writes >= 3 && has_layout != play.preserved.is_empty(),
            "seed {seed} hardly wrote, so it shows nothing"
        );
    }
}
