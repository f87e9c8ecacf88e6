//! The site's tables and its settings, as resources.

use super::{Change, Kept, reach, resource};
use crate::{apply, store::Tx};
use rackd_model::{
    ApiParts, Cluster, Host, Layout, Name, Node, Origin, Part, PartName, Profile, Reservation,
    Role, Site, SiteSettings, Step, Subnet, Webhook,
    plan::{Edit, Plan},
    printable,
};
use rackd_protocol::api::{Edited, Error, Page, Paging, Resource};

/// Every kind but nodes.
trait InSite: Part {}

impl InSite for SiteSettings {}
impl InSite for Subnet {}
impl InSite for Reservation {}
impl InSite for Layout {}
impl InSite for Profile {}
impl InSite for Role {}
impl InSite for Step {}
impl InSite for Host {}
impl InSite for Cluster {}
impl InSite for Webhook {}

impl<T: InSite> Kept for T {
    fn find(tx: &Tx<'_>, id: &str) -> Result<Resource<T>, Error> {
        let (site, api_parts) = (tx.site()?, apply::api_parts(tx)?);
        let found = id.parse().ok().and_then(|it| get(&site, &api_parts, &it));
        found.ok_or_else(|| {
            Error::not_found(format!("there is no {} {}", T::KIND, printable(id, 80)))
        })
    }

    fn page(tx: &Tx<'_>, paging: &Paging) -> Result<Page<Resource<T>>, Error> {
        let (site, api_parts) = (tx.site()?, apply::api_parts(tx)?);
        let Page { items, next } = paging.cut(T::names(&site), Name::to_string)?;
        let items = items.iter().filter_map(|it| get(&site, &api_parts, it));
        let items = items.collect();
        Ok(Page { items, next })
    }

    fn write(
        change: Change<'_, '_>,
        id: Option<&str>,
        name: Name,
        spec: T,
    ) -> Result<Edited<T>, Error> {
        let part = named::<T>(&name);
        let verb = match id {
            None if T::get(&change.tx.site()?, &name).is_some() => {
                return Err(rackd_command::Error::Exists(part.to_string()).into());
            }
            None => "added",
            Some(id) if id == name.as_str() => "changed",
            Some(id) => {
                let kind = T::KIND;
                let message =
                    format!("{kind} {id} cannot be renamed; create the new one, and delete this");
                return Err(Error::invalid(message));
            }
        };
        let plan = set(change, part, Some(spec.clone()), verb)?;
        let resource = resource(name.to_string(), name, Origin::Api, spec);
        Ok(Edited { resource, plan })
    }

    fn remove(change: Change<'_, '_>, resource: Resource<T>) -> Result<Edited<T>, Error> {
        let plan = set::<T>(change, named::<T>(&resource.name), None, "removed")?;
        Ok(Edited { resource, plan })
    }
}

fn named<T: Part>(name: &Name) -> PartName {
    let (kind, name) = (T::KIND, name.clone());
    PartName { kind, name }
}

fn get<T: Part>(site: &Site, api_parts: &ApiParts, name: &Name) -> Option<Resource<T>> {
    let owner = match api_parts.contains(&named::<T>(name)) {
        true => Origin::Api,
        false => Origin::File,
    };
    let spec = T::get(site, name)?;
    Some(resource(name.to_string(), name.clone(), owner, spec))
}

fn moves_any(tx: &Tx<'_>, nodes: &[Node]) -> Result<bool, Error> {
    for node in nodes {
        if tx.node(node.id)?.is_some_and(|it| it.rack != node.rack) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn set<T: Part>(
    change: Change<'_, '_>,
    part: PartName,
    spec: Option<T>,
    verb: &str,
) -> Result<Plan, Error> {
    let (mut site, mut api_parts) = (change.tx.site()?, apply::api_parts(change.tx)?);
    match spec {
        Some(_) => api_parts.insert(part.clone()),
        None => api_parts.remove(&part),
    };
    T::set(&mut site, &part.name, spec).map_err(|problem| vec![problem])?;
    let excerpt = reach::of(change.tx, &part, [&change.tx.site()?, &site])?;
    let edit = || Edit::Site(site.clone().into(), api_parts.clone());
    let mut outcome = change.plan(Some(excerpt), edit())?;
    // Only all the nodes tell whether a rack has room for more.
    if moves_any(change.tx, &outcome.put)? {
        outcome = change.plan(None, edit())?;
    }
    if change.dry_run {
        return Ok(outcome.plan);
    }
    apply::store(change.tx, change.blobs, outcome, |tx, plan| {
        tx.tell_moves()?;
        let message = format!("revision {}: {part} was {verb}", plan.revision);
        Ok(tx.event("site.applied", None, message)?)
    })
}
