//! An abort beside a change that never ends by itself, on both engines and across processes.

use crate::{
    Brings, Database, Region, Settings,
    store::{Rank, Tx},
    test_node,
};
use rackd_model::{Node, State};
use rackd_protocol::api::{Code, Error};
use rackd_testing::postgres::Postgres;
use std::{path::Path, sync::Arc, time::Duration};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    task::JoinHandle,
    time::timeout,
};

/// Only a failing test waits it out.
const HANG: Duration = Duration::from_secs(120);

/// A change that stores a node, and then computes until it is let go.
struct Bulk {
    begun: mpsc::UnboundedReceiver<()>,
    gate: Arc<Semaphore>,
}

type Work = Arc<dyn Fn(&mut Tx<'_>) -> Result<(), Error> + Send + Sync>;

impl Bulk {
    fn storing(node: Node) -> (Self, Work) {
        let ((begin, begun), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
        let (waiting, runtime) = (gate.clone(), Handle::current());
        let work = move |tx: &mut Tx<'_>| -> Result<(), Error> {
            tx.put_nodes(std::slice::from_ref(&node))?;
            assert!(tx.node(node.id)?.is_some());
            begin.send(()).ok();
            runtime
                .block_on(waiting.acquire())
                .into_iter()
                .for_each(|it| it.forget());
            Ok(())
        };
        (Self { begun, gate }, Arc::new(work))
    }

    async fn start(
        region: &Arc<Region>,
        rank: Rank,
        node: Node,
    ) -> (Self, JoinHandle<Result<(), Error>>) {
        let ((mut bulk, work), region) = (Self::storing(node), region.clone());
        let client = tokio::spawn(async move {
            let change =
                region.change_as(String::new(), (rank, Brings::Nothing), move |tx| work(tx));
            change.await.map(drop)
        });
        bulk.begun.recv().await.unwrap();
        (bulk, client)
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        self.gate.close();
    }
}

async fn abort(region: &Arc<Region>, node: &Node) {
    let (id, terms) = (node.id, (Rank::StopsFew, Brings::Nothing));
    let stop = region.change_as(String::new(), terms, move |tx| Ok(tx.note_stop([id])?));
    timeout(HANG, stop).await.expect("the abort waits").unwrap();
}

async fn state_of(region: &Arc<Region>, node: &Node) -> Option<State> {
    let id = node.id;
    let stored = region.read(move |tx| Ok(tx.node(id)?)).await.unwrap();
    stored.map(|it| it.state)
}

/// The bulk work runs in `one`, and the aborts come to `other`.
async fn story(one: &Arc<Region>, other: &Arc<Region>, first: u16) {
    let [a, b, c, d] =
        [0, 1, 2, 3].map(|it| test_node(&format!("n{}", first + it), first + it, |_| {}));

    // Its client is killed. It starts again all the same, and is stored whole.
    let (mut bulk, client) = Bulk::start(one, Rank::Ordinary, a.clone()).await;
    client.abort();
    abort(other, &b).await;
    assert_eq!(state_of(other, &a).await, None);
    bulk.gate.add_permits(1);
    bulk.begun.recv().await.unwrap();
    bulk.gate.close();
    // It ends when its work is dropped.
    while bulk.begun.recv().await.is_some() {}
    assert_eq!(state_of(other, &a).await, Some(State::Declared));

    // It would deploy the very node that was aborted meanwhile.
    let deploying = Node {
        state: State::Deploying,
        ..a.clone()
    };
    let (bulk, client) = Bulk::start(one, Rank::Ordinary, deploying).await;
    abort(other, &a).await;
    drop(bulk);
    assert_eq!(client.await.unwrap().unwrap_err().code, Code::Conflict);
    assert_eq!(state_of(other, &a).await, Some(State::Declared));

    // An abort of many nodes is bulk work too.
    let (bulk, client) = Bulk::start(one, Rank::StopsMany, c.clone()).await;
    abort(other, &d).await;
    drop(bulk);
    client.await.unwrap().unwrap();
    assert!(state_of(other, &c).await.is_some());
}

fn open(folder: &Path, database: Option<Database>) -> Arc<Region> {
    let listen = ([127, 0, 0, 1], 7443).into();
    let settings = Settings {
        listen,
        database,
        names: Vec::new(),
        certificate: None,
    };
    tokio::task::block_in_place(|| Region::open(folder, &settings, false)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_waits_for_no_bulk_work_in_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let region = open(folder.path(), None);
    story(&region, &region, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_waits_for_no_bulk_work_of_any_process_on_postgres() {
    let (mut server, folder) = (Postgres::new(None), tempfile::tempdir().unwrap());
    server.start();
    let database = Database::parse(&server.url("postgres"), Path::new("/")).unwrap();
    let [one, other] = [(); 2].map(|()| open(folder.path(), Some(database.clone())));
    let _relays = (one.relay().await, other.relay().await);
    story(&one, &one, 0).await;
    story(&one, &other, 10).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_has_given_way_for_long_enough_keeps_its_turn() {
    let (folder, node) = (tempfile::tempdir().unwrap(), test_node("a", 1, |_| {}));
    let region = open(folder.path(), None);
    let ((mut bulk, work), writer) = (Bulk::storing(node.clone()), region.clone());
    let client = tokio::task::spawn_blocking(move || {
        let impatient = (Rank::Ordinary, Duration::ZERO);
        writer.store.transact_as("", impatient, move |tx| work(tx))
    });
    for _ in 0..2 {
        bulk.begun.recv().await.unwrap();
        region.store.make_way(Rank::StopsFew);
        bulk.gate.add_permits(1);
    }
    assert_eq!(bulk.begun.recv().await, None, "it began a third time");
    client.await.unwrap().unwrap();
    assert!(state_of(&region, &node).await.is_some());
}
