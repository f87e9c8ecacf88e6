//! One machine with a wrong clock and no way out, from power-on to its packages.

use super::mirror::{Mirror, URL};
use crate::harness::{
    Firmware, SUBNET, Site, VM_TIMEOUT, assert_contains, images, mac, source_tree,
};
use rackd_lab::{Disk, output};
use rackd_model::{State, Time};
use rackd_recipes::Recipe;
use std::process::Command;

/// The test image runs few modules, so this names those that any cloud image runs.
const USER_DATA: &str = r#"#cloud-config
cloud_init_modules: [ bootcmd ]
cloud_config_modules: [ apt-configure, runcmd ]
cloud_final_modules: [ package-update-upgrade-install, scripts-user ]
apt:
  preserve_sources_list: false
  sources_list: deb [trusted=yes] @URL@ ./
packages: [ greeting ]
runcmd:
  - |
    exec >/dev/ttyS0 2>&1
    echo "package: $(stat -c %s /greeting)"
    echo "name: $(getent hosts registry.lab.example)"
    cat /etc/systemd/timesyncd.conf.d/50-rackd.conf /run/chrony-dhcp/rackd.sources
    echo "hardware clock: $(cat /sys/class/rtc/rtc0/since_epoch) s"
"#;

#[test]
fn a_machine_with_a_wrong_clock_and_no_way_out_gets_time_names_and_packages() {
    let image =
        output(Command::new(source_tree().join("tests/disks/build.sh")).arg("cloud")).unwrap();
    let site = Site::split();
    let mirror = Mirror::start(&site);
    mirror.publish("1");
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.ctl().ok(&format!("image add os --disk {image}"));
    site.write("user-data", USER_DATA.replace("@URL@", URL));
    site.apply(&format!(
        "domain = 'lab.example'\n{SUBNET}
        [dns.records]\nregistry = '198.19.0.5'
        [packages]\nmirrors = ['{URL}']
        [profile.os]\nimage = 'os'\ncloud_init = 'user-data'\nkexec = true
        [node.n]\nmac = '{}'\nip = '198.19.0.11'\nprofile = 'os'",
        mac(1)
    ));
    site.ctl().ok("node deploy n --yes");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![Disk {
        size_bytes: 2 << 30,
        serial: "ONLY".to_owned(),
        wwn: None,
    }];
    machine.extra = ["-rtc", "base=2009-02-13T12:00:00"]
        .map(String::from)
        .into();
    let vm = site.start_vm(machine);
    vm.wait_for_console("by the time server 198.19.0.1", VM_TIMEOUT)
        .unwrap();
    assert_contains(&vm.console(), "set the clock from 2009-02-13");

    let deployment = site.wait_for_boot("n", State::Deployed).deployment.unwrap();
    assert_eq!(deployment.warnings, [""; 0]);
    let console = vm.console();
    for line in [
        "package: 600000",
        "name: 198.19.0.5",
        "NTP=198.19.0.1",
        "server 198.19.0.1 iburst",
    ] {
        assert_contains(&console, line);
    }
    let shown = console
        .split("hardware clock: ")
        .nth(1)
        .and_then(|it| it.split(' ').next());
    let seconds: u64 = shown.unwrap().parse().unwrap();
    assert!(
        seconds.abs_diff(Time::now().0 / 1000) < VM_TIMEOUT.as_secs(),
        "{seconds}"
    );
}
