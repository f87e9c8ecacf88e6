//! What each fuzz target does with its bytes, and what must hold afterwards.
//! Each returns whether the input was taken as sound, so that a test can tell
//! when seeds have gone stale. `tests/it/fuzz.rs` builds this folder too.

mod dhcp;
mod disks;
mod files;
mod services;
mod wire;

pub type Check = fn(&[u8]) -> bool;

macro_rules! targets {
    ($($module:ident::$name:ident),* $(,)?) => {
        $(pub use $module::$name;)*
        pub const ALL: &[(&str, Check)] = &[$((stringify!($name), $name)),*];
    };
}

targets!(
    dhcp::dhcp,
    disks::boot_menu,
    disks::disk_contents,
    disks::disk_image,
    disks::disk_index,
    disks::elf,
    disks::lvm,
    disks::partitions,
    disks::smbios,
    disks::uefi,
    files::backup,
    files::host_file,
    files::node_table,
    files::site_file,
    files::user_data,
    services::dns,
    services::sntp,
    wire::http_range,
    wire::lldp,
    wire::reports,
    wire::terminal,
    wire::tftp,
    wire::words,
);
