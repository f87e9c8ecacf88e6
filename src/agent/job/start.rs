//! Starts a system from RAM, or an installer, with its secret files in its initrd.
//!
//! Such a system only knows how to fetch a URL. So a last archive brings busybox
//! and two scripts, which serve the files on loopback before its own init starts.

use super::{
    fetch::{self, Download},
    insist, kexec,
    seed::FILE_BYTES,
};
use crate::{
    client::{Failure, Rack},
    console::Console,
    inventory,
};
use anyhow::{Context, Result, anyhow, ensure};
use cpio::{NewcBuilder, newc::trailer};
use rackd_disk::Meter;
use rackd_model::{Digest, Id, Mac};
use rackd_protocol::link::{
    agent_tls::Endpoint,
    kexec::{File, LOADED_PATH, LOOPBACK, Loaded, OVER, START_PATH, Start, System},
};
use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
};

const INIT: &str = include_str!("start/init.sh");
const SERVE: &str = include_str!("start/serve.sh");
const BUSYBOX: &str = "/bin/busybox";
const IF_UNTRUSTED: &str =
    "You can enrol its signing key with mokutil, turn Secure Boot off, or use a disk image. ";
const IN_ANY_CASE: &str = "With identity = \"mac\" on the node or its role, the loader starts it, and its \
                           secrets travel unencrypted";

/// `Ok(Ok(()))` once the kernel is loaded, and the rack allows the jump.
pub(crate) async fn start(
    rack: &Rack,
    mac: Mac,
    deployment: Id,
    console: &mut Console,
) -> Result<Result<(), Failure>> {
    let say = &mut |line: &str| console.say(line);
    let start = || {
        let inventory = inventory::for_job(mac)?;
        Ok(Start {
            mac,
            deployment,
            inventory,
        })
    };
    let system: System = match insist(rack, START_PATH, start, say).await? {
        Ok(system) => system,
        Err(refusal) => return Ok(Err(refusal)),
    };
    say("fetching the kernel and its configuration");
    let boot = system.boot;
    let loaded = tokio::task::spawn_blocking(move || load(&system)).await?;
    let failure = loaded.err().map(|error| format!("{error:#}"));
    let report = || {
        Ok(Loaded {
            mac,
            boot,
            failure: failure.clone(),
        })
    };
    let answer = insist(rack, LOADED_PATH, report, say).await?;
    Ok(failure.map_or(answer, |cause| Err(Failure::Refused(cause))))
}

fn load(system: &System) -> Result<()> {
    let (mut kernel, mut initrd) = (tempfile::tempfile()?, tempfile::tempfile()?);
    copy(&system.kernel, &mut kernel).context("cannot fetch the kernel")?;
    for file in &system.initrds {
        copy(file, &mut initrd).context("cannot fetch an initrd")?;
        kexec::end_archive(&mut initrd)?;
    }
    let mut arguments = system.arguments.clone();
    if !system.documents.is_empty() || !system.files.is_empty() {
        add_server(&mut initrd, system, &take_over_init(&mut arguments))?;
    }
    let (kernel, initrd) = (kexec::for_reading(kernel)?, kexec::for_reading(initrd)?);
    kexec::load_files(&kernel, &initrd, &arguments.join(" ")).map_err(|error| {
        let choices = error
            .downcast_ref::<kexec::Untrusted>()
            .map_or("", |_| IF_UNTRUSTED);
        anyhow!("kexec refuses it: {error:#}. {choices}{IN_ANY_CASE}")
    })
}

fn copy(file: &File, to: &mut impl Write) -> Result<()> {
    let (meter, mut sum) = (
        Meter::default(),
        ring::digest::Context::new(&ring::digest::SHA256),
    );
    let mut download = Download::new(&file.url, file.blob.size, &meter);
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = download.read(&mut buffer)? {
        sum.update(&buffer[..length]);
        to.write_all(&buffer[..length])
            .context("it does not fit in memory")?;
    }
    ensure!(
        Digest::from(sum.finish()) == file.blob.sha256,
        "it fails its SHA-256 check"
    );
    Ok(())
}

/// Returns what `init.sh` runs in the end, a word on each line and backwards: the
/// variables that a shell would drop from init's environment, such as the Debian
/// installer's `preseed/url`, and the program that the kernel would have started.
fn take_over_init(arguments: &mut Vec<String>) -> String {
    let end = |arguments: &[String]| arguments.iter().take_while(|it| *it != "--").count();
    let own = arguments
        .extract_if(..end(arguments), |it| it.starts_with("rdinit="))
        .last();
    let init = own.as_ref().map_or("/init", |it| &it["rdinit=".len()..]);
    let is_dropped = |argument: &&str| {
        let name = argument.split_once('=').map_or("", |(name, _)| name);
        !name.contains('.') && name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    };
    let variables = arguments[..end(arguments)].iter().map(String::as_str);
    let words = variables.filter(is_dropped).chain([init]).rev();
    let lines = words.map(|word| word.replace('"', "") + "\n").collect();
    arguments.insert(0, "rdinit=/rackd/init".to_owned());
    lines
}

fn add_server(initrd: &mut fs::File, system: &System, next: &str) -> Result<()> {
    let mut archive = Archive {
        to: initrd,
        folders: BTreeSet::new(),
    };
    archive.bytes("rackd/busybox", &fs::read(BUSYBOX)?)?;
    archive.bytes("rackd/init", INIT.as_bytes())?;
    archive.bytes("rackd/next", next.as_bytes())?;
    archive.bytes("rackd/server/serve", SERVE.as_bytes())?;
    let settings = format!(
        "{LOOPBACK} {} {OVER} {}\n",
        system.report_url, system.serve_seconds
    );
    archive.bytes("rackd/server/settings", settings.as_bytes())?;
    let place = |url| {
        let (_, path) = Endpoint::split(url).context("a secret file is not behind TLS")?;
        anyhow::Ok(format!("rackd/server/www{path}"))
    };
    for url in &system.documents {
        let document = fetch::whole(url, "the configuration", FILE_BYTES, &Meter::default())?;
        archive.bytes(&place(url)?, &document)?;
    }
    for file in &system.files {
        let added = archive.add(&place(&file.url)?, file.blob.size, |mut to| {
            copy(file, &mut to)
        });
        added.context("cannot fetch a file of the secret image")?;
    }
    trailer(archive.to)?;
    Ok(())
}

/// All in it is for root alone.
struct Archive<'a> {
    to: &'a mut fs::File,
    folders: BTreeSet<String>,
}

impl Archive<'_> {
    fn bytes(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.add(path, bytes.len() as u64, |to| Ok(to.write_all(bytes)?))
    }

    fn add(
        &mut self,
        path: &str,
        size: u64,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        for (end, _) in path.match_indices('/') {
            if self.folders.insert(path[..end].to_owned()) {
                let folder = NewcBuilder::new(&path[..end]).mode(libc::S_IFDIR | 0o700);
                folder.write(&mut *self.to, 0).finish()?;
            }
        }
        let size = size
            .try_into()
            .context("an initrd holds no file of 4 GiB")?;
        let mut file =
            (NewcBuilder::new(path).mode(libc::S_IFREG | 0o700)).write(&mut *self.to, size);
        fill(&mut file)?;
        file.finish()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_systems_own_init_comes_next() {
        for (given, left, init) in [
            ("quiet", "quiet", "/init\n"),
            ("rdinit=/a quiet rdinit=\"/b\"", "quiet", "/b\n"),
            ("quiet -- rdinit=/a", "quiet -- rdinit=/a", "/init\n"),
            (
                "a/b=1 c=2 d.e/f=3 a/b=\"4\"",
                "a/b=1 c=2 d.e/f=3 a/b=\"4\"",
                "/init\na/b=4\na/b=1\n",
            ),
        ] {
            let mut arguments = given.split(' ').map(String::from).collect();
            assert_eq!(super::take_over_init(&mut arguments), init);
            assert_eq!(arguments.join(" "), format!("rdinit=/rackd/init {left}"));
        }
    }
}
