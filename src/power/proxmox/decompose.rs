//! Removes a Proxmox VM, which takes with it every volume that it owns.

use super::{Config, Error, Form, Listed, Proxmox, Result, compose::place, retry};
use crate::{
    Done, driver,
    shape::{self, Part},
};
use rackd_model::Blueprint;
use rackd_protocol::api::{Power, PowerFault};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

/// A removal logs a few lines for each volume and snapshot.
const LOG_LINES: usize = 5000;
/// What a removal logs for a volume that it leaves, before it ends as a success.
const LEFT: [&str; 2] = ["Could not remove disk", "failed to get path and owner"];

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "t")]
    text: String,
}

impl Proxmox<'_> {
    pub(crate) async fn decompose(&self, blueprint: &Blueprint) -> Result<Done> {
        let (node, storage) = place(blueprint);
        let Some((vm, config)) = self.own_vm(&self.list().await?).await? else {
            self.check_nothing_left(node, storage).await?;
            return Ok(Done::unchanged(Power::Off));
        };
        // A disk whose removal is pending is only in the one, and one that is to be added
        // only in the other.
        self.check_removable(&config)?;
        self.check_removable(&self.options(&vm.path("/config?current=1")).await?)?;
        self.check_permitted(&vm).await?;
        self.found.set(vm.clone()).ok();
        driver::stop(self).await?;
        let path = vm.path("?purge=1&destroy-unreferenced-disks=0");
        let task = (self.task(&vm.node, Method::DELETE, &path, Form::new())).await?;
        let log = format!("{task}/log?limit={LOG_LINES}");
        let log: Vec<Line> = retry(|| self.get(&log)).await?;
        let tells = |line: &Line| LEFT.iter().any(|it| line.text.contains(it));
        if let Some(line) = log.into_iter().find(tells) {
            return Err(Error::refused(format!(
                "its VM is gone, and a disk is left: {}; remove it with `pvesm free`, and \
                 decompose again",
                self.http.quote(&line.text)
            )));
        }
        self.check_nothing_left(&vm.node, storage).await?;
        Ok(Done::changed(Power::Off))
    }

    /// For when there is no VM.
    pub(super) async fn check_nothing_left(&self, on: &str, storage: &str) -> Result<()> {
        let own = format!("&vmid={}", self.vmid());
        match self.volumes(on, storage, &own).await?.first() {
            Some(left) => Err(shape::left_over(
                &self.http.quote(&left.volid),
                "remove it with `pvesm free`",
            )),
            None => Ok(()),
        }
    }

    fn check_removable(&self, config: &Config) -> Result<()> {
        let mut disks = config.disks();
        disks.extend(config.numbered(&["unused"]));
        if let Some((key, _)) = disks.iter().find(|(_, disk)| !self.is_own(disk)) {
            return Err(Error::refused(format!(
                "its VM has a disk that rackd did not make, {key}, which Proxmox would \
                 destroy with it; move or remove that disk first"
            )));
        }
        for (key, part) in [("efidisk0", Part::UefiVariables), ("tpmstate0", Part::Tpm)] {
            if !config.get(key).is_empty() {
                part.check_own(config.get("description"), key)?;
            }
        }
        let obstacle = match (config.get("protection"), config.get("lock")) {
            ("1", _) => "is protected in Proxmox; turn that off first".to_owned(),
            (_, "" | "suspended") => return Ok(()),
            (_, lock) => format!(
                "is locked for {}; wait, or unlock it",
                self.http.quote(lock)
            ),
        };
        Err(Error::refused(format!("its VM {obstacle}")))
    }

    /// A token may be allowed to stop a VM, and not to remove it.
    async fn check_permitted(&self, vm: &Listed) -> Result<()> {
        let path = format!("/vms/{}", vm.vmid);
        let query = format!("/access/permissions?path=%2Fvms%2F{}", vm.vmid);
        let granted: Value = self.get(&query).await?;
        if granted[&path]["VM.Allocate"].is_null() {
            let message =
                format!("the token may not remove its VM; grant it VM.Allocate on {path}");
            return Err(Error::new(PowerFault::Denied, message));
        }
        Ok(())
    }
}
