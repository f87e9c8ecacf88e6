//! How a node's power is switched: the `power` table as it is written, and the
//! complete settings that a rack needs.

use super::{
    CaFile, Digest, Firmware, Hypervisor, IncusHost, Name, Node, NodeSpec, Problem, Site,
    WebAddress,
    address::{IpmiAddress, LibvirtUri},
    keys, printable, serde_as_text, word_enum,
};
use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// IPMI has no room for a longer user name.
const IPMI_USER_BYTES: usize = 16;
/// Those that authenticate, sign and encrypt, and that BMCs commonly offer.
const CIPHER_SUITES: [u16; 4] = [3, 8, 12, 17];
/// Of any other user's or VM's name: libvirt uses the latter in file names.
const WORD_BYTES: usize = 200;

word_enum!(Driver, "a power driver" {
    Redfish = "redfish",
    Ipmi = "ipmi",
    Libvirt = "libvirt",
    Proxmox = "proxmox",
    Incus = "incus",
    Lxd = "lxd",
    Webhook = "webhook",
    /// A person presses the button.
    Manual = "manual",
});

impl Driver {
    /// Those that can make VMs.
    pub const HYPERVISORS: [Self; 4] = [Self::Libvirt, Self::Proxmox, Self::Incus, Self::Lxd];

    /// Incus is a fork of LXD, and has the same API.
    pub(crate) fn is_incus_or_lxd(self) -> bool {
        matches!(self, Self::Incus | Self::Lxd)
    }
}

word_enum!(Privilege, "an IPMI privilege level" {
    User = "user",
    Operator = "operator",
    Administrator = "administrator" | "admin",
});

/// Stands for a value from `rackctl secret set`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The secret's name, never its value.
    #[schemars(extend("x-file" = { "required": r#""NAME""# }))]
    pub secret: Name,
}

/// The SHA-256 of a certificate, spelled as OpenSSL and Proxmox show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{}", _0.0.map(|byte| format!("{byte:02X}")).join(":"))]
pub struct Fingerprint(pub Digest);

impl FromStr for Fingerprint {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.strip_prefix("sha256:").unwrap_or(&lower);
        let fix = "write the certificate's SHA-256 as 64 hex digits, with or without colons";
        (digits.replace([':', ' '], "").parse().map(Self))
            .map_err(|_| Problem::invalid(text, "a fingerprint", fix))
    }
}

serde_as_text!(Fingerprint);

/// How a node's power is switched. A node and its role may each leave keys to the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-file" = {
    "fix": r#"write it like power = { driver = "redfish", address = "https://10.12.8.11" }"#,
}))]
#[derive(Display)]
// As the site file writes it.
#[display("{}", keys::in_one_line(self))]
pub struct PowerKeys {
    pub driver: Option<Driver>,
    /// `HOST` or `HOST:PORT` for `ipmi`, a `qemu` URI for `libvirt`, and a URL for the
    /// others. It holds no password and no query. Without one, `redfish` and `ipmi` use
    /// the address that the machine reports.
    pub address: Option<String>,
    /// The BMC's user, for `redfish` and `ipmi`.
    pub user: Option<String>,
    /// The secret that holds that user's password.
    pub password: Option<SecretRef>,
    /// Has the agent make the BMC user `rackd`, with a password of the node's own. That
    /// user then replaces `user` and `password`, which may be left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub make_user: Option<bool>,
    /// The secret that holds the token, for `proxmox` and `webhook`.
    pub token: Option<SecretRef>,
    /// The only certificate to accept. Without one, the first that is seen is trusted.
    pub fingerprint: Option<Fingerprint>,
    /// What its hypervisor calls a VM, if not by the node's name.
    pub name: Option<String>,
    /// The kind of network boot that `ipmi` asks for. By default it is the inventory's, or UEFI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Firmware>,
    /// The only cipher suite that `ipmi` tries: 3, 8, 12 or 17. By default, 17 and then 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cipher_suite: Option<u16>,
    /// The level that `ipmi` logs in at. By default, `administrator`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privilege: Option<Privilege>,
    /// The secret that holds the client certificate and its key, for `incus` and `lxd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<SecretRef>,
    /// The VM's project, for `incus` and `lxd`. By default, `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// How `redfish` boots the node from the network: `pxe`, the default, or `media`
    /// for virtual media.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<super::NetworkBoot>,
}

/// How to talk to a BMC by IPMI, where the defaults will not do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IpmiOptions {
    pub firmware: Option<Firmware>,
    pub cipher_suite: Option<u16>,
    pub privilege: Option<Privilege>,
}

/// A server that speaks HTTP, and the certificate that it must show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub address: WebAddress,
    pub fingerprint: Option<Fingerprint>,
    pub ca: Option<CaFile>,
}

/// Complete and checked settings for one node's power.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    Redfish {
        server: Server,
        login: Option<(String, Name)>,
    },
    Ipmi {
        address: IpmiAddress,
        user: String,
        password: Name,
        options: IpmiOptions,
    },
    /// A VM that somebody else made.
    Guest {
        on: Hypervisor,
        name: Option<String>,
    },
    /// A VM that `node compose` makes.
    Composed(Hypervisor),
    Webhook {
        server: Server,
        token: Option<Name>,
    },
    Manual,
}

impl Control {
    pub fn driver(&self) -> Driver {
        match self {
            Self::Redfish { .. } => Driver::Redfish,
            Self::Ipmi { .. } => Driver::Ipmi,
            Self::Guest { on, .. } | Self::Composed(on) => match on {
                Hypervisor::Libvirt(_) => Driver::Libvirt,
                Hypervisor::Proxmox { .. } => Driver::Proxmox,
                Hypervisor::Incus(host) => host.driver,
            },
            Self::Webhook { .. } => Driver::Webhook,
            Self::Manual => Driver::Manual,
        }
    }

    pub fn secret(&self) -> Option<&Name> {
        match self {
            Self::Redfish { login, .. } => login.as_ref().map(|(_, password)| password),
            Self::Ipmi { password, .. } => Some(password),
            Self::Guest { on, .. } | Self::Composed(on) => on.secret(),
            Self::Webhook { token, .. } => token.as_ref(),
            Self::Manual => None,
        }
    }
}

impl PowerKeys {
    /// These keys, with the role's for those left out. A node with a driver
    /// other than its role's takes nothing from it.
    pub fn over(&self, role: &Self) -> Self {
        if self.driver.zip(role.driver).is_some_and(|(a, b)| a != b) {
            return self.clone();
        }
        let (own, role) = (self.clone(), role.clone());
        Self {
            driver: own.driver.or(role.driver),
            address: own.address.or(role.address),
            user: own.user.or(role.user),
            password: own.password.or(role.password),
            make_user: own.make_user.or(role.make_user),
            token: own.token.or(role.token),
            fingerprint: own.fingerprint.or(role.fingerprint),
            name: own.name.or(role.name),
            firmware: own.firmware.or(role.firmware),
            cipher_suite: own.cipher_suite.or(role.cipher_suite),
            privilege: own.privilege.or(role.privilege),
            certificate: own.certificate.or(role.certificate),
            project: own.project.or(role.project),
            boot: own.boot.or(role.boot),
        }
    }

    /// What is wrong with the keys that are set. Paths start at this table.
    pub fn faults(&self) -> Vec<Problem> {
        let Some(driver) = self.driver else {
            let fix = "add driver = \"redfish\", or ipmi, libvirt, proxmox, incus, lxd, webhook \
                       or manual";
            return vec![Problem::new(&["driver"], "driver is missing", fix)];
        };
        let takes: &[&str] = match driver {
            Driver::Redfish => &["address", "user", "password", "fingerprint", "boot"],
            Driver::Ipmi => &[
                "address",
                "user",
                "password",
                "firmware",
                "cipher_suite",
                "privilege",
            ],
            Driver::Libvirt => &["address", "name"],
            Driver::Proxmox => &["address", "token", "fingerprint", "name"],
            Driver::Incus | Driver::Lxd => {
                &["address", "certificate", "project", "fingerprint", "name"]
            }
            Driver::Webhook => &["address", "token", "fingerprint"],
            Driver::Manual => &[],
        };
        let set = keys::table(self);
        let idle = (set.keys()).filter(|key| *key != "driver" && !takes.contains(&key.as_str()));
        let idle = idle.filter(|key| *key != "make_user" || !self.is_for_bmc());
        let mut faults: Vec<_> = idle
            .map(|key| Problem::new(&[key], format!("{driver} takes no {key}"), "remove it"))
            .collect();
        if self.address.is_some() {
            faults.extend(match driver {
                Driver::Ipmi => self.address::<IpmiAddress>().err(),
                Driver::Libvirt => self.address::<LibvirtUri>().err(),
                Driver::Manual => None,
                _ => self.server().err(),
            });
        }
        if let Some(suite) = self.cipher_suite.filter(|it| !CIPHER_SUITES.contains(it)) {
            let message = format!("rackd does not use cipher suite {suite}");
            faults.push(Problem::new(
                &["cipher_suite"],
                message,
                "use 17, 3, 8 or 12",
            ));
        }
        let user_bytes = match driver {
            Driver::Ipmi => IPMI_USER_BYTES,
            _ => WORD_BYTES,
        };
        for (key, word, limit) in [
            ("user", &self.user, user_bytes),
            ("name", &self.name, WORD_BYTES),
            ("project", &self.project, WORD_BYTES),
        ] {
            if word.as_ref().is_some_and(|word| {
                !(1..=limit).contains(&word.len())
                    || printable(word, limit) != *word
                    || word.starts_with('-')
                    || (key == "user" && word.contains(':'))
            }) {
                let fix = format!("write 1 to {limit} bytes of text, with no hyphen at the start");
                let fix = fix + if key == "user" { " and no colon" } else { "" };
                faults.push(Problem::new(&[key], format!("this cannot be a {key}"), fix));
            }
        }
        faults
    }

    /// The complete settings. A problem's path starts at this table.
    pub fn control(&self) -> Result<Control, Vec<Problem>> {
        match (self.driver, self.faults()) {
            (Some(driver), faults) if faults.is_empty() => {
                self.complete(driver).map_err(|missing| vec![missing])
            }
            (_, faults) => Err(faults),
        }
    }

    fn complete(&self, driver: Driver) -> Result<Control, Problem> {
        let secret = |key, value: &Option<SecretRef>| {
            need(key, value, "{ secret = \"NAME\" }").map(|it| it.secret.clone())
        };
        let login = || {
            let user = need("user", &self.user, "\"admin\"")?.clone();
            Ok((user, secret("password", &self.password)?))
        };
        let guest = |on| Control::Guest {
            on,
            name: self.name.clone(),
        };
        Ok(match driver {
            Driver::Redfish => Control::Redfish {
                server: self.server()?,
                login: (self.user.is_some() || self.password.is_some())
                    .then(login)
                    .transpose()?,
            },
            Driver::Ipmi => {
                let (address, (user, password)) = (self.address()?, login()?);
                Control::Ipmi {
                    address,
                    user,
                    password,
                    options: IpmiOptions {
                        firmware: self.firmware,
                        cipher_suite: self.cipher_suite,
                        privilege: self.privilege,
                    },
                }
            }
            Driver::Libvirt => guest(Hypervisor::Libvirt(self.address()?)),
            Driver::Proxmox => guest(Hypervisor::Proxmox {
                server: self.server()?,
                token: secret("token", &self.token)?,
            }),
            Driver::Incus | Driver::Lxd => guest(Hypervisor::Incus(IncusHost {
                driver,
                server: self.server()?,
                certificate: secret("certificate", &self.certificate)?,
                project: self.project.clone().unwrap_or_else(|| "default".to_owned()),
                member: None,
            })),
            Driver::Webhook => Control::Webhook {
                server: self.server()?,
                token: self.token.as_ref().map(|it| it.secret.clone()),
            },
            Driver::Manual => Control::Manual,
        })
    }

    fn address<T: FromStr<Err = Problem>>(&self) -> Result<T, Problem> {
        let example = match self.driver {
            Some(Driver::Ipmi) => "\"10.12.8.11\"",
            Some(Driver::Libvirt) => "\"qemu+ssh://ops@10.12.0.2/system\"",
            Some(Driver::Proxmox) => "\"https://10.12.0.2:8006\"",
            Some(Driver::Incus | Driver::Lxd) => "\"https://10.12.0.2:8443\"",
            _ => "\"https://10.12.8.11\"",
        };
        let parsed = need("address", &self.address, example)?.parse();
        parsed.map_err(|it: Problem| Problem::new(&["address"], it.message, it.fix))
    }

    fn server(&self) -> Result<Server, Problem> {
        let address: WebAddress = self.address()?;
        if self.fingerprint.is_some() && !address.tls {
            let message = "an http:// address shows no certificate";
            let fix = "use https://, or remove the fingerprint";
            return Err(Problem::new(&["fingerprint"], message, fix));
        }
        if self.driver.is_some_and(Driver::is_incus_or_lxd) && !address.tls {
            let message = "an http:// address takes no client certificate";
            return Err(Problem::new(&["address"], message, "use https://"));
        }
        let path = address.path.trim_end_matches('/');
        let fix = match self.driver {
            Some(Driver::Redfish) if !path.is_empty() && !path.starts_with("/redfish/v1") => {
                "leave it out, or name one system, like /redfish/v1/Systems/1"
            }
            Some(Driver::Proxmox) if !matches!(path, "" | "/api2/json") => "leave it out",
            Some(Driver::Incus | Driver::Lxd) if !matches!(path, "" | "/1.0") => "leave it out",
            _ => {
                return Ok(Server {
                    address,
                    fingerprint: self.fingerprint,
                    ca: None,
                });
            }
        };
        Err(Problem::new(&["address"], "its path is not the API's", fix))
    }
}

pub(super) fn need<'a, T>(key: &str, value: &'a Option<T>, like: &str) -> Result<&'a T, Problem> {
    let (message, fix) = (format!("{key} is missing"), format!("add {key} = {like}"));
    value.as_ref().ok_or(Problem::new(&[key], message, fix))
}

impl Site {
    /// A node's `power` table, filled in from its role's.
    pub fn power_keys(&self, spec: &NodeSpec) -> Option<PowerKeys> {
        let role = self.role_of(spec).and_then(|role| role.power.as_ref());
        match (spec.power.as_deref(), role) {
            (Some(own), Some(role)) => Some(own.over(role)),
            // A node that is a VM on its own account has no use for its role's BMC.
            (None, _) if spec.vm.is_some() => None,
            (own, role) => own.or(role).cloned(),
        }
    }

    /// The rack that powers a node: its own, or else the only one that boots any.
    pub fn rack_of<'a>(&'a self, node: &'a Node) -> Option<&'a Name> {
        node.rack.as_ref().or_else(|| self.subnets.only_rack())
    }

    /// How a node is powered, if its settings alone say so. See [`super::View::control_of`].
    pub fn control(&self, spec: &NodeSpec) -> Option<Control> {
        match self.host_of(spec) {
            Some(host) => host.hypervisor().ok().map(Control::Composed),
            None => self.power_keys(spec)?.control().ok(),
        }
    }
}
