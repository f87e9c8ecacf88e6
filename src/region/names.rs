//! Tells every rack where the other racks are, and the names of their nodes: all of
//! them in a small site, and in a large one those that it asks for.

use super::{
    Region,
    editions::Editions,
    listen::Peer,
    store::{Tx, tables},
};
use rackd_model::{Digest, Id, Listing, Name, RackEndpoint};
use rackd_protocol::{
    api::Error,
    link::{
        delta::Delta,
        rack::{POLL_HOLD, Position},
        services::{NameQuery, Names, NamesPoll, RackEndpoints},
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
/// A rack's new address goes to every rack, so racks that come up one by one would cost
/// racks times racks. Once one is sent, later ones gather for this long for each rack.
const PACE_A_RACK: Duration = Duration::from_millis(30);
/// Of one rack; more could only be a fault.
const ADDRESSES: usize = 4096;

/// After a large change each rack reads every name. All at once, they would
/// leave the region no time to answer its links.
static READING: Semaphore = Semaphore::const_new(1);

/// A site with more nodes sends its racks no names, which would cost racks times nodes.
/// Up to here a rack has them all, and so answers for all while the region is away.
const SMALL_SITE: usize = 2000;
/// A rack that looks names up hears of so many changes at each poll. After more, it
/// forgets what it was told.
const CORRECTIONS: u64 = 200;
/// Any machine can make its rack ask, so these leave the database's other readers free.
static LOOKING_UP: Semaphore = Semaphore::const_new(2);

pub(crate) type Endpoints = BTreeMap<Name, RackEndpoint>;

/// It differs whenever a rack may have something to hear. A change that touches
/// no name leaves it alone, and so wakes no rack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Edition {
    epoch: Id,
    last_change: u64,
    endpoints: Digest,
    is_large: bool,
}

/// The endpoints that racks are being sent.
#[derive(Clone, Copy)]
struct Announced {
    digest: Digest,
    /// No newer ones are sent before this.
    until: Instant,
}

impl Announced {
    fn next(
        last: Option<Self>,
        now: Instant,
        editions: &Editions<Endpoints>,
        read: impl FnOnce() -> Result<Endpoints, Error>,
    ) -> Result<Self, Error> {
        if let Some(last) = last.filter(|it| now < it.until) {
            return Ok(last);
        }
        let racks = read()?;
        let digest = editions.note(&racks)?;
        let until = now + PACE_A_RACK * racks.len() as u32;
        Ok((last.filter(|it| it.digest == digest)).unwrap_or(Self { digest, until }))
    }
}

impl Region {
    /// Keeps the names up with the nodes, and wakes the racks' polls when there is news.
    pub async fn keep_names(self: Arc<Self>) {
        let (mut events, mut last, mut announced) = (self.events.subscribe(), None, None);
        loop {
            events.mark_unchanged();
            let edition = (self.gather_names(&mut announced).await).map_err(|error| error.message);
            match &edition {
                same if last.as_ref() == Some(same) => {}
                Ok(it) => self.names_news.send_modify(|now| *now = Some(*it)),
                Err(error) => tracing::warn!("cannot gather the site's names: {error}"),
            }
            last = Some(edition);
            sleep(PACE).await;
            drop(timeout(LOOK, events.changed()).await);
        }
    }

    async fn gather_names(
        self: &Arc<Self>,
        announced: &mut Option<Announced>,
    ) -> Result<Edition, Error> {
        if self.read(is_behind).await? {
            self.write(String::new(), |tx| Ok(tx.follow_names()?))
                .await?;
        }
        let (region, last) = (self.clone(), *announced);
        let gather = move |tx: &Tx<'_>| {
            let next = Announced::next(last, Instant::now(), &region.endpoints, || endpoints(tx))?;
            let edition = Edition {
                epoch: tx.position().epoch,
                last_change: tx.last_change_of_name()?,
                endpoints: next.digest,
                is_large: tx.has_more_nodes_than(SMALL_SITE)?,
            };
            Ok((edition, next))
        };
        let (edition, next) = self.read(gather).await?;
        *announced = Some(next);
        Ok(edition)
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
            let turn = READING.acquire().await;
            let edition = *editions.borrow_and_update();

            let (region, peer) = (self.clone(), peer.clone());
            let NamesPoll {
                have,
                asks,
                endpoints: known,
                on_demand: had,
                ..
            } = poll;
            let (names, early) = self
                .read(move |tx| {
                    let _turn = turn;
                    peer.verified(tx)?;
                    let on_demand = asks && tx.has_more_nodes_than(SMALL_SITE)?;
                    // Going from one way to the other, a rack starts over.
                    let mut names = news(tx, have.filter(|_| on_demand == had), on_demand)?;
                    if let Some(digest) = edition
                        .map(|it| it.endpoints)
                        .filter(|it| Some(*it) != known)
                    {
                        let from = known.filter(|_| asks);
                        names.delta = region.endpoints.delta(from, digest, Delta::between);
                        if names.delta.is_none() {
                            let racks = region.endpoints.get(digest);
                            names.endpoints = racks.map(|racks| RackEndpoints { digest, racks });
                        }
                    }
                    // A rack that starts over waits for all names, and keeps its old ones meanwhile.
                    let early = names.whole && names.position.revision == 0 && is_behind(tx)?;
                    Ok((names, early))
                })
                .await?;
            let new_epoch = have.is_none_or(|have| have.epoch != names.position.epoch);
            let changed =
                !names.changed.is_empty() || names.endpoints.is_some() || names.delta.is_some();
            // A change of name wakes no rack that looks names up: its next poll tells it.
            let heeded = |it: Option<Edition>| {
                it.map(|it| Edition {
                    last_change: if names.on_demand { 0 } else { it.last_change },
                    ..it
                })
            };
            if early && Instant::now() >= deadline {
                return Err(Error::unavailable("the site's names are not gathered yet"));
            } else if early {
                sleep(PACE).await;
            } else if names.whole
                || new_epoch
                || changed
                || timeout_at(
                    deadline,
                    editions.wait_for(|now| heeded(*now) != heeded(edition)),
                )
                .await
                .is_err()
            {
                return Ok(names);
            }
        }
    }

    pub(super) async fn look_up(
        self: &Arc<Self>,
        peer: Peer,
        query: NameQuery,
    ) -> Result<Option<(Id, Listing)>, Error> {
        let turn = LOOKING_UP.acquire().await;
        self.read(move |tx| {
            let _turn = turn;
            peer.verified(tx)?;
            Ok(match query {
                NameQuery::Name(name) => tx.listing_of(&name)?,
                NameQuery::Address(ip) => tx.listing_at(ip)?,
            })
        })
        .await
    }
}

fn is_behind(tx: &Tx<'_>) -> Result<bool, Error> {
    // Without a domain, nobody can ask for them.
    Ok(tx.names_revision()? != tx.position().revision && tx.site()?.domain.is_some())
}

fn endpoints(tx: &Tx<'_>) -> Result<Endpoints, Error> {
    let joined = BTreeSet::from_iter(tx.keys(tables::RACKS)?);
    let all = tx.entries(tables::ENDPOINTS)?.into_iter();
    Ok(all
        .filter(|(rack, _)| joined.contains(rack))
        .filter_map(|(rack, endpoint)| Some((rack.parse().ok()?, endpoint)))
        .collect())
}

fn news(tx: &Tx<'_>, have: Option<Position>, on_demand: bool) -> Result<Names, Error> {
    let since = match have {
        Some(have) if on_demand && tx.has_more_names_since(have.revision, CORRECTIONS)? => None,
        Some(have) if tx.has_passed(have)? => Some(have.revision),
        _ => None,
    };
    let mut changed = match since {
        None if on_demand => Vec::new(),
        _ => tx.names_since(since.unwrap_or(0))?,
    };
    changed.retain(|(_, listing)| since.is_some() || listing.is_some());
    Ok(Names {
        position: Position {
            revision: tx.names_revision()?,
            ..tx.position()
        },
        whole: since.is_none(),
        changed,
        endpoints: None,
        delta: None,
        on_demand,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::{State, Time};

    #[test]
    fn racks_that_come_up_one_by_one_cost_messages_in_step_with_their_number() {
        // A rack joins at each look.
        let messages = |racks: u32| {
            let (editions, start) = (Editions::default(), Instant::now());
            let (mut all, mut last, mut sent) = (Endpoints::new(), None::<Announced>, 0);
            let mut look = |all: &Endpoints, at: Duration| {
                let next =
                    Announced::next(last, start + at, &editions, || Ok(all.clone())).unwrap();
                if last.replace(next).is_none_or(|it| it.digest != next.digest) {
                    sent += all.len();
                }
                editions.get(next.digest).unwrap()
            };
            for number in 0..racks {
                all.insert(
                    format!("dc{number}").parse().unwrap(),
                    RackEndpoint::default(),
                );
                let told = look(&all, PACE * number);
                assert!(told == all || number > 8);
            }
            let minutes_later = |count: u64| PACE * racks + Duration::from_secs(60 * count);
            assert_eq!(look(&all, minutes_later(1)), all);
            // A look that finds nothing new holds nothing back.
            look(&all, minutes_later(2));
            all.pop_first();
            assert_eq!(look(&all, minutes_later(2) + PACE), all);
            sent
        };
        for racks in [100, 1000] {
            assert!(messages(racks) < 12 * racks as usize);
        }
    }

    #[test]
    fn only_a_change_of_name_or_address_travels() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::store::Store::open(folder.path()).unwrap();
        let mut have = None;
        let mut sent_after = |change: &dyn Fn(&mut Tx<'_>) -> Result<(), crate::store::Error>| {
            let work = |tx: &mut Tx<'_>| {
                change(tx)?;
                tx.follow_names()?;
                news(tx, have, false)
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

    #[test]
    fn a_rack_that_looks_names_up_hears_of_a_few_changes_and_forgets_after_many() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::store::Store::open(folder.path()).unwrap();
        let mut have = None;
        for (numbers, told) in [
            (0..1, (true, 0)),
            (1..201, (false, 200)),
            (201..402, (true, 0)),
        ] {
            let node = |number: u16| {
                crate::test_node(&format!("n{number}"), number, |it| {
                    it.ip = Some(u32::from(number).into())
                })
            };
            let work = |tx: &mut Tx<'_>| {
                tx.put_nodes(&Vec::from_iter(numbers.map(node)))?;
                tx.follow_names()?;
                news(tx, have, true)
            };
            let (names, _) = store.transact("test", Time::now(), work).unwrap();
            have = Some(names.position);
            assert_eq!((names.whole, names.changed.len()), told);
        }
    }
}
