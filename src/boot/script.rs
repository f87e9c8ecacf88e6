//! Writes iPXE and GRUB scripts from the templates beside this file.

use super::{cmdline, template};
use minijinja::{Value, value::Serde};
use rackd_model::{Blob, BootPath, Dialect, Image, Label, Mac, Name, Payload, Platform};
use serde::Serialize;
use std::net::SocketAddrV4;

const GRUB_ENTRY: &str = include_str!("templates/entry.grub");
const IPXE: &str = include_str!("templates/script.ipxe");
const GRUB: &str = include_str!("templates/script.grub");

/// Sends GRUB on to the script for the NIC that it booted from, by HTTP if it can.
pub fn grub_entry(server: SocketAddrV4) -> String {
    // Older builds take no port.
    let server = match server.port() {
        80 => server.ip().to_string(),
        _ => server.to_string(),
    };
    GRUB_ENTRY.replace("@SERVER@", &server)
}

pub enum Action {
    Boot {
        kernel: BootPath,
        initrds: Vec<BootPath>,
        arguments: Vec<String>,
    },
    /// Leave the loader.
    LocalDisk,
    /// Start again from the firmware, which then gets no loader. GRUB's exit
    /// reports success, at which firmware stops in its menu.
    RestartToDisk,
    /// Pause, and ask for the script again.
    Retry,
    /// Pause, and ask another rack for the script. Only iPXE can.
    Elsewhere(SocketAddrV4),
    /// Pause, and start again from the firmware.
    Restart,
}

impl Action {
    /// Boots an image whose parts are where `locate` says.
    pub fn boot(
        image: &Image,
        locate: impl Fn(Name, Blob) -> BootPath,
        arguments: Vec<String>,
    ) -> Self {
        let Payload::Kernel { kernel, initrds } = &image.payload else {
            return Self::Restart;
        };
        let numbered = initrds.iter().enumerate();
        Self::Boot {
            kernel: locate(Name::fixed("kernel"), *kernel),
            initrds: numbered
                .filter_map(|(n, blob)| Some(locate(Image::initrd_name(n).parse().ok()?, *blob)))
                .collect(),
            arguments,
        }
    }
}

pub struct Script<'a> {
    pub mac: Mac,
    pub platform: Platform,
    pub dialect: Dialect,
    pub server: SocketAddrV4,
    pub rack: &'a Name,
    pub node: Option<&'a Label>,
    /// For the node's screen.
    pub message: &'a str,
    pub action: Action,
}

#[derive(Default, Serialize)]
struct Variables {
    banner: String,
    bios: bool,
    local_disk: bool,
    restart_to_disk: bool,
    /// A path holds the bus id of the NIC that iPXE has booted from.
    names_nic: bool,
    kernel: Option<String>,
    initrds: Vec<String>,
    arguments: Vec<String>,
    again: Option<String>,
}

impl Script<'_> {
    pub fn render(self) -> Result<String, minijinja::Error> {
        let (mac, platform, dialect) = (self.mac, self.platform, self.dialect);
        let script = BootPath::Script {
            mac,
            platform,
            dialect,
        };
        // The entry has set GRUB's root to the rack, by HTTP or by TFTP.
        let locate = |path: &BootPath| match dialect {
            Dialect::Ipxe => path.url(self.server),
            Dialect::Grub => format!("/{path}"),
        };
        let who = self.node.map_or(mac.to_string(), Label::to_string);
        let mut variables = Variables {
            banner: plain(&format!(
                "rackd: {who} on rack {}: {}",
                self.rack, self.message
            )),
            bios: platform == Platform::Bios,
            ..Variables::default()
        };
        match &self.action {
            Action::Boot {
                kernel,
                initrds,
                arguments,
            } => {
                variables.kernel = Some(locate(kernel));
                variables.names_nic = matches!(initrds[..], [BootPath::FirstStage { .. }, ..]);
                variables.initrds = initrds.iter().map(locate).collect();
                variables.arguments = match dialect {
                    Dialect::Grub => arguments.iter().map(|it| grub_word(it)).collect(),
                    Dialect::Ipxe if variables.bios => arguments.clone(),
                    // Kernels before 5.7 and iPXE before 2023 find no initrd without this.
                    Dialect::Ipxe => {
                        let urls = variables.initrds.iter();
                        let names = urls.filter_map(|url| url.rsplit('/').next());
                        let initrds = names.map(|name| format!("initrd={name}"));
                        initrds.chain(arguments.clone()).collect()
                    }
                };
            }
            Action::Retry => variables.again = Some(locate(&script)),
            Action::Elsewhere(rack) => variables.again = Some(script.url(*rack)),
            Action::LocalDisk => variables.local_disk = true,
            Action::RestartToDisk => variables.restart_to_disk = true,
            Action::Restart => {}
        }
        let source = match dialect {
            Dialect::Ipxe => IPXE,
            Dialect::Grub => GRUB,
        };
        template::environment().render_str(source, Value::from(Serde(variables)))
    }
}

/// Keeps only characters that mean nothing to either loader.
fn plain(text: &str) -> String {
    let safe = |c: &char| c.is_ascii_alphanumeric() || " .,:-_/()=%".contains(*c);
    text.chars().filter(safe).collect()
}

/// Gives back a kernel's arguments if this loader can pass them on unchanged.
pub fn passable(dialect: Dialect, arguments: Vec<String>) -> Result<Vec<String>, cmdline::Error> {
    let spoilt = |argument: &&String| unquoted(argument).contains(['"', '\'', '\\']);
    match arguments.iter().find(spoilt) {
        Some(argument) if dialect == Dialect::Grub => {
            Err(cmdline::Error::GrubQuoting(argument.clone()))
        }
        _ => Ok(arguments),
    }
}

/// An argument as the kernel reads it: without the quotes around it or its value.
fn unquoted(argument: &str) -> String {
    let bare = || {
        let (before, inside) = argument.strip_suffix('"')?.split_once('"')?;
        let whole = before.is_empty() || before.find('=') == Some(before.len() - 1);
        whole.then(|| format!("{before}{inside}"))
    };
    bare().unwrap_or_else(|| argument.to_owned())
}

/// GRUB puts double quotes around a word with a space by itself, and would
/// escape those that it is given.
fn grub_word(argument: &str) -> String {
    format!("'{}'", unquoted(argument).replace('\'', r"'\''"))
}
