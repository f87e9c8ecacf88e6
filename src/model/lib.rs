//! The types that every role shares, and the rules over them. No I/O, but for
//! reading the clock and drawing random ids.

mod address;
mod allocation;
mod backup_key;
mod bmc;
mod bond;
mod boot_path;
mod cluster;
mod condition;
mod contents;
mod decision;
mod dhcp_option;
mod directory;
mod disk;
mod disk_id;
mod erasure;
mod fact;
mod fit;
mod grant;
mod handover;
mod hardware;
mod home;
mod host;
mod host_key;
mod id;
mod identity;
mod image;
mod inspection;
mod inventory;
mod layout;
mod life;
mod mac;
mod medium;
mod mirror;
mod name;
mod netbox;
mod nic_match;
mod node;
mod nodes;
mod old_ips;
mod outdated;
mod own_config;
mod own_disk;
mod pair;
mod part;
mod placeholder;
mod planes;
mod pool;
mod power;
mod problem;
mod profile;
mod protection;
mod rate;
mod refusal;
mod reservation;
mod shared;
mod site;
mod size;
mod spec;
mod step;
mod subnets;
mod system_disk;
mod time;
mod unverified;
mod vars;
mod version;
mod view;
mod vm;
mod webhook;

pub mod check;
pub mod keys;
pub mod limits;
pub mod membership;
pub mod plan;
pub mod sbat;
pub mod schema;
pub mod services;
#[cfg(feature = "simulation")]
pub mod simulation;

pub use address::{IpmiAddress, LibvirtUri, WebAddress};
pub use allocation::{AllocationRecord, NotYours, Unavailable};
pub use backup_key::BackupKey;
pub use bmc::{BMC_USER, BmcAddress, BmcUser, NoControl};
pub(crate) use bond::BondMode;
pub use bond::{Bond, BondOptions};
pub use boot_path::{BootPath, Dialect, base_url};
pub use cluster::{Cluster, ClusterStage, Member, Membership, Readiness, Var, Whom};
pub(crate) use cluster::{MemberSelector, Minimum};
pub use condition::Where;
pub use contents::{Assembly, Contents, EfiLoader, Support};
pub use decision::{Naming, Order, RackDecision};
pub(crate) use dhcp_option::{DhcpOptions, OptionCode};
pub use directory::{Directory, Listing};
pub use disk::{DiskChoiceError, DiskCount, DiskHints, Erase};
pub use disk_id::DiskId;
pub use erasure::{EraseMethod, Erasure};
pub use fact::{Explanation, Fact, FactKind, PowerChange};
pub use fit::{Fitting, Misfit, Target};
pub use grant::{ATTEMPTS, Covers, Grant, GrantError, Task};
pub use handover::Handover;
pub use hardware::{
    Bios, Bmc, DiskHealth, DiskState, MemoryModules, Oddity, OddityKind, PciDevices, PciKind,
    SwitchPort, oddities,
};
pub use host::{Capacity, Host, Hypervisor, IncusHost};
pub use host_key::HostKey;
pub use id::{Digest, Id, Secret};
pub use identity::{Exposure, Identity, Starter, TPM_FIX, Tpm};
pub use image::{Arch, Blob, DiskImage, Image, Loader, Payload, Platform};
pub use inspection::{RunningStep, StepOutcome, StepResult, Steps};
pub use inventory::{Cpu, Disk, Firmware, Inventory, Nic, System};
pub use layout::{
    DataVolume, DiskGuard, Encrypt, Filesystem, Kept, LaidOut, Layout, LayoutError, RecoveryKey,
    Share, Storage, Untypable, VolumeMark,
};
pub use mac::Mac;
pub use medium::NetworkBoot;
pub use mirror::Mirror;
pub use name::{Label, Name};
pub use netbox::{NetBox, NetBoxFilter};
pub use nic_match::PciAddress;
pub(crate) use nic_match::{Matched, NicMatch, NicSpeed};
pub(crate) use node::Suspended;
pub use node::{Boot, Deployment, Node, Origin, State};
pub use nodes::{Identified, Nodes};
pub use old_ips::{Barred, Vacated};
pub use outdated::{Outdated, Settings};
pub use own_config::OwnConfig;
pub use own_disk::DiskReason;
pub use pair::Split;
pub use part::{ApiParts, Part, PartName, SiteSettings, Spec};
pub use planes::{Allocator, BridgeName, ETHERNET_MTU, Plane, PlaneIp, PlaneView};
pub(crate) use pool::IpRange;
pub use pool::{Pool, PoolView};
pub use power::{
    Control, Driver, Fingerprint, IpmiOptions, PowerKeys, Privilege, SecretRef, Server,
};
pub use problem::{Cell, Place, Problem, Problems};
pub use profile::{BootMode, ConfigFile, ConfigKind, Evidence, ImageChoice, NetworkFile, Profile};
pub use rate::Rate;
pub(crate) use refusal::Disruption;
pub use refusal::Refusal;
pub use reservation::{Reservation, Reservations};
pub(crate) use sbat::Generations;
pub use sbat::ShimLevels;
pub use services::{RackEndpoint, Service};
pub use shared::Shared;
pub use site::{Declaration, DhcpMode, Role, Route, Site, Subnet, Unknown};
pub use size::{BinaryBytes, Size};
pub use spec::NodeSpec;
pub use step::{Step, When};
pub(crate) use subnets::Subnets;
pub use time::{Span, Time};
pub use version::version_of;
pub use view::{View, public_blobs};
pub(crate) use vm::VmKeys;
pub use vm::{Blueprint, Vm, VmFirmware};
pub use webhook::CaFile;
pub use webhook::{RESTORED_EVENT, STATE_EVENT, Webhook};

/// Serialises a type as the text of its `Display`, and reads it back through
/// `FromStr`, so that JSON passes the same checks as a command line.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Declares an enum that is written as one word. The first spelling of each
/// variant is the one printed; the others are accepted.
#[macro_export]
macro_rules! word_enum {
    ($(#[doc = $doc:literal])* $type:ident, $what:literal {
        $($(#[doc = $meaning:literal])* $variant:ident = $word:literal $(| $alias:literal)*,)+
    }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $($(#[doc = $meaning])* $variant,)+ }

        impl $type {
            // Not every enum's words are ever listed.
            #[allow(dead_code)]
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
        impl std::str::FromStr for $type {
            type Err = $crate::Problem;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::Problem::invalid(
                        text, $what, format!("use one of: {}", [$($word),+].join(", ")),
                    )),
                }
            }
        }
        $crate::serde_as_text!($type);
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let words: &[(&[&str], &str)] = &[$((&[$word $(, $alias)*], concat!($($meaning),*))),+];
                $crate::schema::words(generator, $what, concat!($($doc),*), words)
            }
        }
    };
}

/// Makes untrusted text fit for a terminal, a log or a script comment: at
/// most `max` characters, none of them a control or a direction override.
pub fn printable(text: &str, max: usize) -> String {
    let hidden =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown: String = text.chars().take(max).collect();
    shown.replace(hidden, " ").trim().to_owned()
}

/// Whether the text has only ASCII letters and digits, and the `others`.
pub fn is_made_of(text: &str, others: &str) -> bool {
    (text.chars()).all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
