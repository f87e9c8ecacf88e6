//! A region on either database, with many racks. They are real daemons that have no
//! admin network.

use crate::{
    cores::{self, Core},
    harness::Site,
};
use rackd_lab::{Daemon, Layout};
use rackd_testing::postgres::Postgres;
use std::{fs, time::Duration};

/// A region takes 256 connections from one address.
const RACKS_A_HOST: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

impl Engine {
    /// For the end of a line's title.
    pub fn note(self) -> &'static str {
        match self {
            Self::Sqlite => "",
            Self::Postgres => ", PostgreSQL",
        }
    }
}

pub struct Estate {
    others: Vec<Daemon>,
    pub site: Site,
    postgres: Option<Postgres>,
}

impl Estate {
    /// With the region alone. It shares the servers' core with its database.
    pub fn new(engine: Engine) -> Self {
        let site = Site::split_stopped();
        let mut postgres = (engine == Engine::Postgres).then(|| Postgres::new(None));
        if let Some(server) = &mut postgres {
            server.configure("listen_addresses = ''\nshared_buffers = 128MB");
            cores::on(Core::Server, || server.start());
            // `[region]` is the file's last table.
            let (path, url) = (site.region.config_path(), server.url("postgres"));
            let file = fs::read_to_string(&path).unwrap();
            fs::write(path, format!("{file}database = {url:?}\n")).unwrap();
        }
        cores::on(Core::Server, || site.region.start().unwrap());
        Self {
            others: Vec::new(),
            site,
            postgres,
        }
    }

    /// Links so many racks, from `dc0` up.
    pub fn link(&mut self, racks: u32) {
        let site = &self.site;
        let host = |number| {
            let host = site.scratch.host(&format!("crowd{number}")).unwrap();
            let address = format!("198.18.0.{}/24", 100 + number);
            let cable = site.transit.plug(&host, "transit", None, Some(&address));
            cable.unwrap();
            host
        };
        let hosts = Vec::from_iter((0..racks.div_ceil(RACKS_A_HOST)).map(host));
        let prepare = |number: u32| {
            let name = format!("dc{number}");
            let roles = Layout::remote_rack(&site.scratch, &name);
            let host = &hosts[(number / RACKS_A_HOST) as usize];
            let rack = Daemon::new(&name, host, &site.programs, &roles).unwrap();
            site.invite(&name).unwrap();
            rack
        };
        site.invite("dc0").unwrap();
        self.others = (1..racks).map(prepare).collect();
        for rack in self.racks() {
            // So that they starve neither the region nor its operator.
            let mut nice = rack.host.command("nice").unwrap();
            (rack.start_with(nice.arg(&site.programs.rackd))).unwrap();
        }
        self.racks()
            .for_each(|rack| rack.wait_until_linked().unwrap());
    }

    pub fn racks(&self) -> impl Iterator<Item = &Daemon> {
        self.others.iter().chain([&*self.site.rack])
    }

    /// The CPU time that the region and its database have used.
    pub fn region_time(&self) -> Duration {
        let database = self
            .postgres
            .iter()
            .flat_map(|it| cores::working_in(it.folder()));
        // A backend that ends leaves its time to the server that started it.
        database
            .map(|pid| cores::exact_time(pid) + cores::reaped_time(pid))
            .chain(self.site.region.pid().map(cores::exact_time))
            .sum()
    }

    /// The region's CPU time during `work`, and the bytes on the first rack's link.
    pub fn cost_of(&self, work: impl FnOnce()) -> (Duration, f64) {
        let read = || {
            (
                self.region_time(),
                crate::rig::bytes_on(&self.site.rack.host, "transit"),
            )
        };
        let before = read();
        work();
        let after = read();
        (after.0.saturating_sub(before.0), after.1 - before.1)
    }
}
