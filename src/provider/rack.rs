//! `rackd_rack`. The ephemeral resource gives what a host needs to join, and the managed one
//! waits for that, and removes the rack in the end.

use super::{
    Resource, Source,
    call::{Call, as_flags, found},
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Context, Result};
use rackd_cli::{invite, watch::poll};
use rackd_model::{Name, Span};
use serde_json::json;

pub(crate) struct Rack;
pub(crate) struct Invitation;

/// A cloud image must boot, install the package and call.
const JOIN_TIMEOUT: Span = Span::seconds(1800);

impl Resource for Rack {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("name", Type::Text, Mode::Required, "As in the rack's own rackd.toml."),
            ("timeout", Type::Text, Mode::Optional, "How long it may take to join; by default 30m."),
            ("id", Type::Text, Mode::Computed, "Its name, once it has joined."),
        ])
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let name: Name = state.need("id")?;
        if !state.has("name") {
            state.set("name", &name);
        }
        Ok(found(call.client()?.rack(&name))?.is_some())
    }

    fn plan(
        &self,
        _: &mut Call,
        prior: Option<&Object>,
        _: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        planned.get::<Span>("timeout")?;
        let (name, was) = (
            planned.get::<Name>("name")?,
            prior.map(|it| it.get("name")).transpose()?,
        );
        Ok(Vec::from_iter(
            was.is_some_and(|was| was != name).then_some("name"),
        ))
    }

    fn write(
        &self,
        call: &mut Call,
        _: Option<&Object>,
        _: &Object,
        state: &mut Object,
    ) -> Result<()> {
        let name: Name = state.need("name")?;
        let timeout = state.get("timeout")?.unwrap_or(JOIN_TIMEOUT);
        let joined = poll(&call.client()?, timeout, |client| {
            call.check_running()?;
            found(client.rack(&name))
        })?;
        joined.with_context(|| {
            format!(
                "rack {name} has not joined in {timeout}: see `journalctl -u rackd` on its host"
            )
        })?;
        state.set("id", name);
        Ok(())
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        let (client, name) = (call.client()?, prior.need("id")?);
        client.revoke_join_token(&name)?;
        found(client.remove_rack(&name)).map(drop)
    }

    /// It made nothing.
    fn undo(&self, _: &mut Call, _: &Object) -> Result<()> {
        Ok(())
    }
}

const FLAGS: [(&str, &str); 10] = [
    ("package", "package"),
    ("package_sha256", "package-sha256"),
    ("transit", "transit"),
    ("admin", "admin"),
    ("transit_address", "transit-address"),
    ("gateway", "gateway"),
    ("admin_address", "admin-address"),
    ("dns", "dns"),
    ("regions", "region"),
    ("ssh_key_files", "ssh-key"),
];
const RESULTS: [&str; 4] = ["token", "user_data", "network_config", "meta_data"];

impl Source for Invitation {
    fn attributes(&self) -> Vec<Attribute> {
        let given = FLAGS.map(|(name, _)| {
            let is_list = ["dns", "regions", "ssh_key_files"].contains(&name);
            let about = "As for `rackctl enlist rack --cloud-init`.";
            (
                name,
                if is_list { Type::List } else { Type::Text },
                Mode::Optional,
                about,
            )
        });
        let results = RESULTS.map(|name| {
            (
                name,
                Type::Text,
                Mode::Computed,
                "Empty once the rack has joined.",
            )
        });
        let name = [(
            "name",
            Type::Text,
            Mode::Required,
            "As in the rack's own rackd.toml.",
        )];
        attributes(&[&name[..], &given, &results].concat())
    }

    /// It is opened in every plan and apply, so it must void no token, and make none for a rack
    /// that has joined.
    fn read(&self, call: &mut Call, config: &mut Object) -> Result<()> {
        let ((daemon, client), name) = (call.region()?, config.need::<Name>("name")?);
        let mut first = vec![name.as_str()];
        first.extend(
            FLAGS
                .iter()
                .any(|it| config.has(it.0))
                .then_some("--cloud-init"),
        );
        let args: invite::Args = as_flags(config, &first, &FLAGS)?;
        let made = match found(client.rack(&name))? {
            Some(_) => json!({}),
            None => json!(args.invite(daemon, client, true)?),
        };
        for name in RESULTS {
            config.set(name, made[name].as_str().unwrap_or_default());
        }
        Ok(())
    }
}
