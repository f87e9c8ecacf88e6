//! A table of the site file as a resource. Its attributes are that table's keys, and the
//! site file's own reader reads them.
//!
//! The state keeps each value as the configuration spells it. Its private notes have the
//! `keys` as rackd spells them, which tells a change from another spelling.

use super::{
    Resource,
    call::{Call, found},
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Result, bail, ensure};
use rackd_model::{
    Declaration, Name, Origin, Part, Problem, Problems, SiteSettings,
    keys::{self, Key, Shape},
    plan::Kind,
    version_of,
};
use rackd_protocol::api::{self, Code, Create, Remove, Replace};
use rackd_sitefile::{Fragment, keys_of};
use serde_json::{Value, json};

pub(crate) struct Table(pub Kind);

type Stored = api::Resource<Value>;

/// The fix, after the place if that is in a file.
pub(crate) fn details(problem: &Problem) -> String {
    let fix = problem.fix.trim_end_matches('.');
    match (problem.place().file.is_empty(), &problem.path[..]) {
        (false, _) => problem.to_string(),
        (true, []) => format!("Fix: {fix}."),
        (true, path) => format!("At {}. Fix: {fix}.", path.join(".")),
    }
}

fn attribute(key: &'static Key) -> Attribute {
    let is_text = |shape: &Shape| match shape {
        Shape::Table(table) => table.hints.path_only,
        other => matches!(other, Shape::Text(_)),
    };
    let kind = match &key.shape {
        shape if is_text(shape) => Type::Text,
        Shape::Flag => Type::Flag,
        Shape::Number(_) => Type::Number,
        Shape::List(_) if key.hints.tags => Type::Set,
        Shape::List(item) if is_text(item) && !key.hints.or_one => Type::List,
        _ => Type::Any,
    };
    let mode = match key.hints.required {
        Some(_) => Mode::Required,
        None => Mode::Optional,
    };
    let (name, about) = (
        &key.name,
        "As in the site file: see reference/keys.md in rackd's manual.",
    );
    Attribute {
        name,
        kind,
        mode,
        about,
    }
}

/// A null stands for a key that is left out.
fn to_toml(value: Value) -> Option<toml::Value> {
    match value {
        Value::Array(items) => Some(Vec::from_iter(items.into_iter().filter_map(to_toml)).into()),
        Value::Object(keys) => {
            let set = keys
                .into_iter()
                .filter_map(|(key, it)| Some((key, to_toml(it)?)));
            Some(toml::Table::from_iter(set).into())
        }
        other => toml::Value::try_from(other).ok(),
    }
}

impl Table {
    /// Its place in a site file, unless it is the settings at the top.
    fn section(&self) -> Option<&'static Key> {
        keys::Table::of::<Declaration>().key(self.0.as_str())
    }

    fn keys(&self) -> Vec<&'static Key> {
        let top = keys::Table::of::<Declaration>().keys.iter();
        match self.section().map(|it| &it.shape) {
            Some(Shape::Map(_, each)) if let Shape::Table(table) = &**each => {
                table.keys.iter().collect()
            }
            _ => top
                .filter(|it| !matches!(it.shape, Shape::Map(..)))
                .collect(),
        }
    }

    /// A stand-in while it is not known.
    fn name(&self, object: &Object) -> Result<Name> {
        Ok((object.get("name")?).unwrap_or(Name::fixed(SiteSettings::NAME)))
    }

    /// An attribute that is not known yet is read as it was before, if it was.
    pub(crate) fn fragment(
        &self,
        call: &Call,
        object: &Object,
        prior: Option<&Object>,
    ) -> Result<Fragment> {
        let given = self.keys().into_iter().filter_map(|Key { name, .. }| {
            let value = object.known(name).or_else(|| prior?.known(name))?;
            Some((name.clone(), to_toml(value)?))
        });
        let mut root = toml::Table::from_iter(given);
        if let Some(section) = self.section() {
            for key in [self.name(object)?.to_string(), section.name.clone()] {
                root = toml::Table::from_iter([(key, root.into())]);
            }
        }
        Ok(Fragment::read(&root, &*call.site()?)?)
    }

    fn spec(&self, name: &Name, declaration: &Declaration) -> Value {
        match self.section() {
            None => json!(SiteSettings::get(&declaration.site, name).unwrap_or_default()),
            Some(section) => {
                let all =
                    (section.fields.iter()).fold(json!(declaration), |mut at, it| at[it].take());
                all[name.as_str()].clone()
            }
        }
    }

    /// The keys as rackd spells them, and a digest of the files that they name.
    pub(crate) fn spelled(&self, name: &Name, spec: &Value) -> Result<(Value, Option<String>)> {
        let whole = match self.section() {
            None => json!({ "site": spec }),
            Some(section) => (section.fields.iter().rev()).fold(
                json!({ name.as_str(): spec }),
                |inner, it| json!({ it: inner }),
            ),
        };
        let declaration: Declaration = serde_json::from_value(whole)?;
        let (site, root) = (&declaration.site, json!(keys_of(&declaration)));
        let configs = site.files().map(|it| json!(it.1));
        let networks = site.profiles.values().flat_map(|it| &it.network_config);
        let authorities = (site.webhooks.values().flat_map(|it| &it.ca))
            .chain(site.hosts.values().flat_map(|it| &it.ca))
            .chain(site.netbox.iter().flat_map(|it| &it.ca));
        let files = Vec::from_iter(
            configs
                .chain(networks.map(|it| json!(it)))
                .chain(authorities.map(|it| json!(it))),
        );
        let keys = self
            .section()
            .map_or(&root, |it| &root[&it.name][name.as_str()]);
        Ok((
            keys.clone(),
            (!files.is_empty()).then(|| version_of(&files)),
        ))
    }

    /// Notes what rackd now has. `refresh` also takes each value that has changed there.
    fn note(&self, state: &mut Object, stored: &Stored, refresh: bool) -> Result<()> {
        let (keys, files) = self.spelled(&stored.name, &stored.spec)?;
        for Key { name, .. } in self.keys() {
            match refresh && keys[name] != state.private["keys"][name] {
                true => state.set(name, &keys[name]),
                false => state.fill(name, &keys[name]),
            }
        }
        if state.get::<Name>("name")?.as_ref() != Some(&stored.name) {
            state.set("name", &stored.name);
        }
        state.private["keys"] = keys;
        state.set("id", &stored.id);
        state.set("version", &stored.version);
        state.set("owner", stored.owner);
        state.set("files_digest", files);
        Ok(())
    }

    fn is_known(&self, planned: &Object) -> bool {
        (self.keys().iter()).all(|it| planned.known(&it.name).is_some())
    }

    /// The problems that no other resource's change can mend.
    fn certain(&self, fragment: &Fragment, planned: &Object) -> Vec<Problem> {
        let depth = if self.section().is_some() { 2 } else { 0 };
        let is_known =
            |it: &&Problem| (it.path.get(depth)).is_none_or(|key| planned.known(key).is_some());
        let mut found = Vec::from_iter(fragment.mistakes.iter().filter(is_known).cloned());
        if self.is_known(planned)
            && matches!(
                self.0,
                Kind::Subnet | Kind::Layout | Kind::Step | Kind::Webhook
            )
        {
            found.extend(fragment.alone.iter().cloned());
        }
        // A template may use what the same run is about to create.
        let site = &fragment.declaration.site;
        let mut networks = site.profiles.values().flat_map(|it| &it.network_config);
        let has_templates =
            site.files().any(|it| it.1.is_template()) || networks.any(|it| it.is_template());
        let is_certain = |it: &&Problem| {
            it.message.starts_with("cannot read") || !(has_templates || it.place().file.is_empty())
        };
        found.extend(fragment.in_files.iter().filter(is_certain).cloned());
        found.retain(|it| !it.place().warning);
        found
    }

    pub(crate) fn check_owner(&self, prior: &Object, take_over: bool) -> Result<()> {
        ensure!(
            prior.get("owner")? != Some(Origin::File) || take_over,
            "the site file owns {} {}: change it there, or first apply take_over = true",
            self.0,
            self.name(prior)?
        );
        Ok(())
    }

    /// A create whose answer was lost may have been carried out.
    fn create(&self, call: &mut Call, new: &Create<Value>) -> Result<Stored> {
        let client = call.client()?;
        let before = found(client.resource::<Value>(self.0, &new.name))?;
        match client.create(self.0, new) {
            Ok(changed) => Ok(warned(call, changed)),
            Err(error) if error.code == Code::Unavailable && before.is_none() => {
                let made = client.resource::<Value>(self.0, &new.name).ok();
                Ok(made.filter(|it| it.spec == new.spec).ok_or(error)?)
            }
            Err(error) => bail!(error),
        }
    }
}

fn warned(call: &mut Call, changed: api::Changed<api::Edited<Value>>) -> Stored {
    let edited = call.settled(changed);
    for warning in edited.plan.warnings {
        call.warn(format!("About {}", edited.resource.name), warning);
    }
    for it in edited.plan.disks {
        call.warn(
            format!("When {} is next deployed", it.node),
            it.disks.join("\n"),
        );
    }
    edited.resource
}

impl Resource for Table {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        let named = if self.section().is_some() { Mode::Required } else { Mode::Computed };
        let mut all = attributes(&[
            ("name", Type::Text, named, "What other resources call it."),
            ("take_over", Type::Flag, Mode::Optional, "After an import, takes it from the site file."),
            ("id", Type::Text, Mode::Computed, "It never changes."),
            ("version", Type::Text, Mode::Computed, "A change is refused unless rackd still has this one."),
            ("owner", Type::Text, Mode::Computed, "`api`, or after an import `file` or `commands`."),
        ]);
        if matches!(self.0, Kind::Site | Kind::Profile | Kind::Step | Kind::Host | Kind::Cluster | Kind::Webhook) {
            all.extend(attributes(&[
                ("files_digest", Type::Text, Mode::Computed, "It changes with the files that it names."),
            ]));
        }
        all.extend(self.keys().into_iter().map(attribute));
        all
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let stored = found(call.client()?.resource(self.0, &state.need("id")?))?;
        stored.map_or(Ok(false), |it| self.note(state, &it, true).map(|()| true))
    }

    fn plan(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        let (name, fragment) = (self.name(planned)?, self.fragment(call, planned, prior)?);
        let problems = self.certain(&fragment, planned);
        ensure!(problems.is_empty(), Problems(problems));
        // A table that lacks a key which is not known yet is left out.
        let spelled = self.spelled(&name, &self.spec(&name, &fragment.declaration));
        let is_whole = spelled.is_ok() && self.is_known(planned) && fragment.in_files.is_empty();
        let (keys, files) = spelled.unwrap_or_default();
        // OpenTofu plans again before it applies, and stops if a file has changed since.
        let plan_files = |planned: &mut Object| match is_whole {
            true => planned.set("files_digest", &files),
            false => planned.forget("files_digest"),
        };
        let Some(prior) = prior else {
            if self.0 == Kind::Profile {
                call.session.new_profiles.lock().insert(name);
            }
            plan_files(planned);
            return Ok(Vec::new());
        };
        let is_renamed = planned.get::<Name>("name")? != prior.get("name")?;
        if !is_renamed {
            planned.copy("name", prior);
        }
        let mut changed = is_renamed || files != prior.get("files_digest")?;
        for Key { name, .. } in self.keys() {
            let is_same =
                planned.known(name).is_some() && keys[name] == prior.private["keys"][name];
            if is_same && planned.has(name) && prior.has(name) {
                planned.copy(name, prior);
            }
            changed |= !is_same;
        }
        let take_over = config.get("take_over")? == Some(true);
        let owner: Origin = prior.need("owner")?;
        if changed || owner == Origin::Commands || (owner == Origin::File && take_over) {
            self.check_owner(prior, take_over)?;
            planned.set("owner", Origin::Api);
            planned.forget("version");
            plan_files(planned);
            // One that fails may rest on another change of this run. A node's own are few.
            let new = Replace {
                spec: self.spec(&name, &fragment.declaration),
                name: None,
                if_version: None,
                take_over,
                dry_run: true,
            };
            if self.0 != Kind::Node
                && let Ok(rehearsed) = call.client()?.replace(self.0, &name, &new)
            {
                warned(call, rehearsed);
            }
        }
        Ok(Vec::from_iter(
            (is_renamed && self.0 != Kind::Node).then_some("name"),
        ))
    }

    fn plan_destroy(&self, _: &mut Call, prior: &Object) -> Result<()> {
        self.check_owner(prior, false)
    }

    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        state: &mut Object,
    ) -> Result<()> {
        // Only its spelling differs.
        if state.known("version").is_some() {
            return Ok(());
        }
        let (client, name) = (call.client()?, self.name(state)?);
        let fragment = self.fragment(call, state, None)?;
        let spec = self.spec(&name, &fragment.declaration);
        let found = [fragment.mistakes, fragment.in_files].concat().into_iter();
        let (warnings, problems): (Vec<_>, Vec<_>) = found.partition(|it| it.place().warning);
        ensure!(problems.is_empty(), Problems(problems));
        (warnings.iter()).for_each(|it| call.warn(&it.message, details(it)));
        for (blob, content) in &fragment.files {
            client.upload(&mut content.as_slice(), Some(blob.size))?;
        }
        let dry_run = false;
        let stored = match prior {
            None => self.create(
                call,
                &Create {
                    name,
                    spec,
                    dry_run,
                },
            )?,
            Some(prior) => {
                let new = Replace {
                    name: Some(name),
                    spec,
                    if_version: prior.get("version")?,
                    take_over: config.get("take_over")? == Some(true),
                    dry_run,
                };
                warned(call, client.replace(self.0, &prior.need("id")?, &new)?)
            }
        };
        if self.0 != Kind::Node {
            call.site_changed();
        }
        self.note(state, &stored, false)
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        let (if_version, dry_run) = (prior.get("version")?, false);
        let terms = Remove {
            if_version,
            dry_run,
        };
        let removed = call
            .client()?
            .remove::<Value>(self.0, &prior.need("id")?, &terms);
        if let Some(changed) = found(removed)? {
            warned(call, changed);
        }
        if self.0 != Kind::Node {
            call.site_changed();
        }
        Ok(())
    }
}
