//! Starts deployments. Whatever would stop one at boot, and can be known now,
//! is an error now.

use super::grants;
use bytes::Bytes;
use rackd_boot::{
    cmdline,
    template::{self, Context},
};
use rackd_model::{
    Deployment, DhcpMode, Digest, Fitting, Id, Image, Name, Node, Profile, Secret, ShimLevels,
    Site, Time, View,
};
use rackd_protocol::{
    api::{Deploy, Error},
    link::rack::Catalog,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

type Secrets = BTreeMap<Name, Secret>;

/// What deployments are made from.
pub struct DeployInputs<'a, F> {
    catalog: &'a Catalog,
    view: View,
    shims: ShimLevels,
    now: Time,
    /// Gives the content of a file.
    read: F,
}

impl<'a, F: Fn(Digest) -> io::Result<Bytes>> DeployInputs<'a, F> {
    pub fn new(catalog: &'a Catalog, now: Time, read: F) -> Self {
        let view = View {
            site: catalog.site.clone(),
            ..View::new(Name::fixed("rack"))
        };
        Self {
            catalog,
            view,
            shims: ShimLevels::read(&catalog.images, &read),
            now,
            read,
        }
    }

    /// `secrets` is shown the node with its deployment, and gives those of the
    /// profile. After an error, the node must not be stored.
    pub fn deploy(
        &self,
        node: &mut Node,
        request: &Deploy,
        secrets: impl FnOnce(&Node, &Profile) -> Result<Secrets, Error>,
    ) -> Result<(), Error> {
        if !node.wants_deployment().map_err(Error::conflict)? {
            return self.check_has(node, request.profile.as_ref());
        }
        let (site, before) = (&self.catalog.site, node.clone());
        let refuse = |reason| refusal(&before, reason);
        let asked = request.profile.as_ref().or(site.profile_for(node));
        let (name, profile) = profile(site, asked).map_err(refuse)?;
        let images = images(self.catalog, name, profile, node).map_err(refuse)?;
        let fitting = Fitting {
            site,
            images: &self.catalog.images,
            shims: &self.shims,
        };
        (images.iter())
            .try_for_each(|image| fitting.check_known(node, profile, image))
            .map_err(|misfit| refuse(misfit.to_string()))?;
        let rack = rack(site, node).map_err(refuse)?;
        node.rack = Some(rack.clone());

        let deployment = Deployment::new(
            Id::random(),
            self.now,
            name.clone(),
            profile.clone(),
            images,
        );
        let grant =
            grants::for_deployment(node, &rack, &deployment, request.overwrite).map_err(refuse)?;
        node.deploy(deployment.clone(), grant)
            .map_err(Error::conflict)?;
        let context = Context::sample(site, node, &BTreeSet::new());
        try_templates(&deployment, context, secrets(node, profile)?, &self.read).map_err(refuse)?;
        cmdline::fits(&self.view, node).map_err(refuse)?;
        grants::check_agreed(node, request.if_destroys.as_ref())
    }

    /// A node that has a deployment is left alone only if that is what was `asked`.
    fn check_has(&self, node: &Node, asked: Option<&Name>) -> Result<(), Error> {
        let has = node.deployment.as_ref().map(|it| &it.profile_name);
        if asked.is_none() || asked == has {
            return Ok(());
        }
        profile(&self.catalog.site, asked).map_err(|reason| refusal(node, reason))?;
        let with = has.map_or("an OS of its own".to_owned(), Name::to_string);
        let reason = format!(
            "it is {} with {with}; abort or release it first",
            node.state
        );
        Err(refusal(node, reason))
    }
}

pub fn refusal(node: &Node, reason: String) -> Error {
    Error::conflict(format!("cannot deploy {}: {reason}", node.name))
}

fn profile<'a>(site: &'a Site, name: Option<&Name>) -> Result<(&'a Name, &'a Profile), String> {
    let name = name.ok_or("neither it nor its role has a profile; give one with --profile")?;
    site.profiles.get_key_value(name).ok_or_else(|| {
        let known: Vec<&str> = site.profiles.keys().map(Name::as_str).collect();
        format!(
            "the site has no profile {name}; it has [{}]",
            known.join(", ")
        )
    })
}

fn try_templates(
    deployment: &Deployment,
    context: Context,
    secrets: Secrets,
    read: impl Fn(Digest) -> io::Result<Bytes>,
) -> Result<(), String> {
    let (name, profile) = (&deployment.profile_name, &deployment.profile);
    for image in &deployment.images {
        cmdline::check(profile, context.clone(), Some(image))
            .map_err(|error| format!("the cmdline of profile {name}: {error}"))?;
    }
    let Some(file) = profile.config.as_ref().filter(|file| file.is_template()) else {
        return Ok(());
    };
    if let Some(missing) = file
        .secrets
        .iter()
        .find(|name| !secrets.contains_key(*name))
    {
        return Err(format!(
            "{} needs the secret {missing}; run `rackctl secret set {missing}`",
            file.path
        ));
    }
    let source = read(file.content.sha256)
        .map_err(|error| format!("cannot read the stored {}: {error}", file.path))?;
    let rendered = template::render(
        &String::from_utf8_lossy(&source),
        &context.with_secrets(secrets),
    );
    rendered
        .map(drop)
        .map_err(|error| format!("{}: {error}", file.path))
}

pub fn images(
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
        if let Some((_, message, fix)) = profile.misfit(image) {
            return Err(format!("profile {name}: {message}; {fix}"));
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
        images.push(image.snapshot());
    }
    match arch {
        Some(arch) if images.is_empty() => Err(format!(
            "it is {arch}, and profile {name} has no image for that"
        )),
        _ => Ok(images),
    }
}

/// A deployment belongs to one rack, since that rack gets its secrets.
pub fn rack(site: &Site, node: &Node) -> Result<Name, String> {
    let booting = site
        .subnets
        .values()
        .find(|subnet| subnet.dhcp != DhcpMode::Off);
    match (site.rack_of(node), booting) {
        (Some(rack), _) => Ok(rack.clone()),
        (None, Some(_)) => Err(
            "it could be on any of several racks; give it an ip or a rack, or boot it once"
                .to_owned(),
        ),
        (None, None) => {
            Err("the site has no subnet to boot it on; apply a site file first".to_owned())
        }
    }
}
