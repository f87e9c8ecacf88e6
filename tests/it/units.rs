//! The systemd units are sound, and the daemon works within what they allow.

use crate::harness::{
    Outcome, Pxe, Scratch, Site, TIMEOUT, assert_contains, mac, programs, source_tree,
};
use rackd_lab::{Daemon, output, tool};
use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        net::UnixDatagram,
    },
    path::PathBuf,
    process::Command,
};

const RACK_UNIT: &str = "rackd.service";
const REGION_UNIT: &str = "rackd-region.service";
/// `nobody`, who stands in for the user `rackd`.
const USER: u32 = 65534;

fn unit(name: &str) -> PathBuf {
    source_tree().join("systemd").join(name)
}

fn setting(name: &str, key: &str) -> String {
    let text = fs::read_to_string(unit(name)).unwrap();
    let mut values = text.lines().filter_map(|line| line.strip_prefix(key));
    let value = values.find_map(|rest| rest.strip_prefix('='));
    value.unwrap_or_default().to_owned()
}

#[test]
fn systemd_finds_no_fault_in_the_units() {
    let scratch = Scratch::new();
    let host = scratch.host("verify").unwrap();
    // The check looks for the daemon, so install it in mounts that only the check sees.
    let install = r#"mount -t tmpfs none /usr/local/bin && cp "$0" /usr/local/bin && exec "$@""#;
    for name in [RACK_UNIT, REGION_UNIT] {
        let mut command = host.command("sh").unwrap();
        command.args(["-c", install]).arg(programs().rackd);
        command.arg(tool("systemd-analyze").unwrap());
        let outcome = Outcome::of(command.arg("verify").arg(unit(name))).expect(0);
        // It also remarks on the host's own units.
        assert!(!outcome.stderr.contains("rackd"), "{}", outcome.stderr);
    }
}

#[test]
fn the_units_are_tightly_sandboxed() {
    let analyze = || Command::new(tool("systemd-analyze").unwrap());
    for name in [RACK_UNIT, REGION_UNIT] {
        // The threshold is in tenths: an exposure of 2.5 out of 10.
        let arguments = ["security", "--offline=true", "--threshold=25"];
        Outcome::of(analyze().args(arguments).arg(unit(name))).expect(0);
    }
}

#[test]
fn sysusers_makes_the_user_that_the_units_name() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("etc")).unwrap();
    let mut command = Command::new(tool("systemd-sysusers").unwrap());
    command.arg("--root").arg(root.path());
    output(command.arg(unit("rackd.sysusers"))).unwrap();
    for name in [RACK_UNIT, REGION_UNIT] {
        for (key, file) in [("User", "etc/passwd"), ("Group", "etc/group")] {
            let accounts = fs::read_to_string(root.path().join(file)).unwrap();
            assert!(accounts.starts_with(&format!("{}:", setting(name, key))));
        }
    }
}

/// Starts a daemon with a unit's user, capabilities and umask, and returns the
/// socket on which systemd would hear from it.
fn start_as_unit(site: &Site, daemon: &Daemon, name: &str) -> UnixDatagram {
    let folder = daemon.config_path().with_file_name("");
    chown(&folder, Some(USER), Some(USER)).unwrap();
    // The build may lie in a home folder that the user cannot enter.
    let program = folder.join("rackd");
    fs::copy(&site.programs.rackd, &program).unwrap();
    let path = folder.join("notify");
    let notify = UnixDatagram::bind(&path).unwrap();
    notify.set_read_timeout(Some(TIMEOUT)).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o666)).unwrap();

    let capabilities = |key| {
        let names = setting(name, key).to_lowercase().replace("cap_", ",+");
        format!("-all{}", names.replace(' ', ""))
    };
    let mut command = daemon.host.command("setpriv").unwrap();
    command.args([
        format!("--reuid={USER}"),
        format!("--regid={USER}"),
        format!("--inh-caps={}", capabilities("AmbientCapabilities")),
        format!("--ambient-caps={}", capabilities("AmbientCapabilities")),
        format!("--bounding-set={}", capabilities("CapabilityBoundingSet")),
    ]);
    let masked = r#"umask "$0" && exec "$@""#;
    command.args(["--clear-groups", "--no-new-privs", "sh", "-c", masked]);
    command.arg(setting(name, "UMask")).arg(program);
    command.env("NOTIFY_SOCKET", path);
    command.env("WATCHDOG_USEC", "1000000");
    daemon.start_with(&mut command).unwrap();
    notify
}

fn wait_to_hear(notify: &UnixDatagram, line: &str) {
    let mut buffer = [0; 4096];
    crate::harness::wait_until(line, || {
        let length = notify.recv(&mut buffer).expect(line);
        let message = String::from_utf8_lossy(&buffer[..length]);
        message.lines().any(|heard| heard == line)
    });
}

#[test]
fn unprivileged_daemons_serve_notify_and_stop_cleanly() {
    let site = Site::split_stopped();
    let region = start_as_unit(&site, &site.region, REGION_UNIT);
    site.invite("dc0").unwrap();
    chown(site.scratch.dir().join("dc0.join-token"), Some(USER), None).unwrap();
    let rack = start_as_unit(&site, &site.rack, RACK_UNIT);

    // Bits 10 and 13 are CAP_NET_BIND_SERVICE and CAP_NET_RAW.
    for (daemon, notify, bits) in [(&site.region, region, 0), (&site.rack, rack, 0x2400)] {
        wait_to_hear(&notify, "READY=1");
        wait_to_hear(&notify, "WATCHDOG=1");
        wait_to_hear(&notify, "WATCHDOG=1");
        // A sender waits when nobody reads, so read on as systemd does.
        std::thread::spawn(move || while notify.recv(&mut [0; 4096]).is_ok() {});
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid().unwrap()));
        assert_contains(&status.unwrap(), &format!("CapEff:\t{bits:016x}"));
        let socket = fs::metadata(&daemon.ctl.socket).unwrap();
        assert_eq!((socket.mode() & 0o777, socket.gid()), (0o660, USER));
    }

    site.rack.wait_until_linked().unwrap();
    let site = site.ready();
    let client = site.client(mac(1));
    client.boot(Pxe::Uefi);
    client.enlist();
    assert_eq!(site.leases()[0].mac, mac(1).to_string());

    site.rack.stop().unwrap();
    site.region.stop().unwrap();
}
