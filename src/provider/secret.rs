//! `rackd_secret`. Its value is write-only, and so in no plan and no state.

use super::{
    Resource,
    call::{Call, found},
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Result, ensure};
use rackd_model::Name;
use rackd_protocol::api::ABSENT;

pub(crate) struct Secret;

/// For what cannot be read back, where a new `version` is all that shows of a change by hand.
pub(crate) fn note_version(state: &mut Object, name: &Name, version: &str) -> Result<()> {
    if state
        .get::<String>("version")?
        .is_some_and(|it| it != version)
    {
        state.private["drifted"] = true.into();
    }
    state.set("id", name);
    if !state.has("name") {
        state.set("name", name);
    }
    state.set("version", version);
    Ok(())
}

/// It is written again if it has drifted, or if any of `triggers` differs.
pub(crate) fn plan_version(
    prior: Option<&Object>,
    planned: &mut Object,
    triggers: &[&str],
) -> Result<Vec<&'static str>> {
    let name = planned.get::<Name>("name")?;
    let Some(prior) = prior else {
        return Ok(Vec::new());
    };
    if prior.private["drifted"] == true || triggers.iter().any(|it| planned.differs(it, prior)) {
        planned.forget("version");
    }
    Ok(Vec::from_iter(
        (name != prior.get("name")?).then_some("name"),
    ))
}

/// The `if_version` with which to write it, unless the plan does not.
pub(crate) fn to_write(prior: Option<&Object>, state: &mut Object) -> Result<Option<String>> {
    state.private["drifted"] = false.into();
    let seen = prior.map_or(Ok(ABSENT.to_owned()), |it| it.need("version"))?;
    Ok(state.known("version").is_none().then_some(seen))
}

impl Resource for Secret {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("name", Type::Text, Mode::Required, "What templates and other resources call it."),
            ("value_wo", Type::Text, Mode::WriteOnly, "Its value."),
            ("value_wo_version", Type::Number, Mode::Optional, "Change it to write the value again."),
            ("id", Type::Text, Mode::Computed, "Its name."),
            ("version", Type::Text, Mode::Computed, "It tells nothing of the value."),
        ])
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let secret = found(call.client()?.secret(&state.need("id")?))?;
        secret.map_or(Ok(false), |it| {
            note_version(state, &it.name, &it.version).map(|()| true)
        })
    }

    fn plan(
        &self,
        _: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        let replacing = plan_version(prior, planned, &["value_wo_version"])?;
        let is_written = planned.known("version").is_none();
        ensure!(
            config.has("value_wo") || !is_written,
            "it has no value: set value_wo"
        );
        Ok(replacing)
    }

    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        state: &mut Object,
    ) -> Result<()> {
        if let Some(seen) = to_write(prior, state)? {
            let (name, value) = (state.need("name")?, config.need("value_wo")?);
            let stored = call.client()?.set_secret(&name, value, Some(seen))?;
            let stored = call.settled(stored);
            note_version(state, &name, &stored.version)?;
        }
        Ok(())
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        found(call.client()?.remove_secret(&prior.need("id")?)).map(drop)
    }
}
