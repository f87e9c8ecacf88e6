//! A real VM's agent, from its order to install until the job is done.

use crate::{
    cores::{self, Core},
    harness::{Firmware, SUBNET, Site, VM_TIMEOUT, images, mac},
    table::{Line, Table},
};
use rackd_lab::Disk;
use rackd_model::State;
use rackd_recipes::Recipe;
use std::time::Instant;

const PROFILES: &str = r#"
[layout.mirror]
root = { disks = { count = 2 }, raid = 1 }
[profile.mirror]
image = "os"
cloud_init = "user-data"
layout = "mirror"
[profile.plain]
image = "os"
cloud_init = "user-data"
disk = { serial = "DISK1" }
"#;

pub fn beside_plain(table: &mut Table) {
    let site = cores::on(Core::Server, Site::split);
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.ctl().ok(&format!(
        "image add os --disk {}",
        images::disk("stock/server")
    ));
    site.write("user-data", "#cloud-config\n{}\n");
    site.apply(&format!("{SUBNET}{PROFILES}"));
    let mut machines = 1..;
    let [mirror, plain] = table.alternate(["mirror", "plain"], |profile| {
        let mac = mac(machines.next().unwrap());
        let mut machine = site.machine(Firmware::Bios, mac);
        // A resync of these would take hours.
        let disk = |serial: &str| Disk {
            size_bytes: 1 << 40,
            serial: serial.to_owned(),
            wwn: None,
        };
        machine.disks = vec![disk("DISK1"), disk("DISK2")];
        let mut vm = machine.start().unwrap();
        site.wait_for_boot(mac, State::New);
        site.ctl().ok(&format!("enlist accept {mac}"));
        let started = Instant::now();
        site.ctl()
            .ok(&format!("node deploy {mac} --profile {profile} --yes"));
        vm.wait_for_console("the job is done", VM_TIMEOUT).unwrap();
        let seconds = started.elapsed().as_secs_f64();
        // Or it would share the core with the next.
        vm.power_off().unwrap();
        seconds
    });
    let line = Line::new("a VM installs a mirrored root: s", mirror);
    table.add(line.against("rackd, on one disk", plain).at_most(1.5));
}
