//! What an EFI system partition holds.

use super::{readers::ENTRIES, window::Window};
use fatfs::{Dir, DirEntry, FileSystem, FsOptions};
use rackd_model::{Arch, Contents, EfiLoader, printable, sbat};
use std::io::{self, Read};

/// A signed GRUB has about 4 MiB. A larger file is a kernel under a loader's name.
const LOADER_BYTES: u64 = 16 << 20;
/// The programs that firmware or shim starts. Each name ends with its architecture.
const PROGRAMS: [&str; 4] = ["boot", "shim", "grub", "systemd-boot"];
const ENDINGS: [(Arch, &str); 2] = [(Arch::Amd64, "x64.efi"), (Arch::Arm64, "aa64.efi")];

#[derive(Default)]
pub(super) struct Esp {
    /// Some folder in `/EFI` holds a program, of whatever name.
    pub has_program: bool,
    pub loaders: Vec<(Arch, EfiLoader)>,
}

impl Esp {
    pub(super) fn read(window: Window) -> io::Result<Self> {
        let (fat, mut esp) = (FileSystem::new(window, FsOptions::new())?, Self::default());
        let top = entries(&fat.root_dir())?;
        let is_efi = |name: &str| name.eq_ignore_ascii_case("efi");
        let Some((_, efi)) = top.iter().find(|(name, it)| it.is_dir() && is_efi(name)) else {
            return Ok(esp);
        };
        for (vendor, folder) in entries(&efi.to_dir())?.iter().filter(|it| it.1.is_dir()) {
            for (name, file) in entries(&folder.to_dir())? {
                let lower = name.to_ascii_lowercase();
                // Windows keeps its loader a folder further down.
                esp.has_program |= file.is_dir() || lower.ends_with(".efi");
                let arch = ENDINGS.into_iter().find_map(|(arch, ending)| {
                    (PROGRAMS.contains(&lower.strip_suffix(ending)?)).then_some(arch)
                });
                let has_room = esp.loaders.len() < Contents::LISTED;
                let Some(arch) = arch.filter(|_| file.is_file() && has_room) else {
                    continue;
                };
                let mut program = Vec::new();
                if file.len() <= LOADER_BYTES {
                    file.to_file()
                        .take(LOADER_BYTES)
                        .read_to_end(&mut program)?;
                }
                let path = printable(&format!("EFI/{vendor}/{name}"), Contents::TEXT_CHARS);
                let sbat = sbat::of_loader(&program);
                esp.loaders.push((arch, EfiLoader { path, sbat }));
            }
        }
        Ok(esp)
    }
}

fn entries<'a>(folder: &Dir<'a, Window>) -> io::Result<Vec<(String, DirEntry<'a, Window>)>> {
    let named = folder.iter().take(ENTRIES);
    let mut all = (named.map(|entry| entry.map(|it| (it.file_name(), it))))
        .collect::<io::Result<Vec<_>>>()?;
    all.retain(|(name, _)| name != "." && name != "..");
    Ok(all)
}
