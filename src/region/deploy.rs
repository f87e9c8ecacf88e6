//! Starts deployments. Whatever would stop one at boot, and can be known now,
//! is an error now.

use super::{commands::each, store::Tx};
use crate::{
    api::{Deploy, Error, NodeView},
    boot::{
        cmdline,
        template::{self, Context},
    },
    link::rack::Catalog,
    model::{Deployment, DhcpMode, Id, Image, Name, Node, Payload, Profile, Site},
    storage::Blobs,
};
use std::collections::BTreeSet;

pub fn deploy(tx: &mut Tx<'_>, blobs: &Blobs, request: &Deploy) -> Result<Vec<NodeView>, Error> {
    let catalog = tx.catalog()?;
    let mut view = crate::model::View::new(Name::fixed("rack"));
    view.site = catalog.site.clone();
    each(tx, &request.nodes, "deploying", |tx, site, node| {
        if node.deployment.is_some() {
            return Ok(());
        }
        node.check_accepted().map_err(Error::conflict)?;
        let label = node.name.clone();
        let refuse = |reason: String| Error::conflict(format!("cannot deploy {label}: {reason}"));
        let name = request
            .profile
            .as_ref()
            .or(site.profile_of(&node.spec))
            .cloned();
        let name = name.ok_or_else(|| {
            refuse("neither it nor its role has a profile; give one with --profile".to_owned())
        })?;
        let profile = site.profiles.get(&name).ok_or_else(|| {
            let known: Vec<&str> = site.profiles.keys().map(Name::as_str).collect();
            refuse(format!(
                "the site has no profile {name}; it has [{}]",
                known.join(", ")
            ))
        })?;
        let images = images(&catalog, &name, profile, node).map_err(refuse)?;
        node.rack = Some(rack(site, node).map_err(refuse)?);

        let context = Context::sample(site, node, &BTreeSet::new());
        for image in &images {
            cmdline::check(profile, context.clone(), Some(image))
                .map_err(|error| refuse(format!("the cmdline of profile {name}: {error}")))?;
        }
        if let Some(file) = profile.config.as_ref().filter(|file| file.is_template()) {
            let secrets = tx.secrets(&file.secrets)?;
            if let Some(missing) = file
                .secrets
                .iter()
                .find(|name| !secrets.contains_key(*name))
            {
                return Err(refuse(format!(
                    "{} needs the secret {missing}; run `rackctl secret set {missing}`",
                    file.path
                )));
            }
            let source = blobs.map(file.content.sha256).map_err(Error::internal)?;
            template::render(
                &String::from_utf8_lossy(&source),
                &context.with_secrets(secrets),
            )
            .map_err(|error| refuse(format!("{}: {error}", file.path)))?;
        }
        node.deploy(Deployment::new(
            Id::random(),
            tx.now,
            name,
            profile.clone(),
            images,
        ))
        .map_err(Error::conflict)?;
        cmdline::fits(&view, node).map_err(refuse)
    })
}

fn images(
    catalog: &Catalog,
    name: &Name,
    profile: &Profile,
    node: &Node,
) -> Result<Vec<Image>, String> {
    let arch = node.inventory.as_ref().map(|inventory| inventory.arch);
    let mut images = Vec::new();
    for (meant_for, image) in profile.image.named() {
        if meant_for
            .zip(arch)
            .is_some_and(|(meant_for, arch)| meant_for != arch)
        {
            continue;
        }
        let image = catalog.images.get(image).ok_or_else(|| {
            format!("profile {name} needs the image {image}, which is missing; add it with `rackctl image add`")
        })?;
        if !matches!(image.payload, Payload::Kernel { .. }) {
            return Err(format!("the image {} has no kernel", image.name));
        }
        if profile.boot.is_none() {
            return Err(format!(
                "the image {} is a kernel, so profile {name} must set `boot`",
                image.name
            ));
        }
        if let Some(wanted) = meant_for
            .or(arch)
            .filter(|wanted| image.arch != Some(*wanted))
        {
            return Err(format!(
                "the image {} is not for {wanted}; give profile {name} one that is",
                image.name
            ));
        }
        images.push(image.clone());
    }
    match arch {
        Some(arch) if images.is_empty() => Err(format!(
            "it is {arch}, and profile {name} has no image for that"
        )),
        _ => Ok(images),
    }
}

/// A deployment belongs to one rack, since that rack gets its secrets.
fn rack(site: &Site, node: &Node) -> Result<Name, String> {
    let booting = site
        .subnets
        .values()
        .filter(|subnet| subnet.dhcp != DhcpMode::Off);
    let racks: BTreeSet<&Name> = booting.flat_map(|subnet| &subnet.racks).collect();
    match (&node.rack, racks.first()) {
        (Some(rack), _) => Ok(rack.clone()),
        (None, Some(only)) if racks.len() == 1 => Ok((*only).clone()),
        (None, Some(_)) => Err(
            "it could be on any of several racks; give it an ip or a rack, or boot it once"
                .to_owned(),
        ),
        (None, None) => {
            Err("the site has no subnet to boot it on; apply a site file first".to_owned())
        }
    }
}
