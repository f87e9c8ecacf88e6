//! What the stories stand on: a [`Site`] in namespaces, [`Client`]s that act
//! like booting machines, and real VMs. Whatever goes wrong here panics, and a
//! test that fails prints the end of every log and console.
//!
//! ```ignore
//! let site = Site::split().ready();
//! let client = site.client(mac(1));
//! client.boot(Pxe::Uefi);
//! client.enlist();
//! site.wait_for_state(mac(1), State::New);
//! site.ctl().ok("enlist accept --all");
//! ```

pub mod agent;
pub mod bmc;
pub mod browser;
mod client;
pub mod clock;
pub mod dhcp;
pub mod http;
pub mod images;
mod incus;
mod lab;
pub mod libvirt;
pub mod netbox;
mod rackctl;
mod scratch;
mod site;
pub mod stand_in;
pub mod tftp;
mod tofu;

pub use bmc::Bmc;
pub use client::{Booted, Client, Pxe, inventory};
pub use incus::Incus;
pub use lab::Lab;
pub use libvirt::Libvirt;
pub use netbox::NetBox;
pub use rackctl::{Outcome, Rackctl};
pub use rackd_lab::{ADMIN_IP, Firmware, Machine, REGION_IP, REGION_PORT};
pub use scratch::Scratch;
pub use site::{PROXY_SUBNET, SUBNET, Site};
pub use tofu::Tofu;

use rackd_lab::Programs;
use rackd_model::Mac;
use std::{path::Path, time::Duration};

/// For what takes a moment on an idle machine. Only a failing test waits it out.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// For one boot of an emulated machine, on a host that is busy with others.
pub const VM_TIMEOUT: Duration = Duration::from_secs(600);

/// `52:54:00:00:00:01` and so on.
pub fn mac(number: u16) -> Mac {
    let [high, low] = number.to_be_bytes();
    Mac([0x52, 0x54, 0, 0, high, low])
}

/// The binaries in the folder `RACKD_PROGRAMS`, or else those that Cargo built
/// along with this one, which lies in `deps`.
pub fn programs() -> Programs {
    if let Some(folder) = std::env::var_os("RACKD_PROGRAMS") {
        return Programs::in_folder(&std::path::absolute(folder).unwrap());
    }
    let this = std::env::current_exe().unwrap();
    Programs::in_folder(this.ancestors().nth(2).unwrap())
}

/// The root of the source tree.
pub fn source_tree() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Waits until `probe` gives a value. `what` follows "waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(TIMEOUT, what, probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    rackd_lab::wait_for(what, limit, || Ok(probe())).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A loop device, which is detached when dropped.
pub struct Loop(pub String);

impl Drop for Loop {
    fn drop(&mut self) {
        rackd_lab::output(std::process::Command::new("losetup").args(["--detach", &self.0])).ok();
    }
}
