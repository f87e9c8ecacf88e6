//! The real agent, in a VM behind `ipmi_sim` and at a port where `lldpd` speaks.

use super::bmc::role;
use crate::{
    harness::{
        Firmware, Site, VM_TIMEOUT, assert_contains, bmc::PASSWORD, images, mac, source_tree,
        wait_until, wait_within,
    },
    power::done,
};
use rackd_lab::Disk;
use rackd_model::{DiskState, PciKind, State};
use rackd_protocol::api::Power;
use rackd_recipes::Recipe;

const SWITCH: &str = "configure system hostname leaf-1
configure lldp tx-interval 2
configure lldp portidsubtype local Ethernet7
configure lldp custom-tlv oui 00,80,c2 subtype 1 oui-info 00,2a
";
const NETWORK: &str =
    "printf 'ip_addr:198.18.8.1\\nip_addr_src:static\\nmac_addr:02:00:00:00:08:01\\n'";

#[test]
fn a_vm_tells_its_switch_and_its_bmc_and_is_powered_with_nothing_typed() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    role(&site, "driver = 'ipmi', make_user = true");
    // QEMU runs where the switches are, so the BMC does too, and its port for the VM is on loopback.
    let wires = site.admin.bridge().0.clone();
    let oob = site.scratch.switch("oob").unwrap();
    let address = Some("198.18.8.254/24");
    oob.plug(&site.rack.host, "oob", None, address).unwrap();
    let bridge = oob.bridge().1;
    (wires.ip(&format!("address add 198.18.8.1/24 dev {bridge}"))).unwrap();
    let settings = include_str!("../harness/files/ipmi-lan.conf")
        .replace("endlan", "lan_config_program \"sh ./network\"\nendlan")
        .replace(
            "chassis_control \"sh ./chassis\"",
            "serial 15 127.0.0.1 9002 codec VM",
        );
    site.write("ipmi/lan", settings);
    site.write("ipmi/network", NETWORK);
    site.write(
        "ipmi/commands",
        include_str!("../harness/files/ipmi-commands"),
    );
    let mut command = wires.command("ipmi_sim").unwrap();
    command.args("-n -c lan -f commands -s .".split(' '));
    command.current_dir(site.scratch.dir().join("ipmi"));
    let bmc = wires.spawn("ipmi_sim", &mut command).unwrap();
    wait_until("ipmi_sim to listen", || {
        bmc.check().unwrap();
        wires.run("ss", &["-Hltn"]).unwrap().contains(":9002")
    });
    let users = || {
        let line = format!("-I lanplus -C 3 -H 127.0.0.1 -U admin -P {PASSWORD} -c user list 1");
        (wires.run("ipmitool", &Vec::from_iter(line.split(' ')))).unwrap()
    };
    let before = users();

    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.nvme_sector_bytes = Some(4096);
    machine.disks.push(Disk {
        size_bytes: 1 << 30,
        serial: "NVME1".to_owned(),
        wwn: None,
    });
    let sata = site.write("sata.raw", vec![0; 4 << 20]);
    // QEMU 7.2 crashes if the BMC is connected before it has a bus, which `reconnect` avoids.
    let devices = format!(
        "-chardev socket,id=bmc,host=127.0.0.1,port=9002,reconnect=1 \
         -device ipmi-bmc-extern,id=bmc0,chardev=bmc -device isa-ipmi-kcs,bmc=bmc0 \
         -global nvme.smart_critical_warning=4 -drive if=none,id=sata,format=raw,file={sata} \
         -device ahci,id=ahci -device ide-hd,bus=ahci.0,drive=sata,ver=FW123456"
    );
    machine.extra = devices.split(' ').map(str::to_owned).collect();
    let vm = site.start_vm(machine);
    let found = site.wait_for_boot(mac(1), State::New).inventory.unwrap();
    let inside = found.bmc.as_deref().unwrap();
    let told = format!("{} {}", inside.ip.unwrap(), inside.mac.unwrap());
    assert_eq!(
        (&*told, inside.dhcp),
        ("198.18.8.1 02:00:00:00:08:01", false)
    );
    assert!(inside.firmware.is_some() && found.bios.as_ref().unwrap().date.is_some());
    assert_eq!(found.memory_modules[0].size_bytes, 1 << 30);
    assert!(found.pci.iter().any(|it| it.kind == PciKind::Network));
    let [sata, nvme] = ["/dev/sda", "/dev/nvme0n1"]
        .map(|path| found.disks.iter().find(|it| it.path == path).unwrap());
    let states = [sata, nvme].map(|it| it.health.as_ref().map(|it| it.state));
    assert_eq!(states, [Some(DiskState::Good), Some(DiskState::Failing)]);
    assert_eq!(sata.firmware.as_deref(), Some("FW123456"));
    assert!(nvme.firmware.is_some() && nvme.physical_sector_bytes == Some(4096));

    // The switch speaks only once the machine has enlisted.
    assert_eq!(found.nics[0].lldp, None);
    let script = source_tree().join("tests/it/harness/files/lldpd.sh");
    let mut command = wires.command("sh").unwrap();
    let settings = site.write("lldpd.conf", SWITCH);
    command.arg(script);
    command.args(["-I", vm.cables[0].port(), "-O", &settings]);
    let lldpd = wires.spawn("lldpd", &mut command).unwrap();
    let far = wait_within(VM_TIMEOUT, "a report with the switch", || {
        lldpd.check().unwrap();
        site.node(mac(1)).inventory?.nics[0].lldp.clone()
    });
    assert_eq!(far.to_string(), "leaf-1 port Ethernet7, VLAN 42");
    assert_eq!(users(), before);

    let line = format!("enlist accept {} --name a --role metal", mac(1));
    site.ctl().ok(&line);
    let user = wait_within(VM_TIMEOUT, "the BMC's user", || {
        let bmc = site.node("a").bmc?;
        assert!(
            !bmc.warning
                .unwrap_or_default()
                .contains("could not be made")
        );
        bmc.user
    });
    let after = users();
    let changed = after
        .lines()
        .filter(|line| !before.lines().any(|it| it == *line));
    let changed = Vec::from_iter(changed);
    assert!(user == "rackd" && changed.len() == 1, "{after}");
    assert_contains(changed[0], "4,rackd,");
    let events = site.ctl().ok("events");
    assert_eq!(events.matches("enlisted from").count(), 2, "{events}");
    assert_eq!(done(&site, "power status a").0, Power::On);
    assert_eq!(done(&site, "power off a"), (Power::Off, true));
    wait_until("the VM to lose its power", || vm.check().is_err());
}
