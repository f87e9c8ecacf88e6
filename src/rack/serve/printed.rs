//! Takes in what an agent or an OS has printed.

use super::{BootService, Denial, Visitor};
use itertools::Itertools;
use rackd_boot::os_log;
use rackd_model::{ConfigKind, Id, Mac, Node};
use rackd_protocol::{api::LogSource, link::steps::Printed};
use std::sync::Arc;
use tokio::task::block_in_place;

/// The runs of lines from one source that are taken from a report. A real agent has a few.
const RUNS: usize = 16;

impl BootService {
    pub(super) fn agent_printed(&self, visitor: &Visitor, printed: &Printed) -> Result<(), Denial> {
        let node = own_node(visitor, printed.mac).filter(|node| visitor.has_tpm_of(node));
        let node = node.ok_or_else(|| Denial::forbidden("this machine is no node"))?;
        let runs = printed.lines.chunk_by(|one, next| one.0 == next.0);
        for run in runs.take(RUNS) {
            let step = run[0].0.as_ref();
            // A name that is made up would be one more file.
            if step.is_some_and(|it| self.ledger.view().site.step(it).is_none()) {
                continue;
            }
            let source = step.map_or(LogSource::Agent, |_| LogSource::Step);
            let text = run.iter().map(|(_, line)| line).join("\n");
            block_in_place(|| self.logs.append_of(node, source, step, &text));
        }
        Ok(())
    }

    /// It comes after the report that closes the boot.
    pub(super) fn os_printed(
        &self,
        visitor: &Visitor,
        mac: Mac,
        token: Id,
        body: &[u8],
    ) -> Result<(), Denial> {
        let node = own_node(visitor, mac).ok_or(Denial::NotFound)?;
        let deployment = node.deployment.as_ref();
        let deployment = deployment.filter(|it| it.boot.iter().any(|boot| boot.token == token));
        let source = match deployment.and_then(|it| it.profile.config_kind()) {
            Some(ConfigKind::CloudInit) => LogSource::CloudInit,
            Some(ConfigKind::Ignition) => LogSource::Ignition,
            _ => return Err(Denial::NotFound),
        };
        let text = os_log::read(body, self.keys.for_logs(token));
        let text = text.ok_or_else(|| Denial::forbidden("it is not under this boot's key"))?;
        block_in_place(|| self.logs.append(node, source, &text));
        Ok(())
    }
}

fn own_node(visitor: &Visitor, mac: Mac) -> Option<&Arc<Node>> {
    visitor.node.as_ref().filter(|_| visitor.is(mac))
}
