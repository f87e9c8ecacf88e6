//! Accepting, deploying and aborting at the rack's own socket. Each command is
//! checked by the region's rules and becomes facts, for all its nodes or none.

use super::{
    cache::Cache,
    ledger::{Ledger, Receipt, Refused},
    peer::{Peers, Writer},
};
use axum::{Extension, Json, extract};
use rackd_command as command;
use rackd_command::{
    DeployError,
    claims::{Claim, Claims},
    deploy::DeployInputs,
};
use rackd_http::Input;
use rackd_model::{
    Deployment, FactKind, Name, Naming, Node, Order, Profile, RackDecision, State, View, check,
    printable,
};
use rackd_protocol::{
    api::{Accept, Changed, Deploy, Error, NodeView, Selection, Versions},
    link::rack::Catalog,
};
use std::{cell::LazyCell, collections::HashSet, sync::Arc};

/// A machine may report while its deployment is being checked.
const TRIES: usize = 3;

/// The user at the socket.
#[derive(Clone)]
pub struct Operator(pub String);

/// The nodes after a command, which holds once the receipt is durable.
pub(crate) type Outcome = Result<(Vec<NodeView>, Receipt), Error>;
/// A node before and after.
type Planned = (Arc<Node>, Node);
type Shared = extract::State<Arc<Commands>>;
type Acting = Extension<Operator>;
type Reply = Result<Json<Changed<Vec<NodeView>>>, Error>;

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        Self::unavailable(refused.to_string())
    }
}

pub(crate) struct Commands {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub peers: Arc<Peers>,
}

impl Commands {
    pub(crate) fn accept(&self, user: &str, request: &Accept) -> Outcome {
        self.record(user, |view| {
            check_versions(view, &request.if_version)?;
            let (nodes, catalog) = (select(view, &request.nodes)?, catalog(view));
            if request.name.is_some() || request.ip.is_some() {
                command::check_single(nodes.len())?;
            }
            let claims = LazyCell::new(|| claims(&catalog, view));
            let each = |before: Arc<Node>| {
                let from = Naming::of(&before);
                let to = Naming {
                    name: request.name.clone().unwrap_or(from.name.clone()),
                    role: request.role.clone().or(from.role.clone()),
                    ip: request.ip.or(from.ip),
                };
                if before.is_accepted() {
                    return match from == to {
                        true => Ok((before, None)),
                        false => Err(Error::conflict(format!(
                            "{} is accepted already; change it at the region, with `rackctl node set`",
                            before.name
                        ))),
                    };
                }
                let mut node = Node::clone(&before);
                to.give(&mut node);
                node.accept();
                check_accepted(view, &before, &node)?;
                if let Some(lack) = unclaimed(&claims, &catalog, &view.rack, &node) {
                    let reason = DeployError::NotAtRack(lack);
                    let name = &before.name;
                    return Err(Error::conflict(format!("cannot accept {name}: {reason}")));
                }
                let rejected = before.state == State::Rejected;
                Ok((before, Some(RackDecision::Accept { from, to, rejected })))
            };
            nodes.into_iter().map(each).collect()
        })
    }

    pub(crate) fn abort(&self, user: &str, request: &Selection) -> Outcome {
        self.record(user, |view| {
            let each = |node: Arc<Node>| {
                Node::clone(&node).abort().map_err(Error::conflict)?;
                if let Some(other) = node.rack.as_ref().filter(|it| **it != view.rack)
                    && node.job().is_some()
                {
                    return Err(elsewhere(&node, other));
                }
                let decision = node.job().map(|job| RackDecision::Abort { job });
                Ok((node, decision))
            };
            check_versions(view, &request.if_version)?;
            let nodes = select(view, &request.nodes)?;
            nodes.into_iter().map(each).collect()
        })
    }

    /// Templates may be slow, so they are tried with no lock held.
    pub(crate) fn deploy(&self, user: &str, request: &Deploy) -> Outcome {
        for _ in 0..TRIES {
            let (catalog, planned) = self.plan(request)?;
            if request.dry_run {
                let view = |(_, node): &(_, Node)| NodeView::new(node, &catalog.site);
                let views = planned.iter().map(view).collect();
                return Ok((views, self.record(user, |_| Ok(Vec::new()))?.1));
            }
            let mut outdated = false;
            let outcome = self.record(user, |view| {
                outdated = (planned.iter()).any(|(was, _)| view.nodes.get(was.id) != Some(was));
                let current = planned.into_iter().filter(|_| !outdated);
                Ok(current.map(|(was, node)| order(was, node)).collect())
            });
            if !outdated {
                return outcome;
            }
        }
        Err(Error::conflict(
            "the nodes kept changing, and nothing was deployed; run the command again",
        ))
    }

    fn plan(&self, request: &Deploy) -> Result<(Catalog, Vec<Planned>), Error> {
        let view = self.ledger.view();
        check_versions(&view, &request.if_version)?;
        let (nodes, catalog) = (select(&view, &request.nodes)?, catalog(&view));
        let (rack, secrets) = (view.rack.clone(), view.secrets.clone());

        let is_free = |node: &Node| {
            !node.in_service() || (request.redeploy.is_some() && node.state == State::Deployed)
        };
        for node in nodes.iter().filter(|node| is_free(node)) {
            if let Writer::Peer(other, _) = self.peers.writer(&view, node) {
                return Err(elsewhere(node, &other));
            }
        }
        drop(view);
        let claims = LazyCell::new(|| claims(&catalog, &self.ledger.view()));
        let inputs = DeployInputs::new(&catalog, self.ledger.clock.now(), |sha256| {
            self.cache.blobs.map(sha256)
        });
        let each = |before: Arc<Node>| {
            let mut node = Node::clone(&before);
            if is_free(&node) {
                node.rack = Some(rack.clone());
            }
            let at_hand = |node: &Node, _: &Profile| {
                let refuse = |reason| command::deploy::refusal(node, reason);
                if let Some(lack) = unclaimed(&claims, &catalog, &rack, node) {
                    return Err(refuse(DeployError::NotAtRack(lack)));
                }
                if let Some(deployment) = &node.deployment {
                    let lacking = |image| self.cache.lacking(deployment.blobs_for(image));
                    if let Some(image) = (deployment.images.iter()).find(|it| lacking(it).is_some())
                    {
                        let (profile, image) =
                            (deployment.profile_name.clone(), image.name.clone());
                        return Err(refuse(DeployError::NotCached { profile, image }));
                    }
                }
                Ok(secrets.clone())
            };
            inputs.deploy(&mut node, request, at_hand)?;
            Ok((before, node))
        };
        let planned = nodes.into_iter().map(each).collect::<Result<_, Error>>()?;
        drop((inputs, claims));
        Ok((catalog, planned))
    }

    fn record(
        &self,
        user: &str,
        decide: impl FnOnce(&View) -> Result<Vec<(Arc<Node>, Option<RackDecision>)>, Error>,
    ) -> Outcome {
        let mut views = Vec::new();
        let receipt = self.ledger.record_all(|view| {
            let mut facts = Vec::new();
            for (node, decision) in decide(view)? {
                let fact = decision.map(|decision| {
                    let user = user.to_owned();
                    self.ledger
                        .fact(&node, FactKind::Decided { user, decision })
                });
                let after = (fact.as_ref()).and_then(|fact| fact.apply(Some(&node), &view.rack));
                views.push(NodeView::new(after.as_ref().unwrap_or(&node), &view.site));
                facts.extend(fact);
            }
            Ok::<_, Error>(facts)
        })?;
        Ok((views, receipt))
    }
}

fn order(before: Arc<Node>, node: Node) -> (Arc<Node>, Option<RackDecision>) {
    let started = node.job() != before.job();
    let order = node.deployment.filter(|_| started).map(|deployment| Order {
        deployment: Deployment {
            unvouched: true,
            ..*deployment
        },
        grant: node.grant.map(|grant| *grant),
        name: node.name,
        spec: node.spec,
        conflicts: node.conflicts,
        owner: node.allocation.map(|it| it.owner),
    });
    (before, order.map(Box::new).map(RackDecision::Deploy))
}

fn catalog(view: &View) -> Catalog {
    Catalog {
        site: view.site.clone(),
        images: view.images.clone(),
        ..Catalog::default()
    }
}

fn claims(catalog: &Catalog, view: &View) -> Claims {
    Claims::of(catalog, &view.rack, view.nodes.iter().map(Arc::as_ref))
}

/// `claims` reads every node, so it is asked only about a node that needs something.
fn unclaimed(
    claims: &LazyCell<Claims, impl FnOnce() -> Claims>,
    catalog: &Catalog,
    rack: &Name,
    node: &Node,
) -> Option<Claim> {
    Claims::default().lack(catalog, rack, node)?;
    claims.lack(catalog, rack, node)
}

fn elsewhere(node: &Node, rack: &Name) -> Error {
    let name = &node.name;
    Error::conflict(format!(
        "rack {rack} has a job for {name}; abort it there, or at the region"
    ))
}

fn check_accepted(view: &View, before: &Node, node: &Node) -> Result<(), Error> {
    let mut problems = check::node(&view.site, &node.name, &node.spec);
    let namesake = view.nodes.by_name(node.name.as_str()).map(Arc::as_ref);
    let holder = node.spec.ip.and_then(|ip| view.nodes.by_ip(ip));
    problems.extend(command::clashes(node, namesake, holder.map(Arc::as_ref)));
    if !problems.is_empty() {
        return Err(problems.into());
    }
    let Some(ip) = node.spec.ip.filter(|_| node.spec.ip != before.spec.ip) else {
        return Ok(());
    };
    let own = view.endpoints.get(&view.rack);
    if own.is_some_and(|own| own.addresses.contains(&ip)) {
        let message = format!("{ip} is the address of this rack; choose another");
        return Err(Error::conflict(message));
    }
    let reason = match view.subnet_of(ip).map(|(_, it)| it.peer_of(&view.rack)) {
        Some(None) => return Ok(()),
        Some(Some(peer)) => {
            format!("rack {peer} shares the subnet of {ip}, and could give it to another machine")
        }
        None => format!("{ip} is on another rack's subnet"),
    };
    Err(Error::conflict(format!(
        "{reason}; leave out --ip, or give this command to the region"
    )))
}

pub(super) fn find(view: &View, text: &str) -> Result<Arc<Node>, Error> {
    view.nodes.find(text).cloned().ok_or_else(|| {
        let shown = printable(text, 80);
        Error::not_found(format!("no node of this rack has the name or MAC {shown}"))
    })
}

pub(super) fn check_versions(view: &View, seen: &Versions) -> Result<(), Error> {
    command::versions::check_nodes(seen, |name| Ok(find(view, name).ok().as_deref().cloned()))
}

/// The named nodes, each once. This rack must serve them all.
fn select(view: &View, names: &[String]) -> Result<Vec<Arc<Node>>, Error> {
    let (mut nodes, mut seen) = (Vec::new(), HashSet::new());
    for name in names {
        let node = find(view, name)?;
        if node.rack.is_none() || !view.site.serves(&view.rack, &node) {
            return Err(Error::conflict(format!(
                "{} is not a node of this rack; boot it here once, or give this command to the region",
                node.name
            )));
        }
        nodes.extend(seen.insert(node.id).then_some(node));
    }
    Ok(nodes)
}

async fn run(command: impl FnOnce() -> Outcome + Send + 'static) -> Reply {
    let work = tokio::task::spawn_blocking(command);
    let (result, receipt) = work.await.map_err(Error::internal)??;
    receipt.durable().await?;
    Ok(Json(Changed::here(result)))
}

pub(crate) async fn accept(
    commands: Shared,
    Extension(user): Acting,
    Input(request): Input<Accept>,
) -> Reply {
    run(move || commands.accept(&user.0, &request)).await
}

pub(crate) async fn deploy(
    commands: Shared,
    Extension(user): Acting,
    Input(request): Input<Deploy>,
) -> Reply {
    run(move || commands.deploy(&user.0, &request)).await
}

pub(crate) async fn abort(
    commands: Shared,
    Extension(user): Acting,
    Input(request): Input<Selection>,
) -> Reply {
    run(move || commands.abort(&user.0, &request)).await
}
