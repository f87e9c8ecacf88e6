//! Images and secrets: what profiles refer to by name.

use super::{
    replica::profiles_using,
    store::{self, SealedSecret, Tx, tables},
};
use itertools::Itertools;
use rackd_boot::Part;
use rackd_command::versions;
use rackd_model::{Arch, Blob, Image, Name, Node, Payload, Secret, limits, plan::some, version_of};
use rackd_protocol::api::{Code, Error, SecretInfo};
use rackd_storage::Blobs;
use std::{collections::HashSet, time::Duration};

/// An upload is referred to only once the rest of its image has arrived too.
pub(crate) const UPLOAD_GRACE: Duration = Duration::from_secs(86_400);
/// Each initrd costs a place on the kernel's command line.
const INITRDS: usize = 8;
const FILES: usize = 64;

pub(crate) fn image(tx: &Tx<'_>, name: &Name) -> Result<Image, Error> {
    let missing = format!("there is no image {name}; see `rackctl image list`");
    (tx.get(tables::IMAGES, name.as_str())?).ok_or(Error::not_found(missing))
}

pub(crate) fn secret(tx: &Tx<'_>, name: &Name) -> Result<SealedSecret, Error> {
    let missing = format!("there is no secret {name}; see `rackctl secret list`");
    (tx.get(tables::SECRETS, name.as_str())?).ok_or(Error::not_found(missing))
}

pub(crate) fn check_image_version(
    tx: &Tx<'_>,
    name: &Name,
    seen: Option<&str>,
) -> Result<(), Error> {
    let now = tx.get(tables::IMAGES, name.as_str())?;
    let now = now.as_ref().map(version_of);
    Ok(versions::check(format!("image {name}"), seen, now)?)
}

pub(crate) fn check_secret_version(
    tx: &Tx<'_>,
    name: &Name,
    seen: Option<&str>,
) -> Result<(), Error> {
    let now = tx.get(tables::SECRETS, name.as_str())?;
    let now = now.as_ref().map(version_of);
    Ok(versions::check(format!("secret {name}"), seen, now)?)
}

/// Sealing is random, so the version of a secret says nothing of its value.
pub(crate) fn secret_info(secret: &SealedSecret) -> SecretInfo {
    SecretInfo {
        name: secret.name.clone(),
        updated: secret.updated,
        version: version_of(secret),
    }
}

pub(crate) fn put_image(tx: &mut Tx<'_>, blobs: &Blobs, image: Image) -> Result<Image, Error> {
    check(&image)?;
    for (part, blob) in image.parts() {
        if !tx.has_file(blobs, blob)? {
            return Err(Error::invalid(format!("upload {part} to /v1/blobs first")));
        }
    }
    if tx.get(tables::IMAGES, image.name.as_str())?.as_ref() != Some(&image) {
        tx.put(tables::IMAGES, image.name.as_str(), &image)?;
        tx.catalog_changed();
        tx.event("image.added", None, format!("image {} added", image.name))?;
    }
    tx.concerns(None);
    Ok(image)
}

fn check(image: &Image) -> Result<(), Error> {
    let name = image.name.as_str();
    let refuse = |reason: &str| Err(Error::invalid(format!("image {name}: {reason}")));
    let enlists = Arch::ALL
        .iter()
        .find(|arch| Image::enlist_name(**arch) == name);
    if image.secret && image.is_basic() {
        return refuse("machines that nobody knows yet boot from it, so it cannot be secret");
    }
    match &image.payload {
        Payload::Files if name == Image::LOADERS => {}
        Payload::Files => {
            return refuse("it needs a kernel or a disk; only `loaders` is made of files alone");
        }
        Payload::Disk(_) if enlists.is_some() || !image.files.is_empty() => {
            return refuse("a disk image has no further files, and cannot run the agent");
        }
        _ if name == Image::LOADERS => {
            return refuse("it holds only named files");
        }
        _ if image.arch.is_none() => {
            return refuse("it needs an architecture");
        }
        Payload::Kernel { initrds, .. } if initrds.len() > INITRDS => {
            return refuse(&format!("it has more than the limit of {INITRDS} initrds"));
        }
        Payload::Kernel { .. } | Payload::Disk(_) => {}
    }
    if let Some(arch) = enlists.filter(|arch| image.arch != Some(**arch)) {
        return refuse(&format!("that name is for the agent on {arch}"));
    }
    match (&image.contents, &image.payload) {
        (None, _) => {}
        (Some(contents), Payload::Disk(_)) if contents.is_sound() => {}
        (_, Payload::Disk(_)) => {
            return refuse("its contents hold too much, or text that cannot be shown");
        }
        _ => return refuse("only a disk image has contents"),
    }
    if image.files.len() > FILES {
        return refuse(&format!("it has more than the limit of {FILES} files"));
    }
    let taken = |file: &&Name| {
        let file = file.as_str();
        file == "kernel" || file.starts_with("initrd") || file.parse::<Part>().is_ok()
    };
    if let Some(file) = image.files.keys().find(taken) {
        return refuse(&format!(
            "rackd uses the file name {file} itself; choose another"
        ));
    }
    let is_empty = |(part, blob): &(String, Blob)| blob.size == 0 && part != "disk-data";
    match image.parts().into_iter().find(is_empty) {
        Some((part, _)) => refuse(&format!("its {part} is empty")),
        None => Ok(()),
    }
}

/// Deployments keep the files that they were started with.
pub(crate) fn remove_image(tx: &mut Tx<'_>, name: &Name) -> Result<Image, Error> {
    let image = image(tx, name)?;
    if let Some(profile) = profiles_using(tx, &image)?.first() {
        return Err(Error::conflict(format!(
            "profile {profile} uses the image {name}; change that profile first"
        )));
    }
    if image.is_basic() {
        check_unneeded(tx, &image)?;
    }
    tx.delete(tables::IMAGES, name.as_str())?;
    tx.catalog_changed();
    tx.event("image.removed", None, format!("image {name} removed"))?;
    Ok(image)
}

/// No profile names the loaders or an enlist image, but machines wait to boot them.
fn check_unneeded(tx: &Tx<'_>, image: &Image) -> Result<(), Error> {
    let name = &image.name;
    let needs = |node: &Node| match name.as_str() == Image::LOADERS {
        true => node.grant.is_some() || node.deployments().any(|it| !it.installs()),
        false => {
            let arch = node.inventory.as_ref().map(|it| it.arch);
            node.grant.as_ref().is_some_and(|grant| grant.needs_agent())
                && arch.is_none_or(|arch| Some(arch) == image.arch)
        }
    };
    let all = tx.all_nodes()?;
    let waiting = all.iter().filter(|it| needs(it)).map(|it| &it.name);
    let waiting: Vec<_> = waiting.sorted().collect();
    match waiting.is_empty() {
        true => Ok(()),
        false => Err(Error::conflict(format!(
            "without the image {name}, {} could not boot; to replace it, add it again, \
             or else first abort or release those nodes",
            some("node", &waiting)
        ))),
    }
}

/// Every file that an image, a profile, a deployment or a join token refers to, once.
pub(crate) fn needed(tx: &Tx<'_>) -> Result<Vec<Blob>, store::Error> {
    let catalog = tx.catalog()?;
    let deployed = tx.nodes_with_deployments()?;
    let invitations = tx.all(tables::JOIN_TOKENS)?;
    let (site, images) = (&catalog.site, &catalog.images);
    let all = itertools::chain!(
        catalog.public_blobs(),
        images.values().flat_map(Image::blobs),
        deployed.iter().flat_map(|node| node.blobs(site, images)),
        invitations.iter().filter_map(|it| it.offers(tx.now))
    );
    Ok(all.unique_by(|blob| blob.sha256).collect())
}

/// Removes files that nothing refers to: those `released` at once, and others
/// once no upload can still be meaning to use them.
pub(crate) fn sweep(tx: &Tx<'_>, blobs: &Blobs, released: &[Blob]) -> Result<(), Error> {
    let needed: HashSet<_> = needed(tx)?.iter().map(|blob| blob.sha256).collect();
    let released: HashSet<_> = released.iter().map(|blob| blob.sha256).collect();
    let unused = &released - &needed;
    tx.disown_files(&needed, &unused, UPLOAD_GRACE)?;
    let removed = unused
        .into_iter()
        .map(|sha256| blobs.path(sha256))
        .filter(|path| path.exists())
        .try_for_each(std::fs::remove_file);
    removed
        .and(blobs.sweep(|sha256| needed.contains(&sha256), UPLOAD_GRACE))
        .map_err(Error::internal)
}

pub(crate) fn put_secret(tx: &mut Tx<'_>, name: Name, value: &Secret) -> Result<SecretInfo, Error> {
    match value.expose().len() {
        0 => return Err(Error::invalid("the secret is empty")),
        1..=limits::SECRET_BYTES => {}
        _ => {
            let limit = limits::SECRET_BYTES;
            let message = format!("the secret is over the limit of {limit} bytes");
            return Err(Error::new(Code::TooLarge, message));
        }
    }
    super::webhooks::check_secret(tx, &name, value)?;
    let sealed = tx.seal(name.clone(), value)?;
    tx.put(tables::SECRETS, name.as_str(), &sealed)?;
    tx.catalog_changed();
    tx.event("secret.set", None, format!("secret {name} set"))?;
    Ok(secret_info(&sealed))
}

pub(crate) fn remove_secret(tx: &mut Tx<'_>, name: Name) -> Result<SecretInfo, Error> {
    let secret = secret(tx, &name)?;
    let needs = |node: &&Node| {
        node.deployments()
            .flat_map(|deployment| deployment.profile.secrets())
            .chain(node.layout_secrets())
            .any(|used| *used == name)
    };
    let naming = tx.nodes_mentioning(&[store::whole_word(&name)].into())?;
    if let Some(node) = naming.iter().find(needs) {
        return Err(Error::conflict(format!(
            "the deployment of {} uses the secret {name}; release it first",
            node.name
        )));
    }
    if name.as_str().starts_with("bmc-") {
        let logs_in = |node: &Node| {
            let mut own = node.bmc_user.iter().flat_map(|it| it.passwords());
            own.any(|it| rackd_model::BmcUser::secret(it) == name)
        };
        if let Some(node) = tx.all_nodes()?.iter().find(|it| logs_in(it)) {
            return Err(Error::conflict(format!(
                "the secret {name} is the only copy of a BMC's password; to replace it, run \
                 `rackctl node set {} --remake-bmc-user`",
                node.name
            )));
        }
    }
    let site = tx.site()?;
    if let Some((hook, _)) = site
        .webhooks
        .iter()
        .find(|(_, it)| it.secret.secret == name)
    {
        return Err(Error::conflict(format!(
            "webhook {hook} signs with the secret {name}, and would stop; first give it \
             another, or remove it with `rackctl apply --prune`"
        )));
    }
    if site
        .netbox
        .as_ref()
        .is_some_and(|it| it.token.secret == name)
    {
        return Err(Error::conflict(format!(
            "[netbox] needs the secret {name}; first change its token"
        )));
    }
    if site.proxy_secret() == Some(&name) {
        return Err(Error::conflict(format!(
            "the proxy of [packages] needs the secret {name}; first change proxy_password"
        )));
    }
    tx.delete(tables::SECRETS, name.as_str())?;
    tx.catalog_changed();
    tx.event("secret.removed", None, format!("secret {name} removed"))?;
    Ok(secret_info(&secret))
}
