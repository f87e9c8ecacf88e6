//! Puts an image in the region, and follows it to the racks.

pub use super::source::Source;

use super::{
    kernel,
    output::{note, settled, some_of},
    progress::{Board, Metered, Row},
    rack,
    watch::poll,
};
use crate::{
    api::{Error, RackInfo},
    client::Client,
    disk::{self, Input},
    model::{Arch, Blob, DiskImage, Image, Name, Payload, Span},
    recipes::Built,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{Read, Seek},
    path::PathBuf,
};

/// Racks that receive nothing for this long are stuck, not slow.
const STALL: Span = Span::seconds(120);

/// An image whose files are still elsewhere.
pub struct NewImage {
    pub name: Name,
    /// What the operator says; the kernel's header must not contradict it.
    pub arch: Option<Arch>,
    pub secret: bool,
    pub disk: Option<Source>,
    /// Only disks and the loaders have none.
    pub kernel: Option<Source>,
    pub initrds: Vec<Source>,
    pub files: BTreeMap<Name, Source>,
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
        }
    }
}

impl NewImage {
    /// Uploads the files, then names them as an image in place of any that had
    /// the name. Loaders are merged over those present. Returns once every
    /// connected rack has what it needs.
    pub fn add(&self, client: &Client) -> Result<Image> {
        for source in self
            .kernel
            .iter()
            .chain(&self.disk)
            .chain(&self.initrds)
            .chain(self.files.values())
        {
            source
                .check()
                .with_context(|| format!("cannot read {source}"))?;
        }
        let present = client.images()?.into_iter().find(|it| it.name == self.name);
        let mut image = Image {
            name: self.name.clone(),
            arch: None,
            secret: self.secret,
            payload: Payload::Files,
            files: BTreeMap::new(),
        };
        if let Some(source) = &self.disk {
            let disk = self.send_disk(client, source);
            image.payload = Payload::Disk(disk.with_context(|| format!("cannot add {source}"))?);
            image.arch = Some(self.arch.unwrap_or(Arch::Amd64));
        } else if let Some(source) = &self.kernel {
            let kernel = self.send(client, "kernel", source, |head| {
                image.arch = Some(kernel::arch(head, self.arch)?);
                Ok(())
            })?;
            let initrds = self.initrds.iter();
            let initrds = initrds.map(|it| self.send(client, "initrd", it, |_| Ok(())));
            image.payload = Payload::Kernel {
                kernel,
                initrds: initrds.collect::<Result<_>>()?,
            };
        } else if let Some(present) = present {
            image.files = present.files;
        }
        for (name, source) in &self.files {
            let blob = self.send(client, name.as_str(), source, |_| Ok(()))?;
            image.files.insert(name.clone(), blob);
        }
        let image = settled(client.put_image(&image)?);
        await_racks(client).with_context(|| format!("{} is stored", self.name))?;
        Ok(image)
    }

    /// Packs the disk into a temporary file, so that a bad image uploads nothing.
    fn send_disk(&self, client: &Client, source: &Source) -> Result<DiskImage> {
        // /tmp is often in RAM.
        let scratch = PathBuf::from(env::var_os("TMPDIR").unwrap_or("/var/tmp".into()));
        let mut data = tempfile::tempfile_in(&scratch)
            .with_context(|| format!("cannot write in {}: set TMPDIR", scratch.display()))?;
        let (stream, size) = source.open()?;
        let label = format!("{} disk", self.name);
        note(format_args!("{label}: converting {source}"));
        let input = Input {
            stream: Box::new(Metered::new(stream, &label, size)),
            file: match source {
                Source::Path(path) if size.is_some() => Some(File::open(path)?),
                _ => None,
            },
            scratch: &scratch,
        };
        let index = disk::convert(input, &mut data)?;

        let packed = Some(data.stream_position()?);
        data.rewind()?;
        let data = client.upload(&mut Metered::new(data, &label, packed), packed)?;
        let (size_bytes, index) = (index.size_bytes, index.encode());
        let index = client.upload(&mut &index[..], Some(index.len() as u64))?;
        let (whole, packed) = (HumanBytes(size_bytes), HumanBytes(data.size));
        note(format_args!("{label}: {whole}, packed into {packed}"));
        Ok(DiskImage {
            index,
            data,
            size_bytes,
        })
    }

    /// Streams one file, once `inspect` has passed its first bytes.
    fn send(
        &self,
        client: &Client,
        part: &str,
        source: &Source,
        inspect: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Blob> {
        let label = format!("{} {part}", self.name);
        let stream = || {
            let (mut rest, size) = source.open()?;
            let mut head = Vec::new();
            rest.by_ref()
                .take(kernel::HEAD_BYTES)
                .read_to_end(&mut head)?;
            ensure!(!head.is_empty(), "it is empty");
            inspect(&head)?;
            Ok(client.upload(&mut Metered::new(head.chain(rest), &label, size), size)?)
        };
        let blob: Blob = stream().with_context(|| format!("cannot add {source}"))?;
        note(format_args!(
            "{label}: {}, SHA-256 {}",
            HumanBytes(blob.size),
            blob.sha256
        ));
        Ok(blob)
    }
}

/// Waits for as long as the connected racks' transfers move.
fn await_racks(client: &Client) -> Result<()> {
    let fetching = |client: &Client| -> Result<Vec<RackInfo>> {
        let mut racks = client.racks()?;
        racks.retain(|rack| rack.connected && rack.transfer.files > 0);
        Ok(racks)
    };
    let remaining = |racks: &[RackInfo]| -> (usize, u64) {
        let each = racks.iter().map(|rack| rack.transfer);
        (
            racks.len(),
            each.map(|it| it.total_bytes.saturating_sub(it.received_bytes))
                .sum(),
        )
    };
    let mut board = None;
    let mut racks = fetching(client)?;
    while !racks.is_empty() {
        let board = board.get_or_insert_with(|| Board::new("Waiting for racks to fetch it"));
        board.show(racks.iter().map(row).collect());
        let moved = poll(client, STALL, |client| {
            let now = fetching(client)?;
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
