//! Follows the names of the whole site, and the other racks' addresses. They
//! are kept on disk, so they outlast both the link and a restart.

use crate::{Rack, uplink::Connection};
use anyhow::Result;
use rackd_model::Directory;
use rackd_protocol::link::services::{NAMES, Names, NamesPoll};
use std::{sync::Arc, time::Duration};

/// After a failure, such as a region that is older than the rack.
const RETRY: Duration = Duration::from_secs(5);

impl Rack {
    pub(crate) async fn load_names(self: &Arc<Self>) -> Result<()> {
        if let Some(names) = self.ledger.names().await? {
            self.take_names(names);
        }
        self.review_services(&self.ledger.view());
        Ok(())
    }

    /// It never fails, since names are no reason to drop the link.
    pub(crate) async fn keep_names(self: &Arc<Self>, region: &Connection) -> Result<()> {
        let mut endpoint = self.services.endpoint.subscribe();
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
                let rack = self.clone();
                self.ledger
                    .store_names(names, move |names| rack.take_names(names))
                    .await
            };
            if let Err(error) = next.await {
                tracing::debug!("cannot follow the site's names: {error:#}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    fn take_names(self: &Arc<Self>, names: Names) {
        let lay_over = |directory: &mut Directory| {
            names
                .changed
                .into_iter()
                .for_each(|(id, listing)| directory.set(id, listing));
        };
        if names.whole {
            let mut fresh = Directory::default();
            lay_over(&mut fresh);
            *self.services.directory.write() = fresh;
        } else {
            lay_over(&mut self.services.directory.write());
        }
        if let Some(mut endpoints) = names.endpoints {
            let own = self.services.endpoint.borrow().clone();
            endpoints.racks.insert(self.settings.name.clone(), own);
            self.ledger.shared_view().write().endpoints = endpoints.racks;
            self.review_services(&self.ledger.view());
        }
    }
}
