//! Chromium, behind chromedriver.

use super::{Refused, listening};
use crate::harness::TIMEOUT;
use rackd_lab::{Host, tool};
use reqwest::blocking::{Client, ClientBuilder};
use serde_json::{Value, json};
use std::path::Path;

const DRIVER: &str = "127.0.0.1:9515";

pub struct Chromium {
    client: Client,
    /// The URL of the driver's session.
    session: String,
}

impl Chromium {
    pub fn start(host: &Host, home: &Path) -> Self {
        let mut command = host.command("chromedriver").unwrap();
        listening(
            host,
            home,
            "chromedriver",
            command.arg("--port=9515"),
            DRIVER,
        );
        // Its thread, and so its sockets, stay in the namespace where it is built.
        let client = ClientBuilder::from(rackd_fetch::plain()).timeout(TIMEOUT * 2);
        let client = host.enter(|| client.build()).unwrap().unwrap();
        let session = format!("http://{DRIVER}/session");
        let mut browser = Self { client, session };
        // These tests run as root, for whom Chromium has no sandbox.
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync \
            --disable-dev-shm-usage --window-size=1440,1000 --lang=en-US";
        let options = json!({
            "binary": tool("chromium").unwrap(),
            "args": Vec::from_iter(flags.split_whitespace()),
        });
        let wanted = json!({
            "goog:chromeOptions": options,
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let made = browser.ask("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", made.unwrap()["sessionId"].as_str().unwrap());
        browser
    }

    pub fn ask(&self, path: &str, body: Value) -> Result<Value, Refused> {
        let url = format!("{}{path}", self.session);
        let request = match path {
            "/screenshot" => self.client.get(url),
            _ => (self.client.post(url).body(body.to_string()))
                .header("content-type", "application/json"),
        };
        let text = request.send().unwrap().text().unwrap();
        let value = serde_json::from_str::<Value>(&text).unwrap()["value"].take();
        match value.get("error").and(value.get("message")) {
            Some(message) => Err(Refused(message.to_string())),
            None => Ok(value),
        }
    }

    pub fn errors(&self) -> Vec<String> {
        let log = self.ask("/se/log", json!({ "type": "browser" })).unwrap();
        let entries = log.as_array().unwrap().iter();
        let own = entries.filter(|entry| entry["source"] != "network");
        own.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Chromium {
    /// It then ends by itself. If it does not, it goes with its namespace.
    fn drop(&mut self) {
        drop(self.client.delete(&self.session).send());
    }
}
