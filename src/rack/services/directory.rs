//! Follows the names of the whole site, and the other racks' addresses. They
//! are kept on disk, so they outlast both the link and a restart.

use super::Services;
use crate::uplink::Connection;
use anyhow::Result;
use rackd_model::{Directory, Id, Listing, Site};
use rackd_protocol::link::services::{NAMES, Names, NamesPoll, RackEndpoints};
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
        tokio::select! {
            biased;
            never = self.resolver.lookups.link(region) => match never {},
            ended = self.follow_names(region) => ended,
        }
    }

    async fn follow_names(self: &Arc<Self>, region: &Connection) -> Result<()> {
        let mut endpoint = self.endpoint.subscribe();
        let (lookups, mut misfit) = (&self.resolver.lookups, false);
        loop {
            let own = endpoint.borrow_and_update().clone();
            let next = async {
                let (have, endpoints) = self.ledger.names_position().await?;
                let poll = NamesPoll {
                    have,
                    endpoints: endpoints.as_ref().filter(|_| !misfit).map(|it| it.digest),
                    own,
                    asks: true,
                    on_demand: lookups.is_on(),
                };
                let mut names: Names = tokio::select! {
                    names = region.call(NAMES, &poll) => names?,
                    _ = endpoint.changed() => return Ok(()),
                };
                misfit = false;
                if let Some((delta, old)) = names.delta.take().zip(endpoints) {
                    let (digest, racks) = (delta.to, delta.applied_to(&old.racks));
                    names.endpoints = racks.map(|racks| RackEndpoints { digest, racks });
                    misfit = names.endpoints.is_none();
                }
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

    /// A rack that looks names up still knows those of clusters' members, from the site.
    pub(super) fn list_members(&self, site: &Site) {
        if !self.resolver.lookups.is_on() {
            return;
        }
        let mut directory = Directory::default();
        for (number, member) in (0_u128..).zip(site.members.values().flatten()) {
            let listing = member.ip.map(|ip| Listing {
                name: member.name.clone(),
                rack: None,
                ip: Some(ip),
                reserved: true,
                planes: member.nic.values().filter_map(|it| it.ip).collect(),
            });
            directory.set(Id(number.to_be_bytes()), listing);
        }
        *self.resolver.directory.write() = directory;
    }

    fn take_names(&self, names: Names) {
        let lay_over = |directory: &mut Directory| {
            for (id, listing) in &names.changed {
                directory.set(*id, listing.clone());
            }
        };
        self.resolver.lookups.turn(names.on_demand);
        if names.on_demand {
            self.resolver.lookups.correct(&names);
            self.list_members(&self.ledger.view().site);
        } else if names.whole {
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
