//! A receiver of webhooks that answers as it is told, and keeps what it took.

use crate::harness::{
    Outcome, Rackctl, Site, programs,
    stand_in::{Asked, StandIn, status},
    wait_for,
};
use rackd_lab::Host;
use rackd_protocol::api::{Event, Status, WebhookStatus};
use serde_json::json;
use std::{
    process::Command,
    sync::{Arc, Mutex},
};

pub const KEY: &str = "whsec_dGhlIGZpcnN0IGtleSBvZiB0aGUgdGVzdHMsIDMyIEI=";
pub const TAKES: &str = "204 No Content";

const VERIFY: &str = "import json, sys, standardwebhooks as w; \
    [w.Webhook(sys.argv[1]).verify(*it) for it in json.load(open(sys.argv[2]))]";

pub struct Receiver {
    pub server: StandIn,
    answer: Arc<Mutex<&'static str>>,
    taken: Arc<Mutex<Vec<Asked>>>,
}

impl Receiver {
    /// Beside the region, which is given the secret `hook`.
    pub fn start(site: &Site) -> Self {
        Self::on(site, &site.region.host, "127.0.0.1:0")
    }

    pub fn on(site: &Site, host: &Host, address: &str) -> Self {
        site.ctl().with_input("secret set hook", KEY).expect(0);
        let (answer, taken) = (Arc::new(Mutex::new(TAKES)), Arc::<Mutex<Vec<_>>>::default());
        let (told, kept) = (answer.clone(), taken.clone());
        let server = StandIn::on(host, address, move |asked| {
            let answer = *told.lock().unwrap();
            if answer == TAKES {
                kept.lock().unwrap().push(asked.clone());
            }
            status(answer)
        });
        Self {
            server,
            answer,
            taken,
        }
    }

    pub fn table(&self, name: &str, more: &str) -> String {
        let url = &self.server.url;
        format!("\n[webhook.{name}]\nurl = '{url}/in'\nsecret = {{ secret = 'hook' }}\n{more}\n")
    }

    /// A status line, with any headers after it.
    pub fn answer(&self, answer: &'static str) {
        *self.answer.lock().unwrap() = answer;
    }

    /// What it has answered with success.
    pub fn taken(&self) -> Vec<Asked> {
        self.taken.lock().unwrap().clone()
    }

    pub fn events(&self) -> Vec<Event> {
        let data = self.taken().into_iter().map(|it| it.json()["data"].take());
        data.filter_map(|it| serde_json::from_value(it).ok())
            .collect()
    }
}

/// Waits until the status of the webhook `cmdb` meets a condition.
#[track_caller]
pub fn wait_for_hook(ctl: &Rackctl, holds: impl Fn(&WebhookStatus) -> bool) -> WebhookStatus {
    wait_for("the webhook's status", || {
        let hooks = ctl.json::<Status>("status").region.unwrap().webhooks;
        (hooks.into_iter()).find(|it| it.name.as_str() == "cmdb" && holds(it))
    })
}

#[track_caller]
pub fn caught_up(ctl: &Rackctl) -> WebhookStatus {
    wait_for_hook(ctl, |it| it.backlog == 0 && it.error.is_none())
}

/// Whether the Standard Webhooks project's own library takes them all.
pub fn verifies(site: &Site, key: &str, messages: &[Asked]) -> bool {
    let python = programs().rackd;
    let python = python.with_file_name("../standardwebhooks/bin/python");
    assert!(
        python.is_file(),
        "standardwebhooks is missing: scripts/test installs it, with the package python3-venv"
    );
    let pairs = Vec::from_iter(messages.iter().map(|it| (&it.body, &it.headers)));
    let file = site.write("messages.json", json!(pairs).to_string());
    let outcome = Outcome::of(Command::new(python).args(["-c", VERIFY, key, &file]));
    let refused = outcome.stderr.contains("No matching signature found");
    assert!(refused || outcome.code == 0, "{outcome:?}");
    !refused
}
