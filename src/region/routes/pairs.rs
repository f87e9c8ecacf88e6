//! Makes one answer out of those of two racks that share a subnet.

use crate::{Region, pairs};
use rackd_model::{Name, Node, Site};
use rackd_protocol::{
    api::{Error, Lease, Paging, Stage, Verdict, Why},
    link::rack::{Answer, Question},
};
use std::{net::Ipv4Addr, sync::Arc};

/// `None` for a node with one rack, and where neither rack has anything to tell.
pub(super) async fn why(region: &Arc<Region>, node: &Node) -> Result<Option<Why>, Error> {
    let site = region
        .read(|tx| Ok(pairs::site(tx)?))
        .await?
        .unwrap_or_default();
    let Some((own, peer)) = site.rack_of(node).zip(site.peer_of(node)) else {
        return Ok(None);
    };

    // Both hear its DHCP, so the story is with the one that it went on to.
    let weight = |why: &Why| {
        let served = why.timeline.iter().rfind(|it| it.stage > Stage::Lease);
        let last = why.timeline.last();
        let ended = last.is_some_and(|it| it.fault);
        (
            served.map(|it| it.time),
            last.is_some(),
            why.verdict == Verdict::Healthy,
            ended,
        )
    };
    Ok(
        match tokio::join!(ask(region, own, node), ask(region, peer, node)) {
            (None, Some(heard)) if node.grant.is_some() => Some(stuck(node, own, heard)),
            (Some(ours), Some(theirs)) if node.grant.is_none() && node.cause.is_none() => {
                Some(if weight(&theirs) > weight(&ours) {
                    theirs
                } else {
                    ours
                })
                .filter(|why| !why.timeline.is_empty())
            }
            (None, theirs) => theirs,
            (Some(_), _) => None,
        },
    )
}

async fn ask(region: &Arc<Region>, rack: &Name, node: &Node) -> Option<Why> {
    let macs = node.macs().collect();
    match region.presence.ask(rack, Question::Why { macs }).await {
        Ok(Answer::Why(why)) => Some(why),
        _ => None,
    }
}

fn stuck(node: &Node, own: &Name, heard: Why) -> Why {
    Why {
        verdict: Verdict::Stopped,
        code: "grant_on_absent_rack".to_owned(),
        cause: format!(
            "Its grant belongs to rack {own}, which is away, and rack {} may not use it.",
            heard.rack
        ),
        inferred: false,
        advice: format!(
            "Bring rack {own} back. Or make sure that it stays off, run `rackctl node abort {}`, \
             and order the job again.",
            node.name
        ),
        causes: Vec::new(),
        ..heard
    }
}

fn is_shared(site: &Site, ip: Ipv4Addr) -> bool {
    site.subnet_of(ip)
        .is_some_and(|(_, it)| it.racks.len() == 2)
}

/// Moves a cursor past the other rack's copy of the lease that it names.
pub(crate) fn pass_copy(site: &Site, paging: &mut Paging) {
    let address = paging.cursor().split('.').next().unwrap_or_default();
    if u32::from_str_radix(address, 16).is_ok_and(|bits| is_shared(site, bits.into())) {
        // It sorts after every name.
        paging.cursor = Some(format!("{address}.~"));
    }
}

/// Leaves one row for a lease that both racks have: that of the rack whose half it is in.
pub(crate) fn drop_copies(site: &Site, leases: &mut Vec<Lease>) {
    leases.sort_by_cached_key(|lease| {
        let part = site
            .subnet_of(lease.ip)
            .and_then(|(_, it)| it.part(&lease.rack));
        (lease.ip, !part.is_some_and(|it| it.contains(lease.ip)))
    });
    leases.dedup_by(|a, b| (a.ip, &a.mac) == (b.ip, &b.mac) && is_shared(site, a.ip));
}
