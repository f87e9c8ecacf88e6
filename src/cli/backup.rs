//! `rackctl backup`: the whole region in one file, while it runs.

use super::output::{Context, note};
use crate::storage::archive;
use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use std::{
    fs::File,
    io::{BufReader, Seek},
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackctl backup region-$(date +%F).backup")]
pub struct Args {
    /// Where to write it. A file that is there is replaced only by a whole backup
    file: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, shown) = (context.client()?, self.file.display());
        ensure!(
            std::fs::metadata(&self.file).map_or(true, |present| present.is_file()),
            "{shown} is not a plain file; name a file to write"
        );
        let path = std::path::absolute(&self.file)?;
        let folder = path.parent().unwrap_or(Path::new("/"));
        let unwritten = || format!("cannot write {shown}");
        // Only its owner can read a temporary file.
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritten)?;
        client.backup(&mut file)?;
        file.as_file().sync_all().with_context(unwritten)?;
        let bytes = file.stream_position()?;
        file.rewind()?;
        archive::Reader::new(BufReader::new(&file))
            .and_then(archive::Reader::verify)
            .with_context(|| format!("the backup was not kept as {shown}"))?;
        file.persist(&path).with_context(unwritten)?;
        File::open(folder)?.sync_all().with_context(unwritten)?;
        context.show(&json!({ "file": path, "size_bytes": bytes }), |_| {
            format!("Wrote {shown} ({}).", indicatif::HumanBytes(bytes))
        })?;
        note("It holds the region's keys and secrets: keep it as you would them.");
        Ok(())
    }
}
