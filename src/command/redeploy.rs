//! Redeploying is a release and a deployment in one step, so that a node is never
//! left with neither.

use super::{DeployError, Error, deploy::refusal};
use rackd_model::{Id, Name, Node, OwnConfig, State};
use rackd_protocol::{
    api::{Deploy, Redeploy},
    link::rack::Catalog,
};

/// Releases a node that `request` deploys again. Gives the deployment that it had,
/// and the profile of the next. `own` gets what the next keeps.
pub(super) fn make_way(
    catalog: &Catalog,
    node: &mut Node,
    request: &Deploy,
    own: &mut OwnConfig,
) -> Result<Option<(Id, Name)>, Error> {
    let Some(which) = request.redeploy.filter(|_| node.state != State::Deploying) else {
        return Ok(None);
    };
    node.check_unprotected()?;
    // A profile that is asked for goes before the node's default.
    let mut compared = node.clone();
    if let Some(old) = &mut compared.deployment
        && request.profile.is_some()
    {
        old.by_default = Some(false);
    }
    let found = compared.outdated(&catalog.site, &catalog.images);
    let next = request
        .profile
        .as_ref()
        .or(node.next_profile(&catalog.site));
    let (Some(found), Some(next), Some(old)) = (found, next, &node.deployment) else {
        return Err(refusal(node, DeployError::NotDeployed(node.state)));
    };
    *own = own.or(&old.own);
    let same = *next == old.profile_name && *own == old.own;
    if which == Redeploy::Outdated && same && found.differences.is_empty() {
        return Ok(None);
    }
    if request.profile.is_none() && old.by_default.is_none() && *next != old.profile_name {
        let (has, default) = (old.profile_name.clone(), next.clone());
        return Err(refusal(node, DeployError::WhichProfile { has, default }));
    }
    let way = (old.id, next.clone());
    node.vacate()?;
    Ok(Some(way))
}
