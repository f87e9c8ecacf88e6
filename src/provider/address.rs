//! `rackd_address`: an address from a NetBox prefix, on record there while the resource lasts.

use super::{
    Resource,
    call::Call,
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Context, Result, ensure};
use rackd_protocol::api::{NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey};

pub(crate) struct Address;

fn key(object: &Object) -> Result<NetBoxAddressKey> {
    Ok(NetBoxAddressKey {
        subnet: object.need("subnet")?,
        name: object.need("name")?,
    })
}

fn recorded(call: &Call, key: NetBoxAddressKey) -> Result<Option<NetBoxAddress>> {
    let (subnet, name) = (Some(key.subnet), Some(key.name));
    let all = (call.client()?).netbox_addresses(&NetBoxAddressFilter { subnet, name })?;
    Ok(all.into_iter().next())
}

fn note(state: &mut Object, address: &NetBoxAddress) {
    state.set("id", format!("{}/{}", address.subnet, address.name));
    state.set("ip", address.ip);
}

impl Resource for Address {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("subnet", Type::Text, Mode::Required, "A subnet whose cidr is a prefix in NetBox."),
            ("name", Type::Text, Mode::Required, "What the address is for, usually a node's name."),
            ("id", Type::Text, Mode::Computed, "SUBNET/NAME."),
            ("ip", Type::Text, Mode::Computed, "The address."),
        ])
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        if !state.has("name") {
            let id: String = state.need("id")?;
            let (subnet, name) = id.split_once('/').context("import it as SUBNET/NAME")?;
            state.set("subnet", subnet);
            state.set("name", name);
        }
        let address = recorded(call, key(state)?)?;
        Ok(address.map(|it| note(state, &it)).is_some())
    }

    fn plan(
        &self,
        _: &mut Call,
        prior: Option<&Object>,
        _: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        let mut replacing = Vec::new();
        for name in ["subnet", "name"] {
            let wanted = planned.get::<rackd_model::Name>(name)?;
            if let Some(prior) = prior
                && prior.get(name)? != wanted
            {
                replacing.push(name);
            }
        }
        Ok(replacing)
    }

    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        _: &Object,
        state: &mut Object,
    ) -> Result<()> {
        if prior.is_some() {
            return Ok(());
        }
        let key = key(state)?;
        ensure!(
            recorded(call, key.clone())?.is_none(),
            "NetBox has an address for {}/{} already; import it, or choose another name",
            key.subnet,
            key.name
        );
        // If only the answer was lost, the second call finds the record and checks it.
        let client = call.client()?;
        let made = client.netbox_allocate(&key);
        note(state, &made.or_else(|_| client.netbox_allocate(&key))?);
        Ok(())
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        Ok(call.client()?.netbox_release(&key(prior)?).map(drop)?)
    }
}
