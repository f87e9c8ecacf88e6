//! `terraform-provider-rackd`. `plugin` speaks OpenTofu's protocol, and each other module
//! is one kind of resource, over the API's client. `docs/how-to/opentofu.md` is its manual.

mod address;
mod call;
mod data;
mod deployment;
mod image;
mod node;
mod object;
mod plugin;
mod rack;
mod secret;
mod table;

pub use plugin::serve;

use anyhow::Result;
use call::Call;
use object::{Attribute, Object};
use rackd_model::plan::Kind;
use std::collections::BTreeMap;

/// A managed resource. Each method blocks.
trait Resource: Send + Sync {
    fn attributes(&self) -> Vec<Attribute>;

    /// Brings `state` up to date, and says whether it is still there. An import has only its `id`.
    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool>;

    /// Returns the attributes whose change replaces it. `planned` starts as `config`. Where that
    /// leaves a computed attribute out, it has the prior value, or else is unknown.
    fn plan(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>>;

    fn plan_destroy(&self, _: &mut Call, _prior: &Object) -> Result<()> {
        Ok(())
    }

    /// Creates it, or with a `prior` state updates it. Once a new one has its `id`, it is kept
    /// in the state even after an error, as tainted.
    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        state: &mut Object,
    ) -> Result<()>;

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()>;

    /// Takes back a creation that OpenTofu will never hear of.
    fn undo(&self, call: &mut Call, state: &Object) -> Result<()> {
        self.delete(call, state)
    }
}

/// A data source or an ephemeral resource.
trait Source: Send + Sync {
    fn attributes(&self) -> Vec<Attribute>;

    /// Fills in the computed attributes.
    fn read(&self, call: &mut Call, config: &mut Object) -> Result<()>;
}

/// By the name that follows `rackd_`.
type Named<T> = BTreeMap<&'static str, Box<T>>;

struct Catalog {
    resources: Named<dyn Resource>,
    data: Named<dyn Source>,
    ephemeral: Named<dyn Source>,
}

impl Catalog {
    fn new() -> Self {
        let mut resources: Named<dyn Resource> = BTreeMap::new();
        for kind in Kind::ALL {
            resources.insert(kind.as_str(), Box::new(table::Table(*kind)));
        }
        resources.insert("node", Box::new(node::Node));
        resources.insert("address", Box::new(address::Address));
        resources.insert("deployment", Box::new(deployment::Deployment));
        resources.insert("image", Box::new(image::Image));
        resources.insert("rack", Box::new(rack::Rack));
        resources.insert("secret", Box::new(secret::Secret));
        let mut data: Named<dyn Source> = BTreeMap::new();
        data.insert("nodes", Box::new(data::Nodes));
        data.insert("racks", Box::new(data::Racks));
        data.insert("subnets", Box::new(data::Subnets));
        Self {
            resources,
            data,
            ephemeral: Named::from([("rack", Box::new(rack::Invitation) as Box<dyn Source>)]),
        }
    }
}
