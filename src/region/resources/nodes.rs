//! Nodes as resources. A machine that nobody has accepted is none yet.

use super::{Change, Kept, resource};
use crate::{apply, commands, membership, store::Tx};
use rackd_model::{
    Id, Label, Name, Node, NodeSpec, Nodes, Origin, Plane,
    plan::{Edit, Outcome, Plan, changes},
};
use rackd_protocol::api::{Edited, Error, NodeFilter, Page, Paging, Resource};

fn view(node: &Node) -> Resource<NodeSpec> {
    let (id, name) = (node.id.to_string(), node.name.clone().into());
    resource(id, name, node.origin, node.spec.clone())
}

impl Kept for NodeSpec {
    fn find(tx: &Tx<'_>, id: &str) -> Result<Resource<Self>, Error> {
        let node = tx.find_node(id)?;
        node.check_accepted().map_err(Error::not_found)?;
        Ok(view(&node))
    }

    fn page(tx: &Tx<'_>, paging: &Paging) -> Result<Page<Resource<Self>>, Error> {
        let mut page = tx.node_page(paging, &NodeFilter::default())?;
        page.items.retain(Node::is_accepted);
        Ok(page.map(|node| view(&node)))
    }

    fn write(
        change: Change<'_, '_>,
        id: Option<&str>,
        name: Name,
        spec: Self,
    ) -> Result<Edited<Self>, Error> {
        let name: Label = name.as_str().parse().map_err(|it| vec![it])?;
        let before = id.map(|id| change.tx.find_node(id)).transpose()?;
        let outcome = plan(&change, before.as_ref(), &name, &spec)?;
        let written = outcome.put.iter().find(|it| it.name == name);
        let node = written.or(before.as_ref()).cloned();
        let node = node.ok_or_else(|| Error::internal("the plan has left the node out"))?;
        commands::check_tpms(change.tx, spec.tpm.map(|key| (&node, key)).into_iter())?;
        let plan = match change.dry_run {
            true => outcome.plan,
            false => apply::store(change.tx, change.blobs, outcome, |tx, _| {
                let verb = before.as_ref().map_or("declared", |_| "changed");
                let message = commands::told(verb, before.as_ref().unwrap_or(&node), &node);
                Ok(tx.node_event(&format!("node.{verb}"), &node, message)?)
            })?,
        };
        let resource = view(&node);
        Ok(Edited { resource, plan })
    }

    fn remove(change: Change<'_, '_>, resource: Resource<Self>) -> Result<Edited<Self>, Error> {
        let node = change.tx.find_node(&resource.id)?;
        match change.dry_run {
            true => node.check_deletable()?,
            false => drop(commands::delete(
                change.tx,
                std::slice::from_ref(&resource.id),
            )?),
        }
        let (id, revision) = (node.id, change.tx.intent_revision());
        let plan = Plan {
            revision,
            changes: changes::nodes(&Nodes::from_iter([node]), &[], &[id]),
            ..Plan::default()
        };
        Ok(Edited { resource, plan })
    }
}

/// It reads only the nodes that this one could clash with, and those of the clusters if it
/// concerns one.
fn plan(
    change: &Change<'_, '_>,
    before: Option<&Node>,
    name: &Label,
    spec: &NodeSpec,
) -> Result<Outcome, Error> {
    let (tx, id) = (&*change.tx, before.map(|it| it.id));
    let (site, mut nodes) = (tx.site()?, near(tx, id, name, spec)?);
    let mut new = Node::declared(Id([0; 16]), name.clone(), spec.clone(), Origin::Api, &site);
    new.allocated = before.map(|it| it.allocated.clone()).unwrap_or_default();
    let in_cluster = |node: &Node| membership::concerns(&site, node);
    let for_clusters = in_cluster(&new) || nodes.iter().any(|it| in_cluster(it));
    for key in spec.tpm.iter() {
        tx.nodes_with_tpm(*key)?
            .into_iter()
            .for_each(|it| nodes.insert(it));
    }
    let clustered = for_clusters.then_some(&site);
    let excerpt = apply::Excerpt::around(tx, nodes, clustered.as_slice(), (&site, Some(&new)))?;
    change.plan(Some(excerpt), Edit::Node(id, name, spec))
}

/// The node itself, and those that have its addresses or its MACs.
fn near(tx: &Tx<'_>, id: Option<Id>, name: &Label, spec: &NodeSpec) -> Result<Nodes, Error> {
    let is_other = |node: &&Node| Some(node.id) != id;
    let mut found = vec![tx.node_by_mac(spec.mac)?, tx.node_by_name(name.as_str())?];
    // A waiting machine with the MAC becomes this node.
    let holds = |node: &&Node| node.is_accepted() || node.macs().all(|it| it != spec.mac);
    if let Some(other) = found.iter().flatten().filter(is_other).find(holds) {
        let what = format!("node {} with the MAC {}", other.name, other.spec.mac);
        return Err(rackd_command::Error::Exists(what).into());
    }
    found.push(id.map(|id| tx.node(id)).transpose()?.flatten());
    for ip in spec.nic.values().filter_map(Plane::fixed_ip).chain(spec.ip) {
        found.push(tx.node_by_ip(ip)?);
    }
    for mac in spec.nic.values().flat_map(Plane::nics) {
        found.push(tx.node_by_mac(mac)?);
    }
    Ok(found.into_iter().flatten().collect())
}
