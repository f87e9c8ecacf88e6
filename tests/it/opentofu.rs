//! The provider, under the real `tofu`, with scripted machines.

mod deployments;

use crate::harness::{Outcome, Site, Tofu, assert_contains, images, mac};
use rackd_model::Origin;
use serde_json::{Value, json};

const PASSWORD: &str = "whsec_aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMg==";

/// Values are spelled as rackd would not print them, and as it takes them all the same.
const EVERY_KIND: &str = r#"
variable "password" {
  ephemeral = true
}
resource "rackd_site" "this" {
  domain = "Lab.Example."
  ntp    = { serve = false }
}
resource "rackd_secret" "hook" {
  name     = "hook"
  value_wo = var.password
}
resource "rackd_image" "os" {
  name    = "os"
  kernel  = "kernel"
  initrds = ["initrd"]
}
resource "rackd_subnet" "admin" {
  name = "admin"
  rack = ["dc0"]
  cidr = "198.19.0.0/24"
  dhcp = "serve"
  pool = ["198.19.0.100-198.19.0.199"]
}
resource "rackd_subnet" "storage" {
  name = "Storage"
  cidr = "198.19.8.0/24"
  dhcp = "off"
  pool = "198.19.8.10-198.19.8.20"
  mtu  = 9000
}
resource "rackd_reservation" "pdu" {
  name = "pdu"
  ip   = cidrhost(rackd_subnet.admin.cidr, 240)
}
resource "rackd_layout" "mirror" {
  name = "mirror"
  root = { disks = { count = 2 }, raid = 1, size = null }
  keep = [{ rotational = true }, { model = "ST*" }]
}
resource "rackd_profile" "live" {
  name       = "live"
  image      = rackd_image.os.id
  boot       = "always"
  cloud_init = "user-data.j2"
}
resource "rackd_host" "kvm" {
  name     = "kvm"
  driver   = "libvirt"
  rack     = "dc0"
  address  = "qemu+tcp://127.0.0.1/system"
  networks = { (rackd_subnet.admin.id) = "br0" }
}
resource "rackd_role" "web" {
  name    = "web"
  profile = rackd_profile.live.id
  power   = { driver = "redfish", boot = "media" }
  vars    = { greeting = "$${not} \"a\" {{ template }}", ports = [80, 443] }
}
resource "rackd_cluster" "shop" {
  name  = "shop"
  roles = { worker = rackd_role.web.id }
}
resource "rackd_webhook" "cmdb" {
  name   = "cmdb"
  url    = "http://127.0.0.1:9/hook"
  secret = { secret = rackd_secret.hook.id }
  events = ["token"]
}
resource "rackd_node" "web" {
  name       = "web-1"
  mac        = "52-54-00-00-00-01"
  ip         = "198.19.0.11"
  role       = rackd_role.web.id
  tags       = ["b", "a"]
  nic        = { (rackd_subnet.storage.id) = { mac = "52:54:00:00:01:01" } }
  depends_on = [rackd_subnet.admin]
}
data "rackd_nodes" "web" {
  where      = ["role=web"]
  depends_on = [rackd_node.web]
}
data "rackd_subnets" "all" {
  depends_on = [rackd_subnet.storage]
}
data "rackd_racks" "all" {}
output "seen" {
  value = [
    rackd_node.web.addresses.storage,
    data.rackd_nodes.web.nodes["web-1"].ip,
    data.rackd_subnets.all.subnets.storage.mtu,
    keys(data.rackd_racks.all.racks),
  ]
}
"#;

fn every_kind(site: &Site) -> Tofu {
    let tofu = Tofu::new(site, "tofu");
    tofu.write("main.tf", EVERY_KIND);
    tofu.write("secret.auto.tfvars", &format!("password = \"{PASSWORD}\""));
    tofu.write("user-data.j2", "#cloud-config\nhostname: {{ node.name }}\n");
    for part in ["kernel", "initrd"] {
        std::fs::write(tofu.dir.join(part), images::program(part, 4096)).unwrap();
    }
    tofu
}

fn live(site: &Site) -> Value {
    site.api("GET", "/v1/site", b"").ok().json::<Value>()["declaration"].take()
}

#[test]
fn every_kind_applies_imports_plans_to_nothing_and_is_destroyed() {
    let site = Site::split();
    let (empty, tofu) = (live(&site), every_kind(&site));
    tofu.exits(0, "plan -out saved");
    tofu.exits(0, "apply saved");
    tofu.assert_plans_nothing();
    assert_eq!(
        tofu.output("seen"),
        json!(["198.19.8.10", "198.19.0.11", 9000, ["dc0"]])
    );
    let node = site.node("web-1");
    assert_eq!((node.owner, node.cluster.is_some()), (Origin::Api, true));
    assert_eq!(node.power_boot, Some(rackd_model::NetworkBoot::Media));
    assert_eq!(
        node.vars["greeting"],
        rackd_model::Var::Text("${not} \"a\" {{ template }}".into())
    );
    let unzip = "import sys, zipfile; z = zipfile.ZipFile(sys.argv[1]); print([z.read(n) for n in z.namelist()])";
    let saved = Outcome::of(
        std::process::Command::new("python3")
            .args(["-c", unzip])
            .arg(tofu.dir.join("saved")),
    );
    for kept in [saved.expect(0).stdout, tofu.state()] {
        assert!(kept.contains("198.19.8.0/24") && !kept.contains(PASSWORD));
    }

    let (before, mut imports) = (live(&site), String::new());
    for (resource, id) in [
        ("site.this", "site"),
        ("subnet.admin", "admin"),
        ("subnet.storage", "storage"),
        ("reservation.pdu", "pdu"),
        ("layout.mirror", "mirror"),
        ("profile.live", "live"),
        ("host.kvm", "kvm"),
        ("role.web", "web"),
        ("cluster.shop", "shop"),
        ("webhook.cmdb", "cmdb"),
        ("node.web", "52:54:00:00:00:01"),
        ("secret.hook", "hook"),
        ("image.os", "os"),
    ] {
        imports += &format!("import {{\nto = rackd_{resource}\nid = \"{id}\"\n}}\n");
    }
    std::fs::remove_file(tofu.dir.join("terraform.tfstate")).unwrap();
    assert_contains(
        &tofu.exits(1, "apply -auto-approve"),
        "subnet admin exists already",
    );
    tofu.write("imports.tf", &imports);
    // Only where an image came from cannot be read back.
    assert_contains(
        &tofu.apply(),
        "13 imported, 0 added, 1 changed, 0 destroyed",
    );
    tofu.assert_plans_nothing();
    assert_eq!(live(&site), before);

    tofu.exits(0, "destroy -auto-approve");
    assert_eq!(live(&site), empty);
    for list in ["image", "secret"] {
        assert_eq!(site.ctl().json::<Value>(&format!("{list} list")), json!([]));
    }
}

#[test]
fn what_is_changed_by_hand_shows_as_drift_and_a_stale_plan_is_refused() {
    let site = Site::split();
    let (tofu, ctl) = (every_kind(&site), site.ctl());
    tofu.apply();
    let id = site.node("web-1").id;
    ctl.ok("node set web-1 --zone b --name other --protected true");
    ctl.with_input("secret set hook", &PASSWORD.replace("aHVu", "YnVu"))
        .expect(0);
    tofu.write("user-data.j2", "#cloud-config\n{}\n");
    let plan = tofu.changes();
    for words in [
        "- zone = \"b\" -> null",
        "rackd_secret.hook will be updated",
        "~ files_digest",
        "0 to add, 3 to change",
    ] {
        assert_contains(&plan, words);
    }
    for command in ["plan -destroy", "plan -replace rackd_node.web"] {
        assert_contains(&tofu.exits(1, command), "other is protected");
    }
    ctl.ok("node set other --protected false");
    tofu.exits(0, "plan -out early -target rackd_profile.live");
    tofu.write("user-data.j2", "#cloud-config\nruncmd: [late]\n");
    assert_contains(&tofu.exits(1, "apply early"), "inconsistent final plan");
    tofu.exits(0, "plan -out saved");
    ctl.ok("node set other --zone c");
    assert_contains(
        &tofu.exits(1, "apply saved"),
        "has changed since it was shown",
    );
    tofu.apply();
    assert_eq!((site.node("web-1").id, site.node("web-1").zone), (id, None));

    ctl.ok("node delete web-1 --yes");
    assert_contains(&tofu.changes(), "rackd_node.web will be created");
    for (good, bad, words) in [
        ("raid = 1", "riad = 1", "did you mean raid?"),
        ("8.10-198.19.8.20", "9.10-198.19.9.20", "198.19.8.0/24"),
        ("user-data.j2", "missing", "cannot read missing"),
    ] {
        tofu.write("main.tf", &EVERY_KIND.replace(good, bad));
        assert_contains(&tofu.exits(1, "plan"), words);
    }
}

#[test]
fn a_site_file_and_the_provider_share_a_site() {
    let site = Site::split().ready();
    let tofu = Tofu::new(&site, "tofu");
    let subnet = |more: &str| {
        format!(
            "import {{\nto = rackd_subnet.admin\nid = \"admin\"\n}}
            resource \"rackd_subnet\" \"admin\" {{
              name = \"admin\"
              rack = \"dc0\"
              cidr = \"198.19.0.0/24\"
              pool = \"198.19.0.100-198.19.0.199\"
              dhcp = \"serve\"
              {more}
            }}"
        )
    };
    tofu.write("main.tf", &subnet("mtu = 1400"));
    assert_contains(&tofu.exits(1, "plan"), "the site file owns subnet admin");
    tofu.write("main.tf", &subnet("mtu = 1400\ntake_over = true"));
    assert_contains(&tofu.apply(), "owner = \"file\" -> \"api\"");
    assert_contains(&site.ctl().fails("plan site.toml"), "belongs to the API");
    site.write(
        "site.toml",
        format!("[node.n]\nmac = '{}'\nip = '198.19.0.9'", mac(1)),
    );
    site.ctl().ok("apply site.toml --prune --yes");
    tofu.assert_plans_nothing();
}

#[test]
fn a_join_token_outlasts_plans_and_lands_in_no_state() {
    let site = Site::split().ready();
    site.add_rack("dc1", 1);
    let tofu = Tofu::new(&site, "tofu");
    tofu.write(
        "main.tf",
        r#"
        ephemeral "rackd_rack" "it" {
          for_each = toset(["dc1", "dc2"])
          name     = each.key
        }
        resource "terraform_data" "host" {
          provisioner "local-exec" {
            command     = "echo \"$JOINED,$NEW\" >tokens"
            environment = {
              JOINED = ephemeral.rackd_rack.it["dc1"].token
              NEW    = ephemeral.rackd_rack.it["dc2"].token
            }
          }
        }
        resource "rackd_rack" "dc1" {
          name = "dc1"
        }"#,
    );
    tofu.apply();
    tofu.assert_plans_nothing();
    let again = site.api("POST", "/v1/racks/dc2/join-token", br#"{ "reuse": true }"#);
    let token = again.ok().json::<Value>()["token"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        std::fs::read_to_string(tofu.dir.join("tokens")).unwrap(),
        format!(",{token}\n")
    );
    assert!(!tofu.state().contains(&token));
    assert_ne!(site.ctl().ok("enlist rack dc2").trim(), token);
    assert_contains(
        &tofu.exits(1, "plan -replace terraform_data.host"),
        "which this would void",
    );
    site.api("DELETE", "/v1/racks/dc2/join-token", b"").ok();
    tofu.exits(0, "destroy -auto-approve");
    assert!(!site.ctl().ok("rack list").contains("dc1"));
}
