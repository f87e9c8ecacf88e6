//! Reads libvirt's XML, and changes a domain's boot order in it.

use super::{Error, Result};
use itertools::Itertools;
use rackd_model::{Mac, Size, VmFirmware};
use roxmltree::{Document, Node};

pub(super) fn parse(xml: &str) -> Result<Document<'_>> {
    Document::parse(xml).map_err(|error| Error::refused(format!("virsh printed bad XML: {error}")))
}

/// The elements at a path like `devices/disk`.
pub(super) fn all<'a, 'x>(from: Node<'a, 'x>, path: &str) -> Vec<Node<'a, 'x>> {
    path.split('/').fold(vec![from], |parents, name| {
        let children = parents.iter().flat_map(Node::children);
        children.filter(|it| it.has_tag_name(name)).collect()
    })
}

pub(super) fn text<'a>(from: Node<'a, '_>, path: &str) -> Option<&'a str> {
    all(from, path).first()?.text()
}

pub(crate) fn attribute<'a>(from: Node<'a, '_>, path: &str, name: &str) -> Option<&'a str> {
    all(from, path).first()?.attribute(name)
}

pub(super) fn number(from: Node<'_, '_>, path: &str) -> Result<u64> {
    let number = text(from, path).and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::refused(format!("virsh printed no {path}")))
}

/// libvirt prints memory in KiB, and storage in bytes.
pub(super) fn size(from: Node<'_, '_>, path: &str) -> Result<Size> {
    let kib = attribute(from, path, "unit") == Some("KiB");
    let unit = if kib { 1024 } else { 1 };
    Ok(Size(number(from, path)?.saturating_mul(unit)))
}

pub(super) fn mac(interface: Node<'_, '_>) -> Option<Mac> {
    attribute(interface, "mac", "address")?.parse().ok()
}

/// The file or device behind a disk.
pub(super) fn source<'a>(disk: Node<'a, '_>) -> Option<&'a str> {
    attribute(disk, "source", "file").or(attribute(disk, "source", "dev"))
}

/// Of the elements at `path`, the one with this `name`.
pub(super) fn named<'a, 'x>(from: Node<'a, 'x>, path: &str, name: &str) -> Option<Node<'a, 'x>> {
    (all(from, path).into_iter()).find(|it| it.attribute("name") == Some(name))
}

/// What the processor at `path` says of a feature: `require` or `disable`.
pub(super) fn policy<'a>(from: Node<'a, '_>, path: &str, feature: &str) -> Option<&'a str> {
    named(from, &format!("{path}/feature"), feature)?.attribute("policy")
}

pub(super) fn firmware(domain: Node<'_, '_>) -> VmFirmware {
    let keys = named(domain, "os/firmware/feature", "enrolled-keys");
    if keys.is_some_and(|it| it.attribute("enabled") == Some("yes")) {
        VmFirmware::SecureBoot
    } else if attribute(domain, "os", "firmware") == Some("efi")
        || attribute(domain, "os/loader", "type") == Some("pflash")
    {
        VmFirmware::Uefi
    } else {
        VmFirmware::Bios
    }
}

/// The domain with the NIC `boot` first in its boot order and all else kept, or
/// `None` if it is first already.
pub(crate) fn network_first(xml: &str, boot: Mac) -> Result<Option<String>> {
    let document = parse(xml)?;
    let domain = document.root_element();
    let nics = all(domain, "devices/interface");
    let Some(nic) = nics.into_iter().find(|nic| mac(*nic) == Some(boot)) else {
        return Err(Error::refused(format!(
            "its VM has no NIC with the MAC {boot}; correct the node's mac"
        )));
    };
    let rank = |device: &Node| attribute(*device, "boot", "order")?.parse::<u32>().ok();
    let devices = all(domain, "devices").into_iter();
    let devices = devices.flat_map(|it| it.children());
    let mut order: Vec<_> = devices.filter(|it| rank(it).is_some()).collect();
    order.sort_by_key(rank);
    if order.first() == Some(&nic) {
        return Ok(None);
    }
    // An order by kind of device may not stand beside one by device.
    let by_kind = all(domain, "os/boot");
    for kind in &by_kind {
        let wanted = match kind.attribute("dev") {
            Some("hd") => "disk",
            other => other.unwrap_or_default(),
        };
        let disks = all(domain, "devices/disk").into_iter();
        order.extend(disks.filter(|disk| disk.attribute("device") == Some(wanted)));
    }
    let devices: Vec<_> = [nic].into_iter().chain(order).unique().collect();
    let by_device = devices.iter().flat_map(|it| all(*it, "boot"));
    let old = by_device.chain(by_kind);
    let mut edits: Vec<_> = old.map(|it| (it.range(), String::new())).collect();
    for (index, device) in devices.iter().enumerate() {
        let inside = device.last_child().map(|child| child.range().end);
        edits.extend(inside.map(|at| (at..at, format!("<boot order='{}'/>", index + 1))));
    }
    edits.sort_by_key(|(range, _)| range.start);
    let mut changed = xml.to_owned();
    for (range, text) in edits.into_iter().rev() {
        changed.replace_range(range, &text);
    }
    Ok(Some(changed))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIC: &str = "<mac address='02:00:00:00:00:01'/>";
    const BOOT: Mac = Mac([2, 0, 0, 0, 0, 1]);

    #[test]
    fn an_order_by_device_is_kept_behind_the_nic() {
        let domain = |disk: u8, cdrom: u8, nic: u8| {
            format!(
                "<domain><devices><disk><boot order='{disk}'/></disk>\
                 <disk><boot order='{cdrom}'/></disk><disk><target/></disk>\
                 <interface>{NIC}<boot order='{nic}'/></interface></devices></domain>"
            )
        };
        let changed = network_first(&domain(5, 2, 9), BOOT).unwrap();
        assert_eq!(changed, Some(domain(3, 2, 1)));
        assert_eq!(network_first(&domain(3, 2, 1), BOOT).unwrap(), None);
        assert!(network_first(&domain(3, 2, 1), Mac([2; 6])).is_err());
    }
}
