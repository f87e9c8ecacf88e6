//! Both ends of the one request that peers make of each other. Each asks
//! without pause, and the other holds the request until it has granted a lease.

use super::{Contact, Peers};
use anyhow::{Context, Result, anyhow, ensure};
use rackd_model::{Exposure, Id, Mac, Name, Node, State, Time, View, printable};
use rackd_net::dhcp::{Copies, GRACE, Want};
use rackd_protocol::link::peer::{Ask, PEER_PATH, PeerInfo, Signed, Tell};
use std::{
    collections::{BTreeSet, HashSet},
    mem::discriminant,
    net::SocketAddrV4,
    sync::Arc,
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(crate) const HOLD: Duration = Duration::from_secs(1);
/// A later answer is dropped, since the rules count on copies being this fresh.
const LIMIT: Duration = Duration::from_secs(GRACE.as_secs() / 2);
/// Gathers a storm's leases into fewer answers.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(250);
/// Every lease that a rack can hold, and room to spare.
const ANSWER_BYTES: usize = 64 << 20;
/// The oldest jobs, which keep a request under the limit for a body.
const JOBS: usize = 4096;

/// The nodes that this rack has a grant for, and shares with `peer`.
fn granted<'a>(view: &'a View, peer: &'a Name) -> impl Iterator<Item = &'a Arc<Node>> {
    view.nodes.busy().filter(move |node| {
        node.grant.as_ref().is_some_and(|it| it.rack == view.rack)
            && view.site.other_rack(&view.rack, node) == Some(peer)
    })
}

fn jobs(view: &View, peer: &Name) -> Vec<(Mac, Id, Time)> {
    let describe = |node: &Arc<Node>| {
        let id = node.grant.as_ref().map(|it| it.id).or(node.job())?;
        (view.site.peer_of(node) == Some(peer)).then_some((node.spec.mac, id, node.ordered()?))
    };
    view.nodes.busy().filter_map(describe).collect()
}

/// Those that are being deployed come first.
fn keyless(view: &View, peer: &Name) -> Vec<Mac> {
    let lacks_key = |node: &&Arc<Node>| {
        node.rack
            .as_ref()
            .is_none_or(|_| view.site.other_rack(&view.rack, node) == Some(peer))
            && view.site.exposure(node, &view.images) == Some(Exposure::Unseen)
    };
    let mut nodes: Vec<_> = view.nodes.with_unknown_tpm().filter(lacks_key).collect();
    nodes.sort_by_key(|node| node.deployment.is_none());
    nodes.iter().take(JOBS).map(|node| node.spec.mac).collect()
}

/// Whether the peer's job `id` is over, as far as this rack can tell.
fn is_over(view: &View, (mac, id, ordered): (Mac, Id, Time)) -> bool {
    view.nodes.by_mac(mac).is_some_and(|node| {
        let same = node.deployment.as_ref().is_some_and(|it| it.id == id);
        // Whichever came first, the region did not know of an order at this rack's socket.
        let later = node.ordered() > Some(ordered) || node.deployments().any(|it| it.unvouched);
        (same && node.state == State::Deployed) || (node.rack.as_ref() == Some(&view.rack) && later)
    })
}

impl Peers {
    pub(super) async fn keep_copying(self: Arc<Self>, name: Name) {
        let mut failures = 0;
        loop {
            let card = self.known.lock().get(&name).map(|it| it.card.clone());
            let Some(card) = card else {
                sleep(RETRY).await;
                continue;
            };
            let all = &card.http_addresses;
            let http_address = all.get(failures % all.len().max(1)).copied();
            let send = |ask| async move {
                let http_address = http_address.context("it has no admin address")?;
                let answer = timeout(LIMIT, post(http_address, &ask)).await;
                let answer = answer.unwrap_or_else(|_| Err(anyhow!("it stayed silent")));
                answer.with_context(|| format!("no answer from {http_address}"))
            };
            let heard = self.copy_from(&name, &card, send).await;
            let heard = self.note_exchange(&name, http_address, heard);
            failures += usize::from(!heard);
            sleep(if heard { PAUSE } else { RETRY }).await;
        }
    }

    /// Tells whether it went well.
    pub(crate) fn note_exchange(
        &self,
        name: &Name,
        http_address: Option<SocketAddrV4>,
        heard: Result<()>,
    ) -> bool {
        let answered = heard.is_ok();
        let contact = heard.map_or_else(|it| Contact::Lost(it.into()), |()| Contact::Answered);
        if !answered {
            self.dhcp.leases().lost_touch(name);
        }
        let mut changed = false;
        if let Some(peer) = self.known.lock().get_mut(name) {
            changed = discriminant(&peer.contact) != discriminant(&contact);
            match answered {
                true => peer.http_address = http_address,
                false => peer.granted.clear(),
            }
            peer.contact = contact.clone();
        }
        if changed {
            match contact {
                Contact::Lost(error) => tracing::warn!("out of touch with rack {name}: {error:#}"),
                _ => tracing::info!("in touch with rack {name}"),
            }
            self.ledger.ring_all();
        }
        answered
    }

    pub(crate) async fn copy_from<F: Future<Output = Result<Signed>>>(
        &self,
        name: &Name,
        card: &PeerInfo,
        send: impl FnOnce(Signed) -> F,
    ) -> Result<()> {
        let (own, nonce, began) = (&self.ledger.rack, Id::random(), Instant::now());
        let mut jobs = jobs(&self.ledger.view(), name);
        jobs.sort_by_key(|(.., ordered)| *ordered);
        jobs.truncate(JOBS);
        let wants = self.dhcp.leases().wants(name);
        let keyless = keyless(&self.ledger.view(), name);
        let ask = Signed::new(
            &self.key,
            own,
            name,
            &Ask {
                nonce,
                wants,
                jobs,
                keyless,
            },
        )?;
        let answer = send(ask).await?;
        let tell: Tell<Vec<Copies>> = answer.open(card, own).context("its answer is refused")?;
        ensure!(tell.nonce == nonce, "its answer is to another request");
        ensure!(began.elapsed() <= LIMIT, "its answer came too late");
        let (now, took) = (Time::now(), began.elapsed());
        #[cfg(feature = "simulation")]
        let took = rackd_model::simulation::now().map_or(took, |_| Duration::ZERO);
        self.dhcp
            .change_leases(|view, leases| leases.take_in(view, name, tell.copies, now - took, now));

        // A peer that is behind the region may hold grants that were taken back.
        let have = self.ledger.position();
        let abreast = have.zip(tell.have).is_some_and(|(ours, theirs)| {
            ours.epoch == theirs.epoch && ours.revision <= theirs.revision
        });
        let granted: HashSet<_> = tell.granted.into_iter().filter(|_| abreast).collect();
        let over: HashSet<_> = tell.over.into_iter().collect();
        if let Some(peer) = self.known.lock().get_mut(name) {
            peer.tpms = tell.tpms.into_iter().filter(|_| abreast).collect();
        }
        if let Some(peer) = self.known.lock().get_mut(name)
            && (&peer.granted, &peer.over) != (&granted, &over)
        {
            (peer.granted, peer.over) = (granted, over);
            self.ledger.ring_all();
        }
        Ok(())
    }

    /// Waits up to `hold` for a lease that the peer has not heard of.
    pub(crate) async fn answer(&self, ask: Signed, hold: Duration) -> Result<Signed> {
        let (own, name) = (&self.ledger.rack, &ask.from);
        let card = self.known.lock().get(name).map(|it| it.card.clone());
        let card = card.with_context(|| format!("the region has not introduced rack {name}"))?;
        let Ask {
            nonce,
            wants,
            jobs,
            keyless,
        }: Ask<Vec<Want>> = ask.open(&card, own)?;
        let (mut news, deadline) = (self.news.subscribe(), Instant::now() + hold);
        let quiet = || !hold.is_zero() && !self.dhcp.leases().has_news(&wants);
        while quiet() && matches!(timeout_at(deadline, news.changed()).await, Ok(Ok(()))) {}

        // The peer may take over what this rack says it has given up.
        let _stored = self.align(None).await?;
        let admin = self.network.addresses().into_iter();
        let have = self.ledger.position();
        let view = self.ledger.view();
        let reserved = view.reserved_ips();
        let kept: BTreeSet<_> = reserved.chain(admin.map(|net| net.addr())).collect();
        let over = jobs.into_iter().filter(|job| is_over(&view, *job));
        let tpm = |mac| Some((mac, view.nodes.by_mac(mac)?.tpm()?));
        let tell = Tell {
            tpms: keyless.into_iter().filter_map(tpm).collect(),
            over: over.map(|(_, id, _)| id).collect(),
            granted: granted(&view, name).map(|node| node.spec.mac).collect(),
            copies: self
                .dhcp
                .leases()
                .tell(&view, name, &wants, &kept, Time::now()),
            nonce,
            have,
        };
        drop(view);
        Signed::new(&self.key, own, name, &tell)
    }
}

async fn post(http_address: SocketAddrV4, ask: &Signed) -> Result<Signed> {
    let client = rackd_fetch::plain().build()?;
    let request = (client.post(format!("http://{http_address}{PEER_PATH}")))
        .header("connection", "close")
        .body(serde_json::to_vec(ask)?);
    let answer = request.send().await;
    let answer = answer.map_err(|error| rackd_fetch::root_cause(&error))?;
    let status = answer.status();
    let body = rackd_fetch::read_body(answer, ANSWER_BYTES).await?;
    let text = || printable(&String::from_utf8_lossy(&body), 200);
    ensure!(status.is_success(), "it refuses: {}", text());
    Ok(serde_json::from_slice(&body)?)
}
