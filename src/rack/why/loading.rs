//! Judges a boot that ended between its loader and its kernel.

use super::{
    Case, address,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, LOADER_TIMEOUT, PACKET_TIMEOUT, Suspect},
    exchange,
    suspects::{self, Memory},
    system, transfers,
};
use crate::timeline::{Entry, Item, Step, Told};
use rackd_boot::next::{Lack, Reason};
use rackd_model::{Arch, Image, Loader, Payload};
use rackd_protocol::api::Stage;

/// A loader was asked for, and has shown no sign of running.
pub(super) fn loader(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    let (item, entry) = match transfers::last_file(case, boot, Phase::Loader) {
        Some(Ok(arrived)) => arrived,
        Some(Err(fault)) => return fault,
        None => return address::judge(case, boot),
    };
    let cause = format!("The loader {item} arrived and never ran, or was not heard once it did");
    Diagnosis::inferred(Stage::Loader, "loader_never_ran", cause)
        .among(loader_suspects(case, item, entry))
        .after(entry, LOADER_TIMEOUT)
}

fn loader_suspects(case: &Case<'_>, item: &Item, entry: &Entry) -> [Option<Suspect>; 3] {
    let loader = item.to_string().parse();
    let is_shim = matches!(loader, Ok(Loader::ShimAmd64 | Loader::ShimArm64));
    let secure_boot = match loader {
        Ok(Loader::IpxeBios) => None,
        _ if is_shim => Some((
            "Secure Boot in a firmware that has revoked this shim or lacks its signer",
            "Allow Microsoft's third-party UEFI CA in the firmware, and run `rackctl image build \
             loaders` for a current shim.",
        )),
        Ok(Loader::GrubAmd64 | Loader::GrubArm64) => Some((
            "Secure Boot with a shim that does not trust this GRUB",
            "Run `rackctl image build loaders` for a shim and a GRUB that belong together.",
        )),
        _ => Some((
            "Secure Boot refusing the unsigned iPXE",
            "Set `secure_boot = true` on its subnet or on the node, so that it gets the signed \
             shim; HTTP boot also needs current loaders, from `rackctl image build loaders`. Or \
             turn Secure Boot off in its firmware.",
        )),
    };
    let check = "Its console says \"Access Denied\" or \"Security Violation\", and shows no \
                 banner of the loader.";
    let secure_boot = secure_boot.map(|(what, fix)| Suspect::new("secure_boot", what, check, fix));
    // shim goes on through the firmware's own connection, and resets no link.
    let may_block = !is_shim && !suspects::port_forwards_at_once(case, entry);
    let port = may_block.then(suspects::switch_port);
    let firmware = Some(Suspect::new(
        "nic_firmware",
        "a PXE ROM or NIC firmware that the loader cannot work with",
        "Its console hangs at the loader's first lines, or the loader finds no network device.",
        "Update the NIC's firmware, or boot it in the other of BIOS and UEFI.",
    ));
    // It may have been turned on since the inventory was taken.
    match case.node.and_then(|node| node.inventory.as_ref()) {
        Some(inventory) if !inventory.secure_boot => [port, firmware, secure_boot],
        _ => [secure_boot, port, firmware],
    }
}

/// iPXE or GRUB runs, and has not asked for its script.
pub(super) fn running(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    for entry in boot.of(Phase::Idle) {
        if let Step::Refused(Item::Other(what), reason) = &entry.step
            && what == Item::SCRIPT
        {
            return script_refused(entry, reason).advise("Run `rackctl doctor`, and restart it.");
        }
    }
    let fault = match transfers::last_file(case, boot, Phase::LoaderRunning) {
        Some(grub_entry) => grub_entry.err(),
        None => address::telling(boot).and_then(|(entry, it)| exchange::fault(case, entry, it)),
    };
    fault.unwrap_or_else(|| {
        Diagnosis::inferred(
            Stage::Script,
            "script_not_requested",
            "The loader runs and never asked for its script",
        )
        .among([Some(suspects::on_the_way("the rack's HTTP port"))])
        .after(boot.furthest(), LOADER_TIMEOUT)
    })
}

/// It was given a script, and has asked for nothing since.
pub(super) fn script(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    let Some((entry, _, told)) = boot.script() else {
        return running(case, boot);
    };
    let found = match told {
        Told::Enlist | Told::Deploy { .. } => Diagnosis::inferred(
            Stage::Kernel,
            "kernel_not_requested",
            "It was sent its script and never asked for the kernel, so the loader probably could \
             not read or run the script",
        )
        .advise(
            "Read its console for the loader's message. If the NIC has an old iPXE of its own, \
             update that.",
        )
        .after(entry, PACKET_TIMEOUT),
        Told::LocalDisk(Reason::Unknown) => Diagnosis::seen(
            Stage::Script,
            "ignored",
            "It was sent to its own disk, because it is unknown and its subnet has `unknown = \
             \"ignore\"`",
        )
        .advise(address::unknown_advice(case)),
        Told::LocalDisk(Reason::Rejected) => address::rejected(case),
        Told::LocalDisk(Reason::Deployed) => super::disks::handed_over(case, entry),
        Told::LocalDisk(reason @ Reason::Overtaken) => Diagnosis::seen(
            Stage::Loader,
            "no_network_boot",
            format!("It was sent to its own disk, as {reason}"),
        )
        .advise("Start it from the network again."),
        Told::LocalDisk(reason) => Diagnosis::healthy(
            Stage::Script,
            &format!("it was sent to its own disk, as {reason}"),
        ),
        Told::Hold(Lack::EnlistImage(arch)) => Diagnosis::seen(
            Stage::Script,
            "enlist_image_missing",
            format!("It waits in its loader, because the site has no enlist image for {arch}"),
        )
        .advise(match arch {
            Arch::Amd64 => "Run `rackctl image build enlist`. The machine goes on by itself.",
            Arch::Arm64 => {
                "Build an agent with `scripts/agent-arm64` in rackd's source, and run `rackctl \
                 image build enlist --arch arm64 --agent FILE`. The machine goes on by itself."
            }
        }),
        Told::Hold(Lack::Architecture(arch)) => wrong_architecture(case, Stage::Script, *arch),
        Told::Await { image, .. } => {
            let public =
                || transfers::awaited_image(case, Stage::Script, case.view.images.get(image)?);
            let awaited = transfers::awaited_deployment(case, Stage::Script).or_else(public);
            awaited.unwrap_or_else(|| {
                let cause = format!(
                    "Its image {image} had not reached this rack when it last asked, and is here \
                     now"
                );
                Diagnosis::seen(Stage::Script, "image_pending", cause)
                    .advise("Restart it, since its loader has stopped asking.")
                    .due(entry.last + PACKET_TIMEOUT)
            })
        }
        Told::Refused(reason) => script_refused(entry, reason),
    };
    found.at(entry)
}

pub(crate) fn script_refused(entry: &Entry, reason: &str) -> Diagnosis {
    let cause = format!("Its script was refused: {reason}");
    Diagnosis::seen(Stage::Script, "script_refused", cause)
        .advise("Restart it from its firmware, so that it asks with an address of its own.")
        .at(entry)
}

pub(super) fn wrong_architecture(case: &Case<'_>, stage: Stage, arch: Arch) -> Diagnosis {
    let cause =
        format!("It is an {arch} machine, and its profile has no image for that architecture");
    Diagnosis::seen(stage, "wrong_architecture", cause).advise(format!(
        "Run `rackctl node abort {}`, and deploy it with a profile that has an {arch} image.",
        case.name()
    ))
}

/// It has asked for its kernel, and nothing has spoken to the rack since.
pub(super) fn image(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    let (item, entry) = match transfers::last_file(case, boot, Phase::Image) {
        Some(Ok(arrived)) => arrived,
        Some(Err(fault)) => return fault,
        None => return script(case, boot),
    };
    if *item == Item::Kernel && has_initrd(case, boot) {
        return kernel_silent()
            .and("it never asked for the initrd, so the loader probably refused the kernel")
            .advise(
                "Read its console. The kernel must suit the machine's architecture and firmware \
                 and, under Secure Boot, be signed for the shim.",
            )
            .after(entry, LOADER_TIMEOUT);
    }
    if let Some(done) = system::without_report(case, boot, entry) {
        return done;
    }
    let mut pieces = boot.of(Phase::Image);
    let kernel = pieces.find(|it| matches!(it.step, Step::Asked(Item::Kernel)));
    let started = kernel.unwrap_or(entry).first;
    let is_new = |it: &Entry| it.first >= started && it.step.is_os_dhcp();
    let exchanges: Vec<_> = boot.dhcp().filter(|(it, _)| is_new(it)).collect();
    // One NIC with an address is enough, whatever became of the others.
    let mut leases = exchanges.iter();
    let lease = leases.find(|(entry, report)| exchange::fault(case, entry, report).is_none());
    match (lease, exchanges.first(), item) {
        (Some((lease, _)), ..) => system::silent(case, boot, lease),
        (None, _, Item::ImageFile(_)) => system::silent(case, boot, entry),
        (None, Some((entry, report)), _) => exchange::fault(case, entry, report)
            .unwrap_or_else(|| system::silent(case, boot, entry))
            .and("that was after its kernel had started"),
        (None, None, _) => kernel_silent()
            .among(kernel_suspects(case, boot))
            .after(entry, KERNEL_TIMEOUT),
    }
}

fn kernel_silent() -> Diagnosis {
    let cause = "The kernel was fetched, and then silence";
    Diagnosis::inferred(Stage::Kernel, "kernel_silent", cause)
}

fn kernel_suspects(case: &Case<'_>, boot: &Boot<'_>) -> [Option<Suspect>; 5] {
    let panic = Suspect::new(
        "panic",
        "a kernel that panicked",
        "Its console shows the panic, with `console=` set in the profile's `cmdline`.",
        "Read its console. Check that the initrd suits the kernel, and the `cmdline` both.",
    );
    let driver = Suspect::new(
        "nic_driver",
        "an initrd with no driver for the NIC",
        "Its console shows a running system that finds no network interface.",
        "Use an image that has the NIC's driver and firmware.",
    );
    let (fit, memory) = suspects::memory(case, boot);
    [
        (fit == Memory::Short).then(|| memory.clone()),
        Some(panic),
        Some(driver),
        Some(suspects::switch_port()),
        (fit == Memory::Unsure).then_some(memory),
    ]
}

fn has_initrd(case: &Case<'_>, boot: &Boot<'_>) -> bool {
    let has = |image: &Image| match &image.payload {
        Payload::Kernel { initrds, .. } => !initrds.is_empty(),
        _ => false,
    };
    match boot.told() {
        Some(Told::Enlist) => true,
        _ => case.deployment().is_some_and(|it| {
            let image = it.boot.as_ref().and_then(|boot| it.image(boot.arch));
            image.is_some_and(has)
        }),
    }
}
