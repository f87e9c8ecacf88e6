//! Puts the rack's own facts back on top of what the region has sent.

use rackd_model::{Fact, Id, Label, Mac, Name, Node, View};
use std::collections::HashMap;

/// A node as the rack should see it.
pub(crate) struct Rebased {
    pub node: Option<Node>,
    /// The name that the region gave it. Without one, it is only an enlistment on its way.
    sent: Option<Label>,
    /// The rack's facts have given it a name or an address.
    claims: bool,
}

impl Rebased {
    pub(super) fn new(sent: Option<Node>) -> Self {
        Self {
            sent: sent.as_ref().map(|node| node.name.clone()),
            node: sent,
            claims: false,
        }
    }

    pub(super) fn step(&mut self, fact: &Fact, rack: &Name) {
        let keys = |node: &Node| (node.name.clone(), node.reserved_ip());
        let after = fact.apply(self.node.as_ref(), rack);
        self.claims |= after.as_ref().map(keys) != self.node.as_ref().map(keys);
        self.node = after;
    }
}

/// Adds the facts that are not on disk yet.
pub(super) fn replay<'a>(
    rebased: &mut HashMap<Id, Rebased>,
    facts: impl ExactSizeIterator<Item = &'a Fact>,
    rack: &Name,
) {
    if facts.len() == 0 {
        return;
    }
    let sent = rebased.values().filter(|it| it.sent.is_some());
    let owners: HashMap<Mac, Id> = sent
        .filter_map(|it| it.node.as_ref())
        .flat_map(|node| node.macs().map(|mac| (mac, node.id)))
        .collect();
    for fact in facts {
        let own = rebased.get_mut(&fact.node);
        let is_sent = own.as_ref().is_some_and(|it| it.sent.is_some());
        own.into_iter().for_each(|it| it.step(fact, rack));
        let owner = fact
            .mac
            .filter(|_| !is_sent)
            .and_then(|mac| owners.get(&mac));
        if let Some(owner) = owner.and_then(|id| rebased.get_mut(id)) {
            owner.step(fact, rack);
        }
    }
}

/// The region's word wins a MAC, a name or an address that the rack's facts have
/// given out too. The region will find the same when those facts arrive.
pub(super) fn place(view: &mut View, rebased: HashMap<Id, Rebased>) {
    rebased.keys().for_each(|id| drop(view.nodes.remove(*id)));
    let mut rebased: Vec<_> = (rebased.into_values())
        .filter_map(|it| Some((it.claims, it.sent, it.node?)))
        .collect();
    rebased.sort_unstable_by_key(|(claims, sent, node)| (sent.is_none(), *claims, node.id));
    for (claims, sent, mut node) in rebased {
        if sent.is_none() && node.macs().any(|mac| view.nodes.by_mac(mac).is_some()) {
            continue;
        }
        if claims {
            yield_to(view, &mut node, sent);
        }
        // Those that this update did not touch can only have a key by the rack's word.
        let mut rivals = Vec::from_iter(view.nodes.by_name(node.name.as_str()).map(|it| it.id));
        let holders = node.addresses().filter_map(|ip| view.nodes.by_ip(ip));
        rivals.extend(holders.map(|it| it.id));
        let rivals: Vec<_> = (rivals.into_iter())
            .filter_map(|id| view.nodes.remove(id))
            .collect();
        view.nodes.insert(node);
        for rival in rivals {
            let mut rival = Node::clone(&rival);
            yield_to(view, &mut rival, None);
            view.nodes.insert(rival);
        }
    }
}

/// Gives up a name or an address that a node of the view has, and any job
/// that was ordered with them and has not begun.
pub(super) fn yield_to(view: &View, node: &mut Node, former: Option<Label>) {
    let named = view.nodes.by_name(node.name.as_str()).is_some();
    if named {
        let fallbacks = [
            former,
            Some(Label::for_mac(node.spec.mac)),
            format!("node-{}", node.id).parse().ok(),
        ];
        let free = |name: &Label| view.nodes.by_name(name.as_str()).is_none();
        node.name = (fallbacks.into_iter().flatten().find(free)).unwrap_or(node.name.clone());
    }
    let taken = |ip: &mut _| view.nodes.by_ip(*ip).is_some();
    node.held_ip.take_if(taken);
    let unbegun = (node.grant.as_ref()).is_some_and(|grant| grant.attempts.is_empty());
    if (node.spec.ip.take_if(taken).is_some() || named) && unbegun {
        node.stop_for_conflict();
    }
}
