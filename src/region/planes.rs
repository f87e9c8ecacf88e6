//! Keeps a node's planes in step with its role and its inventory, where no site
//! file is applied: after a command, an import or an enlistment.

use super::store::{Error, Tx};
use rackd_model::{Allocator, Node, Problem, Site};
use std::net::Ipv4Addr;

/// For one transaction.
#[derive(Default)]
pub(crate) struct Planes {
    /// Made when first needed, since that reads every address.
    allocator: Option<Allocator>,
    /// Addresses that nodes are about to be stored with.
    pub promised: Vec<Ipv4Addr>,
}

impl Planes {
    /// Returns the pools that had no address left for it.
    pub(crate) fn settle(
        &mut self,
        tx: &Tx<'_>,
        site: &Site,
        node: &mut Node,
    ) -> Result<Vec<Problem>, Error> {
        let before = node.clone();
        node.settle_planes(site);
        if node.allocated != before.allocated {
            node.keep_addresses_of(&before);
        }
        if node.awaiting_addresses(site).is_empty() {
            return Ok(Vec::new());
        }
        let allocator = match self.allocator.take() {
            Some(allocator) => allocator,
            None => {
                let (taken, racks) = (tx.addresses()?, super::vacated::barred(tx)?.racks);
                let taken = taken.into_iter();
                Allocator::new(
                    taken
                        .chain(racks.into_keys())
                        .chain(self.promised.drain(..)),
                )
            }
        };
        let allocator = self.allocator.insert(allocator);
        allocator.serve(site, node);
        Ok(allocator.shortages())
    }
}
