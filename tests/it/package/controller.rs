//! A rack that is a VM with a real systemd.

use super::drivers;
use crate::harness::{
    Firmware, Machine, Outcome, Site, VM_TIMEOUT, assert_contains, images, mac, source_tree,
    wait_within,
};
use rackd_lab::{Nic, Vm, output};
use rackd_model::State;
use rackd_protocol::api::RackInfo;
use std::process::Command;

const SSH: &str = "-F none -i key -l debian -o BatchMode=yes -o IdentitiesOnly=yes \
    -o ConnectTimeout=120 -o ServerAliveInterval=60 -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null -o LogLevel=error 198.18.0.2";

/// A cloud image that was given nothing but what `enlist rack --cloud-init` wrote.
pub struct Controller<'a> {
    site: &'a Site,
    vm: Vm,
}

impl<'a> Controller<'a> {
    pub fn start(site: &'a Site, package: &str) -> Self {
        let (transit, admin) = (mac(0xa1), mac(0xa2));
        site.ctl().ok(&format!(
            "enlist rack dc0 --cloud-init --package {package} --seed seed \
             --transit {transit} --transit-address 198.18.0.2/24 --admin {admin}"
        ));
        let image = output(Command::new(source_tree().join("tests/disks/build.sh")).arg("cloud"));
        let script = source_tree().join("tests/guests/cloud.sh");
        let mut copy = site.region.host.command(script).unwrap();
        copy.args([image.unwrap().trim(), "seed", "disk"]);
        copy.arg(images::from_packages(drivers::PACKAGES, "usr"));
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
    pub fn command(&self, script: &str) -> Command {
        let mut ssh = self.site.region.host.command("ssh").unwrap();
        ssh.args(SSH.split_whitespace());
        ssh.arg(format!("sudo sh -ec '{}'", script.replace('\'', r"'\''")));
        ssh.current_dir(self.site.scratch.dir());
        ssh
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        Outcome::of(&mut self.command(script)).expect(0).stdout
    }

    /// Waits until cloud-init has ended, without an error, in so many boots.
    pub fn wait_for_boot(&self, number: usize) {
        wait_within(VM_TIMEOUT * 2, "cloud-init to finish", || {
            self.vm.check().unwrap();
            (self.vm.console().matches(" finished at ").count() >= number).then_some(())
        });
        assert_contains(
            &self.ok("cat /run/cloud-init/result.json"),
            r#""errors": []"#,
        );
    }

    /// Checks a unit's sandbox, and returns its process's id.
    pub fn assert_confined(&self, unit: &str, capabilities: u64) -> String {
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

    pub fn enlist_a_machine(&self, number: u16) {
        wait_within(VM_TIMEOUT, "the rack to hold its images", || {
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
