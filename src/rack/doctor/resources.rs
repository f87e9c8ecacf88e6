//! Checks what a boot uses up or needs at hand: loaders, images, addresses, disk.

use super::Check;
use crate::cache::Arrival;
use itertools::Itertools;
use rackd_model::BinaryBytes;
use rackd_model::{Arch, Blob, DhcpMode, Image, Loader, Name, Node, Time, Unknown, View};
use rackd_net::dhcp::{self, Usage};
use rackd_protocol::api::Severity;
use std::{collections::BTreeSet, io, net::Ipv4Addr, sync::Arc};

/// Below this, leases and facts may soon fail to be stored.
const LEAST_DISK: u64 = 64 << 20;
/// Room for one more image.
const AMPLE_DISK: u64 = 1 << 30;
/// A pool is low when less than one part in this many is free.
const LOW_POOL: u64 = 10;

pub(super) fn loaders(view: &View) -> Check {
    let mut check = Check::new("loaders");
    let fix = "run `rackctl image build loaders`";
    if !view.images.contains_key(Image::LOADERS) {
        check.error(
            "there is no image called loaders, so no firmware can boot",
            fix,
        );
        return check;
    }
    let lacks = |loader| view.loader(loader).is_none();
    let mut sorts = view.subnets().unique_by(|(_, it)| it.secure_boot);
    let secure = sorts.any(|(_, subnet)| {
        let mut specs = view.nodes.iter().map(|node| Some(&node.spec)).chain([None]);
        specs.any(|spec| view.site.secure_boot(spec, subnet))
    });
    let arm64 = view.images.values().any(|it| it.arch == Some(Arch::Arm64));
    let no_arm64_grub = arm64 && lacks(Loader::GrubArm64);
    for (loader, needed, severity, who) in [
        (Loader::IpxeBios, true, Severity::Warning, "BIOS"),
        (Loader::IpxeAmd64, true, Severity::Warning, "x86-64 UEFI"),
        (Loader::ShimAmd64, secure, Severity::Error, "Secure Boot"),
        (Loader::GrubAmd64, secure, Severity::Error, "Secure Boot"),
        (Loader::IpxeArm64, no_arm64_grub, Severity::Warning, "arm64"),
    ] {
        if needed && lacks(loader) {
            let message =
                format!("the image loaders lacks {loader}, so {who} machines cannot boot");
            check.add(
                severity,
                message,
                format!("{fix}, or add that file to the image"),
            );
        }
    }
    check.or_ok("the site has the loaders that it needs")
}

pub(super) fn images(view: &View, missing: &[(Blob, Arrival)]) -> Check {
    let mut check = Check::new("images");
    if !view.images.contains_key(Image::enlist_name(Arch::Amd64)) {
        let severity = match view.subnets().any(|(_, it)| it.unknown == Unknown::Enlist) {
            true => Severity::Error,
            false => Severity::Warning,
        };
        let message = "there is no enlist image, so only a node with a deployment can boot";
        check.add(severity, message, "run `rackctl image build enlist`");
    }
    for (name, profile) in &view.site.profiles {
        let named = profile.image.named().into_iter();
        for (_, image) in named.filter(|(_, image)| !view.images.contains_key(*image)) {
            check.error(
                format!("the profile {name} names the image {image}, which is not there"),
                format!(
                    "run `{}`, or correct the profile",
                    Image::command_for(image)
                ),
            );
        }
    }
    let failures = missing.iter().filter_map(|(_, it)| it.failure.as_ref());
    for error in failures.map(|(_, error)| error).collect::<BTreeSet<_>>() {
        check.error(
            format!("a file cannot be fetched from the region: {error}"),
            "check the link and both disks; add the image again if the region has lost it",
        );
    }
    if !missing.is_empty() {
        let is_missing = |blob| missing.iter().any(|(it, _)| *it == blob);
        let images = view.images.values().filter(|it| it.blobs().any(is_missing));
        let mut names: Vec<&str> = images.map(|image| image.name.as_str()).collect();
        if names.is_empty() {
            names.push("a profile or a deployment");
        }
        check.warn(
            format!(
                "files of {} have not reached this rack yet ({} to come)",
                names.join(", "),
                BinaryBytes(to_come(missing))
            ),
            "wait; `rackctl status` shows the progress",
        );
    }
    check.or_ok("the rack holds every image that it needs")
}

fn to_come(missing: &[(Blob, Arrival)]) -> u64 {
    let rest = |(blob, it): &(Blob, Arrival)| blob.size.saturating_sub(it.received);
    missing.iter().map(rest).sum()
}

/// The addresses of one subnet that this rack serves.
pub(crate) struct Headroom {
    subnet: Name,
    enlists: bool,
    /// `None` without a pool.
    usage: Option<rackd_model::PoolView>,
    /// Accepted nodes that will need a pool address, and have none now.
    expected: u64,
}

pub(crate) fn pool_uses(
    view: &View,
    dhcp: &dhcp::Server,
    own: &[Ipv4Addr],
    now: Time,
) -> Vec<Headroom> {
    let booting = || {
        view.site
            .subnets
            .values()
            .filter(|it| it.dhcp != DhcpMode::Off)
    };
    let only_subnet = booting().count() == 1;
    let leases = dhcp.leases();
    let is_expected = |node: &&Arc<Node>| {
        node.is_accepted()
            && node.reserved_ip().is_none()
            && node.macs().all(|mac| leases.address_of(mac, now).is_none())
    };
    let expected = view.nodes.iter().filter(is_expected);
    let expected = expected.counts_by(|node| {
        node.seen_ip
            .map(|ip| view.subnet_of(ip).map(|(name, _)| name))
    });
    let count = |place| expected.get(&place).map_or(0, |count| *count as u64);
    let unseen = if only_subnet { count(None) } else { 0 };
    let taken = leases.taken(now);
    drop(leases);
    let usage = Usage::new(taken, view);
    let served = view.subnets().filter(|(_, it)| it.dhcp == DhcpMode::Serve);
    let headroom = served.map(|(name, subnet)| Headroom {
        subnet: name.clone(),
        enlists: subnet.unknown == Unknown::Enlist,
        usage: usage.of(subnet, own),
        expected: unseen + count(Some(Some(name))),
    });
    headroom.collect()
}

pub(super) fn pools(subnets: &[Headroom]) -> Check {
    let mut check = Check::new("pool");
    let widen =
        "widen the subnet's `pool`, shorten its `lease`, or give nodes an `ip` of their own";
    for room in subnets {
        let (name, expected) = (&room.subnet, room.expected);
        let Some(usage) = room.usage else {
            let message = format!("{name} has no pool, so only nodes with an `ip` get an address");
            match (expected, room.enlists) {
                (1.., _) => check.error(message, "give the subnet a `pool`, or each node an `ip`"),
                (0, true) => check.warn(message, "give it a `pool`, or set `unknown = \"ignore\"`"),
                (0, false) => check.ok(message),
            }
            continue;
        };
        let (free, size) = (usage.free, usage.size);
        let message = format!("the pool of {name} has {free} of {size} addresses free");
        if free == 0 {
            check.error(
                format!("the pool of {name} is exhausted: 0 of {size} addresses are free"),
                widen,
            );
        } else if free < expected {
            check.error(
                format!("{message}, and {expected} nodes still need one"),
                widen,
            );
        } else if (free - expected) * LOW_POOL < size {
            check.warn(
                format!("{message}, of which nodes will take {expected}"),
                widen,
            );
        } else {
            check.ok(message);
        }
        if usage.declined > 0 {
            check.warn(
                format!(
                    "machines found {} of the addresses of {name} in use, and declined them",
                    usage.declined
                ),
                "move the hosts that have fixed addresses inside the `pool`",
            );
        }
    }
    check.or_ok("this rack leases no addresses")
}

pub(super) fn disk(free: io::Result<u64>, missing: &[(Blob, Arrival)]) -> Check {
    let mut check = Check::new("disk");
    let fix =
        "free or enlarge the disk under `state_dir`, or drop images with `rackctl image remove`";
    let to_come = to_come(missing);
    let free = match free {
        Ok(free) => free,
        Err(error) => {
            let message = format!("the free space cannot be read: {error}");
            check.error(message, "check the disk under `state_dir`");
            return check;
        }
    };
    let mut message = format!("{} is free", BinaryBytes(free));
    if to_come > 0 {
        message += &format!(", with {} of images still to come", BinaryBytes(to_come));
    }
    match free.saturating_sub(to_come) {
        ..LEAST_DISK => check.error(format!("only {message}"), fix),
        LEAST_DISK..AMPLE_DISK => check.warn(format!("only {message}"), fix),
        _ => check.ok(message),
    }
    check
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_on_their_way_count_against_the_disk() {
        let severity = |free, size, received| {
            let blob = Blob {
                size,
                ..Blob::of(b"")
            };
            let arrival = Arrival {
                received,
                ..Arrival::default()
            };
            disk(Ok(free), &[(blob, arrival)]).found[0].0
        };
        assert_eq!(severity(3 << 30, 1 << 30, 0), Severity::Ok);
        assert_eq!(severity(3 << 30, 3 << 30, 0), Severity::Error);
        assert_eq!(severity(3 << 30, 3 << 30, 1 << 29), Severity::Warning);
    }
}
