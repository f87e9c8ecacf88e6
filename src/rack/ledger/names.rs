//! The site's names on the rack's disk, beside its replica.

use super::{
    Ledger,
    disk::{get, put},
};
use anyhow::Result;

use rackd_protocol::link::{
    rack::Position,
    services::{Names, RackEndpoints},
};
use std::sync::Arc;

impl Ledger {
    /// All of them, if the region has ever sent any.
    pub(crate) async fn names(self: &Arc<Self>) -> Result<Option<Names>> {
        self.on_disk(|_, disk| {
            let Some(position) = get(&disk.sql, "names")? else {
                return Ok(None);
            };
            let mut statement = disk.sql.prepare("SELECT node, body FROM names")?;
            let rows = statement.query_map([], |row| row.try_into())?;
            let changed = rows.map(|row| {
                let (id, body): (String, String) = row?;
                Ok((id.parse()?, serde_json::from_str(&body)?))
            });
            Ok(Some(Names {
                position,
                whole: true,
                changed: changed.collect::<Result<_>>()?,
                endpoints: get(&disk.sql, "stations")?,
                delta: None,
                on_demand: get(&disk.sql, "on_demand")?.unwrap_or_default(),
            }))
        })
        .await
    }

    pub(crate) async fn names_position(
        self: &Arc<Self>,
    ) -> Result<(Option<Position>, Option<RackEndpoints>)> {
        self.on_disk(|_, disk| Ok((get(&disk.sql, "names")?, get(&disk.sql, "stations")?)))
            .await
    }

    /// `then` gets them once they are stored, even if the caller has gone.
    pub(crate) async fn store_names(
        self: &Arc<Self>,
        names: Names,
        then: impl FnOnce(Names) + Send + 'static,
    ) -> Result<()> {
        self.on_disk(move |_, disk| {
            let news = names.whole || !names.changed.is_empty() || names.endpoints.is_some();
            if !news && get(&disk.sql, "names")? == Some(names.position) {
                return Ok(());
            }
            let sql = disk.sql.transaction()?;
            if names.whole {
                sql.execute("DELETE FROM names", [])?;
            }
            for (id, listing) in names.changed.iter().filter(|_| !names.on_demand) {
                match listing {
                    Some(listing) => sql
                        .prepare_cached("INSERT OR REPLACE INTO names VALUES ($1, $2)")?
                        .execute((id.to_string(), serde_json::to_string(listing)?))?,
                    None => sql
                        .prepare_cached("DELETE FROM names WHERE node = $1")?
                        .execute([id.to_string()])?,
                };
            }
            if let Some(endpoints) = &names.endpoints {
                put(&sql, "stations", endpoints)?;
            }
            put(&sql, "names", &names.position)?;
            put(&sql, "on_demand", &names.on_demand)?;
            sql.commit()?;
            then(names);
            Ok(())
        })
        .await
    }
}
