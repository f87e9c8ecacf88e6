//! Backing up, restoring, and moving to PostgreSQL. All three go through one
//! stream: the store's tables as of one moment, then the files that they need.

use super::{
    Database, Region, grants, images,
    store::{self, Store, Tx, tables},
};
use anyhow::{Context, bail, ensure};
use axum::body::{Body, Bytes};
use rackd_model::{Blob, RESTORED_EVENT, Time};
use rackd_protocol::api::Error;
use rackd_storage::{
    Blobs, Intake, archive,
    encryption::{self, Identity},
    private_folder,
};
use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};
use tokio::{runtime::Handle, sync::mpsc};

/// A file's [`Blob`], and then its content in pieces.
const FILE: u8 = b'f';
const DATA: u8 = b'd';
const PIECE_BYTES: usize = 1 << 20;
/// A client that takes nothing for this long no longer holds the database's moment.
const STALL: Duration = Duration::from_secs(60);

/// The body of a response, for a thread that blocks.
struct BodyWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = self
            .0
            .send_timeout(Ok(Bytes::copy_from_slice(bytes)), STALL);
        match Handle::current().block_on(send) {
            Ok(()) => Ok(bytes.len()),
            Err(_) => Err(io::Error::other("the client has stopped reading")),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Region {
    /// A failure on the way ends the stream with its reason.
    pub(super) async fn backup(self: &Arc<Self>, actor: String) -> Result<Body, Error> {
        let turn = self.backups.clone().try_acquire_owned().map_err(|_| {
            Error::conflict("this process is sending its limit of backups; wait for one to end")
        })?;
        let note = |tx: &mut Tx<'_>| {
            Ok(tx.event("backup.started", None, "a backup was started".into())?)
        };
        // A full disk is one of the times to make a backup.
        if let Err(error) = self.write(actor.clone(), note).await {
            tracing::warn!("cannot record that {actor} started a backup: {error}");
        }
        let (region, (sender, mut pieces)) = (self.clone(), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut to =
                archive::Writer::new(BufWriter::with_capacity(1 << 16, BodyWriter(sender)))?;
            match region.write_backup(&mut to) {
                Ok(()) => to.finish(),
                Err(error) => {
                    tracing::warn!("a backup failed: {error}");
                    to.abandon(&error.message)
                }
            }
        });
        let pieces = futures_util::stream::poll_fn(move |task| pieces.poll_recv(task));
        Ok(Body::from_stream(pieces))
    }

    fn write_backup(self: &Arc<Self>, to: &mut archive::Writer<impl Write>) -> Result<(), Error> {
        let dump = |tx: &Tx<'_>| tx.dump(to).and_then(|()| images::needed(tx));
        for blob in self.store.read(Time::now(), dump)? {
            Handle::current().block_on(self.hold(blob.sha256))?;
            let damaged = || store::Error::FileDamaged(blob.sha256);
            let content = self.blobs.map(blob.sha256).map_err(|_| damaged())?;
            let name = serde_json::to_vec(&blob).map_err(Error::internal)?;
            to.put(FILE, &name).map_err(Error::internal)?;
            let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
            for piece in content.chunks(PIECE_BYTES) {
                hash.update(piece);
                to.put(DATA, piece).map_err(Error::internal)?;
            }
            if blob.sha256 != hash.finish().into() {
                return Err(damaged().into());
            }
        }
        Ok(())
    }
}

fn keep_files(tx: &Tx<'_>, blobs: &Blobs) -> Result<String, store::Error> {
    let files = images::needed(tx)?;
    files
        .iter()
        .try_for_each(|blob| tx.keep_file(blobs, *blob))?;
    let nodes: u64 = tx.node_counts()?.values().sum();
    Ok(format!("nodes: {nodes}, files: {}", files.len()))
}

/// One that was unspent in the backup may have been spent since.
fn void_join_tokens(tx: &Tx<'_>) -> Result<(), store::Error> {
    tx.entries(tables::JOIN_TOKENS)?
        .into_iter()
        .filter(|(_, invitation)| invitation.spent.is_none())
        .try_for_each(|(rack, _)| tx.delete(tables::JOIN_TOKENS, &rack))
}

/// Makes a region from a backup where there is none, and says what it did.
pub fn restore(
    folder: &Path,
    database: Option<&Database>,
    backup: &Path,
    identity: Option<&Identity>,
) -> anyhow::Result<String> {
    let file = File::open(backup)?;
    let open = || anyhow::Ok(archive::Reader::new(encryption::open(&file, identity)?)?);
    open()?.verify().context("it is no whole backup")?;
    ensure!(
        matches!(Store::is_in(folder), Ok(false)),
        "{} holds a region; move that folder aside first",
        folder.display()
    );
    private_folder(folder)?;
    let blobs = Blobs::open(folder.join("blobs"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let mut arriving: Option<(Blob, Intake)> = None;
    let mut take = async |kind, piece: Vec<u8>| {
        match (kind, &mut arriving) {
            (FILE, None) => {
                arriving = Some((serde_json::from_slice(&piece)?, blobs.receive().await?));
            }
            (DATA, Some((_, intake))) => intake.write(&piece).await?,
            _ => bail!("it holds a piece that does not belong"),
        }
        if let Some((blob, intake)) = arriving.take_if(|(blob, intake)| intake.size() >= blob.size)
        {
            intake.finish(Some(blob)).await?;
        }
        Ok(())
    };
    Store::load(
        folder,
        database,
        open()?,
        |kind, piece| runtime.block_on(take(kind, piece)),
        |tx, header| {
            let holds = keep_files(tx, &blobs)?;
            tx.disown_past()?;
            let nodes = tx.nodes_with_jobs()?;
            let voided = grants::void(tx, nodes, grants::RESTORED)?;
            void_join_tokens(tx)?;
            // Any of them may have been revoked since.
            let tokens = tx.keys(tables::TOKENS)?;
            (tokens.iter()).try_for_each(|key| tx.delete(tables::TOKENS, key))?;
            super::pairs::forget_freshness(tx)?;
            tx.intent_changed();
            let message = format!(
                "the region was restored to {} ({holds}, grants voided: {voided}, API tokens revoked: {})",
                header.made,
                tokens.len()
            );
            tx.event(RESTORED_EVENT, None, message.clone())?;
            Ok(message)
        },
    )
}

/// Takes the region in `folder` into an empty database, and retires the old one.
/// Its history goes on unbroken, so racks and grants notice nothing.
pub fn move_to_postgres(folder: &Path, database: &Database) -> anyhow::Result<String> {
    Region::inspect(folder)?;
    ensure!(
        Store::is_in(folder)?,
        "{} holds no region in SQLite; it may have been moved already",
        folder.display()
    );
    let source = Store::open_to_move(folder)?;
    if source.finish_move(folder, database)? {
        return Ok(format!("the region is in {database} now"));
    }
    let blobs = Blobs::open(folder.join("blobs"))?;
    let (from, to) = io::pipe()?;
    let holds = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut to = archive::Writer::new(BufWriter::new(to))?;
            match source.read(Time::now(), |tx| tx.dump(&mut to)) {
                Ok(()) => to.finish(),
                Err(error) => to.abandon(&error.to_string()),
            }
        });
        let from = archive::Reader::new(BufReader::new(from))?;
        let finish = |tx: &mut Tx<'_>, _: &_| keep_files(tx, &blobs);
        Store::load(folder, Some(database), from, |_, _| Ok(()), finish)
    })
    .context("the region stays in SQLite")?;
    Ok(format!("the region is in {database} now ({holds})"))
}
