//! Firefox, through its own Marionette protocol, since Debian has no geckodriver.
//! That is WebDriver's commands under other names, each sent as `LENGTH:JSON`.

use super::{Refused, listening};
use crate::harness::TIMEOUT;
use rackd_lab::Host;
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    sync::Mutex,
};

const MARIONETTE: &str = "127.0.0.1:2828";

pub struct Firefox(Mutex<BufReader<TcpStream>>);

impl Firefox {
    /// `profile` is a folder, which may hold a store of certificates.
    pub fn start(host: &Host, home: &Path, profile: &Path) -> Self {
        fs::write(profile.join("user.js"), include_str!("firefox-prefs.js")).unwrap();
        let mut command = host.command("firefox-esr").unwrap();
        // Its log of errors can be read only with system access.
        let flags = "--headless --no-remote --marionette --remote-allow-system-access --profile";
        command.args(flags.split(' ')).arg(profile);
        command.envs([
            ("MOZ_HEADLESS_WIDTH", "1440"),
            ("MOZ_HEADLESS_HEIGHT", "1000"),
        ]);
        let stream = listening(host, home, "firefox", &mut command, MARIONETTE);
        stream.set_read_timeout(Some(TIMEOUT * 2)).unwrap();
        let mut stream = BufReader::new(stream);
        assert_eq!(receive(&mut stream)["marionetteProtocol"], 3);
        let browser = Self(Mutex::new(stream));
        browser.command("WebDriver:NewSession", json!({})).unwrap();
        let size = json!({ "width": 1440, "height": 1000 });
        browser.ask("/window/rect", size).unwrap();
        browser
    }

    pub fn ask(&self, path: &str, mut body: Value) -> Result<Value, Refused> {
        // Firefox ignores the key that lets go of the others, but does so after each command.
        if let Some((held, rest)) = (body["text"].as_str()).and_then(|it| it.split_once('\u{e000}'))
        {
            self.ask(path, json!({ "text": held }))?;
            return self.ask(path, json!({ "text": rest }));
        }
        let mut path = path;
        if let Some((id, rest)) = path
            .strip_prefix("/element/")
            .and_then(|it| it.split_once('/'))
        {
            (body["id"], path) = (id.into(), rest);
        }
        let name = match path {
            "click" => "ElementClick",
            "value" => "ElementSendKeys",
            "/actions" => "PerformActions",
            "/back" => "Back",
            "/execute/sync" => "ExecuteScript",
            "/frame" => "SwitchToFrame",
            "/refresh" => "Refresh",
            "/screenshot" => "TakeScreenshot",
            "/url" => "Navigate",
            "/window" => "SwitchToWindow",
            "/window/new" => "NewWindow",
            "/window/rect" => "SetWindowRect",
            other => panic!("add Marionette's name for {other} here"),
        };
        self.command(&format!("WebDriver:{name}"), body)
    }

    fn command(&self, name: &str, body: Value) -> Result<Value, Refused> {
        let mut stream = self.0.lock().unwrap();
        let text = json!([0, 0, name, body]).to_string();
        let packet = format!("{}:{text}", text.len());
        stream.get_mut().write_all(packet.as_bytes()).unwrap();
        let mut answer = receive(&mut stream);
        if !answer[2].is_null() {
            return Err(Refused(answer[2]["message"].to_string()));
        }
        // Some results come wrapped, and some bare.
        let result = answer[3].take();
        Ok(result.get("value").unwrap_or(&result).clone())
    }

    pub fn errors(&self) -> Vec<String> {
        let context = |value| self.command("Marionette:SetContext", json!({ "value": value }));
        let script = "const errors = Services.console.getMessageArray()
                .filter(it => it instanceof Ci.nsIScriptError && it.flags === it.errorFlag)
                .filter(it => it.sourceName.startsWith('https:'));
            Services.console.reset();
            return errors.map(it => it.message)";
        context("chrome").unwrap();
        let found = self.ask("/execute/sync", json!({ "script": script, "args": [] }));
        context("content").unwrap();
        serde_json::from_value(found.unwrap()).unwrap()
    }
}

fn receive(stream: &mut BufReader<TcpStream>) -> Value {
    let mut length = Vec::new();
    stream.read_until(b':', &mut length).unwrap();
    assert_eq!(length.pop(), Some(b':'), "Firefox has hung up");
    let mut packet = vec![0; str::from_utf8(&length).unwrap().parse().unwrap()];
    stream.read_exact(&mut packet).unwrap();
    serde_json::from_slice(&packet).unwrap()
}
