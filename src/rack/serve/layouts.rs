//! The job for a layout. Its recovery keys are on the rack's disk, and so on their way
//! to the region, before the agent has them.

use super::{BootService, Denial, Visitor};
use crate::activity::Report;
use rackd_model::{
    Arch, BootPath, Encrypt, FactKind, Image, Name, Node, Payload, RecoveryKey, Share, View,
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
}

impl BootService {
    pub(super) fn layout_job(
        &self,
        (view, visitor): (&View, &Visitor),
        (node, arch): (&Node, Arch),
        install: Install,
        shares: Vec<Share>,
    ) -> Result<Job, NoLayout> {
        let agent = self.cache.basic(view, Image::enlist_name(arch));
        let tools = agent.and_then(|it| it.files.get_key_value(Image::DISK_TOOLS));
        let (part, tools) = tools.ok_or(NoLayout::NoTools)?;
        if node.is_unverified() && node.granted_layout().is_some_and(|it| it.is_encrypted()) {
            return Err(NoLayout::Unverified(node.spec.mac));
        }
        let volume = |share: Share| {
            let (spec, exists) = (share.spec, share.existing.is_some());
            let new = || VolumeMark::new(share.volume, &spec);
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
            Ok(VolumeJob {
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
            tools: *tools,
            tools_url: BootPath::Public { sha256, part }.url(visitor.server),
            proxy: (!view.site.mirrors().is_empty()).then(|| base_url(visitor.server)),
        })))
    }

    /// A claim that is sent again gets new keys, so there is a limit to how often.
    pub(super) async fn escrow(&self, attempt: Attempt, job: &LayoutJob) -> Result<(), Denial> {
        let by_tpm = job
            .volumes
            .iter()
            .filter(|it| it.spec.encrypt == Some(Encrypt::TPM));
        let keys: Vec<_> = by_tpm
            .filter_map(|it| {
                let (mark, key) = (it.mark.clone(), it.key.clone()?);
                Some(RecoveryKey { mark, key })
            })
            .collect();
        if keys.is_empty() {
            return Ok(());
        }
        let node = self.ledger.view().nodes.by_mac(attempt.mac).map(|it| it.id);
        let node = node.ok_or_else(|| Denial::forbidden("the node is gone"))?;
        if self.activity.reports_too_often(node, Report::Inventory) {
            let reason = "this machine has asked for keys too often in the last ten minutes";
            return Err(Denial::not_yet(reason));
        }
        self.ledger
            .happened(node, FactKind::Escrowed { keys })?
            .durable()
            .await
            .map_err(Denial::from)
    }
}
