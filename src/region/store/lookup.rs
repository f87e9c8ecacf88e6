//! Finds one node by one of its keys. A transaction that keeps asking, as an
//! import does, is answered from one reading of them all instead.

use super::{Error, Tx};
use rackd_model::Node;
use std::collections::HashMap;

/// This many round trips take about as long as reading a large site.
const ONE_BY_ONE: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum By {
    Id,
    Name,
    Mac,
    Ip,
}

/// It starts afresh whenever a node is written.
#[derive(Default)]
pub(crate) struct Lookups {
    asked: usize,
    bodies: Vec<String>,
    places: HashMap<(By, String), usize>,
}

impl Tx<'_> {
    pub(super) fn look_up(&self, by: By, key: String) -> Result<Option<Node>, Error> {
        let mut lookups = self.lookups.borrow_mut();
        lookups.asked += usize::from(self.store.shared);
        if lookups.asked < ONE_BY_ONE {
            let condition = match by {
                By::Id => "id = $1",
                By::Name => "name = $1",
                By::Mac => "id = (SELECT node FROM macs WHERE mac = $1)",
                By::Ip => "ip = $1 OR id = (SELECT node FROM plane_ips WHERE ip = $1)",
            };
            let sql = format!("SELECT body FROM nodes WHERE {condition}");
            return Ok(self.bodies(&sql, [key])?.pop());
        }
        if lookups.asked == ONE_BY_ONE {
            self.read_all(&mut lookups)?;
        }
        let place = lookups.places.get(&(by, key));
        place
            .map(|at| self.decode(&lookups.bodies[*at]))
            .transpose()
    }

    fn read_all(&self, Lookups { bodies, places, .. }: &mut Lookups) -> Result<(), Error> {
        for mut row in self.rows("SELECT id, name, ip, body FROM nodes", [])? {
            for by in [By::Id, By::Name, By::Ip] {
                places.extend(row.optional_text()?.map(|key| ((by, key), bodies.len())));
            }
            bodies.push(row.text()?);
        }
        for (by, sql) in [
            (By::Mac, "SELECT mac, node FROM macs"),
            (By::Ip, "SELECT ip, node FROM plane_ips"),
        ] {
            for mut row in self.rows(sql, [])? {
                let key = row.text()?;
                if let Some(&place) = places.get(&(By::Id, row.text()?)) {
                    places.insert((by, key), place);
                }
            }
        }
        Ok(())
    }
}
