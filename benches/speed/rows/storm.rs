//! A whole site that powers on together.

use super::each;
use crate::{
    cores::{anonymous_megabytes, cpu_time},
    harness::{images, wait_until},
    load::storm::{self, Files},
    rig::Rig,
    table::{Line, Table},
};
use rackd_model::{Arch, Image, Loader, Payload, State};
use std::{
    collections::HashSet,
    thread,
    time::{Duration, Instant},
};

/// For the rack to read what has just been sent, and to give back what it has freed.
const SETTLE: Duration = Duration::from_secs(5);

struct Outcome {
    failed: f64,
    millis_each: f64,
    rack_millis_each: f64,
    region_millis_each: f64,
    memory_at_end: f64,
    memory: f64,
    memory_with_agents: f64,
}

pub fn whole_site(table: &mut Table) {
    // Other rows measure bulk data, so these files are small.
    let files = Files {
        loader: images::noise("loader", 32 << 10),
        kernel: images::noise("kernel", 128 << 10),
        initrd: images::noise("initrd", 128 << 10),
    };
    let [large, small] = table.alternate([10_000, 1000], |machines| measure(machines, &files));
    let line = |work: &str, part: fn(&Outcome) -> f64| Line::new(work, each(&large, part));
    let pair = |work, part| line(work, part).against("1,000", each(&small, part));
    table.add(line("storm of 10,000: machines that fail", |it| it.failed).at_most(0.0));
    table.add(pair("storm of 10,000: ms a machine", |it| it.millis_each).at_most(1.3));
    table.add(pair(
        "storm of 10,000: the rack's CPU, ms a machine",
        |it| it.rack_millis_each,
    ));
    table.add(pair("the region's CPU, ms a machine", |it| {
        it.region_millis_each
    }));
    table.add(line("memory as that storm ends: MB", |it| it.memory_at_end));
    table.add(line("memory 5 s after that storm: MB", |it| it.memory).at_most(100.0));
    table.add(line(
        "the same, with 10,000 agents waiting for orders: MB",
        |it| it.memory_with_agents,
    ));
}

fn measure(machines: u32, files: &Files) -> Outcome {
    let rig = Rig::new();
    let (site, pid) = (&rig.site, rig.resume());
    let loader = images::upload(site, &files.loader);
    let enlist = Image {
        payload: Payload::Kernel {
            kernel: images::upload(site, &files.kernel),
            initrds: vec![images::upload(site, &files.initrd)],
        },
        ..images::fake_system(site, "enlist", Arch::Amd64)
    };
    let loaders = Image {
        name: Image::LOADERS.parse().unwrap(),
        arch: None,
        secret: false,
        payload: Payload::Files,
        files: Loader::ALL
            .iter()
            .map(|it| (it.as_str().parse().unwrap(), loader))
            .collect(),
        contents: None,
    };
    [enlist, loaders]
        .iter()
        .for_each(|it| images::put(site, it));
    site.rack.wait_until_serving().unwrap();

    let pids = [pid, site.region.pid().unwrap()];
    let (before, started) = (pids.map(cpu_time), Instant::now());
    let enlisted = rig.drive(|| storm::run(machines, files));
    let region = rackd_client::Client::socket(&site.region.ctl.socket);
    wait_until("the region to list every machine", || {
        let nodes = region.status().unwrap().region.unwrap().nodes;
        nodes.get(&State::New) == Some(&(enlisted.len() as u64))
    });
    let each = |time: Duration| time.as_secs_f64() * 1e3 / f64::from(machines);
    let millis_each = each(started.elapsed());
    let [rack_millis_each, region_millis_each] =
        [0, 1].map(|role| each(cpu_time(pids[role]) - before[role]));
    let memory_at_end = anonymous_megabytes(pid);
    let addresses: HashSet<_> = enlisted.iter().map(|it| it.ip).collect();
    assert_eq!(
        addresses.len(),
        enlisted.len(),
        "an address was given twice"
    );

    thread::sleep(SETTLE);
    let memory = anonymous_megabytes(pid);
    let _agents: Vec<_> = rig.drive(|| enlisted.iter().map(|it| it.wait_for_orders()).collect());
    thread::sleep(SETTLE);
    Outcome {
        failed: f64::from(machines) - enlisted.len() as f64,
        millis_each,
        rack_millis_each,
        region_millis_each,
        memory_at_end,
        memory,
        memory_with_agents: anonymous_megabytes(pid),
    }
}
