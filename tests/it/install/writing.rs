//! Writing and erasing, on loop devices that are full of old data.

use super::sample::{Bench, DIRT, GPT, IMAGE_BYTES, MBR, MIB, Packed, is_all};
use crate::harness::{Loop, assert_contains, wait_until};
use rackd_disk as disk;
use rackd_disk::{Device, Meter};
use rackd_model::Erase;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

/// Not a whole number of MiB.
const DISK_BYTES: usize = 20 * MIB + 3 * 4096;
/// A GPT's header and its usual 128 entries.
const GPT_BYTES: usize = 33 * 512;

fn packed(table: &str) -> (Bench, Vec<u8>, Packed) {
    let bench = Bench::new();
    let raw = bench.raw(table);
    let packed = bench.convert("raw", true).unwrap();
    (bench, raw, packed)
}

fn is_blank(disk: &[u8]) -> bool {
    is_all(&disk[..MIB], 0) && is_all(&disk[disk.len() - MIB..], 0)
}

/// sfdisk tells of a misplaced backup or a wrong MBR before it gives its verdict.
#[track_caller]
fn assert_sound(bench: &Bench, device: &str) {
    let said = bench.sh(&format!("LC_ALL=C sfdisk --verify {device}"));
    assert!(
        said.starts_with(&format!("{device}:\nNo errors detected")),
        "{said}"
    );
}

#[test]
fn a_dirty_disk_gets_the_image_its_holes_and_a_gpt_that_spans_it() {
    let (bench, raw, packed) = packed(GPT);
    for size in [DISK_BYTES, IMAGE_BYTES, IMAGE_BYTES + 512] {
        let device = bench.disk(size, 512);
        packed.install(&device).unwrap();
        let (disk, backup) = (bench.read("disk"), IMAGE_BYTES - GPT_BYTES);
        assert!(disk[..446] == raw[..446] && disk[1024..backup] == raw[1024..backup]);
        assert_sound(&bench, &device.0);
        let last = format!("last-lba: {}\n", (size - GPT_BYTES) / 512 - 1);
        assert_contains(&bench.sh("sfdisk --dump disk"), &last);
        if size == DISK_BYTES {
            assert!(is_all(&disk[backup..IMAGE_BYTES], 0));
            assert!(is_all(&disk[IMAGE_BYTES..size - MIB], DIRT));
        }
    }
}

#[test]
fn an_mbr_image_is_copied_exactly_with_edits_that_reach_the_disks_ends() {
    let (bench, mut raw, packed) = packed(MBR);
    let (disk, meter) = (bench.disk(IMAGE_BYTES, 512), Meter::default());
    let device = Device::open(&disk.0, &meter).unwrap();
    let mut draft = packed.draft();
    for at in [50_000, MIB - 1, 3 * MIB + 6000, 7 * MIB, IMAGE_BYTES - 2] {
        draft.change(at as u64, &[7, 7]).unwrap();
        raw[at..][..2].fill(7);
    }
    let fitted = draft.fit(&device).unwrap();
    assert!(is_all(&bench.read("disk"), DIRT));
    fitted.write(Cursor::new(&packed.data)).unwrap();
    assert!(bench.read("disk") == raw);
}

#[test]
fn a_disk_that_does_not_suit_or_is_in_use_is_not_touched() {
    let (bench, _, packed) = packed(GPT);
    let meter = Meter::default();
    for (size, sector, busy, words) in [
        (DISK_BYTES, 4096, false, "sectors of 4096 bytes"),
        (IMAGE_BYTES - 512, 512, false, "the image needs"),
        (DISK_BYTES, 512, true, "busy"),
    ] {
        let disk = bench.disk(size, sector);
        let _holder = busy.then(|| Device::open(&disk.0, &meter).unwrap());
        assert_contains(&format!("{:#}", packed.install(&disk).unwrap_err()), words);
        assert!(is_all(&bench.read("disk"), DIRT));
    }
}

#[test]
fn an_image_for_large_sectors_goes_on_such_a_disk() {
    let bench = Bench::new();
    let source = bench.disk(IMAGE_BYTES, 4096);
    let path = &source.0;
    bench.sh(&format!(
        "printf '{GPT}' | sfdisk -q --no-tell-kernel {path}; cp {path} raw"
    ));
    drop(source);
    bench.sh("rm disk");
    let disk = bench.disk(DISK_BYTES, 4096);
    bench.convert("raw", true).unwrap().install(&disk).unwrap();
    assert_sound(&bench, &disk.0);
}

/// Calls `hook` with what each read at or past `from` has brought.
struct Tampered<'a, F>(Cursor<&'a [u8]>, u64, F);

impl<F: FnMut(&mut [u8])> Read for Tampered<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let reached = self.0.position() >= self.1;
        let length = self.0.read(buffer)?;
        if reached {
            (self.2)(&mut buffer[..length]);
        }
        Ok(length)
    }
}

impl<F> Seek for Tampered<'_, F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Installs, with `hook` on the chunks from 4 MiB on.
fn install_with(
    (bench, packed): (&Bench, &Packed),
    meter: &Meter,
    hook: impl FnMut(&mut [u8]),
) -> anyhow::Result<()> {
    let early = packed.index.chunks.iter().filter(|it| it.offset < 4 << 20);
    let from = early.map(|it| u64::from(it.frame_length)).sum();
    let disk = bench.disk(DISK_BYTES, 512);
    let device = Device::open(&disk.0, meter)?;
    let data = Tampered(Cursor::new(&packed.data[..]), from, hook);
    packed.draft().fit(&device)?.write(data)
}

#[test]
fn a_corrupt_chunk_is_fetched_again_and_never_written() {
    let (bench, raw, packed) = packed(GPT);
    let (meter, mut faults) = (Meter::default(), 0..2);
    let twice = |bytes: &mut [u8]| bytes[10] ^= u8::from(faults.next().is_some());
    install_with((&bench, &packed), &meter, twice).unwrap();
    assert!(bench.read("disk")[MIB..11 * MIB] == raw[MIB..11 * MIB]);

    let error = install_with((&bench, &packed), &meter, |bytes| bytes[10] ^= 1).unwrap_err();
    assert_contains(&error.to_string(), "byte 4194304 failed its SHA-256");
    let disk = bench.read("disk");
    assert!(is_blank(&disk) && is_all(&disk[4 * MIB..DISK_BYTES - MIB], DIRT));
}

#[test]
fn a_job_that_is_stopped_writes_nothing_more() {
    let ((bench, raw, packed), meter) = (packed(GPT), Meter::default());
    let stop = |_: &mut [u8]| {
        wait_until("the early chunks", || meter.read().1 == 3 * MIB as u64);
        meter.stop("told");
    };
    let error = install_with((&bench, &packed), &meter, stop).unwrap_err();
    assert_eq!(error.to_string(), "stopped, as told");
    let disk = bench.read("disk");
    assert!(disk[MIB..4 * MIB] == raw[MIB..4 * MIB]);
    assert!(is_blank(&disk) && is_all(&disk[4 * MIB..DISK_BYTES - MIB], DIRT));
}

#[test]
fn erasing_leaves_no_signature_or_no_byte() {
    let bench = Bench::new();
    let table = "label: dos\nstart=8MiB, size=10MiB\nstart=20MiB, type=5\n\
                 start=30MiB, size=10MiB\nstart=50MiB, size=10MiB\n";
    for how in [Erase::Quick, Erase::Full] {
        // A ramfs takes no discard, so only what is written counts, as on many disks.
        bench.sh(&format!(
            "mkdir -p ram; unshare -m sh -ec 'mount -t ramfs none ram; \
             head -c 64M /dev/zero | tr \"\\\\0\" x >ram/disk; printf \"{table}\" | sfdisk -q ram/disk; \
             losetup --find --show ram/disk >name'"
        ));
        let disk = Loop(bench.sh("cat name").trim().to_owned());
        let meter = Meter::default();
        disk::erase(&Device::open(&disk.0, &meter).unwrap(), how).unwrap();
        let left = std::fs::read(&disk.0).unwrap();
        assert!(is_blank(&left));
        for start in [8 * MIB, 30 * MIB, 50 * MIB] {
            let volume = &left[start..][..10 * MIB];
            assert!(is_blank(volume) && is_all(&volume[..5 * MIB], 0), "{start}");
        }
        let rest = if how == Erase::Full {
            &left[..]
        } else {
            &left[14 * MIB..16 * MIB]
        };
        assert!(is_all(rest, if how == Erase::Full { 0 } else { b'x' }));
    }
}
