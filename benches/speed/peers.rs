//! The servers that take turns in the rack's namespace. Each peer is set up for
//! speed on one core, and logs no request.

use crate::{
    cores::{self, Core},
    harness::{ADMIN_IP, wait_until},
    rig::{CIDR, POOL, Rig},
};
use rackd_lab::{Process, Signal};
use std::{fmt, fs, time::Duration};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Rackd,
    Kea,
    Nginx,
    Dnsmasq,
    TftpdHpa,
}

/// A peer is stopped when this is dropped. rackd runs until a peer's turn.
pub struct Running {
    pub pid: u32,
    peer: Option<Process>,
}

impl Server {
    /// Returns once it listens. Kea starts with no leases.
    pub fn start(self, rig: &Rig) -> Running {
        let folder = rig.site.scratch.dir().display().to_string();
        let root = rig.root().display().to_string();
        let configure = |name: &str, template: &str| {
            let [first, last] = POOL;
            let text = (template.replace("@FOLDER@", &folder))
                .replace("@CIDR@", CIDR)
                .replace("@POOL@", &format!("{first}-{last}"));
            rig.site.write(name, text)
        };
        let (program, arguments, socket) = match self {
            Self::Rackd => {
                let pid = rig.resume();
                return Running { pid, peer: None };
            }
            Self::Kea => {
                let leases = format!("{folder}/kea-leases.csv");
                if fs::exists(&leases).unwrap() {
                    fs::remove_file(leases).unwrap();
                }
                let config = configure("kea.json", include_str!("peers/kea.json"));
                ("kea-dhcp4", format!("-c {config}"), ("udp", 67))
            }
            Self::Nginx => {
                let config = configure("nginx.conf", include_str!("peers/nginx.conf"));
                ("nginx", format!("-c {config}"), ("tcp", 80))
            }
            Self::Dnsmasq => {
                let arguments = format!(
                    "--keep-in-foreground --conf-file=/dev/null --pid-file --user=root --port=0 \
                     --log-facility=- --enable-tftp --tftp-root={root} --tftp-max=2048 --quiet-tftp"
                );
                ("dnsmasq", arguments, ("udp", 69))
            }
            Self::TftpdHpa => {
                let arguments = format!("--foreground -4 --address {ADMIN_IP} --secure {root}");
                ("in.tftpd", arguments, ("udp", 69))
            }
        };
        rig.halt();
        let host = &rig.site.rack.host;
        let mut command = host.command(program).unwrap();
        command.args(arguments.split_whitespace());
        for name in ["KEA_PIDFILE_DIR", "KEA_LOCKFILE_DIR", "KEA_DHCP_DATA_DIR"] {
            command.env(name, &folder);
        }
        let peer = cores::on(Core::Server, || host.spawn(program, &mut command).unwrap());
        wait_until(&format!("{self} to listen"), || {
            peer.check().unwrap();
            let (protocol, port) = socket;
            let only = format!("sport = :{port}");
            let listening = host.run("ss", &["-Hln", &format!("--{protocol}"), &only]);
            !listening.unwrap().is_empty()
        });
        Running {
            pid: peer.pid(),
            peer: Some(peer),
        }
    }
}

impl Running {
    /// What `work` gives, and the processor time that the server took meanwhile.
    pub fn cost_of<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let before = cores::cpu_time(self.pid);
        let result = work();
        (result, cores::cpu_time(self.pid).saturating_sub(before))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(peer) = self.peer.take().filter(|_| !std::thread::panicking()) {
            peer.check().unwrap();
            peer.end(Signal::SIGTERM).unwrap();
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rackd => "rackd",
            Self::Kea => "Kea",
            Self::Nginx => "nginx",
            Self::Dnsmasq => "dnsmasq",
            Self::TftpdHpa => "tftpd-hpa",
        })
    }
}
