//! What a deployment's configuration must be, and which changes to it need another deployment.

use super::{conditions, vars};
use crate::{call::Call, node::look_up, object::Object};
use anyhow::{Result, bail, ensure};
use rackd_client::Client;
use rackd_model::{Digest, Erase, Name, Span, State};
use rackd_protocol::api::NodeFilter;

pub(super) fn check(config: &Object) -> Result<()> {
    ensure!(
        config.has("node") != config.has("where"),
        "give it either a node, or conditions in where; where = [] takes any ready node"
    );
    ensure!(
        !(config.has("user_data") && config.has("user_data_wo")),
        "it has both user_data and user_data_wo: keep one"
    );
    ensure!(
        config.has("erase") || config.get("all_disks")? != Some(true),
        "all_disks says which disks to erase, so it needs erase"
    );
    ensure!(
        config.has("node") || config.get("overwrite")? != Some(true),
        "with where, no plan could name the data that overwrite destroys: name the node, or erase it first"
    );
    conditions(config)?;
    config.get::<Erase>("erase")?;
    config.get::<Span>("timeout")?;
    config.get::<std::collections::BTreeMap<String, rackd_model::Var>>("vars")?;
    ["profile", "owner", "key"]
        .iter()
        .try_for_each(|it| config.get::<Name>(it).map(drop))?;
    Ok(())
}

/// The old deployment is destroyed first, so a misspelt profile must not wait for the apply.
pub(super) fn check_profile(call: &Call, config: &Object) -> Result<()> {
    let Some(name) = config.get::<Name>("profile")? else {
        return Ok(());
    };
    let is_coming = call.session.new_profiles.lock().contains(&name);
    ensure!(
        is_coming || call.site()?.profiles.contains_key(&name),
        "the site has no profile {name}; if this run creates it, write rackd_profile.NAME.name"
    );
    Ok(())
}

/// Whether it now asks for another node than it has.
fn has_moved(client: &Client, prior: &Object, config: &Object) -> Result<Option<&'static str>> {
    let name = if config.has("node") { "node" } else { "where" };
    if config.known(name).is_none() || !config.differs(name, prior) {
        return Ok(config.known(name).is_none().then_some(name));
    }
    let wanted = match look_up(client, config, "node")? {
        Some(node) => vec![node],
        // It may be this very node, which the same run renames.
        None if config.has("node") => bail!(
            "there is no node {} yet: give its id, as in rackd_node.NAME.id",
            config.need::<String>("node")?
        ),
        None => client.nodes(&NodeFilter {
            key: prior.get("key")?,
            conditions: conditions(config)?,
            ..NodeFilter::default()
        })?,
    };
    let own = prior.need("id")?;
    Ok(wanted.iter().all(|it| it.id != own).then_some(name))
}

/// The attributes whose change needs another deployment.
pub(super) fn replacing(
    client: &Client,
    prior: &Object,
    config: &Object,
    planned: &mut Object,
) -> Result<Vec<&'static str>> {
    // An import cannot tell how its user-data was given.
    let is_import = prior.private["imported"] == true;
    if config.has("user_data_wo") {
        if !is_import && prior.private["write_only"] != true {
            planned.forget("user_data_sha256");
        }
    } else if config.has("user_data") || prior.has("user_data") {
        match config.known("user_data") {
            Some(text) => planned.set(
                "user_data_sha256",
                text.as_str().map(|it| Digest::of(it.as_bytes())),
            ),
            None => planned.forget("user_data_sha256"),
        }
    }
    if !matches!(
        prior.need("state")?,
        State::Deployed | State::Deploying | State::Rescue
    ) {
        planned.set("state", State::Deployed);
    }
    let differs = |name| (name, planned.differs(name, prior));
    let all = [
        (
            "profile",
            planned.get::<Name>("profile")? != prior.get("profile")?,
        ),
        ("vars", vars(planned) != vars(prior)),
        (
            "user_data_wo_version",
            !is_import && planned.differs("user_data_wo_version", prior),
        ),
        differs("user_data_sha256"),
        differs("state"),
    ];
    let changed = all
        .into_iter()
        .filter_map(|(name, differs)| differs.then_some(name));
    Ok(changed.chain(has_moved(client, prior, config)?).collect())
}
