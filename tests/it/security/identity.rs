//! A node's secrets go to its TPM alone. The machines are scripted, and their TPMs are swtpm.

use super::{
    caught_up,
    impostors::{finished, user_data},
};
use crate::{
    grants::{self, Machine},
    harness::{Client, Pxe, SUBNET, Site, assert_contains, http::Response, images, inventory, mac},
};
use rackd_model::{Arch, Digest, Evidence, Id, Image, Inventory, State, Tpm};
use rackd_protocol::link::{
    agent::{Attempt, CLAIM_PATH, Claim, ENLIST_PATH, Enlistment, Job, ORDERS_PATH, Order, Seed},
    agent_tls::Endpoint,
    kexec::{LOADED_PATH, Loaded, START_PATH, Start, System},
};

pub const SECRET: &str = "s3cr3t-join-token";
pub const PROFILES: &str = r#"
[profile.ram]
image = "live"
boot = "always"
cloud_init = "data.j2"
[profile.installer]
image = "agent-iso"
boot = "once"
cmdline = "root={{ files.rootfs }}"
[profile.disk]
image = "cloud"
cloud_init = "data.j2"
"#;

/// Adds what [`PROFILES`] need.
pub fn furnish(site: &Site) {
    site.ctl().with_input("secret set join", SECRET).expect(0);
    site.write("data.j2", "#cloud-config\nruncmd: ['{{ secrets.join }}']\n");
    grants::add_disk_image(site);
    let rootfs = (
        "rootfs".parse().unwrap(),
        images::upload(site, SECRET.as_bytes()),
    );
    let iso = Image {
        secret: true,
        files: [rootfs].into(),
        ..images::fake_system(site, "agent-iso", Arch::Amd64)
    };
    images::put(site, &iso);
}

/// The declared node `n`, with these further keys.
pub(super) fn site_with(subnet: &str, node: &str) -> Site {
    let site = Site::split().ready();
    furnish(&site);
    apply(&site, subnet, node);
    site
}

pub(super) fn apply(site: &Site, subnet: &str, node: &str) {
    let n = format!("[node.n]\nmac = '{}'\nprofile = 'ram'\n{node}", mac(1));
    site.apply(&format!("{SUBNET}{subnet}\n{PROFILES}{n}"));
}

/// A machine with the MAC, the serial number and the UUID of `n`.
pub(super) fn twin(site: &Site, tpm: bool) -> Client {
    let client = site.client(mac(1));
    match tpm {
        true => client.with_tpm(&site.scratch),
        false => client,
    }
}

/// Two machines cannot use one address at a time.
pub(super) fn only(site: &Site, client: &Client, others: &[&Client]) {
    others.iter().for_each(|it| it.cable.cut().unwrap());
    client.cable.mend().unwrap();
    client.lease();
    site.rack.host.ip("neigh flush all").unwrap();
}

pub fn start(client: &Client, deployment: Id) -> Response {
    let (mac, inventory) = (client.mac, inventory(client.mac));
    client.post(
        START_PATH,
        &Start {
            mac,
            deployment,
            inventory,
        },
    )
}

/// From power-on until the agent may fetch the system.
pub fn start_by_agent(client: &Client) -> System {
    client.restart();
    let Order::Start { deployment } = client.enlist().order else {
        panic!("it is not told to start a kernel");
    };
    start(client, deployment).ok().json()
}

pub fn loaded(client: &Client, system: &System, failure: Option<&str>) -> Response {
    let (mac, boot, failure) = (client.mac, system.boot, failure.map(String::from));
    client.post(LOADED_PATH, &Loaded { mac, boot, failure })
}

fn unencrypted(url: &str) -> &str {
    Endpoint::split(url).unwrap().1
}

pub(super) fn events(site: &Site) -> String {
    caught_up(site);
    site.ctl().ok("events")
}

#[test]
fn a_twin_with_another_tpm_or_none_gets_nothing_of_a_system_in_ram() {
    let site = site_with("", "");
    let [node, other, bare] = [true, true, false].map(|tpm| twin(&site, tpm));
    only(&site, &node, &[&other, &bare]);
    node.enlist();
    let pinned = site.wait_for_state("n", State::Ready).tpm;
    assert_eq!(pinned, Some(node.prove().unwrap().tpm));
    site.ctl().ok("node deploy n --yes");
    let script = node.fetch_script(Pxe::Uefi);
    let system = start_by_agent(&node);
    let user_data = &system.documents[1];
    let rack = Endpoint::split(user_data).unwrap().0;
    assert_eq!(script.argument("rackd.key="), rack.key.to_string());
    assert_contains(
        &system.arguments.join(" "),
        "ds=nocloud-net;s=http://127.0.0.1:7479/",
    );
    let deployment = site.node("n").deployment.unwrap().id;

    for (twin, reason) in [(&other, "it has another TPM"), (&bare, "it shows no TPM")] {
        only(&site, twin, &[&node, &other, &bare]);
        assert_contains(&twin.fetch_script(Pxe::Uefi).cmdline, "rackd.url=");
        // It may say that it has the right one, and may have overheard the token.
        let claimed = Inventory {
            tpm: Some(Tpm { key: pinned }),
            ..inventory(mac(1))
        };
        for answer in [
            twin.enlist_as(claimed),
            twin.post(ORDERS_PATH, &mac(1)),
            twin.get(user_data),
            twin.get(unencrypted(user_data)),
            loaded(twin, &system, Some("it fails")),
            start(twin, deployment),
        ] {
            assert_eq!(answer.status, 403, "{}", answer.text());
        }
        let why = site.why("n");
        assert_eq!(why.code, "enlist_conflict");
        assert_contains(&why.cause, reason);
        assert_contains(&events(&site), reason);
    }

    only(&site, &node, &[&other, &bare]);
    assert_eq!(node.get(unencrypted(user_data)).status, 403);
    assert_contains(&node.get(user_data).text(), SECRET);
    loaded(&node, &system, None).ok();
    assert_eq!(node.get(&system.report_url).text(), "open");
    node.post(&system.report_url, &finished()).ok();
    assert_eq!(node.get(&system.report_url).text(), "over");
    assert_eq!(site.wait_for_state("n", State::Deployed).tpm, pinned);

    // The other one turns out to be its new board.
    site.ctl().ok("node set n --forget-hardware");
    only(&site, &other, &[&node]);
    assert_contains(&other.fetch_script(Pxe::Uefi).cmdline, "rackd.url=");
    assert_contains(
        &other.get(&start_by_agent(&other).documents[1]).text(),
        SECRET,
    );
}

/// The URL of the user-data of the job that it claims.
pub(super) fn claim_seed(machine: &Machine) -> (Attempt, String) {
    let attempt = machine.attempt();
    let Job::Install(install) = machine.claim(attempt).ok().json() else {
        panic!("it is no install");
    };
    let Some(Seed::CloudInit { url }) = install.seed else {
        panic!("it has no seed");
    };
    (attempt, url + "user-data")
}

#[test]
fn a_twin_gets_no_job_and_no_seed_even_with_the_nodes_proof() {
    let site = site_with("", "");
    let (node, thief) = (Machine::blank(twin(&site, true)), twin(&site, false));
    only(&site, &node.client, &[&thief]);
    site.ctl().ok("node deploy n --profile disk --yes");
    let (attempt, seed) = claim_seed(&node);
    let claim = Claim {
        can: Vec::new(),
        attempt,
        inventory: inventory(mac(1)),
    };

    only(&site, &thief, &[&node.client]);
    assert_eq!(thief.post(CLAIM_PATH, &claim).status, 403);
    assert_eq!(thief.get(&seed).status, 403);
    assert_eq!(thief.get(unencrypted(&seed)).status, 403);
    thief.agent.lock().proof = node.client.agent.lock().proof;
    assert_eq!(thief.post(CLAIM_PATH, &claim).status, 401);
    assert_eq!(thief.get(&seed).status, 401);

    // An old agent has neither TLS nor a proof.
    let report = Enlistment {
        can: Vec::new(),
        mac: mac(1),
        inventory: inventory(mac(1)),
    };
    for path in [
        "/rackd/agent/v1/claim",
        "/rackd/agent/v1/enlist",
        ENLIST_PATH,
    ] {
        let answer = thief.plain_http("POST", path, &[], &serde_json::to_vec(&report).unwrap());
        assert_eq!(answer.status, 403);
        assert_contains(&answer.text(), "rackctl image build enlist");
    }
    assert_eq!(site.why("n").code, "agent_outdated");

    // The rack keeps its key, and the agent proves its TPM again.
    site.rack.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    only(&site, &node.client, &[&thief]);
    assert_contains(&node.client.get(&seed).text(), SECRET);
    assert_eq!(node.progress(attempt), 200);
    assert_eq!(site.node("n").state, State::Deploying);
}

#[test]
fn a_secret_installer_comes_within_tls_and_spends_its_grant_once_it_is_loaded() {
    let site = site_with("", "");
    let node = twin(&site, true);
    node.lease();
    site.ctl().ok("node deploy n --profile installer --yes");
    let system = start_by_agent(&node);
    let refusal = "kexec refuses it: Key was rejected by service";
    loaded(&node, &system, Some(refusal)).ok();
    assert_contains(
        &site.wait_for_state("n", State::Failed).cause.unwrap(),
        refusal,
    );
    assert_eq!(site.why("n").code, "kexec_failed");

    site.ctl().ok("node deploy n --profile installer --yes");
    let system = start_by_agent(&node);
    assert_contains(&system.arguments.join(" "), "root=http://127.0.0.1:7479/");
    for file in [&system.kernel, &system.initrds[0], &system.files[0]] {
        assert_eq!(node.get(unencrypted(&file.url)).status, 403);
        assert_eq!(Digest::of(&node.get(&file.url).ok().body), file.blob.sha256);
    }
    caught_up(&site);
    assert_eq!(site.node("n").grant.unwrap().attempts, 1);
    for _ in 0..2 {
        loaded(&node, &system, None).ok();
    }
    let deployed = site.wait_for_state("n", State::Deployed);
    assert!(deployed.grant.is_none());
    assert_eq!(
        deployed.deployment.unwrap().evidence,
        Some(Evidence::Kernel)
    );
    assert_eq!(node.fetch_script(Pxe::Uefi).kernel_url, "");
}

#[test]
fn a_declared_key_is_the_one_that_tpm2_tools_print_and_the_tpm_is_left_as_it_was() {
    let site = site_with("", "");
    let [node, early] = [true, true].map(|tpm| twin(&site, tpm));
    let tools = |script: &str| {
        let socket = node.tpm.as_ref().unwrap().0.socket();
        let (tcti, folder) = (socket.display(), socket.parent().unwrap().display());
        let script = format!("cd {folder}; export TPM2TOOLS_TCTI=swtpm:path={tcti}; {script}");
        (node.host.run("sh", &["-ec", &script])).expect("it needs the package tpm2-tools")
    };
    // As the manual has it.
    let printed = tools("tpm2_createek -G ecc -c ek.ctx -f der -u ek.der && sha256sum ek.der");
    tools("tpm2_flushcontext -t; tpm2_changeauth -c owner mine; tpm2_changeauth -c lockout mine");
    let state = || {
        tools("for it in persistent transient nv-index loaded-session; do tpm2_getcap handles-$it; done
               tpm2_getcap properties-variable")
    };
    let before = state();
    apply(&site, "", &format!("tpm = '{}'", &printed[..64]));

    only(&site, &early, &[&node]);
    assert_contains(
        &early.enlist_as(inventory(mac(1))).text(),
        "it has another TPM",
    );
    only(&site, &node, &[&early]);
    node.enlist();
    site.wait_for_state("n", State::Ready);
    assert_eq!(state(), before);

    // Slips with a key show before anything is deployed.
    let (ctl, own, wrong) = (site.ctl(), &printed[..64], "7f".repeat(32));
    ctl.ok(&format!("enlist add --mac {} --name other", mac(2)));
    assert_contains(
        &ctl.fails(&format!("node set other --tpm {own}")),
        "the TPM of n",
    );
    assert_contains(
        &ctl.fails(&format!("node set other --tpm {wrong} --unset tpm")),
        "both set and unset",
    );
    apply(&site, "", &format!("tpm = '{wrong}'"));
    let mismatch = format!("its machine enlisted with {own}");
    assert_contains(&ctl.ok("plan site.toml"), &mismatch);
    assert_contains(&ctl.fails("node deploy n --yes"), &mismatch);
    assert_eq!(node.enlist_as(inventory(mac(1))).status, 403);
    assert_contains(&site.why("n").advice, &format!("declared `tpm` is {wrong}"));
    ctl.ok("node set n --forget-hardware");
    assert_contains(&events(&site), &format!("forgotten, with the TPM {own}"));
}

#[test]
fn identity_tpm_refuses_a_machine_without_one_and_identity_mac_does_without_the_agent() {
    let site = site_with("identity = 'tpm'", "");
    let (bare, unknown) = (twin(&site, false), site.client(mac(2)));
    site.ctl().ok("node deploy n --yes");
    for client in [&bare, &unknown] {
        assert_contains(&client.fetch_script(Pxe::Uefi).cmdline, "rackd.url=");
        assert_eq!(client.enlist_as(inventory(client.mac)).status, 403);
        assert_eq!(site.why(client.mac).code, "tpm_missing");
    }
    site.ctl().ok("node abort n");
    apply(&site, "", "");
    bare.enlist();
    site.wait_for_state("n", State::Ready);
    apply(&site, "", "identity = 'tpm'");
    assert_contains(&site.ctl().fails("node deploy n --yes"), "it has no TPM");

    let node = twin(&site, true);
    apply(&site, "", "identity = 'mac'");
    site.ctl().ok("node set n --forget-hardware");
    only(&site, &node, &[&bare]);
    node.enlist();
    site.ctl().ok("node deploy n --yes");
    assert_contains(&user_data(&node, &node.boot(Pxe::Uefi)).text(), SECRET);
    assert_contains(&site.node("n").identity_warnings[0], "identity = \"mac\"");
}

#[test]
fn a_racks_own_word_earns_it_no_secret_of_a_declared_node() {
    let site = Site::split().ready();
    let (rack, admin) = site.add_rack("dc1", 1);
    furnish(&site);
    let far = SUBNET
        .replace("admin", "far")
        .replace("dc0", "dc1")
        .replace("19.0.", "19.1.");
    apply(&site, &far, "");
    rack.wait_until_serving().unwrap();
    let mut client = Client::new(&site.scratch, &admin, mac(1)).with_tpm(&site.scratch);
    client.rack.set_ip([198, 19, 1, 1].into());
    client.lease();
    client.enlist();
    let claimed = site.wait_for_state("n", State::Ready);
    assert_contains(&claimed.identity_warnings[0], "only rack dc1 itself says");
    assert_contains(
        &site.ctl().fails("node deploy n --yes"),
        "give it rack = \"dc1\"",
    );
    rack.wait_until_serving().unwrap();
    assert_contains(&site.ctl_of(&rack).fails("node deploy n --yes"), "secret");
    assert_contains(&site.ctl().ok("plan site.toml"), "does not say which rack");

    apply(&site, &far, "rack = 'dc1'");
    site.ctl().ok("node deploy n --yes");
    assert_contains(
        &client.get(&start_by_agent(&client).documents[1]).text(),
        SECRET,
    );
}
