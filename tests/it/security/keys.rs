//! Backups' encryption, and what the region's CA can vouch for.

use crate::harness::{Outcome, Site, assert_contains, images, mac, wait_until};
use rackd_lab::{output, tool};
use std::{fs, io::Write, process::Command};

fn run(site: &Site, line: &str) -> String {
    let mut words = line.split(' ');
    let mut command = Command::new(tool(words.next().unwrap()).unwrap());
    output(command.args(words).current_dir(site.scratch.dir())).unwrap()
}

#[test]
fn a_backup_is_encrypted_to_the_sites_keys_as_age_itself_would() {
    let site = Site::single().ready();
    let (ctl, dir) = (site.ctl(), site.scratch.dir());
    assert_contains(&ctl.run("backup saved").expect(2).stderr, "--unencrypted");
    run(&site, "ssh-keygen -q -t ed25519 -f ssh -C ops -N ");
    run(&site, "age-keygen -o age.key");
    let (ssh, age) = (
        run(&site, "ssh-keygen -y -f ssh"),
        run(&site, "age-keygen -y age.key"),
    );
    site.write("keys.toml", format!("backup_keys = ['{}']", ssh.trim()));
    ctl.ok("apply keys.toml --yes");
    ctl.ok(&format!("enlist add --mac {} --name kept", mac(1)));
    ctl.ok("backup saved");
    ctl.ok(&format!("backup other --to {age}"));
    let key = hex::encode(fs::read(site.region.state_dir().join("region/secret.key")).unwrap());
    let holds_key =
        |name| String::from_utf8_lossy(&fs::read(dir.join(name)).unwrap()).contains(&key);
    run(&site, "age --decrypt -i ssh -o plain saved");
    assert!(holds_key("plain") && !holds_key("saved"));

    for words in ["saved --identity ssh", "other --identity age.key", "plain"] {
        site.region.kill().unwrap();
        fs::remove_dir_all(site.region.state_dir()).unwrap();
        let refusal = |words| site.rackd(&site.region, words).expect(1).stderr;
        assert_contains(&refusal("restore saved"), "--identity");
        assert_contains(&refusal("restore other --identity ssh"), "other keys");
        site.rackd(&site.region, &format!("restore {words}"))
            .expect(0);
        site.region.start().unwrap();
        site.node("kept");
    }
}

#[test]
fn an_interrupted_backup_leaves_no_file() {
    let site = Site::single().ready();
    images::put(&site, &{
        let mut image = images::fake_system(&site, "big", rackd_model::Arch::Amd64);
        let big = images::upload(&site, &vec![7; 64 << 20]);
        image.files.insert("big".parse().unwrap(), big);
        image
    });
    let folder = site.scratch.dir().join("backups");
    fs::create_dir(&folder).unwrap();
    let mut backup = site
        .ctl()
        .command("backup backups/one --unencrypted")
        .spawn()
        .unwrap();
    let open = format!("/proc/{}/fd", backup.id());
    wait_until("the file to be opened", || {
        let mut files = fs::read_dir(&open).unwrap().flatten();
        files.any(|it| fs::read_link(it.path()).is_ok_and(|it| it.parent() == Some(&folder)))
    });
    backup.kill().unwrap();
    assert!(!backup.wait().unwrap().success());
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn the_ca_vouches_for_the_regions_names_alone_and_an_own_certificate_comes_first() {
    let site = Site::split_stopped();
    let own = || {
        let own = rcgen::generate_simple_self_signed(["console.example".to_owned()]).unwrap();
        site.write("own.key", own.signing_key.serialize_pem());
        site.write("own.pem", own.cert.pem())
    };
    let (chain, key) = (own(), site.scratch.dir().join("own.key"));
    let mut file = fs::OpenOptions::new()
        .append(true)
        .open(site.region.config_path())
        .unwrap();
    writeln!(
        file,
        "names = ['region.example']\ncertificate = {chain:?}\nkey = {key:?}"
    )
    .unwrap();
    site.region.start().unwrap();
    let ca = site.write("ca.pem", site.ctl().ok("token ca"));
    let curl = |ca: &str, host: &str| {
        let mut curl = site.region.host.command("curl").unwrap();
        curl.args(["-sS", "--cacert", ca, "--connect-to", "::198.18.0.1:7443"]);
        curl.args(["--output", "/dev/null", "--write-out", "%{certs}"]);
        Outcome::of(curl.arg(format!("https://{host}/readyz")))
    };
    let good =
        || ["region.example", "198.18.0.1", "localhost"].map(|it| curl(&ca, it).expect(0).stdout);
    let before = good();
    assert_contains(&before[0], "BEGIN CERTIFICATE");
    // The region signs for whatever it is asked, as a thief of its key would.
    for host in ["bank.example", "www.region.example", "a.localhost"] {
        assert_contains(&curl(&ca, host).expect(60).stderr, "subtree violation");
    }
    site.region.restart().unwrap();
    assert_eq!(good(), before);
    assert_eq!(site.ctl().ok("token ca"), fs::read_to_string(&ca).unwrap());

    curl(&chain, "console.example").expect(0);
    own();
    wait_until("the renewed one", || {
        curl(&chain, "console.example").code == 0
    });
}
