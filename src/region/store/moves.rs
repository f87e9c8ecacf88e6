//! Sees to it that each change of a node's state is in exactly one event.
//!
//! No command has to remember it. Writing a node notes the move, and the next
//! event about that node carries it. A move that has none gets its own.

use super::{Error, Tx};
use rackd_model::{Id, Node, STATE_EVENT, State};
use rackd_protocol::api::Event;
use std::collections::BTreeMap;

/// The moves that no event carries yet, each as the event that it would be alone.
pub(crate) type Moves = BTreeMap<Id, Event>;

impl Tx<'_> {
    pub(super) fn note_move(
        &mut self,
        node: &Node,
        from: Option<State>,
        to: Option<State>,
    ) -> Result<(), Error> {
        let name = &node.name;
        let message = match (from, to) {
            _ if from == to => return Ok(()),
            (Some(from), Some(to)) => format!("{name} went from {from} to {to}"),
            (None, Some(to)) => format!("{name} was added, and is {to}"),
            (_, None) => format!("{name} was removed"),
        };
        let draft = self.draft(STATE_EVENT, Some(node), node.rack.as_ref(), message);
        match self.moves.insert(node.id, Event { from, to, ..draft }) {
            Some(earlier) => self.append(Some(node.id), earlier),
            None => Ok(()),
        }
    }

    /// Runs before every commit. Call it too between the steps of a transaction
    /// that have nothing to do with each other.
    pub(crate) fn tell_moves(&mut self) -> Result<(), Error> {
        let mut moves = Vec::from_iter(std::mem::take(&mut self.moves));
        // A removal goes first, since its name or its MAC may be passing to another.
        moves.sort_by_key(|(_, event)| (event.to.is_some(), event.node.clone()));
        (moves.into_iter()).try_for_each(|(node, event)| self.append(Some(node), event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;
    use proptest::{prelude::*, sample::select};
    use rackd_model::{Mac, NodeSpec, Origin, Site, Time};
    use rackd_protocol::api::EventFilter;

    /// One of three nodes goes to a state or is removed, with an event or without.
    fn steps() -> impl Strategy<Value = Vec<(u8, Option<State>, bool)>> {
        let state = prop::option::weighted(0.8, select(&State::ALL[..3]));
        prop::collection::vec((0..3_u8, state, any::<bool>()), 0..20)
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(32))]

        #[test]
        fn each_nodes_events_tell_each_of_its_moves_once_and_in_order(steps in steps()) {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::open(folder.path()).unwrap();
            let (mut states, mut made) = ([None; 3], Vec::new());
            let work = |tx: &mut Tx<'_>| {
                for (number, to, told) in steps {
                    let (id, name) = (Id([number; 16]), format!("n{number}").parse().unwrap());
                    let spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, number]));
                    let node = Node::declared(id, name, spec, Origin::File, &Site::default());
                    match to {
                        Some(state) => tx.put_nodes(&[Node { state, ..node.clone() }])?,
                        None => tx.remove_node(id)?,
                    }
                    if told {
                        tx.node_event("node.changed", &node, String::new())?;
                    }
                    let from = std::mem::replace(&mut states[usize::from(number)], to);
                    made.push((Some(node.name), from, to));
                }
                Ok::<_, Error>(())
            };
            store.transact("test", Time::now(), work).unwrap();
            let all = |tx: &Tx<'_>| tx.events_after(None, &EventFilter::default(), 0, 100);
            let events = store.read(Time::now(), all).unwrap().into_iter();
            let mut told = Vec::from_iter(events.map(|it| (it.node, it.from, it.to)));
            for moves in [&mut made, &mut told] {
                moves.retain(|(_, from, to)| from != to);
                moves.sort_by_key(|(node, ..)| node.clone());
            }
            prop_assert_eq!(told, made);
        }
    }
}
