//! Follows the kernel's interfaces through rtnetlink.
//!
//! An event is only a reason to read everything again. Nothing is kept between
//! readings, so events that the kernel drops under load cost nothing.

use super::{Interface, Kind};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use ipnet::Ipv4Net;
use rackd_model::Mac;
use rtnetlink::{
    MulticastGroup,
    packet_route::{
        address::AddressAttribute,
        link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage},
    },
};
use std::{io, net::IpAddr, time::Duration};
use tokio::{sync::watch, time};

/// Lets a burst of events, such as a bridge being built, cause one reading.
const SETTLE: Duration = Duration::from_millis(20);
/// The pause after netlink fails.
const RETRY: Duration = Duration::from_secs(1);
/// The kernel answers at once; this bounds a reply that was lost.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Every interface, now and after each change, until the receivers are dropped.
pub async fn watch() -> io::Result<watch::Receiver<Vec<Interface>>> {
    let (sender, receiver) = watch::channel(list().await?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = sender.closed() => return,
                error = follow(&sender) => tracing::warn!("cannot follow the interfaces, and will try again: {error}"),
            }
            time::sleep(RETRY).await;
        }
    });
    Ok(receiver)
}

async fn follow(sender: &watch::Sender<Vec<Interface>>) -> io::Error {
    let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Ifaddr];
    let (connection, _handle, mut events) = match rtnetlink::new_multicast_connection(&groups) {
        Ok(parts) => parts,
        Err(error) => return error,
    };
    let publish = async {
        // The first reading covers what changed before the subscription.
        loop {
            let now = match list().await {
                Ok(now) => now,
                Err(error) => return error,
            };
            sender.send_if_modified(|known| std::mem::replace(known, now) != *known);
            // An overrun (ENOBUFS) comes as an event like any other.
            if events.next().await.is_none() {
                return closed();
            }
            time::sleep(SETTLE).await;
            while let Some(Some(_)) = events.next().now_or_never() {}
        }
    };
    tokio::select! {
        () = connection => closed(),
        error = publish => error,
    }
}

fn closed() -> io::Error {
    io::Error::other("the netlink socket closed")
}

/// Every interface, by index. It uses a socket of its own, so that no flood of
/// events can push out part of the answer.
pub async fn list() -> io::Result<Vec<Interface>> {
    let (connection, handle, _events) = rtnetlink::new_connection()?;
    let read = async {
        let links = handle.link().get().execute();
        let mut all: Vec<Interface> = links.map_ok(describe).try_collect().await?;
        all.sort_by_key(|interface| interface.index);
        let mut addresses = std::pin::pin!(handle.address().get().execute());
        while let Some(message) = addresses.try_next().await? {
            let owner = all.binary_search_by_key(&message.header.index, |it| it.index);
            for attribute in message.attributes {
                if let (Ok(owner), AddressAttribute::Local(IpAddr::V4(ip))) = (owner, attribute) {
                    all[owner]
                        .addresses
                        .extend(Ipv4Net::new(ip, message.header.prefix_len));
                }
            }
        }
        Ok::<_, rtnetlink::Error>(all)
    };
    tokio::select! {
        () = connection => Err(closed()),
        all = time::timeout(TIMEOUT, read) => all?.map_err(io::Error::other),
    }
}

fn describe(link: LinkMessage) -> Interface {
    let is_ethernet = link.header.link_layer_type == LinkLayerType::Ether;
    let mac = |bytes: Vec<u8>| bytes.try_into().ok().map(Mac).filter(|_| is_ethernet);
    let mut interface = Interface {
        index: link.header.index,
        up: link
            .header
            .flags
            .contains(LinkFlags::Up | LinkFlags::LowerUp),
        ..Interface::default()
    };
    for attribute in link.attributes {
        match attribute {
            LinkAttribute::IfName(name) => interface.name = name,
            LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
            LinkAttribute::Address(bytes) => interface.mac = mac(bytes),
            LinkAttribute::PermAddress(bytes) => interface.permanent_mac = mac(bytes),
            LinkAttribute::Controller(index) => interface.master = Some(index),
            LinkAttribute::LinkInfo(infos) => {
                interface.kind = infos.iter().find_map(kind).unwrap_or_default();
            }
            _ => {}
        }
    }
    interface
}

fn kind(info: &LinkInfo) -> Option<Kind> {
    let LinkInfo::Kind(kind) = info else {
        return None;
    };
    Some(match kind {
        InfoKind::Bridge | InfoKind::Bond | InfoKind::Team => Kind::Aggregate,
        InfoKind::Vlan | InfoKind::IpVlan | InfoKind::IpVtap | InfoKind::MacSec => Kind::Stacked,
        InfoKind::MacVlan | InfoKind::MacVtap => Kind::Stacked,
        _ => Kind::Nic,
    })
}
