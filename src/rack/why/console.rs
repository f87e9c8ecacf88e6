//! Reads what a deployment's serial console showed. Where the rack could only infer a
//! cause from a silence, the node's own words take its place.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, Outlook},
};
use crate::{serial::NOTE, timeline::Told};
use rackd_model::{Time, printable};
use rackd_protocol::api::Stage;

/// Lines that are shown before and after the one that tells the cause.
const BEFORE: usize = 6;
const AFTER: usize = 4;
const LAST_LINES: usize = 8;
const LINE_CHARS: usize = 200;
/// An initrd that does not fit in memory, or is broken. The kernel goes on, and fails later.
const UNPACKING: &str = "Initramfs unpacking failed";
/// A kernel's first words.
const BANNER: &str = "Linux version ";
const NO_ROOM: &str = "Initramfs unpacking failed: write error";

const GRUB_NO_ROOM: [&str; 2] = ["error: out of memory", ":out of memory."];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Panic,
    Root,
    Memory,
}

/// Words after which a boot goes no further. Of several in one line, the first counts.
const FATAL: &[(&str, Trouble)] = &[
    ("not syncing: Out of memory", Trouble::Memory),
    (
        "not syncing: System is deadlocked on memory",
        Trouble::Memory,
    ),
    ("VFS: Unable to mount root fs", Trouble::Root),
    ("Kernel panic - not syncing", Trouble::Panic),
    // initramfs-tools, live-boot, dracut and systemd.
    ("does not exist.  Dropping to a shell", Trouble::Root),
    (
        "Unable to find a medium containing a live file system",
        Trouble::Root,
    ),
    ("Warning: Could not boot", Trouble::Root),
    ("Failed to mount /sysroot", Trouble::Root),
    ("Failed to mount sysroot.mount", Trouble::Root),
];

/// Words that a boot may survive, and that explain a silence if it does not.
const OMINOUS: &[(&str, Trouble)] = &[
    (NO_ROOM, Trouble::Memory),
    ("Out of memory: Kill", Trouble::Memory),
    // GRUB, with or without a place in its source.
    (GRUB_NO_ROOM[0], Trouble::Memory),
    (GRUB_NO_ROOM[1], Trouble::Memory),
    ("Gave up waiting for root", Trouble::Root),
    ("dracut-initqueue: timeout", Trouble::Root),
    ("dracut-initqueue timeout", Trouble::Root),
];

fn is_fatal(line: &str) -> bool {
    FATAL.iter().any(|(sign, _)| line.contains(sign))
}

pub(crate) fn is_alarming(line: &str) -> bool {
    (FATAL.iter().chain(OMINOUS)).any(|(sign, _)| line.contains(sign))
}

pub(super) fn judge(
    case: &Case<'_>,
    boots: &[Boot<'_>],
    boot: Option<&Boot<'_>>,
    found: Diagnosis,
) -> Diagnosis {
    let Some(boot) = boot.filter(|_| found.inferred && found.outlook != Outlook::Healthy) else {
        return found;
    };
    let looping = found.code == "boot_loop";
    let since = match looping {
        // The latest boot may not have come so far yet.
        true => boots.iter().rev().take(3).map(Boot::started).min(),
        // What came before a sign of life did not stop it.
        false => boot.of(Phase::Contact).next().map(|entry| entry.first),
    };
    // The boot may be one of an earlier deployment.
    let ordered = case.deployment().map(|it| it.started).unwrap_or_default();
    let since: Time = since.unwrap_or(boot.started()).max(ordered);
    let recent = case.console.iter().filter(|line| line.at >= since);
    let lines: Vec<&str> = recent.map(|line| line.text.as_str()).collect();
    // Some images try a kernel with no initrd, and start again with one if that fails.
    let restart = lines
        .iter()
        .rposition(|it| it.contains(BANNER))
        .filter(|_| !looping);
    let failed = |end: &usize| lines[..*end].iter().any(|it| is_fatal(it));
    let lines = &lines[restart.filter(failed).unwrap_or(0)..];
    let Some(mut told) = read(lines).filter(|_| looping || boot.phase >= Phase::Script) else {
        return with_last_lines(case, boot, lines, found);
    };
    if !looping {
        told.stage = found.stage;
    }
    if told.inferred {
        told.outlook = found.outlook;
    }
    told.evidence = found.evidence;
    match looping {
        true => told.and("the machine starts over each time"),
        false => told,
    }
}

fn read(lines: &[&str]) -> Option<Diagnosis> {
    let find = |signs: &[(&str, Trouble)]| {
        lines.iter().enumerate().find_map(|(place, line)| {
            let (_, trouble) = signs.iter().find(|(sign, _)| line.contains(sign))?;
            Some((place, *trouble))
        })
    };
    let fatal = find(FATAL);
    let (place, trouble) = fatal.or_else(|| find(OMINOUS))?;
    // GRUB goes on without an initrd that it has no room for.
    let lacks_room = |line: &str| {
        GRUB_NO_ROOM
            .iter()
            .chain([&NO_ROOM])
            .any(|it| line.contains(it))
    };
    let unpacking = lines[..place]
        .iter()
        .rposition(|it| it.contains(UNPACKING) || lacks_room(it));
    let (told, trouble) = match unpacking {
        Some(earlier) if lacks_room(lines[earlier]) => (earlier, Trouble::Memory),
        _ => (place, trouble),
    };
    let (code, what, advice) = match trouble {
        Trouble::Panic => (
            "kernel_panic",
            "The kernel panicked",
            "Check that the initrd suits the kernel, and the `cmdline` both.",
        ),
        Trouble::Root if unpacking.is_some() => (
            "root_not_found",
            "The kernel could not unpack its initrd, and so found no root file system",
            "Add the image again, with an initrd that is whole and that this kernel can unpack.",
        ),
        Trouble::Root => (
            "root_not_found",
            "It found no root file system",
            "Check `root=` in the `cmdline`, and that the initrd has the drivers for its disk or \
             its NIC.",
        ),
        Trouble::Memory => (
            "out_of_memory",
            "It ran out of memory",
            "Give the machine more memory, or use a smaller image. A system in RAM needs room \
             for all its files, packed and unpacked.",
        ),
    };
    let cause = format!("{what}, as its console shows: \"{}\"", words(lines[told]));
    let first = place.saturating_sub(BEFORE);
    let around = &lines[first..lines.len().min(place + AFTER + 1)];
    let earlier = unpacking.filter(|it| *it < first).map(|it| &lines[it]);
    Some(Diagnosis {
        inferred: fatal.is_none(),
        console: earlier
            .into_iter()
            .chain(around)
            .map(|it| shown(it))
            .collect(),
        ..Diagnosis::seen(Stage::Kernel, code, cause).advise(advice)
    })
}

fn shown(line: &str) -> String {
    printable(line, LINE_CHARS)
}

/// Without the kernel's time in front.
fn words(line: &str) -> String {
    let split = line.strip_prefix('[').and_then(|it| it.split_once(']'));
    let timed = split.filter(|(time, _)| time.trim().parse::<f64>().is_ok());
    shown(timed.map_or(line, |(_, words)| words))
}

/// The console names no cause. Its last lines may, or the reason why there are none.
fn with_last_lines(
    case: &Case<'_>,
    boot: &Boot<'_>,
    lines: &[&str],
    found: Diagnosis,
) -> Diagnosis {
    let Some(last) = case.console.last().map(|line| &line.text) else {
        return found;
    };
    let console = match lines {
        [] => Vec::from_iter(last.starts_with(NOTE).then(|| shown(last))),
        _ => Vec::from_iter(
            lines
                .iter()
                .rev()
                .take(LAST_LINES)
                .rev()
                .map(|it| shown(it)),
        ),
    };
    let cmdline = (case.deployment().zip(case.node))
        .map(|(deployment, node)| case.view.site.whole_cmdline(&deployment.profile, node));
    let is_mute = found.code == "kernel_silent"
        && matches!(boot.told(), Some(Told::Deploy { .. }))
        && cmdline.is_some_and(|it| !it.contains("console=ttyS") && !it.contains("console=ttyAMA"));
    let mut advice = found.advice.clone();
    if is_mute {
        advice += " Its kernel was not told to write to the serial port: add \
                   `console=ttyS0,115200` to the profile's `cmdline`, and the rack can read it.";
    }
    Diagnosis { console, ..found }.advise(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trouble_is_told_in_the_nodes_own_words() {
        let no_root = "[    1.9] Kernel panic - not syncing: VFS: Unable to mount root fs on \
                       unknown-block(0,0)";
        let no_init = "[ 2.5] Kernel panic - not syncing: No working init found.";
        let no_room = "[    1.2] Initramfs unpacking failed: write error";
        let alert = "ALERT!  UUID=12 does not exist.  Dropping to a shell!";
        let killed = "[ 40.1] Out of memory: Killed process 412 (cloud-init)";
        for (lines, code, words, inferred) in [
            (vec![no_init], "kernel_panic", "\"Kernel panic - not", false),
            (vec![no_root], "root_not_found", "unknown-block", false),
            (
                vec![no_room, no_init],
                "out_of_memory",
                "write error",
                false,
            ),
            (
                vec![
                    "error: ../../grub-core/kern/mm.c:552:out of memory.",
                    no_root,
                ],
                "out_of_memory",
                "mm.c",
                false,
            ),
            (vec![alert], "root_not_found", "UUID=12", false),
            (vec![killed], "out_of_memory", "(cloud-init)", true),
        ] {
            let found = read(&lines).unwrap();
            assert_eq!((found.code, found.inferred), (code, inferred));
            assert!(found.cause.contains(words), "{}", found.cause);
            assert_eq!(found.console, lines);
        }
        assert!(read(&["Command line: panic=5 root=/dev/sda", "login:"]).is_none());
        let long = [vec![no_room], vec!["other"; 50], vec![no_init; 50]].concat();
        let shown = read(&long).unwrap().console;
        assert_eq!((&*shown[0], shown.len()), (no_room, 1 + BEFORE + 1 + AFTER));
    }
}
