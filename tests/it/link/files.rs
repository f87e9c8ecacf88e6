//! Images on their way to a rack, and in its cache.

use super::{enlist, events, rack_status, wait_for_error};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, images, mac, wait_until};
use rackd_lab::Layout;
use rackd_model::{Arch, Blob, Image, Payload, State};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Instant,
};

/// Makes `enlist` an image with this kernel.
fn replace_kernel(site: &Site, content: &[u8]) -> Blob {
    let (kernel, initrds) = (images::upload(site, content), Vec::new());
    let image = Image {
        payload: Payload::Kernel { kernel, initrds },
        ..images::fake_system(site, "enlist", Arch::Amd64)
    };
    images::put(site, &image);
    kernel
}

fn cached(site: &Site, blob: Blob) -> PathBuf {
    let folder = site.rack.state_dir().join("rack/blobs");
    folder.join(blob.sha256.to_string())
}

/// Keeps the size. With `rot`, it also keeps the time of the last write.
fn damage(path: PathBuf, rot: bool) {
    let file = File::options().write(true).open(path).unwrap();
    let written = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"damaged", 1000).unwrap();
    if rot {
        file.set_modified(written).unwrap();
    }
}

pub fn bytes_to_rack(site: &Site) -> u64 {
    let counter = "/sys/class/net/transit/statistics/rx_bytes";
    let text = site.rack.host.run("cat", &[counter]).unwrap();
    text.trim().parse().unwrap()
}

fn capped(rate: &str) -> Site {
    let site = Site::split_stopped();
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    roles.rack.as_mut().unwrap().image_rate = Some(rate.to_owned());
    site.rack.configure(&roles).unwrap();
    site.started().ready()
}

#[test]
fn an_image_comes_once_under_its_cap_and_resumes_after_a_crash() {
    const SIZE: u64 = 6_000_000;
    let site = capped("8Mbit/s");
    let (before, began) = (bytes_to_rack(&site), Instant::now());
    let content = images::noise("large", SIZE as usize);
    let kernel = replace_kernel(&site, &content);
    let half = |status: &rackd_protocol::api::RackStatus| {
        status.transfer.files == 0 || status.transfer.received_bytes > SIZE * 2 / 3
    };
    site.rack.wait_for_rack("most of it", half).unwrap();
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_serving().unwrap();
    // However busy the machine is, it cannot be sooner.
    assert!(began.elapsed().as_secs() >= 5);
    assert_eq!(fs::read(cached(&site, kernel)).unwrap(), content);
    let carried = bytes_to_rack(&site) - before;
    assert!((SIZE..SIZE * 3 / 2).contains(&carried), "{carried}");

    site.rack.restart().unwrap();
    for number in [1, 2] {
        site.rack.wait_until_serving().unwrap();
        assert_eq!(site.client(mac(number)).boot(Pxe::Bios).kernel, content);
    }
    assert!(bytes_to_rack(&site) - before - carried < SIZE / 50);
}

#[test]
fn only_changes_travel() {
    let site = Site::split().ready();
    let node = |n| format!("[node.n{n}]\nmac = \"{}\"\nrack = \"dc0\"\n", mac(n));
    let start = bytes_to_rack(&site);
    site.apply(&(SUBNET.to_owned() + &String::from_iter((1..=1000).map(node))));
    let whole = bytes_to_rack(&site);
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    let add = format!("enlist add --mac {} --name late --rack dc0", mac(2000));
    site.ctl().ok(&add);
    site.ctl_of(&site.rack).ok("node show late");
    let (whole, change) = (whole - start, bytes_to_rack(&site) - whole);
    assert!(change < whole / 10, "{change} of {whole}");
}

#[test]
fn orders_and_facts_pass_an_image_and_removing_the_rack_cuts_it() {
    let site = Site::split().ready();
    site.uplink
        .limit_rate("256kbit/s".parse().unwrap())
        .unwrap();
    replace_kernel(&site, &images::noise("slow", 8 << 20));
    let moving = |status: &rackd_protocol::api::RackStatus| status.transfer.received_bytes > 0;
    site.rack.wait_for_rack("the transfer", moving).unwrap();
    let connections = || {
        let listed = site
            .region
            .host
            .run("ss", &["-Htn", "state", "established"]);
        listed.unwrap().lines().count()
    };
    assert_eq!(connections(), 2);
    enlist(&site, 1);
    site.wait_for_state(mac(1), State::New);
    site.ctl().ok("enlist accept --all");
    assert_contains(&site.ctl_of(&site.rack).ok("node list"), "ready");
    assert_eq!(rack_status(&site).transfer.files, 1);
    assert_eq!(events(&site, "rack.connected"), 1);

    site.ctl().ok("rack remove dc0");
    wait_for_error(&site.rack, "removed or replaced");
    wait_until("the region to hold no connection", || connections() == 0);
    assert_eq!(rack_status(&site).transfer.files, 1);
}

#[test]
fn a_damaged_file_in_the_cache_is_not_served_and_is_fetched_again() {
    let site = Site::split().ready();
    let client = site.client(mac(1));
    // One that is checked on the spot, and one that is too large for that.
    for size in [5000, 17 << 20] {
        let content = images::noise("kernel", size);
        let kernel = replace_kernel(&site, &content);
        site.rack.wait_until_serving().unwrap();
        let url = client.fetch_script(Pxe::Bios).kernel_url;
        for while_down in [false, true] {
            site.region.stop().unwrap();
            damage(cached(&site, kernel), while_down);
            if while_down {
                site.rack.restart().unwrap();
                let serves = |it: &rackd_protocol::api::RackStatus| {
                    it.interfaces.iter().any(|it| it.serving)
                };
                site.rack.wait_for_rack("its ports", serves).unwrap();
            }
            assert_eq!(client.get(&url).status, 503);
            site.region.start().unwrap();
            site.rack.wait_until_serving().unwrap();
            assert!(client.get(&url).ok().body == content);
        }
    }
}

#[test]
fn a_file_that_rots_at_the_region_crosses_the_link_only_once() {
    let site = Site::split().ready();
    site.rack.stop().unwrap();
    let content = images::noise("kernel", 1 << 20);
    let kernel = replace_kernel(&site, &content);
    let folder = site.region.state_dir().join("region/blobs");
    damage(folder.join(kernel.sha256.to_string()), true);
    site.rack.start().unwrap();
    wait_until("the region to look again", || {
        site.rack.log().contains("is damaged; add its image again")
    });
    assert_eq!(site.rack.log().matches("arrived with the SHA").count(), 1);
    assert!(!cached(&site, kernel).exists());
    images::upload(&site, &content);
    site.rack.wait_until_serving().unwrap();
}
