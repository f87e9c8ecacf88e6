//! Puts an image in the region, and follows it to the racks.

pub use super::source::Source;

use super::{
    checksum::{Checksum, Checksums},
    kernel,
    output::{note, settled, some_of, warn},
    progress::{Board, Metered, Row},
    rack,
    table::plain,
    watch::poll,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use rackd_client::Client;
use rackd_disk as disk;
use rackd_disk::{Draft, Input, contents};
use rackd_model::{Arch, Blob, DiskImage, Image, Name, Payload, Span, version_of};
use rackd_protocol::api::{Error, RackInfo};
use rackd_recipes::Built;
use std::{
    collections::{BTreeMap, HashSet},
    env,
    fs::File,
    io::{Cursor, Read, Seek},
    path::PathBuf,
    sync::Arc,
};

/// Racks that receive nothing for this long are stuck, not slow.
const STALL: Span = Span::seconds(120);

/// An image whose files are still elsewhere.
pub struct NewImage {
    pub name: Name,
    /// What the operator says; the kernel or the disk must not contradict it.
    pub arch: Option<Arch>,
    pub secret: bool,
    pub disk: Option<Source>,
    /// Only disks and the loaders have none.
    pub kernel: Option<Source>,
    pub initrds: Vec<Source>,
    pub files: BTreeMap<Name, Source>,
    pub checksums: Vec<Checksum>,
    /// Whether to look inside a disk.
    pub inspect: bool,
}

impl From<Built> for NewImage {
    fn from(built: Built) -> Self {
        let files = built.files.into_iter();
        Self {
            name: built.name,
            arch: built.arch,
            secret: false,
            disk: None,
            kernel: built.kernel.map(Source::Path),
            initrds: built.initrds.into_iter().map(Source::Path).collect(),
            files: files
                .map(|(name, path)| (name, Source::Path(path)))
                .collect(),
            checksums: Vec::new(),
            inspect: true,
        }
    }
}

impl NewImage {
    /// Uploads the files, then names them as an image in place of any that had
    /// the name. Loaders are merged over those present. Returns once every
    /// connected rack has what it needs.
    pub fn add(&self, client: &Client) -> Result<Image> {
        let image = self.put(client, None)?;
        await_racks(client).with_context(|| format!("{} is stored", self.name))?;
        Ok(image)
    }

    /// The same without the wait, and only in place of the image with `if_version`.
    pub fn put(&self, client: &Client, mut if_version: Option<String>) -> Result<Image> {
        for source in
            itertools::chain!(&self.kernel, &self.disk, &self.initrds, self.files.values())
        {
            source
                .check()
                .with_context(|| format!("cannot read {source}"))?;
        }
        let sums = &Checksums::fetch(&self.checksums)?;
        // Nothing is converted or uploaded for a region that is away.
        client.images()?;
        let mut image = Image {
            name: self.name.clone(),
            arch: None,
            secret: self.secret,
            payload: Payload::Files,
            files: BTreeMap::new(),
            contents: None,
        };
        if let Some(source) = &self.disk {
            self.send_disk(client, sums, source, &mut image)
                .with_context(|| format!("cannot add {source}"))?;
        } else if let Some(source) = &self.kernel {
            let kernel = self.send(client, sums, "kernel", source, |head| {
                image.arch = Some(kernel::arch(head, self.arch)?);
                Ok(())
            })?;
            let initrds = self.initrds.iter();
            let check = |head: &[u8]| kernel::refuse_text(head, "an initrd");
            let initrds = initrds.map(|it| self.send(client, sums, "initrd", it, check));
            image.payload = Payload::Kernel {
                kernel,
                initrds: initrds.collect::<Result<_>>()?,
            };
        }
        for (name, source) in &self.files {
            let blob = self.send(client, sums, name.as_str(), source, |head| {
                match self.name.as_str() {
                    Image::LOADERS => kernel::check_loader(head, name.as_str()),
                    _ => kernel::refuse_page(head),
                }
            })?;
            image.files.insert(name.clone(), blob);
        }
        sums.finish()?;
        if image.payload == Payload::Files {
            // Read after the uploads, during which somebody may have added other loaders.
            let seen = client.images()?.into_iter().find(|it| it.name == self.name);
            for (name, blob) in seen.iter().flat_map(|it| &it.files) {
                image.files.entry(name.clone()).or_insert(*blob);
            }
            if_version = if_version.or(seen.as_ref().map(version_of));
        }
        Ok(settled(client.put_image(&image, if_version)?))
    }

    /// Packs the disk into a temporary file, so that a bad image uploads nothing.
    fn send_disk(
        &self,
        client: &Client,
        sums: &Checksums,
        source: &Source,
        image: &mut Image,
    ) -> Result<()> {
        // /tmp is often in RAM.
        let scratch = PathBuf::from(env::var_os("TMPDIR").unwrap_or("/var/tmp".into()));
        let mut data = tempfile::tempfile_in(&scratch)
            .with_context(|| format!("cannot write in {}: set TMPDIR", scratch.display()))?;
        let (stream, size) = open(source, |head| kernel::refuse_text(head, "a disk image"))?;
        let label = format!("{} disk", self.name);
        note(format_args!("{label}: converting {source}"));
        let mut stream = sums.watch(Metered::new(stream, &label, size));
        let input = Input {
            stream: Box::new(&mut stream),
            file: match source {
                Source::Path(path) if size.is_some() => Some(File::open(path)?),
                _ => None,
            },
            scratch: &scratch,
        };
        let index = disk::convert(input, &mut data)?;
        if let Some(verdict) = sums.verify(source, stream)? {
            note(format_args!("{label}: {}", plain(&verdict)));
        }
        let mut shown = None;
        if self.inspect {
            let disk = Draft::open(index.clone(), data.try_clone()?)?;
            let found = contents::inspect(disk, index.size_bytes)?;
            (shown, image.contents) = (found.arch, Some(Arc::new(found.contents)));
        }
        match (shown, self.arch) {
            (Some(shown), Some(stated)) if shown != stated => bail!(
                "it is an {shown} image, not {stated}: leave out --arch, or give another image"
            ),
            (None, None) => note(format_args!(
                "{label}: its architecture is not known, and taken to be amd64; --arch sets it"
            )),
            _ => {}
        }
        image.arch = shown.or(self.arch).or(Some(Arch::Amd64));

        let packed = Some(data.metadata()?.len());
        data.rewind()?;
        let data = client.upload(&mut Metered::new(data, &label, packed), packed)?;
        let (size_bytes, index) = (index.size_bytes, index.encode());
        let index = client.upload(&mut &index[..], Some(index.len() as u64))?;
        let (whole, packed) = (HumanBytes(size_bytes), HumanBytes(data.size));
        note(format_args!("{label}: {whole}, packed into {packed}"));
        image.payload = Payload::Disk(DiskImage {
            index,
            data,
            size_bytes,
        });
        Ok(())
    }

    /// Streams one file, once `inspect` has passed its first bytes.
    fn send(
        &self,
        client: &Client,
        sums: &Checksums,
        part: &str,
        source: &Source,
        inspect: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Blob> {
        let label = format!("{} {part}", self.name);
        let stream = || {
            let mut least = 0;
            let (stream, size) = open(source, |head| {
                least = kernel::least_bytes(head).unwrap_or(0);
                inspect(head)
            })?;
            let mut stream = sums.watch(Metered::new(stream, &label, size));
            let blob = client.upload(&mut stream, size)?;
            ensure!(
                blob.size >= least,
                "it is cut short, at {} of about {least} bytes: download it again",
                blob.size
            );
            anyhow::Ok((blob, sums.verify(source, stream)?))
        };
        let (blob, verdict) = stream().with_context(|| format!("cannot add {source}"))?;
        let size = HumanBytes(blob.size);
        note(format_args!("{label}: {size}, SHA-256 {}", blob.sha256));
        if let Some(verdict) = verdict {
            note(format_args!("{label}: {}", plain(&verdict)));
        }
        Ok(blob)
    }
}

/// The whole file and its size, once `inspect` has passed its first bytes.
fn open(
    source: &Source,
    inspect: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<(Box<dyn Read>, Option<u64>)> {
    let ((mut rest, size), mut head) = (source.open()?, Vec::new());
    (rest.by_ref().take(kernel::HEAD_BYTES)).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "it is empty");
    inspect(&head)?;
    Ok((Box::new(Cursor::new(head).chain(rest)), size))
}

/// Waits for as long as the connected racks' transfers move.
pub fn await_racks(client: &Client) -> Result<()> {
    let fetching = |client: &Client, before: &[RackInfo]| -> Result<Vec<RackInfo>> {
        let (mut racks, away): (Vec<_>, Vec<_>) =
            client.racks()?.into_iter().partition(|rack| rack.connected);
        let waited_for: HashSet<_> = before.iter().map(|rack| &rack.name).collect();
        for RackInfo { name, .. } in away.iter().filter(|it| waited_for.contains(&it.name)) {
            warn(format_args!(
                "rack {name} is away, and gets the rest when it connects"
            ));
        }
        racks.retain(|rack| rack.transfer.files > 0);
        Ok(racks)
    };
    let remaining = |racks: &[RackInfo]| -> (usize, u64) {
        let each = racks.iter().map(|rack| rack.transfer);
        let missing = each.map(|it| it.total_bytes.saturating_sub(it.received_bytes));
        (racks.len(), missing.sum())
    };
    let mut board = None;
    let mut racks = fetching(client, &[])?;
    while !racks.is_empty() {
        let board = board.get_or_insert_with(|| Board::new("Waiting for racks to fetch it"));
        board.show(racks.iter().map(row).collect());
        let moved = poll(client, STALL, |client| {
            let now = fetching(client, &racks)?;
            Ok((remaining(&now) != remaining(&racks)).then_some(now))
        })?;
        let Some(now) = moved else {
            bail!(Error::unavailable(format!(
                "rack {} has received nothing for {STALL}; run `rackctl doctor`",
                some_of(racks.iter().map(|rack| &rack.name))
            )));
        };
        racks = now;
    }
    Ok(())
}

fn row(rack: &RackInfo) -> Row {
    let transfer = rack.transfer;
    let tenths = transfer.received_bytes.saturating_mul(10) / transfer.total_bytes.max(1);
    Row {
        name: rack.name.to_string(),
        step: format!("{}%", tenths * 10),
        detail: rack::transfer(transfer),
    }
}
