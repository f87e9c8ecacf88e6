//! Boot images for a site: fakes of a few kilobytes for scripted clients, and
//! the real ones for VMs.

use super::{Site, programs, source_tree};
use rackd_lab::output;
use rackd_model::{Arch, Blob, Image, Loader, Payload};
use rackd_recipes as recipes;
use rackd_recipes::Recipe;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{path::PathBuf, process::Command};

/// Several TFTP blocks of any usual size, and a short last one.
const FAKE_BYTES: usize = 5000;

/// Bytes that depend only on the seed.
pub fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::from_seed(Blob::of(seed.as_bytes()).sha256.0).fill_bytes(&mut bytes);
    bytes
}

/// Noise under the header of an EFI program for amd64, which passes for a kernel too.
pub fn program(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = noise(seed, length);
    bytes[..2].copy_from_slice(b"MZ");
    bytes[0x3c..0x46].copy_from_slice(b"\x40\0\0\0PE\0\0\x64\x86");
    bytes
}

/// The content of a fake's part: `kernel`, `initrd0`, or a loader's file name.
pub fn fake(image: &str, part: &str) -> Vec<u8> {
    noise(&format!("{image}/{part}"), FAKE_BYTES)
}

/// Adds `loaders`, `enlist`, and an amd64 system called `live`.
pub fn add_fakes(site: &Site) {
    let files = Loader::ALL.iter().map(|loader| {
        let content = fake(Image::LOADERS, loader.as_str());
        (loader.as_str().parse().unwrap(), upload(site, &content))
    });
    put(
        site,
        &Image {
            name: Image::LOADERS.parse().unwrap(),
            arch: None,
            secret: false,
            payload: Payload::Files,
            files: files.collect(),
            contents: None,
        },
    );
    for name in ["enlist", "live"] {
        put(site, &fake_system(site, name, Arch::Amd64));
    }
}

/// Uploads a kernel and an initrd. The image is not added until [`put`].
pub fn fake_system(site: &Site, name: &str, arch: Arch) -> Image {
    Image {
        name: name.parse().unwrap(),
        arch: Some(arch),
        secret: false,
        payload: Payload::Kernel {
            kernel: upload(site, &fake(name, "kernel")),
            initrds: vec![upload(site, &fake(name, "initrd0"))],
        },
        files: Default::default(),
        contents: None,
    }
}

pub fn upload(site: &Site, content: &[u8]) -> Blob {
    site.api("POST", "/v1/blobs", content).ok().json()
}

pub fn put(site: &Site, image: &Image) {
    let path = format!("/v1/images/{}", image.name);
    let body = serde_json::to_vec(image).unwrap();
    site.api("PUT", &path, &body).ok();
}

/// Builds real images, or finds them in the cache, and adds them.
pub fn add_real(site: &Site, recipes: &[Recipe]) {
    for recipe in recipes {
        site.ctl().ok(&format!("image build {recipe}"));
    }
}

/// Builds a real image without adding it, for a test that takes it apart.
pub fn build(recipe: Recipe) -> recipes::Built {
    let options = recipes::Options {
        agent: (recipe == Recipe::Enlist).then(|| programs().agent),
        ..Default::default()
    };
    recipes::build(recipe, &options, &mut |_| {}).unwrap()
}

/// A folder that has `path` out of these packages of Debian 13, and of all that they need.
pub fn from_packages(packages: &str, path: &str) -> PathBuf {
    let mut script = Command::new(source_tree().join("tests/guests/packages.sh"));
    output(script.args([packages, path])).unwrap().trim().into()
}

/// The path of a disk image from `tests/disks`, such as `cloud` or `stock/server`.
pub fn disk(kind: &str) -> String {
    let (folder, kind) = kind.rsplit_once('/').unwrap_or(("", kind));
    let script = source_tree()
        .join("tests/disks")
        .join(folder)
        .join("build.sh");
    let printed = output(Command::new(script).arg(kind)).unwrap();
    printed.trim().to_owned()
}
