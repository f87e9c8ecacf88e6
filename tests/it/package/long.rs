//! The package under a real systemd, over a slow link, and before lintian.

use super::{
    build, build_with,
    joining::{seed, site_and_root},
};
use crate::harness::{
    Firmware, Machine, Outcome, SUBNET, Scratch, Site, VM_PATIENCE, assert_contains, images, mac,
    source_tree, wait_within,
};
use rackd::{
    api::RackInfo,
    lab::{Nic, Vm, output, tool},
    model::State,
    recipes::Recipe,
};
use std::{
    fs::{self, File},
    process::Command,
};

const SSH: &str = "-F none -i key -l debian -o BatchMode=yes -o IdentitiesOnly=yes \
    -o ConnectTimeout=120 -o ServerAliveInterval=60 -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null -o LogLevel=error 198.18.0.2";

/// A cloud image that was given nothing but what `enlist rack --cloud-init` wrote.
struct Controller<'a> {
    site: &'a Site,
    vm: Vm,
}

impl<'a> Controller<'a> {
    fn start(site: &'a Site, package: &str) -> Self {
        let (transit, admin) = (mac(0xa1), mac(0xa2));
        site.ctl().ok(&format!(
            "enlist rack dc0 --cloud-init --package {package} --seed seed \
             --transit {transit} --transit-address 198.18.0.2/24 --admin {admin}"
        ));
        let image = output(Command::new(source_tree().join("tests/disks/build.sh")).arg("cloud"));
        let script = source_tree().join("tests/guests/cloud.sh");
        let mut copy = site.region.host.command(script).unwrap();
        copy.args([image.unwrap().trim(), "seed", "disk"]);
        output(copy.current_dir(site.scratch.dir())).unwrap();

        let mut machine = Machine::new("controller", Firmware::Bios, &site.transit, transit);
        machine.nics.push(Nic {
            mac: admin,
            switch: site.admin.clone(),
        });
        let disk = site.scratch.dir().join("disk");
        let drive = format!(
            "if=none,id=os,format=raw,cache=unsafe,file={}",
            disk.display()
        );
        let device = "virtio-blk-pci,drive=os,bootindex=0";
        machine.extra = ["-drive", &drive, "-device", device]
            .map(String::from)
            .into();
        let vm = site.start_vm(machine);
        Self { site, vm }
    }

    /// Runs a script as root.
    fn command(&self, script: &str) -> Command {
        let mut ssh = self.site.region.host.command("ssh").unwrap();
        ssh.args(SSH.split_whitespace());
        ssh.arg(format!("sudo sh -ec '{}'", script.replace('\'', r"'\''")));
        ssh.current_dir(self.site.scratch.dir());
        ssh
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        Outcome::of(&mut self.command(script)).expect(0).stdout
    }

    /// Waits until cloud-init has ended, without an error, in so many boots.
    fn wait_for_boot(&self, number: usize) {
        wait_within(VM_PATIENCE * 2, "cloud-init to finish", || {
            self.vm.check().unwrap();
            (self.vm.console().matches(" finished at ").count() >= number).then_some(())
        });
        assert_contains(
            &self.ok("cat /run/cloud-init/result.json"),
            r#""errors": []"#,
        );
    }

    /// Checks a unit's sandbox, and returns its process's id.
    fn assert_confined(&self, unit: &str, capabilities: u64) -> String {
        let said = self.ok(&format!("set -- {unit}\n{}", include_str!("service.sh")));
        println!("{said}");
        for fact in [
            "ActiveState=active",
            "NRestarts=0",
            "user=rackd program=/usr/bin/rackd\n",
            &format!("CapEff:{capabilities:016x}"),
            "NoNewPrivs:1",
            "Seccomp:2",
            "root=ro",
        ] {
            assert_contains(&said, fact);
        }
        for refusal in ["not permitted", "ermission denied", "ead-only file system"] {
            assert!(!said.contains(refusal), "{said}");
        }
        let after = |label: &str| said.split(label).nth(1)?.split_whitespace().next();
        let exposure = after(&format!("exposure level for {unit}: ")).unwrap();
        assert!(exposure.parse::<f32>().unwrap() <= 2.5, "{said}");
        after("MainPID=").unwrap().to_owned()
    }

    fn enlist_a_machine(&self, number: u16) {
        wait_within(VM_PATIENCE, "the rack to hold its images", || {
            let racks: Vec<RackInfo> = self.site.ctl().json("rack list");
            let ready = |rack: &RackInfo| rack.connected && rack.transfer.files == 0;
            (racks.first().is_some_and(ready) && self.site.ctl().run("doctor").code == 0)
                .then_some(())
        });
        let mut node = self
            .site
            .start_vm(self.site.machine(Firmware::Bios, mac(number)));
        let enlisted = self.site.wait_for_boot(mac(number), State::New);
        assert!(enlisted.inventory.is_some());
        node.power_off().unwrap();
    }
}

impl Drop for Controller<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "tail -n 40 /var/log/cloud-init-output.log; ip -brief address
                journalctl --no-pager --lines=80 --unit='rackd*'; systemctl --failed --no-pager";
            let (logs, doctor) = (
                Outcome::of(&mut self.command(logs)),
                self.site.ctl().run("doctor"),
            );
            eprintln!("{}{}{}", logs.stdout, logs.stderr, doctor.stdout);
        }
    }
}

#[test]
fn a_cloud_image_becomes_a_rack_that_boots_machines_before_and_after_a_reboot() {
    // Bits 10 and 13 are CAP_NET_BIND_SERVICE and CAP_NET_RAW.
    const RACK_CAPABILITIES: u64 = 0x2400;
    let site = Site::split_stopped();
    // The VM takes the place of the layout's own rack.
    site.uplink.cut().and(site.downlink.cut()).unwrap();
    site.region.start().unwrap();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut keygen = Command::new(tool("ssh-keygen").unwrap());
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]);
    output(keygen.current_dir(site.scratch.dir())).unwrap();
    let key = fs::read_to_string(site.scratch.dir().join("key.pub")).unwrap();
    site.write(
        "site.toml",
        format!("ssh_keys = [{:?}]{SUBNET}", key.trim()),
    );
    site.ctl().ok("apply site.toml --yes");
    let package = build(site.scratch.dir(), "1");

    let rack = Controller::start(&site, &package);
    rack.wait_for_boot(1);
    rack.enlist_a_machine(1);
    rack.assert_confined("rackd.service", RACK_CAPABILITIES);

    // The reboot may end the connection before the command does.
    Outcome::of(&mut rack.command("systemctl reboot"));
    rack.wait_for_boot(2);
    rack.enlist_a_machine(2);
    let before = rack.assert_confined("rackd.service", RACK_CAPABILITIES);

    let mut upgrade = rack.command("cat >/tmp/rackd.deb && dpkg --install /tmp/rackd.deb");
    let newer = File::open(build(site.scratch.dir(), "2")).unwrap();
    Outcome::of(upgrade.stdin(newer)).expect(0);
    assert_ne!(
        rack.assert_confined("rackd.service", RACK_CAPABILITIES),
        before
    );
    assert_contains(&rack.ok("rackctl lease list"), &mac(1).to_string());
    rack.ok("! systemctl is-active rackd-region");

    rack.ok("echo '[region]' >/etc/rackd/rackd.toml
        systemctl start rackd-region
        rackctl token ca >/tmp/ca
        export RACKCTL_TOKEN=$(rackctl token create --role admin)
        echo value | rackctl secret set one
        rackctl --url https://127.0.0.1:7443 --ca /tmp/ca backup /tmp/backup
        ! systemctl is-active rackd");
    rack.assert_confined("rackd-region.service", 0);

    rack.ok("dpkg --purge rackd
        test -s /var/lib/rackd/region/region.db
        ! pgrep -u rackd");
}

#[test]
fn the_package_arrives_over_a_link_too_slow_for_one_connection() {
    let (site, root) = site_and_root();
    let address = Some("198.18.0.9/24");
    let cable = site.transit.plug(&root.host, "eth0", None, address);
    let package = build(site.scratch.dir(), "1");
    // It takes 30 s, and the region gives a stranger 20.
    let kilobits = fs::metadata(&package).unwrap().len() * 8 / 30_000;
    let rate = format!("{kilobits}kbit/s").parse().unwrap();
    cable.unwrap().limit_rate(rate).unwrap();
    seed(&site, &root, &format!("--package {package}"));
    assert_contains(&root.run("/tmp/runcmd").expect(0).stderr, "curl: (");
    root.ok("rackd check");
}

#[test]
fn lintian_finds_no_fault() {
    let scratch = Scratch::new();
    let mut lintian = Command::new(tool("lintian").unwrap());
    lintian.args([
        "--allow-root",
        "--no-cfg",
        "--profile=debian",
        "--fail-on=error,warning",
    ]);
    Outcome::of(lintian.arg(build_with("gzip", scratch.dir(), "1.0"))).expect(0);
}
