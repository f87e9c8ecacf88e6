//! Makes and removes a libvirt domain and its volumes. The node's id is the
//! domain's UUID and part of each volume's name, so nothing else is touched.

use super::{Driver, Error, Libvirt, Result, quote, survey::Survey, xml};
use crate::{
    Done, driver,
    shape::{self, Part, Shape},
};
use minijinja::{Environment, value::Serde};
use rackd_model::{Blueprint, Mac, Size, VmFirmware};
use rackd_protocol::api::Power;
use serde::Serialize;

const TEMPLATE: &str = include_str!("domain.xml");
const DEFAULT_POOL: &str = "default";
/// Intel's and AMD's features for running VMs.
const NESTING: &[&str] = &["vmx", "svm"];
/// libvirt refuses to undefine a domain that has any of these, unless told so.
const WITH_ITS_STATE: &[&str] = &[
    "--managed-save",
    "--snapshots-metadata",
    "--checkpoints-metadata",
    "--nvram",
];

#[derive(Serialize)]
struct Domain<'a> {
    kvm: bool,
    tpm: bool,
    firmware: VmFirmware,
    /// The processor's features that it must have, and those that it must not.
    required: Option<&'static str>,
    disabled: &'static [&'static str],
    name: &'a str,
    uuid: String,
    description: String,
    memory: u64,
    cpus: u16,
    nics: Vec<Nic<'a>>,
    disks: Vec<Disk>,
}

#[derive(Serialize)]
struct Nic<'a> {
    /// `network` or `bridge`.
    kind: &'static str,
    mac: Mac,
    network: &'a str,
}

#[derive(Serialize)]
struct Disk {
    block: bool,
    format: &'static str,
    path: String,
    target: String,
    serial: String,
}

fn pool(blueprint: &Blueprint) -> &str {
    blueprint.host.storage.as_deref().unwrap_or(DEFAULT_POOL)
}

impl Libvirt<'_> {
    pub(crate) async fn compose(&self, blueprint: &Blueprint) -> Result<Done> {
        if let Some(domain) = self.own_domain().await? {
            self.shape(&domain).await?.check(blueprint)?;
            return driver::exists(self).await;
        }
        let survey = self.survey(blueprint, pool(blueprint)).await?;
        if let Some(path) = self.own_volumes(pool(blueprint)).await?.first() {
            let fix = "`rackctl node decompose` removes it";
            return Err(shape::left_over(path, fix));
        }
        if let Err(error) = self.make(blueprint, &survey).await {
            // If this fails too, the next `compose` names what is left.
            self.decompose(blueprint).await.ok();
            return Err(error);
        }
        Ok(Done::changed(Power::Off))
    }

    pub(crate) async fn decompose(&self, blueprint: &Blueprint) -> Result<Done> {
        let domain = self.own_domain().await?;
        let mut volumes = self.own_volumes(pool(blueprint)).await?;
        self.check_unshared(domain.as_deref()).await?;
        if let Some(domain) = &domain {
            self.check_removable(domain).await?;
            // The host's `storage` may have changed since they were made.
            volumes.extend(self.own_disks(domain)?);
            driver::stop(self).await?;
            self.on_domain("undefine", WITH_ITS_STATE).await?;
        }
        volumes.sort();
        volumes.dedup();
        for path in &volumes {
            self.virsh(&["vol-delete", "--vol", path]).await?;
        }
        Ok(Done {
            power: Power::Off,
            changed: domain.is_some() || !volumes.is_empty(),
        })
    }

    /// Finds what would stop the removal halfway, or lose somebody else's data,
    /// while the VM is still untouched.
    async fn check_removable(&self, domain: &str) -> Result<()> {
        let external = ["--external", "--name"];
        let snapshots = self.on_domain("snapshot-list", &external).await?;
        if let Some(name) = snapshots.lines().find(|it| !it.trim().is_empty()) {
            return Err(Error::refused(format!(
                "its VM has the external snapshot {}, whose files rackd did not make; \
                 delete that snapshot first",
                quote(name, [])
            )));
        }
        self.check_devices(domain)?;
        for path in self.own_disks(domain)? {
            let advice = "one of its disks cannot be removed; start its pool, or detach it";
            let found = self.volume_size(&path).await;
            found.map_err(|it| if it.transient { it } else { it.after(advice) })?;
        }
        Ok(())
    }

    /// libvirt deletes a volume even while another domain has it.
    async fn check_unshared(&self, domain: Option<&str>) -> Result<()> {
        let document = domain.map(xml::parse).transpose()?;
        let own = (document.as_ref()).and_then(|it| xml::text(it.root_element(), "name"));
        let words = ["domstats", "--nowait", "--block", "--backing"];
        let (stats, mut user) = (self.virsh(&words).await?, None);
        for line in stats.lines() {
            if let Some(name) = line.strip_prefix("Domain: '") {
                user = name.strip_suffix('\'').filter(|name| Some(*name) != own);
            } else if let Some(user) = user
                && let Some((_, path)) = line.split_once(".path=")
                && self.is_own(path)
            {
                return Err(Error::refused(format!(
                    "its disk {} is attached to {}; detach it there first",
                    quote(path, []),
                    quote(user, [])
                )));
            }
        }
        Ok(())
    }

    fn check_devices(&self, domain: &str) -> Result<()> {
        let document = xml::parse(domain)?;
        let root = document.root_element();
        let description = xml::text(root, "description").unwrap_or_default();
        if xml::firmware(root) != VmFirmware::Bios {
            Part::UefiVariables.check_own(description, "its nvram")?;
        }
        if xml::attribute(root, "devices/tpm/backend", "type") == Some("emulator") {
            Part::Tpm.check_own(description, "its tpm")?;
        }
        let prefix = shape::serial_prefix(self.node.id);
        for disk in xml::all(root, "devices/disk") {
            if xml::text(disk, "serial").is_some_and(|it| it.starts_with(&prefix))
                && let Some(path) = xml::source(disk).filter(|it| !self.is_own(it))
            {
                return Err(Error::refused(format!(
                    "one of its disks now writes to {}, which rackd did not make and which may \
                     rest on one that it did; merge it with `virsh blockcommit`",
                    quote(path, [])
                )));
            }
        }
        Ok(())
    }

    /// Its XML, if it exists. Another's domain in its place is an error.
    async fn own_domain(&self) -> Result<Option<String>> {
        let lists = |list: String, wanted: &str| list.lines().any(|line| line.trim() == wanted);
        let name = self.node.name.as_str();
        let uuids = self.virsh(&["list", "--all", "--uuid"]).await?;
        if !lists(uuids, &self.domain()) {
            return match lists(self.virsh(&["list", "--all", "--name"]).await?, name) {
                true => Err(shape::not_ours(name)),
                false => Ok(None),
            };
        }
        let domain = self.on_domain("dumpxml", &["--inactive"]).await?;
        let marked = xml::text(xml::parse(&domain)?.root_element(), "description")
            .is_some_and(|text| text.contains(&shape::mark(self.node.id)));
        marked.then_some(Some(domain)).ok_or(shape::not_ours(name))
    }

    fn volume_name(&self, index: usize) -> String {
        format!("rackd-{}-{index}", self.node.id)
    }

    /// Whether `path` ends in a name from [`Self::volume_name`]. A copy such as
    /// `NAME.bak` is not rackd's.
    fn is_own(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let index = name.rsplit('-').next().and_then(|it| it.parse().ok());
        index.is_some_and(|index| name == self.volume_name(index))
    }

    /// The paths of those in a pool.
    async fn own_volumes(&self, pool: &str) -> Result<Vec<String>> {
        let list = self.virsh(&["vol-list", "--pool", pool]).await?;
        let rows = list.lines().filter_map(|row| row.trim().split_once(' '));
        let own = rows.filter(|(name, path)| self.is_own(name) && self.is_own(path));
        Ok(own.map(|(_, path)| path.trim().to_owned()).collect())
    }

    /// The paths of those in a domain.
    fn own_disks(&self, domain: &str) -> Result<Vec<String>> {
        let document = xml::parse(domain)?;
        let disks = xml::all(document.root_element(), "devices/disk");
        let paths = disks.into_iter().filter_map(xml::source);
        Ok(paths.filter(|it| self.is_own(it)).map(Into::into).collect())
    }

    async fn volume_size(&self, path: &str) -> Result<Size> {
        let volume = self.virsh(&["vol-dumpxml", "--vol", path]).await?;
        xml::size(xml::parse(&volume)?.root_element(), "capacity")
    }

    async fn shape(&self, domain: &str) -> Result<Shape> {
        let mut disks = Vec::new();
        for path in self.own_disks(domain)? {
            disks.push(self.volume_size(&path).await?);
        }
        let document = xml::parse(domain)?;
        let root = document.root_element();
        let nics = xml::all(root, "devices/interface").into_iter();
        let nics = nics.filter_map(|nic| {
            let network = xml::attribute(nic, "source", nic.attribute("type")?)?;
            Some((xml::mac(nic)?, network.to_owned()))
        });
        Ok(Shape {
            cpus: xml::number(root, "vcpu")?,
            memory: xml::size(root, "memory")?,
            disks,
            nics: nics.collect(),
            firmware: xml::firmware(root),
            tpm: !xml::all(root, "devices/tpm").is_empty(),
            nested: !(NESTING.iter()).all(|it| xml::policy(root, "cpu", it) == Some("disable")),
        })
    }

    async fn make(&self, blueprint: &Blueprint, survey: &Survey) -> Result<()> {
        let firmware = blueprint.vm.firmware.unwrap_or(VmFirmware::Bios);
        let mut disks = Vec::new();
        for (index, size) in blueprint.vm.disks.iter().enumerate() {
            let disk = self.make_disk(pool(blueprint), survey, index, *size);
            disks.push(disk.await?);
        }
        // A host without libvirt's network driver has only bridges.
        let networks = match self.virsh(&["net-list", "--all", "--name"]).await {
            Err(error) if error.transient => return Err(error),
            listed => listed.unwrap_or_default(),
        };
        let nics = blueprint.nics.iter().map(|(mac, network)| Nic {
            kind: match networks.lines().any(|line| line.trim() == network) {
                true => "network",
                false => "bridge",
            },
            mac: *mac,
            network,
        });
        let domain = Domain {
            kvm: survey.kvm,
            tpm: survey.tpm,
            firmware,
            required: survey.nesting.filter(|_| blueprint.vm.nested == Some(true)),
            disabled: match blueprint.vm.nested {
                Some(false) => NESTING,
                _ => &[],
            },
            name: self.node.name.as_str(),
            uuid: self.domain(),
            description: shape::description(self.node.id, firmware, survey.tpm),
            memory: blueprint.vm.memory.0,
            cpus: blueprint.vm.cpus,
            nics: nics.collect(),
            disks,
        };
        // The name's ending makes the engine escape every value.
        let text = Environment::new().render_named_str("domain.xml", TEMPLATE, Serde(&domain));
        self.define(&text.map_err(Error::refused)?).await?;
        self.keep(Power::On).await
    }

    async fn make_disk(&self, pool: &str, host: &Survey, index: usize, size: Size) -> Result<Disk> {
        let (name, bytes) = (self.volume_name(index), format!("{}b", size.0));
        let mut words = vec!["vol-create-as", "--pool", pool, "--name", &name];
        words.extend(["--capacity", &bytes]);
        if host.files {
            words.extend(["--format", "qcow2", "--allocation", "0"]);
        }
        self.virsh(&words).await?;
        let words = ["vol-path", "--pool", pool, "--vol", &name];
        let path = self.virsh(&words).await?.trim().to_owned();
        let made = self.volume_size(&path).await?;
        if made != size {
            let message = format!("pool {pool} rounds a disk of {size} to {made}; ask for that");
            return Err(Error::refused(message));
        }
        Ok(Disk {
            block: !host.files,
            format: if host.files { "qcow2" } else { "raw" },
            path,
            target: format!("vd{}", ('a'..='z').nth(index).unwrap_or('z')),
            serial: format!("{}{index}", shape::serial_prefix(self.node.id)),
        })
    }
}
