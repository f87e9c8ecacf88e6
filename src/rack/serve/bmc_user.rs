//! Gives an agent the password for its BMC's user. It is on the rack's disk, and so on
//! its way to the region, before the agent has it.

use super::{BootService, Denial, Visitor, agent::not_its_address};
use crate::activity::{BootFlag, Report};
use rackd_model::{BmcUser, FactKind, Id, Mac, Node, Privilege, View, printable};
use rackd_protocol::link::{
    agent::Orders,
    bmc::{BmcLogin, BmcOutcome},
};

/// A failure names one command and its answer.
const FAILURE_CHARS: usize = 200;

impl BootService {
    /// A password is given out once. So a machine that forges the MAC never learns the
    /// one that the real machine sets.
    pub(super) async fn bmc_login(&self, visitor: &Visitor, mac: Mac) -> Result<BmcLogin, Denial> {
        let mut login = BmcLogin {
            id: Id::random(),
            password: BmcUser::new_password(),
            privilege: Privilege::Administrator,
        };
        let receipt = self.ledger.record(|view| {
            let node = self.own_node(view, visitor, mac)?;
            if !view.site.wants_bmc_user(node) {
                return Err(Denial::forbidden("no user is to be made in this BMC"));
            }
            if self.activity.reports_too_often(node.id, Report::Inventory) {
                let reason = "this machine has asked too often in the last ten minutes";
                return Err(Denial::not_yet(reason));
            }
            let asked = view.site.power_keys(&node.spec).and_then(|it| it.privilege);
            login.privilege = asked.unwrap_or(login.privilege);
            let (id, password) = (login.id, login.password.clone());
            let what = FactKind::BmcPassword { id, password };
            Ok(Some(self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        Ok(login)
    }

    pub(super) async fn bmc_outcome(
        &self,
        visitor: &Visitor,
        BmcOutcome { mac, id, failure }: BmcOutcome,
    ) -> Result<Orders, Denial> {
        let failure = failure.map(|it| printable(&it, FAILURE_CHARS));
        let receipt = self.ledger.record(|view| {
            let node = self.own_node(view, visitor, mac)?;
            let what = FactKind::BmcUser { id, failure };
            Ok::<_, Denial>(Some(self.ledger.fact(node, what)))
        })?;
        receipt.durable().await?;
        Ok(self.tell(visitor, mac))
    }

    fn own_node<'a>(
        &self,
        view: &'a View,
        visitor: &Visitor,
        mac: Mac,
    ) -> Result<&'a Node, Denial> {
        let node = view.nodes.by_mac(mac).filter(|_| visitor.is(mac));
        let node = node.ok_or_else(|| not_its_address(visitor, mac))?;
        let is_suspect = |nic: Mac| self.activity.has(nic, BootFlag::Suspect);
        match visitor.has_tpm_of(node) && !visitor.mac.is_some_and(is_suspect) {
            true => Ok(node),
            false => Err(Denial::forbidden("this machine is not the node's hardware")),
        }
    }
}
