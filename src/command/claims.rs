//! Which secrets and secret images a rack has a claim to. Only the region's own
//! decisions widen that, so a decision at a rack must stay within it.

use rackd_model::{Blob, Deployment, Image, Name, Node, Site};
use rackd_protocol::link::rack::Catalog;
use std::collections::{BTreeSet, HashSet};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Claim {
    #[error("the secret {0}")]
    Secret(Name),
    #[error("the secret image {0}")]
    Image(Name),
}

#[derive(Default)]
pub struct Claims {
    secrets: BTreeSet<Name>,
    files: HashSet<Blob>,
}

impl Claims {
    /// What the nodes of a rack's replica earn it.
    pub fn of<'a>(catalog: &Catalog, rack: &Name, replica: impl Iterator<Item = &'a Node>) -> Self {
        let mut claims = Self::default();
        for node in replica {
            claims
                .secrets
                .extend(catalog.site.power_secrets(node, rack));
            if node.rack.is_some() {
                claims.secrets.extend(node.secrets(&catalog.site).cloned());
                claims.files.extend(files(catalog, node));
            }
        }
        claims
    }

    /// The first secret or secret image that `node` needs, and these claims lack.
    /// A node with no deployment is also tried in each cluster role that it fits.
    pub fn lack(&self, catalog: &Catalog, rack: &Name, node: &Node) -> Option<Claim> {
        let roles = node
            .deployment
            .is_none()
            .then(|| catalog.site.roles_wanting(node));
        let assigned = roles.into_iter().flatten().map(|role| Node {
            membership: Some(role),
            ..node.clone()
        });
        (assigned.chain([node.clone()])).find_map(|node| self.lack_as_is(catalog, rack, node))
    }

    fn lack_as_is(&self, catalog: &Catalog, rack: &Name, mut node: Node) -> Option<Claim> {
        // Its needs count even where they are not met yet.
        node.rack_unconfirmed = false;
        let (site, node) = (&catalog.site, &node);
        if let Some(secret) = secrets(site, rack, node).find(|name| !self.secrets.contains(name)) {
            return Some(Claim::Secret(secret));
        }
        let needed: HashSet<Blob> = node.blobs(site, &catalog.images).collect();
        let lacking = |blob| {
            needed.contains(&blob)
                && !self.files.contains(&blob)
                && catalog.public_blobs().all(|public| public != blob)
        };
        let mut images = catalog.images.values().filter(|image| image.secret);
        let image = images.find(|image| image.blobs().any(lacking))?;
        Some(Claim::Image(image.name.clone()))
    }
}

fn secrets<'a>(site: &'a Site, rack: &Name, node: &'a Node) -> impl Iterator<Item = Name> {
    (node.secrets(site).cloned()).chain(site.power_secrets(node, rack))
}

/// The secrets and secret images that a node would earn `rack`, if it were there.
pub fn earned(Catalog { site, images, .. }: &Catalog, rack: &Name, node: &Node) -> BTreeSet<Claim> {
    let mut node = node.clone();
    (node.rack, node.rack_unconfirmed) = (Some(rack.clone()), false);
    let named = node.profiles(site).flat_map(|it| it.image.named());
    let images = named
        .filter_map(|(_, name)| images.get(name))
        .chain(node.deployments().flat_map(|it| &it.images))
        .filter(|image| image.secret)
        .map(|image| Claim::Image(image.name.clone()));
    secrets(site, rack, &node)
        .map(Claim::Secret)
        .chain(images)
        .collect()
}

/// The files that a node earns its rack, beside the public ones.
pub fn files(catalog: &Catalog, node: &Node) -> Vec<Blob> {
    let of = |node: &Node| node.blobs(&catalog.site, &catalog.images).collect();
    if node.deployments().all(|deployment| !deployment.unvouched) {
        return of(node);
    }
    let mut node = node.clone();
    let suspended = node.suspended.iter_mut().map(|it| &mut it.deployment);
    for deployment in suspended.chain([&mut node.deployment]) {
        deployment.take_if(|deployment| deployment.unvouched);
    }
    of(&node)
}

/// Whether the region could make this snapshot now. One that it could not is
/// from before an edit, or forged, and there is no telling which.
pub fn vouches(catalog: &Catalog, deployment: &Deployment) -> bool {
    let named = deployment.profile.image.named();
    let profile = catalog.site.profiles.get(&deployment.profile_name);
    profile.is_some_and(|it| deployment.own.applied_to(it) == deployment.profile)
        && deployment.images.iter().all(|image| {
            let current = catalog.images.get(&image.name).map(Image::snapshot);
            current.as_ref() == Some(image) && named.iter().any(|(_, name)| **name == image.name)
        })
}
