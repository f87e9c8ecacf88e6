//! A real VM, from power-on until it has enlisted, or has a shell.

use super::each;
use crate::{
    cores::{self, Core},
    harness::{ADMIN_IP, Firmware, Machine, Pxe, Site, VM_TIMEOUT, images, mac, source_tree},
    peers::Server,
    rig::{Rig, bytes_on},
    table::{Line, Table},
};
use rackd_lab::{Signal, output};
use rackd_model::State;
use rackd_recipes::Recipe;
use std::{fs, process::Command, time::Instant};

/// The kernel's arguments are those of the agent's boot.
const SCRIPT: &str =
    "#!ipxe\nkernel kernel console=tty0 console=ttyS0,115200\ninitrd initrd\nboot\n";

/// Seconds from power-on.
struct Reached {
    kernel: f64,
    userland: f64,
    end: f64,
    /// On the admin network, until then.
    megabytes: f64,
}

/// What a TPM adds: the firmware's and the kernel's measurements, and the agent's proof.
pub fn with_a_tpm(table: &mut Table) {
    let site = cores::on(Core::Server, || Site::split().ready());
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut machines = 1..;
    let [with, without] = table.alternate([true, false], |tpm| {
        let mac = mac(machines.next().unwrap());
        let machine = Machine {
            tpm,
            ..site.machine(Firmware::Bios, mac)
        };
        let mut vm = machine.build().unwrap();
        vm.power_on().unwrap();
        let started = Instant::now();
        assert_eq!(site.wait_for_boot(mac, State::New).tpm.is_some(), tpm);
        let seconds = started.elapsed().as_secs_f64();
        vm.power_off().unwrap();
        seconds
    });
    let line = Line::new(
        "a VM with a TPM, from power-on to enlisted: s",
        each(&with, |it| *it),
    );
    table.add(
        line.against("without one", each(&without, |it| *it))
            .at_most(1.1),
    );
}

/// A VM with the controllers of a server: SAS, NVMe, SATA, USB, a BMC, and a second kind of NIC.
/// After a boot that never reported, it gets all drivers at once.
pub fn first_stage(table: &mut Table) {
    const SERVER: &str = "-device megasas-gen2 -device ahci -device qemu-xhci -device usb-kbd \
        -device ipmi-bmc-sim,id=bmc -device isa-ipmi-kcs,bmc=bmc \
        -device nvme,serial=spare";
    let site = cores::on(Core::Server, || Site::split().ready());
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut machines = 1..;
    let [small, all] = table.alternate([true, false], |small| {
        let mac = mac(machines.next().unwrap());
        if !small {
            site.client(mac).fetch_script(Pxe::Bios);
        }
        let mut machine = site.machine(Firmware::Bios, mac);
        machine
            .extra
            .extend(SERVER.split_whitespace().map(String::from));
        let second = format!(
            "e1000e,romfile=,mac={}",
            crate::harness::mac(machines.next().unwrap())
        );
        machine.extra.extend(["-device".to_owned(), second]);
        let before = bytes_on(&site.rack.host, "admin");
        let mut vm = machine.start().unwrap();
        let inventory = site.wait_for_boot(mac, State::New).inventory.unwrap();
        assert!(inventory.bmc.is_some() && inventory.nics.len() == 2);
        vm.power_off().unwrap();
        (bytes_on(&site.rack.host, "admin") - before) / f64::from(1 << 20)
    });
    let line = Line::new("a server, from power-on to enlisted: MiB", small.clone());
    table.add(line.against("with all drivers", all).at_most(0.5));
    table.add(Line::new("the same", small).at_most(16.0));
}

pub fn to_enlisted(table: &mut Table) {
    let site = cores::on(Core::Server, || Site::split().ready());
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let load = site.scratch.host("load").unwrap();
    let rig = Rig { site, load };
    let mut tiny = Command::new(source_tree().join("tests/guests/tiny.sh"));
    output(tiny.arg("amd64").arg(rig.root())).unwrap();
    fs::write(rig.root().join("script"), SCRIPT).unwrap();
    let kernel = images::build(Recipe::Enlist).kernel.unwrap();
    assert!(fs::read(kernel).unwrap() == fs::read(rig.root().join("kernel")).unwrap());

    let mut machines = 1..;
    let [ours, theirs] = table.alternate([Server::Rackd, Server::Nginx], |server| {
        let (_running, site) = (server.start(&rig), &rig.site);
        let dhcp = (server == Server::Nginx).then(|| {
            let mut command = site.rack.host.command("dnsmasq").unwrap();
            command.args(
                "--no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --no-ping".split(' '),
            );
            command.arg("--dhcp-range=198.19.0.200,198.19.0.250");
            command.arg(format!("--dhcp-boot=http://{ADMIN_IP}/script"));
            // Without it iPXE waits for proxy offers.
            command.arg("--dhcp-option=encap:175,176,1b");
            cores::on(Core::Server, || {
                site.rack.host.spawn("dnsmasq", &mut command).unwrap()
            })
        });
        let mac = mac(machines.next().unwrap());
        let (before, started) = (bytes_on(&site.rack.host, "admin"), Instant::now());
        let mut vm = site.machine(Firmware::Bios, mac).start().unwrap();
        let seen = |text| {
            vm.wait_for_console(text, VM_TIMEOUT).unwrap();
            started.elapsed().as_secs_f64()
        };
        let (kernel, userland) = (seen("Linux version"), seen("Run /init"));
        let end = match dhcp {
            Some(dhcp) => {
                let end = seen("rackd-test: userland");
                dhcp.end(Signal::SIGTERM).unwrap();
                end
            }
            None => {
                site.wait_for_boot(mac, State::New);
                started.elapsed().as_secs_f64()
            }
        };
        vm.power_off().unwrap();
        Reached {
            kernel,
            userland,
            end,
            megabytes: (bytes_on(&site.rack.host, "admin") - before) / 1e6,
        }
    });
    let pair = |work: &str, part: fn(&Reached) -> f64| {
        Line::new(work, each(&ours, part))
            .against("dnsmasq and nginx, to a shell", each(&theirs, part))
    };
    table.add(pair("a VM, from power-on to enlisted: s", |it| it.end).at_most(1.1));
    table.add(pair("of that: MB", |it| it.megabytes));
    table.add(pair("of that, until the kernel speaks", |it| it.kernel));
    table.add(pair("then until it starts `/init`", |it| {
        it.userland - it.kernel
    }));
    let rest = each(&ours, |it| it.end - it.userland);
    table.add(Line::new("then drivers, disks, DHCP and the report", rest));
}
