//! The image recipes and their cache. Booting the images is for the VM tests.

use crate::harness::{Site, assert_contains, images, programs, source_tree};
use rackd_model::{Arch, Loader};
use rackd_recipes as recipes;
use rackd_recipes::{Options, Recipe};
use std::{
    fs,
    path::Path,
    process::{Command, Output, Stdio},
};

/// A shell that has the recipes' library, and a cache of its own.
fn with_library(cache: &Path, script: &str) -> Command {
    let mut command = Command::new("bash");
    command
        .args(["-c", &format!(". images/lib/cache.sh; {script}")])
        .current_dir(source_tree())
        .env("RACKD_CACHE", cache)
        .stdout(Stdio::piped());
    command
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_loaders_are_all_that_debian_has_and_build_once() {
    let built = images::build(Recipe::Loaders);
    for loader in Loader::ALL {
        let bytes = fs::read(&built.files[loader.as_str()]).unwrap();
        assert_eq!(bytes.starts_with(b"MZ"), *loader != Loader::IpxeBios);
    }
    let again = recipes::build(Recipe::Loaders, &Options::default(), &mut |step| {
        panic!("a second build said: {step}")
    });
    assert_eq!(again.unwrap(), built);
}

#[test]
fn the_enlist_image_drives_common_servers() {
    let built = images::build(Recipe::Enlist);
    let folder = tempfile::tempdir().unwrap();
    let list = "cpio -id --quiet && unsquashfs -l drivers.squashfs";
    let files = stdout(
        Command::new("sh")
            .args(["-c", list])
            .current_dir(&folder)
            .stdin(fs::File::open(&built.initrds[0]).unwrap())
            .output()
            .unwrap(),
    );
    let drivers = "bnx2 bnx2x bnxt_en tg3 e1000e igb igc ixgbe i40e ice mlx4_en mlx5_core qede \
        sfc r8169 cdc_ether virtio_net vmxnet3 hv_netvsc ahci nvme vmd megaraid_sas mpt3sas \
        mpi3mr idpf ionic smartpqi hpsa sd_mod virtio_blk virtio_scsi usbhid efivarfs";
    for driver in drivers.split(' ') {
        assert_contains(&files, &format!("/{driver}.ko\n"));
    }
    for firmware in [
        "bnx2/",
        "bnx2x/",
        "tigon/",
        "intel/ice/",
        "qed/",
        "rtl_nic/rtl8126",
    ] {
        assert_contains(&files, &format!("/firmware/{firmware}"));
    }
}

#[test]
fn a_kernel_or_loader_that_was_cut_short_is_refused() {
    let site = Site::single();
    let kernel = images::build(Recipe::Enlist).kernel.unwrap();
    let loader = &images::build(Recipe::Loaders).files["grubx64.efi"];
    for (path, words) in [
        (&kernel, "os --kernel "),
        (loader, "loaders --file grubx64.efi="),
    ] {
        let whole = fs::read(path).unwrap();
        site.write("cut", &whole[..whole.len() * 9 / 10]);
        assert_contains(
            &site.ctl().fails(&format!("image add {words}cut")),
            "cut short",
        );
        site.ctl()
            .ok(&format!("image add {words}{}", path.display()));
    }
}

#[test]
fn another_agent_changes_only_the_last_initrd() {
    let first = images::build(Recipe::Enlist);
    let options = Options {
        agent: Some("/bin/true".into()),
        ..Options::default()
    };
    let second = recipes::build(Recipe::Enlist, &options, &mut |_| {}).unwrap();
    assert_eq!(first.kernel, second.kernel);
    assert_eq!(first.initrds[0], second.initrds[0]);
    assert_ne!(first.initrds[1], second.initrds[1]);
}

#[test]
fn an_option_that_cannot_be_honoured_is_refused() {
    let agent = Some(programs().agent);
    for (recipe, arch, agent, cause) in [
        (Recipe::Enlist, Arch::Arm64, agent.clone(), "not arm64"),
        (Recipe::Loaders, Arch::Amd64, agent, "leave out --agent"),
        (Recipe::DebianLive, Arch::Arm64, None, "only for amd64"),
    ] {
        let error = recipes::build(recipe, &Options { arch, agent }, &mut |_| {}).unwrap_err();
        assert_contains(&format!("{error:#}"), cause);
    }
}

#[test]
fn builds_at_the_same_time_make_a_layer_once() {
    let cache = tempfile::tempdir().unwrap();
    let script = r#"layer it settings none "$IMAGES/files/early""#;
    let builds = [(); 6].map(|()| with_library(cache.path(), script).spawn().unwrap());
    let said = builds.map(|build| stdout(build.wait_with_output().unwrap()));
    assert_eq!(said.concat().matches("say building it").count(), 1);
    let layer = said[0].lines().last().unwrap();
    assert!(Path::new(layer).join("settings.cpio.zst").is_file());
    assert!(said.iter().all(|text| text.lines().last() == Some(layer)));
}

#[test]
fn a_layer_that_fails_says_why_and_is_not_kept() {
    let cache = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut build = with_library(cache.path(), "layer it settings none no-such-folder");
        let output = build.output().unwrap();
        assert!(!output.status.success());
        assert_contains(&String::from_utf8_lossy(&output.stderr), "no-such-folder");
    }
    let mut left = fs::read_dir(cache.path().join("layers")).unwrap();
    assert!(left.all(|entry| entry.unwrap().path().is_file()));
}

#[test]
fn a_missing_tool_is_named_with_its_package() {
    let cache = tempfile::tempdir().unwrap();
    let script = ". images/lib/tools.sh; PATH=/nowhere; squash a b";
    let output = with_library(cache.path(), script).output().unwrap();
    assert!(!output.status.success());
    let said = String::from_utf8_lossy(&output.stderr);
    assert_contains(&said, "install the package squashfs-tools");
}

#[test]
fn the_agent_refuses_to_run_outside_its_image() {
    let output = Command::new(programs().agent).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "nothing was done");
}
