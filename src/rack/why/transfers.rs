//! Judges the fetching of one file, and the wait for one to reach the rack.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, PACKET_TIMEOUT, Suspect},
    suspects::{self, Memory},
};
use crate::timeline::{Entry, Item, Step};
use rackd_boot::Part;
use rackd_model::{Blob, Dialect, Image};
use rackd_net::{dhcp::ClientKind, tftp::Ending};
use rackd_protocol::api::{Link, Stage, Transfer};

const MTU_ADVICE: &str = "Give every switch and tunnel on the way the MTU of the rack's \
                          interface, or lower that interface's MTU to theirs. For TFTP, a \
                          firewall must also pass UDP from any port of the rack.";

/// A socket takes less than this before the other end has acknowledged full-size packets.
const PAST_THE_MTU: u64 = 1 << 20;

/// The file that a step is about.
pub(super) fn item(step: &Step) -> Option<&Item> {
    match step {
        Step::Asked(item)
        | Step::Tftp(item, _)
        | Step::Http(item, _)
        | Step::Sized(item)
        | Step::NotFound(item)
        | Step::Refused(item, _) => Some(item),
        _ => None,
    }
}

/// The file of a phase that was asked for last, and the entry of its arrival; or
/// else why it did not arrive. `None` if the phase has no file.
pub(crate) fn last_file<'a>(
    case: &Case<'_>,
    boot: &Boot<'a>,
    phase: Phase,
) -> Option<Result<(&'a Item, &'a Entry), Diagnosis>> {
    let asked = boot.of(phase).filter(|it| it.step.delivered().is_none());
    let mut entries = asked.chain(boot.of(phase));
    let (latest, wanted) = entries.find_map(|entry| Some((entry, item(&entry.step)?)))?;
    let about = || boot.of(phase).filter(|it| item(&it.step) == Some(wanted));
    if let Some(arrival) = about().find(|entry| entry.step.delivered().is_some()) {
        return Some(Ok((wanted, arrival)));
    }
    if let Some(fault) = about().find_map(|entry| fault(case, boot, entry, wanted)) {
        return Some(Err(fault));
    }
    let count = |kind: fn(&Step) -> bool| -> u64 {
        let matching = about().filter(|entry| kind(&entry.step));
        matching.map(|entry| u64::from(entry.count)).sum()
    };
    let begun = count(|step| matches!(step, Step::Asked(_)));
    let ended = count(|step| matches!(step, Step::Tftp(..) | Step::Http(..)));
    Some(Err(match begun > ended {
        true => unfinished(boot, latest, wanted),
        false => Diagnosis::inferred(
            wanted.stage(),
            "transfer_abandoned",
            format!(
                "It asked about {wanted} and then did not take it, as firmware does with a file \
                 too large for it"
            ),
        )
        .advise("Read the machine's console for the firmware's message, and update the firmware.")
        .after(latest, PACKET_TIMEOUT),
    }))
}

/// The first file of its image that failed and never did arrive. A machine may go
/// on for a while without one, and fall silent only later.
pub(super) fn first_failure(case: &Case<'_>, boot: &Boot<'_>) -> Option<Diagnosis> {
    // The agent fetches a disk in pieces, and tries each again.
    if (boot.of(Phase::Contact)).any(|it| matches!(it.step, Step::Working(_) | Step::Enlisted)) {
        return None;
    }
    let failures = boot.of(Phase::Image).filter_map(|entry| {
        let wanted = item(&entry.step)?;
        let mut arrived = boot.of(Phase::Image).filter_map(|it| it.step.delivered());
        fault(case, boot, entry, wanted).filter(|_| !arrived.any(|it| it == wanted))
    });
    failures.last()
}

fn hang_up_suspects(
    case: &Case<'_>,
    boot: &Boot<'_>,
    item: &Item,
    reached: u64,
) -> [Option<Suspect>; 3] {
    let mtu = Suspect::new(
        "mtu",
        "an MTU or a firewall that stops full-size packets",
        "`ping -M do -s 1472` from the rack to a host beside it fails, and a small ping passes.",
        MTU_ADVICE,
    );
    let link = Suspect::new(
        "link",
        "a reset or a failing link",
        "Its switch port logs errors or a lost link, or each try ends at another byte.",
        "Check its cable, and whether a watchdog or a boot timeout restarts it.",
    );
    let (fit, memory) = suspects::memory(case, boot);
    let is_image = matches!(item, Item::Kernel | Item::Initrd(_) | Item::ImageFile(_));
    let memory = (is_image && fit != Memory::Ample).then_some(memory);
    match (reached < PAST_THE_MTU).then_some(mtu) {
        mtu if fit == Memory::Short => [memory, mtu, Some(link)],
        mtu => [mtu, memory, Some(link)],
    }
}

/// A transfer has begun, and how it ends is not known yet.
fn unfinished(boot: &Boot<'_>, entry: &Entry, item: &Item) -> Diagnosis {
    let by_tftp = match item {
        Item::Loader(_) => {
            let mut kinds = boot.dhcp().map(|(_, report)| report.kind);
            !kinds.any(|kind| matches!(kind, ClientKind::HttpBoot { .. }))
        }
        Item::Kernel | Item::Initrd(_) => {
            let has_http = |it: &Entry| matches!(it.step, Step::Http(Item::GrubEntry, _));
            matches!(boot.script(), Some((_, Some(Dialect::Grub), _)))
                && !boot.of(Phase::LoaderRunning).any(has_http)
        }
        _ => false,
    };
    let (code, protocol, unit) = match by_tftp {
        true => ("tftp_stalled", "TFTP", "blocks"),
        false => ("http_stalled", "HTTP", "packets"),
    };
    let timeout = match item {
        Item::Loader(_) => PACKET_TIMEOUT,
        _ => KERNEL_TIMEOUT,
    };
    let cause = format!(
        "The {protocol} transfer of {item} has begun and not ended, as when an MTU or a firewall \
         stops full-size {unit}"
    );
    Diagnosis::inferred(item.stage(), code, cause)
        .advise(MTU_ADVICE)
        .after(entry, timeout)
}

fn fault(case: &Case<'_>, boot: &Boot<'_>, entry: &Entry, item: &Item) -> Option<Diagnosis> {
    let stage = item.stage();
    let stalled = |cause: String| Diagnosis::inferred(stage, "tftp_stalled", cause);
    let found = match &entry.step {
        Step::Tftp(_, transfer) => match &transfer.ending {
            Ending::Stalled { first_block: true } => stalled(format!(
                "The TFTP transfer of {item} stalls on full-size blocks of {} bytes, which points \
                 to an MTU or a firewall",
                transfer.block_size.unwrap_or_default()
            ))
            .advise(MTU_ADVICE),
            Ending::Stalled { .. } => stalled(format!(
                "The TFTP transfer of {item} stalled at {} of {} bytes, which points to packet \
                 loss or a reset more than to an MTU or a firewall",
                transfer.sent, transfer.length
            ))
            .advise("Check its cable and the error counters of its switch port."),
            Ending::Unanswered => stalled(format!(
                "The TFTP transfer of {item} stalls on its first packet, which points to a \
                 firewall or an MTU"
            ))
            .advise(MTU_ADVICE),
            Ending::Busy => Diagnosis::seen(
                stage,
                "rack_busy",
                format!("It was refused {item}, as too many TFTP transfers were open"),
            )
            .advise("Restart it once fewer machines are booting."),
            Ending::Failed(error) => unserved(item, error),
            Ending::Complete | Ending::SizeProbe | Ending::Cancelled => return None,
        },
        Step::Http(_, sent) if sent.reached < sent.end => {
            let (reached, size) = (sent.reached, sent.size);
            let cause =
                format!("The HTTP transfer of {item} broke off at {reached} of {size} bytes");
            Diagnosis::inferred(stage, "http_stalled", cause)
                .among(hang_up_suspects(case, boot, item, reached))
        }
        Step::Refused(_, reason) => awaited(case, item).unwrap_or_else(|| unserved(item, reason)),
        Step::NotFound(Item::Loader(name)) => Diagnosis::seen(
            stage,
            "loader_missing",
            format!("It asked for {name}, which the image `loaders` lacks"),
        )
        .advise("Run `rackctl image build loaders`."),
        Step::NotFound(_) => unserved(item, "its image has been replaced or removed"),
        _ => return None,
    };
    Some(found.at(entry))
}

fn unserved(item: &Item, reason: &str) -> Diagnosis {
    let cause = format!("The rack did not serve {item}: {reason}");
    Diagnosis::seen(item.stage(), "file_refused", cause)
        .advise("Run `rackctl doctor`, and start the machine again once it finds no error.")
}

/// If `item` was refused because the rack is still waiting for it.
pub(crate) fn awaited(case: &Case<'_>, item: &Item) -> Option<Diagnosis> {
    match item {
        Item::Loader(_) => awaited_image(case, item.stage(), case.view.images.get(Image::LOADERS)?),
        Item::Config(Part::Report) => None,
        _ => awaited_deployment(case, item.stage()),
    }
}

pub(crate) fn awaited_deployment(case: &Case<'_>, stage: Stage) -> Option<Diagnosis> {
    let deployment = case.deployment()?;
    let arch = case.node?.inventory.as_ref().map(|it| it.arch);
    let images = deployment.images.iter();
    images
        .filter(|image| arch.is_none() || image.arch == arch)
        .find_map(|image| shortfall(case, stage, image, deployment.blobs_for(image)))
}

pub(crate) fn awaited_image(case: &Case<'_>, stage: Stage, image: &Image) -> Option<Diagnosis> {
    shortfall(case, stage, image, image.blobs())
}

/// `None` if the rack has all of `blobs`.
fn shortfall(
    case: &Case<'_>,
    stage: Stage,
    image: &Image,
    blobs: impl Iterator<Item = Blob>,
) -> Option<Diagnosis> {
    let (mut transfer, mut failure) = (Transfer::default(), None);
    for blob in blobs {
        let arrival = case.missing.iter().find(|(missing, _)| *missing == blob);
        transfer.files += u64::from(arrival.is_some());
        transfer.total_bytes += blob.size;
        transfer.received_bytes += arrival.map_or(blob.size, |(_, it)| it.received);
        failure = failure.or(arrival.and_then(|(_, it)| it.failure.as_ref()));
    }
    if transfer.files == 0 {
        return None;
    }
    let cause = format!(
        "Its image {} has not reached this rack yet ({transfer})",
        image.name
    );
    let found = Diagnosis::seen(stage, "image_pending", cause).advise(
        "Run `rackctl doctor`, which checks the link and the rack's disk. The boot goes on once \
         the image is here.",
    );
    Some(match (case.link, failure) {
        (Link::Up, None) => found.due(case.now + PACKET_TIMEOUT),
        (Link::Up, Some((_, error))) => found.and(&format!("fetching it failed: {error}")),
        _ => found.and("the link to the region is down"),
    })
}
