//! What has changed in a large record since an edition that the rack has.
//!
//! It is only a shorter way to send the record. A rack that lacks that edition, or
//! cannot use the changes, is sent the whole.

use super::rack::Catalog;
use rackd_model::{Digest, Site};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::mem::swap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delta {
    /// The edition that it leads to.
    pub to: Digest,
    /// Each with the keys that lead to its place in the record's JSON.
    edits: Vec<(Vec<String>, Edit)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Edit {
    Set(Value),
    Remove,
    /// Puts `items` in place of those of a list from `start` up to `end`.
    Splice {
        start: usize,
        end: usize,
        items: Vec<Value>,
    },
}

impl Delta {
    pub fn between<T: Serialize>(old: &T, new: &T, to: Digest) -> serde_json::Result<Self> {
        let mut delta = Self {
            to,
            edits: Vec::new(),
        };
        delta.compare(
            &[],
            &serde_json::to_value(old)?,
            &serde_json::to_value(new)?,
        );
        Ok(delta)
    }

    fn compare(&mut self, path: &[String], old: &Value, new: &Value) {
        let below = |key: &String| [path, std::slice::from_ref(key)].concat();
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                let gone = old.keys().filter(|key| !new.contains_key(*key));
                self.edits
                    .extend(gone.map(|key| (below(key), Edit::Remove)));
                for (key, value) in new {
                    match old.get(key) {
                        Some(was) if was == value => {}
                        Some(was) => self.compare(&below(key), was, value),
                        None => self.edits.push((below(key), Edit::Set(value.clone()))),
                    }
                }
            }
            (Value::Array(old), Value::Array(new)) => {
                let same = |(a, b): &(&Value, &Value)| a == b;
                let start = old.iter().zip(new).take_while(same).count();
                let backwards = old[start..].iter().rev().zip(new[start..].iter().rev());
                let tail = backwards.take_while(same).count();
                let (end, items) = (old.len() - tail, new[start..new.len() - tail].to_vec());
                self.edits
                    .push((path.to_vec(), Edit::Splice { start, end, items }));
            }
            _ => self.edits.push((path.to_vec(), Edit::Set(new.clone()))),
        }
    }

    /// `None` if it does not fit `old`, or the outcome cannot be read.
    pub fn applied_to<T: Serialize + DeserializeOwned>(self, old: &T) -> Option<T> {
        let mut record = serde_json::to_value(old).ok()?;
        for (path, edit) in self.edits {
            let (key, parents) = path.split_last()?;
            let mut parent = &mut record;
            for key in parents {
                parent = parent.get_mut(key)?;
            }
            let parent = parent.as_object_mut()?;
            match edit {
                Edit::Set(value) => drop(parent.insert(key.clone(), value)),
                Edit::Remove => drop(parent.remove(key)),
                Edit::Splice { start, end, items } => {
                    let list = parent.get_mut(key)?.as_array_mut()?;
                    list.get(start..end)?;
                    list.splice(start..end, items);
                }
            }
        }
        serde_json::from_value(record).ok()
    }
}

type Swap = fn(&mut Site, &mut Site);

/// The tables of a site that grow with it, by their keys.
const LARGE: [(&str, Swap); 4] = [
    ("subnets", |a, b| swap(&mut a.subnets, &mut b.subnets)),
    ("reservations", |a, b| {
        swap(&mut a.reservations, &mut b.reservations)
    }),
    ("clusters", |a, b| swap(&mut a.clusters, &mut b.clusters)),
    ("members", |a, b| swap(&mut a.members, &mut b.members)),
];

/// As for any record, but a large table that has not changed is set aside, and so costs nothing.
impl Catalog {
    pub fn changes_to(&self, new: &Self, to: Digest) -> serde_json::Result<Delta> {
        let [mut old, mut new] = [self.clone(), new.clone()];
        for (_, swap) in LARGE {
            let (mut was, mut is) = Default::default();
            swap(&mut old.site, &mut was);
            swap(&mut new.site, &mut is);
            if was != is {
                swap(&mut old.site, &mut was);
                swap(&mut new.site, &mut is);
            }
        }
        Delta::between(&old, &new, to)
    }

    pub fn changed_by(&self, delta: Delta) -> Option<Self> {
        let is_edited = |table: &str| {
            let mut paths = delta.edits.iter().map(|(path, _)| path);
            paths.any(|path| path.iter().zip(["site", table]).all(|(a, b)| a == b))
        };
        let idle = Vec::from_iter(LARGE.into_iter().filter(|(table, _)| !is_edited(table)));
        let (mut old, mut aside) = (self.clone(), Site::default());
        (idle.iter()).for_each(|(_, swap)| swap(&mut old.site, &mut aside));
        let mut new = delta.applied_to(&old)?;
        (idle.iter()).for_each(|(_, swap)| swap(&mut new.site, &mut aside));
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection, prelude::*};
    use rackd_model::{DhcpMode, Subnet};
    use serde_json::json;

    fn records() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), (0..2_u8).prop_map(Value::from)];
        let any = leaf.prop_recursive(3, 24, 4, |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                collection::btree_map("[ab]", inner, 0..3).prop_map(|it| json!(it)),
            ]
        });
        any.prop_map(|it| json!({ "site": it }))
    }

    /// Each of its large tables is empty, or has one of two entries.
    fn catalogs() -> impl Strategy<Value = Catalog> {
        [0..3_u8, 0..3, 0..3, 0..3, 0..3].prop_map(|[domain, subnet, reservation, cluster, member]| {
            let table = |number, entry| if number == 0 { json!({}) } else { json!({ "a": entry }) };
            let cidr = format!("10.{subnet}.0.0/24").parse().unwrap();
            let site = json!({
                "domain": format!("d{domain}.example"),
                "subnets": table(subnet, json!(Subnet::new(Vec::new(), cidr, DhcpMode::Off))),
                "reservations": table(reservation, json!({ "ip": format!("10.0.0.{reservation}") })),
                "clusters": table(cluster, json!({ "roles": { "r": { "count": cluster } } })),
                "members": table(member, json!([{ "name": "n", "role": "r", "mac": format!("02:00:00:00:00:0{member}") }])),
            });
            serde_json::from_value(json!({ "site": site, "images": {} })).unwrap()
        })
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(1024))]

        #[test]
        fn setting_tables_aside_changes_neither_the_changes_nor_their_outcome(old in catalogs(), new in catalogs()) {
            let delta = old.changes_to(&new, Digest([0; 32])).unwrap();
            prop_assert_eq!(json!(delta), json!(Delta::between(&old, &new, delta.to).unwrap()));
            prop_assert_eq!(old.changed_by(delta), Some(new));
        }

        #[test]
        fn the_changes_make_the_new_record_of_the_old(old in records(), new in records(), other in records()) {
            let sent = serde_json::to_vec(&Delta::between(&old, &new, Digest([0; 32])).unwrap()).unwrap();
            let delta: Delta = serde_json::from_slice(&sent).unwrap();
            prop_assert_eq!(delta.clone().applied_to(&old), Some(new));
            // It may not fit, and must not panic.
            drop(delta.applied_to(&other));
        }
    }
}
