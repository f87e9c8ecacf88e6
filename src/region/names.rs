//! Tells every rack the names of the whole site, and where the other racks are.

use super::{
    Region,
    listen::Peer,
    store::{Tx, tables},
};
use rackd_model::{Digest, Id, Name};
use rackd_protocol::{
    api::Error,
    link::{
        rack::{POLL_HOLD, Position},
        services::{Names, NamesPoll, RackEndpoints},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout, timeout_at},
};

/// However many nodes change, names are gathered and sent no more often.
const PACE: Duration = Duration::from_millis(250);
/// Most changes make an event, which ends this wait early.
const LOOK: Duration = Duration::from_secs(5);
/// Of one rack; more could only be a fault.
const ADDRESSES: usize = 4096;

/// After a large change each rack reads every name. All at once, they would
/// leave the region no time to answer its links.
static READING: Semaphore = Semaphore::const_new(1);

/// It differs whenever a rack may have something to hear. A change that touches
/// no name leaves it alone, and so wakes no rack.
#[derive(PartialEq)]
struct Edition {
    epoch: Id,
    last_change: u64,
    endpoints: Digest,
}

impl Region {
    /// Keeps the names up with the nodes, and wakes the racks' polls when there is news.
    pub async fn keep_names(self: Arc<Self>) {
        let (mut events, mut last) = (self.events.subscribe(), None);
        loop {
            events.mark_unchanged();
            let edition = self.gather_names().await.map_err(|error| error.message);
            match &edition {
                same if last.as_ref() == Some(same) => {}
                Ok(it) => self.names_news.send_modify(|now| *now = Some(it.endpoints)),
                Err(error) => tracing::warn!("cannot gather the site's names: {error}"),
            }
            last = Some(edition);
            sleep(PACE).await;
            drop(timeout(LOOK, events.changed()).await);
        }
    }

    async fn gather_names(self: &Arc<Self>) -> Result<Edition, Error> {
        if self.read(is_behind).await? {
            self.write(String::new(), |tx| Ok(tx.follow_names()?))
                .await?;
        }
        self.read(|tx| {
            Ok(Edition {
                epoch: tx.position().epoch,
                last_change: tx.last_change_of_name()?,
                endpoints: endpoints(tx)?.digest,
            })
        })
        .await
    }

    pub(super) async fn names(
        self: &Arc<Self>,
        peer: Peer,
        poll: NamesPoll,
    ) -> Result<Names, Error> {
        if poll.own.addresses.len() > ADDRESSES || poll.own.mute.len() > 2 * ADDRESSES {
            return Err(Error::invalid(format!(
                "a rack may have {ADDRESSES} addresses"
            )));
        }
        let (key, own) = (peer.rack()?.to_string(), poll.own.clone());
        let known = {
            let (key, peer) = (key.clone(), peer.clone());
            self.read(move |tx| {
                peer.verified(tx)
                    .and_then(|_| Ok(tx.get(tables::ENDPOINTS, &key)?))
            })
        };
        if known.await?.as_ref() != Some(&own) {
            self.write(String::new(), move |tx| {
                Ok(tx.put(tables::ENDPOINTS, &key, &own)?)
            })
            .await?;
            self.events.send_replace(());
        }
        let (mut editions, deadline) = (self.names_news.subscribe(), Instant::now() + POLL_HOLD);
        loop {
            let (peer, have, known) = (peer.clone(), poll.have, poll.endpoints);
            let turn = READING.acquire().await;
            let has_endpoints = *editions.borrow_and_update() == known && known.is_some();
            let (names, early) = self
                .read(move |tx| {
                    let _turn = turn;
                    peer.verified(tx)?;
                    let mut names = news(tx, have)?;
                    if !has_endpoints {
                        names.endpoints =
                            Some(endpoints(tx)?).filter(|it| known != Some(it.digest));
                    }
                    // A rack that starts over waits for all names, and keeps its old ones meanwhile.
                    let early = names.whole && names.position.revision == 0 && is_behind(tx)?;
                    Ok((names, early))
                })
                .await?;
            let new_epoch = have.is_none_or(|have| have.epoch != names.position.epoch);
            let changed = !names.changed.is_empty() || names.endpoints.is_some();
            if early && Instant::now() >= deadline {
                return Err(Error::unavailable("the site's names are not gathered yet"));
            } else if early {
                sleep(PACE).await;
            } else if names.whole
                || new_epoch
                || changed
                || timeout_at(deadline, editions.changed()).await.is_err()
            {
                return Ok(names);
            }
        }
    }
}

fn is_behind(tx: &Tx<'_>) -> Result<bool, Error> {
    // Without a domain, nobody can ask for them.
    Ok(tx.names_revision()? != tx.position().revision && tx.site()?.domain.is_some())
}

fn endpoints(tx: &Tx<'_>) -> Result<RackEndpoints, Error> {
    let joined = BTreeSet::from_iter(tx.keys(tables::RACKS)?);
    let all = tx.entries(tables::ENDPOINTS)?.into_iter();
    let racks: BTreeMap<Name, _> = all
        .filter(|(rack, _)| joined.contains(rack))
        .filter_map(|(rack, endpoint)| Some((rack.parse().ok()?, endpoint)))
        .collect();
    let digest = Digest::of(&serde_json::to_vec(&racks).map_err(Error::internal)?);
    Ok(RackEndpoints { digest, racks })
}

fn news(tx: &Tx<'_>, have: Option<Position>) -> Result<Names, Error> {
    let since = match have {
        Some(have) if tx.has_passed(have)? => Some(have.revision),
        _ => None,
    };
    let mut changed = tx.names_since(since.unwrap_or(0))?;
    changed.retain(|(_, listing)| since.is_some() || listing.is_some());
    Ok(Names {
        position: Position {
            revision: tx.names_revision()?,
            ..tx.position()
        },
        whole: since.is_none(),
        changed,
        endpoints: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::{State, Time};

    #[test]
    fn only_a_change_of_name_or_address_travels() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::store::Store::open(folder.path()).unwrap();
        let mut have = None;
        let mut sent_after = |change: &dyn Fn(&mut Tx<'_>) -> Result<(), crate::store::Error>| {
            let work = |tx: &mut Tx<'_>| {
                change(tx)?;
                tx.follow_names()?;
                news(tx, have)
            };
            let (names, _) = store.transact("test", Time::now(), work).unwrap();
            have = Some(names.position);
            let changed = names.changed.into_iter();
            changed
                .map(|(_, it)| it.map(|it| it.name.to_string()))
                .collect::<Vec<_>>()
        };
        let [mut a, b] = [(1_u8, "a"), (2, "b")].map(|(number, name)| {
            crate::test_node(name, number.into(), |it| {
                it.ip = Some([10, 0, 0, number].into())
            })
        });
        assert_eq!(
            sent_after(&|tx| tx.put_nodes(&[a.clone(), b.clone()])).len(),
            2
        );
        a.state = State::Ready;
        assert_eq!(sent_after(&|tx| tx.put_nodes(std::slice::from_ref(&a))), []);
        (a.name, a.rack) = ("c".parse().unwrap(), Some(Name::fixed("dc1")));
        assert_eq!(
            sent_after(&|tx| tx.put_nodes(std::slice::from_ref(&a))),
            [Some("c".to_owned())]
        );
        assert_eq!(sent_after(&|tx| tx.remove_node(b.id)), [None]);
    }
}
