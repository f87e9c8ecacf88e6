//! Makes the rack's parts, each after those that it uses. None runs yet.

use crate::{
    OwnRegion, Settings,
    activity::{Activity, BootFlag},
    bmc_check::BmcCheck,
    cache::Cache,
    commands::Commands,
    deadlines::Deadlines,
    doctor::{Doctor, Firewall},
    handovers::{self, Handovers},
    ledger::Ledger,
    local::Queries,
    logs::Logs,
    media::Media,
    metrics::{Counts, Health},
    network::{Listeners, Network},
    overview::Overview,
    packages::Packages,
    peer::Peers,
    power::PowerControl,
    serial::Consoles,
    serve::{BootService, Keys, Web},
    services::Services,
    timeline::{Journal, Step, Timelines},
    upkeep::Upkeep,
    uplink::{Replicator, Uplink},
    wake::Waker,
    why::Diagnostics,
};
use anyhow::{Context, Result};
use rackd_model::{FactKind, Time};
use rackd_net::{dhcp, tftp};
use rackd_storage::{Blobs, holds_data, private_folder};
use std::{path::Path, sync::Arc};

/// Those that have a task or a caller. No part is given this.
pub(crate) struct Parts {
    pub ledger: Arc<Ledger>,
    pub listeners: Arc<Listeners>,
    pub uplink: Arc<Uplink>,
    pub replicator: Arc<Replicator>,
    pub peers: Arc<Peers>,
    pub services: Arc<Services>,
    pub upkeep: Arc<Upkeep>,
    pub commands: Arc<Commands>,
    pub queries: Arc<Queries>,
    pub waker: Arc<Waker>,
    pub deadlines: Arc<Deadlines>,
    pub handovers: Arc<Handovers>,
    pub health: Arc<Health>,
    pub journal: Arc<Journal>,
}

/// A part. Its fields, up to a semicolon, are clones of the variables with those names.
macro_rules! part {
    ($kind:ident: $($shared:ident),* $(; $($own:tt)*)?) => {
        Arc::new($kind { $($shared: $shared.clone(),)* $($($own)*)? })
    };
}

impl Parts {
    pub(crate) async fn open(
        settings: Settings,
        folder: &Path,
        own: Option<OwnRegion>,
    ) -> Result<Self> {
        if let Some(files) = &settings.files {
            std::fs::read_dir(files).with_context(|| {
                format!(
                    "cannot serve files from {}; make that folder, or take the key out",
                    files.display()
                )
            })?;
        }
        private_folder(folder)?;
        let (http_port, settings) = (settings.http_port, Arc::new(settings));
        let has_run = holds_data(&folder.join("rack.db"));
        let ledger = Arc::new(Ledger::open(folder, &settings.name)?);
        let cache = Arc::new(Cache::new(Blobs::open(folder.join("blobs"))?));
        ledger.resume_clock().await?;
        cache.check_basics(&ledger.view());
        cache.review(&ledger.view());
        let journal = Arc::new(Journal::open(folder, has_run, Time::now()));
        let timelines = journal.timelines.clone();
        let activity = Arc::<Activity>::default();
        let logs = Arc::new(Logs::open(folder, ledger.clone())?);
        let counts = Arc::<Counts>::default();
        let network = Arc::<Network>::default();

        let heard = (ledger.clone(), timelines.clone(), activity.clone());
        let news = tokio::sync::watch::Sender::new(());
        let (granted, counted) = (news.clone(), counts.clone());
        let on_report = move |report: dhcp::Report| {
            counted.dhcp.count(&report.outcome);
            if let dhcp::Outcome::Acked { .. } | dhcp::Outcome::Declined { .. } = report.outcome {
                // Only a peer that is waiting for news listens.
                let _ = granted.send(());
            }
            heard_dhcp(&heard.0, &heard.1, &heard.2, report);
        };
        let leases = folder.join("leases.db");
        let kept = holds_data(&leases);
        handovers::resume(&ledger, kept).await?;
        let dhcp = dhcp::Server::start(&leases, ledger.shared_view(), http_port, on_report)?;
        if dhcp.paused {
            handovers::after_pause(&ledger);
        }
        let dhcp = Arc::new(dhcp);

        let keys = Keys::open(&ledger).await?;
        let http = (http_port, keys.tls_key);
        let peers = Arc::new(Peers::open(&ledger, &dhcp, &network, http, kept, news).await?);
        let services = Arc::new(Services::new(ledger.clone(), dhcp.clone()));
        let uplink = Arc::new(Uplink::new(settings.clone(), ledger.clone(), own));
        let cached = folder.join("packages");
        let packages = Packages::open(&cached, ledger.clone(), uplink.clone(), timelines.clone())?;
        packages.review(&ledger.view().site);
        let (packages, time) = (Arc::new(packages), &services.time);
        let controller = Arc::new(rackd_power::Controller::new(folder.join("certificates")));
        let media = Arc::new(Media::new(cache.clone(), network.clone(), http_port));
        let consoles = Consoles::new(ledger.clone(), controller.clone(), logs.clone());
        let consoles = Arc::new(consoles);
        let power = part!(PowerControl: ledger; controller, media);
        let bmc = Arc::new(BmcCheck::new(power.clone()));
        let boot = part!(BootService:
            settings, ledger, cache, dhcp, peers, timelines, activity, counts, logs, power; keys, bmc);
        let web = part!(Web: boot, packages, time);
        let tftp = tftp::Server::new(move |request| boot.clone().open_tftp(request));
        let firewall = part!(Firewall: ledger, network; http_port, recent: Default::default());
        let diagnostics =
            part!(Diagnostics: ledger, cache, dhcp, timelines, network, uplink, firewall, consoles);
        let recent = Default::default();
        let doctor = part!(Doctor:
            settings, ledger, cache, dhcp, network, uplink, peers, services, firewall, power;
            tried: Default::default());
        let overview = part!(Overview: ledger, cache, dhcp, network, diagnostics, doctor; recent);
        let queries =
            part!(Queries: ledger, dhcp, diagnostics, doctor, overview, power, logs, consoles);
        Ok(Self {
            listeners: part!(Listeners: settings, network, dhcp, web, services; tftp),
            replicator: part!(Replicator:
                uplink, ledger, cache, dhcp, peers, services, packages, queries;
                edition: Default::default()),
            upkeep: part!(Upkeep: ledger, cache),
            commands: part!(Commands: ledger, cache, peers),
            waker: part!(Waker: ledger, cache, activity, peers, power),
            deadlines: part!(Deadlines: ledger, cache, activity, peers, diagnostics),
            handovers: part!(Handovers: settings, ledger, dhcp),
            health: part!(Health: ledger, cache, dhcp, network, uplink, services, overview, counts),
            ledger,
            uplink,
            peers,
            services,
            queries,
            journal,
        })
    }
}

/// Runs on DHCP's threads, so it only touches memory.
fn heard_dhcp(ledger: &Ledger, timelines: &Timelines, activity: &Activity, report: dhcp::Report) {
    if report.outcome == dhcp::Outcome::OwnProbe {
        return;
    }
    let Some(mac) = report.mac() else {
        return timelines.log(format_args!("dhcp: {report}"));
    };
    let node = ledger.view().nodes.by_mac(mac).cloned();
    if let (Some(node), dhcp::Outcome::Acked { ip, .. }) = (&node, &report.outcome)
        && let Some(deployment) = node.tenure().filter(|_| node.reserved_ip().is_none())
        && (report.kind != dhcp::ClientKind::Os || mac == node.spec.mac)
    {
        let ip = *ip;
        ledger.note(node.id, FactKind::Addressed { deployment, ip });
    }
    if report.kind != dhcp::ClientKind::Os
        && node.as_ref().is_some_and(|node| node.deployment.is_some())
    {
        activity.set(mac, BootFlag::Starting);
    }
    let step = Step::Dhcp(Box::new(report));
    timelines.add(mac, node.as_deref(), Time::now(), step);
}
