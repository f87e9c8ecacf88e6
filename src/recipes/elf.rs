//! Checks that an agent can run in its image. The wrong program would show
//! only on a node's console, minutes later.

use anyhow::{Context, Result, bail, ensure};
use object::{
    LittleEndian,
    elf::{self, FileHeader64},
    read::elf::{FileHeader, ProgramHeader},
};
use rackd_model::Arch;
use std::{fs::File, io::Read, path::Path};

/// Linkers put the program headers in the first page.
const HEAD_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linking {
    Static,
    Dynamic,
}

impl Linking {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Dynamic => "dynamic",
        }
    }
}

pub(crate) fn check_agent(path: &Path, arch: Arch) -> Result<Linking> {
    let mut head = Vec::new();
    File::open(path)
        .and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head))
        .with_context(|| {
            let path = path.display();
            format!("cannot read the agent {path}: give --agent the path of rack-agent")
        })?;
    judge(&head, arch, std::env::consts::ARCH.parse().ok())
        .with_context(|| format!("cannot use {} as the agent", path.display()))
}

fn judge(head: &[u8], wanted: Arch, host: Option<Arch>) -> Result<Linking> {
    let command = match wanted {
        Arch::Amd64 => "cargo build --release --bin rack-agent --target x86_64-unknown-linux-musl",
        Arch::Arm64 => "scripts/agent-arm64",
    };
    let fix = format!(
        "build a static one with `{command}` in rackd's source, and give its path to --agent"
    );
    let Some((arch, linking)) = parse(head) else {
        bail!("it is not a Linux program for amd64 or arm64: {fix}");
    };
    ensure!(arch == wanted, "it is for {arch}, not {wanted}: {fix}");
    ensure!(
        linking == Linking::Static || host == Some(arch),
        "it needs {arch} shared libraries, which this host cannot supply: {fix}"
    );
    Ok(linking)
}

pub fn parse(head: &[u8]) -> Option<(Arch, Linking)> {
    let header = FileHeader64::<LittleEndian>::parse(head).ok()?;
    let endian = header.endian().ok()?;
    let arch = match header.e_machine(endian) {
        elf::EM_X86_64 => Arch::Amd64,
        elf::EM_AARCH64 => Arch::Arm64,
        _ => return None,
    };
    let segments = header.program_headers(endian, head).ok()?;
    match segments
        .iter()
        .any(|it| it.p_type(endian) == elf::PT_INTERP)
    {
        true => Some((arch, Linking::Dynamic)),
        false => (!segments.is_empty()).then_some((arch, Linking::Static)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE_AMD64: u16 = 62;
    const MACHINE_ARM64: u16 = 183;
    const PT_LOAD: u32 = 1;
    const PT_INTERP: u32 = 3;

    fn program(machine: u16, headers: &[u32]) -> Vec<u8> {
        let mut head = vec![0; 64];
        head[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        head[18..20].copy_from_slice(&machine.to_le_bytes());
        (head[32], head[54], head[56]) = (64, 56, headers.len() as u8);
        for kind in headers {
            head.extend(kind.to_le_bytes());
            head.extend([0; 52]);
        }
        head
    }

    fn for_arm64(head: &[u8]) -> Result<Linking> {
        judge(head, Arch::Arm64, Some(Arch::Amd64))
    }

    #[test]
    fn a_foreign_agent_must_be_static_and_of_that_architecture() {
        assert_eq!(
            for_arm64(&program(MACHINE_ARM64, &[PT_LOAD])).unwrap(),
            Linking::Static
        );
        for (head, cause) in [
            (
                program(MACHINE_ARM64, &[PT_LOAD, PT_INTERP]),
                "shared libraries",
            ),
            (program(MACHINE_AMD64, &[PT_LOAD]), "for amd64, not arm64"),
            (program(MACHINE_ARM64, &[]), "not a Linux program"),
            (b"#!/bin/sh\n".to_vec(), "not a Linux program"),
        ] {
            let error = for_arm64(&head).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(error.contains("scripts/agent-arm64"), "{error}");
        }
    }

    #[test]
    fn a_file_cut_short_is_refused() {
        let head = program(MACHINE_ARM64, &[PT_LOAD]);
        for length in 0..head.len() {
            assert!(for_arm64(&head[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn a_program_of_this_host_is_accepted() {
        let host = std::env::consts::ARCH.parse().unwrap();
        check_agent(&std::env::current_exe().unwrap(), host).unwrap();
    }
}
