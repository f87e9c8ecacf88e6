//! Redfish. It follows links from the service root, and uses basic
//! authentication, since a BMC has few sessions to give.

mod boot;
mod media;
mod requests;

pub use media::Medium;

use super::{
    Error, Result, Trust,
    driver::Driver,
    http::{Credentials, Http},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use boot::Target;
use rackd_model::{Secret, Server};
use rackd_protocol::api::Power;
use serde::Deserialize;
use serde_json::json;
use std::{sync::Arc, time::Duration};
use tokio::sync::OnceCell;

const ROOT: &str = "/redfish/v1/";
/// NVIDIA's servers list their GPUs' board as a system of its own.
const GPU_BOARD: &str = "/HGX_Baseboard_";

pub(crate) struct Redfish<'a> {
    http: Http<'a>,
    system: OnceCell<String>,
    /// The system and its manager, as far as virtual media need them.
    owners: OnceCell<media::Owners>,
    /// What it boots from in place of PXE.
    medium: Option<&'a Medium>,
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
    power_state: Option<String>,
    actions: Option<Actions>,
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
    /// Where other BMCs list those.
    #[serde(rename = "@Redfish.ActionInfo")]
    info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ActionInfo {
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parameter {
    name: String,
    allowable_values: Option<Vec<String>>,
}

/// Whether a BMC's list has `word`.
fn lists(values: &Option<Vec<String>>, word: &str) -> bool {
    values.iter().flatten().any(|it| it == word)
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
            owners: OnceCell::new(),
            medium: None,
        })
    }

    pub(crate) fn booting_from(self, medium: Option<&'a Medium>) -> Self {
        Self { medium, ..self }
    }

    fn refusal(&self, what: &str) -> Error {
        Error::refused(format!("{} {what}", self.http.server.address))
    }

    async fn find_system(&self) -> Result<String> {
        let given = &self.http.server.address.path;
        if !["", "/redfish/v1", "/redfish/v1/Systems"].contains(&given.trim_end_matches('/')) {
            return Ok(given.clone());
        }
        let (root, _) = self.get::<Root>(ROOT, "a Redfish service root").await?;
        let (mut all, _) = (self.get::<Collection>(&root.systems.id, "a list of systems")).await?;
        all.members.retain(|link| !link.id.contains(GPU_BOARD));
        match &all.members[..] {
            [only] => self.path(ROOT, &only.id),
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

    /// The part of the system that `T` has fields for, and its ETag.
    async fn system<T: serde::de::DeserializeOwned>(&self) -> Result<(T, Option<String>)> {
        let path = self.system_path().await?;
        self.get(path, "a Redfish system").await
    }

    fn power(&self, system: &System) -> Result<Power> {
        match system.power_state.as_deref() {
            Some("Off") => Ok(Power::Off),
            Some("On" | "PoweringOn" | "PoweringOff" | "Paused") => Ok(Power::On),
            _ => Err(self.refusal("tells no power state").transient(true)),
        }
    }

    fn reset(&self, system: System) -> Result<Reset> {
        let reset = system.actions.and_then(|actions| actions.reset);
        reset.ok_or_else(|| self.refusal("offers no reset action"))
    }

    /// The word with which this BMC is switched on.
    async fn on(&self, reset: &Reset) -> &'static str {
        let mut allowed = reset.allowed.clone();
        if let (None, Some(link)) = (&reset.allowed, &reset.info)
            && let Ok((info, _)) = self.get::<ActionInfo>(link, "a list of parameters").await
        {
            let kind = info
                .parameters
                .into_iter()
                .find(|it| it.name == "ResetType");
            allowed = kind.and_then(|it| it.allowable_values);
        }
        match lists(&allowed, "ForceOn") && !lists(&allowed, "On") {
            true => "ForceOn",
            false => "On",
        }
    }

    /// Finds what would stop a network boot, and changes nothing.
    pub(crate) async fn check(&self) -> Result<Power> {
        let (system, _) = self.system::<System>().await?;
        let power = self.power(&system)?;
        self.reset(system)?;
        match self.medium {
            Some(medium) => self.check_medium(medium).await?,
            None => self.check_override(Target::Pxe).await?,
        }
        Ok(power)
    }
}

impl Driver for Redfish<'_> {
    async fn state(&self) -> Result<Power> {
        let (system, _) = self.system::<System>().await?;
        self.power(&system)
    }

    async fn settled_state(&self) -> Result<Power> {
        let (system, _) = self.system::<System>().await?;
        if system.power_state.as_deref() == Some("PoweringOff") {
            let what = "says that the machine is still powering off; use `node power cycle`";
            return Err(self.refusal(what).busy(Duration::ZERO));
        }
        self.power(&system)
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let (system, _) = self.system::<System>().await?;
        let reset = self.reset(system)?;
        let kind = match to {
            Power::On => self.on(&reset).await,
            _ => "ForceOff",
        };
        let order = json!({ "ResetType": kind });
        self.post(&reset.target, &order).await
    }

    async fn prepare_network_boot(&self) -> Result<()> {
        match self.medium {
            Some(medium) => {
                self.check_medium(medium).await?;
                // Afresh, since a BMC may have lost the rack and still show the medium.
                self.insert(medium, true).await
            }
            None => self.check_override(Target::Pxe).await,
        }
    }

    async fn boot_from_network(&self) -> Result<()> {
        match self.medium {
            Some(medium) => {
                self.insert(medium, false).await?;
                self.boot_from_medium().await
            }
            None => self.set_override(Target::Pxe).await,
        }
    }
}
