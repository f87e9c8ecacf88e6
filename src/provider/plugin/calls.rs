//! OpenTofu's calls, as the methods of the resources.

use super::messages::{
    Applied, Block, Capabilities, Change, Configure, Configured, Diagnostic, Dynamic, Import,
    Imported, Open, Opened, Path, Planned, Read, Schema, SchemaAttribute, Schemas, State, Step,
    Upgrade,
};
use crate::{
    Catalog, Named, Source,
    call::{Call, as_flags},
    object::{Attribute, Mode, Object, Type, attributes},
};
use anyhow::{Context, Result};
use rackd_cli::connect::Daemon;
use rackd_model::{Problem, Problems, plan::Kind};
use rackd_protocol::api;

const PREFIX: &str = "rackd_";

#[rustfmt::skip]
fn settings() -> Vec<Attribute> {
    attributes(&[
        ("socket", Type::Text, Mode::Optional, "The daemon's socket, or RACKCTL_SOCKET."),
        ("url", Type::Text, Mode::Optional, "The region's address, or RACKCTL_URL."),
        ("token", Type::Text, Mode::Sensitive, "From `rackctl token create`, or RACKCTL_TOKEN."),
        ("ca", Type::Text, Mode::Optional, "The file from `rackctl token ca`, or RACKCTL_CA."),
    ])
}

fn schema(attributes: Vec<Attribute>) -> Schema {
    let stated = |it: Attribute| SchemaAttribute {
        name: it.name.to_owned(),
        constraint: it.kind.constraint().to_string().into(),
        description: it.about.to_owned(),
        required: it.mode == Mode::Required,
        optional: !matches!(it.mode, Mode::Required | Mode::Computed),
        computed: matches!(it.mode, Mode::Either | Mode::Computed),
        sensitive: matches!(it.mode, Mode::Sensitive | Mode::WriteOnly),
        write_only: it.mode == Mode::WriteOnly,
    };
    let attributes = attributes.into_iter().map(stated).collect();
    let block = Block { attributes };
    Schema { block }
}

pub(super) fn schemas(catalog: &Catalog, _: &mut Call, (): ()) -> Schemas {
    let entry = |name, attributes| (format!("{PREFIX}{name}"), schema(attributes));
    let sources = |all: &Named<dyn Source>| {
        all.iter()
            .map(|(name, it)| entry(*name, it.attributes()))
            .collect()
    };
    let resources = catalog.resources.iter();
    Schemas {
        provider: schema(settings()),
        resources: resources
            .map(|(name, it)| entry(name, it.attributes()))
            .collect(),
        data_sources: sources(&catalog.data),
        ephemeral_resources: sources(&catalog.ephemeral),
        capabilities: Capabilities { plan_destroy: true },
    }
}

pub(super) fn configure(_: &Catalog, call: &mut Call, request: Configure) -> Configured {
    let diagnostics = diagnose(call, |call| {
        let config = decode(&request.config, &[])?.unwrap_or_default();
        let flags = Vec::from_iter(settings().iter().map(|it| (it.name, it.name)));
        // A default must not stand in for a setting that is still to come.
        if flags.iter().all(|(name, _)| config.known(name).is_some()) {
            let daemon: Daemon = as_flags(&config, &[], &flags)?;
            let client = daemon.client()?;
            call.session.region.get_or_init(|| (daemon, client));
        }
        Ok(())
    });
    Configured { diagnostics }
}

/// Attributes are only ever added, and OpenTofu takes a missing one for null.
pub(super) fn upgrade(_: &Catalog, _: &mut Call, request: Upgrade) -> State {
    let mut state = State::default();
    state.value.json = request.state.json;
    state
}

pub(super) fn read(catalog: &Catalog, call: &mut Call, request: Read) -> State {
    let mut answer = State::default();
    answer.diagnostics = diagnose(call, |call| {
        let resource = find(&catalog.resources, &request.type_name)?;
        let mut state = decode(&request.value, &request.private)?.unwrap_or_default();
        let exists = resource.read(call, &mut state)?;
        (answer.value, answer.private) = encode(exists.then_some(&state), &resource.attributes())?;
        Ok(())
    });
    answer
}

pub(super) fn import(catalog: &Catalog, call: &mut Call, request: Import) -> Imported {
    let mut resources = Vec::new();
    let diagnostics = diagnose(call, |_| {
        let mut state = Object::default();
        state.set("id", &request.id);
        let attributes = find(&catalog.resources, &request.type_name)?.attributes();
        let ((value, private), type_name) = (encode(Some(&state), &attributes)?, request.type_name);
        resources.push(Read {
            type_name,
            value,
            private,
        });
        Ok(())
    });
    Imported {
        resources,
        diagnostics,
    }
}

pub(super) fn plan(catalog: &Catalog, call: &mut Call, request: Change) -> Planned {
    let mut answer = Planned::default();
    answer.diagnostics = diagnose(call, |call| {
        let resource = find(&catalog.resources, &request.type_name)?;
        let (attributes, prior) = (
            resource.attributes(),
            decode(&request.prior, &request.private)?,
        );
        let Some(config) = decode(&request.config, &[])? else {
            (answer.value, answer.private) = (encode(None, &[])?.0, request.private);
            return prior.map_or(Ok(()), |prior| resource.plan_destroy(call, &prior));
        };
        let mut planned = config.clone();
        for Attribute { name, mode, .. } in &attributes {
            let is_computed = matches!(mode, Mode::Either | Mode::Computed) && !config.has(name);
            match &prior {
                Some(prior) if is_computed || !config.differs(name, prior) => {
                    planned.copy(name, prior)
                }
                None if is_computed => planned.forget(name),
                _ => {}
            }
        }
        planned.private = serde_json::from_slice(&request.private).unwrap_or_default();
        if let Some(id) = prior.as_ref().and_then(|it| it.known("id")) {
            planned.private["id"] = id;
        }
        let replacing = resource.plan(call, prior.as_ref(), &config, &mut planned)?;
        answer.requires_replace = replacing.into_iter().map(path).collect();
        (answer.value, answer.private) = encode(Some(&planned), &attributes)?;
        Ok(())
    });
    answer
}

pub(super) fn apply(catalog: &Catalog, call: &mut Call, request: Change) -> Applied {
    // After a failure it is as it was.
    let mut answer = Applied {
        value: request.prior.clone(),
        private: request.private.clone(),
        diagnostics: Vec::new(),
    };
    answer.diagnostics = diagnose(call, |call| {
        let resource = find(&catalog.resources, &request.type_name)?;
        let (attributes, prior) = (
            resource.attributes(),
            decode(&request.prior, &request.private)?,
        );
        let Some(mut state) = decode(&request.planned, &request.private)? else {
            resource.delete(call, &prior.unwrap_or_default())?;
            (answer.value, answer.private) = encode(None, &[])?;
            return Ok(());
        };
        let config = decode(&request.config, &[])?.unwrap_or_default();
        let written = resource.write(call, prior.as_ref(), &config, &mut state);
        let is_new = prior.is_none() && state.known("id").is_some();
        if is_new || written.is_ok() {
            attributes.iter().for_each(|it| state.fill(it.name, ()));
            (answer.value, answer.private) = encode(Some(&state), &attributes)?;
        }
        // No state will ever have it.
        if is_new && call.is_abandoned() {
            resource.undo(call, &state)?;
        }
        written
    });
    answer
}

pub(super) fn read_data(catalog: &Catalog, call: &mut Call, request: Open) -> State {
    let Opened { diagnostics, value } = read_source(&catalog.data, call, &request);
    let private = Vec::new();
    State {
        value,
        diagnostics,
        private,
    }
}

pub(super) fn open(catalog: &Catalog, call: &mut Call, request: Open) -> Opened {
    read_source(&catalog.ephemeral, call, &request)
}

fn read_source(all: &Named<dyn Source>, call: &mut Call, request: &Open) -> Opened {
    let mut value = Dynamic::default();
    let diagnostics = diagnose(call, |call| {
        let source = find(all, &request.type_name)?;
        let mut config = decode(&request.config, &[])?.unwrap_or_default();
        source.read(call, &mut config)?;
        value = encode(Some(&config), &source.attributes())?.0;
        Ok(())
    });
    Opened { diagnostics, value }
}

fn find<'a, T: ?Sized>(all: &'a Named<T>, type_name: &str) -> Result<&'a T> {
    let found = type_name.strip_prefix(PREFIX).and_then(|it| all.get(it));
    Ok(found.with_context(|| format!("this provider has no {type_name}"))?)
}

fn decode(value: &Dynamic, private: &[u8]) -> Result<Option<Object>> {
    Object::decode(&value.msgpack, private)
}

/// With its private notes.
fn encode(object: Option<&Object>, attributes: &[Attribute]) -> Result<(Dynamic, Vec<u8>)> {
    let (msgpack, json) = (Object::encode(object, attributes)?, Vec::new());
    let private = object.map(|it| it.private.to_string().into());
    Ok((Dynamic { msgpack, json }, private.unwrap_or_default()))
}

fn path(attribute: &str) -> Path {
    let attribute_name = attribute.to_owned();
    Path {
        steps: vec![Step { attribute_name }],
    }
}

/// The warnings of `work`, and its error: one for each problem, at its attribute.
fn diagnose(call: &mut Call, work: impl FnOnce(&mut Call) -> Result<()>) -> Vec<Diagnostic> {
    let failure = work(call).err();
    let plain = |severity, summary, detail| Diagnostic {
        severity,
        summary,
        detail,
        attribute: None,
    };
    let warnings = call.warnings.drain(..);
    let mut all =
        Vec::from_iter(warnings.map(|(it, details)| plain(Diagnostic::WARNING, it, details)));
    let Some(error) = failure else { return all };
    let of_region = error
        .downcast_ref::<api::Error>()
        .map(|it| it.problems.clone());
    let problems = (of_region.or_else(|| Some(error.downcast_ref::<Problems>()?.0.clone())))
        .or_else(|| Some(vec![error.downcast_ref::<Problem>()?.clone()]))
        .unwrap_or_default();
    if problems.is_empty() {
        let detail = format!("{error:#}");
        all.push(plain(
            Diagnostic::ERROR,
            "rackd could not do this".to_owned(),
            detail,
        ));
    }
    all.extend(problems.iter().map(|problem| Diagnostic {
        attribute: attribute_of(problem).map(path),
        ..plain(
            Diagnostic::ERROR,
            problem.message.clone(),
            crate::table::details(problem),
        )
    }));
    all
}

/// A site file's path has the table's kind and name first.
fn attribute_of(problem: &Problem) -> Option<&str> {
    let is_table = problem.path.len() > 1 && problem.path[0].parse::<Kind>().is_ok();
    (problem.path.get(if is_table { 2 } else { 0 })).map(String::as_str)
}
