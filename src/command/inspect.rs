//! Starts inspections.

use super::{DeployError, Error, grants};
use rackd_model::{Arch, Image, Name, Node, Time, When};
use rackd_protocol::{api::Inspect, link::rack::Catalog};

/// After an error, the node must not be stored.
pub fn inspect(
    catalog: &Catalog,
    now: Time,
    node: &mut Node,
    request: &Inspect,
) -> Result<(), Error> {
    let (site, name) = (&catalog.site, node.name.clone());
    let refuse = |reason: DeployError| Error::Inspect(name.clone(), reason.into());
    (node.check_owner(request.owner.as_ref())).map_err(|it| Error::Node(it.into()))?;
    let writes = |name: &Name| site.step(name).map(|it| it.writes_disks);
    let usual = || {
        let failed = node.steps.failed().map(|(name, _)| name);
        let again = failed.filter(|it| writes(it) == Some(false));
        let all =
            std::collections::BTreeSet::from_iter(site.steps_at(When::Inspect, node).chain(again));
        all.into_iter().cloned().collect()
    };
    let mut steps: Vec<Name> = Vec::new();
    for step in &request.steps {
        if writes(step).is_none() {
            return Err(refuse(DeployError::UnknownStep(
                step.clone(),
                site.step_names(),
            )));
        }
        steps.extend(Some(step.clone()).filter(|it| !steps.contains(it)));
    }
    if let Some(open) = &node.steps.inspection {
        // Its failures may have changed since the same command was first given.
        let same = if steps.is_empty() {
            open.steps.clone()
        } else {
            steps
        };
        return Ok(node.inspect(same, None)?);
    }
    let steps = if steps.is_empty() { usual() } else { steps };
    node.check_inspectable()?;
    if !steps.is_empty() {
        check_tools(catalog, node).map_err(refuse)?;
    }
    let rack = super::deploy::rack(site, node).map_err(refuse)?;
    let grant = (steps.iter().any(|it| writes(it) == Some(true)))
        .then(|| grants::for_steps(site, node, now, request.overwrite));
    let grant = grant.transpose().map_err(|it| refuse(it.into()))?;
    node.rack = Some(rack);
    node.inspect(steps, grant)?;
    grants::check_agreed(node, request.if_destroys.as_ref())
}

/// Refuses an enlist image that the node may boot, and that can run no step.
pub(super) fn check_tools(catalog: &Catalog, node: &Node) -> Result<(), DeployError> {
    let known = node.inventory.as_ref().map(|it| it.arch);
    let arches = Arch::ALL
        .iter()
        .filter(|arch| known.is_none_or(|it| it == **arch));
    let mut agents = arches.filter_map(|it| catalog.images.get(Image::enlist_name(*it)));
    match agents.find(|it| !it.files.contains_key(Image::STEP_TOOLS)) {
        Some(old) => Err(DeployError::NoStepTools(old.name.clone())),
        None => Ok(()),
    }
}
