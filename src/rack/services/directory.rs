//! Follows the names of the whole site, and the other racks' addresses. They
//! are kept on disk, so they outlast both the link and a restart.

use super::Services;
use crate::uplink::Connection;
use anyhow::Result;
use rackd_model::Directory;
use rackd_protocol::link::services::{NAMES, Names, NamesPoll};
use std::{sync::Arc, time::Duration};

/// After a failure, such as a region that has not gathered the names yet.
const RETRY: Duration = Duration::from_secs(5);

impl Services {
    pub(crate) async fn load_names(&self) -> Result<()> {
        if let Some(names) = self.ledger.names().await? {
            self.take_names(names);
        }
        self.review(&self.ledger.view());
        Ok(())
    }

    /// It never fails, since names are no reason to drop the link.
    pub(crate) async fn keep_names(self: &Arc<Self>, region: &Connection) -> Result<()> {
        let mut endpoint = self.endpoint.subscribe();
        loop {
            let own = endpoint.borrow_and_update().clone();
            let next = async {
                let (have, endpoints) = self.ledger.names_position().await?;
                let poll = NamesPoll {
                    have,
                    endpoints,
                    own,
                };
                let names: Names = tokio::select! {
                    names = region.call(NAMES, &poll) => names?,
                    _ = endpoint.changed() => return Ok(()),
                };
                let this = self.clone();
                self.ledger
                    .store_names(names, move |names| this.take_names(names))
                    .await
            };
            if let Err(error) = next.await {
                tracing::debug!("cannot follow the site's names: {error:#}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    fn take_names(&self, names: Names) {
        let lay_over = |directory: &mut Directory| {
            for (id, listing) in names.changed {
                directory.set(id, listing);
            }
        };
        if names.whole {
            let mut fresh = Directory::default();
            lay_over(&mut fresh);
            *self.resolver.directory.write() = fresh;
        } else {
            lay_over(&mut self.resolver.directory.write());
        }
        if let Some(mut endpoints) = names.endpoints {
            let own = self.endpoint.borrow().clone();
            endpoints.racks.insert(self.ledger.rack.clone(), own);
            self.ledger.shared_view().write().endpoints = endpoints.racks;
            self.review(&self.ledger.view());
        }
    }
}
