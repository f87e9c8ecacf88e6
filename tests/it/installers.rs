//! Vendors' installers, with the example profiles in `config/installers`.

use crate::harness::{Pxe, SUBNET, Site, assert_contains, images, mac, source_tree};
use rackd_model::{Arch, Evidence, State};
use std::fs;

/// Applies the examples, with one node for each profile.
fn with_examples() -> Site {
    let site = Site::single().ready();
    for file in fs::read_dir(source_tree().join("config/installers"))
        .unwrap()
        .map(Result::unwrap)
    {
        site.write(
            file.file_name().to_str().unwrap(),
            fs::read(file.path()).unwrap(),
        );
    }
    let nodes = (1..).zip(["debian", "fedora-coreos", "flatcar", "talos"]);
    let nodes = nodes.map(|(number, name)| {
        format!(
            "[node.{name}]\nmac = \"{}\"\nprofile = \"{name}\"\n",
            mac(number)
        )
    });
    let examples = fs::read_to_string(site.scratch.dir().join("site.toml")).unwrap();
    site.apply(&format!("{examples}{SUBNET}{}", String::from_iter(nodes)));
    site
}

#[test]
fn each_example_gets_the_arguments_that_its_installer_reads() {
    let site = with_examples();
    for name in ["debian-installer", "fedora-coreos", "flatcar", "talos"] {
        let mut image = images::fake_system(&site, name, Arch::Amd64);
        if name == "fedora-coreos" {
            image.files.insert(
                "rootfs".parse().unwrap(),
                images::upload(&site, b"squashfs"),
            );
        }
        images::put(&site, &image);
    }
    site.ctl()
        .with_input("secret set talos-worker", "version: v1alpha1\n")
        .expect(0);
    site.ctl().ok("node deploy --all --overwrite --yes");
    let boot = |number, argument| {
        let client = site.client(mac(number));
        let booted = client.boot(Pxe::Uefi);
        let config = client.get(booted.argument(argument)).ok().text();
        (client, booted, config)
    };

    let (debian, booted, preseed) = boot(1, "url=");
    assert!(
        booted.cmdline.ends_with("--- console=ttyS0,115200"),
        "{}",
        booted.cmdline
    );
    assert_eq!(site.node("debian").state, State::Deploying);
    debian
        .http(
            "POST",
            preseed.split_whitespace().last().unwrap(),
            &[],
            b"up",
        )
        .ok();
    assert_eq!(
        site.wait_for_state("debian", State::Deployed)
            .deployment
            .unwrap()
            .evidence,
        Some(Evidence::Report)
    );

    let (coreos, booted, wrapper) = boot(2, "coreos.inst.ignition_url=");
    assert!(!booted.cmdline.contains("ignition.config.url"));
    assert_eq!(
        coreos
            .get(booted.argument("coreos.live.rootfs_url="))
            .ok()
            .body,
        b"squashfs"
    );
    // The installed system fetches the user's file after a boot that goes to the disk.
    assert_contains(
        &coreos.fetch_script(Pxe::Uefi).script,
        "booting its own disk",
    );
    let wrapper: serde_json::Value = serde_json::from_str(&wrapper).unwrap();
    assert_contains(
        &coreos
            .get(
                wrapper["ignition"]["config"]["merge"][0]["source"]
                    .as_str()
                    .unwrap(),
            )
            .ok()
            .text(),
        "motd.d",
    );

    assert_eq!(
        boot(3, "ignition.config.url=")
            .1
            .argument("flatcar.first_boot="),
        "1"
    );
    // Even with --overwrite, the agent first looks for an old Talos.
    let talos = site.client(mac(4));
    assert_contains(&talos.boot(Pxe::Uefi).cmdline, "rackd.url=");
    talos.enlist();
    let config = talos.get(talos.boot(Pxe::Uefi).argument("talos.config="));
    assert_eq!(config.ok().text(), "version: v1alpha1\n");
    site.wait_for_state("talos", State::Deployed);
}

mod long {
    use super::*;
    use crate::harness::{Firmware, VM_TIMEOUT, wait_within};
    use rackd_lab::{Disk, output};
    use rackd_recipes::Recipe;
    use std::process::Command;

    /// Talos itself is not to be had, so this ends when the machine is told to boot it.
    #[test]
    fn the_agent_erases_an_old_talos_and_no_other_disk() {
        let site = with_examples();
        images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
        images::put(&site, &images::fake_system(&site, "talos", Arch::Amd64));
        site.ctl()
            .with_input("secret set talos-worker", "new\n")
            .expect(0);
        site.ctl().ok("node deploy talos --overwrite --yes");

        let mut machine = site.machine(Firmware::Bios, mac(4));
        let disk = |serial: &str| Disk {
            size_bytes: 64 << 20,
            serial: serial.to_owned(),
            wwn: None,
        };
        machine.disks = vec![disk("DATA"), disk("TALOS")];
        let mut vm = site.start_vm(machine);
        vm.power_off().unwrap();
        for (index, names) in ["EFI data", "EFI META STATE EPHEMERAL"].iter().enumerate() {
            let table =
                format!("(echo label: gpt; printf 'size=8MiB, name=%s\\n' {names}) | sfdisk -q $0");
            output(
                Command::new("sh")
                    .args(["-c", &table])
                    .arg(vm.disk_path(index)),
            )
            .unwrap();
        }
        let data = fs::read(vm.disk_path(0)).unwrap();
        vm.power_on().unwrap();
        vm.wait_for_console("booting the profile talos", VM_TIMEOUT)
            .unwrap();
        assert!(fs::read(vm.disk_path(0)).unwrap() == data);
        assert!(fs::read(vm.disk_path(1)).unwrap() == vec![0; 64 << 20]);
    }

    /// There is no mirror here, so it gets no further than its preseed file.
    #[test]
    fn the_debian_installer_starts_once_and_reads_its_preseed_file() {
        let path = "usr/lib/debian-installer/images/13/amd64/text/debian-installer/amd64";
        let folder = images::from_packages("debian-installer-13-netboot-amd64", path).join(path);
        let site = with_examples();
        images::add_real(&site, &[Recipe::Loaders]);
        let folder = folder.display();
        site.ctl().ok(&format!(
            "image add debian-installer --kernel {folder}/linux --initrd {folder}/initrd.gz"
        ));
        let preseed = fs::read_to_string(site.scratch.dir().join("preseed.cfg.j2")).unwrap();
        let early = "d-i preseed/early_command string echo preseeded-{{ node.name }} > /dev/ttyS0; wget -O /dev/null --post-data up {{ report_url }}";
        site.write("preseed.cfg.j2", format!("{preseed}{early}\n"));
        site.ctl().ok("apply site.toml --yes");
        site.ctl().ok("node deploy debian --overwrite --yes");

        let mut vm = site.start_vm(site.machine(Firmware::Bios, mac(1)));
        vm.wait_for_console("preseeded-debian", VM_TIMEOUT).unwrap();
        site.wait_for_boot("debian", State::Deployed);
        vm.power_off().unwrap();
        vm.power_on().unwrap();
        let sent_to_disk = || {
            site.why("debian")
                .timeline
                .iter()
                .any(|moment| moment.detail.contains("booting its own disk"))
        };
        wait_within(VM_TIMEOUT, "the second boot to go to the disk", || {
            sent_to_disk().then_some(())
        });
    }
}
