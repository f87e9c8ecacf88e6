//! Disk images: from the published formats onto a disk, and into a running system.

mod again;
mod formats;
mod inside;
mod long;
pub mod machine;
mod sample;
mod writing;

#[test]
fn growing_a_partition_keeps_a_disks_fingerprint_and_a_new_table_does_not() {
    use rackd_lab::{output, tool};
    for label in ["gpt", "dos"] {
        let disk = tempfile::NamedTempFile::new().unwrap();
        disk.as_file().set_len(64 << 20).unwrap();
        let after = |script: &str, options: &str| {
            let line = format!("printf '{script}' | \"$0\" -q {options} \"$1\"");
            let mut shell = std::process::Command::new("sh");
            output(
                shell
                    .args(["-c", &line])
                    .arg(tool("sfdisk").unwrap())
                    .arg(disk.path()),
            )
            .unwrap();
            rackd_disk::glance(disk.as_file(), 64 << 20).1.unwrap()
        };
        let table = format!("label: {label}\\n,10M\\n");
        let first = after(&table, "");
        assert_eq!(after(",+\\n", "-N 1"), first, "{label}");
        assert_ne!(after(&table, ""), first, "{label}");
    }
}
