//! Speaks on every console. `/dev/console` is only the last one that the kernel
//! was given, and an operator may be watching the screen or the serial line.

use rackd_model::{Inventory, printable};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

/// A few rows of a screen: room for any refusal, and no more for an unknown machine.
const LINE_CHARS: usize = 400;
/// Time for a serial line to send the last few lines.
const DRAIN: Duration = Duration::from_millis(300);

pub struct Console(Vec<Box<dyn Write>>);

impl Console {
    pub fn open() -> Self {
        let active = fs::read_to_string("/sys/class/tty/console/active").unwrap_or_default();
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_NOCTTY);
        let mut screens: Vec<Box<dyn Write>> = Vec::new();
        for name in active.split_whitespace() {
            if let Ok(file) = options.open(format!("/dev/{name}")) {
                screens.push(Box::new(file));
            }
        }
        if screens.is_empty() {
            screens.push(Box::new(std::io::stdout()));
        }
        Self(screens)
    }

    pub fn say(&mut self, text: &str) {
        super::backlog::keep(None, text);
        let line = format!("rack-agent: {}\n", printable(text, LINE_CHARS));
        for screen in &mut self.0 {
            // A serial port that is not fitted fails every write.
            let _ = screen.write_all(line.as_bytes());
        }
    }

    /// Lets what was said get out before the machine resets.
    pub fn drain(&self) {
        std::thread::sleep(DRAIN);
    }

    pub fn describe(&mut self, inventory: &Inventory) {
        let Inventory { cpu, firmware, .. } = inventory;
        let secure = inventory.secure_boot.then_some(" with Secure Boot");
        let (mib, secure) = (inventory.memory_bytes >> 20, secure.unwrap_or_default());
        self.say(&format!(
            "found {} ({} threads), {mib} MiB of memory, {firmware} firmware{secure}",
            cpu.model, cpu.threads
        ));
        for disk in &inventory.disks {
            let serial = disk.serial.as_deref().unwrap_or("unknown");
            let (path, gb) = (&disk.path, disk.size_bytes as f64 / 1e9);
            self.say(&format!("found disk {path}, {gb:.1} GB, serial {serial}"));
        }
        for nic in &inventory.nics {
            let link = if nic.link { "up" } else { "down" };
            self.say(&format!("found NIC {}, {}, link {link}", nic.name, nic.mac));
        }
    }
}
