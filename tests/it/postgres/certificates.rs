//! Certificates as PostgreSQL's manual makes them, with OpenSSL.

use super::{SERVER, server, set_database};
use crate::harness::{Site, assert_contains};
use rackd_lab::{output, tool};
use std::{fs, process::Command};

#[test]
fn the_certificates_of_postgresqls_manual_are_taken_or_the_fix_is_named() {
    let site = Site::split_stopped();
    let (mut server, url) = server(&site);
    let dir = site.scratch.dir();
    let openssl = |line: &str| {
        let mut command = Command::new(tool("openssl").unwrap());
        output(command.args(line.split(' ')).current_dir(dir)).unwrap()
    };
    let subject = format!("-nodes -keyout server.key -subj /CN={SERVER}");
    let mut serve = || {
        server.crash();
        for name in ["server.crt", "server.key"] {
            server.write(
                &format!("data/{name}"),
                &fs::read_to_string(dir.join(name)).unwrap(),
            );
        }
        server.start();
    };
    let trusting = |file| set_database(&site.region, Some(&url.replace("database.pem", file)));
    let works = || {
        site.region.start().unwrap();
        site.region.stop().unwrap();
    };

    openssl(&format!(
        "req -new -x509 -days 365 -text -out server.crt {subject}"
    ));
    serve();
    trusting("server.crt");
    works();

    openssl("req -new -x509 -nodes -out root.crt -keyout root.key -subj /CN=root");
    openssl(&format!("req -new -text -out server.csr {subject}"));
    openssl(
        "x509 -req -in server.csr -text -CA root.crt -CAkey root.key -CAcreateserial -out server.crt",
    );
    serve();
    works();
    trusting("root.crt");
    // OpenSSL before 3.2 writes version 1 there.
    match openssl("x509 -in server.crt -noout -text").contains("Version: 1") {
        true => assert_contains(&site.rackd(&site.region, "").expect(1).stderr, "-extfile"),
        false => works(),
    }

    openssl("req -new -x509 -nodes -out server.crt -keyout server.key -subj /CN=another");
    serve();
    trusting("server.crt");
    assert_contains(
        &site.rackd(&site.region, "").expect(1).stderr,
        "is not for 198.18.0.9",
    );
}
