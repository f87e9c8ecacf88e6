//! Machines laid out in a folder, as the kernel would show them.

use super::*;
use tempfile::TempDir;

const BOOT: Mac = Mac([2, 0, 0, 0, 0, 1]);

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn place(&self, path: &str) -> std::path::PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(path), contents).unwrap();
    }

    /// Writes `name=value` attributes, and `name>target` links, under `folder`.
    fn device(&self, folder: &str, attributes: &str) {
        for attribute in attributes.split(',') {
            if let Some((name, value)) = attribute.split_once('=') {
                self.file(&format!("{folder}/{name}"), format!("{value}\n"));
            } else if let Some((name, target)) = attribute.split_once('>') {
                let link = self.place(&format!("{folder}/{name}"));
                std::os::unix::fs::symlink(target, link).unwrap();
            }
        }
    }

    fn inventory(&self) -> Inventory {
        take(self.0.path(), BOOT).unwrap()
    }
}

#[test]
fn cores_are_counted_across_sockets() {
    let machine = Machine::new();
    machine.file("proc/cpuinfo", "model\t: 85\nmodel name\t: Xeon Gold\n");
    machine.file("sys/devices/system/cpu/online", "0-7\n");
    for cpu in 0..8 {
        let (socket, first) = (cpu / 4, cpu / 2 * 2);
        machine.device(
            &format!("sys/devices/system/cpu/cpu{cpu}/topology"),
            &format!("physical_package_id={socket},thread_siblings_list={first}-"),
        );
    }
    let cpu = machine.inventory().cpu;
    assert_eq!(cpu.model, "Xeon Gold");
    assert_eq!((cpu.sockets, cpu.cores, cpu.threads), (2, 4, 8));
}

#[test]
fn memory_is_what_is_fitted_or_else_what_is_usable() {
    let machine = Machine::new();
    machine.file("proc/meminfo", "MemTotal:        1000000 kB\n");
    assert_eq!(machine.inventory().memory_bytes, 1_024_000_000);
    let table = "sys/firmware/dmi/tables/DMI";
    machine.file(table, smbios::tests::module(1, 1024, 0));
    assert_eq!(machine.inventory().memory_bytes, 1 << 30);
    machine.file(table, smbios::tests::module(1, 512, 0));
    assert_eq!(machine.inventory().memory_bytes, 1_024_000_000);
}

#[test]
fn firmware_and_identity_are_read() {
    let machine = Machine::new();
    let mode = || {
        (
            machine.inventory().firmware,
            machine.inventory().secure_boot,
        )
    };
    assert_eq!(mode(), (Firmware::Bios, false));
    machine.file(SECURE_BOOT, [6, 0, 0, 0, 0]);
    assert_eq!(mode(), (Firmware::Uefi, false));
    machine.file(SECURE_BOOT, [6, 0, 0, 0, 1]);
    assert_eq!(mode(), (Firmware::Uefi, true));

    machine.file(SBAT_LEVEL, b"\x06\0\0\0sbat,1,2025021800\nshim,4\ngrub,5\n");
    let level = machine.inventory().sbat_level;
    assert_eq!((level.len(), level["shim"], level["grub"]), (3, 4, 5));

    machine.device("sys/class/dmi/id", "sys_vendor=A\x1bB ,product_serial=  ");
    let system = machine.inventory().system;
    assert_eq!((system.vendor, system.serial), (Some("A B".into()), None));
}

#[test]
fn each_kind_of_disk_gives_its_identity() {
    let machine = Machine::new();
    for (name, attributes) in [
        ("sda", "device/model=Samsung SSD 870 ,device/wwid=naa.5002"),
        ("sdb", "device/model=PERC H730 ,device/wwid=t10.ATA X"),
        ("vda", "serial=root,device/vendor=0x1af4"),
        ("nvme0n1", "device/model=P5 ,device/serial=N1 ,wwid=eui.01"),
        ("nvme1n1", "device/serial=N2,wwid=nvme.1b36-4e32"),
    ] {
        machine.device(&format!("sys/block/{name}"), attributes);
        machine.device(&format!("sys/block/{name}"), "size=2048");
    }
    machine.file("sys/block/sda/device/vpd_pg80", b"\0\x80\0\x08  S6PN\0\0");
    let model = format!("{:40}", "aSsmnu gSS D78 0VE OT1 B");
    let page = [&[0; 114], model.as_bytes(), &[0; 418]].concat();
    machine.file("sys/block/sda/device/vpd_pg89", page);

    let identity = |disk: rackd_model::Disk| {
        assert_eq!(disk.size_bytes, 1 << 20);
        let parts = [Some(disk.path), disk.model, disk.serial, disk.wwn];
        parts.map(Option::unwrap_or_default).join("|")
    };
    let disks = machine.inventory().disks.into_iter().map(identity);
    assert_eq!(
        disks.collect::<Vec<_>>(),
        [
            "/dev/sda|Samsung SSD 870 EVO 1TB|S6PN|0x5002",
            "/dev/sdb|PERC H730||",
            "/dev/vda||root|",
            "/dev/nvme0n1|P5|N1|eui.01",
            "/dev/nvme1n1||N2|",
        ]
    );
}

#[test]
fn a_disk_is_blank_only_if_both_ends_are_read_as_zero() {
    let machine = Machine::new();
    machine.device("sys/block/sda", "size=6144,device/type=0");
    let with_byte_at = |at: usize| {
        let mut content = vec![0; 3 << 20];
        content[at] = 1;
        machine.file("dev/sda", content);
        let disk = machine.inventory().disks.remove(0);
        (disk.blank, disk.fingerprint)
    };
    let unread = machine.inventory().disks.remove(0);
    assert_eq!((unread.blank, unread.fingerprint), (false, None));
    let zeros = Some(rackd_model::Digest::of(&vec![0; 1 << 20]));
    assert_eq!(with_byte_at(1 << 20), (true, zeros));
    assert_eq!(with_byte_at(2 << 20), (false, zeros));
    let (blank, fingerprint) = with_byte_at((1 << 20) - 1);
    assert!(!blank && fingerprint.is_some() && fingerprint != zeros);
}

#[test]
fn what_only_looks_like_a_disk_is_left_out() {
    let machine = Machine::new();
    for (name, attributes) in [
        ("loop0", "size=9"),
        ("sr0", "size=9,device/type=5"),
        ("sdc", "size=0,device/type=0"),
        ("nvme0c0n1", "size=9,hidden=1,device/serial=N1"),
        ("mmcblk0boot0", "size=9,device/name=M"),
    ] {
        machine.device(&format!("sys/block/{name}"), attributes);
    }
    assert_eq!(machine.inventory().disks, []);
}

#[test]
fn nics_are_the_ports_with_a_lasting_address() {
    let machine = Machine::new();
    let nic = |name: &str, last: u8, attributes: &str| {
        let attributes = format!("address=02:00:00:00:00:{last:02x},{attributes}");
        machine.device(&format!("sys/class/net/{name}"), &attributes);
    };
    nic(
        "eth0",
        1,
        "type=1,device/driver>../ice,carrier=1,speed=25000",
    );
    nic("eth1", 2, "type=1,device/driver>../ice,carrier=0,speed=-1");
    nic("usb0", 3, "type=1,device/subsystem>../bus/usb");
    nic("eth2", 4, "type=1,device/driver>../x,addr_assign_type=1");
    nic("ib0", 5, "type=32,device/driver>../mlx5_core");
    nic("bond0", 6, "type=1");

    let nics = machine.inventory().nics;
    let seen = nics
        .iter()
        .map(|nic| (nic.mac.0[5], nic.link, nic.speed_mbps, nic.usb));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (1, true, Some(25000), false),
            (2, false, None, false),
            (3, false, None, true),
        ]
    );
    assert_eq!(nics[0].driver.as_deref(), Some("ice"));
}

#[test]
fn a_nics_pci_address_is_the_nearest_above_it() {
    let machine = Machine::new();
    let device = "sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.1/virtio2";
    machine.file(&format!("{device}/uevent"), "");
    let root = machine.0.path().display();
    let attributes = format!("address=02:00:00:00:00:01,type=1,device>{root}/{device}");
    machine.device("sys/class/net/eth0", &attributes);
    let nics = machine.inventory().nics;
    assert_eq!(nics[0].pci.as_deref(), Some("0000:3b:00.1"));
}

#[test]
fn a_disks_modules_are_its_controllers_and_those_of_the_buses_that_hide_it() {
    let machine = Machine::new();
    let root = machine.0.path().display().to_string();
    // Each device on the way down, with its driver and that driver's module.
    let chain = |top: &str, devices: &str| {
        let mut path = format!("sys/devices/{top}");
        for (depth, device) in devices.split(' ').enumerate() {
            path += &format!("/{depth}");
            machine.file(&format!("{path}/uevent"), "");
            if let Some((driver, module)) = device.split_once(':') {
                let folder = format!("sys/drivers/{top}/{driver}");
                machine.file(&format!("{folder}/bind"), "");
                machine.device(&path, &format!("driver>{root}/{folder}"));
                if !module.is_empty() {
                    machine.device(&folder, &format!("module>../{module}"));
                }
            }
        }
        format!("{root}/{path}")
    };
    let shared = chain("shared", "pcieport: nvme:nvme -");
    machine.device(
        "sys/devices/subsystem",
        &format!("nvme2>{shared},nvme2n1/size=9"),
    );
    for (name, device) in [
        (
            "sda",
            chain(
                "raid",
                "pcieport:port megaraid_sas:megaraid_sas - - sd:sd_mod",
            ),
        ),
        ("sdb", chain("built-in", "pcieport:port ahci: - sd:sd_mod")),
        (
            "vda",
            chain("vm", "virtio-pci:virtio_pci virtio_blk:virtio_blk"),
        ),
        ("nvme0n1", chain("vmd", "vmd:vmd pcieport:port nvme:nvme -")),
        ("nvme2n1", format!("{root}/sys/devices/subsystem")),
    ] {
        let attributes = format!("size=2048,queue/logical_block_size=4096,device>{device}");
        machine.device(&format!("sys/block/{name}"), &attributes);
    }
    let xen = chain("xen", "vif:xen_netfront");
    let attributes = format!("type=1,address={BOOT},device>{xen}");
    machine.device("sys/class/net/eth0", &attributes);

    let found = machine.inventory();
    let modules: Vec<_> = found.disks.iter().map(|it| it.modules.join(" ")).collect();
    let expected = [
        "megaraid_sas",
        "",
        "virtio_blk virtio_pci",
        "nvme vmd",
        "nvme",
    ];
    assert_eq!(modules, expected);
    assert_eq!(found.disks[0].sector_bytes, Some(4096));
    assert_eq!(found.nics[0].modules, ["xen_netfront"]);
}

#[test]
fn a_disk_is_named_by_where_it_is_plugged_in() {
    let machine = Machine::new();
    machine.device("sys/class/ata_port/ata7", "port_no=3");
    machine.device("sys/class/sas_device/end_device-4:0:2", "phy_identifier=9");
    machine.device("sys/class/sas_device/expander-4:0", "sas_address=0x5001");
    machine.device("sys/class/sas_port/port-4:0:2", "num_phys=1");
    let sas = "host4/port-4:0/expander-4:0/port-4:0:2/end_device-4:0:2/target4:0:2/4:0:2:0";
    for (index, (device, expected)) in [
        ("0000:00:04.0/virtio2", Some("pci-0000:00:04.0")),
        (
            "0000:00:1c.0/0000:3b:00.0/nvme/nvme5",
            Some("pci-0000:3b:00.0-nvme-2"),
        ),
        (
            "0000:00:0e.0/pci10000:00/10000:00:02.0/10000:01:00.0/nvme/nvme1",
            Some("pci-0000:00:0e.0-pci-10000:01:00.0-nvme-2"),
        ),
        (
            "0000:00:17.0/ata7/host6/target6:0:0/6:0:0:0",
            Some("pci-0000:00:17.0-ata-3.0"),
        ),
        (
            "0000:00:05.0/host9/target9:2:1/9:2:1:0",
            Some("pci-0000:00:05.0-scsi-0:2:1:0"),
        ),
        (
            &format!("0000:00:06.0/{sas}"),
            Some("pci-0000:00:06.0-sas-exp0x5001-phy9-lun-0"),
        ),
        (
            "0000:00:14.0/usb1/1-2/1-2:1.0/host3/target3:0:0/3:0:0:0",
            None,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let device = format!("devices/pci0000:00/{device}");
        machine.file(&format!("sys/{device}/uevent"), "");
        let attributes = format!("size=2048,nsid=2,device>../../{device}");
        machine.device(&format!("sys/block/d{index}"), &attributes);
        let disk = machine.inventory().disks.remove(index);
        assert_eq!(disk.by_path.as_deref(), expected, "{device}");
    }
}

#[test]
fn cards_are_grouped_and_the_boards_helpers_left_out() {
    let machine = Machine::new();
    for (address, attributes) in [
        ("00:00.0", "class=0x060000,vendor=0x8086,device=0x09a2"),
        ("03:00.0", "class=0x030000,vendor=0x1a03,device=0x2000"),
        ("17:00.0", "class=0x030200,vendor=0x10de,device=0x2330"),
        ("3b:00.0", "class=0x020000,vendor=0xabcd,device=0x0001"),
        (
            "3b:00.2",
            "class=0x020000,vendor=0xabcd,device=0x0002,physfn>.",
        ),
        ("ca:00.0", "class=0x030200,vendor=0x10de,device=0x2330"),
    ] {
        machine.device(&format!("sys/bus/pci/devices/0000:{address}"), attributes);
    }
    machine.device("sys/class/dmi/id", "bios_version=2.1,bios_date=03/15/2024");
    let found = machine.inventory();
    let each = found.pci.iter();
    let each = each.map(|it| format!("{} {} {}", it.addresses.len(), it.kind, it.name()));
    let expected = [
        "2 gpu NVIDIA 10de:2330",
        "1 display ASPEED 1a03:2000",
        "1 network abcd:0001",
    ];
    assert_eq!(Vec::from_iter(each), expected);
    assert_eq!(found.bios.unwrap().to_string(), "2.1 of 2024-03-15");
}

#[test]
fn only_a_vm_with_prompt_controllers_need_not_wait_for_disks() {
    assert!(disks_may_be_late(Machine::new().0.path()));
    for (folder, attributes, late) in [
        ("class/scsi_host/host1", "proc_name=virtio_scsi", false),
        ("class/scsi_host/host1", "proc_name=mpt3sas", true),
        ("class/nvme/nvme0", "state=connecting", true),
        ("bus/usb/devices/usb1", "speed=480", true),
    ] {
        let machine = Machine::new();
        machine.device("sys/bus/virtio/devices/virtio0", "device=1");
        machine.device("sys/class/scsi_host/host0", "proc_name=ahci");
        machine.device(&format!("sys/{folder}"), attributes);
        assert_eq!(disks_may_be_late(machine.0.path()), late, "{attributes}");
    }
}
