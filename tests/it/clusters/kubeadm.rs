//! What the tests of `config/kubeadm` share.

use super::examples::{copy, set_secret};
use crate::harness::{Outcome, Site};
use rackd_lab::{output, tool};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// What moves the example to the tests' network, and to the images that they can build.
pub const EDITS: [(&str, &str); 5] = [
    ("10.12.0.0/22", "198.19.0.0/24"),
    ("10.12.3.1-10.12.3.250", "198.19.0.100-198.19.0.199"),
    ("10.12.0.", "198.19.0."),
    ("registry.k8s.io", "registry.lab.example"),
    ("# etcd_tag   = \"3.6.5-0\"", "etcd_tag = \"3.5.16-0\""),
];

/// Applies the example for scripted machines, which boot the fake image `live`.
pub fn apply_in_ram(site: &Site) {
    let live = [("= \"kubernetes\"", "= \"live\"\nboot = \"always\"")];
    copy(site, "kubeadm", &[&EDITS[..], &live].concat());
}

/// The folder with the programs of Kubernetes.
pub fn programs() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let folder = target.join("kubernetes/bin");
    assert!(
        folder.join("kubeadm").exists(),
        "{} has no kubeadm: scripts/test installs conda-forge's package kubernetes",
        folder.display()
    );
    folder
}

/// Makes the four secrets as the example's site file says.
pub fn set_secrets(site: &Site) {
    let run = |program: PathBuf, line: &str| {
        let mut command = Command::new(program);
        output(
            command
                .args(line.split(' '))
                .current_dir(site.scratch.dir()),
        )
        .unwrap()
    };
    run(
        tool("openssl").unwrap(),
        "req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=kubernetes -keyout ca.key -out ca.crt",
    );
    let read = |name: &str| fs::read_to_string(site.scratch.dir().join(name)).unwrap();
    let kubeadm = |line: &str| run(programs().join("kubeadm"), line);
    for (name, value) in [
        ("k8s-ca-cert", read("ca.crt")),
        ("k8s-ca-key", read("ca.key")),
        ("k8s-token", kubeadm("token generate")),
        ("k8s-certificate-key", kubeadm("certs certificate-key")),
    ] {
        set_secret(site, name, &value);
    }
}

/// Runs kubectl beside the rack, with the file `admin.conf` of the site's folder.
/// That names the virtual address.
pub fn kubectl(site: &Site, line: &str) -> Outcome {
    let program = programs().join("kubectl");
    let mut command = site.rack.host.command(program).unwrap();
    command.current_dir(site.scratch.dir());
    command.args(["--kubeconfig=admin.conf", "--cache-dir=kubectl"]);
    Outcome::of(command.args(line.split(' ')))
}

/// What it prints, if it succeeds.
pub fn ask(site: &Site, line: &str) -> Option<String> {
    let outcome = kubectl(site, line);
    (outcome.code == 0).then_some(outcome.stdout)
}
