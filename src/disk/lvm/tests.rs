//! Groups that the real `lvm` makes, compared with what it says of them.

use super::*;
use proptest::prelude::*;
use std::{io::Cursor, process::Command, sync::LazyLock};

const MIB: u64 = 1 << 20;
const HALVES: [Range<u64>; 2] = [0..8 * MIB, 8 * MIB..16 * MIB];

/// `root` grows past `home`, and into the second half. LVM sees only these two
/// loop devices.
const SCRIPT: &str = r#"
truncate -s 16M disk
a=$(losetup --find --show --sizelimit 8M disk) b=$(losetup --find --show --offset 8M disk)
trap 'losetup --detach $a $b' EXIT
export LVM_SYSTEM_DIR=$PWD
run() { lvm "$@" --devices $a,$b --driverloaded n --nolocking; }
{
    run pvcreate --metadatasize 32K --dataalignment 64K $a $b
    run vgcreate -s 1M my-vg $a $b
    run lvcreate -an -Zn -l 2 -n root my-vg $a
    run lvcreate -an -Zn -l 1 -n home my-vg $a
    run lvcreate -an -Zn -l 2 -i 2 -n fast my-vg
    run lvextend -l +1 my-vg/root $a
    run lvextend -l +3 my-vg/root $b
    run vgchange --addtag 'no#comment' my-vg
} >&2
run pvs --segments --noheadings --nosuffix --units b -S lv_name=root -O seg_start \
    -o pv_name,pe_start,pvseg_start,pvseg_size | sed "s|$a |0 |; s|$b |1 |"
"#;

/// The disk, and the pieces of `root` by LVM's account.
static MADE: LazyLock<(Vec<u8>, Vec<Range<u64>>)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", SCRIPT]).current_dir(&folder);
    let done = shell.output().unwrap();
    assert!(done.status.success(), "it needs root and lvm2: {done:?}");
    let said = String::from_utf8(done.stdout).unwrap();
    let pieces = said.lines().map(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        let start = HALVES[numbers[0] as usize].start + numbers[1] + numbers[2] * MIB;
        start..start + numbers[3] * MIB
    });
    let disk = std::fs::read(folder.path().join("disk")).unwrap();
    (disk, pieces.collect())
});

#[test]
fn linear_volumes_lie_where_lvm_says_and_others_say_why_not() {
    let (disk, root) = &*MADE;
    let found = volumes(&mut Cursor::new(disk), HALVES).unwrap();
    let names: Vec<_> = found.iter().map(|it| it.name.as_str()).collect();
    assert_eq!(names, ["fast", "home", "root"]);
    assert_eq!(found[0].pieces, Err(Unmapped::NotLinear));
    assert_eq!((root.len(), found[2].pieces.as_ref()), (3, Ok(root)));
    let paths = ["/dev/my-vg/root", "/dev/mapper/my--vg-root"];
    assert_eq!(found[2].paths(), paths);

    let half = volumes(&mut Cursor::new(disk), [HALVES[0].clone(), MIB..MIB + 9]).unwrap();
    assert_eq!(half[1], found[1]);
    assert_eq!(half[2].pieces, Err(Unmapped::Elsewhere));
    let short = volumes(&mut Cursor::new(disk), [0..2 * MIB, HALVES[1].clone()]);
    assert!(short.unwrap_err().to_string().contains("extents"));
}

/// The first half's metadata area lies here.
const AREA: usize = 4096;

fn text_of(disk: &[u8]) -> Vec<u8> {
    let (disk, bytes) = (&mut Cursor::new(disk), HALVES[0].clone());
    let text = Physical { disk, bytes }.metadata(&[AREA as u64]);
    text.unwrap().unwrap()
}

/// The start of the first half, with `text` running over the end of the ring.
fn rewritten(text: &[u8]) -> Vec<u8> {
    let mut disk = MADE.0[..128 << 10].to_vec();
    let (size, (first, rest)) = (large(&disk, AREA + 32), text.split_at(text.len() / 2));
    let offset = size - first.len() as u64;
    let mut put = |at: usize, bytes: &[u8]| disk[AREA + at..][..bytes.len()].copy_from_slice(bytes);
    put(offset as usize, first);
    put(512, rest);
    put(40, &offset.to_le_bytes());
    put(48, &(text.len() as u64).to_le_bytes());
    put(56, &checksum(text).to_le_bytes());
    let sum = checksum(&disk[AREA + 4..AREA + 512]);
    disk[AREA..][..4].copy_from_slice(&sum.to_le_bytes());
    disk
}

fn first_half(disk: &[u8]) -> Result<Vec<LogicalVolume>, Error> {
    volumes(&mut Cursor::new(disk), [HALVES[0].clone()])
}

#[test]
fn metadata_is_read_round_its_ring_and_refused_if_a_bit_is_wrong() {
    let disk = rewritten(&text_of(&MADE.0));
    assert_eq!(first_half(&disk).unwrap(), first_half(&MADE.0).unwrap());
    for at in [600, AREA + 100, AREA + 600] {
        let mut disk = disk.clone();
        disk[at] ^= 1;
        assert!(matches!(first_half(&disk), Err(Error::Damaged(_))), "{at}");
    }
    assert!(first_half(&rewritten("a{".repeat(9000).as_bytes())).is_err());
}

proptest! {
    #![proptest_config(rackd_testing::seeded(500))]

    #[test]
    fn no_metadata_leads_out_of_its_partition(
        at in any::<prop::sample::Index>(),
        cut in 0..3usize,
        put in "[0-9]{0,20}|[\\[\\]{}\"=,#\\\\\n-]{1,2}",
    ) {
        let mut text = text_of(&MADE.0);
        let digits: Vec<_> = (0..text.len() - 3).filter(|it| text[*it].is_ascii_digit()).collect();
        let at = *at.get(&digits);
        text.splice(at..at + cut, put.bytes());
        let found = first_half(&rewritten(&text)).unwrap_or_default();
        for piece in found.into_iter().flat_map(|it| it.pieces).flatten() {
            prop_assert!(piece.start < piece.end && piece.end <= HALVES[0].end);
        }
    }
}
