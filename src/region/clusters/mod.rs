//! Clusters: how far each has come, its stages, its end, and its files.

mod down;
mod stages;
mod standing;

pub use down::down;
pub use stages::{advance, checked};
pub use standing::{Progress, Standing};

use super::{Region, store::Tx};
use rackd_boot::template::{self, ClusterContext};
use rackd_model::{Label, Name};
use rackd_protocol::api::{Error, Rendered};
use rackd_storage::Blobs;
use std::sync::Arc;

pub async fn read(region: &Arc<Region>, name: &Label) -> Result<Standing, Error> {
    let name = name.clone();
    region.read(move |tx| Standing::read(tx, &name)).await
}

fn silent(rack: &Name) -> String {
    format!("rack {rack} is away, or older than the region")
}

/// Fills in the templates that a cluster lists under `render`.
pub fn render(tx: &mut Tx<'_>, blobs: &Blobs, name: &Label) -> Result<Rendered, Error> {
    let standing = Standing::read(tx, name)?;
    let refuse = |reason: String| Error::conflict(format!("cannot render {name}: {reason}"));
    if standing.cluster.render.is_empty() {
        let fix = format!("list its templates under [cluster.{name}], as render = [\"FILE.j2\"]");
        return Err(refuse(fix));
    }
    if let Some(problem) = standing.view().problems.into_iter().next() {
        return Err(refuse(problem));
    }
    let mut rendered = Rendered::new();
    for file in &standing.cluster.render {
        let (path, secrets) = (&file.path, tx.secrets(&file.secrets)?);
        if let Some(missing) = file.secrets.iter().find(|it| !secrets.contains_key(*it)) {
            return Err(refuse(format!(
                "{path} needs the secret {missing}; run `rackctl secret set {missing}`"
            )));
        }
        let source = (blobs.map(file.content.sha256))
            .map_err(|error| refuse(format!("the region cannot read {path}: {error}")))?;
        let context = ClusterContext::new(&standing.site, name, secrets);
        let text = template::render(&String::from_utf8_lossy(&source), &context)
            .map_err(|error| refuse(format!("{path}: {error}")))?;
        rendered.insert(file.output().to_owned(), text);
    }
    let message = format!("the files of cluster {name} were rendered");
    tx.event("cluster.rendered", None, message)?;
    Ok(rendered)
}
