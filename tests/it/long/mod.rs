//! Every way into a rack, each shown by a VM that reaches userland. Run with
//! `--nocapture`, they print how long each boot took.

mod arm64;
mod disk;
mod identity;
mod loaders;
mod longest;
mod media;
mod netbox;
mod networks;
mod power;
mod proxy;

use crate::harness::{Machine, Site, VM_TIMEOUT, assert_contains, source_tree, wait_within};
use rackd_lab::{Vm, output, wait_for};
use rackd_model::Arch;
use rackd_protocol::api::Verdict;
use std::{fs, process::Command, time::Instant};

const USERLAND: &str = "rackd-test: userland on x86_64";

/// A profile of the image that [`add_tiny`] makes, with arguments that loaders
/// could take for their own syntax.
const TINY: &str = r#"
[profile.tiny]
image = "tiny-amd64"
cmdline = 'console=ttyS0 quiet test_a=x;y test_b="two words" test_c=$z{1}*'
boot = "always"
"#;

/// Writes `ARCH/kernel`, which is Debian's, and `ARCH/initrd`, which only says it runs.
fn tiny_files(site: &Site, arch: Arch) {
    let mut build = Command::new(source_tree().join("tests/guests/tiny.sh"));
    let folder = site.scratch.dir().join(arch.as_str());
    output(build.arg(arch.as_str()).arg(folder)).unwrap();
}

/// Adds those as `tiny-ARCH`.
fn add_tiny(site: &Site, arch: Arch) {
    tiny_files(site, arch);
    let files = format!("--kernel {arch}/kernel --initrd {arch}/initrd");
    site.ctl().ok(&format!("image add tiny-{arch} {files}"));
}

fn deploy(site: &Site, node: &str, profile: &str) {
    let line = format!("node deploy {node} --profile {profile} --yes");
    site.ctl().ok(&line);
}

#[track_caller]
fn assert_healthy(site: &Site, node: &str) {
    let why = site.why(node);
    let faults = why.timeline.iter().filter(|moment| moment.fault).count();
    assert!(why.verdict != Verdict::Stopped && faults == 0, "{why:#?}");
}

/// Whether a row of its timeline starts with `text`.
fn timeline_has(site: &Site, node: &str, text: &str) -> bool {
    let rows = site.why(node).timeline;
    rows.iter().any(|row| row.detail.starts_with(text))
}

/// A VM, and someone at its serial console. Dropping it pulls the plug.
struct Screen {
    vm: Vm,
    powered_on: Instant,
}

impl Screen {
    fn of(vm: Vm) -> Self {
        let powered_on = Instant::now();
        Self { vm, powered_on }
    }

    fn start(site: &Site, machine: Machine) -> Self {
        Self::of(site.start_vm(machine))
    }

    /// Waits for a text, wherever the firmware breaks its lines.
    #[track_caller]
    fn shows(&self, text: &str) {
        let joined = |text: &str| text.split_whitespace().collect::<String>();
        let shown = wait_for(&format!("{text:?} on the screen"), VM_TIMEOUT, || {
            self.vm.check()?;
            let console = self.vm.console();
            for end in ["that did not start", "Kernel panic"] {
                anyhow::ensure!(!console.contains(end), "the screen says {end:?}");
            }
            Ok(joined(&console).contains(&joined(text)).then_some(()))
        });
        shown.unwrap();
        let load = fs::read_to_string("/proc/loadavg").unwrap();
        let (firmware, seconds) = (
            self.vm.machine.firmware,
            self.powered_on.elapsed().as_secs(),
        );
        eprintln!("{firmware:?}: {text:?} after {seconds} s, load {load:.4}");
    }

    /// Waits for the firmware to get no loader, and to go on in its own order.
    #[track_caller]
    fn passes_to_its_disk(&self) {
        self.shows("rackd/boot-from-disk");
        let since = || {
            let console = self.vm.console();
            console.split_once("boot-from-disk").unwrap().1.to_owned()
        };
        wait_within(VM_TIMEOUT, "the firmware to start an entry", || {
            since().contains("BdsDxe: starting").then_some(())
        });
        // Those are its words for having waited out DHCP.
        for text in ["PXE-E16", "PXE-E18"] {
            assert!(!since().contains(text), "{}", since());
        }
    }

    /// Waits for the profile [`TINY`], which must get its arguments whole.
    #[track_caller]
    fn runs_tiny(&self) {
        self.shows(USERLAND);
        for argument in ["[test_a=x;y]", "[test_b=two words]", "[test_c=$z{1}*]"] {
            assert_contains(&self.vm.console(), argument);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The sandbox ends whatever this does not.
        self.vm.power_off().ok();
    }
}
