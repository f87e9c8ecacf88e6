//! Requests to the REST API, and the parts of its answers that rackd reads.

use super::{Error, Incus, Result};
use crate::{driver::retry, http::Call};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rackd_model::Size;
use rackd_protocol::api::PowerFault;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use std::{collections::BTreeMap, time::Duration};

/// Seconds that the server holds a request while an operation runs.
const WAIT: u8 = 10;
/// For a server that does not hold it.
const PAUSE: Duration = Duration::from_millis(200);
/// A failure to start quotes QEMU's whole command line, and ends with the cause.
const CAUSE_CHARS: usize = 350;
const IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// An instance's configuration, or a device's.
pub(super) type Keys = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Reply<T> {
    /// `async` for an operation.
    #[serde(rename = "type")]
    kind: String,
    metadata: T,
}

#[derive(Deserialize)]
struct Operation {
    /// 200 for success, 400 and up for a failure, and less while it runs.
    status_code: u16,
    #[serde(default)]
    err: String,
}

/// A VM or a container.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Instance {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub description: String,
    pub status: String,
    /// The member of the cluster that has it.
    pub location: String,
    /// With that of its profiles. It is empty if its member did not answer.
    #[serde(rename = "expanded_config", deserialize_with = "or_empty")]
    pub config: Keys,
    #[serde(rename = "expanded_devices", deserialize_with = "or_empty")]
    pub devices: BTreeMap<String, Keys>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Volume {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub content_type: String,
    /// Empty or `none`, unless one member of a cluster has it.
    pub location: String,
    #[serde(deserialize_with = "or_empty")]
    pub config: Keys,
    #[serde(deserialize_with = "or_empty")]
    pub used_by: Vec<String>,
}

/// Go writes null for an empty list or map.
fn or_empty<'de, D, T>(from: D) -> std::result::Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// The value of a key, which is empty if it is not set.
pub(super) fn key<'a>(keys: &'a Keys, name: &str) -> &'a str {
    keys.get(name).map_or("", String::as_str)
}

pub(super) fn is_true(value: &str) -> bool {
    ["true", "1", "yes", "on"].contains(&&*value.to_lowercase())
}

pub(super) fn is_false(value: &str) -> bool {
    !value.is_empty() && !is_true(value)
}

/// A size with a unit, or in bytes.
pub(super) fn bytes(value: &str) -> Option<u64> {
    (value.parse().ok()).or_else(|| value.parse().ok().map(|Size(bytes)| bytes))
}

pub(super) fn encoded(name: &str) -> String {
    utf8_percent_encode(name, IN_NAME).to_string()
}

/// Adds to the query of a path.
pub(super) fn with(path: &str, name: &str, value: &str) -> String {
    let joint = if path.contains('?') { '&' } else { '?' };
    format!("{path}{joint}{name}={}", encoded(value))
}

impl Instance {
    pub(super) fn path(&self) -> String {
        format!("/instances/{}", encoded(&self.name))
    }

    pub(super) fn is_vm(&self) -> bool {
        self.kind == "virtual-machine"
    }

    /// Those of a type, such as `disk`, by name.
    pub(super) fn devices_of(&self, kind: &str) -> Vec<(&str, &Keys)> {
        let all = self.devices.iter().map(|(name, keys)| (&**name, keys));
        all.filter(|(_, keys)| key(keys, "type") == kind).collect()
    }

    /// `limits.cpu` is a number, a shape like `sockets=2,cores=4`, or the threads that it is
    /// pinned to, like `0-3,8`.
    pub(super) fn cpus(&self) -> u64 {
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (first.parse::<u16>().ok()?, last.parse::<u16>().ok()?);
            Some(u64::from(last.saturating_sub(first)) + 1)
        };
        let limit = key(&self.config, "limits.cpu");
        if limit.contains('=') {
            let factor = |part: &str| part.split_once('=')?.1.trim().parse::<u64>().ok();
            return (limit.split(',').filter_map(factor)).fold(1, u64::saturating_mul);
        }
        let pinned = || limit.split(',').filter_map(count).sum::<u64>().max(1);
        limit.parse().unwrap_or_else(|_| pinned())
    }

    /// `limits.memory` is a size or a share of the `host`'s, and by default 1 GiB.
    pub(super) fn memory(&self, host: u64) -> u64 {
        let limit = key(&self.config, "limits.memory");
        match limit.strip_suffix('%').and_then(|it| it.parse().ok()) {
            Some(percent) => (host / 100).saturating_mul(percent),
            None => bytes(limit).unwrap_or(1 << 30),
        }
    }
}

impl Incus<'_> {
    pub(super) fn in_project(&self, path: &str) -> String {
        with(&format!("/1.0{path}"), "project", &self.host.project)
    }

    /// Sends a request to the member on which VMs are made.
    pub(super) fn on_member(&self, path: &str) -> String {
        match &self.host.member {
            Some(member) => with(path, "target", member),
            None => path.to_owned(),
        }
    }

    async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<Reply<T>> {
        let answer = self.http.call(call).await?;
        self.http.read(&answer, "what Incus and LXD do")
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let path = self.in_project(path);
        Ok(self.call(Call::bare(Method::GET, &path)).await?.metadata)
    }

    /// `None` if there is no such thing.
    pub(super) async fn look_up<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let path = self.in_project(path);
        let answer = self.http.send(Call::bare(Method::GET, &path)).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let answer = self.http.accept(answer)?;
        let reply: Reply<T> = self.http.read(&answer, "what Incus and LXD do")?;
        Ok(Some(reply.metadata))
    }

    /// A list from every project, or from its own if the certificate is confined to that.
    pub(super) async fn everywhere<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let all = with(&format!("/1.0{path}"), "all-projects", "true");
        match self.call(Call::bare(Method::GET, &all)).await {
            Ok(reply) => return Ok(reply.metadata),
            Err(error) if error.code != PowerFault::Denied => return Err(error),
            Err(_) => {}
        }
        self.get(path).await
    }

    /// Waits until the change is made. Which are operations differs by release.
    pub(super) async fn change(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let path = self.in_project(path);
        let call = match body {
            Value::Null => Call::bare(method, &path),
            body => Call::json(method, &path, &body)?,
        };
        let reply: Reply<Value> = self.call(call).await?;
        if reply.kind != "async" {
            return Ok(());
        }
        let id = reply.metadata["id"].as_str().unwrap_or_default();
        let path = format!("/operations/{}", encoded(id));
        let wait = self.in_project(&format!("{path}/wait?timeout={WAIT}"));
        loop {
            // Releases differ in how this tells a failure from a timeout, so it only
            // passes the time. An operation is kept for five seconds after its end.
            self.http.send(Call::bare(Method::GET, &wait)).await.ok();
            let Some(operation) = retry(|| self.look_up::<Operation>(&path)).await? else {
                let message = "the host has forgotten the operation, so its outcome is not known";
                return Err(Error::refused(message).transient(true));
            };
            match operation.status_code {
                200 => return Ok(()),
                400.. => {
                    let length = operation.err.chars().count();
                    let cause = operation.err.chars();
                    let cause: String = cause.skip(length.saturating_sub(CAUSE_CHARS)).collect();
                    let (driver, cause) = (self.host.driver, self.http.quote(&cause));
                    return Err(Error::refused(format!("{driver} failed: {cause}")));
                }
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_limit_is_counted() {
        let vm = |name: &str, value: &str| Instance {
            config: [(name.to_owned(), value.to_owned())].into(),
            ..Instance::default()
        };
        for (limit, cpus) in [("", 1), ("6", 6), ("2-2", 1), ("0-3,8", 5)] {
            assert_eq!(vm("limits.cpu", limit).cpus(), cpus, "{limit}");
        }
        for (limit, memory) in [
            ("", 1 << 30),
            ("25%", 2000),
            ("4096", 4096),
            ("2GB", 2_000_000_000),
            ("512MiB", 1 << 29),
        ] {
            assert_eq!(vm("limits.memory", limit).memory(8000), memory, "{limit}");
        }
    }
}
