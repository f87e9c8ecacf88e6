//! A sandbox that lasts as long as one test.

use super::{VM_TIMEOUT, source_tree, wait_within};
use rackd_lab::{Machine, Sandbox, Vm, tail};
use rackd_model::Digest;
use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Once, OnceLock},
    thread,
};

/// Of each log, when a test fails.
const SHOWN_LINES: usize = 60;

pub struct Scratch {
    sandbox: Sandbox,
    turn: OnceLock<File>,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            sandbox: Sandbox::create(&Self::fresh_path()).unwrap(),
            turn: OnceLock::new(),
        }
    }

    /// A path for a sandbox. If this run is killed, the next removes what is there.
    pub fn fresh_path() -> PathBuf {
        static SWEEP: Once = Once::new();
        let tree = Digest::of(source_tree().as_os_str().as_encoded_bytes());
        let prefix = format!("rackd-test-{tree:.6}-");
        SWEEP.call_once(|| sweep(&prefix));
        let (pid, salt) = (std::process::id(), rand::random::<u32>());
        parent().join(format!("{prefix}{pid}-{salt:08x}"))
    }

    /// Writes a file in the sandbox's folder, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Powers on a VM, once it is this test's turn.
    pub fn start_vm(&self, machine: Machine) -> Vm {
        self.take_turn();
        machine.start().unwrap()
    }

    /// An emulated machine fills a core, so only as many tests as there are
    /// cores run VMs at once, whichever processes they are in.
    pub fn take_turn(&self) {
        let cores = thread::available_parallelism().unwrap().get();
        let free = |slot| {
            let file = File::create(format!("/run/rackd-test-vm{slot}.lock")).unwrap();
            file.try_lock().is_ok().then_some(file)
        };
        self.turn.get_or_init(|| {
            wait_within(VM_TIMEOUT * 6, "a core for a VM", || {
                (0..cores).find_map(free)
            })
        });
    }

    /// Prints the end of every log in a sandbox, if this test is failing.
    pub fn explain_failure(dir: &Path) {
        if !thread::panicking() {
            return;
        }
        for log in fs::read_dir(dir.join("logs"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let text = tail(&log.path(), SHOWN_LINES);
            if !text.is_empty() {
                eprintln!("──── {} ────\n{text}", log.file_name().display());
            }
        }
    }
}

/// Not `TMPDIR`, which may be too long a path for sockets.
fn parent() -> PathBuf {
    std::env::var_os("RACKD_SCRATCH").map_or("/tmp".into(), PathBuf::from)
}

/// Removes the sandboxes of this source tree's test runs that have ended.
fn sweep(prefix: &str) {
    for entry in fs::read_dir(parent()).unwrap().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some((pid, _)) = name.strip_prefix(prefix).and_then(|n| n.split_once('-'))
            && !Path::new("/proc").join(pid).exists()
        {
            // Another run may be sweeping it too.
            let _ = Sandbox::remove_at(&entry.path());
        }
    }
}

impl Deref for Scratch {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        Self::explain_failure(self.dir());
        let removed = self.sandbox.remove();
        if !thread::panicking() {
            removed.unwrap();
        }
    }
}
