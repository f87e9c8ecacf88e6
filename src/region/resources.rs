//! Reads and changes the site one thing at a time, by the rules of the site file.

mod nodes;
mod parts;
mod reach;

use super::{apply, store::Tx};
use rackd_command::versions;
use rackd_model::{
    Name, Origin, Spec,
    plan::{self, Edit, Outcome},
    version_of,
};
use rackd_protocol::api::{Create, Edited, Error, Page, Paging, Remove, Replace, Resource};
use rackd_storage::Blobs;

/// A kind of resource, as the region keeps it.
pub(crate) trait Kept: Spec {
    fn find(tx: &Tx<'_>, id: &str) -> Result<Resource<Self>, Error>;
    fn page(tx: &Tx<'_>, paging: &Paging) -> Result<Page<Resource<Self>>, Error>;

    /// Makes the API its owner. `id` is `None` for a new one, which must not exist.
    fn write(
        change: Change<'_, '_>,
        id: Option<&str>,
        name: Name,
        spec: Self,
    ) -> Result<Edited<Self>, Error>;

    fn remove(change: Change<'_, '_>, old: Resource<Self>) -> Result<Edited<Self>, Error>;
}

pub(crate) struct Change<'a, 't> {
    pub tx: &'a mut Tx<'t>,
    pub blobs: &'a Blobs,
    pub dry_run: bool,
}

impl Change<'_, '_> {
    /// With only the warnings that the edit brings.
    fn plan(&self, some: Option<apply::Excerpt>, edit: Edit<'_>) -> Result<Outcome, Error> {
        apply::outcome(self.tx, self.blobs, some, |current| {
            let mut outcome = plan::edit(current, edit)?;
            if !outcome.plan.warnings.is_empty()
                && let Ok(before) = plan::edit(current, Edit::Nothing)
            {
                (outcome.plan.warnings).retain(|it| !before.plan.warnings.contains(it));
            }
            Ok(outcome)
        })
    }
}

fn resource<T: Spec>(id: String, name: Name, owner: Origin, spec: T) -> Resource<T> {
    Resource {
        version: version_of(&(&id, &name, owner, &spec)),
        id,
        name,
        owner,
        spec,
    }
}

/// The resource as its changer saw it, unless that may not change it.
fn seen<T: Kept>(
    tx: &Tx<'_>,
    id: &str,
    version: Option<&str>,
    take_over: bool,
) -> Result<Resource<T>, Error> {
    let old = T::find(tx, id)?;
    let what = format!("{} {}", T::KIND, old.name);
    versions::check(what.clone(), version, Some(old.version.clone()))?;
    if old.owner == Origin::File && !take_over {
        return Err(Error::conflict(format!(
            "the site file owns {what}; change it there, or replace it with take_over to make it the API's"
        )));
    }
    Ok(old)
}

pub(crate) fn create<T: Kept>(change: Change<'_, '_>, new: Create<T>) -> Result<Edited<T>, Error> {
    T::write(change, None, new.name, new.spec)
}

pub(crate) fn replace<T: Kept>(
    change: Change<'_, '_>,
    id: &str,
    new: Replace<T>,
) -> Result<Edited<T>, Error> {
    let old = seen::<T>(change.tx, id, new.if_version.as_deref(), new.take_over)?;
    T::write(
        change,
        Some(&old.id),
        new.name.unwrap_or(old.name),
        new.spec,
    )
}

pub(crate) fn remove<T: Kept>(
    change: Change<'_, '_>,
    id: &str,
    terms: &Remove,
) -> Result<Edited<T>, Error> {
    let old = seen::<T>(change.tx, id, terms.if_version.as_deref(), false)?;
    T::remove(change, old)
}
