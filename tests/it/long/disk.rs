//! A machine that has an OS already: its disk's loader only says that it ran.

use super::Screen;
use crate::harness::{Machine, Site, images};
use rackd_lab::{Disk, output, tool};
use rackd_recipes::Recipe;
use std::{fs, process::Command};

pub const GREETING: &str = "rackd-test: the disk has booted";

const SECTOR: u32 = 512;
/// Where the one partition starts, in sectors.
const START: u32 = 2048;

/// Powers on a machine whose disk boots under BIOS, UEFI and Secure Boot.
pub fn start_with_os(site: &Site, mut machine: Machine) -> Screen {
    // Where Debian's installer puts them.
    put_loaders(site, "BOOT", "x64", "BOOTX64.EFI");
    put_loaders(site, "debian", "x64", "shimx64.efi");
    let menu = format!("echo '{GREETING}'\nsleep 3600\n");
    site.write("EFI/debian/grub.cfg", menu);
    let image = image(site, 16, "EFI");
    machine.disks.push(Disk {
        size_bytes: image.len() as u64,
        serial: "SYSTEM".to_owned(),
        wwn: None,
    });
    let mut vm = site.start_vm(machine);
    vm.power_off().unwrap();
    fs::write(vm.disk_path(0), image).unwrap();
    vm.power_on().unwrap();
    Screen::of(vm)
}

fn boot_sector(length: u32) -> Vec<u8> {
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
    sector.extend([START, length].map(u32::to_le_bytes).as_flattened());
    sector.resize(510, 0);
    sector.extend([0x55, 0xaa]);
    sector
}

/// Writes the signed shim and GRUB into `EFI/FOLDER`. `suffix` is `x64` or `aa64`.
pub fn put_loaders(site: &Site, folder: &str, suffix: &str, shim_name: &str) {
    let built = images::build(Recipe::Loaders);
    let path = |program: &str| &built.files[format!("{program}{suffix}.efi").as_str()];
    // The build for disks lies beside the one for networks.
    let grub = path("grub").with_file_name(format!("grub{suffix}.efi.signed"));
    for (name, source) in [
        (shim_name, path("shim")),
        (&format!("grub{suffix}.efi"), &grub),
    ] {
        site.write(&format!("EFI/{folder}/{name}"), fs::read(source).unwrap());
    }
}

/// A disk whose EFI system partition holds these files of the site's folder.
pub fn image(site: &Site, mib: u32, files: &str) -> Vec<u8> {
    let length = (mib << 20) / SECTOR;
    for (program, arguments) in [
        (
            "mformat",
            format!("-C -T {length} -h 2 -s 32 -i esp.img ::"),
        ),
        ("mcopy", format!("-s -i esp.img {files} ::")),
    ] {
        let mut command = Command::new(tool(program).unwrap());
        command.current_dir(site.scratch.dir());
        output(command.args(arguments.split(' '))).unwrap();
    }
    let mut disk = boot_sector(length);
    disk.resize((START * SECTOR) as usize, 0);
    disk.extend(fs::read(site.scratch.dir().join("esp.img")).unwrap());
    disk.resize(((START + length) * SECTOR) as usize, 0);
    disk
}
