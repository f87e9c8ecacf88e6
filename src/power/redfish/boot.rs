//! The boot override, which has a system start once from PXE or from its CD.

use super::{Link, Redfish, lists};
use crate::Result;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Pxe,
    Cd,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct System {
    manufacturer: Option<String>,
    model: Option<String>,
    boot: Option<Boot>,
    /// Where changes go that wait for the next boot, on BMCs that have such a place.
    #[serde(rename = "@Redfish.Settings")]
    settings: Option<Settings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    settings_object: Option<Link>,
}

#[derive(Default, Deserialize)]
struct Boot {
    #[serde(rename = "BootSourceOverrideTarget")]
    target: Option<String>,
    #[serde(rename = "BootSourceOverrideTarget@Redfish.AllowableValues")]
    targets: Option<Vec<String>>,
    #[serde(rename = "BootSourceOverrideEnabled")]
    enabled: Option<String>,
    #[serde(rename = "BootSourceOverrideEnabled@Redfish.AllowableValues")]
    spans: Option<Vec<String>>,
    #[serde(rename = "BootSourceOverrideMode")]
    mode: Option<String>,
}

/// A settings object. It lists the keys that it takes, often as null.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pending {
    boot: Option<serde_json::Map<String, serde_json::Value>>,
}

/// An override in one BMC's words.
struct Override {
    target: &'static str,
    span: &'static str,
    mode: Option<String>,
    supermicro: bool,
}

impl Redfish<'_> {
    fn word(&self, system: &System, target: Target) -> Result<Override> {
        let none = Boot::default();
        let boot = system.boot.as_ref().unwrap_or(&none);
        let starts = |text: &Option<String>, start: &str| {
            (text.as_ref()).is_some_and(|it| it.to_ascii_lowercase().starts_with(start))
        };
        let supermicro = starts(&system.manufacturer, "supermicro");
        // Its x86 boards list both, and show the virtual drive as USB.
        let usb = supermicro && !starts(&system.model, "ars-") && lists(&boot.targets, "UsbCd");
        let target = match target {
            Target::Pxe => "Pxe",
            Target::Cd if usb => "UsbCd",
            Target::Cd => "Cd",
        };
        let offered = boot.targets.as_deref().unwrap_or_default();
        if !offered.is_empty() && !lists(&boot.targets, target) {
            let offered = self.http.quote(&offered.join(", "));
            return Err(self.refusal(&format!(
                "cannot boot from {target}, only from {offered}; check power.boot, and the \
                 machine's firmware"
            )));
        }
        let lasting = lists(&boot.spans, "Continuous") && !lists(&boot.spans, "Once");
        Ok(Override {
            target,
            span: if lasting { "Continuous" } else { "Once" },
            // iDRAC takes even the mode that it has for a change, and restarts once more for it.
            mode: (boot.mode.clone()).filter(|_| !starts(&system.manufacturer, "dell")),
            supermicro,
        })
    }

    pub(super) async fn check_override(&self, target: Target) -> Result<()> {
        let (system, _) = self.system::<System>().await?;
        self.word(&system, target).map(drop)
    }

    pub(super) async fn set_override(&self, target: Target) -> Result<()> {
        let path = self.system_path().await?;
        let (system, etag) = self.system::<System>().await?;
        let mut wanted = self.word(&system, target)?;
        let Some(link) = system.settings.and_then(|it| it.settings_object) else {
            return self.write(path, etag.as_deref(), &wanted).await;
        };
        // Some have the object only while a change waits in it, or keep it from this user.
        let pending = self.get::<Pending>(&link.id, "settings").await;
        let (keys, pending_etag) =
            (pending.map(|(it, etag)| (it.boot.unwrap_or_default(), etag))).unwrap_or_default();
        let (mut first, mut second) = ((path, etag), (link.id.as_str(), pending_etag));
        if keys.contains_key("BootSourceOverrideTarget") {
            std::mem::swap(&mut first, &mut second);
        } else if keys.contains_key("BootSourceOverrideMode") {
            // On iDRAC the mode is a lasting setting of the firmware, and no part of the override.
            wanted.mode = None;
        }
        match self.write(first.0, first.1.as_deref(), &wanted).await {
            Err(error) if error.is_refusal() => {
                let other = self.write(second.0, second.1.as_deref(), &wanted).await;
                other.map_err(|other| if other.is_refusal() { error } else { other })
            }
            result => result,
        }
    }

    /// Sets the override at `link`, and reads it back: some BMCs accept it
    /// and change nothing.
    async fn write(&self, link: &str, etag: Option<&str>, wanted: &Override) -> Result<()> {
        let plain = json!({ "Boot": {
            "BootSourceOverrideEnabled": wanted.span,
            "BootSourceOverrideTarget": wanted.target,
        } });
        self.patch_with_mode(link, etag, &plain, wanted.mode.as_deref())
            .await?;
        let path = self.system_path().await?;
        if self.keeps(link, wanted).await? || (link != path && self.keeps(path, wanted).await?) {
            return Ok(());
        }
        let what = match wanted.target {
            "Pxe" => "did not keep the order to boot from the network; enable PXE in",
            _ => "did not keep the order to boot from its CD; enable virtual media in",
        };
        let what = format!("{what} the machine's firmware");
        Err(self.refusal(&what).transient(true))
    }

    /// Supermicro resets a mode that is left out, and others refuse or forbid one.
    async fn patch_with_mode(
        &self,
        link: &str,
        etag: Option<&str>,
        plain: &Value,
        mode: Option<&str>,
    ) -> Result<()> {
        if let Some(mode) = mode {
            let mut change = plain.clone();
            change["Boot"]["BootSourceOverrideMode"] = json!(mode);
            match self.patch(link, &change, etag).await {
                Err(error) if (error.is_refusal() && !error.transient) || error.logged_in => {}
                result => return result,
            }
        }
        self.patch(link, plain, etag).await
    }

    async fn keeps(&self, link: &str, wanted: &Override) -> Result<bool> {
        let (system, _) = self.get::<System>(link, "a Redfish system").await?;
        let boot = system.boot.unwrap_or_default();
        let target = boot.target.as_deref();
        // Under UEFI, Supermicro turns the target into one of its boot entries.
        let turned = wanted.supermicro && target == Some("UefiBootNext");
        Ok(
            (target == Some(wanted.target) || turned)
                && boot.enabled.as_deref() != Some("Disabled"),
        )
    }

    /// Takes back an override to the CD that no boot has used up.
    pub(super) async fn clear_override(&self) -> Result<()> {
        let (system, etag) = self.system::<System>().await?;
        let mode = self.word(&system, Target::Cd).ok().and_then(|it| it.mode);
        let boot = system.boot.unwrap_or_default();
        if !matches!(boot.target.as_deref(), Some("Cd" | "UsbCd"))
            || boot.enabled.as_deref() == Some("Disabled")
        {
            return Ok(());
        }
        let change = json!({ "Boot": { "BootSourceOverrideEnabled": "Disabled" } });
        let path = self.system_path().await?;
        self.patch_with_mode(path, etag.as_deref(), &change, mode.as_deref())
            .await
    }
}
