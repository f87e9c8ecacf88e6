//! The API as scripts meet it, and the schemas that describe it and the two files.

mod conformance;
mod document;
mod filters;
pub mod resources;
mod schemas;
mod stream;

use crate::harness::{
    Client, REGION_IP, REGION_PORT, SUBNET, Site, images, mac, programs, source_tree,
};
use rackd_model::{Arch, State};
use serde_json::Value;
use std::{collections::BTreeMap, path::PathBuf, process::Command};

/// Each operation of the document, by a name like `PUT /v1/images/{name}`.
pub fn operations() -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for (path, methods) in rackd_region::openapi()["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            all.insert(
                format!("{} {path}", method.to_uppercase()),
                operation.clone(),
            );
        }
    }
    all
}

/// The one that has schemathesis and jsonschema.
fn python() -> PathBuf {
    let python = programs()
        .rackd
        .with_file_name("../schemathesis/bin/python");
    assert!(
        python.is_file(),
        "schemathesis is missing: scripts/test installs it, with the package python3-venv"
    );
    python
}

fn file(name: &str) -> PathBuf {
    source_tree().join("tests/it/api/files").join(name)
}

/// A host on the transit network, with the region's CA in a file.
struct Workstation {
    client: Client,
    ca: String,
    url: String,
}

impl Workstation {
    fn new(site: &Site) -> Self {
        let client = Client::new(&site.scratch, &site.transit, mac(0x7000));
        client.set_address("198.18.0.50/24");
        Self {
            client,
            ca: site.write("ca.pem", site.ctl().ok("token ca")),
            url: format!("https://{REGION_IP}:{REGION_PORT}"),
        }
    }

    fn curl(&self, token: &str, path: &str) -> Command {
        let mut curl = self.client.host.command("curl").unwrap();
        curl.args([
            "--silent",
            "--show-error",
            "--no-buffer",
            "--cacert",
            &self.ca,
        ]);
        curl.args(["--oauth2-bearer", token, &format!("{}{path}", self.url)]);
        curl
    }
}

fn token(site: &Site, flags: &str) -> String {
    site.ctl()
        .ok(&format!("token create {flags}"))
        .trim()
        .to_owned()
}

/// Gives each list something to show. `more` goes into the table of `db-1`.
///
/// `web-1` is deploying and `db-1` declared, both by the site file. `spare` is
/// ready and `node-525400000004` new, and each of the two has a lease.
fn populate(site: &Site, more: &str) {
    images::add_fakes(site);
    images::put(site, &images::fake_system(site, "arm", Arch::Arm64));
    images::put(site, &images::fake_system(site, "debian-live", Arch::Amd64));
    site.write("name.j2", "{{ cluster.name }}");
    site.apply(&format!(
        "domain = 'lab.example'
        {SUBNET}
        [subnet.storage]
        cidr = '198.19.8.0/24'
        dhcp = 'off'
        [profile.live]
        image = 'live'
        boot = 'always'
        [profile.other]
        image = 'live'
        boot = 'always'
        [role.web]
        profile = 'live'
        [role.db]
        profile = 'live'
        [cluster.idle]
        roles = {{ worker = 'db' }}
        render = ['name.j2']
        [cluster.shop]
        roles = {{ control = 'web' }}
        tags = ['prod']
        render = ['name.j2']
        [node.web-1]
        mac = '{}'
        ip = '198.19.0.11'
        role = 'web'
        zone = 'east'
        tags = ['Stage=Prod']
        [node.db-1]
        mac = '{}'
        ip = '198.19.0.12'
        role = 'db'
        zone = 'west'
        nic.storage = {{ mac = '{}', ip = '198.19.8.12' }}
        {more}",
        mac(1),
        mac(2),
        mac(0x102),
    ));
    for number in [3, 4] {
        let machine = site.client(mac(number));
        machine.lease();
        machine.enlist();
        site.wait_for_state(mac(number), State::New);
    }
    let ctl = site.ctl();
    ctl.ok(&format!("enlist accept {} --name spare", mac(3)));
    ctl.ok("node deploy web-1 --profile other --yes");
    for name in ["one", "two"] {
        ctl.with_input(&format!("secret set {name}"), "hunter2")
            .expect(0);
    }
}
