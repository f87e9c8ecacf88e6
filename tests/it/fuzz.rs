//! Keeps the fuzz targets alive without an instrumented build: their checks run
//! over their seeds, among which is each input that ever found a fault.

#[path = "../../fuzz/checks/mod.rs"]
mod checks;

use crate::harness::source_tree;
use std::fs;

#[test]
fn every_target_is_built_and_takes_one_of_its_seeds() {
    let folder = source_tree().join("fuzz");
    let manifest = fs::read_to_string(folder.join("manifest.toml")).unwrap();
    assert_eq!(manifest.matches("[[bin]]").count(), checks::ALL.len());
    for (name, check) in checks::ALL {
        let target = fs::read_to_string(folder.join(format!("targets/{name}.rs"))).unwrap();
        assert!(target.contains(&format!("rackd_fuzz::{name}(")));
        assert!(manifest.contains(&format!("targets/{name}.rs")));
        let mut taken = false;
        for seed in fs::read_dir(folder.join("seeds").join(name)).unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            taken |= check(&fs::read(path).unwrap());
        }
        assert!(taken, "{name} refuses all of its seeds");
    }
}

#[test]
fn no_damage_to_a_file_system_stops_the_look_inside_an_image() {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    for seed in ["btrfs", "ext4", "fat", "xfs"] {
        let sound = fs::read(source_tree().join("fuzz/seeds/disk_contents").join(seed)).unwrap();
        assert!(checks::disk_contents(&sound));
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..150 {
            let mut bytes = sound.clone();
            for _ in 0..random.random_range(1..9) {
                bytes[random.random_range(0..sound.len())] = random.random();
            }
            checks::disk_contents(&bytes);
        }
    }
}
