//! The overview and the boot storm give no good news that they cannot vouch for.

use super::{CONFIRM, assert_clean, console, go, site_with};
use crate::harness::{
    Pxe, SUBNET, Site, assert_contains, images, mac,
    stand_in::{StandIn, status},
    wait_until,
};
use rackd_lab::Layout;
use rackd_model::{Arch, Image, Payload, State};
use std::sync::atomic::{AtomicU16, Ordering};

#[test]
fn the_overview_names_what_is_missing_away_or_stuck() {
    let site = Site::split_stopped();
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    roles.rack.as_mut().unwrap().image_rate = Some("1Mbit/s".to_owned());
    site.rack.configure(&roles).unwrap();
    let site = site.started();
    site.apply(&format!(
        "{SUBNET}[subnet.far]\nrack = 'dc9'\ncidr = '198.19.9.0/24'\ndhcp = 'serve'
        [profile.p]\nimage = 'ghost'\nboot = 'always'"
    ));
    let declare = format!("enlist add --mac {} --name n --ip 198.19.0.9", mac(1));
    site.ctl().ok(&declare);
    let browser = console(&site, "operator");
    for worry in [
        "no image called loaders",
        "image ghost",
        "dc9 has not joined",
    ] {
        browser.see(".worries", worry);
    }
    browser.see(".steps", "Build the loaders");
    browser.see(".figure", "1 of 2");

    // Doctor listens for some seconds, and answers after the operator has left.
    browser.click("button", "Run doctor");
    browser.see("dialog", "checking themselves");
    go(&browser, "images");
    browser.see("[data-key=ghost]", "missing");
    let answered = "return performance.getEntriesByType('resource')
        .some(it => it.name.endsWith('/v1/doctor'))";
    wait_until("doctor to answer", || browser.run(answered) == true);
    go(&browser, "nodes/n");
    browser.see("h1", "declared");
    assert_eq!(browser.texts("dialog"), [""; 0]);

    // A rack that is away has no backlog that anyone knows.
    site.rack.stop().unwrap();
    browser.click("button", "Edit");
    browser.fill("dialog [name=zone]", "a");
    browser.click(CONFIRM, "Save");
    browser.see(".toast", "dc0 is away");
    go(&browser, "");
    browser.see(".figure", "backlog not known");
    browser.see(".figure", "no rack answers");
    let listed = site.ctl().ok("rack list");
    assert!(listed.split_whitespace().all(|it| it != "0"), "{listed}");

    // Meanwhile the region loses a file.
    let lost = images::fake_system(&site, "lost", Arch::Amd64);
    images::put(&site, &lost);
    let file = lost.blobs().next().unwrap().sha256.to_string();
    std::fs::remove_file(site.region.state_dir().join("region/blobs").join(file)).unwrap();
    site.rack.start().unwrap();
    browser.count(".toast", 0);
    browser.see(".worries", "cannot be fetched from the region");
    browser.see(".racks", "cannot be fetched");
    assert_contains(&site.ctl().ok("rack list"), "cannot fetch 1 file");
    go(&browser, "images");
    browser.see("[data-key=lost]", "cannot be fetched");
    site.ctl().ok("image remove lost --yes");

    // A file that has arrived still counts towards the progress.
    let files = |count| {
        let waited = (site.rack).wait_for_rack("its files", |it| it.transfer.files == count);
        waited.unwrap();
        site.rack.status().unwrap().rack.unwrap().transfer
    };
    files(0);
    let payload = Payload::Kernel {
        kernel: images::upload(&site, &images::noise("kernel", 8 << 20)),
        initrds: vec![images::upload(&site, &images::noise("initrd", 512 << 10))],
    };
    let big = images::fake_system(&site, "big", Arch::Amd64);
    images::put(&site, &Image { payload, ..big });
    let transfer = files(1);
    assert_eq!(transfer.total_bytes, (8 << 20) + (512 << 10));
    assert!(transfer.received_bytes >= 512 << 10);
    go(&browser, "");
    browser.see(".racks", "of 8.5 MiB");
    assert_clean(&browser);
}

#[test]
fn a_storm_gives_each_machine_its_own_cause_and_lists_them_all() {
    const MACHINES: u16 = 14;
    let site = Site::single();
    let outlet = AtomicU16::new(100);
    let switch = StandIn::http(&site.rack.host, move |_| {
        let outlet = outlet.fetch_add(1, Ordering::Relaxed);
        status(&format!("400 No outlet {outlet}"))
    });
    let mut file = format!(
        "[role.web]\nprofile = 'live'\npower = {{ driver = 'webhook', address = '{}' }}\n",
        switch.url
    );
    for number in 1..=MACHINES {
        file += &format!(
            "[node.n{number:02}]\nmac = '{}'\nrole = 'web'\n",
            mac(number)
        );
    }
    let site = site_with(site, &file);
    let client = site.client(mac(99));
    for number in 1..=MACHINES {
        client.ask(&Pxe::Uefi.firmware_discover(mac(number)));
    }
    site.ctl().ok("node deploy --role web --yes");
    for number in 1..=MACHINES {
        site.wait_for_state(mac(number), State::Failed);
    }

    let browser = console(&site, "viewer");
    go(&browser, "storm");
    browser.see(".groups.stopped .amount", "14");
    browser.count(".groups .alike", 12);
    browser.click(".groups button", "and 2 more");
    browser.count("dialog .alike", MACHINES.into());
    for (number, shown) in (1..).zip(browser.texts("dialog .alike")) {
        let cause = site.node(mac(number)).cause.unwrap();
        let outlet = &cause[cause.find("No outlet").unwrap()..][..13];
        assert_contains(&shown, outlet);
        assert_contains(&shown, &format!("n{number:02}"));
    }
    browser.click("dialog a", "n14");
    browser.see("h1", "n14");
    assert_clean(&browser);
}
