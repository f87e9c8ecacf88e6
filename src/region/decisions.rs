//! Takes in what operators decided at a rack. The node's own side of a conflict
//! is in `model::decision`; here is what only the region can see: other nodes,
//! other racks, and what the rack has a claim to.

use super::{
    commands::{problems, told},
    membership, pairs,
    planes::Planes,
    store::{Error, Tx, tables},
};
use rackd_command::claims::{Claims, vouches};
use rackd_model::{Barred, Fact, FactKind, Name, Naming, Node, Nodes, Order, RackDecision, Site};
use rackd_protocol::{
    api::{self, Code},
    link::rack::Catalog,
};
use std::slice;

/// For one batch of one rack's facts.
pub(crate) struct Reconciler<'a> {
    rack: &'a Name,
    /// Read when first needed, like `claims`, which reads the whole replica.
    catalog: Option<Catalog>,
    claims: Option<Claims>,
    /// Nodes whose changes the clusters have yet to follow.
    pub unfollowed: Vec<Node>,
}

impl<'a> Reconciler<'a> {
    pub(crate) fn new(rack: &'a Name) -> Self {
        Self {
            rack,
            catalog: None,
            claims: None,
            unfollowed: Vec::new(),
        }
    }

    pub(crate) fn site(&mut self, tx: &Tx<'_>) -> Result<&Site, Error> {
        let catalog = self.catalog.take().map_or_else(|| tx.catalog(), Ok)?;
        Ok(&self.catalog.insert(catalog).site)
    }

    /// Applies a decision about a node that the rack serves.
    pub(crate) fn decide(
        &mut self,
        tx: &mut Tx<'_>,
        before: &Node,
        mut fact: Fact,
    ) -> Result<(), api::Error> {
        let (deed, mut start) = (fact.deed(self.rack), before.clone());
        let FactKind::Decided { decision, .. } = &mut fact.what else {
            return Ok(());
        };
        let catalog = match self.catalog.take() {
            Some(catalog) => catalog,
            None => tx.catalog()?,
        };
        // A decision that is barred is not applied even in part.
        let (verb, objections, bar) = match decision {
            RackDecision::Accept { from, to, .. } => {
                let objections = self.trim(tx, &catalog, before, from, to)?;
                let tried = fact.apply(Some(before), self.rack);
                let bar = match tried.filter(|it| it.is_accepted() && !before.is_accepted()) {
                    Some(tried) => self.unclaimed(tx, &catalog, &tried)?,
                    None => None,
                };
                ("accepted", objections, bar)
            }
            RackDecision::Deploy(order) => {
                order.deployment.unvouched = !vouches(&catalog, &order.deployment);
                let bar = self.vet(tx, &catalog, before, order)?;
                ("deploying", Vec::new(), bar)
            }
            RackDecision::Abort { .. } => ("aborted", Vec::new(), None),
        };
        let site = &self.catalog.insert(catalog).site;
        for objection in objections.iter().chain(&bar) {
            start.conflict(format!("{deed}, but {objection}"));
        }
        if bar.is_some() && verb == "deploying" {
            start.stop_for_conflict();
        }
        let mut node = match bar {
            Some(_) => start,
            None => fact.apply(Some(&start), self.rack).unwrap_or(start),
        };
        // A plane that gets no address shows as a warning, and stops a deployment.
        if node.spec.role != before.spec.role {
            Planes::default().settle(tx, site, &mut node)?;
        }
        if node == *before {
            return Ok(());
        }
        if (&node.name, &node.spec) != (&before.name, &before.spec) {
            tx.intent_changed();
        }
        tx.put_nodes(slice::from_ref(&node))?;
        let obeyed = match verb {
            "accepted" => node.is_accepted() != before.is_accepted(),
            "deploying" => node.job().is_some() && node.job() != before.job(),
            _ => node.job() != before.job(),
        };
        if obeyed {
            tx.node_event(&format!("node.{verb}"), &node, told(verb, before, &node))?;
        }
        tell_conflicts(tx, before, &node)?;
        self.unfollowed.extend((verb == "accepted").then_some(node));
        Ok(())
    }

    /// It reads all members, so it is done once for a run of facts. A cluster's objection
    /// must not hold up the facts behind them.
    pub(crate) fn follow_clusters(&mut self, tx: &mut Tx<'_>) -> Result<(), api::Error> {
        let nodes = std::mem::take(&mut self.unfollowed);
        if nodes.is_empty() {
            return Ok(());
        }
        let site = self.site(tx)?;
        match membership::follow(tx, site, &nodes, &mut []) {
            Err(error) if error.code == Code::Invalid => {
                for node in nodes.iter().filter(|it| membership::concerns(site, it)) {
                    let message = format!("{} cannot join a cluster: {error}", node.name);
                    tx.node_event("node.conflict", node, message)?;
                }
                Ok(())
            }
            assigned => assigned,
        }
    }

    /// Takes out of `to` each value that cannot be given, and says why.
    fn trim(
        &self,
        tx: &Tx<'_>,
        catalog: &Catalog,
        node: &Node,
        from: &Naming,
        to: &mut Naming,
    ) -> Result<Vec<String>, Error> {
        let copies: [fn(&mut Naming, &Naming); 3] = [
            |to, from| to.name = from.name.clone(),
            |to, from| to.ip = from.ip,
            |to, from| to.role = from.role.clone(),
        ];
        let barred = match to.ip {
            Some(_) => super::vacated::barred(tx)?,
            None => Barred::default(),
        };
        let (mut objections, mut kept) = (Vec::new(), Naming::of(node));
        for copy in copies.into_iter().filter(|_| !node.is_accepted()) {
            let (mut naming, mut tried) = (kept.clone(), node.clone());
            let mut asked = from.clone();
            copy(&mut asked, to);
            copy(&mut naming, to);
            if asked == *from || naming == kept {
                continue;
            }
            naming.give(&mut tried);
            tried.accept();
            let found = problems(tx, (&catalog.site, &barred), &tried, &Nodes::default())?;
            let subnet = naming.ip.and_then(|ip| catalog.site.subnet_of(ip));
            let objection = match (found.into_iter().next(), subnet) {
                (Some(problem), _) => Some(problem.message),
                (None, Some((name, subnet))) if !subnet.racks.contains(self.rack) => {
                    Some(format!("subnet {name} is another rack's"))
                }
                _ => None,
            };
            match objection {
                Some(objection) => {
                    objections.push(objection);
                    copy(to, from);
                }
                None => kept = naming,
            }
        }
        Ok(objections)
    }

    /// Why the region will not so much as keep an order.
    fn vet(
        &mut self,
        tx: &Tx<'_>,
        catalog: &Catalog,
        node: &Node,
        order: &Order,
    ) -> Result<Option<String>, Error> {
        if (order.grant.as_ref()).is_some_and(|grant| grant.rack != *self.rack) {
            return Ok(Some("its grant is for another rack".to_owned()));
        }
        let mut tried = node.clone();
        tried.deployment = Some(Box::new(order.deployment.clone()));
        let objection = self.unclaimed(tx, catalog, &tried)?;
        Ok(objection.map(|objection| format!("{objection}; that is stopped")))
    }

    fn unclaimed(
        &mut self,
        tx: &Tx<'_>,
        catalog: &Catalog,
        node: &Node,
    ) -> Result<Option<String>, Error> {
        let rack = self.rack;
        if Claims::default().lack(catalog, rack, node).is_none() {
            return Ok(None);
        }
        let claims = match self.claims.take() {
            Some(claims) => claims,
            None => Claims::of(catalog, rack, pairs::replica_since(tx, rack, 0)?.0.iter()),
        };
        let lack = self.claims.insert(claims).lack(catalog, rack, node);
        Ok(lack.map(|lack| format!("that needs {lack}, which the region has not given that rack")))
    }
}

/// A decision or a write that concerns no node of this rack changes nothing, with
/// one exception: the rack that a node has left may stop, once, a grant that has
/// not begun, since it may have installed the machine before it heard.
pub(crate) fn misdirected(
    tx: &mut Tx<'_>,
    rack: &Name,
    node: Option<Node>,
    fact: &Fact,
) -> Result<(), Error> {
    let (kind, writes) = match &fact.what {
        FactKind::Decided { decision, .. } => match decision {
            RackDecision::Accept { .. } => ("accept", false),
            RackDecision::Deploy(_) => ("deploy", true),
            RackDecision::Abort { .. } => ("abort", false),
        },
        FactKind::Attempted { .. } => ("write", true),
        _ => return Ok(()),
    };
    let deed = fact.deed(rack);
    let Some(before) = node else {
        let machine = fact.mac.map_or(fact.node.to_string(), |it| it.to_string());
        let message = format!("{machine}: {deed}, but the region has no such node");
        return tx.event("node.conflict", Some(rack), message);
    };
    let home = before.rack.as_ref();
    let home = home.map_or("no rack".to_owned(), |home| format!("rack {home}"));
    let conflict = format!("{deed}, but it belongs to {home}");
    let key = format!("{rack}/{}/{kind}", before.id);
    let heard = tx.get(tables::APPLIED, &key)?;
    let Some(left) = (tx.departure(rack, before.id)?).filter(|left| Some(*left) != heard) else {
        let message = format!("{}: {conflict}", before.name);
        return tx.node_event("node.conflict", &before, message);
    };
    tx.put(tables::APPLIED, &key, &left)?;
    let mut node = before.clone();
    if writes && (node.grant.as_ref()).is_some_and(|grant| grant.attempts.is_empty()) {
        node.stop_for_conflict();
    }
    node.conflict(conflict);
    tx.put_nodes(slice::from_ref(&node))?;
    tell_conflicts(tx, &before, &node)
}

/// An event for each conflict that is new on the node.
pub(crate) fn tell_conflicts(tx: &mut Tx<'_>, before: &Node, node: &Node) -> Result<(), Error> {
    for conflict in &node.conflicts {
        if !before.conflicts.contains(conflict) {
            let message = format!("{}: {conflict}", node.name);
            tracing::warn!("{message}");
            tx.node_event("node.conflict", node, message)?;
        }
    }
    Ok(())
}
