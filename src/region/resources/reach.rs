//! Finds the nodes that a change to one part of the site can reach, so that its plan
//! reads no others.
//!
//! Nodes and parts refer to a part by its name, and to a subnet by an address in it. So
//! whatever depends on a part has one of a few words in its record, or the name of another
//! part that has. A word that matches by chance only brings in a node too many.

use crate::{
    apply::Excerpt,
    membership,
    store::{MOST_WORDS, Tx, whole_word},
};
use rackd_model::{DhcpMode, Nodes, PartName, Reservation, Site, plan::Kind};
use rackd_protocol::api::Error;
use serde::Serialize;
use std::{collections::BTreeSet, fmt::Display};

/// `sites` are the site as it is, and as it is to be.
pub(super) fn of(tx: &Tx<'_>, part: &PartName, sites: [&Site; 2]) -> Result<Excerpt, Error> {
    let mut words = BTreeSet::from_iter(sites.iter().flat_map(|site| own_words(part, site)));
    // A part refers only to parts that come before it here.
    for site in sites {
        follow(&mut words, &site.hosts)?;
        follow(&mut words, &site.profiles)?;
        follow(&mut words, &site.roles)?;
    }
    let mut for_clusters = part.kind == Kind::Cluster;
    for site in sites {
        for_clusters |= follow(&mut words, &site.clusters)?;
    }
    let mut nodes = tx.nodes_mentioning(&words)?;
    if part.kind == Kind::Subnet {
        // They may boot on any subnet.
        nodes.extend(tx.nodes_without_address()?);
    }
    let concerns = |node| sites.iter().any(|site| membership::concerns(site, node));
    for_clusters |= nodes.iter().any(concerns);
    let clusters = if for_clusters { &sites[..] } else { &[] };
    Excerpt::around(tx, Nodes::from_iter(nodes), clusters, (sites[1], None))
}

/// Adds the names of the parts that have any of the words, and says whether there are some.
fn follow<'a, K: Display + 'a, T: Serialize + 'a>(
    words: &mut BTreeSet<String>,
    parts: impl IntoIterator<Item = (&'a K, &'a T)>,
) -> Result<bool, Error> {
    let mut names = Vec::new();
    for (name, part) in parts {
        let text = serde_json::to_string(part).map_err(Error::internal)?;
        if words.len() > MOST_WORDS || words.iter().any(|word| text.contains(word)) {
            names.push(whole_word(name));
        }
    }
    let found = !names.is_empty();
    words.extend(names);
    Ok(found)
}

fn own_words(part: &PartName, site: &Site) -> Vec<String> {
    let name = part.name.as_str();
    let own = whole_word(name);
    match part.kind {
        Kind::Site | Kind::Step | Kind::Webhook => Vec::new(),
        Kind::Subnet => {
            let start = site.subnets.get(name).map(|it| {
                let octets = it.cidr.addr().octets().map(|octet| format!("{octet}."));
                let shared = usize::from(it.cidr.prefix_len() / 8).min(3);
                format!("\"{}", octets[..shared].concat())
            });
            start.into_iter().chain([own]).collect()
        }
        Kind::Reservation => {
            let mut words = vec![own];
            if let Some(Reservation { ip, mac, .. }) = site.reservations.get(name) {
                words.extend(mac.iter().map(whole_word).chain([whole_word(ip)]));
                // A plane may be waiting for an address from that pool.
                let pool = site.subnet_of(*ip).filter(|(_, it)| {
                    it.dhcp == DhcpMode::Off && it.pool.is_some_and(|pool| pool.contains(*ip))
                });
                words.extend(pool.map(|(subnet, _)| whole_word(subnet)));
            }
            words
        }
        Kind::Cluster => {
            let vips = site.clusters.get(name).into_iter().flat_map(|it| it.vips());
            vips.map(|(_, ip)| whole_word(ip)).collect()
        }
        Kind::Layout | Kind::Profile | Kind::Role | Kind::Host | Kind::Node => vec![own],
    }
}

#[cfg(test)]
mod tests;
