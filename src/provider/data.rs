//! The data sources. Each gives what the API says, by name.

use super::{
    Source,
    call::Call,
    object::{Attribute, Mode, Object, Type, attributes},
    table::Table,
};
use anyhow::Result;
use rackd_model::plan::Kind;
use rackd_protocol::api::NodeFilter;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(crate) struct Nodes;
pub(crate) struct Racks;
pub(crate) struct Subnets;

impl Source for Nodes {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("where", Type::List, Mode::Optional, "Conditions, as for `rackctl node list --where`."),
            ("nodes", Type::Any, Mode::Computed, "By name, each as `rackctl node show --json` has it."),
        ])
    }

    fn read(&self, call: &mut Call, config: &mut Object) -> Result<()> {
        let filter = NodeFilter {
            conditions: super::deployment::conditions(config)?,
            ..NodeFilter::default()
        };
        let nodes = call.client()?.nodes(&filter)?;
        config.set(
            "nodes",
            BTreeMap::from_iter(nodes.iter().map(|it| (&it.name, it))),
        );
        Ok(())
    }
}

impl Source for Racks {
    fn attributes(&self) -> Vec<Attribute> {
        let about = "Those that have joined, by name, each as `rackctl rack list --json` has it.";
        attributes(&[("racks", Type::Any, Mode::Computed, about)])
    }

    fn read(&self, call: &mut Call, config: &mut Object) -> Result<()> {
        let racks = call.client()?.racks()?;
        config.set(
            "racks",
            BTreeMap::from_iter(racks.iter().map(|it| (&it.name, it))),
        );
        Ok(())
    }
}

impl Source for Subnets {
    fn attributes(&self) -> Vec<Attribute> {
        let about = "By name, each with the keys that a site file gives it.";
        attributes(&[("subnets", Type::Any, Mode::Computed, about)])
    }

    fn read(&self, call: &mut Call, config: &mut Object) -> Result<()> {
        let mut subnets = json!({});
        for it in call.client()?.resources::<Value>(Kind::Subnet)? {
            subnets[it.name.as_str()] = Table(Kind::Subnet).spelled(&it.name, &it.spec)?.0;
        }
        config.set("subnets", subnets);
        Ok(())
    }
}
