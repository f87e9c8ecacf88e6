//! Tries the kernel arguments of a profile, a role and a node, and blames the table
//! that has the mistake.

use super::configs::Trial;
use rackd_boot::{cmdline, template::Context};
use rackd_model::{Name, Node, Problem, Profile, Site, limits};
use std::collections::BTreeSet;

/// The mistake for the first node that has one: the rest would say the same.
pub(super) fn check(
    site: &Site,
    name: &Name,
    profile: &Profile,
    trials: &[Trial],
) -> Option<Problem> {
    trials.iter().find_map(|(node, whom)| {
        let of_role = node.spec.role.as_ref().zip(site.role_of(&node.spec));
        let parts = [
            Some(("profile", name.as_str(), &profile.cmdline)),
            of_role.and_then(|(name, it)| Some(("role", name.as_str(), it.cmdline.as_ref()?))),
            (node.spec.cmdline.as_ref()).map(|it| ("node", node.name.as_str(), it)),
        ];
        let mut so_far = String::new();
        // The site's own rules refuse a longer one.
        let parts = parts.into_iter().flatten();
        for (kind, name, part) in parts.filter(|it| (1..=limits::CMDLINE_BYTES).contains(&it.2.len())) {
            so_far = format!("{so_far} {part}").trim_start().to_owned();
            if let Err(error) = try_for(site, node, profile, &so_far) {
                let fix = "write plain kernel arguments; their variables are node, cluster, subnet, \
                           subnets, domain and ssh_keys, and with `boot` also files and config_url; \
                           use `| default(…)` for one that may be unset";
                let message = format!("{error} ({whom})");
                return Some(Problem::new(&[kind, name, "cmdline"], message, fix));
            }
        }
        None
    })
}

fn try_for(
    site: &Site,
    node: &Node,
    profile: &Profile,
    source: &str,
) -> Result<(), cmdline::Error> {
    let context = Context::sample(site, node, &BTreeSet::new());
    // With a kernel, it may be `boot` that is missing, which a plan says.
    if profile.boot.is_none() && !["files", "config_url"].iter().any(|it| source.contains(it)) {
        return cmdline::on_disk(source, profile, context).map(drop);
    }
    let cmdline = source.to_owned();
    cmdline::check(
        &Profile {
            cmdline,
            ..profile.clone()
        },
        context,
        None,
    )
}
