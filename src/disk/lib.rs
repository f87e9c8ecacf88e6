//! Disk images: from the formats that distributions publish to one packed form,
//! and from that form onto a disk. `docs/how-to/images.md` tells the whole way.
//!
//! Everything here blocks, and holds little in memory but the index and a draft's changes.

pub mod contents;
mod convert;
mod copy;
mod device;
mod draft;
mod erase;
mod fingerprint;
mod health;
mod held;
mod index;
pub mod lvm;
mod meter;
mod new_table;
mod pack;
mod partitions;
mod qcow2;
mod secure;
mod stamp;
mod stream;
mod table;
mod write;

pub use convert::{Input, convert};
pub use device::{Device, glance};
pub use draft::Draft;
pub use erase::{clear, erase};
pub use health::{CommandSet, health};
pub use index::Index;
pub use meter::Meter;
pub use new_table::{NewPartition, NewTable, PartitionType};
pub use partitions::{bootable, has_talos, partition_names, volumes_on};
pub use secure::{Erased, erase_securely};
pub use stamp::stamp_of;
pub use table::{Partition, Role, Scheme, Table};
pub use write::Fitted;

/// What counts as each end of a disk. The partition tables and boot code lie there.
pub const END_BYTES: u64 = 1 << 20;

/// Compared as slices, which is quick even in a build without optimisation.
fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    let mut pieces = bytes.chunks(ZEROS.len());
    pieces.all(|piece| piece == &ZEROS[..piece.len()])
}

/// The `N` bytes at `at`, which the caller knows to be there.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}
