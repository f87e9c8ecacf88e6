//! Virtual media: puts the rack's CD image in a BMC's drive, and takes it out.

use super::{Collection, Link, Redfish, boot::Target, lists};
use crate::{Error, Result};
use rackd_model::base_url;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// Lenovo lists ten.
const DRIVES: usize = 16;
/// Some BMCs answer first, and then mount or let go of the image.
const MOUNTING: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);
const DELL_DEVICE: &str = "ServerBoot.1.FirstBootDevice";
const DELL_ONCE: &str = "ServerBoot.1.BootOnce";
const DELL_CD: &str = "VCD-DVD";

/// A CD image on the rack's HTTP server.
#[derive(Clone, Debug)]
pub struct Medium {
    /// Where that server listens.
    pub servers: Vec<SocketAddrV4>,
    /// It starts with [`Self::PREFIX`].
    pub path: String,
    /// Whether it starts under Secure Boot.
    pub signed: bool,
}

impl Medium {
    /// Of every medium's path. It tells rackd's from an operator's.
    pub const PREFIX: &str = "rackd/media/";
}

pub(super) struct Owners {
    system: Owner,
    manager: Option<Owner>,
}

/// A system, or a manager.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Owner {
    id: Option<String>,
    virtual_media: Option<Link>,
    secure_boot: Option<Link>,
    links: Option<Links>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Links {
    managed_by: Option<Vec<Link>>,
    oem: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SecureBoot {
    secure_boot_enable: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Drive {
    media_types: Option<Vec<String>>,
    inserted: Option<bool>,
    image: Option<String>,
    connected_via: Option<String>,
    actions: Option<Actions>,
    #[serde(skip)]
    link: String,
    #[serde(skip)]
    etag: Option<String>,
}

#[derive(Deserialize)]
struct Actions {
    #[serde(rename = "#VirtualMedia.InsertMedia")]
    insert: Option<Action>,
    #[serde(rename = "#VirtualMedia.EjectMedia")]
    eject: Option<Action>,
}

#[derive(Deserialize)]
struct Action {
    target: String,
}

impl Drive {
    /// A drive that somebody's remote console holds is left alone.
    fn takes_cds(&self) -> bool {
        (lists(&self.media_types, "CD") || lists(&self.media_types, "DVD"))
            && !(self.is_full() && self.connected_via.as_deref() == Some("Applet"))
    }

    fn image(&self) -> &str {
        self.image.as_deref().unwrap_or_default()
    }

    fn is_ours(&self) -> bool {
        self.is_full() && self.image().contains(Medium::PREFIX)
    }

    fn is_full(&self) -> bool {
        self.inserted.unwrap_or(!self.image().is_empty())
    }
}

/// What some BMCs demand beside the image, and others refuse.
fn further_parameters() -> [(&'static str, Value); 7] {
    [
        ("TransferProtocolType", json!("HTTP")),
        ("TransferMethod", json!("Stream")),
        ("Inserted", json!(true)),
        ("WriteProtected", json!(true)),
        ("MediaType", json!("CD")),
        ("UserName", json!("none")),
        ("Password", json!("none")),
    ]
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn source_for(to: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect(to).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

impl Redfish<'_> {
    /// The medium's URL, at the address from which the rack reaches the BMC.
    async fn url(&self, medium: &Medium) -> Result<String> {
        let bmc = &self.http.server.address;
        let found = tokio::net::lookup_host((bmc.host.as_str(), bmc.port)).await;
        let mut found = found.map_err(|error| Error::unreachable(bmc, error))?;
        let Some(source) = found.find(SocketAddr::is_ipv4).and_then(source_for) else {
            let message = format!("virtual media need a route to {bmc} by IPv4");
            return Err(Error::unconfigured(message));
        };
        let mut servers = medium.servers.iter();
        let server = servers.find(|it| source.is_loopback() || source == IpAddr::V4(*it.ip()));
        let server = server.ok_or_else(|| {
            Error::unconfigured(format!(
                "{bmc} cannot fetch its virtual medium: the rack reaches it from {source}, and \
                 serves nothing there; add that interface to admin in rackd.toml"
            ))
        })?;
        Ok(format!("{}/{}", base_url(*server), medium.path))
    }

    async fn find_owners(&self) -> Result<Owners> {
        let (system, _) = self.system::<Owner>().await?;
        let managers = system.links.as_ref().and_then(|it| it.managed_by.as_ref());
        let manager = match managers.and_then(|all| all.first()) {
            Some(link) => Some(self.get::<Owner>(&link.id, "a manager").await?.0),
            None => None,
        };
        Ok(Owners { system, manager })
    }

    async fn owners(&self) -> Result<&Owners> {
        self.owners.get_or_try_init(|| self.find_owners()).await
    }

    /// The system's drives, or on older BMCs its manager's.
    async fn drives(&self) -> Result<Vec<Link>> {
        let Owners { system, manager } = self.owners().await?;
        let mut drives = self.drives_of(system).await?;
        if let (true, Some(manager)) = (drives.is_empty(), manager) {
            drives = self.drives_of(manager).await?;
        }
        drives.truncate(DRIVES);
        Ok(drives)
    }

    async fn drives_of(&self, owner: &Owner) -> Result<Vec<Link>> {
        let Some(link) = &owner.virtual_media else {
            return Ok(Vec::new());
        };
        let (all, _) = (self.get::<Collection>(&link.id, "a list of drives")).await?;
        Ok(all.members)
    }

    async fn drive(&self, link: &str) -> Result<Drive> {
        let (drive, etag) = self.get::<Drive>(link, "a virtual drive").await?;
        let link = link.to_owned();
        Ok(Drive {
            link,
            etag,
            ..drive
        })
    }

    fn no_drive(&self) -> Error {
        self.refusal(
            "has no free virtual CD drive; check its licence, and that no remote console holds it",
        )
    }

    pub(super) async fn check_medium(&self, medium: &Medium) -> Result<()> {
        self.url(medium).await?;
        let system = &self.owners().await?.system;
        if let (false, Some(link)) = (medium.signed, &system.secure_boot)
            && let Ok((said, _)) = self.get::<SecureBoot>(&link.id, "its Secure Boot").await
            && said.secure_boot_enable == Some(true)
        {
            return Err(Error::unconfigured(format!(
                "{} says that Secure Boot is on; set secure_boot = true for the node",
                self.http.server.address
            )));
        }
        if self.dell_attributes().await?.is_none() {
            self.check_override(Target::Cd).await?;
        }
        for link in self.drives().await? {
            if self.drive(&link.id).await?.takes_cds() {
                return Ok(());
            }
        }
        Err(self.no_drive())
    }

    /// Puts it in a drive that takes it. Unless `afresh`, it may be there already.
    pub(super) async fn insert(&self, medium: &Medium, afresh: bool) -> Result<()> {
        let (url, mut refused, mut drives) = (self.url(medium).await?, None, Vec::new());
        for link in self.drives().await? {
            drives.extend(Some(self.drive(&link.id).await?).filter(Drive::takes_cds));
        }
        if !afresh && drives.iter().any(|it| it.is_full() && it.image() == url) {
            return Ok(());
        }
        // Somebody else's image makes way only as a last resort, and only one does.
        let (foreign, mut free): (Vec<_>, Vec<_>) =
            (drives.into_iter()).partition(|it| it.is_full() && !it.is_ours());
        free.sort_by_key(|it| !it.is_ours());
        for drive in free.into_iter().chain(foreign.into_iter().take(1)) {
            match self.load(drive, &url).await {
                // Some drives are only for the BMC's own use.
                Err(error) if error.is_refusal() && !error.transient => {
                    refused = refused.or(Some(error));
                }
                result => return result,
            }
        }
        Err(match refused {
            Some(error) => error.after(format!("its BMC did not take {url}")),
            None => self.no_drive(),
        })
    }

    async fn load(&self, mut drive: Drive, url: &str) -> Result<()> {
        if drive.is_full() {
            drive = self.unload(&drive).await?;
        }
        match drive.actions.as_ref().and_then(|it| it.insert.as_ref()) {
            Some(action) => self.order_insert(&action.target, url).await?,
            // Lenovo's drives have no actions.
            None => {
                let change = json!({ "Image": url, "Inserted": true, "WriteProtected": true });
                (self.patch(&drive.link, &change, drive.etag.as_deref())).await?;
            }
        }
        let what = "did not mount the image; check that it can reach the rack's HTTP port";
        self.wait_for_drive(&drive.link, true, what).await.map(drop)
    }

    /// Sends the image alone, which is all that older Supermicro boards take, and then
    /// each parameter that the BMC names in a refusal.
    async fn order_insert(&self, target: &str, url: &str) -> Result<()> {
        let mut order = json!({ "Image": url });
        loop {
            let answer = self.send(Method::POST, target, Some(&order), None).await?;
            let (before, status) = (order.clone(), answer.status.as_u16());
            for (name, value) in further_parameters() {
                // A refused password must not be sent again.
                if matches!(status, 400 | 500) && answer.mentions(name) {
                    order[name] = value;
                }
            }
            if order == before {
                // iDRAC fails while it is still letting go of the last image.
                let result = self.finish(answer).await;
                return result.map_err(|it| {
                    if status == 500 {
                        it.transient(true)
                    } else {
                        it
                    }
                });
            }
        }
    }

    async fn unload(&self, drive: &Drive) -> Result<Drive> {
        let ejected = match drive.actions.as_ref().and_then(|it| it.eject.as_ref()) {
            // iLO wants a body.
            Some(action) => self.post(&action.target, &json!({})).await,
            None => {
                let change = json!({ "Image": null, "Inserted": false });
                (self.patch(&drive.link, &change, drive.etag.as_deref())).await
            }
        };
        // Some complain, and let go of it all the same.
        if let Err(error) = ejected
            && (!error.is_refusal() || self.drive(&drive.link).await?.is_full())
        {
            return Err(error);
        }
        let what = "did not eject the image in its virtual drive";
        self.wait_for_drive(&drive.link, false, what).await
    }

    async fn wait_for_drive(&self, link: &str, full: bool, otherwise: &str) -> Result<Drive> {
        let deadline = Instant::now() + MOUNTING;
        loop {
            let drive = self.drive(link).await?;
            if drive.is_full() == full {
                return Ok(drive);
            }
            if Instant::now() >= deadline {
                let message = self.refusal(otherwise).message;
                return Err(Error::new(crate::PowerFault::Timeout, message));
            }
            sleep(POLL).await;
        }
    }

    /// Takes out rackd's medium, and no other.
    pub(crate) async fn eject(&self) -> Result<()> {
        for link in self.drives().await? {
            let drive = self.drive(&link.id).await?;
            if !drive.is_ours() {
                continue;
            }
            // First, since a later try would find the drive empty.
            let cleared = match self.dell_attributes().await? {
                Some(link) => self.set_dell_device(&link, "Normal").await,
                None => self.clear_override().await,
            };
            // Firmware passes over an empty drive, so a BMC may keep the order.
            cleared.or_else(|it| {
                if it.is_refusal() || it.logged_in {
                    Ok(())
                } else {
                    Err(it)
                }
            })?;
            self.unload(&drive).await?;
        }
        Ok(())
    }

    pub(super) async fn boot_from_medium(&self) -> Result<()> {
        match self.dell_attributes().await? {
            Some(link) => self.set_dell_device(&link, DELL_CD).await,
            None => self.set_override(Target::Cd).await,
        }
    }

    /// On iDRAC the target `Cd` can mean a physical drive. The virtual one is chosen
    /// in the attributes that are named after the manager.
    async fn dell_attributes(&self) -> Result<Option<String>> {
        let manager = self.owners().await?.manager.as_ref();
        Ok(manager.and_then(|manager| {
            let own = format!("/{}", manager.id.as_ref()?);
            let oem = manager.links.as_ref()?.oem.as_ref()?;
            let all = oem.pointer("/Dell/DellAttributes")?.as_array()?;
            let mut links = all.iter().filter_map(|it| it["@odata.id"].as_str());
            links.find(|it| it.ends_with(&own)).map(str::to_owned)
        }))
    }

    async fn set_dell_device(&self, link: &str, device: &str) -> Result<()> {
        let change = json!({ "Attributes": { DELL_ONCE: "Enabled", DELL_DEVICE: device } });
        self.patch(link, &change, None).await?;
        let (kept, _) = self.get::<Value>(link, "its attributes").await?;
        if kept["Attributes"][DELL_DEVICE] == device {
            return Ok(());
        }
        let what = format!("did not keep {device} as its first boot device");
        Err(self.refusal(&what).transient(true))
    }
}
