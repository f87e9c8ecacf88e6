//! Planted bugs, which show that each check can fail. None is in the product's
//! code: each spoils a disk or a message, or undoes what a rule has just done.

use super::world::World;
use bytes::Bytes;
use rackd_model::{Covers, Id, Mac, Node, Task};
use rackd_protocol::link::rack::{FACTS, Facts, News, POLL};
use rackd_region::AtRegion;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bug {
    /// A crash loses the last fact that was acknowledged.
    AnswerBeforeDisk,
    /// The region takes each batch for a new rack's.
    ApplyRepeats,
    /// A rack starts with no leases.
    ForgetLeases,
    AbortKeepsGrant,
    /// A grant outlives a lost disk or a restore.
    NeverVoid,
    /// A grant outlives the news of another job.
    IgnoreConflicts,
    /// An update leaves out the nodes that are gone.
    HideDepartures,
    /// The region's grants cover a disk whatever it holds.
    IgnoreContent,
    /// An import or a site file lifts the protection of the nodes that it lists.
    Redeclare,
}

impl World {
    /// Before a rack starts from `folder`.
    pub(crate) fn plant_on_disk(&self, folder: &Path) {
        let (file, sql) = match self.bug {
            Some(Bug::AnswerBeforeDisk) => (
                "rack.db",
                "DELETE FROM outbox WHERE sequence = (SELECT MAX(sequence) FROM outbox)",
            ),
            Some(Bug::ForgetLeases) => ("leases.db", "DELETE FROM lease"),
            _ => return,
        };
        if folder.exists() {
            let database = rusqlite::Connection::open(folder.join(file)).unwrap();
            database.execute(sql, []).unwrap();
        }
    }

    pub(crate) fn plant_in_request(&self, path: &str, body: Vec<u8>) -> Vec<u8> {
        if (self.bug, path) != (Some(Bug::ApplyRepeats), FACTS) {
            return body;
        }
        let mut batch: Facts = serde_json::from_slice(&body).unwrap();
        batch.incarnation = Id::random();
        serde_json::to_vec(&batch).unwrap()
    }

    pub(crate) fn plant_in_answer(&self, path: &str, body: Bytes) -> Bytes {
        if (self.bug, path) != (Some(Bug::HideDepartures), POLL) {
            return body;
        }
        let mut news: News = serde_json::from_slice(&body).unwrap();
        news.update.iter_mut().for_each(|it| it.removed.clear());
        serde_json::to_vec(&news).unwrap().into()
    }

    /// The nodes whose grants are to outlive a call to `path`, for [`Self::revive`].
    pub(crate) fn immortal_grants(&self, path: &str) -> Vec<Node> {
        let ((Some(Bug::NeverVoid), POLL) | (Some(Bug::IgnoreConflicts), FACTS)) = (self.bug, path)
        else {
            return Vec::new();
        };
        let nodes = (self.machines.iter()).filter_map(|it| self.region().node(it.mac));
        nodes.filter(|node| node.grant.is_some()).collect()
    }

    /// Puts back those that have failed. A grant for a disk that has been written
    /// since would hide the bug by not fitting, so it is widened too.
    pub(crate) fn revive(&self, nodes: Vec<Node>) {
        for before in nodes {
            let now = self.region().node(before.spec.mac);
            let stopped = |now: Node| {
                now.cause.is_some()
                    && (self.bug == Some(Bug::NeverVoid) || now.conflicts != before.conflicts)
            };
            if now.is_some_and(stopped) {
                self.overwrite(widened(before));
            }
        }
    }

    /// After a command at the region, which found the node with `mac` as `before`.
    pub(crate) fn plant_after_command(&self, command: &AtRegion, mac: Mac, before: Option<&Node>) {
        match (self.bug, command) {
            (Some(Bug::AbortKeepsGrant), AtRegion::Abort(_)) => {
                before.into_iter().for_each(|it| self.overwrite(it.clone()));
            }
            (Some(Bug::IgnoreContent), AtRegion::Deploy(_)) => {
                let nodes = self.region().node(mac).into_iter();
                nodes.for_each(|it| self.overwrite(widened(it)));
            }
            (Some(Bug::Redeclare), AtRegion::Declare(import)) => {
                (import.nodes.iter()).for_each(|line| self.unprotect(line.spec.mac));
            }
            (Some(Bug::Redeclare), AtRegion::Apply(file)) => {
                (file.declaration.nodes.values()).for_each(|spec| self.unprotect(spec.mac));
            }
            _ => {}
        }
    }

    fn unprotect(&self, mac: Mac) {
        if let Some(mut node) = self.region().node(mac).filter(Node::is_protected) {
            node.spec.protected = Some(false);
            self.overwrite(node);
        }
    }

    /// The database refuses a name or an address that another node has.
    fn overwrite(&self, node: Node) {
        drop(self.region().overwrite(node));
    }
}

fn widened(mut node: Node) -> Node {
    if let Some(grant) = (node.grant.as_mut()).filter(|it| !matches!(it.task, Task::Erase(_))) {
        grant.covers = Covers::Any;
    }
    node
}
