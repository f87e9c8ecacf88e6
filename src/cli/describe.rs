//! Nodes, for people to read.

use super::{
    output::count,
    table::{cell, fields, joined, relative, table_of},
};
use indicatif::HumanBytes;
use rackd_model::{Disk, Evidence, Inventory, Nic, Origin, StepOutcome, Time, plan::Field};
use rackd_protocol::api::{NodeView, RecoveryKeys};

pub(crate) fn nodes(nodes: &[NodeView]) -> String {
    let profile = |node: &NodeView| {
        let deployed = node.deployment.as_ref().map(|it| &it.profile);
        cell(deployed.or(node.profile.as_ref()))
    };
    let any_owner = nodes.iter().any(|node| node.allocation.is_some());
    let allocated = if any_owner { "ALLOCATED TO" } else { "" };
    table_of! { for node in nodes;
        "NAME" => node.name,
        "STATE" => state(node),
        "MAC" => cell(node.macs.first()),
        "IP" => cell(node.ip),
        "ROLE" => cell(node.role.as_ref()),
        "RACK" => cell(node.rack.as_ref()),
        "PROFILE" => profile(node),
        allocated => cell(node.allocation.as_ref().map(|it| &it.owner)),
    }
}

pub(crate) fn outdated(nodes: &[NodeView]) -> String {
    table_of! { for node in nodes;
        "NAME" => node.name,
        "ROLE" => cell(node.role.as_ref()),
        "RACK" => cell(node.rack.as_ref()),
        "PROFILE" => cell(node.deployment.as_ref().map(|it| &it.profile)),
        "DIFFERS IN" => joined(node.differences().iter().map(|it| &it.key), ", "),
    }
}

/// What a node runs, and what the site has now.
pub(crate) fn difference(Field { key, before, after }: &Field) -> String {
    let [before, after] = [before, after].map(|it| it.as_deref().unwrap_or("(none)"));
    format!("{key}: {before} -> {after}")
}

/// With what an operator needs to tell which machine is which.
pub(crate) fn machines(nodes: &[NodeView]) -> String {
    let bmc = |node: &NodeView| node.inventory.as_ref()?.bmc.as_ref()?.ip;
    let any_bmc = nodes.iter().any(|node| bmc(node).is_some());
    let bmc_heading = if any_bmc { "BMC" } else { "" };
    table_of! { for (node, found) in nodes.iter().map(|node| (node, node.inventory.as_deref()));
        "NAME" => node.name,
        "STATE" => state(node),
        "MAC" => cell(node.macs.first()),
        "IP" => cell(node.ip),
        "RACK" => cell(node.rack.as_ref()),
        "CPUS" => cell(found.map(|it| it.cpu.threads)),
        "MEMORY" => cell(found.map(|it| HumanBytes(it.memory_bytes))),
        "DISKS" => cell(found.map(|it| it.disks.len())),
        "SERIAL" => cell(found.and_then(|it| it.system.serial.as_ref())),
        "MODEL" => cell(found.map(model)),
        bmc_heading => cell(bmc(node)),
    }
}

pub(crate) fn node(node: &NodeView) -> String {
    let now = Time::now();
    let kind = if node.fixed_ip { "fixed" } else { "leased" };
    let owner = match node.owner {
        Origin::File => "the site file",
        Origin::Commands => "commands",
        Origin::Api => "the API",
    };
    let rack = match (&node.rack, &node.peer) {
        (Some(rack), Some(peer)) => format!("{rack} (with {peer})"),
        _ => cell(node.rack.as_ref()),
    };
    let allocation = node.allocation.as_ref().map(|it| match &it.key {
        Some(key) => format!("{}, under the key {key}", it.owner),
        None => it.owner.to_string(),
    });
    let mut pairs = vec![
        ("name", node.name.to_string()),
        ("description", cell(node.description.as_ref())),
        ("state", state(node)),
        ("cause", cell(node.cause.as_ref())),
        ("allocated to", cell(allocation)),
        ("macs", joined(&node.macs, ", ")),
        ("ip", cell(node.ip.map(|ip| format!("{ip} ({kind})")))),
        ("rack", rack),
        ("role", cell(node.role.as_ref())),
        ("about role", cell(node.role_description.as_ref())),
        ("cluster", cell(node.cluster.as_ref())),
        ("cluster_role", cell(node.cluster_role.as_ref())),
        ("zone", cell(node.zone.as_ref())),
        ("tags", joined(&node.tags, ", ")),
        ("profile", cell(node.profile.as_ref())),
        ("cmdline", cell(node.cmdline.as_ref())),
        ("layout", cell(node.layout.as_ref())),
        ("secure boot", cell(node.secure_boot)),
        ("identity", cell(node.identity)),
        ("tpm", tpm(node)),
        ("power", super::hardware::power(node)),
        ("boots by", cell(node.power_boot)),
        ("vm on", cell(node.vm.as_ref().map(|vm| &vm.host))),
        ("owned by", owner.to_owned()),
        ("enlisted", cell(node.enlisted.map(|at| relative(at, now)))),
    ];
    let planes = node.nic.iter();
    pairs.extend(planes.map(|(subnet, plane)| ("plane", format!("{subnet}: {plane}"))));
    pairs.extend(
        node.vars
            .iter()
            .map(|(name, it)| ("var", format!("{name} = {it}"))),
    );
    for ip in &node.old_ips {
        pairs.push(("may still use", ip.to_string()));
    }
    if let Some(deployment) = &node.deployment {
        let (profile, started) = (&deployment.profile, relative(deployment.started, now));
        pairs.push(("deployment", format!("{profile}, started {started}")));
        let sha256 = deployment.user_data_sha256;
        pairs.push(("user-data", cell(sha256.map(|it| format!("SHA-256 {it}")))));
        let vars = deployment.vars.iter();
        pairs.extend(vars.map(|(name, it)| ("deployed with", format!("{name} = {it}"))));
        pairs.push(("evidence", cell(deployment.evidence.map(evidence))));
        pairs.extend(deployment.warnings.iter().map(|it| ("warning", it.clone())));
    }
    pairs.extend(
        node.differences()
            .iter()
            .map(|it| ("outdated", difference(it))),
    );
    match &node.outdated {
        Some(it) if it.settings_unknown => {
            let text = "only its profile and image, since an older rack deployed it";
            pairs.push(("compared", text.to_owned()));
        }
        Some(it) if it.differences.is_empty() => pairs.push(("outdated", "no".to_owned())),
        _ => {}
    }
    for (name, it) in &node.steps {
        let when = relative(it.at, now);
        pairs.push((
            "step",
            format!("{name} {}, {when}: {}", it.outcome, it.detail),
        ));
    }
    pairs.push(("steps to run", joined(&node.due_steps, ", ")));
    pairs.extend(node.erasures.iter().map(|it| ("erased", it.to_string())));
    let warnings = node.plane_warnings.iter().chain(&node.identity_warnings);
    let warnings = warnings.chain(node.bmc.iter().flat_map(|it| &it.warning));
    pairs.extend(warnings.map(|it| ("warning", it.clone())));
    let changes = node.hardware_changes.iter();
    pairs.extend(changes.map(|it| ("changed", it.clone())));
    pairs.extend(node.conflicts.iter().map(|it| ("conflict", it.clone())));
    if node.protected {
        pairs.push(("protected", "yes".to_owned()));
    }
    for disk in node.grant.iter().flat_map(|grant| &grant.destroys) {
        pairs.push(("may write to", disk.clone()));
    }
    for disk in node.grant.iter().flat_map(|grant| &grant.keeps) {
        pairs.push(("leaves alone", disk.clone()));
    }
    pairs.extend(node.inventory.iter().flat_map(|found| hardware(found)));
    fields(pairs)
}

fn tpm(node: &NodeView) -> String {
    let shown = node.inventory.as_ref().and_then(|it| it.tpm);
    match node.tpm {
        Some(key) if shown.is_some_and(|it| it.key == node.tpm) => format!("{key} (proved)"),
        Some(key) => format!("{key} (declared)"),
        None => cell(shown.map(|_| "none")),
    }
}

pub(crate) fn recovery_keys(found: &RecoveryKeys) -> String {
    if found.keys.is_empty() {
        return "The region holds no recovery key for it.".to_owned();
    }
    table_of! { for key in &found.keys;
        "VOLUME" => key.volume,
        "KEY" => key.key.expose(),
        "ON DISK" => if key.on_disk { "yes" } else { "not seen" },
        "MADE" => key.created,
        "LUKS UUID" => key.luks_uuid,
    }
}

pub(crate) fn warnings(node: &NodeView) -> &[String] {
    node.deployment.as_ref().map_or(&[], |it| &it.warnings)
}

fn state(node: &NodeView) -> String {
    let failed = node
        .steps
        .values()
        .any(|it| it.outcome == StepOutcome::Failed);
    match warnings(node).len() {
        _ if !node.conflicts.is_empty() => format!("{} (conflict)", node.state),
        0 if let Some(step) = &node.running_step => format!("{} (step {step})", node.state),
        0 if failed => format!("{} (failed a step)", node.state),
        0 if !node.due_steps.is_empty() => format!("{} (steps to run)", node.state),
        0 => node.state.to_string(),
        number => format!("{} ({})", node.state, count(number, "warning")),
    }
}

fn evidence(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Report => "its OS reported in",
        Evidence::Config => "it fetched its configuration",
        Evidence::Written => "its image was written to its disk",
        Evidence::Kernel => "it fetched its kernel and initrds",
    }
}

fn model(found: &Inventory) -> String {
    joined(found.system.vendor.iter().chain(&found.system.product), " ")
}

fn hardware(found: &Inventory) -> Vec<(&'static str, String)> {
    let secure = cell(found.secure_boot.then_some(", Secure Boot on"));
    let firmware = format!("{}, {}{secure}", found.arch, found.firmware);
    let cpu = [
        found.cpu.model.clone(),
        count(found.cpu.sockets as usize, "socket"),
        count(found.cpu.cores as usize, "core"),
        count(found.cpu.threads as usize, "thread"),
    ];
    let mut pairs = vec![
        ("model", model(found)),
        ("serial", cell(found.system.serial.as_ref())),
        ("uuid", cell(found.system.uuid.as_ref())),
        ("firmware", firmware),
        ("cpu", joined(cpu, ", ")),
        ("memory", HumanBytes(found.memory_bytes).to_string()),
    ];
    pairs.extend(super::hardware::parts(found));
    pairs.extend(found.disks.iter().map(|it| ("disk", disk(it))));
    pairs.extend(found.nics.iter().map(|it| ("nic", nic(it))));
    pairs
}

fn disk(disk: &Disk) -> String {
    let parts = [
        disk.path.clone(),
        HumanBytes(disk.size_bytes).to_string(),
        cell(disk.model.as_ref()),
        joined(&disk.modules, " on "),
        cell((disk.sector_bytes.filter(|it| *it != 512)).map(|it| format!("{it}-byte sectors"))),
        cell(disk.serial.as_ref().map(|it| format!("serial {it}"))),
        cell(disk.wwn.as_ref().map(|it| format!("WWN {it}"))),
        cell(disk.by_path.as_ref().map(|it| format!("path {it}"))),
        joined(
            disk.volumes
                .iter()
                .map(|it| format!("volume {}", it.volume)),
            ", ",
        ),
        cell(disk.rotational.then_some("rotational")),
        cell(disk.removable.then_some("removable")),
        cell(disk.bootable.then_some("bootable")),
        super::hardware::of_disk(disk),
    ];
    joined(parts, ", ")
}

fn nic(nic: &Nic) -> String {
    let parts = [
        nic.mac.to_string(),
        nic.name.clone(),
        cell(nic.driver.as_ref()),
        cell(nic.pci.as_ref().map(|it| format!("PCI {it}"))),
        if nic.link { "link up" } else { "no link" }.to_owned(),
        cell(nic.speed_mbps.map(|it| format!("{it} Mbit/s"))),
        cell(nic.usb.then_some("USB")),
        super::hardware::of_nic(nic),
    ];
    joined(parts, ", ")
}
