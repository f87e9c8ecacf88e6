//! What a plan says about nodes that could not start their profile's disk image.
//! A file that brings the two together is refused. Where they are together
//! already, a refusal would hold up every other change, so that is a warning.

use super::{Current, Findings, nodes::Changes, some};
use crate::{Fitting, Image, ImageChoice, Label, Node, Problem, Profile, Site};
use std::collections::{BTreeMap, HashSet};

pub(super) fn check(current: Current<'_>, site: &Site, changes: &Changes, found: &mut Findings) {
    let put = changes.put.iter().map(|node| node.id);
    let touched: HashSet<_> = put.chain(changes.remove.iter().copied()).collect();
    let stored = current.nodes.iter().map(|node| &**node);
    let untouched = stored.filter(|node| !touched.contains(&node.id));
    let misfit = |site, node| {
        let fitting = Fitting {
            site,
            images: current.images,
            shims: current.shims,
        };
        let name = fitting.site.profile_for(node)?;
        let profile = fitting.site.profiles.get(name)?;
        let checked = fitting.check_known(node, profile, image(current, profile, node)?);
        Some((name, checked.err()?))
    };
    let mut unfit: BTreeMap<_, Vec<&Label>> = BTreeMap::new();
    for node in untouched.chain(&changes.put).filter(|it| !it.in_service()) {
        if let Some((profile, now)) = misfit(site, node) {
            let before = current.nodes.get(node.id);
            let before = before.and_then(|before| misfit(current.site, before));
            let is_new = before.is_none_or(|(_, before)| before.message != now.message);
            let layout = site.layout_for(&node.spec, site.default_profile(node));
            let layout = layout
                .map(|it| it.0)
                .filter(|it| now.message.contains(&format!("layout {it}")));
            let nodes = unfit.entry((profile, layout, now, is_new)).or_default();
            nodes.push(&node.name);
        }
    }
    for ((profile, layout, misfit, is_new), mut nodes) in unfit {
        nodes.sort();
        let (nodes, cause) = (some("node", &nodes), misfit.message);
        let message = format!("{nodes} cannot be deployed with profile {profile}: {cause}");
        if is_new {
            let path = match &layout {
                Some(layout) => vec!["layout", layout.as_str()],
                None => vec!["profile", profile.as_str(), "image"],
            };
            (found.problems).push(Problem::new(&path, message, misfit.fix));
        } else {
            found.warnings.push(format!("{message}; {}", misfit.fix));
        }
    }
}

fn image<'a>(current: Current<'a>, profile: &Profile, node: &Node) -> Option<&'a Image> {
    current.images.get(match &profile.image {
        ImageChoice::One(name) => name,
        ImageChoice::PerArch(names) => names.get(&node.inventory.as_ref()?.arch)?,
    })
}
