//! Virtual media: which CD image a node boots from, and what its BMC's drive
//! should hold for the boot after this one.
//!
//! A BMC is told to boot the medium once. For as long as a node would not go to
//! its own disk, the rack renews that order after each boot, which is like having
//! PXE first in the boot order. Then it ejects the medium.

use crate::{cache::Cache, doctor::route_source, network::Network, power::PowerControl};
use itertools::Itertools;
use parking_lot::Mutex;
use rackd_model::{
    Arch, Blob, DhcpMode, FactKind, Id, Image, Loader, Mac, Name, Node, PowerChange, View,
};
use rackd_power::{Errand, Error, Job, Medium};
use rackd_protocol::link::power::Order;
use std::{collections::HashMap, net::SocketAddrV4, sync::Arc};
use tokio::runtime::Handle;

/// Files of the image `loaders`.
const PLAIN: &str = "media.iso";
const SIGNED: &str = "media-signed.iso";

pub(crate) struct Media {
    cache: Arc<Cache>,
    network: Arc<Network>,
    http_port: u16,
    /// TFTP's threads start errands too.
    runtime: Handle,
    /// The nodes whose drive is being seen to, and whether that must be done again.
    tending: Mutex<HashMap<Id, bool>>,
}

/// A BMC reads it in pieces for days, so another image must have another path.
/// Some take only letters, digits and hyphens before `.iso`.
fn path(mac: Mac, image: Blob) -> String {
    let digest = hex::encode(&image.sha256.0[..6]);
    format!("{}{}-{digest}.iso", Medium::PREFIX, mac.dashed())
}

fn file(loaders: &Image, name: &'static str) -> Option<Blob> {
    loaders.files.get(&Name::fixed(name)).copied()
}

impl Media {
    pub(crate) fn new(cache: Arc<Cache>, network: Arc<Network>, http_port: u16) -> Self {
        Self {
            cache,
            network,
            http_port,
            runtime: Handle::current(),
            tending: Mutex::default(),
        }
    }

    fn servers(&self) -> Vec<SocketAddrV4> {
        let all = self.network.addresses().into_iter();
        all.map(|net| SocketAddrV4::new(net.addr(), self.http_port))
            .collect()
    }

    /// Where the node's loader may find the rack, the likeliest first.
    pub(crate) fn servers_for(&self, view: &View, node: &Node) -> Vec<SocketAddrV4> {
        let source = node.known_ip().and_then(route_source);
        let boots = |server: &SocketAddrV4| {
            (view.subnet_of(*server.ip())).is_some_and(|(_, it)| it.dhcp != DhcpMode::Off)
        };
        let all = self.servers().into_iter();
        all.sorted_by_key(|it| (Some(*it.ip()) != source, !boots(it)))
            .collect()
    }

    fn medium(&self, view: &View, node: &Node) -> Result<Medium, Error> {
        let ip = node.known_ip();
        let subnets = view.subnets().map(|(_, it)| it);
        let booting = subnets.filter(|it| it.dhcp != DhcpMode::Off);
        let own = booting.filter(|it| ip.is_none_or(|ip| it.cidr.contains(&ip)));
        let signed = own.map(|it| view.site.secure_boot(Some(&node.spec), it));
        let Some(signed) = signed.max() else {
            return Err(Error::unconfigured(
                "the rack boots nothing on its subnet; set dhcp = \"serve\" there, or \"proxy\" \
                 beside another DHCP server",
            ));
        };
        let loaders = self.cache.basic(view, Image::LOADERS);
        let name = if signed { SIGNED } else { PLAIN };
        let Some((loaders, image)) = loaders.and_then(|it| Some((it, file(it, name)?))) else {
            return Err(Error::unconfigured(
                "the loaders have no virtual medium; install mtools and xorriso, and run \
                 `rackctl image build loaders`",
            ));
        };
        let (shim, on_medium) = match node.inventory.as_ref().map(|it| it.arch) {
            Some(Arch::Arm64) => (Loader::ShimArm64, "shimaa64-media.efi"),
            _ => (Loader::ShimAmd64, "shimx64-media.efi"),
        };
        if signed && file(loaders, shim.as_str()) != file(loaders, on_medium) {
            return Err(Error::unconfigured(format!(
                "the virtual medium has Debian's shim, and the site has its own {shim}; use \
                 PXE, or run `rackctl image build loaders`"
            )));
        }
        if let Some(transfer) = self.cache.lacking([image]) {
            let message = format!("its virtual medium has not reached the rack yet ({transfer})");
            return Err(Error::refused(message));
        }
        Ok(Medium {
            servers: self.servers(),
            path: path(node.spec.mac, image),
            signed,
        })
    }

    /// [`Job::new`], with the node's medium where the job needs it.
    pub(crate) fn job(
        &self,
        view: &View,
        node: Id,
        order: Order,
        errand: Option<Errand>,
    ) -> Result<Job, Error> {
        let mut job = Job::new(view, node, order)?;
        if let Some(errand) = errand {
            job = job.for_errand(errand);
        }
        let boots = matches!(order, Order::Switch { network: true, .. });
        let needed = boots || matches!(errand, Some(Errand::Check | Errand::Insert));
        let node = view.nodes.get(node);
        let Some(node) = node.filter(|it| needed && view.site.boots_from_media(&it.spec)) else {
            return Ok(job);
        };
        let medium = self.medium(view, node)?;
        // shim can lock out the OS that is there.
        if let Some(reason) = node.disk_reason().filter(|_| boots && medium.signed) {
            return Err(Error::refused(format!(
                "it would only be sent to its own disk, as {reason}; leave out --network"
            )));
        }
        Ok(job.booting_from(medium))
    }

    /// The node and the stored image that a BMC means by `asked`.
    pub(crate) fn find<'a>(view: &'a View, asked: &str) -> Option<(&'a Node, Blob)> {
        let (mac, _) = asked.strip_prefix(Medium::PREFIX)?.rsplit_once('-')?;
        let node: &Node = view.nodes.by_mac(mac.parse().ok()?)?;
        let names: &[&'static str] = match node.disk_reason() {
            Some(_) => &[PLAIN],
            None => &[PLAIN, SIGNED],
        };
        let sets = [&view.images, &view.replaced];
        let loaders = sets.into_iter().filter_map(|it| it.get(Image::LOADERS));
        let mut images = loaders.flat_map(|it| names.iter().filter_map(move |name| file(it, name)));
        let image = images.find(|it| path(node.spec.mac, *it) == asked)?;
        (view.site.boots_from_media(&node.spec)).then_some((node, image))
    }
}

impl PowerControl {
    /// Gives the nodes that boot from the medium at every start the new one, whenever the
    /// loaders change. The old one's URL soon leads nowhere.
    pub(crate) async fn follow_loaders(self: Arc<Self>) {
        let images = |view: &View| {
            let loaders = self.media.cache.basic(view, Image::LOADERS)?;
            Some([PLAIN, SIGNED].map(|name| file(loaders, name)))
        };
        let (mut changes, mut known) = (self.media.cache.changes(), images(&self.ledger.view()));
        while changes.changed().await.is_ok() {
            let stale = {
                let view = self.ledger.view();
                let now = images(&view);
                let changed = std::mem::replace(&mut known, now).is_some_and(|it| Some(it) != now);
                let in_ram = |it: &&Arc<Node>| {
                    it.rack.as_ref() == Some(&view.rack)
                        && it.deployment.as_ref().is_some_and(|it| !it.installs())
                        && view.site.boots_from_media(&it.spec)
                };
                let nodes = view.nodes.iter().take_while(|_| changed);
                nodes.filter(in_ram).map(|it| it.id).collect_vec()
            };
            stale.into_iter().for_each(|node| self.tend_drive(node));
        }
    }

    /// Has the node's drive suit its next boot. It returns at once.
    pub(crate) fn tend_drive(self: &Arc<Self>, node: Id) {
        let mut tending = self.media.tending.lock();
        if let Some(again) = tending.get_mut(&node) {
            *again = true;
            return;
        }
        tending.insert(node, false);
        let this = self.clone();
        self.media.runtime.spawn(async move {
            loop {
                this.run_errand(node).await;
                let mut tending = this.media.tending.lock();
                if tending.insert(node, false) != Some(true) {
                    tending.remove(&node);
                    return;
                }
            }
        });
    }

    pub(crate) async fn run_errand(&self, node: Id) {
        let errand = |view: &View| {
            let node = view.nodes.get(node)?;
            let errand = node.disk_reason().map_or(Errand::Insert, |_| Errand::Eject);
            view.site.boots_from_media(&node.spec).then_some(errand)
        };
        let job = || {
            let view = self.ledger.view();
            let errand = errand(&view).ok_or_else(|| Error::refused("it needs no medium"))?;
            self.media.job(&view, node, Order::Status, Some(errand))
        };
        let Err(error) = self.controller.run(node, job).await else {
            return;
        };
        let verb = match errand(&self.ledger.view()) {
            Some(Errand::Eject) => "eject its virtual medium",
            Some(_) => "choose its virtual medium for the next boot",
            None => return,
        };
        let what = FactKind::Power {
            change: PowerChange::Failed,
            detail: format!("failed to {verb}: {error}"),
            actor: None,
        };
        self.ledger.note(node, what);
    }
}
