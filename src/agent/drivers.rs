//! A first stage holds only the boot NIC's driver. The others are fetched as `modprobe` asks
//! for them, each as a range of the image's file `drivers`. `images/layers/stages.sh` makes both.

use anyhow::{Context, Result, ensure};
use rackd_model::{Blob, BootPath, Digest, Image, Name};
use reqwest::{
    StatusCode,
    blocking::{Client, ClientBuilder},
    header::RANGE,
};
use std::{
    fs,
    io::Write,
    net::SocketAddrV4,
    ops::Range,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};
use tempfile::NamedTempFile;

const INDEX: &str = "/drivers.index";
/// The addresses of the racks. The image's scripts load no driver until it is there.
const SOURCES: &str = "/run/drivers-from";
/// A machine that still waits then fetches the rest, since its rack may drop this image
/// before the job comes. By then, the storm that it booted in is over.
const REST_AFTER: Range<Duration> = Duration::from_secs(600)..Duration::from_secs(1200);
/// For the largest file, on a crowded link.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// One file that a module needs. The module's own comes last.
struct Piece<'a> {
    module: &'a Path,
    path: &'a Path,
    offset: u64,
    blob: Blob,
}

/// Whether this is a first stage that has not reached its network yet.
pub(crate) fn await_network() -> bool {
    Path::new(INDEX).exists() && !Path::new(SOURCES).exists()
}

/// From now on, drivers come from these racks.
pub(crate) fn begin(racks: impl Iterator<Item = SocketAddrV4>) -> Result<()> {
    let lines: String = racks.map(|it| format!("{it}\n")).collect();
    put(Path::new(SOURCES), lines.as_bytes())?;
    thread::spawn(|| {
        thread::sleep(rand::random_range(REST_AFTER));
        fetch_where(|_| true)
    });
    Ok(())
}

/// Fetches what these modules need, and waits for as long as the racks are away.
pub fn fetch_drivers(modules: &[PathBuf]) -> Result<()> {
    ensure!(Path::new(SOURCES).exists(), "this is no first stage");
    fetch_where(|module| modules.iter().any(|it| it == module))
}

fn fetch_where(wanted: impl Fn(&Path) -> bool) -> Result<()> {
    let (index, sources) = (fs::read_to_string(INDEX)?, fs::read_to_string(SOURCES)?);
    let (sha256, pieces) = parse(&index).context("the index of drivers is damaged")?;
    let part = Name::fixed(Image::DRIVERS);
    let file = BootPath::Public { sha256, part };
    let urls = sources.lines().map(|rack| Ok(file.url(rack.parse()?)));
    let urls = urls.collect::<Result<Vec<_>>>()?;
    let client = ClientBuilder::from(rackd_fetch::plain());
    let client = client.timeout(TIMEOUT).build()?;
    for piece in pieces.iter().filter(|it| wanted(it.module)) {
        if !piece.path.exists() {
            put(piece.path, &download(&client, &urls, piece)?)?;
        }
    }
    Ok(())
}

fn parse(index: &str) -> Option<(Digest, Vec<Piece<'_>>)> {
    let mut lines = index.lines();
    let sha256 = lines.next()?.parse().ok()?;
    let pieces = lines.map(|line| {
        let mut words = line.split(' ');
        Some(Piece {
            module: Path::new(words.next()?),
            path: Path::new(words.next()?),
            offset: words.next()?.parse().ok()?,
            blob: Blob {
                size: words.next()?.parse().ok()?,
                sha256: words.next()?.parse().ok()?,
            },
        })
    });
    Some((sha256, pieces.collect::<Option<_>>()?))
}

/// It gives up only once every rack says that it has no such file.
fn download(client: &Client, urls: &[String], piece: &Piece<'_>) -> Result<Vec<u8>> {
    let (first, name) = (piece.offset, piece.path.display());
    let range = format!("bytes={first}-{}", first + piece.blob.size - 1);
    let mut told = false;
    loop {
        let mut gone = 0;
        for url in urls {
            let Ok(answer) = client.get(url).header(RANGE, &range).send() else {
                continue;
            };
            gone += usize::from(answer.status() == StatusCode::NOT_FOUND);
            if let Ok(bytes) = answer.bytes()
                && Blob::of(&bytes) == piece.blob
            {
                return Ok(bytes.into());
            }
        }
        ensure!(
            gone < urls.len(),
            "the rack has a newer enlist image, and no longer has {name}"
        );
        if !std::mem::replace(&mut told, true) {
            eprintln!("rack-agent: waiting for the rack to send {name}");
        }
        thread::sleep(RETRY_EVERY);
    }
}

/// Several programs may fetch at once, and none may see half a file.
fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file has no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{io::Read, net::TcpListener};

    /// A rack that gives these answers in turn.
    fn rack(answers: &'static [(u16, &str)]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        thread::spawn(move || {
            for ((status, body), stream) in answers.iter().zip(listener.incoming()) {
                let (mut stream, mut request) = (stream.unwrap(), [0; 1000]);
                let length = stream.read(&mut request).unwrap();
                assert!(String::from_utf8_lossy(&request[..length]).contains("bytes=7-9\r"));
                write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}").unwrap();
            }
        });
        url
    }

    #[test]
    fn a_driver_is_waited_for_until_every_rack_has_dropped_it() {
        let digest = Digest::of(b"abc");
        let index = format!("{digest}\n/a.ko.xz /a.ko.xz 7 3 {digest}\n");
        let piece = &parse(&index).unwrap().1[0];
        let client = ClientBuilder::from(rackd_fetch::plain()).build().unwrap();
        let urls = [rack(&[(404, ""); 2]), rack(&[(206, "abd"), (206, "abc")])];
        assert_eq!(download(&client, &urls, piece).unwrap(), b"abc");
        let urls = [rack(&[(404, "")]), rack(&[(404, "")])];
        let error = download(&client, &urls, piece).unwrap_err();
        assert!(error.to_string().contains("no longer has /a.ko.xz"));
    }
}
