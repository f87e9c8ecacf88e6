//! The region for the simulation: its store, its rules and the link's routes, with
//! no listener.

use super::{
    Region, Settings, commands, declare, facts, grants, images,
    listen::Peer,
    replica, routes,
    store::{Tx, tables},
};
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    http::Request,
};
use futures_util::future::BoxFuture;
use rackd_model::{Blob, Declaration, Digest, Id, Image, Mac, Name, Node, Secret, Site, Time};
use rackd_protocol::{
    api::{Accept, Apply, Declare, Deploy, Error, EventFilter, Paging, Release, SetNodes},
    link::rack::{Facts, Poll, Position, Update},
};
use rackd_storage::archive;
use std::{collections::BTreeSet, fs::File, path::Path, sync::Arc};
use tower_service::Service;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a schedule has one at a time")]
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

/// Dropping the last clone, and every call in progress, is a crash.
#[derive(Clone)]
pub struct SimulatedRegion {
    region: Arc<Region>,
    link: Router,
}

impl SimulatedRegion {
    pub fn open(folder: &Path) -> Self {
        let settings = Settings {
            listen: ([127, 0, 0, 1], 7443).into(),
            database: None,
            names: Vec::new(),
            certificate: None,
        };
        let region = Region::open(folder, &settings, false).unwrap();
        let link = routes::link(region.clone());
        Self { region, link }
    }

    /// A call on `rack`'s link, as the region's route answers it. A poll may be held.
    pub fn serve(
        &self,
        rack: &Name,
        path: &str,
        body: Vec<u8>,
    ) -> BoxFuture<'static, Result<Bytes, Error>> {
        let peer = Peer::own(rack.clone());
        let request = Request::post(path).extension(peer).body(Body::from(body));
        let response = self.link.clone().call(request.unwrap());
        Box::pin(async {
            let (head, body) = response.await.unwrap().into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            match head.status.is_success() {
                true => Ok(body),
                false => Err(Error::from_body(head.status, &body)),
            }
        })
    }

    /// Without its files, which [`Self::restore`] finds in the folder.
    pub fn back_up(&self, to: &Path) {
        let mut backup = archive::Writer::new(File::create(to).unwrap()).unwrap();
        self.read(|tx| tx.dump(&mut backup));
        backup.finish().unwrap();
    }

    /// On a thread of its own, since it starts a runtime.
    pub fn restore(folder: &Path, backup: &Path) {
        let restore = || super::restore(folder, None, backup, None).unwrap();
        std::thread::scope(|scope| scope.spawn(restore).join().unwrap());
    }

    fn run<T>(&self, work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let store = &self.region.store;
        let (result, effects) = store.transact("simulation", Time::now(), work)?;
        self.region.spread(&effects);
        Ok(result)
    }

    fn read<T>(&self, work: impl FnOnce(&Tx<'_>) -> Result<T, crate::store::Error>) -> T {
        self.region.store.read(Time::now(), work).unwrap()
    }

    /// Stores a node as it is, past every rule.
    pub fn overwrite(&self, node: Node) -> Result<(), Error> {
        self.run(|tx| Ok(tx.put_nodes(&[node])?))
    }

    pub fn put(&self, file: &[u8]) -> Blob {
        self.region.blobs.put(file).unwrap()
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
            take_over: false,
            if_revision: None,
        };
        let furnish = |tx: &mut Tx<'_>| {
            for image in images {
                images::put_image(tx, &self.region.blobs, image)?;
            }
            let subnets = request.declaration.site.subnets.values();
            for name in subnets.flat_map(|it| &it.racks) {
                let joined = serde_json::json!({ "name": name, "joined": tx.now });
                let record = serde_json::from_value(joined).unwrap();
                tx.put(tables::RACKS, name.as_str(), &record)?;
            }
            crate::apply::apply(tx, &self.region.blobs, &request)
        };
        self.run(furnish).unwrap();
    }

    /// Returns the revision that a rack must have to be serving the change.
    pub fn command(&self, command: &AtRegion, away: BTreeSet<Name>) -> Result<u64, Error> {
        self.run(|tx| {
            tx.away = away;
            type Step = fn(&mut Node) -> Result<(), rackd_model::Refusal>;
            let step = |tx: &mut Tx<'_>, nodes, verb, step: Step| {
                commands::each(tx, nodes, verb, false, |_, _, node| {
                    step(node).map_err(Error::conflict)
                })
            };
            match command {
                AtRegion::Apply(it) => {
                    crate::apply::apply(tx, &self.region.blobs, it).map(|_| Vec::new())
                }
                AtRegion::Declare(it) => declare::declare(tx, it.clone()).map(|it| it.nodes),
                AtRegion::Accept(it) => commands::accept(tx, it.clone()),
                AtRegion::Set(it) => commands::set(tx, it),
                AtRegion::Deploy(it) => commands::deploy(tx, &self.region.blobs, it),
                AtRegion::Release(it) => grants::release(tx, it),
                AtRegion::Reject(nodes) => step(tx, nodes, "rejected", Node::reject),
                AtRegion::Abort(nodes) => step(tx, nodes, "aborted", Node::abort),
                AtRegion::Adopt(nodes) => step(tx, nodes, "adopted", Node::adopt),
                AtRegion::Delete(nodes) => commands::delete(tx, nodes),
            }?;
            Ok(tx.position().revision)
        })
    }

    pub fn receive(&self, rack: &Name, batch: Facts) -> Result<u64, Error> {
        self.run(|tx| facts::receive(tx, rack, batch))
    }

    /// All that a rack would be sent.
    pub fn replica(&self, rack: &Name) -> Update {
        let poll = Poll::first(Id([0; 16]));
        let update = self.run(|tx| replica::update(tx, rack, poll, 0));
        update.unwrap().unwrap()
    }

    pub fn node(&self, mac: Mac) -> Option<Node> {
        self.read(|tx| tx.node_by_mac(mac))
    }

    pub fn may_fetch(&self, rack: &Name, sha256: Digest) -> bool {
        self.run(|tx| replica::may_fetch(tx, rack, sha256)).unwrap()
    }

    pub fn has_passed(&self, position: Position) -> bool {
        self.read(|tx| tx.has_passed(position))
    }

    /// Among the first page of them.
    pub fn count_events(&self, kind: &str) -> usize {
        let page = self.run(|tx| Ok(tx.events(&Paging::default(), &EventFilter::default())?));
        let events = page.unwrap().items.into_iter();
        events.filter(|event| event.kind == kind).count()
    }
}
