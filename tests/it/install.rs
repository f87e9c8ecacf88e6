//! Disk images: from the published formats onto a disk, and into a running system.

mod formats;
mod long;
mod sample;
mod writing;
