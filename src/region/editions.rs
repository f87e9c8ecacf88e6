//! The last few editions of a record that every rack has, so that a rack is sent only
//! what has changed since its own. Losing them costs each rack the whole record once.

use parking_lot::Mutex;
use rackd_model::Digest;
use rackd_protocol::{api::Error, link::delta::Delta};
use serde::Serialize;
use std::collections::{HashMap, VecDeque};

/// A connected rack is hardly ever further behind, since a change waits for it.
const KEPT: usize = 16;

/// The newest comes first. The lock is held while comparing, so that is done once
/// for all racks.
#[derive(Default)]
pub(crate) struct Editions<T>(Mutex<VecDeque<Edition<T>>>);

struct Edition<T> {
    digest: Digest,
    record: T,
    /// By the edition that each starts from.
    deltas: HashMap<Digest, Delta>,
}

impl<T: Clone + PartialEq + Serialize> Editions<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Returns the digest by which racks know it.
    pub(crate) fn note(&self, record: &T) -> Result<Digest, Error> {
        let mut all = self.0.lock();
        let edition = match all
            .iter()
            .position(|it| it.record == *record)
            .and_then(|at| all.remove(at))
        {
            // The copy at hand shares its tables with the next, which makes comparing quick.
            Some(known) => Edition {
                record: record.clone(),
                ..known
            },
            None => Edition {
                digest: Digest::of(&serde_json::to_vec(record).map_err(Error::internal)?),
                record: record.clone(),
                deltas: HashMap::new(),
            },
        };
        let digest = edition.digest;
        all.push_front(edition);
        all.truncate(KEPT);
        Ok(digest)
    }

    pub(crate) fn get(&self, digest: Digest) -> Option<T> {
        let all = self.0.lock();
        Some(all.iter().find(|it| it.digest == digest)?.record.clone())
    }

    /// `None` unless it has both.
    pub(crate) fn delta(
        &self,
        from: Option<Digest>,
        to: Digest,
        compare: fn(&T, &T, Digest) -> serde_json::Result<Delta>,
    ) -> Option<Delta> {
        let (mut all, from) = (self.0.lock(), from?);
        let [old, new] = [from, to].map(|digest| all.iter().position(|it| it.digest == digest));
        let (old, new) = old.zip(new)?;
        if !all[new].deltas.contains_key(&from) {
            let delta = compare(&all[old].record, &all[new].record, to).ok()?;
            if all[new].deltas.len() >= KEPT {
                all[new].deltas.clear();
            }
            all[new].deltas.insert(from, delta);
        }
        all[new].deltas.get(&from).cloned()
    }
}
