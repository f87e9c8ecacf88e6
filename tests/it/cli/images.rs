//! Adding images from paths and URLs.

use super::{Running, read_until};
use crate::harness::{
    Outcome, Site, assert_contains,
    images::{noise, program},
};
use rackd_model::{Arch, Blob, Image, Payload};
use std::{io::Write, net::TcpListener, thread};

/// Answers one request on the loopback, and returns the URL to ask.
fn serve_once(head: String, body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file?key=hush", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        read_until(&stream, "\r\n\r\n");
        write!(stream, "HTTP/1.1 {head}\r\n\r\n").unwrap();
        stream.write_all(&body).unwrap();
    });
    url
}

fn add(site: &Site, words: &str) -> Outcome {
    let mut command = site.ctl().command(&format!("image add {words} --json"));
    Outcome::of(command.env("NO_PROXY", "127.0.0.1"))
}

#[test]
fn a_rack_that_drops_out_while_it_fetches_is_named() {
    let site = Site::split().ready();
    let rate = "256kbit/s".parse().unwrap();
    site.uplink.limit_rate(rate).unwrap();
    site.write("kernel", program("slow", 8 << 20));
    let line = "image add slow --kernel kernel";
    let adding = Running::until(&site.ctl(), line, "Waiting for racks");
    site.rack.kill().unwrap();
    assert_contains(&adding.end().expect(0).stderr, "rack dc0 is away");
}

#[test]
fn an_image_is_streamed_whole_or_not_added() {
    let site = Site::split();
    let mut kernel = noise("kernel", 100_000);
    kernel[0x38..0x3c].copy_from_slice(b"ARM\x64");
    site.write("kernel", &kernel);
    site.write("empty", "");
    let initrd = noise("initrd", 3_000_000);
    let whole = format!("200 OK\r\nContent-Length: {}", initrd.len());

    let cut = serve_once(whole.clone(), initrd[..1_000_000].to_vec());
    let chunked = "200 OK\r\nTransfer-Encoding: chunked".to_owned();
    let unended = serve_once(
        chunked,
        [b"20000\r\n", &initrd[..0x20000], b"\r\n"].concat(),
    );
    let missing = serve_once("404 Not Found\r\nContent-Length: 0".into(), Vec::new());
    for (words, cause) in [
        ("--arch amd64".to_owned(), "an arm64 kernel"),
        ("--initrd typo".to_owned(), "cannot read typo"),
        ("--initrd empty".to_owned(), "it is empty"),
        (format!("--initrd {cut}"), "reading failed"),
        (format!("--initrd {unended}"), "reading failed"),
        (format!("--initrd {missing}"), "404"),
    ] {
        let refused = add(&site, &format!("os --kernel kernel {words}")).expect(1);
        assert_contains(&refused.stdout, cause);
        assert!(!refused.stderr.contains("hush"), "{}", refused.stderr);
    }
    assert_eq!(site.ctl().json::<Vec<Image>>("image list"), []);

    let url = serve_once(whole, initrd.clone());
    let words = format!("os --kernel kernel --initrd {url} kernel --file rootfs=kernel");
    let image: Image = add(&site, &words).expect(0).json();
    let (kernel, initrd) = (Blob::of(&kernel), Blob::of(&initrd));
    let initrds = vec![initrd, kernel];
    assert_eq!(image.payload, Payload::Kernel { kernel, initrds });
    assert_eq!(
        (image.arch, image.files["rootfs"]),
        (Some(Arch::Arm64), kernel)
    );
    assert_eq!(site.rack.status().unwrap().rack.unwrap().transfer.files, 0);
    site.ctl().ok("image remove os");
    assert_eq!(site.ctl().json::<Vec<Image>>("image list"), []);
}

#[test]
fn ones_own_loader_replaces_only_its_namesake_and_is_served_at_once() {
    let site = Site::split().ready();
    let client = site.client(crate::harness::mac(1));
    client.lease();
    let own = program("own", 2_000_000);
    site.write("own", &own);
    let image: Image = add(&site, "loaders --file snponly.efi=own")
        .expect(0)
        .json();
    assert_eq!(image.files.len(), rackd_model::Loader::ALL.len());
    assert!(client.fetch_loader(crate::harness::Pxe::UefiHttp) == own);
}

#[test]
fn an_error_page_replaces_nothing() {
    let site = Site::single().ready();
    let before: Vec<Image> = site.ctl().json("image list");
    site.write("kernel", program("kernel", 5000));
    site.write("noise", noise("noise", 5000));
    site.write("page", "<!DOCTYPE html>\n<title>404</title>\n");
    for (words, cause) in [
        ("enlist --kernel page", "web page"),
        ("enlist --kernel noise", "no kernel"),
        ("enlist --kernel kernel --initrd page", "web page"),
        ("live --kernel kernel --file rootfs=page", "web page"),
        ("loaders --file undionly.kpxe=page", "web page"),
        ("loaders --file snponly.efi=noise", "no EFI program"),
        ("os --disk page", "web page"),
    ] {
        assert_contains(&add(&site, words).expect(1).stdout, cause);
    }
    assert_eq!(site.ctl().json::<Vec<Image>>("image list"), before);
}

#[test]
fn every_file_must_match_a_checksum_and_a_download_without_one_says_so() {
    let site = Site::single();
    site.write("file", program("kernel", 100_000));
    site.write("initrd", noise("initrd", 5000));
    let script = "truncate -s 2M raw; echo 63 | sfdisk -q raw; qemu-img convert -O qcow2 raw disk
        xz -k disk; sha256sum file initrd disk >GNU; sha512sum --tag file disk.xz >BSD
        echo trailer | cat disk - >longer; sha256sum <initrd; md5sum <initrd";
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", script]).current_dir(site.scratch.dir());
    let sums = rackd_lab::output(&mut shell).unwrap();
    let (sha256, md5) = (&sums[..64], &sums.lines().nth(1).unwrap()[..32]);
    let served = |name| {
        let body = std::fs::read(site.scratch.dir().join(name)).unwrap();
        serve_once(format!("200 OK\r\nContent-Length: {}", body.len()), body)
    };

    for (words, cause) in [
        (
            "--kernel file --initrd initrd --checksum BSD",
            "no --checksum names initrd",
        ),
        ("--disk longer --checksum GNU", "no --checksum names longer"),
        ("--kernel file --checksum initrd", "holds no SHA-256"),
        (
            &format!("--kernel file --checksum {sha256}"),
            "--checksum gives",
        ),
        (
            &format!("--kernel file --initrd {} --checksum GNU", served("initrd")),
            "--checksum gives",
        ),
    ] {
        assert_contains(&add(&site, &format!("os {words}")).expect(1).stdout, cause);
    }
    add(&site, &format!("os --kernel file --checksum {md5}")).expect(2);
    assert_eq!(site.ctl().json::<Vec<Image>>("image list"), []);

    for (words, said) in [
        ("--disk disk --checksum GNU", "matches the SHA-256 of disk"),
        (
            "--disk disk.xz --checksum BSD",
            "matches the SHA-512 of disk.xz",
        ),
        (
            &format!("--kernel file --initrd initrd --checksum BSD --checksum {sha256}"),
            "SHA-512 of file",
        ),
        (
            &format!("--kernel {} --checksum {}", served("file"), served("GNU")),
            "SHA-256 of file",
        ),
        (&format!("--kernel {}", served("file")), "unchecked"),
        (&format!("--disk {}", served("disk")), "unchecked"),
    ] {
        assert_contains(&add(&site, &format!("os {words}")).expect(0).stderr, said);
    }
}
