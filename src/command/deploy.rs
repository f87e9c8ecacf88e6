//! Starts deployments. Whatever would stop one at boot, and can be known now,
//! is an error now.

use super::{DeployError, Error, grants, own_config, redeploy};
use bytes::Bytes;
use rackd_boot::{
    cmdline, ignition, network,
    template::{Context, Template},
};
use rackd_model::{
    ConfigKind, Deployment, Digest, Fitting, Id, Image, Misfit, Name, Node, OwnConfig, Profile,
    Secret, ShimLevels, Site, Time, View,
};
use rackd_protocol::{api::Deploy, link::rack::Catalog};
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
    user_data: own_config::Checker,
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
            user_data: own_config::Checker::default(),
            read,
        }
    }

    /// `secrets` is shown the node with its deployment, and gives those of the
    /// profile and the layout. After an error, the node must not be stored.
    pub fn deploy<E: From<Error>>(
        &self,
        node: &mut Node,
        request: &Deploy,
        secrets: impl FnOnce(&Node, &Profile) -> Result<Secrets, E>,
    ) -> Result<(), E> {
        let mut own = own_config::given(request)?;
        (node.check_owner(request.owner.as_ref())).map_err(|it| Error::Node(it.into()))?;
        let (replaces, next) = redeploy::make_way(self.catalog, node, request, &mut own)?.unzip();
        if !node.wants_deployment().map_err(Error::Node)? {
            let same = self.check_has(node, request.profile.as_ref());
            let same = same.and_then(|()| check_has_own(node, &own));
            return same.map_err(|reason| refusal(node, reason).into());
        }
        let (site, before) = (&self.catalog.site, node.clone());
        let refuse = |reason| refusal(&before, reason);
        let asked = (next.as_ref().or(request.profile.as_ref())).or(site.profile_for(node));
        let (name, profile) = profile(site, asked).map_err(refuse)?;
        let profile = &own.applied_to(profile);
        self.user_data.check(&own, profile)?;
        let images = images(self.catalog, name, profile, node).map_err(refuse)?;
        let fitting = Fitting {
            site,
            images: &self.catalog.images,
            shims: &self.shims,
        };
        (images.iter())
            .try_for_each(|image| fitting.check_known(node, profile, image))
            .map_err(|misfit| refuse(misfit.into()))?;
        // The agent enlists before it writes, and the rack then looks again.
        let will_enlist = profile.boot.is_none();
        (node.check_planes(site, will_enlist)).map_err(|misfit| refuse(misfit.into()))?;
        let rack = rack(site, node).map_err(refuse)?;
        node.rack = Some(rack.clone());

        let mut deployment = Deployment::new(
            Id::random(),
            self.now,
            name.clone(),
            profile.clone(),
            images,
        );
        deployment.own = own;
        let layout = site.layout_for(&node.spec, Some(profile));
        deployment.encrypts =
            profile.boot.is_none() && layout.is_some_and(|it| it.1.is_encrypted());
        if let Some(doubt) = node.rack_doubt().filter(|_| deployment.has_secrets()) {
            return Err(refuse(DeployError::UnconfirmedRack(doubt)).into());
        }
        deployment.by_default = Some(site.profile_for(node) == Some(name));
        deployment.replaces = replaces;
        let grant = grants::for_deployment(site, node, &rack, &deployment, request.overwrite)
            .map_err(|it| refuse(it.into()))?;
        node.deploy(deployment.clone(), grant)
            .map_err(Error::Node)?;
        let around = profile.boot.is_none() && site.install_steps(node).next().is_some();
        if around || node.due_steps(site).is_some() {
            super::inspect::check_tools(self.catalog, node).map_err(refuse)?;
        }
        let context = Context::sample(site, node, &BTreeSet::new());
        let by_ignition = profile.boot.is_none()
            && profile.config_kind() == Some(ConfigKind::Ignition)
            && !site.whole_cmdline(profile, node).is_empty();
        let secrets = secrets(node, profile)?;
        self.check_layout(node, &deployment, &secrets)
            .map_err(refuse)?;
        try_templates(&deployment, by_ignition, context, secrets, &self.read).map_err(refuse)?;
        cmdline::fits(&self.view, node).map_err(|it| refuse(it.into()))?;
        Ok(grants::check_agreed(node, request.if_destroys.as_ref())?)
    }

    fn check_layout(
        &self,
        node: &Node,
        deployment: &Deployment,
        secrets: &Secrets,
    ) -> Result<(), DeployError> {
        if let Some(missing) = node.layout_secrets().find(|it| !secrets.contains_key(*it)) {
            let (path, secret) = ("its layout".to_owned(), missing.clone());
            return Err(DeployError::MissingSecret { path, secret });
        }
        (node.granted_layout()).map_or(Ok(()), |it| it.check_root_secret(secrets))?;
        let arches = deployment.images.iter().filter_map(|image| image.arch);
        let mut agents = arches.filter_map(|it| self.catalog.images.get(Image::enlist_name(it)));
        match agents.find(|it| !it.files.contains_key(Image::DISK_TOOLS)) {
            Some(old) if node.granted_layout().is_some() => {
                Err(DeployError::NoDiskTools(old.name.clone()))
            }
            _ => Ok(()),
        }
    }

    /// A node that has a deployment is left alone only if that is what was `asked`.
    fn check_has(&self, node: &Node, asked: Option<&Name>) -> Result<(), DeployError> {
        let has = node.deployment.as_ref().map(|it| &it.profile_name);
        if asked.is_none() || asked == has {
            return Ok(());
        }
        profile(&self.catalog.site, asked)?;
        Err(DeployError::HasOther(node.state, has.cloned()))
    }
}

/// Like its profile, its user-data and its vars must be those that are `asked` for, if any are.
fn check_has_own(node: &Node, asked: &OwnConfig) -> Result<(), DeployError> {
    let none = OwnConfig::default();
    let has = node.deployment.as_ref().map_or(&none, |it| &it.own);
    let wanted = asked.or(has);
    if wanted.user_data != has.user_data {
        Err(DeployError::HasOtherConfig(node.state, "user-data"))
    } else if wanted.vars != has.vars {
        Err(DeployError::HasOtherConfig(node.state, "vars"))
    } else {
        Ok(())
    }
}

pub fn refusal(node: &Node, reason: DeployError) -> Error {
    Error::Deploy(node.name.clone(), reason.into())
}

fn profile<'a>(
    site: &'a Site,
    name: Option<&Name>,
) -> Result<(&'a Name, &'a Profile), DeployError> {
    let name = name.ok_or(DeployError::NoProfile)?;
    let unknown = || DeployError::UnknownProfile {
        name: name.clone(),
        known: site.profiles.keys().map(Name::to_string).collect(),
    };
    site.profiles.get_key_value(name).ok_or_else(unknown)
}

/// `by_ignition` says that the file must carry kernel arguments.
fn try_templates(
    deployment: &Deployment,
    by_ignition: bool,
    context: Context,
    mut secrets: Secrets,
    read: impl Fn(Digest) -> io::Result<Bytes>,
) -> Result<(), DeployError> {
    let (name, profile) = (&deployment.profile_name, &deployment.profile);
    for image in &deployment.images {
        cmdline::check(profile, context.clone(), Some(image))
            .map_err(|error| DeployError::ProfileCmdline(name.clone(), error))?;
    }
    if let Some(file) = &profile.network_config {
        network::render(file, context.clone())?;
    }
    let Some(file) = profile
        .config
        .as_ref()
        .filter(|it| it.is_template() || by_ignition)
    else {
        return Ok(());
    };
    if let Some(missing) = file
        .secrets
        .iter()
        .find(|name| !secrets.contains_key(*name))
    {
        let (path, secret) = (file.path.clone(), missing.clone());
        return Err(DeployError::MissingSecret { path, secret });
    }
    // As at boot. A variable could otherwise name any that is at hand.
    secrets.retain(|name, _| file.secrets.contains(name));
    let template = match &deployment.own.user_data {
        Some(text) => Template {
            source: text.expose().to_owned(),
            ..Template::default()
        },
        None => Template::read(file, |blob| read(blob.sha256))
            .map_err(|error| DeployError::Unreadable(file.path.clone(), error))?,
    };
    let served = match file.is_template() {
        true => (template.render(&context.with_secrets(secrets)))
            .map_err(|error| DeployError::Template(file.path.clone(), error))?,
        false => template.source,
    };
    match by_ignition.then(|| ignition::version(served.as_bytes())) {
        Some(Ok(version)) => ignition::check_takes_arguments(&version)
            .map_err(|error| DeployError::Ignition(file.path.clone(), error)),
        _ => Ok(()),
    }
}

pub fn images(
    catalog: &Catalog,
    name: &Name,
    profile: &Profile,
    node: &Node,
) -> Result<Vec<Image>, DeployError> {
    let arch = node.inventory.as_ref().map(|inventory| inventory.arch);
    let mut images = Vec::new();
    for (meant_for, image) in profile.image.named() {
        if meant_for
            .zip(arch)
            .is_some_and(|(meant_for, arch)| meant_for != arch)
        {
            continue;
        }
        let Some(image) = catalog.images.get(image) else {
            let (profile, image) = (name.clone(), image.clone());
            return Err(DeployError::MissingImage { profile, image });
        };
        if let Some((_, message, fix)) = profile.misfit(image) {
            return Err(DeployError::ProfileMisfit(
                name.clone(),
                Misfit {
                    message,
                    fix: fix.into(),
                },
            ));
        }
        if let Some(wanted) = meant_for
            .or(arch)
            .filter(|wanted| image.arch != Some(*wanted))
        {
            let (profile, image, arch) = (name.clone(), image.name.clone(), wanted);
            return Err(DeployError::WrongArch {
                profile,
                image,
                arch,
            });
        }
        images.push(image.snapshot());
    }
    match arch {
        Some(arch) if images.is_empty() => Err(DeployError::NoImageForArch {
            profile: name.clone(),
            arch,
        }),
        _ => Ok(images),
    }
}

/// A deployment belongs to one rack, since that rack gets its secrets. It must
/// also let the machine in.
pub fn rack(site: &Site, node: &Node) -> Result<Name, DeployError> {
    if site.refuses(node) {
        return Err(DeployError::NoTpm);
    }
    if let Some(mismatch) = node.tpm_mismatch() {
        return Err(DeployError::OtherTpm(mismatch));
    }
    match site.rack_of(node) {
        Some(rack) => Ok(rack.clone()),
        None if site.subnets.any_boots() => Err(DeployError::UnknownRack),
        None => Err(DeployError::NoSubnet),
    }
}
