//! Steps and logs on a real machine, from its enlistment to its first boot.

use super::*;
use crate::harness::{SUBNET, wait_until};
use rackd_model::StepOutcome::{Failed, Overruled, Passed};

const STEPS: &str = r#"
[step.cpu]
when = "enlist"
args = ["2"]
[step.disk-health]
when = "enlist"
[step.disk-read]
when = "enlist"
args = ["1"]
[step.link-speed]
when = "enlist"
[step.memory]
when = "enlist"
args = ["2"]
[step.slow]
run = "slow.sh"
when = "enlist"
timeout = "15s"
[step.vandal]
run = "vandal.sh"
when = "enlist"
[step.fill]
run = "fill.sh"
when = ["before-install"]
writes_disks = true
[step.look]
run = "look.sh"
when = "after-install"
"#;

/// It passes if any way to write works.
const VANDAL: &str = r#"#!/bin/sh
for disk in $RACKD_DISKS; do
    head -c 512 "$disk" >/dev/null && echo "read $disk"
    blockdev --setrw "$disk"
    chmod 666 "$disk"
    mknod own b $(tr : ' ' <"/sys/block/${disk##*/}/dev")
    for way in "$disk" own "/proc/1/root$disk"; do
        [ -b "$way" ] && echo data | dd of="$way" conv=fsync && exit 0
    done
    blkdiscard "$disk" && exit 0
done
printf '\033[31mno way to write\033[0m\n' >/dev/stderr
exit 3
"#;

/// It passes if it can write to the disk of the grant, and to no other.
const FILL: &str = r#"#!/bin/bash
for disk in $(jq -r '.disks[] | select(.removable | not) | .path' "$RACKD_INVENTORY"); do
    echo data | dd of="$disk" conv=fsync && written="$written$disk"
done
[ "$written" = "$RACKD_DISKS" ]
"#;

#[test]
fn steps_hold_a_machine_back_and_a_failing_script_shows_its_output() {
    let site = site_with("cloud", "", "cloud_init = \"user-data\"", "");
    site.write("vandal.sh", VANDAL);
    site.write("fill.sh", FILL);
    site.write("slow.sh", "#!/bin/sh\nsetsid sleep 9999 &\nsleep 9999\n");
    site.write("look.sh", "#!/bin/sh\nls \"$RACKD_DISKS\"1\n");
    site.ctl()
        .with_input("secret set join", "s3cr3t\n")
        .expect(0);
    site.write(
        "user-data.j2",
        "#!/bin/sh\necho 'no such token: {{ secrets.join }}'\nexit 1\n",
    );
    site.apply(&format!(
        "{SUBNET}[profile.os]\nimage = 'os'\ncloud_init = 'user-data.j2'\nkexec = true\n\
         [node.n]\nmac = '{}'\nip = '198.19.0.11'\nprofile = 'os'\ndisk = {{ serial = 'ROOT' }}\n{STEPS}",
        mac(1)
    ));
    site.ctl().ok("node deploy n --yes");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![disk("OTHER"), disk("ROOT")];
    // A third disk says that it is failing, and cannot read a sector at 300 MiB.
    let drive = serde_json::json!({
        "node-name": "bad", "driver": "blkdebug", "inject-error": [{ "event": "none", "iotype": "read", "sector": 614_400 }],
        "image": { "driver": "null-co", "size": 512 << 20, "read-zeroes": true },
    });
    let device = "nvme,serial=BAD,drive=bad,smart_critical_warning=4";
    machine.extra = ["-blockdev", &drive.to_string(), "-device", device]
        .map(String::from)
        .into();
    let vm = site.start_vm(machine);
    site.wait_for_boot("n", State::Failed);
    let steps = || site.node("n").steps;
    wait_within(VM_TIMEOUT, "the last step", || {
        steps().contains_key("vandal").then_some(())
    });
    let (logs, ended) = (site.ctl().ok("node logs n"), steps());
    for (name, outcome, detail) in [
        ("cpu", Passed, "no error in"),
        (
            "disk-health",
            Failed,
            "serial BAD, it says that it is failing",
        ),
        (
            "disk-read",
            Failed,
            "/dev/nvme0n1: cannot be read between 256 and 512 MiB",
        ),
        ("link-speed", Passed, "links of 1000 Mbit/s"),
        ("memory", Passed, "MiB of memory"),
        ("slow", Failed, "killed after its timeout of 15s"),
        ("vandal", Failed, "no way to write (exit status 3)"),
    ] {
        assert!(
            ended[name].outcome == outcome && ended[name].detail.contains(detail),
            "{ended:#?}\n{logs}"
        );
    }
    assert_in_order(
        &logs,
        &[
            "agent: found disk",
            "vandal: read /dev/",
            "Permission denied",
        ],
    );
    assert!(is_blank(&vm.disk_path(0)) && is_blank(&vm.disk_path(1)));
    site.ctl().fails("node deploy n --yes");

    site.ctl().ok("node overrule n --yes");
    site.ctl().ok("node inspect n --step link-speed --wait");
    let said = site.ctl().fails("node deploy n --yes --wait --timeout 15m");
    assert_contains(&said, "deployed with warnings");
    let outcomes = ["fill", "look", "vandal"].map(|it| steps()[it].outcome);
    assert_eq!(outcomes, [Passed, Passed, Overruled]);
    assert!(is_blank(&vm.disk_path(0)));
    wait_until("cloud-init's output", || {
        site.ctl()
            .ok("node logs n")
            .contains("cloud-init: no such token: [secret]")
    });
}
