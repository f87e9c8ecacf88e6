//! The rack's anonymous memory: what it has allocated, without the page cache.

use super::http::{CLIENTS, WARM_UP};
use crate::{
    cores::anonymous_megabytes,
    harness::wait_until,
    load::http::Clients,
    rig::Rig,
    table::{Line, Table},
};
use std::{thread, time::Duration};

/// Long enough for every timer's first round.
const SETTLE: Duration = Duration::from_secs(3);

pub fn idle(table: &mut Table) {
    let rig = Rig::new();
    let [idle] = table.alternate([()], |()| {
        rig.halt();
        let pid = rig.resume();
        thread::sleep(SETTLE);
        anonymous_megabytes(pid)
    });
    table.add(Line::new("memory, idle and linked: MB", idle).at_most(15.0));
}

pub fn under_http(table: &mut Table) {
    const CROWD: u32 = 512;
    let rig = Rig::new();
    let (small, large) = (rig.publish(8 << 20), rig.publish(256 << 20));
    let addresses = rig.machines(CROWD);
    let loads = [(CLIENTS, &small), (CLIENTS, &large), (CROWD, &large)];
    let [small, large, crowd] = table.alternate(loads, |(count, file)| {
        rig.halt();
        let (pid, count) = (rig.resume(), count as usize);
        let mut clients = rig.drive(|| Clients::start(&addresses[..count], file));
        let mut peak = 0.0_f64;
        wait_until("every client to have a part of the file", || {
            for _ in 0..3 {
                clients.fetch_for(WARM_UP);
                peak = peak.max(anonymous_megabytes(pid));
            }
            clients.answered() == count
        });
        peak
    });
    let further = (crowd.iter().zip(&large))
        .map(|(crowd, few)| (crowd - few) * 1e3 / f64::from(CROWD - CLIENTS));
    let line = Line::new("memory, 64 HTTP clients × 256 MiB: MB", large.clone());
    table.add(line.against("× 8 MiB", small).at_most(1.1));
    table.add(Line::new("memory for each further client, up to 512: kB", further).at_most(32.0));
}
