//! What a Debian or Ubuntu initramfs could assemble a root from. Knowing it here spares
//! each install of a layout from unpacking it.

use super::tree::Tree;
use liblzma::{read::XzDecoder, stream::Stream};
use rackd_model::Assembly;
use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Read},
};

/// Ubuntu's, with firmware, has about a third of this.
const PACKED_BYTES: usize = 256 << 20;
const UNPACKED_BYTES: u64 = 1 << 30;
const HEADER_BYTES: usize = 110;
const NAME_BYTES: u64 = 4096;

/// What that of every kernel can. One that is missing or unreadable can nothing.
pub(super) fn assembles(trees: &[Tree], versions: &BTreeSet<String>) -> BTreeSet<Assembly> {
    let of_kernel = |version: &String| {
        let paths = ["/boot", ""].map(|folder| format!("{folder}/initrd.img-{version}"));
        let mut files = trees
            .iter()
            .flat_map(|tree| paths.iter().map(move |path| (tree, path)));
        let bytes = files.find_map(|(tree, path)| tree.head(path, PACKED_BYTES).ok()?);
        bytes.and_then(|it| abilities(&it).ok()).unwrap_or_default()
    };
    let common = versions
        .iter()
        .map(of_kernel)
        .reduce(|all, one| &all & &one);
    common.unwrap_or_default()
}

/// Plain archives may come first, and then one that is compressed.
fn abilities(mut bytes: &[u8]) -> io::Result<BTreeSet<Assembly>> {
    let (mut mdadm, mut raid1, mut lvm) = (false, false, false);
    let mut note = |name: &str| {
        mdadm |= name.ends_with("bin/mdadm");
        raid1 |= name.contains("/raid1.ko");
        lvm |= name.ends_with("bin/lvm");
    };
    list(&mut bytes, &mut note)?;
    let rest: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(bytes)),
        [0x28, 0xb5, ..] => Box::new(zstd::Decoder::new(bytes)?.single_frame()),
        [0xfd, b'7', ..] => {
            let xz = Stream::new_stream_decoder(PACKED_BYTES as u64, 0)?;
            Box::new(XzDecoder::new_stream(bytes, xz))
        }
        _ => Box::new(io::empty()),
    };
    list(&mut BufReader::new(rest.take(UNPACKED_BYTES)), &mut note)?;
    let all = [
        (mdadm && raid1).then_some(Assembly::Mirror),
        lvm.then_some(Assembly::Lvm),
    ];
    Ok(all.into_iter().flatten().collect())
}

/// Gives `note` each name in cpio's "newc" archives, up to whatever is none.
fn list(from: &mut impl BufRead, note: &mut impl FnMut(&str)) -> io::Result<()> {
    loop {
        let ahead = from.fill_buf()?;
        match (
            ahead.iter().take_while(|it| **it == 0).count(),
            ahead.first(),
        ) {
            (0, Some(b'0')) => {}
            (0, _) => return Ok(()),
            (padding, _) => {
                from.consume(padding);
                continue;
            }
        }
        let mut header = [0; HEADER_BYTES];
        from.read_exact(&mut header)?;
        let number = |at: usize| {
            let digits = String::from_utf8_lossy(&header[at..at + 8]);
            u32::from_str_radix(&digits, 16)
                .map(u64::from)
                .map_err(io::Error::other)
        };
        let (size, name_bytes) = (number(54)?, number(94)?);
        if name_bytes > NAME_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let padded = (HEADER_BYTES + name_bytes as usize).next_multiple_of(4);
        let mut name = vec![0; padded - HEADER_BYTES];
        from.read_exact(&mut name)?;
        note(String::from_utf8_lossy(&name).trim_end_matches('\0'));
        io::copy(&mut from.take(size.next_multiple_of(4)), &mut io::sink())?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::{process::Command, sync::LazyLock};

    /// Modules in a plain archive, and programs in a compressed one, as Ubuntu has them.
    static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        let script =
            "mkdir md sbin; echo odd >md/raid1.ko.zst; echo a >sbin/mdadm; touch sbin/lvm.conf
                      find md | cpio -oH newc; find sbin | cpio -oH newc | zstd";
        let made = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(made.status.success(), "it needs cpio and zstd");
        made.stdout
    });

    #[test]
    fn both_plain_and_compressed_archives_count() {
        assert_eq!(abilities(&SAMPLE).unwrap(), [Assembly::Mirror].into());
        assert_eq!(abilities(&SAMPLE[..512]).unwrap(), [].into());
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn no_damage_gives_it_a_program_that_it_lacks(
            damage in prop::collection::vec((0..512usize, any::<u8>()), 1..6),
        ) {
            let mut bytes = SAMPLE.clone();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            prop_assert!(!abilities(&bytes).is_ok_and(|it| it.contains(&Assembly::Lvm)));
        }
    }
}
