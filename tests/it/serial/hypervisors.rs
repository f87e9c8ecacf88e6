//! A real libvirtd, and stand-ins for the WebSockets of Incus and Proxmox.

use super::Attached;
use crate::{
    harness::{
        Libvirt, SUBNET, Site, assert_contains,
        libvirt::URI,
        stand_in::{StandIn, ok, status},
    },
    power::{node, proxmox::TOKEN},
};
use serde_json::json;

/// Its firmware has a menu on the serial port, and waits there.
const DOMAIN: &str = "<domain type='qemu'><name>guest</name><memory unit='MiB'>64</memory>\
    <os><type arch='x86_64'>hvm</type><bios useserial='yes'/>\
    <bootmenu enable='yes' timeout='65000'/></os>\
    <devices><serial type='pty'/><interface type='user'><model type='virtio'/></interface>\
    </devices></domain>";

#[test]
fn libvirts_console_takes_keys_and_is_back_after_a_power_cycle() {
    let site = Site::single();
    let libvirt = Libvirt::start(&site);
    libvirt.virsh(&format!("define {}", site.write("guest.xml", DOMAIN)));
    let keys = format!("driver = 'libvirt', address = '{URI}'");
    let twin = node("twin", 2, &format!("{keys}, name = 'guest'"));
    site.apply(&format!("{SUBNET}{}{twin}", node("guest", 1, &keys)));
    let ctl = site.ctl();
    assert_contains(&ctl.fails("node console guest"), "the VM is off");

    // Paused, so that its first words are not missed.
    libvirt.virsh("start guest --paused");
    let mut ann = Attached::console(&site, &ctl, "ann", "guest");
    libvirt.virsh("resume guest");
    ann.see("Press ESC for boot menu");
    // The first is virsh's own escape key.
    ann.press("\x1d\x1b");
    ann.see("Select boot device");
    assert!(!ann.shown().contains("waiting"), "{}", ann.shown());
    assert_contains(&ctl.fails("node console twin"), "`--force` ends that");

    libvirt.virsh("destroy guest");
    ann.see("the VM is off; waiting");
    libvirt.virsh("start guest --paused");
    ann.see("waiting]\n[connected]");
    ctl.ok("node console twin --force --idle 1s");
    drop(ann);
}

#[test]
fn incus_gives_a_websocket_to_one_client() {
    let site = Site::single();
    let host = StandIn::https(&site.rack.host, move |asked| match &*asked.path {
        "/1.0/instances/a?project=default" => ok(json!({
            "type": "sync",
            "metadata": { "name": "a", "type": "virtual-machine", "status": "Running" },
        })),
        "/1.0/instances/a/console?project=default" => {
            if asked.json()["force"] != true {
                let said = "This console is already connected. Force is required to take it over.";
                return (
                    "500 Internal Server Error".to_owned(),
                    json!({ "error": said }),
                );
            }
            let fds = json!({ "0": "data", "control": "control" });
            ok(json!({ "type": "async", "metadata": { "id": "o-1", "metadata": { "fds": fds } } }))
        }
        "/1.0/operations/o-1/websocket?project=default&secret=control"
        | "/1.0/operations/o-1/websocket?project=default&secret=data" => status(StandIn::UPGRADE),
        _ => status("404 Not Found"),
    });
    host.on_message(|message| [b"echo: ", message].concat());
    let certificate = host.admit_one_client();
    site.ctl()
        .with_input("secret set client", &certificate)
        .expect(0);
    let login = "certificate = { secret = 'client' }";
    let keys = format!("driver = 'incus', address = '{}', {login}", host.url);
    site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
    assert_contains(&site.ctl().fails("node console a"), "`--force` ends that");
    let mut ann = Attached::console(&site, &site.ctl(), "ann", "a --force");
    ann.press("é");
    ann.see("echo: é");
    ann.finish(0);
}

#[test]
fn proxmoxs_terminal_proxy_is_given_its_ticket_and_framed_keys() {
    let site = Site::single();
    let host = StandIn::https(&site.rack.host, |asked| {
        if asked.header("authorization") != Some(&format!("PVEAPIToken={TOKEN}")) {
            return status("401 invalid token value!");
        }
        let path = asked.path.trim_start_matches("/api2/json");
        let data = match path.trim_start_matches("/nodes/pve1/qemu/100") {
            "/cluster/resources?type=vm" => {
                json!([{ "vmid": 100, "node": "pve1", "type": "qemu", "name": "a" }])
            }
            "/status/current" => json!({ "status": "running" }),
            "/config" => json!({ "serial0": "socket" }),
            "/termproxy" if asked.body == "serial=serial0" => {
                json!({ "user": "ops@pve!rackd", "ticket": "PVEVNC:1::a+b", "port": "5900" })
            }
            "/vncwebsocket?port=5900&vncticket=PVEVNC%3A1%3A%3Aa%2Bb" => {
                return status(StandIn::UPGRADE);
            }
            _ => return status("501 Method not implemented"),
        };
        ok(json!({ "data": data }))
    });
    site.ctl().with_input("secret set pve", TOKEN).expect(0);
    let login = "token = { secret = 'pve' }";
    let keys = format!("driver = 'proxmox', address = '{}', {login}", host.url);
    site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
    assert_contains(&site.ctl().fails("node console a"), "refused the token");
    assert_contains(&site.ctl().fails("node console a --force"), "cannot end");
    host.on_message(|message| match message {
        b"ops@pve!rackd:PVEVNC:1::a+b\n" => b"OKlogin: ".to_vec(),
        other => other.to_vec(),
    });
    let mut ann = Attached::console(&site, &site.ctl(), "ann", "a");
    ann.see("login: ");
    ann.press("é");
    ann.see("0:2:é");
    ann.finish(0);
}
