//! Keeps a task for each webhook, while this process has the lead. No task
//! holds the database while it waits for its receiver.

use super::{
    Setting, Settings, Tx, new_settings,
    round::{Dispatcher, RETRY, Wait},
};
use crate::{Region, store::Lead};
use rackd_model::Name;
use rackd_protocol::api::Error;
use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// The least time between two looks at the events, so that a storm of them
/// costs the database little.
const GATHER: Duration = Duration::from_millis(500);
/// How often the lead is asked for, or made sure of.
const LEAD_INTERVAL: Duration = Duration::from_secs(2);

type Task = (watch::Sender<Setting>, AbortOnDropHandle<()>);

impl Region {
    pub async fn keep_sending_webhooks(self: Arc<Self>) {
        loop {
            let Err(error) = self.supervise().await;
            tracing::debug!("cannot send webhooks: {error}");
            sleep(RETRY).await;
        }
    }

    async fn supervise(self: &Arc<Self>) -> Result<Infallible, Error> {
        let mut news = self.events.subscribe();
        let (mut seen, mut wanted) = (None, Settings::new());
        let (mut lead, mut tasks) = (Lead::default(), BTreeMap::<Name, Task>::new());
        loop {
            news.mark_unchanged();
            let look = move |tx: &Tx<'_>| Ok((new_settings(tx, &mut seen)?, seen));
            let (changed, now) = self.read(look).await?;
            (wanted, seen) = (changed.unwrap_or(wanted), now);
            lead = match wanted.is_empty() {
                true => Lead::default(),
                false => self.with_store(|store| store.seek_lead(lead)).await?,
            };
            // A task ends only by a panic, and then starts afresh.
            tasks.retain(|name, (_, task)| wanted.contains_key(name) && !task.is_finished());
            for (name, setting) in wanted.iter().filter(|_| lead.held) {
                let (told, _) = tasks.entry(name.clone()).or_insert_with(|| {
                    tracing::info!("this process sends the events of webhook {name}");
                    let (told, heard) = watch::channel(setting.clone());
                    let task = tokio::spawn(self.clone().keep_delivering(name.clone(), heard));
                    (told, AbortOnDropHandle::new(task))
                });
                if *told.borrow() != *setting {
                    told.send_replace(setting.clone());
                }
            }
            sleep(GATHER).await;
            let limit = match wanted.is_empty() {
                true => Duration::MAX,
                false => LEAD_INTERVAL,
            };
            drop(timeout(limit, news.changed()).await);
        }
    }

    /// A change of setting cuts any pause short.
    async fn keep_delivering(self: Arc<Self>, name: Name, mut setting: watch::Receiver<Setting>) {
        let mut news = self.events.subscribe();
        let mut dispatcher = Dispatcher::new(self, name.clone());
        loop {
            news.mark_unchanged();
            setting.mark_unchanged();
            let wait = dispatcher.round().await.unwrap_or_else(|error| {
                tracing::debug!("webhook {name}: {error}");
                Wait::Pause(RETRY)
            });
            let waited = async {
                match wait {
                    Wait::Nothing => {}
                    Wait::Events => drop(tokio::join!(sleep(GATHER), news.changed())),
                    Wait::Pause(pause) => sleep(pause).await,
                    Wait::EventsOrPause(pause) => {
                        drop(tokio::join!(sleep(GATHER), timeout(pause, news.changed())));
                    }
                    Wait::Operator => std::future::pending().await,
                }
            };
            tokio::select! {
                Ok(()) = setting.changed() => {}
                () = waited => {}
            }
        }
    }
}
