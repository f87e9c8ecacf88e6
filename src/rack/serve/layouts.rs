//! The job for a layout. Its recovery keys are on the rack's disk, and so on their way
//! to the region, before the agent has them.

use super::{BootService, Denial, Visitor};
use crate::activity::{Escrowed, Report};
use rackd_model::{
    Arch, BootPath, Disk, Encrypt, FactKind, Image, Name, Node, Payload, RecoveryKey, Share, View,
    VolumeMark, base_url,
};
use rackd_protocol::link::agent::{Attempt, Install, Job, LayoutJob, VolumeJob};

/// Why a layout cannot start.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoLayout {
    #[error("the enlist image has no tools for layouts; run `rackctl image build enlist` again")]
    NoTools,
    #[error("its layout needs the secret {0}, which this rack does not hold")]
    NoSecret(Name),
    #[error("its layout has keys, and it has never enlisted through the declared NIC {0}")]
    Unverified(rackd_model::Mac),
    #[error(transparent)]
    Untypable(#[from] rackd_model::Untypable),
}

impl BootService {
    pub(super) fn layout_job(
        &self,
        (view, visitor): (&View, &Visitor),
        (node, arch): (&Node, Arch),
        install: Install,
        shares: Vec<Share>,
        cleared: &[&Disk],
    ) -> Result<Job, NoLayout> {
        let agent = self.cache.basic(view, Image::enlist_name(arch));
        let tools = agent.and_then(|it| it.files.get_key_value(Image::DISK_TOOLS));
        let (part, tools) = tools.ok_or(NoLayout::NoTools)?;
        if node.is_unverified() && node.granted_layout().is_some_and(|it| it.is_encrypted()) {
            return Err(NoLayout::Unverified(node.spec.mac));
        }
        (node.granted_layout()).map_or(Ok(()), |it| it.check_root_secret(&view.secrets))?;
        let volume = |share: Share| {
            let (spec, exists) = (share.spec, share.existing.is_some());
            let new = || VolumeMark::new(share.volume, &spec, share.disks.len());
            let mark = share.existing.cloned().unwrap_or_else(new);
            let key = match spec.encrypt.as_ref().map(Encrypt::secret) {
                Some(Some(name)) => {
                    let secret = view.secrets.get(name).cloned();
                    Some(secret.ok_or_else(|| NoLayout::NoSecret(name.clone()))?)
                }
                Some(None) if !exists => Some(RecoveryKey::new(mark.clone()).key),
                _ => None,
            };
            let disks = share
                .disks
                .into_iter()
                .filter(|_| !exists)
                .cloned()
                .collect();
            Ok::<_, NoLayout>(VolumeJob {
                mark,
                spec,
                disks,
                exists,
                key,
            })
        };
        let (sha256, part) = (tools.sha256, part.clone());
        let mut same = view
            .images
            .values()
            .filter(|it| it.payload == Payload::Disk(install.image));
        let contents = same.find_map(|it| it.contents.as_deref());
        Ok(Job::Layout(Box::new(LayoutJob {
            assembles: contents.map(|it| it.assembles.clone()).unwrap_or_default(),
            install,
            volumes: shares.into_iter().map(volume).collect::<Result<_, _>>()?,
            cleared: cleared.iter().copied().cloned().collect(),
            tools: *tools,
            tools_url: BootPath::Public { sha256, part }.url(visitor.server),
            proxy: (!view.site.mirrors().is_empty()).then(|| base_url(visitor.server)),
        })))
    }

    /// An agent that sends its claim again gets the same keys, unless the rack has restarted.
    pub(super) async fn escrow(
        &self,
        visitor: &Visitor,
        attempt: Attempt,
        job: &mut LayoutJob,
    ) -> Result<(), Denial> {
        let is_new = |it: &&mut VolumeJob| it.spec.encrypt == Some(Encrypt::TPM) && !it.exists;
        let mut volumes = Vec::from_iter(job.volumes.iter_mut().filter(is_new));
        if volumes.is_empty() {
            return Ok(());
        }
        let node = self.ledger.view().nodes.by_mac(attempt.mac).map(|it| it.id);
        let node = node.ok_or_else(|| Denial::forbidden("the node is gone"))?;
        let claim = (attempt.id, visitor.agent.map(|it| it.key));
        if let Some(earlier) = self.activity.escrowed.lock().get(&node)
            && earlier.claim == claim
            && (earlier.keys.iter().map(|it| &it.mark.volume))
                .eq(volumes.iter().map(|it| &it.mark.volume))
        {
            for (volume, old) in volumes.iter_mut().zip(&earlier.keys) {
                (volume.mark, volume.key) = (old.mark.clone(), Some(old.key.clone()));
            }
            return Ok(());
        }
        if self.activity.reports_too_often(node, Report::Inventory) {
            let reason = "this machine has asked for keys too often in the last ten minutes";
            return Err(Denial::not_yet(reason));
        }
        let keys = Vec::from_iter(volumes.iter().filter_map(|it| {
            let (mark, key) = (it.mark.clone(), it.key.clone()?);
            Some(RecoveryKey { mark, key })
        }));
        let fact = FactKind::Escrowed { keys: keys.clone() };
        self.ledger.happened(node, fact)?.durable().await?;
        (self.activity.escrowed.lock()).insert(node, Escrowed { claim, keys });
        Ok(())
    }
}
