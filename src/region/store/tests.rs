//! The same stories on SQLite and on a real PostgreSQL.

use super::{engine::sqlite, *};
use rackd_model::Node;
use rackd_protocol::api::{EventFilter, NodeFilter, Paging};
use rackd_storage::archive;
use rackd_testing::postgres::Postgres;
use std::{net::Ipv4Addr, path::Path};

fn database(server: &Postgres, name: &str) -> Database {
    // Where the server can, it sorts as people do, passing over hyphens.
    let human = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US-u-ka-shifted'";
    (server.sql("postgres", &format!("CREATE DATABASE {name} {human}")))
        .or_else(|_| server.sql("postgres", &format!("CREATE DATABASE {name}")))
        .unwrap();
    Database::parse(&server.url(name), Path::new("/")).unwrap()
}

fn started() -> Postgres {
    let mut server = Postgres::new(None);
    server.start();
    server
}

fn write<T>(store: &Store, work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>) -> T {
    store.transact("region", Time::now(), work).unwrap().0
}

fn read<T>(store: &Store, work: impl FnOnce(&Tx<'_>) -> Result<T, Error>) -> T {
    store.read(Time::now(), work).unwrap()
}

fn node(name: &str, number: u16) -> Node {
    let [high, low] = number.to_be_bytes();
    let ip = Ipv4Addr::new(10, 0, high, low);
    crate::test_node(name, number, |spec| spec.ip = Some(ip))
}

fn page(store: &Store, cursor: Option<&str>, limit: usize) -> Vec<String> {
    let paging: Paging =
        serde_json::from_value(serde_json::json!({ "cursor": cursor, "limit": limit })).unwrap();
    let page = read(store, |tx| tx.node_page(&paging, &NodeFilter::default()));
    page.items.iter().map(|it| it.name.to_string()).collect()
}

#[test]
fn both_engines_tell_the_same_stories() {
    let server = started();
    let stories = [
        text_sorts_by_its_bytes_and_may_hold_nul,
        a_failure_leaves_nothing,
        many_nodes_are_written_found_and_swapped,
        nodes_are_found_by_their_keys_after_an_upgrade_too,
        readers_wait_for_no_writer_and_writers_take_turns,
    ];
    for (number, story) in stories.into_iter().enumerate() {
        let (own, shared) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        story(&Store::open(own.path()).unwrap());
        let database = database(&server, &format!("d{number}"));
        story(&Store::open_shared(shared.path(), &database, false).unwrap());
    }
}

#[test]
fn the_node_after_a_racks_limit_is_refused_however_they_came() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let put = |numbers: std::ops::Range<u16>, check: bool| {
        let on_rack = |number| Node {
            rack: Some(Name::fixed("dc0")),
            ..node(&format!("n{number}"), number)
        };
        let work = |tx: &mut Tx<'_>| {
            tx.put_nodes(&numbers.map(on_rack).collect::<Vec<_>>())?;
            check.then(|| tx.check_node_limits()).transpose()
        };
        store.transact("test", Time::now(), work).map(drop)
    };
    let limit = rackd_model::limits::RACK_NODES as u16;
    put(0..1, true).unwrap();
    put(1..limit - 1, false).unwrap();
    put(limit - 1..limit, true).unwrap();
    let refused = put(limit..limit + 1, true).unwrap_err();
    assert!(matches!(refused, Error::RackFull(rack) if rack == "dc0"));
}

fn text_sorts_by_its_bytes_and_may_hold_nul(store: &Store) {
    let nodes = [node("ab", 1), node("a-c", 2), node("a1", 3)];
    write(store, |tx| tx.put_nodes(&nodes));
    assert_eq!(page(store, None, 10), ["a-c", "a1", "ab"]);
    assert_eq!(page(store, Some("a1\0"), 10), ["ab"]);
    let missing = store.read(Time::now(), |tx| tx.find_node("ab\0"));
    assert!(matches!(missing, Err(Error::NoSuchNode(_))));

    write(store, |tx| tx.event("test", None, "a\0b $1 é".to_owned()));
    let last = EventFilter {
        last: Some(1),
        ..EventFilter::default()
    };
    let events = read(store, |tx| tx.events(&Paging::default(), &last));
    assert_eq!(events.items[0].message, "a\0b $1 é");
}

fn a_failure_leaves_nothing(store: &Store) {
    let before = read(store, |tx| Ok(tx.position()));
    let twins = [node("a", 1), node("b", 1)];
    let both = store.transact("region", Time::now(), |tx| tx.put_nodes(&twins));
    assert!(both.is_err());
    let refused = store.transact("region", Time::now(), |tx| {
        tx.put_nodes(&twins[..1])?;
        assert!(tx.node_by_name("a")?.is_some());
        Err::<(), _>(Error::EmptyFilter)
    });
    assert!(matches!(refused, Err(Error::EmptyFilter)));
    assert!(page(store, None, 10).is_empty());
    assert_eq!(write(store, |tx| Ok(tx.position())), before);
}

fn many_nodes_are_written_found_and_swapped(store: &Store) {
    let mut nodes: Vec<_> = (0..2500).map(|it| node(&format!("n{it:04}"), it)).collect();
    write(store, |tx| tx.put_nodes(&nodes));
    assert_eq!(page(store, Some("n1499"), 1000).last().unwrap(), "n2499");
    write(store, |tx| {
        for node in &nodes {
            let found = [
                tx.node(node.id)?,
                tx.node_by_name(node.name.as_str())?,
                tx.node_by_mac(node.spec.mac)?,
                tx.node_by_ip(node.spec.ip.unwrap())?,
            ];
            assert!(found.iter().all(|found| found.as_ref() == Some(node)));
        }
        let first = nodes[0].name.clone();
        nodes[0].name = std::mem::replace(&mut nodes[2499].name, first);
        tx.put_nodes(&nodes)?;
        tx.remove_node(nodes[1].id)?;
        assert_eq!(tx.find_node("n0000")?.id, nodes[2499].id);
        assert_eq!(tx.node(nodes[1].id)?, None);
        assert_eq!(tx.departures_since(&Name::fixed("dc0"), 0)?, [nodes[1].id]);
        assert_eq!(tx.nodes_with_jobs()?, []);
        Ok(())
    });
    let counts = read(store, |tx| tx.node_counts());
    assert_eq!(counts.into_values().sum::<u64>(), 2499);
}

fn nodes_are_found_by_their_keys_after_an_upgrade_too(store: &Store) {
    let mut nodes: Vec<_> = (0..6).map(|it| node(&format!("n{it}"), it)).collect();
    let (key, tpm) = (Name::fixed("build_1"), rackd_model::Digest([7; 32]));
    nodes[0].allocation = Some(Box::new(rackd_model::AllocationRecord {
        owner: key.clone(),
        key: Some(key.clone()),
        request: tpm,
    }));
    nodes[1].spec.tpm = Some(tpm);
    nodes[2].spec.role = Some(Name::fixed("master"));
    nodes[3].spec.tags.insert("gpu".to_owned());
    for at in [0, 5, 4] {
        nodes[at].state = rackd_model::State::Ready;
    }
    let roles = serde_json::json!({ "a": { "role": "master" }, "b": { "tags": ["gpu"] }, "c": { "nodes": ["n4"] } });
    let site = serde_json::json!({ "clusters": { "k8s": { "roles": roles } } });
    let site: Site = serde_json::from_value(site).unwrap();
    let found = |tx: &Tx<'_>| {
        let mut free = Vec::new();
        tx.free_nodes(|node| {
            free.push(node);
            true
        })?;
        let mut wanted = Vec::from_iter(tx.cluster_nodes(&site)?.iter().map(|it| Node::clone(it)));
        wanted.sort_by_key(|it| it.name.clone());
        let all = [
            tx.nodes_under_key(&key)?,
            tx.nodes_with_tpm(tpm)?,
            wanted,
            free,
        ];
        Ok(all.map(|some| String::from_iter(some.iter().map(|it| it.name.as_str()))))
    };
    write(store, |tx| {
        tx.put_nodes(&nodes)?;
        tx.counters.indexed = false;
        tx.run("DELETE FROM node_keys", [])
    });
    write(store, |_| Ok(()));
    assert_eq!(read(store, found), ["n0", "n1", "n2n3n4", "n4n5"]);
    assert_eq!(read(store, |tx| tx.addresses()).len(), 6);
    let mentioning = |words: &[&str]| {
        let words = words.iter().map(whole_word).collect();
        let found = read(store, |tx| tx.nodes_mentioning(&words)).into_iter();
        BTreeSet::from_iter(found.map(|it| it.name.to_string()))
    };
    assert!(
        mentioning(&["gpu", "10.0.0.5", "mast"])
            .iter()
            .eq(["n3", "n5"])
    );
    (nodes[0].allocation, nodes[2].spec.role) = (None, None);
    write(store, |tx| {
        tx.put_nodes(&nodes)?;
        tx.remove_nodes(&[nodes[1].id, nodes[4].id])
    });
    assert_eq!(read(store, found), ["", "", "n3", "n0n5"]);
}

fn count_up(stores: [&Store; 2]) {
    let add = |tx: &mut Tx<'_>| {
        let count = tx.get(tables::APPLIED, "count")?.unwrap_or(0);
        tx.put(tables::APPLIED, "count", &(count + 1))
    };
    std::thread::scope(|scope| {
        for store in stores {
            scope.spawn(move || (0..25).for_each(|_| write(store, add)));
        }
    });
    assert_eq!(count(stores[0]), Some(50));
}

fn count(store: &Store) -> Option<u64> {
    read(store, |tx| tx.get(tables::APPLIED, "count"))
}

fn readers_wait_for_no_writer_and_writers_take_turns(store: &Store) {
    write(store, |tx| {
        tx.put_nodes(&[node("a", 1)])?;
        assert!(tx.node_by_name("a")?.is_some());
        assert!(page(store, None, 10).is_empty());
        Ok(())
    });
    read(store, |tx| {
        write(store, |tx| tx.put_nodes(&[node("b", 2)]));
        assert_eq!(tx.node_by_name("b")?, None);
        Ok(())
    });
    count_up([store, store]);
}

#[test]
fn processes_share_a_database_through_a_crash_until_it_is_newer() {
    let (mut server, folder) = (started(), tempfile::tempdir().unwrap());
    let database = database(&server, "region");
    let open = || Store::open_shared(folder.path(), &database, false);
    let first = open().unwrap();
    let early = read(&first, |tx| Ok(tx.position()));
    let second = open().unwrap();
    assert!(read(&first, |tx| tx.has_passed(early)));
    count_up([&first, &second]);

    let before = read(&first, |tx| Ok(tx.position()));
    server.crash();
    let away = first
        .transact("region", Time::now(), |_| Ok::<_, Error>(()))
        .unwrap_err();
    assert!(matches!(away, Error::Unreachable { .. }), "{away}");
    server.start();
    assert_eq!(count(&second), Some(50));
    assert_ne!(write(&second, |tx| Ok(tx.position())).epoch, before.epoch);

    let settings = "SELECT body FROM settings ORDER BY key";
    server
        .sql("region", "UPDATE shared_format SET format = 99")
        .unwrap();
    let before = server.sql("region", settings).unwrap();
    let running = second.transact("region", Time::now(), |tx| tx.put_site(&Site::default()));
    for refusal in [
        running.unwrap_err().to_string(),
        open().err().unwrap().to_string(),
    ] {
        assert!(refusal.contains("has format 99"), "{refusal}");
    }
    assert_eq!(server.sql("region", settings).unwrap(), before);
}

#[test]
fn a_dump_goes_from_either_engine_to_the_other_with_every_table() {
    let server = started();
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [first, second, third] = folders.each_ref().map(|it| it.path());
    let dump = |store: &Store| {
        let mut bytes = Vec::new();
        let mut writer = archive::Writer::new(&mut bytes).unwrap();
        read(store, |tx| tx.dump(&mut writer));
        writer.finish().unwrap();
        bytes
    };
    let contents = |tx: &mut Tx<'_>| -> Result<Vec<String>, Error> {
        let mut rows = Vec::new();
        for (table, _) in sqlite::tables(MIGRATIONS)? {
            let found = tx.rows(&format!("SELECT * FROM {table}"), [])?;
            for row in found {
                rows.push(format!("{table} {:?}", row.0.as_slice()));
            }
        }
        rows.sort();
        Ok(rows)
    };
    let load = |folder, database, bytes: &[u8]| {
        let from = archive::Reader::new(bytes).unwrap();
        Store::load(
            folder,
            database,
            from,
            |_, _| unreachable!(),
            |tx, _| contents(tx),
        )
    };

    let source = Store::open(first).unwrap();
    let fill = |tx: &mut Tx<'_>| {
        let nodes: Vec<_> = (0..1100).map(|it| node(&format!("n{it}"), it)).collect();
        tx.put_nodes(&nodes)?;
        tx.event("test", None, "\0".to_owned())
    };
    source.transact("user root", Time::now(), fill).unwrap();
    let (database, bytes) = (database(&server, "region"), dump(&source));
    assert!(load(second, Some(&database), &bytes[..bytes.len() - 1]).is_err());
    assert_eq!(
        load(second, Some(&database), &bytes).unwrap(),
        write(&source, contents)
    );
    let again = load(second, Some(&database), &bytes).unwrap_err();
    assert!(again.to_string().contains("is not empty"), "{again}");

    let shared = Store::open_shared(second, &database, false).unwrap();
    assert_eq!(
        load(third, None, &dump(&shared)).unwrap(),
        write(&shared, contents)
    );
}
