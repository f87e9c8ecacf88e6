//! A machine that has an OS already: its disk's loader only says that it ran.

use super::Screen;
use crate::harness::{Machine, Site, images};
use rackd::{
    lab::{Disk, output, tool},
    recipes::Recipe,
};
use std::{fs, os::unix::fs::FileExt, process::Command};

pub const GREETING: &str = "rackd-test: the disk has booted";

const SECTOR: u32 = 512;
/// The one partition, in sectors.
const START: u32 = 2048;
const LENGTH: u32 = 32768;

/// Powers on a machine whose disk boots under BIOS, UEFI and Secure Boot.
pub fn start_with_os(site: &Site, mut machine: Machine) -> Screen {
    machine.disks.push(Disk {
        size_bytes: ((START + LENGTH) * SECTOR).into(),
        serial: "SYSTEM".to_owned(),
        wwn: None,
    });
    fill_partition(site);
    let mut vm = site.start_vm(machine);
    vm.power_off().unwrap();
    let disk = fs::File::options().write(true).open(vm.disk_path(0));
    let partition = fs::read(site.scratch.dir().join("esp.img")).unwrap();
    let disk = disk.unwrap();
    disk.write_all_at(&boot_sector(), 0).unwrap();
    disk.write_all_at(&partition, (START * SECTOR).into())
        .unwrap();
    vm.power_on().unwrap();
    Screen::of(vm)
}

fn boot_sector() -> Vec<u8> {
    let text = format!("\r\n{GREETING}\r\n");
    let code: [&[u8]; 7] = [
        &[0x31, 0xc0, 0x8e, 0xd8],    // xor ax, ax; mov ds, ax
        &[0xbe, 0x12, 0x7c],          // mov si, the text
        &[0xba, 0xf8, 0x03],          // mov dx, the serial port
        &[0xb9, text.len() as u8, 0], // mov cx, its length
        &[0xfc, 0xf3, 0x6e],          // cld; rep outsb
        &[0xfa, 0xf4],                // cli; hlt
        text.as_bytes(),
    ];
    let mut sector = code.concat();
    sector.resize(446, 0);
    // Active, and an EFI system partition.
    sector.extend([0x80, 0, 0, 0, 0xef, 0, 0, 0]);
    sector.extend([START, LENGTH].map(u32::to_le_bytes).as_flattened());
    sector.resize(510, 0);
    sector.extend([0x55, 0xaa]);
    sector
}

/// Writes `esp.img`, with shim and GRUB where Debian's installer puts them.
fn fill_partition(site: &Site) {
    let built = images::build(Recipe::Loaders);
    let path = |name: &str| {
        let mut files = built.files.iter();
        files.find(|(it, _)| it.as_str() == name).unwrap().1
    };
    let shim = fs::read(path("shimx64.efi")).unwrap();
    // The build for disks lies beside the one for networks.
    let grub = fs::read(path("grubx64.efi").with_file_name("grubx64.efi.signed")).unwrap();
    site.write("EFI/BOOT/BOOTX64.EFI", &shim);
    site.write("EFI/BOOT/grubx64.efi", &grub);
    site.write("EFI/debian/shimx64.efi", &shim);
    site.write("EFI/debian/grubx64.efi", &grub);
    let menu = format!("echo '{GREETING}'\nsleep 3600\n");
    site.write("EFI/debian/grub.cfg", menu);
    for (program, arguments) in [
        (
            "mformat",
            format!("-C -T {LENGTH} -h 2 -s 32 -i esp.img ::"),
        ),
        ("mcopy", "-s -i esp.img EFI ::".to_owned()),
    ] {
        let mut command = Command::new(tool(program).unwrap());
        command.current_dir(site.scratch.dir());
        output(command.args(arguments.split(' '))).unwrap();
    }
}
