//! Webhooks. They have no queue of their own: each has a place in the record
//! of events, which one of the region's processes moves on.

mod message;
mod post;
mod round;
mod sender;

pub(crate) use post::Attempt;

use super::store::{Tx, tables};
use message::Keys;
use rackd_model::{Id, Name, Secret, Site, Time, Webhook};
use rackd_protocol::api::{Error, Event, EventFilter, WebhookState, WebhookStatus};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const RECORD: &str = "webhooks";

/// There is an entry for each of the site's webhooks, and no other.
pub(crate) type Places = BTreeMap<Name, Place>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// The last event that was delivered, passed over or told of as lost.
    done: u64,
    /// The last event before it was added, which tells it from one that was pruned.
    born: u64,
    lost: u64,
    delivered: Option<Time>,
    failure: Option<Failure>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Failure {
    since: Time,
    error: String,
    /// `None` if nothing is tried until the operator acts.
    retry: Option<Time>,
}

/// A webhook's table and its secret.
#[derive(Clone, PartialEq)]
struct Setting {
    hook: Webhook,
    /// With its time, so that setting it to the same value is a change too.
    secret: Option<(Time, Secret)>,
    born: u64,
}

type Settings = BTreeMap<Name, Setting>;
/// The epoch, and the revision at which the site or a secret last changed.
type Edition = (Id, u64);

/// `None` if they are as they were when last `seen`.
fn new_settings(tx: &Tx<'_>, seen: &mut Option<Edition>) -> Result<Option<Settings>, Error> {
    let now = (tx.position().epoch, tx.catalog_revision());
    if seen.replace(now) == Some(now) {
        return Ok(None);
    }
    let (mut settings, places) = (Settings::new(), places(tx)?);
    for (name, hook) in tx.site()?.webhooks {
        let secret = match tx.get(tables::SECRETS, hook.secret.secret.as_str())? {
            Some(sealed) => Some((sealed.updated, tx.unseal(&sealed)?)),
            None => None,
        };
        let born = places.get(&name).map_or(0, |place| place.born);
        settings.insert(name, Setting { hook, secret, born });
    }
    Ok(Some(settings))
}

fn places(tx: &Tx<'_>) -> Result<Places, Error> {
    Ok(tx.get(tables::WEBHOOKS, RECORD)?.unwrap_or_default())
}

/// The oldest that are kept, if those right after `id` are not.
fn events_after(tx: &Tx<'_>, id: u64, most: usize) -> Result<Vec<Event>, Error> {
    Ok(tx.events_after(None, &EventFilter::default(), id, most)?)
}

/// Call it when a site is applied. A new webhook gets the events from now on.
pub(crate) fn follow(tx: &Tx<'_>, site: &Site) -> Result<(), Error> {
    let mut places = places(tx)?;
    if places.keys().eq(site.webhooks.keys()) {
        return Ok(());
    }
    places.retain(|name, _| site.webhooks.contains_key(name));
    for name in site.webhooks.keys() {
        places.entry(name.clone()).or_insert(Place {
            done: tx.last_event(),
            born: tx.last_event(),
            ..Place::default()
        });
    }
    Ok(tx.put(tables::WEBHOOKS, RECORD, &places)?)
}

pub(crate) fn status(tx: &Tx<'_>) -> Result<Vec<WebhookStatus>, Error> {
    let describe = |(name, place): (Name, Place)| {
        let next = events_after(tx, place.done, 1)?.pop();
        let passed = next.map_or(place.done, |event| event.id - 1);
        let failure = place.failure.as_ref();
        Ok(WebhookStatus {
            name,
            state: match failure.map(|it| it.retry) {
                None => WebhookState::Ok,
                Some(Some(_)) => WebhookState::Failing,
                Some(None) => WebhookState::Stopped,
            },
            backlog: tx.last_event().saturating_sub(passed),
            lost: place.lost + (passed - place.done),
            last_delivered: place.delivered,
            error: failure.map(|it| it.error.clone()),
            failing_since: failure.map(|it| it.since),
            next_attempt: failure.and_then(|it| it.retry),
        })
    };
    places(tx)?.into_iter().map(describe).collect()
}

/// For a plan: the webhooks whose secret is missing, or is no key.
pub(crate) fn warnings(tx: &Tx<'_>, site: &Site) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    for (name, hook) in &site.webhooks {
        let secret = &hook.secret.secret;
        if let Err(reason) = Keys::of(secret, tx.secrets([secret])?.get(secret)) {
            warnings.push(format!("webhook {name} can send nothing yet: {reason}"));
        }
    }
    Ok(warnings)
}

/// Refuses a value that would stop a webhook.
pub(crate) fn check_secret(tx: &Tx<'_>, name: &Name, value: &Secret) -> Result<(), Error> {
    if places(tx)?.is_empty() {
        return Ok(());
    }
    let mut hooks = tx.site()?.webhooks.into_iter();
    let user = hooks.find(|(_, hook)| hook.secret.secret == *name);
    match user.zip(Keys::of(name, Some(value)).err()) {
        Some(((hook, _), reason)) => Err(Error::invalid(format!(
            "nothing was changed, since webhook {hook} signs with it: {reason}"
        ))),
        None => Ok(()),
    }
}
