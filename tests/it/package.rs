//! The Debian package, in a throw-away Debian with no running systemd.

mod controller;
mod drivers;
mod joining;
mod long;
mod root;

use crate::harness::{
    Outcome, Scratch, Site, Tofu, assert_contains, images, programs, source_tree,
};
use rackd_lab::{output, tool};
use rackd_model::Image;
use rackd_recipes::Recipe;
use root::Root;
use std::{fs, path::Path, process::Command};

/// Packs the binaries under test, and returns the package's path.
fn build(folder: &Path, version: &str) -> String {
    build_with("zstd", folder, version)
}

/// The usual compressor, xz, is slow over binaries of this size.
fn build_with(compressor: &str, folder: &Path, version: &str) -> String {
    let mut script = Command::new(source_tree().join("scripts/package"));
    script
        .arg("--programs")
        .arg(programs().rackd.with_file_name(""));
    script.arg("--out").arg(folder).args(["--version", version]);
    script.env("DPKG_DEB_COMPRESSOR_TYPE", compressor);
    script.env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    // lintian objects to root, and to a host name without a domain.
    script.env("DEBFULLNAME", "Build & Test");
    script.env("DEBEMAIL", "tests@rackd.test");
    output(&mut script).unwrap().trim().to_owned()
}

/// Runs the daemon as its user for as long as `commands` take.
fn with_daemon(commands: &str) -> String {
    format!(
        "install -d -o rackd -g rackd /var/lib/rackd /run/rackd
        setpriv --reuid=rackd --regid=rackd --clear-groups timeout 120 rackd 2>/tmp/log &
        until rackctl status >/dev/null 2>&1; do kill -0 $! || {{ cat /tmp/log; exit 1; }}; sleep 0.1; done
        {commands}
        kill $! && wait $!"
    )
}

#[test]
fn it_installs_idle_and_keeps_its_state_through_an_upgrade_and_a_purge() {
    let scratch = Scratch::new();
    let root = Root::new(&scratch);
    for version in ["1", "2"] {
        build(&root.path("tmp"), version);
    }

    let said = root.ok("apt-get install --yes --no-install-recommends /tmp/rackd_1_*.deb");
    assert_contains(&said, "rackd serves nothing yet");
    assert_eq!(root.orders(), ["--system daemon-reload"]);
    assert_contains(
        &root.ok("getent passwd rackd"),
        ":/var/lib/rackd:/usr/sbin/nologin",
    );
    // What a first boot does to an image that holds the package.
    root.ok("systemctl.real --root=/ preset rackd.service rackd-region.service");
    assert_eq!(
        root.ok("find /etc/rackd /etc/systemd -path '*rackd*' ! -type d"),
        ""
    );
    assert_eq!(
        root.ok("dpkg --verify rackd | grep -v /usr/share/ || true"),
        ""
    );

    // This Debian has none of what the package recommends or suggests.
    let lab = root.run("rackctl lab up").expect(1).stderr;
    assert_contains(
        &lab,
        "cpio mmdebstrap ovmf qemu-system-x86 squashfs-tools swtpm swtpm-tools xz-utils zstd",
    );
    let init = "rackctl init /etc/rackd --interface admin --cidr 198.19.0.0/24 --yes";
    assert!(!root.ok(init).contains("install "));
    root.ok("systemctl.real --root=/ enable rackd.service");
    let first = root.ok(&with_daemon(
        "rackctl apply /etc/rackd/site.toml --yes >/dev/null
        rackctl image build loaders 2>/tmp/refusal || true
        rackctl token ca && rackctl export",
    ));
    assert_contains(&first, "198.19.0.0/24");
    assert_contains(
        &root.ok("cat /tmp/refusal"),
        "cpio mmdebstrap squashfs-tools xz-utils zstd",
    );
    let stored = || root.ok(&with_daemon("rackctl token ca && rackctl export"));

    root.orders();
    root.ok("apt-get install --yes --no-install-recommends /tmp/rackd_2_*.deb");
    let restart = "try-restart rackd.service rackd-region.service";
    assert_eq!(root.orders(), ["--system daemon-reload", restart]);
    assert_eq!(stored(), first);

    root.ok("dpkg --remove rackd");
    assert_eq!(root.orders()[0], "stop rackd.service rackd-region.service");
    assert!(!root.path("usr/bin/rackd").exists() && root.path("etc/rackd/rackd.toml").exists());

    let said = root.run("dpkg --purge rackd").expect(0).stderr;
    assert_contains(&said, "/var/lib/rackd is kept");
    assert_eq!(
        root.ok("ls /etc/rackd"),
        "site.schema.json\nsite.toml\nuser-data.yaml\n"
    );
    assert_eq!(root.ok("find /etc/systemd -name 'rackd*.service'"), "");
    root.ok("dpkg --install /tmp/rackd_2_*.deb && echo '[region]' >/etc/rackd/rackd.toml");
    assert_eq!(stored(), first);
}

#[test]
fn it_holds_the_manual_and_builds_images_with_no_checkout() {
    images::build(Recipe::Enlist);
    let site = Site::single();
    let tree = site.scratch.dir().join("tree");
    let mut unpack = Command::new(tool("dpkg-deb").unwrap());
    unpack.args(["--raw-extract", &build(site.scratch.dir(), "1")]);
    output(unpack.arg(&tree)).unwrap();
    assert_contains(
        &fs::read_to_string(tree.join("DEBIAN/control")).unwrap(),
        "\nMaintainer: Build & Test <tests@rackd.test>\n",
    );

    for file in [
        "bash-completion/completions/rackctl",
        "fish/vendor_completions.d/rackd.fish",
        "zsh/vendor-completions/_rackctl",
        "man/man1/rackctl-node-deploy.1.gz",
        "man/man5/rackd.toml.5.gz",
        "doc/rackd/docs/reference/keys.md",
        "doc/rackd/docs/how-to/../../config/rackd.toml",
    ] {
        assert!(tree.join("usr/share").join(file).is_file(), "{file}");
    }
    let unit = fs::read_to_string(tree.join("usr/lib/systemd/system/rackd.service"));
    assert_contains(&unit.unwrap(), "\nExecStart=/usr/bin/rackd ");

    // With no way out, `init` can find the provider only in the package.
    let tofu = Tofu::new(&site, "tofu");
    tofu.write("tofurc", "");
    tofu.write("main.tf", r#"data "rackd_racks" "all" {}"#);
    for step in ["init", "plan"] {
        Outcome::of(
            tofu.command(step)
                .env("XDG_DATA_DIRS", tree.join("usr/share")),
        )
        .expect(0);
    }

    let hidden = r#"mount -t tmpfs none "$0" && exec "$@""#;
    let mut command = site.region.host.command("sh").unwrap();
    command
        .current_dir("/")
        .args(["-c", hidden])
        .arg(source_tree());
    command.arg(tree.join("usr/bin/rackctl"));
    command.arg("--socket").arg(&site.region.ctl.socket);
    let built = Outcome::of(command.args(["image", "build", "enlist", "--json"]));
    assert_eq!(built.expect(0).json::<Image>().name.as_str(), "enlist");
}

#[test]
fn cargo_finds_one_package_to_install() {
    // `cargo install --git` wants a name if any other manifest has binaries.
    let mut find = Command::new(tool("find").unwrap());
    find.args("( -name target -o -name .?* ) -prune -o -name Cargo.toml -type f -print".split(' '));
    let manifests = output(find.current_dir(source_tree())).unwrap();
    let has_binaries = |manifest: &&str| {
        let path = source_tree().join(manifest);
        let found = ["src/main.rs", "src/bin"].map(|it| path.with_file_name(it).exists());
        found.contains(&true) || fs::read_to_string(path).unwrap().contains("[[bin]]")
    };
    let packages: Vec<_> = manifests.lines().filter(has_binaries).collect();
    assert_eq!(packages, ["./Cargo.toml"]);
}
