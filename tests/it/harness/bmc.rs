//! A Redfish BMC on the admin network: sushy-tools, over HTTPS and with a
//! password, whose power switch can start and stop a real VM.

use super::{
    Machine, Outcome, Site, programs,
    stand_in::{StandIn, ok},
    wait_until,
};
use rackd_lab::Vm;
use serde_json::json;
use std::{
    net::TcpStream,
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
};

/// Of the user `admin`, and the value of the secret `bmc`.
pub const PASSWORD: &str = "correct-horse";
const ADDRESS: &str = "198.19.0.8";
const HASH: &str = "import bcrypt, sys; \
    print('admin:' + bcrypt.hashpw(sys.argv[1].encode(), bcrypt.gensalt(4)).decode())";

pub struct Bmc {
    machine: Arc<Mutex<Plugged>>,
    _listener: StandIn,
}

#[derive(Default)]
pub struct Plugged {
    pub vm: Option<Vm>,
    /// Each change: `Off`, or `On` and the boot device, as in `On Pxe`.
    pub changes: Vec<String>,
    /// The BMC's copy of the image in its virtual CD drive.
    pub medium: Option<String>,
    on: bool,
}

impl Bmc {
    /// The line for the node's table.
    pub const POWER: &str = r#"power = { driver = "redfish", address = "https://198.19.0.8", user = "admin", password = { secret = "bmc" } }"#;

    /// The same, for a node that boots from virtual media.
    pub fn media_power() -> String {
        Self::POWER.replacen("{ ", "{ boot = \"media\", ", 1)
    }

    /// In front of a VM that is built now, and stays off until the BMC is told.
    pub fn in_front_of(site: &Site, machine: Machine) -> Self {
        site.scratch.take_turn();
        let bmc = Self::alone(site);
        bmc.machine().vm = Some(machine.build().unwrap());
        bmc
    }

    /// With no VM behind it. It also sets the secret.
    pub fn alone(site: &Site) -> Self {
        let bin = programs().rackd.with_file_name("../sushy/bin");
        assert!(
            bin.join("sushy-emulator").is_file(),
            "sushy-tools is missing: scripts/test installs it, with the package python3-venv"
        );
        let host = site.scratch.host("bmc").unwrap();
        let address = format!("{ADDRESS}/24");
        site.admin.plug(&host, "bmc", None, Some(&address)).unwrap();
        let machine = Arc::new(Mutex::new(Plugged::default()));
        let plugged = machine.clone();
        let listener = StandIn::http(&host, move |asked| {
            let system = asked.json();
            let device = system["boot_device"].as_str().unwrap_or("Hdd");
            let mut plugged = plugged.lock().unwrap();
            plugged.medium = system["boot_image"]["Cd"][0].as_str().map(str::to_owned);
            plugged.switch(system["power_state"] == "On", device);
            ok(json!({}))
        });

        let made = rcgen::generate_simple_self_signed(["bmc".to_owned()]).unwrap();
        let users = Outcome::of(Command::new(bin.join("python")).args(["-c", HASH, PASSWORD]));
        let folder = site.scratch.dir().join("sushy");
        site.write("sushy/certificate", made.cert.pem());
        site.write("sushy/key", made.signing_key.serialize_pem());
        site.write("sushy/users", users.expect(0).stdout);
        let settings = site.write("sushy/settings", include_str!("files/sushy.py"));
        let mut command = host.command(bin.join("sushy-emulator")).unwrap();
        command.args(["--config", &settings]).current_dir(&folder);
        command
            .env("LISTENER", &listener.url)
            .env("TMPDIR", &folder);
        let process = host.spawn("sushy", &mut command).unwrap();
        wait_until("sushy-tools to listen", || {
            process.check().unwrap();
            host.enter(|| TcpStream::connect((ADDRESS, 443)).is_ok())
                .unwrap()
        });
        site.ctl().with_input("secret set bmc", PASSWORD).expect(0);
        Self {
            machine,
            _listener: listener,
        }
    }

    /// The BMC waits while this is held.
    pub fn machine(&self) -> MutexGuard<'_, Plugged> {
        self.machine.lock().unwrap()
    }
}

impl Plugged {
    fn switch(&mut self, on: bool, device: &str) {
        if std::mem::replace(&mut self.on, on) == on {
            return;
        }
        let (change, switch): (_, fn(&mut Vm) -> _) = match on {
            true => (format!("On {device}"), Vm::power_on),
            false => ("Off".to_owned(), Vm::power_off),
        };
        self.changes.push(change);
        let Some(vm) = &mut self.vm else {
            return;
        };
        // It stays first in the boot order until the power goes, even if it is ejected.
        let own = vm.machine.extra.clone();
        if let Some(path) = self.medium.as_ref().filter(|_| device == "Cd") {
            let drive = format!("if=none,id=cd,media=cdrom,readonly=on,file={path}");
            let devices = "-device virtio-scsi-pci -device scsi-cd,drive=cd,bootindex=0 -drive";
            let words = devices.split(' ').map(str::to_owned);
            vm.machine.extra.extend(words.chain([drive]));
        }
        switch(vm).unwrap();
        vm.machine.extra = own;
    }
}
