//! What a site needs from outside its file: images, secrets and racks. One
//! that is missing may still come, so it is a warning; one that is there and
//! cannot serve is a problem.

use super::{Current, Findings, some};
use crate::{Arch, DhcpMode, Image, Name, Problem, Profile, Site, Unknown};
use std::collections::BTreeMap;

pub(super) fn check(current: Current<'_>, site: &Site, found: &mut Findings) {
    let mut absent_racks: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    for (name, subnet) in &site.subnets {
        let racks = subnet.racks.iter();
        let served = subnet.racks.iter().any(|rack| current.racks.contains(rack));
        for rack in racks.filter(|rack| !current.racks.contains(*rack)) {
            if served {
                found.warnings.push(format!("rack {rack} has not joined, so subnet {name} has half its pool and no standby; unless it has a join token, run `rackctl enlist rack {rack}`"));
                continue;
            }
            absent_racks.entry(rack).or_default().push(name);
        }
        if (subnet.dhcp, subnet.unknown, subnet.pool) == (DhcpMode::Serve, Unknown::Enlist, None) {
            found.warnings.push(format!(
                "subnet {name} has no pool, so only nodes with an ip can boot there; \
                 add a pool, or set unknown = \"ignore\""
            ));
        }
    }
    for (rack, subnets) in absent_racks {
        found.warnings.push(format!(
            "rack {rack} has not joined, so nothing serves {}; unless it has a join token, run `rackctl enlist rack {rack}`",
            some("subnet", &subnets)
        ));
    }
    for (name, profile) in &site.profiles {
        for (arch, wanted) in profile.image.named() {
            let Some(image) = current.images.get(wanted) else {
                found.warnings.push(format!(
                    "profile {name} cannot be deployed until image {wanted} exists; \
                     run `{}`",
                    Image::command_for(wanted)
                ));
                continue;
            };
            if matches!(image.payload, crate::Payload::Disk(_)) && profile.config.is_none() {
                found.warnings.push(format!(
                    "profile {name} has no cloud_init or ignition, so its nodes get no keys, host name or networks; an empty file is enough"
                ));
            }
            let misfit = profile.misfit(image).map(|(key, message, fix)| {
                Problem::new(&["profile", name.as_str(), key], message, fix)
            });
            found
                .problems
                .extend(misfit.into_iter().chain(unfit(name, arch, image)));
        }
        secrets(current, name, profile, found);
    }
    let agents = Arch::ALL
        .iter()
        .filter_map(|it| current.images.get(Image::enlist_name(*it)));
    for old in
        agents.filter(|it| !site.steps.is_empty() && !it.files.contains_key(Image::STEP_TOOLS))
    {
        found.warnings.push(format!(
            "no step can run until image {} has the tools for steps; run `rackctl image build enlist` again",
            old.name
        ));
    }
    let token = site.netbox.as_ref().map(|it| &it.token.secret);
    if let Some(secret) = token.filter(|it| !current.secrets.contains(*it)) {
        found.warnings.push(format!(
            "NetBox cannot be asked until secret {secret} exists; \
             run `rackctl secret set {secret}`"
        ));
    }
    if let Some(secret) = site
        .proxy_secret()
        .filter(|it| !current.secrets.contains(*it))
    {
        found.warnings.push(format!(
            "no package can be fetched until secret {secret} exists; \
             run `rackctl secret set {secret}`"
        ));
    }
}

fn unfit(profile: &Name, arch: Option<Arch>, image: &Image) -> Option<Problem> {
    let mut path = vec!["profile", profile.as_str(), "image"];
    path.extend(arch.map(Arch::as_str));
    let name = &image.name;

    let (listed, real) = arch.zip(image.arch).filter(|(a, b)| a != b)?;
    let message = format!("image {name} is for {real}, not {listed}");
    Some(Problem::new(
        &path,
        message,
        format!("list it under {real}"),
    ))
}

fn secrets(current: Current<'_>, name: &Name, profile: &Profile, found: &mut Findings) {
    for secret in profile.secrets() {
        if !current.secrets.contains(secret) {
            found.warnings.push(format!(
                "profile {name} cannot be deployed until secret {secret} exists; \
                 run `rackctl secret set {secret}`"
            ));
        }
    }
}
