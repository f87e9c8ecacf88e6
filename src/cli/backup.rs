//! `rackctl backup`: the whole region in one file, while it runs.

use super::{
    failure::Usage,
    output::{Context, count, note},
};
use anyhow::{Context as _, Result, ensure};
use atomic_write_file::{OpenOptions, unix::OpenOptionsExt as _};
use rackd_client::Client;
use rackd_model::BackupKey;
use rackd_protocol::api::LiveSite;
use rackd_storage::{archive, encryption, holds_data};
use serde_json::json;
use std::{
    io::{self, BufReader, Write},
    os::unix::fs::OpenOptionsExt as _,
    panic::resume_unwind,
    path::PathBuf,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl backup region-$(date +%F).backup
  rackctl backup region.backup --to \"$(cat ~/.ssh/id_ed25519.pub)\"")]
pub(crate) struct Args {
    /// Where to write it. A backup that is there is replaced, and only by a whole one
    file: PathBuf,
    /// An age or SSH public key to encrypt it to; repeat for several [default: the site's backup_keys]
    #[arg(long, value_name = "KEY")]
    to: Vec<String>,
    /// Leave it readable to whoever gets the file, with every secret in it
    #[arg(long, conflicts_with = "to")]
    unencrypted: bool,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let (client, shown) = (context.client()?, self.file.display());
        ensure!(
            std::fs::metadata(&self.file).map_or(true, |present| present.is_file()),
            "{shown} is not a plain file; name a file to write"
        );
        ensure!(
            self.file.as_os_str() != "-",
            Usage::new("a backup is not written to standard output; name a file")
        );
        ensure!(
            !holds_data(&self.file) || encryption::looks_like_backup(&self.file),
            "{shown} is there, and is no backup; name another file, or remove it"
        );
        let live = client.site()?;
        ensure!(
            live.revision > 0 || !holds_data(&self.file),
            "this region has no site, so its backup would replace {shown} with an empty one; \
             restore the region, or name another file"
        );
        let keys = self.keys(&live)?;
        let unwritten = || format!("cannot write {shown}");
        // It has no name until it is whole, so an interruption leaves nothing behind.
        let file = OpenOptions::new()
            .mode(0o600)
            .preserve_mode(false)
            .open(&self.file);
        let mut file = file.with_context(unwritten)?;
        let kept = || format!("the backup was not kept as {shown}");
        if keys.is_empty() {
            download(&client, &mut file).with_context(kept)?;
        } else {
            let encryptor = age::Encryptor::with_recipients(keys.iter().map(BackupKey::recipient))?;
            let mut sealed = encryptor.wrap_output(&mut file).with_context(unwritten)?;
            download(&client, &mut sealed).with_context(kept)?;
            sealed.finish().with_context(unwritten)?;
        }
        let (path, bytes) = (std::path::absolute(&self.file)?, file.metadata()?.len());
        file.commit().with_context(unwritten)?;
        let told = json!({ "file": path, "size_bytes": bytes, "encrypted": !keys.is_empty() });
        context.show(&told, |_| {
            format!("Wrote {shown} ({}).", indicatif::HumanBytes(bytes))
        })?;
        note(match keys.len() {
            0 => "It holds the region's keys and secrets: store it as carefully as a password."
                .to_owned(),
            keys => format!(
                "It is encrypted to {}; a restore needs a matching private key.",
                count(keys, "key")
            ),
        });
        Ok(())
    }

    fn keys(&self, live: &LiveSite) -> Result<Vec<BackupKey>> {
        let keys = match (self.unencrypted, &self.to[..]) {
            (true, _) => return Ok(Vec::new()),
            (false, []) => &live.declaration.site.backup_keys[..],
            (false, given) => given,
        };
        ensure!(
            !keys.is_empty(),
            Usage::new(
                "a backup holds every secret, and there is no key to encrypt it to: put \
                 backup_keys in the site file, or add --to KEY or --unencrypted"
            )
        );
        let parse = |key: &String| key.parse().map_err(|it| Usage::new(format!("--to: {it}")));
        Ok(keys.iter().map(parse).collect::<Result<_, _>>()?)
    }
}

/// Checks the backup on its way, since it cannot be read once it is encrypted.
fn download(client: &Client, to: &mut impl Write) -> Result<()> {
    let (mut from, copy) = io::pipe()?;
    std::thread::scope(|scope| {
        let checker = scope.spawn(move || {
            let verdict =
                archive::Reader::new(BufReader::new(&from)).and_then(archive::Reader::verify);
            io::copy(&mut from, &mut io::sink()).and(verdict)
        });
        let mut both = Both(to, copy);
        let fetched = client.backup(&mut both);
        drop(both);
        let verdict = checker.join().unwrap_or_else(|panic| resume_unwind(panic));
        fetched?;
        Ok(verdict?)
    })
}

struct Both<A, B>(A, B);

impl<A: Write, B: Write> Write for Both<A, B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
