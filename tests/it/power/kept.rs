//! A VM's disks go with it, so one that a layout keeps stops its removal.

use super::{done, proxmox};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, mac, wait_until};
use rackd_model::State;
use rackd_protocol::api::Power;

#[test]
fn no_vm_is_destroyed_with_a_disk_that_its_layout_keeps() {
    let site = Site::single().ready();
    let (server, state) = proxmox::cluster(&site);
    let declare = |layout: &str| {
        site.apply(&format!(
            "domain = 'lab.example'\n{SUBNET}{}[layout.data]\n{layout}\n\
             [profile.live]\nimage = 'live'\nboot = 'always'\n\
             [role.vm]\nprofile = 'live'\nlayout = 'data'\n\
             vm = {{ host = 'pve', cpus = 1, memory = '1GiB', disks = ['8GiB', '9GiB'] }}\n\
             [cluster.c]\nroles = {{ worker = 'vm' }}\n[node.a]\nrole = 'vm'\nmac = '{}'",
            proxmox::host(&server),
            mac(1)
        ));
    };
    let assert_refused = || {
        for line in ["node decompose a --yes", "cluster down c --yes"] {
            let told = site.ctl().fails(line);
            assert_contains(&told, "take keep and preserve out of [layout.data]");
        }
        let state = state.lock().unwrap();
        assert!(state.vms.values().map(|(_, on)| *on).eq([true]));
    };

    // While its disks are not known, any may be meant.
    declare("volume.v = { disks = { min_size = '9GiB' }, mount = '/srv', preserve = true }");
    done(&site, "compose a");
    done(&site, "power on a");
    assert_refused();
    declare("keep = [{ serial = 'none-such' }]");
    assert_refused();

    let client = site.client(mac(1));
    client.boot(Pxe::Uefi);
    client.enlist();
    site.wait_for_state("a", State::Ready);
    declare("keep = [{ min_size = '1MiB' }]");
    assert_refused();
    declare("keep = [{ serial = 'none-such' }]");
    assert_eq!(done(&site, "decompose a"), (Power::Off, true));
}

#[test]
fn a_vm_that_was_removed_by_hand_is_forgotten() {
    let site = Site::single().ready();
    let (server, _) = proxmox::cluster(&site);
    let vm = "vm = { host = 'pve', cpus = 1, memory = '1GiB' }";
    let host = proxmox::host(&server);
    site.apply(&format!("{SUBNET}{host}[node.a]\n{vm}\nmac = '{}'", mac(1)));
    let client = site.client(mac(1));
    client.boot(Pxe::Bios);
    client.enlist();
    site.wait_for_state("a", State::Ready);
    assert_eq!(done(&site, "decompose a"), (Power::Off, false));
    wait_until("its inventory to go", || site.node("a").inventory.is_none());
}
