//! Chromium on a host of the transit network, driven through WebDriver.
//! Whatever looks for something on the page waits until it is there.

use super::{Site, TIMEOUT, wait_until};
use rackd_lab::{Host, tool, wait_for};
use reqwest::blocking::{Client, ClientBuilder};
use serde_json::{Value, json};
use std::{fs, net::TcpStream, path::PathBuf};

const DRIVER: &str = "127.0.0.1:9515";
/// Where WebDriver puts an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// WebDriver's codes for the keys that have no character.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const END: &str = "\u{e010}";
    pub const DOWN: &str = "\u{e015}";
}

pub struct Browser {
    pub host: Host,
    client: Client,
    /// The URL of the driver's session.
    session: String,
}

impl Browser {
    /// With the region's CA among its roots, as an operator would add it.
    pub fn trusting(site: &Site) -> Self {
        let store = home(site).join(".pki/nssdb");
        fs::create_dir_all(&store).unwrap();
        let ca = site.write("ca.pem", site.ctl().ok("token ca"));
        let store = format!("sql:{}", store.display());
        let certutil = |words: &[&str]| {
            let words = [&["-d", &store], words].concat();
            site.region.host.run("certutil", &words).unwrap();
        };
        certutil(&["-N", "--empty-password"]);
        certutil(&["-A", "-n", "rackd", "-t", "C,,", "-i", &ca]);
        Self::new(site)
    }

    pub fn new(site: &Site) -> Self {
        let (host, home) = (site.scratch.host("desk").unwrap(), home(site));
        // Chromium drops its requests when an address appears. A kernel may have no IPv6.
        host.sysctl("net/ipv6/conf/default/disable_ipv6", "1").ok();
        let address = Some("198.18.0.50/24");
        site.transit.plug(&host, "eth0", None, address).unwrap();
        fs::create_dir_all(&home).unwrap();
        let mut command = host.command("chromedriver").unwrap();
        command.arg("--port=9515").env("HOME", &home);
        for name in ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
            command.env_remove(name);
        }
        let driver = host.spawn("chromedriver", command.env("TMPDIR", &home));
        let driver = driver.unwrap();
        wait_until("chromedriver to listen", || {
            driver.check().unwrap();
            host.enter(|| TcpStream::connect(DRIVER).is_ok()).unwrap()
        });
        // Its thread, and so its sockets, stay in the namespace where it is built.
        let client = ClientBuilder::from(rackd_fetch::plain()).timeout(TIMEOUT * 2);
        let client = host.enter(|| client.build()).unwrap().unwrap();
        let mut browser = Self {
            host,
            client,
            session: format!("http://{DRIVER}/session"),
        };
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

    /// One command, or the driver's word for why it failed.
    pub fn ask(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = (self.client.post(format!("{}{path}", self.session)))
            .header("content-type", "application/json")
            .body(body.to_string());
        let text = request.send().unwrap().text().unwrap();
        let value = serde_json::from_str::<Value>(&text).unwrap()["value"].take();
        match value.get("error").and(value.get("message")) {
            Some(message) => Err(message.to_string()),
            None => Ok(value),
        }
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.ask("/url", json!({ "url": url })).unwrap();
    }

    /// Runs a function's body in the page, and waits for a promise that it returns.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.run_with(script, &[]).unwrap()
    }

    fn run_with(&self, script: &str, args: &[&str]) -> Result<Value, String> {
        self.ask("/execute/sync", json!({ "script": script, "args": args }))
    }

    /// The text of each visible element that a selector finds, at this moment.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter(it => it.checkVisibility()).map(it => it.innerText)";
        let found = self.run_with(script, &[selector]).unwrap_or(json!([]));
        serde_json::from_value(found).unwrap()
    }

    /// Waits for a visible element whose text holds `text`, and returns its id.
    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) -> String {
        self.eventually(&format!("{selector} with {text:?}"), || {
            self.find(selector, text)
        })
    }

    /// Waits until a selector finds this many visible elements.
    #[track_caller]
    pub fn count(&self, selector: &str, number: usize) {
        self.eventually(&format!("{number} of {selector}"), || {
            (self.texts(selector).len() == number).then_some(())
        });
    }

    /// With the pointer, so the element must be enabled and uncovered.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.eventually(&format!("a click on {selector} with {text:?}"), || {
            let id = self.find(&format!("{selector}:not(:disabled)"), text)?;
            self.ask(&format!("/element/{id}/click"), json!({})).ok()
        });
    }

    /// Replaces what a field holds, key by key.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        let id = self.see(selector, "");
        // Ctrl-A, all keys up, and Backspace.
        let keys = json!({ "text": format!("\u{e009}a\u{e000}\u{e003}{text}") });
        self.ask(&format!("/element/{id}/value"), keys).unwrap();
    }

    /// Sends keys to whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key }));
        let strokes: Vec<Value> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.ask("/actions", json!({ "actions": [keyboard] }))
            .unwrap();
    }

    /// What the page has logged as errors since the last call, but for failed requests.
    pub fn errors(&self) -> Vec<String> {
        let log = self.ask("/se/log", json!({ "type": "browser" })).unwrap();
        let entries = log.as_array().unwrap().iter();
        let own = entries.filter(|entry| entry["source"] != "network");
        own.map(|entry| entry["message"].to_string()).collect()
    }

    fn find(&self, selector: &str, text: &str) -> Option<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter(it => (it.closest('select') ?? it).checkVisibility())
            .find(it => (it.innerText ?? '').includes(arguments[1]))";
        let found = self.run_with(script, &[selector, text]).ok()?;
        Some(found[ELEMENT].as_str()?.to_owned())
    }

    #[track_caller]
    fn eventually<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        match wait_for(what, TIMEOUT, || Ok(probe())) {
            Ok(found) => found,
            Err(error) => {
                let (page, errors) = (self.texts("body").concat(), self.errors());
                panic!("{error}; the page logged {errors:#?}, and shows:\n{page}")
            }
        }
    }
}

impl Drop for Browser {
    /// Chromium then ends by itself. If it does not, it goes with its namespace.
    fn drop(&mut self) {
        drop(self.client.delete(&self.session).send());
    }
}

fn home(site: &Site) -> PathBuf {
    site.scratch.dir().join("desk")
}
