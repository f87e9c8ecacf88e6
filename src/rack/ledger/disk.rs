//! The rack's database: its replica as the region last sent it, and its outbox.

use super::rebase::Rebased;
use anyhow::{Result, bail};
use itertools::Itertools;
use rackd_model::{BmcUser, Fact, FactKind, Id, Image, Mac, Name, Node, Secret, Time};
use rackd_protocol::link::rack::{Catalog, Position, Update};
use rackd_storage::{Vault, holds_data, open_database};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

pub(crate) const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];
/// One batch is one transaction at the region, and should not hold it for long.
const BATCH_FACTS: u32 = 500;
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Disk {
    pub(super) sql: Connection,
    vault: Vault,
    pub header: Header,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub rack: Name,
    pub incarnation: Id,
    pub have: Option<Position>,
    /// The last fact that the stored nodes show.
    pub applied: u64,
    /// The last sequence number given out, as of the last update.
    pub last: u64,
}

/// A fact with its number and its JSON.
pub(super) struct Numbered {
    pub sequence: u64,
    pub fact: Fact,
    pub body: String,
}

/// How much the outbox holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub facts: u64,
    pub bytes: u64,
}

fn open_file(path: &Path) -> Result<Connection> {
    let if_damaged = "remove the folder that holds it, and join the rack again";
    open_database(path, MIGRATIONS, if_damaged)
}

pub(crate) fn has_site(folder: &Path) -> Result<bool> {
    let path = folder.join("rack.db");
    if !holds_data(&path) {
        return Ok(false);
    }
    let catalog: Option<Catalog> = get(&open_file(&path)?, "catalog")?;
    Ok(catalog.is_some_and(|it| !it.site.subnets.is_empty()))
}

impl Disk {
    pub(super) fn open(folder: &Path, rack: &Name) -> Result<Self> {
        let sql = open_file(&folder.join("rack.db"))?;
        let stored: Option<Header> = get(&sql, "header")?;
        let vault = Vault::open(&folder.join("secret.key"), stored.is_some())?;
        let fresh = Header {
            rack: rack.clone(),
            incarnation: Id::random(),
            have: None,
            applied: 0,
            last: 0,
        };
        let mut header = stored.unwrap_or(fresh);
        // A rack that has never had a replica can still correct its name.
        if header.have.is_none() && get::<String>(&sql, "identity")?.is_none() {
            header.rack = rack.clone();
        }
        if header.rack != *rack {
            bail!(
                "{} belongs to rack {}; put that name back, or remove the folder to start afresh as {rack}",
                folder.display(),
                header.rack
            );
        }
        let newest: Option<i64> =
            sql.query_row("SELECT MAX(sequence) FROM outbox", [], |row| row.get(0))?;
        // Numbers also jump ahead with the clock. Otherwise a host that went back
        // to a snapshot would use them again, and the region would skip its facts.
        let by_clock = Time::now().0 * 1000;
        let newest = newest.unwrap_or(0).unsigned_abs();
        header.last = header.last.max(newest).max(by_clock);
        put(&sql, "header", &header)?;
        Ok(Self { sql, vault, header })
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        Ok(get(&self.sql, "catalog")?.unwrap_or_default())
    }

    pub(super) fn replaced(&self) -> Result<BTreeMap<Name, Image>> {
        Ok(get(&self.sql, "replaced")?.unwrap_or_default())
    }

    pub(super) fn secrets(&self) -> Result<BTreeMap<Name, Secret>> {
        Ok(self.sealed("secrets")?.unwrap_or_default())
    }

    /// The BMC passwords in the outbox.
    pub(super) fn new_secrets(&self) -> Result<BTreeMap<Name, Secret>> {
        let sql = r#"SELECT body FROM outbox WHERE INSTR(body, '"bmc_password"') > 0"#;
        let (mut statement, mut secrets) = (self.sql.prepare(sql)?, BTreeMap::new());
        for body in statement.query_map([], |row| row.get::<_, String>(0))? {
            let fact: Fact = serde_json::from_str(&body?)?;
            if let FactKind::BmcPassword { id, password } = fact.what {
                secrets.insert(BmcUser::secret(id), password);
            }
        }
        Ok(secrets)
    }

    pub(super) fn sealed<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let unseal = |text: String| {
            Ok(serde_json::from_str(
                self.vault.unseal(key, &hex::decode(text)?)?.expose(),
            )?)
        };
        get(&self.sql, key)?.map(unseal).transpose()
    }

    pub(super) fn seal(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let sealed = self
            .vault
            .seal(key, &Secret::new(serde_json::to_string(value)?))?;
        put(&self.sql, key, &hex::encode(sealed))
    }

    pub(super) fn load(&self, up_to: u64) -> Result<Load> {
        let sql = "SELECT COUNT(*), COALESCE(SUM(OCTET_LENGTH(body)), 0) FROM outbox WHERE sequence <= $1";
        let (facts, bytes): (i64, i64) = self
            .sql
            .prepare_cached(sql)?
            .query_row([up_to.cast_signed()], |row| row.try_into())?;
        Ok(Load {
            facts: facts.unsigned_abs(),
            bytes: bytes.unsigned_abs(),
        })
    }

    pub(super) fn append(&mut self, facts: &[Numbered]) -> Result<()> {
        let transaction = self.sql.transaction()?;
        for it in facts {
            let row = (
                it.sequence.cast_signed(),
                it.fact.node.to_string(),
                &it.body,
            );
            run(
                &transaction,
                "INSERT OR REPLACE INTO outbox VALUES ($1, $2, $3)",
                row,
            )?;
        }
        transaction.commit()?;
        self.header.last = facts.last().map_or(self.header.last, |fact| fact.sequence);
        Ok(())
    }

    pub(super) fn batch(&self, after: u64) -> Result<Vec<(u64, Fact)>> {
        let mut statement = self.sql.prepare_cached(
            "SELECT sequence, body FROM outbox WHERE sequence > $1 ORDER BY sequence LIMIT $2",
        )?;
        let mut rows = statement.query((after.cast_signed(), BATCH_FACTS))?;
        let (mut facts, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()?.filter(|_| bytes < BATCH_BYTES) {
            let (sequence, body): (i64, String) = row.try_into()?;
            bytes += body.len();
            facts.push((sequence.unsigned_abs(), serde_json::from_str(&body)?));
        }
        Ok(facts)
    }

    /// Stores an update, forgets the facts that it shows, and returns every node
    /// that either may have changed. `owner` tells which node has a MAC now.
    pub(super) fn apply(
        &mut self,
        update: &Update,
        secrets: Option<&BTreeMap<Name, Secret>>,
        replaced: &BTreeMap<Name, Image>,
        owner: impl Fn(Mac) -> Option<Id>,
    ) -> Result<HashMap<Id, Rebased>> {
        let transaction = self.sql.unchecked_transaction()?;
        let mut touched = Vec::new();
        let sql = "DELETE FROM outbox WHERE sequence <= $1 RETURNING node, body ->> 'mac'";
        let mut shown = self.sql.prepare_cached(sql)?;
        for row in shown.query_map([update.applied.cast_signed()], |row| row.try_into())? {
            let (node, mac): (String, Option<String>) = row?;
            touched.push(node.parse::<Id>()?);
            touched.extend(mac.and_then(|mac| owner(mac.parse().ok()?)));
        }
        drop(shown);
        touched.extend((update.nodes.iter().flat_map(Node::macs)).filter_map(&owner));
        if update.whole {
            touched.extend(self.ids("DELETE FROM nodes RETURNING id", [])?);
        }
        for id in &update.removed {
            run(
                &self.sql,
                "DELETE FROM nodes WHERE id = $1",
                [id.to_string()],
            )?;
        }
        for node in &update.nodes {
            let row = (node.id.to_string(), serde_json::to_string(node)?);
            run(
                &self.sql,
                "INSERT OR REPLACE INTO nodes VALUES ($1, $2)",
                row,
            )?;
        }
        touched.extend(&update.removed);
        touched.extend(update.nodes.iter().map(|node| node.id));
        if let Some(catalog) = &update.catalog {
            put(&self.sql, "catalog", catalog)?;
            put(&self.sql, "replaced", replaced)?;
        }
        if let Some(secrets) = secrets {
            self.seal("secrets", secrets)?;
        }
        let header = Header {
            have: Some(update.position),
            applied: update.applied,
            ..self.header.clone()
        };
        put(&self.sql, "header", &header)?;
        let rebased = self.rebase(touched)?;
        transaction.commit()?;
        self.header = header;
        Ok(rebased)
    }

    pub(crate) fn all_nodes(&self) -> Result<HashMap<Id, Rebased>> {
        self.rebase(self.ids("SELECT id FROM nodes UNION SELECT node FROM outbox", [])?)
    }

    /// Replays each node's facts over what the region sent.
    fn rebase(&self, ids: Vec<Id>) -> Result<HashMap<Id, Rebased>> {
        let mut sent = self
            .sql
            .prepare_cached("SELECT body FROM nodes WHERE id = $1")?;
        let mut facts = self.sql.prepare_cached(
            "SELECT sequence, body FROM outbox WHERE node = $1
             UNION ALL SELECT sequence, body FROM outbox
             WHERE body ->> 'mac' IN (SELECT value FROM json_each($2))
               AND body ->> 'mac' IS NOT NULL AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = node)
             ORDER BY sequence",
        )?;
        let mut rebased = HashMap::new();
        for id in ids.into_iter().unique() {
            let body: Option<String> = sent
                .query_row([id.to_string()], |row| row.get(0))
                .optional()?;
            let node: Option<Node> = body.as_deref().map(serde_json::from_str).transpose()?;
            let macs: Vec<Mac> = node.iter().flat_map(Node::macs).collect();
            let whose = (id.to_string(), serde_json::to_string(&macs)?);
            let mut node = Rebased::new(node);
            for fact in facts.query_map(whose, |row| row.get::<_, String>(1))? {
                node.step(&serde_json::from_str(&fact?)?, &self.header.rack);
            }
            rebased.insert(id, node);
        }
        Ok(rebased)
    }

    fn ids(&self, sql: &str, params: impl rusqlite::Params) -> Result<Vec<Id>> {
        let mut statement = self.sql.prepare_cached(sql)?;
        statement
            .query_map(params, |row| row.get::<_, String>(0))?
            .map(|id| Ok(id?.parse()?))
            .collect()
    }
}

pub(super) fn get<T: DeserializeOwned>(sql: &Connection, key: &str) -> Result<Option<T>> {
    let select = "SELECT body FROM settings WHERE key = $1";
    let body: Option<String> = sql.query_row(select, [key], |row| row.get(0)).optional()?;
    Ok(body.as_deref().map(serde_json::from_str).transpose()?)
}

pub(super) fn put(sql: &Connection, key: &str, value: &impl Serialize) -> Result<()> {
    let row = (key, serde_json::to_string(value)?);
    run(sql, "INSERT OR REPLACE INTO settings VALUES ($1, $2)", row)
}

pub(super) fn run(sql: &Connection, statement: &str, row: impl rusqlite::Params) -> Result<()> {
    Ok(sql.prepare_cached(statement)?.execute(row).map(drop)?)
}
