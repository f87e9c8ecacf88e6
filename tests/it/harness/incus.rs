//! A real Incus or LXD, in a guest on the admin network whose processor can run VMs.

use super::{Firmware, Outcome, Site, VM_TIMEOUT, mac, source_tree, wait_within};
use rackd_lab::{Vm, output};
use serde_json::Value;
use std::{fs, process::Command};

/// As docs/how-to/power.md has it.
const MAKE_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:secp384r1 \
    -sha384 -nodes -days 3650 -subj /CN=rackd -keyout client.key -out client.crt";

pub struct Incus<'a> {
    site: &'a Site,
    vm: Vm,
    /// The client certificate that it trusts, and its key.
    pub secret: String,
}

impl<'a> Incus<'a> {
    pub const URL: &'static str = "https://198.19.0.9:8443";

    /// `product` is `incus` or `lxd`. It has 1 CPU and 2 GiB.
    pub fn start(site: &'a Site, product: &str) -> Self {
        let folder = site.scratch.dir();
        let mut openssl = Command::new("openssl");
        openssl.args(MAKE_CERTIFICATE.split_whitespace());
        output(openssl.current_dir(folder)).unwrap();
        output(Command::new(source_tree().join("tests/guests/incus.sh")).arg(folder)).unwrap();

        let mut machine = site.machine(Firmware::Bios, mac(0x900));
        let path = |file: &str| folder.join(file).display().to_string();
        let disk = format!("if=virtio,format=raw,cache=unsafe,file={}", path("disk"));
        machine.memory_mib = 2048;
        for (flag, value) in [
            ("-cpu", "max".to_owned()),
            ("-kernel", path("kernel")),
            ("-initrd", path("initrd")),
            ("-append", format!("console=ttyS0 quiet product={product}")),
            ("-drive", disk),
        ] {
            machine.extra.extend([flag.to_owned(), value]);
        }
        let vm = site.start_vm(machine);
        wait_within(VM_TIMEOUT, product, || {
            vm.check().unwrap();
            let console = vm.console();
            assert!(!console.contains("Kernel panic"), "{console}");
            console.contains(" is ready").then_some(())
        });
        let read = |file| fs::read_to_string(path(file)).unwrap();
        let secret = read("client.crt") + &read("client.key");
        Self { site, vm, secret }
    }

    /// A request under `/1.0`, which must succeed. An operation is waited for.
    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: Value) -> Value {
        self.vm.check().unwrap();
        let mut curl = self.site.rack.host.command("curl").unwrap();
        curl.args("-sS --insecure --max-time 120 --cert client.crt --key client.key".split(' '));
        curl.args(["-X", method, &format!("{}/1.0{path}", Self::URL)]);
        if !body.is_null() {
            curl.args(["--data", &body.to_string()]);
        }
        let answer = Outcome::of(curl.current_dir(self.site.scratch.dir())).expect(0);
        let mut reply: Value = answer.json();
        assert_ne!(reply["type"], "error", "{reply}");
        if reply["type"] == "async" {
            let id = reply["metadata"]["id"].as_str().unwrap();
            let ended = self.get(&format!("/operations/{id}/wait"));
            assert_eq!(ended["status"], "Success", "{ended}");
        }
        reply["metadata"].take()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ask("GET", path, Value::Null)
    }
}
