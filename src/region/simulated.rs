//! The region for the simulation: its store and its rules, with no listener.

use super::{
    commands, declare, facts, grants, images, pairs, replica, resync,
    store::{Store, Tx, tables},
};
use rackd_model::{Blob, Declaration, Digest, Id, Image, Mac, Name, Node, Secret, Site, Time};
use rackd_protocol::{
    api::{Accept, Apply, Declare, Deploy, Error, EventFilter, Paging, Release, SetNodes},
    link::{
        peer::{PeerInfo, Peering},
        rack::{Facts, Poll, Position, Resync, Update},
    },
};
use rackd_storage::{Blobs, archive, private_folder};
use std::{collections::BTreeSet, fs::File, path::Path};

#[derive(Clone, Debug)]
pub enum AtRegion {
    Apply(Box<Apply>),
    Declare(Declare),
    Accept(Accept),
    Set(SetNodes),
    Deploy(Deploy),
    Release(Release),
    Reject(Vec<String>),
    Abort(Vec<String>),
    Adopt(Vec<String>),
    Delete(Vec<String>),
}

pub struct SimulatedRegion {
    store: Store,
    blobs: Blobs,
}

impl SimulatedRegion {
    pub fn open(folder: &Path) -> Self {
        private_folder(folder).unwrap();
        Self {
            store: Store::open(folder).unwrap(),
            blobs: Blobs::open(folder.join("blobs")).unwrap(),
        }
    }

    /// Without its files, which [`Self::restore`] finds in the folder.
    pub fn back_up(&self, to: &Path) {
        let mut backup = archive::Writer::new(File::create(to).unwrap()).unwrap();
        self.store
            .read(Time::now(), |tx| tx.dump(&mut backup))
            .unwrap();
        backup.finish().unwrap();
    }

    /// On a thread of its own, since it starts a runtime.
    pub fn restore(folder: &Path, backup: &Path) {
        let restore = || super::restore(folder, None, backup, None).unwrap();
        std::thread::scope(|scope| scope.spawn(restore).join().unwrap());
    }

    pub fn resync(&self, rack: &Name, told: Resync) -> Result<(), Error> {
        self.run(|tx| resync::receive(tx, rack, told))
    }

    fn run<T>(&self, work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>) -> Result<T, Error> {
        Ok(self.store.transact("simulation", Time::now(), work)?.0)
    }

    pub fn put(&self, file: &[u8]) -> Blob {
        self.blobs.put(file).unwrap()
    }

    pub fn put_secret(&self, name: &'static str) {
        let put = |tx: &mut Tx<'_>| images::put_secret(tx, Name::fixed(name), &Secret::new("x"));
        self.run(put).unwrap();
    }

    pub fn furnish(&self, site: Site, images: Vec<Image>, file: &[u8]) {
        self.put(file);
        let request = Apply {
            declaration: Declaration {
                site,
                ..Declaration::default()
            },
            prune: false,
            if_revision: None,
        };
        let furnish = |tx: &mut Tx<'_>| {
            for image in images {
                images::put_image(tx, &self.blobs, image)?;
            }
            for name in request
                .declaration
                .site
                .subnets
                .values()
                .flat_map(|it| &it.racks)
            {
                let joined = serde_json::json!({ "name": name, "joined": tx.now });
                tx.put(
                    tables::RACKS,
                    name.as_str(),
                    &serde_json::from_value(joined).unwrap(),
                )?;
            }
            declare::apply(tx, &self.blobs, &request)
        };
        self.run(furnish).unwrap();
    }

    /// Returns the revision that a rack must have to be serving the change.
    pub fn command(&self, command: &AtRegion, away: BTreeSet<Name>) -> Result<u64, Error> {
        self.run(|tx| {
            tx.away = away;
            let step =
                |tx: &mut Tx<'_>,
                 nodes,
                 verb,
                 step: fn(&mut Node) -> Result<(), rackd_model::Refusal>| {
                    commands::each(tx, nodes, verb, false, |_, _, node| {
                        step(node).map_err(Error::conflict)
                    })
                };
            match command {
                AtRegion::Apply(it) => declare::apply(tx, &self.blobs, it).map(|_| Vec::new()),
                AtRegion::Declare(it) => declare::declare(tx, it.clone()).map(|it| it.nodes),
                AtRegion::Accept(it) => commands::accept(tx, it.clone()),
                AtRegion::Set(it) => commands::set(tx, it),
                AtRegion::Deploy(it) => commands::deploy(tx, &self.blobs, it),
                AtRegion::Release(it) => grants::release(tx, it),
                AtRegion::Reject(nodes) => step(tx, nodes, "rejected", Node::reject),
                AtRegion::Abort(nodes) => step(tx, nodes, "aborted", Node::abort),
                AtRegion::Adopt(nodes) => step(tx, nodes, "adopted", Node::adopt),
                AtRegion::Delete(nodes) => commands::delete(tx, nodes),
            }?;
            Ok(tx.position().revision)
        })
    }

    pub fn poll(&self, rack: &Name, poll: Poll) -> Option<Update> {
        self.run(|tx| grants::void_if_forgotten(tx, rack, poll))
            .unwrap();
        self.run(|tx| replica::update(tx, rack, poll, 0)).unwrap()
    }

    pub fn acknowledge(&self, rack: &Name, have: Position) {
        if self.has_passed(have) {
            self.run(|tx| Ok(super::vacated::acknowledge(tx, rack, have.revision)?))
                .unwrap();
        }
    }

    pub fn meet(&self, rack: &Name, card: PeerInfo) -> Peering {
        self.run(|tx| pairs::meet(tx, rack, card)).unwrap()
    }

    pub fn receive(&self, rack: &Name, batch: Facts) -> Result<u64, Error> {
        self.run(|tx| facts::receive(tx, rack, batch))
    }

    pub fn replica(&self, rack: &Name) -> Vec<Node> {
        let poll = Poll {
            incarnation: Id([0; 16]),
            have: None,
            applied: 0,
            first: true,
            granted: false,
        };
        let update = self.run(|tx| replica::update(tx, rack, poll, 0));
        update.unwrap().unwrap().nodes
    }

    pub fn node(&self, mac: Mac) -> Option<Node> {
        self.store
            .read(Time::now(), |tx| tx.node_by_mac(mac))
            .unwrap()
    }

    pub fn may_fetch(&self, rack: &Name, sha256: Digest) -> bool {
        self.run(|tx| replica::may_fetch(tx, rack, sha256)).unwrap()
    }

    pub fn has_passed(&self, position: Position) -> bool {
        self.store
            .read(Time::now(), |tx| tx.has_passed(position))
            .unwrap()
    }

    /// Among the first page of them.
    pub fn count_events(&self, kind: &str) -> usize {
        let page = self.run(|tx| Ok(tx.events(&Paging::default(), &EventFilter::default())?));
        let events = page.unwrap().items.into_iter();
        events.filter(|event| event.kind == kind).count()
    }
}
