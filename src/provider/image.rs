//! `rackd_image`: `rackctl image add`, or `image build`.

use super::{
    Resource,
    call::{Call, as_flags, found},
    object::{Attribute, Mode, Object, Type, attributes},
    secret::{note_version, plan_version, to_write},
};
use anyhow::{Result, ensure};
use rackd_cli::{
    image::{AddArgs, build},
    upload::{NewImage, await_racks},
};
use rackd_model::{Name, version_of};
use rackd_protocol::api::ABSENT;
use rackd_recipes::{Options, Recipe};

pub(crate) struct Image;

/// Each attribute that says what the image holds, with its flag.
const FLAGS: [(&str, &str); 8] = [
    ("disk", "disk"),
    ("kernel", "kernel"),
    ("initrds", "initrd"),
    ("files", "file"),
    ("checksums", "checksum"),
    ("secret", "secret"),
    ("no_inspect", "no-inspect"),
    ("arch", "arch"),
];

fn added(object: &Object) -> Result<NewImage> {
    let name: Name = object.need("name")?;
    as_flags::<AddArgs>(object, &[name.as_str()], &FLAGS)?.checked()
}

fn recipe(object: &Object) -> Result<Option<Recipe>> {
    let Some(text) = object.get::<String>("build")? else {
        return Ok(None);
    };
    let others = FLAGS.iter().find(|it| it.0 != "arch" && object.has(it.0));
    ensure!(
        others.is_none(),
        "an image that is built takes only arch: remove {}",
        others.map_or("", |it| it.0)
    );
    Ok(Some(text.parse()?))
}

impl Resource for Image {
    #[rustfmt::skip]
    fn attributes(&self) -> Vec<Attribute> {
        attributes(&[
            ("name", Type::Text, Mode::Required, "What profiles call it."),
            ("disk", Type::Text, Mode::Optional, "The path or URL of a disk image."),
            ("kernel", Type::Text, Mode::Optional, "The path or URL of a kernel."),
            ("initrds", Type::List, Mode::Optional, "Those of its initrds, in order."),
            ("files", Type::Any, Mode::Optional, "Those of further files, by name."),
            ("checksums", Type::List, Mode::Optional, "Every file must match one. A change adds the image again."),
            ("secret", Type::Flag, Mode::Optional, "Serve it only to a node that is being deployed with it."),
            ("no_inspect", Type::Flag, Mode::Optional, "Do not look inside the disk."),
            ("arch", Type::Text, Mode::Optional, "`amd64` or `arm64`, where its files do not tell."),
            ("build", Type::Text, Mode::Optional, "A recipe of `rackctl image build`, in place of files."),
            ("id", Type::Text, Mode::Computed, "Its name."),
            ("version", Type::Text, Mode::Computed, "It changes with its content."),
        ])
    }

    fn read(&self, call: &mut Call, state: &mut Object) -> Result<bool> {
        let image = found(call.client()?.image(&state.need("id")?))?;
        image.map_or(Ok(false), |it| {
            note_version(state, &it.image.name, &it.version).map(|()| true)
        })
    }

    fn plan(
        &self,
        _: &mut Call,
        prior: Option<&Object>,
        config: &Object,
        planned: &mut Object,
    ) -> Result<Vec<&'static str>> {
        let triggers = Vec::from_iter(FLAGS.iter().map(|it| it.0).chain(["build"]));
        let is_known = triggers
            .iter()
            .chain(&["name"])
            .all(|it| config.known(it).is_some());
        if is_known && recipe(config)?.is_none() {
            added(config)?;
        }
        plan_version(prior, planned, &triggers)
    }

    fn write(
        &self,
        call: &mut Call,
        prior: Option<&Object>,
        _: &Object,
        state: &mut Object,
    ) -> Result<()> {
        let Some(seen) = to_write(prior, state)? else {
            return Ok(());
        };
        let (client, name) = (call.client()?, state.need::<Name>("name")?);
        // The region checks it too, but only after the upload.
        ensure!(
            seen != ABSENT || found(client.image(&name))?.is_none(),
            "image {name} exists already; import it into OpenTofu, or choose another name"
        );
        let image = match recipe(state)? {
            None => added(state)?,
            Some(recipe) => {
                let arch = state.get("arch")?.unwrap_or(rackd_model::Arch::Amd64);
                let built = build(recipe, &Options { arch, agent: None })?;
                NewImage {
                    name: name.clone(),
                    ..built
                }
            }
        };
        let image = image.put(&client, Some(seen))?;
        note_version(state, &name, &version_of(&image))?;
        await_racks(&client)
    }

    fn delete(&self, call: &mut Call, prior: &Object) -> Result<()> {
        found(call.client()?.remove_image(&prior.need("id")?)).map(drop)
    }
}
