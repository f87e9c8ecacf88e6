//! Checks that an agent can run in its image. The wrong program would show
//! only on a node's console, minutes later.

use anyhow::{Context, Result, bail, ensure};
use rackd_model::Arch;
use std::{fs::File, io::Read, path::Path};

/// Linkers put the program headers in the first page.
const HEAD_BYTES: u64 = 4096;
/// The magic number, then "64 bits" and "little-endian".
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const MACHINE_AMD64: u16 = 62;
const MACHINE_ARM64: u16 = 183;
/// The program header that names a dynamic linker.
const PT_INTERP: u32 = 3;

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

pub fn check_agent(path: &Path, arch: Arch) -> Result<Linking> {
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
    fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
        bytes.get(at..)?.first_chunk().copied()
    }
    head.strip_prefix(MAGIC)?;
    let arch = match u16::from_le_bytes(field(head, 18)?) {
        MACHINE_AMD64 => Arch::Amd64,
        MACHINE_ARM64 => Arch::Arm64,
        _ => return None,
    };
    let table = head.get(usize::try_from(u64::from_le_bytes(field(head, 32)?)).ok()?..)?;
    let entry_bytes = usize::from(u16::from_le_bytes(field(head, 54)?));
    let entries = usize::from(u16::from_le_bytes(field(head, 56)?));
    for entry in 0..entries {
        if u32::from_le_bytes(field(table, entry * entry_bytes)?) == PT_INTERP {
            return Some((arch, Linking::Dynamic));
        }
    }
    (entries > 0).then_some((arch, Linking::Static))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PT_LOAD: u32 = 1;

    fn program(machine: u16, headers: &[u32]) -> Vec<u8> {
        let mut head = vec![0; 64];
        head[..6].copy_from_slice(MAGIC);
        head[18..20].copy_from_slice(&machine.to_le_bytes());
        (head[32], head[54], head[56]) = (64, 56, headers.len() as u8);
        for kind in headers {
            head.extend(kind.to_le_bytes());
            head.extend([0; 52]);
        }
        head
    }

    fn for_arm64(head: &[u8]) -> Result<Linking, String> {
        judge(head, Arch::Arm64, Some(Arch::Amd64)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_foreign_agent_must_be_static_and_of_that_architecture() {
        assert_eq!(
            for_arm64(&program(MACHINE_ARM64, &[PT_LOAD])),
            Ok(Linking::Static)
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
            let error = for_arm64(&head).unwrap_err();
            assert!(error.contains(cause), "{error}");
            assert!(error.contains("scripts/agent-arm64"), "{error}");
        }
    }

    #[test]
    fn a_file_cut_short_is_refused() {
        let head = program(MACHINE_ARM64, &[PT_LOAD]);
        for length in 0..68 {
            assert!(for_arm64(&head[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn a_program_of_this_host_is_accepted() {
        let host = std::env::consts::ARCH.parse().unwrap();
        check_agent(&std::env::current_exe().unwrap(), host).unwrap();
    }
}
