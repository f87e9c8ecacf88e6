//! Chromium or Firefox on a host of the transit network, driven through WebDriver.
//! Whatever looks for something on the page waits until it is there.

mod chromium;
mod firefox;

use super::{Site, TIMEOUT};
use base64::prelude::{BASE64_STANDARD, Engine};
use chromium::Chromium;
use firefox::Firefox;
use rackd_lab::{Host, wait_for};
use serde_json::{Value, json};
use std::{fs, net::TcpStream, path::Path, process::Command};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Make {
    Chromium,
    Firefox,
}

impl Make {
    /// The one that `RACKD_BROWSER` names, or else Chromium.
    pub fn chosen() -> Self {
        match std::env::var("RACKD_BROWSER").as_deref() {
            Ok("firefox") => Self::Firefox,
            Ok("chromium") | Err(_) => Self::Chromium,
            Ok(other) => panic!("RACKD_BROWSER is {other}: give chromium or firefox"),
        }
    }
}

/// The driver's word for why a command failed.
#[derive(Debug)]
pub struct Refused(#[expect(dead_code, reason = "a failing test prints it")] String);

enum Driver {
    Chromium(Chromium),
    Firefox(Firefox),
}

pub struct Browser {
    pub host: Host,
    driver: Driver,
}

impl Browser {
    /// With the region's CA among its roots, as an operator would add it.
    pub fn trusting(site: &Site) -> Self {
        Self::start(site, Make::chosen(), true)
    }

    pub fn new(site: &Site) -> Self {
        Self::start(site, Make::chosen(), false)
    }

    /// Each browser of a site has a host of its own.
    pub fn start(site: &Site, make: Make, trusting: bool) -> Self {
        let folder = |number| site.scratch.dir().join(format!("desk{number}"));
        let number = (0..10).find(|it| !folder(*it).exists()).unwrap();
        let home = folder(number);
        let store = home.join(match make {
            Make::Chromium => ".pki/nssdb",
            Make::Firefox => "profile",
        });
        fs::create_dir_all(&store).unwrap();
        if trusting {
            trust_region(site, &store);
        }
        let host = site.scratch.host(&format!("desk{number}")).unwrap();
        // Chromium drops its requests when an address appears. A kernel may have no IPv6.
        host.sysctl("net/ipv6/conf/default/disable_ipv6", "1").ok();
        let address = format!("198.18.0.5{number}/24");
        (site.transit.plug(&host, "eth0", None, Some(&address))).unwrap();
        let driver = match make {
            Make::Chromium => Driver::Chromium(Chromium::start(&host, &home)),
            Make::Firefox => Driver::Firefox(Firefox::start(&host, &home, &store)),
        };
        Self { host, driver }
    }

    /// One command, by its path in WebDriver.
    pub fn ask(&self, path: &str, body: Value) -> Result<Value, Refused> {
        match &self.driver {
            Driver::Chromium(it) => it.ask(path, body),
            Driver::Firefox(it) => it.ask(path, body),
        }
    }

    /// Goes on from the page that warns of an unknown certificate.
    pub fn pass_warning(&self) {
        if let Driver::Chromium(_) = self.driver {
            self.click("#details-button", "");
            return self.click("#proceed-link", "");
        }
        // Newer releases keep the buttons in a shadow root.
        let script = "const card = document.querySelector('net-error-card')?.shadowRoot;
            const ids = ['exception-button', 'advanced-button', 'exceptionDialogButton', 'advancedButton'];
            ids.map(id => (card ?? document).getElementById(id)).find(it => it?.checkVisibility())?.click();
            return !document.documentURI.startsWith('about:')";
        self.eventually("the warning to go", || {
            (self.run_with(script, &[]).ok()? == true).then_some(())
        });
    }

    /// Sets the size of the window, of which the browser's own bars take a part.
    pub fn resize(&self, width: u32, height: u32) {
        let size = json!({ "width": width, "height": height });
        self.ask("/window/rect", size).unwrap();
    }

    /// Writes `NAME.png` into the folder `RACKD_SCREENSHOTS`, if that is set.
    pub fn screenshot(&self, name: &str) {
        if let Some(folder) = std::env::var_os("RACKD_SCREENSHOTS") {
            let shot = self.ask("/screenshot", json!({ "full": false })).unwrap();
            let png = BASE64_STANDARD.decode(shot.as_str().unwrap()).unwrap();
            fs::write(Path::new(&folder).join(format!("{name}.png")), png).unwrap();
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

    fn run_with(&self, script: &str, args: &[&str]) -> Result<Value, Refused> {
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
        // The console ignores a button that has just come under a resting pointer.
        // Firefox skips a move to where the last one ended, whatever was clicked since.
        let away = [1, 0].map(|x| json!({ "type": "pointerMove", "x": x, "y": 0, "duration": 0 }));
        self.pointer(json!(away));
        self.eventually(&format!("a click on {selector} with {text:?}"), || {
            let id = self.find(&format!("{selector}:not(:disabled)"), text)?;
            self.ask(&format!("/element/{id}/click"), json!({})).ok()
        });
    }

    /// Moves the pointer onto an element, and leaves it there.
    #[track_caller]
    pub fn point_at(&self, selector: &str, text: &str) {
        let origin = json!({ ELEMENT: self.see(selector, text) });
        let onto =
            json!({ "type": "pointerMove", "origin": origin, "x": 0, "y": 0, "duration": 0 });
        self.pointer(json!([onto]));
    }

    /// Clicks wherever the pointer is, once after each of these pauses, in milliseconds.
    #[track_caller]
    pub fn click_here(&self, pauses: &[u32]) {
        let click = |pause| {
            let [down, up] =
                ["pointerDown", "pointerUp"].map(|way| json!({ "type": way, "button": 0 }));
            [json!({ "type": "pause", "duration": pause }), down, up]
        };
        self.pointer(pauses.iter().flat_map(click).collect());
    }

    #[track_caller]
    fn pointer(&self, actions: Value) {
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
        self.ask("/actions", json!({ "actions": [mouse] })).unwrap();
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
        match &self.driver {
            Driver::Chromium(it) => it.errors(),
            Driver::Firefox(it) => it.errors(),
        }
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

fn trust_region(site: &Site, store: &Path) {
    let ca = site.write("ca.pem", site.ctl().ok("token ca"));
    let store = format!("sql:{}", store.display());
    let certutil = |words: &[&str]| {
        let words = [&["-d", &store], words].concat();
        site.region.host.run("certutil", &words).unwrap();
    };
    certutil(&["-N", "--empty-password"]);
    certutil(&["-A", "-n", "rackd", "-t", "C,,", "-i", &ca]);
}

/// Starts a program that keeps all its files in `home`, and connects to it.
fn listening(host: &Host, home: &Path, name: &str, command: &mut Command, at: &str) -> TcpStream {
    for name in [
        "XDG_CONFIG_HOME",
        "XDG_CACHE_HOME",
        "XDG_DATA_HOME",
        "XDG_RUNTIME_DIR",
    ] {
        command.env_remove(name);
    }
    let process = host.spawn(name, command.env("HOME", home).env("TMPDIR", home));
    let process = process.unwrap();
    super::wait_for(&format!("{name} to listen"), || {
        process.check().unwrap();
        host.enter(|| TcpStream::connect(at).ok()).unwrap()
    })
}
