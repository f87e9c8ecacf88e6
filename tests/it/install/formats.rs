//! What `image add --disk` takes and refuses, in files that the real tools made.

use super::sample::{Bench, GPT, IMAGE_BYTES, MIB};
use crate::harness::{Site, assert_contains};
use proptest::{prelude::*, test_runner::RngSeed};
use rackd_disk::Index;
use rackd_model::{Arch, Blob, Image, Payload};
use std::fs;

#[test]
fn every_format_packs_to_the_same_bytes() {
    let bench = Bench::new();
    bench.raw(GPT);
    let packed = bench.convert("raw", true).unwrap();
    assert_eq!(packed.index.size_bytes, IMAGE_BYTES as u64);
    let held: u32 = packed.index.chunks.iter().map(|chunk| chunk.length).sum();
    assert!((2 * MIB..3 * MIB).contains(&(held as usize)), "{held}");

    let qcow2 = "qemu-img convert -f raw -O qcow2";
    for script in [
        format!("{qcow2} raw in"),
        format!("{qcow2} -c raw in"),
        format!("{qcow2} -c -o compat=0.10 raw in"),
        format!("{qcow2} -c -o compression_type=zstd raw in"),
        format!("{qcow2} -c -o cluster_size=512 raw in"),
        format!("{qcow2} -c -o cluster_size=2M raw in"),
        format!("{qcow2} -o preallocation=metadata raw in"),
        // Old data lies under a cluster that is marked as zero, and in a snapshot.
        format!("{qcow2} raw in; qemu-io -c 'write 7M 64k' -c 'write -z 7M 64k' in"),
        format!(
            "{qcow2} raw in; qemu-io -c 'write 7M 1M' in; qemu-img snapshot -c s in; qemu-io -c 'write -z 7M 1M' in"
        ),
        format!("{qcow2} raw q; xz -0 <q >in"),
        "gzip -1 <raw >in".into(),
        "zstd <raw >in".into(),
        "(head -c 5M raw | gzip -1; tail -c 7M raw | gzip -1) >in".into(),
        "(head -c 5M raw | xz -0; tail -c 7M raw | xz -0) >in".into(),
        "pzstd -q -c raw >in".into(),
    ] {
        bench.sh(&format!("rm -f in; {script}"));
        for seekable in [true, false] {
            assert!(bench.convert("in", seekable).unwrap() == packed, "{script}");
        }
    }
}

#[test]
fn what_cannot_be_installed_is_refused_by_name() {
    let bench = Bench::new();
    bench.raw(GPT);
    let (create, convert) = ("qemu-img create -f qcow2", "qemu-img convert -f raw -O");
    let key = "--object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s";
    let at = |byte| format!("dd of=in bs=1 seek={byte} conv=notrunc");
    for (script, words) in [
        (format!("{create} -b raw -F raw in"), "backing file"),
        (
            format!("{create} -b raw -F raw q; gzip <q >in"),
            "backing file",
        ),
        (format!("{create} -o data_file=other in 1M"), "data file"),
        (format!("{create} {key} in 1M"), "encrypted"),
        (format!("{create} -o extended_l2=on in 1M"), "subclusters"),
        (format!("{create} in 1G"), "no partition table"),
        (format!("{convert} qcow raw in"), "version 1"),
        (format!("{convert} vmdk raw in"), "VMDK"),
        (format!("{convert} vpc raw in"), "VHD"),
        (format!("{convert} vpc -o subformat=fixed raw in"), "VHD"),
        (format!("{convert} vhdx raw in"), "VHDX"),
        (format!("{convert} vdi raw in"), "VDI"),
        (format!("cp raw in; printf CD001 | {}", at(32769)), "an ISO"),
        (
            format!("cp raw in; printf x | {}", at(1100)),
            "GPT is damaged",
        ),
        ("tar czf in raw".into(), "tar archive"),
        ("mke2fs -q in 2M".into(), "no partition table"),
        ("mkfs.vfat -C in 2048".into(), "no partition table"),
        ("echo '<html>' >in".into(), "no partition table"),
        (": >in".into(), "empty"),
        ("head -c 6M raw >in".into(), "cut short"),
        ("gzip -1 <raw | head -c -4 >in".into(), "cut short"),
        ("xz -0 <raw | head -c -4 >in".into(), "cut short"),
        ("zstd <raw | head -c -4 >in".into(), "cut short"),
        (
            format!("{convert} qcow2 raw in; truncate -s 2M in"),
            "cut short",
        ),
        (
            format!("{convert} qcow2 -c raw in; truncate -s 2M in"),
            "cut short",
        ),
    ] {
        bench.sh(&format!("rm -f in; {script}"));
        let error = bench.convert("in", true).map(drop).expect_err(&script);
        assert_contains(&format!("{error:#}"), words);
    }
}

#[test]
fn a_disk_is_added_as_its_packed_form_or_not_at_all() {
    let (site, bench) = (Site::single(), Bench::new());
    bench.raw(GPT);
    bench.sh("qemu-img convert -c -O qcow2 raw good; qemu-img create -f qcow2 -b raw -F raw bad");
    let add = |name: &str| format!("image add os --disk {}", bench.path(name).display());
    assert_contains(
        &site.ctl().fails(&add("bad")),
        "bad: it names a backing file",
    );
    site.ctl().run(&(add("good") + " --kernel k")).expect(2);
    assert_eq!(site.ctl().json::<Vec<Image>>("image list"), []);

    let image: Image = site.ctl().json(&(add("good") + " --arch arm64 --secret"));
    assert_eq!((image.arch, image.secret), (Some(Arch::Arm64), true));
    let (Payload::Disk(disk), packed) = (image.payload, bench.convert("raw", true).unwrap()) else {
        panic!("it is no disk");
    };
    assert_eq!(disk.index, Blob::of(&packed.index.encode()));
    assert_eq!(disk.data, Blob::of(&packed.data));
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn a_damaged_qcow2_is_refused_or_packs_to_a_sound_index() {
    let bench = Bench::new();
    bench.sh("truncate -s 2M raw; echo 63 | sfdisk -q raw");
    bench.sh("qemu-img convert -c -O qcow2 -o cluster_size=512 raw good");
    let good = bench.read("good");
    let place = prop_oneof![4..112_usize, 4..good.len()];
    proptest!(seeded(300), |(damage in prop::collection::vec((place, any::<u8>()), 1..4))| {
        let mut bytes = good.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fs::write(bench.path("in"), bytes).unwrap();
        if let Ok(packed) = bench.convert("in", true) {
            prop_assert!(packed.draft().table.needed_bytes() <= packed.index.size_bytes);
        }
    });
}

#[test]
fn no_damage_to_an_index_leads_outside_its_image() {
    let bench = Bench::new();
    bench.raw(GPT);
    let good = bench.convert("raw", true).unwrap().index.encode();
    proptest!(seeded(2000), |(at in 0..good.len(), byte: u8, cut in 0..3_usize)| {
        let mut bytes = good[..good.len() - cut * 24].to_vec();
        bytes.get_mut(at).into_iter().for_each(|it| *it = byte);
        if let Ok(index) = Index::decode(&bytes) {
            prop_assert!(index.chunks.is_sorted_by(|one, next| one.end() <= next.offset));
            prop_assert!(index.chunks.iter().all(|it| it.end() <= index.size_bytes));
        }
    });
    let mut newer = good;
    newer[8] = 2;
    assert_contains(&Index::decode(&newer).unwrap_err().to_string(), "format 2");
}
