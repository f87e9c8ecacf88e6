//! Finds what a path names, for TFTP and HTTP alike.

use super::{BootService, Denial, Visitor, recipient, script::Asking, session};
use crate::{
    ledger::Receipt,
    timeline::{Item, Step, Told},
};
use bytes::Bytes;
use rackd_boot::script::grub_entry;
use rackd_http::Content;
use rackd_model::{
    Blob, BootPath, Digest, Evidence, FactKind, Image, Name, Payload, Task, Time, View, printable,
};
use rackd_net::tftp::{Refusal, open_beneath};
use std::{fs::File, sync::Arc};

/// How much of an unknown machine's path is kept in a timeline.
const PATH_CHARS: usize = 100;

pub(super) struct Found {
    pub content: Content,
    /// What to call the transfer. A script has no item: its step is recorded already.
    pub item: Option<Item>,
    /// It must be durable before the content leaves.
    pub receipt: Option<Receipt>,
}

impl BootService {
    /// `own` is the path within the operator's folder, if it may be looked for
    /// there. Every refusal is recorded.
    pub(super) fn find_file(
        &self,
        visitor: &Visitor,
        path: &str,
        own: Option<&str>,
        size_only: bool,
    ) -> Result<Found, Denial> {
        let parsed = BootPath::parse(path);
        if let Some(reason) = parsed.as_ref().and_then(|it| self.withholds(visitor, it)) {
            self.saw(visitor, Step::NoLoader(Told::LocalDisk(reason)));
            return Err(Denial::NotFound);
        }
        let (item, content) = match &parsed {
            &Some(BootPath::Script {
                mac,
                platform,
                dialect,
            }) => {
                let asking = Asking {
                    mac,
                    platform,
                    dialect,
                    size_only,
                };
                match self.script(visitor, asking) {
                    Ok((text, receipt)) => {
                        return Ok(Found {
                            content: Content::Bytes(text.into()),
                            item: None,
                            receipt: Some(receipt),
                        });
                    }
                    Err(denial) => (Item::Other(Item::SCRIPT.to_owned()), Err(denial)),
                }
            }
            Some(BootPath::GrubEntry) => (
                Item::GrubEntry,
                Ok(Content::Bytes(grub_entry(visitor.server).into())),
            ),
            Some(BootPath::Loader(name)) => {
                let blob = (self.cache.basic(&self.ledger.view(), Image::LOADERS))
                    .and_then(|image| image.files.get(name).copied());
                let content = self.content(blob.ok_or(Denial::NotFound));
                (Item::Loader(name.clone()), content)
            }
            Some(BootPath::Public { sha256, part }) => {
                let blob = public_blob(&self.ledger.view(), visitor, *sha256);
                (image_item(part), self.content(blob.ok_or(Denial::NotFound)))
            }
            Some(BootPath::FirstStage { instead_of, nic }) => {
                let blob = self.first_stage_for(&self.ledger.view(), *instead_of, nic);
                let item = Item::Initrd(Name::fixed("initrd0"));
                (item, self.content(blob.ok_or(Denial::NotFound)))
            }
            Some(BootPath::Private { mac, token, part }) => {
                let blob = session(&self.ledger.view(), visitor, *mac, *token)
                    .and_then(|it| private_blob(visitor, &it, part));
                (image_item(part), self.content(blob))
            }
            Some(BootPath::OwnDisk) | None => {
                (Item::Other(printable(path, PATH_CHARS)), self.own_file(own))
            }
        };
        match content {
            Ok(content) => {
                let quiet = matches!(item, Item::Other(_) | Item::GrubEntry) || is_piecemeal(&item);
                if !size_only && !quiet {
                    self.saw(visitor, Step::Asked(item.clone()));
                }
                let installer = item == Item::Kernel
                    && !size_only
                    && matches!(parsed, Some(BootPath::Private { .. }));
                let receipt = installer
                    .then(|| self.spend_installer(visitor))
                    .transpose()?;
                Ok(Found {
                    content,
                    item: Some(item),
                    receipt,
                })
            }
            Err(denial) => {
                match (&denial, parsed) {
                    (Denial::NotFound, _) => self.saw(visitor, Step::NotFound(item)),
                    (_, Some(BootPath::Private { mac, .. })) => {
                        self.saw_about(mac, visitor, Step::Refused(item, denial.to_string()))
                    }
                    _ => self.saw(visitor, Step::Refused(item, denial.to_string())),
                }
                Err(denial)
            }
        }
    }

    /// An installer's grant is spent before the first byte of its kernel
    /// leaves, so that no crash can lead to serving it again.
    fn spend_installer(&self, visitor: &Visitor) -> Result<Receipt, Denial> {
        let spent = |view: &View| {
            let node = view.nodes.get(visitor.node.as_ref()?.id)?;
            let grant = (node.grant.as_ref()).filter(|it| it.task == Task::Installer)?;
            // The agent says when it has the whole installer.
            let boot = node.deployment.as_ref()?.boot.as_ref()?;
            boot.agent.is_none().then_some(())?;
            let (grant, warnings) = (grant.id, Vec::new());
            Some(self.ledger.fact(
                node,
                FactKind::Spent {
                    grant,
                    warnings,
                    erasures: Vec::new(),
                },
            ))
        };
        self.ledger.record(|view| Ok(spent(view)))
    }

    fn content(&self, blob: Result<Blob, Denial>) -> Result<Content, Denial> {
        let (bytes, file) = self.open_cached(blob?)?;
        Ok(Content::Mapped { bytes, file })
    }

    pub(super) fn cached(&self, blob: Blob) -> Result<Bytes, Denial> {
        self.open_cached(blob).map(|(bytes, _)| bytes)
    }

    fn open_cached(&self, blob: Blob) -> Result<(Bytes, Arc<File>), Denial> {
        if let Some(transfer) = self.cache.lacking([blob]) {
            return Err(Denial::NotYet(format!(
                "it has not reached this rack yet ({transfer})"
            )));
        }
        match self.cache.mappings.open(&self.cache.blobs, blob.sha256) {
            Ok((bytes, file)) if bytes.len() as u64 == blob.size && self.cache.is_sound(blob) => {
                Ok((bytes, file))
            }
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Denial::NotYet(format!("the rack cannot read it: {error}")))
            }
            _ => {
                self.cache.lost(blob);
                Err(Denial::NotYet(
                    "the rack's copy is gone or damaged, and is being fetched again".to_owned(),
                ))
            }
        }
    }

    fn own_file(&self, name: Option<&str>) -> Result<Content, Denial> {
        // Newer iPXE would run this instead of asking for its script.
        let name = name.filter(|name| *name != "autoexec.ipxe");
        let (Some(folder), Some(name)) = (&self.settings.files, name) else {
            return Err(Denial::NotFound);
        };
        match open_beneath(folder, name) {
            Ok((file, size)) => Ok(Content::File { file, size }),
            Err(Refusal::NotFound) => Err(Denial::NotFound),
            Err(Refusal::Denied) => Err(Denial::Forbidden(
                "it is unreadable, or outside the served folder".to_owned(),
            )),
        }
    }

    /// Records how a transfer ended, and what that shows about a deployment.
    pub(super) fn transferred(&self, visitor: &Visitor, at: Time, step: Step) {
        if matches!(&step, Step::Http(item, sent) if is_piecemeal(item) && sent.reached == sent.end)
        {
            return;
        }
        let shown = step.delivered().and_then(|item| {
            let node = visitor.node.as_ref()?;
            let deployment = node.deployment.as_ref()?;
            let boot = deployment.boot.as_ref().filter(|it| it.agent.is_none())?;
            let Payload::Kernel { initrds, .. } = &deployment.image(boot.arch)?.payload else {
                return None;
            };
            let last = match item {
                Item::Kernel => initrds.is_empty(),
                Item::Initrd(name) => {
                    name.as_str() == Image::initrd_name(initrds.len().checked_sub(1)?)
                }
                _ => false,
            };
            last.then_some((node.id, deployment.id))
        });
        self.saw_at(visitor, at, step);
        if let Some((node, deployment)) = shown {
            self.ledger
                .note(node, visitor.showed(deployment, Evidence::Kernel));
        }
    }
}

/// The agent fetches it in many pieces, which would push the boot out of the
/// timeline. Its own reports tell how far it has come.
fn is_piecemeal(item: &Item) -> bool {
    matches!(item, Item::ImageFile(name) if matches!(name.as_str(), "disk-data" | Image::DRIVERS))
}

fn image_item(part: &Name) -> Item {
    match part.as_str() {
        "kernel" => Item::Kernel,
        name if name.starts_with("initrd") => Item::Initrd(part.clone()),
        _ => Item::ImageFile(part.clone()),
    }
}

/// A deployment keeps its images even after the site has replaced them.
fn public_blob(view: &View, visitor: &Visitor, sha256: Digest) -> Option<Blob> {
    let deployment = visitor.node.iter().flat_map(|node| &node.deployment);
    let deployed = deployment.flat_map(|deployment| &deployment.images);
    let images = itertools::chain!(deployed, view.images.values(), view.replaced.values());
    let programs = view
        .site
        .steps
        .values()
        .filter_map(|it| Some(it.run.as_ref()?.content));
    let blobs = images.filter(|it| !it.secret).flat_map(Image::blobs);
    blobs.chain(programs).find(|blob| blob.sha256 == sha256)
}

fn private_blob(
    visitor: &Visitor,
    session: &rackd_boot::Session<'_>,
    part: &Name,
) -> Result<Blob, Denial> {
    let image = (session.deployment.image(session.boot.arch)).ok_or(Denial::NotFound)?;
    if image.secret {
        recipient::check(visitor, session)?;
    }
    let mut parts = image.parts().into_iter();
    let found = parts.find(|(name, _)| name == part.as_str());
    Ok(found.ok_or(Denial::NotFound)?.1)
}
