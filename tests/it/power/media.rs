//! Virtual media, with a stand-in for the BMC and a scripted machine.

use super::{done, fails, fake_bmc::*, node};
use crate::harness::{
    Pxe, SUBNET, Site, assert_contains, images, mac, stand_in::status, wait_until,
};
use rackd_model::{Arch, Image, NetworkBoot, Payload, State};
use rackd_protocol::api::{Power, PowerFault};
use serde_json::json;

const MEDIA: &str = ", boot = 'media'";
const CYCLE: &str = "power cycle a --network";

/// Noise, with a blank file where a response's first two pieces meet.
fn image(dialect: &str) -> Vec<u8> {
    let blank = format!("{:4096}", format!("rackd-medium:{dialect}"));
    let (before, after) = (images::noise(dialect, 255 << 10), images::noise("end", 999));
    [&before[..], blank.as_bytes(), &after[..]].concat()
}

fn add_media(site: &Site, own_shim: bool) {
    let files = [
        ("media.iso", image("ipxe")),
        ("media-signed.iso", image("grub")),
        ("shimx64-media.efi", images::fake("loaders", "shimx64.efi")),
        (
            "shimx64.efi",
            images::fake(if own_shim { "own" } else { "loaders" }, "shimx64.efi"),
        ),
    ];
    let files = files.map(|(name, bytes)| (name.parse().unwrap(), images::upload(site, &bytes)));
    let loaders = Image {
        name: Image::LOADERS.parse().unwrap(),
        arch: None,
        secret: false,
        payload: Payload::Files,
        files: files.into(),
        contents: None,
    };
    images::put(site, &loaders);
}

fn start() -> (Site, FakeBmc) {
    let site = Site::single().ready();
    add_media(&site, false);
    let bmc = FakeBmc::start(&site);
    bmc.declare(&site, MEDIA);
    (site, bmc)
}

fn inserted(bmc: &FakeBmc, drive: &str) -> String {
    let image = bmc.resources()[drive]["Image"].clone();
    image.as_str().unwrap_or_default().to_owned()
}

#[test]
fn the_medium_is_served_chosen_again_after_each_boot_and_ejected_for_the_disk() {
    let (site, bmc) = start();
    assert_eq!(site.node("a").power_boot, Some(NetworkBoot::Media));
    bmc.change(
        DRIVE,
        json!({ "Inserted": true, "Image": "http://other/old.iso" }),
    );
    assert_eq!(done(&site, CYCLE), (Power::On, true));
    assert_eq!(
        bmc.changed_paths(),
        ["/eject", "/insert", "/reset", SYSTEM, "/reset"]
    );
    assert_eq!(
        (bmc.boot("Target"), bmc.boot("Enabled")),
        (json!("Cd"), json!("Once"))
    );

    assert_eq!(site.why("a").causes[0].code, "no_medium");

    // The BMC has an address of its own, which the rack knows nothing of.
    let (url, reader, stored) = (inserted(&bmc, DRIVE), site.client(mac(9)), image("ipxe"));
    assert!(
        url.starts_with("http://198.19.0.1/") && url.ends_with(".iso"),
        "{url}"
    );
    reader.set_address("198.19.0.9/24");
    let head = reader.http("HEAD", &url, &[], &[]).ok();
    assert_eq!(
        head.header("Content-Length"),
        Some(&*stored.len().to_string())
    );
    let (whole, blank) = (reader.get(&url).ok().body, (255 << 10)..(259 << 10));
    let script = String::from_utf8(whole[blank.clone()].to_vec()).unwrap();
    assert_contains(&script, "http://198.19.0.1/rackd/script/");
    assert_contains(&script, &mac(1).to_string());
    assert!(whole[..blank.start] == stored[..blank.start]);
    assert!(whole[blank.end..] == stored[blank.end..]);
    let part = reader.http("GET", &url, &[("Range", "bytes=261000-265300")], &[]);
    assert!(part.status == 206 && part.body == whole[261_000..=265_300]);
    assert_eq!(reader.get(&url.replace(".iso", "0.iso")).status, 404);

    site.rack.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    let used_up = json!({ "Boot": { "BootSourceOverrideEnabled": "Disabled" } });
    bmc.change(SYSTEM, used_up);
    let machine = site.client(mac(1));
    machine.fetch_script(Pxe::Uefi);
    wait_until("another order", || bmc.boot("Enabled") == "Once");
    assert_eq!(bmc.changed_paths(), [SYSTEM]);

    machine.enlist();
    site.wait_for_state("a", State::Ready);
    site.ctl().ok("node adopt a");
    assert_contains(&machine.fetch_script(Pxe::Uefi).script, "its own disk");
    wait_until("an empty drive", || inserted(&bmc, DRIVE).is_empty());
    assert_eq!(bmc.boot("Enabled"), "Disabled");

    images::put(&site, &images::fake_system(&site, "rescue", Arch::Amd64));
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT";
    site.write("key.pub", key);
    site.apply(&format!(
        "{SUBNET}{}protected = false",
        bmc.node("a", 1, MEDIA)
    ));
    for (line, medium) in [
        ("rescue a --ssh-key key.pub", &*url),
        ("rescue a --exit", ""),
        ("release a --erase quick --all-disks", &*url),
    ] {
        bmc.change(SYSTEM, json!({ "PowerState": "Off" }));
        site.ctl().ok(&format!("node {line} --yes"));
        wait_until("a start", || bmc.resources()[SYSTEM]["PowerState"] == "On");
        // This waits its turn, until the rack too has seen the machine on.
        assert_eq!(done(&site, "power status a"), (Power::On, false));
        assert_eq!(inserted(&bmc, DRIVE), medium, "{line}");
        assert_eq!(bmc.boot("Enabled") == "Once", !medium.is_empty(), "{line}");
    }
}

#[test]
fn dell_supermicro_and_lenovo_each_get_the_medium_their_own_way() {
    let (site, bmc) = start();
    let targets = json!({ "BootSourceOverrideTarget@Redfish.AllowableValues": ["Cd", "UsbCd"] });
    for (model, target) in [("SYS-121H", "UsbCd"), ("ARS-111GL-NHR", "Cd")] {
        let system = json!({ "Manufacturer": "Supermicro", "Model": model, "Boot": targets });
        bmc.change(SYSTEM, system);
        done(&site, CYCLE);
        assert_eq!(bmc.boot("Target"), target);
        let insert = bmc.changes().into_iter().find(|it| it.0 == "/insert");
        assert_eq!(insert.unwrap().1, json!({ "Image": inserted(&bmc, DRIVE) }));
    }

    bmc.overrule(|_, asked| {
        let lacks = asked.path == "/insert" && asked.json()["TransferProtocolType"] != "HTTP";
        complaint("400 Bad", "ActionParameterMissing TransferProtocolType").filter(|_| lacks)
    });
    let dell = json!({ "Dell": { "DellAttributes": [link("/dell/System"), link("/dell/1")] } });
    bmc.change(MANAGER, json!({ "Links": { "Oem": dell } }));
    bmc.change(
        "/dell/1",
        json!({ "Attributes": { "ServerBoot.1.BootOnce": "Disabled" } }),
    );
    done(&site, CYCLE);
    let once = json!({
        "ServerBoot.1.BootOnce": "Enabled", "ServerBoot.1.FirstBootDevice": "VCD-DVD",
    });
    assert_eq!(bmc.resources()["/dell/1"]["Attributes"], once);
    assert!(!bmc.changed_paths().contains(&SYSTEM.to_owned()));

    // Lenovo's drives are the system's, have no actions, and do not all take a URL.
    bmc.change(SYSTEM, json!({ "VirtualMedia": link("/own") }));
    bmc.change("/own", members(&["/RDOC1", "/EXT1"]));
    for drive in ["/RDOC1", "/EXT1"] {
        bmc.change(drive, json!({ "MediaTypes": ["CD"], "Inserted": false }));
    }
    bmc.overrule(|_, it| (it.method == "PATCH" && it.path == "/RDOC1").then(|| status("405 No")));
    done(&site, CYCLE);
    assert_contains(&inserted(&bmc, "/EXT1"), "/rackd/media/");
    assert_eq!(bmc.resources()["/EXT1"]["Inserted"], true);

    // Somebody else's image stays while another drive will do.
    let theirs = "http://other/drivers.iso";
    bmc.overrule(|_, _| None);
    bmc.change("/RDOC1", json!({ "Inserted": true, "Image": theirs }));
    bmc.change("/EXT1", json!({ "Inserted": false, "Image": null }));
    done(&site, CYCLE);
    assert_eq!(inserted(&bmc, "/RDOC1"), theirs);
    assert_contains(&inserted(&bmc, "/EXT1"), "/rackd/media/");
}

#[test]
fn what_would_stop_the_medium_is_told_before_the_power_is_cut() {
    let site = Site::single().ready();
    let bmc = FakeBmc::start(&site);
    bmc.declare(&site, MEDIA);
    fails(
        &site,
        CYCLE,
        PowerFault::Unconfigured,
        "image build loaders",
    );
    add_media(&site, true);

    bmc.overrule(|_, it| (it.path == "/insert").then(|| status("400 No Licence")));
    let error = fails(&site, CYCLE, PowerFault::Refused, "did not take http://");
    assert_contains(&error, "No Licence");
    bmc.overrule(|_, _| None);
    bmc.change(DRIVE, json!({ "Inserted": true, "ConnectedVia": "Applet" }));
    fails(
        &site,
        CYCLE,
        PowerFault::Refused,
        "no free virtual CD drive",
    );
    bmc.change(DRIVE, json!({ "Inserted": false, "ConnectedVia": "URI" }));

    // The rack serves nothing at the address from which it reaches this one.
    site.rack
        .host
        .ip("address add 198.18.77.1/32 dev lo")
        .unwrap();
    let far = crate::harness::stand_in::StandIn::on(&site.rack.host, "198.18.77.1:0", {
        let all = bmc.resources().clone();
        move |asked| answer(&mut all.clone(), asked)
    });
    let keys = format!("{LOGIN}, address = '{}'{MEDIA}", far.url);
    site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
    fails(
        &site,
        CYCLE,
        PowerFault::Unconfigured,
        "add that interface to admin",
    );

    bmc.declare(&site, MEDIA);
    bmc.change(SYSTEM, json!({ "SecureBoot": link("/secure") }));
    bmc.change("/secure", json!({ "SecureBootEnable": true }));
    fails(
        &site,
        CYCLE,
        PowerFault::Unconfigured,
        "set secure_boot = true",
    );
    site.apply(&format!(
        "{SUBNET}{}secure_boot = true",
        bmc.node("a", 1, MEDIA)
    ));
    fails(
        &site,
        CYCLE,
        PowerFault::Unconfigured,
        "its own shimx64.efi",
    );
    assert!(!bmc.changed_paths().contains(&"/reset".to_owned()));

    add_media(&site, false);
    done(&site, CYCLE);
    let (url, reader) = (inserted(&bmc, DRIVE), site.client(mac(9)));
    reader.set_address("198.19.0.9/24");
    assert_contains(
        &String::from_utf8_lossy(&reader.get(&url).ok().body),
        "net_dhcp",
    );
    site.ctl().ok("node adopt a");
    fails(&site, CYCLE, PowerFault::Refused, "leave out --network");
    assert_eq!(reader.get(&url).status, 404);
}
