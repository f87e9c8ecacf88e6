//! A second version of an image costs only what differs, on the way to a rack and to a disk.

use super::sample::{Bench, MBR, MIB, Packed};
use crate::harness::{Site, images::noise};
use rackd_disk::{Device, Draft, Meter};
use std::{
    cell::Cell,
    fs,
    io::{self, Cursor, Read, Seek, SeekFrom},
    time::Duration,
};

const IMAGE_MIB: usize = 60;

/// Writes the files `one` and `two`, which differ in 5% of their chunks.
fn versions(bench: &Bench) -> Vec<u8> {
    fs::write(
        bench.path("one"),
        [vec![0; MIB], noise("one", IMAGE_MIB * MIB)].concat(),
    )
    .unwrap();
    bench.sh(&format!("printf '{MBR}' | sfdisk --quiet one"));
    let mut two = bench.read("one");
    for at in [7, 30, 31] {
        two[at * MIB..][..MIB].copy_from_slice(&noise(&at.to_string(), MIB));
    }
    fs::write(bench.path("two"), &two).unwrap();
    two
}

/// A link that counts its bytes, and takes so long for each frame.
struct Link<'a>(Cursor<&'a [u8]>, &'a Cell<usize>, Duration);

impl Read for Link<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        std::thread::sleep(self.2);
        (self.0.read(buffer)).inspect(|length| self.1.set(self.1.get() + length))
    }
}

impl Seek for Link<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_reinstall_over_a_slow_link_fetches_only_what_the_disk_lacks() {
    let bench = Bench::new();
    let mut two = versions(&bench);
    let disk = bench.disk(two.len(), 512);
    bench.convert("one", true).unwrap().install(&disk).unwrap();
    // The old system has changed a byte, and the new one's configuration another.
    bench.sh(&format!(
        "printf x | dd of={} bs=1 seek=40000000 conv=fsync",
        disk.0
    ));
    let (Packed { index, data }, fetched) = (bench.convert("two", true).unwrap(), Cell::new(0));
    let link = || Link(Cursor::new(&data), &fetched, Duration::from_secs(1));
    let mut draft = Draft::open(index, link()).unwrap();
    draft.change(50_000_000, b"seed").unwrap();
    two[50_000_000..][..4].copy_from_slice(b"seed");

    let meter = Meter::default();
    let device = Device::open(&disk.0, &meter).unwrap();
    draft.fit(&device).unwrap().write(link()).unwrap();
    assert!(bench.read("disk") == two);
    assert!(
        fetched.get() * 100 <= data.len() * 15,
        "{} bytes",
        fetched.get()
    );
}

#[test]
fn a_rack_is_sent_only_the_frames_that_it_lacks() {
    let (bench, site) = (Bench::new(), Site::split());
    versions(&bench);
    let [first, second] = ["one", "two"].map(|name| {
        let before = crate::link::files::bytes_to_rack(&site);
        let path = bench.path(name);
        site.ctl().ok(&format!(
            "image add os --no-inspect --disk {} --yes",
            path.display()
        ));
        site.rack.wait_until_serving().unwrap();
        crate::link::files::bytes_to_rack(&site) - before
    });
    assert!(
        first > (IMAGE_MIB * MIB) as u64 && second * 100 <= first * 15,
        "{first}, {second}"
    );
    let data = bench.convert("two", true).unwrap().data;
    let name = rackd_model::Digest::of(&data).to_string();
    assert!(fs::read(site.rack.state_dir().join("rack/blobs").join(name)).unwrap() == data);
}
