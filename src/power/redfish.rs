//! Redfish. It follows links from the service root, and uses basic
//! authentication, since a BMC has few sessions to give.

use super::{
    Error, Result, Trust,
    driver::Driver,
    http::{Answer, Call, Credentials, Http},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use rackd_model::{Secret, Server};
use rackd_protocol::api::Power;
use reqwest::{Method, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use std::sync::Arc;
use tokio::sync::OnceCell;

const ROOT: &str = "/redfish/v1/";
/// Some BMCs redirect to add or drop a last slash.
const REDIRECTS: usize = 3;

pub(crate) struct Redfish<'a> {
    http: Http<'a>,
    system: OnceCell<String>,
}

#[derive(Deserialize)]
struct Link {
    #[serde(rename = "@odata.id")]
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    systems: Link,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Collection {
    members: Vec<Link>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct System {
    #[serde(rename = "@odata.etag")]
    etag: Option<String>,
    power_state: Option<String>,
    boot: Option<Boot>,
    actions: Option<Actions>,
    /// Where changes go that wait for the next boot, on BMCs that have such a place.
    #[serde(rename = "@Redfish.Settings")]
    settings: Option<Settings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    settings_object: Option<Link>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Boot {
    boot_source_override_target: Option<String>,
    boot_source_override_enabled: Option<String>,
}

#[derive(Deserialize)]
struct Actions {
    #[serde(rename = "#ComputerSystem.Reset")]
    reset: Option<Reset>,
}

#[derive(Deserialize)]
struct Reset {
    target: String,
    #[serde(rename = "ResetType@Redfish.AllowableValues")]
    allowed: Option<Vec<String>>,
}

impl<'a> Redfish<'a> {
    pub(crate) fn new(
        server: &'a Server,
        trust: &'a Arc<Trust>,
        login: Option<(&str, &Secret)>,
    ) -> Result<Self> {
        let credentials = login.map(|(user, password)| {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
            Credentials {
                header: format!("Basic {encoded}"),
                hidden: vec![encoded, password.expose().to_owned()],
                called: format!("the user {user} or its password"),
            }
        });
        Ok(Self {
            http: Http::new(server, trust, credentials)?,
            system: OnceCell::new(),
        })
    }

    fn refusal(&self, what: &str) -> Error {
        Error::refused(format!("{} {what}", self.http.server.address))
    }

    /// The path of a link, which must not lead the password to another server.
    fn path(&self, link: &str) -> Result<String> {
        let here = self.http.server.address.to_string();
        match link.strip_prefix(&here).unwrap_or(link) {
            path if path.starts_with('/') && !path.starts_with("//") => Ok(path.to_owned()),
            _ => Err(self.refusal(&format!(
                "points to {}, which rackd does not follow; correct the address",
                self.http.quote(link)
            ))),
        }
    }

    async fn get<T: DeserializeOwned>(&self, link: &str, what: &str) -> Result<(T, Answer)> {
        let mut path = self.path(link)?;
        for _ in 0..=REDIRECTS {
            let answer = self.http.send(Call::bare(Method::GET, &path)).await?;
            match answer.header(header::LOCATION) {
                Some(next) if answer.status.is_redirection() => path = self.path(next)?,
                _ => {
                    let answer = self.http.accept(answer)?;
                    return Ok((self.http.read(&answer, what)?, answer));
                }
            }
        }
        Err(self.refusal("redirects without end"))
    }

    async fn find_system(&self) -> Result<String> {
        let given = &self.http.server.address.path;
        if !["", "/redfish/v1", "/redfish/v1/Systems"].contains(&given.trim_end_matches('/')) {
            return Ok(given.clone());
        }
        let (root, _) = self.get::<Root>(ROOT, "a Redfish service root").await?;
        let (all, _) = (self.get::<Collection>(&root.systems.id, "a list of systems")).await?;
        match &all.members[..] {
            [only] => self.path(&only.id),
            [] => Err(self.refusal("lists no system; check the user's permissions")),
            several => {
                let paths: Vec<_> = several.iter().map(|link| &*link.id).collect();
                Err(Error::unconfigured(format!(
                    "{} has {} systems; end the address with the path of one: {}",
                    self.http.server.address,
                    paths.len(),
                    self.http.quote(&paths.join(", "))
                )))
            }
        }
    }

    async fn system_path(&self) -> Result<&str> {
        Ok(self.system.get_or_try_init(|| self.find_system()).await?)
    }

    async fn read(&self, path: &str) -> Result<System> {
        let (mut system, answer) = self.get::<System>(path, "a Redfish system").await?;
        let sent = answer.header(header::ETAG).map(str::to_owned);
        system.etag = sent.or(system.etag);
        Ok(system)
    }

    /// Sets the override at `path`, and reads it back: some BMCs accept it
    /// and change nothing.
    async fn set_override(&self, path: &str, etag: Option<&str>) -> Result<()> {
        let change = json!({
            "Boot": { "BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": "Pxe" }
        });
        // Some demand the tag, some refuse their own weak one, and some refuse any.
        let mut tags = vec![etag, etag.map(|tag| tag.trim_start_matches("W/")), None];
        tags.dedup();
        for if_match in tags {
            let call = Call::json(Method::PATCH, path, &change)?;
            let answer = self.http.send(Call { if_match, ..call }).await?;
            if answer.status != StatusCode::PRECONDITION_FAILED || if_match.is_none() {
                self.http.accept(answer)?;
                break;
            }
        }
        let kept = self.read(path).await?.boot.is_some_and(|boot| {
            boot.boot_source_override_target.as_deref() == Some("Pxe")
                && boot.boot_source_override_enabled.as_deref() != Some("Disabled")
        });
        kept.then_some(()).ok_or_else(|| {
            let what = "did not keep the order to boot from the network; \
                        enable PXE in the machine's firmware";
            self.refusal(what).transient(true)
        })
    }
}

impl Driver for Redfish<'_> {
    async fn state(&self) -> Result<Power> {
        let system = self.read(self.system_path().await?).await?;
        match system.power_state.as_deref() {
            Some("Off") => Ok(Power::Off),
            Some("On" | "PoweringOn" | "PoweringOff" | "Paused") => Ok(Power::On),
            _ => Err(self.refusal("tells no power state").transient(true)),
        }
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let system = self.read(self.system_path().await?).await?;
        let reset = system.actions.and_then(|actions| actions.reset);
        let reset = reset.ok_or_else(|| self.refusal("offers no reset action"))?;
        let offers = |kind: &str| reset.allowed.iter().flatten().any(|it| it == kind);
        let kind = match to {
            Power::On if offers("ForceOn") && !offers("On") => "ForceOn",
            Power::On => "On",
            _ => "ForceOff",
        };
        let path = self.path(&reset.target)?;
        let call = Call::json(Method::POST, &path, &json!({ "ResetType": kind }))?;
        self.http.call(call).await.map(drop)
    }

    async fn boot_from_network(&self) -> Result<()> {
        let path = self.system_path().await?;
        let system = self.read(path).await?;
        let pending = system.settings.and_then(|it| it.settings_object);
        let direct = self.set_override(path, system.etag.as_deref()).await;
        match (direct, pending) {
            (Err(error), Some(link)) if error.code == rackd_protocol::api::PowerFault::Refused => {
                let path = self.path(&link.id)?;
                let etag = self.read(&path).await?.etag;
                self.set_override(&path, etag.as_deref()).await
            }
            (result, _) => result,
        }
    }
}
